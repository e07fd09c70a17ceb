"""Comparing a feed's files with what is on record, and noting in the ledger which days changed."""

from resources.postgres.locks import Connection
from resources.providers.files.provider import list_files, listing_version
from resources.readers.options import FileFeed
from resources.settings.model import Feed, Settings
from resources.store import file_index


def source_changed(connection: Connection, settings: Settings, feed: Feed) -> bool:
    """Whether any file has come, gone or changed since the last survey. It opens none of them."""
    if not isinstance(feed, FileFeed):
        return False
    last = file_index.read_survey(connection, feed.name)
    return not last or last.version != listing_version(feed, list_files(feed, settings.folder))
