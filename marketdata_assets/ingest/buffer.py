"""Records that have arrived and wait for their day to be complete. Past a load's worth they wait on disk."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.records.trading_days import integers

MEMORY_BYTES = 128 * 2**20  # enough for a million ticks


@dataclass(frozen=True)
class Origin:
    name: str
    rank: int
    dense_ids: bool
    first_day: int | None = None  # the first that a file has for the symbol


@dataclass(frozen=True)
class _Part:
    origin: Origin
    days: Ints  # each once, in order
    counts: Ints
    rows: pa.Table | slice  # or the bytes of the file that hold them


class LoadBuffer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: list[_Part] = []
        self._file: IO[bytes] | None = None

    def add(self, origin: Origin, rows: pa.Table) -> None:
        """Within a day the rows keep their order."""
        days = integers(rows["trading_day"])
        if (days[1:] < days[:-1]).any():
            rows = rows.take(np.argsort(days, kind="stable"))
        if self._parts and self._joins(self._parts[-1], origin, days):  # many small pages become one part
            last = self._parts.pop()
            rows = pa.concat_tables([last.rows, rows]).combine_chunks()
            days = integers(rows["trading_day"])
        in_memory = sum(part.rows.nbytes for part in self._parts if not isinstance(part.rows, slice))
        kept = rows if in_memory + rows.nbytes <= MEMORY_BYTES else self._write(rows)
        self._parts.append(_Part(origin, *np.unique(days, return_counts=True), kept))

    def day_counts(self) -> tuple[Ints, Ints]:
        none = [np.empty(0, np.int64)]
        days, which = np.unique(np.concatenate(none + [p.days for p in self._parts]), return_inverse=True)
        counts = np.bincount(which, np.concatenate(none + [p.counts for p in self._parts]))
        return days, counts.astype(np.int64)

    def __len__(self) -> int:
        return sum(int(part.counts.sum()) for part in self._parts)

    def read(self, first_day: int, last_day: int) -> Iterator[tuple[Origin, pa.Table]]:
        for part in self._parts:
            skip = int(part.counts[part.days < first_day].sum())
            if take := int(part.counts[part.days <= last_day].sum()) - skip:
                yield part.origin, self._rows(part).slice(skip, take)

    def release(self, before_day: int) -> None:
        self._parts = [part for part in self._parts if part.days[-1] >= before_day]
        if not any(isinstance(part.rows, slice) for part in self._parts):
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    @staticmethod
    def _joins(last: _Part, origin: Origin, days: Ints) -> bool:
        small = not isinstance(last.rows, slice) and len(last.rows) + len(days) <= 20_000
        return small and last.origin == origin and last.days[-1] <= days.min()

    def _write(self, rows: pa.Table) -> slice:
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        start = self._file.seek(0, 2)
        with pa.ipc.new_stream(self._file, rows.schema) as stream:
            stream.write_table(rows)
        return slice(start, self._file.tell())

    def _rows(self, part: _Part) -> pa.Table:
        if not isinstance(part.rows, slice):
            return part.rows
        assert self._file
        self._file.seek(part.rows.start)
        return pa.ipc.open_stream(self._file.read(part.rows.stop - part.rows.start)).read_all()
