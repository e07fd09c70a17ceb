"""What the report's charts show, as plain values. `charts.js` draws them."""

from typing import Any

import numpy as np

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.heatmap import SHADES, heatmap
from replay.history.books import StoredBook
from resources.books.sampling import samples
from resources.calendars.calendar import Hours, Ints
from resources.calendars.grid import bar_grid
from resources.core.errors import UnknownBookError
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.times import DAY, FOREVER, MILLISECOND, MINUTE
from resources.coverage.gaps import Gap
from resources.postgres.locks import Connection
from resources.records.columns import level_columns
from resources.records.decimals import joined
from resources.records.tables import floats
from resources.records.trading_days import integers
from resources.store.backends import record_store
from resources.store.ledger import latest_commit
from resources.store.minutes import read_minutes
from resources.suspects.rollups import Rollups, by_minute, records_as_rollups, within

# In bars, or minutes of ticks: how many lie on each side of a suspect, and how much of a long one is drawn.
_MARGIN, _LONGEST = 30, 300
_LONGEST_OF_BOOK, _SAMPLES, _DEPTH = 5 * MINUTE, 60, 5


def heat_chart(state: FeedState) -> dict[str, Any] | None:
    if not (grid := heatmap(state, rows=36, columns=300)):
        return None
    return {
        "labels": grid.labels,
        "days": [day.isoformat() for day in grid.days],
        "cells": grid.cells.tolist(),
        "shades": [shade._asdict() for shade in SHADES],
        "legend": [shade._asdict() for shade in grid.legend],
    }


def price_chart(connection: Connection, state: FeedState, gap: Gap) -> dict[str, Any]:
    """Times are milliseconds in UTC. A daily bar is at the UTC midnight of its date."""
    feed, calendar = state.feed, state.calendar
    step = max(feed.step, MINUTE)
    span, bars = _around(connection, state, gap, step)
    times, marked = bars["first_ns"], np.array(span)
    if feed.daily:
        times, marked = (calendar.day_numbers(each) * DAY for each in (times, marked))
    elif feed.step < MINUTE:
        times = times - times % MINUTE
    return {
        "step": step // MILLISECOND,
        "times": (times // MILLISECOND).tolist(),
        **{name: _numbers(bars[name]) for name in ("close", "high", "low", "volume")},
        "suspect": (marked // MILLISECOND).tolist(),
        "cut": span.start > gap.span.start,
        "closed": [] if feed.daily else _closed(calendar.hours, span, times, step),
    }


def depth_chart(connection: Connection, state: FeedState, gap: Gap) -> dict[str, Any]:
    """A book's best levels in a suspect and beside it. Of a long one, only its end is drawn."""
    span = gap.span.within(Span(gap.span.end - _LONGEST_OF_BOOK, FOREVER))
    step = max((span.end - span.start) // _SAMPLES // MILLISECOND, 10) * MILLISECOND
    around = Span(span.start - _MARGIN * step, span.end + _MARGIN * step)
    book = StoredBook(
        connection, state.feed, gap.symbol, state.coverage[gap.symbol], latest_commit(connection)
    )
    try:
        tables = book.history(around, by_venue=False).tables
        rows = joined(list(samples(tables, around, step, _DEPTH, book.unknown, by_venue=False)))
    except UnknownBookError:  # a file was lost, which the report says
        return {"times": []}
    return {
        "times": (integers(rows["time"]) // MILLISECOND).tolist(),
        "levels": {name: _numbers(floats(rows[name])) for name in level_columns(_DEPTH)},
        "suspect": [edge // MILLISECOND for edge in span],
        "cut": span.start > gap.span.start,
    }


def _around(connection: Connection, state: FeedState, gap: Gap, step: int) -> tuple[Span, Rollups]:
    """The part of the gap that is drawn, which is its end, and the bars in and beside it."""
    covered, span = state.coverage[gap.symbol], gap.span
    grid = bar_grid(state.calendar, step, covered.anchor)
    first, end = grid.slots_before(np.array(span))
    if end - first > _LONGEST:
        first = end - _LONGEST
        span = Span(int(grid.bounds_of(np.array([first]))[0][0]), span.end)
    slots = np.clip([first - _MARGIN, end + _MARGIN - 1], 0, grid.count(state.calendar.known) - 1)
    starts, ends = grid.bounds_of(slots)
    wide = Span(min(int(starts[0]), span.start), max(int(ends[1]), span.end))
    bars = _bars(connection, state, gap.symbol, wide)
    inside = within(bars, span)
    if inside.start == 0 or inside.stop == len(bars):  # the record that it is compared with may be far off
        bars = _bars(connection, state, gap.symbol, _to_nearest_days(state, covered.whole, wide))
        inside = within(bars, span)
    return span, bars[max(inside.start - _MARGIN, 0) : inside.stop + _MARGIN]


def _bars(connection: Connection, state: FeedState, symbol: str, span: Span) -> Rollups:
    """The feed's own, or one for each minute of finer records."""
    if by_minute(feed := state.feed):
        return read_minutes(connection, feed.name, symbol, state.calendar, span)
    return records_as_rollups(feed, record_store(connection, feed).current(symbol, span))


def _to_nearest_days(state: FeedState, held: Spans, span: Span) -> Span:
    """Out to the nearest day on each side that has records."""
    before, after = (
        list(filter(None, map(state.hours.trim, clip(held, side))))
        for side in (Span(-FOREVER, span.start), Span(span.end, FOREVER))
    )
    start = before[-1].end - 1 if before else span.start
    return state.calendar.whole_days(Span(start, after[0].start + 1 if after else span.end))


def _closed(hours: Hours, span: Span, times: Ints, step: int) -> list[list[int]]:
    """The closed stretches of the chart that have no records, and so can be left out."""
    drawn = union([span], map(Span, times.tolist(), (times + step).tolist()))
    whole = hull(drawn)
    near = slice(hours.closes.searchsorted(whole.start), hours.opens.searchsorted(whole.end))
    used = union(drawn, Hours(hours.opens[near], hours.closes[near]).spans)
    return [[edge // MILLISECOND for edge in each] for each in subtract([whole], used)]


def _numbers(values: np.ndarray) -> list[float | None]:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
