"""The commands about the database as a whole: sql, url, backup and restore."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from marketdata_assets.cli.common import Jsonl, database_only, note


def sql(
    query: Annotated[str, typer.Argument(help="One query. It cannot write.")], jsonl: Jsonl = False
) -> None:
    """Run a read-only query."""
    from resources.postgres.read_only import read_only_query
    from resources.store.feeds import absent_feeds

    with database_only().connect() as connection, ExitStack() as stack:
        for text in absent_feeds(connection, query):
            note(text)
        columns, rows = stack.enter_context(read_only_query(connection, query))
        if not jsonl:
            print("\t".join(columns))
        for row in rows:
            if jsonl:
                print(json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False))
            else:
                print("\t".join(map(_field, row)))


def _field(value: object) -> str:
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
    """Save the whole database, the Parquet files and the plans to one file. The pipeline may go on."""
    from marketdata_assets.operations.backup import back_up
    from resources.project.settings_file import storage_settings

    for damaged in back_up(database_only(), storage_settings(), file):
        note(f"{damaged} It is not in the backup.")
    print(file)


def restore(file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")]) -> None:
    """Fill an empty database, its lake and its plans from a backup."""
    from marketdata_assets.operations import backup
    from resources.project.settings_file import storage_settings

    backup.restore(database_only(), storage_settings(), file)
    note(f"Restored {file}.")
