"""Each change of the best bid and ask."""

from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from resources.core.times import timestamp
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec

if TYPE_CHECKING:
    from pandas import Timestamp


class Quote(NamedTuple):
    feed: str
    symbol: str
    received_ns: int
    bid: Decimal | None
    ask: Decimal | None
    bid_size: Decimal | None
    ask_size: Decimal | None
    trading_day: date
    replay_ns: int
    replay_sequence: int

    @property
    def kind(self) -> Literal["quote"]:
        return "quote"

    @property
    def received_at(self) -> "Timestamp":
        return timestamp(self.received_ns)

    @property
    def replay_at(self) -> "Timestamp":
        return timestamp(self.replay_ns)


def _oddities(quotes: Floats) -> dict[str, Any]:
    return {
        "crossed": quotes["bid"] > quotes["ask"],
        "negative_size": (quotes["bid_size"] < 0) | (quotes["ask_size"] < 0),
    }


SPEC = KindSpec(
    singular="quote",
    time_field="received_at",
    fields=(
        Field("bid", required=True),
        Field("ask", required=True),
        Field("bid_size"),
        Field("ask_size"),
        Field("quote_id", FieldType.TEXT, shown=False),
    ),
    completeness=Completeness.STREAM,
    event=Quote,
    identity=("quote_id",),
    oddities=_oddities,
    judged=("bid", "ask", "bid_size", "ask_size"),
    facts=("fact_quote",),
    bytes_per_row=420,
)
