"""Writing one load's records into ODS, each exactly once. The caller owns the transaction and the lock."""

from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import sql

from resources.core.times import format_time, to_datetime
from resources.coverage.findings import Finding
from resources.kinds import Kind
from resources.postgres.copy_in import copy_in
from resources.postgres.locks import Connection
from resources.postgres.statements import multirange, names, statement
from resources.settings.model import Feed
from resources.store.records import Load

_MOVED = """ OR (incoming.{name} IS NULL) <> (stored.{name} IS NULL) OR incoming.{name} <> stored.{name}
    AND abs(incoming.{name} - stored.{name}) >= abs(stored.{name}) * {tolerance}"""


def stored_columns(kind: Kind) -> list[str]:
    """The columns that a table of rows must have, besides `source` and `rank`."""
    columns = ["time_ns", "trading_day", *(field.name for field in kind.spec.fields if field.stored)]
    return [*columns, "close_ns"] if kind.spec.closes else columns


def write_new(connection: Connection, feed: Feed, table: sql.Identifier, load: Load) -> bool:
    probe = sql.SQL(
        "SELECT FROM {} WHERE symbol = %s AND time_ns >= %s AND time_ns < %s ORDER BY time_ns LIMIT 1"
    )
    if load.sources_overlap:
        return False
    if load.maybe_stored and connection.execute(probe.format(table), [load.symbol, *load.span]).rowcount:
        return False
    same = {
        "feed": feed.name,
        "symbol": load.symbol,
        "load_id": load.id,
        "fetched_at": to_datetime(load.fetched_at),
    }
    if feed.kind.spec.revised:
        same["observed_at"] = to_datetime(load.observed_at)

    def completed(rows: pa.Table) -> pa.Table:
        for name, value in same.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return rows

    try:
        with connection.transaction():
            columns = [*stored_columns(feed.kind), *same]
            copy_in(connection, table, columns, map(completed, load.rows()), feed.kind.decimals)
    except psycopg.errors.UniqueViolation:
        return False
    return True


def write_merging(connection: Connection, feed: Feed, table: sql.Identifier, load: Load) -> list[Finding]:
    stage, columns = sql.Identifier(f"staged_{feed.kind}"), stored_columns(feed.kind)
    connection.execute(
        sql.SQL(
            """CREATE TEMP TABLE IF NOT EXISTS {} ON COMMIT DELETE ROWS AS
            SELECT 0::bigint AS position, 0::bigint AS source, 0::bigint AS rank, {} FROM {} WITH NO DATA;
            SET LOCAL enable_nestloop = off; SET LOCAL jit = off; SET LOCAL work_mem = '128MB'"""
        ).format(stage, names(columns), table)
    )
    copy_in(
        connection,
        stage,
        ["position", "source", "rank", *columns],
        _positioned(load.rows()),
        feed.kind.decimals,
    )
    outcomes = connection.execute(
        _merge_statement(feed.kind, table, stage, load),
        {
            "feed": feed.name,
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


def _merge_statement(kind: Kind, table: sql.Identifier, stage: sql.Identifier, load: Load) -> sql.Composed:
    spec, row, comma = kind.spec, sql.SQL("ROW({})"), sql.SQL(", ")
    values = [field.name for field in spec.values if not field.tolerance]
    parts: dict[str, sql.Composable] = {
        "table": table,
        "stage": stage,
        "columns": names(stored_columns(kind)),
        "values": row.format(names(values)),
        "incoming_values": row.format(names(values, "incoming")),
        "stored_values": row.format(names(values, "stored")),
    }
    if spec.revised:
        moved = (
            sql.SQL(_MOVED).format(name=sql.Identifier(field.name), tolerance=Decimal(field.tolerance))
            for field in spec.values
            if field.tolerance
        )
        all_values = row.format(names(field.name for field in spec.values))
        return statement(__file__, "merge_revisions").format(
            **parts, all_values=all_values, or_moved=sql.Composed(list(moved))
        )
    spelled = (
        sql.SQL("trim_scale({})" if name in spec.decimals else "{}").format(sql.Identifier(name))
        for name in values
    )
    ids = [sql.Identifier(name) for name in spec.identity] or [sql.SQL("NULL::text")]
    return statement(__file__, "merge_ticks").format(
        **parts,
        id=ids[0],
        # The leading character keeps an id apart from the spelled-out values that stand in for one.
        key=sql.SQL("('#' || {})").format(sql.SQL(" || '@' || ").join(ids)),
        spelled=sql.SQL('(ROW({})::text COLLATE "C")').format(comma.join(spelled)),
        staged=names(["position", *stored_columns(kind)]),
        value_list=names(values),
        may_repeat=load.may_repeat,
    )
