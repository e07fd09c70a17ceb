"""The settings of a feed that only network providers read."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from resources.settings.values import Section, Word


def _base_url(text: str) -> str:
    # The value is never repeated in a message: it may hold a password.
    parts = urlsplit(text)
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError("it must have no user, password or query. Keys come from the environment.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in text:
        raise ValueError('write it with its scheme and host, like "http://127.0.0.1:8080".')
    return text.rstrip("/")


class VendorOptions(Section):
    market: Annotated[Literal["spot", "usdm"], Word] | None = None
    trades: Annotated[Literal["aggregate", "raw"], Word] = "aggregate"
    # ccxt and Tardis: the vendor's id for the exchange, where that is not `venue`.
    exchange: Annotated[str, Word] | None = None
    data_feed: Annotated[Literal["sip", "iex", "otc", "boats"], Word] = "sip"
    base_url: Annotated[str, AfterValidator(_base_url)] | None = None


# Changing one of these would give stored rows another meaning.
VENDOR_MEANING = ("market", "trades", "exchange", "data_feed")
