"""Continuous futures, from files of contracts to a plan."""

import runpy
import sys
from datetime import date
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from dwd_assets.instruments import merge_instruments
from marketdata_assets.api import Candle, IncompletePlanError, Roll, SettingsError, UsageError, connect
from resources.coverage.state import ALL_TIME
from resources.futures.contracts import Contract
from resources.futures.rolls import Holding, passed_over
from resources.readers.futures import read_contracts
from resources.settings.model import Continuous
from tests.builders import feed
from tests.marketdata_assets.onboarding.test_more_samples import more
from tests.pipeline import feed_state
from tests.small_files import day, is_fresh, load, owed, put

__all__ = ["more"]
pytestmark = [
    pytest.mark.xdist_group("calendars"),
    pytest.mark.filterwarnings("error::marketdata_assets.api.IncompleteDataWarning"),
]
SPAN = day(1), day(9)
# Each contract's close and volume on the days from 1 January. Volume rolls on the 4th and on the 7th.
MARKET = {
    "XXF4": [(100, 9), (101, 9), (102, 4), (103, 1)],
    "XXG4": [(110, 1), None, (112, 5), (114, 9), (113, 9), (115, 2), (116, 1)],
    "XXH4": [None, (120, 0), (121, 0), None, (124, 1), (125, 8), (127, 9), (126, 9)],
}
BUSY = [(110, 1), (111, 1), *MARKET["XXG4"][2:]]


def market(project, series="", changes=(), timeframe="1d", **settings):
    rows = []
    for symbol, days in (MARKET | dict(changes)).items():
        for at, (close, volume) in ((at, bar) for at, bar in enumerate(days, 1) if bar):
            times = [f"{day(at)}"] if timeframe == "1d" else [f"{day(at)}T00:00Z", f"{day(at)}T12:00Z"]
            interest = {"XXF4": 9 - 2 * at, "XXG4": 2}.get(symbol, 0)
            closes = [close] if timeframe == "1d" else [close - 1, close]
            rows += (
                f"{symbol},{t},{c},{c},{c},{c},{volume},{interest}"
                for t, c in zip(times, closes, strict=True)
            )
    put(project, "all.csv", "symbol,time,open,high,low,close,volume,oi", *rows)
    usual = {
        "path": "all.csv",
        "symbols": None,
        "start": "2024-01-01",
        "end": "2024-01-08",
        "timeframe": timeframe,
    }
    project.configure(feed(**usual | settings) + f'[continuous.XX]\nfeed = "f"\n{series}')
    load(project)
    return connect(project.file)


def both(store, name="XX", span=SPAN, **options):
    frame = store.frame(name, *span, **options)
    pd.testing.assert_frame_equal(store.plan(name, *SPAN).frame(name, *span, **options), frame)
    return frame


@pytest.mark.parametrize("kept_in", ["postgres", "parquet"])
def test_each_way_of_stitching(project, kept_in):
    store = market(project, store=kept_in)
    raw = [100, 101, 102, 114, 113, 115, 127, 126]
    assert is_fresh(project)
    assert list(both(store)["contract"]) == ["XXF4"] * 3 + ["XXG4"] * 3 + ["XXH4"] * 2
    adjusted = both(store, adjust="difference", exact=True)
    assert (list(adjusted["low"]), list(adjusted["raw_close"])) == (
        [120, 121, 122, 124, 123, 125, 127, 126],
        raw,
    )
    factors = [112 / 102 * 125 / 115] * 3 + [125 / 115] * 3 + [1] * 2
    assert list(both(store, adjust="ratio")["close"] / factors) == pytest.approx(raw)
    assert list(both(store, span=(day(2), day(7)), adjust="difference")["close"]) == [111, 112, 114, 113, 115]
    for source in (store, store.plan("XX", *SPAN)):
        rolls = source.rolls("XX")
        assert rolls[["old", "new", "gap"]].values.tolist() == [["XXF4", "XXG4", 10], ["XXG4", "XXH4", 10]]
        assert list(rolls["first_day"].dt.day) == [4, 7]


