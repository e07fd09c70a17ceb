"""Binance's REST endpoints, each as one call that gives records."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from resources.core.intervals import Span
from resources.core.times import DAY, HOUR, MICROSECOND, MILLISECOND
from resources.kinds import Kind
from resources.kinds.funding import RateType
from resources.kinds.trades import Side
from resources.providers.binance.options import BinanceFeed
from resources.providers.http.budget import Allowance, share_of_minute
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
    "usdm": {"time": 1, "exchangeInfo": 1, "aggTrades": 20},
}
# These endpoints count requests, over five minutes and apart from the weights.
_FUNDING, _OPEN_INTEREST = Allowance("funding", 500, 5), Allowance("open interest", 1000, 5)
_OPEN_INTEREST_URL = "https://fapi.binance.com/futures/data/openInterestHist"
OPEN_INTEREST_PAGE, OPEN_INTEREST_REACH = 500, 29 * DAY
_USUAL_FUNDING_HOURS = 8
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
    def __init__(self, http: Http, feed: BinanceFeed, now: Callable[[], int]) -> None:
        self._klines_path, self._now = feed.klines, now
        self._http, self._market, self._raw = http, feed.market or "spot", feed.trades == "raw"
        if self._market == "usdm":
            self._root = "https://fapi.binance.com/fapi/v1"
        elif self._raw:
            self._root = "https://api.binance.com/api/v3"
        else:  # the host meant for public data, which lacks historicalTrades
            self._root = "https://data-api.binance.vision/api/v3"
        self.open_interest_shifts: dict[int, int] = {}  # how early its labels were found to be, by day
        self._trades_path = "historicalTrades" if self._raw else "aggTrades"
        self._trades = partial(_trades, fields=_RAW_FIELDS if self._raw else _AGGREGATE_FIELDS)

    def source(self, kind: Kind) -> str:
        paths = {Kind.CANDLES: self._klines_path, Kind.TRADES: self._trades_path, Kind.FUNDING: "fundingRate"}
        return self._http.located(f"{self._root}/{paths[kind]}" if kind in paths else _OPEN_INTEREST_URL)

    @property
    def exchange_info(self) -> str:
        return self._http.located(f"{self._root}/exchangeInfo")

    def _get(self, path: str, read: Callable[[Any], T], **params: Any) -> T:
        weight = _WEIGHTS[self._market].get(path) or _usdm_klines_weight(params["limit"])
        cost = share_of_minute(weight, _LIMITS[self._market])
        return self._http.json(f"{self._root}/{path}", read, params, cost=cost)

    @cached_property
    def clock_offset(self) -> int:
        """How far Binance's clock is behind ours."""
        with tolerating(400, 404):
            theirs = self._get("time", lambda body: int(nanoseconds([body["serverTime"]])[0]))
            return max(self._now() - theirs, 0)
        return 0

    def symbols(self, only: str | None = None) -> dict[str, dict[str, Any]]:
        """The market's instruments by symbol: all of them, or at least `only` if it is one."""
        params = {"symbol": only} if only and self._market == "spot" else {}
        try:
            return self._get("exchangeInfo", _by_symbol, **params)
        except RejectedError as error:
            if error.status != 404 and error.code not in (_UNKNOWN_SYMBOL, _BAD_CHARACTERS):
                raise
            return {}

    def klines(
        self, bars: BinanceFeed, symbol: str, limit: int, span: Span | None = None, before: int | None = None
    ) -> pa.Table:
        """The oldest bars that open in `span`. With no span, the newest of all, or the newest `before`."""
        query: dict[str, Any] = {"pair" if bars.series == "index" else "symbol": symbol}
        if span:
            query |= _bounds(span)
            if query["startTime"] > query["endTime"]:
                return joined(Kind.CANDLES, [])
        elif before:
            query["endTime"] = (before - 1) // MILLISECOND
        return self._get(bars.klines, _candles, interval=bars.timeframe, limit=limit, **query)

    def funding(self, symbol: str, span: Span) -> pa.Table:
        """The oldest page."""
        query = {"symbol": symbol, "limit": PAGE, **_bounds(span)}
        return self._served(Kind.FUNDING, f"{self._root}/fundingRate", _funding, query, _FUNDING)

    def open_interest(self, symbol: str, span: Span) -> pa.Table:
        query = {"symbol": symbol, "period": "5m", "limit": OPEN_INTEREST_PAGE, **_bounds(span)}
        return self._served(Kind.OPEN_INTEREST, _OPEN_INTEREST_URL, _open_interest, query, _OPEN_INTEREST)

    def _served(
        self,
        kind: Kind,
        url: str,
        read: Callable[[Any], pa.Table],
        query: dict[str, Any],
        allowance: Allowance,
    ) -> pa.Table:
        if query["startTime"] <= query["endTime"]:
            try:
                return self._http.json(url, read, query, allowance=allowance).sort_by(kind.time_field)
            except RejectedError as error:
                if not unserved(error):
                    raise
        return joined(kind, [])

    def funding_interval(self, symbol: str) -> int:
        """The one that it is on now, or 0 if that cannot be had."""
        hours = self._funding_hours
        return 0 if hours is None else hours.get(symbol, _USUAL_FUNDING_HOURS) * HOUR

    @cached_property
    def _funding_hours(self) -> dict[str, int] | None:
        def read(body: Any) -> dict[str, int]:
            return {entry["symbol"]: int(entry["fundingIntervalHours"]) for entry in _list(body)}

        with tolerating(400, 404):
            return self._http.json(f"{self._root}/fundingInfo", read, allowance=_FUNDING)

    def depth(self, symbol: str) -> bytes:
        """The reply as it came, with as many levels as there are to be had."""

        def checked(body: bytes) -> bytes:
            int(json.loads(body)["lastUpdateId"])
            return body

        query = {"symbol": symbol, "limit": 5000 if self._market == "spot" else 1000}
        return self._http.parsed(f"{self._root}/depth", checked, "a book", query)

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


