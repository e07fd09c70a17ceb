"""Setting aside the rows that are no records: empty ones, comments, a repeated header and a footer.

Any other row must be read, or the file is refused.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.wording import counted
from resources.readers.formats.cells import CELLS, LINE, ParseError, RawTable, as_mask, cells, matches
from resources.readers.layouts.column_names import NAMES, folded
from resources.readers.matching.match import LayoutMatch
from resources.readers.options import ReadRequest
from resources.records.tables import pc

ORDINAL = "ordinal"
_TOTAL = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|average|합계|合计|總計|总计|合計|итого|всего)\b", re.IGNORECASE
)
_CLOSING_NOTE = re.compile(
    r"```|\x1a|[*©]|(downloaded|exported|generated|copyright|disclaimer|source|notes?|end of)\b|数据来源",
    re.IGNORECASE,
)


class DataRows:
    """A table whose layout is known. Its rows can be gone through more than once."""

    def __init__(self, raw: RawTable, match: LayoutMatch, request: ReadRequest) -> None:
        self.raw, self.match, self.request, self.options = raw, match, request, request.options
        self.head = [row.cells for row in raw.head[match.first :]]
        # Each setting that the reading has depended on so far, with the value that was given or worked out.
        self.readings = {("layout", match.layout.name)}

    def blocks(self) -> Iterator[pa.Table]:
        """Records only, each row with its `ORDINAL` among them."""
        match, count = self.match, 0
        # Labels stand in the first column. In text, the one past the last must be empty.
        wanted = sorted({0, *match.used, match.width if self.raw.separator else 0})
        for block in _without_other_lines(self.raw.blocks(match.first, wanted), match):
            if "symbol" in match.fields and self.request.skip_symbols:
                skipped = pa.array(sorted(self.request.skip_symbols), pa.string())
                block = block.filter(pc.invert(pc.is_in(cells(block, match.fields["symbol"]), skipped)))
            if "only" in match.fields and match.layout.only:
                block = block.filter(pc.equal(cells(block, match.fields["only"]), match.layout.only[1]))
            if block:
                yield block.append_column(ORDINAL, pa.array(np.arange(count, count + len(block))))
                count += len(block)

    def symbols(self, block: pa.Table) -> Any | None:
        return (
            cells(block, self.match.fields["symbol"]).cast(pa.string())
            if "symbol" in self.match.fields
            else None
        )


def _without_other_lines(blocks: Iterable[pa.Table], match: LayoutMatch) -> Iterator[pa.Table]:
    footer, time = None, str(match.time_columns[0])
    for block in blocks:
        texts = [field.name for field in block.schema if field.name.isdigit() and field.type == pa.string()]
        if time in texts and (drop := _blanks_comments_and_headers(block.select(texts), match, time)).any():
            block = block.filter(~drop)
        end = len(block)
        for row in reversed(block.select(texts)[-50:].to_pylist()):
            if not _is_footer(row, match, time):
                break
            end -= 1
        if footer and end:
            raise ParseError("this is no record, but records follow it. Delete the line.", line=footer)
        if end < len(block):
            footer = block[LINE][end].as_py()
        _check_widths(block[:end], match)
        yield block[:end]


def _blanks_comments_and_headers(texts: pa.Table, match: LayoutMatch, time: str) -> np.ndarray:
    drop = np.zeros(len(texts), bool)
    # A spreadsheet's error in the first column, such as #N/A, is no comment.
    if "0" in texts.column_names and pc.any(pc.starts_with(texts["0"], "#")).as_py():
        drop |= matches(texts["0"], r"^#([^A-Z#]|[A-Z][a-z ]|$|#+[^#])")
    if pc.all(pc.ascii_is_decimal(texts[time])).as_py() or (timed := matches(texts[time], r"\d")).all():
        return drop
    drop |= np.logical_and.reduce([as_mask(pc.equal(column, "")) for column in texts.columns])
    rest = ~timed & ~drop
    drop[rest] = [_is_header(row, match) for row in texts.filter(rest).to_pylist()]
    return drop


def _is_header(row: dict[str, str], match: LayoutMatch) -> bool:
    """Of files that were joined end to end. One in another order is not skipped, as it changes the rest."""
    if match.header:
        return all(folded(row.get(str(at), "")) == folded(match.header[at]) for at in match.fields.values())
    return all(
        folded(row.get(str(at), "")) in NAMES[match.layout.kind][field] for field, at in match.fields.items()
    )


def _is_footer(row: dict[str, str], match: LayoutMatch, time: str) -> bool:
    label = row.get("0", "")
    if _TOTAL.match(label) or _TOTAL.match(row.get(time, "")):
        is_symbol = match.fields.get("symbol") == 0 and label.isupper()
        return not (is_symbol and re.search(r"\d", row.get(time, "0")))
    others = [cell for name, cell in row.items() if name != "0"]
    return time in row and bool(_CLOSING_NOTE.match(label)) and not any(others)


def _check_widths(block: pa.Table, match: LayoutMatch) -> None:
    """A row with a cell too many or too few has its values under the wrong names."""
    if CELLS not in block.column_names:
        return
    counts = block[CELLS].to_numpy()
    wrong = (counts < match.width) | as_mask(pc.not_equal(block[str(match.width)], ""))
    if wrong.any():
        at = int(wrong.argmax())
        count = int(counts[at])
        cause = "The line is cut off or damaged: copy the file again, or mend the line."
        if count >= match.width:
            cause = "Mend the line; a value with the separator in it needs quotes."
        raise ParseError(
            f"it has {counted(count, 'cell')}, not {match.width}. {cause}",
            line=block[LINE][at].as_py(),
            column=match.column_name(min(count, match.width)),
        )
