"""A ccxt exchange that builds requests and reads replies, while our HTTP layer carries them.

ccxt's own transport takes an HTML page for an empty list, cannot tell a barred region from an outage, turns
JSON numbers into floats, and limits the rate per object rather than per address.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import ccxt
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.providers.base import ProviderContext
from resources.providers.ccxt.options import BINANCE, CcxtFeed
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.errors import RateLimitError, RejectedError, TransientError, excerpt

T = TypeVar("T")
# ccxt's rates are meant to hold second by second.
_BURST = 2


class CcxtClient:
    def __init__(self, feed: CcxtFeed, context: ProviderContext) -> None:
        self.id = feed.exchange_id
        options = {}
        if self.id == "binance":  # it would ask three hosts for their markets
            futures = any(":" in symbol for symbol in feed.symbols)
            options = {"fetchMarkets": {"types": ["spot", "linear", "inverse"] if futures else ["spot"]}}
        self.exchange: Any = getattr(ccxt, self.id)({"options": options})
        self.exchange.fetch, self.exchange.throttle = self._fetch, self._note_cost
        # ccxt drops trades from before `since`, which would make a full page look short or empty.
        self.exchange.filter_by_symbol_since_limit = lambda rows, *_, **__: rows
        self.http = Http(context, feed.base_url, HttpPolicy(burst=_BURST))
        self.last_reply: Any = None
        self._cost = 0.0

    def markets(self) -> dict[str, dict[str, Any]]:
        if not self.exchange.markets:
            self.call(self.exchange.load_markets)
            # Only now, since some exchanges' modules do sums with the numbers in their markets.
            self.exchange.number = str
        return self.exchange.markets

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        except (ccxt.BaseError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ProviderError(
                f"ccxt cannot get this from {self.id}: {type(error).__name__}: {excerpt(str(error))}",
                lasting=isinstance(error, ccxt.ExchangeError),
            ) from error

    def _note_cost(self, cost: float | str | None = None) -> None:
        """Some versions pass it through `number`, which makes it text."""
        self._cost = self.exchange.rateLimit * (1 if cost is None else float(cost)) / 1000

    def _fetch(self, url: str, method: str = "GET", headers: Any = None, body: str | None = None) -> Any:
        def read(reply: Any) -> Any:
            # Binance's pages are lists, and ccxt would take any other reply for an empty one.
            listed = self.id in BINANCE and re.search("[kK]lines|Trades|fundingRate|InterestHist", url)
            if not isinstance(reply, list if listed else list | dict):
                raise TypeError("not a page")
            text = json.dumps(reply)
            try:  # many exchanges report errors with status 200
                self.exchange.handle_errors(200, "OK", url, method, {}, text, reply, headers, body)
            except ccxt.BaseError as error:
                message = f"{self.http.located(url)} answered {type(error).__name__}: {excerpt(text)}."
                if isinstance(error, ccxt.RateLimitExceeded | ccxt.DDoSProtection):
                    raise RateLimitError(message) from None
                if isinstance(error, ccxt.OperationFailed):
                    raise TransientError(message) from None
                raise RejectedError(message, 400) from None
            return reply

        self.last_reply = self.http.json(
            url, read, cost=self._cost, method=method, headers=headers, content=body, parse_int=int
        )
        return self.last_reply


def texts(values: Iterable[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())
