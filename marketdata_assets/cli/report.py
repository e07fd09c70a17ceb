"""The report command."""

from pathlib import Path
from typing import Annotated

import typer

from marketdata_assets.cli.common import Feeds, project
from marketdata_assets.cli.freshness import conclude
from resources.core.errors import UsageError


def report(
    out: Annotated[Path, typer.Option("--out", metavar="FILE.html", help="The file to write.")],
    feeds: Feeds = None,
) -> None:
    """Write one page with the verdicts, the gaps by cause, and a chart around each suspect."""
    from marketdata_assets.freshness.reading import read_feed_state
    from marketdata_assets.report.page import read_section, write_report
    from resources.store.ledger import now_ns

    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{out} must end in .html.")
    if out.is_dir() or not out.parent.is_dir():
        raise UsageError(f"{out} is a folder." if out.is_dir() else f"There is no folder {out.parent}.")
    settings, database = project()
    if not (chosen := settings.select(feeds)):
        raise UsageError(f"{settings.file} has no feed yet.")
    with database.connect() as connection:
        states = [read_feed_state(connection, settings, feed) for feed in chosen]
        write_report(
            [read_section(connection, state) for state in states], settings.folder.name, now_ns(), out
        )
        print(out, flush=True)
        raise typer.Exit(max(conclude(connection, state) for state in states))
