"""A `[calendars.NAME]` table: a calendar of one's own, or additions to a library's."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from resources.calendars.names import ALWAYS_OPEN, calendar_name, weekly_sessions
from resources.settings.values import Day, OneOrMany, Section, Word, ZoneName, as_day


def _holiday(value: Any) -> date | str:
    if isinstance(value, str) and not re.match(r"\s*\d\d[\d./-]{4}", value):
        return calendar_name(value.strip())
    return as_day(value)


def _early_close(value: Any) -> datetime:
    found = re.fullmatch(r"(\S+)[ T](\d\d?):(\d\d)(:00)?", str(value).strip())
    if not found:
        raise ValueError(f'{value} is not a day and a time in the calendar\'s zone, like "2027-12-24 13:00".')
    return datetime.fromisoformat(f"{as_day(found[1])}T{found[2]:0>2}:{found[3]}")


def _sessions(sessions: tuple[str, ...]) -> tuple[str, ...]:
    weekly_sessions(sessions)
    return sessions


class CalendarDefinition(Section):
    timezone: ZoneName | None = None
    sessions: Annotated[tuple[str, ...], OneOrMany, Field(max_length=100), AfterValidator(_sessions)] = ()
    evening: Annotated[Literal["day before", "trading day before"], Word] = "day before"
    holidays: Annotated[tuple[Annotated[date | str, BeforeValidator(_holiday)], ...], OneOrMany] = ()
    early_closes: Annotated[tuple[Annotated[datetime, BeforeValidator(_early_close)], ...], OneOrMany] = ()
    until: Day | None = None

    @property
    def opens_on_the_trading_day_before(self) -> bool:
        return self.evening == "trading day before"

    def contradictions(self, name: str) -> Iterator[tuple[str, str]]:
        if name == ALWAYS_OPEN:
            yield "sessions", f'{name} never closes. Under another name, write ["Mon-Sun 00:00-24:00"].'
        elif self.sessions and not self.timezone:
            yield "timezone", "sessions need the zone that their times are in."
        elif not self.sessions and (self.timezone or "evening" in self.model_fields_set):
            yield (
                "sessions",
                f'{name} has its own zone and hours. For others, give sessions = ["09:00-17:00"].',
            )
