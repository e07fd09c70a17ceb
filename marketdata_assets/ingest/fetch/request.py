"""Asking a provider for a symbol's days, and cutting its answers into loads of whole days."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.fetch.batch import Evidence, Failed, Fetched
from marketdata_assets.ingest.fetch.buffer import LoadBuffer, Origin
from marketdata_assets.ingest.fetch.watchdog import ProviderTimeout, watchdog
from resources.calendars.calendar import Calendar, contain, feed_calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.redaction import redacted
from resources.core.times import FOREVER, day_from_number
from resources.coverage.gaps import feed_span
from resources.coverage.state import ALL_TIME
from resources.providers.base import Answer, Instrument, Provider, Sourced
from resources.providers.registry import BUILT_IN
from resources.records.tables import pc
from resources.records.trading_days import dated, finish_times, integers, stored_times
from resources.settings.model import Feed

ROWS_PER_LOAD = 1_000_000
SECONDS_PER_LOAD = 30  # a slow download is committed this often, so little is lost to an interruption


class Fetcher:
    """One run's requests to a provider. `require_space` raises where the disks are too full to begin one."""

    def __init__(self, provider: Provider, require_space: Callable[[], None]) -> None:
        self.provider, self.require_space = provider, require_space
        self.went_silent = False
        self._instruments: dict[str, tuple[int, Instrument]] = {}
        self._reloaded: dict[str, Spans] = {}

    def fetch(self, symbol: str, span: Span, at: int, held: Spans = ()) -> Iterator[Fetched | Failed]:
        """Loads that together take up `span`, which ends at the end of a day.

        `at` is the time of asking, and `held` the time that is stored already.
        """
        for part in self._with_restated(symbol, span, held):
            yield from _Request(self, symbol, part, at).loads(held)

    def _with_restated(self, symbol: str, span: Span, held: Spans) -> Spans:
        """What the vendor may have restated joins a symbol's first request, so one commit changes it all."""
        feed = self.provider.feed
        calendar = feed_calendar(feed)
        if not (stored := clip(held, self.provider.restated().within(feed_span(feed, calendar)))):
            return (span,)
        if symbol in self._reloaded:
            return subtract([span], self._reloaded[symbol])
        self._reloaded[symbol] = (hull([span, calendar.whole_days(hull(stored))]),)
        return self._reloaded[symbol]

    def instrument(self, symbol: str, since: int) -> Instrument:
        if symbol not in self._instruments or since < self._instruments[symbol][0]:
            self._instruments[symbol] = since, self.provider.instrument_since(symbol, since)
        return self._instruments[symbol][1]


