"""Prices and sizes between decimal text, `DECIMAL` and floats. Only a float ever loses a digit."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.core.errors import TooManyDigitsError
from resources.core.times import format_time
from resources.kinds import Kind
from resources.records.columns import DECIMALS
from resources.records.tables import pc
from resources.records.units import INT_DIGITS, largest, nearest_floats, shortest, units_of, unscaled

PRECISION = 38  # the most that DuckDB, Polars and Spark read
# With fewer digits, DuckDB's price × size overflows. With all 38, it rounds where two scales meet.
_LEAST_PRECISION = 19
_FLOAT_DIGITS, _FLOAT_EXPONENT = 15, 324


class Digits(NamedTuple):
    """What a column needs on each side of the point."""

    whole: int = 0
    scale: int = 0

    @property
    def type(self) -> pa.DataType:
        return pa.decimal128(max(sum(self), _LEAST_PRECISION), self.scale)


NO_DIGITS = Digits()


class Exact(NamedTuple):
    """Numbers as counts of their last digit, with null masked. Python's integers serve past 64 bits."""

    units: np.ma.MaskedArray
    scale: int

    def text(self) -> pa.Array:
        numbers = self.units.data.astype(str) if self.units.dtype == object else self.units.data
        return _with_point(
            pa.array(numbers, mask=np.ma.getmaskarray(self.units)).cast(pa.string()), self.scale
        )


