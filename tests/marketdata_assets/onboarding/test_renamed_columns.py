"""Nothing in a file is dropped unseen: with its columns renamed, it gives the same records or a question."""

import csv
import gzip
import io
import json
import random
from itertools import islice

import pandas as pd
import pytest

from marketdata_assets.ingest.unread.judging import open_judged, with_options
from marketdata_assets.onboarding.inspection import json_lines
from resources.core.errors import FileError
from resources.kinds import Kind
from resources.readers.layouts.column_names import action_columns
from resources.readers.options import ReadRequest
from resources.readers.reader import open_records
from tests.seeds import seeds

NEW_NAMES = ["x", "col_7", "Feld 3", "foo", "ZZTOP", "f2", "列", "misc.", "Data9", "qq"]
# Nothing that these hold tells them from other numbers. They may be lost, and `add` names their columns.
EXTRAS = {"quote_volume", "taker_buy_volume", "trade_count", "interval_hours"}
REAL = [
    *("samples/nasdaq/HistoricalData_AAPL.csv", "samples/ohlcv-csv/SPY_5min.csv", "samples/pykrx/삼성전자.csv"),
    *("samples/metatrader/EURUSD_H1.csv", "samples/tushare/600519.SH.csv", "samples/truefx-ticks/usdjpy-ticks.csv"),
    *("samples/tardis-trades/trades.csv", "samples/tardis-quotes/quotes.csv", "samples/binance-futures-trades/test.csv"),
    *("samples/binance-futures-aggtrades/test.csv", "samples/binance-futures-klines/BTCUSDT-1m-2023-04-15.csv"),
    *("samples/binance-bookticker/BTCUSDT-bookTicker-2023-10-02-short.csv", "samples/tradingview/BINANCE_BTCUSDT, 60.csv"),
    *("samples/yahoo/orcl-1995-2014.txt", "samples/yfinance/DODFX-1d-cg-double-count.csv"),
    *("more-samples/nse/24MAR2021.csv", "more-samples/quandl/WIKI-AAPL.csv", "more-samples/tiingo/AAPL.csv"),
    *("more-samples/sharadar/SHARADAR-SEP.csv", "more-samples/stooq/wig20_d.csv", "more-samples/us-daily/AAPL.csv.gz"),
    *("more-samples/binance/BTC-USDT_binance_2020-01-01_2024-01-01_funding_history.csv",),
    *("more-samples/third/quandl/ESH1999.csv", "more-samples/third/cboe/CFE_VX_K2007.csv"),
    *("more-samples/third/nse/sec_bhavdata_full_08082022.csv", "more-samples/third/firstrate/ES_1min_sample.csv"),
    *("more-samples/yfinance/4063-T-1d-bad-div-fixed.csv", "regression/more-samples/stooq/meta.us.txt"),
    *("regression/more-samples/backtrader/2006-min-005.txt", "regression/samples/baostock/600519.SH.csv"),
    *("regression/more-samples/alphavantage/daily_adjusted_MSFT.csv", "regression/samples/akshare/000858.csv"),
    *("regression/samples/cryptodatadownload/Binance_ETHUSDT_d.csv", "regression/samples/tardis-trades/bitmex_trades_XBTUSD.csv"),
    *("regression/samples/cryptochassis-trades/gemini__eth-usd__2021-07-01__trade.csv",),
    *("regression/samples/investing/Bitcoin Historical Data.csv", "more-samples/vnpy/RM705-2017-03-20.csv"),
]  # fmt: skip


def invented(rng):
    """Each as its header and its rows."""
    count = 40
    days, minutes = (
        pd.bdate_range("2024-01-02", periods=count),
        pd.date_range("2024-01-02 10:00", periods=count, freq="min"),
    )
    prices = [round(100 + rng.uniform(-4, 4), 2) for _ in days]
    bars = {"open": prices, "high": [p + 1 for p in prices], "low": [p - 1 for p in prices], "close": prices}
    clocks = {"date": minutes.strftime("%F"), "time": minutes.strftime("%T")}

    def drawn(*choices):
        return rng.choices(choices, k=count)

    def once(usual, odd):
        return [odd if at == 20 else usual for at in range(count)]

    sizes = [drawn(*range(1, 900)) for _ in range(2)]
    tables = [
        {
            "date": days.strftime("%F"),
            **bars,
            "volume": sizes[0],
            "dividend": once(0, 0.25),
            "split": once(1, 2),
        },
        {
            "ticker": ["ACME"] * count,
            **clocks,
            **bars,
            "volume": sizes[0],
            "complete": [True] * (count - 1) + [False],
        },
        {
            "symbol": sorted(drawn("AAA", "BBB")),
            **clocks,
            "price": prices,
            "size": sizes[0],
            "side": drawn("B", "S"),
        },
        {
            "id": range(501, 501 + count),
            "timestamp": minutes.as_unit("ms").asi8,
            "last": prices,
            "qty": sizes[0],
        },
        {"time": minutes, "bid": bars["low"], "ask": prices, "bid_size": sizes[0], "ask_size": sizes[1]},
        {
            "datetime": minutes,
            **{name: bars[name] for name in ("open", "high", "low")},
            "last": prices,
            "volume": sizes[0],
        },
        {"coin": ["BTC"] * count, "funding_rate": drawn(0.0001, -0.0002), "time": days.as_unit("s").asi8},
    ]
    return [pd.DataFrame(table).to_csv(index=False) for table in tables]


