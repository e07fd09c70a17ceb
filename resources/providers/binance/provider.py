"""Binance spot and USD-M: the public archive for bulk history, and REST for what it lacks."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from resources.core.times import DAY, HOUR, MINUTE
from resources.kinds import Kind
from resources.providers.base import Defaults, Instrument
from resources.providers.binance.options import BinanceFeed
from resources.providers.http.provider import NetworkProvider
from resources.providers.stream import Stream

if TYPE_CHECKING:
    from resources.providers.binance.rest import Rest

TIMEFRAMES = ("1s", "1m", "3m", "5m", "15m", "30m", "1h", "2h", "4h", "6h", "8h", "12h", "1d")
_OPEN_INTEREST_PERIODS = ("5m", "15m", "30m", "1h", "2h", "4h", "6h", "12h", "1d")


class BinanceProvider(NetworkProvider[BinanceFeed]):
    feed_model = BinanceFeed
    vendor_class = "resources.providers.binance.history:Binance"
    kinds = (Kind.CANDLES, Kind.TRADES, Kind.FUNDING, Kind.OPEN_INTEREST)
    streamed_kinds = (Kind.CANDLES, Kind.TRADES, Kind.QUOTES, Kind.BOOK)
    all_series = True

    def stream(self) -> Stream:
        from resources.providers.binance.stream import BinanceStream

        return BinanceStream(self)

    def rest(self) -> "Rest":
        """For the stream, which outlives any outage of a host."""
        from resources.providers.binance.rest import Rest

        self._vendor.http.forgive()
        return Rest(self._vendor.http, self.feed, self.context.now)

    def catalog(self) -> Mapping[str, Instrument]:
        return self._vendor.catalog()

    def rows_per_day(self, symbol: str) -> int:
        busy = symbol.upper().startswith(("BTCUSD", "ETHUSD", "SOLUSD"))
        return (1_000_000 if busy else 100_000) * (3 if self.feed.trades == "raw" else 1)

    @classmethod
    def defaults(cls, feed: BinanceFeed) -> Defaults:
        if feed.archive_only:
            return Defaults(delay=36 * HOUR)  # a day's file appears during the next morning
        # Two days let the archive's records replace those first taken from REST.
        if feed.kind is Kind.OPEN_INTEREST:
            return Defaults(delay=10 * MINUTE, recheck=2 * DAY)
        return Defaults(delay=2 * MINUTE, recheck=2 * DAY if feed.kind is Kind.CANDLES else 0)

    @classmethod
    def with_defaults(cls, feed: BinanceFeed) -> BinanceFeed:
        feed = super().with_defaults(feed)
        if feed.market == "usdm" and feed.unnamed_venue:  # a perpetual is not the spot pair of its name
            return feed.model_copy(update={"venue": f"{feed.unnamed_venue}-usdm"})
        return feed

    @classmethod
    def check_settings(cls, feed: BinanceFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        if feed.market is None:
            yield "market", 'binance needs it: "spot", or "usdm" for USD-margined futures.'
        if feed.market == "spot" and (feed.kind.spec.cadence or feed.series != "trades"):
            what = feed.kind if feed.kind.spec.cadence else f"{feed.series} candles"
            yield "market", f'spot has no {what}. Write market = "usdm".'
        offered = TIMEFRAMES[1:] if feed.market == "usdm" else TIMEFRAMES
        offered = _OPEN_INTEREST_PERIODS if feed.kind is Kind.OPEN_INTEREST else offered
        if feed.timeframe and feed.timeframe not in offered:
            yield "timeframe", f"this Binance market has {', '.join(offered)}, not {feed.timeframe}."
        for symbol in feed.symbols:
            usual = re.sub(r"[^\w*?]", "", symbol.partition(":")[0])
            if usual != symbol:
                yield "symbols", f"Binance writes {symbol!r} as {usual.upper()!r}."
