"""History through ccxt. An empty reply proves nothing alone, so silence is vouched for only beside data."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import ccxt
import pyarrow as pa

from resources.errors import ProviderError, suggestion
from resources.intervals import Span
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.binance_rest import TOO_OLD, USDM_REACH
from resources.providers.ccxt_client import CcxtClient
from resources.providers.ccxt_exchange import BINANCE
from resources.providers.http_errors import Refused
from resources.providers.network import CLOSE_MARGIN, each_part, utc_days
from resources.providers.paging import TRADE_WINDOW, TradeEndpoint, bar_pages, trade_pages
from resources.providers.tables import Spool, answers_by_page, from_columns, joined, times, trade_ids, within
from resources.records import Side
from resources.settings.model import Feed
from resources.times import DAY, FOREVER, MILLISECOND, MINUTE, SECOND, format_time, parse_duration

# Exchanges that keep only so many of their newest bars.
_BARS_KEPT = {"kraken": 720, "hyperliquid": 5000, "gate": 10_000}
# Exchanges whose history is long, so that silence earlier on a bar's own day is not taken for its edge.
_LONG_HISTORY = {"coinbase", "coinbaseexchange", "kucoin", "bitfinex", "okx", "bybit"}
# Exchanges for which ccxt sends no start time, so that only the newest trades come back.
_NO_OLD_TRADES = {"coinbaseexchange", "okx", "bybit"}
_TRADES_PAGE, _LEAST_FULL_PAGE = 1000, 20


class Ccxt:
    def __init__(self, feed: Feed, context: ProviderContext) -> None:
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

    def instrument(self, symbol: str) -> Instrument:
        market = self._market(symbol)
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
        return Instrument(known, self._listed_from(market["symbol"], listed), expiry)

    def _listed_from(self, symbol: str, claimed: int | None) -> int | None:
        """Exchanges have bars from before the dates that they give, so a date is checked against the bars."""
        step = self._feed.step or MINUTE
        try:
            if self._id in BINANCE:  # it gives its oldest bar, wherever that is
                return min(
                    [*times(self._bars(symbol, 0, 1)).tolist(), *filter(None, [claimed])], default=None
                )
            if not claimed or not self._exchange.has.get("fetchOHLCV"):
                return None
            earlier = within(self._bars(symbol, claimed - 50 * step, 50), Span(0, claimed - step))
        except Refused as error:
            if error.status not in (400, 404):
                raise
            return None
        return None if earlier.num_rows else claimed

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        symbol = self._market(symbol)["symbol"]
        needed = "fetchOHLCV" if self._feed.kind is Kind.CANDLES else "fetchTrades"
        if not self._exchange.has.get(needed) or (needed == "fetchTrades" and self._id in _NO_OLD_TRADES):
            raise ProviderError(
                f"ccxt cannot ask {self._id} for past {self._feed.kind}. Use tardis or files.", lasting=True
            )
        if self._feed.kind is Kind.CANDLES:
            yield from self._candles(symbol, span)
        else:
            yield from each_part(utc_days(span), lambda day: self._served_trades(symbol, day, folder))

    def _timeframe(self) -> str:
        offered = [name for name in self._exchange.timeframes or () if name[-1] in "smhd"]
        for name in offered:
            if parse_duration(name) == (self._feed.step or MINUTE):
                return name
        raise ProviderError(
            f"{self._id} has no {self._feed.timeframe} bars. Set timeframe to one of {', '.join(offered)}.",
            lasting=True,
        )

    def _bars(self, symbol: str, since: int, limit: int) -> pa.Table:
        def read() -> pa.Table:
            rows = self._exchange.fetch_ohlcv(symbol, self._timeframe(), -(-since // MILLISECOND), limit)
            names = ("open", "high", "low", "close", "volume")
            columns = {name: _texts([row[at] for row in rows]) for at, name in enumerate(names, 1)}
            return from_columns(
                Kind.CANDLES, open_time=[int(row[0]) * MILLISECOND for row in rows], **columns
            )

        return self._client.call(read)

    def _candles(self, symbol: str, span: Span) -> Iterator[Answer]:
        step, source = self._feed.step, f"ccxt {self._id} fetch_ohlcv"
        limit = (((self._exchange.features or {}).get("spot") or {}).get("fetchOHLCV") or {}).get(
            "limit"
        ) or 500
        span = Span(span.start, min(span.end, (self._now() - CLOSE_MARGIN) // step * step))
        if (edge := min(self._oldest_kept(symbol, span, limit), span.end)) > span.start:
            yield Answer(Span(span.start, edge), source=source, absent="beyond_history")
            span = Span(edge, span.end)
        pages = bar_pages(lambda since, most: self._bars(symbol, since, most), span, step, limit)
        if (first_page := next(pages, None)) is None:
            return
        first = newest = int(times(first_page)[0])
        # Its history may begin at that first bar, unless it is known where it does.
        begins = first // DAY * DAY if self._id in _LONG_HISTORY else first
        edge_known = self._id in BINANCE | _BARS_KEPT.keys()
        if begins >= span.start + step and not edge_known and not self._has_bar_before(symbol, span, limit):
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

    def _has_bar_before(self, symbol: str, span: Span, limit: int) -> bool:
        """It looks back a day, since coverage ends with the day of the last bar, or ten pages at most."""
        page = limit * self._feed.step
        starts = range(span.start - page, span.start - page - DAY, -page)[:10]
        return any(within(self._bars(symbol, since, limit), Span(0, span.start)).num_rows for since in starts)

    def _oldest_kept(self, symbol: str, span: Span, limit: int) -> int:
        """Where the exchange's history begins, if it is known to keep only its newest bars."""
        if (kept := _BARS_KEPT.get(self._id)) is None or span.empty:
            return span.start
        step = self._feed.step
        horizon = (self._now() // step - kept + 2) * step
        try:
            page = self._bars(symbol, span.start, limit)
        except Refused as error:
            if (self._id, error.status) != ("gate", 400) or span.start >= horizon:
                raise
            return horizon
        if not page.num_rows:
            return horizon
        first = int(times(page)[0])
        return first if page.num_rows >= kept - 1 else min(first, horizon)

    def _served_trades(self, symbol: str, span: Span, folder: Path) -> Iterator[Answer]:
        try:
            yield self._trades(symbol, span, folder)
        except Refused as error:
            edge = self._now() - USDM_REACH + 10 * MINUTE  # it moves on while the pages are read
            if self._id not in BINANCE or error.code != TOO_OLD or span.start >= edge:
                raise
            yield Answer(Span(span.start, min(edge, span.end)), absent="beyond_history")
            if edge < span.end:
                yield self._trades(symbol, Span(edge, span.end), folder)

    def _trades(self, symbol: str, span: Span, folder: Path) -> Answer:
        endpoint = TradeEndpoint(
            by_time=lambda window: self._trades_by_time(symbol, window),
            after=lambda page: self._trades_after(symbol, page),
            newest=lambda: None if self._id == "kraken" else self._trade_page(symbol, None, {}),
            limit=_TRADES_PAGE,
            dense_ids=self._id in BINANCE,
        )
        spool, oldest, newest = Spool(folder), FOREVER, 0
        for page in trade_pages(endpoint, span):
            spool.add(within(page, span))
            oldest, newest = min(oldest, int(times(page)[0])), int(times(page)[-1])
        # Others may take no notice of the start time, so that a page is only their newest trades.
        honours_start = self._id in BINANCE | {"kraken"}
        if not honours_start and span.start < oldest < span.end:
            self._refuse_if_start_is_ignored(symbol, span, oldest)
        complete = honours_start and newest >= span.end
        return Answer(span, spool.take(span.start), f"ccxt {self._id} fetch_trades", complete)

    def _refuse_if_start_is_ignored(self, symbol: str, span: Span, oldest: int) -> None:
        """A day made of whichever trades were newest at the time would pass for a whole one."""
        latest = self._trade_page(symbol, None, {})
        if latest.num_rows < _LEAST_FULL_PAGE or times(latest)[0] < oldest:
            return
        earlier = self._trades_by_time(symbol, Span(span.start - DAY, span.start - DAY + TRADE_WINDOW))
        if earlier.num_rows and times(earlier)[0] >= times(latest)[0]:
            raise ProviderError(
                f"{self._id} gives only its newest trades, from {format_time(oldest)} on, whatever start "
                "it is sent. Use tardis or files for its past trades.",
                lasting=True,
            )

    def _trades_by_time(self, symbol: str, window: Span) -> pa.Table:
        def ask(until: int | None) -> pa.Table:
            params = {} if until is None else {"until": until // MILLISECOND}
            return self._trade_page(symbol, window.start // MILLISECOND, params)

        if self._id != "coinbase":  # ccxt would ask Binance for a whole hour, and USD-M takes only less
            return ask(window.start + TRADE_WINDOW if self._id in BINANCE else None)
        # Coinbase may cut a page at its older end, so it is asked again up to each page's first second.
        end = window.end + SECOND
        page, later = ask(end), []
        while page.num_rows and (cut := (int(times(page)[0]) // SECOND + 1) * SECOND) < end:
            later.insert(0, within(page, Span(cut, FOREVER)))
            page, end = within(ask(cut), Span(0, cut)), cut
        return joined(Kind.TRADES, [page, *later])

    def _trades_after(self, symbol: str, page: pa.Table) -> pa.Table | None:
        if self._id in BINANCE:
            try:
                return self._trade_page(symbol, None, {"fromId": int(trade_ids(page).max()) + 1})
            except Refused as error:
                if error.status != 400:
                    raise
        if self._id == "kraken" and (cursor := self._client.last_reply["result"].get("last")):
            return self._trade_page(symbol, None, {"since": str(cursor)})
        return None

    def _trade_page(self, symbol: str, since: int | None, params: dict[str, Any]) -> pa.Table:
        def read() -> pa.Table:
            rows = self._exchange.fetch_trades(symbol, since, _TRADES_PAGE, params)
            # ccxt sorts ids as text, which puts 10 before 9.
            rows.sort(key=lambda row: (row["timestamp"], len(row["id"] or ""), row["id"] or ""))
            return from_columns(
                Kind.TRADES,
                executed_at=[int(row["timestamp"]) * MILLISECOND for row in rows],
                price=_texts([row["price"] for row in rows]),
                size=_texts([row["amount"] for row in rows]),
                side=_texts([row["side"] if row["side"] in set(Side) else None for row in rows]),
                trade_id=_texts([row["id"] for row in rows]),
                void=[self._id in BINANCE and str(row["info"].get("f")) == "-1" for row in rows],
            )

        return self._client.call(read)


def _texts(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _decimal(number: float | str | None) -> str | None:
    return None if number is None else f"{Decimal(str(number)).normalize():f}"
