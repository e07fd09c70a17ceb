"""Ticks that come twice and that no id and time can match: a source goes back, or two stamp differently."""

from collections.abc import Iterator

import numpy as np

from marketdata_assets.ingest.commit.reconcile.changes import Comparison
from marketdata_assets.ingest.commit.reconcile.matching import MOST, combined, groups
from marketdata_assets.ingest.commit.summary import FEWEST_REPEATED, even_stretches, rewinds
from resources.calendars.calendar import Ints
from resources.core.intervals import Span
from resources.core.times import SECOND
from resources.records.trading_days import spanning

_FEWEST_TO_DISPUTE = 10


def said_again(both: Comparison, rows: Ints) -> tuple[Ints, list[Span]]:
    """Of one source's rows with no ids: those that repeat it, and where it repeats itself only mostly.

    A download that is appended to a file and overlaps it goes back in time, and gives the same rows in the
    same order. Late reports go back too, but do not follow each other as the earlier rows did.
    """
    times = both.times[rows]
    runs, retraced, steps = rewinds(times)
    if steps.max(initial=0) < FEWEST_REPEATED:
        return rows[:0], []
    keys = combined(times, both.codes(*(field.name for field in both.feed.kind.spec.values))[rows])
    followed = retraced & _in_earlier_run(combined(np.roll(keys, 1), keys), runs)
    counts, matches = (np.bincount(runs, each) for each in (retraced, followed))
    exact = (steps >= FEWEST_REPEATED) & (matches == counts)
    mostly = ~exact & (steps >= _FEWEST_TO_DISPUTE) & (matches >= MOST * counts)
    # Equal rows of one instant are different trades, so the second of them repeats only an earlier second.
    own = combined(runs, keys)
    order = np.argsort(own, kind="stable")
    ordinals = np.empty_like(order)
    ordinals[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
    again = (exact | mostly)[runs] & _in_earlier_run(combined(keys, ordinals), runs)
    doubted = np.flatnonzero(mostly[runs] & retraced & ~followed)
    spans = (
        Span(int(times[doubted[its[0]] - 1]), int(times[doubted[its[-1]]]) + 1)
        for its in groups(runs[doubted])
    )
    return rows[again], list(spans)


def all_twice(both: Comparison, rows: Ints) -> list[Span]:
    """Of one source's rows with no ids: where it gives every tick twice, as chance would not."""
    rows = rows[np.argsort(both.times[rows], kind="stable")]
    if not even_stretches(times := both.times[rows]):
        return []
    keys = combined(times, both.codes(*(field.name for field in both.feed.kind.spec.values))[rows])
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return even_stretches(times, odd=counts[which] % 2 == 1)


def _in_earlier_run(keys: Ints, runs: Ints) -> np.ndarray:
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return runs[firsts][which] < runs


def restamped(both: Comparison, rows: Ints, sources: Ints) -> Iterator[Span]:
    """Where two sources give one id, price and size at different times. `rows` have ids.

    Files that follow each other may each start their ids again, so the sources must overlap.
    """
    spec, days = both.feed.kind.spec, both.days[rows]
    keys = combined(days, both.codes(*spec.identity, *spec.decimals)[rows])
    order, times = np.argsort(keys, kind="stable"), both.times[rows]
    twins = (np.diff(keys[order]) == 0) & (np.diff(sources[order]) != 0)
    if not twins.any():
        return
    firsts, lasts = np.empty_like(times), np.empty_like(times)
    for its in groups(combined(days, sources)):
        firsts[its], lasts[its] = times[its].min(), times[its].max()
    one, other = order[:-1][twins], order[1:][twins]
    overlap = (firsts[one] < lasts[other]) & (firsts[other] < lasts[one])
    doubled = np.concatenate(
        [each[overlap | (np.abs(times[one] - times[other]) < SECOND)] for each in (one, other)]
    )
    for its in groups(days[doubled]):
        yield spanning(times[doubled[its]])
