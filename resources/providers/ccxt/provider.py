"""Any exchange that ccxt knows, with our own paging and HTTP."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from resources.core.errors import suggestion
from resources.core.times import DAY, MINUTE
from resources.kinds import Kind
from resources.providers.base import Defaults, Instrument
from resources.providers.ccxt.options import BINANCE, CcxtFeed
from resources.providers.http.provider import NetworkProvider


class CcxtProvider(NetworkProvider[CcxtFeed]):
    feed_model = CcxtFeed
    vendor_class = "resources.providers.ccxt.history:Ccxt"
    kinds = (Kind.CANDLES, Kind.TRADES, Kind.FUNDING, Kind.OPEN_INTEREST)
    all_series = True

    def catalog(self) -> Mapping[str, Instrument]:
        return self._vendor.catalog()

    def rows_per_day(self, symbol: str) -> int:
        return 1_000_000 if self.feed.exchange_id in BINANCE else 100_000

    @classmethod
    def defaults(cls, feed: CcxtFeed) -> Defaults:
        bars = feed.kind is Kind.CANDLES
        sparse = bars and feed.series == "trades" and feed.exchange_id not in BINANCE
        return Defaults(delay=5 * MINUTE, sparse=sparse, recheck=DAY if bars else 0)

    @classmethod
    def check_settings(cls, feed: CcxtFeed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        spec = find_spec("ccxt")
        if spec is None or spec.origin is None:
            yield "provider", 'ccxt is an extra. Install it with: pip install "marketdata-assets[ccxt]"'
            return
        # ccxt takes seconds to import, and has a module for each exchange.
        known = [module.stem for module in Path(spec.origin).parent.glob("[!_]*.py")]
        if (name := feed.exchange_id) not in known:
            problem = f'{name!r} is not the id of an exchange in ccxt, such as "kraken".'
            yield "exchange" if feed.exchange else "venue", problem + suggestion(name, known)
