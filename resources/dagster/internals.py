"""Every use of a private or preview API of Dagster: days recorded and read in bulk, and pooled storage.

tests/resources/dagster/test_internals.py says when an upgrade breaks one.
"""

import json
import multiprocessing.util
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import dagster as dg
import psycopg2
from alembic.util import CommandError
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.events import StepMaterializationData
from dagster._core.execution.context.metadata_logging import AssetMetadataHandle, OutputMetadataAccumulator
from dagster._core.execution.retries import RetryMode
from dagster._core.storage.compute_log_manager import CapturedLogContext
from dagster._core.storage.event_log import schema
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager
from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage, PostgresScheduleStorage
from sqlalchemy import case, create_engine, func, select
from sqlalchemy.exc import DBAPIError

from resources.postgres.database import Database, session_settings
from resources.postgres.locks import Connection
from resources.project.settings_file import home_of, settings_file

RANGE_START, RANGE_END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
ONE_PARTITION, PRIORITY, DATA_VERSION = "dagster/partition", "dagster/priority", "dagster/data_version"
NO_CONSOLE_LOG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
NO_RETRIES = RetryMode.DISABLED
_SCHEMA, _DRIVER = "marketdata_dagster", "postgresql+psycopg2://"
# Nothing relies on the event log's last moments outliving a crash: the ledger is the record.
_SESSION = f"SET search_path = {_SCHEMA}; SET synchronous_commit = off"
_LOG = schema.SqlEventLogStorageTable
_CHECKS = schema.AssetCheckExecutionsTable
_TAGS = schema.AssetEventTagsTable
_EVENTS, _RESULTS, _Type = _LOG.c, _CHECKS.c, dg.DagsterEventType
_TEXTS = re.compile(r'"(fingerprint|red_days)": ?\{[^{}]*"text": ?"([^"]*)"')
# Dagster has defaults for these, and takes a result's materialization from a column of its own.
_NEEDLESS = re.compile(
    r',"(asset_lineage|blocking|description|logging_tags|message|metadata\w*|pid|solid_handle|step_\w+|tags)"'
    r':(null|""|\{\}|\[\])|,"pipeline_name":null|,"severity":\{"__enum__":"AssetCheckSeverity.ERROR"\}'
    r'|,"target_materialization_data":\{[^{}]*"run_id":""[^{}]*\}'
)
_RESULTS_LOGGED = 31  # of those that pass at once, in the run's log as well as in the check's history


@contextmanager
def accepting_previews() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        warnings.simplefilter("ignore", dg.BetaWarning)
        yield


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


def stopped_sensors(context: dg.SensorEvaluationContext) -> set[str]:
    """Those of this code location that a person has switched off."""
    here = context.code_location_origin and context.code_location_origin.location_name
    states = (each for each in context.instance.all_instigator_state() if each.status.value == "STOPPED")
    return {each.instigator_name for each in states if here in (None, each.origin.location_name)}


def execute_request(
    definitions: dg.Definitions, request: dg.RunRequest, instance: dg.DagsterInstance
) -> dg.ExecuteInProcessResult:
    """In this process and with no log on the console, the run that the daemon would make of a request."""
    with accepting_previews():
        name, checks = request.job_name, set(request.asset_check_keys or ())
        job = (
            definitions.resolve_job_def(name) if name else definitions.resolve_implicit_global_asset_job_def()
        )
        if checks and not request.asset_selection:
            job = job.get_subset(asset_selection=set(), asset_check_selection=checks)
        elif request.asset_selection:  # or each run would make a snapshot of every feed's step
            job = job.get_subset(asset_selection=set(request.asset_selection))
        return job.execute_in_process(
            run_config={**request.run_config, **NO_CONSOLE_LOG},
            instance=instance,
            tags=request.tags,
            asset_selection=request.asset_selection,
            raise_on_error=False,
        )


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


@contextmanager
def web_application(workspace_file: str) -> Iterator[Any]:
    """What `dagster-webserver` serves, as an ASGI application."""
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import WorkspaceFileTarget
    from dagster_webserver.app import create_app_from_workspace_process_context

    with dg.DagsterInstance.get() as instance:
        instance.optimize_for_webserver(statement_timeout=15_000, pool_recycle=3600, max_overflow=20)
        target = WorkspaceFileTarget(paths=[workspace_file])
        with WorkspaceProcessContext(instance, target, version=dg.__version__) as workspace:
            yield create_app_from_workspace_process_context(workspace)


def serve_code(modules: Sequence[str], sockets: Path) -> None:
    """What `dagster api grpc` serves, given its arguments, without the cost of starting afresh each time.

    A tick keeps its connections for the next. A run is forked from a process that has imported `modules`.
    """
    from dagster._cli import main
    from dagster._grpc.server import DagsterApiServer

    _InOurDatabase.keeps_connections = True
    if sys.platform == "linux":  # elsewhere a library may not survive a fork
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload([*modules, DagsterApiServer.__module__])
        tempfile.tempdir = str(sockets)  # for its own socket, whose path must be short
        multiprocessing.util.get_temp_dir()
        tempfile.tempdir = None
        setattr(DagsterApiServer, "_mp_ctx", property(lambda _: forks, lambda *_: None))  # noqa: B010
    main()


@lru_cache(maxsize=4)
def _engine(database: Database) -> Any:
    """An instance's three storages share it, and so do the instances that a code server makes for ticks."""

    def connect() -> Any:
        connection = psycopg2.connect(database.url(), client_encoding="UTF8")
        with connection, connection.cursor() as cursor:
            cursor.execute(f"{session_settings(connection.server_version)}; {_SESSION}")
        return connection

    pool = {"pool_size": 3, "max_overflow": -1, "pool_pre_ping": True}
    return create_engine(_DRIVER, creator=connect, isolation_level="AUTOCOMMIT", **pool)


