"""`add` judges a column that it would not read by what it holds, and reads it or asks."""

import io
import random
import re
import shlex
import zipfile

import pandas as pd
import pytest

from marketdata_assets.api import connect
from marketdata_assets.onboarding.add.profile import profile
from resources.core.errors import FileError
from resources.providers.files import appended
from resources.readers.formats import delimited
from resources.readers.options import ReadRequest
from tests.builders import feed
from tests.marketdata_assets.onboarding.adding import holes
from tests.small_files import column

pytestmark = pytest.mark.xdist_group("calendars")
DAYS = ["2024-01-08", "2024-01-09", "2024-01-10", "2024-01-11", "2024-01-12", "2024-01-16"]
BARS = {"date": DAYS, "open": 50, "high": 52, "low": 49, "close": [51, 50, 52, 51, 50, 51], "volume": 900}
TRADES = {"time": [f"2024-01-08T15:00:0{n}Z" for n in range(6)], "price": 50, "size": 3}
CLOCKS = [f"10:0{n}:00" for n in range(6)]


def text(table, **more):
    kept = {name: cells for name, cells in (table | more).items() if cells is not None}
    return pd.DataFrame(kept).to_csv(index=False)


def once(usual, odd):
    return [usual, usual, usual, odd, usual, usual]


def judged(save, content, name="data.csv", symbol=None):
    return profile(save(content, name), ReadRequest(guess=True), symbol)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (text(TRADES, time=None, date=DAYS[0], x=CLOCKS), {"columns": {"date": "date", "time": "x"}}),
        (text(BARS, date=DAYS[0], x=CLOCKS), {"columns": {"date": "date", "time": "x"}}),
        (
            text(BARS, date=DAYS[0], x=range(1704708000, 1704708360, 60)),
            {"columns": {"date": "date", "time": "x"}},
        ),
        (text(BARS, date=DAYS[0], time=CLOCKS, x="Asia/Tokyo"), {"timezone": "Asia/Tokyo"}),
        (text(BARS, x="ACME"), {"columns": {"symbol": "x"}}),
        (text(BARS, asset_name=["AA"] * 3 + ["BB"] * 3), {"columns": {"symbol": "asset_name"}}),
        (text(BARS, close=None, last="", settle=51), {"columns": {"close": "settle"}}),
        (text({"day": DAYS, "bid": 1, "ask": 2}), {"stamp": "close"}),
    ],
    ids=["ticks' clock", "bars' clock", "count", "zone", "one symbol", "two", "settlement", "closing quotes"],
)
def test_what_it_reads(save, content, settings):
    assert judged(save, content).judgement.settings == settings


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text(BARS, x=["AA"] * 3 + ["BB"] * 3), "the symbol"),
        (text(BARS, x="OTHER"), "the symbol"),  # than the file's name gives
        (text(BARS, x=["USD"] * 3 + ["EUR"] * 3), "several currencies"),
        (text(BARS, x=["GBP"] * 3 + ["GBp"] * 3), "several currencies"),
        (text({"ex_date": DAYS[:2], "symbol": ["A", "B"], "dividend": 1, "x": ["USD", "JPY"]}), "currencies"),
        (text(TRADES, status=once("OK", "Cancelled")), "cancel"),
        (text(TRADES, status=once("N", "C")), "cancel"),
        (text(TRADES, is_busted=[0, 1] * 3), "cancel"),
        (text(TRADES, side="buy", x=once("", "X")), "cancel"),
        (text(BARS, x=once(0, 0.25)), "{amount"),
        (text(BARS, x=once(0, 0.15)), "{amount"),
        (text(BARS, x=once(1, 2)), "{ratio"),
        (text(BARS, x=once(1.0, 0.5)), "{ratio"),
        (text(BARS, note=once("", "0.25 Dividend")), "dividends or splits"),
        (text(BARS, dividends=0, special_div=once(0, 1)), "dividends or splits"),
        (text(BARS, close="", mid=51), "the close"),
        (text(BARS, volume=0, x=[5, 80, 3, 9, 12, 40]), "the volume"),
        (text(TRADES, price="", fill_px=50), "the price"),
        (
            text(TRADES, time=[f"2024-01-08 0{n}:00" for n in range(1, 7)], x=["AM", "PM"] * 3),
            "halves of the day",
        ),
    ],
    ids=lambda value: value.partition("\n")[0].rpartition(",")[2],
)
def test_what_it_asks_about(save, content, words):
    with pytest.raises(FileError, match="this column is not read") as question:
        judged(save, content, "ACME.csv")
    assert words in str(question.value)


