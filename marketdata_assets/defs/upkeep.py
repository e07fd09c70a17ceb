"""The schedule that keeps Dagster's history and the caches bounded over years."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import dagster as dg

from resources.core.times import SECOND
from resources.dagster.internals.event_log import (
    delete_check_results,
    latest_materializations,
    latest_results,
)
from resources.dagster.names import NO_PREFIX, Names
from resources.dagster.resource import ProjectResource, in_process_job
from resources.dagster.runs import UPKEEP_JOB, is_ours
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.lake import tidy_lake
from resources.store.scheduler_state import read_project_id

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


def delete_old_runs(
    instance: dg.DagsterInstance,
    connection: Connection,
    settings: Settings,
    most: int,
    names: Names = NO_PREFIX,
) -> int:
    """Ours that are older than `keep_runs`, but for those that hold some day's latest result."""
    before = datetime.now(UTC) - timedelta(seconds=settings.storage.keep_runs // SECOND)
    assets, project = names.keys(settings), read_project_id(connection)
    old = instance.get_run_ids(dg.RunsFilter(statuses=_FINISHED, created_before=before))
    needed = {run_id for asset in assets for run_id in _runs_shown(instance, asset)} if old else set()
    runs = (instance.get_run_by_id(run_id) for run_id in reversed(old) if run_id not in needed)
    ours = list(islice((run.run_id for run in runs if run and is_ours(run, project, settings, names)), most))
    delete_check_results(instance, assets, ours, before)
    for run_id in ours:
        instance.delete_run(run_id)
    return len(ours)


def _runs_shown(instance: dg.DagsterInstance, asset: dg.AssetKey) -> Iterator[str]:
    """Those that hold the latest materialization of the asset, or a day's, or a latest result."""
    if latest := instance.get_latest_materialization_event(asset):
        yield latest.run_id
    yield from (target.run_id for target, _ in latest_materializations(instance, asset).values())
    yield from (run_id for _, _, run_id, *_ in latest_results(instance, asset))


def clear_scratch(home: Path, older_than: float) -> None:
    """Caches that are no longer used, and whatever a killed run left behind."""
    for path in (home / "scratch").glob("*/*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= older_than:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def clear_tick_logs(home: Path) -> None:
    """Every tick leaves a file, and most say nothing. The others stay as long as their ticks."""
    for path in (home / "logs" / "ticks").glob("*/*/*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= (30 * 24 * 3600 if path.stat().st_size else 600):
                path.unlink()


@dg.op
def delete_old_runs_and_caches(context: dg.OpExecutionContext, marketdata: ProjectResource) -> None:
    with marketdata.step(context) as connection:
        clear_scratch(marketdata.settings.home, older_than=24 * 3600)
        clear_tick_logs(marketdata.settings.home)
        deleted = delete_old_runs(context.instance, connection, marketdata.settings, 10_000, marketdata.names)
        tidy_lake(connection, marketdata.settings)
    context.log.info(f"Deleted {deleted} old runs.")


@dg.graph(name=UPKEEP_JOB)
def upkeep() -> None:
    """Deletes old runs, keeping each day's latest result, clears unused caches, and sweeps the lake."""
    delete_old_runs_and_caches()


def build_upkeep_schedule(marketdata: ProjectResource) -> dg.ScheduleDefinition:
    job, running = in_process_job(upkeep, marketdata), dg.DefaultScheduleStatus.RUNNING
    # An instance may still hold the state of a sensor `tidy_up`, beside which no schedule can have that name.
    name = marketdata.names.of("tidy_up_hourly")
    return dg.ScheduleDefinition(name, job=job, cron_schedule="@hourly", default_status=running)
