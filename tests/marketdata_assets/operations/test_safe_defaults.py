import json
from dataclasses import replace

import dagster as dg
import pytest

from marketdata_assets import definitions
from resources.core.errors import UsageError
from resources.postgres.read_only import read_only_query
from tests.builders import candles_csv, feed
from tests.pipeline import synced

HOSTILE = '=A\'; DROP TABLE x;-- ../[link](y) "q" %s {z}'


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM marketdata.coverage RETURNING 1",
        "WITH gone AS (DELETE FROM marketdata.coverage RETURNING 1) SELECT * FROM gone",
        "COMMIT; DELETE FROM marketdata.coverage",
        "SELECT 1; SET TRANSACTION READ WRITE",
        "SELECT nextval('ods.replay_sequence')",
        "SELECT set_config('transaction_read_only', NULL, true), setval('ods.replay_sequence', 1)",
        "SELECT set_config('role', 'marketdata', true)",
        "SELECT set_config('session_authorization', 'marketdata', true)",
        "COPY (SELECT 1) TO PROGRAM 'touch {file}'",
        "DO $$ BEGIN COPY (SELECT 1) TO '{file}'; END $$",
        "SELECT lo_export(lo_from_bytea(0, 'x'), '{file}')",
        "SELECT pg_read_file('postgresql.conf')",
        "EXPLAIN ANALYZE CREATE TABLE made AS SELECT 1",
    ],
)
def test_sql_cannot_write_or_run_programs(project, query):
    file = project.value("SHOW data_directory") + "/written"
    with (
        project.database.connect() as connection,
        pytest.raises(UsageError),
        read_only_query(connection, query.format(file=file)) as (_, rows),
    ):
        list(rows)
    assert project.value("SELECT (pg_stat_file(%s, true)).size", file) is None


SIDE_EFFECTS = {
    "SELECT pg_advisory_lock(1)": "pg_advisory_lock",
    'SELECT * FROM pg_catalog.U&"pg_try_\\0061dvisory_xact_lock_shared"(1)': "pg_try_advisory_xact_lock_shared",
    "SELECT (1::bigint).pg_try_advisory_lock": "pg_try_advisory_lock",
    "WITH a AS (SELECT pg_logical_emit_message(false, 'a', 'b')) TABLE a; -- x": "pg_logical_emit_message",
    "SELECT 1 FROM pg_stat_activity WHERE pid = {pid} AND pg_terminate_backend(pid)": "pg_terminate_backend",
    "VALUES (1) LIMIT pg_cancel_backend({pid})::int": "pg_cancel_backend",
    "EXPLAIN (ANALYZE, COSTS off) SELECT pg_terminate_backend({pid})": "pg_terminate_backend",
    "SELECT query_to_xml('SELECT pg_terminate_backend({pid})', true, true, '')": "query_to_xml",
    "SELECT * FROM ts_stat('SELECT pg_terminate_backend({pid})::text::tsvector')": "ts_stat",
    "SELECT table_to_xml('locking', true, true, '')": "table_to_xml",
    "SELECT pg_notify('a', 'b')": "pg_notify",
    "SELECT txid_current()": "txid_current",
    "TABLE innocent": "pg_try_advisory_lock",
    "SELECT ### 1::bigint": "pg_try_advisory_lock",
    "SELECT random(true)": "random",
}
ORDINARY = [
    "SELECT count(*), percentile_cont(0.5) WITHIN GROUP (ORDER BY close) FROM fact_candle;",
    "SELECT x, lag(x) OVER (), (x, x), random(), clock_timestamp(), now() FROM generate_series(1, 3) AS x",
    "WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 3) TABLE r -- pg_advisory_lock(1)",
    "SELECT 'pg_terminate_backend(1)' AS \":funcid 2096\", marketdata.to_ns(now()), doubled(2), 7 % 2",
    "SELECT pg_size_pretty(pg_total_relation_size('ods.candles')), count(*) FROM pg_locks",
    "SELECT count(*) FROM dwd.coverage, ods.trades TABLESAMPLE SYSTEM (1), sampled",
    "-- why so slow?\nexplain analyze verbose SELECT * FROM fact_bar",
    "SHOW timezone",
]


