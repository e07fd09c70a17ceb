"""The names of calendars and the spelling of their hours, apart so that settings load quickly."""

import re
import warnings
from collections.abc import Iterable
from itertools import pairwise

from resources.core.errors import suggestion

ALWAYS_OPEN = "24/7"
FOREX = "FX"
# No library has it, so `add` writes a table of this name.
CHINA_FUTURES = "china_futures"
# From pandas_market_calendars. Its others repeat those of exchange_calendars.
CME_PRODUCTS = (
    *("CME Globex Equity", "CME_Equity", "CMEGlobex_FX", "CMEGlobex_EnergyAndMetals"),
    *("CME Globex Fixed Income", "CME_Bond", "CME Globex Crypto"),
    *("CME_Agriculture", "CMEGlobex_Grains", "CMEGlobex_Livestock"),
)
CME_SETTLEMENTS = "CME_TradeDate"  # without the holidays' short sessions, which have no daily bar
BY_PRODUCT = (
    *CME_PRODUCTS,
    CME_SETTLEMENTS,
    *("CBOE_Index_Options", "CBOE_Equity_Options", "EUREX_Bond", "SIFMA_US", "SIFMA_UK", "SIFMA_JP"),
)
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY_MINUTES = 1440


def calendar_name(given: str) -> str:
    """The one name of the calendar that `given` means: NYSE and xnys are both XNYS."""
    if name := _among(given, (ALWAYS_OPEN, FOREX, *BY_PRODUCT)):
        return name
    import exchange_calendars

    codes = exchange_calendars.get_calendar_names()
    if name := _among(given, codes):
        return exchange_calendars.resolve_alias(name)
    import pandas_market_calendars as products

    if alias := _among(given, products.get_calendar_names()):
        with warnings.catch_warnings(action="ignore"):
            names = {type(products.get_calendar(name)): name for name in BY_PRODUCT}
            if name := names.get(type(products.get_calendar(alias))):
                return name
    raise ValueError(
        f'{given!r} is not "24/7", "FX", an exchange code such as "XNYS", or a table [calendars.NAME].'
        + suggestion(given, [*codes, *BY_PRODUCT])
    )


def _among(given: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if name.casefold() == given.casefold()), None)


def _minutes(text: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"(\d\d?):([0-5]\d)\s*[-–]\s*(\d\d?):([0-5]\d)", text)
    start, end = (int(found[at]) * 60 + int(found[at + 1]) if found else 0 for at in (1, 3))
    return (start, end) if found and max(start, end) <= _DAY_MINUTES else None


def pause_minutes(text: str) -> tuple[int, int]:
    """`"16:00-17:00"` as minutes after midnight. A pause may run past midnight."""
    if not (pause := _minutes(text)) or (pause[0] - pause[1]) % _DAY_MINUTES == 0:
        raise ValueError(f'{text!r} is not a daily pause. Write it like "16:00-17:00".')
    return pause


def clock_range(start: int, end: int) -> str:
    return "-".join(f"{minute // 60:02d}:{minute % 60:02d}" for minute in (start, end))


def weekly_sessions(sessions: Iterable[str]) -> list[list[tuple[int, int]]]:
    """For each weekday from Monday, its sessions as minutes from its midnight.

    A day's sessions are listed in order, so those before a step back of the clock are on the evening before.
    """
    week: list[list[tuple[int, int]]] = [[] for _ in WEEKDAYS]
    for text in reversed(list(sessions)):
        weekdays, start, end = _session(text)
        for day in weekdays:
            later = week[day][0][0] if week[day] else _DAY_MINUTES
            until = later - (later - end) % _DAY_MINUTES
            week[day].insert(0, (until - ((end - start) % _DAY_MINUTES or _DAY_MINUTES), until))
    bounds = [at + day * _DAY_MINUTES for day in range(8) for session in week[day % 7] for at in session]
    too_long = any(day and day[-1][1] - day[0][0] > _DAY_MINUTES for day in week)
    if too_long or any(earlier > later for earlier, later in pairwise(bounds)):
        raise ValueError("some sessions overlap. List each day's in the order in which they are held.")
    return week


def _session(text: str) -> tuple[set[int], int, int]:
    name = f"(?:{'|'.join(WEEKDAYS)})[a-z]*"
    found = re.fullmatch(rf"((?:{name}(?:[-–]{name})?[, ]+)*)(.*)", text, re.IGNORECASE | re.DOTALL)
    if not found or not (hours := _minutes(found[2])):
        raise ValueError(f'{text!r} is not a session. Write it like "09:30-16:00" or "Sun-Thu 10:00-17:15".')
    weekdays: set[int] = set()
    for days in re.findall(r"[^, ]+", found[1] or "Mon-Fri"):
        first, *last = (WEEKDAYS.index(word[:3].title()) for word in re.split("[-–]", days))
        weekdays |= {(first + ahead) % 7 for ahead in range((last[0] - first) % 7 + 1 if last else 1)}
    return weekdays, *hours
