"""Looking after the Parquet lake: tidying it, and finding the files that are lost."""

from collections.abc import Collection, Iterator

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import clip
from resources.coverage.entries import Entry, Event
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.feeds import stored_feeds
from resources.store.parquet import catalogue
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.lake import DamagedFileError
from resources.store.parquet.ownership import own_lake
from resources.store.parquet.store import ParquetStore
from resources.store.parquet.upkeep import still_current, tidy


def lake_store(connection: Connection, settings: Settings, feed: Feed) -> ParquetStore:
    """Also for a feed that has left the settings, or the lake."""
    return ParquetStore(connection, feed.model_copy(update={"lake": settings.lake}))


def tidy_lake(connection: Connection, settings: Settings, names: Collection[str] | None = None) -> None:
    with_files = catalogue.feeds_with_files(connection)
    for name, feed in stored_feeds(connection).items():
        if (names is None or name in names) and (feed.store == "parquet" or name in with_files):
            tidy(lake_store(connection, settings, feed), ledger.now_ns())


def give_up_damaged_files(store: ParquetStore) -> Iterator[tuple[LakeFile, str]]:
    """Each file that is missing or altered, with which of the two. Its days become a gap."""
    connection, feed = store.connection, store.feed
    files = catalogue.current_files(connection, feed.name)
    if files:
        own_lake(connection, store.lake)
    for file in files:
        try:
            store.lake.read(file)
        except DamagedFileError as damage:
            with still_current(store, file) as lost:
                if lost:
                    _record_loss(connection, feed, file)
            if lost:  # or else it was replaced and swept meanwhile
                yield file, damage.problem


def _record_loss(connection: Connection, feed: Feed, file: LakeFile) -> None:
    calendar, state = (
        feed_calendar(feed),
        ledger.read_coverage(connection, feed.name, [file.symbol])[file.symbol],
    )
    days = calendar.whole_days(file.span)
    catalogue.retire(connection, [file])
    entry = Entry(Event.LOSS, days, ledger.now_ns(), clip(state.held, days), f"the file {file.name} was lost")
    provenance = ledger.Provenance(
        retracted=file.rows, changed=file.span, changed_days=(calendar.days_of(days),)
    )
    ledger.append(connection, feed, file.symbol, entry, provenance)
