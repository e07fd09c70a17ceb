"""The sessions of a calendar over some days: from a library, from weekly hours, or from both."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from resources.calendars.names import ALWAYS_OPEN, BY_PRODUCT, FOREX, pause_minutes, weekly_sessions
from resources.calendars.zones import Ints, to_utc, to_wall
from resources.core.intervals import Span, subtract, union
from resources.core.times import DAY, HOUR, MINUTE, day_number

Week = Sequence[Sequence[tuple[int, int]]]  # as `weekly_sessions` gives it


class Definition(Protocol):
    """A `[calendars.NAME]` table. With no sessions, it adds to the library's calendar of that name."""

    timezone: str | None
    sessions: tuple[str, ...]
    holidays: tuple[date | str, ...]
    early_closes: tuple[datetime, ...]
    until: date | None

    @property
    def opens_on_the_trading_day_before(self) -> bool: ...


class Sessions(NamedTuple):
    """Stretches of trading in order, each with the number of the day that it belongs to."""

    days: Ints
    opens: Ints
    closes: Ints

    def where(self, wanted: np.ndarray) -> "Sessions":
        return Sessions(*(column[wanted] for column in self))

    def then(self, later: "Sessions") -> "Sessions":
        return Sessions(*map(np.concatenate, zip(self, later, strict=True)))

    def without(self, starts: Ints, ends: Ints) -> "Sessions":
        closed = union(map(Span, starts.tolist(), ends.tolist()))
        left = subtract(map(Span, self.opens.tolist(), self.closes.tolist()), closed)
        opens, closes = np.array(left, np.int64).reshape(-1, 2).T.copy()
        return Sessions(self.days[np.searchsorted(self.opens, opens, "right") - 1], opens, closes)


@dataclass(frozen=True, eq=False)
class Schedule:
    zone: str
    known_from: date  # the days asked for, less any before its holiday data begins
    known_until: date
    sessions: Sessions
    # These set where each day begins, so that a holiday or a pause that is added moves no record's day.
    usual: Sessions
    holidays_until: date = date.max  # later days have the usual hours of their weekday

    def without_pauses(self, closed: Sequence[str]) -> "Schedule":
        sessions = self.sessions
        dates = _days(self.known_from - timedelta(days=7), self.known_until + timedelta(days=2)) * DAY
        for start, end in map(pause_minutes, closed):
            minutes = start, end if end > start else end + 1440
            sessions = sessions.without(*(to_utc(dates + at * MINUTE, self.zone) for at in minutes))
        return replace(self, sessions=sessions)


def weekday_of(days: Ints) -> Ints:
    """Monday is 0."""
    return (days + 3) % 7


@lru_cache(maxsize=256)
def schedule_of(name: str, first: date, last: date, definition: Definition | None = None) -> Schedule:
    if definition:
        return _defined(name, first, last, definition)
    if name == ALWAYS_OPEN:
        days = _days(first, last)
        sessions = Sessions(days, days * DAY, (days + 1) * DAY)
        return Schedule("UTC", first, last, sessions, sessions)
    if name == FOREX:
        return _forex(first, last)
    return _by_product(name, first, last) if name in BY_PRODUCT else _exchange(name, first, last)


def _days(first: date, last: date) -> Ints:
    return np.arange(day_number(first), day_number(last) + 1)


def _forex(first: date, last: date) -> Schedule:
    """Brokers shut for Christmas and New Year, and each opens again at an hour of its own that evening."""
    zone = "America/New_York"
    usual = _weekly(weekly_sessions(["17:00-17:00"]), zone, _days(first, last))
    years = range(first.year - 1, last.year + 2)
    feasts = np.array([day_number(date(year, *day)) for year in years for day in ((1, 1), (12, 25))]) * DAY
    sessions = usual.without(to_utc(feasts - 7 * HOUR, zone), to_utc(feasts + DAY, zone))
    return Schedule(zone, first, last, sessions, usual)


def _exchange(name: str, first: date, last: date) -> Schedule:
    from exchange_calendars import get_calendar

    try:
        exchange = get_calendar(name, start=first.isoformat(), end=last.isoformat())
    except ValueError:  # beyond its holiday data; building it over its default years shows the bounds
        exchange = get_calendar(name)
    else:
        return _from_table(str(exchange.tz), first, last, exchange.schedule)
    first = max(first, earliest.date()) if (earliest := exchange.bound_min()) else first
    if (latest := exchange.bound_max()) and latest.date() < last:
        return _carried_on(name, first, latest.date(), last)
    if first + timedelta(days=14) > last:
        return _from_table(str(exchange.tz), first, last, exchange.schedule[:0])
    return _exchange(name, first, last)


