"""Records that have arrived and wait for their day to be complete. Past a load's worth they wait on disk.

A `Spool` gives its tables back once, and a load is read again for each try at committing it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints, contain
from resources.core.intervals import DayRange, Span, Spans
from resources.coverage.flags import Flag
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers

MEMORY_BYTES = 128 * 2**20  # enough for a million ticks
_SMALL_PART = 20_000


class Origin(NamedTuple):
    """Where some records came from, as `Sourced` says it."""

    name: str
    rank: int
    dense_ids: bool
    tier: int | None = None
    span: Span = Span(0, 0)
    rows: int = 0
    # Many small sources travel as one. Their rows then have `source`, a place among these.
    members: tuple["Origin", ...] = ()

    def of(self, rows: pa.Table) -> tuple[list["Origin"], Ints]:
        """The sources that these rows have, and each row's place among them."""
        if not self.members:
            return [self], np.zeros(len(rows), np.int64)
        present, places = np.unique(integers(rows["source"]), return_inverse=True)
        return [self.members[at] for at in present.tolist()], places


@dataclass(frozen=True)
class _OnDisk:
    file: pa.NativeFile
    offset: int
    size: int


@dataclass(frozen=True)
class _Part:
    origin: Origin
    days: Ints  # each once, in order
    counts: Ints
    kept: pa.Table | _OnDisk
    skip: int = 0  # the rows of `kept` that come before these days

    def on(self, days: DayRange) -> "_Part":
        first, end = self.days.searchsorted(days)
        skip = self.skip + int(self.counts[:first].sum())
        return replace(self, days=self.days[first:end], counts=self.counts[first:end], skip=skip)

    def read(self) -> pa.Table:
        rows = self.kept
        if isinstance(rows, _OnDisk):
            rows = pa.ipc.open_stream(rows.file.read_at(rows.size, rows.offset)).read_all()
        return rows.slice(self.skip, int(self.counts.sum()))


@dataclass(frozen=True)
class Parts:
    """A load's records, source by source. They can be read more than once."""

    _parts: Sequence[_Part] = ()
    _left_out: Spans = ()
    _blanked: Sequence[Flag] = ()

    @classmethod
    def of(cls, origin: Origin, rows: pa.Table) -> "Parts":
        """Of rows that are in order of day."""
        return cls([_Part(origin, *np.unique(integers(rows["trading_day"]), return_counts=True), rows)])

    @property
    def rows(self) -> int:
        return sum(int(part.counts.sum()) for part in self._parts)

    def __iter__(self) -> Iterator[tuple[Origin, pa.Table]]:
        for part in self._parts:
            rows = part.read()
            if self._left_out:
                rows = rows.filter(~contain(self._left_out, integers(rows["time_ns"])))
            yield part.origin, blanked(rows, self._blanked)

    @property
    def origins(self) -> list[Origin]:
        return list(dict.fromkeys(part.origin for part in self._parts))

    def of_origin(self, origin: Origin) -> "Parts":
        return replace(self, _parts=[part for part in self._parts if part.origin == origin])

    def without(self, spans: Spans) -> "Parts":
        return replace(self, _left_out=spans)

    def with_blanks(self, flags: Sequence[Flag]) -> "Parts":
        return replace(self, _blanked=flags)


def blanked(rows: pa.Table, flags: Sequence[Flag]) -> pa.Table:
    """Without the values that a person has blanked."""
    for flag in flags:
        inside = contain((flag.span,), integers(rows["time_ns"]))
        rows = with_columns(rows, {flag.source: pc.if_else(inside, None, rows[flag.source])})
    return rows


class LoadBuffer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: list[_Part] = []
        self._files: tuple[pa.NativeFile, pa.NativeFile] | None = None  # to write, and to read
        self._bytes = self.rows = 0

    def add(self, origin: Origin, rows: pa.Table) -> None:
        """Within a day the rows keep their order."""
        days = integers(rows["trading_day"])
        if (days[1:] < days[:-1]).any():
            rows = rows.take(np.argsort(days, kind="stable"))
        self.rows += len(rows)
        if self._bytes + (size := rows.nbytes) > MEMORY_BYTES:
            kept = self._write(rows)
        else:
            self._bytes += size
            kept = rows = self._with_last_page(origin, rows)
        self._parts.append(_Part(origin, *np.unique(integers(rows["trading_day"]), return_counts=True), kept))

    def day_counts(self) -> tuple[Ints, Ints]:
        days, which = np.unique(np.concatenate([part.days for part in self._parts]), return_inverse=True)
        counts = np.bincount(which, np.concatenate([part.counts for part in self._parts]))
        return days, counts.astype(np.int64)

    def take(self, days: DayRange) -> Parts:
        """The records of these days. Those of earlier days are forgotten with them."""
        taken = [part for each in self._parts if len((part := each.on(days)).days)]
        later = DayRange(days.end, 2**31)
        self._parts = [each.on(later) for each in self._parts if each.days[-1] >= days.end]
        self.rows = Parts(self._parts).rows
        in_memory = [part.kept for part in self._parts if not isinstance(part.kept, _OnDisk)]
        self._bytes = sum(rows.nbytes for rows in in_memory)
        if len(in_memory) == len(self._parts):
            self._files = None
        return Parts(taken)

    def _with_last_page(self, origin: Origin, rows: pa.Table) -> pa.Table:
        """Many small pages of one source become one part."""
        last = self._parts[-1] if self._parts else None
        if not last or last.origin != origin or isinstance(last.kept, _OnDisk):
            return rows
        if len(last.kept) + len(rows) > _SMALL_PART or last.days[-1] > integers(rows["trading_day"])[0]:
            return rows
        return pa.concat_tables([self._parts.pop().read(), rows]).combine_chunks()

    def _write(self, rows: pa.Table) -> _OnDisk:
        """The file has no name, so it is gone once no part refers to it."""
        if not self._files:
            path = self._folder / uuid4().hex
            self._files = pa.OSFile(str(path), "wb"), pa.OSFile(str(path))
            path.unlink()
        writer, reader = self._files
        offset = writer.tell()
        with pa.ipc.new_stream(writer, rows.schema) as stream:
            stream.write_table(rows)
        return _OnDisk(reader, offset, writer.tell() - offset)
