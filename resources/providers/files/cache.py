"""A file read once into Arrow on disk, in order of symbol and day, with a digest of each symbol's days."""

import json
import os
import shutil
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.calendars.names import ALWAYS_OPEN
from resources.core.errors import FileError, ProviderError
from resources.core.threads import overlapped
from resources.kinds import Kind
from resources.providers.files.appended import Mark, mark_of, splice
from resources.providers.files.listing import ListedFile, file_stamp
from resources.readers.limits import LINE_BYTES
from resources.readers.options import FileFeed
from resources.readers.reader import ReadRequest, RecordFile, open_records
from resources.records.columns import TIME, provider_schema
from resources.records.tables import conform, pc
from resources.records.trading_days import dated, finish_times, integers
from resources.settings.symbols import matcher
from resources.store.file_index import SKIPPING_IDS

ANY_SYMBOL = ""
MAX_BYTES = 4 * 2**30  # of cached files, and at most a quarter of the free disk
_MOST_BAD_SYMBOLS = 20
_REMARKS = Kind.TRADES.spec.remarks

# For each day number: its rows, and the CRC-32 of their text.
Digests: TypeAlias = dict[int, tuple[int, int]]


@dataclass
class Scan:
    """What one reading of a file found. A symbol with an error has the days that were seen before it."""

    digests: dict[str, Digests] = field(default_factory=lambda: defaultdict(dict))
    errors: dict[str, str] = field(default_factory=dict)
    dense_ids: bool = False
    at_rest: bool = True
    forming: bool = False  # it has a bar that was left out as unfinished
    readings: set[tuple[str, str]] = field(default_factory=set)


class Earlier(NamedTuple):
    """The version of a file that is on record."""

    version: str
    digests: Callable[[], Mapping[str, Digests]]


