"""Reading a feed's files into the cache, with a digest of each symbol's days."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.calendars.names import ALWAYS_OPEN
from resources.core.errors import FileError, ProviderError
from resources.core.threads import overlapped
from resources.core.times import DAY, HOUR
from resources.providers.files import appended
from resources.providers.files.appended import Mark, mark_of
from resources.providers.files.cache import Cached, FileCache
from resources.providers.files.listing import ListedFile, file_stamp
from resources.providers.files.scan import ANY_SYMBOL, Arranged, Scan, symbols_share_ids
from resources.readers.limits import LINE_BYTES
from resources.readers.options import FileFeed
from resources.readers.parsing.actions import LISTS
from resources.readers.reader import ReadRequest, RecordFile, open_records
from resources.records.columns import TIME, provider_schema
from resources.records.tables import conform, pc
from resources.records.trading_days import closing_times, dated, finish_times, integers
from resources.settings.symbols import matcher
from resources.store.file_index import SHARED_IDS, SKIPPING_IDS, UNREAD

_MOST_BAD_SYMBOLS = 20
_FEWEST_TOGETHER = 3
_LIVE = HOUR  # a file whose last record was this new when it was saved is a recorder's


class _End(NamedTuple):
    """Where a reading ended, and what it took the file to be."""

    settings: str
    shape: str | None
    readings: list[list[str]]


class _Grown(NamedTuple):
    """A file that was only appended to since it was `cached`."""

    file: ListedFile
    stamp: object
    cached: Cached
    mark: Mark
    end: _End


@dataclass(frozen=True)
class Scanner:
    feed: FileFeed
    calendar: Calendar
    cache: FileCache
    known_symbols: frozenset[str] | None = None  # as `ReadRequest` has it
    has_lists: bool = False  # of actions, so that a file with only a header is one too
    # Whether its scans go into the index. If not, no later scan may skip the lines that this one has read.
    on_record: bool = True
    # It judges the columns that are not read, and gives what the index should remember of them.
    refuse_news: Callable[[Path, ReadRequest, RecordFile, set[str]], Iterable[str]] = lambda *_: ()

    def scan(self, file: ListedFile, earlier: str | None = None, *, growing: bool = False) -> Scan | None:
        """Read the file and cache it; None if it is being written and no sound part of it can be had.

        `earlier` is its version on record, if that was sound. A file that is known to be `growing` may end
        within a line, which in any other is a sign of damage.
        """
        scan = self._scan_at_rest(file, earlier)
        if scan and not (scan.errors and _ends_within_a_line(file)):
            return scan
        whole_lines = self._scan_whole_lines(file, earlier)
        if not (scan and whole_lines):
            return whole_lines or scan
        newest = max(span.end for span in whole_lines.spans.values())
        is_live = not self.feed.daily and abs(file.modified_ns - newest) < _LIVE
        return whole_lines if growing or is_live else scan

    def scan_ends(self, files: Iterable[tuple[ListedFile, str]]) -> dict[str, Scan]:
        """By name, the small files that have only grown. Those of one shape share the cost of a reading."""
        by_shape: dict[str, list[tuple[_Grown, int]]] = defaultdict(list)
        for file, earlier in files:
            with suppress(OSError):
                grown = self._grown(file, earlier) if file.size < appended.WORTH_IT_BYTES else None
                # A file that is mostly new may no longer be what its first lines showed it to be.
                if not (grown and grown.end.shape and file.size < 2 * grown.mark.size):
                    continue
                if lines := appended.new_lines(file.path, grown.mark):
                    by_shape[grown.end.shape].append((grown, lines))
        groups = (zip(*group, strict=True) for group in by_shape.values() if len(group) >= _FEWEST_TOGETHER)
        return {name: scan for group in groups for name, scan in self._read_on(*group).items()}

    def _scan_whole_lines(self, file: ListedFile, earlier: str | None) -> Scan | None:
        """A recorder may never stop appending, so this reads a copy that ends at the last line end."""
        if _has_checksum(file):
            return None
        with tempfile.TemporaryDirectory(dir=self.cache.folder) as drafts, suppress(FileNotFoundError):
            with Path(shutil.copyfile(file.path, Path(drafts, file.path.name))).open("r+b") as copy:
                start = copy.seek(max(copy.seek(0, os.SEEK_END) - LINE_BYTES, 0))
                copy.truncate(start + copy.read().rfind(b"\n") + 1)
            scan = self._scan_at_rest(replace(file, path=Path(copy.name)), earlier)
            return replace(scan, at_rest=False) if scan and scan.digests and not scan.errors else None

    def _scan_at_rest(self, file: ListedFile, earlier: str | None) -> Scan | None:
        """None if it changed meanwhile. Where only some symbols' rows are bad, the others are kept."""
        if earlier and (scan := self._read_on_alone(file, earlier)):
            return scan
        failed = Scan()
        while True:
            scan, stamp = Scan(), file_stamp(file.path)
            try:
                self._read(file, frozenset(failed.errors), scan)
            except (ProviderError, PermissionError) as error:  # a full disk is no fault of the file
                if file_stamp(file.path) != stamp:
                    return None
                some = error.symbols - failed.errors.keys() if isinstance(error, FileError) else set()
                whole_file = not some or len(failed.errors) >= _MOST_BAD_SYMBOLS
                cause = str(error) if isinstance(error, FileError) else f"{file.path}: {error}"
                if whole_file:
                    some = {*scan.digests, self._only_symbol(file) or ANY_SYMBOL}
                for symbol in some:
                    failed.errors[symbol], failed.digests[symbol] = cause, scan.digests[symbol]
                if whole_file:
                    return failed
            else:
                return replace(scan, digests=scan.digests | failed.digests, errors=failed.errors)

    def _only_symbol(self, file: ListedFile) -> str | None:
        return file.symbol or (
            self.feed.named[0] if len(self.feed.symbols) == len(self.feed.named) == 1 else None
        )

    def _named(self, files: Iterable[ListedFile], records: RecordFile) -> set[str]:
        """The symbols of their rows that name none."""
        return {self._only_symbol(file) or records.symbol or "" for file in files}

    def _request(self, file: ListedFile, skip: frozenset[str] = frozenset()) -> ReadRequest:
        feed, exchange_hours = self.feed, self.feed.calendar != ALWAYS_OPEN
        return ReadRequest(
            feed.kind,
            feed,
            feed.step or None,
            exchange_hours,
            skip,
            file.day,
            zero_bars=feed.signed,
            calendar=self.calendar,
            known_symbols=self.known_symbols,
        )

    def _read(self, file: ListedFile, skip: frozenset[str], scan: Scan) -> None:
        stamp, mark = file_stamp(file.path), None if skip else mark_of(file.path)
        with open_records(file.path, self._request(file, skip)) as records:
            unread = self.refuse_news(file.path, self._request(file), records, self._named([file], records))
            self._keep(file, stamp, mark, records, records.batches(), scan)
        scan.readings.update((UNREAD, each) for each in unread)

    def _grown(self, file: ListedFile, earlier: str) -> _Grown | None:
        stamp, cached = file_stamp(file.path), self.cache.find(earlier)
        if not cached or _has_checksum(file):
            return None
        grown = _Grown(file, stamp, cached, Mark(*cached.end[0]), _End(*cached.end[1]))
        return (
            grown
            if grown.end.settings == file.reading and appended.has_grown(file.path, grown.mark)
            else None
        )

    def _read_on_alone(self, file: ListedFile, earlier: str) -> Scan | None:
        with suppress(OSError):
            if file.size >= appended.WORTH_IT_BYTES and (grown := self._grown(file, earlier)):
                return self._read_on([grown]).get(file.name)
        return None

    def _read_on(self, files: Sequence[_Grown], lines: Sequence[int] = ()) -> dict[str, Scan]:
        """Only what was appended, which for several files is so many `lines` of each.

        A file is left out on any doubt: a whole reading names the right line.
        """
        scans, request = {}, self._request(files[0].file)
        with suppress(ProviderError, OSError), tempfile.TemporaryDirectory(dir=self.cache.folder) as drafts:
            start, joined = appended.splice([(each.file.path, each.mark) for each in files], Path(drafts))
            with open_records(start, request) as head:
                known = sum(map(len, head.batches()))
            with open_records(joined, request) as records:
                self.refuse_news(joined, request, records, self._named((g.file for g in files), records))
                batches = _without_first(known, records.batches())
                for grown, new in zip(files, _parted(batches, lines) if lines else [batches], strict=True):
                    with suppress(_CannotReadOn):
                        scans[grown.file.name] = self._keep_end(grown, records, new)
        return scans

    def _keep_end(self, grown: _Grown, records: RecordFile, new: Iterable[pa.Table]) -> Scan:
        """Each symbol's last day may go on, unless it is one bar, so its cached rows are taken again."""
        file, cached, daily = grown.file, grown.cached, self.feed.daily
        lasts = {symbol: max(run[-1] for run in runs) for symbol, runs in cached.directory.items()}
        scan = Scan(since={**cached.since, **{symbol: day + daily for symbol, day in lasts.items()}})
        carried = (
            pa.table(rows.append_column("symbol", pa.repeat(symbol, len(rows))))
            for symbol, day in lasts.items()
            if not daily
            for rows in cached.read(symbol, day, day)
        )
        self._keep(file, grown.stamp, mark_of(file.path), records, chain(carried, new), scan, grown.end)
        return scan

    def _keep(
        self,
        file: ListedFile,
        stamp: object,
        mark: Mark | None,
        records: RecordFile,
        batches: Iterable[pa.Table],
        scan: Scan,
        earlier: _End | None = None,
    ) -> None:
        """Cache the batches. Those that follow an `earlier` reading must have been read as it was."""
        if not self._only_symbol(file):
            file = replace(file, symbol=records.symbol)
        with self.cache.writing(file.version, provider_schema(self.feed.kind), scan.since) as draft:

            def keep(batch: pa.Table) -> None:
                arranged = self._arranged(file, batch, scan, dates_only=records.dates_only)
                draft.add(arranged.rows, arranged.days, arranged.by_symbol)
                scan.add(self.feed.kind, arranged)
                if symbols_share_ids(self.feed.kind, batch):
                    scan.readings.add(SHARED_IDS)

            list(overlapped(keep, filter(len, batches)))
            self._note_reading(records, scan)
            end = _End(file.reading, records.shape, sorted(map(list, scan.readings)))
            back = any(min(days) < scan.since.get(symbol, min(days)) for symbol, days in scan.digests.items())
            if file_stamp(file.path) != stamp:  # so the lines of the files that follow it may be miscounted
                raise ProviderError("it changed")
            if earlier and (back or end != earlier or not records.can_read_on):
                raise _CannotReadOn
            if mark and self.on_record and records.can_read_on and not scan.forming:
                draft.end = mark, end

    def _note_reading(self, records: RecordFile, scan: Scan) -> None:
        spec = self.feed.kind.spec
        scan.dense_ids, scan.shares_instants = records.dense_ids, not (spec.revised or spec.unique)
        scan.is_list = LISTS in records.readings or (self.has_lists and not scan.digests)
        scan.readings.update(records.readings.items())
        scan.recorded = records.recording and records.recording.recorded
        if records.ids_skip:
            scan.readings.add(SKIPPING_IDS)

    def _arranged(self, file: ListedFile, batch: pa.Table, scan: Scan, *, dates_only: bool) -> Arranged:
        """The rows that the feed wants."""
        rows, days = self._dated(batch, dates_only=dates_only)
        symbols, codes = self._symbols(file, batch)
        wanted = symbols[codes] != "" if symbols[0] == "" else np.ones(len(days), bool)
        if self.feed.on_grid and (forming := self._forming(file, rows, days)).any():
            wanted, scan.forming = wanted & ~forming, True
        keys = codes * 2**32 + days
        if not wanted.all() or (keys[1:] < keys[:-1]).any():
            order = np.flatnonzero(wanted)[np.argsort(keys[wanted], kind="stable")]
            rows, days, codes = rows.take(order), days[order], codes[order]
        edges = np.searchsorted(codes, np.arange(len(symbols) + 1)).tolist()
        places = zip(symbols.tolist(), edges, edges[1:], strict=False)
        by_symbol = {symbol: (start, end) for symbol, start, end in places if end > start}
        if self.feed.daily:
            starts, ends = self.calendar.day_starts(days), self.calendar.day_starts(days + 1)
            return Arranged(rows, days, starts, ends, by_symbol)
        times = integers(rows[self.feed.kind.time_field])
        return Arranged(rows, days, times, times + max(self.feed.step, 1), by_symbol)

    def _dated(self, batch: pa.Table, *, dates_only: bool) -> tuple[pa.Table, Ints]:
        feed = self.feed
        if feed.daily and feed.dated_by == "open":
            dates = pc.coalesce(batch["date"], batch[feed.kind.time_field].cast(pa.date32()))
            batch = batch.set_column(batch.column_names.index("date"), "date", dates)
        if dates_only and feed.closing_ticks:
            days = integers(batch.column(0)) // DAY
            batch = batch.set_column(0, batch.field(0), pa.array(closing_times(self.calendar, days), TIME))
        rows, days = dated(feed, self.calendar, conform(feed.kind, batch, finite=True), conformed=True)
        if dates_only and feed.daily:  # such a bar is the calendar's own day
            rows = rows.set_column(0, rows.field(0), pa.array(self.calendar.day_starts(days), TIME))
        return rows, days

    def _symbols(self, file: ListedFile, batch: pa.Table) -> tuple[np.ndarray, Ints]:
        """Each once and in order, and every row's place among them."""
        if "symbol" in batch.column_names:
            encoded = batch["symbol"].combine_chunks().dictionary_encode(null_encoding="encode")
            written, codes = encoded.dictionary.to_pylist(), integers(encoded.indices)
        else:
            written, codes = [None], np.zeros(len(batch), np.int64)
        symbols, merged = np.unique([self._symbol(file, name) for name in written], return_inverse=True)
        return symbols, merged[codes]

    def _forming(self, file: ListedFile, bars: pa.Table, days: Ints) -> np.ndarray:
        """Whether each bar had opened and not yet closed when the file was written."""
        opens = integers(bars[self.feed.kind.time_field])
        closes, bell = finish_times(self.feed, self.calendar, opens, days), self.calendar.day_closes(days)
        if not self.feed.daily:
            closes = np.where(opens < bell, np.minimum(closes, bell), closes)
        return (opens <= file.modified_ns) & (file.modified_ns < closes)

    def _symbol(self, file: ListedFile, written: str | None) -> str:
        """As the feed spells it; empty for one that the feed does not want."""
        if not (symbol := written or self._only_symbol(file)):
            raise FileError(
                file.path,
                "nothing says which symbol its rows are. Put {symbol} in the feed's path, "
                'or name the one symbol, like symbols = ["BTCUSDT"].',
            )
        if not self.feed.symbols or symbol in self.feed.symbols:
            return symbol
        named = _by_folded_name(self.feed.named).get(symbol.casefold())
        return named or (symbol if matcher(self.feed.patterns).fullmatch(symbol) else "")


class _CannotReadOn(Exception):
    pass


def _ends_within_a_line(file: ListedFile) -> bool:
    with suppress(OSError), file.path.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read(1) != b"\n"
    return False


def _has_checksum(file: ListedFile) -> bool:
    """A copy of part of the file would escape it."""
    return file.path.with_name(f"{file.path.name}.CHECKSUM").exists()


@lru_cache(maxsize=8)
def _by_folded_name(symbols: tuple[str, ...]) -> dict[str, str]:
    return {symbol.casefold(): symbol for symbol in symbols}


def _parted(batches: Iterable[pa.Table], lines: Sequence[int]) -> list[list[pa.Table]]:
    """No line gives two rows, so where the totals agree each gave one."""
    if sum(map(len, tables := list(batches))) != sum(lines):
        raise ProviderError("not every line is a record")
    rows = pa.concat_tables(tables, promote_options="default")
    return [[rows.slice(end - count, count)] for count, end in zip(lines, accumulate(lines), strict=True)]


def _without_first(count: int, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for batch in batches:
        yield batch.slice(count)
        count = max(count - len(batch), 0)
