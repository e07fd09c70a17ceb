"""Arrow rows in COPY's binary format, which spares the server from parsing text.

pgpq cannot do this. Its wheels for ARM Linux end at 0.9, which has no `numeric`, and a column of Arrow
decimals has one scale and at most 76 digits, where each of our values keeps the digits that it came with.
"""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from resources.records.tables import pc

HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_NULL = b"\xff\xff\xff\xff"
_DAYS_TO_2000 = 10_957  # where PostgreSQL counts from
_NEGATIVE = 0x4000


def binary_rows(batch: pa.RecordBatch, decimals: Collection[str]) -> bytes | None:
    """None if a decimal has an exponent or too many digits for 64 bits: those go as text."""
    try:
        fields = [
            piece
            for name, column in zip(batch.column_names, batch.columns, strict=True)
            for piece in _field(column, is_decimal=name in decimals)
        ]
    except pa.ArrowInvalid:
        return None
    count = pa.repeat(batch.num_columns.to_bytes(2, "big"), len(batch))
    _, ends, data = pc.binary_join_element_wise(count, *fields, b"").buffers()
    return data[: np.frombuffer(ends, np.int32)[len(batch)]].to_pybytes()


def _field(column: pa.Array, *, is_decimal: bool) -> Iterator[Any]:
    """Each value's length and then its bytes."""
    if column.null_count == len(column):
        yield _NULL
    elif column.type == pa.string() and not is_decimal:
        yield _packed(pc.binary_length(column).fill_null(-1).to_numpy().astype(">i4"))
        yield column.fill_null("").view(pa.binary())
    else:
        values = _numerics(column.fill_null("0")) if is_decimal else _integers(column)
        sized = np.empty(len(column), [("size", ">i4"), ("value", values.dtype, values.shape[1:])])
        sized["size"], sized["value"] = values[:1].nbytes, values
        yield pc.if_else(column.is_valid(), _packed(sized), _NULL) if column.null_count else _packed(sized)


def _packed(values: np.ndarray) -> pa.Array:
    fixed = pa.Array.from_buffers(pa.binary(values.itemsize), len(values), [None, pa.py_buffer(values)])
    return fixed.cast(pa.binary())


def _integers(column: pa.Array) -> np.ndarray:
    """Of 32 or 64 bits, booleans, dates, or times in microseconds."""
    if column.type == pa.bool_():
        column = column.cast(pa.int8())
    origins = {pa.date32(): _DAYS_TO_2000, pa.timestamp("us", "UTC"): _DAYS_TO_2000 * 86_400_000_000}
    values = column.view(f"int{column.type.bit_width}").fill_null(0).to_numpy()
    return (values - origins.get(column.type, 0)).astype(f">i{column.type.byte_width}")


def _numerics(text: pa.Array) -> np.ndarray:
    """A row for each: its count of digits, the first one's weight, its sign, its scale, then the digits.

    The digits are in base 10,000 and meet the decimal point. The server strips the zeros at both ends.
    """
    point = pc.find_substring(text, ".").to_numpy()
    scale = np.where(point < 0, 0, pc.binary_length(text).to_numpy() - point - 1).astype(np.int64)
    whole = pc.replace_substring(text, ".", "").cast(pa.int64()).to_numpy()
    padding = -scale % 4
    rest, last = np.divmod(np.abs(whole).astype(np.uint64), (10 ** (4 - padding)).astype(np.uint64))
    digits = [last * (10**padding).astype(np.uint64)]
    while rest.any():
        rest, digit = np.divmod(rest, 10_000)
        digits.insert(0, digit)
    rows = np.empty((len(text), 4 + len(digits)), ">i2")
    weight = len(digits) - 1 - (scale + padding) // 4
    for at, part in enumerate([len(digits), weight, (whole < 0) * _NEGATIVE, scale, *digits]):
        rows[:, at] = part
    return rows
