"""The time of each row of one file. What one block cannot settle is looked for in the whole file."""

import re
from functools import cache, cached_property
from typing import Any, NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import to_utc
from resources.core.times import DAY, HOUR
from resources.kinds import Kind
from resources.readers.formats.cells import CellError, as_text, cells, refuse_any
from resources.readers.matching.data_rows import ORDINAL, DataRows
from resources.readers.parsing import zones
from resources.readers.parsing.dates import date_order_of
from resources.readers.parsing.spacing import is_newest_first
from resources.readers.parsing.timestamps import Timestamps, dates_in, read_timestamps
from resources.records.tables import pc

_ZONE_EXAMPLE = 'Set the zone that the file was written in, like timezone = "America/New_York".'
_zone_names = cache(available_timezones)
_ZONES_IN_HEADERS = {
    **{"utc": "UTC", "gmt": "UTC", "eet": "EET", "cet": "CET", "et": "America/New_York"},
    **{"jst": "Asia/Tokyo", "kst": "Asia/Seoul", "hkt": "Asia/Hong_Kong", "msk": "Europe/Moscow"},
}


class Times(NamedTuple):
    instants: np.ndarray
    wall: np.ndarray  # by the source's own clock
    dated: bool = False  # daily bars that belong to the dates written, whatever their zone


def _zone_named_in(text: str) -> str | None:
    found = re.search(r"[A-Z][A-Za-z]+/[A-Z][\w/+-]+", text)
    return found[0] if found and found[0] in _zone_names() else None


def _zone_of_header(name: str) -> str | None:
    if named := _zone_named_in(name):
        return named
    if hours := re.search(r"(?:UTC|GMT) ?([-+]\d\d?)(?::?00)?(?![\d:.])", name):
        return _zone_named_in(f"Etc/GMT{-int(hours[1]):+}")  # these zones count westwards
    short = re.search(rf"(?<![a-z])({'|'.join(_ZONES_IN_HEADERS)})(?![a-z]| ?[-+]\d)", name.lower())
    return _ZONES_IN_HEADERS[short[1]] if short else None


def _zone_in_notes(rows: DataRows) -> str | None:
    """As in a title above the header, or in Alpha Vantage's `"6. Time Zone": "US/Eastern"`."""
    raw, match = rows.raw, rows.match
    titles = (" ".join(row.cells) for row in raw.head[: max(0, match.first - bool(match.header))])
    found = re.search(r"time[ _]?zone[ :=]+(.{1,40})", "\n".join([raw.notes, *titles]), re.IGNORECASE)
    return _zone_of_header(found[1]) if found else None


