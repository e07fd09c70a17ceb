"""Binance's bars. Each comes from the first of these that has it: monthly file, daily file, REST.

Where time is loaded again, the daily file and REST together outvote the monthly file.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pyarrow as pa

from resources.core.intervals import Span, Spans, hull
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.providers.base import Answer
from resources.providers.binance.archive import month_of
from resources.providers.binance.fetch import Archived, Fetch
from resources.providers.binance.rest import PAGE, unserved
from resources.providers.http.errors import RejectedError
from resources.providers.http.paging import bar_pages
from resources.providers.http.provider import CLOSE_MARGIN, day_of, each_period
from resources.providers.tables import empty_slots, inside, joined, times, within

_COMPARED = ("open", "high", "low", "close", "volume")


class BinanceCandles(Fetch):
    def answers(self, span: Span) -> Iterator[Answer]:
        closed = (self.now() - CLOSE_MARGIN) // self.feed.step * self.feed.step
        return each_period(Span(span.start, min(span.end, closed)), month_of, self._month)

    def _month(self, span: Span) -> Iterator[Answer]:
        # A month of one-second bars is too much to hold, or to download for one day's repair.
        month = self.file(month_of(span.start) if self.feed.step >= MINUTE else None)
        if self.again or self._holes(bars := within(month.records, span), span):
            yield from each_period(span, day_of, lambda day: [self._day(day, month)])
        else:
            yield Answer(span, [bars], month.source, complete=True)

    def _day(self, span: Span, month: Archived) -> Answer:
        bars, damage = within(month.records, span), month.damage
        sources, unanswered = [month.source] if bars.num_rows else [], ()
        if self.again or self._holes(bars, span):
            daily = self.file(day_of(span.start))
            bars = self._without_outvoted(bars, daily.records)
            bars, damage = self._filled(bars, self._holes(bars, span), daily.records), daily.damage or damage
            sources.append(daily.source)
        if holes := self._holes(bars, span):
            if answer := self._from_rest(hull(holes)):
                span = Span(span.start, min(span.end, max(answer[1], span.start)))
                bars = within(self._filled(bars, holes, answer[0]), span)
                sources.append(self.rest.source(Kind.CANDLES))
            else:
                unanswered = holes
        if damage and not bars.num_rows:
            raise damage
        source = "; ".join(filter(None, sources))
        return Answer(span, [bars], source, complete=bars.num_rows > 0, lacking=unanswered)

    def traded(self, span: Span) -> np.ndarray:
        """When the bars that have volume open, within one UTC day."""
        bars = joined(Kind.CANDLES, cast(list[pa.Table], self._day(span, self.file(None)).records))
        return times(bars)[bars["volume"].cast(pa.float64()).to_numpy() > 0]

    def _holes(self, bars: pa.Table, span: Span) -> Spans:
        return empty_slots(times(bars), self.feed.step, span)

    @staticmethod
    def _filled(bars: pa.Table, holes: Spans, more: pa.Table) -> pa.Table:
        return joined(Kind.CANDLES, [bars, more.filter(inside(times(more), holes))]).sort_by("open_time")

    def _without_outvoted(self, monthly: pa.Table, daily: pa.Table) -> pa.Table:
        if not len(differing := _times_where(monthly, daily, equal=False)):
            return monthly
        answer = self._from_rest(Span(int(differing[0]), int(differing[-1]) + self.feed.step))
        outvoted = np.intersect1d(differing, _times_where(daily, answer[0], equal=True) if answer else [])
        return monthly.filter(~np.isin(times(monthly), outvoted))

    def _from_rest(self, span: Span) -> tuple[pa.Table, int] | None:
        """The bars, and the time from which Binance's own clock says that they are still forming."""
        step, offset = self.feed.step, self.rest.clock_offset
        before = self.now() - offset

        def ask(since: int, limit: int) -> pa.Table:
            needed = min(limit, (span.end - since) // step + 2)  # a smaller page weighs less
            return self.rest.klines(self.feed, self.symbol, needed, Span(since, span.end))

        try:
            bars = joined(Kind.CANDLES, bar_pages(ask, span, step, PAGE, oldest_first=True))
        except RejectedError as error:
            if not unserved(error):
                raise
            return None
        # A server that has bars from after its own time has a clock that says nothing.
        trusted = not bars.num_rows or times(bars)[-1] <= self.now() - offset + MINUTE
        return bars, (before - CLOSE_MARGIN) // step * step if trusted and bars.num_rows else self.now()


def _times_where(one: pa.Table, other: pa.Table, *, equal: bool) -> np.ndarray:
    """Those at which both have a bar, and the two are equal, or else differ."""
    shared, ours, theirs = np.intersect1d(times(one), times(other), return_indices=True)
    same = [
        one[name].cast(pa.float64()).to_numpy()[ours] == other[name].cast(pa.float64()).to_numpy()[theirs]
        for name in _COMPARED
    ]
    return shared[np.logical_and.reduce(same) == equal]
