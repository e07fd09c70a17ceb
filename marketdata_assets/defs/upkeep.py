"""Keeping the Dagster instance fit for years: no dead run in the way, and a history that stays bounded."""

import os
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from resources.core.times import SECOND
from resources.dagster.internals import forget_run, forget_runless_results, latest_result_runs
from resources.dagster.partitions import dwd_key, ods_key
from resources.dagster.runs import fail_dead_runs, is_ours
from resources.postgres.locks import Connection
from resources.settings.model import DWD_TABLES, Settings

BROKER_VARIABLE = "MARKETDATA_BROKER_URL"
_OUR_JOBS = ("replay_plan",)
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_SECONDS_PER_TICK = 20


def _our_assets(settings: Settings) -> set[dg.AssetKey]:
    return {*map(ods_key, settings.feeds), *map(dwd_key, DWD_TABLES)}


def clear_dead_runs(instance: dg.DagsterInstance, connection: Connection, settings: Settings) -> None:
    between_steps = 3600 if os.environ.get(BROKER_VARIABLE) else 60  # a step may wait long for a free worker
    fail_dead_runs(instance, connection, _our_assets(settings), _OUR_JOBS, between_steps)


def forget_old_runs(instance: dg.DagsterInstance, settings: Settings) -> int:
    """Delete our runs older than `keep_runs`, but for those that hold some day's latest result."""
    before = datetime.now(UTC) - timedelta(seconds=settings.storage.keep_runs // SECOND)
    old = dg.RunsFilter(statuses=_FINISHED, created_before=before)
    forget_runless_results(instance, _our_assets(settings), before)
    if not instance.get_run_ids(old, limit=1):
        return 0
    assets, deadline, deleted = _our_assets(settings), time.monotonic() + _SECONDS_PER_TICK, 0
    needed = latest_result_runs(instance, assets)
    for run_id in reversed(instance.get_run_ids(old)):
        if time.monotonic() > deadline:
            break
        if (
            run_id not in needed
            and (run := instance.get_run_by_id(run_id))
            and is_ours(run, assets, _OUR_JOBS)
        ):
            forget_run(instance, run_id)
            deleted += 1
    return deleted


def clear_scratch(home: Path, older_than: float) -> None:
    """Caches that are no longer used, and whatever a killed run left behind."""
    for path in (home / "scratch").glob("*/*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= older_than:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def build_upkeep_sensor(settings: Settings) -> dg.SensorDefinition:
    @dg.sensor(
        minimum_interval_seconds=900,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Deletes old runs, keeping each day's latest result, and clears unused caches.",
    )
    def tidy_up(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        clear_scratch(settings.home, older_than=24 * 3600)
        return dg.SkipReason(f"Deleted {forget_old_runs(context.instance, settings)} old runs.")

    return tidy_up
