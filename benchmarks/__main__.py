"""Run the contests, interleaved, and print the medians. It needs about 20 GB of disk."""

import argparse
import compileall
import os
import platform
import tempfile
from collections.abc import Collection
from pathlib import Path

import psutil

from benchmarks import lake, one_share, overheads, rows
from benchmarks.measure import Bench, Results
from benchmarks.report import report

PARTS = ("writing", "reading", "mixed", "backfill", "share", "ledger", "startup", "lake", "wide", "huge")


def measure(bench: Bench, parts: Collection[str], sizes: dict[str, int], repeats: int) -> None:
    for _ in range(repeats):
        if "lake" in parts:
            lake.big_feed(bench, sizes["large"], "large", with_reads=True)
        if "wide" in parts:
            lake.wide_feed(bench)
    if "writing" in parts:
        rows.writing(bench, sizes["small"], "small", with_peers=False)
        rows.writing(bench, sizes["large"], "large", with_peers=True)
    if "backfill" in parts:
        overheads.long_backfill(bench)
    if "share" in parts and one_share.SHARE.exists():
        one_share.measure(bench, repeats)
    if "lake" in parts and lake.REAL_TRADES.exists():
        lake.real_disk(bench)
    if {"lake", "huge"} <= {*parts}:
        lake.big_feed(bench, 10 * sizes["large"], "huge", with_reads=False)
    if "reading" in parts:
        rows.reading_trades(bench, sizes["small"], repeats)
    if "mixed" in parts:
        rows.reading_mixed(bench, sizes, repeats)
    if "ledger" in parts:
        overheads.wide_ledgers(bench, repeats)
        overheads.many_gaps(bench, repeats)
    if "startup" in parts:
        overheads.starting_up(bench, repeats)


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
            measure(bench, given.only, sizes, given.repeats)
        finally:
            assert bench.database.server
            bench.database.server.stop()
    machine = f"{os.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(
        f"{machine}, PostgreSQL {version}, Python {platform.python_version()}. Up to {given.repeats} runs.\n"
    )
    tables = report(results, *sizes.values()), lake.report(results, given.rows), one_share.report(results)
    print("\n".join(line for table in tables for line in table))


main()