class Scales:
    """Finds the least scale of each column of numbers that loses no digit of the tables it is shown."""

    def __init__(self, way_out: str, at_least: Digits = NO_DIGITS) -> None:
        self._way_out, self._at_least = way_out, at_least
        self._digits: dict[str, Digits] = {}
        self._longest: dict[tuple[str, int], str] = {}  # by column and side of the point, a record in words

    def add(self, table: pa.Table) -> None:
        """A refusal names the record with the most digits on one side, whichever table it came in."""
        for name in DECIMALS.intersection(table.column_names):
            before = self._digits.get(name, self._at_least)
            self._digits[name] = needed = needed_digits(table[name], before)
            for side, count in enumerate(needed):
                if count > max(before[side], PRECISION // 2):
                    self._longest[name, side] = _longest_record(table, name, side)
            if sum(needed) > PRECISION:
                raise TooManyDigitsError(
                    f"{self._longest[name, int(needed.scale > needed.whole)]} With it, the column needs "
                    f"{needed.whole} digits before the point and {needed.scale} after it, "
                    f"and DECIMAL holds {PRECISION} in all. Nothing was rounded or written. {self._way_out}"
                )

    def of(self, name: str) -> int:
        return self._digits.get(name, Digits()).scale

    def schema(self, text: pa.Schema) -> pa.Schema:
        return pa.schema(
            field.with_type(self._type(field.name)) if field.name in DECIMALS else field for field in text
        )

    def _type(self, name: str) -> pa.DataType:
        return self._digits.get(name, Digits()).type


def _longest_record(table: pa.Table, name: str, side: int) -> str:
    text = _spelled(table[name])
    counts = _digits_of_each(text)[side]
    at = pc.index(counts, _most(counts)).as_py()
    [row] = table.slice(at, 1).to_pylist()
    times = (f", at {format_time(time.value)}" for kind in Kind if (time := row.get(kind.time_field)))
    return (
        f"The {name} of {row['symbol']} on {row['trading_day']} is {text[at].as_py()[:100]}{next(times, '')}."
    )


def float_schema(text: pa.Schema) -> pa.Schema:
    return pa.schema(field.with_type(pa.float64()) if field.name in DECIMALS else field for field in text)


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns, with decimal text or `DECIMAL` turned into its numbers."""
    return pa.table([_cast(table[field.name], field.type) for field in schema], schema=schema)


def with_text(table: pa.Table) -> pa.Table:
    """With its prices and sizes as decimal text, in whichever form they came."""
    columns = (_spelled(table[name]) if name in DECIMALS else table[name] for name in table.column_names)
    return pa.table(list(columns), names=table.column_names)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """One after another. A column of numbers becomes text unless all that fill it have it in one type."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    columns = {}
    for name in tables[0].column_names:
        parts = [table[name] for table in tables]
        types = {part.type for part in parts if part.null_count < len(part)} or {parts[0].type}
        if len(types) > 1:
            parts, types = map(_spelled, parts), {pa.string()}
        [shared] = types
        alike = (part.chunks if part.type == shared else [pa.nulls(len(part), shared)] for part in parts)
        columns[name] = pa.chunked_array(list(chain.from_iterable(alike)), shared)
    return pa.table(columns)


def as_decimals(name: str, text: pa.ChunkedArray, at_least: Digits) -> tuple[pa.ChunkedArray, Digits]:
    """With those digits, or else with the fewest more that lose none. The text may have exponents."""
    # Arrow's cast refuses to lose a digit, but gives nonsense for long numbers and large exponents.
    longest = _most(pc.binary_length(text))
    if not any(map(has_letters, text.chunks)) and longest + at_least.scale <= PRECISION:
        if 0 < longest <= _FLOAT_DIGITS + 1 and (found := _through_floats(text, at_least)):
            return found
        with suppress(ValueError):
            return text.cast(pa.decimal128(sum(at_least), at_least.scale)).cast(at_least.type), at_least
    plain = _spelled(text)
    needed = needed_digits(plain, at_least)
    if sum(needed) > PRECISION:
        raise TooManyDigitsError(f"The {name} needs {sum(needed)} digits, and DECIMAL holds {PRECISION}.")
    return _cast(plain, needed.type), needed


def _through_floats(text: pa.ChunkedArray, at_least: Digits) -> tuple[pa.ChunkedArray, Digits] | None:
    """For text of up to 15 digits, and several times quicker than Arrow's cast.

    No two such decimals have the same nearest float. So one that has the text's float has the text's value.
    """
    values = text.cast(pa.float64()).fill_null(0).to_numpy()
    whole = len(str(int(np.abs(values).max())))
    if whole > at_least.whole:
        return None
    most = min(_FLOAT_DIGITS - whole, PRECISION - at_least.whole)
    for scale in range(max(min(at_least.scale, most), 0), most + 1):
        units = np.rint(values * 10**scale)
        digits = Digits(at_least.whole, max(scale, at_least.scale))
        if whole + digits.scale <= INT_DIGITS and np.array_equal(units / 10**scale, values):
            units = units.astype(np.int64) * 10 ** (digits.scale - scale)
            return _from_units(units, text.is_valid().to_numpy(), digits.type), digits
    return None


def _from_units(units: np.ndarray, valid: np.ndarray, type: pa.DataType) -> pa.ChunkedArray:
    buffers = np.packbits(valid, bitorder="little"), np.column_stack([units, units >> 63])
    return pa.chunked_array([pa.Array.from_buffers(type, len(units), list(map(pa.py_buffer, buffers)))])


def has_letters(text: pa.Array) -> bool:
    """An exponent, NaN or Infinity, found in the raw text far quicker than by a pattern."""
    data = text.buffers()[2]
    return bool(data) and np.frombuffer(data, np.uint8).max() > ord("9")


def without_exponents(text: pa.Array) -> pa.Array:
    powers = pc.match_substring(text, "e", ignore_case=True).fill_null(False)
    coded = text.filter(powers).dictionary_encode()
    numbers = [
        Decimal(each).normalize(Context(MAX_PREC, None, MIN_EMIN, MAX_EMAX))
        for each in coded.dictionary.to_pylist()
    ]
    if any(abs(number.adjusted()) > _FLOAT_EXPONENT for number in numbers):
        raise TooManyDigitsError(f"A number needs far more digits than the {PRECISION} that DECIMAL holds.")
    written_out = pa.array([f"{number:f}" for number in numbers], pa.string())
    return pc.replace_with_mask(text, powers, written_out.take(coded.indices))


def as_text(numbers: pa.ChunkedArray) -> pa.Array:
    if numbers.null_count == len(numbers):
        return pa.nulls(len(numbers), pa.string())
    return plain_text(numbers.combine_chunks())


def exact(name: str, column: pa.ChunkedArray) -> Exact:
    """From decimal text, `DECIMAL` or whole numbers."""
    if not pa.types.is_decimal(column.type):
        text = column.cast(pa.string())
        digits = needed_digits(text, NO_DIGITS)
        if sum(digits) > 76:
            raise TooManyDigitsError(
                f"The {name} needs {sum(digits)} digits, and a sum holds 76. Leave out timeframe."
            )
        column = _cast(text, pa.decimal256(76, digits.scale) if sum(digits) > PRECISION else digits.type)
    units, scale = shortest(units_of(column.combine_chunks()), column.type.scale)
    return Exact(np.ma.array(units, mask=column.is_null().to_numpy()), scale)


def plain_text(numbers: pa.Array) -> pa.Array:
    """A decimal column with no exponent, and no zeros that end a fraction."""
    return _with_point(unscaled(numbers).cast(pa.string()), numbers.type.scale)


def _with_point(digits: pa.Array, scale: int) -> pa.Array:
    if not scale:
        return digits
    negative = pc.starts_with(digits, "-")
    padded = pc.ascii_lpad(pc.ascii_ltrim(digits, "-") if negative.true_count else digits, scale + 1, "0")
    text = pc.ascii_rtrim(pc.ascii_rtrim(pc.binary_replace_slice(padded, -scale, -scale, "."), "0"), ".")
    return (
        pc.if_else(negative, pc.binary_replace_slice(text, 0, 0, "-"), text) if negative.true_count else text
    )


def distinct_texts(numbers: pa.Array) -> pa.DictionaryArray:
    """A decimal column as its distinct values, in plain text."""
    try:
        coded = unscaled(numbers).cast(pa.int64()).dictionary_encode()  # several times quicker
    except pa.ArrowInvalid:
        coded = unscaled(numbers).dictionary_encode()
    texts = _with_point(coded.dictionary.cast(pa.string()), numbers.type.scale)
    return pa.DictionaryArray.from_arrays(coded.indices, texts, safe=False)


def needed_digits(column: pa.ChunkedArray, at_least: Digits) -> Digits:
    if not pa.types.is_decimal(column.type):
        return Digits(*map(max, at_least, map(_most, _digits_of_each(_spelled(column)))))
    units, scale = shortest(units_of(column.combine_chunks()), column.type.scale, at_least.scale)
    whole = len(str(largest(units) // 10**scale).lstrip("0"))
    return Digits(max(whole, at_least.whole), max(scale, at_least.scale))


def _spelled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As decimal text with no exponent."""
    if pa.types.is_decimal(column.type):
        return pa.chunked_array([as_text(column)])
    if any(map(has_letters, column.chunks)):
        return pa.chunked_array([without_exponents(column.combine_chunks())])
    return column


def _digits_of_each(text: pa.ChunkedArray) -> tuple[Any, Any]:
    short = pc.ascii_ltrim(text.drop_null() if text.null_count == len(text) else text, "-0")
    point = pc.find_substring(short, ".")
    whole = pc.less(point, 0)
    after = pc.subtract(pc.binary_length(pc.ascii_rtrim(short, "0")), pc.add(point, 1))
    return pc.if_else(whole, pc.binary_length(short), point), pc.if_else(whole, 0, after)


def _most(counts: Any) -> int:
    return pc.max(counts).as_py() or 0


def _cast(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_decimal(column.type) and wanted == pa.float64():
        return pa.chunked_array([pa.array(nearest_floats(column.combine_chunks()), from_pandas=True)])
    if (
        pa.types.is_decimal(column.type)
        and pa.types.is_decimal128(wanted)
        and column.type.scale > wanted.scale
    ):
        units, scale = shortest(units_of(column.combine_chunks()), column.type.scale, wanted.scale)
        if scale == wanted.scale and units.dtype != object and largest(units) < 10**wanted.precision:
            # Far quicker than Arrow's division.
            return _from_units(units, column.is_valid().to_numpy(), wanted)
    if (
        column.type == pa.string()
        and pa.types.is_decimal(wanted)
        and _most(pc.binary_length(column)) > PRECISION
    ):
        column = pc.replace_substring_regex(column, r"(\.\d*[1-9])0+$|\.0+$", r"\1")  # Arrow counts them
    return column.cast(wanted)
