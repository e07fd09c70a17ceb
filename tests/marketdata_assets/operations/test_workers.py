"""Two Celery workers that share only PostgreSQL, a real broker and a bucket."""

import shutil
import uuid
from contextlib import ExitStack

import pytest

from tests.builders import feed
from tests.pipeline import synced
from tests.project import Project
from tests.running import UNFINISHED, eventually, family, free_port, kill, running
from tests.soak.comparison import contents

REDIS = shutil.which("redis-server")
SETTINGS = (
    feed("t", kind="trades", provider="simulated", start="2024-01-01", end="2024-02-20", store="parquet")
    + feed("c", provider="simulated", start="2024-01-01", end="2024-01-10")
    + '[backfill]\nfirst_wait = "1s"\n'
)


@pytest.mark.skipif(not REDIS, reason="no redis-server is on PATH")
@pytest.mark.soak
def test_two_workers_give_the_one_machine_result_though_one_is_killed_in_mid_load(
    project, tmp_path_factory, new_database, s3
):
    project.configure(SETTINGS)
    s3.mkdir(bucket := uuid.uuid4().hex)
    synced(project)
    url, port = new_database(), free_port()
    broker = {"MARKETDATA_BROKER_URL": f"redis://127.0.0.1:{port}/0"}
    coordinator, *machines = (Project(tmp_path_factory.mktemp("machine"), url) for _ in range(3))
    with ExitStack() as stack:
        for machine in (coordinator, *machines):
            machine.configure(f'{SETTINGS}[storage]\nlake = "s3://{bucket}"')
        stack.enter_context(
            running(coordinator, "--port", port, "--bind", "127.0.0.1", "--save", "", command=REDIS)
        )
        workers = [
            stack.enter_context(running(machine, "worker", PGAPPNAME=f"worker {at}", **broker))
            for at, machine in enumerate(machines)
        ]
        # A load takes this lock last, with its rows written, so holding it stops one in mid-transaction.
        with coordinator.database.connect() as gate, gate.transaction():
            gate.execute("SELECT FROM marketdata.commit_clock FOR UPDATE")
            stack.enter_context(running(coordinator, "up", "--port", free_port(), **broker))
            held = "SELECT count(DISTINCT application_name) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name LIKE 'worker%'"
            eventually(lambda: coordinator.value(held) == 2)
            kill(family(workers[0]))
        expected = contents(project)
        eventually(lambda: coordinator.value(UNFINISHED) == 0 and contents(coordinator) == expected, 300, 2)
    assert coordinator.value("SELECT count(*) FROM marketdata_dagster.runs WHERE status = 'FAILURE'") == 1
    assert coordinator.run("history", "t").stdout == project.run("history", "t").stdout
