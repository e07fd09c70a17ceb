"""Poolers, limits on time, standbys and other versions. PATH may add versions of PostgreSQL."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from marketdata_assets.api import connect
from marketdata_assets.operations import backup
from resources.postgres.locks import limited_wait, lock
from resources.postgres.server import binaries
from tests import servers
from tests.project import Project
from tests.replay.market import Market, eventually, trade

VERSIONS = servers.installed()
OLDEST, NEWEST = min(VERSIONS, default=0), max(VERSIONS, default=0)
needs_pgbouncer = pytest.mark.skipif(not servers.PGBOUNCER, reason="pgbouncer is not installed")
needs_two_versions = pytest.mark.skipif(
    not OLDEST < 17 <= NEWEST, reason="it needs a PostgreSQL older than 17, and one that is not"
)
pytestmark = pytest.mark.xdist_group("their servers")
TRADES = [trade("10:00:00", 1), trade("10:00:01", 2, price="101.5")]


@pytest.fixture(scope="module")
def primary():
    with servers.postgres(binaries.find_binaries()) as port:
        yield port


@pytest.fixture
def use(tmp_path_factory, monkeypatch):
    """Points the environment at a new project on that port, by default with a new database."""

    def project_on(port, database=None, folder=None):
        if not database:
            with psycopg.connect(servers.url_of(port), autocommit=True) as admin:
                admin.execute(f"CREATE DATABASE {(database := f'test_{uuid.uuid4().hex}')}")
        project = Project(folder or tmp_path_factory.mktemp("project"), servers.url_of(port, database))
        project.name = database
        for name, value in project.variables.items():
            monkeypatch.setenv(name, value)
        return project

    return project_on


def loaded(project, **settings):
    market = Market(project)
    market.add("trades", "trades", TRADES, **settings)
    return market


@needs_pgbouncer
@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1},
        {"pool_mode": "statement"},
    ],
    ids=["transaction", "round robin", "statement"],
)
def test_a_pooler_that_shares_sessions_is_refused_before_anything_is_set(primary, use, run, settings):
    direct = use(primary)
    with servers.pgbouncer(primary, **settings) as port, ExitStack() as stack:
        url = servers.url_of(port, direct.name)
        clients = [stack.enter_context(psycopg.connect(url, autocommit=True)) for _ in range(3)]
        for client in clients:  # so that the pool has several
            client.pgconn.send_query(b"SELECT pg_sleep(0.1)")
        for client in clients:
            list(iter(client.pgconn.get_result, None))
        use(port, direct.name).configure("")
        assert "pooler in transaction mode" in run("sql 'SELECT 1'", expect=2).err
        left = (
            "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|isolation|commit|path'"
        )
        assert [client.execute(left).fetchall() for client in clients] == [[]] * 3
    assert not direct.database.is_set_up()


@needs_pgbouncer
@pytest.mark.soak
def test_a_pooler_in_session_mode_works(primary, use):
    direct = use(primary)
    with servers.pgbouncer(primary, pool_mode="session") as port:
        project = use(port, direct.name)
        loaded(project)
        project.run("sync")
    assert direct.value("SELECT count(*) FROM dwd.fact_trade") == 2


def with_short_limits(project):
    with psycopg.connect(project.database.url(), autocommit=True) as admin:
        limits = admin.execute(
            """SELECT name FROM pg_settings
            WHERE name ~ '^(statement|lock|idle_in_transaction_session|idle_session|transaction)_timeout'"""
        )
        for (name,) in limits.fetchall():
            admin.execute(f"ALTER DATABASE {project.name} SET {name} = '150ms'")
    return project


def test_short_limits_on_time_end_no_wait_and_no_backup_but_bind_a_users_query(
    primary, use, run, monkeypatch
):
    project = with_short_limits(use(primary))
    market = loaded(project, store='"parquet"')
    with (
        project.database.connect() as holder,
        project.database.connect() as waiter,
        ThreadPoolExecutor() as pool,
    ):
        with limited_wait(waiter, "It gave up"):
            pass
        with holder.transaction():
            lock(holder, "anything")
            waiting = pool.submit(lock, waiter, "anything")
            market.blocked()
            time.sleep(0.3)
        waiting.result(60)

    dump = backup.write_dump
    monkeypatch.setattr(backup, "write_dump", lambda *given: time.sleep(0.3) or dump(*given))
    run(f"backup {project.folder / 'backup'}")
    assert "statement timeout" in run("sql 'SELECT pg_sleep(1)'", expect=2).err


@pytest.mark.soak
def test_a_sync_outlasts_short_limits_on_time(primary, use):
    project = with_short_limits(use(primary))
    loaded(project)
    project.run("sync")
    assert project.value("SELECT count(*) FROM dwd.fact_trade") == 2


def test_a_standby_answers_queries_and_frames_and_refuses_side_effects(primary, use, run):
    project = use(primary)
    loaded(project)
    project.sql("CREATE VIEW public.sly AS SELECT pg_advisory_lock(1)::text")
    queries = [
        "SELECT executed_at, price, side, price > 100 AS up, ARRAY[1, 2], '{\\\"a\\\": 1.10}'::jsonb, NULL AS no, '100%' "
        "FROM trades ORDER BY 1",
        "SHOW server_version",
    ]
    on_primary = [run(f'sql --jsonl "{query}"').out for query in queries]
    assert json.loads(on_primary[0].splitlines()[1])["price"] == "101.5"
    with servers.postgres(binaries.find_binaries(), standby_of=primary) as port:
        standby = use(port, project.name, project.folder)
        assert eventually(lambda: standby.value("SELECT pg_is_in_recovery()"))
        assert [run(f'sql --jsonl "{query}"').out for query in queries] == on_primary
        assert "Scan" in run("sql 'EXPLAIN ANALYZE SELECT * FROM trades'").out
        assert list(connect().frame("trades")["price"]) == [100, 101.5]
        refusals = {
            "SELECT pg_terminate_backend(0)": "pg_terminate_backend() may do more",
            "SELECT set_config('role', 'none', false)": "set_config() may do more",
            "EXPLAIN ANALYZE SELECT * FROM sly": "pg_advisory_lock() may do more",
            "DELETE FROM trades RETURNING 1": "permission denied|one read-only query",
            "SELECT 1; SELECT 2": "multiple commands",
            "SELECT pg_read_file('PG_VERSION')": "pg_read_file",
        }
        for query, reason in refusals.items():
            said = run(f'sql "{query}"', expect=2).err
            assert any(each in said for each in reason.split("|")), said


@needs_two_versions
@pytest.mark.soak
def test_backups_are_restored_across_versions(use, run, monkeypatch, tmp_path):
    def only(*majors):
        monkeypatch.setattr(binaries, "_installed", lambda: [(major, VERSIONS[major]) for major in majors])

    def restored(port, file):
        project = use(port)
        run(f"restore {tmp_path / file}")
        loaded(project).load("trades", [*TRADES, trade("10:00:02", 3)])
        return project.sql("SELECT trade_id, replay_sequence FROM ods.trades ORDER BY 1")

    async def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr(binaries, "_fetch", offline)
    monkeypatch.setattr(binaries, "_download_folder", lambda: tmp_path)
    with servers.postgres(VERSIONS[OLDEST]) as old, servers.postgres(VERSIONS[NEWEST]) as new:
        for port, file in ((old, "old"), (new, "new")):
            loaded(use(port))
            run(f"backup {tmp_path / file}")
        whole = [("1", 1), ("2", 2), ("3", 3)]
        assert restored(old, "new") == restored(new, "old") == whole
        only(NEWEST)
        assert restored(old, "old") == whole
        only(OLDEST)
        use(old)
        assert (
            "written by the programs of PostgreSQL 17 or later"
            in run(f"restore {tmp_path / 'new'}", expect=3).err
        )
