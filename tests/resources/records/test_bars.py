"""One bar, whoever asks: a frame, `fact_bar` from either store, and the rules for suspect data."""

import random
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from marketdata_assets.api import connect
from resources.core.times import MINUTE
from resources.coverage.state import ALL_TIME
from resources.records.bars import bars_of_trades, longer_bars
from resources.store.backends import record_store
from resources.store.parquet import staging
from resources.suspects.rollups import records_as_rollups
from tests.project import ns
from tests.resources.store.markets import differences, merged, table
from tests.small_files import minute, put

pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
HEADER = "ticker,sip_timestamp,price,size,id,exchange,conditions,correction,tape"  # Polygon's
REGULAR, ODD_LOT, OFFICIAL_CLOSE = "0", "37", "15"
OHLCV = ["open", "high", "low", "close", "volume"]
STORES = pytest.mark.parametrize("where", ["postgres", "parquet"])


class Trade(NamedTuple):
    minute: int
    second: int
    price: str
    size: str
    id: str
    exchange: str = "4"
    condition: str = REGULAR

    def line(self):
        return ",".join(["A", minute(self.minute, f"{self.second:02}"), *self[2:], "0", "1"])


def load(project, trades, **when):
    put(project, "data/A.csv", HEADER, *(trade.line() for trade in trades))
    assert project.load("f", **when).failures == []


