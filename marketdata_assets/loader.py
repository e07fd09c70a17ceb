"""Loading a feed: bring the ledger up to date with its sources, fetch batches, and commit them."""

import shutil
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain

import psycopg

from marketdata_assets.ingest.amend.amendments import review
from marketdata_assets.ingest.amend.refilling import retract_corrected_fills
from marketdata_assets.ingest.amend.renames import review_renames
from marketdata_assets.ingest.amend.rolling import record_rolls
from marketdata_assets.ingest.commit.committer import open_committer
from marketdata_assets.ingest.commit.outcome import Outcome
from marketdata_assets.ingest.fetch import batch as batching
from marketdata_assets.ingest.fetch.batch import Batch, Failed, Fetched
from marketdata_assets.ingest.fetch.catalog import record_catalog
from marketdata_assets.ingest.fetch.file_index import index_files
from marketdata_assets.ingest.fetch.listings import listings_at, record_listings, record_universes
from marketdata_assets.ingest.fetch.request import Fetcher
from marketdata_assets.ingest.fetch.watchdog import watchdog
from marketdata_assets.upgrade.records import upgrade_records
from resources.calendars.grid import bar_grid
from resources.core.errors import DatabaseError, FileError, MarketdataError
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.processes import in_processes
from resources.core.times import DAY
from resources.coverage.gaps import askable, feed_symbols, long_empty_spans
from resources.coverage.state import Coverage
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.providers.base import Provider
from resources.providers.files.cache import FileCache
from resources.providers.registry import BUILT_IN, open_provider
from resources.readers.options import FileFeed
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.feeds import register_feed
from resources.store.ledger import now_ns, read_coverage, rebuild_coverage

_FEW_BARS = 20_000  # for each symbol. With more, several processes would take much memory


@contextmanager
def open_loader(
    settings: Settings,
    database: Database,
    feed: Feed,
    run_id: str | None = None,
    now: Callable[[], int] = now_ns,
) -> Iterator["Loader"]:
    with connected_loader(settings, database, feed, run_id, now) as loader:
        rebuild_coverage(loader.connection, feed.name)
        yield loader
        if feed.from_files and any(loader.outcome.totals):
            FileCache(loader.provider.context.scratch).make_room()
        record_store(loader.connection, feed).tidy(now())


@contextmanager
def connected_loader(
    settings: Settings,
    database: Database,
    feed: Feed,
    run_id: str | None = None,
    now: Callable[[], int] = now_ns,
) -> Iterator["Loader"]:
    with database.connect() as connection:
        register_feed(connection, feed)
        with closing(open_provider(settings, database, feed, now)) as provider:
            yield Loader(settings, database, connection, provider, run_id)


