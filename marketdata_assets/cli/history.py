"""The `history` command."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from marketdata_assets.cli.common import note, project
from resources.core.errors import UsageError

Symbols = Annotated[list[str] | None, typer.Option("--symbol", help="Only this symbol. It can be repeated.")]


def history(
    feed: Annotated[str, typer.Argument(help="A feed's name.")],
    symbols: Symbols = None,
    start: Annotated[str | None, typer.Option("--from", help="A date or a time, included.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="A date or a time, left out.")] = None,
    revisions: Annotated[bool, typer.Option("--revisions", help="Every version of each candle.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="One JSON object a line.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write a .parquet or .csv file.")] = None,
) -> None:
    """Print or save a feed's stored records, in time order."""
    import pyarrow as pa

    from replay.history import output
    from replay.history.snapshot import open_history
    from resources.records.columns import event_schema, record_fields

    if jsonl and out:
        raise UsageError("Give --jsonl or --out, not both.")
    if out:
        output.check_file_name(out)
    settings, database = project()
    with open_history(settings, database, feed, start, end, symbols or None, revisions) as (kind, tables):
        if out:
            schema = pa.schema(map(event_schema([kind]).field, ["kind", *record_fields(kind)]))
            note(f"Wrote {output.write_file(tables, schema, out):,} records to {out}.")
        elif jsonl:
            print_all(lines for table in tables for lines in output.json_lines(table))
        elif not print_all(output.aligned_lines(tables, record_fields(kind))):
            note(f"No records. `marketdata gaps {feed} --all` says why.")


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