def bars_by_asker(project):
    """For each, the minutes since 1 January began that have a bar, with its values."""

    def bars(times, rows, number=lambda value: value):
        values = (
            [None if value is None or value != value else number(value) for value in row] for row in rows
        )
        return {(at - ns(minute(0))) // MINUTE: row for at, row in zip(times, values, strict=True) if row[0]}

    frame = connect(project.file).frame("f", timeframe="1m", exact=True)
    facts, feed = merged(project, "fact_bar"), project.settings.feed("f")
    assert differences(project, "fact_bar") == 0
    with project.database.connect() as connection:
        rows = record_store(connection, feed).current("A", ALL_TIME)
    ids = rows["trade_id"].to_pylist()
    rollups = records_as_rollups(
        feed, rows, ids=np.array(ids, np.int64) if all(map(str.isdigit, ids)) else None
    )
    return {
        "frame": bars(frame["open_time"].astype("int64"), frame[OHLCV].values),
        "fact_bar": bars([row[4] for row in facts], [row[5:10] for row in facts]),
        "suspects": bars(rollups["first_ns"], rollups[OHLCV].tolist(), lambda value: Decimal(f"{value:.9f}")),
    }


@STORES
def test_a_minute_with_a_trade_of_no_size_has_no_volume_whoever_asks(project, where):
    project.configure(table(store=where))
    load(project, [Trade(0, n, "10", size, f"{n}") for n, size in enumerate(["1", "", "2"])])
    assert list(bars_by_asker(project).values()) == [{0: [10, 10, 10, 10, None]}] * 3
    assert project.sql("SELECT vwap, trade_count FROM dwd.fact_bar") == [(None, 3)]


@STORES
def test_sale_conditions_count_alike_whoever_asks(project, where):
    project.configure(table(store=where))
    sales = [("500", ODD_LOT), ("10", REGULAR), ("11", REGULAR), ("900", OFFICIAL_CLOSE), ("1", ODD_LOT)]
    trades = [Trade(0, n, price, "2", f"{n}", condition=code) for n, (price, code) in enumerate(sales)]
    load(project, [*trades, Trade(1, 0, "12", "2", "5", condition=ODD_LOT)])
    assert list(bars_by_asker(project).values()) == [{0: [10, 11, 10, 11, 8]}] * 3


def by_hand(trades):
    def place(trade):
        return trade.minute, trade.second, *((int(trade.id), trade.exchange) if trade.id.isdigit() else ())

    minutes, bars = defaultdict(list), {}
    for trade in sorted(trades, key=place):
        if trade.price and trade.condition != OFFICIAL_CLOSE:
            minutes[trade.minute].append(trade)
    for at, its in minutes.items():
        if prices := [Decimal(trade.price) for trade in its if trade.condition == REGULAR]:
            volume = sum(Decimal(trade.size) for trade in its) if all(trade.size for trade in its) else None
            bars[at] = [prices[0], max(prices), min(prices), prices[-1], volume]
    return bars


@STORES
@pytest.mark.parametrize("ids", ["numbers", "numbers within an exchange", "words"])
def test_the_sql_and_the_builder_give_the_bars_that_are_worked_out_by_hand(project, monkeypatch, where, ids):
    """With ties, nulls and conditions, in minutes that several loads, files and waiting rows share."""
    monkeypatch.setattr(staging, "ROWS_PER_GROUP", 20)
    chance, trades = random.Random(ids), []
    for number, unique in enumerate(chance.sample(range(5, 2000), 400)):
        own = {"numbers": (f"{unique}",), "words": (f"t{unique}",)}.get(
            ids, (f"{number // 2}", "84"[number % 2])
        )
        if number % 2 == 0:
            at = chance.randrange(1420, 1460), chance.choice([0, 0, 30, 59])
        price = chance.choices([f"{chance.randint(9000, 11000) / 100}", ""], [20, 1])[0]
        size = chance.choices([f"{chance.randint(1, 900) / 8}", ""], [30, 1])[0]
        condition = chance.choices([REGULAR, ODD_LOT, OFFICIAL_CLOSE], [3, 3, 1])[0]
        trades.append(Trade(*at, price, size, *own, condition=condition))
    trades.sort(key=lambda trade: trade[:2])
    project.configure(table(store=where))
    load(project, trades[::2] if ids != "words" else trades[:150], now=ns(minute(1500)))
    merged(project, "fact_bar")
    load(project, trades, now=ns(minute(1501)))
    expected, found = by_hand(trades), bars_by_asker(project)
    assert len(expected) > 30 and any(volume is None for *_, volume in expected.values())
    if ids == "numbers within an exchange":  # its rollups have no room for an exchange, so ties go as stored
        assert {at: [bar[1], bar[2], bar[4]] for at, bar in found.pop("suspects").items()} == {
            at: [bar[1], bar[2], bar[4]] for at, bar in expected.items()
        }
    assert found == dict.fromkeys(found, expected)


def test_any_keys_make_bars_and_those_make_longer_ones():
    """Here each closes on the trade that brings the volume to another 5."""
    sizes, big = np.array([2, 3, 1, 9, 4]), 10**20
    trades = pa.table(
        {
            "price": ["1.5", "0.25", f"{big}", "-3", "7"],
            "size": sizes.astype(str),
            "side": ["buy", "sell", "buy", "buy", None],
            "counts_for": pa.nulls(5, pa.string()),
        }
    )
    bars = bars_of_trades(trades, [(sizes.cumsum() - sizes) // 5])
    shown = [*OHLCV, "quote_volume", "taker_buy_volume", "trade_count"]
    assert [list(bar.values()) for bar in bars.select(shown).to_pylist()] == [
        ["1.5", "1.5", "0.25", "0.25", "5", "3.75", "2", 2],
        [f"{big}", f"{big}", "-3", "-3", "10", f"{big - 27}", "10", 2],
        ["7", "7", "7", "7", "4", "28", None, 1],
    ]
    [whole] = longer_bars(bars, [np.zeros(3, np.int64)]).select(shown).to_pylist()
    assert list(whole.values()) == ["1.5", f"{big}", "-3", "7", "19", f"{big + 4}.75", None, 5]


@STORES
def test_a_tick_on_the_bell_ends_the_bar_before_it_whoever_asks(project, where):
    """Shanghai rings at 11:30 and at 15:00, which are minutes 210 and 420 in UTC."""
    ticks = {(90, 20): "10", (209, 20): "10.01", (210, 0): "10.05", (300, 20): "10", (419, 20): "10.02"}
    ticks[420, 0] = "10.2"  # the closing auction
    project.configure(table(store=where, calendar="XSHG", start="2024-01-02", end="2024-01-02"))
    load(project, [Trade(1440 + m, s, price, "1", f"{m}") for (m, s), price in ticks.items()])
    found, store = bars_by_asker(project), connect(project.file)
    closes = {90: "10", 209: "10.05", 300: "10", 419: "10.2"}
    for bars in (found["frame"], found["fact_bar"]):
        assert {at - 1440: bar[3] for at, bar in bars.items()} == {m: Decimal(c) for m, c in closes.items()}
    for source in (store, store.plan("f", "2024-01-02", "2024-01-03", allow_gaps=True)):
        hourly = source.frame("f", timeframe="1h")
        assert list(hourly["open_time"].dt.strftime("%H:%M")) == ["01:30", "02:30", "05:00", "06:00"]
        assert list(source.frame("f", timeframe="1d", session="regular")["close"]) == [10.2]
