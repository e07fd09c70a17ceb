"""Writing one load's records into ODS, each exactly once. The caller owns the transaction and the lock."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import sql

from resources.core.intervals import Span, Spans
from resources.core.times import format_time, to_datetime
from resources.kinds import Kind
from resources.postgres.copy_in import copy_in, names
from resources.postgres.locks import Connection
from resources.store.findings import Finding
from resources.store.ledger import multirange

INSERTED, REVISED = "inserted", "revised"

# What makes two records of one identity differ. A bar's adj_close is compared apart, with a tolerance.
_VALUES = {
    Kind.CANDLES: (
        "open",
        "high",
        "low",
        "close",
        "volume",
        "quote_volume",
        "taker_buy_volume",
        "trade_count",
    ),
    Kind.TRADES: ("price", "size", "side"),
    Kind.QUOTES: Kind.QUOTES.decimals,
}
_OTHERS = {
    Kind.CANDLES: ("adj_close", "close_ns"),
    Kind.TRADES: ("trade_id", "exchange"),
    Kind.QUOTES: ("quote_id",),
}
# The leading character keeps an id apart from the spelled-out values that stand in for one.
_KEYS = {Kind.TRADES: "('#' || trade_id || '@' || exchange)", Kind.QUOTES: "('#' || quote_id)"}


def stored_columns(kind: Kind) -> tuple[str, ...]:
    """The columns that a table of rows must have, besides `source` and `rank`."""
    return ("time_ns", "trading_day", *_VALUES[kind], *_OTHERS[kind])


@dataclass(frozen=True)
class Load:
    id: int
    feed: str
    kind: Kind
    symbol: str
    table: sql.Identifier  # the feed's partition
    span: Span
    fetched_at: int
    observed_at: int
    rows: Callable[[], Iterator[pa.Table]]  # can be read more than once
    maybe_stored: bool  # false where the ledger shows that the span has no rows
    sources_overlap: bool
    may_repeat: bool  # false only where no identity can occur twice
    restates: Spans


def write_new(connection: Connection, load: Load) -> bool:
    """Copy the rows straight in, if nothing is stored in their span and none repeats. Whether that was so."""
    probe = sql.SQL(
        "SELECT FROM {} WHERE symbol = %s AND time_ns >= %s AND time_ns < %s ORDER BY time_ns LIMIT 1"
    )
    if load.sources_overlap:
        return False
    if load.maybe_stored and connection.execute(probe.format(load.table), [load.symbol, *load.span]).rowcount:
        return False
    same = {
        "feed": load.feed,
        "symbol": load.symbol,
        "load_id": load.id,
        "fetched_at": to_datetime(load.fetched_at),
    }
    if load.kind is Kind.CANDLES:
        same["observed_at"] = to_datetime(load.observed_at)

    def completed(rows: pa.Table) -> pa.Table:
        for name, value in same.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return rows

    try:
        with connection.transaction():
            columns = [*stored_columns(load.kind), *same]
            copy_in(connection, load.table, columns, map(completed, load.rows()), load.kind.decimals)
    except psycopg.errors.UniqueViolation:
        return False
    return True


def write_merging(connection: Connection, load: Load) -> list[Finding]:
    """Compare the rows with each other and with what is stored. By day: what was new, and what is amiss."""
    stage, columns = sql.Identifier(f"staged_{load.kind}"), stored_columns(load.kind)
    connection.execute(
        sql.SQL(
            """CREATE TEMP TABLE IF NOT EXISTS {} ON COMMIT DELETE ROWS AS
            SELECT 0::bigint AS position, 0::bigint AS source, 0::bigint AS rank, {} FROM {} WITH NO DATA;
            SET LOCAL enable_nestloop = off; SET LOCAL jit = off; SET LOCAL work_mem = '128MB'"""
        ).format(stage, names(columns), sql.Identifier("ods", f"{load.kind}_default"))
    )
    copy_in(
        connection,
        stage,
        ["position", "source", "rank", *columns],
        _positioned(load.rows()),
        load.kind.decimals,
    )
    outcomes = connection.execute(
        _merge_statement(load, stage),
        {
            "feed": load.feed,
            "symbol": load.symbol,
            "start": load.span.start,
            "end": load.span.end,
            "load_id": load.id,
            "fetched_at": to_datetime(load.fetched_at),
            "observed_at": to_datetime(load.observed_at),
            "restates": multirange(load.restates),
        },
    )
    return [
        Finding(
            name, day, count, first, last, f"{format_time(int(example[0]))} {example[1]}" if example else ""
        )
        for name, day, count, first, last, example in outcomes
    ]


def _positioned(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    position = 0
    for rows in tables:
        yield rows.append_column("position", pa.array(np.arange(position, position + len(rows))))
        position += len(rows)


@cache
def _template(name: str) -> sql.SQL:
    text: Any = (Path(__file__).with_name("sql") / name).read_text()
    return sql.SQL(text)


def _merge_statement(load: Load, stage: sql.Identifier) -> sql.Composed:
    kind, values, row = load.kind, _VALUES[load.kind], sql.SQL("ROW({})")
    parts: dict[str, sql.Composable] = {
        "table": load.table,
        "stage": stage,
        "columns": names(stored_columns(kind)),
        "values": row.format(names(values)),
        "incoming_values": row.format(names(values, "incoming")),
        "stored_values": row.format(names(values, "stored")),
    }
    if kind is Kind.CANDLES:
        return _template("merge_candles.sql").format(**parts)
    spelled = (
        sql.SQL("trim_scale({})" if name in kind.decimals else "{}").format(sql.Identifier(name))
        for name in values
    )
    key: Any = _KEYS[kind]
    return _template("merge_ticks.sql").format(
        **parts,
        id=sql.Identifier(_OTHERS[kind][0]),
        key=sql.SQL(key),
        spelled=sql.SQL('(ROW({})::text COLLATE "C")').format(sql.SQL(", ").join(spelled)),
        staged=names(["position", *stored_columns(kind)]),
        value_list=names(values),
        may_repeat=load.may_repeat,
    )
