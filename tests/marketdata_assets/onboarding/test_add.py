"""What `add` chooses, and that the feed then loads with exactly its real holes."""

from datetime import date, timedelta

import pandas as pd
import pytest

from resources.core.errors import MarketdataError
from resources.readers.file_names import symbol_in
from tests.marketdata_assets.onboarding.adding import holes
from tests.resources.readers.reading import bars, trades

pytestmark = pytest.mark.xdist_group("calendars")  # as in test_calendar_fit
# New York's trading days from 2024-01-08 to 2024-01-26. The 15th was a holiday.
DAYS = [f"2024-01-{day:02}" for day in (8, 9, 10, 11, 12, 16, 17, 18, 19, 22, 23, 24, 25, 26)]


def minutes(day, first, last):
    return pd.date_range(f"{day} {first}", f"{day} {last}", freq="5min")


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        *(("BRK-B.csv", "BRK-B"), ("BRK.B.csv.gz", "BRK.B"), ("DATA.csv", "DATA"), ("7203.T.csv", "7203.T")),
        *(("1000SHIBUSDT-1m-2024-01.zip", "1000SHIBUSDT"), ("2024-01-02_BTC-USD_trades.csv", "BTC-USD")),
        *(("BINANCE_BTCUSDT, 60.csv", "BTCUSDT"), ("EURUSD_H1_201901020000.csv", "EURUSD")),
        *(("my_AAPL (1).csv", "AAPL"), ("trades.csv", None), ("2024-01-02.csv", None), ("part2.csv", None)),
        *(("XBTUSD_1440.csv", "XBTUSD"), ("EURUSD60.csv", "EURUSD"), ("BTCUSDT2024-01-02.csv", "BTCUSDT")),
        *(
            ("2020.HK.csv", "2020.HK"),
            ("207940.csv", "207940"),
            ("202401.csv", None),
            ("spy_us_d.csv", "spy"),
            ("Download Data - STOCK_US_XNAS_MSFT.csv", "MSFT"),
        ),
    ],
)
def test_the_symbol_in_a_name(name, symbol):
    named = symbol_in(name)
    assert (named and named.symbol) == symbol


def test_a_folder_of_tickers_is_one_feed_that_shows_its_real_hole(project, add):
    project.write("data/OLD.csv", bars(*DAYS))
    project.write("data/BRK-B.csv", bars(*DAYS[6:]))
    project.write("data/ONE.csv", bars(DAYS[-1]))
    project.write("data/HOLE.csv", bars(*DAYS[:7], *DAYS[8:]))
    project.write("data/README.md", "Downloaded by hand.")
    assert add("data") == {
        "data_1d": {
            **{"kind": "candles", "provider": "files", "venue": "xnys", "path": "data/{symbol}.csv"},
            **{"timeframe": "1d", "calendar": "XNYS"},
            **{"start": date(2024, 1, 8), "end": "data"},
        }
    }
    late = "2024-01-08T05:00:00Z"
    assert holes(project, "data_1d") == [("BRK-B", late), ("HOLE", "2024-01-18T05:00:00Z"), ("ONE", late)]


def test_another_exchanges_holiday_does_not_explain_a_missing_day(project, add):
    project.write("A.csv", bars(*DAYS[:-1], "2024-01-29"))  # the 26th is Australia Day
    assert add("A.csv")["a_1d"]["calendar"] == "XNYS"
    assert holes(project, "a_1d") == [("A", "2024-01-26T05:00:00Z")]


def test_a_symbol_that_only_stops_early_is_not_taken_for_delisted(project, add):
    project.write("d/A.csv", bars(*DAYS))
    project.write("d/B.csv", bars(*DAYS[:-2]))
    add("d")
    assert holes(project, "d_1d") == [("B", "2024-01-25T05:00:00Z")]


