"""Prices that cannot be right, or that no market is likely to have made."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from resources.calendars.calendar import Calendar
from resources.coverage.flags import Flag, Label
from resources.coverage.symptoms import Symptom
from resources.settings.model import Feed
from resources.suspects.flaws import Flaw
from resources.suspects.rollups import Rollups, rollup_span, windows
from resources.suspects.zero import FEW_TICKS, NearZero, near_zero, tick_of

# A symbol makes such steps commonly if this many of its nearby rollups do, and this share of them.
_COMMON_COUNT, _COMMON_SHARE = 6, 0.05
_CALM_SHARE = 0.25  # in place of that, where the price is otherwise steady: a few bad prints make no habit
_CHEAP, _RESTLESS = 100, 1.1  # the ticks in its usual price, and its usual step
_WRONG_UNIT = 50  # a step this large, as between pence and pounds, is never a habit
_SYMPTOMS = {
    Flaw.NO_PRICE: Symptom.NO_PRICE,
    Flaw.NEGATIVE_VOLUME: Symptom.NEGATIVE_VOLUME,
    Flaw.HIGH_BELOW_LOW: Symptom.HIGH_BELOW_LOW,
}


def odd_prices(feed: Feed, rollups: Rollups) -> np.ndarray:
    """The rollups that `price_flags` may flag, whatever lies around them."""
    # A price beside one below zero has no ratio to it, and may yet be far off.
    below, sound = np.pad(rollups["low"] <= 0, 1), _sound(rollups)
    odd = (rollups["flaw"] > 0) | below[:-2] | below[1:-1] | below[2:]
    odd[sound] |= _jumps(feed, rollups, sound)
    return odd


def price_flags(
    feed: Feed, calendar: Calendar, rollups: Rollups, first_ns: int
) -> Iterator[tuple[Label, Flag]]:
    """`first_ns` is the time of the symbol's first record."""
    sound, odd = np.flatnonzero(_sound(rollups)), odd_prices(feed, rollups)
    jumped = np.zeros(len(rollups), bool)
    jumped[sound] = _jumps(feed, rollups, sound)
    for chosen, window in windows(feed, calendar, rollups["first_ns"], np.flatnonzero(odd)):
        nearby = rollups[window]
        zero = near_zero(feed, nearby)
        yield from ((Label.BAD_PRICE, flag) for flag in _bad_prices(feed, calendar, rollups[chosen], zero))
        if zero.signed:
            around = rollups[max(chosen[0] - 1, 0) : chosen[-1] + 1]  # either end of a jump may be far off
            yield from ((Label.SPIKE, flag) for flag in _far_off(feed, calendar, around, zero))
        elif len(jumps := chosen[jumped[chosen]]):
            before = sound[np.maximum(sound.searchsorted(jumps) - 1, 0)]
            least = _least_jump(feed, nearby, int(jumped[window].sum()))
            for pair in zip(rollups[before], rollups[jumps], strict=True):
                yield from _jump_flags(feed, calendar, pair, least, first_ns)


def _least_jump(feed: Feed, nearby: Rollups, count: int) -> tuple[float, float]:
    """As a factor and as a distance, for a symbol that has `count` jumps among these rollups."""
    share = _COMMON_SHARE if _is_wild(feed, nearby) else _CALM_SHARE
    is_habit = count >= max(_COMMON_COUNT, share * len(nearby))
    return max(feed.max_jump, _WRONG_UNIT) if is_habit else feed.max_jump, FEW_TICKS * _tick(nearby) * 1.001


