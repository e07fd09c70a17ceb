"""The commands that remove data, move it or examine it: drop, prune, move and doctor."""

from typing import Annotated

import typer

from marketdata_assets.cli.common import Feeds, Yes, confirm, note, project
from resources.core.errors import UsageError
from resources.core.redaction import redacted
from resources.core.wording import listing


def drop(
    feed: Annotated[str, typer.Argument(metavar="FEED", help="It may have left the settings already.")],
    symbol: Annotated[list[str] | None, typer.Option(help="Only this symbol; may be repeated.")] = None,
    yes: Yes = False,
) -> None:
    """Show what a feed has stored and, once confirmed, remove it. Existing plans stay."""
    from marketdata_assets.operations.removal import bars_without_trades, drop_feed, stored_feed
    from resources.coverage.state import ALL_TIME
    from resources.store.backends import record_store
    from resources.store.lake import tidy_lake

    settings, database = project()
    with database.connect() as connection:
        stored = stored_feed(connection, settings, feed, symbol or ())
        _show(feed, record_store(connection, stored).count(symbol or None, ALL_TIME))
        if bars := bars_without_trades(connection, stored, symbol or None):
            print(
                f"{feed}: {bars:,} bars in fact_bar, which are all that is left of its pruned days",
                flush=True,
            )
        if stored.only_recorded:
            print(f"{feed}: they were recorded live, and cannot be fetched again", flush=True)
        confirm("Remove these rows, their DWD facts and their coverage?", yes)
        drop_feed(connection, stored, symbol or None)
        tidy_lake(connection, settings, [feed])
    note(
        "Removed. `marketdata sync` or `marketdata up` will load the feed afresh."
        if feed in settings.feeds and not stored.only_recorded
        else "Removed."
    )


def prune(feeds: Feeds = None, yes: Yes = False) -> None:
    """Show the days that are older than each feed's retention and, once confirmed, remove them."""
    from marketdata_assets.operations.removal import expired_span, prune_feed
    from resources.store.backends import record_store
    from resources.store.feeds import refuse_changes_of_meaning

    settings, database = project()
    chosen = [feed for feed in settings.select(feeds) if feed.retention]
    refuse_changes_of_meaning(settings, database, chosen)
    with database.connect() as connection:
        expired = [(feed, span) for feed in chosen if (span := expired_span(connection, feed))]
        if not expired:
            note("Nothing is older than its feed's retention. A feed has none unless its settings give one.")
            return
        for feed, span in expired:
            _show(
                f"{feed.name} before {span.end_time:%Y-%m-%dT%H:%M}Z",
                record_store(connection, feed).count(None, span),
            )
        confirm("Remove these rows for good? fact_bar and existing plans stay.", yes)
        for feed, span in expired:
            prune_feed(connection, settings, feed, span)
    note("Pruned.")


def move(
    feed: Annotated[str, typer.Argument(metavar="FEED")],
    to: Annotated[str, typer.Option(metavar="parquet|postgres", help="The store to keep its records in.")],
) -> None:
    """Move a feed's records to the other store, and edit its setting. If it is interrupted, run it again."""
    from rich.console import Console
    from rich.text import Text

    from marketdata_assets.operations.move import move_feed

    if (store := to.strip().lower()) not in ("parquet", "postgres"):
        raise UsageError(f"--to {to}: a store is parquet or postgres.")
    settings, database = project()
    chosen = settings.feed(feed)
    with database.connect() as connection, Console(stderr=True).status(f"Moving {feed}") as spinner:
        move_feed(
            connection, settings, chosen, store, lambda symbol: spinner.update(Text(f"Moving {symbol}"))
        )
    where = redacted(f"Parquet files under {settings.lake}") if store == "parquet" else "PostgreSQL"
    note(f"{feed} is kept in {where}. `marketdata sync` brings DWD into line.")


def _show(what: str, rows: dict[str, int]) -> None:
    symbols = f" of {listing(list(rows))}" if rows else ""
    print(f"{what}: {sum(rows.values()):,} rows{symbols}", flush=True)


def doctor(
    lake_lost: Annotated[
        bool, typer.Option("--lake-lost", help="The whole lake is gone for good: make its days gaps.")
    ] = False,
) -> None:
    """Check the settings, database, disk, daemon, ledger and files, and say what to do about each finding."""
    from marketdata_assets.operations.doctor import examine

    worst = 0
    for finding in examine(lake_lost=lake_lost):
        print(f"{finding.level:<7} {finding.subject}: {finding.text}", flush=True)
        worst = max(worst, finding.exit_status)
    raise typer.Exit(worst)
