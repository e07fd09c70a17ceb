"""Tiingo's daily bars as they traded, with their splits and dividends."""

from collections.abc import Iterator

from resources.core.intervals import Span
from resources.core.times import FOREVER, HOUR
from resources.kinds import Kind
from resources.providers.base import Defaults
from resources.providers.http.provider import NetworkFeed, NetworkProvider
from resources.settings.model import Prices


class TiingoProvider(NetworkProvider[NetworkFeed]):
    kinds = (Kind.CANDLES, Kind.ACTIONS)
    feed_model = NetworkFeed
    vendor_class = "resources.providers.tiingo.history:Tiingo"
    prices = Prices.RAW

    def restated(self) -> Span:
        """Its adjusted close. The whole range costs one request, as a day does, and brings any correction."""
        return Span(-FOREVER, FOREVER)

    @classmethod
    def defaults(cls, feed: NetworkFeed) -> Defaults:
        # A day is final at 20:00. Bars are due from the close, which may be 13:00, and actions from midnight.
        return Defaults(delay=(8 if feed.on_grid else 20) * HOUR, refresh=4 * HOUR)

    @classmethod
    def check_settings(cls, feed: NetworkFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        if feed.step and not feed.daily:
            yield "timeframe", f"tiingo has only 1d, not {feed.timeframe}."
        for symbol in feed.symbols:
            if "." in symbol:
                yield "symbols", f"Tiingo writes {symbol!r} as {symbol.replace('.', '-')!r}."
