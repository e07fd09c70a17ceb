"""Alpaca's market data API, version 2."""

import time
from collections.abc import Generator, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pyarrow as pa

from resources.calendars.calendar import feed_calendar
from resources.core.errors import ProviderError, suggestion
from resources.core.intervals import Span
from resources.core.times import DAY, HOUR, MINUTE, SECOND, day_number, format_time, to_datetime, to_ns
from resources.kinds import Kind
from resources.providers.alpaca.actions import alpaca_actions
from resources.providers.alpaca.lots import SHARES_SINCE, in_shares, round_lot
from resources.providers.alpaca.options import AlpacaFeed, timeframe_name
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.http.budget import share_of_minute
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.errors import RejectedError, asked_pause
from resources.providers.http.provider import CLOSE_MARGIN, Vendor, key_from_environment
from resources.providers.tables import answers_by_page, from_columns, times
from resources.readers.layouts.catalog import ALPACA_CANCELLED
from resources.records.columns import TIME
from resources.records.conditions import read_conditions
from resources.records.tables import pc

_NEW_YORK = ZoneInfo("America/New_York")
_DATA = "https://data.alpaca.markets/v2/stocks"
_KEYS = {"APCA-API-KEY-ID": "APCA_API_KEY_ID", "APCA-API-SECRET-KEY": "APCA_API_SECRET_KEY"}
_ABOUT_KEYS = f"Set {' and '.join(_KEYS.values())} to valid keys whose plan includes this data_feed."
_PATHS = {Kind.CANDLES: "bars", Kind.TRADES: "trades", Kind.QUOTES: "quotes"}
_FIELDS = {
    Kind.CANDLES: {"open": "o", "high": "h", "low": "l", "close": "c", "volume": "v", "trade_count": "n"},
    Kind.TRADES: {"price": "p", "size": "s", "trade_id": "i", "exchange": "x"},
    Kind.QUOTES: {"bid": "bp", "ask": "ap", "bid_size": "bs", "ask_size": "as"},
}
_PAGE = 10_000
_ASSET_COST = share_of_minute(1, 200)  # the trading API's limit, on every plan
_FREE_PLAN_DELAY = 15 * MINUTE + 30 * SECOND
# Alpaca's data begins in 2016. A first bar in that year's first days shows the data's start, not a listing.
_HISTORY_BEGINS = Span(*(to_ns(datetime(2016, 1, day, tzinfo=_NEW_YORK)) for day in (1, 5)))
_SEARCH_FROM = to_ns(datetime(2000, 1, 1, tzinfo=_NEW_YORK))


