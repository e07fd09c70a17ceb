"""The settings of a ccxt feed."""

from typing import Annotated

from resources.settings.model import Feed
from resources.settings.values import BaseUrl, Word

BINANCE = frozenset({"binance", "binanceusdm", "binancecoinm", "binanceus"})


class CcxtFeed(Feed):
    meaning = (*Feed.meaning, "exchange")

    exchange: Annotated[str, Word] | None = None  # ccxt's id for it, where that is not `venue`
    base_url: BaseUrl | None = None

    @property
    def exchange_id(self) -> str:
        return self.exchange or self.venue.lower()
