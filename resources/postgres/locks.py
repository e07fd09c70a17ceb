"""Advisory locks, held until the transaction ends unless said otherwise.

Everything takes them in this order, so nothing deadlocks: the schema, feeds by name, then symbols by name, a
DWD table or a feed's partitions, and last the ledger's commit clock.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import psycopg
from psycopg import sql

from resources.core.errors import DatabaseError

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]
WAIT_SECONDS = 120


class LockTimeoutError(DatabaseError):
    """Another session kept a table or a feed for too long."""


def lock(connection: Connection, *name: str, shared: bool = False, until_closed: bool = False) -> None:
    scope, mode = "" if until_closed else "_xact", "_shared" if shared else ""
    function = sql.Identifier(f"pg_advisory{scope}_lock{mode}")
    connection.execute(sql.SQL("SELECT {}(hashtextextended(%s, 0))").format(function), [_key(name)])


def unlock(connection: Connection, *name: str) -> None:
    connection.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", [_key(name)])


@contextmanager
def alone(connection: Connection, *name: str) -> Iterator[None]:
    """One session at a time, over many transactions. Enter it before any other lock, outside them."""
    lock(connection, *name, until_closed=True)
    try:
        yield
    finally:
        if not connection.broken:
            unlock(connection, *name)


def try_lock(connection: Connection, *name: str) -> bool:
    free = connection.execute("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [_key(name)])
    return free.fetchone() == (True,)


def is_locked(connection: Connection, *name: str) -> bool:
    """By another connection. Ask outside any transaction."""
    return not try_lock(connection, *name)


def _key(name: tuple[str, ...]) -> str:
    return "\x1f".join(("marketdata", *name))


def lock_feed(
    connection: Connection, feed: str, *, exclusive: bool = False, until_closed: bool = False
) -> None:
    """Shared by all who write or read the feed's rows; exclusive for removing them."""
    lock(connection, "schema", shared=True, until_closed=until_closed)
    lock(connection, "feed", feed, shared=not exclusive, until_closed=until_closed)


def lock_symbol(connection: Connection, feed: str, symbol: str) -> None:
    lock_feed(connection, feed)
    lock(connection, "symbol", feed, symbol)


def lock_symbols(connection: Connection, feed: str, symbols: Collection[str]) -> None:
    """The whole feed in place of very many, which would not fit the server's table of locks."""
    many = len(symbols) > 500
    lock_feed(connection, feed, exclusive=many)
    if not many:
        query = "SELECT count(pg_advisory_xact_lock(hashtextextended(key, 0))) FROM unnest(%s::text[]) AS key"
        connection.execute(query, [[_key(("symbol", feed, symbol)) for symbol in sorted(symbols)]])


@contextmanager
def limited_wait(connection: Connection, problem: str) -> Iterator[None]:
    """Give up on a lock after `WAIT_SECONDS`, and name who may hold it. Enter it outside the transaction."""
    connection.execute("SELECT set_config('lock_timeout', %s, false)", [f"{WAIT_SECONDS}s"])
    try:
        yield
    except psycopg.errors.LockNotAvailable:
        holders = connection.execute(
            """SELECT concat('process ', pid, ' (', usename, ', ', nullif(application_name, '') || ', ',
                'since ' || date_trunc('second', xact_start), ')')
            FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
                AND xact_start < now() - make_interval(secs => %s) ORDER BY xact_start LIMIT 3""",
            [WAIT_SECONDS],
        )
        named = " and ".join(holder for (holder,) in holders) or "another session"
        raise LockTimeoutError(
            f"{problem}: it was still in use after {WAIT_SECONDS} s, by {named}. Close what reads it, such "
            "as `history | less` or an open transaction in psql, and try again."
        ) from None
    finally:
        if not connection.broken:
            connection.execute("SET lock_timeout = 0")