def test_intraday_bars_roll_at_each_days_last_close(project):
    store = market(project, timeframe="12h")
    assert list(both(store, adjust="difference")["close"][:8]) == [119, 120, 120, 121, 121, 122, 123, 124]
    assert list(both(store, adjust="difference", timeframe="1d")["close"][:4]) == [120, 121, 122, 124]


def test_a_plan_replays_raw_prices_with_a_roll_after_both_closes(project, run):
    plan = market(project).plan("XX", *SPAN)
    events = [(e.symbol, e.trading_day.day) for e in plan.events()]
    assert events[2:6] == [("XXF4", 3), ("XXG4", 3), ("XX", 3), ("XXG4", 4)]
    assert [(e.old, e.new, e.new_close, e.gap) for e in plan.events() if isinstance(e, Roll)] == [
        ("XXF4", "XXG4", 112, 10),
        ("XXG4", "XXH4", 125, 10),
    ]
    assert '"new_close":"112"' in run(f"replay cat {plan.id}").out.replace(" ", "")
    plan.verify()
    store = market(project, changes={"XXF4": [(100, 9), (101, 9), (102, 9), (103, 1)]})
    assert store.plan("XX", *SPAN).id != plan.id == store.plan("XX", *SPAN, as_of=plan.as_of).id


def test_add_and_sync_take_settlements_and_a_far_months_quiet_days(project, run, monkeypatch):
    header, days = "Date,Open,High,Low,Last,Settle,Volume,Open Interest", ["02", "03", "04", "05", "08", "09"]
    near = ["10,11,9,10.5,10.25,90,7"] * 3 + ["10,11,9,10.5,10.25,1,7"]
    far = ["0,0,0,0,12,0,1", None, "0,13,11,12,12,5,2", *["12,13,11,12.5,12.25,80,9"] * 3]
    for symbol, bars in {"CLG4": near, "CLH4": far}.items():
        rows = (f"2024-01-{at},{bar}" for at, bar in zip(days, bars, strict=False) if bar)
        put(project, f"cl/{symbol}.csv", header, *rows)
    monkeypatch.chdir(project.folder)
    assert "[continuous.CL]" in run("add cl --name f").out
    synced = run("sync")
    assert "status=fresh" in synced.out
    assert "quality: 1 no_price" in synced.err and "open=None high=13" in synced.err  # not the idle day's
    store = connect(project.file)
    assert (
        list(store.plan("CL", "2024-01-02", "2024-01-10").frame("CL")["close"]) == [10.25] * 4 + [12.25] * 2
    )
    quiet = store.frame("f", symbols="CLH4").fillna({"open": -1, "low": -1})[:2]
    assert quiet[["open", "low", "close", "open_interest"]].values.tolist() == [
        [-1, -1, 12, 1],
        [-1, 11, 12, 2],
    ]


def test_a_contract_that_is_still_to_be_loaded_is_not_owed_before_its_file_begins(project, run, monkeypatch):
    for symbol, days in {"CLG4": ["02", "03", "04", "05"], "CLH4": ["04", "05", "08"]}.items():
        put(
            project,
            f"cl/{symbol}.csv",
            "Date,Open,High,Low,Close,Volume",
            *(f"2024-01-{at},9,11,9,10,5" for at in days),
        )
    monkeypatch.chdir(project.folder)
    run("add cl --name f")
    project.load("f", "2024-01-02", "2024-01-03")
    assert [gap[1:3] for gap in project.gaps("f") if gap[0] == "CLH4" and gap[3] == "not_delivered"] == []


def test_only_what_is_held_is_owed(project):
    store = market(project, changes={"XXG4": [(110, 1), None, (112, 5), (114, 9), None, (115, 2)]})
    assert owed(project) == [("05T00:00", "06T00:00", "not_delivered")]
    assert store.plan("XX", day(1), day(5)).complete
    with pytest.raises(IncompletePlanError, match="XXG4 from 2024-01-05 to 2024-01-06"):
        store.plan("XX", *SPAN)
    with pytest.warns(match="XXG4 from 2024-01-02"):
        second = store.frame("XX", day(1), day(4), rank=2)
    assert list(second["close"]) == [110, 112]


