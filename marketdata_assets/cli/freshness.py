"""The status command, and what the other commands that read the ledger share with it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from marketdata_assets.cli.common import Feeds, Jsonl, note, project_to_read
from resources.core.errors import UsageError

if TYPE_CHECKING:
    from marketdata_assets.freshness.feed_state import FeedState
    from resources.core.intervals import Span
    from resources.postgres.database import Database
    from resources.postgres.locks import Connection
    from resources.settings.model import Feed, Settings


def status(
    feeds: Feeds = None,
    jsonl: Jsonl = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print metrics for Prometheus.")] = False,
) -> None:
    """Say for each feed whether it is fresh, and if not, why and what a backfill should cover."""
    settings, database = project_to_read()
    if prometheus:
        from marketdata_assets.operations.metrics import print_metrics

        raise typer.Exit(print_metrics(settings, database, settings.select(feeds)))
    raise typer.Exit(print_status(settings, database, settings.select(feeds), jsonl=jsonl))


def print_status(settings: "Settings", database: "Database", feeds: "Sequence[Feed]", *, jsonl: bool) -> int:
    """Gives the exit status of the worst."""
    from marketdata_assets.freshness.decision import as_json, as_line
    from marketdata_assets.freshness.reading import read_feed_state
    from marketdata_assets.freshness.triage import overview
    from marketdata_assets.operations.liveness import daemon_problem

    worst = 0
    with database.connect() as connection:
        # Prices are whole only with their actions, so those are shown unasked if they are not.
        for feed in settings.select([*(f.name for f in feeds), *filter(None, (f.actions for f in feeds))]):
            state = read_feed_state(connection, settings, feed)
            if feed not in feeds and not state.decision.status.exit_status:
                continue
            print(
                as_json(state.decision, state.observation) if jsonl else as_line(state.decision),
                flush=True,
            )
            if state.owed:
                way_out = f"`marketdata gaps {feed.name}` says what to do."
                note(f"{feed.name}: {overview(state, state.owed)} {way_out}")
            worst = max(worst, conclude(connection, state))
        if problem := daemon_problem(connection, settings):
            note(f"daemon: {problem}")
    if not feeds:
        note(f"{settings.file} has no feed yet.")
    return worst


def conclude(connection: "Connection", state: "FeedState") -> int:
    """Says what is in error, and gives the exit status."""
    from resources.store.feeds import meaning_problem

    recorder = state.recorder.notice(state.feed, state.now)
    for text in filter(None, [state.observation.error, state.calendar_notice, state.end_notice, recorder]):
        note(f"{state.feed.name}: {text}")
    refused = state.problems and meaning_problem(connection, state.feed)
    return UsageError.exit_status if refused else state.decision.status.exit_status


def read_range(feed: "Feed", start: str | None, end: str | None) -> "Span":
    """A date is the start of that trading day. An end that is left out is open."""
    from resources.calendars.calendar import feed_calendar
    from resources.core.intervals import Span
    from resources.core.times import FOREVER, parse_moment

    instant = feed_calendar(feed).instant
    span = Span(
        instant(parse_moment(start)) if start else -FOREVER, instant(parse_moment(end)) if end else FOREVER
    )
    if span.empty:
        raise UsageError(f"--to {end} is not after --from {start}. The range leaves out its end.")
    return span
