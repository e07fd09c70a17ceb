"""Massive's US stock data: unadjusted, and under the symbol that traded on the day."""

from collections.abc import Iterator, Mapping

from resources.core.times import DAY, HOUR, MINUTE
from resources.kinds import Kind
from resources.providers.base import Defaults, Instrument
from resources.providers.http.provider import NetworkFeed, NetworkProvider
from resources.settings.model import Prices

_ROWS_PER_DAY = {Kind.TRADES: 200_000, Kind.QUOTES: 1_000_000}


class MassiveProvider(NetworkProvider[NetworkFeed]):
    kinds = (Kind.CANDLES, Kind.TRADES, Kind.QUOTES, Kind.ACTIONS)
    feed_model = NetworkFeed
    vendor_class = "resources.providers.massive.history:Massive"
    prices = Prices.RAW

    def catalog(self) -> Mapping[str, Instrument]:
        return self._vendor.catalog()

    def rows_per_day(self, symbol: str) -> int:
        return _ROWS_PER_DAY.get(self.feed.kind, 0)

    @classmethod
    def defaults(cls, feed: NetworkFeed) -> Defaults:
        if feed.kind is Kind.ACTIONS:  # one may be entered weeks after its ex-date
            return Defaults(recheck=28 * DAY, refresh=4 * HOUR)
        if feed.daily:
            # The free plan has nothing of today. In a whole market, many a ticker goes a day untraded.
            return Defaults(delay=12 * HOUR, sparse=bool(feed.patterns), recheck=3 * DAY, refresh=4 * HOUR)
        # Friday night's trades may be reported on Monday.
        recheck = {Kind.CANDLES: DAY, Kind.TRADES: 3 * DAY}.get(feed.kind, 0)
        return Defaults(delay=16 * MINUTE, sparse=feed.on_grid, recheck=recheck)

    @classmethod
    def check_settings(cls, feed: NetworkFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        if feed.step and not feed.daily and (feed.step % MINUTE or HOUR % feed.step):
            yield "timeframe", f"massive has whole minutes that divide an hour, and 1d, not {feed.timeframe}."
