"""Timing a piece of work in a process of its own, and keeping the medians."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from resources.postgres.database import Database

COMMAND = str(Path(sys.executable).with_name("marketdata"))


class Sample(NamedTuple):
    seconds: float
    megabytes: float  # the process's peak, without PostgreSQL's
    result: Any = None
    cpu: float = 0  # seconds, with PostgreSQL's


@dataclass
class Results:
    samples: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))

    def add(self, name: str, sample: Sample) -> None:
        self.samples[name].append(sample)
        figures = f"{sample.seconds:.2f} s, {sample.cpu:.2f} CPU-s, {sample.megabytes:.0f} MB"
        print(f"{name}: {figures}", file=sys.stderr, flush=True)

    def seconds(self, name: str) -> float:
        return statistics.median(sample.seconds for sample in self.samples[name])

    def cpu(self, name: str) -> float:
        return statistics.median(sample.cpu for sample in self.samples[name])

    def figures(self, name: str) -> str:
        return f"{self.seconds(name):.1f} s, {self.cpu(name):.1f} CPU-s, {self.megabytes(name):,.0f} MB"

    def megabytes(self, name: str) -> float:
        return statistics.median(sample.megabytes for sample in self.samples[name])

    def require_agreement(self, *names: str) -> None:
        found = {json.dumps(sample.result) for name in names for sample in self.samples[name]}
        if len(found) != 1:
            raise SystemExit(f"{' and '.join(names)} got different results: {found}")


@dataclass(frozen=True)
class Store:
    """A project folder, with a database of its own on the benchmark's server."""

    folder: Path
    url: str

    @property
    def environment(self) -> dict[str, str]:
        ours = {
            "MARKETDATA_CONFIG": str(self.folder / "marketdata.toml"),
            "MARKETDATA_DATABASE_URL": self.url,
        }
        theirs = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MARKETDATA_", "DAGSTER_", "DWD_"))
        }
        return (
            theirs | ours | {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(self.folder / "dlt")}
        )

    def configure(self, text: str) -> None:
        (self.folder / "marketdata.toml").write_text(text)

    def sql(self, query: Any) -> list[tuple[Any, ...]]:
        with Database(self.folder, self.url).connect() as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

    def server(self) -> psutil.Process:
        with Database(self.folder, self.url).connect(migrated=False) as connection:
            return psutil.Process(psutil.Process(connection.info.backend_pid).ppid())

    def run(self, *command: str, statuses: Sequence[int] = (0,)) -> Sample:
        """The whole process, its start included. Its output is the result."""
        self.sql("CHECKPOINT")  # so that none pays for what the one before it wrote
        before = cpu_seconds(server := self.server())
        # Started by a small process, since a child's peak memory counts its parent's at the fork.
        done = subprocess.run(
            [sys.executable, "-c", _STOPWATCH, *command], env=self.environment, capture_output=True, text=True
        )
        output, _, figures = done.stdout.rstrip().rpartition("\n")
        status, seconds, kilobytes, cpu = json.loads(figures)
        if status not in statuses:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
        return Sample(seconds, kilobytes / 1024, output, cpu + cpu_seconds(server) - before)

    def work(self, work: Callable[..., None], *arguments: object) -> Sample:
        """A function of `ours` or `peers`, of which only the part inside `timed` counts."""
        call = f"from {work.__module__} import {work.__name__} as work; work(*{tuple(map(str, arguments))!r})"
        whole = self.run(sys.executable, "-c", call)
        seconds, result, cpu = json.loads(whole.result.splitlines()[-1])
        return Sample(seconds, whole.megabytes, result, cpu)


def cpu_seconds(process: psutil.Process) -> float:
    """Of a process and all that it has started, alive or not. It counts again if one ends meanwhile."""
    while True:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            total = sum(sum(each.cpu_times()[:4]) for each in family)
            if family[1:] == process.children(recursive=True):
                return total
        if not process.is_running():
            raise SystemExit(f"Process {process.pid} ended while it was being measured.")


_STOPWATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
print(f"\\n[{status}, {time.perf_counter() - began}, {peak}, {used.ru_utime + used.ru_stime}]")
"""


@contextmanager
def timed() -> Iterator[list[Any]]:
    """Whatever is put in the list is the result, for comparing with the other side's."""
    result: list[Any] = []
    began, cpu = time.perf_counter(), time.process_time()
    yield result
    print(json.dumps([time.perf_counter() - began, result, time.process_time() - cpu], default=str))


@dataclass(frozen=True)
class Bench:
    """The product's private server with its default settings, and a folder for files."""

    folder: Path
    results: Results

    @property
    def database(self) -> Database:
        return Database(self.folder / "server")

    @contextmanager
    def store(self) -> Iterator[Store]:
        with (
            tempfile.TemporaryDirectory(dir=self.folder, prefix="store") as folder,
            self.database.connect(migrated=False) as admin,
        ):
            name = Path(folder).name
            admin.execute(f"CREATE DATABASE {name}".encode())
            yield Store(Path(folder), self.database.url().replace("/postgres?", f"/{name}?"))
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)".encode())