class Alpaca(Vendor):
    def __init__(self, feed: AlpacaFeed, context: ProviderContext) -> None:
        keys = {header: key for header, name in _KEYS.items() if (key := key_from_environment(name))}
        if len(keys) < len(_KEYS) and not feed.base_url:  # a gateway at base_url may add the keys itself
            raise ProviderError(f"Alpaca needs an account. {_ABOUT_KEYS}", lasting=True)
        policy = HttpPolicy(keys=keys, about_keys=_ABOUT_KEYS, observe=self._observe)
        self.http = Http(context, feed.base_url, policy)
        self._feed, self._now, self._start = feed, context.now, day_number(feed.start) * DAY
        host = "paper-api" if keys.get("APCA-API-KEY-ID", "").startswith("PK") else "api"
        self._assets = f"https://{host}.alpaca.markets/v2/assets"
        self._limit = 200  # requests a minute on the free plan, until a reply says more
        self._first_seen: dict[str, int | None] = {}

    def _observe(self, headers: Mapping[str, str]) -> float | None:
        if (limit := headers.get("x-ratelimit-limit", "")).isdecimal():
            self._limit = max(self._limit, int(limit))
        return asked_pause(headers, time.time()) if headers.get("x-ratelimit-remaining") == "0" else None

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        symbol = symbol.upper()
        if self._feed.kind is Kind.ACTIONS:
            calendar, cost = feed_calendar(self._feed), share_of_minute(1, self._limit)
            yield from alpaca_actions(self.http, symbol, span, calendar, cost, self._close_of)
            return
        # Silence is evidence only for a symbol that Alpaca is known to have.
        first = self._first_record(symbol)
        if first is not None and _HISTORY_BEGINS.start <= first and span.start < _HISTORY_BEGINS.start:
            yield Answer(Span(span.start, min(span.end, _HISTORY_BEGINS.start)), absent="beyond_history")
            span = Span(_HISTORY_BEGINS.start, span.end)
        hold = _FREE_PLAN_DELAY if self._feed.daily else max(self._feed.delay, CLOSE_MARGIN)
        try:
            yield from self._answers(symbol, span, hold, complete=first is not None)
        except RejectedError as error:
            if "recent SIP" not in str(error) or hold >= _FREE_PLAN_DELAY:
                raise
            yield from self._answers(symbol, span, _FREE_PLAN_DELAY, complete=first is not None)

    def _answers(self, symbol: str, span: Span, hold: int, *, complete: bool) -> Iterator[Answer]:
        feed, span = self._feed, Span(span.start, min(span.end, self._final_before(self._now() - hold)))
        if span.empty:
            return
        pages = self._pages(feed.kind, feed.step, symbol, span)
        source = self.http.located(f"{_DATA}/{_PATHS[feed.kind]}?feed={feed.data_feed}")
        if feed.kind is Kind.QUOTES and span.start < SHARES_SINCE:
            lot = self._round_lot(symbol, span)
            pages, source = (in_shares(page, lot) for page in pages), f"{source}, lots of {lot} as shares"
        yield from answers_by_page(feed, pages, span, source, complete=complete)

    def _close_of(self, symbol: str, day: date) -> Decimal | None:
        """Its first close from that day on, once that is final."""
        start, end = feed_calendar(self._feed).instant(day), _midnight(self._now() - _FREE_PLAN_DELAY)
        span = Span(start, min(start + 7 * DAY, end))
        pages = () if span.empty else self._pages(Kind.CANDLES, DAY, symbol, span)
        return next((Decimal(page["close"][0].as_py()) for page in pages if page.num_rows), None)

    def _round_lot(self, symbol: str, span: Span) -> int:
        """By its last trades before the span's end, or before lots were defined anew."""
        end = min(span.end, SHARES_SINCE)
        pages = self._pages(Kind.TRADES, 0, symbol, Span(end - 30 * DAY, end), limit=1000, sort="desc")
        return round_lot(next(pages))

    def _final_before(self, moment: int) -> int:
        """Whatever is stamped before the result had stopped changing by `moment`."""
        step = self._feed.step
        if self._feed.daily:  # extended hours add to its volume until 20:00
            return min(_midnight(moment + 4 * HOUR), moment)
        if not step:
            return moment
        grid = step if HOUR % step == 0 else HOUR if step % HOUR == 0 else MINUTE
        return (moment - step + grid) // grid * grid

    def _pages(self, kind: Kind, step: int, symbol: str, span: Span, **overrides: Any) -> Iterator[pa.Table]:
        params: dict[str, Any] = {
            "symbols": symbol,
            "start": format_time(span.start),
            "end": format_time(span.end - 1),  # it is inclusive
            "feed": self._feed.data_feed,
            "asof": "-",  # else a renamed company's past is given under its new symbol
            "limit": _PAGE,
            **({"timeframe": timeframe_name(step), "adjustment": "raw"} if step else {}),
            **overrides,
        }
        url, tokens, newest = f"{_DATA}/{_PATHS[kind]}", set(), 0
        while True:
            page, token = self.http.json(
                url,
                lambda body: _page(body, kind, step, symbol),
                params,
                cost=share_of_minute(1, self._limit),
            )
            if token in tokens or (page.num_rows and times(page).min() < newest):
                raise ProviderError(f"{self.http.located(url)} gives pages of {symbol} that do not move on.")
            newest = int(times(page).max(initial=newest))
            yield page
            if not token:
                return
            tokens.add(token)
            params["page_token"] = token

    def _history(self, start: int = _SEARCH_FROM) -> Span:
        return Span(start, self._now() - _FREE_PLAN_DELAY)

    def _first(self, kind: Kind, step: int, symbol: str, span: Span, **overrides: Any) -> int | None:
        pages = self._pages(kind, step, symbol, span, limit=1, **overrides) if not span.empty else ()
        return next((int(times(page).min()) for page in pages if page.num_rows), None)

    def _first_record(self, symbol: str) -> int | None:
        """The symbol's first, or any from before the feed's start, which is quicker to find.

        It is of the feed's own kind: daily bars leave out days with only odd lots or quotes.
        """
        if symbol not in self._first_seen:
            searches = [Span(self._start - 7 * DAY, self._start).within(self._history()), self._history()]
            found = (self._first(self._feed.kind, self._feed.step, symbol, span) for span in searches)
            self._first_seen[symbol] = next(filter(None, found), None)
        return self._first_seen[symbol]

    def instrument(self, symbol: str) -> Instrument:
        symbol = symbol.upper()
        if self._feed.kind is not Kind.ACTIONS:
            return self._listing(symbol)
        # Most symbols have no action, so only bars can show a misspelling.
        if not (self._asset(symbol) or self._first(Kind.CANDLES, DAY, symbol, self._history())):
            raise self._unknown(symbol)
        return Instrument()

    def _listing(self, symbol: str) -> Instrument:
        try:
            first = self._first_record(symbol)
        except RejectedError as error:
            if "invalid symbol" not in str(error):
                raise
            raise self._unknown(symbol) from None
        asset = self._asset(symbol)
        if first is None and not asset:
            raise self._unknown(symbol)
        attributes = {name: str(asset[name]) for name in ("status", "exchange", "name") if asset.get(name)}
        listed = _midnight(first) if first and first >= max(_HISTORY_BEGINS.end, self._start) else None
        # A stock that left its exchange stays "active" while it trades over the counter.
        left = asset.get("exchange") == "OTC" and self._feed.data_feed != "otc"
        delisted = left or asset.get("status") == "inactive"
        may_have_ended = first is not None and (delisted or not asset)
        until = self._listed_until(symbol, delisted) if may_have_ended else None
        return Instrument(attributes, listed, until)

    def _asset(self, symbol: str) -> dict[str, Any]:
        """Empty after a 404, or where the trading API does not take these keys. Neither proves anything."""
        try:
            asset = self.http.json(f"{self._assets}/{quote(symbol, safe='')}", dict, cost=_ASSET_COST)
        except RejectedError:
            return {}
        return asset if asset.get("symbol") == symbol else {}

    def _listed_until(self, symbol: str, delisted: bool) -> int | None:
        """The end of the last day with a bar, if the symbol was delisted or renamed then."""
        pages = self._pages(Kind.CANDLES, DAY, symbol, self._history(self._start - 366 * DAY))
        last = max((int(times(page).max()) for page in pages if page.num_rows), default=None)
        if last is None or last > self._now() - 7 * DAY:
            return None
        end = _midnight(_midnight(last) + 36 * HOUR)
        since = self._history(end)
        if not self._feed.daily and self._first(self._feed.kind, self._feed.step, symbol, since):
            return None  # quotes and odd lots make no daily bar
        # Asked as of its last day, a renamed symbol gives its successor's bars.
        asof = f"{to_datetime(end - DAY):%F}"
        return end if delisted or self._first(Kind.CANDLES, DAY, symbol, since, asof=asof) else None

    def _unknown(self, symbol: str) -> ProviderError:
        try:
            known = self.http.json(
                self._assets,
                lambda assets: [asset["symbol"] for asset in assets] if isinstance(assets, list) else [],
                {"status": "active", "asset_class": "us_equity"},
                cost=_ASSET_COST,
            )
        except ProviderError:  # the suggestion is not worth hiding the cause for
            known = []
        return ProviderError(
            f"Alpaca's {self._feed.data_feed} feed has no {self._feed.kind} at all of the symbol {symbol!r}."
            + (suggestion(symbol, known, most=3) or " Check its spelling."),
            lasting=True,
        )


