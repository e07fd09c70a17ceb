"""Setting the pipeline up and running it: init, validate, up, down, sync and worker."""

import json
import os
import sys
from typing import Annotated

import typer

from marketdata_assets.cli.common import Feeds, Jsonl, note, project, project_to_load
from resources.core.errors import MarketdataError, SettingsError, UsageError
from resources.core.wording import counted


def init(
    symbols: Annotated[list[str] | None, typer.Argument(help="With --provider: the shares to load.")] = None,
    provider: Annotated[
        str | None, typer.Option(help="yahoo, tiingo, massive or alpaca, for daily bars and their actions.")
    ] = None,
    calendar: Annotated[
        str | None, typer.Option(help="Their exchange, where the symbols do not say.")
    ] = None,
) -> None:
    """Write a commented starter settings file."""
    from marketdata_assets.onboarding.starters import write_shares, write_starter
    from resources.project.settings_file import settings_file

    file = settings_file()
    if provider:
        advice = write_shares(file, provider, symbols or [], calendar) + "\nThen run `marketdata sync`."
    elif symbols or calendar:
        raise UsageError(
            "Say where the symbols come from, like `marketdata init --provider yahoo AAPL MSFT`."
        )
    else:
        write_starter(file)
        advice = "Edit it if you like, then run `marketdata up`."
    print(file)
    note(advice)


def validate(jsonl: Jsonl = False) -> None:
    """Dry run: show each feed with its partitions and provider, or every mistake in the settings."""
    from marketdata_assets.onboarding.validation import describe_feeds, refuse_quick_polling
    from resources.store.feeds import refuse_changes_of_meaning

    try:
        settings, database = project()
        refuse_quick_polling(settings)
        refuse_changes_of_meaning(settings, database, settings.feeds.values())
        described = describe_feeds(settings, database, match_patterns=True)
    except SettingsError as error:
        if jsonl:
            print(*(json.dumps({"error": each}, ensure_ascii=False) for each in error.problems), sep="\n")
        raise
    for facts, warnings in described:
        line = "{feed}: {kind} from {provider}, " + counted(facts["partitions"], "partition")
        line += " from {first_partition} to {last_partition}"
        print(json.dumps(facts, ensure_ascii=False) if jsonl else line.format(**facts))
        if "matched" in facts and not jsonl:
            print(facts["matched"])
        for warning in warnings:
            note(warning)
    if not described:
        note(f"{settings.file} has no feed yet.")


def up(
    demo: Annotated[bool, typer.Option("--demo", help="Run simulated feeds, with no network.")] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="3000, or the next that is free.")
    ] = None,
) -> None:
    """Start the database, the daemon and the UI, with sensors on. Ctrl-C stops them."""
    from marketdata_assets.onboarding.starters import demo_file
    from marketdata_assets.operations.services import RunningAlreadyError
    from marketdata_assets.operations.watch import tell_outages
    from resources.core.redaction import redacted
    from resources.project.settings_file import home_of, settings_file

    if demo and (file := demo_file(settings_file())) != settings_file():
        note(f"The demo keeps apart from your settings. For other commands, set MARKETDATA_CONFIG={file}")
        os.environ["MARKETDATA_CONFIG"] = str(file)
        for name in ("HOME", "DATABASE_URL", "WEBHOOK_URL", "HEARTBEAT_URL"):
            os.environ.pop(f"MARKETDATA_{name}", None)
        os.environ.pop("DAGSTER_HOME", None)
    try:
        _run_pipeline(port)
    except Exception as error:
        if not (sys.stderr.isatty() or isinstance(error, RunningAlreadyError)):  # nobody may be looking
            failed = {"up": redacted(f"`marketdata up` failed: {error}")}
            tell_outages(settings_file(), home_of(settings_file()), failed, note)
        raise


def _run_pipeline(port: int | None) -> None:
    from marketdata_assets.onboarding.validation import describe_feeds
    from marketdata_assets.operations.services import run_services
    from resources.store.feeds import refuse_changes_of_meaning

    settings, database = project_to_load()
    try:
        refuse_changes_of_meaning(settings, database, settings.feeds.values())
    except SettingsError as refused:
        if len(refused.problems) == len(settings.feeds):
            raise
        note(f"{refused}\nThe other feeds go on.")
    for _, warnings in describe_feeds(settings, database):
        for warning in warnings:
            note(warning)
    run_services(settings, database, port)


def down() -> None:
    """Stop all that marketdata started for this project."""
    from marketdata_assets.operations.services import stop_services
    from resources.project.settings_file import home_of, settings_file

    note("Stopped." if stop_services(home_of(settings_file())) else "Nothing was running.")


def sync(
    feeds: Feeds = None,
    refetch: Annotated[bool, typer.Option("--refetch", help="Ask again for complete days too.")] = False,
    start: Annotated[
        str | None, typer.Option("--from", help="With --refetch: the first date or time.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", help="With --refetch: the end, not included.")] = None,
    jsonl: Jsonl = False,
) -> None:
    """Load, check, repair and merge until nothing more can be done now, then print the status."""
    from marketdata_assets.cli.freshness import print_status, read_range
    from resources.store.feeds import refuse_changes_of_meaning

    if (start or end) and not refetch:
        raise UsageError("--from and --to go with --refetch. A plain sync asks for whatever is lacking.")
    settings, database = project_to_load()
    chosen = settings.select(feeds)
    spans = {feed.name: read_range(feed, start, end) for feed in chosen} if refetch else {}
    refuse_changes_of_meaning(settings, database, chosen)
    from marketdata_assets.sync import sync

    failures = sync(settings, database, chosen, spans)
    worst = print_status(settings, database, chosen, jsonl=jsonl)
    for failure in failures:
        note(f"Failed: {failure}")
    raise typer.Exit(MarketdataError.exit_status if failures else worst)


def worker(concurrency: Annotated[int, typer.Option(min=1, help="Steps at once.")] = 1) -> None:
    """Take loads and merges from the Celery broker at MARKETDATA_BROKER_URL."""
    from marketdata_assets.defs.celery import run_worker

    settings, database = project()
    if not settings.storage.lake and any(feed.store == "parquet" for feed in settings.feeds.values()):
        raise UsageError(
            "Set storage.lake to a bucket or a shared folder, since each machine has a home of its own."
        )
    run_worker(settings, database, concurrency)
