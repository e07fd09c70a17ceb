"""Records from files as temporary tables, so that DWD's SQL is the same for both stores."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from psycopg import sql

from resources.calendars.calendar import Ints
from resources.core.threads import overlapped
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.postgres.locks import Connection
from resources.records.decimals import largest, units_as_text, units_of
from resources.records.tables import gathered, pc
from resources.records.trading_days import integers
from resources.store.changes import Selection
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import ROWS_PER_GROUP, first_versions, from_public, public_names
from resources.store.parquet.lake import Lake
from resources.store.parquet.scan import windows
from resources.store.postgres.write import in_microseconds, write_rows
from resources.store.records import SUMS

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

    def as_rows(part: tuple[str, pa.Table]) -> pa.Table:
        symbol, records = part
        rows = _minute_sums(kind, records) if summed else first_versions(from_public(kind, records))
        return rows.append_column("symbol", pa.repeat(symbol, len(rows)))

    def with_time(rows: pa.Table) -> pa.Table:  # which the ods table generates
        return rows.append_column(kind.time_field, in_microseconds(rows["time_ns"]))

    parts = (
        part for _, its in windows(lake, files, kind, scope.span, names, 2 * ROWS_PER_GROUP) for part in its
    )
    return (with_time(rows.combine_chunks()) for rows in gathered(overlapped(as_rows, parts), _ROWS_PER_COPY))


def _minute_sums(kind: Kind, trades: pa.Table) -> pa.Table:
    """The trades at the first and last instant of each minute. The first carries the sums of them all.

    Trades that differ in their load, or in what they count for, are summed apart.
    """
    trades = trades.filter(trades["price"].is_valid()) if trades["price"].null_count else trades
    keys = [integers(trades[kind.time_field]) // MINUTE, integers(trades["load_id"])]
    if trades["counts_for"].null_count < len(trades):
        keys.append(integers(trades["counts_for"].fill_null("").combine_chunks().dictionary_encode().indices))
    if any((np.diff(key) < 0).any() for key in keys[1:]):
        order = np.lexsort(keys[::-1])
        trades, keys = trades.take(order), [key[order] for key in keys]
    begins = np.logical_or.reduce([np.diff(key, prepend=key[:1] - 1) != 0 for key in keys])
    starts, times = np.flatnonzero(begins), integers(trades[kind.time_field])
    counts = np.diff(starts, append=len(trades))
    firsts, lasts = (np.repeat(times[at], counts) for at in (starts, starts + counts - 1))
    edges = np.flatnonzero((times == firsts) | (times == lasts))
    rows, own = (
        from_public(kind, trades.take(edges)),
        pa.array(starts.searchsorted(edges), mask=~begins[edges]),
    )
    for name, totals in zip(SUMS, [*_sums(trades, starts), pa.array(counts)], strict=True):
        rows = rows.append_column(name, totals.take(own))
    return rows


def _sums(trades: pa.Table, starts: Ints) -> Iterator[pa.Array]:
    """The high, low, volume and notional of each run of trades, exactly."""
    price, size = (trades[name].combine_chunks() for name in ("price", "size"))
    prices, sizes = units_of(price), units_of(size)
    for extreme in (np.maximum, np.minimum):
        yield units_as_text(extreme.reduceat(prices, starts), price.type.scale)
    if max(largest(prices), 1) * np.add.reduceat(np.abs(sizes.astype(float)), starts).max(initial=0) > 2**62:
        sizes = sizes.astype(object)  # Python's integers do not overflow
    sized = np.logical_or.reduceat(size.is_valid().to_numpy(zero_copy_only=False), starts)
    for values, scale in ((sizes, size.type.scale), (prices * sizes, price.type.scale + size.type.scale)):
        yield pc.if_else(sized, units_as_text(np.add.reduceat(values, starts), scale), None)
