"""Trading days and trading hours. Days tile time with no holes; hours say when data is expected."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from resources.calendars.schedules import Definition, schedule_of
from resources.calendars.zones import Ints, to_utc
from resources.core.intervals import DayRange, Span, Spans, clip, subtract
from resources.core.times import DAY, day_from_number, day_number

# Every calendar can name the day of any instant between these, wherever its holidays end.
_FIRST_DAY, _LAST_DAY = day_number(date(1799, 12, 1)), day_number(date(2201, 2, 1))


class Traded(Protocol):
    """What a calendar needs to know of a feed."""

    calendar: str
    closed: tuple[str, ...]
    start: date
    end: date | None

    @property
    def calendar_definition(self) -> Definition | None: ...

    @property
    def daily(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class Hours:
    """Sorted, disjoint stretches of time in which data is expected."""

    opens: Ints
    closes: Ints

    @cached_property
    def _lists(self) -> tuple[list[int], list[int]]:
        return self.opens.tolist(), self.closes.tolist()

    @property
    def spans(self) -> Spans:
        return tuple(map(Span, *self._lists))

    def trim(self, span: Span) -> Span | None:
        """`span` less the closed time at both of its ends; None if all of it is closed."""
        opens, closes = self._lists
        first, last = bisect_right(closes, span.start), bisect_left(opens, span.end) - 1
        if first > last or span.end <= span.start:
            return None
        inside = opens[first] <= span.start and span.end <= closes[last]
        return span if inside else span.within(Span(opens[first], closes[last]))

    def contain(self, times: Ints) -> NDArray[np.bool_]:
        return np.searchsorted(self.opens, times, "right") > np.searchsorted(self.closes, times, "right")

    def next_open(self, times: Ints) -> Ints:
        """Each time, moved past any closed time that it lies in. The last close stays where it is."""
        upcoming = np.append(self.opens, np.iinfo(np.int64).min)
        return np.maximum(times, upcoming[np.searchsorted(self.closes, times, "right")])


def contain(spans: Spans, times: Ints) -> NDArray[np.bool_]:
    return Hours(*np.array(spans, np.int64).reshape(-1, 2).T).contain(times)


@dataclass(frozen=True, eq=False)
class Calendar:
    """A day runs from midnight in the calendar's zone, or from an open on the evening before."""

    name: str
    zone: str
    hours: Hours
    stretch_days: Ints  # the day number of each stretch of `hours`
    midnights: Ints  # of every day from _FIRST_DAY on
    edges: Ints  # the start of each of those days
    known_from: date  # the days asked for, less any before its holiday data begins
    known_until: date
    holidays_until: date  # later days have the usual hours of their weekday

    def day_numbers(self, times: Ints) -> Ints:
        first, end = 0, len(self.edges)
        if np.size(times) > 1000:  # they are found far sooner among their own few days
            first, end = np.searchsorted(self.edges, [times.min(), times.max()], "right")
        return np.searchsorted(self.edges[first:end], times, "right") + (first - 1 + _FIRST_DAY)

    def day_starts(self, numbers: Ints) -> Ints:
        return self.edges.take(numbers - _FIRST_DAY, mode="clip")

    def midnight_of(self, numbers: Ints) -> Ints:
        return self.midnights[numbers - _FIRST_DAY]

    def day_of(self, ns: int) -> date:
        return day_from_number(int(self.edges.searchsorted(ns, "right")) - 1 + _FIRST_DAY)

    def span_of(self, first: date, last: date | None = None) -> Span:
        """From the start of `first` to the end of `last`, or of `first` alone."""
        start, end = day_number(first) - _FIRST_DAY, day_number(last or first) + 1 - _FIRST_DAY
        return Span(int(self.edges[start]), int(self.edges[end]))

    def days_of(self, span: Span) -> tuple[date, date]:
        """The first and last day that `span` touches."""
        return self.day_of(span.start), self.day_of(span.end - 1)

    def day_range(self, span: Span) -> DayRange:
        return DayRange.of(*self.days_of(span))

    def whole_days(self, span: Span) -> Span:
        return self.span_of(*self.days_of(span))

    def instant(self, moment: date | int) -> int:
        """A bound of a range as a user gives it: a date stands for the start of that trading day."""
        return moment if isinstance(moment, int) else self.span_of(moment).start

    @cached_property
    def known(self) -> Span:
        return self.span_of(self.known_from, self.known_until)

    @cached_property
    def session_days(self) -> Ints:
        return np.unique(self.stretch_days)

    @cached_property
    def whole_sessions(self) -> Hours:
        """Each trading day from edge to edge, which is what a daily bar covers."""
        return Hours(self.day_starts(self.session_days), self.day_starts(self.session_days + 1))

    def day_closes(self, numbers: Ints) -> Ints:
        """When trading ends on each day; for a day with none, when the day ends."""
        last = np.searchsorted(self.stretch_days, numbers, "right") - 1
        traded = np.append(self.stretch_days, _FIRST_DAY - 1)[last] == numbers
        return np.where(traded, np.append(self.hours.closes, 0)[last], self.day_starts(numbers + 1))

    def day_runs(self, numbers: Ints) -> list[tuple[date, date]]:
        """Sorted days as first-and-last pairs, joined where no trading day lies between them."""
        sessions = self.session_days
        skipped = np.searchsorted(sessions, numbers[1:]) > np.searchsorted(sessions, numbers[:-1], "right")
        firsts = np.append(numbers[:1], numbers[1:][skipped])
        lasts = np.append(numbers[:-1][skipped], numbers[-1:])
        return [(day_from_number(a), day_from_number(b)) for a, b in zip(firsts, lasts, strict=True)]

    def day_spans(self, numbers: Ints) -> Spans:
        return tuple(self.span_of(*run) for run in self.day_runs(numbers))

    def expected_hours(self, feed: Traded) -> Hours:
        return self.whole_sessions if feed.daily or getattr(feed, "closing_ticks", False) else self.hours


