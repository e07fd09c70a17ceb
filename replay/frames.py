"""Tables of records as pandas frames."""

import pandas as pd
import pyarrow as pa

from replay.columns import DECIMALS, LABELS
from replay.values import python_values
from resources.records import pc


def compact(table: pa.Table, *, exact: bool) -> pa.Table:
    """Labels as categories and, unless `exact`, prices and sizes as the nearest floats."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in LABELS:
            column = column.dictionary_encode()
        elif name in DECIMALS and not exact:
            column = pa.chunked_array(map(_floats, column.chunks), pa.float64())
        columns[name] = column
    return pa.table(columns)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """From a `compact` table. The prices that it left as text become Decimals."""
    exact = [name for name in table.column_names if name in DECIMALS and table[name].type != pa.float64()]
    # Counts stay whole numbers where some are null, so that every frame of a plan has the same types.
    counts = {"trade_count": pd.Int64Dtype(), "revision": pd.Int32Dtype()}
    frame = table.drop_columns([*exact, *counts.keys() & table.column_names]).to_pandas(
        date_as_object=False, split_blocks=False
    )
    for position, name in enumerate(table.column_names):
        if name in exact:
            frame.insert(position, name, python_values(name, table[name]))
        elif name in counts:
            frame.insert(position, name, counts[name].__from_arrow__(table[name]))
    return frame


def _floats(text: pa.Array) -> pa.Array:
    if isinstance(text, pa.DictionaryArray):
        return pc.take(text.dictionary.cast(pa.float64()), text.indices)
    return text.cast(pa.float64())
