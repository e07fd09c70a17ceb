"""Writing one load's records into ODS. The caller owns the transaction and the lock."""

from collections.abc import Iterable
from itertools import chain

import pyarrow as pa
from psycopg import sql

from resources.core.times import to_datetime
from resources.kinds.base import in_nanoseconds
from resources.postgres.copy_in import copy_in
from resources.postgres.locks import Connection
from resources.records.columns import TIME
from resources.settings.model import Feed
from resources.store.records import Load, stored_columns

_MICROSECONDS = pa.timestamp("us", "UTC")


def write_rows(
    connection: Connection, feed: Feed, table: sql.Identifier, load: Load, tables: Iterable[pa.Table]
) -> None:
    same = {
        "feed": feed.name,
        "symbol": load.symbol,
        "load_id": load.id,
        "fetched_at": to_datetime(load.fetched_at),
    }

    def completed(rows: pa.Table) -> pa.Table:
        names = [*stored_columns(feed.kind), *{"revision", "replaces"}.intersection(rows.column_names)]
        columns = {name: rows[name] for name in names} | {
            name: pa.repeat(value, len(rows)) for name, value in same.items()
        }
        for name in feed.kind.spec.clocks:
            columns[in_nanoseconds(name)] = columns.pop(name).cast(pa.int64())
        if "observed_ns" in rows.column_names:
            columns["observed_at"] = rows["observed_ns"].cast(TIME).cast(_MICROSECONDS, safe=False)
        elif feed.kind.spec.revised:
            columns["observed_at"] = pa.repeat(to_datetime(load.observed_at), len(rows))
        return pa.table(columns)

    parts = map(completed, filter(len, tables))
    if (first := next(parts, None)) is not None:
        copy_in(connection, table, first.column_names, chain([first], parts), feed.kind.decimals)
