"""Times as they are written, turned into nanoseconds. Zones are applied later, in `zones`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.times import DAY, HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND
from resources.readers.formats.cells import BadCell, as_mask, refuse_any
from resources.readers.layouts.catalog import GROUPED
from resources.readers.parsing.numbers import ungrouped, written_out
from resources.readers.parsing.spellings import (
    PACKED,
    PACKED_NUMBER,
    PARTED,
    UNREADABLE,
    billionths,
    by_value,
    day_numbers,
    evident_places,
    format_pattern,
    in_order,
    number_in,
    offset_in,
    parts_of,
)
from resources.records.tables import pc

UNITS = {"s": SECOND, "ms": MILLISECOND, "us": MICROSECOND, "ns": 1}
_EARLIEST, _LATEST = -62_091 * DAY, 84_006 * DAY  # the years 1800 and 2200
_EXCEL_1970 = 25_569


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
    if not time_format and re.fullmatch(r"\d\d?:\d\d[\d:.]*", first):
        raise BadCell(0, "is a time of day, and the row has no date. Add a column of dates.")
    if time_format and "%" in time_format:
        stamps = _from_parts(
            parts_of(column, format_pattern(time_format), f"does not fit time_format {time_format!r}.")
        )
    elif not time_format and re.fullmatch(rf"{PACKED_NUMBER}(\.0)?|\d{{8}}\D.*:.*|\d{{8}}[T _-]\d.*", first):
        stamps = _from_parts(parts_of(pc.replace_substring_regex(column, r"^(\d+)\.0$", r"\1"), PACKED))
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
        parts = parts_of(written_out(column, "a time"), r"^(?P<whole>-?\d+)(?:[.,](?P<fraction>\d*))?$")
        column = parts["whole"]
        fraction = billionths(parts["fraction"]) * np.where(as_mask(pc.starts_with(column, "-")), -1, 1)
    try:
        whole = column.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        raise BadCell(int(column.cast(pa.float64()).to_numpy().argmax()), UNREADABLE) from None
    if unit_name == "excel" or (not unit_name and 10_000 <= np.median(whole[:9]) < 80_000):
        refuse_any((whole < 61) | (whole > 100_000), UNREADABLE)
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
        offset = offset_in(zone[1].lower()) or 0
        return Stamps(instants + offset, offset, False)
    return Stamps(instants, 0, True, dates_only=pc.max(pc.binary_length(column)).as_py() == len("2024-01-31"))


def _from_parts(parts: dict[str, Any]) -> Stamps:
    days = day_numbers(parts["year"], parts["month"], parts["day"])
    blank = pa.repeat("", len(days))
    hour, minute, second = (
        by_value(parts.get(name, blank), number_in) for name in ("hour", "minute", "second")
    )
    half = by_value(parts.get("half", blank), {"": -1, "am": 0, "pm": 12}.get)
    within = minute * MINUTE + second * SECOND + billionths(parts.get("fraction", blank))
    past = (hour > 24) | ((hour == 24) & (within > 0)) | ((half >= 0) & (hour > 12))
    refuse_any(past | (minute > 59) | (second > 59), "is not a time of day. Mend it.")
    hour = np.where(half >= 0, hour % 12 + half, hour)
    zone = parts.get("zone", blank)
    offset = by_value(zone, offset_in, "has a zone that could mean several. Write an offset, like -06:00.")
    dates_only = pc.all(pc.equal(parts.get("hour", blank), "")).as_py()
    return Stamps(days * DAY + hour * HOUR + within, offset, as_mask(pc.equal(zone, "")), dates_only)


def _parted(column: Any, date_order: Callable[[], str | None]) -> Stamps:
    column = pc.replace_substring_regex(column, r" (\d\d?)[- ]?([AP]M)$", r" \1:00\2")  # as in 08-PM
    parts = parts_of(column, PARTED)
    unsettled = ~np.logical_or.reduce(evident_places(parts))
    order = date_order() if unsettled.any() else "ymd"
    if order is None:
        raise BadCell(
            int(unsettled.argmax()),
            "could have the day or the month first, and no date in the file tells which. "
            'Set date_order = "dmy" or date_order = "mdy".',
        )
    return _from_parts(parts | dict(zip(("year", "month", "day"), in_order(parts, order), strict=True)))