class _InOurDatabase:
    """dagster-postgres with pooled connections to the product's database, whose URL is in no file."""

    keeps_connections = False

    @classmethod
    def config_type(cls) -> Any:
        return {}

    @classmethod
    def from_config_value(cls: Any, inst_data: Any, config_value: Any) -> Any:
        database = Database.at(home_of(settings_file()))
        storage = cls(postgres_url=_DRIVER, should_autocreate_tables=False, inst_data=inst_data)
        storage._engine = _engine(database)
        if not _is_made(storage):
            with database.connect() as connection:
                _migrate(storage, connection)
        return storage

    def optimize_for_webserver(self, *_: Any, **__: Any) -> None:
        """It pools already."""

    def dispose(self: Any) -> None:
        super().dispose()  # pyright: ignore[reportAttributeAccessIssue]
        if not self.keeps_connections:
            self._engine.dispose()


def _present(*_: Any, **__: Any) -> bool:
    """Our tables are up to date. Dagster would read the catalogue to see that, ten times a second."""
    return True


class RunStorage(_InOurDatabase, PostgresRunStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    has_run_stats_index_cols = _present


class ScheduleStorage(_InOurDatabase, PostgresScheduleStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    _has_instigators_table = has_secondary_index_table = _present


class EventLogStorage(_InOurDatabase, PostgresEventLogStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    def store_event_batch(self, events: Sequence[dg.EventLogEntry]) -> None:
        """A run plans a materialization for each of its days, which Dagster would store one by one."""
        for (kind, _), group in groupby(
            events, lambda e: (e.dagster_event_type, e.get_dagster_event().asset_key)
        ):
            planned = kind is _Type.ASSET_MATERIALIZATION_PLANNED
            (self.store_days if planned else super().store_event_batch)(list(group))

    def store_days(self, events: Sequence[dg.EventLogEntry]) -> None:
        ids = self._insert(events)
        self.store_asset_event_tags(events, ids)
        self.store_asset_event(events[-1], ids[-1])

    def store_results(self, events: Sequence[Any]) -> None:
        results = [event.dagster_event.event_specific_data for event in events]
        logged = [
            at for at, each in enumerate(results) if not each.passed or len(results) - at <= _RESULTS_LOGGED
        ]
        ids = dict(zip(logged, self._insert([events[at] for at in logged]), strict=True))
        rows = [
            {
                "asset_key": result.asset_key.to_string(),
                "check_name": result.check_name,
                "run_id": event.run_id,
                "partition": result.partition,
                "execution_status": "SUCCEEDED" if result.passed else "FAILED",
                "evaluation_event": _compact(dg.serialize_value(event)),
                "evaluation_event_storage_id": ids.get(at, ids[logged[-1]]),
                "evaluation_event_timestamp": self._event_insert_timestamp(event),
                "materialization_event_storage_id": getattr(
                    result.target_materialization_data, "storage_id", None
                ),
            }
            for at, (event, result) in enumerate(zip(events, results, strict=True))
        ]
        with self.index_connection() as connection:
            connection.execute(_CHECKS.insert(), rows)

    def _insert(self, events: Sequence[dg.EventLogEntry]) -> list[int]:
        rows = [row | {"event": _compact(row["event"])} for row in map(self._event_to_row, events)]
        with self.index_connection() as connection:
            insert = _LOG.insert().returning(_EVENTS.id, sort_by_parameter_order=True)
            return list(connection.execute(insert, rows).scalars())

    def migrate(self) -> None:
        self.reindex_events()

    def optimize(self) -> None:
        self.reindex_assets()


def _compact(event: str) -> str:
    return _NEEDLESS.sub("", json.dumps(json.loads(event), separators=(",", ":")))


class TickLogs(LocalComputeLogManager):
    """Keeps what sensors log. What runs print is not kept, since their events say it all."""

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Any:
        return cls(str(home_of(settings_file()) / config_value["base_dir"]), inst_data=inst_data)

    def capture_logs(self, log_key: Sequence[str]) -> Any:
        return nullcontext(CapturedLogContext(log_key))


def _mark(storage: Any, revision: str) -> str:
    """A table that is made last, so that a making which was cut short is done again."""
    return f"{_SCHEMA}.made_{type(storage).__name__.lower()}_{revision}"


def _is_made(storage: Any) -> bool:
    """Whether this very Dagster has found its tables up to date. To ask Alembic takes far longer."""
    query = "SELECT obj_description(to_regclass(%s || version_num), 'pg_class') FROM alembic_version"
    with suppress(DBAPIError), storage._engine.connect() as connection:
        return connection.exec_driver_sql(query, (_mark(storage, ""),)).scalar() == dg.__version__
    return False


def _migrate(storage: Any, connection: Connection) -> None:
    """Make its tables, or bring them up to this Dagster's schema. A later Dagster's are left as they are."""
    # Polled: some migrations build an index concurrently, and would wait for ever for a query that waits.
    while connection.execute("SELECT pg_try_advisory_lock(hashtext(%s))", [_SCHEMA]).fetchone() != (True,):
        time.sleep(0.05)
    stored, head = storage.alembic_version()
    if stored not in (None, head):
        try:
            storage.upgrade()
        except CommandError:  # it does not know that revision
            return
    mark = _mark(storage, head)
    if connection.execute("SELECT to_regclass(%s)", [mark]).fetchone() == (None,):
        storage._init_db()
        storage.migrate()
        storage.optimize()
        connection.execute(f"CREATE TABLE {mark} ()".encode())
    connection.execute(f"COMMENT ON TABLE {mark} IS '{dg.__version__}'".encode())
