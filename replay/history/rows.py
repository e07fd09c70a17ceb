"""The one reader of ODS: the SQL that picks and orders rows, and the checked Arrow tables they become."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.csv
from psycopg import sql

from replay.errors import CorruptRowError
from replay.history.columns import DECIMALS, event_schema, own_columns
from replay.history.selection import Selection
from replay.history.snapshot import later_loads, revised_spans
from resources.core.threads import overlapped
from resources.core.times import format_time
from resources.kinds import Kind
from resources.postgres.copy_out import csv_blocks
from resources.postgres.locks import Connection
from resources.records.tables import TIME, Side, pc
from resources.store.ledger import multirange

T = TypeVar("T")


class Order(Enum):
    """What places a bar. A tick has only its own time."""

    OPEN = auto()
    CLOSE = auto()
    OBSERVED = auto()


_BAR_TIMES = {
    Order.OPEN: "time_ns",
    Order.CLOSE: "close_ns",
    Order.OBSERVED: "greatest(close_ns, marketdata.to_ns(observed_at))",
}
# The columns that ODS does not hold under the same name, and in the form in which they are sent.
_EXPRESSIONS = {
    "open_time": "time_ns",
    "close_time": "close_ns",
    "observed_at": "marketdata.to_ns(observed_at)",
    "exchange": "nullif(exchange, '')",
}
_SQL_TYPES = {TIME: "bigint", pa.int64(): "bigint", pa.int32(): "integer", pa.string(): "text"}


@dataclass(frozen=True)
class Rows:
    """The selections' rows as of a commit, in one order, with ties broken by `replay_sequence`."""

    selections: Sequence[Selection]
    as_of: datetime
    order: Order = Order.OPEN
    revisions: bool = False
    after: tuple[int, int] | None = None  # the time and sequence of the last row already read
    limit: int | None = None

    @cached_property
    def schema(self) -> pa.Schema:
        return event_schema(self._kinds)

    def read(self, connection: Connection, then: Callable[[pa.Table], T]) -> Generator[T, None, None]:
        """What `then` makes of each table. It runs in order, on a thread, while more rows arrive."""
        with closing(csv_blocks(connection, self._query(connection))) as blocks:
            yield from overlapped(lambda block: then(self._table(block)), blocks)

    @cached_property
    def _kinds(self) -> list[Kind]:
        return [kind for kind in Kind if any(chosen.feed.kind is kind for chosen in self.selections)]

    @cached_property
    def _sent(self) -> dict[str, pa.DataType]:
        """The kinds' own columns, less a tick's time, which is the time that it is ordered by."""
        own = {name: type_ for kind in self._kinds for name, type_ in own_columns(kind).items()}
        return {name: type_ for name, type_ in own.items() if name not in ("executed_at", "received_at")}

    def _query(self, connection: Connection) -> sql.Composed:
        parts = (self._feed_query(connection, number) for number in range(len(self.selections)))
        return sql.SQL("SELECT * FROM ({}) AS events ORDER BY 1, 2 LIMIT {}").format(
            sql.SQL(" UNION ALL ").join(parts), self.limit
        )

    def _feed_query(self, connection: Connection, number: int) -> sql.Composed:
        selection = self.selections[number]
        kind = selection.feed.kind
        columns: Any = ", ".join(
            [
                _BAR_TIMES[self.order] if kind is Kind.CANDLES else "time_ns",
                f"replay_sequence, {number}, symbol, trading_day - date 'epoch'",
                *(
                    _EXPRESSIONS.get(name, name)
                    if name in own_columns(kind)
                    else f"NULL::{'numeric' if name in DECIMALS else _SQL_TYPES[type_]}"
                    for name, type_ in self._sent.items()
                ),
            ]
        )
        return sql.SQL("(SELECT {} FROM {} AS stored WHERE {} ORDER BY 1, 2)").format(
            sql.SQL(columns),
            sql.Identifier("ods", kind.value),
            sql.SQL(" AND ").join(self._conditions(connection, selection)),
        )

    def _conditions(self, connection: Connection, selection: Selection) -> Iterator[sql.Composable]:
        start, end = selection.span
        if self.after:
            start = max(start, self.after[0])
            yield sql.SQL("(time_ns, replay_sequence) > ({}, {})").format(*self.after)
        known = sql.SQL("feed = {} AND time_ns >= {} AND time_ns < {}").format(
            selection.feed.name, start, end
        )
        if later := later_loads(connection, selection, self.as_of):
            known += sql.SQL(" AND load_id <> ALL({}::bigint[])").format(later)
        yield known
        if selection.symbols is not None:
            yield sql.SQL("symbol IN ({})").format(sql.SQL(", ").join(map(sql.Literal, selection.symbols)))
        latest_only = selection.feed.kind is Kind.CANDLES and not self.revisions
        if latest_only and (revised := revised_spans(connection, selection, self.as_of)):
            # Asking for the revisions in order leaves one index to use, with statistics or without.
            yield sql.SQL(
                """(NOT time_ns <@ {}::int8multirange OR revision = (
                    SELECT revision FROM ods.candles WHERE {} AND symbol = stored.symbol
                        AND time_ns = stored.time_ns ORDER BY revision DESC LIMIT 1))"""
            ).format(multirange(revised), known)

    def _table(self, block: bytearray) -> pa.Table:
        first = {"at": TIME, "replay_sequence": pa.int64(), "number": pa.int32(), "symbol": pa.string()}
        types = first | {"trading_day": pa.date32()} | self._sent
        plain = {TIME: pa.int64(), pa.date32(): pa.int32()}
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types={name: plain.get(type_, type_) for name, type_ in types.items()},
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
        columns = {name: parsed[name].combine_chunks().view(type_) for name, type_ in types.items()}
        at, number, feeds = columns["at"], columns["number"], [chosen.feed for chosen in self.selections]
        columns["feed"] = pa.array([feed.name for feed in feeds]).take(number)
        columns["kind"] = pa.array([feed.kind.singular for feed in feeds]).take(number)
        columns["replay_at"] = columns.get("close_time", at) if self.order is Order.OPEN else at
        for kind in {Kind.TRADES, Kind.QUOTES}.intersection(self._kinds):
            of_kind = pa.array([feed.kind is kind for feed in feeds]).take(number)
            columns[kind.time_field] = pc.if_else(of_kind, at, None)
        table = pa.table([columns[name] for name in self.schema.names], schema=self.schema)
        check_rows(table)
        return table


