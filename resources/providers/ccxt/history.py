"""History through ccxt. An empty reply proves nothing alone, so silence is vouched for only beside data."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import ccxt
import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError, suggestion
from resources.core.intervals import Span
from resources.core.times import DAY, MILLISECOND, MINUTE, day_number, parse_duration
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.ccxt.client import CcxtClient, texts
from resources.providers.ccxt.options import BINANCE, CcxtFeed
from resources.providers.ccxt.periodic import periodic_answers
from resources.providers.ccxt.trades import CcxtTrades
from resources.providers.http.errors import RejectedError, tolerating
from resources.providers.http.paging import bar_pages
from resources.providers.http.provider import CLOSE_MARGIN, Vendor
from resources.providers.tables import answers_by_page, from_columns, times
from resources.records.columns import TIME
from resources.records.trading_days import utc_dates

# Exchanges that keep only so many of their newest bars.
_BARS_KEPT = {"kraken": 720, "hyperliquid": 5000, "gate": 10_000}
# Exchanges whose history is long, so that silence earlier on a bar's own day is not taken for its edge.
_LONG_HISTORY = {"coinbase", "coinbaseexchange", "kucoin", "bitfinex", "okx", "bybit"}
# Exchanges for which ccxt sends no start time, so that only the newest trades come back.
_NO_OLD_TRADES = {"coinbaseexchange", "okx", "bybit"}
# How long after its listing date a market may have its first bar.
_OPENS_WITHIN = 7 * DAY
# An inactive market is halted or delisted. After this long with no bar, it is the second.
_DELISTED_AFTER = 7 * DAY
# For each series: ccxt's name for it, and for the ability to give it.
_SERIES = {
    "trades": (None, "fetchOHLCV"),
    "mark": ("mark", "fetchMarkOHLCV"),
    "index": ("index", "fetchIndexOHLCV"),
    "premium": ("premiumIndex", "fetchPremiumIndexOHLCV"),
}
_ABILITIES = {
    Kind.TRADES: "fetchTrades",
    Kind.FUNDING: "fetchFundingRateHistory",
    Kind.OPEN_INTEREST: "fetchOpenInterestHistory",
}


class Ccxt(Vendor):
    def __init__(self, feed: CcxtFeed, context: ProviderContext) -> None:
        self._client = CcxtClient(feed, context)
        self.http, self._exchange, self._id = self._client.http, self._client.exchange, self._client.id
        self._feed, self._now = feed, context.now

    def _market(self, symbol: str) -> dict[str, Any]:
        markets = self._client.markets()
        if market := markets.get(symbol) or markets.get(symbol.upper()):
            return market
        # People often give the exchange's own name for a pair.
        near = [name for name, market in markets.items() if str(market["id"]).upper() == symbol.upper()]
        hint = f" ccxt calls it {near[0]!r}." if near else suggestion(symbol, markets, most=3)
        raise ProviderError(f"{self._id} has no symbol {symbol!r} in ccxt.{hint}", lasting=True)

    def catalog(self) -> dict[str, Instrument]:
        if not (markets := self._client.markets()):
            raise ProviderError(f"{self._id} lists no markets at all. Check base_url.", lasting=True)
        return {symbol: self._described(market) for symbol, market in markets.items() if self._suits(market)}

    def _suits(self, market: dict[str, Any]) -> bool:
        if self._feed.kind is Kind.FUNDING or self._feed.series == "premium":
            return bool(market["swap"])
        return bool(market["contract"]) or (
            self._feed.kind is not Kind.OPEN_INTEREST and self._feed.series == "trades"
        )

    def instrument(self, symbol: str) -> Instrument:
        market = self._market(symbol)
        self._refuse_what_it_lacks(market)
        known, symbol = self._described(market), market["symbol"]
        until = known.listed_until or (self._last_bar(symbol) if market["active"] is False else None)
        return replace(known, listed_from=self._listed_from(symbol, known.listed_from), listed_until=until)

    def _described(self, market: dict[str, Any]) -> Instrument:
        attributes = {
            "status": {True: "active", False: "inactive"}.get(market["active"]),
            "base_asset": market["base"],
            "quote_asset": market["quote"],
            "type": market["type"],
            "contract_size": _decimal(market.get("contractSize")),
        }
        if self._exchange.precisionMode == ccxt.TICK_SIZE:
            attributes["tick_size"] = _decimal(market["precision"].get("price"))
            attributes["lot_size"] = _decimal(market["precision"].get("amount"))
        listed, expiry = (int(market.get(key) or 0) * MILLISECOND or None for key in ("created", "expiry"))
        known = {name: value for name, value in attributes.items() if value}
        return Instrument(known, listed, expiry)

    def _last_bar(self, symbol: str) -> int | None:
        """When it ends, if that is long ago."""
        step = self._feed.step or MINUTE
        with tolerating(400, 404):
            if step in self._timeframes and len(opens := times(self._bars(symbol, None, self._limit, step))):
                return int(opens[-1]) + step if opens[-1] < self._now() - _DELISTED_AFTER else None

    def _listed_from(self, symbol: str, claimed: int | None) -> int | None:
        """A market's `created` may date a relaunch, so it counts only where the bars bear it out."""
        step, start = self._feed.step or MINUTE, (day_number(self._feed.start) - 1) * DAY
        with tolerating(400, 404):
            if self._id in BINANCE:  # it gives its oldest bar, wherever that is
                oldest = times(self._bars(symbol, 0, 1, step)).tolist()
                return min([*oldest, *filter(None, [claimed])], default=None)
            if not claimed or claimed <= start or not {step, DAY} <= self._timeframes.keys():
                return None
            day = self._first_bar(symbol, Span(start, min(claimed + _OPENS_WITHIN, self._now())), DAY)
            if day is None or day + DAY <= claimed:
                return None
            return self._first_bar(symbol, Span(day, claimed), step) or claimed

    def _first_bar(self, symbol: str, span: Span, step: int) -> int | None:
        page = next(self._pages(symbol, span, step), None)
        return int(times(page)[0]) if page is not None and times(page)[0] < span.end else None

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        self._refuse_what_it_lacks(market := self._market(symbol))
        if self._feed.kind is Kind.CANDLES:
            yield from self._candles(market["symbol"], span)
        elif self._feed.kind is Kind.TRADES:
            yield from CcxtTrades(self._client, market["symbol"], folder, self._now).answers(span)
        else:
            yield from periodic_answers(self._client, self._feed, market["symbol"], span, self._now())

    def _refuse_what_it_lacks(self, market: dict[str, Any]) -> None:
        feed = self._feed
        needed = _ABILITIES.get(feed.kind) or _SERIES[feed.series][1]
        what = feed.kind if feed.series == "trades" else f"{feed.series} candles"
        if not self._exchange.has.get(needed) or (needed == "fetchTrades" and self._id in _NO_OLD_TRADES):
            others = "tardis or files" if feed.kind is Kind.TRADES else "files"
            raise ProviderError(f"ccxt cannot ask {self._id} for past {what}. Use {others}.", lasting=True)
        if not self._suits(market):
            raise ProviderError(
                f'{market["symbol"]} has no {what}. ccxt writes a perpetual like "BTC/USDT:USDT".',
                lasting=True,
            )

    @property
    def _timeframes(self) -> dict[int, str]:
        """The exchange's names for them, by length."""
        offered = self._exchange.timeframes if self._exchange.has.get("fetchOHLCV") else None
        named = (name for name in offered or () if re.fullmatch(r"\d+[smhd]", name))
        return {parse_duration(name): name for name in named}

    @property
    def _limit(self) -> int:
        features = ((self._exchange.features or {}).get("spot") or {}).get("fetchOHLCV") or {}
        return features.get("limit") or 500

    def _pages(self, symbol: str, span: Span, step: int) -> Iterator[pa.Table]:
        return bar_pages(lambda since, most: self._bars(symbol, since, most, step), span, step, self._limit)

    def _bars(self, symbol: str, since: int | None, limit: int, step: int) -> pa.Table:
        if (timeframe := self._timeframes.get(step)) is None:
            offered = ", ".join(self._timeframes.values())
            raise ProviderError(
                f"{self._id} has no {self._feed.timeframe} bars. Set timeframe to one of {offered}.",
                lasting=True,
            )

        def read() -> pa.Table:
            price = _SERIES[self._feed.series][0]
            start = None if since is None else -(-since // MILLISECOND)
            rows = self._exchange.fetch_ohlcv(
                symbol, timeframe, start, limit, {"price": price} if price else {}
            )
            names = ("open", "high", "low", "close", "volume")
            columns = {name: texts(row[at] for row in rows) for at, name in enumerate(names, 1)}
            opens = [int(row[0]) * MILLISECOND for row in rows]
            return from_columns(Kind.CANDLES, open_time=opens, **columns)

        return self._client.call(read)

    def _candles(self, symbol: str, span: Span) -> Iterator[Answer]:
        step, source = self._feed.step, f"ccxt {self._id} fetch_ohlcv"
        span = Span(span.start, min(span.end, (self._now() - CLOSE_MARGIN) // step * step))
        if (edge := min(self._oldest_kept(symbol, span), span.end)) > span.start:
            yield Answer(Span(span.start, edge), source=source, absent="beyond_history")
            span = Span(edge, span.end)
        pages = self._pages(symbol, span, step)
        if self._feed.daily and not span.empty:
            pages = map(_dated, self._pages(symbol, Span(span.start - DAY, span.end), step))
        if (first_page := next(pages, None)) is None:
            return
        first = newest = int(times(first_page)[0])
        # Its history may begin at that first bar, unless it is known where it does.
        begins = first // DAY * DAY if self._id in _LONG_HISTORY else first
        edge_known = self._id in BINANCE | _BARS_KEPT.keys()
        if begins >= span.start + step and not edge_known and not self._has_bar_before(symbol, span):
            span = Span(begins, span.end)

        def noted() -> Iterator[pa.Table]:
            nonlocal newest
            for page in chain([first_page], pages):
                newest = int(times(page)[-1])
                yield page

        for answer in answers_by_page(self._feed, noted(), span, source, complete=True):
            # Past the day of the last bar, the exchange may just be late.
            part = Span(answer.span.start, min(answer.span.end, newest // DAY * DAY + DAY))
            if not part.empty:
                yield replace(answer, span=part)

    def _has_bar_before(self, symbol: str, span: Span) -> bool:
        """It looks back a day, since coverage ends with the day of the last bar, or ten pages at most."""
        step, limit = self._feed.step, self._limit
        page = limit * step
        starts = range(span.start - page, span.start - page - DAY, -page)[:10]
        return any((times(self._bars(symbol, since, limit, step)) < span.start).any() for since in starts)

    def _oldest_kept(self, symbol: str, span: Span) -> int:
        """Where the exchange's history begins, if it is known to keep only its newest bars."""
        if (kept := _BARS_KEPT.get(self._id)) is None or span.empty:
            return span.start
        step = self._feed.step
        horizon = (self._now() // step - kept + 2) * step
        try:
            page = self._bars(symbol, span.start, self._limit, step)
        except RejectedError as error:
            if (self._id, error.status) != ("gate", 400) or span.start >= horizon:
                raise
            return horizon
        if not page.num_rows:
            return horizon
        first = int(times(page)[0])
        return first if page.num_rows >= kept - 1 else min(first, horizon)


def _dated(bars: pa.Table) -> pa.Table:
    """A daily bar that belongs to the next date moves to its start, so that it is given with that day."""
    opens = np.maximum(times(bars), utc_dates(times(bars)) * DAY)
    return bars.set_column(0, "open_time", pa.array(opens, TIME))


def _decimal(number: float | str | None) -> str | None:
    return None if number is None else f"{Decimal(str(number)).normalize():f}"
