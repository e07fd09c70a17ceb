"""Every use of a private or preview part of Dagster. tests/test_dagster_internals.py says when one breaks.

Three things need them: a check result for each day of a range run, storage that finds its own database and
keeps its connections, and writing a run's thousands of per-day events in bulk.
"""

import threading
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import dagster as dg
import psycopg2
import sqlalchemy
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.execution.retries import RetryMode
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, SqlEventLogStorageTable
from dagster._serdes import serialize_value
from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage, PostgresScheduleStorage

from resources.postgres.database import Database
from resources.postgres.locks import lock
from resources.settings.load import home_of, settings_file

RANGE_START, RANGE_END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
ONE_PARTITION, PRIORITY = "dagster/partition", "dagster/priority"
SCHEMA = "marketdata_dagster"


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
            run_config={**request.run_config, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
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


class _InOurDatabase:
    """dagster-postgres, pointed at the product's database without writing its URL into any file."""

    _engine: sqlalchemy.Engine

    @classmethod
    def config_type(cls) -> Any:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        database = Database.at(home_of(settings_file()))

        def connect() -> Any:
            connection = psycopg2.connect(database.url(), client_encoding="UTF8")
            with connection, connection.cursor() as cursor:
                # Nothing relies on the event log's last moments outliving a crash: the ledger is the record.
                cursor.execute(
                    f"SET search_path = {SCHEMA}; SET synchronous_commit = off; SET timezone = 'UTC'"
                )
            return connection

        storage: Any = cls(
            postgres_url="postgresql+psycopg2://", should_autocreate_tables=False, inst_data=inst_data
        )  # pyright: ignore[reportCallIssue]
        storage._engine = sqlalchemy.create_engine(
            "postgresql+psycopg2://",
            creator=connect,
            isolation_level="AUTOCOMMIT",
            pool_size=1,
            max_overflow=-1,
            pool_pre_ping=True,
        )
        with database.connect() as connection, connection.transaction():
            lock(connection, "dagster tables")
            mark = (
                f"{SCHEMA}.made_{cls.__name__.lower()}"  # so that a set-up that was cut short is done again
            )
            if connection.execute("SELECT to_regclass(%s)", [mark]).fetchone() == (None,):
                storage._set_up()
                connection.execute(f"CREATE TABLE {mark} ()".encode())
        return storage

    def optimize_for_webserver(self, *_: Any, **__: Any) -> None:
        """It pools already."""

    def dispose(self) -> None:
        super().dispose()  # pyright: ignore[reportAttributeAccessIssue]
        self._engine.dispose()


class RunStorage(_InOurDatabase, PostgresRunStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    def _set_up(self) -> None:
        self._init_db()
        self.migrate()
        self.optimize()


class ScheduleStorage(_InOurDatabase, PostgresScheduleStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    def _set_up(self) -> None:
        self._init_db()


_EVALUATION = dg.DagsterEventType.ASSET_CHECK_EVALUATION
_PER_DAY = {
    dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED,
    dg.DagsterEventType.ASSET_MATERIALIZATION,
    _EVALUATION,
}
_RECORD_RESULTS = sqlalchemy.text(
    """INSERT INTO asset_check_executions (asset_key, check_name, run_id, partition, execution_status,
        evaluation_event, evaluation_event_timestamp, evaluation_event_storage_id, materialization_event_storage_id)
    SELECT * FROM unnest(:assets, :checks, :runs, :days, :statuses, :events, :times, :ids, CAST(:targets AS bigint[]))
    ON CONFLICT (asset_key, check_name, run_id, partition) DO UPDATE SET
        execution_status = excluded.execution_status, evaluation_event = excluded.evaluation_event,
        evaluation_event_timestamp = excluded.evaluation_event_timestamp,
        evaluation_event_storage_id = excluded.evaluation_event_storage_id,
        materialization_event_storage_id = excluded.materialization_event_storage_id"""
)


class EventLogStorage(_InOurDatabase, PostgresEventLogStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    """Holds back a run of like per-day events, and writes them together before anything else is done."""

    def __init__(self, **arguments: Any) -> None:
        self._held: list[Any] = []
        self._holding = threading.RLock()
        super().__init__(**arguments)

    def _set_up(self) -> None:
        self._init_db()
        self.reindex_events()
        self.reindex_assets()

    def store_event(self, event: Any) -> None:
        with self._holding:
            if self._held and (len(self._held) >= 500 or _series(self._held[0]) != _series(event)):
                self._write_held()
            if _series(event):
                self._held.append(event)
                return
        super().store_event(event)

    def _connect(self) -> Any:
        self._write_held()
        return super()._connect()

    def _write_held(self) -> None:
        with self._holding:
            events, self._held = self._held, []
            if not events:
                return
            with self.index_transaction() as connection:
                insert = SqlEventLogStorageTable.insert().returning(
                    SqlEventLogStorageTable.c.id, sort_by_parameter_order=True
                )
                ids = list(
                    connection.execute(insert, [self._event_to_row(event) for event in events]).scalars()
                )
                if events[0].dagster_event_type is _EVALUATION:
                    connection.execute(_RECORD_RESULTS, self._results(events, ids))
                else:
                    self._store_asset_event_tags(connection, events, ids)
                    self._store_asset_event(connection, events[-1], ids[-1])

    def _results(self, events: Sequence[Any], ids: list[int]) -> dict[str, list[Any]]:
        results = [event.dagster_event.event_specific_data for event in events]
        return {
            "assets": [result.asset_key.to_string() for result in results],
            "checks": [result.check_name for result in results],
            "runs": [event.run_id for event in events],
            "days": [result.partition for result in results],
            "statuses": ["SUCCEEDED" if result.passed else "FAILED" for result in results],
            "events": [serialize_value(event) for event in events],
            "times": [self._event_insert_timestamp(event) for event in events],
            "ids": ids,
            "targets": [
                getattr(result.target_materialization_data, "storage_id", None) for result in results
            ],
        }


def _series(event: Any) -> tuple[Any, ...] | None:
    """What per-day events must share to be written together; None for any other event."""
    if event.dagster_event_type not in _PER_DAY or not event.run_id:
        return None
    data = event.dagster_event.event_specific_data
    subject = getattr(data, "materialization", data)
    return (event.dagster_event_type, event.run_id, subject.asset_key) if subject.partition else None
