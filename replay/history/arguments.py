"""Bounds and names as callers give them, each read into one form."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import TypeAlias, TypedDict

from resources.core.errors import UsageError
from resources.core.times import DAY, FOREVER, day_number, format_time, parse_duration, parse_moment, to_ns

# A date or a time, as text or as a value. An integer is nanoseconds since 1970.
Moment: TypeAlias = str | date | datetime | int
Names: TypeAlias = str | Iterable[str]


class Options(TypedDict, total=False):
    """The keywords of `frame` and `arrow`, in the store and in a plan."""

    symbols: Names | None
    as_of: Moment | None
    revisions: bool
    timeframe: str | None
    bar_by: str | None
    bar_size: int | float | str | Decimal | None
    quotes: str | None
    clock: str | None
    every: str | timedelta | None
    depth: int | None
    session: str
    adjust: str | None
    adjusted_to: Moment | None
    reinvest: str | None
    universe: str | None
    members_only: bool
    rank: int | None


class Clock(StrEnum):
    """What times a tick that has both the venue's time and that of its arrival."""

    ARRIVAL = "arrival"  # the later of the two
    EXCHANGE = "exchange"


def read_clock(clock: str) -> Clock:
    if str(clock).lower() not in tuple(Clock):
        raise UsageError(f"{clock!r} is not a clock. Use {' or '.join(Clock)}.")
    return Clock(clock.lower())


def read_moment(moment: Moment) -> date | int:
    if isinstance(moment, int) and not isinstance(moment, bool) and abs(moment) < FOREVER:
        return parse_moment(format_time(moment))
    if isinstance(moment, datetime) and moment.tzinfo is None and moment == moment:  # pandas' NaT is not
        return to_ns(moment)  # which refuses it
    if isinstance(moment, str | date):
        return parse_moment(moment if isinstance(moment, str) else moment.isoformat())
    raise UsageError(
        f"{moment!r} is neither a date nor a time. Write '2024-01-31' or '2024-01-31T14:30:00Z'."
    )


def read_length(name: str, given: str | timedelta) -> int:
    """Of time, in nanoseconds."""
    length = 0
    with suppress(ValueError, OverflowError):
        if isinstance(given, timedelta):
            length = given // timedelta(microseconds=1) * 1000 + getattr(given, "nanoseconds", 0)
        elif found := re.fullmatch(r"(\d{1,18}) ?(ms|us|ns)", str(given).strip().lower()):
            length = int(found[1]) * {"ms": 10**6, "us": 10**3, "ns": 1}[found[2]]
        elif not re.fullmatch(r"\d+M", str(given).strip()):  # which may be months
            length = parse_duration(str(given))
    if not 0 < length <= parse_duration("100y"):
        raise UsageError(f'{name} is {given!r}. Give a length of time, like "100ms", "15m", "2h" or "30d".')
    return length


def read_as_of(moment: Moment | None) -> int | None:
    """A date is its midnight in UTC."""
    known_at = None if moment is None else read_moment(moment)
    return day_number(known_at) * DAY if isinstance(known_at, date) else known_at


def read_names(names: Names) -> tuple[str, ...]:
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in given:
        if not isinstance(name, str):
            raise UsageError(f"{name!r} is not a name. Give it as text, with any leading zeros.")
    return tuple(sorted(set(map(str, given))))


def read_feeds(names: Names) -> tuple[str, ...]:
    if not (given := read_names(names)):
        raise UsageError("The list of feeds is empty. Name one.")
    return given


def read_symbols(symbols: Names | None) -> tuple[str, ...] | None:
    """None stands for all. An empty list, as from a filter that matched nothing, must not."""
    if symbols is None:
        return None
    if not (names := read_names(symbols)):
        raise UsageError("The list of symbols is empty. Name at least one, or leave it out for all.")
    return names