def read(path):
    """What a load gives by the settings that `add` would write: the records, and any splits and dividends."""
    with open_judged(path, ReadRequest(guess=True)) as (file, judgement):
        if judgement.question:
            raise judgement.question
        list(file.batches())
        request = with_options(ReadRequest(file.kind), file.choices | judgement.settings)
        kinds = [file.kind, *[Kind.ACTIONS] * bool(action_columns(file.match.header))]
    found = []
    for kind in kinds:
        with open_records(path, ReadRequest(kind, request.options, guess=kind is Kind.ACTIONS)) as file:
            found += map(json.loads, "".join(json_lines(file, path)).replace("T00:00:00Z", "").splitlines())
    return [
        {name: value for name, value in record.items() if name not in EXTRAS and value not in (None, "0")}
        for record in found
    ]


def renamed(text, places, rng):
    lines = text.splitlines(keepends=True)
    at, separator = next((at, each) for at, line in enumerate(lines) for each in "\t;," if each in line)
    [names], header = csv.reader([lines[at]], delimiter=separator), io.StringIO()
    for place, name in zip(places(len(names)), rng.sample(NEW_NAMES, len(NEW_NAMES)), strict=False):
        names[place] = name
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    return "".join([*lines[:at], header.getvalue(), *lines[at + 1 :]])


def check(save, name, text, rng, trials):
    """Gives how many of the renamed files were read without a question."""
    expected, count = read(save(text, name)), 0
    assert expected
    for _ in range(trials):
        other = renamed(text, lambda width: rng.sample(range(width), rng.choice([1, 1, 2, 3][:width])), rng)
        try:
            found = read(save(other, name))
        except FileError as question:
            assert "columns" in str(question) or question.advice, other[:200]
        else:
            assert found == expected, other[:200]
            count += 1
    return count


@seeds(2)
def test_invented_files(save, seed):
    rng = random.Random(seed)
    assert sum(
        check(save, "data.csv", text, rng, 8) for text in invented(rng)
    )  # asking always would pass too


@seeds(1)
def test_real_files(save, samples, seed):
    rng = random.Random(seed)
    for path in (samples.parent / name for name in REAL):
        if not path.exists():
            pytest.skip(f"{path} is not there")
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="cp949" if "pykrx" in str(path) else "utf-8-sig"
        ) as file:
            check(save, path.name.removesuffix(".gz"), "".join(islice(file, 150)), rng, 2)


@pytest.mark.parametrize("second_day", ["0,0,0,0,170.1", "169,171,169,170,170.1"])
def test_a_settlement_under_another_name_is_asked_about_where_a_day_has_no_other_price(save, second_day):
    rows = [
        "2024-01-02,170,172,170,171.7,171.6",
        f"2024-01-03,{second_day}",
        "2024-01-04,169,171,169,170.6,170",
    ]
    path = save(
        "\n".join(["date,open,high,low,close,f2,volume", *(f"{row},5" for row in rows), ""]), "VXK24.csv"
    )
    if second_day.startswith("0"):
        with pytest.raises(FileError, match=r'no close.*columns = \{ ?close = "f2"'):
            read(path)
    else:
        assert [bar["close"] for bar in read(path)] == ["171.7", "170", "170.6"]


def test_a_count_under_another_name_is_asked_about_only_beside_a_contracts_bars(save):
    rows = [f"2024-01-0{day},170,172,169,171,5,{held}" for day, held in [(2, 520), (3, 1521), (4, 980)]]
    text = "\n".join(["date,open,high,low,close,volume,f2", *rows, ""])
    with pytest.raises(FileError, match=r'columns = \{ ?open_interest = "f2"'):
        read(save(text, "VXK24.csv"))
    assert len(read(save(text, "ACME.csv"))) == 3


def test_bars_whose_date_and_high_have_other_names_are_no_list_of_dividends(save, samples):
    text = (samples / "pykrx" / "삼성전자.csv").read_text(encoding="cp949")
    text = "".join(text.splitlines(keepends=True)[:150]).replace("날짜,시가,고가", "ZZTOP,시가,列")
    with pytest.raises(FileError, match="a price of bars"):
        read(save(text))
