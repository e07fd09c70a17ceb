"""The results as Markdown tables, each beside its target."""

from collections.abc import Iterator

from benchmarks.measure import Results
from benchmarks.overheads import DAYS, DAYS_ONE_BY_ONE


def _figure(results: Results, name: str) -> str:
    memory = f", {results.megabytes(name):,.0f} MB" if results.megabytes(name) else ""
    return f"{results.seconds(name):,.2f} s{memory}"


def report(results: Results, small: int, large: int) -> Iterator[str]:
    """Only the rows whose contests were run."""
    few, many = f"{small / 1e6:g}M", f"{large / 1e6:g}M"
    contests = [  # what, ours, the peer and what it is, how much more work ours does, and the target
        (f"{many} trades into ODS", "load large", "copy", "bare `COPY`", 1, 0.7),
        ("the same", "load large", "dlt", "dlt merge", 1, 2.5),
        ("the same file again", "reload large", "load large", "our first load", 1, 1),
        ("DWD merge of those trades", "merge large", "insert select", "bare `INSERT … SELECT`", 1, 0.7),
        (f"a frame of {few} trades", "frame", "read_sql", "`pandas.read_sql`", 1, 3),
        (
            f"a plan of {many} mixed events",
            "plan large",
            "read_sql mixed",
            f"`read_sql` of {few}, per row",
            large / small,
            2.5,
        ),
        (f"{few} typed events", "events", "engine", "NautilusTrader's engine", 1, 3),
        (f"frames of {few} trades from a plan", "frames", "catalog", "NautilusTrader's catalog", 1, 1.5),
        (
            f"a {DAYS:,}-day backfill",
            "backfill",
            "run per day",
            f"{DAYS_ONE_BY_ONE} queued runs, per day",
            DAYS / DAYS_ONE_BY_ONE,
            50,
        ),
        ("`status`", "status", "import dagster", "`import dagster`", 1, 1),
        ("`--help`", "help", "import dagster", "`import dagster`", 1, 1),
    ]
    yield "| Work | Ours | Beside | Theirs | Our speed | Target |\n|---|---|---|---|---|---|"
    for what, ours, peer, peer_name, scale, target in contests:
        if ours in results.samples and peer in results.samples:
            ratio = results.seconds(peer) * scale / results.seconds(ours)
            verdict = f"{target:g}×, **missed**" if ratio < target else f"{target:g}×"
            cells = what, _figure(results, ours), peer_name, _figure(results, peer), f"{ratio:,.2f}×", verdict
            yield f"| {' | '.join(cells)} |"
    yield f"\n| Work | {few} rows | {many} rows | Time | Memory |\n|---|---|---|---|---|"
    for work in ("load", "merge", "plan", "playback", "mixed frames", "one day", "status"):
        less, more = f"{work} small", f"{work} large"
        if more in results.samples:
            growth = (
                f"{figure(more) / figure(less):.2f}×" for figure in (results.seconds, results.megabytes)
            )
            yield f"| {work} | {_figure(results, less)} | {_figure(results, more)} | {' | '.join(growth)} |"
    yield "\n| Ledger | `status` | The sensor `repair_gaps` |\n|---|---|---|"
    for label, what in (
        ("minutes", "500 symbols, 5 years of minutes"),
        ("days", "3,000 symbols, 25 years of days"),
    ):
        if f"tick {label}" in results.samples:
            status, tick = (results.seconds(f"{work} {label}") for work in ("status", "tick"))
            yield f"| {what} | {status:.2f} s | {tick:.2f} s |"
    for state in ("open", "accepted"):
        if f"status {state}" in results.samples:
            yield f"| 100,000 {state} gaps | {results.seconds(f'status {state}'):.2f} s | |"
