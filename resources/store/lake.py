"""What is done to the Parquet lake as a whole: tidying it, checking it, backing it up, and querying it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import clip
from resources.core.redaction import redacted
from resources.coverage.entries import Entry, Event
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.feeds import stored_feeds
from resources.store.parquet import catalogue
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.filing import Filing
from resources.store.parquet.lake import DamagedFileError, Lake
from resources.store.parquet.lake import LakeError as LakeError
from resources.store.parquet.ownership import own_lake, take_lake
from resources.store.parquet.upkeep import still_current, tidy, tidy_if_changed
from resources.store.scheduler_state import LAKE

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_OWNER = "lake-owner"  # in a backup, beside the files


class FileCheck(NamedTuple):
    sound: int
    lost: list[tuple[LakeFile, str]]  # each with whether it is missing or altered


def at_lake(settings: Settings, feed: Feed) -> Feed:
    """Also for a feed that has left the settings, or the lake."""
    return feed.model_copy(update={"lake": settings.lake})


def in_lake(feeds: Iterable[Feed]) -> list[Feed]:
    return [feed for feed in feeds if feed.store == "parquet"]


def tidy_lake(connection: Connection, settings: Settings, names: Collection[str] | None = None) -> None:
    feeds = stored_feeds(connection)
    with_files = {*catalogue.feeds_with_files(connection), *(feed.name for feed in in_lake(feeds.values()))}
    for name, feed in feeds.items():
        if name in with_files and (names is None or name in names):
            tidy(Filing(connection, at_lake(settings, feed)), ledger.now_ns())


def check_files(connection: Connection, settings: Settings, feed: Feed) -> FileCheck | None:
    """The days of a lost file become a gap. None for a feed whose store has no files."""
    if not in_lake([feed]):
        return None
    filing, lost = Filing(connection, at_lake(settings, feed)), []
    if files := catalogue.current_files(connection, feed.name, pieces=False):
        own_lake(connection, filing.lake)
    for file in files:
        try:
            filing.lake.read(file)
        except DamagedFileError as damage:
            with still_current(filing, file) as current:
                if current:  # or else it was replaced and swept meanwhile
                    _record_loss(connection, filing.feed, file)
                    lost.append((file, damage.problem))
    tidy(filing, ledger.now_ns())
    return FileCheck(len(catalogue.current_files(connection, feed.name, pieces=False)), lost)


def give_up_lake(connection: Connection, settings: Settings) -> None:
    """Take over an empty one, so that `check_files` finds every file lost."""
    if not (lake := Lake(settings.lake)).all_names():
        take_lake(connection, lake)


def open_duckdb(
    connection: Connection, feeds: Sequence[Feed], warn: Callable[[str], None]
) -> "DuckDBPyConnection":
    from resources.store.parquet import duckdb_views  # DuckDB is slow to import

    return duckdb_views.open_duckdb(connection, feeds, warn)


def files_to_back_up(connection: Connection, location: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each, in the connection's snapshot. With none, the lake is left alone."""
    files = [
        file
        for feed in stored_feeds(connection)
        for file in catalogue.current_files(connection, feed, pieces=False)
    ]
    if files:
        lake = Lake(location)
        yield _OWNER, LAKE.read(connection)["owner"].encode()
        for file in files:
            yield f"{file.feed}/{file.name}", lake.read(file).to_pybytes()


def file_restorer(location: str, names: Collection[str], read: Callable[[str], bytes]) -> Callable[[], None]:
    """What puts a backup's files in place. It raises KeyError if these are not the names of a backup's."""
    lake, owner, paths = Lake(location), read(_OWNER).decode(), {*names} - {_OWNER}
    if not all(map(catalogue.is_own_path, paths)):
        raise KeyError
    if lake.all_names() - {path.partition("/")[2] for path in paths}:
        raise LakeError(
            f"The lake at {redacted(location)} has files that this backup lacks, so nothing was "
            "changed. Set storage.lake to a new folder, or move that one away."
        )

    def put_files() -> None:
        for path in sorted(paths):
            feed, _, name = path.partition("/")
            lake.write(feed, {name: read(path)})
        lake.claim(owner)

    return put_files


def publish_restored(connection: Connection, location: str) -> None:
    catalogue.start_afresh(connection, location)
    take_lake(connection, Lake(location))  # so that the database that was backed up no longer writes here
    for feed in stored_feeds(connection).values():
        tidy_if_changed(Filing(connection, feed), ledger.now_ns())


def _record_loss(connection: Connection, feed: Feed, file: LakeFile) -> None:
    calendar = feed_calendar(feed)
    state = ledger.read_coverage(connection, feed.name, [file.symbol])[file.symbol]
    days = calendar.whole_days(file.span)
    catalogue.retire(connection, [file])
    entry = Entry(Event.LOSS, days, ledger.now_ns(), clip(state.held, days), f"the file {file.name} was lost")
    provenance = ledger.Provenance(
        retracted=file.rows, changed=file.span, changed_days=(calendar.days_of(days),)
    )
    ledger.append(connection, feed, file.symbol, entry, provenance)
