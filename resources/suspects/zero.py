"""How a series stands to zero. Only one that comes there by its own usual moves may reach or cross it."""

from typing import NamedTuple

import numpy as np

from resources.calendars.names import ALWAYS_OPEN, BY_PRODUCT, FOREX
from resources.settings.model import Feed
from resources.suspects.losses import FEW
from resources.suspects.rollups import Rollups

FEW_TICKS, _FEW_MOVES = 10, 3
_LARGEST_TICK = 0.05  # round prices such as 10 and 50 do not show that the tick is 10
_APART = 5  # times one price goes into the next larger, where the two are not of one series
_NOT_OF_SHARES = (
    ALWAYS_OPEN,
    FOREX,
    *BY_PRODUCT,
    "24/5",
    "CMES",
    "IEPA",
    "XCBF",
    "XEEE",
    "XEUR",
    "us_futures",
)


class NearZero(NamedTuple):
    reaches_zero: bool = False  # as a worthless option does
    signed: bool = False  # as a spread is
    reach: float = 0  # how far from zero its own prices go


def tick_of(prices: np.ndarray) -> float:
    """The step that all these positive prices are multiples of."""
    # Seven digits, which is what a price keeps that has passed through a 32-bit float.
    unit = 10 ** (np.floor(np.log10(prices.max())) - 6)
    return min(float(np.gcd.reduce(np.rint(prices / unit).astype(np.int64))) * unit, _LARGEST_TICK)


def near_zero(feed: Feed, rollups: Rollups) -> NearZero:
    """Wrong prices say nothing of it, so only those in the series' own range count."""
    prices = np.concatenate([rollups[name] for name in ("open", "high", "low", "close")])
    if not (prices <= 0).any() or not len(prices := prices[np.abs(prices) > 0]):
        return NearZero()
    sizes, (levels, moves) = np.abs(prices), _moves(rollups["close"])
    tick, usual = tick_of(sizes), _median(moves)
    least, most = _own_range(sizes, max(FEW_TICKS * tick, _FEW_MOVES * usual))
    own = prices[(least <= sizes) & (sizes <= most)]
    # The moves of a price that cannot cross zero shrink as it falls, and those of a spread do not.
    lowest = np.argsort(np.where(levels >= least, levels, np.inf))[:FEW]
    walks_there = least <= _FEW_MOVES * min(usual, _median(moves[lowest]))
    within_ticks = least <= FEW_TICKS * tick / 2 * 1.001
    signed = feed.negative_prices
    if signed is None:
        stays_there = len(np.unique(own[own < 0])) > FEW and 2 * least <= np.median(sizes)
        is_usual = walks_there or within_ticks or stays_there or np.median(own) < 0
        signed = (own < 0).any() and is_usual and not _is_a_share(feed, rollups, usual)
    has_actions = feed.actions or feed.prices
    return NearZero(bool(signed or (within_ticks and not has_actions)), bool(signed), most)


def _is_a_share(feed: Feed, rollups: Rollups, usual: float) -> bool:
    if feed.actions or feed.prices:
        return True
    if feed.calendar == "XNYS":  # it fits the dates of American futures too, whose spreads step below zero
        steps = np.abs(rollups["low"][1:] - rollups["close"][:-1])[rollups["low"][1:] < 0]
        return not (steps <= _FEW_MOVES * usual).any()
    return not feed.calendar_definition and feed.calendar not in _NOT_OF_SHARES


def _moves(closes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The level and the size of each move, on either side of zero, that is no jump."""
    sides = [side[side > 0] for side in (closes, -closes)]
    pairs = np.concatenate([np.sort([side[:-1], side[1:]], axis=0) for side in sides], axis=1)
    lower, higher = pairs[:, (pairs[0] < pairs[1]) & (pairs[1] < _APART * pairs[0])]
    return lower, higher - lower


def _own_range(sizes: np.ndarray, least_gap: float) -> tuple[float, float]:
    """The least and the greatest that no empty stretch parts from the median."""
    sizes = np.sort(sizes)
    parts = np.cumsum(np.append(0, (sizes[1:] >= _APART * sizes[:-1]) & (np.diff(sizes) > least_gap)))
    own = sizes[parts == parts[len(sizes) // 2]]
    return float(own[0]), float(own[-1])


def _median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else 0
