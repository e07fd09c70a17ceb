"""Prices that cannot be right, or that no market is likely to have made."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from resources.calendars.calendar import Calendar
from resources.coverage.flags import Flag, Label
from resources.coverage.suspects import WITHIN_A_RECORD
from resources.settings.model import Feed
from resources.suspects.cells import Cells, cell_span, windows

_FEW_TICKS = 10
_LARGEST_TICK = 0.05  # round prices such as 10 and 50 do not show that the tick is 10
# A symbol makes such steps commonly if this many of its nearby cells do, and this share of them.
_COMMON_COUNT, _COMMON_SHARE = 6, 0.05
_CALM_SHARE = 0.25  # in place of that, where the price is otherwise steady: a few bad prints make no habit
_CHEAP, _RESTLESS = 100, 1.1  # the ticks in its usual price, and its usual step
_WRONG_UNIT = 50  # a step this large, as between pence and pounds, is never a habit


def odd_prices(feed: Feed, cells: Cells) -> np.ndarray:
    """The cells that `price_flags` may flag, whatever lies around them."""
    odd, sound = _not_positive(cells), _sound(cells)
    odd[sound] |= _jumps(feed, cells[sound])
    return odd


def price_flags(feed: Feed, calendar: Calendar, cells: Cells, first_ns: int) -> Iterator[tuple[Label, Flag]]:
    """`first_ns` is the time of the symbol's first record."""
    times = cells["first_ns"]
    for chosen, window in windows(feed, calendar, times, np.flatnonzero(_not_positive(cells))):
        allowed = _reaches_zero(cells[window])
        for cell in cells[chosen]:
            if cell["unpriced"] or not allowed:
                note = "no price" if cell["unpriced"] else f"a price of {cell['low']:.10g}"
                yield Label.BAD_PRICE, Flag(cell_span(feed, calendar, int(cell["first_ns"])), note=note)
    sound = np.flatnonzero(_sound(cells))
    jumped = _jumps(feed, cells[sound])
    for chosen, window in windows(feed, calendar, times, sound[jumped]):
        nearby = cells[window]
        if (nearby["low"] < 0).any() and _reaches_zero(nearby):
            continue
        count = jumped[slice(*np.searchsorted(sound, [window.start, window.stop]))].sum()
        common = count >= max(
            _COMMON_COUNT, (_COMMON_SHARE if _is_wild(feed, nearby) else _CALM_SHARE) * len(nearby)
        )
        least_move = _FEW_TICKS * _tick(nearby) * 1.001
        for at in np.searchsorted(sound, chosen).tolist():
            cell, before = cells[sound[at]], cells[sound[max(at - 1, 0)]]
            span = cell_span(feed, calendar, int(cell["first_ns"]))
            moves = [
                (Label.SPIKE, cell["low"], cell["high"], WITHIN_A_RECORD + " {:.7g} and a high of {:.7g}"),
                (Label.STEP, before["close"], cell["close"], "from {:.7g} to {:.7g}"),
            ]
            if _factor(before["close"], cell["close"]) < feed.max_jump > _factor(cell["low"], cell["high"]):
                moves = [(Label.SPIKE, before["close"], cell["open"], "from {:.7g} to an open of {:.7g}")]
            for label, start, end, words in moves:
                factor = float(_factor(start, end))
                if (
                    factor >= feed.max_jump
                    and abs(end - start) > least_move
                    and not (common and factor < _WRONG_UNIT)
                ):
                    yield label, Flag(span, factor if end > start else 1 / factor, words.format(start, end))
                    if label is Label.STEP and before["first_ns"] == first_ns:
                        yield Label.FIRST, Flag(cell_span(feed, calendar, first_ns))


def _not_positive(cells: Cells) -> np.ndarray:
    return cells["unpriced"] | (cells["low"] <= 0)


def _sound(cells: Cells) -> np.ndarray:
    return (cells["low"] > 0) & (cells["close"] > 0)


def _factor(one: Any, other: Any) -> Any:
    """How many times the smaller goes into the larger, rounded up since floats may fall a hair short."""
    with np.errstate(over="ignore"):
        return np.minimum(np.maximum(one, other) / np.minimum(one, other) * (1 + 1e-12), 1e300)


def _jumps(feed: Feed, cells: Cells) -> np.ndarray:
    before = np.append(cells["close"][:1], cells["close"][:-1])
    moves = (before, cells["close"]), (before, cells["open"]), (cells["low"], cells["high"])
    return np.logical_or.reduce([_factor(*move) >= feed.max_jump for move in moves])


def _is_wild(feed: Feed, cells: Cells) -> bool:
    closes = cells["close"][_sound(cells)]
    steps = _factor(closes[:-1], closes[1:])
    steps = steps[steps < feed.max_jump]
    return not len(steps) or np.median(steps) >= _RESTLESS or np.median(closes) <= _CHEAP * _tick(cells)


def _tick(cells: Cells) -> float:
    prices = np.concatenate([cells[name][_sound(cells)] for name in ("open", "high", "low", "close")])
    # Seven digits, which is what a price keeps that has passed through a 32-bit float.
    unit = 10 ** (np.floor(np.log10(np.nanmax(prices))) - 6)
    return min(
        float(np.gcd.reduce(np.rint(prices[prices > 0] / unit).astype(np.int64))) * unit, _LARGEST_TICK
    )


def _reaches_zero(cells: Cells) -> bool:
    """Whether zero is within the series' own range, as for a spread or a worthless option."""
    positive, negative = cells[_sound(cells)], cells["low"] < 0
    if not len(positive):
        return bool(negative.any())
    lowest = positive["low"].min()
    if lowest <= _FEW_TICKS * _tick(positive) / 2:
        return True
    if not negative.any():
        return False
    before, after = positive["close"][:-1], positive["close"][1:]
    moves = np.abs(after - before)[(after != before) & (_factor(before, after) < _WRONG_UNIT)]
    crossings = np.count_nonzero(np.diff(negative, prepend=False) & negative)
    return bool((len(moves) and lowest <= 3 * np.median(moves)) or (crossings > 1 and negative.mean() >= 0.2))
