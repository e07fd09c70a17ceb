"""The manual against the product. Examples of files, providers and streams are tested beside their code."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from datetime import date, timedelta
from decimal import Decimal

import dagster as dg
import pytest
import typer
import yaml

from marketdata_assets.api import connect
from marketdata_assets.cli import app
from marketdata_assets.definitions import build_definitions
from marketdata_assets.onboarding import starters
from resources.coverage.gaps import Reason
from resources.project.settings_file import parse_settings
from resources.providers.registry import BUILT_IN, provider_class
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import DWD_TABLES, BackfillSettings, DwdSettings, StorageSettings
from resources.settings.values import NOT_KEYS
from tests.manual import PAGES, ROOT, blocks, follow, page, run, shows
from tests.project import COMMAND, Project
from tests.resources.providers.fake_binance import HOUR
from tests.resources.providers.fake_futures import Contract, FakeFutures
from tests.resources.providers.fake_shares import FakeYahoo, Share
from tests.resources.providers.server import ms

MANUAL = "\n".join(file.read_text() for file in PAGES)
EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.xdist_group("manual")


@pytest.fixture
def empty(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project


@pytest.fixture(scope="module")
def loaded(tmp_path_factory, new_database):
    project = Project(tmp_path_factory.mktemp("manual"), new_database())
    for name in ("marketdata.toml", "sim_index.csv"):
        shutil.copy(EXAMPLES / name, project.folder)
    with pytest.MonkeyPatch.context() as patch:
        enter(project, patch)
        assert follow(page("commands")) == 1
    return project


@pytest.fixture
def sample(loaded, monkeypatch):
    enter(loaded, monkeypatch)
    return loaded


def enter(project, patch):
    patch.chdir(project.folder)
    for name, value in project.variables.items():
        patch.setenv(name, value)


def rows(command):
    return [json.loads(line) for line in run(f"marketdata {command} --jsonl").splitlines()]


@pytest.mark.parametrize("name", ["tutorial", "how-to/ticks-at-scale"])
def test_a_guide_works_from_an_empty_folder(empty, name):
    assert follow(page(name))


def test_the_guide_to_equities_works_from_files(empty):
    assert follow(page("how-to/daily-equities").partition("## From files")[2])


def test_the_guide_to_order_books_works(empty):
    assert follow(text := page("how-to/order-books")) == 4
    printed = run(shlex.join(["python", str(EXAMPLES / "sweep.py"), connect().open_plan("noon").path, "4"]))
    assert printed == blocks(text, "sh")[0].output


def test_the_guide_to_futures_works(empty):
    assert follow(page("how-to/continuous-futures"))


def test_the_guide_to_equities_starts_from_a_fake_yahoo_in_three_commands(
    empty, yfinance_on_loopback, monkeypatch
):
    vendor, today = FakeYahoo(), date.today()
    vendor.shares = dict.fromkeys(("AAPL", "MSFT"), Share.steady(f"{today - timedelta(days=40)}", f"{today}"))
    filled = starters._filled
    monkeypatch.setattr(starters, "_days_ago", lambda days: today - timedelta(days=20))
    mirrored = f'base_url = "{vendor.url}"\nkind ='
    monkeypatch.setattr(
        starters, "_filled", lambda *name, **values: filled(*name, **values).replace("kind =", mirrored)
    )
    try:
        assert follow(page("how-to/daily-equities").partition("## From files")[0]) == 3
    finally:
        vendor.close()


def test_the_guide_to_perpetuals_works_against_a_fake_binance(empty):
    vendor, usdm = FakeFutures(), 'provider = "binance"\n'
    funding = [(ms("2023-12-31") + 8 * HOUR * number, 8, "0.0001") for number in range(30)]
    vendor.contracts = {
        name: Contract([("2023-12-01", None)], funding=funding) for name in ("BTCUSDT", "ETHUSDT")
    }
    vendor.clock = lambda: ms("2024-02-10")
    text = page("how-to/crypto-perpetuals")
    assert text.count(usdm) == text.count("[feeds.")
    try:
        assert follow(text.replace(usdm, f'{usdm}base_url = "{vendor.url}"\n'))
    finally:
        vendor.close()


@pytest.mark.parametrize(
    "name",
    ["../README", "freshness", "research", "replay", "how-to/export", "dwd", "operations", "architecture"],
)
def test_a_reference_page_shows_what_the_sample_project_prints(sample, name):
    assert follow(page(name))


def test_the_dagster_project_loads_and_its_asset_has_the_days_range(sample):
    follow(page("how-to/dagster-project"))
    made = runpy.run_path("pipeline.py")
    dg.Definitions.validate_loadable(made["defs"])
    result = (
        made["defs"]
        .resolve_implicit_global_asset_job_def()
        .execute_in_process(asset_selection=[made["daily_range"].key], partition_key="2024-01-01")
    )
    [event] = result.asset_materializations_for_node("daily_range")
    expected = sample.value(
        "SELECT max(high) - min(low) FROM ods.candles WHERE feed = 'sim_btc_1m' AND trading_day = '2024-01-01'"
    )
    assert event.metadata["range"].value == pytest.approx(float(expected))


def test_the_run_configs_are_valid(sample):
    defs = build_definitions()
    jobs = {
        "dwd": defs.resolve_implicit_global_asset_job_def(),
        "replay": defs.resolve_job_def("replay_plan"),
    }
    for name, job in jobs.items():
        [config] = blocks(page(name), "yaml")
        assert dg.validate_run_config(job, yaml.safe_load(config.code))


def test_the_analysts_queries_give_what_the_simulated_market_implies(sample):
    queries = [blocks(page("dwd"), "sql")[0].code, *(EXAMPLES / "queries.sql").read_text().split(";\n")[:-1]]
    vwap, spreads, quoted, hourly, ticks = (rows(f"sql {shlex.quote(query)}") for query in queries)
    trades = [
        (Decimal(t["price"]), Decimal(t["size"])) for t in rows("history sim_btc_trades --to 2024-01-02")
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


def test_the_query_for_total_return_gives_what_adjust_does(sample):
    closes = [float(close) for *_, close in sample.sql((EXAMPLES / "total_return.sql").read_text())]
    frame = connect().frame("sim_shares_1h", adjust="total_return")
    assert closes == pytest.approx(list(frame["close"]), rel=1e-12)


def test_the_momentum_example_sees_no_loss_in_the_split(sample):
    program, raw = EXAMPLES / "momentum.py", connect().frame("sim_shares_1h", wide="close")
    assert len(program.read_text().splitlines()) < 40
    assert (raw["SIM-B"].pct_change().min() < -0.85, raw["SIM-E"].count()) == (True, 4 * 24)
    printed = run(shlex.join(["python", str(program)]))
    assert -5 < float(re.search(r"bars=120 worst=(\S+)%", printed)[1]) < 0


def test_the_columns_and_fields_that_are_listed_are_the_products(sample):
    shared = {"feed", "venue", "symbol", "trading_day", "time_ns"}
    tables = re.findall(r"^\| `((?:fact|dim)_\w+)` \|.*\| `(.*)` \|$", page("dwd"), re.M)
    assert [table for table, _ in sorted(tables)] == sorted(DWD_TABLES)
    for table, listed in tables:
        columns = "SELECT column_name FROM information_schema.columns WHERE table_schema = 'dwd' AND table_name = %s"
        assert set(listed.split()) - shared <= {name for [name] in sample.sql(columns, table)}
    [status], plan = rows("status sim_btc_1m"), connect().plan("sim_btc_1m", "2024-01-01", "2024-01-02")
    assert [name for name in status if not re.search(f"`{name}`|{name}=", page("freshness"))] == []
    assert [name for name in plan.manifest if f"`{name}`" not in page("replay")] == []


def test_the_systemd_unit_is_valid(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not on PATH")
    [unit], file = blocks(page("how-to/unattended"), "ini"), tmp_path / "marketdata.service"
    file.write_text(unit.code.replace("/srv/market/.venv/bin/marketdata", str(COMMAND)))
    done = subprocess.run(["systemd-analyze", "verify", file], capture_output=True, text=True)
    assert (done.returncode, file.name in done.stderr) == (0, False), done.stderr


def test_every_example_of_settings_is_valid():
    for block in blocks(MANUAL, "toml"):
        if not re.search(r'provider = "\w+:', block.code):  # which needs its module, and is tested with it
            settings = parse_settings(block.code, ROOT / "marketdata.toml")
            assert settings.feeds or settings.calendars or settings.universes


def test_every_command_that_is_not_run_here_exists_with_its_options():
    code = "".join(block.code for block in blocks(MANUAL, "sh", "ini", "crontab"))
    lines = re.findall(r"\bmarketdata ([a-z][^#>`\n]*)", code) + re.findall(
        r"`marketdata ([a-z][^`]*)`", MANUAL
    )
    assert len(lines) > 40
    for words in map(str.split, lines):
        command = typer.main.get_command(app)
        command = command.commands.get(" ".join(words[:2])) or command.commands[words[0]]
        command = command.commands[words[1]] if words[0] == "replay" else command
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, words


def test_every_setting_command_and_reason_is_in_the_manual():
    feeds = [provider_class(name, ROOT).feed_model for name in BUILT_IN]
    models = (*feeds, BackfillSettings, StorageSettings, DwdSettings, CalendarDefinition)
    names = [name for model in models for name in model.model_fields if name not in NOT_KEYS]
    names += [*typer.main.get_command(app).commands, *Reason]
    assert [name for name in names if not re.search(rf"(?m)(^|[`.]){name}\b", MANUAL)] == []


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    for each in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", each.read_text()):
            file = each.parent / target if target else each
            assert file.exists(), f"{each.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert [each for each in PAGES[1:] if f"({each.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def test_shown_output_must_match_but_for_what_is_left_out():
    assert shows("a\n…\nid … ok\n", "a\nb\nc\nid 12  ok\n")
    assert not any(shows("…\nb 1\n", printed) for printed in ("", "b 2\n", "ab 1\n", "b 1\nerror\n"))
