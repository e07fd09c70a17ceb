"""Whether a last line with no line end is whole, or was cut off inside its last cell."""

import re
import time
from collections.abc import Sequence

import pyarrow as pa

from resources.readers.formats.archives import SourceFile
from resources.readers.formats.cells import CELLS, LINE, ParseError, cells
from resources.readers.matching.layout_match import LayoutMatch
from resources.readers.parsing.values import PRICES

# How long the file must have rested before such a line is believed.
QUIET_SECONDS = 2
_NUMBER = re.compile(r"[-+$]?(\d*)(?:([.,])(\d*))?")


def check_last_line(block: pa.Table, match: LayoutMatch, source: SourceFile) -> str | None:
    """Only the last cell is in doubt: a line that lacks a cell has been refused already.

    Gives that cell, where it is read and nothing proves it whole.
    """
    at = match.width - 1
    if at not in match.used or block[CELLS][-1].as_py() > match.width:
        return None
    *earlier, last = cells(block, at)[-1000:].to_pylist()
    line, column = block[LINE][-1].as_py(), match.column_name(at)
    if at == match.fields.get("symbol") or at in match.series:
        cut = last not in earlier and any(symbol.startswith(last) for symbol in earlier[-1:])
    else:
        price = "symbol" not in match.fields and any(match.fields.get(name) == at for name in PRICES)
        cut = looks_cut(last, earlier, price=price) or _is_below_its_low(block, match, last)
    if cut:
        raise ParseError(
            f"the file ends in {last!r} with no line end, and looks cut off there. "
            "Copy it again or, if the value is whole, end the line.",
            line=line,
            column=column,
        )
    if source.packing:
        return None
    if 0 <= (age := time.time() - source.path.stat().st_mtime) < QUIET_SECONDS:
        time.sleep(QUIET_SECONDS - age)
    if source.path.stat().st_size != source.size:
        raise ParseError("the file is still being written. Try again when it is whole.", line=line)
    return last[:60]


def _is_below_its_low(block: pa.Table, match: LayoutMatch, last: str) -> bool:
    """A close that has lost digits."""
    if match.fields.get("close") != match.width - 1 or "low" not in match.fields:
        return False
    low = cells(block, match.fields["low"])[-1].as_py()
    numbers = [float(cell) for cell in (last, low) if re.fullmatch(r"\d+(\.\d+)?", cell or "")]
    return len(numbers) == 2 and len(last) < len(low) and numbers[0] < numbers[1]


def looks_cut(last: str, earlier: Sequence[str], *, price: bool) -> bool:
    """True where the cell is shorter than the cells above it give reason to expect."""
    if not last:
        return bool(earlier) and all(earlier)
    if re.fullmatch(r".*\d[.,]|-", last) and last not in earlier:
        return True
    earlier = [cell for cell in earlier if cell]
    if not earlier:
        return False
    missing = min(map(len, earlier)) - len(last)
    own = _NUMBER.fullmatch(last)
    above = [found for cell in earlier if (found := _NUMBER.fullmatch(cell))]
    if not own or len(above) < len(earlier):
        return missing > 0 and len(set(map(len, earlier))) == 1 and last[0].isdigit()
    places = {len(found[3] or "") for found in above}
    padded = len(earlier) >= 20 or any(re.search(r"[.,]\d+0$", cell) for cell in earlier)
    if len(places) == 1 and padded and len(own[3] or "") < min(places):
        return True
    if own[2]:
        return len(earlier) >= 100 and missing > 0 and len(own[3]) < min(places)
    # With no decimal mark, the cut may have taken whole digits, which makes it a tenth or less.
    digits = min(len(found[1]) for found in above) - len(own[1])
    if price:
        return int(own[1] or 0) * 5 < int(above[-1][1] or 0)
    return digits >= (1 if len(earlier) >= 100 else 2 if len(earlier) >= 10 else 3)
