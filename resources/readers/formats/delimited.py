"""CSV and its relatives. Arrow parses each regular stretch; `csv` takes one with odd lines in it."""

import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import NamedTuple

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from resources.readers import limits
from resources.readers.formats.archives import Content
from resources.readers.formats.cells import (
    CELLS,
    HEAD_ROWS,
    LINE,
    UNTERMINATED,
    RawTable,
    Row,
    Unreadable,
    block_of,
    head_of,
)
from resources.records.tables import pc

CHUNK_BYTES = 6_000_000
START_BYTES = 1 << 16
_SEPARATORS = ",;\t|"
_WESTERN = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_OTHER_SCRIPTS = ("cp1251", "cp949", "gb18030", "big5", "cp932")


class _Chunk(NamedTuple):
    first_line: int
    ends: np.ndarray  # where each line end is
    data: bytes  # whole lines of UTF-8, but for an unterminated last one


def encoding_of(start: bytes) -> str:
    # Rows of figures say nothing about an encoding, and would drown the few words that do.
    lines = start.split(b"\n")
    whole = lines[:-1] if len(start) == START_BYTES else lines
    telling = b"\n".join(line for line in whole if not line.isascii() or b"\0" in line)
    # A lone € or £ is no word in another script.
    candidates = _WESTERN + _OTHER_SCRIPTS * bool(re.search(rb"[\x80-\xff]{3}", telling))
    return chardet.detect(telling, include_encodings=candidates)["encoding"] or "utf-8"


def delimited_grid(content: Content, encoding: str, separator: str | None) -> RawTable:
    with closing(_chunks(content, encoding, 2 * limits.LINE_BYTES)) as chunks:
        first = next((chunk for chunk in chunks if chunk.data.strip()), None)
    if first is None:
        return RawTable("CSV", [], lambda *_: iter(()))
    separator = separator or _separator_of(first)
    # Some Chinese terminals part the names with tabs, and the values with commas.
    rows = _rows(first, separator, strict=False)
    head = head_of(Row(line, cells[0].split("\t") if len(cells) == 1 else cells) for line, cells in rows)
    description = f"CSV ({encoding.lower()}, separated by {separator!r})"
    return RawTable(description, head, partial(_blocks, content, encoding, separator, head), separator)


def _separator_of(chunk: _Chunk) -> str:
    lines = islice(filter(bytes.strip, io.BytesIO(chunk.data)), HEAD_ROWS)
    # The last of them are past any title. Quoted text tells nothing of what separates it.
    sample = b"".join(line[:500].rstrip(b"\n") + b"\n" for line in list(lines)[-20:]).decode(errors="replace")
    sample = re.sub(r'"[^"\n]*"|\0', "x", sample)
    present = [mark for mark in _SEPARATORS if mark in sample] or [" "]
    if len(present) == 1:
        return present[0]
    dialect = clevercsv.Detector().detect(sample, delimiters=present)
    if not dialect or not dialect.delimiter:
        raise Unreadable('what separates its columns is unclear. Say so, like separator = ";".')
    return dialect.delimiter


def _utf8(content: Content, encoding: str, size: int) -> Generator[bytes]:
    """The text as UTF-8, with every kind of line end made a line feed."""
    with content.open() as stream:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        with text:
            while piece := text.read(size):
                yield piece.encode()


def _chunks(content: Content, encoding: str, size: int) -> Generator[_Chunk]:
    line, data = 1, b""
    pieces = _utf8(content, encoding, size)
    with closing(pieces):
        following = next(pieces, b"")
        while following:
            data += following
            following = next(pieces, b"")
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            too_long = np.diff(ends, prepend=-1, append=len(data)) > limits.LINE_BYTES + 1
            if too_long.any():
                raise Unreadable(
                    f"it is longer than the limit of {limits.LINE_BYTES:,} bytes. Give one record a line.",
                    line=line + int(too_long.argmax()),
                )
            if not following:
                yield _Chunk(line, ends, data)
            elif len(ends):
                ends = _outside_quotes(data, ends)
                chunk, data = _Chunk(line, ends, data[: ends[-1] + 1]), data[ends[-1] + 1 :]
                yield chunk
                line += len(ends)


