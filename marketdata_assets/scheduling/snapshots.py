"""Reading what the planner decides from. Nothing here writes, and no file is opened."""

from collections.abc import Iterator, Mapping
from datetime import date

from dwd_assets.instruments import DIM_INSTRUMENT, instruments_are_behind
from dwd_assets.mappings import FACTS
from dwd_assets.sources import feeds_of, is_enabled, upstream_feeds, without_refused
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.scheduling.planner import FeedSnapshot, TableSnapshot
from resources.core.intervals import Span, clip
from resources.core.times import DAY, SECOND, to_ns
from resources.dagster.partitions import NO_ENDS, days_of, days_per_run, partitions_over
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.backlog import Backlog, read_backlog
from resources.store.feeds import is_registered, meaning_problem
from resources.store.ledger import now_ns


def read_feed(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    now: int | None = None,
    data_ends: Mapping[str, date] = NO_ENDS,
) -> FeedSnapshot:
    return FeedSnapshot(
        read_feed_state(connection, settings, feed, now),
        days_of(partitions_over(settings, [feed], data_ends)),
        days_per_run([feed]),
        settings_changed=not is_registered(connection, feed),
        settings_refused=bool(meaning_problem(connection, feed)),
    )


def read_tables(
    connection: Connection,
    settings: Settings,
    data_ends: Mapping[str, date] = NO_ENDS,
    *,
    alone: bool = False,
) -> Iterator[TableSnapshot]:
    sound = without_refused(connection, settings)
    if instruments_are_behind(connection):
        yield TableSnapshot(f"dwd/{DIM_INSTRUMENT}", obstacle=_left_out(settings, DIM_INSTRUMENT))
    for name in FACTS:
        if not (feeds := feeds_of(settings, name)):
            continue
        days, backlogs = days_of(partitions_over(settings, feeds, data_ends)), {}
        for feed in upstream_feeds(sound, name):
            backlog = read_backlog(connection, name, feed, settings.dwd.overlap_seconds)
            if not backlog or (not alone and _is_too_soon(settings, settings.feeds[feed], backlog)):
                continue
            if waiting := clip(backlog.days, days):
                backlogs[f"ods/{feed}"] = (
                    waiting,
                    Span(to_ns(backlog.window.start), to_ns(backlog.window.end)),
                )
        if backlogs:
            longest = days_per_run(feeds, alone=alone)
            # A few actions a year cost less to go over again than a run for each.
            bridged = longest if feeds[0].kind.spec.files.covers_quiet_days else days_per_run(feeds) // 100
            yield TableSnapshot(f"dwd/{name}", backlogs, longest, _left_out(settings, name), bridged)


def _is_too_soon(settings: Settings, feed: Feed, backlog: Backlog) -> bool:
    """A live feed commits every second, and is merged once in each `refresh`."""
    oldest, now = to_ns(backlog.window.start) + settings.dwd.overlap_seconds * SECOND, now_ns()
    return feed.live and oldest > now - feed.refresh and backlog.days[0].start >= now // DAY - 1


def _left_out(settings: Settings, table: str) -> str | None:
    return (
        None
        if is_enabled(settings, table)
        else f"dwd/{table} has loads to merge, but only_tables leaves it out."
    )