@dataclass(frozen=True)
class FileCache:
    feed: FileFeed
    calendar: Calendar
    folder: Path
    inherited: Mapping[str, Collection[str]]  # as `ReadRequest` has it
    known_symbols: frozenset[str] | None = None  # likewise

    def scan(self, file: ListedFile, earlier: Earlier | None = None) -> Scan | None:
        """Read the file and cache it; None if it is being written and no sound part of it can be had."""
        return self._scan_at_rest(file, earlier) or self._scan_whole_lines(file, earlier)

    def _scan_whole_lines(self, file: ListedFile, earlier: Earlier | None) -> Scan | None:
        """A recorder may never stop appending, so this reads a copy that ends at the last line end."""
        if file.path.with_name(f"{file.path.name}.CHECKSUM").exists():
            return None
        with tempfile.TemporaryDirectory(dir=self.folder) as drafts, suppress(FileNotFoundError):
            with Path(shutil.copyfile(file.path, Path(drafts, file.path.name))).open("r+b") as copy:
                start = copy.seek(max(copy.seek(0, os.SEEK_END) - LINE_BYTES, 0))
                copy.truncate(start + copy.read().rfind(b"\n") + 1)
            scan = self._scan_at_rest(replace(file, path=Path(copy.name)), earlier)
            return replace(scan, at_rest=False) if scan and scan.digests and not scan.errors else None

    def _scan_at_rest(self, file: ListedFile, earlier: Earlier | None) -> Scan | None:
        """None if it changed meanwhile. Where only some symbols' rows are bad, the others are kept."""
        if earlier and (scan := self._read_on(file, earlier)):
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
                for symbol in {*scan.digests, self._only_symbol(file) or ANY_SYMBOL} if whole_file else some:
                    failed.errors[symbol], failed.digests[symbol] = cause, scan.digests[symbol]
                if whole_file:
                    return failed
            else:
                return replace(scan, digests=scan.digests | failed.digests, errors=failed.errors)

    def has(self, file: ListedFile) -> bool:
        return self._path(file).exists()

    def read(self, file: ListedFile, symbol: str, first_day: int, last_day: int) -> Iterator[pa.Table]:
        path = self._path(file)
        _reserve(path)
        for number, offset, length, first, last in _directory(path).get(symbol, ()):
            if first <= last_day and last >= first_day:
                # Mapped afresh for each batch, so that the pages already read do not stay in memory.
                with pa.memory_map(str(path)) as mapped:
                    rows = pa.ipc.open_file(mapped).get_batch(number).slice(offset, length)
                start, end = np.searchsorted(integers(rows["day"]), [first_day, last_day + 1])
                yield pa.table(rows.slice(start, end - start)).drop_columns("day")
        with suppress(FileNotFoundError):
            os.utime(path)

    def make_room(self) -> None:
        """Forget the files that were used longest ago, until the cache is within its limit."""
        limit, size = min(MAX_BYTES, shutil.disk_usage(self.folder).free // 4), 0
        with suppress(FileNotFoundError):  # another run is tidying too
            for path in sorted(self.folder.glob("*.arrow"), key=os.path.getmtime, reverse=True):
                if (size := size + path.stat().st_size) > limit:
                    path.unlink()

    def _path(self, file: ListedFile) -> Path:
        return self.folder / f"{file.version}.arrow"

    def _only_symbol(self, file: ListedFile) -> str | None:
        return file.symbol or (
            self.feed.named[0] if len(self.feed.symbols) == len(self.feed.named) == 1 else None
        )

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
            inherited=self.inherited,
            calendar=self.calendar,
            known_symbols=self.known_symbols,
        )

    def _read(self, file: ListedFile, skip: frozenset[str], scan: Scan) -> None:
        stamp, mark = file_stamp(file.path), None if skip else mark_of(file.path)
        with open_records(file.path, self._request(file, skip)) as records:
            self._keep(file, stamp, mark, records, records.batches(), scan)

    def _read_on(self, file: ListedFile, earlier: Earlier) -> Scan | None:
        """Only what was appended. None on any doubt: a whole reading names the right line."""
        stamp, scan, cached = file_stamp(file.path), Scan(), self.folder / f"{earlier.version}.arrow"
        with suppress(ProviderError, OSError), tempfile.TemporaryDirectory(dir=self.folder) as drafts:
            reading, mark, readings = json.loads(_notes(cached).get(b"end", b"[0, null, 0]"))
            if reading != file.reading or not (parts := splice(file.path, Mark(*mark), Path(drafts))):
                return None
            with open_records(parts[0], self._request(file)) as head:
                known = sum(map(len, head.batches()))
            scan.digests.update(earlier.digests())
            with open_records(parts[1], self._request(file)) as records:
                batches = _without_first(known, records.batches())
                self._keep(file, stamp, mark_of(file.path), records, batches, scan, cached)
            if scan.readings == set(map(tuple, readings)) and records.can_read_on:
                return scan
        return None

    def _keep(
        self,
        file: ListedFile,
        stamp: object,
        mark: Mark | None,
        records: RecordFile,
        batches: Iterable[pa.Table],
        scan: Scan,
        after: Path | None = None,
    ) -> None:
        """Cache the batches, `after` those of an earlier cached file."""
        schema = provider_schema(self.feed.kind).append(pa.field("day", pa.int32()))
        directory = defaultdict(list, json.loads(_notes(after)[b"directory"]) if after else {})
        if not self._only_symbol(file):
            file = replace(file, symbol=records.symbol)
        with tempfile.TemporaryDirectory(dir=self.folder) as drafts:
            with pa.ipc.new_file(f"{drafts}/draft", schema) as cache:

                def keep(batch: pa.Table) -> list[tuple[str, list[int]]]:
                    rows, days, by_symbol = self._arranged(file, batch, scan, dates_only=records.dates_only)
                    cache.write_batch(_one_batch(rows.append_column("day", pa.array(days.astype(np.int32)))))
                    _add_digests(scan, rows, days, by_symbol)
                    if _symbols_share_ids(batch):
                        scan.readings.add(SKIPPING_IDS)
                    return [
                        (s, [a, b - a, int(days[a]), int(days[b - 1])]) for s, (a, b) in by_symbol.items()
                    ]

                first = _copy_batches(after, cache) if after else 0
                for number, places in enumerate(overlapped(keep, filter(len, batches)), first):
                    for symbol, place in places:
                        directory[symbol].append([number, *place])
                scan.dense_ids = records.dense_ids
                scan.readings.update(records.readings.items())
                if records.ids_skip:
                    scan.readings.add(SKIPPING_IDS)
                notes = {"directory": json.dumps(directory)}
                if mark and records.can_read_on and not scan.forming:
                    notes["end"] = json.dumps([file.reading, mark, sorted(scan.readings)])
                cache.write_batch(_one_batch(schema.empty_table()), notes)
            if file_stamp(file.path) != stamp:
                raise ProviderError("it changed")
            _reserve(Path(drafts, "draft"))
            os.replace(f"{drafts}/draft", self._path(file))

    def _arranged(
        self, file: ListedFile, batch: pa.Table, scan: Scan, *, dates_only: bool
    ) -> tuple[pa.Table, Ints, dict[str, tuple[int, int]]]:
        """The rows that the feed wants, their days, and where each symbol's lie."""
        if self.feed.daily and self.inherited and self.calendar.name == ALWAYS_OPEN:
            # The first release dated every bar by its open, and stored bars must not move to other days.
            opens = batch["open_time"].cast(pa.date32())
            batch = batch.set_column(
                batch.column_names.index("date"), "date", pc.coalesce(batch["date"], opens)
            )
        rows, days = dated(
            self.feed, self.calendar, conform(self.feed.kind, batch, finite=True), conformed=True
        )
        if dates_only and self.feed.daily:  # such a bar is the calendar's own day
            rows = rows.set_column(0, "open_time", pa.array(self.calendar.day_starts(days), TIME))
        if "symbol" in batch.column_names:
            encoded = batch["symbol"].combine_chunks().dictionary_encode(null_encoding="encode")
            written, codes = encoded.dictionary.to_pylist(), integers(encoded.indices)
        else:
            written, codes = [None], np.zeros_like(days)
        symbols, merged = np.unique([self._symbol(file, name) for name in written], return_inverse=True)
        codes = merged[codes]
        wanted = symbols[codes] != "" if symbols[0] == "" else np.ones(len(days), bool)
        if self.feed.on_grid:  # the bar that was still forming when the file was written
            times = integers(rows["open_time"])
            closes, bell = finish_times(self.feed, self.calendar, times, days), self.calendar.day_closes(days)
            closes = np.where((times < bell) & (not self.feed.daily), np.minimum(closes, bell), closes)
            whole = (times > file.modified_ns) | (closes <= file.modified_ns)
            wanted, scan.forming = wanted & whole, scan.forming or not whole.all()
        keys = codes * 2**32 + days
        if not wanted.all() or (keys[1:] < keys[:-1]).any():
            order = np.flatnonzero(wanted)[np.argsort(keys[wanted], kind="stable")]
            rows, days, codes = rows.take(order), days[order], codes[order]
        edges = np.searchsorted(codes, np.arange(len(symbols) + 1)).tolist()
        places = zip(symbols.tolist(), edges, edges[1:], strict=False)
        return rows, days, {symbol: (start, end) for symbol, start, end in places if end > start}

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


