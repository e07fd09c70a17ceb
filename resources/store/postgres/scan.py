"""The SQL that picks and orders rows of ODS, and the Arrow tables that its answer becomes."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.csv
from psycopg import sql

from resources.core.threads import overlapped
from resources.kinds import Kind
from resources.kinds.base import in_nanoseconds
from resources.postgres.copy_out import csv_blocks, parse_block
from resources.postgres.locks import Connection
from resources.postgres.statements import multirange
from resources.records.columns import DECIMALS, TIME
from resources.records.order import Run
from resources.records.tables import pc
from resources.store.changes import Selection, later_loads, revised_spans
from resources.store.postgres.soundness import check_rows
from resources.store.records import Order, RecordQuery

MANY_SYMBOLS = 1000  # too many for the index by symbol to gain much
# The columns that ODS does not hold under the same name, and in the form in which they are sent.
_EXPRESSIONS = {
    "close_time": "close_ns",
    "observed_at": "marketdata.to_ns(observed_at)",
}
_SQL_TYPES = {
    TIME: "bigint",
    pa.int64(): "bigint",
    pa.int32(): "integer",
    pa.date32(): "integer",
    pa.string(): "text",
    pa.bool_(): "boolean",
}


def select_rows(connection: Connection, query: RecordQuery, selection: Selection) -> sql.Composed:
    later = later_loads(connection, selection, query.as_of)
    return sql.SQL("(SELECT {} FROM {} AS stored WHERE {} ORDER BY 1, 2)").format(
        sql.SQL(_columns(query, query.selections.index(selection), later)),
        sql.Identifier("ods", selection.feed.kind),
        sql.SQL(" AND ").join(_conditions(connection, query, selection, later)),
    )


def scan_statements(
    connection: Connection, query: RecordQuery, statements: Sequence[sql.Composable]
) -> Generator[Run, None, None]:
    """Each is from `select_rows`. A block is parsed while the next arrives."""
    whole = sql.SQL("SELECT * FROM ({}) AS events ORDER BY 1, 2 LIMIT {}")
    whole = whole.format(sql.SQL(" UNION ALL ").join(statements), query.limit)
    with closing(csv_blocks(connection, whole)) as blocks:
        for table in overlapped(partial(_as_table, query), blocks):
            yield Run(table, table[query.time][-1].value)


def _placed_by(kind: Kind, order: Order) -> str:
    known = "close_ns" if kind.spec.closes and order is not Order.OPEN else "time_ns"
    if kind.spec.revised and order is Order.OBSERVED:
        return f"greatest({known}, marketdata.to_ns(observed_at))"
    return known


def _unsent_times(query: RecordQuery) -> dict[str, Kind]:
    """A tick's time is the time that it is ordered by, so it need not be sent twice."""
    kinds = (selection.feed.kind for selection in query.selections)
    return {kind.time_field: kind for kind in kinds if not (kind.spec.closes or kind.spec.revised)}


def _sent(query: RecordQuery) -> dict[str, pa.DataType]:
    kinds, unsent = [selection.feed.kind for selection in query.selections], _unsent_times(query)
    own = ((kind, *column) for kind in kinds for column in query.columns(kind).items())
    return {name: type_ for kind, name, type_ in own if unsent.get(name) is not kind}


def _columns(query: RecordQuery, number: int, later: list[int]) -> Any:
    kind = query.selections[number].feed.kind
    expressions = _EXPRESSIONS | {name: f"nullif({name}, '')" for name in kind.spec.identity[1:]}
    known = f"CASE WHEN clocked_by = ANY(ARRAY{later}::bigint[]) THEN NULL ELSE %s END" if later else "%s"
    expressions |= {name: known % in_nanoseconds(name) for name in kind.spec.clocks}
    expressions |= {
        name: f"{name} - date 'epoch'" for name, its in _sent(query).items() if its == pa.date32()
    }
    expressions[kind.time_field] = "time_ns"
    own = (
        expressions.get(name, f'"{name}"')
        if name in query.columns(kind)
        else f"NULL::{'numeric' if name in DECIMALS else _SQL_TYPES[type_]}"
        for name, type_ in _sent(query).items()
    )
    common = f"{_placed_by(kind, query.order)}, replay_sequence, {number}, symbol, trading_day - date 'epoch'"
    return ", ".join([common, *own])


def _conditions(
    connection: Connection, query: RecordQuery, selection: Selection, later: list[int]
) -> Iterator[sql.Composable]:
    kind, (start, end) = selection.feed.kind, selection.span
    if query.after:
        start = max(start, query.after[0])
        yield sql.SQL("(time_ns, replay_sequence) > ({}, {})").format(*query.after)
    known = sql.SQL("feed = {} AND time_ns >= {} AND time_ns < {}").format(selection.feed.name, start, end)
    if later:
        known += sql.SQL(" AND load_id <> ALL({}::bigint[])").format(later)
    if query.order is not Order.OBSERVED:
        since = sql.SQL(" OR retracted_by = ANY({}::bigint[])").format(later) if later else sql.SQL("")
        known += sql.SQL(" AND (retracted_by IS NULL{})").format(since)
    yield known
    if selection.symbols is not None:
        # The planner weighs each symbol in each month's partition, unless coalesce hides the list from it.
        among = (
            "symbol IN ({})" if len(selection.symbols) < MANY_SYMBOLS else "coalesce(symbol IN ({}), false)"
        )
        yield sql.SQL(among).format(sql.SQL(", ").join(map(sql.Literal, selection.symbols)))
    latest_only = kind.spec.revised and not query.revisions
    if latest_only and (revised := revised_spans(connection, selection, query.as_of)):
        same_id = [sql.SQL(" AND {0} = stored.{0}").format(sql.Identifier(n)) for n in kind.spec.identity]
        # Asking for the revisions in order leaves one index to use, with statistics or without.
        yield sql.SQL(
            """(NOT time_ns <@ {}::int8multirange OR revision = (
                SELECT revision FROM {} WHERE {} AND symbol = stored.symbol
                    AND time_ns = stored.time_ns{} ORDER BY revision DESC LIMIT 1))"""
        ).format(multirange(revised), sql.Identifier("ods", kind), known, sql.Composed(same_id))


def _as_table(query: RecordQuery, block: bytearray) -> pa.Table:
    first = {"at": TIME, "replay_sequence": pa.int64(), "number": pa.int32(), "symbol": pa.string()}
    types = first | {"trading_day": pa.date32()} | _sent(query)
    parsed = parse_block(block, pa.schema(types))
    columns = {name: parsed[name].combine_chunks() for name in types}
    at, number, feeds = columns["at"], columns["number"], [chosen.feed for chosen in query.selections]
    columns["feed"] = pa.array([feed.name for feed in feeds]).take(number)
    columns["kind"] = pa.array([feed.kind.spec.singular for feed in feeds]).take(number)
    columns["replay_at"] = columns.get("close_time", at) if query.order is Order.OPEN else at
    for name, kind in _unsent_times(query).items():
        of_kind = pa.array([feed.kind is kind for feed in feeds]).take(number)
        columns[name] = pc.if_else(of_kind, at, columns.get(name))
    schema = query.schema
    table = pa.table({name: columns[name] for name in schema.names})
    check_rows(table)
    return table.cast(schema)
