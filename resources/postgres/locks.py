"""Advisory locks, held until the transaction ends.

Everything takes them in this order, so nothing deadlocks: the schema, a feed, then one of that feed's
symbols, its files or the partitions, and last the ledger's commit clock.
"""

from typing import Any, TypeAlias

import psycopg

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]


def lock(connection: Connection, *name: str, shared: bool = False) -> None:
    key = "\x1f".join(("marketdata", *name))
    if shared:
        connection.execute("SELECT pg_advisory_xact_lock_shared(hashtextextended(%s, 0))", [key])
    else:
        connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [key])


def lock_feed(connection: Connection, feed: str, *, exclusive: bool = False) -> None:
    """Shared by all who write the feed's rows; exclusive for removing them."""
    lock(connection, "schema", shared=True)
    lock(connection, "feed", feed, shared=not exclusive)


def lock_symbol(connection: Connection, feed: str, symbol: str) -> None:
    lock_feed(connection, feed)
    lock(connection, "symbol", feed, symbol)