def check_rows(table: pa.Table) -> None:
    """Refuse what cannot be a record. Odd prices, such as a high below the low, are the source's to give."""
    for name, sound, problem in _tests(table):
        if not pc.all(sound, min_count=0).as_py():
            row = table.slice(pc.index(sound, False).as_py(), 1)
            feed, symbol, sequence = (row[key][0].as_py() for key in ("feed", "symbol", "replay_sequence"))
            raise CorruptRowError(
                f"{feed} has a corrupt row for {symbol!r} at {format_time(row['replay_at'][0].value)} "
                f"(replay_sequence {sequence}): its {name} {problem}. Restore the database from a backup, or "
                f"remove the symbol with `marketdata drop {feed} --symbol ...` and load it again."
            )


def _tests(table: pa.Table) -> Iterator[tuple[str, Any, str]]:
    for name in table.column_names:
        if name in DECIMALS and any(map(_has_letters, table[name].chunks)):
            yield name, pc.match_substring_regex(table[name], r"^[-.\d]+$"), "is not a finite number"
    yield "symbol", pc.not_equal(table["symbol"], ""), "is empty"
    if "side" in table.column_names:
        sides = pa.array([*Side, None], pa.string())
        yield "side", pc.is_in(table["side"], sides), "is neither buy nor sell"
    if "revision" in table.column_names:
        yield "revision", pc.greater(table["revision"], 0), "is less than 1"
        yield "close", pc.greater(table["close_time"], table["open_time"]), "does not come after its open"


def _has_letters(numbers: pa.Array) -> bool:
    """NaN or Infinity, found in the raw text far quicker than by a pattern."""
    text = numbers.buffers()[2]
    return bool(text) and np.frombuffer(text, np.uint8).max() > ord("9")
