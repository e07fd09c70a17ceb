"""The settings of a feed that only network providers read."""

from typing import Annotated, Literal

from resources.settings.values import Section, Word


class VendorOptions(Section):
    market: Annotated[Literal["spot", "usdm"], Word] | None = None
    trades: Annotated[Literal["aggregate", "raw"], Word] = "aggregate"
    base_url: str | None = None


# Changing one of these would give stored rows another meaning.
VENDOR_MEANING = ("market", "trades")
