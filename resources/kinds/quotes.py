"""Each change of the best bid and ask."""

from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from resources.core.times import optional_time_property, time_property
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec, single_prices
from resources.kinds.in_files import TIME_NAMES, InFiles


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
    replaces: int | None = None  # in an `observed` plan, the `replay_sequence` of the event that it corrects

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
    odd = np.where((lower < 0) | neither_above_zero, lower, np.nan)
    price = np.where((bid > 0) & (ask > 0), (bid + ask) / 2, odd)
    return single_prices(price, np.zeros(len(price)), np.isnan(lower))


_NAMES = {
    "time": f"""
        received_at local_timestamp event_time ts_recv sip_timestamp {TIME_NAMES} ts_event transaction_time
        participant_timestamp
    """,
    "bid": """
        bid bid_price best_bid_price best_bid bid_px bid_px_00 bid1 bp rate_bid
        매수호가 买价 买一价 покупка
    """,
    "ask": """
        ask ask_price best_ask_price best_ask ask_px ask_px_00 ask1 offer ap rate_ask
        매도호가 卖价 卖一价 продажа
    """,
    "bid_size": """
        bid_size bid_qty best_bid_qty best_bid_size bid_quantity bid_amount bid_volume bid_vol bid_sz
        bid_sz_00 bs 매수잔량 买量 买一量
    """,
    "ask_size": """
        ask_size ask_qty best_ask_qty best_ask_size ask_quantity ask_amount ask_volume ask_vol ask_sz
        ask_sz_00 offer_size as 매도잔량 卖量 卖一量
    """,
    "quote_id": "quote_id update_id",
    "quoted_at": "quoted_at ts_event time_exchange participant_timestamp transaction_time timestamp",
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
    files=InFiles(_NAMES, prices=("bid", "ask")),
    facts=("fact_quote",),
    bytes_per_row=420,
)
