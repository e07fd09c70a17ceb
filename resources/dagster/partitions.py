"""Feeds as Dagster sees them: their day partitions, and runs over ranges of days."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from types import MappingProxyType

import dagster as dg

from resources.calendars.names import ALWAYS_OPEN
from resources.core.intervals import DayRange
from resources.core.times import DAY, HOUR, MINUTE
from resources.dagster.internals import ONE_PARTITION, RANGE_END, RANGE_START
from resources.dagster.runs import HURRIED_TAG
from resources.settings.model import Feed, Settings

MOST_DAYS = 3660  # of one run
NO_ENDS: Mapping[str, date] = MappingProxyType({})


def partitions_over(
    settings: Settings, feeds: Collection[Feed], data_ends: Mapping[str, date] = NO_ENDS
) -> dg.DailyPartitionsDefinition:
    """Plain UTC days, as labels. Where some exchange's day begins before UTC's, tomorrow exists too.

    `data_ends` has the last days of feeds with `end = "data"`, where the definitions follow those.
    """
    ends = list(filter(None, (feed.end or data_ends.get(feed.name) for feed in feeds)))
    end = max(ends) if len(ends) == len(feeds) else None
    ahead = max((_days_ahead(feed) for feed in settings.feeds.values() if not _is_past(feed.end)), default=0)
    return dg.DailyPartitionsDefinition(
        start_date=min(feed.start for feed in feeds).isoformat(),
        end_date=(end + timedelta(days=1)).isoformat() if end else None,
        end_offset=0 if _is_past(end) else 1 + ahead,
    )


def _days_ahead(feed: Feed) -> int:
    if feed.calendar_definition and feed.calendar_definition.opens_on_the_trading_day_before:
        return 4  # Monday begins on Friday evening, or on Thursday's where the weekend is longer
    return 0 if feed.calendar == ALWAYS_OPEN else 1


def _is_past(day: date | None) -> bool:
    return day is not None and day < datetime.now(UTC).date()


def days_of(days: dg.PartitionsDefinition) -> DayRange:
    first, last = days.get_first_partition_key(), days.get_last_partition_key()
    if first is None or last is None:
        return DayRange(0, 0)
    return DayRange.of(date.fromisoformat(first), date.fromisoformat(last))


def days_per_run(feeds: Collection[Feed], *, alone: bool = False) -> int:
    """So that a run is neither mostly overhead nor, unless it is `alone`, so long that it holds up others."""
    if alone and all(feed.daily for feed in feeds):
        return 10 * MOST_DAYS
    step = min(
        DAY if feed.daily else feed.period or (HOUR if feed.kind.spec.cadence else 0) for feed in feeds
    )
    return MOST_DAYS if step >= HOUR else 366 if step >= MINUTE else 31


def tagged_days(run: dg.DagsterRun) -> DayRange | None:
    one = run.tags.get(ONE_PARTITION, "")
    ends = run.tags.get(HURRIED_TAG, "").split() or [
        run.tags.get(tag, one) for tag in (RANGE_START, RANGE_END)
    ]
    with suppress(ValueError):
        return DayRange.of(*map(date.fromisoformat, ends))
    return None


def run_days(context: dg.AssetExecutionContext, partitions: dg.PartitionsDefinition) -> DayRange:
    """All of them for a run that names none, as "Execute all" on the Checks tab starts."""
    if days := tagged_days(context.run):
        return days
    if context.has_partition_key or context.has_partition_key_range:
        return DayRange.of(*map(date.fromisoformat, context.partition_key_range))
    return days_of(partitions)
