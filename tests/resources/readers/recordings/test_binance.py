import random

import pyarrow as pa
import pytest

from resources.kinds import Kind
from resources.readers.recordings import binance
from resources.records.columns import provider_schema
from tests.resources.readers.recordings.messages import MS, aggregate, bare, depth, kline, quote, trade
from tests.seeds import seeds

OTHERS = [
    depth(),
    bare(depth()),
    '{"result":["btcusdt@trade","btcusdt@bookTicker"],"id":1}',
    '{"recorder":"connected","stream":"btcusdt@trade"}',
    '{"lastUpdateId":5,"bids":[],"asks":[]}',
    '{"e":"24hrTicker","s":"BTCUSDT","b":"1","B":"1","a":"2","A":"1"}',
]


def parsed(kind, *messages):
    arrivals = pa.array(range(100, 100 + len(messages)), pa.int64())
    return binance.records(
        kind, pa.table({"received_ns": arrivals, "message": pa.array(messages, pa.string())})
    )


def rows(result):
    """With times as integers, and without nulls."""
    table = result.records
    types = [
        field.with_type(pa.int64()) if pa.types.is_timestamp(field.type) else field for field in table.schema
    ]
    return [
        {name: value for name, value in row.items() if value is not None}
        for row in table.cast(pa.schema(types)).to_pylist()
    ]


@pytest.mark.parametrize("form", [str, bare])
def test_each_kind_is_read_from_among_the_others(form):
    messages = [*map(form, [trade(7), aggregate(8), quote(9), kline(), kline(x=False)]), *OTHERS]
    trades, quotes, candles = (parsed(kind, *messages) for kind in (Kind.TRADES, Kind.QUOTES, Kind.CANDLES))

    both = {"symbol": "BTCUSDT", "executed_at": MS * 10**6, "void": False}
    assert rows(trades) == [
        both
        | {
            "price": "61837.63000000",
            "size": "0.02000000",
            "side": "sell",
            "trade_id": "7",
            "received_at": 100,
        },
        both | {"price": "7.6120", "size": "297", "side": "buy", "trade_id": "8", "received_at": 101},
    ]
    assert rows(quotes) == [
        {"symbol": "BTCUSDT", "received_at": 102, "quote_id": "9", "bid": "61837.63", "ask": "61837.64"}
        | {"bid_size": "3.78826", "ask_size": "1.54698"}
    ]
    assert rows(candles) == [
        {
            "symbol": "BTCUSDT",
            "open_time": 1_723_161_240 * 10**9,
            "open": "7.608",
            "high": "7.618",
            "low": "7.607",
        }
        | {"close": "7.617", "volume": "3005", "quote_volume": "22875.859", "taker_buy_volume": "1900"}
        | {"trade_count": 113}
    ]
    assert [*trades.channels.to_pylist(), *candles.channels.to_pylist()] == ["trade", "aggTrade", "kline_1m"]
    assert [list(each.positions) for each in (trades, quotes, candles)] == [[0, 1], [2], [3]]
    assert not any(len(each.unreadable) for each in (trades, quotes, candles))


@pytest.mark.parametrize("kind", [Kind.TRADES, Kind.QUOTES, Kind.CANDLES])
def test_no_messages_give_a_providers_columns(kind):
    assert parsed(kind).records.drop_columns("symbol").schema == provider_schema(kind)


def test_microseconds_are_kept_and_usdm_quotes_have_the_venues_time():
    assert rows(parsed(Kind.TRADES, trade(at=MS * 1000 + 7)))[0]["executed_at"] == MS * 10**6 + 7000
    assert rows(parsed(Kind.QUOTES, quote(e="bookTicker", T=MS, E=MS + 5)))[0]["quoted_at"] == MS * 10**6


def test_what_is_no_market_trade_keeps_its_id_and_is_void():
    marks = ["MARKET", "RPI", "INSURANCE_FUND", "ADL", "NA"]
    result = parsed(Kind.TRADES, *(trade(X=mark) for mark in marks), aggregate(f=-1))
    assert result.records["void"].to_pylist() == [False, False, True, True, True, True]


BROKEN = [
    "",
    None,
    "null",
    "pong",
    trade()[:20],
    trade()[:-1],
    trade() + trade(),
    trade() + ',"position":0}{"message":' + trade(),
    depth()[:60] + trade(),
    trade(p="abc"),
    trade(p="NaN"),
    trade(p=""),
    trade(p="1" * 200),
    trade(q=None),
    trade(m=None),
    trade(s=""),
    trade(number="x"),
    trade(number=1.5),
    trade(number=2**70),
    trade(at=MS // 1000),
    trade(at=MS * 10**6),
    '{"stream":"btcusdt@trade","data":[]}',
    '{"stream":"btcusdt@trade","data":' + "[" * 100_000 + "}",
]


@seeds(3)
def test_unreadable_messages_are_named_and_stop_no_others(seed):
    messages = [*BROKEN, *OTHERS, *map(trade, range(50))]
    random.Random(seed).shuffle(messages)
    result = parsed(Kind.TRADES, *messages)
    assert list(result.unreadable) == [at for at, message in enumerate(messages) if message in BROKEN]
    assert [trade(int(number)) for number in result.records["trade_id"].to_pylist()] == [
        message for message in messages if message not in (*BROKEN, *OTHERS)
    ]


def test_a_bar_that_does_not_say_whether_it_is_closed_is_unreadable():
    assert list(parsed(Kind.CANDLES, kline(x=None), kline(), kline(o="-")).unreadable) == [0, 2]


@pytest.mark.parametrize(
    ("kind", "message"), [(Kind.TRADES, trade()), (Kind.QUOTES, quote()), (Kind.CANDLES, kline())]
)
def test_a_cut_message_alone_gives_no_records(kind, message):
    result = parsed(kind, message[:-1])
    assert (len(result.records), list(result.unreadable)) == (0, [0])
