"""Which time is whole, for records that come at an interval that may change, as funding does.

A record holds the time until the next one is due. Where that one does not come, a gap begins.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans, union
from resources.core.times import HOUR, MINUTE, SECOND

_SLACK = 1.25  # a space of this many intervals has lost a record


@dataclass(frozen=True)
class Schedule:
    """Some neighbouring records of one symbol."""

    times: Ints  # in order, rounded, and each once
    stated: Ints  # the interval that each record states, or 0
    longest: int  # no longer interval is inferred
    upcoming: int = 0  # the interval that the venue says it is now on, if the last record is its newest

    @classmethod
    def of(cls, times: Ints, stated: Ints, longest: int, upcoming: int = 0) -> "Schedule":
        """Stamps come a little late, and now and then early."""
        hourly = len(times) < 2 or np.median(np.diff(times)) > HOUR / 2
        unit = MINUTE if hourly else SECOND
        rounded, places = np.unique((times + unit // 2) // unit * unit, return_index=True)
        return cls(rounded, stated[places], longest, upcoming)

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

    def _inferred(self) -> tuple[Ints, Ints]:
        """For each record, the nearest interval before it and after it that was kept for some time."""
        spaces = np.diff(self.times)
        kept = np.flatnonzero(_kept(spaces) & (spaces < _SLACK * self.longest))
        intervals, places = spaces[kept], np.arange(len(self.times))
        if not len(kept):
            intervals = np.array([spaces.min(initial=self.upcoming or self.longest)])
        around = np.concatenate([intervals[:1], intervals[: len(kept)], [self.upcoming or intervals[-1]]])
        following = kept.searchsorted(places)
        return around[following], around[following + 1]


def _kept(spaces: Ints) -> np.ndarray:
    """Whether each space is in a run of equal ones. Two of double the length are two lost records."""
    if not len(spaces):
        return np.zeros(0, bool)
    changes = np.maximum(spaces[1:], spaces[:-1]) >= _SLACK * np.minimum(spaces[1:], spaces[:-1])
    firsts = np.flatnonzero(np.append(True, changes))
    lengths, values = np.diff(firsts, append=len(spaces)), spaces[firsts]
    beside = np.pad(values, 1)
    doubled = (lengths == 2) & (2 * beside[:-2] == values) & (2 * beside[2:] == values)
    return np.repeat((lengths > 1) & ~doubled, lengths)
