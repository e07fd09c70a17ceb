"""The command that checks a provider against the real service."""

from contextlib import closing
from datetime import date
from typing import Annotated

import typer

from marketdata_assets.cli.common import project
from resources.core.errors import UsageError
from resources.core.times import parse_moment


def check_provider(
    feed: Annotated[str, typer.Argument(metavar="FEED", help="The feed whose provider is checked.")],
    symbol: Annotated[str | None, typer.Option(help="By default, the feed's first symbol.")] = None,
    day: Annotated[str | None, typer.Option(help="A UTC day with data; by default, a recent one.")] = None,
) -> None:
    """Run the conformance suite against a feed's provider. It contacts the vendor, and stores nothing."""
    from resources.providers.conformance import check_rules, some_symbol
    from resources.providers.registry import open_provider
    from resources.store.ledger import now_ns

    settings, database = project()
    chosen = settings.feed(feed)
    when = parse_moment(day) if day else None
    if not isinstance(when, date | None):
        raise UsageError(f"--day takes a date like 2024-01-31, not the time {day}.")
    failed = False
    with closing(open_provider(settings, database, chosen, now_ns)) as provider:
        for result in check_rules(provider, symbol or some_symbol(provider), when):
            print(f"FAIL  {result.rule}: {result.problem}" if result.problem else f"ok    {result.rule}")
            failed = failed or bool(result.problem)
    if failed:
        raise typer.Exit(1)
