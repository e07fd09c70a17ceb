"""Small operations on tables of records, and a place on disk for those too large to hold."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
from pyarrow import feather

from resources.core.intervals import IdRange, Interval, Span, Spans, clip, subtract, union
from resources.core.times import DAY
from resources.kinds import Kind
from resources.providers.base import Answer
from resources.records.columns import provider_schema
from resources.records.tables import conform
from resources.settings.model import Feed


def times(table: pa.Table) -> np.ndarray:
    """In nanoseconds. The time is the first column of every kind."""
    return table.column(0).cast(pa.int64()).to_numpy()


def within(table: pa.Table, span: Span) -> pa.Table:
    at = times(table)
    return table.filter((at >= span.start) & (at < span.end))


def joined(kind: Kind, tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([provider_schema(kind).empty_table(), *tables])


def from_columns(kind: Kind, **columns: object) -> pa.Table:
    """A reply's columns as records. A value that cannot be read raises ValueError, as a bad reply should."""
    table = pa.table(columns)
    for name in set(kind.decimals) & set(columns):
        table[name].cast(pa.float64())
    return conform(kind, table)


def runs(numbers: np.ndarray) -> tuple[IdRange, ...]:
    """The unbroken runs among whole numbers, which may be in any order and repeat."""
    ordered = np.sort(numbers)
    pieces = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return tuple(IdRange(int(piece[0]), int(piece[-1]) + 1) for piece in pieces if len(piece))


def empty_slots(moments: np.ndarray, step: int, span: Span) -> Spans:
    """The multiples of `step` in `span` at which no record lies, each with the time up to the next."""
    held = union(Span(first * step, end * step) for first, end in runs(moments // step))
    return clip(subtract([Span(-(-span.start // step) * step, span.end)], held), span)


def inside(numbers: np.ndarray, ranges: tuple[Interval, ...]) -> np.ndarray:
    return np.searchsorted(np.array(ranges, np.int64).ravel(), numbers, side="right") % 2 == 1


def trade_ids(table: pa.Table) -> np.ndarray:
    return table["trade_id"].cast(pa.int64()).to_numpy()


def answers_by_page(
    feed: Feed, pages: Iterable[pa.Table], span: Span, source: str, *, complete: bool
) -> Iterator[Answer]:
    """An answer for each page, then one for the rest of `span`. Pages are in time order.

    A page may end inside one timestamp, so its last instant waits for the next page. Daily bars are one
    answer: each is moved to the start of its day, which a cut at its own time could leave outside.
    """
    start, held = span.start, joined(feed.kind, [])
    for page in pages:
        held = joined(feed.kind, [held, within(page, span)])
        if held.num_rows and not feed.daily and (edge := int(times(held).max())) > start:
            yield Answer(Span(start, edge), [within(held, Span(start, edge))], source, complete)
            start, held = edge, within(held, Span(edge, span.end))
    yield Answer(Span(start, span.end), [held], source, complete)


class Spool:
    """Records set aside on disk by UTC day, in the order added, so that memory does not grow with a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[int, list[Path]] = {}

    def add(self, table: pa.Table) -> None:
        days = times(table) // DAY
        for day in np.unique(days).tolist():
            path = self._folder / uuid4().hex
            feather.write_feather(table.filter(days == day), path, compression="lz4")
            self._files.setdefault(day, []).append(path)

    def has(self, moment: int) -> bool:
        return moment // DAY in self._files

    def take(self, moment: int) -> Iterator[pa.Table]:
        """The records of the day that `moment` lies in, once. Each file is deleted as it is read."""
        return map(_read_and_delete, self._files.pop(moment // DAY, []))

    def absorb(self, other: "Spool") -> None:
        for day, files in other._files.items():
            self._files.setdefault(day, []).extend(files)
        other._files = {}


def _read_and_delete(path: Path) -> pa.Table:
    table = feather.read_table(path)
    path.unlink()
    return table
