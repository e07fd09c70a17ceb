"""Bringing a database up to this release's schema: numbered SQL files, all or nothing, under one lock."""

from contextlib import nullcontext
from pathlib import Path

import psycopg

from resources.core.errors import DatabaseError
from resources.postgres.locks import Connection, limited_wait, lock
from resources.postgres.upgrade_progress import upgrade_progress

MIGRATIONS = Path(__file__).with_name("migrations")
SCHEMAS = ("marketdata", "ods", "dwd", "marketdata_dagster")
OLDEST_SERVER = 15
# Where this process is killed, the server gives up and frees the tables within a second.
_FOR_A_LONG_JOB = """SET LOCAL statement_timeout = 0;
    DO $$ BEGIN
        SET LOCAL client_connection_check_interval = '1s';
    EXCEPTION WHEN invalid_parameter_value THEN NULL;  -- a server on Windows cannot
    END $$"""


def migration_files(folder: Path = MIGRATIONS) -> dict[int, Path]:
    return {int(file.name[:4]): file for file in sorted(folder.glob("[0-9]*.sql"))}


def schema_version(connection: Connection) -> int:
    """0 for a database that this product has not set up."""
    ours = "SELECT FROM pg_tables WHERE (schemaname, tablename) = ('marketdata', 'schema_migrations')"
    if connection.execute(ours).fetchone() is None:
        return 0
    return connection.execute("SELECT max(version) FROM marketdata.schema_migrations").fetchall()[0][0]


def migrate(connection: Connection, folder: Path = MIGRATIONS) -> None:
    files = migration_files(folder)
    if (version := _known_version(connection, max(files))) == max(files):
        return
    if connection.info.server_version < OLDEST_SERVER * 10_000:
        major = connection.info.server_version // 10_000
        raise DatabaseError(f"The database is PostgreSQL {major}. Use {OLDEST_SERVER} or later.")
    progress = upgrade_progress(connection, version, max(files)) if version else nullcontext(lambda _: None)
    with (
        progress as step,
        limited_wait(connection, "The database was not upgraded"),
        connection.transaction(),
    ):
        connection.execute(_FOR_A_LONG_JOB)
        lock(connection, "schema")
        if not (version := _known_version(connection, max(files))):
            _create_migrations_table(connection)
        pending = [number for number in files if number > version]
        for place, number in enumerate(pending, 1):
            step(f"step {place} of {len(pending)}")
            _apply(connection, number, files[number])


def _known_version(connection: Connection, newest: int) -> int:
    if (version := schema_version(connection)) > newest:
        raise DatabaseError(
            f"The database has format {version}, and this release knows only up to {newest}. "
            "Nothing was changed. Upgrade marketdata-assets."
        )
    return version


def refuse_foreign_schemas(connection: Connection) -> None:
    taken = connection.execute("SELECT nspname FROM pg_namespace WHERE nspname = ANY(%s)", [list(SCHEMAS)])
    if names := sorted(name for (name,) in taken):
        raise DatabaseError(
            f"The database already has the schema {' and '.join(names)}, which marketdata did not create. "
            "Nothing was changed. Point MARKETDATA_DATABASE_URL at another database."
        )


def _create_migrations_table(connection: Connection) -> None:
    refuse_foreign_schemas(connection)
    connection.execute(
        """CREATE SCHEMA marketdata;
        CREATE TABLE marketdata.schema_migrations (
            version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())"""
    )


def _apply(connection: Connection, number: int, file: Path) -> None:
    try:
        connection.execute(file.read_bytes())
    except psycopg.errors.LockNotAvailable:
        raise
    except psycopg.Error as error:
        raise DatabaseError(f"Migration {file.name} failed, and the schema is as it was: {error}") from error
    connection.execute("INSERT INTO marketdata.schema_migrations VALUES (%s, %s)", [number, file.stem])
