"""The stretches of days that the view `dwd.coverage` spreads into rows."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from psycopg.types.json import Jsonb

from resources.core.intervals import DayRange, DayRanges
from resources.postgres.locks import Connection
from resources.postgres.statements import day_ranges


class Stretch(NamedTuple):
    symbol: str
    days: DayRange
    complete: bool
    reason: str | None
    closed_days_too: bool = False  # a record on a closed day can be in doubt


def write_day_coverage(
    connection: Connection,
    feed: str,
    as_of: datetime,
    facts: list[str],
    trading: DayRanges,
    stretches: Iterable[Stretch],
) -> None:
    """What was read at a later commit stays."""
    rows = [each._asdict() | {"days": f"[{each.days.first},{each.days.last}]"} for each in stretches]
    connection.execute(
        """INSERT INTO marketdata.day_coverage AS old VALUES (%s, %s, %s, %s, %s)
        ON CONFLICT (feed) DO UPDATE SET (as_of, facts, trading_days, stretches)
            = (excluded.as_of, excluded.facts, excluded.trading_days, excluded.stretches)
        WHERE old.as_of <= excluded.as_of""",
        [feed, as_of, facts, day_ranges((days.first, days.last) for days in trading), Jsonb(rows)],
    )
