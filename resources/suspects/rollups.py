"""A symbol's records as the rules see them: a rollup for each bar, or for each minute of finer records."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.kinds.base import Floats
from resources.records import bars
from resources.records.tables import floats as as_floats
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.suspects.flaws import bar_flaws

# Rollups of minutes are stored in this form, so a change to it needs a migration.
ROLLUP = np.dtype(
    [
        *((name, "<i8") for name in ("first_ns", "last_ns", "count", "first_id", "last_id")),
        *((name, "<f8") for name in ("open", "high", "low", "close", "volume")),
        ("flaw", "u1"),
        ("active", "?"),  # not only flat bars with no volume
    ]
)
NO_ID = -1
Rollups: TypeAlias = np.ndarray  # of ROLLUP, in time order
NO_ROLLUPS = np.empty(0, ROLLUP)
_RULES = bars.RULES | {
    "first_ns": bars.first,
    "last_ns": bars.highest,
    "count": bars.total,
    "first_id": bars.lowest,
    "last_id": bars.highest,
    "flaw": bars.highest,
    "active": bars.highest,
}


def by_minute(feed: Feed) -> bool:
    return feed.step < MINUTE and not feed.daily


def rollups_of(
    feed: Feed,
    times: Ints,
    prices: Mapping[str, Any],
    ids: Ints | None,
    counts_for: pa.ChunkedArray | None = None,
) -> Rollups:
    """`prices` is what the kind's `prices` gives. With trades' `counts_for`, a rollup is the minute's bar.

    Every trade still counts in a rollup's times, ids and count, which tell of the feed and not of the market.
    """
    ids = np.full(len(times), NO_ID) if ids is None else ids
    columns = {"first_ns": times, "last_ns": times, "count": np.ones_like(times), "first_id": ids}
    columns |= {"last_id": ids, "flaw": prices["unpriced"], **prices}
    if counts_for is not None:
        columns["volume"] = np.where(bars.is_counted(~prices["unpriced"], counts_for), prices["volume"], 0)
        setting = np.where(counts_for.is_null().to_numpy(), prices["close"], np.nan)
        columns |= dict.fromkeys(bars.PRICES, setting)
    return merged(feed, columns)


def records_as_rollups(
    feed: Feed, rows: pa.Table, floats: Floats | None = None, ids: Ints | None = None
) -> Rollups:
    """Of stored rows, or of a load's. `floats` are the kind's judged fields, if they are at hand."""
    spec = feed.kind.spec
    if not spec.prices:
        return NO_ROLLUPS
    floats = floats or {name: as_floats(rows[name]) for name in spec.judged}
    counts_for = rows["counts_for"] if "counts_for" in rows.column_names else None
    prices = {**spec.prices(floats), "flaw": bar_flaws(floats)} if feed.on_grid else spec.prices(floats)
    return rollups_of(feed, integers(rows["time_ns"]), prices, ids, counts_for)


def merged(feed: Feed, parts: Any) -> Rollups:
    """From rollups or their columns, in any order. Those of one minute become one."""
    if not len(times := parts["first_ns"]):
        return NO_ROLLUPS
    steps, ids = np.diff(times), parts["first_id"]
    in_order = ((steps > 0) | (steps == 0) & (np.diff(ids) >= 0)).all()
    order = slice(None) if in_order else np.lexsort([ids, times])
    columns = {name: parts[name][order] for name in ROLLUP.names or ()}
    keys = columns["first_ns"] // MINUTE if by_minute(feed) else columns["first_ns"]
    if (np.diff(keys) == 0).any() or np.isnan(columns["close"]).any():
        nulls = {name: np.isnan(columns[name]) for name in bars.PRICES}
        masked = {
            name: np.ma.array(values, mask=nulls.get(name, np.ma.nomask)) for name, values in columns.items()
        }
        combined = bars.combine(masked, [keys], _RULES)
        columns = {name: values.filled(np.nan if name in nulls else 0) for name, values in combined.items()}
    rollups = np.empty(len(columns["first_ns"]), ROLLUP)
    for name, values in columns.items():
        rollups[name] = values
    return rollups


def within(rollups: Rollups, span: Span) -> slice:
    return slice(*np.searchsorted(rollups["first_ns"], span).tolist())


def rollup_span(feed: Feed, calendar: Calendar, time: int) -> Span:
    if by_minute(feed):
        return Span(time - time % MINUTE, time - time % MINUTE + MINUTE)
    return calendar.span_of(calendar.day_of(time)) if feed.daily else Span(time, time + feed.step)


def block_days(feed: Feed) -> int:
    """Rollups are judged a block of days at a time, against that block and the two beside it."""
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
