"""A plan's events, set aside by instrument, and what is known of each instrument."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa

from replay.plans.manifest import InstrumentNote
from resources.calendars.names import ALWAYS_OPEN, FOREX
from resources.kinds import Kind
from resources.records.decimals import NO_DIGITS, exact, needed_digits
from resources.records.tables import pc
from resources.settings.model import Feed

PRICES = ("open", "high", "low", "close", "price", "bid", "ask")
SIZES = ("volume", "size", "bid_size", "ask_size")
# Files do not say which currencies a pair has, so its name must.
_QUOTED_IN = "FDUSD|USDT|USDC|BUSD|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|KRW|TRY|BRL|BTC|XBT|ETH|BNB|DAI"
_PAIR = re.compile(rf"(.+?)[-_/]?({_QUOTED_IN})(?:[:_]({_QUOTED_IN}))?(?:[-_](PERP|SWAP))?")


@dataclass
class Step:
    """An instrument's tick or lot: as its source states it, if all of its values are multiples of that."""

    stated: Decimal | None
    digits: int = 0  # after the point, that its values need
    largest: Decimal = Decimal(0)

    def add(self, name: str, column: pa.ChunkedArray) -> None:
        values = exact(name, column)
        units = values.units.filled(0)
        self.digits = max(self.digits, needed_digits(column, NO_DIGITS).scale)
        self.largest = max(self.largest, Decimal(int(abs(units).max())).scaleb(-values.scale))
        if self.stated:
            step = (Fraction(self.stated) * 10**values.scale).numerator
            if (units.astype(object if step >= 2**63 else units.dtype) % step).any():
                self.stated = None

    @property
    def precision(self) -> int:
        return len(self.text.partition(".")[2])

    @property
    def text(self) -> str:
        return f"{self.stated or Decimal(1).scaleb(-self.digits):f}"


@dataclass
class Market:
    """One instrument at one venue."""

    venue: str
    name: str
    note: InstrumentNote
    tick: Step
    lot: Step
    tables: Callable[[], Iterator[pa.Table]]  # once, in the plan's order, each with whole instants
    feeds: dict[str, Feed] = field(default_factory=dict)

    def parts(self) -> Iterator[tuple[Feed, pa.Table]]:
        for table in self.tables():
            for feed, places in self.places_in(table):
                yield feed, table.take(places)

    def places_in(self, table: pa.Table) -> Iterator[tuple[Feed, np.ndarray]]:
        for feed in self.feeds.values():
            if len(places := np.flatnonzero(pc.equal(table["feed"], feed.name).to_numpy())):
                yield feed, places

    def of_kind(self, kind: Kind) -> list[Feed]:
        return [feed for feed in self.feeds.values() if feed.kind is kind]

    @property
    def contract(self) -> Mapping[str, str | None]:
        return self.note.get("contract") or {}

    @property
    def is_pair(self) -> bool:
        return not self.contract and any(
            feed.calendar in (ALWAYS_OPEN, FOREX) for feed in self.feeds.values()
        )

    @property
    def currencies(self) -> tuple[str, str] | None:
        """Its base and its quote, where the source or its name says."""
        named = _PAIR.fullmatch(self.name.upper()) if self.is_pair else None
        if quote := self.note["quote_currency"] or (named and named[2]):
            return self.note["base_currency"] or (named[1] if named else self.name), quote
        return None

    @property
    def settled_in(self) -> str | None:
        """None unless it is a perpetual."""
        named = _PAIR.fullmatch(self.name.upper())
        if named and named[3]:
            return named[3]
        on_futures_venue = re.search(r"-(usdm|futures|swap)$", self.venue.lower())
        if self.is_pair and (on_futures_venue or (named and named[4]) or self.of_kind(Kind.FUNDING)):
            return (self.currencies or ("", "USD"))[1]
        return None
