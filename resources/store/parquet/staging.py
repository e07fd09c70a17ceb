"""Records from files as a temporary table, so that DWD's SQL is the same for both stores."""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import sql

from resources.core.threads import overlapped
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.postgres.locks import Connection
from resources.records.decimals import as_text
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.changes import Selection
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import ROWS_PER_GROUP, first_versions, from_public, public_names
from resources.store.parquet.lake import Lake
from resources.store.parquet.scan import windows
from resources.store.postgres.write import in_microseconds, write_rows
from resources.store.records import SUMS


def new_table_name() -> sql.Identifier:
    return sql.Identifier(f"staged_{uuid.uuid4().hex}")


def create_table(connection: Connection, table: sql.Identifier, rows: sql.Composable) -> None:
    """Afresh. It lasts until the transaction ends."""
    statement = sql.SQL("DROP TABLE IF EXISTS {0}; CREATE TEMPORARY TABLE {0} ON COMMIT DROP AS {1}")
    connection.execute(statement.format(table, rows))


def add_files(
    connection: Connection,
    table: sql.Identifier,
    lake: Lake,
    files: Sequence[LakeFile],
    scope: Selection,
    *,
    summed: bool,
) -> None:
    kind = scope.feed.kind
    names = list(public_names(kind).values())

    def as_rows(part: tuple[str, pa.Table]) -> pa.Table:
        symbol, records = part
        rows = _minute_sums(kind, records) if summed else first_versions(from_public(kind, records))
        return rows.append_column("symbol", pa.repeat(symbol, len(rows)))

    def with_time(rows: pa.Table) -> pa.Table:  # which the ods table generates
        return rows.append_column(kind.time_field, in_microseconds(rows["time_ns"]))

    parts = (
        part for _, its in windows(lake, files, kind, scope.span, names, 2 * ROWS_PER_GROUP) for part in its
    )
    write_rows(connection, scope.feed, table, map(with_time, overlapped(as_rows, parts)), SUMS[:-1])
    connection.execute(sql.SQL("CREATE INDEX ON {} (symbol, time_ns)").format(table))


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
    groups, times = np.cumsum(begins) - 1, integers(trades[kind.time_field])
    values = {
        "group": groups,
        "price": trades["price"],
        "size": trades["size"],
        "notional": _notional(trades),
    }
    wanted = [("price", "max"), ("price", "min"), ("size", "sum"), ("notional", "sum"), ("price", "count")]
    sums = pa.table(values).group_by("group", use_threads=False).aggregate(wanted).sort_by("group")
    at_edge = (times == times[begins][groups]) | (times == times[np.roll(begins, -1)][groups])
    rows, own = from_public(kind, trades.filter(at_edge)), pa.array(groups[at_edge], mask=~begins[at_edge])
    for name, (column, function) in zip(SUMS, wanted, strict=True):
        total = sums[f"{column}_{function}"]
        rows = rows.append_column(name, (total if function == "count" else as_text(total)).take(own))
    return rows


def _notional(trades: pa.Table) -> Any:
    def product(narrow: Any, digits: int) -> Any:
        return pc.multiply(
            *(trades[name].cast(narrow(digits, trades[name].type.scale)) for name in ("price", "size"))
        )

    try:
        return product(pa.decimal128, 18)
    except ValueError:
        return product(pa.decimal256, 37)
