"""Comparing a symbol's prices with its splits and dividends, after either has changed."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.review import Minutes, Reviewer
from marketdata_assets.ingest.commit.summary import record_rollups
from resources.core.intervals import Span, union
from resources.core.times import DAY
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.state import ALL_TIME, Coverage
from resources.records.actions import after_later_splits, are
from resources.records.order import within
from resources.records.trading_days import integers
from resources.suspects.actions import (
    LOOK_BACK,
    action_flags,
    adjusted_close_flags,
    delisting_flags,
    record_flags,
)
from resources.suspects.rollups import NO_ROLLUPS, Rollups


def review_actions(
    prices: Reviewer, state: Coverage, actions: Reviewer | None, changed: Span
) -> Iterator[Review]:
    """`state` is that of the prices. With no `actions`, it clears what an earlier link left."""
    if not (actions or state.flags.keys() & {Label.SPLIT, Label.ACTION_MISMATCH}):
        return
    # A repeat may come some days after the action that has changed.
    judged = prices.with_neighbours(state, Span(changed.start, changed.end + 5 * DAY))
    found = list(_flags(prices, state, actions, prices.with_neighbours(state, judged))) if actions else []
    for label in (Label.SPLIT, Label.ACTION_MISMATCH):
        inside = (flag for its, flag in found if its is label and not flag.span.within(judged).empty)
        yield Review(label, (judged,), tuple(inside))


def _days_beside(prices: Reviewer, state: Coverage, actions: pa.Table) -> list[Span]:
    """Those with the records before and after each. A delisting's own day may have some."""
    moments = [Span(time, time + 1) for time in integers(actions["time_ns"]).tolist()]
    last_days = map(prices.calendar.whole_days, compress(moments, are(actions, "delisting")))
    return [prices.with_neighbours(state, span) for span in (*moments, *last_days)]


def _flags(prices: Reviewer, state: Coverage, actions: Reviewer, span: Span) -> Iterator[tuple[Label, Flag]]:
    feed, calendar, known = prices.feed, prices.calendar, Minutes()
    every = actions.current(ALL_TIME)  # later splits, and the usual currency, bear on those in `span`
    if feed.converts_dividends:
        every = every.append_column("symbol", pa.repeat("", len(every)))
        every = after_later_splits(every, every)
    rows = within(every, span)
    if feed.daily:
        bars = prices.current(span)
        known = Minutes(span, record_rollups(feed, bars))
        yield from ((Label.ACTION_MISMATCH, f) for f in adjusted_close_flags(feed, calendar, bars, rows))
    if not len(rows):
        return

    def rollups(spans: Iterable[Span]) -> Rollups:
        return np.concatenate([NO_ROLLUPS, *(prices.rollups(state, each, known) for each in union(spans))])

    near = [span] if feed.daily else _days_beside(prices, state, rows)
    yield from record_flags(feed, calendar, around := rollups(near), every, span)
    yield from ((Label.ACTION_MISMATCH, flag) for flag in delisting_flags(feed, calendar, around, rows))
    # Most actions fit the prices so well that the weeks before need not be read.
    flags = list(action_flags(feed, calendar, around, rows, strictly=True))
    if doubted := [flag.span for label, flag in flags if label is Label.ACTION_MISMATCH]:
        weeks = (calendar.whole_days(Span(start - LOOK_BACK, end)) for start, end in doubted)
        flags = action_flags(feed, calendar, rollups([*near, *weeks]), rows)
    yield from flags