@pytest.mark.parametrize("timeframe", ["1d", "12h"])
def test_a_hole_that_may_have_delayed_a_roll_is_a_gap(project, timeframe):
    lacking = {"XXG4": BUSY, "XXH4": [(120, 0)] * 4 + [None, (125, 12), *MARKET["XXH4"][6:]]}
    store = market(project, changes=lacking, timeframe=timeframe)
    assert owed(project) == [("05T00:00", "06T00:00", "not_delivered")]
    assert store.plan("XX", day(1), day(5)).complete
    for end in (day(6), day(9)):  # before the roll, and after it
        with pytest.raises(IncompletePlanError, match="XXH4 from 2024-01-05"):
            store.plan("XX", day(1), end)
        with pytest.warns(match="XXH4 from 2024-01-05"):
            store.plan("XX", day(1), end, allow_gaps=True).frame("XX")
    whole = lacking | {"XXH4": [(120, 0)] * 3 + [(122, 1), (124, 10), *MARKET["XXH4"][5:]]}
    store = market(project, changes=whole, timeframe=timeframe)
    assert list(store.plan("XX", *SPAN).rolls("XX")["first_day"].dt.day) == [4, 6]


def test_a_contract_that_leads_from_its_first_record_is_owed_before_it(project):
    late = {"XXG4": BUSY, "XXH4": [None] * 5 + [(125, 12), *MARKET["XXH4"][6:]]}
    store = market(project, changes=late)
    assert owed(project) == [("04T00:00", "06T00:00", "not_delivered")]
    with pytest.raises(IncompletePlanError, match="XXH4 from 2024-01-04"):
        store.plan("XX", *SPAN)


@pytest.mark.parametrize(
    ("volumes", "is_owed"),
    [([1, 1, 2, 3, 5], True), ([1, None, None, 1, 1, 1, 1], False), ([1, 1], False)],
    ids=["steady", "thin", "seldom seen"],
)
def test_a_next_contract_that_stops_is_owed_though_no_roll_came(project, volumes, is_owed):
    stopped = {"XXF4": [(100, 9)] * 8, "XXG4": [each and (110, each) for each in volumes], "XXH4": []}
    store = market(project, changes=stopped)
    assert [gap[:2] for gap in owed(project)] == [("06T00:00", "09T00:00")] * is_owed
    assert store.plan("XX", day(1), day(6)).complete
    assert store.plan("XX", *SPAN, allow_gaps=True).complete is not is_owed


@pytest.mark.parametrize(("volume", "is_owed"), [(3, True), (1, False)], ids=["cut off", "a thin month"])
def test_a_contract_that_stopped_while_ahead_of_the_later_ones_is_not_skipped(project, volume, is_owed):
    contracts = {
        "XXF4": [(100, 9)] * 5 + [(100, 1)],
        "XXG4": [(110, 5)] * 7 + [(110, 1)],
        "XXH4": [(120, volume)] * 5,
        "XXJ4": [(130, 2)] * 9,
    }
    store = market(project, changes=contracts, end="2024-01-09")
    assert [gap[:2] for gap in owed(project)] == [("07T00:00", "09T00:00")] * is_owed
    assert is_owed or list(store.rolls("XX")["new"]) == ["XXG4", "XXJ4"]
    assert store.plan("XX", day(1), day(10), allow_gaps=True).complete is not is_owed


def test_a_held_contract_that_stops_before_its_roll_is_a_gap(project):
    market(project, changes={"XXF4": [(100, 9)], "XXG4": [(110, 1)] * 2 + [(112, 10), *MARKET["XXG4"][3:]]})
    assert owed(project) == [("02T00:00", "04T00:00", "provider_delay")]


