"""What is particular to candles: when each opens, the date that it belongs to, and how long they are."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.times import DAY, MILLISECOND, SECOND
from resources.readers.errors import Advice, CellError, ParseError
from resources.readers.formats.cells import LINE, as_mask, cells
from resources.readers.matching.data_rows import TOTAL, DataRows
from resources.readers.parsing import spacing
from resources.readers.parsing.records import RecordParser
from resources.readers.parsing.row_times import Times
from resources.records.columns import TIME
from resources.records.tables import floats, pc


class BarParser(RecordParser):
    def __init__(self, rows: DataRows) -> None:
        super().__init__(rows)
        self.values.counts |= {"up_volume", "down_volume"}
        self.at_close: bool | None = None  # settled by the first block
        named_close = self.match.fields.get("close_time") == self.match.time_columns[-1]
        self.said_close = rows.options.stamp == "close" if rows.options.stamp else named_close

    def _time_columns(self, block: pa.Table, times: Times) -> dict[str, Any]:
        facts, instants, wall = self.facts, times.instants, times.wall
        facts.dates_only = self.times.dates_only
        if self.said_close:  # some write the last instant within the bar
            short = np.where(-wall % SECOND <= MILLISECOND, -wall % SECOND, 0)
            instants, wall = instants + short, wall + short
        symbols = self.rows.symbols(block)
        self._settle_step(spacing.bar_spacing(instants, symbols), self._stated_step(block))
        if self.at_close is None:
            self.at_close = facts.stamped_at_close = self.said_close or self._shows_close(wall)
            facts.readings["stamp"] = "close" if self.at_close else "open"
        dated = (wall % DAY == 0) | times.dated
        if self.at_close and not facts.dates_only:
            if facts.step is None:
                problem = "its bars are stamped at the close. Give their length, like"
                raise ParseError(Advice(problem, "timeframe", "1m"))
            dated = ((wall - facts.step) % DAY == 0) | (facts.step == DAY)
            instants, wall = spacing.opens_of(instants, symbols, facts.step), wall - 1
        dates = pa.array((wall // DAY).astype(np.int32), pa.date32(), mask=~dated)
        return {self.match.kind.time_field: pa.array(instants, TIME), "date": dates}

    def _values(self, block: pa.Table, fields: Mapping[str, int]) -> dict[str, Any]:
        values = self.values.read(block, fields)
        if "volume" not in values and values.keys() >= {"up_volume", "down_volume"}:
            values["volume"] = pc.add(values["up_volume"], values["down_volume"]).cast(pa.string())
        if "settle" in self.match.column_name(fields["close"]).lower():
            return values | _without_zeros(values)
        return values

    def _real_records(self, table: pa.Table) -> pa.Table:
        table = self.facts.skipped.drop(table, self._absent(table), "bars with no prices")
        if self.match.date:
            _refuse_a_total(table)
        return table

    def _absent(self, bars: pa.Table) -> np.ndarray:
        """Where nothing traded, vendors write a bar with no prices, or with nothing but zeros."""

        def nonzero(name: str) -> np.ndarray:
            return as_mask(pc.not_equal(bars[name].cast(pa.float64()), 0))

        if nonzero("close").all():
            return np.zeros(len(bars), bool)
        prices = self.match.kind.spec.files.prices
        priced = [bars[name].is_valid().to_numpy() for name in prices]
        figures = [nonzero(name) for name in (*prices, "volume", "trade_count") if name in bars.column_names]
        return ~(np.logical_or.reduce(priced) & (np.logical_or.reduce(figures) | self.request.zero_bars))

    def _shows_close(self, wall: np.ndarray) -> bool:
        """By its vendor's habit or, where the vendor is unknown, by how its sessions begin and end."""
        step, habit = self.facts.step, self.match.defaults.stamp
        daily = step >= DAY if step else self.times.at_midnight
        if self.rows.options.stamp or (daily and self.facts.naive):
            return False
        name = self.match.column_name(self.match.time_columns[-1]).lower()
        if habit or daily or self.times.dates_only or re.search("open|start|begin", name):
            return habit == "close"
        self.facts.stamp_unknown = True
        if not (step and spacing.sessions_end_on_stamps(wall, step)):
            return False
        why = "its sessions run from one bar after the open to the close itself"
        if not self.rows.may_guess("stamp", why):
            problem = f"{why}. If its times are when bars end, set"
            raise ParseError(Advice(problem, "stamp", "close", '; if not, "open".'))
        return True

    def _settle_step(self, apart: np.ndarray, stated: int | None) -> None:
        dates_only, expected = self.times.dates_only, self.request.step
        own = stated or spacing.likely_step(apart) or (DAY if dates_only else None)
        self.facts.step = self.facts.step or own
        if not own or not expected or own == expected:
            return
        if stated or spacing.contradicts(apart, expected) or (dates_only and expected < DAY):
            raise ParseError(
                spacing.too_long_bars(own)
                or f"its bars are {spacing.timeframe_name(own)} apart, but the timeframe is "
                f"{spacing.timeframe_name(expected)}. Correct timeframe, or leave this file out of path."
            )

    def _stated_step(self, block: pa.Table) -> int | None:
        """The length of a bar, where the layout's closing times give it and most of them agree."""
        fields = self.match.fields
        if not self.match.layout.states_step or not fields.keys() >= {"time", "close_time"}:
            return None
        try:
            opens, closes = (
                self.times.timestamps(cells(block[:100], fields[n]), self.times.time_format).wall
                for n in ("time", "close_time")
            )
        except CellError:  # the column is not stored, so it is no reason to refuse the file
            return None
        lengths, counts = np.unique(-((opens - closes) // SECOND) * SECOND, return_counts=True)
        length = int(lengths[counts.argmax()])
        # A bar that a halt cut short has no round length.
        whole = length > 0 and (DAY % length == 0 or length % DAY == 0)
        return length if whole and counts.max() * 2 > len(opens) else None


def _refuse_a_total(bars: pa.Table) -> None:
    """Where the date is in the file's name, a total has as much of a time as any record."""
    if len(bars) > 2 and "symbol" in bars.column_names and TOTAL.fullmatch(bars["symbol"][-1].as_py()):
        *others, last = bars["close"].cast(pa.float64()).fill_null(0).to_pylist()
        if last > max(others):
            way_out = "Move it among them, or delete it."
            problem = f"it could be a record, or the total of those above it. {way_out}"
            raise ParseError(problem, line=bars[LINE][-1].as_py())


def _without_zeros(bars: Mapping[str, Any]) -> dict[str, Any]:
    """Beside a settlement, exchanges write zero for no open. On a day with no trade, a range is of quotes."""
    open_, high, low, close = (floats(bars[name]) for name in ("open", "high", "low", "close"))
    no_volume = floats(bars["volume"]) == 0 if "volume" in bars else False
    untraded = (open_ == 0) & (close != 0) & (no_volume | (high == 0) & (low == 0))
    absent = {"open": untraded | (open_ == 0) & (low > 0), "high": untraded, "low": untraded}
    return {name: pc.if_else(mask, None, bars[name]) for name, mask in absent.items()}