def test_bars_that_end_at_the_close_itself_are_stamped_at_the_close(project, add):
    project.write("A.csv", bars(*(time for day in DAYS[:3] for time in minutes(day, "09:35", "16:00"))))
    feed = add("A.csv")["a_5m"]
    assert (feed["stamp"], feed["timezone"], feed.get("listed")) == ("close", "America/New_York", None)
    assert holes(project, "a_5m") == []


def test_a_file_too_short_to_show_its_stamps_is_read_like_the_others(project, add):
    halves = [time for day in DAYS[:4] for time in minutes(day, "10:00-05:00", "16:00-05:00")[::6]]
    project.write("d/A-1.csv", bars(*halves[:-5]))
    project.write("d/A-2.csv", bars(*halves[-5:]))
    feed = add("d")["a_30m"]
    assert (feed["calendar"], feed["stamp"]) == ("XNYS", "close")
    assert holes(project, "a_30m") == []


def test_a_whole_markets_file_for_each_day_beside_a_vendors_notes(project, add):
    for day in DAYS:
        midnight = pd.Timestamp(day, tz="America/New_York").value
        rows = "".join(f"{symbol},2,4,1,3,{midnight}\n" for symbol in "AB")
        project.write(f"d/{day}.csv", f"ticker,open,high,low,close,window_start\n{rows}")
    project.write("d/metadata.json", '{"version": 1}')
    assert add("d")["d_1d"]["calendar"] == "XNYS"
    assert holes(project, "d_1d") == []


def test_only_the_given_files_are_matched(project, add):
    for symbol in "ABC":
        project.write(f"d [1]/{symbol}.csv", bars(*DAYS))
    add("d [1]/A.csv", "d [1]/B.csv")
    project.load("d_1_1d")
    assert project.sql("SELECT symbol, count(*) FROM ods.candles GROUP BY 1 ORDER BY 1") == [
        ("A", 14),
        ("B", 14),
    ]


def test_kinds_markets_and_rival_files_are_kept_apart(project, add):
    project.write("d/AAPL.csv", bars(*DAYS))
    project.write("d/DOGE.csv", bars(*(date(2024, 1, 8) + timedelta(n) for n in range(19))))
    project.write("d/AAPL-trades.csv", trades("2024-01-08T15:00:00Z"))
    for side in ("bid", "ask"):
        project.write(f"d/EURUSD-{side}.csv", bars(*minutes("2024-01-09", "00:00Z", "23:55Z")))
    assert sorted((feed["path"], feed["calendar"]) for feed in add("d").values()) == [
        *(("d/AAPL-trades.csv", "24/7"), ("d/AAPL.csv", "XNYS"), ("d/DOGE.csv", "24/7")),
        *(("d/EURUSD-ask.csv", "24/7"), ("d/EURUSD-bid.csv", "24/7")),
    ]


def test_local_times_that_fit_an_exchanges_hours_are_given_its_zone(project, add):
    project.write("SPY.csv", bars(*(at for day in DAYS for at in minutes(day, "09:30", "15:55"))))
    feed = add("SPY.csv")["spy_5m"]
    assert (feed["calendar"], feed["timezone"]) == ("XNYS", "America/New_York")
    assert holes(project, "spy_5m") == []


@pytest.mark.parametrize("hours", [("04:00", "19:55"), ("00:00", "23:55")])
def test_local_times_whose_zone_is_unclear_add_nothing(project, add, hours):
    days = [*DAYS, "2024-01-15"]
    project.write("X.csv", bars(*(at for day in sorted(days) for at in minutes(day, *hours))))
    with pytest.raises(MarketdataError, match="--timezone"):
        add("X.csv")
    assert not project.file.exists()


@pytest.mark.parametrize(("hours", "every"), [(("10:00", "16:00"), 6), (("08:30", "14:55"), 1)])
def test_new_yorks_hours_are_not_taken_for_another_exchanges(project, add, hours, every):
    """Stamped at the close they are like Sydney's, and by Chicago's clock like Seoul's."""
    project.write("X.csv", bars(*(at for day in DAYS[5:] for at in minutes(day, *hours)[::every])))
    with pytest.raises(MarketdataError, match="--timezone"):
        add("X.csv")


