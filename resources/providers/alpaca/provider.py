"""Alpaca's US stock data: unadjusted, and under the symbol that traded on the day."""

from collections.abc import Iterator

from resources.core.times import DAY, HOUR, MINUTE
from resources.kinds import Kind
from resources.providers.alpaca.options import AlpacaFeed, timeframe_name
from resources.providers.base import Defaults
from resources.providers.http.provider import NetworkProvider


class AlpacaProvider(NetworkProvider[AlpacaFeed]):
    kinds = (Kind.CANDLES, Kind.TRADES, Kind.QUOTES, Kind.ACTIONS)
    feed_model = AlpacaFeed
    vendor_class = "resources.providers.alpaca.history:Alpaca"

    def rows_per_day(self, symbol: str) -> int:
        if self.feed.kind is Kind.ACTIONS:
            return 0
        rows = 1_000_000 if self.feed.kind is Kind.QUOTES else 200_000
        return rows if self.feed.data_feed == "sip" else rows // 20

    @classmethod
    def defaults(cls, feed: AlpacaFeed) -> Defaults:
        if feed.kind is Kind.ACTIONS:  # one may be entered weeks after its ex-date
            return Defaults(recheck=28 * DAY)
        if feed.daily:  # its volume grows until 20:00, which on a half day is seven hours after the close
            return Defaults(delay=8 * HOUR, sparse=feed.data_feed != "sip", recheck=3 * DAY)
        # The free plan has nothing from the last 15 minutes.
        bars = feed.kind is Kind.CANDLES
        return Defaults(delay=16 * MINUTE, sparse=bars, recheck=DAY if bars else 0)

    @classmethod
    def check_settings(cls, feed: AlpacaFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        if feed.step and not timeframe_name(feed.step):
            offered = "whole minutes below an hour, whole hours and 1d"
            yield "timeframe", f"Alpaca has {offered}, not {feed.timeframe}."
        for symbol in feed.symbols:
            if "," in symbol or "/" in symbol:
                yield "symbols", f'{symbol!r} is not one US stock. List them like ["AAPL", "BRK.B"].'
