"""Marking the bars that are another feed's. It follows from the gaps, so no stored row or plan holds it."""

import pyarrow as pa

from replay.history.scope import Scope
from replay.history.shaping.resampling import spans_by_symbol
from resources.coverage.gaps import FILLED_PREFIX
from resources.records.tables import pc
from resources.records.trading_days import integers

FILLED_FROM = "filled_from"


def may_be_filled(scope: Scope) -> bool:
    return bool(scope.feed.fill_from) or any(gap["reason"] == "filled" for gap in scope.holes)


def filled_from(scope: Scope, bars: pa.Table, *, longer: bool = False) -> pa.Array:
    """The feed that gave each bar, or any part of a `longer` one. Null for the feed's own."""
    filled = [gap for gap in scope.holes if gap["reason"] == "filled"]
    sources = pa.nulls(len(bars), pa.string())
    if not filled:
        return sources
    opens, closes = (integers(bars[name].fill_null(0)) for name in ("open_time", "close_time"))
    # A gap takes in the nights between its bars, and the feed may have its own bars then.
    starts = scope.hours.next_open(opens)
    ends = closes if longer else starts + 1
    for note in sorted({gap["note"] for gap in filled}):
        spans = spans_by_symbol(gap for gap in filled if gap["note"] == note)
        its = (starts < closes) & spans.overlap(bars["symbol"].cast(pa.string()), starts, ends)
        sources = pc.if_else(its, note.removeprefix(FILLED_PREFIX), sources)
    return sources
