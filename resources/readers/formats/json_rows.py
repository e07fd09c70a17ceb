"""JSON and JSON Lines as rows. Numbers keep every digit."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any

import ijson

from resources.readers import limits
from resources.readers.errors import ParseError
from resources.readers.formats.archives import SourceFile
from resources.readers.formats.cells import RawTable, Row, check_width, table_of_rows
from resources.readers.layouts.catalog import LAYOUTS

_SHAPES = "Export an array of records, or one record on each line."
_UNNESTED = {layout.unnest for layout in LAYOUTS}
_DEPTHS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
# Python writes these for a float that is no number, and ijson refuses them.
_NOT_FINITE = re.compile(r"(?<![^:,\[\s])(NaN|-?Infinity)(?=[,\]}\s])")


def _events(text: IO[str]) -> Iterator[tuple[int, int, list[tuple[str, Any]]]]:
    """A line's number, its length and the parser's events. A very long line comes in several parts."""
    events, line = ijson.sendable_list(), 1
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    try:
        while part := text.readline(100_000):
            while part[-1] not in ",\n" and len(part) < 101_000 and (more := text.read(1)):
                part += more
            if len(part) > 1000 and re.search(r"(?<!\d)\d{1000}", part):  # ijson's C parser would crash
                raise ParseError(f"a number is past the limit of {limits.NUMBER_CHARACTERS} digits.", line)
            parser.send((_NOT_FINITE.sub("null", part) if "NaN" in part or "Inf" in part else part).encode())
            yield line, len(part), events
            events.clear()
            line += part.endswith("\n")
        parser.close()
    except (ijson.JSONError, ArithmeticError) as error:
        reason = str(error).partition("\n")[0]
        problem = f"it is not valid JSON ({reason}). Mend it or, if it is cut off, copy it again."
        raise ParseError(problem, line=line) from None
    yield line, 0, events


def _values(source: SourceFile, encoding: str) -> Iterator[tuple[int, Any, bool]]:
    """Each top-level value, or each item of a top-level array of records: its line, it, and which it is."""
    builder, start, size = ijson.ObjectBuilder(), 0, 0  # of the value that is being built
    depth, outside, previous = 0, 0, ""  # `outside` is the depth around it: 1 in an array of records
    with source.open_text(encoding) as text:
        for line, length, events in _events(text):
            if (size := size + length) > limits.JSON_VALUE_BYTES:
                problem = f"one JSON value is larger than the limit of {limits.JSON_VALUE_BYTES:,} bytes."
                raise ParseError(f"{problem} {_SHAPES}", line=start or line)
            for event, value in events:
                if depth == 1 and previous == "start_array" and event in _DEPTHS:
                    builder, start, outside = ijson.ObjectBuilder(), 0, 1
                depth, previous = depth + _DEPTHS.get(event, 0), event
                if depth > limits.JSON_DEPTH:
                    problem = f"its JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels."
                    raise ParseError(f"{problem} Export flat records.", line=line)
                if depth < outside:
                    outside = 0
                    continue
                builder.event(event, value)
                start = start or line
                if depth == outside:
                    yield start, builder.value, bool(outside)
                    builder, start, size = ijson.ObjectBuilder(), 0, 0


def _records(source: SourceFile, encoding: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    """What an envelope says beside its records is added to `notes`."""
    values = _values(source, encoding)
    first_two = list(islice(values, 2))
    for line, value, in_array in chain(first_two, values):
        records = [value] if in_array or len(first_two) > 1 else _unwrapped(value, line)
        if records and records[0] is not value:
            notes += _notes(value)
        yield from ((line, _flat(record) if isinstance(record, dict) else record) for record in records)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """The keys of an object within a record become columns, as `mid_o` for `{"mid": {"o": 1}}`."""
    if dict not in map(type, record.values()):
        return record
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict) and len(value) <= 20:
            flat |= {(name if key in _UNNESTED else f"{key}_{name}"): inner for name, inner in value.items()}
        else:
            flat[key] = value
    return flat


def _unwrapped(value: Any, line: int) -> list[Any]:
    """The records in a top-level value: itself, an envelope's one table, or what pandas writes."""
    if not isinstance(value, dict) or not value:
        return [value]
    records = _named_apart(value) or _by_index(value) or _from_tables(value, line)
    if records or (records := _from_columns(value)) is not None:
        return records
    envelopes = [part for part in value.values() if isinstance(part, dict) and part and _holds_records(part)]
    return _unwrapped(envelopes[0], line) if len(envelopes) == 1 else [value]


