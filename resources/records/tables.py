"""Checking the Arrow tables that a provider gives, and bringing them into the columns of their kind."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute

from resources.core.errors import ProviderError, suggestion
from resources.kinds import Kind
from resources.records.columns import CHOICES, TIME, provider_schema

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
    """Decimal text as a NumPy array, in which null is NaN."""
    return decimals.cast(pa.float64()).to_numpy(zero_copy_only=False)


def conform(kind: Kind, records: pa.Table | pa.RecordBatch, *, finite: bool = False) -> pa.Table:
    """A provider's table in exactly `provider_schema(kind)`, or an error that names the column at fault.

    Absent optional columns, NaN and infinity become null. A float becomes its shortest round-trip decimal.
    With `finite`, the caller has seen to it that every number is one.
    """
    schema = provider_schema(kind)
    if not records.num_rows:
        return schema.empty_table()
    for name in records.column_names:
        if name not in schema.names and name != "symbol":
            raise ProviderError(
                f"{kind} have no column {name!r}.{suggestion(name, schema.names)}", lasting=True
            )
    if (day := kind.spec.day_field) in records.column_names and kind.time_field not in records.column_names:
        records = records.append_column(kind.time_field, _midnights(day, records[day]))
    required = [kind.time_field, *(field.name for field in kind.spec.fields if field.required)]
    if lacking := [name for name in required if name not in records.column_names]:
        raise ProviderError(f"The provider's {kind} lack the columns {', '.join(lacking)}.", lasting=True)
    columns = []
    for field in schema:
        if field.name not in records.column_names:
            columns.append(pa.nulls(records.num_rows, field.type))
            continue
        try:
            columns.append(_conform_column(kind, field, records[field.name], finite=finite))
        except (ValueError, pa.ArrowNotImplementedError) as error:
            raise ProviderError(f"The provider's column {field.name}: {error}", lasting=True) from error
    for at, declared in enumerate(kind.spec.fields, 1):
        if declared.default:
            columns[at] = columns[at].fill_null(declared.default)
    return pa.table(columns, schema=schema)


def _midnights(name: object, dates: Any) -> Any:
    try:
        return dates.cast(pa.date32()).cast(TIME)
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise ProviderError(f"The provider's column {name}: {error}", lasting=True) from error


def _conform_column(kind: Kind, field: pa.Field, given: Any, *, finite: bool) -> Any:
    if field.type == TIME:
        if pa.types.is_timestamp(given.type) and given.type.tz is None:
            raise ValueError("the times have no zone. Give aware times, or nanoseconds since 1970.")
        if given.null_count and field.name == kind.time_field:
            raise ValueError("a record has no time.")
    column = given.cast(field.type)
    if field.name in kind.decimals and not finite:
        numbers = pc.is_finite(column.cast(pa.float64()))
        if not pc.all(numbers, min_count=0).as_py():
            return pc.if_else(numbers, column, None)
    if field.name in kind.spec.identity[:1] and pc.min(pc.binary_length(column)).as_py() == 0:
        return pc.if_else(pc.equal(column, ""), None, column)
    if (words := CHOICES.get(field.name)) and (odd := set(pc.unique(column).to_pylist()) - {*words, None}):
        raise ValueError(f"{odd.pop()!r} is not {', '.join(repr(word.value) for word in words)} or null.")
    return column
