"""Binance's instruments and listing times, and the way to its candles and trades."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

from resources.core.errors import ProviderError, suggestion
from resources.core.intervals import Span
from resources.core.times import DAY, MINUTE, day_number
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.binance.archive import Archive, month_of
from resources.providers.binance.candles import BinanceCandles
from resources.providers.binance.options import BinanceFeed
from resources.providers.binance.rest import Rest, nanoseconds, policy
from resources.providers.binance.trades import BinanceTrades
from resources.providers.http.client import Http
from resources.providers.http.errors import tolerating
from resources.providers.http.provider import Vendor, day_of
from resources.providers.tables import times

_ATTRIBUTES = {
    "status": "status",
    "baseAsset": "base_asset",
    "quoteAsset": "quote_asset",
    "contractType": "contract_type",
}
_FILTERS = {"PRICE_FILTER": ("tickSize", "tick_size"), "LOT_SIZE": ("stepSize", "lot_size")}
# A pair that is not trading is in maintenance or delisted. After this long with no bar, it is the second.
_DELISTED_AFTER = 7 * DAY


class Binance(Vendor):
    def __init__(self, feed: BinanceFeed, context: ProviderContext) -> None:
        self.http = Http(context, feed.base_url, policy(feed.market or "spot"))
        self._feed, self._now = feed, context.now
        self._archive, self._rest = Archive(self.http, feed), Rest(self.http, feed)
        self._entries: dict[str, dict[str, Any]] = {}

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        history = BinanceCandles if self._feed.kind is Kind.CANDLES else BinanceTrades
        fetch = history(self._feed, symbol.upper(), self._archive, self._rest, folder, self._now)
        yield from fetch.answers(span)

    def instrument(self, symbol: str) -> Instrument:
        symbol = symbol.upper()
        if symbol not in self._entries:
            self._entries |= self._rest.symbols(symbol)
        entry = self._entries.get(symbol)
        if entry is None:
            return self._unlisted(symbol)
        first, last = self._listed_from(symbol, entry), self._listed_until(symbol, entry)
        return Instrument(_attributes(entry), first, last)

    def _unlisted(self, symbol: str) -> Instrument:
        """A symbol that exchangeInfo lacks is mistyped, or was removed and lives on in the archive."""
        known = self._rest.symbols()
        if not known and self._edge_bar(symbol, first=True) is not None:
            return Instrument(listed_from=self._listed_from(symbol, {}))
        days = [day_number(day) * DAY for day in (self._feed.start, self._feed.end) if day]
        if any(self._archive.has(symbol, period(day)) for day in days for period in (day_of, month_of)):
            return Instrument()
        if not known:
            raise ProviderError(
                f"Binance lists no {self._feed.market} symbols at {self._rest.source(self._feed.kind)}, and "
                f"its archive has nothing for {symbol!r}. Check the symbol and base_url.",
                lasting=True,
            )
        raise ProviderError(
            f"Binance has no {self._feed.market} symbol {symbol!r}.{suggestion(symbol, known, most=3)} "
            "For one that was removed, set start to a day that Binance's archive has.",
            lasting=True,
        )

    def _edge_bar(self, symbol: str, *, first: bool) -> int | None:
        """When the oldest or the newest bar opens."""
        with tolerating(400, 404):
            span = Span(0, self._now()) if first else None
            bars = self._rest.klines(symbol, self._feed.timeframe or "1m", 1, span)
            return int(times(bars)[0 if first else -1]) if bars.num_rows else None

    def _listed_from(self, symbol: str, entry: dict[str, Any]) -> int | None:
        # Some contracts have bars from before their onboardDate.
        claims = [self._edge_bar(symbol, first=True), _moment(entry, "onboardDate")]
        listed = min((claim for claim in claims if claim is not None), default=None)
        start = day_number(self._feed.start) * DAY
        if listed is None or listed <= start:
            return listed
        # REST can have less of a symbol than the archive, as after a new listing under an old name.
        eve = listed - DAY
        earlier = {period(day) for day in (start, eve) for period in (day_of, month_of)}
        contradicted = any(
            self._archive.has(symbol, period) for period in sorted(earlier) if period.end <= listed
        )
        return None if contradicted else listed

    def _listed_until(self, symbol: str, entry: dict[str, Any]) -> int | None:
        if entry.get("status", "TRADING") == "TRADING":
            return None
        if (delivery := _moment(entry, "deliveryDate")) and delivery < self._now():
            return delivery
        last = self._edge_bar(symbol, first=False)
        gone = last is not None and last < self._now() - _DELISTED_AFTER
        return last + (self._feed.step or MINUTE) if last is not None and gone else None


def _moment(entry: dict[str, Any], key: str) -> int | None:
    text = str(entry.get(key))
    return int(nanoseconds([text])[0]) or None if text.isdecimal() else None


def _attributes(entry: dict[str, Any]) -> dict[str, str]:
    found = {ours: entry.get(theirs) for theirs, ours in _ATTRIBUTES.items()}
    for rule in entry.get("filters", ()):
        if names := _FILTERS.get(rule.get("filterType")):
            found[names[1]] = rule.get(names[0])
    return {name: value for name, value in found.items() if value}
