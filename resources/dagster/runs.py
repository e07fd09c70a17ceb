"""Which runs in a Dagster instance are this project's, and which of those have died."""

import os
import time

import dagster as dg

from resources.dagster.names import NO_PREFIX, Names
from resources.postgres.locks import Connection, is_locked, lock
from resources.settings.model import Settings
from resources.store.scheduler_state import ensure_project_id, read_project_id

Status = dg.DagsterRunStatus
LAUNCHED = [Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
UNFINISHED_RUNS = [Status.QUEUED, *LAUNCHED]
WORK_TAG, PROJECT_TAG = "marketdata/work", "marketdata/project"
# The first and last day of a run that records only the pressing ones, and so names only one as a partition.
HURRIED_TAG = "marketdata/days"
RECORD_JOB, RECORD_OP = "record_days", "record"
PLAN_JOB, SETTLE_JOB, UPKEEP_JOB = "replay_plan", "settle_gaps", "marketdata_upkeep"
BROKER_VARIABLE = "MARKETDATA_BROKER_URL"
# Seconds with no event and no connection, after which a run is dead.
_SILENT_IN_A_STEP, _SILENT_BETWEEN_STEPS, _SILENT_WITH_WORKERS = 15, 60, 3600


def assets_of(run: dg.DagsterRun) -> set[dg.AssetKey]:
    """Those that it materializes or checks."""
    return {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}


def claim_run(instance: dg.DagsterInstance, connection: Connection, run: dg.DagsterRun) -> None:
    """It is alive while this connection is open, which PostgreSQL closes however the process dies."""
    lock(connection, "run", run.run_id, shared=True, until_closed=True)
    if run.tags.get(PROJECT_TAG) != (project := ensure_project_id(connection)):
        instance.add_run_tags(run.run_id, {PROJECT_TAG: project})


def is_foreign(run: dg.DagsterRun, project: str | None) -> bool:
    """Another project's run may have assets of the same names, and shows its life in another database."""
    return run.tags.get(PROJECT_TAG, project) != project


def is_ours(run: dg.DagsterRun, project: str | None, settings: Settings, names: Names) -> bool:
    """Wholly so: a run that also has assets of a team's own is theirs to look after."""
    if is_foreign(run, project):
        return False
    if run.job_name in map(names.of, (PLAN_JOB, SETTLE_JOB, UPKEEP_JOB, RECORD_JOB)):
        return True
    if WORK_TAG in run.tags:  # its feed may have left the settings
        return all(map(names.owns, assets_of(run)))
    return bool(assets := assets_of(run)) and assets <= names.keys(settings)


def fail_dead_runs(
    instance: dg.DagsterInstance, connection: Connection, settings: Settings, names: Names = NO_PREFIX
) -> None:
    """After a crash Dagster leaves a run started for ever, and it would hold up its days' repair."""
    between_steps = _SILENT_WITH_WORKERS if os.environ.get(BROKER_VARIABLE) else _SILENT_BETWEEN_STEPS
    for record in instance.get_run_records(dg.RunsFilter(statuses=LAUNCHED)):
        run = record.dagster_run
        if not is_ours(run, read_project_id(connection), settings, names):
            continue
        newest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        silence = time.time() - (newest[0].timestamp if newest else record.create_timestamp.timestamp())
        if silence < _SILENT_IN_A_STEP or is_locked(connection, "run", run.run_id):
            continue
        steps = instance.get_run_step_stats(run.run_id)
        if silence > between_steps or any(step.start_time and not step.end_time for step in steps):
            instance.report_run_failed(
                run, "Its process died. Whatever it had not committed will be asked for again."
            )
