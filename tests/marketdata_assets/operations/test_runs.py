"""Previews, runs that die or only seem to, interruptions, and the upkeep schedule."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import pytest

from resources.dagster import runs
from tests import scripted
from tests.builders import candles_csv, feed
from tests.pipeline import SENSORS, days_of, pipeline, synced, verdict
from tests.project import Project
from tests.running import eventually, start

HOURLY = {"provider": scripted.NAME, "timeframe": "1h", "start": "2024-01-01", "end": "2024-01-05", "dwd": []}
ROOT = str(Path(__file__).parents[3])


@pytest.fixture
def impatient(monkeypatch):
    """Any silence is long enough, so only its connection can show that a run lives."""
    monkeypatch.setattr(runs, "_SILENT_IN_A_STEP", 0)
    monkeypatch.setattr(runs, "_SILENT_BETWEEN_STEPS", 0)


def every_row(project):
    tables = project.sql(
        """SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
        WHERE schemaname IN ('marketdata', 'marketdata_dagster', 'ods', 'dwd')"""
    )
    return {name: sorted(project.sql(f"SELECT t::text FROM {name} AS t")) for (name,) in tables}


def preview(sensors):
    """What "Preview tick result" sends, through Dagster's own GraphQL and code server."""
    where = 'repositoryLocationName: "marketdata", repositoryName: "__repository__"'
    ticks = " ".join(
        f"""tick{at}: sensorDryRun(selectorData: {{{where}, sensorName: "{name}"}}, cursor: null) {{
            ... on DryRunInstigationTick {{ evaluationResult {{ error {{ message }} runRequests {{ runConfigYaml }} }} }} }}"""
        for at, name in enumerate(sensors)
    )
    command = [Path(sys.executable).with_name("dagster-graphql"), "-w", f"{ROOT}/workspace.yaml"]
    printed = subprocess.check_output(
        [*command, "-t", f"mutation {{ {ticks} }}"], env=os.environ | {"PYTHONPATH": ROOT}, text=True
    )
    return [
        tick["evaluationResult"]
        for tick in json.loads(next(line for line in printed.splitlines() if line.startswith("{")))[
            "data"
        ].values()
    ]


def test_a_preview_of_any_sensor_changes_nothing_though_a_tick_would(project, webhook):
    files = feed("files", timeframe="1d", start="2024-01-01", end="2024-01-01")
    project.configure(feed(**HOURLY | {"dwd": None}) + feed("new", **HOURLY) + files)
    project.write("data/a.csv", candles_csv(["2024-01-01"]))
    scripted.script(project, fails=[["A", "2024-01-05", "2024-01-06", None]])
    project.load("f")
    with pipeline(project) as dagster:
        dead = dg.DagsterRun("replay_plan", str(uuid.uuid4()), status=dg.DagsterRunStatus.STARTED)
        dagster.instance.add_run(dead)
        project.sql("UPDATE marketdata_dagster.runs SET create_timestamp = '2024-01-01'")
        dagster.instance.run_storage.get_run_storage_id()  # which Dagster makes up on first use
        before = every_row(project)
        results = preview(SENSORS * 2)
        assert [(result["error"], bool(result["runRequests"])) for result in results] == [(None, True)] * 8
        assert [len(result["runRequests"]) for result in results] == [1, 2, 2, 1] * 2
        assert (every_row(project), webhook.texts) == (before, [])

        assert [len(dagster.tick(sensor)) for sensor in SENSORS] == [1, 2, 2, 1]
        assert webhook.texts == ["f: error: A: the vendor answered 500"]
        assert dagster.instance.get_run_by_id(dead.run_id).is_failure
        assert not dagster.history("ods/f", "freshness")[-1].passed


def test_a_dead_run_is_failed_and_a_strangers_run_is_left_alone(project, impatient):
    project.configure(feed(**HOURLY) + '[backfill]\nfirst_wait = "1s"')
    with pipeline(project) as dagster:
        [request] = dagster.tick("repair_gaps")
        ours = dagster.enqueue(request)
        theirs = dagster.instance.create_run_for_job(dg.GraphDefinition("theirs").to_job())
        with project.database.connect() as worker:
            runs.claim_run(dagster.instance, worker, ours)
            assert dagster.tick("repair_gaps") == []
            assert not dagster.instance.get_run_by_id(ours.run_id).is_finished
        time.sleep(1)
        assert [days_of(again) for again in dagster.tick("repair_gaps")] == [("2024-01-01", "2024-01-05")]
        assert dagster.instance.get_run_by_id(ours.run_id).is_failure
        assert not dagster.instance.get_run_by_id(theirs.run_id).is_finished


