"""Our runs in a Dagster instance: which are in flight, and which only seem to be because they died."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import dagster as dg

from resources.core.errors import MarketdataError
from resources.core.intervals import DayRange
from resources.core.times import day_number
from resources.dagster.internals import ONE_PARTITION, RANGE_END, RANGE_START
from resources.postgres.locks import Connection, is_locked, lock

Status = dg.DagsterRunStatus
UNFINISHED = [Status.QUEUED, Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
WORK_TAG = "marketdata/work"
_SILENT_IN_A_STEP = 15  # seconds


@dataclass(frozen=True)
class RunInFlight:
    assets: frozenset[dg.AssetKey]  # those that it materializes or checks
    days: DayRange  # empty for a run with no partitions
    work: str  # what a sensor asked it for; empty for a person's run


def assets_of(run: dg.DagsterRun) -> frozenset[dg.AssetKey]:
    return frozenset(
        [*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())]
    )


def runs_in_flight(instance: dg.DagsterInstance) -> list[RunInFlight]:
    flights = []
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        keys = [run.tags.get(tag) or run.tags.get(ONE_PARTITION, "") for tag in (RANGE_START, RANGE_END)]
        try:
            first, last = (day_number(date.fromisoformat(key)) for key in keys)
        except ValueError:
            first, last = 0, -1
        flights.append(RunInFlight(assets_of(run), DayRange(first, last + 1), run.tags.get(WORK_TAG, "")))
    return flights


def mark_alive(connection: Connection, run_id: str) -> None:
    """For as long as this connection is open. PostgreSQL closes it when the process dies, however it dies."""
    lock(connection, "run", run_id, shared=True, until_closed=True)


def is_ours(run: dg.DagsterRun, assets: Collection[dg.AssetKey], jobs: Collection[str]) -> bool:
    touched = assets_of(run)
    return WORK_TAG in run.tags or run.job_name in jobs or bool(touched and touched <= set(assets))


def fail_dead_runs(
    instance: dg.DagsterInstance,
    connection: Connection,
    assets: Collection[dg.AssetKey],
    jobs: Collection[str],
    silent_between_steps: float,
) -> list[str]:
    """After a crash Dagster leaves a run started for ever, and it would hold up its days' repair."""
    failed = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED[1:])):
        run = record.dagster_run
        if not is_ours(run, assets, jobs):
            continue
        newest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        silence = time.time() - (newest[0].timestamp if newest else record.create_timestamp.timestamp())
        if silence < _SILENT_IN_A_STEP:
            continue
        if is_locked(connection, "run", run.run_id):
            continue
        in_step = any(
            step.start_time and not step.end_time for step in instance.get_run_step_stats(run.run_id)
        )
        if in_step or silence > silent_between_steps:
            instance.report_run_failed(
                run, "Its process died. Whatever it had not committed will be asked for again."
            )
            failed.append(run.run_id)
    return failed


@contextmanager
def reported_plainly() -> Iterator[None]:
    """One of our errors fails the step with its own message at the top."""
    try:
        yield
    except MarketdataError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
