"""Yahoo's charts as answers. Nothing in a chart proves it complete, so it speaks only where it has bars."""

from collections.abc import Generator, Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.times import DAY, HOUR, MINUTE, SECOND
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.http.budget import share_of_minute
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.provider import NetworkFeed, Vendor
from resources.providers.shares import action_answers, daily_bars
from resources.providers.tables import from_columns, within
from resources.providers.yahoo.chart import Chart, read_chart
from resources.providers.yahoo.provider import history_begins
from resources.providers.yahoo.transport import Yfinance

_URL = "https://query2.finance.yahoo.com/v8/finance/chart"
_COST = share_of_minute(1, 300)  # it publishes no limit
_MINUTES_AT_ONCE = 7 * DAY
_FINAL_AFTER = HOUR  # the close


class Yahoo(Vendor):
    def __init__(self, feed: NetworkFeed, context: ProviderContext) -> None:
        self.http = Http(context, feed.base_url, HttpPolicy(transport=Yfinance(feed.base_url)))
        self._feed, self._now, self._calendar = feed, context.now, feed_calendar(feed)
        self._unused: dict[str, tuple[int, Chart]] = {}  # the last that was read for an instrument

    def instrument(self, symbol: str) -> Instrument:
        start = self._calendar.instant(self._feed.start) if self._feed.daily else self._now() - 30 * DAY
        chart = self._days_from(symbol, start)
        self._unused = {symbol: (start, chart)}
        return Instrument(
            chart.attributes, self._calendar.instant(chart.first_day) if chart.first_day else None
        )

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        source = self.http.located(self._url(symbol))
        yield from (self._daily if self._feed.daily else self._intraday)(symbol, span, source)

    def _daily(self, symbol: str, span: Span, source: str) -> Iterator[Answer]:
        calendar, (start, chart) = self._calendar, self._unused.pop(symbol, (0, None))
        if chart is None or start > span.start:
            chart = self._days_from(symbol, span.start)
        # The newest day may come twice, and its second row is the fuller.
        wanted = np.append(np.diff(chart.days) != 0, True)[: len(chart.days)]
        wanted &= calendar.day_closes(chart.days) + _FINAL_AFTER <= self._now()
        days, bars = chart.days[wanted], chart.bars.filter(wanted)
        if self._feed.on_grid:
            bars = daily_bars(calendar, days, **dict(zip(bars.column_names, bars.columns, strict=True)))
            yield Answer(span, [within(bars, span)], source)
        elif len(days):
            priced = Span(*calendar.day_starts(days[[0, -1]] + [0, 1]).tolist())
            yield from action_answers(calendar, priced.within(span), chart.actions, source)

    def _intraday(self, symbol: str, span: Span, source: str) -> Iterator[Answer]:
        feed, now = self._feed, self._now()
        if (edge := min(history_begins(feed, now), span.end)) > span.start:
            yield Answer(Span(span.start, edge), source=source, absent="beyond_history")
        span = Span(max(edge, span.start), min(span.end, now))
        width = _MINUTES_AT_ONCE if feed.step == MINUTE else 1000 * DAY
        for start in range(span.start, span.end, width):
            part = Span(start, min(start + width, span.end))
            chart = self._chart(symbol, part, feed.timeframe or "")
            # It adds the latest price as a last row, at its own time or at the close.
            wanted = chart.times < self._calendar.day_closes(self._calendar.day_numbers(chart.times))
            wanted &= chart.times % MINUTE == 0
            if len(wanted) > 1 and chart.days[-1] == chart.days[-2]:
                wanted[-1] &= (chart.times[-1] - chart.times[-2]) % feed.step == 0
            wanted &= chart.times + feed.step <= now - feed.delay
            bars = chart.bars.filter(wanted)
            columns = dict(zip(bars.column_names, bars.columns, strict=True))
            yield Answer(part, [from_columns(Kind.CANDLES, open_time=chart.times[wanted], **columns)], source)

    def _days_from(self, symbol: str, start: int) -> Chart:
        """Up to now, as a range that ends before the listing is an error. Dividends need the day before."""
        return self._chart(symbol, Span(start - 7 * DAY, self._now()), "1d")

    def _chart(self, symbol: str, span: Span, timeframe: str) -> Chart:
        params = {"period1": span.start // SECOND, "period2": -(-span.end // SECOND), "interval": timeframe}
        params |= {"includePrePost": "false", "events": "div,splits,capitalGains"}
        return self.http.json(self._url(symbol), lambda body: read_chart(body, timeframe), params, cost=_COST)

    def _url(self, symbol: str) -> str:
        return f"{_URL}/{quote(symbol.upper(), safe='=')}"
