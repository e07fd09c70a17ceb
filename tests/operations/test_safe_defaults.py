import json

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


def test_nothing_in_a_runs_config_can_name_a_path_sql_or_code(project):
    project.configure(feed(provider="simulated", start="2024-01-01"))
    settable = {
        path.rpartition(".")[2]
        for job in definitions.defs.resolve_all_job_defs()
        for name, field in job.run_config_schema.config_type.fields.items()
        for path in text_fields(field, name)
        if ".retries" not in path and ".step_dependency_config" not in path and not path.endswith(".config")
    }
    plans = {"feeds", "symbols", "timeline", "clock", "universe", "as_of", "max_records", "allow_gaps"}
    settling = {"action", "feed", "reasons", "delisted", "note", "dry_run"}
    assert settable <= {"start", "end", "log_level", "name", "marker_to_close"} | plans | settling
