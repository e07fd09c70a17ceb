"""Tables of records as pandas frames."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from replay.history.events import one_array, python_values
from resources.core.threads import in_parallel
from resources.records.columns import DECIMALS, INTEGERS, LABELS, TIME
from resources.records.tables import floats

# What pandas 3 calls `str`. Earlier versions would make a Python object of each value.
_TEXT: Any = pd.StringDtype("pyarrow", na_value=np.nan)
_LARGE = 500_000


def to_frame(table: pa.Table, *, exact: bool, first_row: int = 0) -> pd.DataFrame:
    """Labels are categories. Prices and sizes are the nearest floats, or with `exact` Decimals."""
    names, index = table.column_names, pd.RangeIndex(first_row, first_row + len(table))
    unconverted = dict(zip(names, table.columns, strict=True))
    del table  # so that a large one is let go of column by column, unless the caller keeps it

    def converted(name: str) -> Any:
        return values_of(name, unconverted.pop(name), exact)

    def released(name: str) -> Any:
        values = converted(name)
        pa.default_memory_pool().release_unused()
        return values

    columns = in_parallel(released, names) if len(index) > _LARGE else map(converted, names)
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index, copy=False)


def values_of(name: str, column: pa.ChunkedArray, exact: bool) -> Any:
    """Each in memory of its own, since Arrow's cannot be assigned to."""
    if name in DECIMALS and exact:
        return python_values(name, column)
    if name in DECIMALS:
        return _owned(column) if column.type == pa.float64() else floats_of(one_array(column))
    if name in LABELS and column.null_count == len(column):
        return pd.Categorical.from_codes(np.full(len(column), -1, np.int8), pd.Index([], dtype=str))
    if name in LABELS:
        encoded = one_array(column).dictionary_encode()
        return pd.Categorical.from_codes(_codes(encoded), pd.Index(encoded.dictionary.to_pylist(), dtype=str))
    if column.type == TIME and column.null_count == len(column):
        return pd.array(np.full(len(column), pd.NaT.value), "datetime64[ns, UTC]", copy=False)
    if column.type == TIME:
        return pd.array(_owned(column).view(np.int64), "datetime64[ns, UTC]", copy=False)
    if name in INTEGERS:  # they stay whole numbers where some are null
        return pd.arrays.IntegerArray(_owned(column.fill_null(0)), _owned(column.is_null()))
    if column.type == pa.date32():
        return _owned(column.cast(pa.timestamp("s")))
    return _TEXT.__from_arrow__(one_array(column)) if column.type == pa.string() else _owned(column)


def floats_of(column: pa.Array) -> np.ndarray:
    """As `floats`, but it can be assigned to, and each distinct text is read once."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if isinstance(column, pa.DictionaryArray):
        return np.append(floats(column.dictionary), np.nan).take(_codes(column))
    return np.require(floats(column), requirements="W")


def _codes(column: pa.DictionaryArray) -> np.ndarray:
    return (column.indices.fill_null(-1) if column.null_count else column.indices).to_numpy()


def _owned(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.require(column.to_numpy(zero_copy_only=False), requirements="W")
