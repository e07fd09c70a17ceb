"""The heat map as SVG. Its labels are text, so the browser draws them, in any script."""

import base64
from collections.abc import Iterator
from html import escape
from itertools import groupby
from unicodedata import east_asian_width

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.heatmap import SHADES, Heatmap, heatmap

_GRID_WIDTH, _LETTER, _LINE = 732, 7.3, 20  # pixels
_LONGEST_LABEL = 48


def as_svg(state: FeedState) -> str | None:
    if not (grid := heatmap(state, rows=48, columns=244)):
        return None
    labels = [_label(text) for text in grid.labels]
    left, row_height = max(map(_width, labels)) + 14, 16 if len(labels) > 12 else 24
    width, cell = left + _GRID_WIDTH + 8, _GRID_WIDTH // len(grid.days)
    parts, top = _key(grid, width)
    for column in range(0, len(grid.days), -(-100 // cell)):
        if (x := left + column * cell) + 80 < width:
            parts += [_rect(x, top - 14, 1, 14, "#222"), _text(x + 4, top - 5, f"{grid.days[column]}")]
    for row, label in enumerate(labels):
        y = top + row * row_height
        parts.append(_text(left - 6, y + row_height // 2 + 4, label, anchor="end"))
        for first, count, level in _runs(grid.cells[row].tolist()):
            parts.append(_rect(left + first * cell, y, count * cell, row_height - 1, SHADES[level].colour))
    height = top + row_height * len(labels) + 4
    if cell > 7:
        lines = "".join(f"M{left + at * cell - 0.5} {top}V{height}" for at in range(1, len(grid.days)))
        parts.append(f'<path d="{lines}" stroke="white"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="12" fill="#222">'
        f"{_rect(0, 0, width, height, 'white')}{''.join(parts)}</svg>"
    )


def as_markdown(state: FeedState) -> str | None:
    """Inside the text, so the UI needs no file, and no name can act as Markdown."""
    if not (svg := as_svg(state)):
        return None
    return (
        f"![Coverage by symbol and day](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"
    )


def _key(grid: Heatmap, width: int) -> tuple[list[str], int]:
    """What the colours and labels mean, and how far down the cells then begin."""
    parts, x, y = [], 8, 16
    for shade in grid.legend:
        if x + 16 + _width(shade.label) > width:
            x, y = 8, y + _LINE
        parts += [_rect(x, y - 10, 12, 12, shade.colour), _text(x + 16, y, shade.label)]
        x += 30 + _width(shade.label)
    days = (grid.days[1] - grid.days[0]).days if len(grid.days) > 1 else 1
    notes = [
        *([f"A cell is the worst of {days} days."] if days > 1 else []),
        *(["A row marked +4 is the worst of that symbol and 4 more."] if grid.pooled else []),
    ]
    if notes:
        y += _LINE
        parts.append(_text(8, y, " ".join(notes)))
    return parts, y + 28


def _runs(levels: list[int]) -> Iterator[tuple[int, int, int]]:
    """The first column, the length and the level of each stretch of one colour."""
    first = 0
    for level, cells in groupby(levels):
        yield first, (count := len(list(cells))), level
        first += count


def _label(text: str) -> str:
    """Options' names differ at their ends, so a long one loses its middle."""
    text, half = "".join(letter if letter.isprintable() else " " for letter in text), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 9]}…{text[-half - 8 :]}"


def _width(text: str) -> int:
    return round(_LETTER * sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text))


def _rect(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