def test_rolls_by_stated_dates_or_a_file_and_the_terms_are_kept(project):
    rows = [f"XXF24,{day(4)},{day(20)},50", f"2024XXG,{day(9)},{day(8)},50", f"XXH4,{day(30)},,50"]
    put(project, "terms.csv", "contract,last_trade,first_notice,multiplier", *rows)
    put(project, "rolls.csv", "symbol,from", f"XXF4,{day(1)}", f"XXH4,{day(4)}")
    more_series = '[continuous.mine]\nfeed = "f"\nroot = "XX"\nroll = "rolls.csv"'
    store = market(project, f'roll = "calendar"\ndays_before = 2\n{more_series}', contracts="terms.csv")
    with pytest.warns(match="XXG4 from 2024-01-02"):
        found = store.rolls(["XX", "mine"])
    assert [(r.series, r.new, r.first_day.day) for r in found.itertuples()] == [
        ("XX", "XXG4", 2),
        ("XX", "XXH4", 6),
        ("mine", "XXH4", 4),
    ]
    wide = store.frame(["XX", "mine"], day(5), wide="close")
    assert wide.to_dict("list") == {"XX": [113, 125, 127, 126], "mine": [124, 125, 127, 126]}
    [terms] = (each["contract"] for each in store.plan("mine", day(1), day(3)).manifest["instruments"])
    assert terms == {
        "root": "XX",
        "month": "2024-01",
        "last_trade": "2024-01-04",
        "first_notice": "2024-01-20",
        "multiplier": "50",
    }
    with project.database.connect() as connection:
        merge_instruments(connection)
    assert project.sql("SELECT month, multiplier FROM dwd.dim_instrument WHERE symbol = 'XXG4'") == [
        ("2024-02", 50)
    ]
    put(project, "terms.csv", "contract,last_trade", rows[0][:16])
    load(project)
    assert "needs dates for XXG4, XXH4" in feed_state(project).observation.error


def test_an_empty_figure_is_no_reason_to_roll(project):
    store = market(project, changes={"XXF4": [(100, 9), (101, ""), *MARKET["XXF4"][2:]], "XXG4": BUSY})
    assert list(store.rolls("XX")["first_day"].dt.day) == [4, 7]


@pytest.mark.parametrize("roll", ["volume", "calendar", "rolls.csv"])
@pytest.mark.parametrize(("absent", "first", "end"), [("XXG4", 4, 7), ("XXH4", 7, 9)])
def test_a_contract_that_the_feed_lacks_is_never_passed_over(project, roll, absent, first, end):
    put(project, "terms.csv", "contract,last_trade", f"XXF4,{day(4)}", f"XXG4,{day(7)}", f"XXH4,{day(30)}")
    put(project, "rolls.csv", "symbol,from", f"XXF4,{day(1)}", f"XXG4,{day(4)}", f"XXH4,{day(7)}")
    changes = {"XXG4": [*BUSY, (117, 1)], "XXH4": [(120, 0)] * 2 + [(121, 8)] * 6, absent: []}
    store = market(project, f'roll = "{roll}"', changes, contracts="terms.csv")
    assert f"should hold {absent} from {day(first)}" in feed_state(project).observation.error
    assert store.plan("XX", day(1), day(first)).complete
    with pytest.raises(IncompletePlanError, match=f"XX from {day(first)} to {day(end)}: no_contract"):
        store.plan("XX", *SPAN)
    if absent == "XXG4":
        with pytest.warns(match="no_contract"):
            assert store.frame("XX", day(1), day(4), rank=2).empty
    assert market(project, f'roll = "{roll}"', contracts="terms.csv").plan("XX", *SPAN).complete


def test_a_month_that_the_series_names_is_missed_though_no_file_names_it(project):
    changes = {"XXG4": [], "XXH4": [(120, 0)] * 2 + [(121, 8)] * 6}
    for _ in range(2):  # and again from the rolls in the ledger
        store = market(project, 'months = "FGH"', changes)
        assert f"should hold XXG2024 from {day(4)}" in feed_state(project).observation.error
        with pytest.raises(IncompletePlanError, match=f"XX from {day(4)} to .*: no_contract"):
            store.plan("XX", *SPAN)
        changes["XXH4"][-1] = (122, 8)
    assert market(project, 'months = "FH"', changes).plan("XX", *SPAN).complete


