"""Trading days and trading hours. Days tile time with no holes; hours say when data is expected."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from resources.calendars.names import ALWAYS_OPEN, FOREX, pause_minutes
from resources.core.intervals import DayRange, Span, Spans, subtract, union
from resources.core.times import DAY, HOUR, MINUTE, day_from_number, day_number

Ints: TypeAlias = NDArray[np.int64]

# Every calendar can name the day of any instant between these, wherever its holidays end.
_FIRST_DAY, _LAST_DAY = day_number(date(1799, 12, 1)), day_number(date(2201, 2, 1))


class Traded(Protocol):
    """What a calendar needs to know of a feed."""

    calendar: str
    closed: tuple[str, ...]
    start: date
    end: date | None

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

    def trim(self, span: Span) -> Span | None:
        """`span` less the closed time at both of its ends; None if all of it is closed."""
        opens, closes = self._lists
        first, last = bisect_right(closes, span.start), bisect_left(opens, span.end) - 1
        return None if first > last or span.empty else span.within(Span(opens[first], closes[last]))

    def contain(self, times: Ints) -> NDArray[np.bool_]:
        return np.searchsorted(self.opens, times, "right") > np.searchsorted(self.closes, times, "right")

    def next_open(self, times: Ints) -> Ints:
        """Each time, moved past any closed time that it lies in. The last close stays where it is."""
        upcoming = np.append(self.opens, np.iinfo(np.int64).min)
        return np.maximum(times, upcoming[np.searchsorted(self.closes, times, "right")])


@dataclass(frozen=True, eq=False)
class Calendar:
    """A day runs from midnight in the calendar's zone, or from an open on the evening before."""

    name: str
    zone: str
    hours: Hours
    stretch_days: Ints  # the day number of each stretch of `hours`
    midnights: Ints  # of every day from _FIRST_DAY on
    edges: Ints  # the start of each of those days
    known_from: date  # the days that the holiday data reaches, among those asked for
    known_until: date

    def day_numbers(self, times: Ints) -> Ints:
        return np.searchsorted(self.edges, times, "right") - 1 + _FIRST_DAY

    def day_starts(self, numbers: Ints) -> Ints:
        return self.edges[np.clip(numbers - _FIRST_DAY, 0, len(self.edges) - 1)]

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
        firsts, lasts = (
            np.append(numbers[:1], numbers[1:][skipped]),
            np.append(numbers[:-1][skipped], numbers[-1:]),
        )
        return [(day_from_number(a), day_from_number(b)) for a, b in zip(firsts, lasts, strict=True)]

    def day_spans(self, numbers: Ints) -> Spans:
        return tuple(self.span_of(*run) for run in self.day_runs(numbers))

    def expected_hours(self, feed: Traded) -> Hours:
        return self.whole_sessions if feed.daily else self.hours


def feed_calendar(feed: Traded) -> Calendar:
    """The calendar over the feed's whole span. The ends are rounded outwards, so that feeds share one."""
    last_year = max(feed.end or datetime.now(UTC).date(), feed.start).year + 1
    first = date(feed.start.year // 5 * 5 - 1, 12, 1)
    return load_calendar(feed.calendar, feed.closed, first, date(last_year, 1, 31))


@lru_cache(maxsize=64)
def load_calendar(name: str, closed: tuple[str, ...], first_day: date, last_day: date) -> Calendar:
    all_days = np.arange(_FIRST_DAY, _LAST_DAY + 1)
    days = np.arange(day_number(first_day), day_number(last_day) + 1)
    if name == ALWAYS_OPEN:
        zone, opens, closes = "UTC", days * DAY, (days + 1) * DAY
    elif name == FOREX:
        zone, days = "America/New_York", days[(days + 3) % 7 < 5]
        opens, closes = to_utc(days * DAY - 7 * HOUR, zone), to_utc(days * DAY + 17 * HOUR, zone)
    else:
        zone, first_day, last_day, days, opens, closes = _exchange_hours(name, first_day, last_day)
    midnights = np.maximum.accumulate(to_utc(all_days * DAY, zone))
    edges = midnights.copy()
    np.minimum.at(edges, days - _FIRST_DAY, opens)
    np.maximum.at(edges, days - _FIRST_DAY + 1, closes)  # a session that runs past midnight keeps its tail
    if closed and len(days):
        days, opens, closes = _without_pauses(days, opens, closes, closed, zone)
    return Calendar(name, zone, Hours(opens, closes), days, midnights, edges, first_day, last_day)


def to_utc(wall: Ints, zone: str, *, summer: bool = True, skipped: str = "shift_forward") -> Ints:
    """Wall-clock times as instants. By default a repeated time is its first, and a skipped one the next."""
    if zone == "UTC":
        return wall
    import pandas as pd

    naive: Any = pd.DatetimeIndex(wall.view("datetime64[ns]"))
    return naive.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent=skipped).asi8


def _exchange_hours(name: str, first: date, last: date) -> tuple[str, date, date, Ints, Ints, Ints]:
    from exchange_calendars import get_calendar

    try:
        exchange = get_calendar(name, start=first.isoformat(), end=last.isoformat())
    except ValueError:  # beyond its holiday data; building it over its default years shows the bounds
        exchange = get_calendar(name)
        first = max(first, earliest.date()) if (earliest := exchange.bound_min()) else first
        last = min(last, latest.date()) if (latest := exchange.bound_max()) else last
        if first + timedelta(days=14) > last:
            nothing = np.empty(0, np.int64)
            return str(exchange.tz), first, last, nothing, nothing, nothing
        exchange = get_calendar(name, start=first.isoformat(), end=last.isoformat())
    schedule = exchange.schedule
    opens, pauses, resumes, closes = (
        schedule[column].to_numpy("datetime64[ns]").astype(np.int64)
        for column in ("open", "break_start", "break_end", "close")
    )
    days = schedule.index.to_numpy("datetime64[D]").astype(np.int64)
    lunch = (opens < pauses) & (resumes < closes)  # NaT is the smallest integer
    all_opens = np.concatenate([opens, resumes[lunch]])
    all_closes = np.concatenate([np.where(lunch, pauses, closes), closes[lunch]])
    order = np.argsort(all_opens)
    days = np.concatenate([days, days[lunch]])
    return str(exchange.tz), first, last, days[order], all_opens[order], all_closes[order]


def _without_pauses(
    days: Ints, opens: Ints, closes: Ints, closed: tuple[str, ...], zone: str
) -> tuple[Ints, Ints, Ints]:
    dates = np.arange(days[0] - 2, days[-1] + 2) * DAY
    pauses: Spans = ()
    for start, end in map(pause_minutes, closed):
        starts, ends = (
            to_utc(dates + at * MINUTE, zone) for at in (start, end if end > start else end + 1440)
        )
        pauses = union(pauses, map(Span, starts.tolist(), ends.tolist()))
    left = np.array(subtract(map(Span, opens.tolist(), closes.tolist()), pauses), np.int64).reshape(-1, 2)
    return days[np.searchsorted(opens, left[:, 0], "right") - 1], left[:, 0].copy(), left[:, 1].copy()
