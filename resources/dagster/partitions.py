"""Feeds as Dagster sees them: their day partitions, and runs over ranges of days."""

from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, timedelta

import dagster as dg

from resources.calendars.names import ALWAYS_OPEN
from resources.core.intervals import DayRange
from resources.core.times import DAY, HOUR, MINUTE
from resources.settings.model import Feed, Settings


def partitions_over(settings: Settings, feeds: Collection[Feed]) -> dg.DailyPartitionsDefinition:
    """Plain UTC days, as labels. Where some exchange's day begins before UTC's, tomorrow exists too."""
    ends = [feed.end for feed in feeds if feed.end]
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


def partition_days(settings: Settings, feeds: Collection[Feed]) -> DayRange:
    days = partitions_over(settings, feeds)
    first, last = days.get_first_partition_key(), days.get_last_partition_key()
    if first is None or last is None:
        return DayRange(0, 0)
    return DayRange.of(date.fromisoformat(first), date.fromisoformat(last))


def days_per_run(feeds: Collection[Feed]) -> int:
    """So that a run is neither mostly overhead nor so long that it holds up the others."""
    step = min(DAY if feed.daily else feed.step for feed in feeds)
    return 3660 if step >= HOUR else 366 if step >= MINUTE else 31


def run_days(context: dg.AssetExecutionContext, settings: Settings, feeds: Collection[Feed]) -> DayRange:
    """All of them for a run that names none, as "Execute all" on the Checks tab starts."""
    if not (context.has_partition_key or context.has_partition_key_range):
        return partition_days(settings, feeds)
    return DayRange.of(*map(date.fromisoformat, context.partition_key_range))


def each_day(first: date, last: date) -> Iterator[date]:
    return (first + timedelta(days=offset) for offset in range((last - first).days + 1))
