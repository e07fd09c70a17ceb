"""The `marketdata` command. Each module here imports what is slow only inside its commands."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from marketdata_assets.cli import (
    compare,
    database,
    files,
    freshness,
    gaps,
    history,
    pipeline,
    providers,
    record,
    replay,
    report,
    upkeep,
)
from marketdata_assets.cli.common import note
from resources.core.errors import MarketdataError
from resources.core.redaction import redacted

app = typer.Typer(
    help="A provably complete history of candles, trades and quotes in PostgreSQL.",
    epilog="Exit status: 0 done and fresh, 1 stale, 2 wrong usage or settings, 3 error.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(pipeline.init, files.add, pipeline.validate, pipeline.up, pipeline.down, pipeline.sync, record.record),
    *(
        freshness.status,
        gaps.gaps,
        report.report,
        history.history,
        replay.export,
        compare.compare,
        database.sql,
        database.url,
        files.inspect,
    ),
    *(upkeep.drop, upkeep.prune, upkeep.move, database.backup, database.restore, upkeep.doctor),
    *(providers.check_provider, pipeline.worker),
):
    app.command()(_command)
_SETTLING = {"accept": gaps.accept, "exclude": gaps.exclude, "retract": gaps.retract, "reopen": gaps.reopen}
for _name, _command in _SETTLING.items():
    app.command(f"gaps {_name}")(_command)
app.add_typer(replay.app, name="replay")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("marketdata", version("marketdata-assets"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release that is installed.")
    ] = False,
) -> None:
    """Typer takes the options that belong to no command from here."""


def main() -> None:
    # Or a tenth of a short command's time goes on collecting garbage, during imports and as it exits.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    if arguments[:2] in (["gaps", name] for name in _SETTLING):  # it takes feeds, so it cannot be a group
        arguments[:2] = [" ".join(arguments[:2])]
    try:
        app(arguments, prog_name="marketdata")
    except MarketdataError as error:
        note(error)
        sys.exit(error.exit_status)
    except Exception as error:
        if os.environ.get("MARKETDATA_DEBUG"):
            raise
        cause = getattr(error, "orig", None) or error  # SQLAlchemy's own message has Dagster's whole SQL
        # Python's own exit status would be 1, which means "stale".
        note(redacted(f"{type(cause).__name__}: {cause}") + " (MARKETDATA_DEBUG=1 shows where.)")
        sys.exit(MarketdataError.exit_status)
