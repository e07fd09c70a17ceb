"""Run requests for a feed's days, as the sensors and `sync` both make them."""

import dagster as dg

from marketdata_assets.freshness.asking import Patience
from marketdata_assets.wiring.assets import PATIENCE_TAG
from marketdata_assets.wiring.checks import COMPLETENESS, FRESHNESS, check_key
from resources.intervals import Span, Spans, batched, clip
from resources.orchestration import days
from resources.orchestration.internals import PRIORITY
from resources.orchestration.runs import WORK_TAG
from resources.settings.model import Feed, Settings

FEED_TAG, LOAD_TAG = "marketdata/feed", "marketdata/load"
REFRESH, REPAIR, SURVEY, CHECK = "refresh", "repair", "survey", "check"
_MOST_RANGES = 12


def feed_days(settings: Settings, feed: Feed) -> Span:
    return days.partition_numbers(days.partitions_over(settings, [feed]))


def ranges(settings: Settings, feed: Feed, wanted: Spans) -> list[Span]:
    """The days as ranges of a size for one run, oldest first."""
    return batched(clip(wanted, feed_days(settings, feed)), days.days_per_run([feed]), _MOST_RANGES)


def load_request(feed: Feed, span: Span, work: str, patience: Patience | None, **tags: str) -> dg.RunRequest:
    ours = {WORK_TAG: work, FEED_TAG: feed.name, LOAD_TAG: "true", PRIORITY: "1" if work == REFRESH else "0"}
    ours |= {PATIENCE_TAG: patience.value} if patience else {}
    ours |= {f"marketdata/{name}": value for name, value in tags.items()}
    return dg.RunRequest(asset_selection=[days.ods_key(feed.name)], tags=days.range_tags(span) | ours)


def check_request(feed: Feed, span: Span | None) -> dg.RunRequest:
    """For some days' completeness; with none, for a survey of the source and the feed's freshness."""
    return dg.RunRequest(
        asset_selection=[],
        asset_check_keys=[check_key(feed.name, COMPLETENESS if span else FRESHNESS)],
        tags={WORK_TAG: CHECK if span else SURVEY, FEED_TAG: feed.name}
        | (days.range_tags(span) if span else {}),
    )
