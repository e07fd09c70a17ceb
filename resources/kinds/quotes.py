"""Each change of the best bid and ask."""

from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from resources.core.times import optional_time_property, time_property
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec, single_prices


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
    quoted_ns: int | None = None
    venue: str = ""
    instrument: str = ""

    quoted_at = optional_time_property("quoted_ns")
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


def _prices(quotes: Floats) -> dict[str, Any]:
    """A side that is null or zero is absent. A one-sided quote is sound, and has no middle to compare."""
    bid, ask = quotes["bid"], quotes["ask"]
    lower = np.fmin(bid, ask)
    neither_above_zero = np.fmax(bid, ask) <= 0
    price = np.where(
        (bid > 0) & (ask > 0), (bid + ask) / 2, np.where((lower < 0) | neither_above_zero, lower, np.nan)
    )
    return single_prices(price, np.zeros(len(price)), np.isnan(lower))


SPEC = KindSpec(
    singular="quote",
    time_field="received_at",
    fields=(
        Field("bid", required=True),
        Field("ask", required=True),
        Field("bid_size"),
        Field("ask_size"),
        Field("quote_id", FieldType.TEXT, shown=False),
        Field("quoted_at", FieldType.TIME),
    ),
    completeness=Completeness.STREAM,
    event=Quote,
    identity=("quote_id",),
    oddities=_oddities,
    judged=("bid", "ask", "bid_size", "ask_size"),
    prices=_prices,
    venue_clock="quoted_at",
    replay_rank=3,
    facts=("fact_quote",),
    bytes_per_row=420,
)
