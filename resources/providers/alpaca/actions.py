"""Alpaca's corporate actions: splits, dividends, spin-offs and the ends of shares."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

from resources.calendars.calendar import Calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.providers.base import Answer
from resources.providers.http.client import Http
from resources.providers.shares import Action, action_answers, dollar_dividend, split_ratio

_URL = "https://data.alpaca.markets/v1/corporate-actions"
# For each type, the key of the symbol that it befalls.
_TYPES = {
    **dict.fromkeys(("forward_split", "reverse_split", "stock_dividend", "cash_dividend"), "symbol"),
    **dict.fromkeys(("redemption", "worthless_removal"), "symbol"),
    **dict.fromkeys(("cash_merger", "stock_merger", "stock_and_cash_merger"), "acquiree_symbol"),
    "spin_off": "source_symbol",
}
# Those that pay in shares: the keys of the other symbol, and of so many of its shares for so many old ones.
_IN_SHARES = {
    "spin_off": ("new_symbol", "new_rate", "source_rate"),
    **dict.fromkeys(
        ("stock_merger", "stock_and_cash_merger"), ("acquirer_symbol", "acquirer_rate", "acquiree_rate")
    ),
}
CloseOf: TypeAlias = Callable[[str, date], Decimal | None]
# Its range is of the days on which actions were processed: for a dividend, when it was paid.
_BEFORE, _AFTER = timedelta(days=90), timedelta(days=366)


def alpaca_actions(
    http: Http, symbol: str, span: Span, calendar: Calendar, cost: float, close_of: CloseOf
) -> Iterator[Answer]:
    first, last = calendar.days_of(span)
    params = {
        "symbols": symbol,
        "types": ",".join(_TYPES),
        "start": f"{first - _BEFORE}",
        "end": f"{last + _AFTER}",
    }
    actions = _actions(http, symbol, params | {"limit": "1000"}, cost, close_of)
    return action_answers(calendar, span, actions, http.located(_URL))


def _actions(
    http: Http, symbol: str, params: dict[str, str], cost: float, close_of: CloseOf
) -> Iterator[Action]:
    tokens: set[str] = set()
    while True:
        page, token = http.json(_URL, lambda body: _page(body, symbol, close_of), params, cost=cost)
        yield from page
        if not token:
            return
        if token in tokens:
            raise ProviderError(f"{http.located(_URL)} gives pages of {symbol} that do not move on.")
        tokens.add(token)
        params = params | {"page_token": token}


def _page(body: Any, symbol: str, close_of: CloseOf) -> tuple[list[Action], str | None]:
    found = [
        _action(name, row, close_of)
        for name, key in _TYPES.items()
        for row in body["corporate_actions"].get(f"{name}s") or ()
        if row[key] == symbol
    ]
    return found, body["next_page_token"]


def _action(name: str, row: Any, close_of: CloseOf) -> Action:
    if name == "cash_dividend":
        paid = row["ex_date"], row["rate"], row.get("currency"), row.get("payable_date")
        dividend = dollar_dividend("Alpaca", *paid, row["id"])
        return dividend._replace(type="special") if row.get("special") else dividend
    day = date.fromisoformat(row.get("ex_date") or row.get("effective_date") or row["process_date"])
    if name == "stock_dividend":
        # Its documents give the further shares for each one held, and some of its data the whole ratio.
        rate = Decimal(row["rate"])
        return Action(day, "split", rate if 1 < rate < 2 else 1 + rate, row["id"])
    if name.endswith("split"):
        return Action(day, "split", split_ratio(row["new_rate"], row["old_rate"]), row["id"])
    cash = Decimal(row.get("rate") or row.get("cash_rate") or 0)
    action = Action(day, "spinoff" if name == "spin_off" else "delisting", cash, row["id"], type=row["id"])
    if name not in _IN_SHARES:
        return action
    other, new, old = (row[key] for key in _IN_SHARES[name])
    if (close := close_of(other, day)) is None:
        return action._replace(
            doubt=f"It pays in shares of {other} on {day}, and Alpaca has no price for them."
        )
    return action._replace(value=cash + close * split_ratio(new, old))
