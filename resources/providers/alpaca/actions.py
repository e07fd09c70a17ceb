"""Alpaca's corporate actions: splits, and dividends in cash or in shares."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Context, Decimal
from typing import Any

import pyarrow as pa

from resources.calendars.calendar import Calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.providers.base import Answer
from resources.providers.http.client import Http

_URL = "https://data.alpaca.markets/v1/corporate-actions"
_TYPES = ("forward_split", "reverse_split", "stock_dividend", "cash_dividend")
# Its range is of the days on which actions were processed: for a dividend, when it was paid.
_BEFORE, _AFTER = timedelta(days=90), timedelta(days=366)
_DIGITS = Context(prec=16)

_Action = tuple[str, date, str, Decimal]  # its id, ex-date, action, and ratio or amount


def actions_answer(http: Http, symbol: str, span: Span, calendar: Calendar, cost: float) -> Answer:
    """A day's dividends are added up, and its splits multiplied."""
    first, last = calendar.days_of(span)
    params = {
        "symbols": symbol,
        "types": ",".join(_TYPES),
        "start": f"{first - _BEFORE}",
        "end": f"{last + _AFTER}",
    }
    values: dict[tuple[date, str], Decimal] = {}
    for _, day, action, value in dict.fromkeys(_actions(http, symbol, params | {"limit": "1000"}, cost)):
        before = values.get((day, action))
        values[day, action] = (
            value if before is None else before * value if action == "split" else before + value
        )
    rows = [
        {"ex_date": day, "action": action, "ratio": None, "amount": None}
        | {"ratio" if action == "split" else "amount": f"{value:f}"}
        for (day, action), value in sorted(values.items())
        if first <= day <= last
    ]
    return Answer(span, [pa.Table.from_pylist(rows)], http.located(_URL), complete=True)


def _actions(http: Http, symbol: str, params: dict[str, str], cost: float) -> Iterator[_Action]:
    tokens: set[str] = set()
    while True:
        page, token = http.json(_URL, lambda body: _page(body, symbol), params, cost=cost)
        yield from page
        if not token:
            return
        if token in tokens:
            raise ProviderError(f"{http.located(_URL)} gives pages of {symbol} that do not move on.")
        tokens.add(token)
        params = params | {"page_token": token}


def _page(body: Any, symbol: str) -> tuple[list[_Action], str | None]:
    found = [
        (row["id"], date.fromisoformat(row["ex_date"]), *_effect(name, row))
        for name in _TYPES
        for row in body["corporate_actions"].get(f"{name}s") or ()
        if row["symbol"] == symbol
    ]
    return found, body["next_page_token"]


def _effect(name: str, row: Any) -> tuple[str, Decimal]:
    if name == "cash_dividend":
        return "dividend", Decimal(row["rate"])
    if name == "stock_dividend":  # the further shares for each one held
        return "split", 1 + Decimal(row["rate"])
    return "split", _DIGITS.divide(Decimal(row["new_rate"]), Decimal(row["old_rate"]))
