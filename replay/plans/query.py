"""What a plan is asked to hold."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from replay.history.arguments import Moment, Names, read_moment, read_names, read_symbols
from resources.core.errors import UsageError
from resources.core.times import DAY, day_number, format_time

MAX_RECORDS = 50_000_000


class Timeline(StrEnum):
    FINAL = "final"  # each bar once, at its close, in its latest revision
    OBSERVED = "observed"  # each revision, when it became known


@dataclass(frozen=True)
class PlanQuery:
    feeds: tuple[str, ...]
    start: date | int
    end: date | int
    symbols: tuple[str, ...] | None
    timeline: Timeline
    as_of: int | None
    max_records: int
    allow_gaps: bool

    @classmethod
    def read(
        cls,
        feeds: Names,
        start: Moment,
        end: Moment,
        *,
        symbols: Names | None = None,
        timeline: str = Timeline.FINAL,
        as_of: Moment | None = None,
        max_records: int = MAX_RECORDS,
        allow_gaps: bool = False,
    ) -> "PlanQuery":
        """The order of feeds and symbols means nothing. A date as `as_of` is its midnight in UTC."""
        if not (names := read_names(feeds)):
            raise UsageError("A plan needs at least one feed.")
        if str(timeline).lower() not in tuple(Timeline):
            raise UsageError(f"{timeline!r} is not a timeline. Use {' or '.join(Timeline)}.")
        if not isinstance(max_records, int) or not 1 <= max_records <= 10**15:
            raise UsageError(f"max_records is {max_records!r}. Give a whole number from 1 to 10^15.")
        known_at = None if as_of is None else read_moment(as_of)
        return cls(
            names,
            read_moment(start),
            read_moment(end),
            read_symbols(symbols),
            Timeline(timeline.lower()),
            day_number(known_at) * DAY if isinstance(known_at, date) else known_at,
            max_records,
            allow_gaps,
        )


def spelled(moment: date | int) -> str:
    return moment.isoformat() if isinstance(moment, date) else format_time(moment)
