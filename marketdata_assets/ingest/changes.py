"""Whether a feed's sources have changed in a way that the ledger does not know of yet."""

from marketdata_assets.ingest.amend.refilling import fills_touched
from marketdata_assets.ingest.amend.rolling import rolls_are_behind
from marketdata_assets.ingest.fetch.catalog import catalog_is_due
from marketdata_assets.ingest.fetch.file_index import files_changed
from marketdata_assets.ingest.fetch.listings import changed_universes, listings_changed
from resources.postgres.locks import Connection
from resources.readers.options import FileFeed
from resources.settings.model import Feed, Settings
from resources.store.ledger import now_ns


def source_changed(connection: Connection, settings: Settings, feed: Feed) -> bool:
    """A file, a listing, a vendor's catalog or the source of a filled bar. It opens no file."""
    is_first = feed.name == next(iter(settings.feeds))  # any feed's run records the universes
    return (
        fills_touched(connection, settings, feed)
        or listings_changed(connection, settings.folder, feed)
        or rolls_are_behind(connection, settings.folder, feed)
        or catalog_is_due(connection, feed, now_ns())
        or (is_first and bool(changed_universes(connection, settings)))
        or (isinstance(feed, FileFeed) and files_changed(connection, settings, feed))
    )
