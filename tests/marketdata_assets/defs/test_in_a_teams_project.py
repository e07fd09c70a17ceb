"""Our definitions beside a team's own assets."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from marketdata_assets.definitions import MarketdataResource, build_definitions, days_complete, partitions_for
from resources.core.errors import UsageError
from tests import scripted
from tests.builders import feed
from tests.pipeline import SENSORS, Pipeline, pipeline, values
from tests.project import Project
from tests.running import eventually, running

ROOT = Path(__file__).parents[3]
HOURLY = {"provider": scripted.NAME, "timeframe": "1h", "start": "2024-01-01", "end": "2024-01-03"}
ONE_TRY = "[backfill]\nmax_attempts = 1\n"
THEIRS = """
import dagster as dg
from marketdata_assets.definitions import MarketdataResource, build_definitions, days_complete, partitions_for

def downstream(layer, name):
    @dg.asset(name=f"after_{layer}", deps=[[layer, name]], partitions_def=partitions_for(name), automation_condition=days_complete())
    def count(context: dg.AssetExecutionContext, marketdata: MarketdataResource):
        days = marketdata.store.frame("f")["trading_day"].astype(str)
        return dg.MaterializeResult(metadata={"bars": int((days == context.partition_key).sum())})
    return count

automation = dg.AutomationConditionSensorDefinition(
    "automation", target="*", default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=2
)
assets = [downstream("ods", "f"), downstream("dwd", "fact_candle")]
defs = dg.Definitions.merge(dg.Definitions(assets, sensors=[automation], executor=dg.in_process_executor), build_definitions())
"""


def test_with_a_real_daemon_their_assets_run_for_whole_days_and_for_a_holed_one_once_it_is_mended(
    project, monkeypatch
):
    whole, holed, yesterday, today = (
        f"{datetime.now(UTC) - timedelta(days=back):%F}" for back in (3, 2, 1, 0)
    )
    project.configure(feed(**HOURLY | {"start": whole, "end": None, "timeframe": "1m"}) + ONE_TRY)
    scripted.script(project, lacks=[["A", f"{holed}T04:00Z", f"{holed}T04:20Z", 1]])
    project.write("theirs.py", THEIRS)
    project.write("instance/dagster.yaml", (ROOT / "dagster.yaml").read_text())
    monkeypatch.setenv("DAGSTER_HOME", str(project.folder / "instance"))
    with pipeline(project) as dagster:
        dagster.settle()
        for asset in ("ods/f", "dwd/fact_candle"):
            assert dagster.history(asset, "completeness", today)[-1].passed

        def ran():
            found = [dagster.materialized(f"after_{layer}").items() for layer in ("ods", "dwd")]
            return [{day: shown["bars"] for day, shown in each if day != yesterday} for each in found]

        daemon = Path(sys.executable).with_name("dagster-daemon")
        with running(project, "run", "-m", "theirs", command=daemon, PYTHONPATH=str(ROOT)):
            eventually(lambda: all(whole in days for days in ran()), every=1)
            assert ran() == [{whole: 1440}] * 2
            assert (
                "marketdata_daemon_up 1"
                in project.run("status", "--prometheus", expect=1, PYTHONPATH=str(ROOT)).stdout
            )
            dagster.backfill("ods/f", holed, holed)
            eventually(lambda: all(holed in days for days in ran()), every=1)
        assert ran() == [{whole: 1440, holed: 1440}] * 2
        for layer in ("ods", "dwd"):
            records = dagster.instance.fetch_materializations(dg.AssetKey(f"after_{layer}"), limit=99).records
            assert sorted(r.partition_key for r in records if r.partition_key != yesterday) == [whole, holed]


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_days_complete_waits_for_the_merge_and_for_every_day_of_a_week_and_follows_a_correction(project):
    project.configure(feed(**HOURLY | {"end": "2024-01-07"}) + ONE_TRY)
    scripted.script(project, lacks=[["A", "2024-01-02T04:00Z", "2024-01-02T05:00Z", None]])
    weeks = dg.WeeklyPartitionsDefinition(start_date="2024-01-01", end_date="2024-01-08", day_offset=1)
    theirs = [
        dg.asset(name=name, deps=[upstream], partitions_def=days, automation_condition=days_complete())(
            lambda: None
        )
        for name, upstream, days in (
            ("ods", ["ods", "f"], partitions_for("f")),
            ("dwd", ["dwd", "fact_candle"], partitions_for("fact_candle")),
            ("week", ["ods", "f"], weeks),
        )
    ]
    with pipeline(project) as dagster:
        defs, cursor = dg.Definitions.merge(dg.Definitions(theirs), dagster.definitions), [None]

        def requested():
            result = dg.evaluate_automation_conditions(defs, dagster.instance, cursor=cursor[0])
            cursor[0] = result.cursor
            return [
                "".join(sorted(day[-1] for day in result.get_requested_partitions(each.key)))
                for each in theirs
            ]

        assert requested() == ["", "", ""]
        dagster.settle("repair_gaps")
        assert requested() == ["134567", "", ""]
        dagster.settle()
        assert (requested(), requested()) == (["", "134567", ""], ["", "", ""])
        project.run("gaps", "accept", "f", "--from", "2024-01-02", "--to", "2024-01-03", "--note", "halted")
        dagster.settle()
        assert requested() == ["2", "2", "1"]
        # Two bars change, before the runs that were just requested can have ended.
        scripted.script(project, close=101, lacks=[["A", "2024-01-02", "2024-01-02T22:00Z", None]])
        dagster.backfill("ods/f", "2024-01-02", "2024-01-02")
        assert requested() == ["2", "", "1"]
        dagster.settle()
        assert requested() == ["", "2", ""]
        project.run(
            "gaps", "exclude", "f", "--from", "2024-01-06", "--to", "2024-01-06T01:00Z", "--note", "wrong"
        )
        dagster.settle()
        assert requested() == ["6", "6", "1"]


def test_two_settings_files_live_in_one_project_and_one_instance(project, new_database, monkeypatch):
    projects = {"crypto": project, "us-stocks": Project(project.folder / "stocks", new_database())}
    parts = {}
    for (prefix, each), symbol in zip(projects.items(), "AB", strict=True):
        each.configure(feed(**HOURLY | {"symbols": [symbol]}))  # the same feed's name in both
        with monkeypatch.context() as patch:
            patch.setenv("MARKETDATA_DATABASE_URL", each.database.url())
            parts[prefix] = build_definitions(each.file, key_prefix=prefix)

    @dg.asset
    def symbols(
        crypto_marketdata: MarketdataResource,
        us_stocks_marketdata: MarketdataResource,
        mine: MarketdataResource,
    ):
        frames = (each.store.frame("f") for each in (crypto_marketdata, us_stocks_marketdata, mine))
        return dg.MaterializeResult(metadata={"first": "".join(frame["symbol"].iloc[0] for frame in frames)})

    theirs = dg.Definitions(
        [symbols], resources={"mine": MarketdataResource(project.file)}, executor=dg.in_process_executor
    )

    class Merged(Pipeline):
        definitions = dg.Definitions.merge(theirs, *parts.values())

    dg.Definitions.validate_loadable(Merged.definitions)
    with pipeline(project) as alone:
        dagster = Merged(project, alone.instance)
        dagster.settle(*(f"{prefix}_{sensor}" for prefix in ("crypto", "us_stocks") for sensor in SENSORS))
        for prefix in projects:
            assert (
                dagster.materialized(f"{prefix}/dwd/fact_candle")["2024-01-03"]["dagster/partition_row_count"]
                == 24
            )
        done = dagster.run(dg.RunRequest(asset_selection=[symbols.key]))
    assert values(done.asset_materializations_for_node("symbols")[0]) == {"first": "ABA"}
    assert [each.sql("SELECT DISTINCT symbol FROM dwd.fact_candle") for each in projects.values()] == [
        [("A",)],
        [("B",)],
    ]
    with pytest.raises(UsageError, match="key_prefix is 'a b'"):
        build_definitions(key_prefix="a b")


def test_a_project_laid_out_as_dg_does_loads_the_component(project):
    project.write("market/crypto.toml", feed(provider="simulated", start="2024-01-01"))
    project.write(
        "pyproject.toml", '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "team"'
    )
    project.write("src/team/__init__.py", "")
    project.write("src/team/defs/__init__.py", "")
    [component] = [
        block.partition("```")[0]
        for block in (ROOT / "docs/how-to/dagster-project.md").read_text().split("```yaml\n")
        if block.startswith("type:")
    ]
    project.write("src/team/defs/market/defs.yaml", component)
    program = """import dagster as dg, pathlib
defs = dg.load_from_defs_folder(path_within_project=pathlib.Path("src/team").resolve())
print(*sorted(key.to_user_string() for key in defs.resolve_all_asset_keys()))"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=project.folder, env=os.environ | {"PYTHONPATH": "src"}, text=True
    )
    assert printed == "crypto/dwd/dim_instrument crypto/dwd/fact_candle crypto/ods/f crypto/replay/plan\n"
