"""A plan's Parquet file, and a digest of its events that does not depend on how they are stored."""

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from fsspec.implementations.local import LocalFileSystem

from resources.core.errors import UsageError, suggestion
from resources.records.columns import DECIMALS, LABELS, TIME
from resources.records.tables import pc

# These tell of the store and its loads, and not of the market.
_NOT_CONTENT = ("feed", "replay_sequence", "revision", "observed_at")
# Their least and greatest values take long to find, and would seldom let a reader pass over a row group.
_NO_STATISTICS = ("kind", "feed", "symbol", "venue", "instrument", "trade_id")


def open_writer(file: pa.NativeFile, schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    rising = [field.name for field in schema if field.type == TIME or field.name == "replay_sequence"]
    writer: Any = pyarrow.parquet.ParquetWriter  # its options are typed by their defaults
    return writer(
        file,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name in LABELS or name == "trading_day"],
        dictionary_pagesize_limit=2**23,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=[name for name in schema.names if name not in _NO_STATISTICS],
        write_page_checksum=True,
    )


@contextmanager
def open_native(files: Any, path: str) -> Iterator[pa.NativeFile]:
    """As Arrow's own file, downloaded if need be. Its threads abort an exiting program over a Python file."""
    with ExitStack() as held:
        if not isinstance(files, LocalFileSystem):
            copy = os.path.join(held.enter_context(tempfile.TemporaryDirectory()), "events")
            files.get_file(path, copy)
            path = copy
        yield held.enter_context(pa.OSFile(path))


def file_sha256(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def read_tables(file: pa.NativeFile, columns: Sequence[str] | None, *, encoded: bool) -> Iterator[pa.Table]:
    """A row group at a time. `encoded` leaves labels, and prices that are text, as dictionaries."""
    metadata = pyarrow.parquet.read_metadata(file)
    schema = metadata.schema.to_arrow_schema()
    refuse_unknown_columns(columns, schema)
    repeating = [f.name for f in schema if encoded and f.type == pa.string() and f.name in DECIMALS | LABELS]
    with pyarrow.parquet.ParquetFile(
        file, metadata=metadata, read_dictionary=repeating, pre_buffer=False
    ) as parquet:
        schema = pa.schema(map(parquet.schema_arrow.field, schema.names if columns is None else columns))
        for number in range(metadata.num_row_groups):
            yield _row_group(parquet, number, schema)


def refuse_unknown_columns(columns: Sequence[str] | None, schema: pa.Schema) -> None:
    for name in columns or ():
        if name not in schema.names:
            raise UsageError(f"The plan has no column {name!r}.{suggestion(name, schema.names)}")


def _row_group(parquet: pyarrow.parquet.ParquetFile, number: int, schema: pa.Schema) -> pa.Table:
    """Decoding a column of nulls takes a third as long as one of values, so those are not read."""
    group = parquet.metadata.row_group(number)
    chunks = map(group.column, range(group.num_columns))
    empty = {c.path_in_schema for c in chunks if c.is_stats_set and c.statistics.null_count == group.num_rows}
    read = parquet.read_row_group(number, [name for name in schema.names if name not in empty])
    columns = [pa.nulls(group.num_rows, f.type) if f.name in empty else read[f.name] for f in schema]
    return pa.table(columns, schema=schema)


class EventDigest:
    """Counts and digests of events. However they are cut into tables, they come out the same."""

    def __init__(self) -> None:
        self.by_feed: Counter[str] = Counter()
        self._hashes: dict[str, Any] = defaultdict(hashlib.sha256)
        self._filled: set[str] = set()

    def add(self, table: pa.Table) -> None:
        self.by_feed.update(
            {row["values"]: row["counts"] for row in pc.value_counts(table["feed"]).to_pylist()}
        )
        self._filled |= {name for name in table.column_names if table[name].null_count < len(table)}
        for batch in table.to_batches():
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                for part, data in _parts(column):
                    self._hashes[f"{name}.{part}"].update(data)

    def hex(self, plan_format: int) -> str:
        """From format 2 on it leaves out empty columns, so that a release which adds one changes no id."""
        return self._digest(self._filled if plan_format > 1 else None)

    @property
    def content(self) -> str:
        """Of the market's values alone."""
        return self._digest(self._filled.difference(_NOT_CONTENT))

    def _digest(self, columns: set[str] | None) -> str:
        parts = (part for part in self._hashes if columns is None or part.partition(".")[0] in columns)
        lines = (f"{part} {self._hashes[part].hexdigest()}\n" for part in sorted(parts))
        return hashlib.sha256("".join(lines).encode()).hexdigest()


def _parts(column: pa.Array) -> Iterator[tuple[str, Any]]:
    """A byte per row for whether it has a value, then the values as little-endian integers or UTF-8."""
    yield "present", column.is_valid().to_numpy(zero_copy_only=False)
    values = column.drop_null()
    if values.type == pa.bool_():
        values = values.cast(pa.int8())
    if pa.types.is_decimal(values.type):
        units = memoryview(values.buffers()[1] or b"")
        yield f"scale {values.type.scale}", units[16 * values.offset : 16 * (values.offset + len(values))]
        return
    if values.type != pa.string():
        width = values.type.byte_width
        yield "values", values.view(f"int{8 * width}").to_numpy().astype(f"<i{width}", copy=False)
        return
    _, offsets, text = values.buffers()
    ends = (
        np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
        if len(values)
        else np.zeros(1, int)
    )
    yield "lengths", np.diff(ends).astype("<i4", copy=False)
    yield "values", memoryview(text or b"")[ends[0] : ends[-1]]
