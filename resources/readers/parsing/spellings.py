"""Dates and times of day in all their spellings, taken apart by regular expressions over whole columns."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.times import HOUR, MINUTE
from resources.readers.formats.cells import BadCell, as_mask, refuse_any
from resources.records.tables import pc

UNREADABLE = 'is not a time. Mend it, or describe it, like time_format = "%d/%m/%Y %H:%M:%S".'
_MONTHS = {
    name: number
    for number, names in enumerate(
        (
            *("jan янв", "feb фев", "mar mär mrz мар", "apr апр", "may mai мая май", "jun июн"),
            *("jul июл", "aug авг", "sep сен", "oct okt окт", "nov ноя", "dec dez дек"),
        ),
        1,
    )
    for name in names.split()
}
# Only names that mean one thing: CST and IST do not.
_ZONE_HOURS = {
    "": 0,
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "est": -5,
    "edt": -4,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
}
_ZONE_HOURS |= {"jst": 9, "kst": 9, "hkt": 8}
_ZONE = r"(?P<zone>(?:[a-z]{1,4} ?)?[-+]\d\d?(?::?\d\d)?|[a-z]{1,4})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_AFTER_DATE = (
    r"(?:[td ,_-]+(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,:](?P<fraction>\d+))?)?"
    rf" ?(?P<half>[ap]m)? ?{_ZONE}?)?$"
)
PARTED = (
    rf"^{_WEEKDAY}(?P<a>\d{{1,4}}|\pL{{3,9}})[-/. 年년]+"
    rf"(?P<b>\d\d?|\pL{{3,9}})[-/., 月월]+(?P<c>\d{{1,4}})[.日일]?{_AFTER_DATE}"
)
PACKED = (
    r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:[t ,_-]*(?P<hour>\d\d?):?(?P<minute>\d\d)"
    rf"(?::?(?P<second>\d\d)[., :]?(?P<fraction>\d+)?)? ?(?P<half>[ap]m)? ?{_ZONE}?)?$"
)
PACKED_NUMBER = r"(18|19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6}|\d{9})?"
_DIRECTIVES = {
    **{"Y": r"(?P<year>\d{4})", "y": r"(?P<year>\d\d)", "m": r"(?P<month>\d\d?)", "d": r"(?P<day>\d\d?)"},
    **dict.fromkeys("bB", r"(?P<month>\pL{3,9})"),
    **dict.fromkeys("HI", r"(?P<hour>\d\d?)"),
    **{
        "M": r"(?P<minute>\d\d?)",
        "S": r"(?P<second>\d\d?)",
        "f": r"(?P<fraction>\d+)",
        "p": "(?P<half>[ap]m)",
    },
    **dict.fromkeys("zZ", _ZONE),
    **dict.fromkeys("aA", r"\pL+"),
    "%": "%",
}


def format_pattern(time_format: str) -> str:
    pieces = re.split(r"%-?(.)", time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S"))
    literal = [re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", piece.lower()).replace(" ", " +") for piece in pieces]
    return "^" + "".join(_DIRECTIVES[p] if at % 2 else literal[at] for at, p in enumerate(pieces)) + "$"


def _extract(column: Any, pattern: str) -> Any:
    if not pc.all(pc.string_is_ascii(column)).as_py():
        column = pc.utf8_normalize(column, "NFKC")
    return pc.extract_regex(pc.utf8_lower(column), pattern)


def parts_of(column: Any, pattern: str, problem: str = UNREADABLE) -> dict[str, Any]:
    found = _extract(column, pattern)
    refuse_any(pc.is_null(found), problem)
    return {field.name: found.field(field.name) for field in found.type}


def by_value(column: Any, convert: Callable[[str], int | None], problem: str = UNREADABLE) -> np.ndarray:
    """For parts that take few distinct values."""
    coded = pc.dictionary_encode(column)
    values = pa.array([convert(text) for text in coded.dictionary.to_pylist()], pa.int64()).take(
        coded.indices
    )
    refuse_any(pc.is_null(values), problem)
    return values.to_numpy()


def number_in(text: str) -> int | None:
    return int(text) if text.isdecimal() else None if text else 0


def _month(text: str) -> int | None:
    return number_in(text) or _MONTHS.get(text[:3])


def _year(text: str) -> int | None:
    if len(text) == 2 and text.isdecimal():
        return int(text) + (2000 if int(text) < 50 else 1900)
    return number_in(text)


def offset_in(text: str) -> int | None:
    if text in _ZONE_HOURS:
        return _ZONE_HOURS[text] * HOUR
    found = re.fullmatch(r"(?:utc|gmt)? ?([-+])(\d\d?):?([0-5]\d)?", text)
    if not found or int(found[2]) > 14:
        return None
    return (int(found[2]) * HOUR + int(found[3] or 0) * MINUTE) * (-1 if found[1] == "-" else 1)


def billionths(digits: Any) -> np.ndarray:
    return pc.utf8_rpad(pc.utf8_slice_codeunits(digits, 0, 9), 9, "0").cast(pa.int64()).to_numpy()


def day_numbers(year: Any, month: Any, day: Any) -> np.ndarray:
    years, months, days = by_value(year, _year), by_value(month, _month), by_value(day, number_in)
    start = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    dates = start.astype("datetime64[D]") + (days - 1)
    refuse_any(
        (months > 12) | (dates.astype("datetime64[M]") != start),
        "is no date when read in the order of the file's other dates. Mend it, or set date_order.",
    )
    refuse_any((years < 1800) | (years >= 2200), "is outside the years 1800 to 2199.")
    return dates.astype(np.int64)


def in_order(parts: dict[str, Any], order: str) -> list[Any]:
    """The year, month and day. A four-digit year or a month's name says where it stands by itself."""
    a, b, c = parts["a"], parts["b"], parts["c"]
    year_first, month_first, day_first = evident_places(parts)
    unsettled = ~(year_first | month_first | day_first)
    year_first = pa.array(year_first | (unsettled & (order == "ymd")))
    month_first = pa.array(month_first | (unsettled & (order == "mdy")))
    return [
        pc.if_else(year_first, a, c),
        pc.if_else(month_first, a, b),
        pc.if_else(year_first, c, pc.if_else(month_first, b, a)),
    ]


