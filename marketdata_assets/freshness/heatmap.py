"""A feed's coverage as a grid of symbols by days. A cell shows the worst in it, so no hole is too small."""

import base64
import io
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np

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
    Shade("whole", "#4c9f70", "="),
    Shade("pruned", "#8d7b68", "p"),
    Shade("accepted", "#4f86c6", "a"),
    Shade("not fetched", "#c5b3e6", "?"),
    Shade("suspect", "#d65fc0", "s"),
    Shade("provider delay", "#f2c14e", "d"),
    Shade("not delivered", "#f28e2b", "x"),
    Shade("exhausted", "#d1373f", "X"),
    Shade("fetch failed", "#6d1a36", "!"),
)
_LEVEL = {shade.label.replace(" ", "_"): level for level, shade in enumerate(SHADES)} | {
    Reason.BEYOND_HISTORY: 1
}


@dataclass(frozen=True)
class Heatmap:
    labels: list[str]
    cells: Ints  # rows by columns, of indexes into SHADES
    days: list[date]  # the first day of each column
    last_day: date

    @property
    def legend(self) -> list[Shade]:
        return [SHADES[level] for level in np.unique(self.cells)]


def _level(gap: Gap) -> int:
    return _LEVEL[gap.state if gap.state in (State.EXHAUSTED, State.SUSPECT) else gap.reason]


def heatmap(state: FeedState, rows: int, columns: int) -> Heatmap | None:
    """With more symbols than rows, the worst get rows of their own and the others share."""
    if state.window.empty:
        return None
    days = state.calendar.day_range(state.window)
    symbols = list(state.symbols or [UNKNOWN_SYMBOL])
    trading = np.isin(np.arange(*days), state.calendar.session_days)
    firsts = np.arange(0, len(trading), -(-len(trading) // columns))
    gaps: dict[str, list[Gap]] = {}
    for gap in sorted(state.gaps, key=_level):
        gaps.setdefault(gap.symbol, []).append(gap)
    cells = np.zeros((len(symbols), len(firsts)), np.int64)
    for row, symbol in enumerate(symbols):
        levels = np.full(len(trading), _LEVEL["whole"], np.int8)
        for gap in gaps.get(symbol, ()):
            first, end = state.calendar.day_range(gap.span)
            levels[first - days.start : end - days.start] = _level(gap)
        cells[row] = np.maximum.reduceat(
            np.where(trading | (levels == _LEVEL[State.SUSPECT]), levels, 0), firsts
        )
    if len(symbols) > rows:
        symbols, cells = _pooled(symbols, cells, rows)
    return Heatmap(
        symbols, cells, [day_from_number(days.start + at) for at in firsts], day_from_number(days.end - 1)
    )


def _pooled(symbols: list[str], cells: Ints, rows: int) -> tuple[list[str], Ints]:
    worst = cells.max(axis=1)
    alone = [
        row for row in np.argsort(-worst, kind="stable")[: rows * 2 // 3] if worst[row] > _LEVEL["whole"]
    ]
    groups = [[row] for row in alone] + np.array_split(
        np.setdiff1d(np.arange(len(symbols)), alone), rows - len(alone)
    )
    labels = [symbols[group[0]] + (f" +{len(group) - 1}" if len(group) > 1 else "") for group in groups]
    return labels, np.array([cells[group].max(axis=0) for group in groups])


def as_markdown(state: FeedState) -> str | None:
    """A PNG inside the text, so the UI needs no file. Names are drawn, so none can act as Markdown."""
    from PIL import Image, ImageDraw, ImageFont

    if not (grid := heatmap(state, rows=48, columns=244)):
        return None
    font, left, row_height = ImageFont.load_default(12), 130, 16 if len(grid.labels) > 12 else 24
    width = 732 // len(grid.days)
    bottom = row_height * len(grid.labels)
    image = Image.new("RGB", (left + 752, bottom + 52), "white")
    draw = ImageDraw.Draw(image)
    for row, label in enumerate(grid.labels):
        top = row * row_height + 4
        shown = label if len(label) <= 18 else f"{label[:11]}..{label[-5:]}"
        draw.text((left - 6, top + row_height // 2), shown, "#222222", font, anchor="rm")
        for column, level in enumerate(grid.cells[row].tolist()):
            x = left + column * width
            draw.rectangle((x, top, x + width - 1 - (width > 7), top + row_height - 2), SHADES[level].colour)
    for column in range(0, len(grid.days), -(-100 // width)):
        if (x := left + column * width) + 66 < image.width:
            draw.line((x, bottom + 4, x, bottom + 10), "#222222")
            draw.text((x + 3, bottom + 8), grid.days[column].isoformat(), "#222222", font)
    x = 8
    for shade in grid.legend:
        draw.rectangle((x, bottom + 32, x + 11, bottom + 43), shade.colour)
        draw.text((x + 15, bottom + 31), shade.label, "#222222", font)
        x += 26 + draw.textlength(shade.label, font)
    png = io.BytesIO()
    image.quantize(64).save(png, "PNG", optimize=True)
    return f"![Coverage by symbol and day](data:image/png;base64,{base64.b64encode(png.getvalue()).decode()})"
