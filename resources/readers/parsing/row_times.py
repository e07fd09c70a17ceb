"""The time of each row of one file. What one block cannot settle is looked for in the whole file."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa

from resources.calendars.schedules import weekday_of
from resources.calendars.zones import NEVER, both_instants, to_utc, to_wall
from resources.core.times import DAY, HOUR, day_number
from resources.readers.errors import Advice, CellError, ParseError
from resources.readers.formats.cells import LINE, as_text, cells, refuse_any
from resources.readers.matching.data_rows import ORDINAL, DataRows, notes_above
from resources.readers.matching.layout_match import IN_NAME
from resources.readers.parsing import local_clocks
from resources.readers.parsing.dates import date_order_of
from resources.readers.parsing.spacing import is_newest_first
from resources.readers.parsing.timestamps import NO_DAY, Timestamps, dates_in, read_timestamps
from resources.records.tables import pc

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


def zone_of_header(name: str) -> str | None:
    if named := _zone_named_in(name):
        return named
    if hours := re.search(r"(?:UTC|GMT) ?([-+]\d\d?)(?::?00)?(?![\d:.])", name):
        return _zone_named_in(f"Etc/GMT{-int(hours[1]):+}")  # these zones count westwards
    short = re.search(rf"(?<![a-z])({'|'.join(_ZONES_IN_HEADERS)})(?![a-z]| ?[-+]\d)", name.lower())
    return _ZONES_IN_HEADERS[short[1]] if short else None


def _zone_in_notes(rows: DataRows) -> str | None:
    """As in a title above the header, or in Alpha Vantage's `"6. Time Zone": "US/Eastern"`."""
    found = re.search(r"time[ _]?zone[ :=]+(.{1,40})", notes_above(rows.raw, rows.match), re.IGNORECASE)
    return zone_of_header(found[1]) if found else None