def _carried_on(name: str, first: date, end: date, last: date) -> Schedule:
    """Past the `end` of the library's data, each weekday keeps the hours that it mostly had just before."""
    recent = end - timedelta(weeks=12)
    library = _exchange(name, min(first, recent), end)
    days, *bounds = library.sessions.where(library.sessions.days >= day_number(recent))
    minutes = np.stack([(to_wall(times, library.zone) - days * DAY) // MINUTE for times in bounds], axis=1)
    week = []
    for weekday in range(7):
        dates = np.unique(days[weekday_of(days) == weekday])
        hours = Counter(tuple(map(tuple, minutes[days == day].tolist())) for day in dates)
        week.append(hours.most_common(1)[0][0] if len(dates) > 6 else ())
    sessions = library.sessions.then(_weekly(week, library.zone, _days(end + timedelta(days=1), last)))
    sessions = sessions.where(sessions.days >= day_number(first))
    return Schedule(library.zone, first, last, sessions, sessions, end)


def _by_product(name: str, first: date, last: date) -> Schedule:
    from pandas_market_calendars import get_calendar

    with warnings.catch_warnings(action="ignore"):  # of pauses that are no longer held
        product = get_calendar(name)
        table = product.schedule(first, last).rename(columns=lambda column: column.removeprefix("market_"))
    return _from_table(str(product.tz), first, last, table)


def _from_table(zone: str, first: date, last: date, table: Any) -> Schedule:
    opens, pauses, resumes, closes = (
        table.get(column, table["open"]).to_numpy("datetime64[ns]").astype(np.int64)
        for column in ("open", "break_start", "break_end", "close")
    )
    days = table.index.to_numpy("datetime64[D]").astype(np.int64)
    lunch = (opens < pauses) & (pauses < resumes) & (resumes < closes)  # NaT is the smallest integer
    mornings = Sessions(days, opens, np.where(lunch, pauses, closes))
    sessions = mornings.then(Sessions(days, resumes, closes).where(lunch))
    sessions = sessions.where(np.argsort(sessions.opens))
    return Schedule(zone, first, last, sessions, sessions)


def _weekly(week: Week, zone: str, days: Ints, *, trading_day_before: bool = False) -> Sessions:
    parts = [np.empty((3, 0), np.int64)]
    for weekday, hours in enumerate(week):
        dates = days[weekday_of(days) == weekday]
        for start, end in hours:
            held = dates - _days_back(week, weekday) + 1 if trading_day_before and start < 0 else dates
            parts.append(np.stack([dates, held * DAY + start * MINUTE, held * DAY + end * MINUTE]))
    dates, opens, closes = np.concatenate(parts, axis=1)
    sessions = Sessions(dates, to_utc(opens, zone), to_utc(closes, zone)).where(np.argsort(opens))
    return sessions.where(sessions.opens < sessions.closes)  # the clocks may skip a whole session


def _days_back(week: Week, weekday: int) -> int:
    """To the weekday that has sessions before this one."""
    return next((back for back in range(1, 7) if week[weekday - back]), 7)


def _defined(name: str, first: date, last: date, definition: Definition) -> Schedule:
    others = [schedule_of(other, first, last) for other in definition.holidays if isinstance(other, str)]
    if not definition.sessions:
        others.append(schedule_of(name, first, last))
    # Past a library's data, holidays are known as far as the user vouches for them.
    reach = min((other.holidays_until for other in others), default=definition.until or date.max)
    first = max([first, *(other.known_from for other in others)])
    own = [day_number(day) for day in definition.holidays if isinstance(day, date)]
    holidays = np.concatenate([np.array(own, np.int64), *map(_holidays_of, others)])
    if definition.sessions:
        zone, week = definition.timezone or "UTC", weekly_sessions(definition.sessions)
        night = definition.opens_on_the_trading_day_before
        sessions = usual = _weekly(week, zone, _days(first, last), trading_day_before=night)
        if night:  # none is held on the evening of a holiday
            evenings = to_wall(usual.opens, zone) // DAY
            sessions = usual.where(~np.isin(evenings, holidays))
    else:
        zone, sessions, usual = others[-1].zone, others[-1].sessions, others[-1].usual
    sessions = sessions.where(~np.isin(sessions.days, holidays))
    for close in definition.early_closes:
        day = day_number(close.date())
        [bell] = to_utc(np.array([day * DAY + close.hour * HOUR + close.minute * MINUTE]), zone)
        closes = np.where(sessions.days == day, np.minimum(sessions.closes, bell), sessions.closes)
        sessions = sessions._replace(closes=closes).where(sessions.opens < closes)
    return Schedule(zone, first, last, sessions, usual, max(reach, definition.until or reach))


def _holidays_of(schedule: Schedule) -> Ints:
    days, sessions = _days(schedule.known_from, schedule.known_until), schedule.sessions.days
    return days[np.isin(weekday_of(days), weekday_of(sessions)) & ~np.isin(days, sessions)]
