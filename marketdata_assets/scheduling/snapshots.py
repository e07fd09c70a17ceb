"""Reading what the planner decides from. Nothing here writes, and no file is opened."""

from collections.abc import Iterator

from dwd_assets.instruments import DIM_INSTRUMENT, instruments_are_behind
from dwd_assets.mappings import FACTS
from dwd_assets.sources import feeds_of, is_enabled, watched_feeds, without_refused
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.scheduling.planner import FeedSnapshot, TableSnapshot
from resources.core.intervals import Span, clip
from resources.core.times import to_ns
from resources.dagster.partitions import days_per_run, partition_days
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.backlog import read_backlog
from resources.store.feeds import is_registered, meaning_problem
from resources.store.scheduler_state import FAILING_DAYS


def read_feed(connection: Connection, settings: Settings, feed: Feed, now: int | None = None) -> FeedSnapshot:
    return FeedSnapshot(
        read_feed_state(connection, settings, feed, now),
        partition_days(settings, [feed]),
        days_per_run([feed]),
        {int(day): verdict for day, verdict in FAILING_DAYS.read(connection, feed.name).items()},
        settings_changed=not is_registered(connection, feed),
        settings_refused=bool(meaning_problem(connection, feed)),
    )


def read_tables(connection: Connection, settings: Settings) -> Iterator[TableSnapshot]:
    settings = without_refused(connection, settings)
    if is_enabled(settings, DIM_INSTRUMENT) and instruments_are_behind(connection):
        yield TableSnapshot(f"dwd/{DIM_INSTRUMENT}")
    for fact in FACTS:
        if not is_enabled(settings, fact) or not (feeds := feeds_of(settings, fact)):
            continue
        backlogs = {}
        for feed in watched_feeds(settings, fact):
            if backlog := read_backlog(connection, fact, feed, settings.dwd.overlap_seconds):
                window = Span(to_ns(backlog.window.start), to_ns(backlog.window.end))
                backlogs[f"ods/{feed}"] = clip(backlog.days, partition_days(settings, feeds)), window
        if backlogs:
            yield TableSnapshot(f"dwd/{fact}", backlogs, days_per_run(feeds))
