"""Metadata and a check result for each day of a range run, and other uses of private or preview Dagster APIs.

This module and `storage` hold all of them. tests/test_dagster_internals.py says when an upgrade breaks one.
"""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.execution.context.metadata_logging import AssetMetadataHandle, OutputMetadataAccumulator
from dagster._core.execution.retries import RetryMode
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, SqlEventLogStorageTable

RANGE_START, RANGE_END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
ONE_PARTITION, PRIORITY = "dagster/partition", "dagster/priority"
NO_CONSOLE_LOG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def accepting_previews() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        warnings.simplefilter("ignore", dg.BetaWarning)
        yield


def daily_check(
    name: str, asset: dg.AssetKey, days: dg.PartitionsDefinition, description: str
) -> dg.AssetCheckSpec:
    with accepting_previews():
        return dg.AssetCheckSpec(name, asset=asset, partitions_def=days, description=description)


def describe_days(
    context: dg.AssetExecutionContext, asset: dg.AssetKey, by_day: Mapping[str, Mapping[str, Any]]
) -> None:
    """`context.add_asset_metadata` for each day, which lists and copies all the days on every call."""
    step: Any = context.get_step_execution_context()
    described = {
        AssetMetadataHandle(asset_key=asset, partition_key=day): facts for day, facts in by_day.items()
    }
    step._metadata_accumulator = OutputMetadataAccumulator(
        per_output_metadata={**step._metadata_accumulator.per_output_metadata, **described}
    )


def daily_results(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, results: Mapping[str, dg.AssetCheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """Each is tied to its day's latest materialization, without which the UI shows the day as missing."""
    latest = instance.event_log_storage.get_latest_storage_id_by_partition(
        check.asset_key, dg.DagsterEventType.ASSET_MATERIALIZATION, set(results)
    )
    ids, targets = list(latest.values()), {}
    for at in range(0, len(ids), 1000):
        wanted = dg.AssetRecordsFilter(check.asset_key, storage_ids=ids[at : at + 1000])
        for record in instance.fetch_materializations(wanted, limit=1000).records:
            targets[record.partition_key] = Target(
                storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
            )
    for day, result in results.items():
        yield evaluation(check, result, day, targets.get(day))


def evaluation(
    check: dg.AssetCheckKey, result: dg.AssetCheckResult, day: str | None = None, target: Target | None = None
) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(
        asset_key=check.asset_key,
        check_name=check.name,
        passed=result.passed,
        metadata=result.metadata,
        description=result.description,
        severity=result.severity,
        partition=day,
        target_materialization_data=target,
    )


def execute_request(
    definitions: dg.Definitions, request: dg.RunRequest, instance: dg.DagsterInstance
) -> dg.ExecuteInProcessResult:
    """In this process and with no log on the console, the run that the daemon would make of a request."""
    with accepting_previews():
        job = definitions.resolve_implicit_global_asset_job_def()
        if not request.asset_selection:
            job = job.get_subset(
                asset_selection=set(), asset_check_selection=set(request.asset_check_keys or ())
            )
        return job.execute_in_process(
            run_config={**request.run_config, **NO_CONSOLE_LOG},
            instance=instance,
            tags=request.tags,
            asset_selection=request.asset_selection,
            raise_on_error=False,
        )


def without_retries() -> RetryMode:
    return RetryMode.DISABLED


def latest_result_runs(instance: dg.DagsterInstance, assets: Collection[dg.AssetKey]) -> set[str]:
    """The runs that hold the latest materialization or check result of some day of these assets."""
    events, results = SqlEventLogStorageTable.c, AssetCheckExecutionsTable.c
    keys = [key.to_string() for key in assets]
    materialized = (
        sqlalchemy.select(sqlalchemy.func.max(events.id))
        .where(events.asset_key.in_(keys), events.dagster_event_type == "ASSET_MATERIALIZATION")
        .group_by(events.asset_key, events.partition)
    )
    checked = (
        sqlalchemy.select(sqlalchemy.func.max(results.id))
        .where(results.asset_key.in_(keys), results.execution_status != "PLANNED")
        .group_by(results.asset_key, results.check_name, results.partition)
    )
    runs = sqlalchemy.union(
        sqlalchemy.select(events.run_id).where(events.id.in_(materialized)),
        sqlalchemy.select(results.run_id).where(results.id.in_(checked)),
    )
    storage: Any = instance.event_log_storage
    with storage.index_connection() as connection:
        return set(connection.execute(runs).scalars())


def forget_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """With its check results, which Dagster leaves behind."""
    storage: Any = instance.event_log_storage
    results, run = AssetCheckExecutionsTable.c, instance.get_run_by_id(run_id)
    checks = (run and run.asset_check_selection) or ()
    keys = [
        key.to_string() for key in [*((run and run.asset_selection) or ()), *(c.asset_key for c in checks)]
    ]
    with storage.index_connection() as connection:
        connection.execute(
            AssetCheckExecutionsTable.delete().where(results.asset_key.in_(keys), results.run_id == run_id)
        )
    instance.delete_run(run_id)


def forget_runless_results(
    instance: dg.DagsterInstance, assets: Collection[dg.AssetKey], before: datetime
) -> None:
    """The check results that sensors recorded with no run, but for each check's latest."""
    storage: Any = instance.event_log_storage
    results, events = AssetCheckExecutionsTable.c, SqlEventLogStorageTable.c
    ours = results.asset_key.in_([key.to_string() for key in assets]), results.run_id == ""
    latest = sqlalchemy.select(sqlalchemy.func.max(results.id)).where(*ours).group_by(results.asset_key)
    old = *ours, results.evaluation_event_timestamp < before.replace(tzinfo=None), results.id.not_in(latest)
    with storage.index_connection() as connection:
        stored_as = sqlalchemy.select(results.evaluation_event_storage_id).where(*old)
        connection.execute(SqlEventLogStorageTable.delete().where(events.id.in_(stored_as)))
        connection.execute(AssetCheckExecutionsTable.delete().where(*old))