def _midnight(moment: int) -> int:
    """The start of that day in New York."""
    local = to_datetime(moment).astimezone(_NEW_YORK)
    return to_ns(local.replace(hour=0, minute=0, second=0, microsecond=0))


def _page(body: Any, kind: Kind, step: int, symbol: str) -> tuple[pa.Table, str | None]:
    found = body[_PATHS[kind]] or {}
    fields = _FIELDS[kind]
    schema = pa.schema((name, pa.string()) for name in ("t", "u", "z", *fields.values()))
    schema = schema.append(pa.field("c", pa.list_(pa.string()))) if kind is Kind.TRADES else schema
    rows = pa.Table.from_pylist(found.get(symbol) or [], schema)
    rows = rows.filter(pc.invert(pc.is_in(rows["u"], pa.array(ALPACA_CANCELLED))))
    columns = {kind.time_field: rows["t"].cast(TIME)}
    columns |= {ours: rows[theirs] for ours, theirs in fields.items()}
    if kind is Kind.TRADES:
        columns |= read_conditions(pc.binary_join(rows["c"], ","), "tape", rows["z"])
    if kind is Kind.QUOTES:  # a price of 0 stands for no bid, or no ask
        for side in ("bid", "ask"):
            columns[side] = pc.if_else(pc.equal(columns[side].cast(pa.float64()), 0), None, columns[side])
    if step == DAY:  # New York's midnight is early on the same date in UTC
        columns["date"] = columns["open_time"].cast(pa.date32())
    return from_columns(kind, **columns), body["next_page_token"]
