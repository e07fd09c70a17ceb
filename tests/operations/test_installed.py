"""The product as users get it: a wheel in a clean environment, and plain `dagster dev`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import candles_csv, feed, times
from tests.running import eventually, free_port, private_project, running

CHECKOUT = Path(__file__).parents[2]
BACKTEST = """
from marketdata_assets.api import ReplaySessionFactory, connect

with connect() as store:
    plan = store.plan(["f"], start="2024-01-01", end="2024-01-02")
closes = []
ReplaySessionFactory(lambda clock: lambda event: closes.append(event.close)).create(plan).run()
print(len(closes), sum(closes))
"""


def with_decoys(project):
    project.write("resources.py", "raise SystemExit('a decoy was imported')")
    project.write("replay.py", "raise SystemExit('a decoy was imported')")


@pytest.mark.skipif(not os.environ.get("CI"), reason="it downloads every dependency; CI=true runs it")
def test_a_wheel_built_from_a_git_url_works_in_a_clean_environment(tmp_path):
    def call(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    programs = tmp_path / "environment" / "bin"
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{CHECKOUT.as_uri()}")
    call(programs / "pip", "install", *tmp_path.glob("*.whl"))
    with private_project() as project:
        with_decoys(project)
        call(programs / "marketdata", "init", cwd=project.folder)
        project.configure(feed(start="2024-01-01", end="2024-01-01"))
        project.write("data/a.csv", candles_csv(times("2024-01-01T00:00", "2024-01-01T23:59")))
        call(programs / "marketdata", "sync", cwd=project.folder)
        assert "status=fresh" in call(programs / "marketdata", "status", cwd=project.folder)
        call(
            programs / "marketdata",
            "replay",
            "plan",
            "f",
            "--from",
            "2024-01-01",
            "--to",
            "2024-01-02",
            cwd=project.folder,
        )
        assert (
            call(programs / "python", project.write("backtest.py", BACKTEST), cwd=project.folder)
            == "1440 144000\n"
        )


def test_plain_dagster_dev_loads_a_feed_by_its_sensors():
    with private_project() as project:
        with_decoys(project)
        project.configure(feed(provider="simulated", start="2024-01-01", end="2024-01-01"))
        project.write("dagster.yaml", "telemetry: {enabled: false}")
        dagster = Path(sys.executable).with_name("dagster")
        with running(
            project, "dev", "-w", CHECKOUT / "workspace.yaml", "--port", free_port(), command=dagster
        ):
            eventually(lambda: project.value("SELECT count(*) FROM dwd.fact_candle") == 1440, every=1)
