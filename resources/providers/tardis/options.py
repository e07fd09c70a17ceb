"""The settings of a Tardis feed."""

from typing import Annotated

from resources.settings.model import Feed
from resources.settings.values import BaseUrl, Word


class TardisFeed(Feed):
    meaning = (*Feed.meaning, "exchange")

    exchange: Annotated[str, Word] | None = None  # Tardis's id for it, where that is not `venue`
    base_url: BaseUrl | None = None
