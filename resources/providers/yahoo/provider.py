"""Yahoo's bars and actions, which it restates after every split."""

from collections.abc import Iterator
from importlib.util import find_spec

from resources.calendars.names import ALWAYS_OPEN, FOREX
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, HOUR, MINUTE
from resources.kinds import Kind
from resources.providers.base import Defaults
from resources.providers.http.provider import NetworkFeed, NetworkProvider
from resources.settings.model import Feed, Prices

# The days that each timeframe reaches back, less one. Yahoo's own 30m bars are known to be faulty.
_REACH = {"1m": 29, "2m": 59, "5m": 59, "15m": 59, "1h": 729}


def history_begins(feed: Feed, now: int) -> int:
    return -FOREVER if feed.daily else now - _REACH[feed.timeframe or ""] * DAY


class YahooProvider(NetworkProvider[NetworkFeed]):
    kinds = (Kind.CANDLES, Kind.ACTIONS)
    feed_model = NetworkFeed
    vendor_class = "resources.providers.yahoo.history:Yahoo"
    prices = Prices.SPLIT_ADJUSTED

    def restated(self) -> Span:
        return Span(history_begins(self.feed, self.context.now()), FOREVER)

    @classmethod
    def defaults(cls, feed: NetworkFeed) -> Defaults:
        if not feed.daily:  # many exchanges' prices come twenty minutes late
            return Defaults(delay=25 * MINUTE, sparse=True, recheck=DAY)
        hours = 1  # from the close. Actions come with their day's bar, and are due from that day's start
        if not feed.on_grid:
            hours = 25 if feed.calendar in (ALWAYS_OPEN, "24/5", FOREX) else 18
        return Defaults(delay=hours * HOUR, recheck=4 * DAY, refresh=2 * HOUR)

    @classmethod
    def check_settings(cls, feed: NetworkFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        if find_spec("yfinance") is None:
            yield "provider", 'yahoo is an extra. Install it with: pip install "marketdata-assets[yahoo]"'
        if feed.step and not feed.daily and feed.timeframe not in _REACH:
            yield "timeframe", f"yahoo has {', '.join(_REACH)} and 1d, not {feed.timeframe}."
