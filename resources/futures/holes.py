"""Holes in later contracts that may hide that a series should have left the one that it holds."""

from collections.abc import Iterator

import numpy as np

from resources.futures.rolls import last_known

# With fewer records, nothing says how long a contract usually goes without one.
_FEWEST_RECORDS = 5


def blind_days(activity: np.ndarray, near: np.ndarray, successor: int | None) -> Iterator[tuple[int, int]]:
    """Each such contract's row, and the column of the first day that might have decided a roll to it.

    `activity` has the held contract and then the later ones, on the days that it was held. Only a day on
    which it is `near` can decide a roll. The last did, if there is a `successor`.
    """
    own = last_known(activity[0])
    for row in range(1, len(activity)):
        hidden = _before_a_roll(own, activity[row]) if row == successor else _after_a_stop(activity, row)
        if len(found := np.flatnonzero(hidden & near)):
            yield row, int(found[0])


def _before_a_roll(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A contract that is taking over had no more on the days that it lacks than it has after them."""
    days, seen = np.arange(len(new)), np.flatnonzero(~np.isnan(new[:-1]))
    return (days > seen.max(initial=-1)) & (days < len(new) - 1) & (old < new[-1])


def _after_a_stop(activity: np.ndarray, row: int) -> np.ndarray:
    """The busiest later contract has had no records for longer than ever, while the held one went on."""
    days, seen = np.arange(activity.shape[1]), np.flatnonzero(~np.isnan(activity[row]))
    if len(seen) < _FEWEST_RECORDS or not 0 < activity[row, seen[-1]] >= np.nanmax(activity[1:, seen[-1]]):
        return np.zeros(len(days), bool)
    lacking = (days > seen[-1]) & ~np.isnan(activity[0])
    return lacking & (lacking.sum() >= np.diff(seen).max())
