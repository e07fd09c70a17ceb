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
from resources.providers.http.paging import bar_pages
from resources.providers.tables import answers_by_page, from_columns

_PAGE = 100  # the most that some exchanges take
_BINANCES_OPEN_INTEREST = 29 * DAY


def periodic_answers(
    client: CcxtClient, feed: CcxtFeed, symbol: str, span: Span, now: int
) -> Iterator[Answer]:
    exchange, funding = client.exchange, feed.kind is Kind.FUNDING

    def page(since: int, limit: int) -> pa.Table:
        start = -(-since // MILLISECOND)
        if funding:
            return _funding(exchange.fetch_funding_rate_history(symbol, start, limit))
        return _open_interest(exchange.fetch_open_interest_history(symbol, feed.timeframe, start, limit))

    if (
        not funding
        and client.id in BINANCE
        and (edge := min(now - _BINANCES_OPEN_INTEREST, span.end)) > span.start
    ):
        yield Answer(Span(span.start, edge), absent="beyond_history")
        span = Span(edge, span.end)
    # No venue settles more often than hourly.
    pages = bar_pages(lambda *asked: client.call(page, *asked), span, HOUR if funding else feed.period, _PAGE)
    source = f"ccxt {client.id} fetch_{'funding_rate' if funding else 'open_interest'}_history"
    yield from answers_by_page(feed, pages, span, source, complete=False)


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
