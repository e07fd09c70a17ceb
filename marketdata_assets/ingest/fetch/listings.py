"""Recording what listings files and the files of universes say, so that `as_of` and plans pin it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from resources.calendars.calendar import feed_calendar
from resources.core.errors import FileError
from resources.core.redaction import redacted
from resources.coverage.entries import Entry, Event, Named, Unlisted
from resources.coverage.gaps import feed_symbols
from resources.coverage.listings import Listing, named_time, stand_ins, unlisted_time
from resources.coverage.state import ALL_TIME, Coverage
from resources.postgres.locks import Connection, lock, lock_symbols
from resources.providers.files.listing import file_stamp
from resources.providers.files.patterns import matching_files
from resources.readers.listings import read_listings
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.scheduler_state import LISTINGS_FILE, UNIVERSE_FILES
from resources.store.universes import Membership, append_universe, read_universe


def listings_at(folder: Path, pattern: str) -> dict[str, list[Listing]]:
    return read_listings(*paths_at(folder, pattern))


def listings_changed(connection: Connection, folder: Path, feed: Feed) -> bool:
    """It does not open the file."""
    return LISTINGS_FILE.read(connection, feed.name).get("version", "") != version_of(folder, feed.listings)


def record_listings(connection: Connection, folder: Path, feed: Feed, now: Callable[[], int]) -> None:
    """A file that cannot be read is the feed's problem, and what it last said stands until it is mended."""
    if not (feed.listings or listings_changed(connection, folder, feed)):
        return
    version, problem, news = version_of(folder, feed.listings), "", {}
    try:
        listings = listings_at(folder, feed.listings) if feed.listings else {}
    except FileError as error:
        problem = redacted(f"listings: {error}")
    else:
        news = dict(_news(feed, listings, ledger.read_coverage(connection, feed.name)))
    with connection.transaction():
        lock_symbols(connection, feed.name, news)
        LISTINGS_FILE.update(connection, {"version": version, "problem": problem}, feed.name)
        for symbol, (unlisted, instruments) in sorted(news.items()):
            entry = Entry(Event.LISTING, ALL_TIME, now(), unlisted=unlisted, instruments=instruments)
            ledger.append(connection, feed, symbol, entry, ledger.Provenance(feed.listings or ""))


def _news(
    feed: Feed, listings: Mapping[str, Sequence[Listing]], coverage: Mapping[str, Coverage]
) -> Iterator[tuple[str, tuple[tuple[Unlisted, ...], tuple[Named, ...]]]]:
    """What the file says otherwise than the ledger. One file may serve many feeds, so it adds no symbol."""
    calendar, symbols = feed_calendar(feed), {*coverage, *feed_symbols(feed, coverage)}
    spellings = {symbol.casefold(): symbol for symbol in symbols if symbol not in listings}
    listings = {
        name if name in symbols else spellings.get(name.casefold(), name): its
        for name, its in listings.items()
    }
    others = stand_ins(listings, symbols)
    for symbol in symbols:
        its, more, state = listings.get(symbol, ()), others.get(symbol, ()), coverage.get(symbol, Coverage())
        said = unlisted_time(its, calendar, more), named_time(symbol, its, calendar, more)
        if said != (state.unlisted, state.instruments):
            yield symbol, said


def changed_universes(connection: Connection, settings: Settings) -> dict[str, str]:
    """Each with its file's present version. It opens none of them."""
    seen = UNIVERSE_FILES.read(connection) if settings.universes else {}
    versions = {name: version_of(settings.folder, each.path) for name, each in settings.universes.items()}
    return {name: version for name, version in versions.items() if seen.get(name) != version}


def record_universes(connection: Connection, settings: Settings) -> None:
    for name, version in changed_universes(connection, settings).items():
        with connection.transaction():
            lock(connection, "universe", name)
            try:
                said = Membership(listings_at(settings.folder, settings.universes[name].path))
            except FileError as error:
                said = Membership({}, redacted(f"universes.{name}: {error}"))
            UNIVERSE_FILES.update(connection, {name: version})
            append_universe(connection, name, said)


def universe_problems(connection: Connection, settings: Settings) -> Iterator[str]:
    return (
        said.problem
        for name in settings.universes
        if (said := read_universe(connection, name)) and said.problem
    )


def paths_at(folder: Path, pattern: str) -> list[Path]:
    """With no match, the path that an error should name."""
    return [each.path for each in matching_files(pattern, folder)] or [folder / Path(pattern).expanduser()]


def version_of(folder: Path, pattern: str | None) -> str:
    return (
        repr((pattern, hash(tuple(file_stamp(path) or 0 for path in paths_at(folder, pattern)))))
        if pattern
        else ""
    )