@contextmanager
def held_sync(project, instance, expect=0):
    """A real `sync`, whose run is inside the provider's constructor until the block ends."""
    scripted.script(project, held=True)
    with start(project, "sync", PYTHONPATH=ROOT) as process:
        try:
            [run] = eventually(instance.get_runs, 60)
            eventually(lambda: instance.get_run_step_stats(run.run_id), 60)
            time.sleep(1)
            yield process, run.run_id
        finally:
            scripted.script(project)
    assert process.returncode == expect


def test_a_run_is_alive_however_long_its_providers_constructor_takes(project, impatient):
    project.configure(feed(**HOURLY))
    with pipeline(project) as dagster, held_sync(project, dagster.instance) as (_, run_id):
        assert dagster.tick("repair_gaps") == []
        assert not dagster.instance.get_run_by_id(run_id).is_finished


def test_two_projects_on_one_instance_leave_each_others_runs_alone(
    project, new_database, tmp_path_factory, monkeypatch, impatient
):
    shared, other = (
        tmp_path_factory.mktemp("shared"),
        Project(tmp_path_factory.mktemp("other"), new_database()),
    )
    (shared / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(shared))
    for each in (project, other):  # the same feed, and so the same asset keys
        each.configure(feed(**HOURLY) + "[storage]\nkeep_runs = 0")
    with pipeline(project) as dagster:
        with held_sync(other, dagster.instance) as (_, run_id):
            [request] = dagster.tick("repair_gaps")
            ours = dagster.run(request).run_id
            assert not dagster.instance.get_run_by_id(run_id).is_finished
        dagster.backfill("ods/f", "2024-01-01", "2024-01-05")
        assert synced(project) == []  # which deletes old runs
        assert (dagster.instance.has_run(ours), dagster.instance.has_run(run_id)) == (False, True)


def test_a_vendors_service_interrupted_is_an_ordinary_error(project):
    project.configure(feed(**HOURLY) + feed("next", **HOURLY | {"symbols": ["B"]}))
    causes = {"A": "503 Service Interrupted: KeyboardInterrupt, DagsterExecutionInterruptedError"}
    scripted.script(project, fails=[["A", "2024-01-01", "2024-01-06", None]], causes=causes)
    assert causes["A"] in project.run("sync", expect=3, PYTHONPATH=ROOT).stderr
    assert [verdict(project, name).split()[0] for name in ("f", "next")] == ["status=error", "status=fresh"]


def test_ctrl_c_stops_a_sync_before_its_next_feed(project):
    project.configure(feed(**HOURLY) + feed("next", **HOURLY))
    with pipeline(project) as dagster:
        with held_sync(project, dagster.instance, expect=130) as (process, run_id):
            process.send_signal(signal.SIGINT)
            time.sleep(0.5)
        assert [(run.run_id, run.is_finished) for run in dagster.instance.get_runs()] == [(run_id, True)]


def test_the_upkeep_schedule_runs_a_job_that_deletes_old_runs_and_caches(project):
    project.configure(feed(**HOURLY) + "[storage]\nkeep_runs = 0")
    old, new = (project.write(f".marketdata/scratch/f/{name}", "") for name in ("old", "new"))
    os.utime(old, (0, 0))
    with pipeline(project) as dagster:
        first, second = (dagster.backfill("ods/f", "2024-01-01", "2024-01-01").run_id for _ in range(2))
        job = dagster.definitions.resolve_job_def(
            dagster.definitions.resolve_schedule_def("tidy_up_hourly").job_name
        )
        upkeep = [job.execute_in_process(instance=dagster.instance).run_id for _ in range(2)]
        assert [dagster.instance.has_run(run) for run in (first, second, *upkeep)] == [
            False,
            True,
            False,
            True,
        ]
    assert (old.exists(), new.exists()) == (False, True)