def test_daily_bars_with_a_time_of_day_keep_their_dates(project, add):
    project.write("A.csv", bars(*(f"{day} 16:00:00" for day in DAYS)))
    feed = add("A.csv")["a_1d"]
    assert (feed["calendar"], str(feed["start"]), holes(project, "a_1d")) == ("XNYS", DAYS[0], [])
    # Shanghai's midnights in UTC fall on the day before.
    project.write("B.csv", bars(*(pd.Timestamp(day) - pd.Timedelta(hours=8) for day in DAYS)))
    with pytest.raises(MarketdataError, match="--timezone"):
        add("B.csv")


def test_the_users_text_is_kept_and_nothing_is_added_twice(project, add):
    mine = b"# My notes\r\n[backfill]\r\nmax_attempts   = 2 # enough"
    project.file.write_bytes(mine)
    project.write("A.csv", bars(*DAYS))
    assert list(add("A.csv")) == list(add("A.csv")) == ["a_1d"]
    assert list(add("A.csv", name="again")) == ["a_1d", "again"]
    assert project.file.read_bytes().startswith(mine + b"\r\n")


def test_every_bad_file_is_named_and_nothing_is_added(project, add):
    for symbol, last in ("A", "x"), ("B", DAYS[1]), ("C", "y"):
        project.write(f"d/{symbol}.csv", bars(DAYS[0], last))
    with pytest.raises(MarketdataError, match=r"(?s)A\.csv, line 3.*C\.csv, line 3"):
        add("d")
    assert not project.file.exists()


@pytest.mark.parametrize(
    "path",
    [
        *("binance-klines/BTCUSDT-1h-2019-03.csv", "binance-klines/BTCUSDT-1m-2020-01-02.zip"),
        *("nasdaq/HistoricalData_AAPL.csv", "pykrx/삼성전자.csv", "tushare/600519.SH.csv"),
        *("yfinance/DODFX-1d-cg-double-count.csv", "kraken-trades/BCHEUR.csv", "tardis-quotes/quotes.csv"),
    ],
)
def test_a_real_file_loads_whole_with_just_its_known_gaps(project, add, samples, manifest, path):
    [(name, feed), *actions], entry = add(samples / path).items(), manifest[path]
    assert [holes(project, other) for other, _ in actions] == [[]] * ("actions" in feed)
    assert (feed["kind"], feed.get("timeframe"), feed["calendar"]) == tuple(
        entry[key] for key in ("kind", "timeframe", "calendar")
    )
    cut_short = path.startswith("tardis")  # after four minutes of its day
    miscounted = "double-count" in path  # Yahoo's adjusted close takes a capital gain off twice
    assert len(holes(project, name)) == (entry["gaps"] or {"count": 0})["count"] + cut_short + miscounted
    assert project.value(f"SELECT count(*) FROM ods.{feed['kind']}") == entry["rows"]


def test_a_thin_market_is_sparse_and_still_shows_an_outage_or_an_unfinished_day(project, add, samples):
    unfinished = pd.read_feather(samples / "freqtrade-feather/XRP_ETH-1m.feather")
    whole = unfinished[unfinished["date"] < "2019-10-13"]
    for name, frame in {"A": whole, "B": whole.drop(range(1000, 1100)), "C": unfinished}.items():
        frame.to_csv(project.folder / f"{name}-1m.csv", index=False)
        feeds = add(f"{name}-1m.csv")
    assert [name for name, feed in feeds.items() if feed.get("sparse")] == ["a_1m", "b_1m", "c_1m"]
    assert holes(project, "a_1m") == []
    after = (pd.Timestamp(at) + pd.Timedelta(minutes=1) for at in unfinished["date"].iloc[[999, -1]])
    assert holes(project, "b_1m") + holes(project, "c_1m") == [
        (symbol, f"{at:%FT%TZ}") for symbol, at in zip("BC", after, strict=True)
    ]


