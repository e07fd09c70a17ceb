"""The commands that read the ledger: status, gaps, and gaps accept."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from marketdata_assets.cli.common import Feeds, Jsonl, note, project
from resources.core.errors import UsageError
from resources.core.intervals import Span

if TYPE_CHECKING:
    from marketdata_assets.freshness.feed_state import FeedState
    from resources.core.intervals import Span
    from resources.coverage.gaps import Gap
    from resources.postgres.database import Database
    from resources.postgres.locks import Connection
    from resources.settings.model import Feed, Settings


def status(feeds: Feeds = None, jsonl: Jsonl = False) -> None:
    """Say for each feed whether it is fresh, and if not, why and what a backfill should cover."""
    settings, database = project()
    raise typer.Exit(print_status(settings, database, settings.select(feeds), jsonl=jsonl))


def print_status(settings: "Settings", database: "Database", feeds: "Sequence[Feed]", *, jsonl: bool) -> int:
    """Gives the exit status of the worst."""
    from marketdata_assets.freshness.decision import as_json, as_line
    from marketdata_assets.freshness.reading import read_feed_state

    worst = 0
    with database.connect() as connection:
        for feed in feeds:
            state = read_feed_state(connection, settings, feed)
            print(
                as_json(state.decision, state.observation) if jsonl else as_line(state.decision),
                flush=True,
            )
            worst = max(worst, _conclude(connection, state))
    if not feeds:
        note(f"{settings.file} has no feed yet.")
    return worst


def _conclude(connection: "Connection", state: "FeedState") -> int:
    from resources.store.feeds import meaning_problem

    for text in filter(None, [state.observation.error, state.calendar_notice]):
        note(f"{state.feed.name}: {text}")
    refused = state.problems and meaning_problem(connection, state.feed)
    return UsageError.exit_status if refused else state.decision.status.exit_status


def gaps(
    feeds: Feeds = None,
    everything: Annotated[bool, typer.Option("--all", help="Settled and accepted gaps too.")] = False,
    jsonl: Jsonl = False,
) -> None:
    """List every interval without data, with its reason."""
    from marketdata_assets.freshness.reading import read_feed_state, read_quiet

    settings, database = project()
    chosen, worst = settings.select(feeds), 0
    with database.connect() as connection:
        for feed in chosen:
            state = read_feed_state(connection, settings, feed)
            found = [*state.gaps, *read_quiet(connection, state, state.window)] if everything else state.owed
            if sys.stdout.isatty() and not jsonl:
                _draw(state)
            _print_gaps(state, sorted(found, key=lambda gap: (gap.symbol, gap.span)), jsonl=jsonl)
            worst = max(worst, _conclude(connection, state))
    raise typer.Exit(worst)


def _print_gaps(state: "FeedState", found: "Sequence[Gap]", *, jsonl: bool) -> None:
    from marketdata_assets.freshness.decision import gap_fields

    for gap in found:
        fields = {"feed": state.feed.name} | gap_fields(gap)
        first, last = state.calendar.days_of(gap.span)
        if jsonl:
            more = {"first_day": first.isoformat(), "last_day": last.isoformat(), "note": gap.note or None}
            print(json.dumps(fields | more, ensure_ascii=False))
        else:
            fields |= {"note": gap.note} if gap.note else {}
            print(" ".join(f"{name}={_word(value)}" for name, value in fields.items()))


def _word(value: object) -> str:
    """Quoted where it would otherwise read as several fields or lines."""
    text = str(value)
    return text if text.isprintable() and not set(text) & set(' "=') else json.dumps(text, ensure_ascii=False)


def _draw(state: "FeedState") -> None:
    from rich.console import Console
    from rich.text import Text

    from marketdata_assets.freshness.heatmap import SHADES, heatmap

    console = Console(highlight=False)
    if not (grid := heatmap(state, rows=12, columns=max(console.width - 20, 10))):
        return
    wide = max(1, min(4, (console.width - 20) // len(grid.days)))
    console.print(Text(f"{state.feed.name}, {grid.days[0]} to {grid.last_day}", "bold"))
    for label, row in zip(grid.labels, grid.cells.tolist(), strict=True):
        cells = ((SHADES[level].mark * wide, f"black on {SHADES[level].colour}") for level in row)
        console.print(Text.assemble(f"{label[:17]:>17} ", *cells))
    legend = (
        part
        for shade in grid.legend
        for part in ((shade.mark, f"black on {shade.colour}"), f" {shade.label}  ")
    )
    console.print(Text.assemble(" " * 18, *legend))


def accept(
    feed: Annotated[str, typer.Argument(metavar="FEED")],
    start: Annotated[str, typer.Option("--from", help="A date or a time.")],
    end: Annotated[str, typer.Option("--to", help="A date or a time, not included.")],
    why: Annotated[
        str, typer.Option("--note", help="Why the holes are real. Every plan over them shows it.")
    ],
    symbol: Annotated[list[str] | None, typer.Option(help="Only this symbol; may be repeated.")] = None,
) -> None:
    """Record that the holes now in a range are real, so that the feed counts as fresh."""
    from marketdata_assets.operations.acceptance import accept_gaps

    settings, database = project()
    chosen = settings.feed(feed)
    span = read_range(chosen, start, end)
    with database.connect() as connection:
        done = accept_gaps(connection, settings, chosen, symbol or (), span, why)
    _print_gaps(done.state, done.gaps, jsonl=False)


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
