"""What `resources.dagster.internals` relies on. A Dagster upgrade that breaks it fails here."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import packages_distributions
from pathlib import Path

import dagster as dg
from dagster._grpc.server import DagsterApiServer

from marketdata_assets.definitions import MarketdataResource, build_definitions
from marketdata_assets.operations.instance import open_instance
from resources.dagster.internals import storage
from tests import scripted
from tests.builders import feed
from tests.pipeline import Pipeline, pipeline, values

ROOT = Path(__file__).parents[3]
SETTINGS = feed(provider=scripted.NAME, timeframe="1h", start="2024-01-01", end="2024-01-03")


def what_the_ui_reads(dagster):
    assert dagster.backfill("ods/f", "2024-01-01", "2024-01-03").success
    instance, key = dagster.instance, dg.AssetKey(["ods", "f"])
    ids = {r.partition_key: r.storage_id for r in instance.fetch_materializations(key, limit=10).records}
    [run] = instance.get_runs()
    return {
        "events": [
            (e.dagster_event_type, e.dagster_event.partition)
            for e in instance.all_logs(run.run_id)
            if e.asset_materialization
        ],
        "results": [
            (
                r.partition,
                r.passed,
                values(r)["present"],
                r.target_materialization_data.storage_id == ids[r.partition],
            )
            for r in dagster.history("ods/f", "completeness")
        ],
        "partitions": instance.get_status_by_partition(
            key, list(ids), dagster.definitions.resolve_assets_def(key).partitions_def
        ),
        "latest": instance.get_latest_materialization_event(key).dagster_event.partition,
    }


def test_our_storage_holds_what_dagsters_own_does(project, capfd):
    project.configure(SETTINGS)
    scripted.script(project, lacks=[["A", "2024-01-02T04:00Z", "2024-01-02T05:00Z", None]])
    with pipeline(project) as dagster:
        ours = what_the_ui_reads(dagster)
    assert "Exception while storing event batch" not in capfd.readouterr().err
    assert ours["results"] == [
        ("2024-01-01", True, 24, True),
        ("2024-01-02", False, 23, True),
        ("2024-01-03", True, 24, True),
    ]
    with dg.instance_for_test() as stock:
        assert what_the_ui_reads(Pipeline(project, stock)) == ours


def test_execute_all_on_the_checks_tab_gives_every_day_a_result(project):
    project.configure(SETTINGS)
    checks = [
        dg.AssetCheckKey(dg.AssetKey(["ods", "f"]), name) for name in ("completeness", "freshness", "quality")
    ]
    with pipeline(project) as dagster:
        assert dagster.run(dg.RunRequest(asset_selection=[], asset_check_keys=checks)).success
        assert [values(result)["reason"] for result in dagster.history("ods/f", "completeness")] == [
            "missing"
        ] * 3
    assert scripted.asked(project) == []


def test_the_graph_and_its_sensors_merge_into_a_teams_own_definitions(project):
    project.configure(
        SETTINGS + feed("t-1", kind="trades", provider="simulated", calendar="XASX", start="2023-06-01")
    )

    @dg.asset(deps=[["dwd", "fact_bar"]])
    def signals(marketdata: MarketdataResource):
        with marketdata.database.connect() as connection:
            [(bars,)] = connection.execute("SELECT count(*) FROM dwd.fact_bar")
        return dg.MaterializeResult(metadata={"feeds": len(marketdata.settings.feeds), "bars": bars})

    merged = dg.Definitions.merge(
        dg.Definitions(assets=[signals], executor=dg.multiprocess_executor), build_definitions()
    )
    dg.Definitions.validate_loadable(merged)
    graph = merged.resolve_asset_graph()
    assert {
        key.to_user_string(): sorted(p.to_user_string() for p in graph.get(key).parent_keys)
        for key in graph.get_all_asset_keys()
    } == {
        **{"ods/f": [], "ods/t-1": [], "replay/plan": ["ods/f", "ods/t-1"], "signals": ["dwd/fact_bar"]},
        **{"dwd/fact_candle": ["ods/f"], "dwd/fact_trade": ["ods/t-1"], "dwd/fact_bar": ["ods/t-1"]},
        "dwd/dim_instrument": ["ods/f", "ods/t-1"],
    }
    assert {
        each.name: each.default_status.value for each in [*merged.sensors, *merged.schedules]
    } == dict.fromkeys(
        ["keep_up_to_date", "repair_gaps", "merge_dwd", "reconcile", "tidy_up_hourly"], "RUNNING"
    )
    done = merged.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=[signals.key])
    assert values(done.asset_materializations_for_node("signals")[0]) == {"feeds": 2, "bars": 0}


def test_status_and_help_start_without_dagster_or_pandas(project):
    project.configure(
        feed(start="2024-01-01") + feed("b", provider="binance", market="spot", start="2024-01-01")
    )
    program = "import atexit, sys; atexit.register(lambda: print({'dagster', 'pandas'} & set(sys.modules)))\n"
    program += "from marketdata_assets.cli import main; main()"
    for command in ("status", "--help"):
        done = subprocess.run([sys.executable, "-c", program, command], capture_output=True, text=True)
        assert done.stdout.endswith("\nset()\n"), done.stdout + done.stderr


REVISION = "SELECT version_num FROM marketdata_dagster.alembic_version"


def test_tables_of_an_older_dagster_are_migrated_by_whichever_command_comes_first(project):
    project.configure(SETTINGS)
    with pipeline(project) as dagster:
        run = dagster.backfill("ods/f", "2024-01-01", "2024-01-01").run_id
    head = project.value(REVISION)
    # Back by some revisions. One of them builds an index concurrently, which waits for every open query.
    project.sql("""ALTER TABLE marketdata_dagster.concurrency_limits DROP COLUMN using_default_limit;
        UPDATE marketdata_dagster.alembic_version SET version_num = '16e3655b4d9b'""")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: project.run("sync"), range(2)))
    assert project.value(REVISION) == head
    assert project.value("SELECT to_regclass('marketdata_dagster.idx_run_tags_run_id')")
    assert project.sql("SELECT using_default_limit FROM marketdata_dagster.concurrency_limits") == []
    with pipeline(project) as dagster:
        assert dagster.instance.get_run_by_id(run).is_success


def test_tables_of_a_later_dagster_are_used_as_they_are(project):
    project.configure(SETTINGS)
    with pipeline(project):
        project.sql("UPDATE marketdata_dagster.alembic_version SET version_num = 'from_the_future'")
    with pipeline(project) as dagster:
        assert dagster.backfill("ods/f", "2024-01-01", "2024-01-01").success
    assert project.value(REVISION) == "from_the_future"


def test_alembic_is_asked_once_by_each_version_of_dagster(project, monkeypatch):
    project.configure(SETTINGS)
    asked, migrate = [], storage._migrate
    monkeypatch.setattr(storage, "_migrate", lambda *given: asked.append(migrate(*given)))
    counts = []
    for version in ("9.1", "9.1", "9.2"):
        monkeypatch.setattr(dg, "__version__", version)
        with open_instance(project.settings, project.database):
            counts.append(len(asked))
    assert counts == [3, 3, 6]


def test_the_code_server_still_starts_runs_through_the_attribute_that_we_replace():
    assert "self._mp_ctx.Process(" in inspect.getsource(DagsterApiServer)


def imports_by_file():
    for package in ("resources", "dwd_assets", "replay", "marketdata_assets"):
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Import):
                    yield from ((file, alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield file, node.module


def test_one_package_holds_what_is_private_to_dagster():
    private = ("dagster._", "dagster_postgres", "sqlalchemy", "psycopg2", "alembic")
    assert {file.parent for file, module in imports_by_file() if module.startswith(private)} == {
        ROOT / "resources/dagster/internals"
    }


def test_every_library_that_is_imported_is_declared():
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    optional = [each for name in extras.keys() - {"bench", "dev"} for each in extras[name]]
    declared = set(map(plain, [*project["dependencies"], *optional]))
    imported = {module.partition(".")[0] for _, module in imports_by_file()}
    libraries = {name for name in imported - sys.stdlib_module_names if not (ROOT / name).is_dir()}
    providers = packages_distributions()
    assert {"psycopg2", "sqlalchemy"} <= libraries
    assert [name for name in libraries if not declared & set(map(plain, providers.get(name, [name])))] == []
