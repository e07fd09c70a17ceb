"""One transaction over some of a feed's symbols. Their rows and ledger entries are written together."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from marketdata_assets.ingest.commit.action_review import review_actions
from marketdata_assets.ingest.commit.book_review import QUOTES_AROUND, BookReviewer
from marketdata_assets.ingest.commit.periodic import thinned_review
from marketdata_assets.ingest.commit.review import NO_MINUTES, Minutes, Reviewer
from marketdata_assets.ingest.commit.rows import BatchRows
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span, clip, hull, union
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Review
from resources.coverage.state import Coverage, advance
from resources.postgres.locks import Connection
from resources.settings.model import Feed
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.findings import Found, replace_findings
from resources.store.instruments import Observed, note_instruments
from resources.store.records import Load


@dataclass(frozen=True)
class Related:
    """The feeds whose verdicts a change to one feed can alter, or that its own verdict rests on."""

    candles: Sequence[Feed] = ()  # that may show its trades to be lacking
    trades: Sequence[Feed] = ()  # that its candles may show to be lacking
    actions: Feed | None = None
    followers: Sequence[Feed] = ()  # that take their actions from it
    quotes: Feed | None = None  # that its book is checked against
    books: Sequence[Feed] = ()  # that are checked against it

    @property
    def names(self) -> set[str]:
        feeds = (*self.candles, *self.trades, self.actions, *self.followers, self.quotes, *self.books)
        return {feed.name for feed in feeds if feed}


class Transaction:
    """The caller has locked `symbols`, in the related feeds too, and calls `flush` before it commits."""

    def __init__(
        self,
        connection: Connection,
        feed: Feed,
        related: Related,
        symbols: Collection[str],
        now: Callable[[], int],
    ) -> None:
        self.connection, self.feed, self.calendar = connection, feed, feed_calendar(feed)
        self.rows = BatchRows(record_store(connection, feed), symbols)
        self._actions = related.actions and BatchRows(record_store(connection, related.actions), symbols)
        self.findings: list[Found] = []
        self.instruments: list[Observed] = []
        self._related, self._symbols, self._now = related, symbols, now
        self._load_ids: list[int] = []
        self._coverage: dict[str, dict[str, Coverage]] = {}  # by feed
        self._postings: dict[str, dict[str, ledger.Posting]] = defaultdict(dict)

    def coverage(self, symbol: str, feed: Feed | None = None) -> Coverage:
        """As of the last flush. By default, in the transaction's own feed."""
        name = (feed or self.feed).name
        if name not in self._coverage:
            self._coverage[name] = ledger.read_coverage(self.connection, name, self._symbols)
        return self._coverage[name].get(symbol, Coverage())

    def new_load(self, symbol: str, fetched_at: int | None = None) -> Load:
        if not self._load_ids:
            self._load_ids = ledger.next_load_ids(self.connection, len(self._symbols))[::-1]
        fetched_at = fetched_at or self._now()
        return Load(self._load_ids.pop(), symbol, fetched_at, max(self._now(), fetched_at))

    def reviewer(self, symbol: str) -> Reviewer:
        return Reviewer(self.connection, self.feed, self.calendar, symbol, self.rows)

    def post(self, symbol: str, posting: ledger.Posting) -> None:
        """A symbol has one entry between two flushes."""
        self._postings[self.feed.name][symbol] = posting

    def record(
        self,
        load: Load,
        entry: Entry,
        changed: Span,
        provenance: ledger.Provenance,
        minutes: Minutes = NO_MINUTES,
    ) -> None:
        """Post the entry, with what the rules now find around `changed`, here and in the related feeds."""
        symbol, before = load.symbol, self.coverage(load.symbol)
        after, reviews = advance(before, entry), [*entry.reviews]
        if after.records and self.feed.kind.spec.cumulative:
            reviews.extend(self._review_book(self.feed, symbol, after, hull([changed, provenance.changed])))
        unjudged = [changed] if after.records and not entry.unjudged else []
        if unjudged and before.unjudged:
            self.reviewer(symbol).recount(before.unjudged)
            entry, after = replace(entry, unjudged=Span(0, 0)), replace(after, unjudged=None)
            unjudged, minutes = [changed, before.unjudged], NO_MINUTES
        for span in union(each.within(self.calendar.whole_days(after.records or each)) for each in unjudged):
            reviews.extend(found := list(self._judge(symbol, after, span, minutes)))
            self._review_trades(symbol, after, span, entry.at)
            after = after.after(found)
        if not provenance.changed.empty:
            self._review_followers(symbol, provenance.changed, entry.at)
            self._review_books(symbol, after.after(reviews), provenance.changed, entry.at)
        self.post(symbol, ledger.Posting(replace(entry, reviews=before.news(reviews)), provenance, load.id))

    def flush(self) -> None:
        self.rows.flush()
        replace_findings(self.connection, self.feed.name, self.findings)
        if self.instruments:
            note_instruments(self.connection, self.feed, self.instruments)
        for feed in (self.feed, *self._related.trades, *self._related.followers, *self._related.books):
            postings, before = self._postings.pop(feed.name, {}), self._coverage.pop(feed.name, None)
            ledger.append_all(self.connection, feed, postings, before)
        self.findings, self.instruments = [], []

    def _judge(self, symbol: str, state: Coverage, changed: Span, minutes: Minutes) -> Iterator[Review]:
        reviewer = self.reviewer(symbol)
        yield from (own := list(reviewer.judge(state, changed, minutes)))
        state = state.after(own)
        if self.feed.kind.spec.cadence:
            yield thinned_review(self.feed, self.coverage(symbol), state, changed, reviewer.current)
        for candles in self._related.candles:
            if (of_candles := self.coverage(symbol, candles)).records:
                yield reviewer.compare(state, candles, of_candles, changed)
        yield from review_actions(reviewer, state, self._actions_of(symbol), changed)

    def _review_trades(self, symbol: str, of_candles: Coverage, changed: Span, at: int) -> None:
        for feed in self._related.trades:
            state = self.coverage(symbol, feed)
            if state.records and state.rules:  # or else it is compared when it is first reviewed
                review = self._reviewer_of(feed, symbol).compare(state, self.feed, of_candles, changed)
                self._post_news(feed, symbol, state.news([review]), changed, at)

    def _review_followers(self, symbol: str, changed: Span, at: int) -> None:
        for feed in self._related.followers:
            if (state := self.coverage(symbol, feed)).records:
                reviews = review_actions(
                    self._reviewer_of(feed, symbol), state, self.reviewer(symbol), changed
                )
                self._post_news(feed, symbol, state.news(reviews), changed, at)

    def _actions_of(self, symbol: str) -> Reviewer | None:
        rows = self._actions
        return rows and Reviewer(self.connection, rows.store.feed, self.calendar, symbol, rows)

    def _review_book(self, feed: Feed, symbol: str, state: Coverage, changed: Span) -> list[Review]:
        self.rows.flush()
        quotes = self._related.quotes
        of_quotes = self.coverage(symbol, quotes) if quotes else Coverage()
        return BookReviewer(self.connection, feed, symbol, state, quotes, of_quotes).review(changed)

    def _review_books(self, symbol: str, of_quotes: Coverage, changed: Span, at: int) -> None:
        near = Span(changed.start - QUOTES_AROUND, changed.end + QUOTES_AROUND)
        for feed in self._related.books:
            state = self.coverage(symbol, feed)
            if clip(state.id_proven, near):
                self.rows.flush()
                reviewer = BookReviewer(self.connection, feed, symbol, state, self.feed, of_quotes)
                self._post_news(feed, symbol, state.news(reviewer.review(near)), near, at)

    def _reviewer_of(self, feed: Feed, symbol: str) -> Reviewer:
        self.rows.flush()  # it reads this feed's rows from the store
        return Reviewer(self.connection, feed, feed_calendar(feed), symbol)

    def _post_news(self, feed: Feed, symbol: str, news: tuple[Review, ...], span: Span, at: int) -> None:
        if news:
            self._postings[feed.name][symbol] = ledger.Posting(Entry(Event.REVIEW, span, at, reviews=news))
