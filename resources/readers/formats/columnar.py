"""Parquet and Feather, whose columns keep their types."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from resources.readers.formats.cells import BLOCK_ROWS, HEAD_ROWS, LINE, RawTable, Row, as_text, check_width
from resources.records.tables import pc

_Batches = Callable[[Sequence[int] | None, int], Iterator[pa.RecordBatch]]


def read_parquet(path: Path) -> RawTable:
    def batches(wanted: Sequence[int] | None, size: int) -> Iterator[pa.RecordBatch]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            columns = None if wanted is None else [names[at] for at in wanted]
            for batch in file.iter_batches(size, columns=columns, use_threads=False):
                yield batch.select(columns) if columns else batch

    names = pyarrow.parquet.read_schema(path).names
    return _raw("Parquet", names, batches)


def read_feather(path: Path) -> RawTable:
    def batches(wanted: Sequence[int] | None, size: int) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as stream:
            file = pyarrow.ipc.open_file(stream)
            for number in range(file.num_record_batches):
                batch = file.get_batch(number)
                for start in range(0, len(batch), size):
                    yield (batch if wanted is None else batch.select(wanted)).slice(start, size)

    with pa.OSFile(str(path)) as stream:
        return _raw("Feather", pyarrow.ipc.open_file(stream).schema.names, batches)


def _raw(format: str, names: list[str], batches: _Batches) -> RawTable:
    """Lines count records from 1 here."""
    check_width(len(names))
    head = [Row(0, [name.strip() for name in names])]
    if (batch := next(filter(len, batches(None, HEAD_ROWS)), None)) is not None:
        columns = [_shown(column) for column in batch.columns]
        head += [Row(line, list(cells)) for line, cells in enumerate(zip(*columns, strict=True), 1)]

    def blocks(first: int, wanted: Sequence[int]) -> Iterator[pa.Table]:
        line = 1
        for batch in batches(wanted, BLOCK_ROWS):
            columns = {str(at): _plain(column) for at, column in zip(wanted, batch.columns, strict=True)}
            block = pa.table(columns | {LINE: np.arange(len(batch)) + line})
            yield block.slice(max(0, first - line))
            line += len(batch)

    return RawTable(format, head, blocks)


def _plain(column: Any) -> Any:
    """Timestamps stay, as text would be slow to make and to read again. The rest becomes text."""
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_nested(column.type):
        return pa.repeat("[…]", len(column))
    if pa.types.is_duration(column.type):  # a time of day, as pandas keeps one
        column = column.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.time64("ns"))
    return pc.utf8_trim_whitespace(as_text(column))


def _shown(column: Any) -> list[str]:
    try:
        return as_text(_plain(column)).to_pylist()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # no reason to refuse a column that is not used
        return ["[…]"] * len(column)