def feed_calendar(feed: Traded) -> Calendar:
    """The calendar over the feed's whole span. The ends are rounded outwards, so that feeds share one."""
    last_year = max(feed.end or datetime.now(UTC).date(), feed.start).year + 1
    first = date(feed.start.year // 5 * 5 - 1, 12, 1)
    return load_calendar(feed.calendar, feed.closed, first, date(last_year, 1, 31), feed.calendar_definition)


@lru_cache(maxsize=64)
def load_calendar(
    name: str, closed: tuple[str, ...], first_day: date, last_day: date, definition: Definition | None = None
) -> Calendar:
    schedule = schedule_of(name, first_day, last_day, definition).without_pauses(closed)
    midnights = _midnights(schedule.zone)
    edges, usual = midnights.copy(), schedule.usual
    np.minimum.at(edges, usual.days - _FIRST_DAY, usual.opens)
    # A session that runs past midnight keeps its tail.
    np.maximum.at(edges, usual.days - _FIRST_DAY + 1, usual.closes)
    # Where Monday opens on Friday evening, Saturday and Sunday have no time of their own.
    edges = np.minimum.accumulate(edges[::-1])[::-1].copy()
    days, opens, closes = schedule.sessions
    known = schedule.known_from, schedule.known_until, schedule.holidays_until
    return Calendar(name, schedule.zone, Hours(opens, closes), days, midnights, edges, *known)


@lru_cache(maxsize=16)
def _midnights(zone: str) -> Ints:
    return np.maximum.accumulate(to_utc(np.arange(_FIRST_DAY, _LAST_DAY + 1) * DAY, zone))


def first_difference(before: Calendar, after: Calendar, span: Span) -> date | None:
    """The first day of `span` that has moved, or that has hours which `before` took to be closed."""
    if (span := span.within(before.known)).empty:
        return None
    first, last = before.days_of(span)
    days = np.arange(day_number(first), day_number(last) + 1)
    moved = days[(before.day_starts(days) != after.day_starts(days))][:1].tolist()
    opened = subtract(clip(after.hours.spans, span), before.hours.spans)[:1]
    return min([*map(day_from_number, moved), *(after.day_of(hours.start) for hours in opened)], default=None)
