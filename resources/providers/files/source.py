"""Answering for a symbol's days from the files that are on record as having them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby

import numpy as np

from resources.calendars.calendar import Ints, feed_calendar
from resources.core.errors import ProviderError
from resources.core.intervals import DayRange, Span, clip, union
from resources.postgres.locks import lock_symbols
from resources.providers.base import Answer, ProviderContext, Sourced, Spanned
from resources.providers.files.cache import Cached, FileCache, Run, joined
from resources.providers.files.listing import ListedFile, list_files
from resources.providers.files.scan import ANY_SYMBOL
from resources.providers.files.scanner import Scanner
from resources.readers.options import FileFeed
from resources.store import file_index
from resources.store.file_index import NO_DAYS, FileDays

_ROWS_PER_ANSWER = 1_000_000
_SECONDS_PER_TIDYING = 5
_ROWS_KEPT_OPEN = 500_000
_FEW_BARS = 2000


class FileSource:
    def __init__(self, feed: FileFeed, context: ProviderContext) -> None:
        self._feed, self._context, self._calendar = feed, context, feed_calendar(feed)
        self._open = ExitStack()
        self._connection = self._open.enter_context(context.connect())
        self._cache = FileCache(context.scratch)
        self._scanner = Scanner(feed, self._calendar, self._cache, on_record=False)
        self._tidy_at = time.monotonic()
        self._listed: dict[str, ListedFile] = {}
        self._indexed: dict[str, list[FileDays]] = {}
        self._opened: dict[str, Cached] = {}  # by version, for all the symbols that are read ahead
        self._to_open: set[str] = set()

    def close(self) -> None:
        self._open.close()

    @contextmanager
    def reading_ahead(self, symbols: Collection[str], span: Span) -> Iterator[None]:
        self._indexed = self._index(symbols, span)
        self._to_open = set(_small_and_shared(chain(*self._indexed.values())))
        try:
            yield
        finally:
            self._indexed, self._opened, self._to_open = {}, {}, set()

    def _index(self, symbols: Collection[str], span: Span) -> dict[str, list[FileDays]]:
        days = self._calendar.day_range(span)
        with self._connection.transaction():
            # A change that is being noted is waited for.
            lock_symbols(self._connection, self._feed.name, symbols)
            return file_index.days_of_symbols(self._connection, self._feed.name, [*symbols, ANY_SYMBOL], days)

    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        indexed = self._indexed if symbol in self._indexed else self._index([symbol], span)
        parts = indexed[ANY_SYMBOL] + indexed[symbol]
        days = np.arange(*self._calendar.day_range(span))
        rows, blame = self._by_day(parts, days)
        sound = [part for part in parts if part.sound]
        for start, end in _stretches(blame, rows):
            some = DayRange(int(days[start]), int(days[end - 1]) + 1)
            answered = self._calendar.span_of(some.first, some.last).within(span)
            if blame[start] >= 0:
                yield Answer(answered, error=ProviderError(parts[blame[start]].error or "", lasting=True))
            else:
                yield Answer(answered, self._records(sound, some), spanned=_spanned(parts, answered))

    def _by_day(self, parts: list[FileDays], days: Ints) -> tuple[Ints, Ints]:
        """The rows on each day, and the place among `parts` of a broken file that it rests on, or -1."""
        rows, blame, known = np.zeros_like(days), np.full(len(days), -1), np.zeros(len(days), bool)
        held, owners = np.concatenate([NO_DAYS, *(part.days for part in parts)]), _owners(parts)
        inside = (held[:, 0] >= days[0]) & (held[:, 0] <= days[-1])
        places, counts, owners = held[inside, 0] - days[0], held[inside, 1], owners[inside]
        known[places] = True
        has_error = np.array([bool(part.error) for part in parts], bool)[owners]
        np.maximum.at(blame, places[has_error], owners[has_error])
        np.add.at(rows, places, counts * np.array([part.sound for part in parts], bool)[owners])
        # A day that no file is known to have had may lie in the unread part of a broken one.
        if broken := [index for index, part in enumerate(parts) if part.error]:
            blame[~known & np.isin(days, self._calendar.session_days)] = broken[0]
            blame = _through_closed_days(blame, ~known)
        return rows, blame

    def _records(self, parts: list[FileDays], days: DayRange) -> Iterator[Sourced]:
        """A file for each day gives a symbol one bar at a time, and those are taken together."""
        runs, gathers = self._runs(parts, days), self._feed.kind.spec.revised
        for are_small, its in groupby(runs, lambda each: gathers and each[1].length <= _FEW_BARS):
            if are_small and len(its := list(its)) > 1:
                rows = joined(run for _, run in its).drop_columns("day")
                yield Sourced(rows, "", members=tuple((source, run.length) for source, run in its))
            else:
                yield from (source._replace(records=run.rows) for source, run in its)

    def _runs(self, parts: list[FileDays], days: DayRange) -> Iterator[tuple[Sourced, Run]]:
        """In the order of the files' names. A source's records are as yet its whole batch."""
        held, owners = np.concatenate([NO_DAYS, *(part.days for part in parts)]), _owners(parts)
        wanted = (held[:, 0] >= days.start) & (held[:, 0] < days.end) & (held[:, 1] > 0)
        ranks, firsts = np.unique(owners[wanted], return_index=True)
        first_days = dict(zip(ranks.tolist(), held[wanted, 0][firsts].tolist(), strict=True))
        self._open_shared([(parts[rank], first_day) for rank, first_day in first_days.items()])
        for rank in sorted(first_days, key=lambda rank: parts[rank].file.path):
            part, file = parts[rank], parts[rank].file
            cached = self._opened.get(file.version) if part.symbol in self._indexed else None
            if not (cached and cached.has(part.symbol, first_days[rank])):
                cached = self._cached(part, first_days[rank])
            for run in cached.runs(part.symbol, days.start, days.end - 1):
                yield (
                    Sourced(run.batch, file.path, rank, file.dense_ids, file.pattern, part.span, part.rows),
                    run,
                )

    def _open_shared(self, wanted: list[tuple[FileDays, int]]) -> None:
        """Of these parts, each from that day on. A small file of many symbols is opened once for them all."""
        new = {part.file.version: (part, day) for part, day in wanted if part.file.version in self._to_open}
        files = [self._cached(part, day) for part, day in new.values()]
        self._opened.update(zip(new, Cached.in_memory(files, self._indexed), strict=True))
        self._to_open.difference_update(new)

    def _cached(self, part: FileDays, first_day: int) -> Cached:
        """The file as it is on record, read again if the cache has let it go."""
        if cached := self._cache.find(part.file.version, part.symbol, first_day):
            return cached
        file = self._listed.get(part.file.path)
        # It is not listed yet, or another run has indexed it since.
        if not file or file.version != part.file.version:
            self._listed = list_files(self._feed, self._context.folder)
            file = self._listed.get(part.file.path)
        if not file:
            raise ProviderError(f"{part.file.path} was removed while it was being loaded.")
        if not self._cache.find(file.version, part.symbol, first_day):
            if time.monotonic() >= self._tidy_at:  # it looks at every cached file
                self._cache.make_room()
                self._tidy_at = time.monotonic() + _SECONDS_PER_TIDYING
            scan = self._scanner.scan(file, growing=True)
            if cause := scan and (scan.errors.get(part.symbol) or scan.errors.get(ANY_SYMBOL)):
                raise ProviderError(cause, lasting=True)
        if not (cached := self._cache.find(file.version, part.symbol, first_day)):
            raise ProviderError(f"{part.file.path} changed while it was being read.")
        return cached


def _small_and_shared(parts: Iterable[FileDays]) -> Iterator[str]:
    """The versions of the files that have several of these parts, as far as there is room for their rows."""
    by_version, room = defaultdict(list), _ROWS_KEPT_OPEN
    for part in parts:
        by_version[part.file.version].append(part.rows)
    for version, counts in by_version.items():
        if len(counts) > 1 and sum(counts) <= room:
            room -= sum(counts)
            yield version


def _owners(parts: list[FileDays]) -> Ints:
    """For each day of each part, the part's place."""
    return np.repeat(np.arange(len(parts)), [len(part.days) for part in parts])