def moment_in(entry: dict[str, Any], key: str) -> int | None:
    """A date in a symbol's entry in exchangeInfo."""
    text = str(entry.get(key))
    return int(nanoseconds([text])[0]) or None if text.isdecimal() else None


def _usdm_klines_weight(limit: int) -> int:
    return 1 if limit < 100 else 2 if limit < 500 else 5


def _bounds(span: Span) -> dict[str, int]:
    """Both are inclusive."""
    return {"startTime": -(-span.start // MILLISECOND), "endTime": (span.end - 1) // MILLISECOND}


def _texts(body: Any, *names: str) -> list[Any]:
    """A column for each name. The first two must have a value in every row."""
    rows = pa.Table.from_pylist(_list(body), pa.schema((name, pa.string()) for name in names))
    columns = [pc.if_else(pc.equal(each, ""), None, each).combine_chunks() for each in rows.columns]
    if any(column.null_count for column in columns[:2]):
        raise ValueError("a record lacks a field")
    return columns


def _funding(body: Any) -> pa.Table:
    at, rate, mark, rate_type = _texts(body, "fundingTime", "fundingRate", "markPrice", "rateType")
    rate_type = pc.if_else(pc.equal(rate_type, "Regular"), RateType.REGULAR.value, RateType.SPECIAL.value)
    return from_columns(
        Kind.FUNDING, funded_at=nanoseconds(at), rate=rate, mark_price=mark, rate_type=rate_type
    )


def _open_interest(body: Any) -> pa.Table:
    at, size, value = _texts(body, "timestamp", "sumOpenInterest", "sumOpenInterestValue")
    return from_columns(
        Kind.OPEN_INTEREST, measured_at=nanoseconds(at), open_interest=size, open_interest_value=value
    )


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
