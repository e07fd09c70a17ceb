"""Tables of records as JSON lines, aligned text, CSV or Parquet."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from replay.history.events import NOTICES, ROLL
from resources.core.errors import MarketdataError, UsageError
from resources.kinds import Kind
from resources.records.columns import DECIMALS, TIME, record_fields, with_instruments
from resources.records.decimals import plain_text
from resources.records.tables import pc

EVENT_FIELDS = ("feed", "replay_at", "replay_sequence", "venue", "timeframe", "instrument")
_MARKS = ("filled_from", "replaces")  # a plan has such a column only where some event needs it
_ROWS_AT_ONCE = 16_384
_FORMULA = r"^([=+@\t\r]|-\d*\D)"


def json_lines(table: pa.Table, extra: Sequence[str] = (), *, first_format: bool = False) -> Iterator[bytes]:
    """Each row with the fields of its own kind, and those of `extra` that the table and that kind have."""
    if "venue" in table.column_names:
        table = with_instruments(table)
    for batch in table.to_batches(_ROWS_AT_ONCE):
        lines: Any = pa.nulls(len(batch), pa.string())
        for kind, own in _fields_by_kind(first_format).items():
            of_kind = pc.equal(batch["kind"], kind)
            if of_kind.true_count:
                rows, there = batch.filter(of_kind), batch.schema.names
                more = [name for name in extra if name in there and not rows[name].null_count]
                more += _MARKS
                shown = [name for name in ("kind", *own, *more) if name in there]
                lines = pc.replace_with_mask(lines, of_kind, json_objects(rows.select(shown)))
        yield "".join(lines.to_pylist()).encode()


def _fields_by_kind(first_format: bool) -> dict[str, list[str]]:
    fields = {kind: ["symbol", "trading_day"] for kind in NOTICES}
    fields[ROLL] = ["symbol", "old", "new", "old_close", "new_close", "trading_day"]
    for kind in Kind:
        added = (*kind.spec.clocks, *kind.spec.remarks) if first_format else ()
        fields[kind.spec.singular] = [name for name in record_fields(kind) if name not in added]
    return fields


def json_rows(table: pa.Table) -> Iterator[bytes]:
    """Each row with all of its columns."""
    return ("".join(json_objects(batch).to_pylist()).encode() for batch in table.to_batches(_ROWS_AT_ONCE))


def aligned_lines(tables: Iterable[pa.Table], names: list[str]) -> Iterator[bytes]:
    """For people, under a header. The first table sets the widths."""
    widths: list[int] = []
    for table in tables:
        # Stored text must not steer the terminal.
        texts = [
            pc.replace_substring_regex(_text(table[name]), r"\p{Cc}", " ").fill_null("-") for name in names
        ]
        if not widths:
            widths = [
                max(len(n), pc.max(pc.utf8_length(c)).as_py()) for n, c in zip(names, texts, strict=True)
            ]
            yield ("  ".join(map(str.ljust, names, widths)).rstrip() + "\n").encode()
        lines = pc.binary_join_element_wise(*map(pc.utf8_rpad, texts, widths), "  ")
        yield ("\n".join(pc.utf8_rtrim(lines, " ").to_pylist()) + "\n").encode()


def check_file_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UsageError(f"{path} must end in .csv or .parquet.")
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"{path} is a folder." if path.is_dir() else f"There is no folder {path.parent}.")


def write_file(tables: Iterable[pa.Table], schema: pa.Schema, path: Path) -> int:
    """All of the rows or, on any failure, no file. Gives their count."""
    partial, count = path.with_name(f".{uuid.uuid4().hex}.partial"), 0
    as_csv = path.suffix.lower() == ".csv"
    try:
        with partial.open("wb") as file, _writer(file, schema, as_csv=as_csv) as writer:
            for table in tables:
                rows = table.select(schema.names)
                writer.write_table(_for_csv(rows) if as_csv else rows)
                count += len(rows)
        partial.replace(path)
    except OSError as error:
        raise MarketdataError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)
    return count


def _writer(file: Any, schema: pa.Schema, *, as_csv: bool) -> Any:
    if as_csv:
        return pyarrow.csv.CSVWriter(file, _for_csv(schema.empty_table()).schema)
    return pyarrow.parquet.ParquetWriter(file, schema, compression="zstd")


def _text(column: Any) -> Any:
    """Times are spelled as `format_time` spells one."""
    if pa.types.is_decimal(column.type):
        return plain_text(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if column.type != TIME:
        return column.cast(pa.string())
    spaced = column.cast(pa.timestamp("ns")).cast(pa.string())
    short = pc.replace_substring_regex(pc.binary_replace_slice(spaced, 10, 11, "T"), r"\.?(000)+$", "")
    return pc.binary_join_element_wise(short, "Z", "")


def json_objects(batch: pa.RecordBatch) -> Any:
    pieces = []
    for index, name in enumerate(batch.schema.names):
        pieces += [
            f"{', ' if index else '{'}{json.dumps(name)}: ",
            _json_values(name, batch[name]).fill_null("null"),
        ]
    return pc.binary_join_element_wise(*pieces, "}\n", "")


def _json_values(name: str, column: pa.Array) -> Any:
    if pa.types.is_integer(column.type) or column.type == pa.bool_():
        return _text(column)
    if _is_free_text(name, column) and pc.match_substring_regex(column, r"[^ !#-\[\]-~]").true_count:
        distinct = column.dictionary_encode()
        return pa.array(map(json.dumps, distinct.dictionary.to_pylist())).take(distinct.indices)
    return pc.binary_join_element_wise('"', _text(column), '"', "")


def _for_csv(table: pa.Table) -> pa.Table:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _is_free_text(name, column):
            column = pc.replace_substring_regex(column, _FORMULA, r"'\1")
        spelled = column.type == TIME or pa.types.is_decimal(column.type)
        columns[re.sub(_FORMULA, r"'\1", name)] = _text(column) if spelled else column
    return pa.table(columns)


def _is_free_text(name: str, column: Any) -> bool:
    return column.type == pa.string() and name not in DECIMALS
