"""Feeds as Dagster sees them: their asset keys, their day partitions, and runs over ranges of days."""

from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, timedelta

import dagster as dg

from resources.calendars.names import ALWAYS_OPEN
from resources.core.intervals import DayRange
from resources.core.times import HOUR, MINUTE
from resources.dagster.internals import RANGE_END, RANGE_START, accepting_previews
from resources.settings.model import Feed, Settings


def ods_key(feed: str) -> dg.AssetKey:
    return dg.AssetKey(["ods", feed])


def dwd_key(table: str) -> dg.AssetKey:
    return dg.AssetKey(["dwd", table])


def partitions_over(settings: Settings, feeds: Collection[Feed]) -> dg.DailyPartitionsDefinition:
    """Plain UTC days, as labels. Where some exchange's day begins before UTC's, tomorrow exists too."""
    ends = [feed.end for feed in feeds if feed.end]
    end = max(ends) if len(ends) == len(feeds) else None
    ahead = 1 + any(
        feed.calendar != ALWAYS_OPEN and not _is_past(feed.end) for feed in settings.feeds.values()
    )
    return dg.DailyPartitionsDefinition(
        start_date=min(feed.start for feed in feeds).isoformat(),
        end_date=(end + timedelta(days=1)).isoformat() if end else None,
        end_offset=0 if _is_past(end) else ahead,
    )


def _is_past(day: date | None) -> bool:
    return day is not None and day < datetime.now(UTC).date()


def partition_numbers(days: dg.DailyPartitionsDefinition) -> DayRange:
    first, last = days.get_first_partition_key(), days.get_last_partition_key()
    if first is None or last is None:
        return DayRange(0, 0)
    return DayRange.of(date.fromisoformat(first), date.fromisoformat(last))


def days_per_run(feeds: Collection[Feed]) -> int:
    """So that a run is neither mostly overhead nor so long that it holds up the others."""
    step = min(feed.step for feed in feeds)
    return 3660 if step >= HOUR else 366 if step >= MINUTE else 31


def backfill_policy(feeds: Collection[Feed]) -> dg.BackfillPolicy:
    with accepting_previews():
        return dg.BackfillPolicy.multi_run(days_per_run(feeds))


def range_tags(days: DayRange) -> dict[str, str]:
    return {
        RANGE_START: days.first.isoformat(),
        RANGE_END: days.last.isoformat(),
    }


def run_days(context: dg.AssetExecutionContext) -> tuple[date, date] | None:
    """The first and last day. "Execute all" on the Checks tab starts a run that has none."""
    if not (context.has_partition_key or context.has_partition_key_range):
        return None
    keys = context.partition_key_range
    return date.fromisoformat(keys.start), date.fromisoformat(keys.end)


def each_day(first: date, last: date) -> Iterator[date]:
    return (first + timedelta(days=offset) for offset in range((last - first).days + 1))


def first_and_last(days: dg.DailyPartitionsDefinition) -> tuple[date, date]:
    numbers = partition_numbers(days)
    return numbers.first, numbers.last


def single_run() -> dg.BackfillPolicy:
    with accepting_previews():
        return dg.BackfillPolicy.single_run()
