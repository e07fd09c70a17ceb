"""Each change of the best bid and ask."""

from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from resources.core.times import time_property
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec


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

    received_at = time_property("received_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["quote"]:
        return "quote"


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