def _spanned(parts: list[FileDays], span: Span) -> Spanned:
    stretches = tuple(
        (part.span, part.rows) for part in parts if part.sound and not part.span.within(span).empty
    )
    trimmed, deleted = [], []
    for part in parts:
        if part.error:  # it may still hold them
            deleted.append(part.span)
        (deleted if part.file.gone and not part.replaced else trimmed).extend(part.left_behind)
    return Spanned(stretches, clip(union(trimmed), span), clip(union(deleted), span))


def _through_closed_days(blame: Ints, unfilled: np.ndarray) -> Ints:
    """An empty closed day shares the fate of the day before it, so that a failure is one entry."""
    decided = np.where(unfilled & (blame < 0), 0, np.arange(len(blame)))
    return blame[np.maximum.accumulate(decided)]


def _stretches(blame: Ints, rows: Ints) -> Iterator[tuple[int, int]]:
    """Runs of days with one fate and about a load's worth of rows."""
    total, start = np.cumsum(rows), 0
    for stop in [*(np.flatnonzero(np.diff(blame)) + 1).tolist(), len(blame)]:
        while start < stop:
            fit = int(np.searchsorted(total, total[start] - rows[start] + _ROWS_PER_ANSWER, "right"))
            yield start, (start := min(stop, max(fit, start + 1)))