def _outside_quotes(data: bytes, ends: np.ndarray) -> np.ndarray:
    """The line ends up to the last that is not inside a quoted cell."""
    if b'"' not in data:
        return ends
    quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
    outside = np.flatnonzero((np.searchsorted(quotes, ends) % 2 == 0) & (ends > ends[-1] - limits.LINE_BYTES))
    return ends[: outside[-1] + 1] if len(outside) else ends


def _rows(chunk: _Chunk, separator: str, *, strict: bool) -> Iterator[Row]:
    text = chunk.data.decode(errors="replace")
    if '" ' in text and separator != " ":
        text = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text, flags=re.MULTILINE)
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = chunk.first_line
    try:
        for cells in reader:
            if cells:
                yield Row(line, cells)
            line = chunk.first_line + reader.line_num
    except csv.Error:
        raise Unreadable(
            "a quotation mark is not closed where its cell ends. The line is damaged or cut off: mend it.",
            line=line,
        ) from None


def _blocks(
    content: Content, encoding: str, separator: str, head: list[Row], first: int, wanted: Sequence[int]
) -> Iterator[pa.Table]:
    start, width = head[first].line, len(head[first].cells)
    with closing(_chunks(content, encoding, CHUNK_BYTES)) as chunks:
        for chunk in chunks:
            if (above := start - chunk.first_line) > len(chunk.ends):
                continue
            if above > 0:
                cut = chunk.ends[above - 1] + 1
                chunk = _Chunk(start, chunk.ends[above:] - cut, chunk.data[cut:])
            block = _regular(chunk, separator, width, wanted) or _irregular(chunk, separator, wanted)
            if block and not chunk.data.endswith(b"\n"):
                last_line = chunk.first_line + len(chunk.ends)
                block = block.append_column(UNTERMINATED, pc.equal(block[LINE], last_line))
            yield block


def _regular(chunk: _Chunk, separator: str, width: int, wanted: Sequence[int]) -> pa.Table | None:
    """None unless every line is one row of `width` cells, which is what makes the line numbers true."""
    data, spaced = chunk.data, b" " in chunk.data
    if b'"' in data and (data.count(b'"') % 2 or (spaced and f'{separator} "'.encode() in data)):
        return None
    if separator == " ":
        return None
    names = [str(at) for at in wanted if at < width]
    try:
        block = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(width)], use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(block) != len(chunk.ends) + (not data.endswith(b"\n")):
        return None
    if spaced or not data.isascii() or (separator != "\t" and b"\t" in data):
        block = pa.table({name: pc.utf8_trim_whitespace(block[name]) for name in names})
    for beyond in wanted[len(names) :]:
        block = block.append_column(str(beyond), pa.repeat("", len(block)))
    block = block.append_column(LINE, pa.array(np.arange(len(block)) + chunk.first_line))
    return block.append_column(CELLS, pa.array(np.full(len(block), width, np.int32)))


def _irregular(chunk: _Chunk, separator: str, wanted: Sequence[int]) -> pa.Table:
    rows = _rows(chunk, separator, strict=True)
    blocks = [block_of([], wanted).append_column(CELLS, pa.array([], pa.int32()))]
    while some := list(islice(rows, 10_000)):
        counts = pa.array([len(row.cells) for row in some], pa.int32())
        for _, cells in some:  # the last wanted column stands for all that follow it
            if len(cells) > wanted[-1] + 1:
                cells[wanted[-1]] = "".join(cells[wanted[-1] :])
        blocks.append(block_of(some, wanted).append_column(CELLS, counts))
    return pa.concat_tables(blocks)
