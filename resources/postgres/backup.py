"""Backing up and restoring the product's schemas with PostgreSQL's own tools."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from resources.core.errors import DatabaseError, UsageError
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock
from resources.postgres.migrate import SCHEMAS, migration_files, refuse_foreign_schemas, schema_version
from resources.postgres.server.binaries import find_client

_WAY_OUT = (
    "so nothing was changed. Restore into an empty database: "
    "set MARKETDATA_HOME to a new folder, or MARKETDATA_DATABASE_URL to a new database."
)


@contextmanager
def new_backup(file: Path) -> Iterator[Path]:
    """A draft in a folder of its own, which becomes `file` only once it is whole."""
    if file.exists():
        raise UsageError(f"{file} exists already. Name a new file.")
    if not os.access(folder := file.absolute().parent, os.W_OK) or not folder.is_dir():
        raise UsageError(f"{folder} is not a folder that you can write to. Name a file in another.")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as drafts:
        draft = Path(drafts, "dump")
        draft.touch(mode=0o600)
        yield draft
        draft.rename(file)


def write_dump(connection: Connection, database: Database, file: Path) -> None:
    """Of what the connection's transaction sees."""
    [(snapshot,)] = connection.execute("SELECT pg_export_snapshot()").fetchall()
    options = ["--format=custom", f"--file={file}", f"--snapshot={snapshot}"]
    _run(connection, "pg_dump", *options, *(f"--schema={name}" for name in SCHEMAS), on=database)


def restore_backup(database: Database, file: Path, before: Callable[[], None] = lambda: None) -> None:
    """`before` is called once nothing stands in the way."""
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    dump = str(file.absolute())
    with database.connect(migrated=False) as connection:
        listing = ("--data-only", "--table=schema_migrations", "--schema=marketdata", "--file=-")
        try:
            versions = re.findall(r"^(\d+)\t", _run(connection, "pg_restore", *listing, dump), re.MULTILINE)
            _run(connection, "pg_restore", f"--file={os.devnull}", dump)
        except DatabaseError as error:
            raise UsageError(
                f"{file} is not a whole backup, and nothing was changed. Copy it again. {error}"
            ) from None
        if not versions:
            raise UsageError(f"{file} was not written by `marketdata backup`.")
        if (version := max(map(int, versions))) > max(migration_files()):
            raise DatabaseError(
                f"{file} has format {version}, which is newer than this release. Upgrade marketdata-assets."
            )
        _drop_empty_schemas(connection)
        before()
        _run(connection, "pg_restore", "--single-transaction", "--no-owner", "--no-acl", dump, on=database)
    with database.connect() as connection:
        tables = connection.execute(
            "SELECT schemaname, tablename FROM pg_tables WHERE schemaname = ANY(%s)", [list(SCHEMAS)]
        )
        for table in tables.fetchall():
            connection.execute(sql.SQL("ANALYZE {}").format(sql.Identifier(*table)))


def _drop_empty_schemas(connection: Connection) -> None:
    """Any command sets up the schemas, so they may be there; but they must hold nothing."""
    with connection.transaction():
        lock(connection, "schema")
        if not schema_version(connection):
            refuse_foreign_schemas(connection)
        elif connection.execute("SELECT FROM marketdata.ledger LIMIT 1").rowcount:
            raise UsageError(f"This database holds data already, {_WAY_OUT}")
        elif theirs := _others_objects(connection):
            raise UsageError(f"Restoring here would remove your {', '.join(theirs[:5])}, {_WAY_OUT}")
        else:
            connection.execute(
                sql.SQL("DROP SCHEMA {} CASCADE").format(sql.SQL(", ").join(map(sql.Identifier, SCHEMAS)))
            )


def _others_objects(connection: Connection) -> list[str]:
    """What no migration made and would go with our schemas: in them, or elsewhere and built on them."""
    rows = connection.execute(
        """SELECT DISTINCT (pg_identify_object_as_address(classid, objid, 0)).object_names[1:2]
        FROM pg_depend, pg_identify_object(refclassid, refobjid, 0) AS needed
        WHERE deptype = 'n' AND coalesce(needed.schema, needed.name) = ANY(%s)
            AND objid NOT IN (  -- partitions and sequences, which belong to their table
                SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype IN ('a', 'i'))
        ORDER BY 1""",
        [list(SCHEMAS)],
    )
    made = " ".join(file.read_text() for file in migration_files().values())
    ours = {"marketdata.schema_migrations", *re.findall(r"CREATE \w+ (\w+\.\w+)", made)}
    names = (".".join(parts) for (parts,) in rows if parts[0] != "marketdata_dagster")
    return [name for name in names if name not in ours]


def _run(connection: Connection, program: str, *arguments: str, on: Database | None = None) -> str:
    """The password goes by the environment, since any user can read a command line."""
    variables = dict(os.environ)
    if on:
        parts = {key: str(value) for key, value in conninfo_to_dict(on.url()).items()}
        variables |= {"PGPASSWORD": parts.pop("password")} if "password" in parts else {}
        arguments = (f"--dbname={make_conninfo(**parts)}", "--no-password", *arguments)
    tool = find_client(connection.info.server_version // 10_000) / program
    done = subprocess.run([tool, *arguments], env=variables, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise DatabaseError(done.stderr.strip()[:2000])
    return done.stdout
