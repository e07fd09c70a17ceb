"""Which time is whole, for records that come at an interval that may change, as funding does.

A record holds the time until the next one is due. Where that one does not come, a gap begins.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans, union
from resources.core.times import DAY, HOUR, MINUTE, SECOND

_SLACK = 1.25  # a space of this many intervals has lost a record
# Where a shorter interval comes back within this time, the longer spaces before it are lost records.
SHORTEST_CHANGE = 7 * DAY
# But venues settle hourly while a market is wild, and return to one of these whenever it calms.
_CALM = (4 * HOUR, 8 * HOUR)


@dataclass(frozen=True)
class Schedule:
    """Some neighbouring records of one symbol."""

    times: Ints  # in order, rounded, and each once
    stated: Ints  # the interval that each record states, or 0
    longest: int  # no longer interval is inferred
    upcoming: int = 0  # the interval that the venue says it is now on, if the last record is its newest
    present: tuple[int, int] = (0, 0)  # when the venue said which interval it is on, and that interval

    @classmethod
    def of(
        cls, times: Ints, stated: Ints, longest: int, upcoming: int = 0, present: tuple[int, int] = (0, 0)
    ) -> "Schedule":
        """Stamps come a little late, and now and then early."""
        hourly = len(times) < 2 or np.median(np.diff(times)) > HOUR / 2
        unit = MINUTE if hourly else SECOND
        rounded, places = np.unique((times + unit // 2) // unit * unit, return_index=True)
        return cls(rounded, stated[places], longest, upcoming, present)

    def held(self, beginnings: Iterable[int]) -> tuple[Spans, Spans]:
        """The time between records that lacks none, and the time after each in which none is due.

        `beginnings` are when the series may have begun: no record is due in the first interval after one.
        """
        if not len(self.times):
            return (), ()
        times, stated = self.times, self.stated
        before, after = self._inferred()
        # At a change, a venue may state the interval that ended or the one that begins.
        own_before, own_after = np.where(stated > 0, stated, before), np.where(stated > 0, stated, after)
        whole = np.diff(times) < _SLACK * np.maximum(own_before[:-1], own_after[1:])
        between = [*map(Span, times[:-1][whole].tolist(), times[1:][whole].tolist())]
        for beginning in beginnings:
            first = int(times.searchsorted(beginning))
            if first < len(times) and times[first] - beginning <= own_after[first]:
                between.append(Span(beginning, int(times[first])))
        due = times + np.append(own_before[:-1], self.upcoming or own_before[-1])
        due[:-1] = np.minimum(due[:-1], times[1:])
        return union(between), union(map(Span, times.tolist(), due.tolist()))

    def thinned(self) -> Spans:
        """The time whose records are evenly spaced, and yet too far apart."""
        thinned = self._regular & self._between_shorter
        return union(map(Span, self.times[:-1][thinned].tolist(), self.times[1:][thinned].tolist()))

    @cached_property
    def _regular(self) -> np.ndarray:
        """Whether each space equals one beside it."""
        spaces = np.diff(self.times)
        same = np.maximum(spaces[1:], spaces[:-1]) < _SLACK * np.minimum(spaces[1:], spaces[:-1])
        paired = np.append(same, False) | np.append(False, same)
        return paired[: len(spaces)] & (spaces < _SLACK * self.longest)

    @cached_property
    def _between_shorter(self) -> np.ndarray:
        """Whether a shorter interval was kept both before and after each space, with little time between."""
        spaces, starts = np.diff(self.times), self.times[:-1]
        intervals, since = spaces[self._regular], starts[self._regular]
        if self.present[1]:
            since, intervals = np.append(since, self.present[0]), np.append(intervals, self.present[1])
        found = np.zeros(len(spaces), bool)
        for space in np.unique(spaces[self._regular]):
            shorter = (_SLACK * intervals <= space) & ~((intervals == HOUR) & (space in _CALM))
            sides = np.concatenate([[-np.inf], since[shorter], [np.inf]])
            after = sides.searchsorted(starts)
            found |= (spaces == space) & (sides[after] - sides[after - 1] < SHORTEST_CHANGE)
        return found

    def _inferred(self) -> tuple[Ints, Ints]:
        """For each record, the nearest interval before it and after it that was kept for some time."""
        spaces = np.diff(self.times)
        kept = np.flatnonzero(self._regular & ~self._between_shorter)
        intervals, places = spaces[kept], np.arange(len(self.times))
        if not len(kept):
            intervals = np.array([spaces.min(initial=self.upcoming or self.longest)])
        around = np.concatenate([intervals[:1], intervals[: len(kept)], [self.upcoming or intervals[-1]]])
        following = kept.searchsorted(places)
        return around[following], around[following + 1]
