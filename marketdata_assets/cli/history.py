"""The `history` command."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from marketdata_assets.cli.common import note, project_to_read
from replay.history.arguments import Options
from resources.core.errors import UsageError
from resources.core.wording import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from replay.history.views import Reading, View

Symbols = Annotated[list[str] | None, typer.Option("--symbol", help="Only this symbol. It can be repeated.")]
Universe = Annotated[str | None, typer.Option(help="Keep each symbol only while it is a member of this.")]
MembersOnly = Annotated[
    bool, typer.Option("--members-only/--no-members-only", help="If not, all the prices of every member.")
]


def history(
    feed: Annotated[str, typer.Argument(help="A feed's name.")],
    symbols: Symbols = None,
    start: Annotated[str | None, typer.Option("--from", help="A date or a time, included.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="A date or a time, left out.")] = None,
    revisions: Annotated[bool, typer.Option("--revisions", help="Every version of each candle.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="One JSON object a line.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write a .parquet or .csv file.")] = None,
    floats: Annotated[
        bool, typer.Option("--floats", help="Doubles in the Parquet file, not DECIMAL.")
    ] = False,
    as_of: Annotated[str | None, typer.Option(help="Only what was known by this time.")] = None,
    timeframe: Annotated[
        str | None, typer.Option(help="Make bars of this length, such as 100ms, 1h or 1w.")
    ] = None,
    bar_by: Annotated[str | None, typer.Option(help="Make bars of a size: volume, value or trades.")] = None,
    bar_size: Annotated[str | None, typer.Option(help="How much of that closes a bar.")] = None,
    quotes: Annotated[str | None, typer.Option(help="A feed whose quote in force each trade gets.")] = None,
    clock: Annotated[
        str | None, typer.Option(help="For --quotes and bars. arrival: a tick's later time. Or exchange.")
    ] = None,
    at: Annotated[str | None, typer.Option(help="Print an order book as it was at this time.")] = None,
    every: Annotated[str | None, typer.Option(help="Sample an order book this often, such as 1s.")] = None,
    depth: Annotated[int | None, typer.Option(help="The levels for --at and --every. By default 10.")] = None,
    session: Annotated[str, typer.Option(help="all, or regular for the calendar's hours only.")] = "all",
    wide: Annotated[
        list[str] | None,
        typer.Option(help="A value such as close, with a column for each symbol. It can be repeated."),
    ] = None,
    adjust: Annotated[
        str | None, typer.Option(help="splits or total_return. For futures, difference or ratio.")
    ] = None,
    adjusted_to: Annotated[
        str | None, typer.Option(help="The day whose prices stay. By default the last.")
    ] = None,
    reinvest: Annotated[
        str | None, typer.Option(help="Dividends at the close, or the previous_close.")
    ] = None,
    universe: Universe = None,
    members_only: MembersOnly = True,
    rank: Annotated[int | None, typer.Option(help="2 for a continuous series' next contract.")] = None,
) -> None:
    """Print or save a feed's stored records, in time order."""
    from marketdata_assets.cli.books import book_lines
    from replay.history.views import View

    parquet = _parquet_file(out, jsonl=jsonl, floats=floats)
    options: Options = {
        "symbols": symbols or None,
        "as_of": as_of,
        "revisions": revisions,
        "timeframe": timeframe,
        "bar_by": bar_by,
        "bar_size": bar_size,
        "quotes": quotes,
        "clock": clock,
        "every": every,
        "depth": depth,
        "session": session,
        "adjust": adjust,
        "adjusted_to": adjusted_to,
        "reinvest": reinvest,
        "universe": universe,
        "members_only": members_only,
        "rank": rank,
    }
    if at is None:
        _records(
            feed, View(start, end, options, wide=_fields(wide), floats=floats), out, parquet, jsonl=jsonl
        )
    else:
        print_all(
            book_lines(feed, at, options, {"from": start, "to": end, "wide": wide, "out": out}, jsonl=jsonl)
        )


def _fields(wide: list[str] | None) -> str | list[str] | None:
    fields = [name.strip() for each in wide or () for name in each.split(",")]
    return fields[0] if len(fields) == 1 else fields or None


def _records(feed: str, view: "View", out: Path | None, parquet: Path | None, *, jsonl: bool) -> None:
    from replay.reading import open_history
    from replay.results import output

    with (
        open_history(*project_to_read(), feed, view) as reading,
        _columns(reading, parquet, named=bool(out or jsonl)) as (schema, tables),
    ):
        if out:
            what = "rows" if view.wide or view.sampling else "records"
            note(f"Wrote {output.write_file(tables, schema, out):,} {what} to {out}.")
        elif jsonl:
            print_all(lines for table in tables for lines in output.json_rows(table))
        elif not print_all(output.aligned_lines(filter(len, tables), schema.names)):
            note(f"No records. `marketdata gaps {reading.scope.feed.name} --all` says why.")
    if warning := reading.scope.warning:
        note(f"{warning} `marketdata gaps {reading.scope.lacking[0]['feed']}` says what to do.")


def _parquet_file(out: Path | None, *, jsonl: bool, floats: bool) -> Path | None:
    """`out`, if it is one. It refuses outputs that do not go together."""
    from replay.results.output import check_file_name

    if jsonl and out:
        raise UsageError("Give --jsonl or --out, not both.")
    if out:
        check_file_name(out)
    parquet = out if out and out.suffix.lower() == ".parquet" else None
    if floats and not parquet:
        raise UsageError("--floats is for --out FILE.parquet. Text always has every digit.")
    return parquet


@contextmanager
def _columns(
    reading: "Reading", parquet: Path | None, *, named: bool
) -> "Iterator[tuple[pa.Schema, Iterable[pa.Table]]]":
    """As they are written out. With `named`, each record begins with its kind."""
    import pyarrow as pa

    from replay.history.shaping.wide import incomplete_bars
    from replay.history.views import as_numbers, wide_table
    from resources.records.spool import scratch

    schema, tables, view = reading.schema, reading.tables, reading.view
    with ExitStack() as held:
        if parquet or view.wide:
            folder = held.enter_context(scratch(parquet and parquet.parent))
            schema, tables = as_numbers(reading, folder)
        if view.wide:
            rows = pa.concat_tables([schema.empty_table(), *tables])
            if view.bars and (count := len(incomplete_bars(rows))):
                note(f"Not complete: {counted(count, 'bar')}. `--wide complete` shows which.")
            schema, tables = (wide := wide_table(reading, rows)).schema, [wide]
        elif named:
            kind = "candle" if view.bars else reading.scope.feed.kind.spec.singular
            schema = schema.insert(0, pa.field("kind", pa.string()))
            tables = (table.add_column(0, "kind", pa.repeat(kind, len(table))) for table in tables)
        yield schema, tables


def print_all(blocks: Iterable[bytes]) -> bool:
    """Whether there was anything to print. A reader that stops early, like `head`, is no error."""
    printed = False
    try:
        for block in blocks:
            printed = True
            sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        nowhere = os.open(os.devnull, os.O_WRONLY)  # for Python's own last flush
        os.dup2(nowhere, sys.stdout.fileno())
        os.close(nowhere)
    return printed
