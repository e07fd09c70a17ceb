"""Tardis.dev's daily CSV datasets of trades, quotes and books."""

from collections.abc import Iterator

from resources.core.times import DAY, HOUR
from resources.kinds import Kind
from resources.providers.base import Defaults
from resources.providers.http.provider import NetworkProvider
from resources.providers.tardis.options import TardisFeed

_ROWS_PER_DAY = {Kind.TRADES: 500_000, Kind.QUOTES: 2_000_000, Kind.BOOK: 30_000_000}


class TardisProvider(NetworkProvider[TardisFeed]):
    feed_model = TardisFeed
    vendor_class = "resources.providers.tardis.history:Tardis"
    kinds = tuple(_ROWS_PER_DAY)

    def rows_per_day(self, symbol: str) -> int:
        return _ROWS_PER_DAY[self.feed.kind]

    @classmethod
    def defaults(cls, feed: TardisFeed) -> Defaults:
        # A day's file appears at about 06:00 the next day, and its last trades may be in the file after it.
        return Defaults(delay=32 * HOUR, recheck=3 * DAY if feed.kind is Kind.TRADES else 0)

    @classmethod
    def check_settings(cls, feed: TardisFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        if (feed.exchange or feed.venue) == "tardis":
            yield "venue", 'name the exchange by its id at Tardis, like venue = "binance-futures".'