def evident_places(parts: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    named_a, named_b = (as_mask(pc.utf8_is_alpha(parts[name])) for name in "ab")
    year_first = ~named_a & as_mask(pc.equal(pc.binary_length(parts["a"]), 4))
    return year_first, named_a, named_b & ~year_first


def evident_date_order(columns: Iterable[Any], usual: str | None) -> str | None:
    """The one order in which all these dates exist; else the layout's `usual` one, or None."""
    orders, spans = ["dmy", "mdy", "ymd"], {}
    for column in columns:
        found = _extract(pc.unique(column), PARTED).drop_null()
        if not len(found):
            continue
        if usual is None and re.match(r"\d\d?\.\d", column[0].as_py()):
            usual = "dmy"  # no country writes the month first with dots
        parts = {name: found.field(name) for name in "abc"}
        failed_at = {}
        for order in orders:
            try:
                days = day_numbers(*in_order(parts, order))
            except BadCell as bad:
                failed_at[order] = bad.index
            else:
                spans[order] = max(spans.get(order, 0), int(np.ptp(days)))
        # Where no order fits all, the one that holds longest leads to the date at fault.
        orders = [o for o in orders if o not in failed_at] or [max(failed_at, key=failed_at.__getitem__)]
        if len(orders) == 1:
            return orders[0]
    if "ymd" in orders and spans:
        # With two-digit years, the wrong reading turns days into years.
        others = min(spans[order] for order in orders if order != "ymd")
        if spans["ymd"] * 10 < others:
            return "ymd"
        if others * 10 < spans["ymd"]:
            orders.remove("ymd")
    return orders[0] if len(orders) == 1 else usual if usual in orders else None


def joined(dates: Any, clocks: Any, clock_digits: Callable[[], int]) -> Any:
    """A date and a time of day as one text. `93000` has lost a zero, as the longest in the file shows."""
    if pa.types.is_timestamp(dates.type):
        dates = pc.strftime(dates, "%Y-%m-%d")
    dates = pc.replace_substring_regex(dates, r"[T ]0?0:00(:00(\.0+)?)?$", "")
    if pc.any(bare := pc.ascii_is_decimal(clocks)).as_py():
        longest = clock_digits()
        padded = pc.utf8_lpad(
            clocks, 2 if longest < 3 else 4 if longest < 5 else 6 if longest < 7 else 9, "0"
        )
        padded = pc.utf8_rpad(padded, 9, "0")
        clocks = pc.if_else(bare, pc.replace_substring_regex(padded, r"^(..)(..)(..)", r"\1:\2:\3."), clocks)
    return pc.utf8_trim_whitespace(pc.binary_join_element_wise(pc.fill_null(dates, ""), clocks, " "))
