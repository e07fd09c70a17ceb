"""A symbol's records as the rules see them: a cell for each bar, or for each minute of finer records."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.settings.model import Feed

# Cells of minutes are stored in this form, so a change to it needs a migration.
CELL = np.dtype(
    [
        *((name, "<i8") for name in ("first_ns", "last_ns", "count", "first_id", "last_id")),
        *((name, "<f8") for name in ("open", "high", "low", "close", "volume")),
        ("unpriced", "?"),
        ("active", "?"),  # not only flat bars with no volume
    ]
)
NO_ID = -1
Cells: TypeAlias = np.ndarray  # of CELL, in time order
NO_CELLS = np.empty(0, CELL)


def by_minute(feed: Feed) -> bool:
    return feed.step < MINUTE and not feed.daily


def cells_of(feed: Feed, times: Ints, prices: Mapping[str, Any], ids: Ints | None) -> Cells:
    """`prices` is what the kind's `prices` gives."""
    ids = np.full(len(times), NO_ID) if ids is None else ids
    columns = {"first_ns": times, "last_ns": times, "count": np.ones_like(times), "first_id": ids}
    return merged(feed, columns | {"last_id": ids, **prices})


def merged(feed: Feed, parts: Any) -> Cells:
    """From cells or their columns, in any order. Those of one minute become one."""
    if not len(times := parts["first_ns"]):
        return NO_CELLS
    order = np.argsort(times, kind="stable") if (times[1:] < times[:-1]).any() else slice(None)
    column = {name: parts[name][order] for name in CELL.names or ()}
    keys = column["first_ns"] // MINUTE if by_minute(feed) else column["first_ns"]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    cells = np.empty(len(starts), CELL)
    if len(starts) == len(keys) and not np.isnan(column["close"]).any():  # as bars are, with none to merge
        for name, values in column.items():
            cells[name] = values
        return cells
    for reduction, names in _REDUCTIONS.items():
        for name in names:
            cells[name] = reduction.reduceat(column[name], starts)
    priced = np.append(np.flatnonzero(~np.isnan(column["close"])), len(keys) - 1)
    first = priced[np.searchsorted(priced[:-1], starts)]
    last = priced[np.searchsorted(priced[:-1], np.append(starts[1:], len(keys))) - 1]
    has_price = ~np.isnan(cells["high"])
    cells["open"] = np.where(has_price, column["open"][first], np.nan)
    cells["close"] = np.where(has_price, column["close"][last], np.nan)
    return cells


_REDUCTIONS: dict[np.ufunc, tuple[str, ...]] = {
    np.minimum: ("first_ns", "first_id"),
    np.maximum: ("last_ns", "last_id"),
    np.add: ("count", "volume"),
    np.fmax: ("high",),
    np.fmin: ("low",),
    np.logical_or: ("unpriced", "active"),
}


def within(cells: Cells, span: Span) -> slice:
    return slice(*np.searchsorted(cells["first_ns"], span).tolist())


def cell_span(feed: Feed, calendar: Calendar, time: int) -> Span:
    if by_minute(feed):
        return Span(time - time % MINUTE, time - time % MINUTE + MINUTE)
    return calendar.span_of(calendar.day_of(time)) if feed.daily else Span(time, time + feed.step)


def block_days(feed: Feed) -> int:
    """Cells are judged a block of days at a time, against that block and the two beside it."""
    return 91 if feed.daily else 7


def blocks_around(feed: Feed, calendar: Calendar, span: Span, more: int) -> Span:
    """The blocks that `span` touches, and `more` on each side."""
    size, days = block_days(feed), calendar.day_range(span)
    edges = np.array([days.start // size - more, (days.end - 1) // size + 1 + more]) * size
    return Span(*calendar.day_starts(edges).tolist())


def windows(feed: Feed, calendar: Calendar, times: Ints, chosen: Ints) -> Iterator[tuple[Ints, slice]]:
    """The places in `chosen` by block, each with the part of `times` that they are judged against."""
    if not len(chosen):
        return
    blocks = calendar.day_numbers(times) // block_days(feed)
    for group in np.split(chosen, np.flatnonzero(np.diff(blocks[chosen])) + 1):
        block = blocks[group[0]]
        yield group, slice(*np.searchsorted(blocks, [block - 1, block + 2]).tolist())
