"""Real recordings, sent again by a venue on loopback. The figures are those of their README."""

import gzip
import json
import re
from collections import Counter
from decimal import Decimal

import pytest

from marketdata_assets.api import connect
from tests.marketdata_assets.operations.capture.conftest import recording
from tests.resources.providers.fake_streams import until


@pytest.fixture
def lines(samples):
    if not (folder := samples.with_name("more-samples") / "streams").exists():
        pytest.skip(f"the real recordings are not in {folder}")

    def read(*names):
        found = (
            re.match(r"[\d.]+:? (\{.*)", line)
            for name in names
            for line in gzip.decompress((folder / name).read_bytes()).decode().splitlines()
        )
        return [(json.loads(each[1]).get("stream"), each[1]) for each in found if each]

    yield read


def replay(venue, lines):
    """The snapshot is REST's reply. USD-M's fastest depth stream stands for the one that is asked for."""
    for stream, message in lines:
        if stream:
            venue.send(stream.replace("@0ms", "@100ms"), message)


def stored(project):
    return dict(project.sql("SELECT feed, sum(inserted) FROM marketdata.ledger GROUP BY 1"))


@pytest.mark.parametrize(
    ("market", "files", "trades", "size", "first_id", "quotes", "top"),
    [
        ("spot", ["btcusdt_20240808.gz", "btcusdt_20240809.gz"], 11_693, "249.04006", 3735683259, 36_237, ("61617.49", "2.08327", "61617.50", "0.08857")),
        pytest.param("usdm", ["btcusdt_20240808.gz"], 4_741, "352.746", 5266583935, 23_928, ("61733.70", "0.085", "61733.80", "9.900"), marks=pytest.mark.soak),
    ],
)  # fmt: skip
def test_record_stores_all_of_a_recording(
    project, venue, lines, market, files, trades, size, first_id, quotes, top
):
    messages = lines(*(f"binance-{market}/{name}" for name in files))
    [snapshot] = (message.encode() for stream, message in messages if not stream)
    venue.book = lambda symbol: snapshot
    own = {"market": market, "symbols": ["BTCUSDT"], "start": "2024-08-08"}
    venue.feeds(
        trades=own | {"kind": "trades", "trades": "raw"},
        quotes=own | {"kind": "quotes", "store": "parquet"},
        book=own | {"kind": "book"},
    )
    with recording(project):
        venue.wait_for("btcusdt@trade", "btcusdt@bookTicker", "btcusdt@depth@100ms")
        head = 10 + next(at for at, (stream, _) in enumerate(messages) if not stream)
        replay(venue, messages[:head])
        until(lambda: venue.asked("/depth"))
        replay(venue, messages[head:])
        until(lambda: stored(project).items() >= {"trades": trades, "quotes": quotes}.items())
    ids = "SELECT count(*), sum(size), min(trade_id::bigint), max(trade_id::bigint), count(received_ns) FROM ods.trades"
    assert project.sql(ids) == [(trades, Decimal(size), first_id, first_id + trades - 1, trades)]
    assert project.value("SELECT count(*) FROM ods.quotes") == 0
    [(first, end)] = project.sql("SELECT min(time_ns) + 1, max(time_ns) FROM ods.trades")
    store = connect(project.file)
    assert store.plan("trades", start=first, end=end).manifest["complete"]
    if market == "spot":
        assert project.value("SELECT count(*) FROM ods.trades WHERE trading_day = '2024-08-08'") == 9_738
    [(first, end)] = project.sql(
        "SELECT min(lower(changed_ns)), max(upper(changed_ns)) FROM marketdata.ledger WHERE feed = 'quotes'"
    )
    assert len(store.plan("quotes", start=first, end=end).frame("quotes")) == quotes
    [(end,)] = project.sql("SELECT max(upper(changed_ns)) FROM marketdata.ledger WHERE feed = 'book'")
    book = store.book("book", at=end - 1)
    assert (*book.bids[0], *book.asks[0]) == tuple(map(Decimal, top))


def test_aggregates_and_closed_bars_of_several_symbols(project, venue, desk, lines):
    expected = {
        "AKROUSDT": (8, 154408),
        "CTKUSDT": (38, 16983),
        "KEEPUSDT": (5, 4165),
        "SUSHIUSDT": (40, 2212),
    }
    venue.symbols = [*expected, "AKROBUSD"]
    own = {"market": "usdm", "symbols": ["*USDT"], "start": "2021-07-22"}
    venue.feeds(trades=own | {"kind": "trades"}, bars=own | {"kind": "candles", "timeframe": "1m"})
    trades, bars = desk("trades"), desk("bars")
    venue.wait_for("ctkusdt@aggTrade", "ctkusdt@kline_1m")
    replay(venue, lines("binance-usdm/BINANCE_FUTURES.ws.1.0.gz"))
    trades.load_until(91)
    bars.load_until(4)
    rows = project.sql("SELECT symbol, count(*), sum(size) FROM ods.trades GROUP BY 1")
    assert {symbol: tuple(figures) for symbol, *figures in rows} == expected
    assert Counter(symbol for (symbol,) in project.sql("SELECT symbol FROM ods.candles")) == dict.fromkeys(
        expected, 1
    )
    assert not any("busd" in path for path in venue.paths)
