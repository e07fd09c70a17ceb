"""The one way in: a batch's rows, and the record of what they now cover, in one transaction."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from marketdata_assets.ingest.commit.books.writing import write_book
from marketdata_assets.ingest.commit.calm import Calm
from marketdata_assets.ingest.commit.claims import claim
from marketdata_assets.ingest.commit.exclusions import changed_while_excluded
from marketdata_assets.ingest.commit.outcome import Failure, Outcome
from marketdata_assets.ingest.commit.periodic import periodic_held
from marketdata_assets.ingest.commit.summary import LoadSummary, summarize
from marketdata_assets.ingest.commit.transaction import Related, Transaction
from marketdata_assets.ingest.commit.writing import Written, write, write_unjudged
from marketdata_assets.ingest.fetch.batch import Batch, Failed, Fetched
from resources.calendars.calendar import Calendar, Ints, feed_calendar
from resources.core.errors import MarketdataError, ProviderError
from resources.core.intervals import clip, hull, subtract, union
from resources.core.redaction import redacted
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Label, Review, flagged
from resources.postgres.locks import Connection, lock_feed, lock_symbols
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.feeds import meaning_problem, refuse_if_superseded
from resources.store.findings import Found
from resources.store.instruments import Observed
from resources.store.records import Load
from resources.suspects.volume import checks_book, cross_checks

_SOURCES_NAMED = 1000

log = logging.getLogger(__name__)


def open_committer(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    run_id: str | None = None,
    now: Callable[[], int] = ledger.now_ns,
) -> "Committer":
    def usable(wanted: Callable[[Feed], bool]) -> list[Feed]:
        feeds = filter(wanted, settings.feeds.values())
        return [other for other in feeds if not meaning_problem(connection, other)]

    related = Related(
        candles=usable(lambda other: cross_checks(other, feed)),
        trades=usable(lambda other: cross_checks(feed, other)),
        actions=next(iter(usable(lambda other: other.name == feed.actions)), None),
        quotes=next(iter(usable(lambda other: checks_book(other, feed))), None),
        books=usable(lambda other: checks_book(feed, other) and _quotes_of(settings, other) == feed.name),
        followers=usable(lambda other: other.actions == feed.name),
    )
    return Committer(connection, feed, feed_calendar(feed), run_id, now, related)


def _quotes_of(settings: Settings, book: Feed) -> str | None:
    return next((feed.name for feed in settings.feeds.values() if checks_book(feed, book)), None)


@dataclass(frozen=True)
class Committer:
    connection: Connection
    feed: Feed
    calendar: Calendar
    run_id: str | None
    now: Callable[[], int]
    related: Related
    calm: Calm = field(default_factory=Calm)

    def commit(self, batch: Batch, outcome: Outcome) -> None:
        """All of it or none. `outcome` hears of it only once it is committed."""
        loads = [(load, summarize(self.feed, load.parts)) for load in batch if isinstance(load, Fetched)]
        if loads:
            self.make_room(
                np.concatenate([times for _, seen in loads for times in (seen.firsts, seen.lasts)])
            )
        summaries, stored, failures = {id(load): seen for load, seen in loads}, [], []
        with self.transaction({load.symbol for load in batch}) as transaction:
            for turn in _turns(batch):
                for load in turn:
                    if isinstance(load, Fetched):
                        stored.append(self._store(transaction, load, summaries[id(load)]))
                    else:
                        failures.append(self._note_failure(transaction, load))
                transaction.flush()
        for written in stored:
            outcome.add(written)
        outcome.failures.extend(failures)

    def make_room(self, times: Ints) -> None:
        """Make room for records in the months of these times. Call it outside any transaction."""
        months = np.unique(times.astype("datetime64[ns]").astype("datetime64[M]"))
        record_store(self.connection, self.feed).prepare(months.astype(str).tolist())

    @contextmanager
    def transaction(self, symbols: Collection[str], reading: Sequence[str] = ()) -> Iterator[Transaction]:
        """One in which no other changes the symbols, here or in a related feed.

        The feeds in `reading` are kept from being pruned or dropped.
        """
        names = {self.feed.name, *self.related.names}
        with self.connection.transaction():
            if len(names) > 1 or reading:  # all feeds are locked before any symbol
                for name in sorted({*names, *reading}):
                    lock_feed(self.connection, name)
            for name in sorted(names):
                lock_symbols(self.connection, name, symbols)
            refuse_if_superseded(self.connection, self.feed)
            yield (transaction := Transaction(self.connection, self.feed, self.related, symbols, self.now))
            transaction.flush()

    @property
    def _write(self) -> Callable[[Transaction, Load, Fetched, LoadSummary], Written]:
        return write_book if self.feed.kind.spec.cumulative else write

    def _store(self, transaction: Transaction, fetched: Fetched, seen: LoadSummary) -> Written:
        feed, calendar, symbol, span = self.feed, self.calendar, fetched.symbol, fetched.span
        before, reviewer = transaction.coverage(symbol), transaction.reviewer(symbol)
        claimed = claim(feed, calendar, span, fetched.evidence, seen, before.anchor)
        entry = claimed.entry
        doubts = ()
        if blanks := [flag for flag in before.flags.get(Label.BLANKED, ()) if clip((span,), flag.span)]:
            fetched = replace(fetched, parts=fetched.parts.with_blanks(blanks))
            seen = summarize(feed, fetched.parts)
        if excluded := clip(before.excluded_spans, span):
            doubts = tuple(changed_while_excluded(transaction, fetched, excluded))
            fetched = replace(fetched, parts=fetched.parts.without(excluded))
            seen = summarize(feed, fetched.parts)
            entry = replace(entry, held=subtract(entry.held, excluded), records=seen.records)
        load = transaction.new_load(symbol, entry.at)
        if self.calm.may_wait(feed, before, fetched, seen):
            written = write_unjudged(transaction, load, fetched, seen)
            entry = replace(entry, unjudged=hull([span, before.unjudged or span]))
        else:
            written = self._write(transaction, load, fetched, seen)
        if feed.kind.spec.cadence:
            held = periodic_held(feed, calendar, entry, fetched.evidence, before, reviewer.current)
            entry = replace(entry, held=subtract(held, before.excluded_spans))

        findings = [*seen.findings, *claimed.findings, *written.findings]
        transaction.findings.append(Found(symbol, load.id, findings, span, calendar.day_runs(seen.days)))
        if not (entry.streamed and before.records):  # a stream says nothing of its instruments
            transaction.instruments.append(Observed(symbol, load.id, entry.at, fetched.attributes))
        sources = list(dict.fromkeys(filter(None, [*seen.sources, *fetched.requests])))
        provenance = replace(
            written.provenance(calendar),
            source="\n".join(sources[:_SOURCES_NAMED]),
            run_id=self.run_id,
            present=claimed.present,
        )
        spanned = map(
            calendar.whole_days, union(stretch for stretch, _ in fetched.evidence.spanned.stretches)
        )
        compared = union(calendar.day_spans(seen.days), spanned, flagged(before.flags, Label.DISOWNED))
        seen_again = Review(Label.DISPUTED, clip(compared, span), doubts)
        own_bars = Review(Label.FILLED, claimed.present)
        rebased = (review for rebase in written.rebases for review in reviewer.rebased(before, rebase))
        reviews = (seen_again, own_bars, *written.reviews, *rebased)
        entry = replace(entry, reviews=reviews, rules="" if before.records else feed.rules)
        transaction.record(load, entry, span, provenance, written.minutes)
        return written

    def _note_failure(self, transaction: Transaction, failed: Failed) -> Failure:
        symbol, span, error = failed.symbol, failed.span, failed.error
        if isinstance(error, MarketdataError):
            cause = redacted(str(error))
        else:
            cause = redacted(f"{type(error).__name__}: {error}")
            log.debug("%s failed", symbol, exc_info=error)
        lasting = isinstance(error, ProviderError) and error.lasting
        at, rechecked = failed.evidence.at, failed.evidence.rechecked
        entry = Entry(Event.FAILURE, span, at, note=cause, lasting=lasting, rechecked=rechecked)
        transaction.post(symbol, ledger.Posting(entry, ledger.Provenance(run_id=self.run_id)))
        return Failure(symbol, *self.calendar.days_of(span), cause)


def _turns(batch: Batch) -> Iterator[Batch]:
    """A symbol's second load builds on its first, so all the first ones go first."""
    turns: list[list[Fetched | Failed]] = [[] for _ in batch]
    seen = Counter[str]()
    for load in batch:
        turns[seen[load.symbol]].append(load)
        seen[load.symbol] += 1
    return filter(None, turns)
