"""A plan's Parquet file, and a digest of its events that does not depend on how they are stored."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from resources.records.columns import DECIMALS, LABELS, TIME
from resources.records.tables import pc


def open_writer(file: BinaryIO, schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    rising = [field.name for field in schema if field.type == TIME or field.name == "replay_sequence"]
    writer: Any = pyarrow.parquet.ParquetWriter  # its options are typed by their defaults
    return writer(
        file,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in (*rising, "trade_id")],
        dictionary_pagesize_limit=2**23,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=["replay_at", "feed", "symbol"],
        write_page_checksum=True,
    )


def read_tables(file: BinaryIO, columns: Sequence[str] | None, *, encoded: bool) -> Iterator[pa.Table]:
    """A row group at a time. `encoded` leaves labels and prices as dictionaries of their distinct values."""
    metadata = pyarrow.parquet.read_metadata(file)
    repeating = [name for name in metadata.schema.names if encoded and (name in DECIMALS or name in LABELS)]
    with pyarrow.parquet.ParquetFile(
        file, metadata=metadata, read_dictionary=repeating, page_checksum_verification=True, pre_buffer=False
    ) as parquet:
        for group in range(metadata.num_row_groups):
            yield parquet.read_row_group(group, columns)


class EventDigest:
    """Counts and a digest of events. However they are cut into tables, it comes out the same."""

    def __init__(self) -> None:
        self.by_feed: Counter[str] = Counter()
        self._hashes: dict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, table: pa.Table) -> None:
        self.by_feed.update(
            {row["values"]: row["counts"] for row in pc.value_counts(table["feed"]).to_pylist()}
        )
        for batch in table.to_batches():
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                for part, data in _parts(column):
                    self._hashes[f"{name}.{part}"].update(data)

    @property
    def hex(self) -> str:
        lines = (f"{part} {digest.hexdigest()}\n" for part, digest in sorted(self._hashes.items()))
        return hashlib.sha256("".join(lines).encode()).hexdigest()


def _parts(column: pa.Array) -> Iterator[tuple[str, Any]]:
    """A byte per row for whether it has a value, then the values as little-endian integers or UTF-8."""
    yield "present", column.is_valid().to_numpy(zero_copy_only=False)
    values = column.drop_null()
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
