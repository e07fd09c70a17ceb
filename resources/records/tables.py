"""The Arrow tables in which candles, trades and quotes travel from a provider to PostgreSQL.

Prices and sizes are decimal text, so that no digit is lost on the way.
"""

from enum import StrEnum
from typing import Any

import pyarrow as pa
import pyarrow.compute

from resources.core.errors import ProviderError, suggestion
from resources.kinds import Kind

# Arrow generates its compute functions at import, so type checkers cannot see them.
pc: Any = pyarrow.compute

TIME = pa.timestamp("ns", "UTC")


class Side(StrEnum):
    """The taker's side."""

    BUY = "buy"
    SELL = "sell"


def _schema(kind: Kind, *others: tuple[str, pa.DataType]) -> pa.Schema:
    return pa.schema([(kind.time_field, TIME), *((name, pa.string()) for name in kind.decimals), *others])


SCHEMAS: dict[Kind, pa.Schema] = {
    # `date` is the date that the source wrote for a daily bar, where it wrote one.
    Kind.CANDLES: _schema(Kind.CANDLES, ("trade_count", pa.int64()), ("date", pa.date32())),
    # `exchange` tells apart ids that are unique only within one reporting exchange.
    # A `void` row holds an id in a dense run of ids but is no trade, and is not stored.
    Kind.TRADES: _schema(
        Kind.TRADES,
        ("side", pa.string()),
        ("trade_id", pa.string()),
        ("exchange", pa.string()),
        ("void", pa.bool_()),
    ),
    Kind.QUOTES: _schema(Kind.QUOTES, ("quote_id", pa.string())),
}
_REQUIRED = {
    Kind.CANDLES: ("open_time", "open", "high", "low", "close"),
    Kind.TRADES: ("executed_at", "price", "size"),
    Kind.QUOTES: ("received_at", "bid", "ask"),
}


def conform(kind: Kind, records: pa.Table | pa.RecordBatch) -> pa.Table:
    """A provider's table in exactly `SCHEMAS[kind]`, or an error that names the column at fault.

    Absent optional columns, NaN and infinity become null. A float becomes its shortest round-trip decimal.
    """
    schema = SCHEMAS[kind]
    if not records.num_rows:
        return schema.empty_table()
    for name in records.column_names:
        if name not in schema.names and name != "symbol":
            raise ProviderError(
                f"{kind} have no column {name!r}.{suggestion(name, schema.names)}", lasting=True
            )
    if lacking := [name for name in _REQUIRED[kind] if name not in records.column_names]:
        raise ProviderError(f"The provider's {kind} lack the columns {', '.join(lacking)}.", lasting=True)
    columns = []
    for field in schema:
        if field.name not in records.column_names:
            columns.append(pa.nulls(records.num_rows, field.type))
            continue
        try:
            columns.append(_conform_column(kind, field, records[field.name]))
        except (ValueError, pa.ArrowNotImplementedError) as error:
            raise ProviderError(f"The provider's column {field.name}: {error}", lasting=True) from error
    return pa.table(columns, schema=schema)


def _conform_column(kind: Kind, field: pa.Field, given: Any) -> Any:
    if field.type == TIME:
        if pa.types.is_timestamp(given.type) and given.type.tz is None:
            raise ValueError("the times have no zone. Give aware times, or nanoseconds since 1970.")
        if given.null_count:
            raise ValueError("a record has no time.")
    column = given.cast(field.type)
    if field.name in kind.decimals:
        finite = pc.is_finite(column.cast(pa.float64()))
        if not pc.all(finite, min_count=0).as_py():
            return pc.if_else(finite, column, None)
    if field.name in ("trade_id", "quote_id") and pc.min(pc.binary_length(column)).as_py() == 0:
        return pc.if_else(pc.equal(column, ""), None, column)
    if field.name == "side" and (odd := set(pc.unique(column).to_pylist()) - {*Side, None}):
        raise ValueError(f"{odd.pop()!r} is not 'buy', 'sell' or null.")
    return column
