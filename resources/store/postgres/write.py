"""Writing rows into an ODS table, or one like it. The caller owns the transaction and the lock."""

from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
from psycopg import sql

from resources.kinds.base import in_nanoseconds
from resources.postgres.copy_in import copy_in
from resources.postgres.locks import Connection
from resources.records.trading_days import integers
from resources.settings.model import Feed


def write_rows(
    connection: Connection,
    feed: Feed,
    table: sql.Identifier,
    tables: Iterable[pa.Table],
    more_decimals: Collection[str] = (),
) -> None:
    """They have `row_schema` and `symbol`."""
    for rows in filter(len, tables):
        columns = {name: rows[name] for name in rows.column_names} | {"feed": pa.repeat(feed.name, len(rows))}
        for name in feed.kind.spec.clocks:
            columns[in_nanoseconds(name)] = columns.pop(name).cast(pa.int64())
        for name in columns.keys() & {"fetched_ns", "observed_ns"}:
            columns[name.replace("_ns", "_at")] = in_microseconds(columns.pop(name))
        copy_in(connection, table, list(columns), [pa.table(columns)], (*feed.kind.decimals, *more_decimals))


def in_microseconds(nanoseconds: Any) -> pa.Array:
    return pa.array(integers(nanoseconds) // 1000, pa.timestamp("us", "UTC"))
