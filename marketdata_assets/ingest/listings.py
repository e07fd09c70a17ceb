"""Recording in the ledger what a feed's listings file says, so that `as_of` and plans pin it."""

from collections.abc import Callable
from pathlib import Path

from resources.calendars.calendar import feed_calendar
from resources.core.errors import FileError
from resources.core.redaction import redacted
from resources.coverage.entries import Entry, Event
from resources.coverage.gaps import feed_symbols
from resources.coverage.listings import unlisted_time
from resources.coverage.state import ALL_TIME, Coverage
from resources.postgres.locks import Connection, lock_symbols
from resources.providers.files.listing import file_stamp
from resources.readers.listings import read_listings
from resources.settings.model import Feed
from resources.store import ledger
from resources.store.scheduler_state import LISTINGS_FILE


def listings_changed(connection: Connection, folder: Path, feed: Feed) -> bool:
    """It does not open the file."""
    return LISTINGS_FILE.read(connection, feed.name).get("version", "") != _version(folder, feed)


def record_listings(connection: Connection, folder: Path, feed: Feed, now: Callable[[], int]) -> None:
    """A file that cannot be read is the feed's problem, and what it last said stands until it is mended."""
    if not (feed.listings or listings_changed(connection, folder, feed)):
        return
    version, problem = _version(folder, feed), ""
    try:
        listings = read_listings(listings_path(folder, feed)) if feed.listings else {}
    except FileError as error:
        listings, problem = None, redacted(f"listings: {error}")
    calendar, coverage = feed_calendar(feed), ledger.read_coverage(connection, feed.name)
    # One file may serve many feeds, so it adds no symbol to this one.
    wanted = {
        symbol: unlisted_time(listings.get(symbol, ()), calendar)
        for symbol in {*coverage, *feed_symbols(feed, coverage)}
        if listings is not None
    }
    news = {s: unlisted for s, unlisted in wanted.items() if unlisted != coverage.get(s, Coverage()).unlisted}
    with connection.transaction():
        lock_symbols(connection, feed.name, news)
        LISTINGS_FILE.update(connection, {"version": version, "problem": problem}, feed.name)
        for symbol, unlisted in sorted(news.items()):
            entry = Entry(Event.LISTING, ALL_TIME, now(), unlisted=unlisted)
            ledger.append(connection, feed, symbol, entry, ledger.Provenance(feed.listings or ""))


def listings_path(folder: Path, feed: Feed) -> Path:
    return folder / Path(feed.listings or "").expanduser()


def _version(folder: Path, feed: Feed) -> str:
    return repr((feed.listings, file_stamp(listings_path(folder, feed)))) if feed.listings else ""
