"""What a plan is asked to hold."""

import re
from datetime import date, timedelta
from enum import StrEnum
from typing import Final

from replay.history.arguments import (
    Clock,
    Moment,
    Names,
    read_as_of,
    read_clock,
    read_length,
    read_moment,
    read_names,
    read_symbols,
)
from resources.core.errors import UsageError
from resources.core.times import DAY, HOUR, MINUTE, SECOND, format_time

MAX_RECORDS = 50_000_000
PLAN_ID = re.compile(r"[0-9a-f]{32}")
PLAN_NAME = re.compile(rf"(?!{PLAN_ID.pattern}$)[a-z0-9][a-z0-9._-]{{0,62}}")


class Timeline(StrEnum):
    FINAL = "final"  # each bar once, at its close, in its latest revision
    OBSERVED = "observed"  # each revision, when it became known


class PlanQuery:
    """The order of feeds and symbols means nothing. A date as `as_of` is its midnight in UTC."""

    def __init__(
        self,
        feeds: Names,
        start: Moment,
        end: Moment,
        symbols: Names | None,
        timeline: str,
        as_of: Moment | None,
        max_records: int,
        allow_gaps: bool,
        clock: str = Clock.ARRIVAL,
        name: str | None = None,
        universe: str | None = None,
        members_only: bool = True,
        listing_events: bool = False,
        warmup: str | timedelta | None = None,
    ) -> None:
        if not (names := read_names(feeds)):
            raise UsageError("A plan needs at least one feed.")
        if str(timeline).lower() not in tuple(Timeline):
            raise UsageError(f"{timeline!r} is not a timeline. Use {' or '.join(Timeline)}.")
        if not isinstance(max_records, int) or not 1 <= max_records <= 10**15:
            raise UsageError(f"max_records is {max_records!r}. Give a whole number from 1 to 10^15.")
        if name is not None and not PLAN_NAME.fullmatch(str(name).lower()):
            raise UsageError(
                f"{name!r} cannot name a plan. Use up to 63 ASCII letters, digits, ., _ and -, like q1-2024."
            )
        if listing_events and str(timeline).lower() != Timeline.FINAL:
            raise UsageError("listing_events go by the market's time, so they need the timeline final.")
        self.members_only: Final = bool(members_only) or universe is None
        self.listing_events: Final = bool(listing_events)
        self.feeds: Final = names
        self.start: Final = read_moment(start)
        self.end: Final = read_moment(end)
        self.symbols: Final = read_symbols(symbols)
        self.timeline: Final = Timeline(timeline.lower())
        self.as_of: Final = read_as_of(as_of)
        self.max_records: Final = max_records
        self.allow_gaps: Final = allow_gaps
        self.clock: Final = read_clock(clock)
        self.universe: Final = universe
        self.name: Final = None if name is None else str(name).lower()
        self.warmup: Final = 0 if warmup is None else read_length("warmup", warmup)


def format_length(ns: int) -> str:
    units = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 10**6, "ns": 1}
    return next(f"{ns // length}{unit}" for unit, length in units.items() if not ns % length)


def format_moment(moment: date | int) -> str:
    return moment.isoformat() if isinstance(moment, date) else format_time(moment)
