"""Run requests for a feed's days, as the sensors and `sync` both make them."""

import dagster as dg

from marketdata_assets.defs.assets import RETRY_MODE_TAG
from marketdata_assets.defs.checks import COMPLETENESS, FRESHNESS, check_key
from marketdata_assets.scheduling.work import RetryMode
from resources.core.intervals import DayRange, DayRanges, batched, clip
from resources.dagster import partitions
from resources.dagster.internals import PRIORITY
from resources.dagster.runs import WORK_TAG
from resources.settings.model import Feed, Settings

FEED_TAG, LOAD_TAG = "marketdata/feed", "marketdata/load"
REFRESH, REPAIR, SURVEY, CHECK = "refresh", "repair", "survey", "check"
_MOST_RANGES = 12


def feed_days(settings: Settings, feed: Feed) -> DayRange:
    return partitions.partition_numbers(partitions.partitions_over(settings, [feed]))


def ranges(settings: Settings, feed: Feed, wanted: DayRanges) -> list[DayRange]:
    """The days as ranges of a size for one run, oldest first."""
    return batched(clip(wanted, feed_days(settings, feed)), partitions.days_per_run([feed]), _MOST_RANGES)


def load_request(
    feed: Feed, span: DayRange, work: str, retry_mode: RetryMode | None, **tags: str
) -> dg.RunRequest:
    ours = {WORK_TAG: work, FEED_TAG: feed.name, LOAD_TAG: "true", PRIORITY: "1" if work == REFRESH else "0"}
    ours |= {RETRY_MODE_TAG: retry_mode.value} if retry_mode else {}
    ours |= {f"marketdata/{name}": value for name, value in tags.items()}
    return dg.RunRequest(
        asset_selection=[partitions.ods_key(feed.name)], tags=partitions.range_tags(span) | ours
    )


def check_request(feed: Feed, span: DayRange | None) -> dg.RunRequest:
    """For some days' completeness; with none, for a survey of the source and the feed's freshness."""
    return dg.RunRequest(
        asset_selection=[],
        asset_check_keys=[check_key(feed.name, COMPLETENESS if span else FRESHNESS)],
        tags={WORK_TAG: CHECK if span else SURVEY, FEED_TAG: feed.name}
        | (partitions.range_tags(span) if span else {}),
    )
