"""Where a calendar cuts bars."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.core.times import DAY, FOREVER
from resources.records.trading_days import integers
from resources.settings.model import Feed

_SATURDAY, _SUNDAY, _MONDAY = 2, 3, 4  # day 0 was a Thursday


class Stretches(NamedTuple):
    """For each of some times, the stretch of trading or of closed time that holds it, within its day."""

    starts: Ints
    ends: Ints
    origins: Ints  # what bars count from


class Period(NamedTuple):
    months: int  # or 0 for a week


@lru_cache(maxsize=16)
def bells(calendar: Calendar) -> Ints:
    """When trading stops within a day, for lunch or for the night."""
    closes = calendar.hours.closes
    ends_its_day = calendar.day_starts(calendar.day_numbers(closes)) == closes
    return closes[~calendar.hours.contain(closes) & ~ends_its_day]


def on_the_bell(calendar: Calendar, times: Any) -> Any:
    """A tick at such a time is the session's last, as its auction is, and ends the bar before it."""
    return np.append(bells(calendar), FOREVER + 1)[bells(calendar).searchsorted(times)] == times


def stretches_of(calendar: Calendar, times: Ints) -> Stretches:
    """Bars count from each open and each close, but before the day's first open they count back from it."""
    opens, closes = (
        np.r_[-FOREVER, edges, FOREVER] for edges in (calendar.hours.opens, calendar.hours.closes)
    )
    last, days = opens.searchsorted(times, "right") - 1, calendar.day_numbers(times)
    trading, dawn, dusk = times < closes[last], calendar.day_starts(days), calendar.day_starts(days + 1)
    starts = np.where(trading, opens[last], np.maximum(closes[last], dawn))
    ends = np.where(trading, closes[last], np.minimum(opens[last + 1], dusk))
    before_the_open = ~trading & (starts == dawn) & (ends < dusk)
    return Stretches(starts, ends, np.where(before_the_open, ends, starts))


def bar_bounds(calendar: Calendar, step: int, times: Ints, *, regular: bool) -> tuple[Ints, Ints]:
    """The open and the close of the bar that holds each time."""
    if step == DAY:
        days = calendar.day_numbers(times)
        closes = calendar.day_closes(days) if regular else calendar.day_starts(days + 1)
        return calendar.day_starts(days), closes
    starts, ends, origins = stretches_of(calendar, times)
    opens = times - (times - origins) % step
    return np.maximum(opens, starts), np.minimum(opens + step, ends)


def period_days(calendar: Calendar, period: Period, days: Ints) -> tuple[Ints, Ints]:
    """The number of the first day of the week or months that hold each day, and of the next such first."""
    if not period.months:
        firsts = days - (days - _first_weekday(calendar)) % 7
        return firsts, firsts + 7
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64) // period.months * period.months
    firsts, ends = np.stack([months, months + period.months]).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return firsts, ends


def _first_weekday(calendar: Calendar) -> int:
    """Monday, but Sunday where the market trades then and rests on Saturday, as in Riyadh."""
    sessions = np.bincount(calendar.session_days % 7, minlength=7)
    return _SUNDAY if sessions[_SUNDAY] > sessions[_SATURDAY] + sessions.sum() / 20 else _MONDAY


def trading_times(feed: Feed, calendar: Calendar, records: pa.Table) -> Ints:
    """Each record's time, within the hours where it belongs to them.

    That moves a tick on the bell, and a bar that opens before the market and reaches into its hours.
    """
    times = integers(records[feed.kind.time_field])
    if not feed.on_grid:
        return times - on_the_bell(calendar, times)
    opened = calendar.hours.next_open(times)
    return np.where(opened < integers(records["close_time"]), opened, times)