def _named_apart(value: dict[str, Any]) -> list[Any] | None:
    """`{"columns": [names], "index": [labels], "data": [rows]}`"""
    names, index, rows = value.get("columns"), value.get("index"), value.get("data", [])
    if not (isinstance(names, list) and _is_table(rows)):
        return None
    if isinstance(index, list) and len(index) == len(rows):
        return [["index", *names], *([at, *row] for at, row in zip(index, rows, strict=True))]
    return [names, *rows]


def _by_index(value: dict[str, Any]) -> list[Any] | None:
    """`{name: {label: cell}}`, or `{label: {name: cell}}`"""
    first = next(iter(value.values()))
    if not all(isinstance(inner, dict) and inner.keys() == first.keys() for inner in value.values()):
        return None
    if re.match(r"\d+($|\D\d)", next(iter(first), "")):
        return [{"index": key} | {name: value[name][key] for name in value} for key in first]
    if len(value) > 1 or re.match(r"\d{4}", next(iter(value))):
        return [{"index": key} | record for key, record in value.items()]
    return None


def _from_tables(value: dict[str, Any], line: int) -> list[Any] | None:
    """`{SYMBOL: [records]}`, or `{any name: [records]}`"""
    tables = {key: table for key, table in value.items() if _is_table(table)}
    if all(key.isupper() and isinstance(table[0], dict) for key, table in tables.items()):
        return [{"symbol": s} | row if isinstance(row, dict) else row for s in tables for row in tables[s]]
    if len(tables) > 1:
        raise ParseError(f"it holds several tables ({', '.join(list(tables)[:5])}). {_SHAPES}", line=line)
    return next(iter(tables.values()))


def _from_columns(value: dict[str, Any]) -> list[Any] | None:
    """`{name: [cells]}`"""
    columns = {key: column for key, column in value.items() if isinstance(column, list)}
    if len(columns) < 3 or len(set(map(len, columns.values()))) > 1:
        return None
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _notes(envelope: dict[str, Any]) -> list[str]:
    parts = (envelope, *(part for part in envelope.values() if isinstance(part, dict)))
    facts = (fact for part in parts for fact in islice(part.items(), 50))
    notes = []
    for key, value in islice(facts, 200):
        if isinstance(value, str | int | Decimal):
            notes.append(f"{key}: {value}")
        elif key.isupper() and _is_table(value) and isinstance(value[0], list):  # its rows have no names
            notes.append(f"symbol: {key}")
    return notes


def _holds_records(part: dict[str, Any]) -> bool:
    return any(map(_is_table, part.values())) or all(isinstance(record, dict) for record in part.values())


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list | dict) for row in value)


def _cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)


def read_json(source: SourceFile, encoding: str) -> RawTable:
    # A key may first appear in any record, so all are looked at before the columns are fixed.
    names: dict[str, None] = {}
    shape, notes = None, []
    for line, record in _records(source, encoding, notes):
        if not isinstance(record, list | dict):
            raise ParseError(f"{_cell(record)[:40]!r} is not a record. {_SHAPES}", line=line)
        this = "named values" if isinstance(record, dict) else f"{len(record)} values"
        if this != (shape := shape or this):
            raise ParseError(f"a record has {this}, but the first has {shape}. Mend it.", line=line)
        if isinstance(record, dict):
            names |= dict.fromkeys(record)
        check_width(len(names or record), line)

    def rows() -> Iterator[Row]:
        yield Row(0, list(map(_cell, names)))
        for line, record in _records(source, encoding, []):
            values = map(record.get, names) if names else record
            yield Row(line, list(map(_cell, values)))

    return replace(table_of_rows("JSON", rows), notes="\n".join(notes), encoding=encoding)
