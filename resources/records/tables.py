"""Checking the Arrow tables that a provider gives, and bringing them into the columns of their kind."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute

from resources.core.errors import ProviderError, suggestion
from resources.kinds import Kind
from resources.kinds.base import Field, FieldType
from resources.records.columns import TIME, provider_schema
from resources.records.units import nearest_floats

# Arrow generates its compute functions at import, so type checkers cannot see them.
pc: Any = pyarrow.compute


def arrow_copy(data: bytes | bytearray) -> pa.Buffer:
    """For Arrow's readers. Their threads abort the program if they let go of Python's memory as it exits."""
    copy = pa.allocate_buffer(len(data))
    memoryview(copy).cast("B")[:] = data
    return copy


def gathered(tables: Iterable[pa.Table], least: int) -> Iterator[pa.Table]:
    """Joined until each but the last has that many rows."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= least:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)


def floats(decimals: Any) -> Any:
    """Decimals in any of their forms as a NumPy array, in which null is NaN."""
    if pa.types.is_dictionary(decimals.type):
        decimals = decimals.cast(decimals.type.value_type)
    if pa.types.is_decimal(decimals.type):
        return nearest_floats(
            decimals.combine_chunks() if isinstance(decimals, pa.ChunkedArray) else decimals
        )
    return decimals.cast(pa.float64()).to_numpy(zero_copy_only=False)


def conform(kind: Kind, records: pa.Table | pa.RecordBatch, *, finite: bool = False) -> pa.Table:
    """A provider's table in exactly `provider_schema(kind)`, or an error that names the column at fault.

    Absent optional columns, NaN and infinity become null. A float becomes its shortest round-trip decimal.
    With `finite`, the caller has seen to it that every number is one.
    """
    schema = provider_schema(kind)
    if not records.num_rows:
        return schema.empty_table()
    if (day := kind.spec.day_field) in records.column_names and kind.time_field not in records.column_names:
        with _naming_column(day):
            records = records.append_column(kind.time_field, records[day].cast(pa.date32()).cast(TIME))
    _check_names(kind, names := records.column_names)
    columns = []
    for field in (Field(kind.time_field, FieldType.TIME), *kind.spec.fields):
        if field.name in names:
            with _naming_column(field.name):
                column = _conform_column(kind, field, records[field.name], finite=finite)
        else:
            column = pa.nulls(records.num_rows, schema.field(field.name).type)
        columns.append(column.fill_null(field.default) if field.default else column)
    return pa.table(columns, schema=schema)


def _check_names(kind: Kind, names: list[str]) -> None:
    known = provider_schema(kind).names
    for name in names:
        if name not in known and name != "symbol":
            raise ProviderError(f"{kind} have no column {name!r}.{suggestion(name, known)}", lasting=True)
    required = [kind.time_field, *(field.name for field in kind.spec.fields if field.required)]
    if lacking := [name for name in required if name not in names]:
        raise ProviderError(f"The provider's {kind} lack the columns {', '.join(lacking)}.", lasting=True)


@contextmanager
def _naming_column(name: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise ProviderError(f"The provider's column {name}: {error}", lasting=True) from error


def _check_times(kind: Kind, field: Field, given: Any) -> None:
    if field.type is FieldType.TIME and pa.types.is_timestamp(given.type) and given.type.tz is None:
        raise ValueError("the times have no zone. Give aware times, or nanoseconds since 1970.")
    if field.name == kind.time_field and given.null_count:
        raise ValueError("a record has no time.")


def _conform_column(kind: Kind, field: Field, given: Any, *, finite: bool) -> Any:
    _check_times(kind, field, given)
    column = given.cast(provider_schema(kind).field(field.name).type)
    if field.type is FieldType.DECIMAL and not finite:
        numbers = pc.is_finite(column.cast(pa.float64()))
        return column if pc.all(numbers, min_count=0).as_py() else pc.if_else(numbers, column, None)
    if field.name in kind.spec.identity[:1] and pc.min(pc.binary_length(column)).as_py() == 0:
        return pc.if_else(pc.equal(column, ""), None, column)
    words: Any = field.choices
    if words and (odd := set(pc.unique(column).to_pylist()) - {*words, None}):
        raise ValueError(f"{odd.pop()!r} is not {', '.join(repr(word.value) for word in words)} or null.")
    return column
