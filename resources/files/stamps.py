"""Times as they are written, turned into nanoseconds. Zones are applied later, in `zones`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from resources.files.grid import BadCell, as_mask, refuse_any
from resources.files.layouts import GROUPED
from resources.files.numbers import ungrouped, written_out
from resources.records import pc
from resources.times import DAY, HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND

UNITS = {"s": SECOND, "ms": MILLISECOND, "us": MICROSECOND, "ns": 1}
_EARLIEST, _LATEST = -62_091 * DAY, 84_006 * DAY  # the years 1800 and 2200
_EXCEL_1970 = 25_569
_UNREADABLE = 'is not a time. Mend it, or describe it, like time_format = "%d/%m/%Y %H:%M:%S".'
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
    r"(?:[t ,_-]+(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,:](?P<fraction>\d+))?)?"
    rf" ?(?P<half>[ap]m)? ?{_ZONE}?)?$"
)
_PARTED = (
    rf"^{_WEEKDAY}(?P<a>\d{{1,4}}|\pL{{3,9}})[-/. 年년]+(?P<b>\d\d?|\pL{{3,9}})[-/., 月월]+(?P<c>\d{{1,4}})[.日일]?"
    + _AFTER_DATE
)
_PACKED = (
    r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:[t ,_-]*(?P<hour>\d\d?):?(?P<minute>\d\d)"
    rf"(?::?(?P<second>\d\d)[., :]?(?P<fraction>\d+)?)? ?(?P<half>[ap]m)? ?{_ZONE}?)?$"
)
_PACKED_NUMBER = r"(18|19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6}|\d{9})?"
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


@dataclass(frozen=True)
class Stamps:
    wall: np.ndarray  # the clock's reading as written, in nanoseconds
    offset: np.ndarray | int  # from UTC; 0 where none is written
    naive: np.ndarray | bool  # no offset is written
    dates_only: bool = False
    # A count from 1970, or UTC in a typed column: it says nothing of the source's own clock.
    counted: bool = False


def read_stamps(column: Any, time_format: str | None, date_order: Callable[[], str | None]) -> Stamps:
    """`date_order` is asked only if the dates need it, and gives None where the file does not tell."""
    if pa.types.is_timestamp(column.type):
        return _typed(column)
    refuse_any(pc.equal(column, ""), "is empty, but a record needs a time. Mend or delete the line.")
    if re.fullmatch(GROUPED, column[0].as_py()):
        column = ungrouped(column)
    first = column[0].as_py()
    if time_format and "%" in time_format:
        stamps = _from_parts(
            _parts(column, _pattern(time_format), f"does not fit time_format {time_format!r}.")
        )
    elif not time_format and re.fullmatch(rf"{_PACKED_NUMBER}(\.0)?|\d{{8}}\D.*:.*|\d{{8}}[T _-]\d.*", first):
        stamps = _from_parts(_parts(pc.replace_substring_regex(column, r"^(\d+)\.0$", r"\1"), _PACKED))
    elif time_format or re.fullmatch(r"-?\d+([.,]\d*)?([eE]\+?\d+)?", first):
        stamps = _counted(column, time_format)
    else:
        stamps = _iso(column) or _parted(column, date_order)
    refuse_any((stamps.wall < _EARLIEST) | (stamps.wall >= _LATEST), "is outside the years 1800 to 2199.")
    return stamps


def _typed(column: Any) -> Stamps:
    refuse_any(pc.is_null(column), "is empty, but a record needs a time. Mend or delete the record.")
    unit = UNITS[column.type.unit]
    count = column.cast(pa.int64()).to_numpy()
    refuse_any((count < _EARLIEST // unit) | (count >= _LATEST // unit), "is outside the years 1800 to 2199.")
    if column.type.tz is None:
        return Stamps(count * unit, 0, True)
    wall = pc.local_timestamp(column).cast(pa.int64()).to_numpy() * unit
    return Stamps(wall, wall - count * unit, False, counted=column.type.tz == "UTC")


def _counted(column: Any, unit_name: str | None) -> Stamps:
    fraction: np.ndarray | int = 0  # in billionths of the unit
    if not pc.all(pc.ascii_is_decimal(column)).as_py():
        parts = _parts(written_out(column, "a time"), r"^(?P<whole>-?\d+)(?:[.,](?P<fraction>\d*))?$")
        column = parts["whole"]
        fraction = _billionths(parts["fraction"]) * np.where(as_mask(pc.starts_with(column, "-")), -1, 1)
    try:
        whole = column.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        raise BadCell(int(column.cast(pa.float64()).to_numpy().argmax()), _UNREADABLE) from None
    if unit_name == "excel" or (not unit_name and 10_000 <= np.median(whole[:9]) < 80_000):
        refuse_any((whole < 61) | (whole > 100_000), _UNREADABLE)
        # A serial number is a float, which holds a time to the millisecond at best.
        within = (np.asarray(fraction) * (DAY // SECOND) + MILLISECOND // 2) // MILLISECOND * MILLISECOND
        return Stamps((whole - _EXCEL_1970) * DAY + within, 0, True, dates_only=not np.any(fraction))
    unit = UNITS[unit_name] if unit_name else _units_by_size(whole)
    refuse_any((whole < _EARLIEST // unit) | (whole >= _LATEST // unit), "is outside the years 1800 to 2199.")
    return Stamps(whole * unit + fraction * unit // SECOND, 0, False, counted=True)


def _units_by_size(whole: np.ndarray) -> np.ndarray | int:
    """From 1980 to 2100 a count's size tells its unit. Earlier bars take the unit of the later ones."""
    low, high = 315_532_800 * SECOND, 4_102_444_800 * SECOND
    least, most = int(whole.min()), int(whole.max())
    for unit in UNITS.values():
        if low // unit <= least and most < high // unit:
            return unit
    units = np.zeros(len(whole), np.int64)
    for unit in UNITS.values():
        units[(low // unit <= whole) & (whole < high // unit)] = unit
    if (unknown := units == 0).any() and units.any():
        unit = int(units[~unknown].min())
        early = (whole < low // unit) & (whole % (MINUTE // unit) == 0)
        if early[unknown].all() and len(np.unique(whole[unknown])) > 1:
            return unit
    refuse_any(
        unknown,
        'is no time from 1980 to 2100 in any unit. Mend it, or give the unit, like time_format = "ms".',
    )
    return units


def _iso(column: Any) -> Stamps | None:
    """Arrow's own parser, for the common case in which every cell is ISO 8601 with one offset or none."""
    first = column[0].as_py()
    zone = re.search(r"(?<=:\d\d)(?:\.\d+)?(Z|[-+]\d\d:?\d\d)$", first)
    if zone and not pc.all(pc.ends_with(column, zone[1])).as_py():
        return None
    try:
        instants = column.cast(pa.timestamp("ns", "UTC" if zone else None)).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if zone:
        offset = _offset(zone[1].lower()) or 0
        return Stamps(instants + offset, offset, False)
    return Stamps(instants, 0, True, dates_only=pc.max(pc.binary_length(column)).as_py() == len("2024-01-31"))


def _pattern(time_format: str) -> str:
    pieces = re.split(r"%-?(.)", time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S"))
    literal = [re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", piece.lower()).replace(" ", " +") for piece in pieces]
    return "^" + "".join(_DIRECTIVES[p] if at % 2 else literal[at] for at, p in enumerate(pieces)) + "$"


def _extract(column: Any, pattern: str) -> Any:
    if not pc.all(pc.string_is_ascii(column)).as_py():
        column = pc.utf8_normalize(column, "NFKC")
    return pc.extract_regex(pc.utf8_lower(column), pattern)


def _parts(column: Any, pattern: str, problem: str = _UNREADABLE) -> dict[str, Any]:
    found = _extract(column, pattern)
    refuse_any(pc.is_null(found), problem)
    return {field.name: found.field(field.name) for field in found.type}


def _by_value(column: Any, convert: Callable[[str], int | None], problem: str = _UNREADABLE) -> np.ndarray:
    """For parts that take few distinct values."""
    coded = pc.dictionary_encode(column)
    values = pa.array([convert(text) for text in coded.dictionary.to_pylist()], pa.int64()).take(
        coded.indices
    )
    refuse_any(pc.is_null(values), problem)
    return values.to_numpy()


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None if text else 0


def _month(text: str) -> int | None:
    return _number(text) or _MONTHS.get(text[:3])


def _year(text: str) -> int | None:
    if len(text) == 2 and text.isdecimal():
        return int(text) + (2000 if int(text) < 50 else 1900)
    return _number(text)


def _offset(text: str) -> int | None:
    if text in _ZONE_HOURS:
        return _ZONE_HOURS[text] * HOUR
    found = re.fullmatch(r"(?:utc|gmt)? ?([-+])(\d\d?):?([0-5]\d)?", text)
    if not found or int(found[2]) > 14:
        return None
    return (int(found[2]) * HOUR + int(found[3] or 0) * MINUTE) * (-1 if found[1] == "-" else 1)


def _billionths(digits: Any) -> np.ndarray:
    return pc.utf8_rpad(pc.utf8_slice_codeunits(digits, 0, 9), 9, "0").cast(pa.int64()).to_numpy()


def _days(year: Any, month: Any, day: Any) -> np.ndarray:
    years, months, days = _by_value(year, _year), _by_value(month, _month), _by_value(day, _number)
    start = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    dates = start.astype("datetime64[D]") + (days - 1)
    refuse_any(
        (months > 12) | (dates.astype("datetime64[M]") != start),
        "is no date when read in the order of the file's other dates. Mend it, or set date_order.",
    )
    refuse_any((years < 1800) | (years >= 2200), "is outside the years 1800 to 2199.")
    return dates.astype(np.int64)


def _from_parts(parts: dict[str, Any]) -> Stamps:
    days = _days(parts["year"], parts["month"], parts["day"])
    blank = pa.repeat("", len(days))
    hour, minute, second = (
        _by_value(parts.get(name, blank), _number) for name in ("hour", "minute", "second")
    )
    half = _by_value(parts.get("half", blank), {"": -1, "am": 0, "pm": 12}.get)
    within = minute * MINUTE + second * SECOND + _billionths(parts.get("fraction", blank))
    past = (hour > 24) | ((hour == 24) & (within > 0)) | ((half >= 0) & (hour > 12))
    refuse_any(past | (minute > 59) | (second > 59), "is not a time of day. Mend it.")
    hour = np.where(half >= 0, hour % 12 + half, hour)
    zone = parts.get("zone", blank)
    offset = _by_value(zone, _offset, "has a zone that could mean several. Write an offset, like -06:00.")
    dates_only = pc.all(pc.equal(parts.get("hour", blank), "")).as_py()
    return Stamps(days * DAY + hour * HOUR + within, offset, as_mask(pc.equal(zone, "")), dates_only)


def _in_order(parts: dict[str, Any], order: str) -> list[Any]:
    """The year, month and day. A four-digit year or a month's name says where it stands by itself."""
    a, b, c = parts["a"], parts["b"], parts["c"]
    year_first, month_first, day_first = _evident(parts)
    unsettled = ~(year_first | month_first | day_first)
    year_first = pa.array(year_first | (unsettled & (order == "ymd")))
    month_first = pa.array(month_first | (unsettled & (order == "mdy")))
    return [
        pc.if_else(year_first, a, c),
        pc.if_else(month_first, a, b),
        pc.if_else(year_first, c, pc.if_else(month_first, b, a)),
    ]


def _evident(parts: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    named_a, named_b = (as_mask(pc.utf8_is_alpha(parts[name])) for name in "ab")
    year_first = ~named_a & as_mask(pc.equal(pc.binary_length(parts["a"]), 4))
    return year_first, named_a, named_b & ~year_first


def _parted(column: Any, date_order: Callable[[], str | None]) -> Stamps:
    parts = _parts(column, _PARTED)
    unsettled = ~np.logical_or.reduce(_evident(parts))
    order = date_order() if unsettled.any() else "ymd"
    if order is None:
        raise BadCell(
            int(unsettled.argmax()),
            "could have the day or the month first, and no date in the file tells which. "
            'Set date_order = "dmy" or date_order = "mdy".',
        )
    return _from_parts(parts | dict(zip(("year", "month", "day"), _in_order(parts, order), strict=True)))


def evident_date_order(columns: Iterable[Any], usual: str | None) -> str | None:
    """The one order in which all these dates exist; else the layout's `usual` one, or None."""
    orders, spans = ["dmy", "mdy", "ymd"], {}
    for column in columns:
        found = _extract(pc.unique(column), _PARTED).drop_null()
        if not len(found):
            continue
        if usual is None and re.match(r"\d\d?\.\d", column[0].as_py()):
            usual = "dmy"  # no country writes the month first with dots
        parts = {name: found.field(name) for name in "abc"}
        failed_at = {}
        for order in orders:
            try:
                days = _days(*_in_order(parts, order))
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
    """A date and a time of day as one text. `93000` has lost a zero, so the longest in the file is asked for."""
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
