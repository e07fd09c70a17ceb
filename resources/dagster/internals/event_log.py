"""Days and results, recorded in Dagster's event log, read from it and deleted, in bulk."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.events import StepMaterializationData
from dagster._core.execution.context.metadata_logging import AssetMetadataHandle, OutputMetadataAccumulator
from dagster._core.storage.event_log import schema
from sqlalchemy import case, func, select

from resources.dagster.internals import DATA_VERSION
from resources.dagster.internals.storage import EventLogStorage

_LOG = schema.SqlEventLogStorageTable
_CHECKS = schema.AssetCheckExecutionsTable
_TAGS = schema.AssetEventTagsTable
_EVENTS, _RESULTS, _Type = _LOG.c, _CHECKS.c, dg.DagsterEventType
_TEXTS = re.compile(r'"(fingerprint|red_days)": ?\{[^{}]*"text": ?"([^"]*)"')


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


def record(instance: dg.DagsterInstance, events: Sequence[tuple[str, Any]]) -> None:
    """Materializations, or results, each with its run's id. Yielded by a step, they take thrice the space."""
    storage: Any = instance.event_log_storage
    results, entries = any(isinstance(event, dg.AssetCheckEvaluation) for _, event in events), []
    for run_id, event in events:
        kind = _Type.ASSET_CHECK_EVALUATION if results else _Type.ASSET_MATERIALIZATION
        data = event if results else StepMaterializationData(event)
        bare = dg.DagsterEvent(kind.value, "", event_specific_data=data)
        entries.append(dg.EventLogEntry(None, 10, "", run_id, time.time(), dagster_event=bare))
    if entries and isinstance(storage, EventLogStorage):
        (storage.store_results if results else storage.store_days)(entries)
    elif results:
        for entry in entries:
            storage.store_event(entry)
    else:
        for at in range(0, len(entries), 500):
            storage.store_event_batch(entries[at : at + 500])


def _execute(instance: dg.DagsterInstance, statement: Any) -> list[Any]:
    storage: Any = instance.event_log_storage
    with storage.index_connection() as connection:
        result = connection.execute(statement)
        return result.fetchall() if result.returns_rows else []


def _events(asset: dg.AssetKey, kind: dg.DagsterEventType) -> Any:
    return (_EVENTS.asset_key == asset.to_string()) & (_EVENTS.dagster_event_type == kind.value)


def latest_materializations(
    instance: dg.DagsterInstance, asset: dg.AssetKey
) -> dict[str, tuple[Target, str]]:
    """By day, each with its data version."""
    storage: Any = instance.event_log_storage
    latest = storage.get_latest_storage_id_by_partition(asset, _Type.ASSET_MATERIALIZATION)
    tagged = (_TAGS.c.asset_key == asset.to_string()) & (_TAGS.c.key == DATA_VERSION)
    versions = dict(_execute(instance, select(_TAGS.c.event_id, _TAGS.c.value).where(tagged)))
    query = select(_EVENTS.partition, _EVENTS.id, _EVENTS.run_id, _EVENTS.timestamp)
    return {
        day: (
            Target(storage_id=id, run_id=run, timestamp=at.replace(tzinfo=UTC).timestamp()),
            versions.get(id, ""),
        )
        for day, id, run, at in _execute(instance, query.where(_events(asset, _Type.ASSET_MATERIALIZATION)))
        if latest.get(day) == id
    }


def _latest_results(assets: Collection[dg.AssetKey]) -> Any:
    done = _RESULTS.asset_key.in_([key.to_string() for key in assets]) & (
        _RESULTS.execution_status != "PLANNED"
    )
    return (
        select(func.max(_RESULTS.id))
        .where(done)
        .group_by(_RESULTS.asset_key, _RESULTS.check_name, _RESULTS.partition)
    )