@pytest.mark.parametrize(
    "content",
    [
        text(
            BARS, exchange="NYSE", currency="USD", type="CS", source="IEX", interval="1D", isin="US0378331005"
        ),
        text(
            BARS,
            a="NASDAQ",
            b="USD",
            c="1D",
            d=["BUY", "HOLD"] * 3,
            e=once(0, 1),
            f=once("", 50.5),
            g="Acme Inc",
        ),
        text(
            BARS, vwap=50.5, x=[50.1, 50.3, 50.2, 50.6, 50.4, 50.5], updated="2024-02-01 10:00", y=once(0, -1)
        ),
        text(
            BARS, volume=None, x=[45.2, 55.1, 60.3, 48.8, 41.0, 52.5], y=range(6), spread=[2, 3, 9, 2, 4, 2]
        ),
        text(BARS, symbol=["A", "B"] * 3, currency=["USD", "EUR"] * 3, last_trade_time="15:59:58"),
        text(
            TRADES,
            exchange=["ARCX", "XNAS"] * 3,
            fee_currency=["USD", "EUR"] * 3,
            status="OK",
            x=list("NQPNQZ"),
        ),
    ],
    ids=["labels", "unnamed labels", "figures", "no volume", "a currency each", "trades"],
)
def test_what_cannot_change_the_meaning_is_left_alone(save, content):
    found = judged(save, content, "ACME.csv")
    assert (found.judgement.settings, found.rows) == ({}, 6)


def test_a_name_that_says_more_or_the_users_symbol_outranks_one_value(save):
    assert judged(save, text(BARS, coin="BTC"), "BTCUSDT.csv").symbol == "BTCUSDT"
    assert judged(save, text(BARS, coin="BTC"), "dump.csv").symbol == "BTC"
    assert judged(save, text(BARS, coin="BTC"), "dump.csv", "XBT").symbol == "XBT"


def test_one_mark_far_down_a_file_is_seen(save, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 2000)
    marks = ["ok"] * 900 + ["busted"] + ["ok"] * 99
    with pytest.raises(FileError, match="'busted'"):
        judged(save, text({"time": range(1704708000, 1704709000), "price": 5, "size": 1, "x": marks}))


def test_the_time_is_the_one_column_that_holds_times(save):
    table = {"open": 1, "high": 1, "low": 1, "close": 1, "expiry": "2024-03-15", "x": DAYS}
    assert judged(save, text(table)).match.fields["date"] == 5
    assert judged(save, text(table, x=range(1704708000, 1704708360, 60))).step == 60 * 10**9
    with pytest.raises(FileError, match="x and y hold dates"):
        judged(save, text(table, y=DAYS))


@pytest.mark.parametrize(("answer", "prices"), [(0, ["50"] * 5), (1, ["50"] * 6)])
def test_either_answer_to_a_question_works_as_it_is_printed(project, run, monkeypatch, answer, prices):
    monkeypatch.chdir(project.folder)
    project.write("A.csv", text(TRADES, **{"Trade status": once("OK", "CANCELLED")}))
    assert "would ask" in run("inspect A.csv").err
    setting = re.findall(r"set (\w+) = (.*?[]}])\.\s", run("add A.csv", 3).err)[answer]
    assert not project.file.exists()
    run(f"add A.csv --name f --calendar 24/7 --set {shlex.quote('='.join(setting))}")
    project.load("f")
    assert column(project, "price") == prices


