"""The names of calendars and the spelling of daily pauses, apart so that settings load quickly."""

import re

from resources.core.errors import suggestion

ALWAYS_OPEN = "24/7"
FOREX = "FX"


def calendar_name(given: str) -> str:
    """The one name of the calendar that `given` means: NYSE and xnys are both XNYS."""
    if given.upper() in (ALWAYS_OPEN, FOREX):
        return given.upper()
    import exchange_calendars

    known = {name.casefold(): name for name in exchange_calendars.get_calendar_names()}
    if given.casefold() not in known:
        raise ValueError(
            f'{given!r} is not "24/7", "FX" or an exchange code such as "XNYS".'
            + suggestion(given, known.values())
        )
    return exchange_calendars.resolve_alias(known[given.casefold()])


def pause_minutes(text: str) -> tuple[int, int]:
    """`"16:00-17:00"` as minutes after midnight. A pause may run past midnight."""
    match = re.fullmatch(r"(\d\d?):([0-5]\d)\s*[-–]\s*(\d\d?):([0-5]\d)", text)
    start, end = (int(match[at]) * 60 + int(match[at + 1]) if match else 0 for at in (1, 3))
    if start % 1440 == end % 1440 or max(start, end) > 1440:
        raise ValueError(f'{text!r} is not a daily pause. Write it like "16:00-17:00".')
    return start, end
