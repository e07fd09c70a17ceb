"""The `compare` command."""

from typing import Annotated

import typer

from marketdata_assets.cli.common import Jsonl, note, project_to_read
from marketdata_assets.cli.freshness import read_range
from marketdata_assets.cli.history import Symbols, print_all
from resources.core.errors import UsageError
from resources.core.wording import counted, listing


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A feed of candles.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another, of the same timeframe.")],
    tolerance: Annotated[str, typer.Option(help="How far prices may differ, like 5bp or 0.05%.")] = "5bp",
    symbols: Symbols = None,
    start: Annotated[str | None, typer.Option("--from", help="A date or a time, included.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="A date or a time, left out.")] = None,
    jsonl: Jsonl = False,
) -> None:
    """List the bars in which two feeds of candles disagree. It exits 1 if there are any."""
    from marketdata_assets.operations.comparison import COLUMNS, Comparison
    from replay.history.selection import find_feed
    from replay.history.snapshot import snapshot
    from replay.results import output
    from resources.coverage.pairing import BY_A_SPLIT
    from resources.settings.values import basis_points, read_tolerance

    try:
        allowed = read_tolerance(tolerance)
    except ValueError as error:
        raise UsageError(f"--tolerance: {error}") from None
    settings, database = project_to_read()
    with snapshot(database, [a, b]) as connection:
        one, other = (find_feed(connection, settings, name) for name in (a, b))
        found = Comparison(connection, one, other, allowed)
        tables = filter(len, found.differences(symbols or (), read_range(one, start, end)))
        if jsonl:
            print_all(lines for table in tables for lines in output.json_rows(table))
        else:
            print_all(output.aligned_lines(tables, COLUMNS))
    counts = found.counts
    if found.unpaired:
        note(f"Only one of the two has {listing(found.unpaired)}.")
    if found.objection:
        note(f"{found.objection}.")
    if found.rescaled:
        note(f"The prices of {listing(sorted({*found.rescaled}))} are apart {BY_A_SPLIT}.")
    if not counts["both"]:
        raise UsageError(f"{a} and {b} have no stored bar in common there, so nothing was compared.")
    note(
        f"{counts['differ']:,} of {counted(counts['both'], 'bar')} differ by more than "
        f"{basis_points(allowed)}. Within the time that both span, only {a} has {counts['a']:,} more, "
        f"and only {b} has {counts['b']:,}."
    )
    raise typer.Exit(int(counts["differ"] > 0))
