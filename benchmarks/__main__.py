"""Run the contests, interleaved, and print the medians. It needs about 20 GB of disk."""

import argparse
import compileall
import os
import platform
import tempfile
from pathlib import Path

import psutil

from benchmarks import lake, overheads, rows
from benchmarks.measure import Bench, Results
from benchmarks.report import report

PARTS = ("writing", "reading", "mixed", "backfill", "ledger", "startup", "lake", "wide", "huge")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=10_000_000, help="the larger size; the smaller is a tenth"
    )
    parser.add_argument("--repeats", type=int, default=3, help="but for writing, backfill and huge")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    for package in ("marketdata_assets", "dwd_assets", "replay", "resources"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)  # as installing does
    sizes, results = {"small": given.rows // 10, "large": given.rows}, Results()
    with tempfile.TemporaryDirectory(prefix="marketdata-bench-") as folder:
        os.chmod(folder, 0o755)
        bench = Bench(Path(folder), results)
        try:
            with bench.database.connect(migrated=False) as connection:
                version = connection.info.server_version // 10_000
            for _ in range(given.repeats):
                if "lake" in given.only:
                    lake.big_feed(bench, given.rows, "large", with_reads=True)
                if "wide" in given.only:
                    lake.wide_feed(bench)
            for label, size in sizes.items() if "writing" in given.only else ():
                rows.writing(bench, size, label, with_peers=label == "large")
            if "backfill" in given.only:
                overheads.long_backfill(bench)
            if "lake" in given.only and lake.REAL_TRADES.exists():
                lake.real_disk(bench)
            if {"lake", "huge"} <= {*given.only}:
                lake.big_feed(bench, 10 * given.rows, "huge", with_reads=False)
            if "reading" in given.only:
                rows.reading_trades(bench, sizes["small"], given.repeats)
            if "mixed" in given.only:
                rows.reading_mixed(bench, sizes, given.repeats)
            if "ledger" in given.only:
                overheads.wide_ledgers(bench, given.repeats)
                overheads.many_gaps(bench, given.repeats)
            if "startup" in given.only:
                overheads.starting_up(bench, given.repeats)
        finally:
            assert bench.database.server
            bench.database.server.stop()
    machine = f"{os.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(
        f"{machine}, PostgreSQL {version}, Python {platform.python_version()}. Up to {given.repeats} runs.\n"
    )
    print("\n".join([*report(results, *sizes.values()), *lake.report(results, given.rows)]))


main()