def test_a_column_of_payments_becomes_a_feed_of_actions_once_it_is_named(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("A.csv", text(BARS, paid=once(0, 0.25)))
    run("""add A.csv --name f --set prices=raw --set 'columns={amount="paid"}'""")
    project.load("f_actions")
    assert column(project, "amount", "f_actions") == ["0.25"]


@pytest.mark.parametrize(("dividend", "gain"), [(1.5, 6.5), (8, 6.5), (0, 8)])
def test_a_capital_gain_counts_once(project, add, dividend, gain):
    more = {"Dividends": once(0, dividend), "Stock Splits": 0, "Capital Gains": once(0, gain)}
    project.write("A.csv", text(BARS, **more))
    add("A.csv")
    project.load("a_actions")
    assert project.value("SELECT amount FROM ods.actions") == 8


def test_files_of_one_header_are_read_alike_and_one_symbol_has_one_currency(project, add, run):
    project.write("d/A.csv", text(BARS, close=None, last="", settle=51))
    project.write("d/B.csv", text(BARS, close=None, last=50, settle=51))
    assert [table["columns"] for table in add("d").values()] == [{"close": "settle"}]
    for part, (days, currency) in enumerate([(DAYS[:3], "USD"), (DAYS[3:], "EUR")]):
        project.write(f"e/C-{part}.csv", text(BARS, date=days, close=51, ccy=currency))
    assert "C-1.csv" in run("add e", 2).err


CHAIN = {"underlying": "SPY", "expiration": "01/19/2024", "strike": [470, 470, 475] * 2}
CHAIN |= {
    "type": ["call", "put", "call"] * 2,
    "last": 2.5,
    "bid": [2.4, 1.1, 0.5] * 2,
    "ask": [2.6, 1.2, 0.6] * 2,
}
CHAIN |= {"volume": 7, "quotedate": ["01/12/2024"] * 3 + ["01/16/2024"] * 3, "delta": 0.4}


@pytest.mark.parametrize(
    ("roots", "first"),
    [
        (None, "SPY-01/19/2024-470-call"),
        ([f"SPY240119{each}000" for each in ("C00470", "P00470", "C00475")] * 2, "SPY240119C00470000"),
    ],
)
def test_an_option_chain_with_quotedate_is_read_and_replays_at_each_close(
    project, run, monkeypatch, roots, first
):
    monkeypatch.chdir(project.folder)
    project.write("chain.csv", text(CHAIN, optionroot=roots))
    run("add chain.csv --name f")
    assert (project.settings.feed("f").calendar, holes(project, "f")) == ("XNYS", [])
    quotes = list(connect(project.file).plan("f", "2024-01-12", "2024-01-17").events())
    assert [f"{quote.replay_at:%d %T}" for quote in quotes] == ["12 21:00:00"] * 3 + ["16 21:00:00"] * 3
    assert (len({quote.symbol for quote in quotes}), min(quote.symbol for quote in quotes)) == (3, first)


@pytest.mark.parametrize(
    ("calendar", "close"),
    [("XNYS", "21:00:00"), ("XLON", "16:50:00"), ("24/7", "23:59:59"), ("FX", "21:59:59")],
)
@pytest.mark.parametrize("midnight", ["", " 00:00:00"])
def test_a_tick_with_only_a_date_is_refused_unless_it_is_the_close(project, calendar, close, midnight):
    days = [DAYS[0], DAYS[1], DAYS[3]]
    project.write("data/a.csv", text({"date": [day + midnight for day in days], "price": 5, "size": 1}))
    table = {"kind": "trades", "calendar": calendar, "start": DAYS[0], "end": DAYS[3]}
    project.configure(feed(**table))
    assert 'set stamp = "close"' in project.load("f").failures[0].cause
    project.configure(feed(**table, stamp="close"))
    assert len(holes(project, "f")) == 1
    stored = project.sql(
        "SELECT trading_day::text, to_char(executed_at AT TIME ZONE 'UTC', 'HH24:MI:SS') FROM ods.trades"
    )
    assert sorted(stored) == [(day, close) for day in days]


def test_stored_ticks_cannot_become_closing_records(project, run):
    project.write("data/a.csv", text(TRADES))
    table = {"kind": "trades", "start": DAYS[0], "end": DAYS[0]}
    project.configure(feed(**table))
    project.load("f")
    project.configure(feed(**table, stamp="close"))
    assert "marketdata drop f" in run("sync", 2).err


def test_every_file_that_is_passed_over_is_named(project, add):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("B.csv", text(BARS))
        archive.writestr("terms.txt", "No warranty.")
    project.write("d/A.csv", text(BARS))
    (project.folder / "d/B.csv").write_bytes(packed.getvalue())
    others = {"notes.txt": 'Bought on 2024-01-20, from a vendor.\nSee page 3; or ask "Bo.\n', "E.csv": ""}
    others |= {
        "README.md": "Hello",
        "C.dat": text(BARS),
        "D.csv.part": "date,op",
        "info.json": '{"by": "me"}',
    }
    for name, content in others.items():
        project.write(f"d/{name}", content)
    [table] = add("d").values()
    assert table["path"] == "d/{symbol}.csv"
    passed = " ".join(line for line in add.printed.splitlines() if "Passed over" in line)
    assert [name for name in [*others, "terms.txt in B.csv"] if name not in passed] == []


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        (once("ok", "cancelled"), "could cancel a record"),
        ("Asia/Tokyo", 'set timezone = "Asia/Tokyo"'),
        ("a remark of some words", None),
    ],
)
def test_a_column_that_later_files_gain_is_judged_by_the_load(project, cells, says):
    usual = {"kind": "trades", "start": "2024-01-08", "end": "2024-01-09", "max_silence": "off"}
    old = {"price": 50, "size": 3, "flag": once("A", "Z")}  # which `add` would ask about
    project.configure(feed(**usual))
    project.write("data/a.csv", text(old, time=[f"{DAYS[0]} {clock}" for clock in CLOCKS]))
    assert project.load("f").failures == []
    project.write("data/b.csv", text(old, time=[f"{DAYS[1]} {clock}" for clock in CLOCKS], x=cells))
    causes = [failure.cause for failure in project.load("f").failures]
    assert [says in cause and 'ignore = ["x"]' in cause for cause in causes] == [True] * bool(says)
    assert len(column(project, "price")) == (6 if says else 12)
    project.configure(feed(**usual, ignore=["x"]))
    assert (project.load("f").failures, len(column(project, "price"))) == ([], 12)


