"""Funding and open interest through ccxt, where the exchange has their history."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from resources.core.intervals import Span
from resources.core.times import DAY, HOUR, MILLISECOND
from resources.kinds import Kind
from resources.kinds.funding import RateType
from resources.providers.base import Answer
from resources.providers.ccxt.client import CcxtClient, texts
from resources.providers.ccxt.options import BINANCE, CcxtFeed
from resources.providers.http.paging import numbered_pages, window_pages
from resources.providers.tables import answers_by_page, from_columns

_PAGE = 100  # the most that some exchanges take
_BINANCES_OPEN_INTEREST = 29 * DAY
_FUNDING_INTERVALS = HOUR, 8 * HOUR
_PAGE_NUMBERS = {"bitget": "pageNo", "mexc": "page_num"}  # these take no time for funding


def periodic_answers(
    client: CcxtClient, feed: CcxtFeed, symbol: str, span: Span, now: int
) -> Iterator[Answer]:
    funding = feed.kind is Kind.FUNDING
    if not funding and client.id in BINANCE and span.start < (edge := now - _BINANCES_OPEN_INTEREST):
        yield Answer(Span(span.start, min(span.end, edge)), absent="beyond_history")
        span = Span(min(span.end, edge), span.end)
    pages = _pages(client, feed, symbol, span)
    source = f"ccxt {client.id} fetch_{'funding_rate' if funding else 'open_interest'}_history"
    yield from answers_by_page(feed, pages, span, source, complete=False)


def _pages(client: CcxtClient, feed: CcxtFeed, symbol: str, span: Span) -> Iterator[pa.Table]:
    exchange, funding = client.exchange, feed.kind is Kind.FUNDING
    method = exchange.fetch_funding_rate_history if funding else exchange.fetch_open_interest_history
    read, named = (_funding, [symbol]) if funding else (_open_interest, [symbol, feed.timeframe])

    def page(since: int | None, params: dict[str, int]) -> pa.Table:
        return client.call(lambda: read(method(*named, since, _PAGE, params)))

    def in_window(window: Span) -> pa.Table:
        since, until = -(-window.start // MILLISECOND), (window.end - 1) // MILLISECOND
        # Only a method's own documentation says whether it takes an end. Others would send it on as it is.
        return page(since, {"until": max(since, until)} if "until" in (method.__doc__ or "") else {})

    if funding and (key := _PAGE_NUMBERS.get(client.id)):
        return numbered_pages(lambda number: page(None, {key: number}), span)
    shortest, longest = _FUNDING_INTERVALS if funding else (feed.period, feed.period)
    return window_pages(in_window, span, shortest, (_PAGE - 1) * longest)


def _funding(rows: list[dict[str, Any]]) -> pa.Table:
    """ccxt passes on Binance's mark price and type of rate only in the exchange's own record."""
    own = [row["info"] if isinstance(row["info"], dict) else {} for row in rows]
    return from_columns(
        Kind.FUNDING,
        funded_at=[int(row["timestamp"]) * MILLISECOND for row in rows],
        rate=texts(row["fundingRate"] for row in rows),
        mark_price=texts(each.get("markPrice") or None for each in own),
        rate_type=texts(RateType.SPECIAL if each.get("rateType") == "Special" else None for each in own),
    )


def _open_interest(rows: list[dict[str, Any]]) -> pa.Table:
    return from_columns(
        Kind.OPEN_INTEREST,
        measured_at=[int(row["timestamp"]) * MILLISECOND for row in rows],
        open_interest=texts(row["openInterestAmount"] for row in rows),
        open_interest_value=texts(row["openInterestValue"] for row in rows),
    )
