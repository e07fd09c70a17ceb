"""The commands about the database as a whole: sql, url, backup and restore."""

import json
from pathlib import Path
from typing import Annotated

import typer

from marketdata_assets.cli.common import Jsonl, database_only, note


def sql(
    query: Annotated[str, typer.Argument(help="One query. It cannot write.")], jsonl: Jsonl = False
) -> None:
    """Run a read-only query."""
    from resources.postgres.read_only import read_only_query

    with database_only().connect() as connection, read_only_query(connection, query) as (columns, rows):
        if not jsonl:
            print("\t".join(columns))
        for row in rows:
            if jsonl:
                print(json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False))
            else:
                print("\t".join(map(_cell, row)))


def _cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)


def url(
    ui: Annotated[bool, typer.Option("--ui", help="Print the UI's address instead, with its token.")] = False,
) -> None:
    """Print the connection string, for psql, pandas or a dashboard, and leave the server running."""
    database = database_only()
    if ui:
        from marketdata_assets.operations.services import ui_address

        return print(ui_address(database.home))
    database.open().close()
    print(database.url())


def backup(file: Annotated[Path, typer.Argument(help="The new file to write.")]) -> None:
    """Save the whole database to a file, with pg_dump. The pipeline may go on running."""
    from resources.postgres.backup import write_backup

    write_backup(database_only(), file)
    print(file)


def restore(file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")]) -> None:
    """Fill an empty database from a backup, with pg_restore."""
    from resources.postgres.backup import restore_backup

    restore_backup(database_only(), file)
    note(f"Restored {file}.")
