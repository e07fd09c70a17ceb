"""Whether a column holds what a field would. Each test is given the file's contents, and that column."""

from collections.abc import Callable, Iterator

import numpy as np

from marketdata_assets.ingest.unread.contents import Column, Contents
from marketdata_assets.ingest.unread.words import CURRENCY, NO_TICKER, SIDE, TICKER
from resources.kinds import Kind
from resources.readers.formats.cells import TRUTHS
from resources.readers.layouts.column_names import NAMES, folded
from resources.readers.layouts.layout import SHAPES
from resources.readers.matching.columns import holds_times

_OF_BARS = {"close", *(name for field in ("open", "high", "low") for name in NAMES[Kind.CANDLES][field])}


def holds_tickers(file: Contents, column: Column) -> bool:
    if not (column.are(TICKER) and column.filled.mean() > 0.9) or holds_times(column.values):
        return False
    return not any(map(column.are, (NO_TICKER, CURRENCY, SHAPES["number"])))


def holds_prices(file: Contents, column: Column) -> bool:
    """Near those that are read, in most rows that have any."""
    known = np.max([file.read[name].figures for name in file.match.kind.spec.files.prices], axis=0, initial=0)
    near = (column.figures > 0.8 * known) & (column.figures < 1.25 * known)
    return near.sum() * 2 > (known > 0).sum()


def bar_prices(file: Contents) -> list[Column]:
    """In a file that is taken for another kind: three or more columns that move together, as a bar's do."""
    if file.match.kind.spec.on_grid or not file.unexplained:
        return []
    named = [column for column in file.unread if folded(column.name) in _OF_BARS]
    columns = [each for each in (*file.unexplained, *named) if len(each.values) > 1 and each.figures.all()]
    groups = (
        [b for b in columns if np.allclose(a.figures, b.figures, rtol=0.25, atol=0)] for a in columns[:20]
    )
    return next((group for group in groups if len(group) >= 3 and group[0] in file.unexplained), [])


def holds_quantities(file: Contents, column: Column) -> bool:
    """Whole numbers, or fractions that vary as no indicator's do."""
    figures = column.figures[column.figures != 0]
    if not len(figures) or figures.min() < 0 or _counts_rows(column):
        return False
    is_whole = (figures % 1 == 0).all() and figures.max() > 1
    return bool(is_whole or figures.max() > 5 * figures.min())


def _holds_one_of_two_sizes(file: Contents, column: Column) -> bool:
    others = [each for each in file.unexplained if each is not column and holds_quantities(file, each)]
    return holds_quantities(file, column) and bool(others or file.read.keys() & {"bid_size", "ask_size"})


def _counts_rows(column: Column) -> bool:
    return column.figures[0] <= 1 and (np.diff(column.figures) == 1).all()


def _holds_adjusted_closes(file: Contents, column: Column) -> bool:
    """The closes times a factor that seldom changes."""
    closes, figures = file.read["close"].figures, column.figures
    factors = figures[closes > 0] / closes[closes > 0]
    if len(factors) < 3 or (factors <= 0).any() or (factors == 1).all() or len(column.values) < 3:
        return False
    steps, moves = (np.abs(np.diff(np.log(each))) for each in (factors, closes[closes > 0]))
    return bool(np.median(steps) * 20 < np.median(moves))


def _holds_ids(file: Contents, column: Column) -> bool:
    if not column.are(r"\d+|[\da-f-]{16,}") or _counts_rows(column) or file.repeats(column):
        return False
    steps = np.diff(column.figures)
    return len(steps) > 0 and bool((steps >= 0).all() or (steps <= 0).all())


def _holds_sides(file: Contents, column: Column) -> bool:
    return all(map(SIDE.fullmatch, column.labels)) and column.labels not in ([""], ["0"], ["1"], ["N"])


def _marks_the_last_bar(file: Contents, column: Column) -> bool:
    truths = [TRUTHS.get(label.casefold()) for label in column.labels]
    return set(truths) == {True, False} and not (column.filled[[0, -1]].all() or (~column.filled[1:-1]).any())


_HOLDS: dict[str, Callable[[Contents, Column], bool]] = {
    **dict.fromkeys(("volume", "size"), holds_quantities),
    **dict.fromkeys(("bid_size", "ask_size"), _holds_one_of_two_sizes),
    **dict.fromkeys(("open", "high", "low", "close"), holds_prices),
    **dict.fromkeys(("trade_id", "quote_id"), _holds_ids),
    **dict.fromkeys(("received_at", "quoted_at"), lambda _, column: holds_times(column.values)),
    "adj_close": _holds_adjusted_closes,
    "side": _holds_sides,
    "finished": _marks_the_last_bar,
    "symbol": holds_tickers,
}


def rivals(file: Contents) -> Iterator[tuple[str, Column]]:
    """Each field that has no column, an empty one or only a stand-in, with a column that could be its own."""
    for field in NAMES[file.match.kind]:
        if field in (file.options.columns or ()):
            continue
        holds = _HOLDS.get(field, lambda _, column: column.figures.any())
        yield from ((field, column) for column in _candidates(file, field) if holds(file, column))


def _candidates(file: Contents, field: str) -> list[Column]:
    kind, chosen = file.match.kind, file.read.get(field)
    if not (chosen and field in kind.decimals) or chosen.filled.any():
        return file.unexplained if _is_in_doubt(file, field) else []
    if field in kind.spec.files.prices:  # no name excuses a column where the records would have no price
        return file.unread
    return file.unexplained + [column for column in file.unread if folded(column.name) in NAMES[kind][field]]


def _is_in_doubt(file: Contents, field: str) -> bool:
    if not (chosen := file.read.get(field)):
        return (
            field in _HOLDS and field != "symbol" and not (field == "side" and "buyer_is_maker" in file.read)
        )
    stand_ins = {"symbol": "name instrument_id"} | dict(file.match.kind.spec.files.stand_ins)
    return folded(chosen.name) in map(folded, stand_ins.get(field, "").split())
