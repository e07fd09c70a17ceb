"""The settings of an Alpaca feed."""

from typing import Annotated, Literal

from resources.core.times import DAY, HOUR, MINUTE
from resources.settings.model import Feed
from resources.settings.values import BaseUrl, Word


class AlpacaFeed(Feed):
    meaning = (*Feed.meaning, "data_feed")

    data_feed: Annotated[Literal["sip", "iex", "otc", "boats"], Word] = "sip"
    base_url: BaseUrl | None = None


def timeframe_name(step: int) -> str | None:
    if step == DAY:
        return "1Day"
    if step % HOUR == 0:
        return f"{step // HOUR}Hour"
    return f"{step // MINUTE}Min" if step < HOUR and step % MINUTE == 0 else None
