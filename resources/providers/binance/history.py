"""Binance's symbols and instruments, and the way to each kind of record."""

import re
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from resources.core.errors import ProviderError, suggestion
from resources.core.intervals import Span
from resources.core.times import DAY, day_number
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.binance.archive import Archive
from resources.providers.binance.candles import BinanceCandles
from resources.providers.binance.fetch import Fetch
from resources.providers.binance.lives import Life
from resources.providers.binance.options import BinanceFeed
from resources.providers.binance.periodic import BinanceFunding, BinanceOpenInterest
from resources.providers.binance.rest import Rest, moment_in, policy
from resources.providers.binance.trades import BinanceTrades
from resources.providers.http.client import Http
from resources.providers.http.errors import BannedError
from resources.providers.http.provider import Vendor

_FETCHES: dict[Kind, type[Fetch]] = {
    Kind.CANDLES: BinanceCandles,
    Kind.TRADES: BinanceTrades,
    Kind.FUNDING: BinanceFunding,
    Kind.OPEN_INTEREST: BinanceOpenInterest,
}
_ATTRIBUTES = {
    "status": "status",
    "baseAsset": "base_asset",
    "quoteAsset": "quote_asset",
    "contractType": "contract_type",
}
_FILTERS = {"PRICE_FILTER": ("tickSize", "tick_size"), "LOT_SIZE": ("stepSize", "lot_size")}
_DATED = re.compile(r"_\d{6}$")  # a contract that expires, and so has no funding


class Binance(Vendor):
    def __init__(self, feed: BinanceFeed, context: ProviderContext) -> None:
        self.http = Http(context, feed.base_url, policy(feed.market or "spot"))
        self._feed, self._now, self._scratch = feed, context.now, context.scratch
        self._archive, self._rest = Archive(self.http, feed), Rest(self.http, feed, context.now)
        self._entries: dict[str, dict[str, Any]] = {}
        self._has_all_entries = False

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        yield from self._fetch(symbol, folder).answers(span)

    def answers_again(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        yield from replace(self._fetch(symbol, folder), again=True).answers(span)

    def _fetch(self, symbol: str, folder: Path) -> Fetch:
        return _FETCHES[self._feed.kind](
            self._feed, symbol.upper(), self._archive, self._rest, folder, self._now
        )

    def catalog(self) -> dict[str, Instrument]:
        if not (entries := self._all_entries()):
            raise ProviderError(f"{self._no_symbols}. Check base_url.", lasting=True)
        known = dict.fromkeys(sorted(self._archived), Instrument()) | {
            symbol: Instrument(
                _attributes(entry), moment_in(entry, "onboardDate"), moment_in(entry, "deliveryDate")
            )
            for symbol, entry in entries.items()
        }
        perpetuals_only = self._feed.kind is Kind.FUNDING or self._feed.series in ("index", "premium")
        return {
            symbol: each for symbol, each in known.items() if not (perpetuals_only and _DATED.search(symbol))
        }

    def instrument(self, symbol: str) -> Instrument:
        return self.instrument_since(symbol, day_number(self._feed.start) * DAY)

    def instrument_since(self, symbol: str, since: int) -> Instrument:
        symbol, filler = symbol.upper(), self._feed.kind is not Kind.TRADES
        if symbol not in self._entries and self._feed.market == "spot" and not self._feed.patterns:
            self._entries |= self._rest.symbols(symbol)  # all of them are many megabytes
        entry = self._entries.get(symbol) or self._all_entries().get(symbol)
        with TemporaryDirectory(dir=self._scratch) as folder:
            life = Life(symbol, since, self._archive, self._rest, Path(folder), self._now(), self._in_archive)
            if entry:
                first, pauses = life.beginning(entry)
                return Instrument(_attributes(entry), first, life.end(entry), pauses, filler)
            if not self._entries:  # nothing says that it was removed
                if (first := life.beginning({})[0]) or life.in_archive_alone():
                    return Instrument(listed_from=first)
            elif ends := life.in_archive_alone():
                return Instrument({}, *ends, filler=filler)
        if not self._entries:
            problem = f"{self._no_symbols}, and its archive has nothing for {symbol!r}. "
            problem += "Check the symbol and base_url."
        else:
            near = suggestion(symbol, self._entries, most=3)
            problem = f"Binance has no {self._feed.market} symbol {symbol!r}, listed or in its archive.{near}"
        raise ProviderError(problem, lasting=True)

    @property
    def _no_symbols(self) -> str:
        return f"Binance lists no {self._feed.market} symbols at {self._rest.exchange_info}"

    def _all_entries(self) -> dict[str, dict[str, Any]]:
        if not self._has_all_entries:
            self._entries |= self._rest.symbols()
            self._has_all_entries = True
        return self._entries

    @cached_property
    def _archived(self) -> set[str]:
        if self._feed.only_recorded:
            return set()
        bars = self._archive.of_bars("1m")
        is_bars = (self._feed.kind, self._feed.series) == (Kind.CANDLES, "trades")
        return bars.symbols() | (set() if is_bars else self._archive.symbols())

    @cached_property
    def _archive_is_listed(self) -> bool:
        try:
            return bool(self._archived)
        except BannedError:
            raise
        except ProviderError:
            return False

    def _in_archive(self, symbol: str) -> bool | None:
        return symbol in self._archived if self._archive_is_listed else None


def _attributes(entry: dict[str, Any]) -> dict[str, str]:
    found = {ours: entry.get(theirs) for theirs, ours in _ATTRIBUTES.items()}
    for rule in entry.get("filters", ()):
        if names := _FILTERS.get(rule.get("filterType")):
            found[names[1]] = rule.get(names[0])
    return {name: value for name, value in found.items() if value}
