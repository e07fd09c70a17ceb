"""Parquet and Feather, whose columns keep their types."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from resources.readers.formats.archives import check_expansion
from resources.readers.formats.cells import (
    BLOCK_ROWS,
    HEAD_ROWS,
    LINE,
    RawTable,
    Row,
    Skipped,
    as_text,
    check_width,
)
from resources.records.tables import pc

_CODEC_MARKS = (0xFD2FB528, 0x184D2204)  # of zstd and LZ4
_SPARE_ZEROS = r"(?:(\.\d*[1-9])|\.)0+(E-\d+)?$|^(0)E-\d+$"
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_Batches = Callable[[Sequence[int] | None, int], Iterator[pa.RecordBatch]]


def read_parquet(path: Path) -> RawTable:
    def batches(wanted: Sequence[int] | None, size: int) -> Iterator[pa.RecordBatch]:
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=1 << 16, pre_buffer=False, read_dictionary=coded
        ) as file:
            columns = None if wanted is None else [names[at] for at in wanted]
            for batch in file.iter_batches(size, columns=columns, use_threads=False):
                yield batch.select(columns) if columns else batch

    schema, metadata = pyarrow.parquet.read_schema(path), pyarrow.parquet.read_metadata(path)
    names = schema.names
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    check_expansion(path.stat().st_size, sum(chunk.total_uncompressed_size for chunk in chunks))
    # Text stays coded until its size is known, since many rows may share one long value.
    texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    plain = {
        chunk.path_in_schema
        for chunk in texts
        if not chunk.has_dictionary_page or "DELTA" in str(chunk.encodings)
    }
    coded = sorted({chunk.path_in_schema for chunk in texts} - plain)
    return _raw("Parquet", path, schema, batches)


def read_feather(path: Path) -> RawTable:
    def batches(wanted: Sequence[int] | None, size: int) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as stream:
            file = pyarrow.ipc.open_file(stream)
            for number in range(file.num_record_batches):
                batch = file.get_batch(number)
                batch = batch if wanted is None else batch.select(wanted)
                batch.validate(full=True)  # Arrow trusts the file's offsets, and damaged ones crash it
                for start in range(0, len(batch), size):
                    yield batch.slice(start, size)

    check_expansion(path.stat().st_size, _stated_size(path))
    with pa.OSFile(str(path)) as stream:
        return _raw("Feather", path, pyarrow.ipc.open_file(stream).schema, batches)


def _stated_size(path: Path) -> int:
    """Of a Feather file's packed buffers, each of which has its size just before the mark of its codec."""
    total = 0
    with path.open("rb") as stream:
        while len(words := np.fromfile(stream, "<i8", 1 << 20)):
            sizes = words[:-1][np.isin(words[1:] & 0xFFFFFFFF, _CODEC_MARKS)]
            total += sum(sizes[(sizes > 0) & (sizes < 1 << 40)].tolist())
    return total


def _text_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type) and column.type.value_type in _TEXT_TYPES:
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    return (pc.sum(pc.binary_length(column)).as_py() or 0) if column.type in _TEXT_TYPES else 0


def _raw(format: str, path: Path, schema: pa.Schema, unchecked: _Batches) -> RawTable:
    """Lines count records from 1 here."""

    def batches(wanted: Sequence[int] | None, size: int) -> Iterator[pa.RecordBatch]:
        for batch in unchecked(wanted, size):
            check_expansion(path.stat().st_size, sum(map(_text_size, batch.columns)))
            yield _without_fixed_point(batch) if "price_precision" in notes else batch

    facts = ((key, value) for key, value in (schema.metadata or {}).items() if len(value) < 200)
    notes = {key.decode(errors="replace"): value.decode(errors="replace") for key, value in facts}
    check_width(len(names := schema.names))
    head = [Row(0, [name.strip() for name in names])]
    if (batch := next(filter(len, batches(None, HEAD_ROWS)), None)) is not None:
        columns = [as_text(_plain(column)).to_pylist() for column in batch.columns]
        head += [Row(line, list(cells)) for line, cells in enumerate(zip(*columns, strict=True), 1)]

    def blocks(first: int, wanted: Sequence[int], skipped: Skipped) -> Iterator[pa.Table]:
        line = 1
        for batch in batches(wanted, BLOCK_ROWS):
            columns = {str(at): _plain(column) for at, column in zip(wanted, batch.columns, strict=True)}
            block = pa.table(columns | {LINE: np.arange(len(batch)) + line})
            yield block.slice(max(0, first - line))
            line += len(batch)

    return RawTable(format, head, blocks, notes="\n".join(map(": ".join, notes.items())))


def _without_fixed_point(batch: pa.RecordBatch) -> pa.RecordBatch:
    """NautilusTrader keeps prices and sizes as integers: with 9 decimals in 8 bytes, and with 16 in 16."""
    for at, (name, column) in enumerate(zip(batch.column_names, batch.columns, strict=True)):
        if not re.fullmatch(r"(bid_|ask_)?(price|size)|open|high|low|close|volume", name):
            continue
        if column.type == pa.binary(8):
            column = column.view(pa.uint64() if name.endswith(("size", "volume")) else pa.int64())
        if column.type in (pa.int64(), pa.uint64()):
            column = column.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, 9))
        elif column.type == pa.binary(16):
            column = column.view(pa.decimal128(38, 16))
        else:
            continue
        plain = pc.replace_substring_regex(column.cast(pa.string()), _SPARE_ZEROS, r"\1\2\3")
        batch = batch.set_column(at, name, plain)
    return batch


def _plain(column: Any) -> Any:
    """Timestamps stay, as text would be slow to make and to read again. The rest becomes text."""
    if pa.types.is_timestamp(column.type):
        return column
    try:
        return _text(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # the file is sound, and the column may be unused
        return pa.repeat("[bytes]", len(column))


def _text(column: Any) -> Any:
    codes = getattr(column.type, "value_type", None) if pa.types.is_nested(column.type) else None
    if codes and (pa.types.is_integer(codes) or codes in (pa.string(), pa.large_string(), pa.null())):
        return as_text(pc.binary_join(column.cast(pa.list_(pa.string())), ","))  # such as sale conditions
    if pa.types.is_nested(column.type):
        return pa.repeat("[…]", len(column))
    if pa.types.is_duration(column.type):  # a time of day, as pandas keeps one
        column = column.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.time64("ns"))
    return pc.utf8_trim_whitespace(as_text(column))
