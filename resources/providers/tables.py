"""Small operations on tables of records."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import IdRange, Interval, Span, Spans, clip, subtract, union
from resources.core.times import DAY
from resources.kinds import Kind
from resources.providers.base import Answer
from resources.records.columns import provider_schema
from resources.records.spool import Spool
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
        if within(page, Span(span.start, start)).num_rows:
            raise ProviderError(f"{source} gives its pages out of order, so some records would be lost.")
        held = joined(feed.kind, [held, within(page, span)])
        if held.num_rows and not feed.daily and (edge := int(times(held).max())) > start:
            yield Answer(Span(start, edge), [within(held, Span(start, edge))], source, complete)
            start, held = edge, within(held, Span(edge, span.end))
    yield Answer(Span(start, span.end), [held], source, complete)


def set_aside(spool: Spool, table: pa.Table) -> None:
    """Under the number of each record's UTC day."""
    spool.add_split(table, times(table) // DAY)