def _within_their_weekdays(wall: np.ndarray) -> bool:
    """Daily bars stamped like Google's 16:00. Those stamped on the day before have Sundays and no Fridays."""
    times = np.unique(wall)
    weekdays = (times // DAY + 3) % 7
    daily = len(times) > 1 and np.diff(times).min() >= 20 * HOUR
    return bool(daily and weekdays.max() == 4)


class TimeParser:
    def __init__(self, rows: DataRows) -> None:
        self.rows, self.match, self.options = rows, rows.match, rows.options
        layout, at = self.match.layout, self.match.time_columns[-1]
        self.bars = layout.kind is Kind.CANDLES
        # Interactive Brokers writes the zone's name after each time.
        self.suffix = _zone_named_in(next(iter(rows.head[0][at:]), ""))
        stated = self.options.timezone or _zone_of_header(self.match.column_name(at)) or _zone_in_notes(rows)
        self.zone = self.suffix or stated or layout.zone
        self.localize = (
            zones.localize_histdata if layout.name == "histdata" and not stated else zones.localize
        )
        # What the blocks read so far have shown.
        self.dates_only: bool | None = None
        self.at_midnight: bool | None = None
        self.naive = self.absolute = False

    def text(self, block: pa.Table) -> Any:
        column, *clocks = (cells(block, at) for at in self.match.time_columns)
        if "date" in self.match.fields and not self.options.time_format and column.type == pa.string():
            # Six digits are a date with a short year, in an order that is settled like any other's.
            column = pc.replace_substring_regex(column, r"^(\d\d)(\d\d)(\d\d)$", r"\1/\2/\3")
        if clocks and self.options.time_format:
            return pc.binary_join_element_wise(as_text(column), as_text(clocks[0]), " ")
        if clocks:
            column = self._joined(column, as_text(clocks[0]))
        return pc.replace_substring(column, f" {self.suffix}", "") if self.suffix else column

    def _joined(self, dates: Any, clocks: Any) -> Any:
        if pa.types.is_timestamp(dates.type):
            dates = pc.strftime(dates, "%Y-%m-%d")
        dates = pc.replace_substring_regex(dates, r"[T ]0?0:00(:00(\.0+)?)?$", "")
        if pc.any(bare := pc.ascii_is_decimal(clocks)).as_py():
            padded = pc.utf8_rpad(pc.utf8_lpad(clocks, self._clock_digits, "0"), 9, "0")
            clocks = pc.if_else(
                bare, pc.replace_substring_regex(padded, r"^(..)(..)(..)", r"\1:\2:\3."), clocks
            )
        return pc.utf8_trim_whitespace(pc.binary_join_element_wise(pc.fill_null(dates, ""), clocks, " "))

    @cached_property
    def _clock_digits(self) -> int:
        """`93000` has lost a zero, as the longest in the file shows."""
        columns = (cells(block, self.match.fields["time"]) for block in self.rows.blocks())
        longest = max(
            pc.max(pc.binary_length(c.filter(pc.ascii_is_decimal(c)))).as_py() or 0 for c in columns
        )
        return next((digits for digits in (2, 4, 6) if longest <= digits), 9)

    @cached_property
    def _date_order(self) -> str | None:
        dates = (dates_in(self.text(block)) for block in self.rows.blocks())
        if order := self.options.date_order or date_order_of(dates, self.match.layout.date_order):
            self.rows.readings.add(("date_order", order))
        return order

    def timestamps(self, column: Any) -> Timestamps:
        stamps = read_timestamps(column, self.options.time_format, lambda: self._date_order)
        local = self.match.layout.local_counts and stamps.epoch and column.type == pa.string()
        return Timestamps(stamps.wall, 0, True) if local else stamps

    def read(self, block: pa.Table) -> Times:
        stamps = self.timestamps(self.text(block))
        wall, naive = stamps.wall, np.broadcast_to(stamps.naive, len(stamps.wall))
        if self.dates_only is None:
            self.dates_only = stamps.dates_only
            self.at_midnight = self.bars and self.rows.request.step in (None, DAY) and not (wall % DAY).any()
        self.dates_only &= stamps.dates_only
        if self.dates_only and self.bars:
            return Times(wall, wall)
        instants = wall - stamps.offset
        self.absolute |= not naive.all()
        if not naive.any():
            if stamps.epoch and self.bars and self.zone:
                wall = np.where(wall % DAY == 0, wall, zones.wall_clock(instants, self.zone))
            return Times(instants, wall)
        self.naive = True
        self.rows.readings.add(("timezone", self.zone or "UTC"))
        if self.at_midnight and not (wall % DAY).any():
            return Times(np.where(naive, to_utc(wall, self.zone or "UTC"), instants), wall)
        if self.zone is None:
            if self.absolute:
                refuse_any(naive, f"has no UTC offset, though other times in the file do. {_ZONE_EXAMPLE}")
            if self.bars and self.rows.request.step in (None, DAY) and _within_their_weekdays(wall):
                return Times(instants, wall, dated=True)
            if self.rows.request.exchange_hours:
                refuse_any(naive, f"has no zone, and trading hours depend on one. {_ZONE_EXAMPLE}")
            return Times(instants, wall)
        early, late = self.localize(wall, self.zone)
        refuse_any(
            naive & (early == zones.NEVER),
            f"never happened in {self.zone}, where the clocks skipped it. Mend it, or check timezone.",
        )
        instants = np.where(naive, early, instants)
        if (repeated := naive & (early != late)).any():
            ordinals, verdicts = self._repeated_hours
            verdict = np.zeros(len(wall), np.int64)
            verdict[repeated] = verdicts[np.searchsorted(ordinals, block[ORDINAL].to_numpy()[repeated])]
            refuse_any(
                verdict < 0,
                f"happened twice in {self.zone}, and the order of the rows does not tell which is meant. "
                "Add the UTC offset to the times of that hour, like -05:00.",
            )
            instants = np.where(verdict == 1, late, instants)
        return Times(instants, wall)

    @cached_property
    def _repeated_hours(self) -> tuple[np.ndarray, np.ndarray]:
        """The ordinals of all rows in repeated hours, and in which pass each lies."""
        found, starts = [], []
        for block in self.rows.blocks():
            try:
                stamps = self.timestamps(self.text(block))
            except CellError as bad:
                bad.block = block
                raise
            early, late = self.localize(stamps.wall, self.zone or "UTC")
            repeated = (early != late) & stamps.naive
            symbols = self.rows.symbols(block) or pa.repeat("", len(block))
            starts.append(pa.table({"time": stamps.wall[:1000], "symbol": symbols[:1000]}))
            names = symbols.filter(repeated).to_numpy(zero_copy_only=False)
            found.append((block[ORDINAL].to_numpy()[repeated], stamps.wall[repeated], names))
        ordinals, wall, names = (np.concatenate(parts) for parts in zip(*found, strict=True))
        way = -1 if is_newest_first(pa.concat_tables(starts)) else 1
        return ordinals, zones.second_passes(wall[::way], names[::way], bars=self.bars)[::way]
