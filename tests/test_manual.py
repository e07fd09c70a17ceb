"""The examples in the manual, run on the demo's feeds. Three pages have tests of their own beside their code."""

import re
import shlex
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from marketdata_assets.api import Store
from marketdata_assets.cli import app
from marketdata_assets.onboarding.starters import write_demo_universe
from marketdata_assets.operations.instance import TEMPLATES
from resources.project.settings_file import parse_settings
from resources.providers.registry import BUILT_IN, provider_class
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import BackfillSettings, DwdSettings, StorageSettings
from resources.settings.values import NOT_KEYS
from tests.project import Project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.xdist_group("manual")


def examples(language, *pages):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


@pytest.fixture(scope="module")
def demo(tmp_path_factory, new_database):
    project = Project(tmp_path_factory.mktemp("manual"), new_database())
    project.configure((TEMPLATES / "demo.toml").read_text().replace("$start", "2024-01-01\nend = 2024-01-05"))
    write_demo_universe(project.folder, date(2024, 1, 1))
    project.run("sync", expect=1)
    return project


def test_the_commands_run(demo):
    for line in "".join(examples("sh", "commands", "freshness", "operations")).splitlines():
        assert demo.run(*shlex.split(line)[1:]).stdout


def test_the_analysts_queries_give_what_the_demos_market_implies(demo):
    vwap, spreads, quoted, hourly, ticks = (demo.jsonl("sql", query) for query in examples("sql", "dwd"))
    trades = [
        (Decimal(t["price"]), Decimal(t["size"]))
        for t in demo.jsonl("history", "sim_btc_trades", "--to", "2024-01-02")
    ]
    assert Decimal(vwap[0]["vwap"]) == round(sum(p * s for p, s in trades) / sum(s for _, s in trades), 2)
    assert [row["hour"] for row in spreads] == list(range(24))
    assert len(quoted) == 5760
    assert all(row["price"] == row["ask" if row["side"] == "buy" else "bid"] for row in quoted)
    prices = [price for price, _ in trades[:240]]
    assert [Decimal(hourly[0][name]) for name in ("open", "high", "low", "close")] == [
        prices[0],
        max(prices),
        min(prices),
        prices[-1],
    ]
    assert (len(ticks), Decimal(ticks[0]["ticks"])) == (5 * 1440, (max(prices[:4]) - min(prices[:4])) * 100)
    [traced] = demo.jsonl("sql", *examples("sql", "architecture"))
    assert (traced["provider"], bool(traced["run_id"])) == ("simulated", True)


def test_the_query_for_total_return_gives_what_adjust_does(demo):
    [query], frame = (
        examples("sql", "actions"),
        Store(demo.settings, demo.database).frame("sim_shares_1h", adjust="total_return"),
    )
    assert [float(close) for *_, close in demo.sql(query)] == pytest.approx(list(frame["close"]), rel=1e-12)


def test_the_momentum_example_sees_no_loss_in_the_demos_split(demo):
    program = (ROOT / "examples/momentum.py").read_text()
    raw = Store(demo.settings, demo.database).frame("sim_shares_1h", wide="close")
    assert len(program.splitlines()) < 40
    assert (raw["SIM-B"].pct_change().min() < -0.85, raw["SIM-E"].count()) == (True, 4 * 24)
    printed = demo.python("".join([*examples("python", "actions"), program]))
    assert -5 < float(re.search(r"bars=120 worst=(\S+)%", printed)[1]) < 0


def test_the_python_and_the_run_config_are_valid(demo):
    [program], [config] = examples("python", "dagster"), examples("yaml", "dwd")
    program += "dg.Definitions.validate_loadable(defs)\n"
    program += "job = defs.resolve_implicit_global_asset_job_def()\n"
    program += "assert job.execute_in_process(asset_selection=[daily_range.key], partition_key='2024-01-01').success\n"
    program += (
        f"dg.validate_run_config(defs.resolve_implicit_global_asset_job_def(), {yaml.safe_load(config)!r})"
    )
    subprocess.run([sys.executable, "-c", program], env=demo.environment(), cwd=demo.folder, check=True)


def test_the_readmes_program_replays_a_day(demo):
    [program] = examples("python", "../README")
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env=demo.environment(), cwd=demo.folder, text=True
    )
    assert (len(printed.splitlines()), printed[:25]) == (1440, "2024-01-01 00:01:00+00:00")


def test_the_settings_example_is_valid_and_every_setting_and_command_is_in_the_manual():
    assert list(parse_settings(*examples("toml", "settings"), ROOT / "marketdata.toml").feeds) == [
        "btc_1m",
        "es_trades",
    ]
    manual = "".join(page.read_text() for page in PAGES)
    feeds = [provider_class(name, ROOT).feed_model for name in BUILT_IN]
    names = [
        name
        for model in (*feeds, BackfillSettings, StorageSettings, DwdSettings, CalendarDefinition)
        for name in model.model_fields
    ]
    names += [
        command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands
    ]
    assert [name for name in names if name not in NOT_KEYS and not re.search(rf"[`.]{name}\b", manual)] == []


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            if anchor:
                assert anchor in [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                    for title in re.findall(r"^#+ (.*)", file.read_text(), re.M)
                ]
