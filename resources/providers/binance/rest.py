"""Binance's REST endpoints, each as one call that gives records."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from resources.core.intervals import Span
from resources.core.times import DAY, MICROSECOND, MILLISECOND
from resources.kinds import Kind
from resources.kinds.trades import Side
from resources.providers.binance.options import BinanceFeed
from resources.providers.http.budget import share_of_minute
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.errors import RejectedError, tolerating
from resources.providers.http.paging import TradeEndpoint
from resources.providers.tables import from_columns, joined, trade_ids
from resources.records.tables import pc

T = TypeVar("T")

PAGE = 1000
_LIMITS = {"spot": 6000, "usdm": 2400}
_WEIGHTS = {
    "spot": {"time": 1, "exchangeInfo": 20, "klines": 2, "aggTrades": 4, "historicalTrades": 25},
    "usdm": {"time": 1, "exchangeInfo": 1, "klines": 5, "aggTrades": 20},
}
_RAW_FIELDS = ("id", "time", "price", "qty", "isBuyerMaker")
_AGGREGATE_FIELDS = ("a", "T", "p", "q", "m")
_UNKNOWN_SYMBOL, _BAD_CHARACTERS, _TOO_OLD = "-1121", "-1100", "-4166"
USDM_REACH = 2 * DAY  # older trades are _TOO_OLD


def policy(market: str) -> HttpPolicy:
    def pause(headers: Mapping[str, str]) -> float | None:
        """The count includes other programs at this address, which the budget knows nothing of."""
        used = headers.get("x-mbx-used-weight-1m", "")
        return 61 - time.time() % 60 if used.isdecimal() and int(used) > 0.97 * _LIMITS[market] else None

    # Spot's archive has microseconds; without the header the same trade would have two times.
    return HttpPolicy({"X-MBX-TIME-UNIT": "MICROSECOND"} if market == "spot" else {}, observe=pause)


def unserved(error: RejectedError) -> bool:
    """REST has nothing to say on the range. That is no evidence, and the archive may have it."""
    return error.status == 404 or error.code in (_TOO_OLD, _UNKNOWN_SYMBOL)


class Rest:
    def __init__(self, http: Http, feed: BinanceFeed) -> None:
        self._http, self._market, self._raw = http, feed.market or "spot", feed.trades == "raw"
        if self._market == "usdm":
            self._root = "https://fapi.binance.com/fapi/v1"
        elif self._raw:
            self._root = "https://api.binance.com/api/v3"
        else:  # the host meant for public data, which lacks historicalTrades
            self._root = "https://data-api.binance.vision/api/v3"
        self._trades_path = "historicalTrades" if self._raw else "aggTrades"
        self._trades = partial(_trades, fields=_RAW_FIELDS if self._raw else _AGGREGATE_FIELDS)

    def source(self, kind: Kind) -> str:
        return self._http.located(f"{self._root}/{'klines' if kind is Kind.CANDLES else self._trades_path}")

    def _get(self, path: str, read: Callable[[Any], T], **params: Any) -> T:
        cost = share_of_minute(_WEIGHTS[self._market][path], _LIMITS[self._market])
        return self._http.json(f"{self._root}/{path}", read, params, cost=cost)

    def server_time(self) -> int | None:
        with tolerating(400, 404):
            return self._get("time", lambda body: int(nanoseconds([body["serverTime"]])[0]))

    def symbols(self, only: str | None = None) -> dict[str, dict[str, Any]]:
        """The market's instruments by symbol: all of them, or at least `only` if it is one."""
        params = {"symbol": only} if only and self._market == "spot" else {}
        try:
            return self._get("exchangeInfo", _by_symbol, **params)
        except RejectedError as error:
            if error.status != 404 and error.code not in (_UNKNOWN_SYMBOL, _BAD_CHARACTERS):
                raise
            return {}

    def klines(self, symbol: str, timeframe: str, limit: int, span: Span | None = None) -> pa.Table:
        """The oldest bars that open in `span`, or with no span the newest."""
        bounds = {}
        if span:
            bounds = {"startTime": -(-span.start // MILLISECOND), "endTime": (span.end - 1) // MILLISECOND}
            if bounds["startTime"] > bounds["endTime"]:
                return joined(Kind.CANDLES, [])
        return self._get("klines", _candles, symbol=symbol, interval=timeframe, limit=limit, **bounds)

    def trades_from_id(self, symbol: str, first: int | None, limit: int = PAGE) -> pa.Table:
        """With no id, the newest."""
        start = {} if first is None else {"fromId": first}
        try:
            return self._get(self._trades_path, self._trades, symbol=symbol, limit=limit, **start)
        except RejectedError as error:
            if error.status != 400 or unserved(error):
                raise
            return joined(Kind.TRADES, [])  # an id that it will not take; asking by time remains

    def trades_by_time(self, symbol: str, window: Span) -> pa.Table:
        # The end is inclusive, but one millisecond less would lose that millisecond's microseconds.
        bounds = {"startTime": window.start // MILLISECOND, "endTime": -(-window.end // MILLISECOND)}
        query = {"symbol": symbol, "limit": PAGE, **bounds}
        if not self._raw:
            return self._get("aggTrades", self._trades, **query)
        # Raw trades cannot be asked for by time, but an aggregate names its first one.
        firsts = self._get("aggTrades", lambda rows: [int(row["f"]) for row in _list(rows)], **query)
        first = min((number for number in firsts if number >= 0), default=None)
        return joined(Kind.TRADES, []) if first is None else self.trades_from_id(symbol, first)

    def trade_endpoint(self, symbol: str) -> TradeEndpoint:
        return TradeEndpoint(
            by_time=lambda window: self.trades_by_time(symbol, window),
            after=lambda page: self.trades_from_id(symbol, int(trade_ids(page).max()) + 1),
            newest=lambda: None if self._raw else self.trades_from_id(symbol, None),
            limit=PAGE,
            dense_ids=True,
        )


def nanoseconds(stamps: Sequence[str] | pa.Array) -> np.ndarray:
    """From milliseconds or microseconds, told apart by size."""
    numbers = pa.array(stamps, pa.string()).cast(pa.int64()).to_numpy()
    return np.where(numbers < 10**14, numbers * MILLISECOND, numbers * MICROSECOND)


def _list(body: Any) -> list[Any]:
    if not isinstance(body, list):
        raise TypeError("not a list")
    return body


def _by_symbol(body: Any) -> dict[str, dict[str, Any]]:
    return {entry["symbol"]: entry for entry in _list(body["symbols"])}


def _candles(body: Any) -> pa.Table:
    rows = pa.array(_list(body), pa.list_(pa.string()))
    places = {"open": 1, "high": 2, "low": 3, "close": 4, "volume": 5}
    places |= {"quote_volume": 7, "trade_count": 8, "taker_buy_volume": 9}
    columns = {name: pc.list_element(rows, place) for name, place in places.items()}
    table = from_columns(Kind.CANDLES, open_time=nanoseconds(pc.list_element(rows, 0)), **columns)
    return table.sort_by("open_time")


def _trades(body: Any, fields: tuple[str, ...]) -> pa.Table:
    number, at, price, size, buyer_is_maker = fields
    texts = [(name, pa.string()) for name in (number, at, price, size, "f")]
    rows = pa.Table.from_pylist(_list(body), pa.schema([*texts, (buyer_is_maker, pa.bool_())]))
    if any(rows[name].null_count for name in (number, at, price, size)):
        raise ValueError("a trade lacks a field")
    table = from_columns(
        Kind.TRADES,
        executed_at=nanoseconds(rows[at].combine_chunks()),
        price=rows[price],
        size=rows[size],
        side=pc.if_else(rows[buyer_is_maker], Side.SELL.value, Side.BUY.value),
        trade_id=rows[number],
        void=pc.fill_null(pc.equal(rows["f"], "-1"), False),  # an invalidated aggregate
    )
    return table.take(np.lexsort((trade_ids(table), table["executed_at"].cast(pa.int64()).to_numpy())))
