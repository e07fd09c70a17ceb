"""What every user pays, whatever the data: a `sync` with nothing to do, a run's start, and an idle `up`."""

import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

from benchmarks import changes
from benchmarks.measure import COMMAND, Bench, Results, Sample, Store, cpu_seconds
from benchmarks.overheads import free_port, launch_day, span_of_runs

_IDLE_SECONDS, _RUNS = 30, 5
_FIRST_TICKS = "SELECT count(DISTINCT selector_id) FROM marketdata_dagster.job_ticks WHERE status = 'SKIPPED'"


def idle_sync(bench: Bench, store: Store, repeats: int) -> None:
    for _ in range(repeats):
        bench.results.add("idle sync", store.run(COMMAND, "sync"))
        bench.results.add("bare dagster", store.run(sys.executable, "-c", "import dagster"))


def under_up(bench: Bench, store: Store) -> None:
    """The CPU is that of all its processes and PostgreSQL. A run's is what it adds to an idle `up`."""
    port, server = free_port(), store.server()
    command = [COMMAND, "up", f"--port={port}"]
    with psutil.Popen(
        command, env=store.environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as up:

        def used() -> tuple[float, float]:
            return time.monotonic(), cpu_seconds(up) + cpu_seconds(server)

        try:
            token = up.stdout.readline().decode().strip().partition("?token=")[2]
            while store.sql(_FIRST_TICKS) != [(4,)]:
                time.sleep(1)
            launch_day(port, token, "2019-01-01")  # the first may have more to do
            span_of_runs(store, "dagster/partition", 1)
            time.sleep(10)
            began, before = used()
            time.sleep(_IDLE_SECONDS)
            rested, idle = used()
            rate = (idle - before) / (rested - began)
            memory = sum(each.memory_full_info().pss for each in (up, *up.children(recursive=True)))
            bench.results.add("idle up", Sample(60, memory / 2**20, cpu=60 * rate))
            for day in range(_RUNS):
                launch_day(port, token, f"2019-01-{day + 2:02}")
            span_of_runs(store, "dagster/partition", 1 + _RUNS)
            time.sleep(2)  # for their processes to end
            ended, after = used()
            cpu = after - idle - rate * (ended - rested)
            bench.results.add("run under up", Sample((ended - rested - 2) / _RUNS, 0, cpu=cpu / _RUNS))
        finally:
            up.terminate()


def measure(bench: Bench, repeats: int) -> None:
    with bench.store() as store:
        changes.write_market(store, 3, 30, 30)
        changes.sync(store, 90)
        idle_sync(bench, store, repeats)
        under_up(bench, store)


def report(results: Results) -> Iterator[str]:
    if "idle up" not in results.samples:
        return
    bare = results.cpu("bare dagster")
    yield f"\n| Fixed cost | CPU | Beside `import dagster`, {bare:.2f} CPU-s | Memory |\n|---|---|---|---|"
    for what, name in (
        (f"a `sync` with nothing to do, in {results.seconds('idle sync'):.1f} s", "idle sync"),
        ("a run under `up` that loads one day again", "run under up"),
        ("a minute of an idle `up`", "idle up"),
    ):
        memory = f"{results.megabytes(name):,.0f} MB" if results.megabytes(name) else ""
        yield f"| {what} | {results.cpu(name):.2f} s | {results.cpu(name) / bare:.1f}× | {memory} |"
