"""Bringing a database up to this release's schema: numbered SQL files, all or nothing, under one lock."""

from pathlib import Path

import psycopg

from resources.core.errors import DatabaseError
from resources.postgres.locks import Connection, limited_wait, lock

MIGRATIONS = Path(__file__).with_name("migrations")
SCHEMAS = ("marketdata", "ods", "dwd", "marketdata_dagster")
OLDEST_SERVER = 15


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
    if schema_version(connection) == max(files):
        return
    if connection.info.server_version < OLDEST_SERVER * 10_000:
        major = connection.info.server_version // 10_000
        raise DatabaseError(f"The database is PostgreSQL {major}. Use {OLDEST_SERVER} or later.")
    with limited_wait(connection, "The database was not upgraded"), connection.transaction():
        lock(connection, "schema")
        version = schema_version(connection)
        if version > max(files):
            raise DatabaseError(
                f"The database has format {version}, and this release knows only up to {max(files)}. "
                "Nothing was changed. Upgrade marketdata-assets."
            )
        if version == 0:
            _create_migrations_table(connection)
        for number, file in files.items():
            if number > version:
                _apply(connection, number, file)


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
