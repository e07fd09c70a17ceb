"""Upkeep of tables that are partitioned by feed and then by the UTC month of `time_ns`."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

import numpy as np
from psycopg import sql

from resources.core.intervals import Span
from resources.postgres.locks import Connection, limited_wait, lock, lock_feed

_MONTHS_PER_TRANSACTION = 24
_SMALL_ENOUGH_TO_REWRITE = 2**30


def month_span(month: str) -> Span:
    first = np.datetime64(month, "M")
    return Span(*np.array([first, first + 1]).astype("datetime64[ns]").astype(np.int64).tolist())


def feed_partition(connection: Connection, table: str, feed: str) -> str:
    """The name of the feed's part of `table`, which is given as `schema.table`. It may not exist yet."""
    row = connection.execute("SELECT id FROM marketdata.feeds WHERE name = %s", [feed]).fetchone()
    return f"{table}_f{row[0] if row else 0}"


def identifier(table: str) -> sql.Identifier:
    return sql.Identifier(*table.split("."))


def ensure_partitions(connection: Connection, table: str, feed: str, months: Iterable[str]) -> sql.Identifier:
    """Make the months that are lacking, in transactions of their own, and give the feed's part of `table`.

    Attaching a table, unlike creating it as a partition, waits for no reader or writer of the others.
    """
    part = feed_partition(connection, table, feed)
    wanted = {part: ""} | {f"{part}_{month.replace('-', '')}": month for month in months}
    while _absent(connection, list(wanted)):
        with limited_wait(connection, f"{table} cannot take a new month"), connection.transaction():
            lock_feed(connection, feed)
            lock(connection, "partitions", table, feed)
            for name in _absent(connection, list(wanted))[:_MONTHS_PER_TRANSACTION]:
                if name == part:
                    _attach(connection, table, name, sql.SQL("IN ({})").format(feed), by_month=True)
                else:
                    bounds = sql.SQL("FROM ({}) TO ({})").format(*map(str, month_span(wanted[name])))
                    _attach(connection, part, name, bounds, by_month=False)
    return identifier(part)


def month_partitions(connection: Connection, table: str, feed: str) -> dict[str, str]:
    """The feed's partitions of `table` that exist, by `YYYY-MM`."""
    rows = connection.execute(
        "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass(%s)",
        [feed_partition(connection, table, feed)],
    )
    return {f"{name[-6:-2]}-{name[-2:]}": f"{table.split('.')[0]}.{name}" for (name,) in sorted(rows)}


def rows_of(feed: str, symbols: Collection[str] | None, span: Span) -> sql.Composed:
    """A condition on a table with `feed`, `symbol` and `time_ns`. None stands for all symbols."""
    chosen = sql.SQL("feed = {} AND time_ns >= {} AND time_ns < {}").format(feed, *span)
    return chosen if symbols is None else chosen + sql.SQL(" AND symbol = ANY({})").format(list(symbols))


def remove_rows(
    connection: Connection, table: str, feed: str, symbols: Collection[str] | None, span: Span
) -> Callable[[], None]:
    """Whole months go as partitions. Gives what returns the space of the other rows, after the commit."""
    thinned = table
    for month, partition in month_partitions(connection, table, feed).items():
        overlap = month_span(month).within(span)
        if symbols is None and overlap == month_span(month):
            connection.execute(sql.SQL("DROP TABLE {}").format(identifier(partition)))
        elif not overlap.empty:
            thinned = partition
    delete = sql.SQL("DELETE FROM {} WHERE {}").format(identifier(table), rows_of(feed, symbols, span))
    return partial(_vacuum, connection, thinned) if connection.execute(delete).rowcount else lambda: None


def shrink(connection: Connection, table: str, feed: str) -> None:
    """Give back the space of a feed's deleted rows, where few are left."""
    months = month_partitions(connection, table, feed).values()
    for month in months:
        connection.execute(sql.SQL("VACUUM FULL {}").format(identifier(month)))
    if not months:
        _vacuum(connection, table)


def _vacuum(connection: Connection, table: str) -> None:
    """A large month is not rewritten: it gives its space back when all of it expires."""
    [(size,)] = connection.execute("SELECT pg_total_relation_size(%s)", [table]).fetchall()
    connection.execute(
        sql.SQL("VACUUM (FULL {}) {}").format(size < _SMALL_ENOUGH_TO_REWRITE, identifier(table))
    )


def _absent(connection: Connection, names: list[str]) -> list[str]:
    """Read from the catalog itself: a session's cache of names can be behind another's commit."""
    schema = names[0].split(".")[0]
    rows = connection.execute(
        "SELECT relname FROM pg_class WHERE relnamespace = %s::regnamespace AND relname = ANY(%s::name[])",
        [schema, [name.split(".")[1] for name in names]],
    )
    existing = {f"{schema}.{name}" for (name,) in rows}
    return [name for name in names if name not in existing]


def _attach(connection: Connection, parent: str, name: str, bounds: sql.Composed, *, by_month: bool) -> None:
    connection.execute(
        sql.SQL(
            """CREATE TABLE {new} (LIKE {parent} INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING CONSTRAINTS)
            {split}; ALTER TABLE {parent} ATTACH PARTITION {new} FOR VALUES {bounds}"""
        ).format(
            new=identifier(name),
            parent=identifier(parent),
            split=sql.SQL("PARTITION BY RANGE (time_ns)" if by_month else ""),
            bounds=bounds,
        )
    )
