"""Asking a provider for a symbol's days, and cutting its answers into loads of whole days."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa

from marketdata_assets.ingest.amendments import review
from marketdata_assets.ingest.batch import BatchError
from marketdata_assets.ingest.buffer import LoadBuffer, Origin
from marketdata_assets.ingest.catalog import record_catalog
from marketdata_assets.ingest.claims import Evidence
from marketdata_assets.ingest.commit import Committer, open_committer
from marketdata_assets.ingest.listings import listings_at, record_listings, record_universes
from marketdata_assets.ingest.outcome import Failure, Outcome
from marketdata_assets.ingest.refilling import retract_corrected_fills
from marketdata_assets.ingest.survey import survey
from marketdata_assets.ingest.watchdog import ProviderTimeout, watchdog
from resources.calendars.calendar import contain
from resources.calendars.grid import bar_grid
from resources.core.errors import DatabaseError, FileError, MarketdataError, ProviderError
from resources.core.intervals import Span, Spans, clip, intersect, subtract, union
from resources.core.processes import in_processes
from resources.core.redaction import redacted
from resources.core.times import DAY, FOREVER, day_from_number, day_number
from resources.coverage.gaps import feed_span, feed_symbols, long_empty_spans
from resources.coverage.state import ALL_TIME, Coverage
from resources.kinds import Kind
from resources.postgres.database import Database
from resources.providers.base import Answer, Instrument, Provider, Sourced
from resources.providers.files.cache import FileCache
from resources.providers.files.provider import FilesProvider
from resources.providers.registry import BUILT_IN, open_provider
from resources.readers.options import FileFeed
from resources.records.tables import pc
from resources.records.trading_days import dated, finish_times, integers, stored_times
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.feeds import register_feed
from resources.store.ledger import now_ns, read_coverage, rebuild_coverage
from resources.store.parquet.store import ParquetStore
from resources.store.parquet.upkeep import tidy_if_changed

ROWS_PER_LOAD = 1_000_000
SYMBOLS_PER_COMMIT = 250
_FEW_BARS, _BARS_PER_COMMIT = 20_000, 160_000  # for each symbol that shares a commit, and for them all
SECONDS_PER_LOAD = 30  # a slow download is committed this often, so little is lost to an interruption

log = logging.getLogger(__name__)


@contextmanager
def open_loader(
    settings: Settings,
    database: Database,
    feed: Feed,
    run_id: str | None = None,
    now: Callable[[], int] = now_ns,
) -> Iterator["Loader"]:
    with _open_loader(settings, database, feed, run_id, now) as loader:
        rebuild_coverage(loader.connection, feed.name)
        yield loader
        if feed.watched and any(loader.outcome.totals):
            FileCache(loader.provider.context.scratch).make_room()
        if isinstance(store := record_store(loader.connection, feed), ParquetStore):
            tidy_if_changed(store, now())


@contextmanager
def _open_loader(
    settings: Settings, database: Database, feed: Feed, run_id: str | None, now: Callable[[], int]
) -> Iterator["Loader"]:
    with database.connect() as connection:
        register_feed(connection, feed)
        with closing(open_provider(settings, database, feed, now)) as provider:
            disks = [provider.context.scratch, *([database.server.data] if database.server else [])]
            committer = open_committer(connection, settings, feed, run_id, now)
            known = partial(_known_symbols, settings, database, feed, now)
            another = partial(_open_loader, settings, database, feed, run_id, now)
            yield Loader(provider, committer, disks, settings, known, another)


def _known_symbols(
    settings: Settings, database: Database, feed: Feed, now: Callable[[], int]
) -> frozenset[str] | None:
    """Those that a feed of actions may name, if anything says which they are."""
    if (feed.symbols and not feed.patterns) or not (followers := settings.followers(feed)):
        return None if feed.patterns else frozenset(feed.symbols) or None
    known: set[str] = set()
    for other in followers:
        with open_loader(settings, database, other, now=now) as loader:
            loader.survey()
            known.update(other.named, read_coverage(loader.connection, other.name))
        with suppress(FileError):  # which is that feed's problem
            known.update(listings_at(settings.folder, other.listings) if other.listings else ())
    return frozenset(known) or None


class Loader:
    """Loads one feed. A failure is recorded in the ledger and in `outcome`, and is not raised."""

    def __init__(
        self,
        provider: Provider,
        committer: Committer,
        disks: list[Path],
        settings: Settings,
        known_symbols: Callable[[], frozenset[str] | None],
        open_another: Callable[[], AbstractContextManager["Loader"]],
    ) -> None:
        self.provider, self.committer = provider, committer
        self.feed, self.calendar, self.connection = committer.feed, committer.calendar, committer.connection
        self.outcome, self.went_silent = Outcome(), False
        self.on_progress: Callable[[Span], None] = lambda span: None
        self._disks, self._min_free = disks, settings.storage.min_free
        self._settings, self._known_symbols, self._open_another = settings, known_symbols, open_another
        self._instruments: dict[str, tuple[int, Instrument]] = {}
        self.surveyed: dict[str, Coverage] = {}  # as it was before this run's loads

    def survey(self, *, thorough: bool = False) -> None:
        """Call it before deciding what to load, so that the ledger knows of changed files and rules."""
        if isinstance(self.feed, FileFeed):
            known = self._known_symbols() if self.feed.kind is Kind.ACTIONS else None
            survey(self.connection, self.feed, self.provider.context, thorough=thorough, known=known)
        record_universes(self.connection, self._settings)
        with watchdog(wanted=self.feed.provider not in BUILT_IN and self.feed.has_catalog):
            record_catalog(self.connection, self.provider, self.committer.now, thorough=thorough)
        record_listings(self.connection, self.provider.context.folder, self.feed, self.committer.now)
        retract_corrected_fills(self.committer, self._settings)
        self.surveyed = coverage = read_coverage(self.connection, self.feed.name)
        for symbol, covered in coverage.items():
            if covered.records and covered.rules != self.feed.rules:
                review(self.committer, symbol, covered)
        if self.feed.watched:  # no run is asked for these, so they are answered here
            for span in long_empty_spans(self.feed, self.calendar, coverage, self.committer.now()):
                for symbol in feed_symbols(self.feed, coverage):
                    answered = union(a.span for a in coverage.get(symbol, Coverage()).attempts if a.final)
                    if subtract([span.within(Span(span.start, span.end - 3 * DAY))], answered):
                        self.load(symbol, span)

    def load_all(self, asks: Mapping[str, Spans]) -> None:
        """Where each symbol has few records and no vendor keeps it waiting, many share a commit."""
        feed, everything = self.feed, union(*asks.values())
        bars = sum(map(bar_grid(self.calendar, feed.step).count, everything)) if feed.on_grid else FOREVER
        if not (isinstance(self.provider, FilesProvider) and bars <= _FEW_BARS and len(asks) > 1):
            return self._load_each(asks)
        coverage = read_coverage(self.connection, feed.name, asks).values()
        self.committer.prepare(
            intersect(everything, union(*(s for each in coverage for s in (each.changed, each.held))))
        )
        wanted = [(symbol, spans) for symbol, spans in asks.items() if spans]
        size = min(SYMBOLS_PER_COMMIT, _BARS_PER_COMMIT // max(bars, 1))
        lots = [dict(wanted[first : first + size]) for first in range(0, len(wanted), size)]
        # A lake's connections and threads would not survive a fork.
        spread = in_processes if feed.store == "postgres" else map
        for lot, outcome in zip(lots, spread(self._load_apart, lots), strict=True):
            self.outcome.include(outcome)
            for span in chain(*lot.values()):
                self.on_progress(span)

    def _load_apart(self, asks: Mapping[str, Spans]) -> Outcome:
        """On connections of its own, so that another process can do it."""
        with self._open_another() as loader:
            loader._load_together(asks)
        return loader.outcome

    def _load_together(self, asks: Mapping[str, Spans]) -> None:
        assert isinstance(self.provider, FilesProvider)
        source, spans = self.provider.source, union(*asks.values())
        try:
            with (
                self.committer.together(asks),
                source.reading_ahead(asks, Span(spans[0].start, spans[-1].end)),
            ):
                # A symbol's second load waits for its first to be written, so all the first ones go first.
                for turn in range(max(map(len, asks.values()))):
                    self._load_each({symbol: its[turn : turn + 1] for symbol, its in asks.items()})
        except (BatchError, psycopg.Error, MarketdataError):
            if self.connection.broken:
                raise
            self.outcome = Outcome()
            self._load_each(asks)

    def _load_each(self, asks: Mapping[str, Spans]) -> None:
        for symbol, spans in asks.items():
            for span in spans:
                self.load(symbol, span)

    def load(self, symbol: str, span: Span) -> None:
        """`span` ends at the end of a day, and starts at the start of one or at the end of coverage."""
        if span.start < self.committer.now():
            with closing(LoadBuffer(self.provider.context.scratch)) as buffer:
                _Request(self, symbol, span, buffer).run()

    def instrument(self, symbol: str, since: int) -> Instrument:
        if symbol not in self._instruments or since < self._instruments[symbol][0]:
            self._instruments[symbol] = since, self.provider.instrument_since(symbol, since)
        return self._instruments[symbol][1]

    def require_space(self) -> None:
        for disk in self._disks:
            if (free := shutil.disk_usage(disk).free) < self._min_free:
                raise DatabaseError(
                    f"Only {free / 1e9:.2f} GB is free at {disk}, less than storage.min_free "
                    f"({self._min_free / 1e9:g} GB). Free some space, or lower that setting."
                )


class _Request:
    """The answers to one fetch, from the first to the last."""

    def __init__(self, loader: Loader, symbol: str, span: Span, buffer: LoadBuffer) -> None:
        self.loader, self.feed, self.calendar = loader, loader.feed, loader.calendar
        self.symbol, self.span, self.buffer = symbol, span, buffer
        at = loader.committer.now()
        recent = feed_span(self.feed, self.calendar).within(Span(at - self.feed.recheck, at))
        self.evidence = Evidence(
            at,
            final=self.feed.watched,
            rechecked=not recent.empty and recent.within(span) == recent,
        )
        self.instrument = Instrument()
        self.filler: Spans = ()  # the time whose records are left out
        self.sources: list[tuple[Span, str]] = []
        self.recorded = span.start  # all before it is in the ledger
        self.answered = span.start
        self.last_commit = time.monotonic()
        self.sign_of_life: Callable[[], object] = lambda: None

    def run(self) -> None:
        try:
            self.loader.require_space()
            if self.loader.went_silent:  # waiting again for each symbol could take days
                raise ProviderTimeout
            # The built-in providers have time-outs of their own, and one download may take hours.
            with watchdog(wanted=self.feed.provider not in BUILT_IN) as self.sign_of_life:
                if not (asked := self._listed_part()).empty:
                    provider, stored = self.loader.provider, self.loader.surveyed.get(self.symbol, Coverage())
                    fetch = provider.fetch_again if clip(stored.held, asked) else provider.fetch
                    for answer in fetch(self.symbol, asked):
                        self._take(answer)
                        self.sign_of_life()
        except BatchError:
            raise
        except Exception as error:
            self._fail(Span(self.answered, self.span.end), error)
        else:
            self._commit_until(self.span.end)

    def _listed_part(self) -> Span:
        self.instrument = known = self.loader.instrument(self.symbol, self.span.start)
        listed = Span(
            -FOREVER if known.listed_from is None else known.listed_from,
            FOREVER if known.listed_until is None else known.listed_until,
        ).within(Span(-FOREVER, FOREVER))
        lives = subtract(union([listed]), union(known.pauses))
        self.filler = subtract([ALL_TIME], lives) if known.filler else ()
        ended = self.feed.has_catalog and listed.end <= self.evidence.at
        self.evidence = replace(
            self.evidence,
            not_listed=subtract([self.span], lives),
            ended=(Span(max(listed.end, self.span.start), FOREVER),) if ended else (),
            listing_known=known.listed_from is not None,
        )
        if not (alive := clip(lives, self.span)):
            return Span(0, 0)
        asked = self.calendar.whole_days(Span(alive[0].start, alive[-1].end)).within(self.span)
        # A file may already hold records that are not finished; they must be seen to be asked for again.
        return asked if self.evidence.final else asked.within(Span(-FOREVER, self.evidence.at))

    def _take(self, answer: Answer) -> None:
        if not answer.span.within(Span(self.span.start, self.answered)).empty:
            raise ProviderError("The provider's answers overlap, or are not oldest first.", lasting=True)
        span = answer.span.within(Span(self.recorded, self.span.end))
        try:
            if answer.error:
                raise answer.error
            for records in answer.records:
                self._add(records, answer, span)
                self.sign_of_life()
        except ProviderTimeout:
            raise
        except Exception as error:
            self._fail(span, error)
        else:
            self._believe(answer, span)
        self.answered = max(self.answered, min(answer.span.end, self.span.end))
        if len(self.buffer) >= ROWS_PER_LOAD * 0.5 or time.monotonic() - self.last_commit > SECONDS_PER_LOAD:
            self._commit_until(self._day_start(min(self.answered, self.span.end - 1)))

    def _believe(self, answer: Answer, span: Span) -> None:
        known = self.evidence
        if answer.source:
            self.sources.append((span, redacted(answer.source)))
        if answer.absent == "not_listed":
            known = replace(known, not_listed=union(known.not_listed, [span]))
        elif answer.absent == "beyond_history":
            known = replace(known, beyond_history=union(known.beyond_history, [span]))
        elif answer.complete:
            known = replace(known, vouched=union(known.vouched, [span]))
        self.evidence = replace(
            known,
            lacking=union(known.lacking, answer.lacking),
            restates=union(known.restates, clip(answer.restates, span)),
            interval=answer.interval or known.interval,
        )

    def _add(self, records: pa.Table | pa.RecordBatch | Sourced, answer: Answer, span: Span) -> None:
        given = records if isinstance(records, Sourced) else Sourced(records, "", 0, answer.dense_ids)
        spec = self.feed.kind.spec
        table, days = dated(self.feed, self.calendar, given.records, conformed=self.feed.watched)
        stamps = integers(table[spec.time_field])
        times = stored_times(self.feed, self.calendar, stamps, days)
        finished = finish_times(self.feed, self.calendar, stamps, days)
        wanted = (times >= span.start) & (times < span.end)
        if self.filler:
            wanted &= ~(contain(self.filler, times) & contain(self.filler, np.maximum(finished - 1, times)))
        table = table.drop_columns([spec.time_field]).append_column("time_ns", pa.array(times))
        table = table.append_column("trading_day", pa.array(days.astype(np.int32), pa.date32()))
        if spec.closes:
            table = table.append_column("close_ns", pa.array(finished))
        if spec.needs_any_of and all(table[name].null_count for name in spec.needs_any_of):
            wanted &= np.logical_or.reduce([table[name].is_valid().to_numpy() for name in spec.needs_any_of])
        for name in spec.identity[1:]:
            table = table.set_column(table.column_names.index(name), name, pc.fill_null(table[name], ""))
        if (wanted & (finished > self.evidence.at)).any():
            self.evidence = replace(self.evidence, deferred=True)
        if (wanted := wanted & (finished <= self.evidence.at)).any():
            origin = Origin(given.source, given.rank, given.dense_ids or answer.dense_ids, given.first_day)
            self.buffer.add(origin, table if wanted.all() else table.filter(wanted))

    def _day_start(self, moment: int) -> int:
        return self.calendar.span_of(self.calendar.day_of(moment)).start

    def _commit_until(self, end: int) -> None:
        while self.recorded < end:
            span = Span(self.recorded, min(end, self._end_of_next_load()))
            requests = [source for answered, source in self.sources if not answered.within(span).empty]
            try:
                self.loader.require_space()
                done = self.loader.committer.load(
                    self.symbol, span, self.buffer, self.evidence, self.instrument, requests
                )
            except Exception as error:
                if self.loader.committer.sharing:
                    raise BatchError from error
                if not isinstance(error, psycopg.Error | MarketdataError):
                    raise
                self._record_failure(span, error)
            else:
                self.loader.outcome.add(*done)
                self._move_past(span)

    def _end_of_next_load(self) -> int:
        if len(self.buffer) <= ROWS_PER_LOAD:
            return FOREVER
        days, counts = self.buffer.day_counts()
        waiting = days >= day_number(self.calendar.day_of(self.recorded))
        fit = max(1, int(np.searchsorted(np.cumsum(counts[waiting]), ROWS_PER_LOAD, "right")))
        return (
            self.calendar.span_of(day_from_number(days[waiting][fit])).start
            if fit < waiting.sum()
            else FOREVER
        )

    def _fail(self, span: Span, error: Exception) -> None:
        """The whole days before `span` are kept, and every day that it touches fails."""
        if self.loader.connection.broken:
            raise error
        if span.empty:  # after the last answer, or within a day that has failed already
            span = Span(self.span.end - 1, self.span.end) if span.start >= self.span.end else Span(0, 0)
        if not (days := self.calendar.whole_days(span).within(Span(self.recorded, self.span.end))).empty:
            self._commit_until(days.start)
            self._record_failure(days, error)

    def _record_failure(self, span: Span, error: Exception) -> None:
        if self.loader.connection.broken:
            raise error
        cause = redacted(
            str(error) if isinstance(error, MarketdataError) else f"{type(error).__name__}: {error}"
        )
        if not isinstance(error, MarketdataError):
            log.debug("%s failed", self.symbol, exc_info=error)
        self.loader.went_silent |= isinstance(error, ProviderTimeout)
        lasting = isinstance(error, ProviderError) and error.lasting
        self.loader.committer.failure(self.symbol, span, self.evidence, cause, lasting=lasting)
        self.loader.outcome.failures.append(Failure(self.symbol, *self.calendar.days_of(span), cause))
        self._move_past(span)

    def _move_past(self, span: Span) -> None:
        self.recorded, self.last_commit = span.end, time.monotonic()
        self.buffer.release(day_number(self.calendar.day_of(span.end)))
        self.sources = [source for source in self.sources if source[0].end > span.end]
        self.loader.on_progress(span)
