"""Which store keeps a feed's records."""

from collections.abc import Callable, Generator

import pyarrow as pa

from resources.postgres.locks import Connection
from resources.settings.model import Feed
from resources.store.postgres.store import PostgresStore
from resources.store.records import RecordQuery, RecordStore, T


def record_store(connection: Connection, feed: Feed) -> RecordStore:
    return PostgresStore(connection, feed)


def scan(
    connection: Connection, query: RecordQuery, then: Callable[[pa.Table], T]
) -> Generator[T, None, None]:
    return record_store(connection, query.selections[0].feed).scan(query, then)
