"""What happens to the demo's shares, on days counted from the feed's start."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.times import day_from_number, day_number
from resources.settings.model import Feed

_SPLITS = {"SIM-B": (2, 10)}  # the day, and the new shares for each old one
_DIVIDENDS = {"SIM-C": (3, 250)}  # the day, and the cents
_LAST_DAYS = {"SIM-E": 3}


def before_actions(feed: Feed, calendar: Calendar, symbol: str, times: Ints, cents: Ints) -> Ints:
    """The prices as they traded: higher before a split or a dividend."""
    (split, ratio), (ex_day, amount) = _SPLITS.get(symbol, (0, 1)), _DIVIDENDS.get(symbol, (0, 0))
    if (ratio, amount) == (1, 0):
        return cents
    days = calendar.day_numbers(times)
    cents = np.where(days < _session(feed, calendar, ex_day), cents + amount, cents)
    return np.where(days < _session(feed, calendar, split), cents * ratio, cents)


def action_columns(feed: Feed, calendar: Calendar, symbol: str) -> dict[str, list[Any]]:
    rows = [(day, "split", str(ratio), None) for day, ratio in filter(None, [_SPLITS.get(symbol)])]
    rows += [
        (day, "dividend", None, str(Decimal(c) / 100)) for day, c in filter(None, [_DIVIDENDS.get(symbol)])
    ]
    dated = [(day_from_number(_session(feed, calendar, day)), *rest) for day, *rest in rows]
    return {
        name: [row[at] for row in dated] for at, name in enumerate(("ex_date", "action", "ratio", "amount"))
    }


def listed_until(feed: Feed, calendar: Calendar, symbol: str) -> int | None:
    return calendar.span_of(feed.start + timedelta(_LAST_DAYS[symbol])).end if symbol in _LAST_DAYS else None


def _session(feed: Feed, calendar: Calendar, days: int) -> int:
    return int(calendar.session_days[calendar.session_days.searchsorted(day_number(feed.start) + days)])
