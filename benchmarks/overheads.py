"""The contests that are about overhead and not rows: long backfills, wide ledgers, and starting up."""

import random
import socket
import subprocess
import sys
import time
from datetime import date, timedelta

import httpx

from benchmarks import ours
from benchmarks.measure import COMMAND, Bench, Sample, Store
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span, subtract, union
from resources.coverage.entries import Entry, Event
from resources.postgres.database import Database
from resources.project.settings_file import load_settings
from resources.store import ledger
from resources.store.feeds import register_feed

DAYS, DAYS_ONE_BY_ONE = 3650, 30
_RUNS = """SELECT count(*) FILTER (WHERE status = 'SUCCESS'),
    max(end_time) - min(extract(epoch FROM create_timestamp))::float
    FROM marketdata_dagster.runs JOIN marketdata_dagster.run_tags USING (run_id) WHERE key = '{}'"""
_LAUNCH = "mutation ($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def span_of_runs(store: Store, tag: str, count: int) -> Sample:
    """From the first one's request to the last one's end."""
    deadline = time.monotonic() + 1200
    while time.monotonic() < deadline:
        time.sleep(1)
        if store.sql("SELECT to_regclass('marketdata_dagster.run_tags')") != [(None,)]:
            [(done, seconds)] = store.sql(_RUNS.format(tag))
            if done == count:
                return Sample(seconds, 0)
    raise SystemExit(f"The runs tagged {tag} did not succeed.")


def launch_day(port: int, token: str, day: str) -> None:
    """Of the feed `daily`, as the UI's Materialize does."""
    where = {
        "repositoryLocationName": "marketdata",
        "repositoryName": "__repository__",
        "jobName": "__ASSET_JOB",
    }
    run = {
        "selector": where | {"assetSelection": [{"path": ["ods", "daily"]}]},
        "executionMetadata": {"tags": [{"key": "dagster/partition", "value": day}]},
    }
    httpx.post(
        f"http://127.0.0.1:{port}/graphql",
        json={"query": _LAUNCH, "variables": {"run": run}},
        headers={"Authorization": f"Bearer {token}"},
        timeout=60,
    ).raise_for_status()


def long_backfill(bench: Bench) -> None:
    """Both through the real daemon and its queue."""
    days = [date(2010, 1, 1) + timedelta(offset) for offset in range(DAYS)]
    port = free_port()
    with bench.store() as store:
        (store.folder / "A.csv").write_text(
            "date,open,high,low,close,volume\n" + "".join(f"{day},1,2,1,2,5\n" for day in days)
        )
        store.configure(
            '[feeds.daily]\nkind = "candles"\nprovider = "files"\npath = "{symbol}.csv"\ntimeframe = "1d"\n'
            f'start = {days[0]}\nend = {days[-1]}\n[dwd]\nonly_tables = ["fact_bar"]\n'
        )
        with subprocess.Popen(
            [COMMAND, "up", f"--port={port}"],
            env=store.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as up:
            try:
                assert up.stdout
                token = up.stdout.readline().decode().strip().partition("?token=")[2]
                bench.results.add("backfill", span_of_runs(store, "marketdata/load", 1))
                results = """SELECT count(DISTINCT partition) FROM marketdata_dagster.asset_check_executions
                    WHERE execution_status = 'SUCCEEDED'"""
                assert store.sql(results) == [(DAYS,)]
                for day in days[:DAYS_ONE_BY_ONE]:
                    launch_day(port, token, f"{day}")
                bench.results.add("run per day", span_of_runs(store, "dagster/partition", DAYS_ONE_BY_ONE))
            finally:
                up.terminate()


def wide_ledgers(bench: Bench, repeats: int) -> None:
    """Entries with no rows, which neither `status` nor a tick reads. Each symbol has five holes."""
    chance = random.Random(7)
    for label, symbols, timeframe, first_year in (("minutes", 500, "1m", 2020), ("days", 3000, "1d", 2000)):
        with bench.store() as store:
            store.configure(
                f'[feeds.f]\nkind = "candles"\nprovider = "simulated"\ncalendar = "XNYS"\n'
                f'timeframe = "{timeframe}"\nstart = {first_year}-01-01\nend = 2024-12-31\n'
                f"symbols = {[f'S{number}' for number in range(symbols)]}\n"
                "[backfill]\nmax_attempts = 1\n"
            )
            feed = load_settings(store.folder / "marketdata.toml").feed("f")
            calendar = feed_calendar(feed)
            span, hours = calendar.span_of(feed.start, feed.end), calendar.expected_hours(feed)
            with Database(store.folder, store.url).connect() as connection:
                register_feed(connection, feed)
                for symbol in feed.symbols:
                    holes = union(
                        Span(int(start), int(start) + feed.step)
                        for start in chance.sample(list(hours.opens), 5)
                    )
                    entry = Entry(
                        Event.LOAD,
                        span,
                        ledger.now_ns(),
                        due=span.end,
                        held=subtract([span], holes),
                        records=span,
                        rules=feed.rules,
                    )
                    ledger.append(connection, feed, symbol, entry)
            for _ in range(repeats):
                bench.results.add(f"status {label}", store.run(COMMAND, "status", statuses=[1]))
                bench.results.add(f"tick {label}", store.work(ours.tick, "repair_gaps"))


def many_gaps(bench: Bench, repeats: int) -> None:
    """Every other 1s bar is lacking, 100,000 times."""
    with bench.store() as store:
        seconds = [*range(0, 200_000, 2), *range(200_000, 3 * 86_400)]
        rows = (f"{1_704_067_200 + second},1,2,1,1,1\n" for second in seconds)
        (store.folder / "a.csv").write_text("".join(["time,open,high,low,close,volume\n", *rows]))
        store.configure(
            '[feeds.f]\nkind = "candles"\nprovider = "files"\npath = "a.csv"\nsymbols = ["A"]\n'
            'timeframe = "1s"\nstart = 2024-01-01\nend = 2024-01-03\ndwd = []\n'
        )
        store.run(COMMAND, "sync", statuses=[1])
        for _ in range(repeats):
            bench.results.add("status open", store.run(COMMAND, "status", statuses=[1]))
        store.run(COMMAND, "gaps", "accept", "f", "--from", "2024-01-01", "--to", "2024-01-04", "--note", "-")
        for _ in range(repeats):
            bench.results.add("status accepted", store.run(COMMAND, "status"))


def starting_up(bench: Bench, repeats: int) -> None:
    with bench.store() as store:
        store.run(COMMAND, "init")
        for _ in range(repeats + 2):
            bench.results.add("help", store.run(COMMAND, "--help"))
            bench.results.add("status", store.run(COMMAND, "status", statuses=[1]))
            bench.results.add("import dagster", store.run(sys.executable, "-c", "import dagster"))
