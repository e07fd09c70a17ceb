"""A venue's trades."""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from resources.core.times import optional_time_property, time_property
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec, single_prices
from resources.kinds.in_files import TIME_NAMES, VOLUME_NAMES, InFiles, Parser


class Side(StrEnum):
    """The taker's side."""

    BUY = "buy"
    SELL = "sell"


class CountsFor(StrEnum):
    """What a trade counts for in a bar, where its sale conditions keep it from setting a price."""

    VOLUME = "volume"
    NOTHING = "nothing"


class Trade(NamedTuple):
    feed: str
    symbol: str
    executed_ns: int
    price: Decimal | None
    size: Decimal | None
    side: Side | None
    trade_id: str | None
    exchange: str | None
    trading_day: date
    replay_ns: int
    replay_sequence: int
    received_ns: int | None = None
    conditions: str | None = None
    counts_for: CountsFor | None = None
    venue: str = ""
    instrument: str = ""
    replaces: int | None = None  # in an `observed` plan, the `replay_sequence` of the event that it corrects

    executed_at = time_property("executed_ns")
    received_at = optional_time_property("received_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["trade"]:
        return "trade"


def _oddities(trades: Floats) -> dict[str, Any]:
    return {"no_price": np.isnan(trades["price"]), "size_not_positive": ~(trades["size"] > 0)}


_NAMES = {
    "time": f"""
        executed_at transact_time participant_timestamp ts_event time_exchange sip_timestamp {TIME_NAMES}
        ts_recv
    """,
    "price": "price trade_price px last last_price p 체결가 가격 价格 成交价 成交价格 价 цена preis",
    "size": f"""
        size qty quantity trade_size base_amount volume vol amount shares sz q s
        체결량 수량 数量 количество menge {VOLUME_NAMES}
    """,
    "side": "side taker_side aggressor_side aggressor direction buy_sell oper",
    "buyer_is_maker": "is_buyer_maker buyer_maker buyer_is_maker",
    "trade_id": "trade_id agg_trade_id aggregate_trade_id id tid trd_match_id tradeno i",
    "first_trade_id": "first_trade_id",
    "exchange": "",
    "conditions": "conditions sale_conditions sale_condition",
    "tape": "tape",
    "cancelled": "",
    "exact_size": "",  # where `size` has lost its fraction
    "received_at": "received_at ts_recv time_coinapi sip_timestamp local_timestamp",
}

SPEC = KindSpec(
    singular="trade",
    time_field="executed_at",
    fields=(
        Field("price", required=True),
        Field("size", required=True),
        Field("side", FieldType.LABEL, choices=Side),
        Field("trade_id", FieldType.TEXT),
        Field("exchange", FieldType.LABEL),  # that reported it, where ids are unique only within one
        Field("received_at", FieldType.TIME),
        Field("conditions", FieldType.LABEL, remark=True),  # the source's codes, joined by commas
        Field("counts_for", FieldType.LABEL, choices=CountsFor, remark=True),
        Field("void", FieldType.FLAG, stored=False),  # it holds a place in a run of ids, and is no trade
    ),
    completeness=Completeness.STREAM,
    event=Trade,
    identity=("trade_id", "exchange"),
    oddities=_oddities,
    judged=("price", "size"),
    prices=lambda trades: single_prices(trades["price"], trades["size"], np.isnan(trades["price"])),
    replay_rank=2,
    counts_ids=True,
    makes_bars=True,
    files=InFiles(_NAMES, Parser.TRADES, prices=("price",)),
    facts=("fact_trade", "fact_bar"),
    bytes_per_row=410,
)
