"""JSON and JSON Lines as rows. Numbers stay the text that was written."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

from resources.readers import limits
from resources.readers.formats.archives import Content
from resources.readers.formats.cells import RawTable, Row, Unreadable, check_width, grid_of_rows

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_SPACE = re.compile(r"\s*")
_PIECE = 1_000_000
_TOO_DEEP = f"its JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels. Export flat records."
_SHAPES = "Export an array of records, or one record on each line."


class _Values:
    """Takes one JSON value at a time from a stream."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream, self.text, self.at, self.line = stream, "", 0, 1

    def _more(self) -> bool:
        held = len(self.text) - self.at
        if held > limits.JSON_VALUE_BYTES:
            raise Unreadable(
                f"one JSON value is larger than the limit of {limits.JSON_VALUE_BYTES:,} bytes. {_SHAPES}",
                line=self.line,
            )
        piece = self.stream.read(max(_PIECE, min(3 * held, limits.JSON_VALUE_BYTES + 1 - held)))
        self.text, self.at = self.text[self.at :] + piece, 0
        return bool(piece)

    def _move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self._move(_SPACE.match(self.text, self.at).end())  # pyright: ignore[reportOptionalMemberAccess]
            if self.at < len(self.text) or not self._more():
                return self.text[self.at : self.at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def take(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except RecursionError:
                raise Unreadable(_TOO_DEEP, line=self.line) from None
            except json.JSONDecodeError as error:
                line = self.line + self.text.count("\n", self.at, error.pos)
                ran_out = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                if not (ran_out and self._more()):
                    raise _invalid(error.msg, line) from None
            else:
                line = self.line
                self._move(end)
                return line, value


def _invalid(reason: str, line: int) -> Unreadable:
    return Unreadable(
        f"it is not valid JSON ({reason}). Mend it or, if it is cut off, copy it again.", line=line
    )


def _records(content: Content, encoding: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    """What an envelope says beside its records is added to `notes`."""
    with content.open() as stream, io.TextIOWrapper(stream, encoding, errors="replace") as text:
        values, first = _Values(text), True
        while values.peek():
            if not re.match(r"\[\s*[\[\]{]", values.text[values.at : values.at + 1000]):
                line, value = values.take()
                _check_depth(value, line)
                alone = first and not values.peek()
                if isinstance(value, dict) and isinstance(value.get("hd"), dict):  # Databento's common fields
                    value = value.pop("hd") | value
                records = _unwrapped(value, line) if alone else [value]
                if records and records[0] is not value:
                    notes += _notes(value)
                yield from ((line, record) for record in records)
                first = False
                continue
            values.skip("[")
            while not values.skip("]"):
                yield values.take()
                if not values.skip(",") and values.peek() != "]":
                    raise _invalid("Expecting ',' or ']'", values.line)


def _unwrapped(value: Any, line: int) -> list[Any]:
    """The records in a top-level value: itself, an envelope's one table, or what pandas writes."""
    if not isinstance(value, dict) or not value:
        return [value]
    if isinstance(value.get("columns"), list) and _is_table(value.get("data")):
        names, rows = value["columns"], value["data"]
        if isinstance(index := value.get("index"), list) and len(index) == len(rows):
            names, rows = ["index", *names], [[at, *row] for at, row in zip(index, rows, strict=True)]
        return [names, *rows]
    inner = list(value.values())
    if all(isinstance(column, dict) and column.keys() == inner[0].keys() for column in inner):
        by_column = any(re.match(r"\d+($|\D\d)", key) for key in islice(inner[0], 1))
        if by_column:
            return [{"index": key} | {name: value[name][key] for name in value} for key in inner[0]]
        if len(value) > 1 or re.match(r"\d{4}", next(iter(value))):
            return [{"index": key} | record for key, record in value.items()]
    tables = {key: table for key, table in value.items() if _is_table(table)}
    if tables and all(key.isupper() and isinstance(table[0], dict) for key, table in tables.items()):
        return [{"symbol": key} | record for key, table in tables.items() for record in _named(table, line)]
    if len(tables) == 1:
        return next(iter(tables.values()))
    if tables:
        raise Unreadable(f"it holds several tables ({', '.join(list(tables)[:5])}). {_SHAPES}", line=line)
    columns = {key: column for key, column in value.items() if isinstance(column, list)}
    if len(columns) >= 3 and len({len(column) for column in columns.values()}) == 1:
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    envelopes = [part for part in inner if isinstance(part, dict) and part and _holds_records(part)]
    return _unwrapped(envelopes[0], line) if len(envelopes) == 1 else [value]


def _notes(envelope: dict[str, Any]) -> list[str]:
    parts = (envelope, *(part for part in envelope.values() if isinstance(part, dict)))
    facts = (fact for part in parts for fact in islice(part.items(), 50))
    return [f"{key}: {text}" for key, text in islice(facts, 200) if isinstance(text, str)]


def _holds_records(part: dict[str, Any]) -> bool:
    return any(map(_is_table, part.values())) or all(isinstance(record, dict) for record in part.values())


def _named(table: list[Any], line: int) -> list[dict[str, Any]]:
    if not all(isinstance(record, dict) for record in table):
        raise Unreadable(f"some of its records have names and some do not. {_SHAPES}", line=line)
    return table


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list | dict) for row in value)


def _check_depth(value: Any, line: int, depth: int = 1) -> None:
    if depth > limits.JSON_DEPTH:
        raise Unreadable(_TOO_DEEP, line=line)
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(inner, list | dict):
            _check_depth(inner, line, depth + 1)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return "" if value is None else json.dumps(value)


def json_grid(content: Content, encoding: str) -> RawTable:
    # A key may first appear in any record, so all are looked at before the columns are fixed.
    names: dict[str, None] = {}
    shape, notes = None, []
    for line, record in _records(content, encoding, notes):
        _check_depth(record, line)
        if not isinstance(record, list | dict):
            raise Unreadable(f"{_cell(record)[:40]!r} is not a record. {_SHAPES}", line=line)
        this = "named values" if isinstance(record, dict) else f"{len(record)} values"
        if this != (shape := shape or this):
            raise Unreadable(f"a record has {this}, but the first has {shape}. Mend it.", line=line)
        if isinstance(record, dict):
            names |= dict.fromkeys(record)
        check_width(len(names or record), line)

    def rows() -> Iterator[Row]:
        body = (
            Row(line, [_cell(value) for value in (map(record.get, names) if names else record)])
            for line, record in _records(content, encoding, [])
        )
        return chain([Row(0, [_cell(name) for name in names])], body)

    return replace(grid_of_rows("JSON", rows), notes="\n".join(notes))
