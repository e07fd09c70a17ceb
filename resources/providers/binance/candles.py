"""Binance's bars. Each comes from the first of these that has it: monthly file, daily file, REST.

The order never depends on the range asked for, so loading again cannot flip a bar between two versions.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa

from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.providers.base import Answer
from resources.providers.binance.archive import month_of
from resources.providers.binance.fetch import Fetch
from resources.providers.binance.rest import PAGE, unserved
from resources.providers.http.errors import RejectedError
from resources.providers.http.paging import bar_pages
from resources.providers.http.provider import CLOSE_MARGIN, day_of, each_period
from resources.providers.tables import inside, joined, runs, times, within


class BinanceCandles(Fetch):
    def answers(self, span: Span) -> Iterator[Answer]:
        closed = (self.now() - CLOSE_MARGIN) // self.feed.step * self.feed.step
        return each_period(Span(span.start, min(span.end, closed)), month_of, self._month)

    def _month(self, span: Span) -> Iterator[Answer]:
        # A month of one-second bars is too much to hold, or to download for one day's repair.
        by_month = self.feed.step >= MINUTE
        bars, source = self._from_archive(month_of(span.start), span) if by_month else _NOTHING
        if not self._holes(bars, span):
            yield Answer(span, [bars], source, complete=True)
        else:
            yield from each_period(span, day_of, lambda day: [self._day(day, within(bars, day), source)])

    def _day(self, span: Span, bars: pa.Table, source: str) -> Answer:
        sources, unanswered = [source] if bars.num_rows else [], ()
        if holes := self._holes(bars, span):
            daily, source = self._from_archive(day_of(span.start), span)
            bars = self._filled(bars, holes, daily)
            sources.append(source)
        if holes := self._holes(bars, span):
            try:
                recent, closed = self._from_rest(Span(holes[0].start, holes[-1].end))
            except RejectedError as error:
                if not unserved(error):
                    raise
                unanswered = holes
            else:
                span = Span(span.start, min(span.end, max(closed, span.start)))
                bars = within(self._filled(bars, holes, recent), span)
                sources.append(self.rest.source(Kind.CANDLES))
        source = "; ".join(filter(None, sources))
        return Answer(span, [bars], source, complete=bars.num_rows > 0, lacking=unanswered)

    def traded(self, span: Span) -> np.ndarray:
        """When the bars that have volume open, within one UTC day."""
        bars = joined(Kind.CANDLES, cast(list[pa.Table], self._day(span, *_NOTHING).records))
        return times(bars)[bars["volume"].cast(pa.float64()).to_numpy() > 0]

    def _holes(self, bars: pa.Table, span: Span) -> Spans:
        """The slots in which no bar opens."""
        step = self.feed.step
        held = union(Span(first * step, end * step) for first, end in runs(times(bars) // step))
        return clip(subtract([Span(-(-span.start // step) * step, span.end)], held), span)

    @staticmethod
    def _filled(bars: pa.Table, holes: Spans, more: pa.Table) -> pa.Table:
        return joined(Kind.CANDLES, [bars, more.filter(inside(times(more), holes))]).sort_by("open_time")

    def _from_archive(self, period: Span, span: Span) -> tuple[pa.Table, str]:
        if period.end > self.now():
            return _NOTHING
        tables, source = self.archive.get(self.symbol, period, self.folder)
        return within(joined(Kind.CANDLES, tables), span), source

    @cached_property
    def _clock_offset(self) -> int:
        """How far Binance's clock is behind ours."""
        theirs = self.rest.server_time()
        return 0 if theirs is None else max(self.now() - theirs, 0)

    def _from_rest(self, span: Span) -> tuple[pa.Table, int]:
        """The bars, and the time from which Binance's own clock says that they are still forming."""
        step, offset = self.feed.step, self._clock_offset
        before = self.now() - offset

        def ask(since: int, limit: int) -> pa.Table:
            return self.rest.klines(self.symbol, self.feed.timeframe or "", limit, Span(since, span.end))

        bars = joined(Kind.CANDLES, bar_pages(ask, span, step, PAGE, oldest_first=True))
        # A server that has bars from after its own time has a clock that says nothing.
        trusted = not bars.num_rows or times(bars)[-1] <= self.now() - offset + MINUTE
        return bars, (before - CLOSE_MARGIN) // step * step if trusted and bars.num_rows else self.now()


_NOTHING = joined(Kind.CANDLES, []), ""