def test_a_month_that_was_held_a_year_before_is_missed():
    def lacking(*held):
        front = [Holding(Contract("", "XX", date(2023 + n // 12, n % 12 + 1, 1)), ALL_TIME) for n in held]
        chain = [each.contract for each in front]
        return [each.symbol for each in passed_over(Continuous(root="XX"), front, chain)]

    assert (lacking(2, 5, 8, 11, 14, 17, 20), lacking(2, 5, 8, 11, 14, 20)) == ([], ["XXM2024"])


def test_a_held_contract_that_is_said_to_be_delisted_leaves_a_gap(project, run):
    store = market(project, changes={"XXG4": [], "XXH4": [(120, 0)] * 8})
    assert "lacks the next contract" in run("gaps f", expect=1).err
    run("gaps accept f --symbol XXF4 --delisted --note expired")
    with pytest.raises(IncompletePlanError, match=f"XXF4 from {day(5)} to {day(9)}: no_contract"):
        store.plan("XX", *SPAN)


def test_a_range_may_begin_on_the_weekend_before_a_roll(project):
    week = [None] * 4
    changes = {
        "XXF4": [(100, 9)] * 4 + [(101, 1)],
        "XXG4": [*week, (111, 9), None, None, (112, 9)],
        "XXH4": [],
    }
    store, span = market(project, changes=changes, calendar="24/5"), (day(6), day(9))
    assert list(both(store, span=span, adjust="difference")["close"]) == [112]
    assert [type(event) for event in store.plan("XX", *span).events()] == [Candle]
    assert list(both(store, span=(day(5), day(9)), adjust="difference")["close"]) == [111, 112]
    assert list(store.frame("XX", day(5), wide="raw_close", adjust="ratio")["XX"]) == [101, 112]


@pytest.mark.parametrize(
    ("series", "changes", "problem"),
    [
        (
            'root = "XY"',
            {},
            "finds no contract of XY in f. Mend its root or months. The roots there are: XX.",
        ),
        ("", {"XXF24": [(100, 9)]}, "are one contract of continuous.XX"),
    ],
)
def test_a_series_whose_contracts_make_no_chain_says_why(project, series, changes, problem):
    store = market(project, series, changes)
    assert problem in feed_state(project).observation.error
    with pytest.raises(UsageError, match="marketdata sync f"):
        store.frame("XX")
    with pytest.raises(UsageError, match=r"XX is a continuous series\. Here, name its feed, f"):
        store.gaps("XX")


def test_a_series_by_open_interest_needs_it_and_rolls_by_it(project):
    store = market(project, 'roll = "open_interest"')
    assert "has no open_interest to roll XX by" in feed_state(project).observation.error
    with pytest.raises(UsageError, match="have not been worked out"):
        store.frame("XX")
    project.configure(
        project.file.read_text()
        .replace("[feeds.f]", '[feeds.g]\ncolumns = { open_interest = "oi" }')
        .replace('feed = "f"', 'feed = "g"')
    )
    load(project, "g")
    assert list(connect(project.file).rolls("XX", end=day(6))["first_day"].dt.day) == [5]


def test_a_ratio_over_a_price_that_is_not_positive_is_an_error(project):
    store = market(project, changes={"XXF4": [(2, 9), (1, 9), (-1, 4)]}, negative_prices=True, max_jump="off")
    with pytest.raises(UsageError, match=r"closes of -1 and 112.*adjust=\"difference\""):
        store.frame("XX", adjust="ratio")
    assert list(store.frame("XX", end=day(5), adjust="difference")["close"]) == [115, 114, 112, 114]


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('feed = "g"', "feed: name the feed of its contracts"),
        ('feed = "f"\nroll = "calendar"', "roll: it needs stated dates"),
        ('feed = "f"\ndays_before = 5', "days_before: it needs stated dates"),
        ('feed = "f"\nroll = "volum"', "roll: give volume"),
        ('feed = "f"\nmonths = "HMUA"', "months: give the letters"),
    ],
)
def test_a_wrong_series_is_refused(project, table, problem):
    project.configure(feed(timeframe="1d", start="2024-01-01") + f"[continuous.XX]\n{table}")
    with pytest.raises(SettingsError, match=f"continuous.XX.{problem}"):
        connect(project.file)


@pytest.mark.parametrize(
    "cells", [("1000", "12.5"), ("1.000E+03", "12.50"), ("1.000", "12,5"), ("1,000", "12.5")]
)
def test_a_multiplier_is_read_as_a_spreadsheet_saves_it(project, cells):
    put(project, "terms.csv", "symbol;multiplier", "CLG2024;{}\nCLH2024;{}\nCLJ2024;".format(*cells))
    found = read_contracts([project.folder / "terms.csv"])
    assert [each.multiplier for each in found] == ["1000", "12.5", None]


def test_databentos_definitions_give_a_contracts_terms(more):
    pytest.importorskip("databento_dbn")
    [contract] = read_contracts([more / "replies/databento/GLBX.MDP3.definition.dbn.zst"])
    expected = {
        "root": "ES",
        "month": "2021-03",
        "last_trade": "2021-03-19",
        "first_notice": None,
        "multiplier": "50",
    }
    assert (contract.symbol, contract.terms) == ("ESH1", expected)


@pytest.mark.parametrize(
    ("root", "span", "constant", "by_ratio"),
    [
        ("ES", ("2002-01-02", "2011-12-31"), -195.75, 1198.467961),
        ("VX", ("2010-01-04", "2013-01-01"), 50.83, 111.729330),
    ],
)
def test_real_contracts_give_the_independent_series(
    project, run, more, monkeypatch, capsys, root, span, constant, by_ratio
):
    folder = more / "futures" / root
    monkeypatch.chdir(project.folder)
    run(f"add {folder / 'contracts'} --name f --set contracts={folder / 'contract_dates.csv'}")
    theirs = pd.read_csv(folder / "rolls.csv")
    rows = (f"{each.new},{each.first_day}" for each in theirs.itertuples())
    put(project, "rolls.csv", "symbol,from", f"{theirs['old'][0]},{span[0]}", *rows)
    project.configure(
        project.file.read_text() + f'[continuous.own]\nfeed = "f"\nroot = "{root}"\nroll = "rolls.csv"'
    )
    load(project)
    store = connect(project.file)
    # The file of rolls ends before the contracts do, so its last is held after it has stopped.
    assert [(gap.symbol, gap.reason) for gap in feed_state(project).owed] == [
        (theirs["new"].iloc[-1], "provider_delay")
    ]
    assert store.plan(root, *span).complete
    plan = store.plan("own", *span)
    ours = plan.frame("own", adjust="difference").set_index("trading_day")["close"]
    truth = pd.read_csv(folder / "adjusted_prices.csv", index_col=0, parse_dates=True)["price"]
    truth.index = truth.index.normalize()
    assert (ours.reindex(truth.index) + constant - truth).abs().max(skipna=False) < 1e-9
    assert plan.frame("own", adjust="ratio")["close"][0] == pytest.approx(by_ratio, abs=1e-6)

    held, closes, profit = theirs["old"][0], [], Decimal(0)
    for event in plan.events():
        if isinstance(event, Roll):
            profit += sum(after - before for before, after in pairwise(closes))
            held, closes = event.new, [event.new_close]
        elif isinstance(event, Candle) and event.symbol == held:
            closes.append(event.close)
    assert float(profit + closes[-1] - closes[0]) == pytest.approx(ours.diff().sum())

    monkeypatch.setattr(sys, "argv", ["trend.py", "own", *span])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trend.py"), run_name="__main__")
    assert f"rolls={len(theirs)} profit=" in capsys.readouterr().out
