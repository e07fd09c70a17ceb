"""Holes in later contracts that may hide that a series should have left the one that it holds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from resources.calendars.calendar import Ints
from resources.core.times import FOREVER
from resources.futures.contracts import Contract
from resources.futures.rolls import are_near, last_known

# With fewer records, nothing says how long a contract usually goes without one.
_FEWEST_RECORDS = 5


def blind_by_holding(
    chain: Sequence[Contract],
    starts: Sequence[tuple[int, int]],
    days: Ints,
    activity: np.ndarray,
    stop_of: Callable[[Contract, Contract, int], int],
) -> Iterator[tuple[int, tuple[tuple[str, int], ...]]]:
    """For each contract that is held, its place in the chain and its `blind`.

    `stop_of` gives `last_day_ahead` for a skipped contract, the one rolled to and the day of that roll.
    """
    near = are_near(chain, days, activity)
    for (old, since), (new, until) in zip(starts, [*starts[1:], (None, FOREVER)], strict=False):
        held = slice(*days.searchsorted([since, until]))
        figures, successor, blind = activity[old:, held], 0 if new is None else new - old, []
        trading = np.flatnonzero(~np.isnan(figures[1:]).all(axis=1)) + 1
        for row in sorted({*trading.tolist(), *range(1, successor)}):
            later = chain[old + row]
            hidden = _before_a_roll(figures, row) if row == successor else _after_a_stop(figures, row)
            if row < successor and np.isnan(figures[row, -1]):
                hidden |= days[held] > stop_of(later, chain[old + successor], until)
            # Only a day on which the held one is near can decide a roll.
            blind += ((later.symbol, day) for day in days[held][hidden & near[old, held]][:1].tolist())
        yield old, tuple(blind)


def last_day_ahead(days: Ints, skipped: np.ndarray, successor: np.ndarray) -> int:
    """The last day of a contract, if it had then traded daily, and more than the one that took its place."""
    last = np.flatnonzero(~np.isnan(skipped))[-_FEWEST_RECORDS:]
    is_daily = len(last) == _FEWEST_RECORDS and last[-1] - last[0] < _FEWEST_RECORDS
    return int(days[last[-1]]) if is_daily and skipped[last].sum() > np.nansum(successor[last]) else FOREVER


def _before_a_roll(activity: np.ndarray, row: int) -> np.ndarray:
    """A contract that is taking over had no more on the days that it lacks than it has after them."""
    old, new = last_known(activity[0]), activity[row]
    days, seen = np.arange(len(new)), np.flatnonzero(~np.isnan(new[:-1]))
    return (days > seen.max(initial=-1)) & (days < len(new) - 1) & (old < new[-1])


def _after_a_stop(activity: np.ndarray, row: int) -> np.ndarray:
    """The busiest later contract has had no records for longer than ever, while the held one went on."""
    days, seen = np.arange(activity.shape[1]), np.flatnonzero(~np.isnan(activity[row]))
    if len(seen) < _FEWEST_RECORDS or not 0 < activity[row, seen[-1]] >= np.nanmax(activity[1:, seen[-1]]):
        return np.zeros(len(days), bool)
    lacking = (days > seen[-1]) & ~np.isnan(activity[0])
    return lacking & (lacking.sum() >= np.diff(seen).max())
