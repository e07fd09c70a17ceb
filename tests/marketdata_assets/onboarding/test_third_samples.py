"""Files that were misread, refused, or given the wrong symbol, venue or calendar."""

import json
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from marketdata_assets.api import connect
from marketdata_assets.onboarding.add.profile import profile
from resources.readers.options import ReadRequest
from tests.builders import feed
from tests.marketdata_assets.onboarding.adding import holes
from tests.resources.readers.reading import bars, brief, records, refusal

pytestmark = pytest.mark.xdist_group("calendars")


@pytest.fixture
def real(samples):
    def find(name):
        if not (path := samples.parent / name).exists():
            pytest.skip(f"{path} is not there")
        return path

    return find


@pytest.fixture
def loaded(project, add, real):
    """Adds and loads a file, and compares it with its manifest. Gives the feed's table, and its symbols."""

    def load(name, price="close", part=None):
        manifest = json.loads(real("more-samples/third/manifest.json").read_text())
        [entry] = [each[part] if part else each for each in manifest if each["path"] == name]
        *_, (called, table) = add(real(f"more-samples/third/{name}")).items()
        assert project.load(called).failures == []
        query = f"SELECT count(*), sum({price}), array_agg(DISTINCT symbol) FROM ods.{table['kind']}"
        # The manifest leaves out the row that has only a settlement.
        [(*found, symbols)] = project.sql(query + " WHERE high > 0" * name.startswith("quandl"))
        assert found == [entry["rows"], *map(Decimal, entry["sum"].values())]
        return table, symbols

    return load


def test_a_contract_with_an_empty_last_closes_at_its_settlement_on_cmes_days(loaded, project):
    assert loaded("quandl/ESH1999.csv")[0]["calendar"] == "CME_TradeDate"
    # Its first opens are zero, on days that have only a settlement.
    assert not project.gaps("esh1999_1d")
    assert project.sql("SELECT bool_or(open IS NULL), bool_or(open = 0) FROM ods.candles") == [(True, False)]


def test_cmes_hours_in_new_yorks_time_are_not_fx_with_a_pause(loaded, project):
    table, _ = loaded("firstrate/ES_1min_sample.csv")
    assert (table["calendar"], table["timezone"], "closed" in table) == (
        "CME Globex Equity",
        "America/New_York",
        False,
    )
    assert holes(project, "es_1m") == [("ES", "2026-02-09T23:34:00Z")]  # where the file stops


def test_krakens_reply_names_its_symbol_and_its_unfinished_bar_is_left_out(loaded, add):
    assert loaded("kraken/http_ohlc.json", part="finished")[1] == ["XBTUSDT"]
    assert "unfinished bars: 1" in add.printed
    assert loaded("kraken/http_trades.json", "price")[1] == ["XBTUSDT"]


def test_hyperliquids_symbol_is_its_coin(loaded):
    assert loaded("hyperliquid/funding_history.json", "rate")[1] == ["BTC"]


def test_the_one_column_that_holds_dates_is_read_whatever_its_name(loaded):
    table, symbols = loaded("nse/sec_bhavdata_full_08082022.csv")
    assert (table["start"], table["calendar"], len(symbols)) == (date(2022, 8, 8), "XBOM", 300)


def test_a_nautilus_catalogs_file_is_read(loaded):
    assert loaded("nautilus/quotes.parquet", "bid")[1] == ["EUR/USD.SIM"]


@pytest.mark.parametrize(("width", "places"), [(8, 9), (16, 16)])
def test_nautilus_keeps_numbers_in_either_width(tmp_path, width, places):
    def coded(*numbers):
        units = (int(Decimal(number).scaleb(places)) for number in numbers)
        return pa.array([each.to_bytes(width, "little", signed=True) for each in units], pa.binary(width))

    times = pa.array([1704189600 * 10**9] * 2, pa.uint64())
    columns = {"price": coded("-37.63", "0.00000012"), "size": coded("100", "0"), "aggressor_side": [2, 0]}
    table = pa.table(columns | {"trade_id": ["a", "b"], "ts_event": times, "ts_init": times})
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"instrument_id": "CL.X", "price_precision": "2"}), path
    )
    assert [(each["symbol"], each["price"], each["size"], each["side"]) for each in records(path)] == [
        ("CL.X", "-37.63", "100", "sell"),
        ("CL.X", "0.00000012", "0", None),
    ]


def test_a_sound_file_is_never_called_damaged(tmp_path):
    pyarrow.parquet.write_table(
        pa.table({"time": [1704189600], "price": [b"\xff\xfe"], "size": [1]}), tmp_path / "a"
    )
    assert "column price: '[bytes]' is not a number" in str(refusal(tmp_path / "a"))


