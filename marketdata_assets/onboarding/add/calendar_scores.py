"""How far a history is from a calendar's trading days, and from its hours."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, load_calendar
from resources.calendars.names import CHINA_FUTURES, FOREX
from resources.calendars.schedules import Definition, weekday_of
from resources.calendars.zones import NEVER, Ints, both_instants, to_wall
from resources.core.times import DAY, HOUR, MINUTE, day_from_number, day_number

NEW_YORK = "XNYS"
# Hours of the local day in which many of a market's files have records, though its calendar owes none.
_EXTENDED = {NEW_YORK: [(4, 20)], CHINA_FUTURES: [(0, 2.6), (20.9, 24)]}
# A suspension of any length counts as so many days, or it would outweigh every holiday.
_LONGEST_ABSENCE = 3


def calendar_over(
    name: str, times: Ints, closed: tuple[str, ...] = (), definition: Definition | None = None
) -> Calendar:
    first, last = (day_from_number(time // DAY).year for time in (times.min(), times.max()))
    # A library takes as long for one year as for twenty, so most histories share one span.
    first, last = min(first - 1, 2009), max(last + 1, datetime.now(UTC).year)
    return load_calendar(name, closed, date(first, 12, 1), date(last, 1, 31), definition)


class DayScore(NamedTuple):
    owed: int  # trading days from the first record to the last
    absent: int
    extra: int  # days with records on which the market is closed
    misfit: float

    def __str__(self) -> str:
        others = f", and so do {self.extra:,} on which it is closed" if self.extra else ""
        return f"{self.owed - self.absent:,} of its {self.owed:,} trading days have records{others}"


def score_days(calendar: Calendar, days: Ints) -> DayScore:
    """`days` are sorted and distinct. The misfit is infinite where they precede the holiday data."""
    sessions = calendar.session_days
    owed = sessions[(sessions >= days[0]) & (sessions <= days[-1])]
    extra = np.setdiff1d(days, owed, assume_unique=True)
    if calendar.name == FOREX:  # days that are cut at midnight have a short Sunday, and parts of holidays
        for_a_friday = (weekday_of(extra) == 6) & np.isin(extra - 2, np.setdiff1d(owed, days))
        extra = extra[(weekday_of(extra) == 5) | for_a_friday]
    absent = np.isin(owed, days, invert=True)
    edges = np.flatnonzero(np.diff(absent, prepend=False, append=False))
    misfit = len(extra) + int(np.minimum(edges[1::2] - edges[::2], _LONGEST_ABSENCE).sum())
    known = day_number(calendar.known_from) <= days[0]
    return DayScore(len(owed), int(absent.sum()), len(extra), misfit if known else np.inf)


class HourScore(NamedTuple):
    filled: float  # the share of the open time that has records, on the days that have any
    inside: float  # the share of the records that are in open time
    cut_ends: int  # how many of the first and the last day are only partly there
    days: DayScore

    @property
    def share(self) -> float:
        return self.filled * self.inside

    @property
    def misfit(self) -> float:
        """A hundredth of the time counts as much as a day."""
        return (1 - self.share) * 100 + self.days.misfit

    def __str__(self) -> str:
        return f"the records fill {self.filled:.1%} of its hours, and {1 - self.inside:.1%} lie outside them"


@dataclass(frozen=True, eq=False)
class Activity:
    """When a history has records."""

    times: Ints  # the start of each minute that has any, in order
    step: int | None

    def in_zone(self, zone: str | None) -> "Activity":
        """For times that have none."""
        instants = both_instants(self.times, zone or "UTC")[0]
        return replace(self, times=np.sort(instants[instants != NEVER]))

    def a_bar_earlier(self) -> "Activity":
        return replace(self, times=self.times - (self.step or 0))

    @cached_property
    def days(self) -> int:
        return len(np.unique(self.times // DAY))

    @cached_property
    def stretches(self) -> tuple[Ints, Ints]:
        """The time that the records stand for. It is rounded outwards, as a thin market skips minutes."""
        size = max(self.step or 30 * MINUTE, 5 * MINUTE)
        starts = self.times if size == self.step else self.times // size * size
        breaks = np.flatnonzero(np.diff(starts) > size)
        return starts[np.append(0, breaks + 1)], starts[np.append(breaks, -1)] + size

    def filled_before(self, moments: Ints) -> Ints:
        starts, ends = self.stretches
        at = np.maximum(np.searchsorted(starts, moments, "right") - 1, 0)
        whole = np.append(0, np.cumsum(ends - starts))[at]
        return whole + np.clip(moments, starts[at], ends[at]) - starts[at]

    def score(self, calendar: Calendar, *, whole_days: bool = False) -> HourScore:
        """A download begins and ends at any hour, so its ends count against it only with `whole_days`."""
        opens, closes, days = calendar.hours.opens, calendar.hours.closes, calendar.stretch_days
        filled = self.filled_before(closes) - self.filled_before(opens)
        active = np.isin(days, days[filled > 0])
        first, end = self.stretches[0][0], self.stretches[1][-1]
        cut_ends = int((opens[active] < first).any()) + int((closes[active] > end).any())
        if not whole_days:
            opens, closes = np.clip(opens, first, end), np.clip(closes, first, end)
        share = filled.sum() / max(1, (closes - opens)[active].sum())
        # A bar at the close itself is the auction's, where there is one.
        side = "right" if calendar.name == FOREX else "left"
        begun = np.searchsorted(calendar.hours.opens, self.times + max(self.step or 0, MINUTE))
        inside = (begun > np.searchsorted(calendar.hours.closes, self.times, side)).astype(float)
        day_score = score_days(calendar, np.unique(calendar.day_numbers(self.times)))
        if calendar.name in _EXTENDED and not (calendar.name == NEW_YORK and day_score.extra):
            hour = to_wall(self.times, calendar.zone) % DAY / HOUR
            for start, stop in _EXTENDED[calendar.name]:
                inside[(inside == 0) & (hour >= start) & (hour <= stop)] = 0.97
        return HourScore(float(share), float(inside.mean()), cut_ends, day_score)
