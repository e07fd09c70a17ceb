"""Alpaca's corporate actions: splits, and dividends in cash or in shares."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from resources.calendars.calendar import Calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.providers.base import Answer
from resources.providers.http.client import Http
from resources.providers.shares import Action, action_answers, split_ratio

_URL = "https://data.alpaca.markets/v1/corporate-actions"
_TYPES = ("forward_split", "reverse_split", "stock_dividend", "cash_dividend")
# Its range is of the days on which actions were processed: for a dividend, when it was paid.
_BEFORE, _AFTER = timedelta(days=90), timedelta(days=366)


def alpaca_actions(http: Http, symbol: str, span: Span, calendar: Calendar, cost: float) -> Iterator[Answer]:
    first, last = calendar.days_of(span)
    params = {
        "symbols": symbol,
        "types": ",".join(_TYPES),
        "start": f"{first - _BEFORE}",
        "end": f"{last + _AFTER}",
    }
    actions = _actions(http, symbol, params | {"limit": "1000"}, cost)
    return action_answers(calendar, span, actions, http.located(_URL))


def _actions(http: Http, symbol: str, params: dict[str, str], cost: float) -> Iterator[Action]:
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


def _page(body: Any, symbol: str) -> tuple[list[Action], str | None]:
    found = [
        Action(date.fromisoformat(row["ex_date"]), *_effect(name, row), row["id"])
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
    return "split", split_ratio(row["new_rate"], row["old_rate"])
