"""Telling the layout of a file with no header from what its cells look like."""

import re
from collections.abc import Sequence

from resources.kinds import Kind
from resources.readers.formats.cells import ParseError, Row
from resources.readers.layouts.catalog import LAYOUTS, SHAPES, Layout

_FIGURE = re.compile(r"[-+$€£]?[.,]?\d[-+\d.,:/\sTZeE']*")
_ONE_SIDE = re.compile(r"\.(Bid|Ask)\.|_T_(BID|ASK)")  # as NinjaTrader and HistData name them
_SAMPLE = 50


def is_data(cells: Sequence[str]) -> bool:
    """Mostly numbers and times, which no title or header is."""
    figures = sum(bool(_FIGURE.fullmatch(cell)) for cell in cells)
    return figures >= 2 and figures * 2 >= sum(map(bool, cells))


def headerless_layout(
    rows: Sequence[Row], kinds: Sequence[Kind], wanted: str, file_name: str
) -> Layout | None:
    data = [row.cells for row in rows[:_SAMPLE] if is_data(row.cells)]
    fitting = [
        layout
        for layout in LAYOUTS
        if layout.cells and layout.kind in kinds and wanted in ("auto", layout.name) and _fits(layout, data)
    ]
    if len(kinds) > 1 and _ONE_SIDE.search(file_name) and any(each.kind is Kind.TRADES for each in fitting):
        fitting = [layout for layout in fitting if layout.kind is Kind.QUOTES and len(layout.positions) > 3]
        if not fitting:
            raise ParseError(
                "its name says that it holds only bids or only asks, but quotes need both. "
                'To store its prices as trades, set kind = "trades".'
            )
    named = [layout for layout in fitting if layout.file_name and re.search(layout.file_name, file_name)]
    if len(named or fitting) == 1 and (named or wanted != "auto"):
        return (named or fitting)[0]
    scores = [(_sense(layout, data), layout) for layout in named or fitting]
    best = max((score for score, _ in scores), default=0)
    if best < 0.5:
        return None
    likeliest = [layout for score, layout in scores if score == best]
    usual = [layout for layout in likeliest if not layout.fallback]
    # Three numbers in a row are trades only where they could not be quotes.
    if any(layout.name == "plain" and layout.kind is Kind.QUOTES for layout in usual):
        usual += [layout for layout in likeliest if layout.kind is Kind.TRADES and len(usual) == 1]
    likeliest = usual or likeliest
    if len(likeliest) == 1:
        return likeliest[0]
    one, other = likeliest[:2]
    setting = f'kind = "{one.kind}"' if one.kind is not other.kind else f'layout = "{one.name}"'
    raise ParseError(
        f"it has no header, and could be {one.name} {one.kind} or {other.name} {other.kind}. "
        f"Say which, like {setting}.",
        line=rows[0].line,
    )


def _fits(layout: Layout, data: Sequence[Sequence[str]]) -> bool:
    """Most rows have its shape. A damaged one among them is named later, when it is read."""
    shapes = [re.compile(SHAPES[shape]) for _, shape in layout.positions]
    fitting = sum(
        len(cells) >= len(shapes)
        and not any(cells[len(shapes) :])
        and all(shape.fullmatch(cell) for shape, cell in zip(shapes, cells, strict=False))
        for cells in data
    )
    return fitting * 2 >= len(data)


def _sense(layout: Layout, data: Sequence[Sequence[str]]) -> float:
    """The share of rows whose prices make sense when read this way."""
    names = [name for name, _ in layout.positions]
    if layout.kind is Kind.TRADES or len(names) > 8:
        return 1
    verdicts = []
    for cells in data:
        row = {name: _roughly(cell) for name, cell in zip(names, cells, strict=False)}
        if layout.kind is Kind.QUOTES:
            bid, ask = row.get("bid"), row.get("ask")
            if bid is not None and ask is not None:
                verdicts.append(abs(ask - bid) <= 0.1 * abs(ask))
        elif len(bar := [row[n] for n in ("low", "open", "close", "high") if row.get(n) is not None]) == 4:
            # The mean price lies within the bar, and would not if these columns were others.
            turnover, volume = row.get("quote_volume"), row.get("volume")
            mean = float(f"{turnover / volume:.9g}") if turnover and volume else row.get("vwap")
            bar.insert(1, mean or bar[0])
            verdicts.append(bar[0] == min(bar) and bar[-1] == max(bar))  # pyright: ignore[reportArgumentType]
    share = sum(verdicts) / len(verdicts) if verdicts else 1
    return round(share) if layout.kind is Kind.QUOTES else share


def _roughly(cell: str) -> float | None:
    """A number's size, taking its last mark for the decimal one. Good for comparing neighbours only."""
    try:
        return float(re.sub(r"[$\s']|[.,](?=.*[.,])", "", cell).replace(",", "."))
    except ValueError:
        return None
