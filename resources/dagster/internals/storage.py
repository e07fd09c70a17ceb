"""Dagster's storage, in the product's database: pooled, compact, and migrated when it is opened."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

import dagster as dg
import psycopg2
from alembic.util import CommandError
from dagster._core.storage.compute_log_manager import CapturedLogContext
from dagster._core.storage.event_log import schema
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager
from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage, PostgresScheduleStorage
from sqlalchemy import create_engine
from sqlalchemy.exc import DBAPIError

from resources.postgres.database import Database, session_settings
from resources.postgres.locks import Connection
from resources.project.settings_file import home_of, settings_file

_SCHEMA, _DRIVER = "marketdata_dagster", "postgresql+psycopg2://"
# Nothing relies on the event log's last moments outliving a crash: the ledger is the record.
_SESSION = f"SET search_path = {_SCHEMA}; SET synchronous_commit = off"
_LOG = schema.SqlEventLogStorageTable
# Dagster has defaults for these, and takes a result's materialization from a column of its own.
_NEEDLESS = re.compile(
    r',"(asset_lineage|blocking|description|logging_tags|message|metadata\w*|pid|solid_handle|step_\w+|tags)"'
    r':(null|""|\{\}|\[\])|,"pipeline_name":null|,"severity":\{"__enum__":"AssetCheckSeverity.ERROR"\}'
    r'|,"target_materialization_data":\{[^{}]*"run_id":""[^{}]*\}'
)
_RESULTS_LOGGED = 31  # of those that pass at once, in the run's log as well as in the check's history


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


class InOurDatabase:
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


class RunStorage(InOurDatabase, PostgresRunStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    has_run_stats_index_cols = _present


class ScheduleStorage(InOurDatabase, PostgresScheduleStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    _has_instigators_table = has_secondary_index_table = _present


class EventLogStorage(InOurDatabase, PostgresEventLogStorage):  # pyright: ignore[reportIncompatibleMethodOverride]
    def store_event_batch(self, events: Sequence[dg.EventLogEntry]) -> None:
        """A run plans a materialization for each of its days, which Dagster would store one by one."""
        for (kind, _), group in groupby(
            events, lambda e: (e.dagster_event_type, e.get_dagster_event().asset_key)
        ):
            planned = kind is dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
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
            connection.execute(schema.AssetCheckExecutionsTable.insert(), rows)

    def _insert(self, events: Sequence[dg.EventLogEntry]) -> list[int]:
        rows = [row | {"event": _compact(row["event"])} for row in map(self._event_to_row, events)]
        with self.index_connection() as connection:
            insert = _LOG.insert().returning(_LOG.c.id, sort_by_parameter_order=True)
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
