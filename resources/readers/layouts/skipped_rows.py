"""Setting aside the rows that are no records: empty ones, comments, a repeated header and a footer.

Any other row must be read, or the file is refused.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from resources.readers.formats.cells import CELLS, LINE, Unreadable, as_mask
from resources.readers.layouts.column_names import NAMES, folded
from resources.readers.layouts.matching import Match
from resources.records.tables import pc

ORDINAL = "ordinal"
_TOTAL = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|average|합계|合计|總計|总计|合計|итого|всего)\b", re.IGNORECASE
)
_CLOSING_NOTE = re.compile(
    r"```|\x1a|[*©]|(downloaded|exported|generated|copyright|disclaimer|source|notes?|end of)\b|数据来源",
    re.IGNORECASE,
)


def wanted_columns(match: Match, text: bool) -> list[int]:
    """Those in use; the first, where labels stand; and in text the one past the last, which must be empty."""
    return sorted({0, *match.used, *[match.width] * text})


def tidy(blocks: Iterable[pa.Table], match: Match) -> Iterator[pa.Table]:
    """Blocks of records only, each row with its `ORDINAL` in the file."""
    count, footer = 0, None
    time = next(str(match.fields[field]) for field in ("date", "time", "close_time") if field in match.fields)
    for block in blocks:
        block = _without_blanks_and_headers(block.combine_chunks(), match, time)
        end = len(block)
        while end and len(block) - end < 50 and _is_footer(_row(block, end - 1), match, time):
            end -= 1
        if footer and end:
            raise Unreadable("this is no record, but records follow it. Delete the line.", line=footer)
        if end < len(block):
            footer = block[LINE][end].as_py()
        if block := block.slice(0, end):
            _check_widths(block, match)
            yield block.append_column(ORDINAL, pa.array(np.arange(count, count + end)))
            count += end


def _text_columns(block: pa.Table) -> list[str]:
    return [field.name for field in block.schema if field.name.isdigit() and field.type == pa.string()]


def _row(block: pa.Table, at: int) -> dict[str, str]:
    return {name: block[name][at].as_py() for name in _text_columns(block)}


def _without_blanks_and_headers(block: pa.Table, match: Match, time: str) -> pa.Table:
    if not block or block[time].type != pa.string():
        return block
    drop: Any = (
        pc.starts_with(block["0"], "#") if block["0"].type == pa.string() else pa.repeat(False, len(block))
    )
    # A spreadsheet's error in the first column, such as #N/A, is no comment.
    if pc.any(drop).as_py():
        drop = pc.match_substring_regex(block["0"], r"^#([^A-Z#]|[A-Z][a-z ]|$|#+[^#])")
    if not pc.all(pc.ascii_is_decimal(block[time])).as_py():
        timeless = pc.invert(pc.match_substring_regex(block[time], r"\d"))
        if pc.any(timeless).as_py():
            blank = timeless
            for name in _text_columns(block):
                blank = pc.and_(blank, pc.equal(block[name], ""))
            drop = pc.or_(
                pc.or_(drop, blank), _repeats_header(block, match, as_mask(timeless) & ~as_mask(blank))
            )
    return block.filter(pc.invert(drop)) if pc.any(drop).as_py() else block


def _repeats_header(block: pa.Table, match: Match, suspects: np.ndarray) -> Any:
    """Files that were joined end to end. A header in another order is not skipped, as it changes the rest."""
    repeats = suspects.copy()
    for field, at in match.fields.items():
        if block[str(at)].type != pa.string():
            continue
        names = {folded(match.header[at])} if match.header else set(NAMES[match.layout.kind].get(field, ()))
        seen = pc.unique(block[str(at)].filter(pa.array(repeats))).to_pylist()
        same = pa.array([cell for cell in seen if folded(cell) in names], pa.string())
        repeats &= as_mask(pc.is_in(block[str(at)], same))
    return pa.array(repeats)


def _is_footer(row: dict[str, str], match: Match, time: str) -> bool:
    label = row.get("0", "")
    if _TOTAL.match(label) or _TOTAL.match(row.get(time, "")):
        is_symbol = (
            match.fields.get("symbol") == 0 and label.isupper() and re.search(r"\d", row.get(time, "0"))
        )
        return not is_symbol
    others = [cell for name, cell in row.items() if name != "0"]
    return time in row and bool(_CLOSING_NOTE.match(label)) and not any(others)


def _check_widths(block: pa.Table, match: Match) -> None:
    """A row with a cell too many or too few has its values under the wrong names."""
    if CELLS not in block.column_names:
        return
    counts = block[CELLS].to_numpy()
    wrong = (counts < match.width) | as_mask(pc.not_equal(block[str(match.width)], ""))
    if wrong.any():
        at = int(wrong.argmax())
        count = int(counts[at])
        cause = (
            "The line is cut off or damaged: copy the file again, or mend the line."
            if count < match.width
            else "Mend the line; a value with the separator in it needs quotes."
        )
        raise Unreadable(
            f"it has {count} {'cell' if count == 1 else 'cells'}, not {match.width}. {cause}",
            line=block[LINE][at].as_py(),
            column=match.column_name(min(count, match.width)),
        )
