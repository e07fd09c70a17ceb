"""The settings of a Binance feed."""

from typing import Annotated, Literal

from resources.kinds import Kind
from resources.settings.model import Feed
from resources.settings.values import BaseUrl, StreamUrl, Word

_KLINES = {
    "trades": "klines",
    "mark": "markPriceKlines",
    "index": "indexPriceKlines",
    "premium": "premiumIndexKlines",
}


class BinanceFeed(Feed):
    meaning = (*Feed.meaning, "market", "trades")

    market: Annotated[Literal["spot", "usdm"], Word] | None = None
    trades: Annotated[Literal["aggregate", "raw"], Word] = "aggregate"
    base_url: BaseUrl | None = None
    stream_url: StreamUrl | None = None

    @property
    def klines(self) -> str:
        """What the archive and REST call this series of candles."""
        return _KLINES[self.series]

    @property
    def archive_only(self) -> bool:
        """REST gives raw USD-M trades only with an account, and only a month back."""
        return (self.kind, self.market, self.trades) == (Kind.TRADES, "usdm", "raw")
