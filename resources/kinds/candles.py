"""A venue's bars: one for each slot of the trading hours, revised when the source corrects it."""

from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.calendars.names import ALWAYS_OPEN, FOREX
from resources.core.times import DAY, MINUTE, time_property
from resources.kinds.base import Completeness, Field, FieldType, Floats, KindSpec
from resources.kinds.in_files import TIME_NAMES, VOLUME_NAMES, InFiles, Parser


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
    open_interest: Decimal | None = None

    open_time = time_property("open_ns")
    close_time = time_property("close_ns")
    observed_at = time_property("observed_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["candle"]:
        return "candle"


def _oddities(bars: Floats) -> dict[str, Any]:
    high, low, ends = bars["high"], bars["low"], np.stack([bars["open"], bars["close"]])
    # A day on which nothing traded may have only its settlement.
    is_idle = np.isnan([bars["open"], high, low]).all(axis=0) & (bars["volume"] == 0)
    return {
        "no_price": np.isnan(bars["close"]) | (np.isnan(bars["open"] + high + low) & ~is_idle),
        "high_below_low": high < low,
        "outside_high_low": (high >= low) & ((ends > high) | (ends < low)).any(axis=0),
        "negative_volume": bars["volume"] < 0,
    }


def _prices(bars: Floats) -> dict[str, Any]:
    prices = np.stack([bars[name] for name in _PRICES])
    high, low = np.fmax.reduce(prices), np.fmin.reduce(prices)
    settled = np.isnan(bars["open"])  # a filler has all four prices, and a settlement only the close
    has_volume = np.abs(bars["volume"]) > 0  # one below zero is a flaw of its own, and no silence
    flags = {"unpriced": np.isnan(bars["close"]), "active": (high != low) | has_volume | settled}
    return {**bars, "high": high, "low": low, **flags}


def _closes(calendar: Calendar, step: int, stamps: Ints, days: Ints) -> Ints:
    if step != DAY:
        return stamps + step
    closes = calendar.day_closes(days)
    if calendar.name not in (ALWAYS_OPEN, FOREX):
        return closes
    # With no bell, a source may cut its days later than the calendar does. A stamp at the close is no open.
    at_close = (closes - MINUTE <= stamps) & (stamps <= closes)
    at_start = stamps == calendar.day_starts(days)
    return np.where(at_close | at_start, closes, np.maximum(closes, stamps + DAY))


_PRICES = ("open", "high", "low", "close")
_NAMES = {
    "time": f"""
        open_time time_open opened_at start_time time_period_start window_start ts_event period_start
        candle_begin_time candle_date_time_utc begin {TIME_NAMES} start
    """,
    "close_time": "close_time time_close end_time time_period_end period_end bar_end bar_ending_time",
    "open": """
        open open_price opening_price price_open px_open o 시가 开盘 开盘价 開盤 開盤價 始値
        откр открытие цена_открытия eröffnung eröffnungskurs erster ouverture apertura abertura otwarcie
        eröffn 오픈
    """,
    "high": """
        high high_price highest_price price_high px_high h 고가 最高 最高价 最高價 高 高値
        макс максимум максимальная_цена hoch höchstkurs plus_haut máximo máxima najwyzszy
    """,
    "low": """
        low low_price lowest_price price_low px_low l 저가 最低 最低价 最低價 低 安値
        мин минимум минимальная_цена tief tiefstkurs plus_bas mínimo mínima najnizszy
    """,
    "close": """
        close close_price closing_price price_close close/last px_last c 종가 收盘 收盘价 收盤 收盤價 終値
        закр закрытие цена_закрытия schluss schlusskurs clôture cierre fechamento
        zamkniecie
    """,
    "volume": f"""
        volume tickvol tick_volume vol base_volume volume_traded total_volume shares_traded
        total_traded_quantity tottrdqty ttl_trd_qnty no_of_shares volume_from candle_acc_trade_volume
        v 交易量 总手 {VOLUME_NAMES}
    """,
    "adj_close": """
        adj_close adjusted_close close_adj close_adjusted adjusted 수정종가 调整后收盘价 調整後終値
    """,
    "quote_volume": "quote_volume quote_asset_volume volume_currency volume_to vol_quote vol_ccy_quote",
    "trade_count": "trade_count count number_of_trades num_trades no_of_trades trades transactions n",
    "taker_buy_volume": "taker_buy_volume taker_buy_base_volume taker_buy_base_asset_volume taker_buy_base",
    "finished": "complete completed is_complete is_closed is_final confirm",
    "open_interest": "",  # many files of shares have the column, full of zeros
    "up_volume": "",
    "down_volume": "",
}
_STAND_INS = {
    "close": """
        last last_price latest trade_price price 현재가 цена zuletzt dernier último
        settle settlement settle_price settlement_price 结算价
    """
}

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
        Field("open_interest"),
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
    # Bars often come with a last price, a bid and an ask.
    files=InFiles(_NAMES, Parser.BARS, _STAND_INS, _PRICES, dates_alone=True, precedence=2),
    facts=("fact_candle",),
    bytes_per_row=500,
)
