"""Advisory locks, held until the transaction ends.

Everything takes them in this order, so nothing deadlocks: the schema, feeds by name, then symbols by name, a
DWD table or a feed's partitions, and last the ledger's commit clock.
"""

from collections.abc import Collection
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


def lock_symbols(connection: Connection, feed: str, symbols: Collection[str]) -> None:
    """The whole feed in place of very many, which would not fit the server's table of locks."""
    many = len(symbols) > 500
    lock_feed(connection, feed, exclusive=many)
    for symbol in [] if many else sorted(symbols):
        lock(connection, "symbol", feed, symbol)
