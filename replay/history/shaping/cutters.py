"""Where one bar ends and the next begins: by the clock, by the calendar's weeks or months, or by size."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from replay.history.shaping.bar_rules import BarRule
from resources.calendars.calendar import Calendar, Ints
from resources.records.bar_times import bar_bounds, on_the_bell, period_days, stretches_of, trading_times
from resources.records.bars import running_total
from resources.records.trading_days import integers
from resources.settings.model import Feed


class Places(NamedTuple):
    """For each record, the bar that it is a part of. A bar has its first part's open, and its last's rest."""

    number: Ints  # rises from each of a symbol's bars to the next
    open_time: Ints
    close_time: Ints
    reaches: Ints  # where the part itself ends


@dataclass
class Cutter(ABC):
    """It is given each table once, in order of time."""

    feed: Feed
    calendar: Calendar
    rule: BarRule
    regular: bool

    @abstractmethod
    def places(self, records: pa.Table) -> Places: ...

    @abstractmethod
    def are_done(self, bars: pa.Table, records: pa.Table) -> np.ndarray:
        """Which bars no record after these can be a part of."""

    def begins(self, bars: pa.Table) -> Ints:
        """From when each bar depends on the records."""
        return integers(bars["open_time"])

    def in_order(self, bars: pa.Table) -> pa.Table:
        """They come by number and symbol."""
        return bars

    def _day_ends(self, days: Ints) -> Ints:
        at_the_close = self.regular or self.feed.daily
        return self.calendar.day_closes(days) if at_the_close else self.calendar.day_starts(days + 1)


class ByTime(Cutter):
    def places(self, records: pa.Table) -> Places:
        times = reaches = trading_times(self.feed, self.calendar, records)
        opens, closes = bar_bounds(self.calendar, self.rule.step, times, regular=self.regular)
        if self.feed.daily:
            closes = reaches = integers(records["close_time"])
        elif self.feed.on_grid:  # the last bar of a session is cut short by the bell
            reaches = np.minimum(integers(records["close_time"]), stretches_of(self.calendar, times).ends)
        return Places(opens, opens, closes, reaches)

    def are_done(self, bars: pa.Table, records: pa.Table) -> np.ndarray:
        newest = integers(records[self.feed.kind.time_field][-1:])
        newest = newest - on_the_bell(self.calendar, newest)
        [still_open], _ = bar_bounds(self.calendar, self.rule.step, newest, regular=self.regular)
        return integers(bars["open_time"]) < still_open


class ByPeriod(Cutter):
    """Its records are daily bars. A week or a month closes with its last trading day."""

    def places(self, records: pa.Table) -> Places:
        days, sessions = integers(records["trading_day"]), self.calendar.session_days
        firsts, ends = self._periods(days)
        last_days = np.maximum(np.append(sessions, days.min())[sessions.searchsorted(ends) - 1], days)
        closes, reaches = self._day_ends(last_days), integers(records["close_time"])
        if self.feed.daily:  # a source may cut its days later than the calendar does
            closes = np.maximum(closes, reaches)
        reaches = np.where(records["reason"].fill_null("").to_numpy() == "unfinished", 0, reaches)
        return Places(firsts, self.calendar.day_starts(firsts), closes, reaches)

    def are_done(self, bars: pa.Table, records: pa.Table) -> np.ndarray:
        [still_open], _ = self._periods(integers(records["trading_day"][-1:]))
        return integers(bars["number"]) < still_open

    def begins(self, bars: pa.Table) -> Ints:
        return self.calendar.whole_sessions.next_open(integers(bars["open_time"]))

    def _periods(self, days: Ints) -> tuple[Ints, Ints]:
        assert self.rule.period
        return period_days(self.calendar, self.rule.period, days)


@dataclass
class _Count:
    """Of a symbol's bar that is still forming."""

    number: int = 0
    day: int | None = None
    filled: Fraction = Fraction(0)


@dataclass
class BySize(Cutter):
    """A bar closes on the trade that brings it to the size, or else with its trading day."""

    _counts: dict[str, _Count] = field(default_factory=lambda: defaultdict(_Count))

    def places(self, records: pa.Table) -> Places:
        times, days = integers(records[self.feed.kind.time_field]), integers(records["trading_day"])
        symbols = records["symbol"].combine_chunks().dictionary_encode()
        codes, names = integers(symbols.indices), symbols.dictionary.to_pylist()
        order = np.argsort(codes, kind="stable")
        totals, scale = running_total(records, str(self.rule.by), order)
        changes = np.flatnonzero(np.diff(codes[order]) | np.diff(days[order])) + 1
        numbers, closes = np.empty_like(times), self._day_ends(days)
        for start, end in zip([0, *changes], [*changes, len(order)], strict=True):
            rows = order[start:end]
            count = self._counts[names[codes[rows[0]]]]
            if count.day != days[rows[0]]:
                count.number, count.day, count.filled = count.number + 1, int(days[rows[0]]), Fraction(0)
            lasts = self._closing_rows(count, totals[start + 1 : end + 1] - totals[start], 10**scale)
            numbers[rows] = count.number + lasts.searchsorted(np.arange(len(rows)))
            closes[rows[lasts]] = times[rows[lasts]]
            count.number += len(lasts)
        return Places(numbers, times, closes, times)

    def _closing_rows(self, count: _Count, totals: np.ndarray, unit: int) -> Ints:
        """What a trade has over the size stays in its bar, so each close follows from the one before."""
        size, whole = Fraction(self.rule.size), int(totals[-1])
        first, step = (min(ceil(amount * unit), whole + 1) for amount in (size - count.filled, size))
        following = totals.searchsorted(totals + step).tolist()
        at = int(totals.searchsorted(first))
        lasts = []
        while at < len(following):
            lasts.append(at)
            at = following[at]
        if lasts:
            count.filled = -Fraction(int(totals[lasts[-1]]), unit)
        count.filled += Fraction(whole, unit)
        return np.array(lasts, np.int64)

    def are_done(self, bars: pa.Table, records: pa.Table) -> np.ndarray:
        return integers(bars["close_time"]) <= records[self.feed.kind.time_field][-1].value

    def begins(self, bars: pa.Table) -> Ints:
        return self.calendar.day_starts(integers(bars["trading_day"]))

    def in_order(self, bars: pa.Table) -> pa.Table:
        """As they close. By their opens, all would have to wait for the slowest symbol's."""
        return bars.sort_by([(name, "ascending") for name in ("close_time", "symbol", "number")])