@pytest.mark.parametrize("name", ["a.csv", "b.csv"], ids=["appended", "next file"])
@pytest.mark.parametrize(
    ("heading", "before", "after", "stops"),
    [
        ("x", "ok", once("ok", "cancelled"), True),
        ("status", "A", once("A", "X"), True),
        ("is_void", 0, once(0, 1), True),
        ("ccy", "USD", "EUR", True),
        ("tz", "Etc/UTC", "Asia/Tokyo", True),
        ("ccy", "USD", "usd", False),
        ("status", once("A", "B"), "C", False),
        ("status", once("A", "B"), once("A", "busted"), True),
        ("venue", "N", "Q", False),
        pytest.param("status", *[random.Random(0).randbytes(5000).hex()] * 2, False, id="a long cell"),
    ],
)
def test_a_value_that_later_files_gain_is_judged_by_the_load(
    project, monkeypatch, name, heading, before, after, stops
):
    monkeypatch.setattr(appended, "WORTH_IT_BYTES", 0)
    usual = {"kind": "trades", "start": "2024-01-08", "end": "2024-01-09", "max_silence": "off"}
    first, second = (
        text({"price": 50, "size": 3, heading: cells}, time=[f"{day} {clock}" for clock in CLOCKS])
        for day, cells in zip(DAYS, (before, after), strict=False)
    )
    project.configure(feed(**usual))
    project.write("data/a.csv", first)
    assert project.load("f").failures == []
    project.write(f"data/{name}", first + second.partition("\n")[2] if name == "a.csv" else second)
    causes = [failure.cause for failure in project.load("f").failures]
    assert [f'ignore = ["{heading}"]' in cause for cause in causes] == [True] * stops
    assert len(column(project, "price")) == (6 if stops else 12)
    project.configure(feed(**usual, ignore=[heading]))
    assert (project.load("f").failures, len(column(project, "price"))) == ([], 12)


@pytest.mark.parametrize("path", ["data/{symbol}.csv", "data/*.csv"])
def test_each_symbol_may_have_a_currency_of_its_own(project, path):
    def write(symbol, ccy):
        named = {} if "{" in path else {"symbol": symbol}
        project.write(f"data/{symbol}.csv", text(BARS, **named, ccy=ccy))
        return [failure.cause for failure in project.load("f").failures]

    project.configure(feed(path=path, symbols=None, timeframe="1d", start=DAYS[0], end=DAYS[4]))
    assert write("AAPL", "USD") == write("SAP", "EUR") == []
    [cause] = write("AAPL", "EUR")
    assert "'EUR', which earlier files had not for AAPL" in cause