def _within_their_weekdays(wall: np.ndarray) -> bool:
    """Daily bars stamped like Google's 16:00. Those stamped on the day before have Sundays and no Fridays."""
    times = np.unique(wall)
    weekdays = weekday_of(times // DAY)
    daily = len(times) > 1 and np.diff(times).min() >= 20 * HOUR
    return bool(daily and weekdays.max() == 4)


class TimeParser:
    def __init__(self, rows: DataRows) -> None:
        self.rows, self.match, self.options, self.facts = rows, rows.match, rows.options, rows.facts
        defaults, at = self.match.defaults, self.match.time_columns[-1]
        self.by_day = self.match.kind.spec.files.dates_alone
        self.may_be_daily = self.by_day and rows.request.step in (None, DAY)
        self.time_format = self.options.time_format or defaults.time_format
        # Interactive Brokers writes the zone's name after each time.
        self.suffix = _zone_named_in(next(iter(rows.head[0][at:]), "")) if at != IN_NAME else None
        stated = self.options.timezone or zone_of_header(self.match.column_name(at)) or _zone_in_notes(rows)
        self.zone = self.suffix or stated or defaults.timezone
        self.zone_since = None if stated else self.match.layout.timezone_since
        self.dated_by: str | None = self.options.dated_by
        self.facts.zone = self.zone
        # What the blocks read so far have shown.
        self.dates_only = True
        self.at_midnight: bool | None = None
        self.absolute = False

    def _give_a_zone(self, problem: str) -> str | Advice:
        if likely := self.match.layout.likely_zones:
            way_out = "Set the zone that the file was written in. Most such files have"
            return Advice(f"{problem} {way_out}", "timezone", likely[0])
        zones = "such as Europe/London or America/Chicago"
        return f"{problem} Set timezone to the zone that the file was written in, {zones}."

    def _stamps(self, block: pa.Table) -> Timestamps:
        format, columns = self.time_format, [cells(block, at) for at in self.match.time_columns]
        if len(columns) == 2 and format and not re.search("%-?[YyF]", format):  # it describes the clock alone
            dates = self.timestamps(self._dates(columns[0]), None)
            clocks = self.timestamps(as_text(columns[1]), format)
            problem = "is not a time of day. Mend it, or time_format."
            refuse_any((clocks.wall < 0) | (clocks.wall > DAY), problem)
            return Timestamps(dates.wall + clocks.wall, clocks.offset, clocks.epoch or clocks.naive)
        stamps = self.timestamps(self._text(block), None if self.match.date and len(columns) == 1 else format)
        if format and ((stamps.wall >= 0) & (stamps.wall < DAY)).all():  # or they would all be of 1970-01-01
            raise CellError(0, NO_DAY)
        return stamps

    def _dates(self, column: Any) -> Any:
        """Six digits are a date with a short year, in an order that is settled like any other's."""
        if "date" not in self.match.fields or column.type != pa.string():
            return column
        return pc.replace_substring_regex(column, r"^(\d\d)(\d\d)(\d\d)$", r"\1/\2/\3")

    def _text(self, block: pa.Table) -> Any:
        column, *clocks = (cells(block, at) for at in self.match.time_columns)
        if self.time_format:
            return pc.binary_join_element_wise(as_text(column), as_text(clocks[0]), " ") if clocks else column
        column = self._joined(self._dates(column), as_text(clocks[0])) if clocks else self._dates(column)
        return pc.replace_substring(column, f" {self.suffix}", "") if self.suffix else column

    def _joined(self, dates: Any, clocks: Any) -> Any:
        if pa.types.is_timestamp(dates.type):
            dates = pc.strftime(dates, "%Y-%m-%d")
        dates = pc.replace_substring_regex(dates, r"[T ]0?0:00(?::00(?:\.0+)?)?$|^(\d{8})\.0$", r"\1")
        if pc.any(bare := pc.ascii_is_decimal(clocks)).as_py():
            padded = pc.utf8_rpad(pc.utf8_lpad(clocks, self._clock_digits, "0"), 9, "0")
            spelled = pc.replace_substring_regex(padded, r"^(..)(..)(..)", r"\1:\2:\3.")
            clocks = pc.if_else(bare, spelled, clocks)
        return pc.utf8_trim_whitespace(pc.binary_join_element_wise(pc.fill_null(dates, ""), clocks, " "))

    @cached_property
    def _clock_digits(self) -> int:
        """`93000` has lost a zero, as the longest in the file shows."""
        columns = (cells(block, self.match.fields["time"]) for block in self.rows.blocks())
        lengths = (pc.binary_length(column.filter(pc.ascii_is_decimal(column))) for column in columns)
        longest = max(pc.max(each).as_py() or 0 for each in lengths)
        return next((digits for digits in (2, 4, 6) if longest <= digits), 9)

    @cached_property
    def _date_order(self) -> str | None:
        order, guessed, rows = self.options.date_order, False, self.rows
        if not order:
            firsts = (self._dates(cells(block, self.match.time_columns[0])) for block in rows.blocks())
            columns = (pc.replace_substring(c, f" {self.suffix}", "") if self.suffix else c for c in firsts)
            dates = chain.from_iterable(map(dates_in, columns))
            order, guessed = date_order_of(dates, self.match.defaults.date_order)
        if order and guessed and not rows.may_guess("date_order", "the other order would span many years"):
            order = None
        if order:
            self.facts.readings["date_order"] = order
        return order

    def timestamps(self, column: Any, time_format: str | None) -> Timestamps:
        stamps = read_timestamps(column, time_format, lambda: self._date_order)
        local = self.match.form.local_counts and stamps.epoch and column.type == pa.string()
        return Timestamps(stamps.wall, 0, True) if local else stamps

    def in_any_format(self, column: Any) -> Timestamps:
        """For a second time. The format was given for the first, and the two may be spelled differently."""
        with suppress(CellError):
            return self.timestamps(column, self.time_format)
        return self.timestamps(column, None)

    def _by_the_calendar(self, block: pa.Table) -> Timestamps:
        """With each night session on the date that it was held."""
        stamps = self._stamps(block)
        if stamps.epoch or stamps.dates_only:
            return stamps
        if not self.dated_by:
            self._look_for_night_sessions(block, stamps.wall)
        if self.dated_by != "trading_day":
            return stamps
        self.facts.readings["dated_by"] = "trading_day"
        return replace(stamps, wall=local_clocks.on_their_own_dates(stamps.wall))

    def _look_for_night_sessions(self, block: pa.Table, wall: np.ndarray) -> None:
        steps_back = local_clocks.evenings_dated_ahead(wall, self.rows.symbols(block))
        problem = "within a date its evening comes first, as where a night is dated by its trading day."
        line = block[LINE][0].as_py()
        if steps_back and local_clocks.keeps_chinese_hours(wall):
            first = block[ORDINAL][0].as_py() == 0  # or else rows have been read the other way already
            if not (first and self.rows.may_guess("dated_by", "each date's night comes before its day")):
                raise ParseError(Advice(f"{problem} If it is, set", "dated_by", "trading_day"), line)
            self.dated_by = "trading_day"
        elif steps_back > 1:
            way_out = "Give each row the date on which it happened or, if it has that, sort the rows by time."
            raise ParseError(f"{problem} {way_out}", line)
        elif "dated_by" not in self.facts.readings and local_clocks.is_night(wall).any():
            self.facts.readings["dated_by"] = "calendar"

    def _both_instants(self, wall: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
        if not self.zone_since:
            return both_instants(wall, zone)
        since, later_zone = self.zone_since
        before = wall < day_number(since) * DAY
        early, late = np.where(before, both_instants(wall, zone), both_instants(wall, later_zone))
        return early, late

    def read(self, block: pa.Table) -> Times:
        stamps = self._by_the_calendar(block)
        wall, naive = stamps.wall, np.broadcast_to(stamps.naive, len(stamps.wall))
        self.facts.utc_offset = self.facts.utc_offset or int(np.ravel(stamps.offset)[0])
        if self.at_midnight is None:
            may_be_dates = self.may_be_daily or self.match.holds_ticks
            self.at_midnight = may_be_dates and not (wall % DAY).any()
        self.dates_only &= stamps.dates_only
        if self.dates_only and self.by_day:
            return Times(wall, wall)
        instants = wall - stamps.offset
        self.absolute |= not naive.all()
        if naive.any():
            return self._from_local(block, Times(instants, wall), naive)
        if stamps.epoch and self.by_day and self.zone:
            wall = np.where(wall % DAY == 0, wall, to_wall(instants, self.zone))
        return Times(instants, wall)

    def _from_local(self, block: pa.Table, times: Times, naive: np.ndarray) -> Times:
        """Where some carry no offset."""
        instants, wall, _ = times
        self.facts.naive, self.facts.readings["timezone"] = True, self.zone or "UTC"
        if self.at_midnight and not (wall % DAY).any():
            return Times(np.where(naive, to_utc(wall, self.zone or "UTC"), instants), wall)
        if self.zone:
            return Times(np.where(naive, self._in_zone(block, wall, naive, self.zone), instants), wall)
        if self.absolute:
            refuse_any(naive, self._give_a_zone("has no UTC offset, though other times in the file do."))
        if self.may_be_daily and _within_their_weekdays(wall):
            return Times(instants, wall, dated=True)
        if self.rows.request.exchange_hours:
            refuse_any(naive, self._give_a_zone("has no zone, and trading hours depend on one."))
        return times

    def _in_zone(self, block: pa.Table, wall: np.ndarray, naive: np.ndarray, zone: str) -> np.ndarray:
        early, late = self._both_instants(wall, zone)
        problem = f"never happened in {zone}, where the clocks skipped it. Mend it, or check timezone."
        refuse_any(naive & (early == NEVER), problem)
        if not (repeated := naive & (early != late)).any():
            return early
        ordinals, verdicts = self._repeated_hours
        verdict = np.zeros(len(wall), np.int64)
        verdict[repeated] = verdicts[np.searchsorted(ordinals, block[ORDINAL].to_numpy()[repeated])]
        problem = f"happened twice in {zone}, and the order of the rows does not tell which is meant."
        refuse_any(verdict < 0, f"{problem} Add the UTC offset to the times of that hour, like -05:00.")
        return np.where(verdict == 1, late, early)

    @cached_property
    def _repeated_hours(self) -> tuple[np.ndarray, np.ndarray]:
        """The ordinals of all rows in repeated hours, and in which pass each lies."""
        found, starts = [], []
        for block in self.rows.blocks():
            try:
                stamps = self._by_the_calendar(block)
            except CellError as bad:
                bad.block = block
                raise
            early, late = self._both_instants(stamps.wall, self.zone or "UTC")
            repeated = (early != late) & stamps.naive
            symbols = self.rows.symbols(block) or pa.repeat("", len(block))
            starts.append(pa.table({"time": stamps.wall[:1000], "symbol": symbols[:1000]}))
            names = symbols.filter(repeated).to_numpy(zero_copy_only=False)
            found.append((block[ORDINAL].to_numpy()[repeated], stamps.wall[repeated], names))
        ordinals, wall, names = (np.concatenate(parts) for parts in zip(*found, strict=True))
        way = -1 if is_newest_first(pa.concat_tables(starts)) else 1
        return ordinals, local_clocks.second_passes(wall[::way], names[::way], bars=self.by_day)[::way]
