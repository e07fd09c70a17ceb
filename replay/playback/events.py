"""The immutable records that pages hold and sessions deliver, built in bulk from Arrow tables.

Each time is kept as integer nanoseconds (`executed_ns`) and given on request as an aware pandas
Timestamp (`executed_at`), which is a datetime that keeps them.
"""

from collections.abc import Iterator
from datetime import UTC, date
from decimal import Decimal
from itertools import repeat
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from replay.history.columns import DECIMALS, LABELS
from resources.records.tables import TIME, Side, pc


def timestamp(ns: int) -> pd.Timestamp:
    moment: Any = pd.Timestamp(ns, tz=UTC)
    return moment


class Trade(NamedTuple):
    feed: str
    symbol: str
    executed_ns: int
    price: Decimal | None
    size: Decimal | None
    side: Side | None
    trade_id: str | None
    exchange: str | None
    trading_day: date
    replay_ns: int
    replay_sequence: int

    @property
    def kind(self) -> Literal["trade"]:
        return "trade"

    @property
    def executed_at(self) -> pd.Timestamp:
        return timestamp(self.executed_ns)

    @property
    def replay_at(self) -> pd.Timestamp:
        return timestamp(self.replay_ns)


class Quote(NamedTuple):
    feed: str
    symbol: str
    received_ns: int
    bid: Decimal | None
    ask: Decimal | None
    bid_size: Decimal | None
    ask_size: Decimal | None
    trading_day: date
    replay_ns: int
    replay_sequence: int

    @property
    def kind(self) -> Literal["quote"]:
        return "quote"

    @property
    def received_at(self) -> pd.Timestamp:
        return timestamp(self.received_ns)

    @property
    def replay_at(self) -> pd.Timestamp:
        return timestamp(self.replay_ns)


class Candle(NamedTuple):
    """One revision of a bar."""

    feed: str
    symbol: str
    open_ns: int
    close_ns: int
    open: Decimal | None
    high: Decimal | None
    low: Decimal | None
    close: Decimal | None
    volume: Decimal | None
    adj_close: Decimal | None
    quote_volume: Decimal | None
    taker_buy_volume: Decimal | None
    trade_count: int | None
    revision: int
    observed_ns: int
    trading_day: date
    replay_ns: int
    replay_sequence: int

    @property
    def kind(self) -> Literal["candle"]:
        return "candle"

    @property
    def open_time(self) -> pd.Timestamp:
        return timestamp(self.open_ns)

    @property
    def close_time(self) -> pd.Timestamp:
        return timestamp(self.close_ns)

    @property
    def observed_at(self) -> pd.Timestamp:
        return timestamp(self.observed_ns)

    @property
    def replay_at(self) -> pd.Timestamp:
        return timestamp(self.replay_ns)


Event: TypeAlias = Trade | Quote | Candle

_CLASSES = {"trade": Trade, "quote": Quote, "candle": Candle}
_TIME_COLUMNS = {
    "executed_ns": "executed_at",
    "received_ns": "received_at",
    "open_ns": "open_time",
    "close_ns": "close_time",
    "observed_ns": "observed_at",
    "replay_ns": "replay_at",
}
_BUILDERS = dict.fromkeys(DECIMALS, Decimal) | {"side": Side}


def events_of(table: pa.Table) -> Iterator[Event]:
    """The rows, in order, zipped from columns as they are asked for. No Python code runs for each."""
    kinds = _encoded(table["kind"])
    if len(kinds.dictionary) == 1:
        return _of_one_kind(kinds.dictionary[0].as_py(), table)
    streams = [
        _of_one_kind(kind, table, pc.equal(kinds.indices, code))
        for code, kind in enumerate(kinds.dictionary.to_pylist())
    ]
    return map(next, map(streams.__getitem__, kinds.indices.to_numpy().tolist()))


def python_values(name: str, column: pa.ChunkedArray) -> np.ndarray:
    """An array of objects, in which each distinct value was built once."""
    encoded = _encoded(column)
    distinct = encoded.dictionary.to_pylist()
    built = np.full(len(distinct) + 1, None, object)
    built[:-1] = np.fromiter(map(_BUILDERS[name], distinct) if name in _BUILDERS else distinct, object)
    return built[encoded.indices.fill_null(len(distinct)).to_numpy()]


def _of_one_kind(kind: str, table: pa.Table, mask: Any = None) -> Iterator[Any]:
    record: Any = _CLASSES[kind]
    rows = table.select([_TIME_COLUMNS.get(field, field) for field in record._fields])
    rows = rows if mask is None else rows.filter(mask)
    columns = map(_as_list, rows.column_names, rows.columns)
    return map(tuple.__new__, repeat(record), zip(*columns, strict=True))


def _as_list(name: str, column: pa.ChunkedArray) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    if name in DECIMALS or name in LABELS or name == "trading_day":
        return python_values(name, column).tolist()
    if column.null_count:
        return column.to_pylist()
    return (column.cast(pa.int64()) if column.type == TIME else column).to_numpy().tolist()


def _encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks().dictionary_encode()
