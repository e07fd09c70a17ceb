"""Trade ids that are seen to run on by one, in a layout that does not promise it. A jump is then a gap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.coverage.flags import Flag, Label
from resources.settings.model import Feed
from resources.suspects.rollups import NO_ID, Rollups, windows

_FEWEST_STEPS, _FEWEST_TO_COMPARE = 10, 50
_FAR, _LEAST_JUMP = 10, 20  # times the largest of the other jumps, and ids
_ROUND = 100_000  # an id just past a multiple of this begins a new series, as 20240102000001 does


class _Groups(NamedTuple):
    """Ids may be a little out of order, so minutes whose ids interleave are taken together."""

    firsts: Ints  # the times of each one's first and last trade
    lasts: Ints
    counts: Ints
    known: np.ndarray  # whether its trades have numeric ids
    inside: Ints  # the ids that it lacks between its own
    before: Ints  # and since the group before it. Negative where they go back, or are not known

    @classmethod
    def of(cls, calendar: Calendar, rollups: Rollups) -> "_Groups":
        lows, highs = rollups["first_id"], rollups["last_id"]
        interleaves = (lows[1:] > lows[:-1]) & (lows[1:] <= highs[:-1]) & (highs[1:] > highs[:-1])
        starts = np.flatnonzero(np.append(True, ~interleaves))
        lows, highs = lows[starts], np.maximum.reduceat(highs, starts)
        firsts, lasts = rollups["first_ns"][starts], np.maximum.reduceat(rollups["last_ns"], starts)
        counts, known = np.add.reduceat(rollups["count"], starts), lows != NO_ID
        before = np.append(-1, np.where(known[:-1] & known[1:], lows[1:] - highs[:-1] - 1, -1))
        new_series = (np.diff(calendar.day_numbers(firsts), prepend=0) != 0) & (lows % _ROUND <= 1)
        before[new_series & (before > 0)] = -1
        return cls(firsts, lasts, counts, known, np.where(known, highs - lows + 1 - counts, -1), before)

    def holes(self, between: Ints, inside: Ints) -> Iterator[tuple[Label, Flag]]:
        """The time before the first of these groups, and within the second."""
        starts = np.append(self.lasts[between - 1], self.firsts[inside])
        ends = np.append(self.firsts[between], np.maximum(self.lasts, self.firsts + 1)[inside])
        return ((Label.ID_JUMP, Flag(span)) for span in _joined(np.column_stack([starts, ends])))


def id_flags(feed: Feed, calendar: Calendar, rollups: Rollups) -> Iterator[tuple[Label, Flag]]:
    """Where nearly every step is by one, any other is a gap, and the rest of the time is proven."""
    if not len(rollups) or (rollups["last_id"] == NO_ID).all():
        return
    groups = _Groups.of(calendar, rollups)
    firsts, lasts, whole = groups.firsts, groups.lasts, groups.inside == 0
    faults = (~whole).astype(np.int64) + (groups.before > 0)
    for chosen, window in windows(feed, calendar, firsts, np.arange(len(firsts))):
        steps = groups.counts[window].sum() - 1
        allowed = max(min(2, steps / 10), min(steps / 100, (window.stop - window.start) / 10))
        if not (feed.dense_ids or (steps >= _FEWEST_STEPS and faults[window].sum() <= allowed)):
            continue
        # The time strictly between two trades that follow each other is whole, and so is the second's own.
        follows, full = chosen[groups.before[chosen] == 0], chosen[whole[chosen]]
        starts = np.append(lasts[follows - 1] + ~whole[follows - 1], firsts[full] + 1)
        ends = np.append(firsts[follows] + whole[follows], lasts[full])
        yield from ((Label.ID_RUN, Flag(span)) for span in _joined(np.column_stack([starts, ends])))
        yield from groups.holes(chosen[groups.before[chosen] > 0], chosen[groups.inside[chosen] > 0])


def far_jumps(calendar: Calendar, rollups: Rollups) -> Iterator[tuple[Label, Flag]]:
    """Where most steps are by one, a jump far beyond the others is a gap, whatever the source."""
    if not len(rollups) or (rollups["last_id"] == NO_ID).all():
        return
    groups = _Groups.of(calendar, rollups)
    skips = np.sort(np.append(groups.before[groups.before >= 0], groups.inside[groups.inside >= 0]))
    # Less those that may be losses.
    others = skips[: -max(min(2, len(skips) // 2), len(skips) // 100) or None]
    steps = groups.counts[groups.inside >= 0].sum()
    # Ids that a whole venue shares step by one too, within an order's fills, but skip far more between them.
    if steps < _FEWEST_TO_COMPARE or 2 * others.sum() > steps:
        return
    far = max(_FAR * others.max(initial=0), _LEAST_JUMP)
    # Within a minute only the sum of the skips is known, and a busy one has many.
    inside = (groups.inside > far) & (4 * groups.inside > groups.counts)
    yield from groups.holes(np.flatnonzero(groups.before > far), np.flatnonzero(inside))


def _joined(pairs: Ints) -> Iterator[Span]:
    """Starts and ends that do not overlap, as spans that do not touch."""
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    starts, ends = np.sort(pairs[:, 0]), np.sort(pairs[:, 1])
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    return map(
        Span, np.append(starts[:1], starts[apart + 1]).tolist(), np.append(ends[apart], ends[-1:]).tolist()
    )
