"""Numbers as people write them, turned into plain decimal text without passing through a float."""

from collections.abc import Iterable
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from resources.readers import limits
from resources.readers.errors import Advice, CellError
from resources.readers.formats.cells import as_mask, map_distinct, matches, refuse_any
from resources.readers.layouts.layout import GROUPED
from resources.records.tables import pc

NULLS = pa.array(
    [
        *("", "null", "none", "nil", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "\\n", "-", "--", "—", "–"),
        *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")),
    ]
)
_CURRENCY = r"(?:(?:US|HK|NT|[ACRS])?\p{Sc}|USDT?|EUR|GBP|JPY|CHF|KRW|CNY|RUB|원|元|円|руб\.?)"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?0*\d{1,2})?$"
_MULTIPLES = {"[KК]": "e3", "[MМ]": "e6", "B": "e9", "万": "e4", "亿": "e8"}


def is_plain(column: Any) -> bool:
    """The quick test that clean files pass: every cell is already a finite decimal."""
    column = column.drop_null() if column.null_count else column
    try:
        sizes = np.abs(column.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return False
    longest = pc.binary_length(column).to_numpy().max(initial=0)
    if longest > limits.NUMBER_CHARACTERS or not (sizes < 1e99).all():
        return False
    tiny = sizes < 1e-99
    return not tiny.any() or bool(matches(pc.unique(column.filter(tiny)), _PLAIN).all())


def read_nulls(column: Any) -> Any:
    return pc.if_else(pc.is_in(pc.utf8_lower(column), NULLS), None, column)


def _bare(column: Any) -> Any:
    """Without currency signs, and with one spelling of digits, minus signs and spaces."""
    column = read_nulls(pc.utf8_normalize(column, "NFKC"))
    for pattern, replacement in (
        ("−", "-"),
        (r"^\((.*\d.*)\)$", r"-\1"),
        (rf"^([-+]?) ?{_CURRENCY} ?", r"\1"),
        (rf" ?{_CURRENCY}$", ""),
        ("['’]", " "),
    ):
        column = pc.replace_substring_regex(column, pattern, replacement)
    return column


def _spelling(mark: str) -> str:
    """A number whose decimal mark is `mark`. Groups of two are India's."""
    between = "[, ]" if mark == "." else "[. ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({between}\d{{3}})+|[1-9]\d?({between}\d\d)+{between}\d{{3}})"
    return rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+| ?({'|'.join(_MULTIPLES)}))?$"


def decimal_mark(columns: Iterable[Any]) -> str | None:
    """The mark that more of the numbers can only be read with, or None where none tells."""
    bare = _bare(pc.unique(pa.chunked_array(list(columns), pa.string())))
    point, comma = (matches(bare, _spelling(mark)).sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def either_way(column: Any, marks: str) -> np.ndarray:
    """Cells like 1.234, which is either about one or over a thousand."""
    return matches(_bare(column), rf"^[-+]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$")


def decimals(column: Any, mark: str | None) -> Any:
    """With no `mark`, a number that depends on it is refused."""
    if mark is None:
        problem = "could be over a thousand or have three decimals. Set"
        refuse_any(either_way(column, ".,"), Advice(problem, "decimal", ",", ' or decimal = ".".'))
    bare, mark = _bare(column), mark or "."
    if (wrong := as_mask(pc.invert(pc.match_substring_regex(bare, _spelling(mark))))).any():
        at, other = int(wrong.argmax()), "," if mark == "." else "."
        if pc.match_substring_regex(bare[at], _spelling(other)).as_py():
            raise CellError(at, Advice(f'has the decimal mark "{other}". Mend it, or set', "decimal", other))
        raise CellError(at, "is not a number. Mend it, or leave the cell empty.")
    bare = pc.replace_substring_regex(bare, "[, ]" if mark == "." else "[. ]", "")
    bare = pc.replace_substring(bare, ",", ".")
    for suffix, exponent in _MULTIPLES.items():
        bare = pc.replace_substring_regex(bare, f"{suffix}$", exponent)
    too_long = pc.greater(pc.binary_length(bare), limits.NUMBER_CHARACTERS)
    refuse_any(
        pc.or_(too_long, pc.invert(pc.match_substring_regex(bare, _PLAIN))),
        f"is past the limit of {limits.NUMBER_CHARACTERS} characters and an exponent of 99. Mend it.",
    )
    return bare


def written_out(column: Any, what: str) -> Any:
    """Ids or times with any exponent multiplied out. Those that were cut to six digits are refused."""
    scientific = pc.match_substring_regex(column, r"^-?\d([.,]\d+)?[eE]\+?\d\d?$")
    if not pc.any(scientific).as_py():
        return column
    values = [Decimal(cell.replace(",", ".")) for cell in column.filter(scientific).to_pylist()]
    # A few round numbers among exact ones lost nothing.
    if all(len(value.as_tuple().digits) <= 6 and value.adjusted() >= 11 for value in values):
        refuse_any(scientific, f"is {what} whose last digits a spreadsheet cut off. Use the original file.")
    return pc.replace_with_mask(column, scientific, pa.array([f"{value:f}" for value in values]))


def ungrouped(column: Any) -> Any:
    """Ids or times without the marks that a spreadsheet put between their thousands."""
    grouped = pc.match_substring_regex(column, rf"^({GROUPED}|\d{{1,3}},\d{{3}})$")
    return pc.if_else(grouped, pc.replace_substring_regex(column, r"\D", ""), column)


def whole_numbers(column: Any) -> Any:
    """Decimal text as integers."""
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        sizes = column.cast(pa.float64())
    wrong = pc.or_(pc.not_equal(sizes, pc.floor(sizes)), pc.greater(pc.abs(sizes), float(2**53)))
    refuse_any(wrong, "is not a whole number. Mend it, or leave the cell empty.")
    return sizes.cast(pa.int64())


def scaled(column: Any, factor: str) -> Any:
    """Decimal text times `factor`, with no digit lost."""
    scale = Decimal(factor).normalize()
    if scale.as_tuple().digits == (1,) and not matches(column, "[eE]").any():
        return pc.binary_join_element_wise(column, f"e{scale.adjusted()}", "")
    exact = Context(prec=2 * limits.NUMBER_CHARACTERS)
    return map_distinct(column, lambda text: str(exact.multiply(Decimal(text), scale)), pa.string())
