"""The Arrow columns of each kind: as a provider gives them, and as they travel to frames, files and plans.

Prices and sizes are decimal text, the one form that holds every value PostgreSQL can.
"""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import pyarrow as pa

from resources.kinds import Kind
from resources.kinds.base import FieldType

TIME = pa.timestamp("ns", "UTC")
_TYPES = {
    FieldType.INTEGER: pa.int64(),
    FieldType.DATE: pa.date32(),
    FieldType.TIME: TIME,
    FieldType.FLAG: pa.bool_(),
}
_FIELDS = [field for kind in Kind for field in kind.spec.fields]
_LABELS = ("kind", "feed", "symbol", "venue", "timeframe", "instrument", "reason", "filled_from", "contract")

_OF_ROLLS = ("raw_close", "old_close", "new_close")
MOST_LEVELS = 1000  # of a sampled book


def level_columns(depth: int) -> list[str]:
    parts = ("bid_price", "bid_size", "ask_price", "ask_size")
    return [f"{part}_{level}" for level in range(1, depth + 1) for part in parts]


DECIMALS = frozenset(
    [
        *_OF_ROLLS,
        *level_columns(MOST_LEVELS),
        *(field.name for field in _FIELDS if field.type is FieldType.DECIMAL),
    ]
)
INTEGERS = frozenset(
    [
        "revision",
        "replaces",
        "quote_count",
        "known_depth",
        *(field.name for field in _FIELDS if field.type is FieldType.INTEGER),
    ]
)
LABELS = frozenset([*_LABELS, *(f.name for f in _FIELDS if f.type is FieldType.LABEL)])
# By column, the member for each word. Trades and books have different words for `side`.
_WORDS: list[tuple[str, Any]] = [(field.name, word) for field in _FIELDS for word in field.choices or ()]
CHOICES = {name: {word.value: word for its, word in _WORDS if its == name} for name, _ in _WORDS}

_EVENT = {
    "kind": pa.string(),
    "feed": pa.string(),
    "symbol": pa.string(),
    "replay_at": TIME,
    "replay_sequence": pa.int64(),
    "trading_day": pa.date32(),
}


@cache
def provider_schema(kind: Kind) -> pa.Schema:
    fields = ((field.name, _TYPES.get(field.type, pa.string())) for field in kind.spec.fields)
    return pa.schema([(kind.time_field, TIME), *fields])


def own_columns(kind: Kind) -> dict[str, pa.DataType]:
    """What a stored record of this kind shows, its time first."""
    spec, schema = kind.spec, provider_schema(kind)
    names = [spec.time_field, *(field.name for field in spec.fields if field.stored and field.shown)]
    columns = {name: schema.field(name).type for name in names}
    if spec.revised:
        columns |= {"revision": pa.int32(), "observed_at": TIME}
    if spec.closes:
        columns["close_time"] = TIME
    return columns


def scanned_columns(kind: Kind) -> dict[str, pa.DataType]:
    """With its id though that is not shown, since ids order the records of one instant."""
    return own_columns(kind) | dict.fromkeys(kind.spec.identity, pa.string())


def record_fields(kind: Kind) -> list[str]:
    """What history shows of a record."""
    return ["symbol", *own_columns(kind), "trading_day"]


def event_schema(kinds: Collection[Kind]) -> pa.Schema:
    """In a row of one kind, the other kinds' columns are null."""
    own = dict(column for kind in Kind if kind in kinds for column in own_columns(kind).items())
    return pa.schema(_EVENT | own)


def with_nulls(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    """With an empty column for each of these fields that it lacks."""
    names = set(table.column_names)
    for field in fields:
        if field.name not in names:
            table = table.append_column(field, pa.nulls(len(table), field.type))
    return table


def only_fields(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns in its order, with nulls for any that it lacks. No value is cast."""
    return with_nulls(table, schema).select(schema.names)


def with_instruments(table: pa.Table) -> pa.Table:
    """Where no column says otherwise, each symbol is its own instrument."""
    return table if "instrument" in table.column_names else table.append_column("instrument", table["symbol"])
