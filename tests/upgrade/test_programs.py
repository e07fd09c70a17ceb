"""Programs that follow an earlier release's manual still run. Those manuals are read from git's history."""

import shlex
import shutil
import subprocess
from contextlib import closing

import dagster as dg
import pytest
import yaml

from marketdata_assets.api import connect
from marketdata_assets.definitions import build_definitions
from resources.project.settings_file import parse_settings
from tests import manual
from tests.manual import ROOT, blocks, follow
from tests.project import Project
from tests.resources.providers.fake_binance import HOUR
from tests.resources.providers.fake_futures import Contract, FakeFutures
from tests.resources.providers.server import ms
from tests.resources.providers.test_conformance import FakeDesk
from tests.upgrade import RELEASES, VERSIONS
from tests.upgrade.interface import interface

COMMITS = {"0.1.0": "59a2832", "0.2.0": "ff0925a"}
NEVER_IN_A_MANUAL = {"api.Answer.restates"}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_name_command_option_and_setting_is_still_there(version):
    released = set((RELEASES / version / "interface.txt").read_text().splitlines())
    assert {"api.Store.frame(symbols)", "marketdata replay plan --allow-gaps", "[feeds] path"} <= released
    assert released - interface() <= NEVER_IN_A_MANUAL


def as_released(version, path):
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    commit = COMMITS[version]
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout's history lacks {commit}, which is release {version}")
    return subprocess.check_output(["git", "show", f"{commit}:{path}"], cwd=ROOT, text=True)


def code(version, page, language):
    found = [block.code for block in blocks(as_released(version, f"docs/{page}.md"), language)]
    assert found
    return found


@pytest.fixture(scope="module")
def loaded(tmp_path_factory, new_database):
    project = Project(tmp_path_factory.mktemp("sample"), new_database())
    for name in ("marketdata.toml", "sim_index.csv"):
        project.write(name, as_released("0.2.0", f"examples/{name}"))
    project.run("sync", expect=1)
    return project


@pytest.fixture
def sample(loaded, monkeypatch):
    monkeypatch.chdir(loaded.folder)
    for name, value in loaded.variables.items():
        monkeypatch.setenv(name, value)
    return loaded


@pytest.mark.parametrize(
    ("version", "page"),
    [
        *(("0.1.0", page) for page in ("files", "providers", "settings")),
        *(("0.2.0", page) for page in ("files", "providers", "calendars", "actions")),
    ],
)
def test_its_settings_are_valid(version, page):
    for text in code(version, page, "toml"):
        if "desk:Desk" not in text:  # which needs its module
            settings = parse_settings(text, ROOT / "marketdata.toml")
            assert settings.feeds or settings.calendars


@pytest.mark.soak
@pytest.mark.parametrize("page", ["tutorial", "how-to/daily-equities", "how-to/ticks-at-scale"])
def test_a_guide_of_0_2_prints_what_it_shows(project, monkeypatch, page):
    monkeypatch.chdir(project.folder)
    text = as_released("0.2.0", f"docs/{page}.md")
    # The changelog's step for a script that relied on `add` to take an early stop for a delisting.
    assert follow(text.replace("add prices.csv --name us", "add prices.csv --set listed=data --name us"))


@pytest.mark.soak
def test_the_guide_of_0_2_to_perpetuals_prints_what_it_shows(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    text, usdm = as_released("0.2.0", "docs/how-to/crypto-perpetuals.md"), 'provider = "binance"\n'
    funding = [(ms("2023-12-31") + 8 * HOUR * number, 8, "0.0001") for number in range(30)]
    with closing(FakeFutures()) as vendor:
        vendor.contracts = {
            name: Contract([("2023-12-01", None)], funding=funding) for name in ("BTCUSDT", "ETHUSDT")
        }
        vendor.clock = lambda: ms("2024-02-10")
        assert follow(text.replace(usdm, f'{usdm}base_url = "{vendor.url}"\n'))


@pytest.mark.soak
@pytest.mark.parametrize(
    "page", ["commands", "../README", "freshness", "research", "replay", "dwd", "operations", "architecture"]
)
def test_a_reference_page_of_0_2_prints_what_it_shows(sample, page):
    assert follow(as_released("0.2.0", f"docs/{page}.md".replace("docs/../", "")))


@pytest.mark.soak
@pytest.mark.parametrize("version", COMMITS)
def test_its_provider_conforms_and_loads(project, version):
    with closing(FakeDesk()) as desk:
        provider, check, *_, settings = (
            text.replace("http://127.0.0.1:8080", desk.url)
            for language in ("python", "toml")
            for text in code(version, "providers", language)
        )
        project.write("desk.py", provider)
        project.configure(settings)
        project.run("sync")
        project.python(check)
    assert project.value("SELECT count(*) FROM ods.candles") == 48


@pytest.mark.soak
def test_the_manual_of_0_1_runs_on_its_demo(project, run, monkeypatch):
    """It shows no output."""
    monkeypatch.chdir(project.folder)
    demo = as_released("0.1.0", "marketdata_assets/templates/demo.toml")
    project.configure(demo.replace("$start", "2024-01-01\nend = 2024-01-05"))
    run("sync", expect=1)
    for page in ("commands", "freshness", "operations", "replay"):
        for line in "".join(code("0.1.0", page, "sh")).splitlines():
            run(line)
    for query in (*code("0.1.0", "dwd", "sql"), *code("0.1.0", "architecture", "sql")):
        assert run(f"sql {shlex.quote(query)} --jsonl").out
    [readme] = blocks(as_released("0.1.0", "README.md"), "python")
    assert len(project.python(readme.code).splitlines()) == 1440
    for program in (*code("0.1.0", "replay", "python"), *code("0.1.0", "operations", "python")):
        project.python(program)


@pytest.mark.soak
def test_the_dagster_projects_and_run_configs_are_valid(sample):
    follow(as_released("0.2.0", "docs/how-to/dagster-project.md"))
    sample.python("import dagster, pipeline; dagster.Definitions.validate_loadable(pipeline.defs)")
    defs = build_definitions()
    jobs = {
        "dwd": defs.resolve_implicit_global_asset_job_def(),
        "replay": defs.resolve_job_def("replay_plan"),
    }
    for version in COMMITS:
        for page, job in jobs.items():
            assert dg.validate_run_config(job, yaml.safe_load(*code(version, page, "yaml")))


@pytest.mark.soak
@pytest.mark.parametrize(
    ("version", "line", "shown"),
    [
        ("0.1.0", "moving_average.py PLAN", "events=12960 complete=True fills=48 profit=0.02"),
        ("0.2.0", "moving_average.py PLAN", "events=12960 complete=True fills=48 profit=0.02"),
        ("0.2.0", "pandas_backtest.py PLAN sim_btc_1m", "bars_held=152 profit=0.37"),
        ("0.2.0", "duckdb_slippage.py PLAN", "turnover=1116671.25936 cost=57.302060"),
        ("0.2.0", "polars_flow.py sim_btc_trades", "2024-01-01T01:00:00.000000000+0000,120.702,111.926"),
        ("0.2.0", "momentum.py", "bars=120 worst=-0.22% return=0.2983%"),
    ],
)
def test_an_example_prints_what_it_did_under_0_2(sample, version, line, shown):
    name, _, arguments = line.partition(" ")
    program = sample.write(name, as_released(version, f"examples/{name}"))
    plan = connect().plan(["sim_btc_1m", "sim_btc_trades", "sim_btc_quotes"], "2024-01-02", "2024-01-03")
    assert shown in manual.run(f"python {program} {arguments.replace('PLAN', plan.path)}")
