"""What every container is turned into: rows of cells that remember their lines, with no meaning yet."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.readers import limits
from resources.readers.errors import Advice, CellError, ParseError
from resources.records.tables import pc

BLOCK_ROWS = 100_000
# The layout is told from this many rows.
HEAD_ROWS = limits.TITLE_ROWS + 100
# A block is a table with a column per wanted cell, named by its index, and these.
LINE = "line"
CELLS = "cells"  # only in text files: how many cells the row has
UNTERMINATED = "unterminated"  # only on a last block whose last line has no line end
# A spreadsheet's error, such as #N/A, is no comment. Nor is a symbol such as #AAPL.
COMMENT = r"^#([^A-Z#]|[A-Z][a-z ]|$|#+[^#])"
TRUTHS = {
    **dict.fromkeys(("true", "t", "1", "1.0", "yes", "y", "wahr", "vrai", "истина"), True),
    **dict.fromkeys(("false", "f", "0", "0.0", "no", "n", "falsch", "faux", "ложь"), False),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Skipped(dict[str, tuple[int, int | None]]):
    """The rows that were passed over, by what they are: their number, and the first one's line if known."""

    def add(self, what: str, count: int, line: int | None = None) -> None:
        if count > 0:
            before, first = self.get(what, (0, None))
            self[what] = before + count, first or line

    def drop(self, block: pa.Table, unwanted: np.ndarray, what: str) -> pa.Table:
        if not unwanted.any():
            return block
        self.add(what, int(unwanted.sum()), block[LINE][int(unwanted.argmax())].as_py())
        return block.filter(~unwanted)


@dataclass(frozen=True)
class RawTable:
    format: str
    # The first rows that are not empty. Where the container names its columns, the names come first.
    head: Sequence[Row]
    # Given the place in `head` of the first row of data, and the wanted columns. It can be called again.
    blocks: Callable[[int, Sequence[int], Skipped], Iterator[pa.Table]]
    separator: str | None = None  # only for delimited text, whose lines can differ in length
    encoding: str | None = None
    notes: str = ""  # what the container says about its rows
    appendable: bool = False  # its rows are the file's own lines, in UTF-8


def refuse_any(wrong: Any, problem: str | Advice) -> None:
    """Raise for the first true value of a NumPy or Arrow mask."""
    if not isinstance(wrong, np.ndarray):
        wrong = as_mask(wrong)
    if wrong.any():
        raise CellError(int(wrong.argmax()), problem)


def as_mask(flags: Any) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def matches(column: Any, pattern: str) -> np.ndarray:
    """A null matches nothing."""
    return as_mask(pc.match_substring_regex(column, pattern))


def map_distinct(column: Any, convert: Callable[[str], Any], type: pa.DataType) -> Any:
    """For a column that takes few distinct values."""
    coded = pc.dictionary_encode(column)
    return pa.array([convert(text) for text in coded.dictionary.to_pylist()], type).take(coded.indices)


def cells(block: pa.Table, at: int) -> Any:
    return block[str(at)].combine_chunks()


def as_text(column: Any) -> Any:
    """Any column as strings, a float as its shortest round-trip decimal, and null as the empty string."""
    return pc.fill_null(column.cast(pa.string()), "")


def check_width(count: int, line: int | None = None) -> None:
    if count > limits.COLUMNS:
        problem = f"it has {count:,} columns, more than the limit of {limits.COLUMNS:,}. Export fewer."
        raise ParseError(problem, line)


def is_comment(row: Sequence[str]) -> bool:
    """For the first rows, before it is known which cell is the time."""
    if not row[0].startswith("#") or not re.match(COMMENT, row[0]):
        return False
    return row[0].startswith("# ") or sum(bool(re.match(r"\W?\d", cell)) for cell in row[1:]) < 2


def head_of(rows: Iterable[Row]) -> list[Row]:
    head, comments = [], 0
    for row in rows:
        check_width(len(row.cells), row.line)
        if any(stripped := [cell.strip() for cell in row.cells]):
            head.append(Row(row.line, stripped))
            if (comments := comments + is_comment(stripped)) > limits.LEADING_COMMENTS:
                problem = f"it begins with over {limits.LEADING_COMMENTS:,} comments, the limit. Delete them."
                raise ParseError(problem, line=row.line)
            if len(head) - comments == HEAD_ROWS:
                break
    return head


def block_of(rows: Sequence[Row], wanted: Sequence[int]) -> pa.Table:
    texts = {str(at): [row.cells[at] if at < len(row.cells) else "" for row in rows] for at in wanted}
    columns = {name: pc.utf8_trim_whitespace(pa.array(text, pa.string())) for name, text in texts.items()}
    return pa.table(columns | {LINE: pa.array([row.line for row in rows], pa.int64())})


def table_of_rows(format: str, rows: Callable[[], Iterator[Row]]) -> RawTable:
    """For containers whose libraries give one row at a time."""

    def filled(skipped: Skipped) -> Iterator[Row]:
        for row in rows():
            if any(map(str.strip, row.cells)):
                yield row
            elif row.line:
                skipped.add("empty rows", 1, row.line)

    def blocks(first: int, wanted: Sequence[int], skipped: Skipped) -> Iterator[pa.Table]:
        rest = islice(filled(skipped), first, None)
        while some := list(islice(rest, BLOCK_ROWS)):
            yield block_of(some, wanted)

    return RawTable(format, head_of(rows()), blocks)
