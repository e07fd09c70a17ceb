"""Backing up and restoring the product's schemas with PostgreSQL's own tools."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from resources.core.errors import DatabaseError, UsageError
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock
from resources.postgres.migrate import SCHEMAS, migration_files, refuse_foreign_schemas, schema_version
from resources.postgres.server.binaries import find_client

# By the minor version of an archive's form: the first major version of PostgreSQL that reads it.
_FIRST_READERS = {0: 0, 15: 16, 16: 17, 17: 19}
_UNKNOWN_LIMIT = "SET transaction_timeout = 0;\n"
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
    program = find_client(_major(connection)) / "pg_dump"
    _run(program, *options, *(f"--schema={name}" for name in SCHEMAS), on=database)


def restore_backup(database: Database, file: Path, before: Callable[[], None] = lambda: None) -> None:
    """`before` is called once nothing stands in the way."""
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    dump = str(file.absolute())
    with database.connect(migrated=False) as connection:
        programs = _programs_for(file, _major(connection))
        listing = ("--data-only", "--table=schema_migrations", "--schema=marketdata", "--file=-")
        try:
            versions = re.findall(r"^(\d+)\t", _run(programs / "pg_restore", *listing, dump), re.MULTILINE)
            _run(programs / "pg_restore", f"--file={os.devnull}", dump)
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
        _restore(programs, dump, database, _major(connection))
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


def _programs_for(file: Path, server: int) -> Path:
    """A later pg_dump may write a form of archive that the server's own pg_restore cannot read."""
    with file.open("rb") as stream:
        header = stream.read(7)
    form = header[6] if len(header) == 7 and header.startswith(b"PGDMP\x01") else 0
    needed = max(major for first, major in _FIRST_READERS.items() if form >= first)
    if needed <= server:
        return find_client(server)
    try:
        return find_client(needed)
    except DatabaseError as error:
        raise DatabaseError(
            f"This backup was written by the programs of PostgreSQL {needed} or later, and only those can "
            f"read it. Nothing was changed. Install them here, such as Debian's postgresql-{needed}. The "
            "server can stay as it is."
        ) from error


def _restore(programs: Path, dump: str, database: Database, server: int) -> None:
    """From 17 on, pg_restore always sets a limit that older servers do not know."""
    options = ("--single-transaction", "--no-owner", "--no-acl")
    head = _run(programs / "pg_restore", "--file=-", "--data-only", "--table=-", dump)
    if server >= 17 or _UNKNOWN_LIMIT not in head:
        _run(programs / "pg_restore", *options, dump, on=database)
        return
    # The script commits only in its last lines, so one that breaks off changes nothing.
    command = [programs / "pg_restore", *options, "--file=-", dump]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as script:
        lines = takewhile(lambda line: line != _UNKNOWN_LIMIT.encode(), script.stdout or ())
        start = b"".join(lines).decode()
        quiet = ("--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", f"--output={os.devnull}")
        with tempfile.NamedTemporaryFile("w") as first:
            print(start, file=first, flush=True)
            _run(
                programs / "psql", *quiet, "--file", first.name, "--file=-", on=database, given=script.stdout
            )
    if script.returncode:
        raise DatabaseError(f"pg_restore could not read all of {dump}, and nothing was restored.")


def _run(program: Path, *arguments: str, on: Database | None = None, given: IO[bytes] | None = None) -> str:
    """The password goes by the environment, since any user can read a command line."""
    variables = dict(os.environ)
    if on:
        parts = {key: str(value) for key, value in conninfo_to_dict(on.url()).items()}
        if "password" in parts:
            variables["PGPASSWORD"] = parts.pop("password")
        arguments = (f"--dbname={make_conninfo(**parts)}", "--no-password", *arguments)
    done = subprocess.run(
        [program, *arguments], stdin=given, env=variables, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise DatabaseError(done.stderr.strip()[:2000])
    return done.stdout


def _major(connection: Connection) -> int:
    return connection.info.server_version // 10_000