def latest_results(instance: dg.DagsterInstance, asset: dg.AssetKey) -> list[tuple[Any, ...]]:
    """Oldest first: the check, day, run, whether it passed, its materialization, and two texts by label."""
    event, passed = _RESULTS.evaluation_event, _RESULTS.execution_status == "SUCCEEDED"
    text = case((event.contains('"fingerprint"') | event.contains('"red_days"'), event), else_="")
    columns = _RESULTS.check_name, _RESULTS.partition, _RESULTS.run_id, passed
    query = select(*columns, _RESULTS.materialization_event_storage_id, text).order_by(_RESULTS.id)
    rows = _execute(instance, query.where(_RESULTS.id.in_(_latest_results([asset]))))
    return [(*row, dict(_TEXTS.findall(text))) for *row, text in rows]


def history_size(instance: dg.DagsterInstance, asset: dg.AssetKey) -> list[Any]:
    """It changes with whatever is recorded of the asset, or deleted."""
    sizes = (
        select(func.count(), func.max(c.id)).where(c.asset_key == asset.to_string())
        for c in (_EVENTS, _RESULTS)
    )
    return [_execute(instance, query) for query in sizes]


def _planned(asset: dg.AssetKey, table: Any) -> Any:
    results = (_RESULTS.asset_key == asset.to_string()) & (_RESULTS.execution_status == "PLANNED")
    return results if table is _CHECKS else _events(asset, _Type.ASSET_MATERIALIZATION_PLANNED)


def planning_runs(instance: dg.DagsterInstance, asset: dg.AssetKey) -> set[str]:
    queries = (select(table.c.run_id).distinct().where(_planned(asset, table)) for table in (_LOG, _CHECKS))
    return {run for query in queries for (run,) in _execute(instance, query)}


def forget_plans(
    instance: dg.DagsterInstance, asset: dg.AssetKey, runs: Collection[str], keep: Collection[str] | None
) -> None:
    """Their planned results, and planned materializations on days not in `keep`. None keeps all those.

    They would show as blank rows, which the public API cannot remove.
    """
    _execute(instance, _CHECKS.delete().where(_planned(asset, _CHECKS), _RESULTS.run_id.in_(runs)))
    if keep is not None:
        others = func.coalesce(_EVENTS.partition, "").not_in(keep)
        _execute(instance, _LOG.delete().where(_planned(asset, _LOG), _EVENTS.run_id.in_(runs), others))


def restate_latest(
    instance: dg.DagsterInstance, latest: dg.EventLogRecord, shown: dg.AssetMaterialization
) -> None:
    """Changes Dagster's copy of the latest materialization, unless a later one has come, and no event."""
    entry, assets = latest.event_log_entry, schema.AssetKeyTable
    event = entry.get_dagster_event()._replace(event_specific_data=StepMaterializationData(shown))
    copy = dg.serialize_value(latest._replace(event_log_entry=entry._replace(dagster_event=event)))
    same = assets.c.last_materialization.contains(f'"storage_id": {latest.storage_id}}}')
    update = assets.update().where(assets.c.asset_key == shown.asset_key.to_string(), same)
    _execute(instance, update.values(last_materialization=copy))


def delete_check_results(
    instance: dg.DagsterInstance, assets: Collection[dg.AssetKey], runs: Collection[str], before: datetime
) -> None:
    """Those of these runs, and old ones with no run or day. `delete_run` leaves them."""
    old = (_RESULTS.evaluation_event_timestamp < before.replace(tzinfo=None)) & _RESULTS.partition.is_(None)
    old &= _RESULTS.id.not_in(_latest_results(assets).where(_RESULTS.partition.is_(None)))
    own, runless = _RESULTS.asset_key.in_([key.to_string() for key in assets]), (_RESULTS.run_id == "") & old
    events = select(_RESULTS.evaluation_event_storage_id).where(own, runless)
    _execute(instance, _LOG.delete().where(_EVENTS.id.in_(events)))
    _execute(instance, _CHECKS.delete().where(own, _RESULTS.run_id.in_(runs) | runless))