def _jump_flags(
    feed: Feed, calendar: Calendar, pair: tuple[Any, Any], least: tuple[float, float], first_ns: int
) -> Iterator[tuple[Label, Flag]]:
    (before, rollup), (least_factor, least_move) = pair, least
    span = rollup_span(feed, calendar, int(rollup["first_ns"]))
    for label, symptom, start, end in _moves(feed, before, rollup):
        factor = float(_factor(start, end))
        if not factor >= least_factor or abs(end - start) <= least_move:
            continue
        size, prices = factor if end > start else 1 / factor, (float(start), float(end))
        yield label, Flag(span, size, symptom, details=prices)
        if label is Label.STEP and before["first_ns"] == first_ns:
            yield Label.FIRST, Flag(rollup_span(feed, calendar, first_ns))


def _moves(feed: Feed, before: Any, rollup: Any) -> list[tuple[Label, Symptom, float, float]]:
    """Each with its two prices. An odd open is named only where nothing else is wrong."""
    if max(_factor(before["close"], rollup["close"]), _factor(rollup["low"], rollup["high"])) < feed.max_jump:
        return [(Label.SPIKE, Symptom.ODD_OPEN, before["close"], rollup["open"])]
    return [
        (Label.SPIKE, Symptom.WIDE_RANGE, rollup["low"], rollup["high"]),
        (Label.STEP, Symptom.STEP, before["close"], rollup["close"]),
    ]


def _far_off(feed: Feed, calendar: Calendar, rollups: Rollups, zero: NearZero) -> Iterator[Flag]:
    """Near zero, the ratio of two prices means nothing. So a signed one is compared with all the others."""
    prices = np.where(rollups["high"] > -rollups["low"], rollups["high"], rollups["low"])
    far = np.abs(prices) >= max(feed.max_jump, _WRONG_UNIT) * zero.reach
    for time, price in zip(rollups["first_ns"][far].tolist(), prices[far].tolist(), strict=True):
        span, details = rollup_span(feed, calendar, time), (price, zero.reach)
        yield Flag(span, abs(price) / zero.reach, Symptom.FAR_OFF, details=details)


def _bad_prices(feed: Feed, calendar: Calendar, rollups: Rollups, zero: NearZero) -> Iterator[Flag]:
    allowed = np.where(rollups["low"] < 0, zero.signed, zero.reaches_zero) | ~(rollups["low"] <= 0)
    bad = ~allowed | (rollups["flaw"] > 0)
    for (time, flaw, low), is_allowed in zip(
        rollups[["first_ns", "flaw", "low"]][bad].tolist(), allowed[bad].tolist(), strict=True
    ):
        span = rollup_span(feed, calendar, time)
        if is_allowed or flaw == Flaw.NO_PRICE:
            yield Flag(span, symptom=_SYMPTOMS[flaw])
        else:
            yield Flag(span, symptom=Symptom.NOT_POSITIVE, details=(low,))


def _sound(rollups: Rollups) -> np.ndarray:
    return (rollups["low"] > 0) & (rollups["close"] > 0)


def _factor(one: Any, other: Any) -> Any:
    """How many times the smaller goes into the larger, rounded up since floats may fall a hair short."""
    with np.errstate(over="ignore"):
        return np.minimum(np.maximum(one, other) / np.minimum(one, other) * (1 + 1e-12), 1e300)


def _jumps(feed: Feed, rollups: Rollups, chosen: np.ndarray) -> np.ndarray:
    open_, high, low, close = (rollups[name][chosen] for name in ("open", "high", "low", "close"))
    before = np.append(close[:1], close[:-1])
    moves = (before, close), (before, open_), (low, high)
    return np.logical_or.reduce([_factor(*move) >= feed.max_jump for move in moves])


def _is_wild(feed: Feed, rollups: Rollups) -> bool:
    closes = rollups["close"][_sound(rollups)]
    steps = _factor(closes[:-1], closes[1:])
    steps = steps[steps < feed.max_jump]
    return not len(steps) or np.median(steps) >= _RESTLESS or np.median(closes) <= _CHEAP * _tick(rollups)


def _tick(rollups: Rollups) -> float:
    prices = np.concatenate([rollups[name][_sound(rollups)] for name in ("open", "high", "low", "close")])
    return tick_of(prices[prices > 0])
