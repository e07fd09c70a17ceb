"""Which calendar a history follows.

Among dozens of calendars, one has a holiday wherever a day is missing. So a calendar is taken only on
evidence that chance would not give, and the choice otherwise falls on one that expects more.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from marketdata_assets.onboarding.add.survey import SLOT
from resources.calendars.calendar import Calendar, load_calendar
from resources.calendars.names import ALWAYS_OPEN, FOREX
from resources.core.times import DAY, HOUR, MINUTE, day_from_number
from resources.readers.parsing.zones import NEVER, localize

NEW_YORK = "XNYS"
# The endings that vendors give each exchange's symbols. The likeliest exchanges come first.
_EXCHANGES = {
    **{NEW_YORK: "US", "XSHG": "SH SS SZ BJ XSHG XSHE", "XLON": "L UK", "XETR": "DE", "XTKS": "T JP"},
    **{"XHKG": "HK", "XKRX": "KS KQ", "XBOM": "NS BO", "XMOS": "ME", "XPAR": "PA AS BR", "XTSE": "TO"},
    **{"XASX": "AX", "XTAI": "TW TWO", "XSWX": "SW", "BVMF": "SA", "XMIL": "MI", "XMAD": "MC", "XSTO": "ST"},
}
_BY_ENDING = {ending: name for name, endings in _EXCHANGES.items() for ending in endings.split()}
_CRYPTO_LAYOUTS = r"binance|kraken|freqtrade|tardis|coinbase|bitfinex|bitmex|bybit|okx|kucoin"
_HOLIDAYS_AS_EVIDENCE = 5
_FUTURES_PAUSE = ("16:00-17:00",)


@dataclass(frozen=True)
class CalendarFit:
    calendar: str
    why: str
    closed: tuple[str, ...] = ()
    timezone: str | None = None  # for times that carry none


def hinted_calendar(layout: str, symbol: str) -> str | None:
    symbol = symbol.upper()
    if re.match(_CRYPTO_LAYOUTS, layout) or re.search(r"USD[TC]$|^(BTC|ETH|XBT)[-_/]?(USD|EUR)", symbol):
        return ALWAYS_OPEN
    if layout == "nasdaq":
        return NEW_YORK
    return _BY_ENDING.get(symbol.rpartition(".")[2]) if "." in symbol else None


def trades_on_saturdays(times: np.ndarray, step: int | None) -> bool:
    """In more than a few of its weeks, and at an hour when Friday has ended everywhere."""
    days, within = np.divmod(times, DAY)
    saturday = ((days + 3) % 7 == 5) & ((within >= 8 * HOUR) | (step == DAY))
    return len(np.unique(days[saturday])) > len(np.unique((days + 3) // 7)) // 4


def calendar_over(name: str, closed: tuple[str, ...], times: np.ndarray) -> Calendar:
    first, last = day_from_number(times.min() // DAY - 20), day_from_number(times.max() // DAY + 20)
    return load_calendar(name, closed, first, last)


def _has_weekend(times: np.ndarray) -> bool:
    days = np.arange(times[0] // DAY + 1, times[-1] // DAY)
    return bool(((days + 3) % 7 == 5).any())


def fit_days(times: np.ndarray, *, dated: bool) -> CalendarFit:
    """For daily bars with none on Saturdays."""
    if not _has_weekend(times):
        return CalendarFit(ALWAYS_OPEN, "the bars span no weekend, so nothing shows that the market closes")
    # Recent years tell as much as all of them, and their calendars are quick to build.
    times = times[times > times[-1] - 3 * 365 * DAY]
    misfits = {}
    for name in (NEW_YORK, FOREX, *list(_EXCHANGES)[1:]):
        calendar = calendar_over(name, (), times)
        days = np.unique(times // DAY if dated else calendar.day_numbers(times))
        between = np.arange(days[0], days[-1] + 1)
        open_days = np.intersect1d(calendar.session_days, between)
        holidays = np.setdiff1d(between[(between + 3) % 7 < 5], open_days)
        extra, missing = len(np.setdiff1d(days, open_days)), len(np.setdiff1d(open_days, days))
        seen = len(np.setdiff1d(holidays, days))
        evident = seen >= _HOLIDAYS_AS_EVIDENCE and extra * 10 <= seen and missing * 2 <= seen
        if name == FOREX or evident or (name == NEW_YORK and extra * 10 <= seen):
            misfits[name] = extra + missing
            if not misfits[name]:
                break
        if name == FOREX and misfits.get(NEW_YORK, misfits[FOREX]) < _HOLIDAYS_AS_EVIDENCE:
            break  # no other calendar could explain enough more
    name = min(misfits, key=misfits.__getitem__)
    if name == FOREX:
        return CalendarFit(name, "the bars fall on weekdays, and follow no exchange's holidays")
    return CalendarFit(name, "the dates follow its trading days")


def _overlap(calendar: Calendar, times: np.ndarray, size: int) -> tuple[float, float]:
    """The share of open time that has records, and the share of records that are in open time."""
    held = np.unique(times // size)
    whole = calendar.span_of(calendar.day_of(int(times[0])), calendar.day_of(int(times[-1])))
    # A download begins and ends at any hour. With several days, the ends are not held against it.
    start, end = (times[0], times[-1] + 1) if times[-1] - times[0] > 3 * DAY else whole
    every = np.arange(start // size, -(-end // size))
    hours = calendar.hours
    is_open = np.searchsorted(hours.opens, (every + 1) * size) > np.searchsorted(
        hours.closes, every * size, "right"
    )
    both = len(np.intersect1d(every[is_open], held))
    return both / max(1, int(is_open.sum())), both / len(held)


def _in_zone(times: np.ndarray, zone: str | None) -> np.ndarray:
    instants = localize(times, zone or "UTC")[0]
    return instants[instants != NEVER]


def fit_hours(
    times: np.ndarray, step: int | None, names: Iterable[str] | None, *, zoneless: bool
) -> CalendarFit | None:
    """For intraday records with none on Saturdays. None where the market closes but the zone is unclear."""
    closes = _has_weekend(times)
    times = times[times > times[-1] - 120 * DAY]
    size = max(step or 30 * MINUTE, SLOT)
    days = len(np.unique(times // DAY))

    def overlap(
        name: str, zone: str | None, closed: tuple[str, ...] = (), early: int = 0
    ) -> tuple[float, float]:
        calendar = calendar_over(name, closed, times)
        opens = _in_zone(times, zone) - early
        shares = [_overlap(calendar, opens, size)]
        if size == HOUR:  # such bars may count from an open at half past
            shares.append(_overlap(calendar, np.union1d(opens, opens + HOUR // 2), HOUR // 2))
        return max(shares, key=math.prod)

    daily_span = len(np.unique(times % DAY // size)) * size
    utc = "UTC" if zoneless else None
    unknown = CalendarFit(
        ALWAYS_OPEN, "no exchange's hours fit; if the market does close, name its calendar here"
    )
    if daily_span > 20 * HOUR and not names:
        if not closes:
            return CalendarFit(ALWAYS_OPEN, "the records run round the clock")
        covered, inside = overlap(FOREX, utc)
        if covered < 0.8 or inside < (0.995 if zoneless else 0.97):
            return None if zoneless and days > 9 else unknown
        if days >= 5 and size <= HOUR and overlap("CMES", utc, _FUTURES_PAUSE)[1] == 1:
            return CalendarFit(
                "CMES", "the records follow its hours, with the daily pause", _FUTURES_PAUSE, utc
            )
        return CalendarFit(FOREX, "the records run from Sunday evening to Friday evening", timezone=utc)
    if days == 1 and times[-1] - times[0] < 3 * HOUR and not names:
        return CalendarFit(ALWAYS_OPEN, "the records span too little time to show any trading hours")
    if step and step >= 30 * MINUTE and days >= 3 and not names:
        # Stamped at the close, New York's 10:00 to 16:00 reads just like Sydney's day.
        zone = "America/New_York" if zoneless else None
        if math.prod(overlap(NEW_YORK, zone, early=step)) > max(0.95, math.prod(overlap(NEW_YORK, zone))):
            return None if zoneless else CalendarFit(NEW_YORK, "the records follow its trading hours")
    best, best_score, loosely = None, 0.85, None
    for name in names or _EXCHANGES:
        for zone in (calendar_over(name, (), times).zone, "UTC") if zoneless else (None,):
            covered, inside = overlap(name, zone)
            fit = CalendarFit(name, "the records follow its trading hours", timezone=zone)
            if zoneless and not names and name != NEW_YORK and covered < 0.95:
                continue  # a near miss may be another market in another zone, as Chicago's clock is of Seoul
            # One day's hours could be chance, unless they are exactly the likeliest exchange's.
            if covered * inside > best_score and (days >= 3 or names or (name == NEW_YORK and inside == 1)):
                best, best_score = fit, covered * inside + 0.01
            if name == NEW_YORK and days >= 3 and (covered > 0.9 or inside > 0.98):
                loosely = fit  # with extended hours, or thinly traded
        if best_score > 0.98 or days < 3 or (loosely and daily_span > 12 * HOUR):
            break
    if best or not zoneless:
        return best or loosely or unknown
    return None if loosely or names or (closes and days >= 5) else unknown
