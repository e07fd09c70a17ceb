"""A venue's bars: one for each slot of the trading hours, revised when the source corrects it."""

from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.calendars.names import ALWAYS_OPEN, FOREX
from resources.core.times import DAY, MINUTE, time_property
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec


class Candle(NamedTuple):
    """One revision of a bar."""

    feed: str
    symbol: str
    open_ns: int
    close_ns: int
    open: Decimal | None
    high: Decimal | None
    low: Decimal | None
    close: Decimal | None
    volume: Decimal | None
    adj_close: Decimal | None
    quote_volume: Decimal | None
    taker_buy_volume: Decimal | None
    trade_count: int | None
    revision: int
    observed_ns: int
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    timeframe: str = ""
    instrument: str = ""

    open_time = time_property("open_ns")
    close_time = time_property("close_ns")
    observed_at = time_property("observed_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["candle"]:
        return "candle"


def _oddities(bars: Floats) -> dict[str, Any]:
    high, low, ends = bars["high"], bars["low"], np.stack([bars["open"], bars["close"]])
    return {
        "no_price": np.isnan(high + low + ends.sum(axis=0)),
        "high_below_low": high < low,
        "outside_high_low": (high >= low) & ((ends > high) | (ends < low)).any(axis=0),
        "negative_volume": bars["volume"] < 0,
    }


def _prices(bars: Floats) -> dict[str, Any]:
    prices = np.stack([bars[name] for name in _PRICES])
    high, low = np.fmax.reduce(prices), np.fmin.reduce(prices)
    flags = {"unpriced": np.isnan(bars["close"]), "active": (high != low) | (bars["volume"] > 0)}
    return {**bars, "high": high, "low": low, **flags}


def _closes(calendar: Calendar, step: int, stamps: Ints, days: Ints) -> Ints:
    if step != DAY:
        return stamps + step
    closes = calendar.day_closes(days)
    if calendar.name not in (ALWAYS_OPEN, FOREX):
        return closes
    # With no bell, a source may cut its days later than the calendar does. A stamp at the close is no open.
    at_close = (closes - MINUTE <= stamps) & (stamps <= closes)
    return np.where(
        at_close | (stamps == calendar.day_starts(days)), closes, np.maximum(closes, stamps + DAY)
    )


_PRICES = ("open", "high", "low", "close")

SPEC = KindSpec(
    singular="candle",
    time_field="open_time",
    fields=(
        *(Field(name, required=True) for name in _PRICES),
        Field("volume"),
        Field("adj_close", tolerance=1e-6),
        Field("quote_volume"),
        Field("taker_buy_volume"),
        Field("trade_count", FieldType.INTEGER),
        Field("date", FieldType.DATE, stored=False),  # of a daily bar, where the source wrote one
    ),
    completeness=Completeness.GRID,
    event=Candle,
    revised=True,
    oddities=_oddities,
    judged=(*_PRICES, "volume"),
    prices=_prices,
    rebased=("close", "adj_close"),
    needs_any_of=_PRICES,
    closes=_closes,
    replay_rank=1,
    facts=("fact_candle",),
    bytes_per_row=500,
)
