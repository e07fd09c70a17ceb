"""Stored rows as a Parquet file's bytes, and back. Pure."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from resources.core.errors import TooManyDigitsError
from resources.core.intervals import Span
from resources.kinds import Kind
from resources.records.columns import TIME
from resources.records.decimals import Digits, as_decimals, as_text
from resources.records.order import in_venue_order, with_columns
from resources.records.tables import pc
from resources.store.records import row_schema

ROWS_PER_GROUP = 2**17
# A value that needs more digits has all the feed's files written again, so they have room on either side.
USUAL_DIGITS, _USUAL_SCALE = Digits(whole=11), 8
_RUNNING = ("replay_sequence", "trading_day", "load_id")


@cache
def public_names(kind: Kind) -> Mapping[str, str]:
    """A file calls its times what history calls them."""
    names = {
        "time_ns": kind.time_field,
        "close_ns": "close_time",
        "observed_ns": "observed_at",
        "fetched_ns": "fetched_at",
    }
    return {name: names.get(name) or name for name in row_schema(kind).names if name != "retracted_by"}


def to_public(kind: Kind, rows: pa.Table) -> pa.Table:
    """One symbol's rows in a file's columns and order, with numbers still as text."""
    return in_venue_order(as_public(kind, rows), kind)


def as_public(kind: Kind, rows: pa.Table) -> pa.Table:
    columns = {}
    for name, public in public_names(kind).items():
        column = rows[name]
        if name in kind.spec.identity[1:]:
            column = pc.if_else(pc.equal(column, ""), None, column)
        columns[public] = column if name == public else column.cast(TIME)
    return pa.table(columns)


def with_decimals(
    kind: Kind, table: pa.Table, shared: Mapping[str, Digits]
) -> tuple[pa.Table, dict[str, Digits]]:
    """With each column's digits: the feed's `shared` ones, or more if its values need.

    Where that is too many, it has digits of its own, so that no symbol's values keep another's out.
    """
    columns, digits = {}, {}
    # A book keeps to its tick, and room would add a quarter.
    room = 0 if kind.spec.cumulative else _USUAL_SCALE
    for name in kind.decimals:
        wanted = shared.get(name, USUAL_DIGITS._replace(scale=room))
        try:
            columns[name], digits[name] = as_decimals(name, table[name], wanted)
            if wanted.scale < digits[name].scale < room:  # the feed's files are from before there was room
                columns[name], digits[name] = as_decimals(name, table[name], wanted._replace(scale=room))
        except TooManyDigitsError:
            columns[name], digits[name] = as_decimals(name, table[name], USUAL_DIGITS)
    return with_columns(table, columns), digits


def from_public(kind: Kind, table: pa.Table) -> pa.Table:
    """In `row_schema`. A column that the kind has gained since the file was written is null."""
    names, columns = public_names(kind), []
    for field in row_schema(kind):
        present = names.get(field.name) in table.column_names
        column = table[names[field.name]] if present else pa.nulls(len(table), field.type)
        if field.name in kind.spec.identity[1:]:
            column = column.fill_null("")
        columns.append(as_text(column) if field.name in kind.decimals else column.cast(field.type))
    return pa.table(columns, schema=row_schema(kind))


def first_versions(rows: pa.Table) -> pa.Table:
    """Without the copies of later revisions, which PostgreSQL has too."""
    return rows.filter(pc.equal(rows["revision"], 1)) if "revision" in rows.column_names else rows


def encoded(kind: Kind, table: pa.Table) -> pa.Buffer:
    """Times and ids run on, so their steps are stored. Prices pack better plain than by a dictionary."""
    steps = {f.name: "DELTA_BINARY_PACKED" for f in table.schema if f.type == TIME or f.name in _RUNNING}
    steps |= dict.fromkeys(kind.spec.identity[:1], "DELTA_BYTE_ARRAY")
    content = pa.BufferOutputStream()
    options: dict[str, Any] = {
        "column_encoding": steps,
        "use_dictionary": [name for name in table.column_names if name not in (*steps, *kind.decimals)],
        "write_statistics": [kind.time_field, "trading_day", *kind.decimals],
    }
    pq.write_table(table, content, ROWS_PER_GROUP, compression="zstd", **options)
    return content.getvalue()


def opened(content: pa.Buffer, coded: Sequence[str] = ()) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, read_dictionary=list(coded))


def groups_in(parquet: pq.ParquetFile, span: Span) -> list[int]:
    """The row groups that may have records in `span`."""
    times = (parquet.metadata.row_group(at).column(0).statistics for at in range(parquet.num_row_groups))
    return [at for at, its in enumerate(times) if its.max_raw >= span.start and its.min_raw < span.end]
