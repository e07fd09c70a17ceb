"""Files' records as Arrow on disk, in order of symbol and day, so that a load need not parse them again.

diskcache culls by age or by use alone. Here a file that awaits its load must outlast those that have had
theirs, or a feed larger than the cache is parsed twice.
"""

import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.records.trading_days import integers

MAX_BYTES = 4 * 2**30  # files that await their load may pass it; none may pass a quarter of the free disk
_SMALL_BYTES = 2**20


class Run(NamedTuple):
    """Some consecutive rows of a batch, which are not yet taken out of it."""

    batch: pa.RecordBatch
    offset: int
    length: int

    @property
    def rows(self) -> pa.RecordBatch:
        return self.batch.slice(self.offset, self.length).drop_columns("day")


def joined(runs: Iterable[Run]) -> pa.RecordBatch:
    """A copy. Those of one batch are taken at once, which is far quicker than a slice for each."""
    parts = []
    for _, its in groupby(runs, lambda run: id(run.batch)):
        batches, offsets, lengths = zip(*its, strict=True)
        shifts = np.repeat(offsets - np.cumsum(lengths) + lengths, lengths)
        parts.append(batches[0].take(shifts + np.arange(len(shifts))))
    return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


@dataclass(frozen=True)
class Cached:
    """One version of a file: all of it, or only its end."""

    path: Path
    # For each symbol: the batch, offset, length, first day and last day of each run of its rows.
    directory: Mapping[str, list[list[int]]]
    since: Mapping[str, int]  # it lacks these symbols' earlier days
    end: Any  # what its reader noted, to read on from there
    _in_memory: pa.RecordBatch | None = None  # its only batch, which other files may share

    def has(self, symbol: str, first_day: int) -> bool:
        return self.since.get(symbol, first_day) <= first_day

    @staticmethod
    def in_memory(files: Sequence["Cached"], symbols: Collection[str]) -> list["Cached"]:
        """With these symbols alone, and all in one batch. Each is opened once, to read a few rows of each."""
        directories, parts, count = [], [], 0
        for file in files:
            directory, runs = defaultdict(list), []
            places = ((run, symbol) for symbol in symbols for run in file.directory.get(symbol, ()))
            with file._in_use():
                for number, its in groupby(sorted(places), lambda place: place[0][0]):
                    batch = file._batch(number)
                    for (_, offset, length, first, last), symbol in its:
                        runs.append(Run(batch, offset, length))
                        directory[symbol].append([0, count, length, first, last])
                        count += length
            directories.append(directory)
            if runs:
                parts.append(joined(runs))
        rows = pa.concat_batches(parts) if parts else None
        pairs = zip(files, directories, strict=True)
        return [replace(file, directory=directory, _in_memory=rows) for file, directory in pairs]

    def read(self, symbol: str, first_day: int, last_day: int) -> Iterator[pa.RecordBatch]:
        return (run.rows for run in self.runs(symbol, first_day, last_day))

    def runs(self, symbol: str, first_day: int, last_day: int) -> Iterator[Run]:
        with self._in_use() if self._in_memory is None else nullcontext():
            for number, offset, length, first, last in self.directory.get(symbol, ()):
                if first <= last_day and last >= first_day:
                    batch, start, end = self._in_memory or self._batch(number), 0, length
                    if first < first_day or last > last_day:
                        days = integers(batch["day"].slice(offset, length))
                        start, end = days.searchsorted([first_day, last_day + 1]).tolist()
                    yield Run(batch, offset + start, end - start)

    def _batch(self, number: int) -> pa.RecordBatch:
        """Mapped afresh for each, so that the pages already read do not stay in memory."""
        with pa.memory_map(str(self.path)) as mapped:
            return pa.ipc.open_file(mapped.read_buffer()).get_batch(number)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        _reserve(self.path)
        yield
        with suppress(FileNotFoundError):
            os.utime(self.path)


@dataclass
class Draft:
    writer: pa.ipc.RecordBatchFileWriter
    end: Any = None
    batches: int = 0
    directory: dict[str, list[list[int]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, rows: pa.Table, days: Ints, by_symbol: Mapping[str, tuple[int, int]]) -> None:
        columns = [*(column.combine_chunks() for column in rows.columns), pa.array(days.astype(np.int32))]
        self.writer.write_batch(pa.record_batch(columns, names=[*rows.column_names, "day"]))
        for symbol, (start, end) in by_symbol.items():
            self.directory[symbol].append(
                [self.batches, start, end - start, int(days[start]), int(days[end - 1])]
            )
        self.batches += 1


@dataclass(frozen=True)
class FileCache:
    folder: Path

    def find(self, version: str, symbol: str | None = None, first_day: int = 0) -> Cached | None:
        """One that has the symbol's days from `first_day` on; with no symbol, one to read on from."""
        for path in (self._path(version, whole=True), self._path(version, whole=False)):
            with suppress(FileNotFoundError):
                facts = path.stat()
                cached = _opened(path, facts.st_ino, facts.st_size)
                if cached.end if symbol is None else cached.has(symbol, first_day):
                    return cached
        return None

    @contextmanager
    def writing(self, version: str, schema: pa.Schema, since: Mapping[str, int]) -> Iterator[Draft]:
        """Nothing is kept if the block raises."""
        path, schema = self.folder / f"{uuid4().hex}.draft", schema.append(pa.field("day", pa.int32()))
        try:
            # Without a buffer, a small file takes a hundred writes.
            with pa.output_stream(path, None, 2**16) as stream, pa.ipc.new_file(stream, schema) as writer:
                yield (draft := Draft(writer))
                notes = json.dumps({"directory": draft.directory, "since": since, "end": draft.end})
                writer.write_batch(_no_rows(schema), {"notes": notes})
            _reserve(path)
            path.replace(self._path(version, whole=not since))
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def forget(self, versions: Iterable[str]) -> None:
        """Those that are on record no longer. Small ones would number millions before they filled the cache.

        A large one is left to `make_room`, as a load may be halfway through it.
        """
        for path in (self._path(version, whole=whole) for version in versions for whole in (True, False)):
            with suppress(FileNotFoundError):
                if path.stat().st_size < _SMALL_BYTES:
                    path.unlink()

    def make_room(self) -> None:
        """Forget the files that were used longest ago, until the cache is within its limits."""
        room, size = shutil.disk_usage(self.folder).free // 4, 0
        with suppress(FileNotFoundError):  # another run is tidying too
            files = [(path.stat(), path) for path in self.folder.glob("*.arrow")]
            for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):
                reserved = facts.st_mtime > time.time()
                if (size := size + facts.st_size) > (room if reserved else min(room, MAX_BYTES)):
                    path.unlink()
            for draft in self.folder.glob("*.draft"):
                if draft.stat().st_mtime < time.time() - 86_400:  # left by a crash
                    draft.unlink()

    def _path(self, version: str, *, whole: bool) -> Path:
        return self.folder / f"{version}.{'whole' if whole else 'end'}.arrow"


def _reserve(path: Path) -> None:
    """Mark it as used an hour from now: it awaits its load, so it outlasts the files that have had theirs."""
    later = time.time() + 3600
    os.utime(path, (later, later))


@lru_cache(maxsize=64)
def _opened(path: Path, *_identity: int) -> Cached:
    with pa.memory_map(str(path)) as mapped:
        reader = pa.ipc.open_file(mapped.read_buffer())
        notes = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)[1]
    return Cached(path, **json.loads(notes[b"notes"]))


@lru_cache(maxsize=8)
def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)
