"""The time of each row of one file. What one block cannot settle is looked for in the whole file."""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa

from resources.core.times import DAY, HOUR
from resources.kinds import Kind
from resources.readers.formats.cells import BadCell, RawTable, as_text, refuse_any
from resources.readers.layouts.matching import Match
from resources.readers.layouts.skipped_rows import ORDINAL
from resources.readers.options import FileOptions
from resources.readers.parsing import zones
from resources.readers.parsing.spacing import is_newest_first, steps_between
from resources.readers.parsing.spellings import evident_date_order, joined
from resources.readers.parsing.stamps import Stamps, read_stamps
from resources.records.tables import pc

_ZONE_EXAMPLE = 'Set the zone that the file was written in, like timezone = "America/New_York".'
_zone_names = cache(available_timezones)
_ZONES_IN_HEADERS = {"utc": "UTC", "gmt": "UTC", "eet": "EET", "cet": "CET", "et": "America/New_York"}
_ZONES_IN_HEADERS |= {
    "jst": "Asia/Tokyo",
    "kst": "Asia/Seoul",
    "hkt": "Asia/Hong_Kong",
    "msk": "Europe/Moscow",
}


class Times(NamedTuple):
    instants: np.ndarray
    wall: np.ndarray  # by the source's own clock
    dated: bool = False  # daily bars that belong to the dates written, whatever their zone


def cells(block: pa.Table, at: int) -> Any:
    return block[str(at)].combine_chunks()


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


def _zone_in_notes(raw: RawTable, match: Match) -> str | None:
    """As in a title above the header, or in Alpha Vantage's `"6. Time Zone": "US/Eastern"`."""
    titles = (" ".join(row.cells) for row in raw.head[: max(0, match.first - bool(match.header))])
    found = re.search(r"time[ _]?zone[ :=]+(.{1,40})", "\n".join([raw.notes, *titles]), re.IGNORECASE)
    return _zone_of_header(found[1]) if found else None


def _within_their_weekdays(wall: np.ndarray) -> bool:
    """Daily bars stamped like Google's 16:00. Those stamped on the day before have Sundays and no Fridays."""
    times = np.unique(wall)
    weekdays = (times // DAY + 3) % 7
    daily = len(times) > 1 and np.diff(times).min() >= 20 * HOUR
    return bool(daily and weekdays.max() == 4)


class RowTimes:
    def __init__(
        self,
        match: Match,
        raw: RawTable,
        options: FileOptions,
        blocks: Callable[[], Iterator[pa.Table]],
        *,
        step: int | None,
        exchange_hours: bool,
    ) -> None:
        self.match, self.options, self.blocks = match, options, blocks
        self.step, self.exchange_hours = step, exchange_hours
        self.bars = match.layout.kind is Kind.CANDLES
        self.field = next(field for field in ("date", "time", "close_time") if field in match.fields)
        self.column = at = match.fields.get("time", match.fields[self.field])
        self.first_cells = raw.head[match.first].cells
        # Interactive Brokers writes the zone's name after each time.
        self.suffix = _zone_named_in(next(iter(self.first_cells[at:]), ""))
        stated = options.timezone or _zone_of_header(match.column_name(at)) or _zone_in_notes(raw, match)
        self.zone = self.suffix or stated or match.layout.zone
        histdata = match.layout.name == "histdata" and not stated
        self.readings = zones.histdata_readings if histdata else zones.readings
        self.date_order = cache(self._date_order)
        self.clock_digits = cache(self._clock_digits)
        # What the blocks read so far have shown.
        self.dates_only: bool | None = None
        self.at_midnight: bool | None = None
        self.naive = self.absolute = False

    def text(self, block: pa.Table) -> Any:
        fields = self.match.fields
        column = cells(block, fields[self.field])
        if self.field == "date" and not self.options.time_format and column.type == pa.string():
            # Six digits are a date with a short year, in an order that is settled like any other's.
            column = pc.replace_substring_regex(column, r"^(\d\d)(\d\d)(\d\d)$", r"\1/\2/\3")
        if self.field == "date" and "time" in fields:
            clocks = as_text(cells(block, fields["time"]))
            if self.options.time_format:
                return pc.binary_join_element_wise(as_text(column), clocks, " ")
            column = joined(column, clocks, self.clock_digits)
        return pc.replace_substring(column, f" {self.suffix}", "") if self.suffix else column

    def _date_order(self) -> str | None:
        columns = (self.text(block) for block in self.blocks())
        return self.options.date_order or evident_date_order(columns, self.match.layout.date_order)

    def _clock_digits(self) -> int:
        columns = (cells(block, self.match.fields["time"]) for block in self.blocks())
        return max(pc.max(pc.binary_length(c.filter(pc.ascii_is_decimal(c)))).as_py() or 0 for c in columns)

    def stamps(self, column: Any) -> Stamps:
        stamps = read_stamps(column, self.options.time_format, self.date_order)
        local = self.match.layout.local_counts and stamps.counted and column.type == pa.string()
        return Stamps(stamps.wall, 0, True) if local else stamps

    def times(self, block: pa.Table) -> Times:
        stamps = self.stamps(self.text(block))
        wall, naive = stamps.wall, np.broadcast_to(stamps.naive, len(stamps.wall))
        if self.dates_only is None:
            self.dates_only = stamps.dates_only
            self.at_midnight = self.bars and self.step in (None, DAY) and not (wall % DAY).any()
        self.dates_only &= stamps.dates_only
        if self.dates_only and self.bars:
            return Times(wall, wall)
        instants = wall - stamps.offset
        self.absolute |= not naive.all()
        if not naive.any():
            if stamps.counted and self.bars and self.zone:
                wall = np.where(wall % DAY == 0, wall, zones.wall_clock(instants, self.zone))
            return Times(instants, wall)
        self.naive = True
        if self.at_midnight and not (wall % DAY).any():
            return Times(np.where(naive, zones.midnights(wall, self.zone or "UTC"), instants), wall)
        if self.zone is None:
            if self.absolute:
                refuse_any(naive, f"has no UTC offset, though other times in the file do. {_ZONE_EXAMPLE}")
            if self.bars and self.step in (None, DAY) and _within_their_weekdays(wall):
                return Times(instants, wall, dated=True)
            if self.exchange_hours:
                refuse_any(naive, f"has no zone, and trading hours depend on one. {_ZONE_EXAMPLE}")
            return Times(instants, wall)
        early, late = self.readings(wall, self.zone)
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
        found, steps = [], []
        for block in self.blocks():
            try:
                stamps = self.stamps(self.text(block))
            except BadCell as bad:
                bad.block = block
                raise
            early, late = self.readings(stamps.wall, self.zone or "UTC")
            repeated = (early != late) & stamps.naive
            at = self.match.fields.get("symbol")
            symbols = pa.repeat("", len(block)) if at is None else as_text(cells(block, at))
            steps.append(steps_between(stamps.wall, symbols)[:1000])
            names = symbols.filter(repeated).to_numpy(zero_copy_only=False)
            found.append((block[ORDINAL].to_numpy()[repeated], stamps.wall[repeated], names))
        ordinals, wall, names = (np.concatenate(parts) for parts in zip(*found, strict=True))
        way = -1 if is_newest_first(np.concatenate(steps)) else 1
        return ordinals, zones.second_passes(wall[::way], names[::way], bars=self.bars)[::way]
