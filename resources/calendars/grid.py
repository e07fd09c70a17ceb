"""The slots in which a calendar expects bars. They are counted by arithmetic and never listed."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.core.times import DAY


class Anchor(StrEnum):
    """What a source counts its bars from. The choices differ only for long bars, such as hours."""

    OPEN = "open"  # the open, and again the end of lunch
    SESSION = "session"  # the open, straight through lunch
    CLOCK = "clock"  # midnight in the calendar's zone
    UTC = "utc"


@dataclass(frozen=True, eq=False)
class BarGrid:
    """Runs of slots, `step` apart within a run, and numbered on from one run to the next."""

    calendar: Calendar
    starts: Ints
    limits: Ints
    step: int

    @property
    def daily(self) -> bool:
        return self.step > DAY

    @cached_property
    def _firsts(self) -> Ints:
        return np.append(0, np.cumsum(-((self.starts - self.limits) // self.step)))

    def slots_of(self, times: Ints) -> Ints:
        """The number of the slot that each time lies in, or -1."""
        if not len(self.starts):
            return np.full(len(times), -1)
        run = np.searchsorted(self.starts, times, "right") - 1
        inside = (run >= 0) & (times < self.limits[run])
        return np.where(inside, self._firsts[run] + (times - self.starts[run]) // self.step, -1)

    def bounds_of(self, slots: Ints) -> tuple[Ints, Ints]:
        run = np.searchsorted(self._firsts, slots, "right") - 1
        starts = self.starts[run] + (slots - self._firsts[run]) * self.step
        return starts, np.minimum(starts + self.step, self.limits[run])

    def slots_before(self, times: Ints) -> Ints:
        """How many slots open before each time."""
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        run = np.maximum(np.searchsorted(self.starts, times, "right") - 1, 0)
        passed = np.clip(times, self.starts[run], self.limits[run]) - self.starts[run]
        return self._firsts[run] - (-passed // self.step)

    def slot_starts(self, times: Ints) -> Ints:
        """Each time moved back to the start of its slot; a time in no slot stays."""
        slots = self.slots_of(times)
        moved = times.copy()
        moved[slots >= 0] = self.bounds_of(slots[slots >= 0])[0]
        return moved

    def count(self, span: Span) -> int:
        """The slots that `span` touches."""
        first, end = self.slots_before(np.append(self.slot_starts(np.array([span.start])), span.end))
        return int(end - first)

    def off_grid(self, times: Ints) -> np.ndarray:
        """Bars within the hours that open neither with their slot nor with the market."""
        hours = self.calendar.hours
        at_open = hours.opens.searchsorted(times) < hours.opens.searchsorted(times, "right")
        return (self.slot_starts(times) != times) & hours.contain(times) & ~at_open

    def closed_by(self, now: int) -> int:
        """The end of the bars that have closed by `now`."""
        moment = np.array([now])
        if self.daily:
            day = self.calendar.day_numbers(moment)
            return int(self.calendar.day_starts(day + (self.calendar.day_closes(day) <= now))[0])
        return int(self.slot_starts(moment)[0])


@lru_cache(maxsize=64)
def bar_grid(calendar: Calendar, step: int, anchor: Anchor = Anchor.OPEN) -> BarGrid:
    if step == DAY:  # longer than any day, so that each is one slot whatever DST does
        return BarGrid(calendar, calendar.whole_sessions.opens, calendar.whole_sessions.closes, 3 * DAY)
    opens, closes, days = calendar.hours.opens, calendar.hours.closes, calendar.stretch_days
    edges, midnights = calendar.day_starts(days), calendar.midnight_of(days)
    origins = {
        Anchor.OPEN: opens,
        # A day that begins on the evening before counts from then, also when it opens late.
        Anchor.SESSION: np.where(edges < midnights, edges, opens[np.searchsorted(days, days)]),
        Anchor.CLOCK: midnights,
        Anchor.UTC: np.zeros_like(opens),
    }[anchor]
    starts, limits = opens - (opens - origins) % step, closes + (origins - closes) % step
    # A slot that reaches across a pause belongs to the run before it.
    shared = ((starts[1:] - starts[:-1]) % step == 0) & (starts[1:] < limits[:-1])
    starts[1:][shared] = limits[:-1][shared]
    starts, limits = starts[starts < limits], limits[starts < limits]
    limits[:-1] = np.minimum(limits[:-1], starts[1:])
    return BarGrid(calendar, starts, limits, step)


def best_anchor(calendar: Calendar, step: int, times: Ints, usual: Anchor) -> Anchor:
    """The anchor that the bars at `times` fit best; `usual` unless another fits better."""
    best, fewest = usual, len(times) + 1
    for anchor in dict.fromkeys([usual, *Anchor]):
        misfits = int(bar_grid(calendar, step, anchor).off_grid(times).sum())
        if misfits < fewest:
            best, fewest = anchor, misfits
        if not fewest:
            break
    return best
