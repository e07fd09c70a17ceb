"""The most ordinary first job, thirty years of one share's daily bars, and what Dagster adds to it."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import COMMAND, Bench, Results, Sample, Store
from benchmarks.overheads import free_port
from resources.postgres.database import Database

SHARE = Path(__file__).parents[2] / "shared/more-samples/quandl/WIKI-AAPL.csv"
_SIZE = """SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'marketdata_dagster'::regnamespace"""
_CAUGHT_UP = """SELECT status = 'SKIPPED' AND tick_body !~ 'in flight|slow to read|waits'
    FROM marketdata_dagster.job_ticks
    WHERE tick_body LIKE '%"reconcile"%' AND status != 'STARTED' ORDER BY id DESC LIMIT 1"""


@contextmanager
def _added(bench: Bench, lines: list[str]) -> Iterator[tuple[Store, Path]]:
    """With a private server of its own, since the home's size is measured. Gives that server's folder too."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        (folder := Path(name)).chmod(0o755)
        (folder / SHARE.name).write_text("".join(lines))
        database = Database(folder / ".marketdata")
        assert database.server
        try:
            store = Store(folder, database.url())
            store.configure("")
            store.run(COMMAND, "add", str(folder / SHARE.name), "--symbol", "AAPL", "--calendar", "XNYS")
            yield store, database.server.data
        finally:
            database.server.stop()


def measure(bench: Bench, repeats: int) -> None:
    if not SHARE.exists():
        return
    lines, add = SHARE.read_text().splitlines(keepends=True), bench.results.add
    for repeat in range(repeats):
        with _added(bench, lines[:7]) as (store, _):
            add("six rows", store.run(COMMAND, "sync"))
        with _added(bench, lines) as (store, cluster):
            add("share", store.run(COMMAND, "sync", statuses=[0, 1]))
            files = {*(store.folder / ".marketdata").rglob("*"), *cluster.rglob("*")}
            add("share's home", Sample(0, sum(file.lstat().st_size for file in files) / 1e6))
            if not repeat:
                add("share caught up", _catching_up(store))


def _catching_up(store: Store) -> Sample:
    """How long `up` takes to record the old days, and the size of Dagster's tables then."""
    command, began = [COMMAND, "up", f"--port={free_port()}"], time.monotonic()
    with subprocess.Popen(command, env=store.environment, stdout=subprocess.DEVNULL) as up:
        try:
            while store.sql(_CAUGHT_UP) != [(True,)]:
                if time.monotonic() > began + 1200:
                    raise SystemExit("The sensor reconcile did not catch up.")
                time.sleep(1)
            return Sample(time.monotonic() - began, float(store.sql(_SIZE)[0][0]))
        finally:
            up.terminate()


def report(results: Results) -> Iterator[str]:
    if "share" not in results.samples:
        return
    whole, few, caught_up = (results.seconds(name) for name in ("share", "six rows", "share caught up"))
    home, tables = (results.megabytes(name) for name in ("share's home", "share caught up"))
    yield "\n| One share | Ours | Target |\n|---|---|---|"
    for what, figure, target, unit in (
        (f"first `sync`, {whole:.1f} s, beside {few:.1f} s for six rows", whole / few, 2.5, "×"),
        ("the home after it", home, 200, " MB"),
        (f"Dagster's tables once `up` has caught up, in {caught_up:.0f} s", tables, 100, " MB"),
    ):
        yield f"| {what} | {figure:.1f}{unit} | {target}{unit}{', **missed**' * (figure > target)} |"