def test_it_prints_what_it_ignores_skips_and_passes_over(project, add):
    project.write("d/A.csv", f"My bars\ndate,open,high,low,close,note\n{DAYS[0]},2,4,1,3,x\nTotal,2,4,1,3,\n")
    project.write("d/A-funding.csv", f"date,funding_rate\n{DAYS[0]},0.0001\n")
    assert add("d")["a_1d"]["path"] == "d/A.csv"
    assert "Passed over, as they hold funding with no time of day: d/A-funding.csv." in add.printed
    assert "The columns that are ignored: note." in add.printed
    assert "A.csv: titles and units: 1 (line 1); totals and notes at the end: 1 (line 4)" in add.printed


def test_it_asks_about_a_last_value_that_may_be_cut(save, add):
    add(save("time,price,size\n1704189600,12.5,3\n1704189601,12.5,15", "A.csv"))
    assert "No line end follows '15' in A.csv" in add.printed


def test_it_says_when_it_makes_a_symbol_up(save, add):
    add(save(bars(*DAYS), "2024-01-26.csv"))
    assert "Nothing in the files names their symbol" in add.printed


def test_a_folder_with_a_parq_file(project, add):
    frame = pd.DataFrame({"date": DAYS, "open": 2, "high": 4, "low": 1, "close": 3})
    frame.to_parquet(project.write("d/A.parq", ""))
    assert holes(project, *add("d")) == []


def test_it_asks_what_a_file_cannot_tell(project, add, tmp_path_factory):
    tardis = tmp_path_factory.mktemp("vendor") / "A.csv"
    tardis.write_text(
        "exchange,symbol,timestamp,local_timestamp,id,side,price,amount\nx,A,1704189600000000,1704189600000001,,buy,1,1\n"
    )
    with pytest.raises(MarketdataError, match=r"trades or liquidations.*--kind trades"):
        add(tardis)
    project.write(
        "A.json", '[{"trade_id": 5, "side": "buy", "size": 1, "price": 2, "time": "2024-01-02T10:00:00Z"}]'
    )
    with pytest.raises(MarketdataError, match=r'layout = "coinbase".*layout = "plain"'):
        add("A.json")
    project.write("A.csv", bars(*pd.date_range("2024-01-06 01:00Z", "2024-01-08 00:00Z", freq="h")))
    with pytest.raises(MarketdataError, match="--set stamp=close"):
        add("A.csv")


@pytest.mark.parametrize(("price", "symbols"), [(3, ["X"]), (30, ["X-1", "X-2"])])
def test_numbered_files_are_parts_of_one_history_unless_their_prices_differ(project, add, price, symbols):
    project.write("d/X-1.csv", bars(*DAYS))
    project.write("d/X-2.csv", bars(*DAYS).replace(",2,4,1,3", f",{price - 1},{price + 1},1,{price}"))
    project.load(*add("d"))
    assert project.sql("SELECT DISTINCT symbol FROM ods.candles ORDER BY 1") == [
        (symbol,) for symbol in symbols
    ]


def test_files_that_are_stamped_differently_are_kept_apart(project, add):
    for symbol, hours in {"A": ("09:30-05:00", "15:55-05:00"), "B": ("09:35-05:00", "16:00-05:00")}.items():
        project.write(f"d/{symbol}.csv", bars(*(time for day in DAYS[:3] for time in minutes(day, *hours))))
    feeds = add("d")
    assert {name: feed["stamp"] for name, feed in feeds.items()} == {"a_5m": "open", "b_5m": "close"}
    assert holes(project, "a_5m") == holes(project, "b_5m") == []
