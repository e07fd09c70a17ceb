"""Instants and durations as integer nanoseconds (UTC, since 1970), and their spellings."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, SupportsInt, cast

from resources.core.errors import UsageError

if TYPE_CHECKING:
    from pandas import Timestamp

MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Beyond any market's history, and within 64 bits with room for sums.
FOREVER = 8_000_000_000 * SECOND

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"y": 365 * DAY, "w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}


def to_ns(moment: datetime) -> int:
    """An aware datetime or pandas Timestamp, with every digit that it holds."""
    if moment.utcoffset() is None:
        raise UsageError(f"The time {moment} has no zone. Give it one, such as tzinfo=datetime.UTC.")
    seconds = (moment.astimezone(UTC).replace(microsecond=0) - EPOCH) // timedelta(seconds=1)
    return seconds * SECOND + moment.microsecond * MICROSECOND + getattr(moment, "nanosecond", 0)


def to_datetime(ns: int) -> datetime:
    """Cut to microseconds, which is all that a datetime holds."""
    return EPOCH + timedelta(microseconds=ns // MICROSECOND)


def timestamp(ns: int) -> "Timestamp":
    """A datetime that keeps its nanoseconds. pandas is imported late, since most commands need none."""
    import pandas

    moment: Any = pandas.Timestamp(ns, tz=UTC)
    return moment


def time_property(field: str) -> "Timestamp":
    """For a record's class: a field of nanoseconds, given on request as a Timestamp."""
    return cast("Timestamp", property(lambda record: timestamp(getattr(record, field))))


def optional_time_property(field: str) -> "Timestamp | None":
    def read(record: object) -> "Timestamp | None":
        return None if (ns := getattr(record, field)) is None else timestamp(ns)

    return cast("Timestamp | None", property(read))


def day_number(day: date) -> int:
    """Days since 1970-01-01, as Arrow's date32 counts them."""
    return day.toordinal() - EPOCH.toordinal()


def day_from_number(number: SupportsInt) -> date:
    return date.fromordinal(int(number) + EPOCH.toordinal())


def format_time(ns: int) -> str:
    """ISO 8601 with `Z`, and 0, 3, 6 or 9 decimals: the fewest that hold every digit."""
    fraction = f".{ns % SECOND:09d}"
    while fraction.endswith("000"):
        fraction = fraction[:-3]
    return f"{to_datetime(ns):%Y-%m-%dT%H:%M:%S}{fraction.removesuffix('.')}Z"


def parse_moment(text: str) -> date | int:
    """A date, or a time as nanoseconds. A time with no zone is UTC."""
    text = text.strip()
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise UsageError(
            f"{text!r} is neither a date nor a time. Write 2024-01-31 or 2024-01-31T14:30:00Z."
        ) from None
    if not 1800 <= moment.year <= 2200:
        raise UsageError(f"{text!r} is outside the years 1800 to 2200.")
    if len(text) <= len("2024-01-31"):
        return moment.date()
    below_micro = re.search(r"[.,]\d{6}(\d{1,3})", text)
    extra = int(below_micro[1].ljust(3, "0")) if below_micro else 0
    return to_ns(moment if moment.tzinfo else moment.replace(tzinfo=UTC)) + extra


def parse_time(text: str) -> int:
    """As `parse_moment`, with a date standing for its midnight in UTC."""
    moment = parse_moment(text)
    return moment if isinstance(moment, int) else day_number(moment) * DAY


@cache
def parse_duration(text: str) -> int:
    """`90s`, `15m`, `1h30m`, `2d`, `1w` or `1y`."""
    compact = text.replace(" ", "").lower().replace("min", "m")
    if not re.fullmatch(r"(\d+[ywdhms])+", compact):
        raise ValueError(f'{text!r} is not a duration. Write it like "90s", "15m", "2h" or "30d".')
    total = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", compact))
    if total > 100 * _UNITS["y"]:
        raise ValueError(f"{text!r} is more than the limit of 100 years.")
    return total


def format_duration(ns: int) -> str:
    """The two largest units, for people: `3d 4h`."""
    parts = []
    for unit in "dhms":
        count, ns = divmod(ns, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"
