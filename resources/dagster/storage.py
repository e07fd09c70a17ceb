"""Dagster's storage in the product's database: pooled, and with a run's per-day events written in bulk.

It builds on private parts of dagster-postgres; see `internals`.
"""

import threading
from collections.abc import Sequence
from typing import Any, Self

import dagster as dg
import psycopg2
import sqlalchemy
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster._serdes import serialize_value
from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage, PostgresScheduleStorage

from resources.postgres.database import Database
from resources.postgres.locks import lock
from resources.project.settings_file import home_of, settings_file

SCHEMA = "marketdata_dagster"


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

        make: Any = cls
        storage = make(
            postgres_url="postgresql+psycopg2://", should_autocreate_tables=False, inst_data=inst_data
        )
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
_INTO_RESULTS = """INSERT INTO asset_check_executions (
    asset_key, check_name, run_id, partition, execution_status, evaluation_event,
    evaluation_event_timestamp, evaluation_event_storage_id, materialization_event_storage_id)"""
_RECORD_PLANNED = sqlalchemy.text(
    f"""{_INTO_RESULTS} SELECT :asset, :check, :run, day, 'PLANNED', :event, :time, :id, NULL
    FROM unnest(CAST(:days AS text[])) AS day"""
)
_RECORD_RESULTS = sqlalchemy.text(
    f"""{_INTO_RESULTS} SELECT * FROM unnest(
        :assets, :checks, :runs, :days, :statuses, :events, :times, :ids, CAST(:targets AS bigint[]))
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

    def _store_asset_check_evaluation_planned(self, event: Any, event_id: int | None) -> None:
        planned = event.dagster_event.event_specific_data
        values = {
            "asset": planned.asset_key.to_string(),
            "check": planned.check_name,
            "run": event.run_id,
            "days": list(planned.partitions_subset.get_partition_keys())
            if planned.partitions_subset
            else [None],
            "event": serialize_value(event),
            "time": self._event_insert_timestamp(event),
            "id": event_id,
        }
        with self.index_connection() as connection:
            connection.execute(_RECORD_PLANNED, values)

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
                rows = [self._event_to_row(event) for event in events]
                ids = list(connection.execute(insert, rows).scalars())
                if events[0].dagster_event_type is _EVALUATION:
                    texts = {"events": [row["event"] for row in rows], "ids": ids}
                    connection.execute(_RECORD_RESULTS, self._results(events) | texts)
                else:
                    self._store_asset_event_tags(connection, events, ids)
                    self._store_asset_event(connection, events[-1], ids[-1])

    def _results(self, events: Sequence[Any]) -> dict[str, list[Any]]:
        results = [event.dagster_event.event_specific_data for event in events]
        return {
            "assets": [result.asset_key.to_string() for result in results],
            "checks": [result.check_name for result in results],
            "runs": [event.run_id for event in events],
            "days": [result.partition for result in results],
            "statuses": ["SUCCEEDED" if result.passed else "FAILED" for result in results],
            "times": [self._event_insert_timestamp(event) for event in events],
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
