"""Turning each table's backlog into runs, for the sensor and for `sync`."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import dagster as dg

from dwd_assets.defs.assets import op_name
from dwd_assets.instruments import DIM_INSTRUMENT, instruments_are_behind
from dwd_assets.mappings import FACTS
from dwd_assets.sources import feeds_of, is_enabled, watched_feeds, without_refused
from resources.core.intervals import (
    DayRange,
    DayRanges,
    batched,
    clip,
    subtract,
    union,
)
from resources.dagster import partitions
from resources.dagster.partitions import dwd_key, ods_key
from resources.dagster.runs import WORK_TAG, runs_in_flight
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import DWD_TABLES, Settings
from resources.store.backlog import Window, read_backlog
from resources.store.ledger import now_ns
from resources.store.scheduler_state import may_launch, note_launch

_MOST_RANGES = 8


def merge_requests(
    connection: Connection, settings: Settings, tables: Collection[str], loading: Mapping[str, DayRanges]
) -> list[dg.RunRequest]:
    """Newest days first. `loading` gives each feed's days that can wait because a run is still at them."""
    settings = without_refused(connection, settings)
    windows: dict[DayRange, dict[str, Window]] = defaultdict(dict)
    for fact in FACTS:
        if fact not in tables or not is_enabled(settings, fact) or not (feeds := feeds_of(settings, fact)):
            continue
        waiting: DayRanges = ()
        window: Window | None = None
        for feed in watched_feeds(settings, fact):
            if backlog := read_backlog(connection, fact, feed, settings.dwd.overlap_seconds):
                ready = subtract(backlog.days, loading.get(feed, ()))
                if ready := clip(
                    ready, partitions.partition_numbers(partitions.partitions_over(settings, feeds))
                ):
                    waiting, window = union(waiting, ready), backlog.window.hull(window or backlog.window)
        for span in batched(waiting, partitions.days_per_run(feeds), _MOST_RANGES):
            assert window
            windows[span][fact] = window
    requests = [
        dg.RunRequest(
            asset_selection=[dwd_key(fact) for fact in facts],
            run_config={
                "ops": {op_name(fact): {"config": _config(window)} for fact, window in facts.items()}
            },
            tags=partitions.range_tags(span) | {WORK_TAG: "merge"},
        )
        for span, facts in sorted(windows.items(), reverse=True)
    ]
    if (
        DIM_INSTRUMENT in tables
        and is_enabled(settings, DIM_INSTRUMENT)
        and instruments_are_behind(connection)
    ):
        requests.insert(0, dg.RunRequest(asset_selection=[dwd_key(DIM_INSTRUMENT)], tags={WORK_TAG: "merge"}))
    return requests


def _config(window: Window) -> dict[str, str]:
    return {"start": window.start.isoformat(), "end": window.end.isoformat()}


def build_dwd_sensor(
    settings: Settings, database: Database, assets: list[dg.AssetsDefinition]
) -> dg.SensorDefinition:
    @dg.sensor(
        asset_selection=assets,
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Merges into each DWD table the loads committed since its last good merge.",
    )
    def merge_dwd(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        flights, now = runs_in_flight(context.instance), now_ns()
        busy = {key for flight in flights for key in flight.assets}
        loading = {
            name: union(f.days for f in flights if ods_key(name) in f.assets) for name in settings.feeds
        }
        with database.connect() as connection:
            free = [
                table
                for table in DWD_TABLES
                if dwd_key(table) not in busy
                and may_launch(connection, f"dwd/{table}", now, settings.backfill)
            ]
            requests = merge_requests(connection, settings, free, loading)[:_MOST_RANGES]
            for key in {key for request in requests for key in request.asset_selection or ()}:
                note_launch(connection, key.to_user_string(), now)
        return (
            dg.SensorResult(requests)
            if requests
            else dg.SensorResult(skip_reason="No load waits to be merged.")
        )

    return merge_dwd
