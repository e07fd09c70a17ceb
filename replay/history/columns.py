"""The columns in which stored records travel to pages, frames, files and plans.

Prices and sizes are decimal text, the one form that holds every value PostgreSQL can.
"""

from collections.abc import Collection

import pyarrow as pa

from resources.kinds import Kind
from resources.records.tables import TIME

DECIMALS = frozenset(name for kind in Kind for name in kind.decimals)
# Text with few distinct values.
LABELS = ("kind", "feed", "symbol", "side", "exchange")

_EVENT = {
    "kind": pa.string(),
    "feed": pa.string(),
    "symbol": pa.string(),
    "replay_at": TIME,
    "replay_sequence": pa.int64(),
    "trading_day": pa.date32(),
}
_OTHERS = {
    Kind.CANDLES: {
        "trade_count": pa.int64(),
        "revision": pa.int32(),
        "observed_at": TIME,
        "close_time": TIME,
    },
    Kind.TRADES: dict.fromkeys(("side", "trade_id", "exchange"), pa.string()),
    Kind.QUOTES: {},
}


def own_columns(kind: Kind) -> dict[str, pa.DataType]:
    """Those that no other kind has, its time first."""
    return {kind.time_field: TIME} | dict.fromkeys(kind.decimals, pa.string()) | _OTHERS[kind]


def record_fields(kind: Kind) -> list[str]:
    """What history shows of a record."""
    return ["symbol", *own_columns(kind), "trading_day"]


def event_schema(kinds: Collection[Kind]) -> pa.Schema:
    """In a row of one kind, the other kinds' columns are null."""
    own = [column for kind in Kind if kind in kinds for column in own_columns(kind).items()]
    return pa.schema([*_EVENT.items(), *own])
