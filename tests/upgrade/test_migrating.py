"""The first command over the database of an earlier release."""

import re
import shutil
import subprocess
import tarfile

import pytest

from resources.postgres import upgrade_progress
from resources.postgres.migrate import MIGRATIONS, migrate, migration_files, schema_version
from resources.postgres.server.binaries import find_binaries
from tests.project import COMMAND

NEWEST = max(migration_files())
TICK_FILES = """SELECT relname, relfilenode, pg_relation_size(oid) FROM pg_class
    WHERE relkind = 'r' AND relname ~ '^(fact_)?(trade|quote)' AND pg_relation_size(oid) > 0 ORDER BY 1"""


@pytest.fixture
def old(released, project):
    """A connection that upgrades nothing, to that of 0.1.0 with a row of its user's own."""
    released("0.1.0")
    with project.database.connect(migrated=False) as connection:
        connection.execute("DROP SCHEMA marketdata, ods, dwd, marketdata_dagster CASCADE")
        tool(project, "pg_restore", "market.dump")
        connection.execute(
            """INSERT INTO ods.trades (time_ns, fetched_at, load_id, trading_day, feed, symbol)
            VALUES (0, now(), 0, '1970-01-01', 'mine', 'A')"""
        )
        yield connection


def tool(project, name, *arguments):
    program = find_binaries(None) / name
    text = subprocess.check_output([program, f"--dbname={project.database.url()}", *arguments], text=True)
    return [line for line in text.splitlines() if not line.startswith("\\")]  # those hold a random key


def killed_while_waiting():
    """The first line that it printed, and the last."""
    with subprocess.Popen([COMMAND, "status"], stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.readline(), next(line for line in process.stderr if "waiting" in line)
        process.kill()
    return said


def test_one_that_is_killed_changes_nothing_and_the_next_rewrites_no_tick(old, project, run):
    whole, files = tool(project, "pg_dump"), old.execute(TICK_FILES).fetchall()
    assert "trades_default" in [name for name, *_ in files]
    with old.transaction():
        old.execute("TABLE dwd.dim_instrument")  # which holds it up after the ticks have been indexed
        first, waiting = killed_while_waiting()
        assert first.startswith(f"Upgrading the database from format 3 to {NEWEST}.")
        assert waiting.endswith(f" s: step 8 of {NEWEST - 3}, waiting for process {old.info.backend_pid}\n")
        old.execute("SET LOCAL lock_timeout = '30s'; LOCK ods.trades")  # its server process has let go
    assert (schema_version(old), tool(project, "pg_dump")) == (3, whole)

    assert "Upgraded the database in " in run("status bars", expect=1).err
    assert (schema_version(old), old.execute(TICK_FILES).fetchall()) == (NEWEST, files)
    indexes = "SELECT count(*) FROM pg_partition_tree('ods.trades'), pg_index WHERE indrelid = relid AND indisvalid GROUP BY relid"
    assert set(project.sql(indexes)) == {(2,)}


def test_one_from_0_2_that_is_killed_after_it_rewrote_the_ledger_changes_nothing(released, project):
    released("0.2.0")
    with tarfile.open("market.dump") as backup, project.database.connect(migrated=False) as old:
        backup.extract("database.dump", filter="data")
        old.execute("DROP SCHEMA marketdata, ods, dwd, marketdata_dagster CASCADE")
        tool(project, "pg_restore", "database.dump")
        whole, settings = tool(project, "pg_dump"), project.file.read_text()
        with old.transaction():
            old.execute("TABLE marketdata.lake_files")  # which migration 27 alters
            assert f" s: step {27 - 16} of {NEWEST - 16}, waiting" in killed_while_waiting()[1]
        assert (schema_version(old), tool(project, "pg_dump")) == (16, whole)
        assert project.file.read_text() == settings


def test_a_long_step_says_how_far_it_has_come(project, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(upgrade_progress, "SECONDS_BETWEEN_LINES", 0.05)
    folder = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (folder / f"{NEWEST + 1:04d}_slow.sql").write_text(
        """CREATE TABLE ods.slow AS SELECT generate_series(1, 1000) AS n;
        CREATE FUNCTION ods.slowly(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.001); RETURN n; END';
        DO $$ BEGIN RAISE INFO 'month 1'; CREATE INDEX ON ods.slow (ods.slowly(n)); END $$"""
    )
    with project.database.connect() as connection:
        migrate(connection, folder)
    shares = re.findall(r" s: step 1 of 1, month 1, reading (\d\d)%", capsys.readouterr().err)
    assert shares == sorted(shares)
    assert len(set(shares)) > 1
