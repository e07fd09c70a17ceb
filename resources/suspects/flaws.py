"""Records that are wrong in themselves, whatever lies around them."""

from enum import IntEnum

import numpy as np

from resources.kinds.base import Floats

_SLIP = 2e-4  # of a price: what a source's conversions or adjustments may leave between two equal ones


class Flaw(IntEnum):
    """The values are stored in rollups. A minute has the highest of its records'."""

    NONE = 0
    NO_PRICE = 1
    NEGATIVE_VOLUME = 2
    HIGH_BELOW_LOW = 3


def bar_flaws(bars: Floats) -> np.ndarray:
    """An open or a close outside the range is none, since a settlement need not be a price that traded."""
    inverted = bars["high"] < bars["low"]
    if inverted.any():
        prices = np.nan_to_num([bars[name][inverted] for name in ("open", "high", "low", "close")])
        _, high, low, _ = prices
        inverted[inverted] = low - high > np.maximum(_SLIP * np.abs(low), _last_digit(prices)) * 1.001
    return np.select(
        [np.isnan(bars["close"]), inverted, bars["volume"] < 0],
        [Flaw.NO_PRICE, Flaw.HIGH_BELOW_LOW, Flaw.NEGATIVE_VOLUME],
    )


def _last_digit(prices: np.ndarray) -> np.ndarray:
    """For each bar, one unit of the last decimal that any of its prices has, and a cent at the most."""
    units = np.zeros(prices.shape[1])
    for digits in range(10, 1, -1):
        units[(prices.round(digits) == prices).all(axis=0)] = 10.0**-digits
    return units
