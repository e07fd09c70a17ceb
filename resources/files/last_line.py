"""Whether a last line with no line end is whole, or was cut off inside its last cell."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+$]?(\d*)(?:([.,])(\d*))?")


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