class _Request:
    """The answers to one fetch, from the first to the last."""

    def __init__(self, fetcher: Fetcher, symbol: str, span: Span, at: int) -> None:
        self.fetcher, self.symbol, self.span = fetcher, symbol, span
        self.feed = fetcher.provider.feed
        self.calendar = feed_calendar(self.feed)
        self.buffer = LoadBuffer(fetcher.provider.context.scratch)
        recent = feed_span(self.feed, self.calendar).within(Span(at - self.feed.recheck, at))
        rechecked = not recent.empty and recent.within(span) == recent
        self.evidence = Evidence(at, final=self.feed.from_files, rechecked=rechecked)
        self.instrument = Instrument()
        self.filler: Spans = ()  # the time whose records are left out
        self.sources: list[tuple[Span, str]] = []
        self.handed_on = self.answered = span.start
        self.last_load = time.monotonic()

    def loads(self, held: Spans) -> Iterator[Fetched | Failed]:
        try:
            self.fetcher.require_space()
            if self.fetcher.went_silent:  # waiting again for each symbol could take days
                raise ProviderTimeout
            # The built-in providers have time-outs of their own, and one download may take hours.
            with watchdog(wanted=self.feed.provider not in BUILT_IN) as sign_of_life:
                for answer in self._answers(held):
                    yield from self._take(answer, sign_of_life)
                    sign_of_life()
        except Exception as error:
            self.fetcher.went_silent |= isinstance(error, ProviderTimeout)
            yield from self._fail(Span(self.answered, self.span.end), error)
        else:
            yield from self._loads_until(self.span.end)

    def _answers(self, held: Spans) -> Iterator[Answer]:
        if (asked := self._listed_part()).empty:
            return iter(())
        provider = self.fetcher.provider
        fetch = provider.fetch_again if clip(held, asked) else provider.fetch
        return fetch(self.symbol, asked)

    def _listed_part(self) -> Span:
        self.instrument = known = self.fetcher.instrument(self.symbol, self.span.start)
        listed = Span(
            -FOREVER if known.listed_from is None else known.listed_from,
            FOREVER if known.listed_until is None else known.listed_until,
        ).within(ALL_TIME)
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

    def _take(self, answer: Answer, sign_of_life: Callable[[], object]) -> Iterator[Fetched | Failed]:
        if not answer.span.within(Span(self.span.start, self.answered)).empty:
            raise ProviderError("The provider's answers overlap, or are not oldest first.", lasting=True)
        span = answer.span.within(Span(self.handed_on, self.span.end))
        try:
            if answer.error:
                raise answer.error
            for origin, records in _by_origin(answer):
                self._add(origin, records, span)
                sign_of_life()
        except ProviderTimeout:
            raise
        except Exception as error:
            yield from self._fail(span, error)
        else:
            self._believe(answer, span)
        self.answered = max(self.answered, min(answer.span.end, self.span.end))
        if self.buffer.rows >= ROWS_PER_LOAD / 2 or time.monotonic() - self.last_load > SECONDS_PER_LOAD:
            unfinished_day = self.calendar.day_of(min(self.answered, self.span.end - 1))
            yield from self._loads_until(self.calendar.span_of(unfinished_day).start)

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
            spanned=known.spanned.joined(answer.spanned),
            interval=answer.interval or known.interval,
        )

    def _add(self, origin: Origin, records: pa.Table | pa.RecordBatch, span: Span) -> None:
        table = as_stored(self.feed, self.calendar, records)
        times = integers(table["time_ns"])
        finished = integers(table["close_ns"]) if self.feed.kind.spec.closes else times
        wanted = (times >= span.start) & (times < span.end) & _are_records(self.feed, table)
        if self.filler:
            wanted &= ~(contain(self.filler, times) & contain(self.filler, np.maximum(finished - 1, times)))
        unfinished = finished > self.evidence.at
        if (wanted & unfinished).any():
            self.evidence = replace(self.evidence, deferred=True)
        if (wanted := wanted & ~unfinished).any():
            self.buffer.add(origin, table if wanted.all() else table.filter(wanted))

    def _loads_until(self, end: int) -> Iterator[Fetched]:
        while self.handed_on < end:
            span = Span(self.handed_on, min(end, self._end_of_next_load()))
            requests = [source for answered, source in self.sources if not answered.within(span).empty]
            days, attributes = self.calendar.day_range(span), self.instrument.attributes
            yield Fetched(self.symbol, span, self.buffer.take(days), self.evidence, attributes, requests)
            self._move_past(span)

    def _end_of_next_load(self) -> int:
        if self.buffer.rows <= ROWS_PER_LOAD:
            return FOREVER
        days, counts = self.buffer.day_counts()
        fit = max(1, int(np.searchsorted(np.cumsum(counts), ROWS_PER_LOAD, "right")))
        return self.calendar.span_of(day_from_number(days[fit])).start if fit < len(days) else FOREVER

    def _fail(self, span: Span, error: Exception) -> Iterator[Fetched | Failed]:
        """The whole days before `span` are kept, and every day that it touches fails."""
        if span.empty:  # after the last answer, or within a day that has failed already
            span = Span(self.span.end - 1, self.span.end) if span.start >= self.span.end else Span(0, 0)
        if not (days := self.calendar.whole_days(span).within(Span(self.handed_on, self.span.end))).empty:
            yield from self._loads_until(days.start)
            self.buffer.take(self.calendar.day_range(days))
            yield Failed(self.symbol, days, self.evidence, error)
            self._move_past(days)

    def _move_past(self, span: Span) -> None:
        self.handed_on, self.last_load = span.end, time.monotonic()
        self.sources = [source for source in self.sources if source[0].end > span.end]


def _by_origin(answer: Answer) -> Iterator[tuple[Origin, pa.Table | pa.RecordBatch]]:
    def origin(given: Sourced) -> Origin:
        dense_ids = given.dense_ids or answer.dense_ids
        return Origin(given.source, given.rank, dense_ids, given.tier, given.span, given.rows)

    for records in answer.records:
        given = records if isinstance(records, Sourced) else Sourced(records, "")
        if given.members:
            members, counts = zip(*given.members, strict=True)
            rows = given.records.append_column("source", pa.array(np.arange(len(members)).repeat(counts)))
            yield Origin("", 0, False, members=tuple(map(origin, members))), rows
        else:
            yield origin(given), given.records


def as_stored(feed: Feed, calendar: Calendar, records: pa.Table | pa.RecordBatch) -> pa.Table:
    """A provider's records with their stored times and trading days."""
    spec = feed.kind.spec
    table, days = dated(feed, calendar, records, conformed=feed.from_files)
    stamps = integers(table[spec.time_field])
    table = table.drop_columns([spec.time_field])
    table = table.append_column("time_ns", pa.array(stored_times(feed, calendar, stamps, days)))
    table = table.append_column("trading_day", pa.array(days.astype(np.int32), pa.date32()))
    if spec.closes:
        table = table.append_column("close_ns", pa.array(finish_times(feed, calendar, stamps, days)))
    for name in spec.identity[1:]:
        table = table.set_column(table.column_names.index(name), name, pc.fill_null(table[name], ""))
    return table


def _are_records(feed: Feed, rows: pa.Table) -> np.ndarray | bool:
    needed = feed.kind.spec.needs_any_of
    if not needed or any(rows[name].null_count == 0 for name in needed):
        return True
    return np.logical_or.reduce([rows[name].is_valid().to_numpy() for name in needed])
