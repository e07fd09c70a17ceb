"""Records from files as temporary tables, so that DWD's SQL is the same for both stores."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
from psycopg import sql

from resources.calendars.calendar import Ints, feed_calendar
from resources.core.threads import overlapped
from resources.core.times import MINUTE
from resources.postgres.locks import Connection
from resources.records.bar_times import trading_times
from resources.records.bars import bars_of_trades, counted_trades
from resources.records.order import in_venue_order, with_columns
from resources.records.tables import gathered, pc
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.store.changes import Selection
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import ROWS_PER_GROUP, first_versions, from_public, public_names
from resources.store.parquet.filing import Runs
from resources.store.parquet.lake import Lake
from resources.store.parquet.scan import read_batches
from resources.store.postgres.write import in_microseconds, write_rows
from resources.store.records import SUMS, in_groups

_ROWS_PER_COPY = 10_000
_INDEX = sql.SQL("CREATE INDEX ON {} (symbol, time_ns)")


def create_table(connection: Connection, rows: sql.Composable) -> sql.Identifier:
    """It lasts until the transaction ends."""
    table = sql.Identifier(f"staged_{uuid.uuid4().hex}")
    connection.execute(sql.SQL("CREATE TEMPORARY TABLE {} ON COMMIT DROP AS {}").format(table, rows))
    connection.execute(_INDEX.format(table))
    return table


def table_of_files(
    connection: Connection,
    like: sql.Identifier,
    lake: Lake,
    files: Sequence[LakeFile],
    scope: Selection,
    *,
    summed: bool,
) -> sql.Identifier:
    """Sums are small and slow to make, so they last as long as the connection: a check follows each merge."""
    parts = [summed, *((file.name, file.span.within(scope.span)) for file in files)]
    name = f"files_{hashlib.sha256(repr([scope.feed.name, parts]).encode()).hexdigest()[:32]}"
    table = sql.Identifier("pg_temp", name)
    if connection.execute("SELECT WHERE to_regclass(%s) IS NULL", [f"pg_temp.{name}"]).rowcount:
        statement = sql.SQL("CREATE TEMPORARY TABLE {} (LIKE {}) ON COMMIT {}")
        connection.execute(statement.format(table, like, sql.SQL("PRESERVE ROWS" if summed else "DROP")))
        write_rows(connection, scope.feed, table, _rows(lake, files, scope, summed=summed), SUMS[:-1])
        connection.execute(_INDEX.format(table))
    return table


def _rows(lake: Lake, files: Sequence[LakeFile], scope: Selection, *, summed: bool) -> Iterator[pa.Table]:
    kind = scope.feed.kind
    names = [name for name in public_names(kind).values() if not (summed and name == "side")]

    def as_rows(group: Runs) -> pa.Table:
        if summed:
            return _minute_sums(scope.feed, group)
        records, places = _together(group)
        return first_versions(from_public(kind, records).append_column("symbol", _symbols(group, places)))

    def with_time(rows: pa.Table) -> pa.Table:  # which the ods table generates
        return rows.append_column(kind.time_field, in_microseconds(rows["time_ns"]))

    parts = (
        (file.symbol, rows)
        for file in files
        for rows in read_batches(lake, file, kind, scope.span, names, ROWS_PER_GROUP)
    )
    if summed:
        parts = ((symbol, trades) for symbol, rows in parts if len(trades := counted_trades(rows)))
    alike = (its for _, its in groupby(parts, lambda part: part[1].schema))
    tables = overlapped(as_rows, chain.from_iterable(map(in_groups, alike)))
    return (with_time(rows.combine_chunks()) for rows in gathered(tables, _ROWS_PER_COPY))


def _together(group: Runs) -> tuple[pa.Table, Ints]:
    """With the place in the group that each row came from."""
    tables = [rows for _, rows in group]
    return pa.concat_tables(tables).combine_chunks(), np.arange(len(group)).repeat(list(map(len, tables)))


def _symbols(group: Runs, places: Ints) -> pa.Array:
    return pa.array([symbol for symbol, _ in group]).take(places)


def _minute_sums(feed: Feed, group: Runs) -> pa.Table:
    """The trades that open and close each minute. The first carries the sums of them all.

    Each load is summed apart, since a merge picks its minutes by when their trades were fetched.
    """
    kind = feed.kind
    trades, places = _together([(symbol, in_venue_order(rows, kind)) for symbol, rows in group])
    keys = [places, trading_times(feed, feed_calendar(feed), trades) // MINUTE, integers(trades["load_id"])]
    bars = bars_of_trades(trades, keys)

    def rows_at(chosen: pa.ChunkedArray) -> pa.Table:
        symbols = _symbols(group, places[integers(chosen)])
        return from_public(kind, trades.take(chosen)).append_column("symbol", symbols)

    opening = pc.coalesce(bars["open_row"], bars["first_row"])
    closing = bars["close_row"].filter(pc.not_equal(bars["close_row"], opening))
    sums = bars.select(["high", "low", "volume", "quote_volume", "trade_count"])
    carriers = with_columns(rows_at(opening), dict(zip(SUMS, sums.columns, strict=True)))
    return pa.concat_tables([carriers, rows_at(closing)], promote_options="default")