def _reserve(path: Path) -> None:
    """Mark it as used an hour from now, so that it outlasts the files that have been loaded.

    Or else, in a feed larger than the cache, each file that is read again would push out the next one.
    """
    later = time.time() + 3600
    os.utime(path, (later, later))


@lru_cache(maxsize=8)
def _by_folded_name(symbols: tuple[str, ...]) -> dict[str, str]:
    return {symbol.casefold(): symbol for symbol in symbols}


@lru_cache(maxsize=64)
def _directory(path: Path) -> dict[str, list[list[int]]]:
    """For each symbol: the batch, offset, length, first day and last day of each run of its rows."""
    return json.loads(_notes(path)[b"directory"])


def _notes(path: Path) -> dict[bytes, bytes]:
    with pa.memory_map(str(path)) as mapped:
        reader = pa.ipc.open_file(mapped)
        return dict(reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)[1])


def _copy_batches(path: Path, cache: pa.ipc.RecordBatchFileWriter) -> int:
    with pa.OSFile(str(path)) as stream:
        reader = pa.ipc.open_file(stream)
        for number in range(reader.num_record_batches - 1):
            cache.write_batch(reader.get_batch(number))
        return reader.num_record_batches - 1


def _without_first(count: int, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for batch in batches:
        yield batch.slice(count)
        count = max(count - len(batch), 0)


def _symbols_share_ids(batch: pa.Table) -> bool:
    """Whether the ids run on across symbols, as a table's row numbers do. Each symbol's own then skip."""
    if not {"symbol", "trade_id"} <= set(batch.column_names) or len(batch) < 2:
        return False
    changes = np.flatnonzero(
        pc.not_equal(batch["symbol"][1:], batch["symbol"][:-1]).fill_null(False).to_numpy()
    )[:1000]
    with suppress(pa.ArrowInvalid):
        before, after = (integers(batch["trade_id"].take(at).fill_null("0")) for at in (changes, changes + 1))
        return len(changes) > 0 and (after == before + 1).mean() >= 0.9
    return False


def _one_batch(rows: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in rows.columns], names=rows.column_names)


def _add_digests(scan: Scan, rows: pa.Table, days: Ints, by_symbol: dict[str, tuple[int, int]]) -> None:
    if not by_symbol:
        return
    # A second clock or a remark counts only in a file that has one, so other files keep their digests.
    named = zip(rows.column_names, rows.columns, strict=True)
    columns = [c for name, c in named if c.null_count < len(c) or not (c.type == TIME or name in _REMARKS)]
    texts = [*(c.cast(pa.int64()) if c.type == TIME else c for c in columns), pa.repeat("", len(rows))]
    lines = pc.binary_join_element_wise(
        *(text.cast(pa.string()) for text in texts), ",", null_handling="replace"
    )
    _, offsets, data = lines.combine_chunks().buffers()
    offsets, data = np.frombuffer(offsets, np.int32), memoryview(data)
    for symbol, (start, end) in by_symbol.items():
        digests = scan.digests[symbol]
        firsts = start + np.flatnonzero(np.diff(days[start:end], prepend=days[start] - 1))
        edges = np.append(firsts, end)
        bytes_at = offsets[edges].tolist()
        for day, count, at, until in zip(
            days[firsts].tolist(), np.diff(edges).tolist(), bytes_at, bytes_at[1:], strict=False
        ):
            rows_before, crc = digests.get(day, (0, 0))
            digests[day] = rows_before + count, zlib.crc32(data[at:until], crc)
