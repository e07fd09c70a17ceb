"""A feed's coverage as a grid of symbols by days. A cell shows the worst in it, so no hole is too small."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np

from marketdata_assets.freshness.by_day import shows_on_closed_days
from marketdata_assets.freshness.feed_state import FeedState
from resources.calendars.calendar import Ints
from resources.core.times import day_from_number
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State


class Shade(NamedTuple):
    label: str
    colour: str
    mark: str  # for a terminal, where there may be no colour


# From the least worrying to the most.
SHADES = (
    Shade("closed", "#eceff1", " "),
    Shade("not listed", "#b0bec5", "."),
    Shade("complete", "#4c9f70", "="),
    Shade("pruned", "#8d7b68", "p"),
    Shade("filled", "#2a9d9f", "f"),
    Shade("accepted", "#4f86c6", "a"),
    Shade("not fetched", "#c5b3e6", "?"),
    Shade("suspect", "#d65fc0", "s"),
    Shade("provider delay", "#f2c14e", "d"),
    Shade("not delivered", "#f28e2b", "x"),
    Shade("exhausted", "#d1373f", "X"),
    Shade("fetch failed", "#6d1a36", "!"),
)
_LEVEL = {shade.label.replace(" ", "_"): level for level, shade in enumerate(SHADES)} | {
    Reason.BEYOND_HISTORY: 1,
    Reason.NOT_RECORDED: 1,
    Reason.NOT_HELD: 1,
}


@dataclass(frozen=True)
class Heatmap:
    labels: list[str]
    cells: Ints  # rows by columns, of indexes into SHADES
    days: list[date]  # the first day of each column
    last_day: date
    pooled: bool = False  # some rows stand for several symbols

    @property
    def legend(self) -> list[Shade]:
        return [SHADES[level] for level in np.unique(self.cells)]


def _level(gap: Gap) -> int:
    return _LEVEL[gap.state if gap.state in (State.EXHAUSTED, State.SUSPECT) else gap.reason]


def heatmap(state: FeedState, rows: int, columns: int) -> Heatmap | None:
    """The worst symbols come first. With more of them than rows, the others share."""
    if state.window.empty:
        return None
    days = state.calendar.day_range(state.window)
    symbols = list(state.symbols or [UNKNOWN_SYMBOL])
    trading = np.isin(np.arange(*days), state.calendar.session_days)
    firsts = np.arange(0, len(trading), -(-len(trading) // columns))
    whole = np.where(trading, _LEVEL["complete"], _LEVEL["closed"]).astype(np.int8)
    gaps: dict[str, list[Gap]] = {}
    for gap in sorted(state.gaps, key=_level):
        gaps.setdefault(gap.symbol, []).append(gap)
    cells, lacking = np.zeros((len(symbols), len(firsts)), np.int64), np.zeros(len(symbols))
    for row, symbol in enumerate(symbols):
        levels = whole.copy()
        for gap in gaps.get(symbol, ()):
            first, end = state.calendar.day_range(gap.span)
            its = slice(first - days.start, end - days.start)
            levels[its][trading[its] | (gap.owed and shows_on_closed_days(state, gap))] = _level(gap)
        cells[row] = np.maximum.reduceat(levels, firsts)
        lacking[row] = sum(gap.span.end - gap.span.start for gap in gaps.get(symbol, ()) if gap.owed)
    worst = np.where(lacking > 0, cells.max(axis=1), 0)
    order = np.lexsort((-lacking, -worst))
    groups = list(order[:, np.newaxis])
    if len(symbols) > rows:
        alone = min(np.count_nonzero(worst), rows - max(rows // 6, 1))
        groups[alone:] = np.array_split(order[alone:], rows - alone)
    return Heatmap(
        [symbols[group[0]] + (f" +{len(group) - 1}" if len(group) > 1 else "") for group in groups],
        np.array([cells[group].max(axis=0) for group in groups]),
        [day_from_number(days.start + at) for at in firsts],
        day_from_number(days.end - 1),
        pooled=len(symbols) > rows,
    )
