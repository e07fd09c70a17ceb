"""Checking sound settings against the world: the files that they name, and what is stored already."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.fetch.listings import listings_at
from marketdata_assets.onboarding.matches import find_matches
from marketdata_assets.onboarding.sizing import rows_to_load, size_warning, store_advice
from resources.calendars.calendar import feed_calendar
from resources.core.errors import FileError, SettingsError
from resources.core.times import SECOND, format_duration
from resources.core.wording import listing
from resources.postgres.database import Database
from resources.providers.files.listing import list_files
from resources.readers.options import FileFeed
from resources.settings.model import Settings
from resources.store.changes import stored_rows
from resources.store.ledger import now_ns

_QUICKEST_POLLING = 10 * SECOND  # a sensor looks every five seconds, and its run takes as long to start


def refuse_quick_polling(settings: Settings) -> None:
    if problems := [
        f"feeds.{feed.name}.refresh: each refresh is a Dagster run, and runs cannot keep a pace under "
        f"{format_duration(_QUICKEST_POLLING)}. Raise it, or record the provider's stream with live = true."
        for feed in settings.feeds.values()
        if feed.refresh < _QUICKEST_POLLING and not (feed.live or feed.from_files or feed.end)
    ]:
        raise SettingsError(settings.file, problems)


def describe_feeds(
    settings: Settings, database: Database, *, match_patterns: bool = False
) -> list[tuple[dict[str, Any], list[str]]]:
    """Each feed's facts, and warnings. No database is set up, and only patterns need a vendor."""
    with ExitStack() as stack:
        connection = stack.enter_context(database.connect()) if database.is_set_up() else None
        states = [
            read_feed_state(connection, settings, feed)
            if connection
            else FeedState(feed, feed_calendar(feed), {}, now_ns())
            for feed in settings.feeds.values()
        ]
        stored = stored_rows(connection) if connection else {}
    described = []
    for state in states:
        facts, rows = _facts(state), stored.get(state.feed.name, 0)
        warnings = [*_warnings(settings, database, state, rows), *_shared_with_spot(state, states)]
        if match_patterns and state.feed.patterns:
            found = find_matches(settings, database, state)
            facts |= {"matches": found.symbols, "most_rows": found.rows, "matched": found.sentence}
        described.append((facts, warnings))
    return described


def _shared_with_spot(state: FeedState, states: list[FeedState]) -> Iterator[str]:
    feed = state.feed
    if getattr(feed, "market", None) != "usdm":
        return
    for other in states:
        spot = other.feed.venue == feed.venue and getattr(other.feed, "market", None) == "spot"
        if spot and (shared := sorted({*state.symbols} & {*other.symbols})):
            yield (
                f"{feed.name}: it shares the venue {feed.venue!r} with the spot feed {other.feed.name}, "
                f"so DWD has one instrument, with one tick size, for both markets' {listing(shared, 5)}. "
                f'To part them, run `marketdata drop {feed.name}` and load it with venue = "binance-usdm".'
            )


def _facts(state: FeedState) -> dict[str, Any]:
    feed = state.feed
    last = feed.end or max(state.calendar.day_of(state.now), feed.start)
    return {
        "feed": feed.name,
        "asset": f"ods/{feed.name}",
        **feed.model_dump(
            mode="json", include={"kind", "provider", "venue", "symbols", "timeframe", "calendar"}
        ),
        "partitions": (last - feed.start).days + 1,
        "first_partition": feed.start.isoformat(),
        "last_partition": last.isoformat(),
    }


def _warnings(settings: Settings, database: Database, state: FeedState, stored: int) -> Iterator[str]:
    feed = state.feed
    if isinstance(feed, FileFeed) and not list_files(feed, settings.folder):
        yield f"{feed.name}: path = {feed.path!r} matches no file under {settings.folder}."
    paths = {f"{feed.name}: listings": feed.listings} if feed.listings else {}
    if feed.name == next(iter(settings.feeds)):
        paths |= {f"universes.{name}": universe.path for name, universe in settings.universes.items()}
    for subject, path in paths.items():
        try:
            listings_at(settings.folder, path)
        except FileError as error:
            yield f"{subject}: {error}"
    if calendar := state.calendar_problem or state.calendar_notice:
        yield f"{feed.name}: {calendar}"
    advice = store_advice(feed, stored + rows_to_load(settings, database, state))
    yield from filter(None, [size_warning(settings, database, state), advice])