class Loader:
    """A failure to load is recorded in the ledger and in `outcome`, and is not raised."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        connection: Connection,
        provider: Provider,
        run_id: str | None,
    ) -> None:
        self.settings = settings
        self.database = database
        self.connection = connection
        self.provider = provider
        self.feed, self.now = provider.feed, provider.context.now
        self.committer = open_committer(connection, settings, self.feed, run_id, self.now)
        self.fetcher, self.calendar = Fetcher(provider, self.require_space), self.committer.calendar
        self.outcome = Outcome()
        self.on_progress: Callable[[Span], None] = lambda span: None
        self._before: dict[str, Coverage] = {}  # as it was before this run's loads

    def prepare(self, *, thorough: bool = False) -> None:
        """Call it before deciding what to load, so that the ledger knows of changed files and rules."""
        feed, connection = self.feed, self.connection
        if isinstance(feed, FileFeed):
            index_files(connection, feed, self.provider.context, self._known_symbols(), thorough=thorough)
        record_universes(connection, self.settings)
        with watchdog(wanted=feed.provider not in BUILT_IN and feed.has_catalog):
            record_catalog(connection, self.provider, self.now, thorough=thorough)
        record_listings(connection, self.settings.folder, feed, self.now)
        retract_corrected_fills(self.committer, self.settings)
        self._before = read_coverage(connection, feed.name)
        for symbol, state in self._before.items():
            if state.records and state.rules != feed.rules:
                upgrade_records(self.committer, self.fetcher, symbol, state)
                review(self.committer, symbol, state)
        if feed.from_files:
            self.load_all(self._unanswered_empty_spans())
        record_rolls(connection, self.settings.folder, feed)
        review_renames(connection, self.settings, feed)

    def load(self, symbol: str, span: Span) -> None:
        self.load_all({symbol: (span,)})

    def load_all(self, asks: Mapping[str, Spans]) -> None:
        """Each span ends at the end of a day, and starts at the start of one or at the end of coverage."""
        if not (wanted := [(symbol, spans) for symbol, spans in asks.items() if spans]):
            return
        bars = self._bars_in(union(*asks.values()))
        few_bars = self.feed.from_files and 0 < bars <= _FEW_BARS
        size = min(batching.SYMBOLS_PER_BATCH, batching.ROWS_PER_BATCH // bars if few_bars else len(asks) + 1)
        groups = [dict(wanted[first : first + size]) for first in range(0, len(wanted), size)]
        # Many small loads are bound by the interpreter, and not by the database or a vendor.
        if few_bars and len(groups) > 1 and record_store(self.connection, self.feed).survives_fork:
            for group, outcome in zip(groups, in_processes(self._load_apart, groups), strict=True):
                self.outcome.include(outcome)
                for span in chain(*group.values()):
                    self.on_progress(span)
        else:
            for group in groups:
                self._load_group(group)
        if self.feed.of_futures:
            record_rolls(self.connection, self.settings.folder, self.feed)
        review_renames(self.connection, self.settings, self.feed)

    def commit(self, batch: Batch) -> None:
        """A batch that fails is halved, until the load at fault stands alone and is recorded as failed."""
        try:
            if any(isinstance(load, Fetched) for load in batch):
                self.require_space()
            self.committer.commit(batch, self.outcome)
        except (psycopg.Error, MarketdataError) as error:
            load, half = batch[0], len(batch) // 2
            if self.connection.broken or (isinstance(load, Failed) and not half):
                raise
            if half:
                self.commit(batch[:half])
                self.commit(batch[half:])
            else:
                self.commit([Failed(load.symbol, load.span, load.evidence, error)])
        else:
            for load in batch:
                self.on_progress(load.span)

    def _load_group(self, asks: Mapping[str, Spans]) -> None:
        with closing(self._fetch(asks)) as loads:
            for batch in batching.batches(loads):
                self.commit(batch)
                del batch  # or its records would stay in memory beside the next one's

    def _load_apart(self, asks: Mapping[str, Spans]) -> Outcome:
        """On connections of its own, so that another process can do it."""
        with connected_loader(
            self.settings, self.database, self.feed, self.committer.run_id, self.now
        ) as loader:
            loader._load_group(asks)
        return loader.outcome

    def _fetch(self, asks: Mapping[str, Spans]) -> Generator[Fetched | Failed]:
        began, everything = self.now(), union(*asks.values())
        with self.provider.reading_ahead(asks.keys(), Span(everything[0].start, everything[-1].end)):
            for symbol, spans in asks.items():
                state = self._before.get(symbol, Coverage())
                for span in clip(spans, askable(self.feed, state, began)):
                    # Files answer as the index had them when it was read ahead.
                    at = began if self.feed.from_files else self.now()
                    if span.start < at:
                        yield from self.fetcher.fetch(symbol, span, at, state.held)

    def _bars_in(self, spans: Spans) -> int:
        return sum(map(bar_grid(self.calendar, self.feed.step).count, spans)) if self.feed.on_grid else 0

    def _unanswered_empty_spans(self) -> dict[str, Spans]:
        """No run is asked for the months that no file has, so they are answered here."""
        empty = long_empty_spans(self.feed, self.calendar, self._before, self.now())
        asks = {}
        for symbol in feed_symbols(self.feed, self._before):
            answered = union(
                each.span for each in self._before.get(symbol, Coverage()).attempts if each.final
            )
            asks[symbol] = tuple(s for s in empty if subtract([Span(s.start, s.end - 3 * DAY)], answered))
        return asks

    def _known_symbols(self) -> frozenset[str] | None:
        """Those that a list of actions may name, if anything says which they are."""
        feed = self.feed
        if not feed.kind.spec.adjusts_prices:
            return None
        if (feed.symbols and not feed.patterns) or not (followers := self.settings.followers(feed)):
            return None if feed.patterns else frozenset(feed.symbols) or None
        known: set[str] = set()
        for other in followers:
            with open_loader(self.settings, self.database, other, now=self.now) as loader:
                loader.prepare()
                known.update(other.named, read_coverage(loader.connection, other.name))
            with suppress(FileError):  # which is that feed's problem
                known.update(listings_at(self.settings.folder, other.listings) if other.listings else ())
        return frozenset(known) or None

    def require_space(self) -> None:
        least, server = self.settings.storage.min_free, self.database.server
        for disk in filter(None, [self.provider.context.scratch, server and server.data]):
            if (free := shutil.disk_usage(disk).free) < least:
                raise DatabaseError(
                    f"Only {free / 1e9:.2f} GB is free at {disk}, less than storage.min_free "
                    f"({least / 1e9:g} GB). Free some space, or lower that setting."
                )
