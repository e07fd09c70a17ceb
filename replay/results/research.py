"""A whole reading as one pandas frame, which says what it lacks, or as one Arrow stream."""

import copy
import json
from collections import deque
from functools import lru_cache, partial
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from replay.history.continuous import RollGap, roll_gaps
from replay.history.events import one_array
from replay.history.frames import floats_of, to_frame, values_of
from replay.history.shaping.wide import incomplete_bars
from replay.history.views import Reading, as_numbers, wide_table
from replay.results.output import json_rows
from resources.core.errors import UsageError
from resources.core.threads import overlapped
from resources.records.columns import DECIMALS, LABELS
from resources.records.spool import scratch, write_stream


class _Notes(list[Any]):
    """pandas would copy a frame's `attrs`, item by item, at every step that is taken with it."""

    def __deepcopy__(self, _: object) -> Self:
        return self


def read_frame(reading: Reading, *, exact: bool) -> pd.DataFrame:
    wide, gaps = reading.view.wide, _Notes(copy.deepcopy(reading.scope.lacking))
    if wide:
        rows = _all_rows(reading, exact=exact)
        rows = rows.set_column(0, "symbol", rows["symbol"].cast(pa.string()))
        frame = _wide_frame(reading, rows, exact=exact)
        if reading.view.bars:
            lines = b"".join(json_rows(incomplete_bars(rows))).splitlines()
            frame.attrs["incomplete"] = _Notes(map(json.loads, lines))
    else:
        frame = to_frame(_all_rows(reading, exact=exact), exact=exact)
        frame = frame.copy() if reading.view.sampling else frame  # so many columns want one block
        if "instrument" not in frame:
            frame["instrument"] = frame["symbol"].copy()
    frame.attrs["gaps"] = gaps
    return frame


def _all_rows(reading: Reading, *, exact: bool) -> pa.Table:
    parts = list(overlapped(partial(_compact, exact=exact), reading.tables))
    return pa.concat_tables(parts or [_compact(reading.schema.empty_table(), exact=exact)])


def _wide_frame(reading: Reading, rows: pa.Table, *, exact: bool) -> pd.DataFrame:
    wide, name = reading.widened(rows), reading.wide_index
    columns = (values_of(field, column, exact) for field, its in wide.values.items() for column in its)
    frame = pd.DataFrame(dict(enumerate(columns)), pd.Index(values_of(name, wide.index, exact), name=name))
    labels = pd.Index(wide.instruments, name="symbol")
    if reading.view.names_fields:
        labels = pd.MultiIndex.from_product([list(wide.values), labels], names=["field", "symbol"])
    return frame.set_axis(labels, axis=1)


def read_rolls(reading: Reading) -> pd.DataFrame:
    if not reading.closes:
        raise UsageError(f"{reading.scope.feed.name} is a feed. Name one of its [continuous.NAME] series.")
    deque(reading.tables, maxlen=0)
    gaps = [gap for its in roll_gaps(reading.closes).values() for gap in its]
    frame = pd.DataFrame(gaps, columns=pd.Index(RollGap._fields))
    frame = frame.astype({"old_close": float, "new_close": float, "last_day": "M8[s]", "first_day": "M8[s]"})
    return frame.assign(gap=(frame["new_close"] - frame["old_close"]).round(10))


def read_stream(reading: Reading) -> pa.RecordBatchReader:
    """It calls no Python and holds no connection, so any thread may read it. Its file is already deleted."""
    with scratch() as folder:
        schema, tables = as_numbers(reading, folder)
        if reading.view.wide:
            wide = wide_table(reading, pa.concat_tables([schema.empty_table(), *tables]))
            schema, tables = wide.schema, [wide]
        write_stream(folder / "all", schema, tables)
        return pa.ipc.open_stream(pa.OSFile(str(folder / "all")))


def _compact(table: pa.Table, *, exact: bool) -> pa.Table:
    """Smaller, for keeping until all of a frame has arrived. `to_frame` gives the same with it or without."""
    for position, name in enumerate(table.column_names):
        column = table[name]
        if name in LABELS:
            column = _encoded(column)
        elif name in DECIMALS and not exact and column.type != pa.float64():
            column = pa.array(floats_of(one_array(column)), from_pandas=True)
        if column.null_count == len(column):
            column = _nulls(column.type, len(column).bit_length())[: len(column)]
        table = table.set_column(position, name, column)
    return table


def _encoded(labels: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Most are the same all the way down, which is seen at once."""
    if len(labels) > 1 and labels[1:].equals(labels[:-1]):
        return pa.repeat(labels[:1].dictionary_encode()[0], len(labels))
    return labels.dictionary_encode()


@lru_cache(maxsize=8)
def _nulls(type: pa.DataType, bits: int) -> pa.Array:
    """Empty columns share these, or each would take as much memory as a full one."""
    return pa.nulls(2**bits, type)
