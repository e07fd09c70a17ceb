"""`marketdata up` and other long-lived processes, started for a test and stopped after it."""

import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.project import COMMAND, Project

UNFINISHED = (
    "SELECT count(*) FROM marketdata_dagster.runs WHERE status NOT IN ('SUCCESS', 'FAILURE', 'CANCELED')"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=180, every=0.25):
    """Its first true value. An exception counts as "not yet" until the time is up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Exception):
            if value := condition():
                return value
        time.sleep(every)
    value = condition()
    assert value, f"it did not come about in {seconds} s"
    return value


@contextmanager
def private_project():
    """One with a server of its own, in a folder that the server's user can reach."""
    project = Project(tempfile.mkdtemp(prefix="marketdata-test-", dir="/tmp"))
    project.folder.chmod(0o755)
    try:
        yield project
    finally:
        project.run("down")
        shutil.rmtree(project.folder)


def start(project, *arguments, command=COMMAND, cwd=None, **environment):
    with (Path(project.folder) / f"{arguments[0]}.log").open("ab") as log:
        return subprocess.Popen(
            [command, *map(str, arguments)],
            cwd=cwd or project.folder,
            env=project.environment(**environment),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def running(project, *arguments, **options):
    """Stopped as by Ctrl-C."""
    process = start(project, *arguments, **options)
    try:
        yield process
    finally:
        members = family(process)
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.left_behind = [
            p for p in psutil.wait_procs(members[1:], timeout=5)[1] if p.status() != psutil.STATUS_ZOMBIE
        ]
        kill(members)
        process.wait()
