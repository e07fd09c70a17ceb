"""Run the contests, interleaved, and print the medians. It needs about 20 GB of disk."""

import argparse
import compileall
import os
import platform
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from benchmarks import changes, fixed, growth, lake, one_share, overheads, rows
from benchmarks.measure import Bench, Results
from benchmarks.report import report

Part = Callable[[Bench], None]


def parts_of(large: int, repeats: int) -> dict[str, Part]:
    """By name, in the order in which they run."""
    sizes = {"small": large // 10, "large": large}

    def big_feed(bench: Bench) -> None:
        for _ in range(repeats):
            lake.big_feed(bench, large, "large", with_reads=True)
        if lake.REAL_TRADES.exists():
            lake.real_disk(bench)

    def wide_feed(bench: Bench) -> None:
        for _ in range(repeats):
            lake.wide_feed(bench)

    def writing(bench: Bench) -> None:
        rows.writing(bench, sizes["small"], "small", with_peers=False)
        rows.writing(bench, large, "large", with_peers=True)

    def ledger(bench: Bench) -> None:
        overheads.wide_ledgers(bench, repeats)
        overheads.many_gaps(bench, repeats)

    return {
        "lake": big_feed,
        "wide": wide_feed,
        **changes.PARTS,
        "fixed": partial(fixed.measure, repeats=repeats),
        "growth": growth.measure,
        "writing": writing,
        "backfill": overheads.long_backfill,
        "share": partial(one_share.measure, repeats=repeats),
        "huge": partial(lake.big_feed, rows=10 * large, label="huge", with_reads=False),
        "reading": lambda bench: rows.reading_trades(bench, sizes["small"], repeats),
        "mixed": lambda bench: rows.reading_mixed(bench, sizes, repeats),
        "ledger": ledger,
        "startup": partial(overheads.starting_up, repeats=repeats),
    }


def has_run(name: str, part: Part, bench: Bench) -> bool:
    """A part that fails has no figures, and does not cost the others theirs."""
    began, before = time.monotonic(), set(bench.results.samples)
    try:
        part(bench)
    except (Exception, SystemExit):
        traceback.print_exc()
        for label in bench.results.samples.keys() - before:
            del bench.results.samples[label]
        return False
    print(f"The part {name} took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=10_000_000, help="the larger size; the smaller is a tenth"
    )
    parser.add_argument("--repeats", type=int, default=3, help="of the parts that repeat")
    parser.add_argument("--only", nargs="+", choices=list(parts_of(0, 0)))
    given = parser.parse_args()
    for package in ("marketdata_assets", "dwd_assets", "replay", "resources"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)  # as installing does
    results = Results()
    with tempfile.TemporaryDirectory(prefix="marketdata-bench-") as folder:
        os.chmod(folder, 0o755)
        bench = Bench(Path(folder), results)
        try:
            with bench.database.connect(migrated=False) as connection:
                version = connection.info.server_version // 10_000
            parts = parts_of(given.rows, given.repeats)
            failed = [name for name in given.only or parts if not has_run(name, parts[name], bench)]
        finally:
            assert bench.database.server
            bench.database.server.stop()
    machine = f"{os.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(
        f"{machine}, PostgreSQL {version}, Python {platform.python_version()}. Up to {given.repeats} runs.\n"
    )
    tables = [report(results, given.rows // 10, given.rows), lake.report(results, given.rows)]
    tables += (module.report(results) for module in (changes, fixed, growth, one_share))
    text = "\n".join(line for table in tables for line in table)
    print(re.sub(r"(?m)^\|.*\n(\|---)+\|(\n\n|\n?\Z)", "", text))  # less the tables of parts that did not run
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")


main()
