"""What `resources.dagster.internals` relies on. A Dagster upgrade that breaks it fails here."""

import subprocess
import sys

import dagster as dg

from marketdata_assets.definitions import build_definitions
from tests import scripted
from tests.builders import feed
from tests.pipeline import Pipeline, pipeline, values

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
            if e.dagster_event and e.dagster_event.asset_key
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


def test_our_bulk_writes_leave_what_dagsters_own_storage_leaves(project, tmp_path):
    project.configure(SETTINGS)
    scripted.script(project, lacks=[["A", "2024-01-02T04:00Z", "2024-01-02T05:00Z", None]])
    with pipeline(project) as dagster:
        ours = what_the_ui_reads(dagster)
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
    def signals():
        pass

    merged = dg.Definitions.merge(
        dg.Definitions(assets=[signals], executor=dg.multiprocess_executor), build_definitions()
    )
    dg.Definitions.validate_loadable(merged)
    graph = merged.resolve_asset_graph()
    assert {
        key.to_user_string(): sorted(p.to_user_string() for p in graph.get(key).parent_keys)
        for key in graph.get_all_asset_keys()
    } == {
        **{"ods/f": [], "ods/t-1": [], "signals": ["dwd/fact_bar"]},
        **{"dwd/fact_candle": ["ods/f"], "dwd/fact_trade": ["ods/t-1"], "dwd/fact_bar": ["ods/t-1"]},
        "dwd/dim_instrument": ["ods/f", "ods/t-1"],
    }
    assert {sensor.name: sensor.default_status.value for sensor in merged.sensors} == dict.fromkeys(
        ["keep_up_to_date", "repair_gaps", "merge_dwd", "tidy_up"], "RUNNING"
    )


def test_status_and_help_start_without_dagster_or_pandas(project):
    project.configure(
        feed(start="2024-01-01") + feed("b", provider="binance", market="spot", start="2024-01-01")
    )
    program = "import atexit, sys; atexit.register(lambda: print({'dagster', 'pandas'} & set(sys.modules)))\n"
    program += "from marketdata_assets.cli import main; main()"
    for command in ("status", "--help"):
        done = subprocess.run([sys.executable, "-c", program, command], capture_output=True, text=True)
        assert done.stdout.endswith("\nset()\n"), done.stdout + done.stderr