@pytest.mark.parametrize(
    ("name", "symbol", "venue"),
    [
        ("regression/more-samples/investing/Dados Históricos - Ibovespa.csv", "IBOVESPA", "bvmf"),
        ("samples/binance-bookticker/BTCUSDT-bookTicker-2023-10-02-short.csv", "BTCUSDT", "binance-usdm"),
        ("samples/binance-futures-klines/BTCUSDT-1m-2022-05-04.csv", "BTCUSDT", "binance-usdm"),
        ("samples/tardis-quotes/quotes.csv", None, "binance-futures"),
    ],
)
def test_the_symbol_and_the_venue(run, project, real, name, symbol, venue):
    calendar = " --calendar BVMF" * (venue == "bvmf")
    run(f"add '{real(name)}' --name f{calendar}")
    added = project.settings.feed("f")
    assert (added.venue, added.symbols) == (venue, (symbol,) if symbol else ())


@pytest.mark.parametrize(
    ("name", "header", "venue"),
    [
        ("a/b/c/d/e/f/BTCUSDT-1m.csv", False, "binance"),
        ("a/b/c/d/e/f/BTCUSDT-1m.csv", True, "binance-usdm"),
        ("futures/um/daily/klines/BTCUSDT/1m/BTCUSDT-1m.csv", False, "binance-usdm"),
        ("BTCUSD_PERP-1m.csv", True, "binance-coinm"),
    ],
)
def test_binances_markets_are_told_apart(save, name, header, venue):
    names = "open_time,open,high,low,close,volume,close_time,quote_volume,count,taker_buy_volume,a_quote_value,ignore\n"
    row = "1704189600000,2,4,1,3,5,1704189659999,12,1,2,6,0\n"
    assert profile(save(names * header + row, name), ReadRequest(guess=True), None).venue == venue


@pytest.mark.parametrize(("name", "first"), [("ABC.NS.csv", "01"), ("ABC.NS.csv", "15"), ("ABC.csv", "01")])
def test_one_saturday_does_not_outvote_indias_other_days(project, add, name, first):
    days = {*pd.bdate_range(f"2024-01-{first}", "2024-01-31").strftime("%F"), "2024-01-20"}
    project.write(name, bars(*sorted(days - {"2024-01-22", "2024-01-26"})))
    assert (add(name, name="f")["f"]["calendar"], holes(project, "f")) == ("XBOM", [])


@pytest.mark.parametrize(
    ("name", "last", "calendar"),
    [
        ("ACME.csv", "12", "XNYS"),
        ("ACME.csv", "10", "24/7"),
        ("EURUSD.csv", "12", "FX"),
        ("ZNH24.csv", "09", "CME_TradeDate"),
    ],
)
def test_a_week_of_weekdays_is_no_market_that_never_closes(project, add, name, last, calendar):
    project.write(name, bars(*pd.date_range("2024-01-08", f"2024-01-{last}").date))
    assert add(name, name="f")["f"]["calendar"] == calendar


def massive_reply():
    def trade(number, **more):
        times = dict.fromkeys(("participant_timestamp", "sip_timestamp"), (1704207600 + number) * 10**9)
        return (
            {"exchange": 11, "id": str(number), "price": 10 + number, "sequence_number": number, "size": 5}
            | times
            | more
        )

    rows = [
        trade(1),
        trade(2, correction=8),
        trade(3, conditions=[15]),
        trade(4, size=0, decimal_size="0.25"),
    ]
    return json.dumps({"results": rows, "status": "OK"})


def test_massives_saved_trades_are_read_as_its_flat_files_are(project, add):
    project.write("AAPL.json", massive_reply())
    assert add("AAPL.json", name="f")["f"]["layout"] == "polygon"
    project.load("f")
    assert project.sql("SELECT price::text, size::text, counts_for, exchange FROM ods.trades ORDER BY 1") == [
        ("11", "5", None, "11"),
        ("13", "5", "nothing", "11"),
        ("14", "0.25", None, "11"),
    ]


def test_a_load_that_once_read_them_as_plain_asks_which_is_meant(save):
    path = save(massive_reply())
    assert 'layout = "polygon"' in str(refusal(path, guess=False))
    assert len(brief(path, guess=False, layout="plain")) == 4


@pytest.mark.parametrize("inside", ["\t", "\n"])
def test_a_tab_or_a_line_break_in_a_symbol_is_named_as_the_cause(save, inside):
    problem = str(refusal(save(f'symbol,time,price,size\nA,1704189600,1,1\n"B{inside}C",1704189601,1,1\n')))
    assert (
        "line 3, column symbol" in problem
        and "a tab or a line break" in problem
        and "encoding" not in problem
    )


def test_ljubljanas_daily_bar_replays_after_its_auction(project):
    """Trading ends at 15:15, and the auction by 15:25, which is 14:25 in UTC."""
    project.write("data/a.csv", bars("2024-01-09"))
    project.configure(feed(calendar="XLJU", timeframe="1d", start="2024-01-09", end="2024-01-09"))
    project.load("f")
    [bar] = connect(project.file).plan("f", "2024-01-09", "2024-01-10").events()
    assert "14:25" < f"{bar.replay_at:%H:%M}" < "15:00"
