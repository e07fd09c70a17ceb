"""CSV and its relatives. Arrow parses each regular stretch; `csv` takes one with odd lines in it."""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from resources.core.threads import overlapped
from resources.readers import limits
from resources.readers.errors import Advice, ParseError
from resources.readers.formats.archives import SourceFile
from resources.readers.formats.cells import (
    CELLS,
    HEAD_ROWS,
    LINE,
    UNTERMINATED,
    RawTable,
    Row,
    Skipped,
    block_of,
    head_of,
)
from resources.records.tables import arrow_copy, pc

CHUNK_BYTES = 6_000_000
_HEAD_BYTES = 100_000
_SEPARATORS = [",", ";", "\t", "|"]
_COMMENT = re.compile(rb"#\D*$|# ")
_TOO_LONG = f"it is longer than the limit of {limits.LINE_BYTES:,} bytes. Give one record a line."


class _Chunk(NamedTuple):
    first_line: int
    last_line: int
    data: bytes  # whole lines of UTF-8, but for an unterminated last one


def read_delimited(source: SourceFile, encoding: str, separator: str | None) -> RawTable:
    with closing(_chunks(source, encoding, _HEAD_BYTES)) as chunks:
        separator = separator or _separator_of(chunk for chunk in chunks if chunk.data.strip())
    with closing(_chunks(source, encoding, _HEAD_BYTES)) as chunks:
        rows = (row for chunk in chunks for row in _rows(chunk, separator, Skipped(), strict=False))
        # Some Chinese terminals part the names with tabs, and the values with commas.
        head = head_of(Row(line, cells[0].split("\t") if len(cells) == 1 else cells) for line, cells in rows)
    description = f"CSV ({encoding.removesuffix('-sig')}, separated by {separator!r})"
    blocks = partial(_blocks, source, encoding, separator, head)
    appendable = encoding.startswith("utf-8") and not source.packing
    return RawTable(description, head, blocks, separator, encoding, appendable=appendable)


def _separator_of(chunks: Iterable[_Chunk]) -> str:
    """From the last lines of the head, which are past any title. `csv.Sniffer` errs on one file in ten."""
    sample = b"\n".join(_first_lines(chunks)[-20:]).decode(errors="replace").replace("\0", "")
    if len(present := [each for each in _SEPARATORS if each in sample]) == 1 and " " not in sample:
        return present[0]
    import clevercsv  # slow to import, and most files need none

    dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
    if not dialect:
        raise ParseError(Advice("what separates its columns is unclear. Say so, like", "separator", ";"))
    return dialect.delimiter or " "


def _first_lines(chunks: Iterable[_Chunk]) -> list[bytes]:
    """Less comments, unless it has nothing else."""
    filled = (line[:500].strip(b"\n") for chunk in chunks for line in io.BytesIO(chunk.data) if line.strip())
    lines = list(islice(filled, HEAD_ROWS))
    if lines and lines[-1].startswith(b"#"):
        lines += islice(filled, limits.LEADING_COMMENTS)
    return ([line for line in lines if not _COMMENT.match(line)] or lines)[:HEAD_ROWS]


def _chunks(source: SourceFile, encoding: str, size: int, line: int = 1) -> Generator[_Chunk]:
    with source.open_text(encoding) as text:
        for _ in range(1, line):
            text.readline()
        while data := _whole_rows(text, size):
            start = 0
            while len(data) - start > limits.LINE_BYTES:  # from line end to line end, in the longest strides
                if (end := data.rfind(b"\n", start, start + limits.LINE_BYTES + 1)) < 0:
                    raise ParseError(_TOO_LONG, line=line + data.count(b"\n", 0, start))
                start = end + 1
            count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            yield _Chunk(line, line + count - data.endswith(b"\n"), data)
            line += count


def _whole_rows(text: IO[str], size: int) -> bytes:
    """About `size` characters, and on to the next line end that is not inside a quoted cell."""
    start, rest = text.read(size), []
    quotes, room = start.count('"') if '"' in start else 0, limits.LINE_BYTES
    while room > 0 and (not rest or quotes % 2) and (line := text.readline(limits.LINE_BYTES + 1)):
        rest.append(line)
        quotes, room = quotes + line.count('"'), room - len(line)
    return "".join([start, *rest]).encode()


def _rows(chunk: _Chunk, separator: str, skipped: Skipped, *, strict: bool) -> Iterator[Row]:
    if not chunk.data.strip():
        skipped.add("empty rows", chunk.last_line - chunk.first_line + 1, chunk.first_line)
        return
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
            else:
                skipped.add("empty rows", 1, line)
            line = chunk.first_line + reader.line_num
    except csv.Error:
        problem = "a quotation mark is not closed where its cell ends. Mend the line: it may be cut off."
        raise ParseError(problem, line=line) from None


def _blocks(
    source: SourceFile,
    encoding: str,
    separator: str,
    head: list[Row],
    first: int,
    wanted: Sequence[int],
    skipped: Skipped,
) -> Iterator[pa.Table]:
    skipped.add("empty rows", head[first].line - 1 - first)
    width = len(head[first].cells)
    with closing(_chunks(source, encoding, CHUNK_BYTES, head[first].line)) as chunks:
        for chunk, regular in overlapped(lambda its: (its, _regular(its, separator, width, wanted)), chunks):
            block = regular or _irregular(chunk, separator, wanted, skipped)
            if block and not chunk.data.endswith(b"\n"):
                block = block.append_column(UNTERMINATED, pc.equal(block[LINE], chunk.last_line))
            yield block


def _regular(chunk: _Chunk, separator: str, width: int, wanted: Sequence[int]) -> pa.Table | None:
    """None unless every line is one row of `width` cells, which is what makes the line numbers true."""
    data = chunk.data
    if separator == " " or _has_odd_quotes(data, separator):
        return None
    every, names = [str(at) for at in range(width)], [str(at) for at in wanted if at < width]
    try:
        block = pyarrow.csv.read_csv(
            arrow_copy(data),
            pyarrow.csv.ReadOptions(column_names=every, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(block) != chunk.last_line - chunk.first_line + 1:
        return None
    if b" " in data or not data.isascii() or (separator != "\t" and b"\t" in data):
        block = pa.table({name: pc.utf8_trim_whitespace(block[name]) for name in names})
    for beyond in wanted[len(names) :]:
        block = block.append_column(str(beyond), pa.repeat("", len(block)))
    block = block.append_column(LINE, pa.array(np.arange(len(block)) + chunk.first_line))
    return block.append_column(CELLS, pa.array(np.full(len(block), width, np.int32)))


def _has_odd_quotes(data: bytes, separator: str) -> bool:
    if b'"' not in data:
        return False
    return data.count(b'"') % 2 == 1 or (b" " in data and f'{separator} "'.encode() in data)


def _irregular(chunk: _Chunk, separator: str, wanted: Sequence[int], skipped: Skipped) -> pa.Table:
    rows = _rows(chunk, separator, skipped, strict=True)
    blocks = [block_of([], wanted).append_column(CELLS, pa.array([], pa.int32()))]
    while some := list(islice(rows, 10_000)):
        counts = pa.array([len(row.cells) for row in some], pa.int32())
        for _, cells in some:  # the last wanted column stands for all that follow it
            if len(cells) > wanted[-1] + 1:
                cells[wanted[-1]] = "".join(cells[wanted[-1] :])
        blocks.append(block_of(some, wanted).append_column(CELLS, counts))
    return pa.concat_tables(blocks)