@pytest.mark.parametrize("role", ["superuser", "ordinary"])
def test_sql_calls_no_function_with_a_side_effect_and_runs_ordinary_queries(project, role):
    project.sql(
        """SET search_path = public;
        CREATE VIEW locking AS SELECT pg_try_advisory_lock(1); CREATE VIEW innocent AS TABLE locking;
        CREATE OPERATOR ### (RIGHTARG = bigint, FUNCTION = pg_try_advisory_lock);
        CREATE FUNCTION random(boolean) RETURNS boolean RETURN pg_try_advisory_lock(1);
        CREATE FUNCTION doubled(x int) RETURNS int STABLE RETURN x * 2; CREATE VIEW sampled AS SELECT random()"""
    )
    database = project.database
    if role == "ordinary":
        project.sql("CREATE ROLE sql_user LOGIN IN ROLE pg_read_all_data")
        database = replace(database, external_url=database.url().replace("marketdata@", "sql_user@"))

    def rows_of(query):
        with database.connect() as connection, read_only_query(connection, query) as (_, rows):
            return list(rows)

    with database.connect() as other:
        for query, name in SIDE_EFFECTS.items():
            with pytest.raises(UsageError, match=rf"only reads, and {name}\(\)"):
                rows_of(query.format(pid=other.info.backend_pid))
        with pytest.raises(UsageError):
            rows_of(
                f"EXPLAIN (ANALYZE /* ) SELECT 1 -- */) SELECT pg_terminate_backend({other.info.backend_pid})"
            )
        assert other.execute("SELECT 1").fetchone() == (1,)
    for query in ORDINARY:
        assert rows_of(query)


def test_sql_prints_exact_values(project):
    query = "SELECT 1e-8::numeric AS a, 2 AS a, null AS b, '%s \"q\"' AS c, timestamptz '2024-01-02 11:00+01' AS t, true AS y"
    assert project.jsonl("sql", query) == [
        {"a": "0.00000001", "a_2": 2, "b": None, "c": '%s "q"', "t": "2024-01-02T10:00:00Z", "y": True}
    ]
    floats = "SELECT null AS nothing, 'inf'::float8 AS a, '-inf'::float4 AS b, 'nan'::float8 AS c"
    assert project.run("sql", floats).stdout.split()[4:] == ["Infinity", "-Infinity", "NaN"]
    assert 'relation "nope" does not exist' in project.run("sql", "TABLE nope", expect=2).stderr


def test_a_hostile_symbol_and_venue_stay_text_everywhere(project):
    project.configure(
        feed(symbols=[HOSTILE], venue=HOSTILE, timeframe="1d", start="2024-01-01", end="2024-01-03")
    )
    project.write("data/a.csv", candles_csv(["2024-01-01", "2024-01-03"]))
    assert synced(project) == []
    assert project.sql("SELECT DISTINCT symbol, venue FROM dwd.fact_candle") == [(HOSTILE, HOSTILE)]
    assert f"symbol={json.dumps(HOSTILE)} " in project.run("gaps", expect=1).stdout
    description = (
        definitions.build_definitions().resolve_asset_graph().get(dg.AssetKey(["ods", "f"])).description
    )
    assert r"\[link\](y)" in description
    assert "[link](y)" not in description


def text_fields(field, path=""):
    kind = field.config_type
    while kind.kind.name in ("ARRAY", "NONEABLE"):
        kind = kind.inner_type
    assert "Source" not in kind.key, f"{path} could be read from the environment"
    if hasattr(kind, "fields"):
        assert kind.kind.name != "PERMISSIVE_SHAPE" or path in ("resources", "ops"), (
            path
        )  # which ignore extras
        for name, inner in kind.fields.items():
            yield from text_fields(inner, f"{path}.{name}")
    else:
        yield path


def in_a_teams_project():
    """With Dagster's default executor and IO manager, closed as the manual says."""
    closed = dg.Definitions(
        executor=dg.multiprocess_executor.configured({}),
        resources={"io_manager": dg.fs_io_manager.configured({})},
    )
    return dg.Definitions.merge(definitions.build_definitions(), closed)


@pytest.mark.parametrize("build", [lambda: definitions.defs, in_a_teams_project], ids=["ours", "a team's"])
def test_nothing_in_a_runs_config_can_name_a_path_sql_or_code(project, build):
    project.configure(feed(provider="simulated", start="2024-01-01"))
    settable = {
        path.rpartition(".")[2]
        for job in build().resolve_all_job_defs()
        for name, field in job.run_config_schema.config_type.fields.items()
        for path in text_fields(field, name)
        if ".retries" not in path and ".step_dependency_config" not in path and not path.endswith(".config")
    }
    plans = {"feeds", "symbols", "timeline", "clock", "universe", "as_of", "max_records", "allow_gaps"}
    plans |= {"members_only", "listing_events", "warmup"}
    settling = {
        "action",
        "feed",
        "reasons",
        "delisted",
        "listings",
        "note",
        "dry_run",
        "assets",
        "pressing_only",
    }
    assert settable <= {"start", "end", "log_level", "name", "marker_to_close"} | plans | settling
