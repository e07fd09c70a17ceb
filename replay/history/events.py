"""The immutable records that pages hold and sessions deliver, built in bulk from Arrow tables.

Each time is kept as integer nanoseconds (`executed_ns`) and given on request as an aware pandas
Timestamp (`executed_at`), which is a datetime that keeps them.
"""

from collections.abc import Iterator
from decimal import Decimal
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from resources.kinds import Kind
from resources.kinds.candles import Candle
from resources.kinds.funding import Funding
from resources.kinds.open_interest import OpenInterest
from resources.kinds.quotes import Quote
from resources.kinds.trades import Trade
from resources.records.columns import CHOICES, DECIMALS, LABELS, TIME
from resources.records.tables import pc

Event: TypeAlias = Trade | Quote | Candle | Funding | OpenInterest

_KINDS = {kind.spec.singular: kind for kind in Kind}
_BUILDERS = dict.fromkeys(DECIMALS, Decimal) | CHOICES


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
    record = _KINDS[kind].spec.event
    times = {
        f"{field.name.rpartition('_')[0]}_ns": field.name for field in table.schema if field.type == TIME
    }
    names = [times.get(field, field) for field in record._fields]
    rows = table.select([name for name in names if name in table.column_names])
    rows = rows if mask is None else rows.filter(mask)
    columns = (_as_list(n, rows[n]) if n in rows.column_names else [None] * len(rows) for n in names)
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
