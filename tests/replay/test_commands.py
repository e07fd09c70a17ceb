"""The job, the `replay` commands and the example, as users run them."""

import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
from typer.testing import CliRunner

from marketdata_assets import api
from marketdata_assets.cli import app
from replay.defs import plan_graph
from resources.dagster.resource import ProjectResource, in_process_job
from tests.project import Project
from tests.replay.market import DAY, simulate, trade

ROOT = Path(__file__).parents[2]
RANGE = ("--from", DAY["start"], "--to", DAY["end"])


def launch(project, instance, **config):
    job = in_process_job(plan_graph, ProjectResource(settings=project.settings, database=project.database))
    run_config = {"ops": {"build_replay_plan": {"config": config}}}
    return job.execute_in_process(run_config, instance, raise_on_error=False)


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as made:
        yield made


def test_the_job_materializes_the_plan(market, instance):
    symbol = "![x](y)"
    market.add("trades", "trades", [trade("10:00:00", 1, "0.5", symbol=symbol)])
    result = launch(
        market.project, instance, feeds=["trades"], start=DAY["start"], end="2024-01-04", allow_gaps=True
    )
    plan = market.store.open_plan(result.output_for_node("build_replay_plan"))
    event = instance.get_latest_materialization_event(dg.AssetKey(["replay", "plan"]))
    metadata = event.asset_materialization.metadata
    assert [metadata[key].value for key in ("id", "path", "records", "complete")] == [
        plan.id,
        plan.path,
        1,
        False,
    ]
    [feed], [row], [gap] = (metadata[key].records for key in ("feeds", "preview", "first_gaps"))
    assert (feed.data["feed"], feed.data["records"], gap.data["reason"]) == ("trades", 1, "outside_span")
    assert (row.data["symbol"], row.data["price"]) == (symbol, "0.5")
    assert not any(isinstance(value, dg.MarkdownMetadataValue) for value in metadata.values())


def test_a_refused_plan_fails_the_run_with_the_reason(mixed, instance):
    result = launch(mixed.project, instance, feeds=["trades"], start=DAY["start"], end="2024-01-04")
    [failure] = result.get_step_failure_events()
    assert "trades A from 2024-01-03T00:00:00Z" in failure.step_failure_data.user_failure_data.description
    assert not result.get_asset_materialization_events()


def test_the_run_config_cannot_read_the_environment(mixed, instance):
    with pytest.raises(dg.DagsterInvalidConfigError):
        launch(mixed.project, instance, feeds=["trades"], start={"env": "HOME"}, end=DAY["end"])


def test_a_plan_from_the_command_line_to_another_machine(mixed, tmp_path_factory):
    project = mixed.project
    [plan_id] = project.run("replay", "plan", "trades", "bars", *RANGE).stdout.splitlines()
    assert project.sql("SELECT pipeline_name, status FROM marketdata_dagster.runs") == [
        ("replay_plan", "SUCCESS")
    ]
    [row] = project.jsonl("replay", "list")
    assert (row["id"], row["records"], row["complete"]) == (plan_id, 4, True)
    assert plan_id == mixed.plan("bars", "trades").id

    elsewhere = Project(tmp_path_factory.mktemp("elsewhere"))
    copy = Path(shutil.copytree(row["path"], elsewhere.folder / "copy"))
    done = elsewhere.run("replay", "cat", "copy", PYTHONPROFILEIMPORTTIME="1", MARKETDATA_DATABASE_URL="")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(e["feed"], e["replay_at"][11:], e.get("price") or e["close"]) for e in events] == [
        ("trades", "10:00:30Z", "100"),
        ("bars", "10:01:00Z", "100"),
        ("trades", "10:01:30Z", "101.5"),
        ("bars", "10:02:00Z", "102"),
    ]
    assert " replay.results.output" in done.stderr
    assert not re.search(r" (dagster|psycopg)", done.stderr)
    assert list(elsewhere.folder.iterdir()) == [copy]

    (copy / "events.parquet").chmod(0o644)
    with (copy / "events.parquet").open("ab") as file:
        file.write(b"\0")
    refused = elsewhere.run("replay", "verify", "copy", expect=1)
    assert (refused.stdout, "is damaged" in refused.stderr) == ("", True)


def test_the_command_refuses_a_gap_with_status_1(mixed):
    done = mixed.project.run("replay", "plan", "trades", "--from", "2024-01-01", "--to", DAY["end"], expect=1)
    assert done.stdout == ""
    assert done.stderr.startswith(
        "No plan was made, because the range has a gap:\n  trades A from 2024-01-01T"
    )


def test_reading_commands_take_an_id_and_say_when_a_plan_is_incomplete_or_damaged(mixed):
    def run(*arguments):
        return CliRunner().invoke(app, ["replay", *arguments])

    plan, broken = mixed.plan(end="2024-01-04", allow_gaps=True), mixed.plan()
    assert json.loads(run("show", plan.id).stdout) == json.loads(Path(plan.path, "manifest.json").read_text())
    assert "INCOMPLETE, with 3 gaps" in run("verify", plan.id).stdout
    assert "INCOMPLETE" in run("cat", plan.id).stderr
    assert f"Did you mean '{plan.id}'" in str(run("show", plan.id[:-1]).exception)
    Path(broken.path, "manifest.json").chmod(0o644)
    Path(broken.path, "manifest.json").write_text("{")
    listing = run("list")
    assert (listing.exit_code, listing.stdout.split()[0], broken.id in listing.stderr) == (1, plan.id, True)


def test_the_example_agrees_with_pandas_and_repeats_from_the_plan_alone(project, tmp_path):
    def run(*arguments, **environment):
        command = [sys.executable, ROOT / "examples" / "moving_average.py", *arguments]
        done = subprocess.run(command, env=project.environment(**environment), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return dict(pair.split("=") for pair in done.stdout.split())

    simulate(project, datetime.now(UTC).date() - timedelta(days=2))
    result = run()
    assert run(result["plan"], MARKETDATA_CONFIG=str(tmp_path / "none"), MARKETDATA_DATABASE_URL="") == result

    bars = pd.DataFrame(project.sql("SELECT close_ns, (close * 100)::int FROM ods.candles ORDER BY 1"))
    quotes = pd.DataFrame(project.sql("SELECT time_ns, bid, ask FROM ods.quotes ORDER BY 1"))
    bars["long"] = (bars[1].rolling(10).sum() * 3 > bars[1].rolling(30).sum()).astype(int)
    held = pd.merge_asof(quotes, bars[[0, "long"]], on=0)["long"].fillna(0)
    change = held.diff().fillna(0)
    profit = (
        quotes[1][change < 0].sum() - quotes[2][change > 0].sum() + int(held.iloc[-1]) * quotes[1].iloc[-1]
    )
    assert int(result["fills"]) == change.abs().sum() > 0
    assert Decimal(result["profit"]) == profit


def test_the_api_has_its_names_and_loads_nothing_heavy_for_a_provider():
    assert all(getattr(api, name) for name in api.__all__)
    script = """import sys, marketdata_assets.api as api
print(*{'pandas', 'pyarrow', 'psycopg'} & set(sys.modules), end='')
api.connect, api.ReplaySessionFactory, api.check_conformance
print(*{'dagster'} & set(sys.modules), end='')"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""
