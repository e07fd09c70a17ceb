"""Checking sound settings against the world: the files that they name, and what is stored already."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from marketdata_assets.freshness.picture import Picture
from marketdata_assets.freshness.report import read_picture
from marketdata_assets.sizing import size_warning
from resources.calendars import feed_calendar
from resources.errors import SettingsError
from resources.postgres.database import Database
from resources.postgres.feeds import meaning_problem
from resources.postgres.ledger import now_ns
from resources.providers.files import list_files
from resources.settings.model import Feed, Settings


def refuse_changes_of_meaning(settings: Settings, database: Database, feeds: Iterable[Feed]) -> None:
    if database.is_set_up():
        with database.connect() as connection:
            if problems := [problem for feed in feeds if (problem := meaning_problem(connection, feed))]:
                raise SettingsError(settings.file, problems)


def describe_feeds(settings: Settings, database: Database) -> list[tuple[dict[str, Any], list[str]]]:
    """Each feed's facts, and warnings. No database is set up, and no provider is contacted."""
    with ExitStack() as stack:
        connection = stack.enter_context(database.connect()) if database.is_set_up() else None
        pictures = [
            read_picture(connection, settings, feed)
            if connection
            else Picture(feed, feed_calendar(feed), {}, now_ns())
            for feed in settings.feeds.values()
        ]
    return [(_facts(picture), list(_warnings(settings, database, picture))) for picture in pictures]


def _facts(picture: Picture) -> dict[str, Any]:
    feed = picture.feed
    last = feed.end or max(picture.calendar.day_of(picture.now), feed.start)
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


def _warnings(settings: Settings, database: Database, picture: Picture) -> Iterator[str]:
    feed = picture.feed
    if feed.provider == "files" and not list_files(feed, settings.folder):
        yield f"{feed.name}: path = {feed.path!r} matches no file under {settings.folder}."
    if calendar := picture.calendar_problem or picture.calendar_notice:
        yield f"{feed.name}: {calendar}"
    yield from filter(None, [size_warning(settings, database, picture)])
