"""Massive's endpoints, each as one call that follows its pages and gives records."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from datetime import date
from itertools import chain
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import DAY, MILLISECOND, MINUTE, day_number
from resources.kinds import Kind
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.errors import tolerating
from resources.providers.http.provider import required_key
from resources.providers.shares import Action, daily_bars, dollar_dividend, split_ratio, text_columns
from resources.providers.tables import from_columns, joined
from resources.readers.layouts.catalog import POLYGON_CANCELLED
from resources.records.conditions import read_conditions
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

T = TypeVar("T")
HOST = "https://api.massive.com"
_KEY = "MASSIVE_API_KEY"
_PAGE = 50_000
_FREE_PLAN_PAUSE = 13  # seconds. It allows five requests a minute, and its 429 does not say how long to wait
_BARS = {"open": "o", "high": "h", "low": "l", "close": "c", "volume": "v", "trade_count": "n"}
_CLOCKS = ("sip_timestamp", "participant_timestamp")


def policy(base_url: str | None) -> HttpPolicy:
    about_keys = f"Set {_KEY} to a valid key whose plan includes this kind of record."
    keys = required_key(_KEY, base_url, "Bearer")
    return HttpPolicy(keys=keys, about_keys=about_keys, rate_pause=_FREE_PLAN_PAUSE)


class Rest:
    def __init__(self, http: Http, feed: Feed, calendar: Calendar, now: Callable[[], int]) -> None:
        self._http, self._kind, self._calendar, self._now = http, feed.kind, calendar, now
        self._step = DAY if feed.daily else feed.step

    def first(self, symbol: str, span: Span) -> pa.Table:
        """A page of one of the feed's records. For actions it is a daily bar, which most days have."""
        pages = self.bars(symbol, span, limit=1) if self._step else self.ticks(symbol, span, limit=1)
        return next(pages, joined(self._kind, []))

    def bars(self, symbol: str, span: Span, limit: int = _PAGE) -> Iterator[pa.Table]:
        """Both bounds are inclusive."""
        if (step := self._step) == DAY:
            unit, (first, last) = "1/day", self._calendar.days_of(span)
        else:  # its bars count from the range's start
            unit, first = f"{step // MINUTE}/minute", span.start // step * step // MILLISECOND
            last = -(-span.end // step) * step // MILLISECOND - 1
        path = f"/v2/aggs/ticker/{quote(symbol, safe='')}/range/{unit}/{first}/{last}"
        return self._if_ready(span, self._pages(path, self._bars, adjusted="false", sort="asc", limit=limit))

    def market(self, day: date) -> Iterator[pa.Table]:
        """Every ticker's bar, with its `symbol`."""

        def read(rows: Any) -> pa.Table:
            bars = text_columns(rows, "T", *_BARS.values())
            columns = {ours: bars[theirs] for ours, theirs in _BARS.items()}
            days = np.full(len(bars), day_number(day))
            return daily_bars(self._calendar, days, **columns).append_column("symbol", bars["T"])

        path = f"/v2/aggs/grouped/locale/us/market/stocks/{day}"
        pages = self._pages(path, read, adjusted="false", include_otc="true")
        return self._if_ready(self._calendar.span_of(day), pages)

    def _if_ready(self, span: Span, pages: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """The free plan refuses the newest day's bars, which are then only late."""
        with tolerating(403) if span.start > self._now() - 2 * DAY else nullcontext():
            yield from pages

    def ticks(self, symbol: str, span: Span, limit: int = _PAGE) -> Iterator[pa.Table]:
        """Those that reached the tape in `span`."""
        params = {"timestamp.gte": span.start, "timestamp.lt": span.end, "order": "asc", "sort": "timestamp"}
        read = _trades if self._kind is Kind.TRADES else _quotes
        return self._pages(f"/v3/{self._kind}/{quote(symbol, safe='')}", read, limit=limit, **params)

    def actions(self, symbol: str | None, span: Span) -> Iterator[tuple[str, Action]]:
        """Each with its ticker. With no symbol, those of the whole market."""
        first, last = self._calendar.days_of(span)
        for name, day, read in (
            ("splits", "execution_date", _split),
            ("dividends", "ex_dividend_date", _dividend),
        ):
            params = {f"{day}.gte": f"{first}", f"{day}.lte": f"{last}"}
            if symbol:
                params["ticker"] = symbol
            yield from self._listed(name, read, params)

    def _listed(
        self, name: str, read: Callable[[Any], Action], params: dict[str, str]
    ) -> list[tuple[str, Action]]:
        def page(rows: Any) -> list[tuple[str, Action]]:
            return [(row["ticker"], read(row)) for row in rows]

        with tolerating(404):  # a mirror may have only the older address
            return list(chain(*self._pages(f"/stocks/v1/{name}", page, limit=1000, **params)))
        return list(chain(*self._pages(f"/v3/reference/{name}", page, limit=1000, **params)))

    def tickers(self, **params: str) -> list[dict[str, Any]]:
        def read(rows: Any) -> list[dict[str, Any]]:
            kept = ("active", "name", "type", "primary_exchange", "delisted_utc")
            return [{"ticker": row["ticker"]} | {key: row.get(key) for key in kept} for row in rows]

        return list(chain(*self._pages("/v3/reference/tickers", read, market="stocks", limit=1000, **params)))

    def details(self, symbol: str, **params: str) -> dict[str, Any]:
        """Empty for a ticker that is not listed now, or on the `date` given."""
        with tolerating(404):
            return next(self._pages(f"/v3/reference/tickers/{quote(symbol, safe='')}", dict, **params))
        return {}

    def _pages(self, path: str, read: Callable[[Any], T], **params: Any) -> Iterator[T]:
        def page(body: Any) -> tuple[T, str]:
            rows = body.get("results") or []
            if body["status"] not in ("OK", "DELAYED") or int(body.get("resultsCount", 0)) > len(rows):
                raise ValueError("it is an error, or is cut short")
            # Its host is never followed, so the key goes nowhere else.
            following = urlsplit(body.get("next_url") or "")
            return read(rows), following.geturl() and f"/{following.path.lstrip('/')}?{following.query}"

        seen = {path}
        while path:
            records, following = self._http.json(HOST + path, page, params or None)
            if following in seen:
                raise ProviderError(f"{self._http.located(HOST + path)} gives pages that do not move on.")
            yield records
            seen.add(following)
            path, params = following, {}

    def _bars(self, rows: Any) -> pa.Table:
        bars = text_columns(rows, "t", *_BARS.values())
        opens = _whole(bars["t"]) * MILLISECOND
        columns = {ours: bars[theirs] for ours, theirs in _BARS.items()}
        if self._step == DAY:  # New York's midnight is early on the same date in UTC
            return daily_bars(self._calendar, opens // DAY, **columns)
        return from_columns(Kind.CANDLES, open_time=opens, **columns)


def _whole(column: Any) -> np.ndarray:
    if column.null_count:
        raise ValueError("a record has no time")
    return integers(column)


def _trades(rows: Any) -> pa.Table:
    """As its flat files are read: a trade has the venue's time, and arrives at the tape's."""
    trades = text_columns(rows, *_CLOCKS, "price", "size", "decimal_size", "id", "exchange", "correction")
    codes = pa.array([row.get("conditions") for row in rows], pa.list_(pa.string()))
    table = from_columns(
        Kind.TRADES,
        executed_at=_whole(pc.coalesce(trades["participant_timestamp"], trades["sip_timestamp"])),
        received_at=_whole(trades["sip_timestamp"]),
        price=trades["price"],
        size=pc.coalesce(trades["decimal_size"], trades["size"]),
        trade_id=trades["id"],
        exchange=trades["exchange"],
        **read_conditions(pc.binary_join(codes, ","), "polygon"),
    )
    return table.filter(pc.invert(pc.is_in(trades["correction"], pa.array(POLYGON_CANCELLED))))


def _quotes(rows: Any) -> pa.Table:
    quotes = text_columns(rows, *_CLOCKS, "bid_price", "ask_price", "bid_size", "ask_size")
    prices = {side: quotes[f"{side}_price"] for side in ("bid", "ask")}
    return from_columns(
        Kind.QUOTES,
        received_at=_whole(quotes["sip_timestamp"]),
        quoted_at=quotes["participant_timestamp"].cast(pa.int64()),
        bid_size=quotes["bid_size"],
        ask_size=quotes["ask_size"],
        # A price of 0 stands for no bid, or no ask.
        **{side: pc.if_else(pc.equal(p.cast(pa.float64()), 0), None, p) for side, p in prices.items()},
    )


def _split(row: Any) -> Action:
    ratio = split_ratio(row["split_to"], row["split_from"])
    return Action(date.fromisoformat(row["execution_date"]), "split", ratio)


def _dividend(row: Any) -> Action:
    paid = row["ex_dividend_date"], row["cash_amount"], row.get("currency"), row.get("pay_date")
    kind = row.get("dividend_type") or row.get("distribution_type") or ""
    return dollar_dividend("Massive", *paid, row.get("id") or "")._replace(type=kind)
