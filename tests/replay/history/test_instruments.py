"""Filters, universes and what is owed go by instrument."""

import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from marketdata_assets.api import Answer, Delisted, IncompletePlanError, Listed, Span, UsageError, connect
from tests import scripted
from tests.builders import candles_csv, feed, times
from tests.equities import actions, bars, configure, load, split
from tests.project import ns
from tests.small_files import column, day, is_fresh, owed, put

pytestmark = pytest.mark.filterwarnings("error::marketdata_assets.api.IncompleteDataWarning")
EXAMPLES = Path(__file__).parents[3] / "examples"
UNIVERSE, SPAN = '[universes.u]\npath = "members.csv"', (day(1), day(10))


def renamed(project, *members, old=True):
    """OLD becomes NEW after the 4th. Another company was NEW until the 2nd."""
    configure(project, 9, listings="listings.csv", more=UNIVERSE)
    rows = ["OLD,,2024-01-04,NEW", "NEW,2024-01-05,,NEW"] + ["NEW,,2024-01-02,bank"] * old
    put(project, "listings.csv", "symbol,from,to,instrument", *rows)
    put(project, "members.csv", "symbol,from,to", *members or ["NEW,,"])
    if old:
        bars(project, "OLD", [100, 100, 50, 50])
    bars(project, "NEW", [45 if old else None] * 2 + [None] * 2 + [50] * 5)
    actions(project, *[split("OLD", 3, 2)] * old)
    load(project)
    return connect(project.file)


@pytest.mark.parametrize("narrowed", [{"symbols": "NEW"}, {"universe": "u"}])
def test_a_name_is_its_instrument_under_every_ticker(project, narrowed):
    store = renamed(project)
    plan, whole = store.plan("f", *SPAN, **narrowed), store.plan("f", *SPAN)
    frames = [store.frame("f", *SPAN, adjust="splits", **narrowed), plan.frame("f", adjust="splits")]
    for frame in (*frames, whole.frame("f", adjust="splits", symbols="NEW")):
        assert (list(frame["close"]), list(frame["symbol"])) == ([50] * 9, ["OLD"] * 4 + ["NEW"] * 5)
    assert [event.instrument for event in plan.events()] == ["NEW"] * 10
    assert [event.symbol for event in store.page("f", symbols="NEW")] == ["OLD"] * 4 + ["NEW"] * 5
    assert [list(store.frame("f", symbols=name)["close"]) for name in ("bank", "OLD")] == [
        [45] * 2,
        [100, 100, 50, 50],
    ]


def test_an_instruments_days_under_a_ticker_that_the_feed_lacks_are_owed(project):
    renamed(project, old=False)
    assert owed(project) == [("01T00:00", "05T00:00", "not_delivered")]
    bars(project, "OLD", [50] * 4)
    load(project)
    assert is_fresh(project)


def test_a_member_that_is_not_listed_is_a_gap(project):
    store = renamed(project, "OLD,2024-01-01,")
    for members_only in (True, False):
        with pytest.raises(IncompletePlanError, match="OLD from 2024-01-05 to 2024-01-10: member_not_listed"):
            store.plan("f", *SPAN, universe="u", members_only=members_only)
    assert store.plan("f", day(1), day(5), universe="u").complete


def test_a_loss_on_leaving_the_index_shows_in_the_full_prices(project, run):
    configure(project, 4, more=UNIVERSE)
    for symbol, closes in {"L": [20, 20, 20, 5], "J": [7, 8, 9, 10], "NEVER": [1] * 4}.items():
        bars(project, symbol, closes)
    put(project, "members.csv", "symbol,from,to", "L,,2024-01-03", "J,2024-01-04,")
    actions(project)
    load(project)
    store, span = connect(project.file), (day(1), day(5))
    plan = store.plan("f", *span, universe="u", members_only=False)
    full = store.frame("f", *span, universe="u", members_only=False, wide="close")
    assert full.to_dict("list") == {"J": [7, 8, 9, 10], "L": [20, 20, 20, 5]}
    pd.testing.assert_frame_equal(plan.frame("f", wide="close"), full)
    narrow = store.plan("f", *span, universe="u")
    for members in (store.members("u", *span), plan.members(), narrow.members()):
        assert members.to_dict("list") == {"J": [False] * 3 + [True], "L": [True] * 3 + [False]}
        pd.testing.assert_frame_equal(full.where(members), narrow.frame("f", wide="close"))
    pd.testing.assert_frame_equal(plan.frame("f", universe="u"), narrow.frame("f"))
    assert len(run("history f --universe u --no-members-only --jsonl").out.splitlines()) == 8
    with pytest.raises(UsageError, match="Make one with members_only=False"):
        narrow.frame("f", members_only=False)


def test_listing_events_come_no_sooner_than_the_market_shows_them_and_a_rename_is_none(project, run):
    store = renamed(project)
    bars(project, "IPO", [None] * 5 + [5] * 4)
    load(project)
    run("gaps accept f --listings")
    plan = store.plan("f", *SPAN, listing_events=True)
    events = list(plan.events())
    said = [
        (type(e), e.instrument, f"{e.replay_at:%dT%H}") for e in events if isinstance(e, Listed | Delisted)
    ]
    assert said == [(Delisted, "bank", "03T00"), (Listed, "IPO", "06T00")]
    kinds = {name: [e.kind for e in events if e.instrument == name] for name in ("bank", "IPO")}
    assert kinds == {"bank": ["candle"] * 2 + ["delisted"], "IPO": ["listed"] + ["candle"] * 4}
    pd.testing.assert_frame_equal(plan.frame("f"), store.plan("f", *SPAN).frame("f"))
    assert '"kind": "listed"' in run(f"replay cat {plan.id}").out.replace('":"', '": "')
    plan.verify()


class Relisting(scripted.Scripted):
    def fetch(self, symbol, span):
        ends, again = ns("2024-01-03"), ns("2024-01-13")
        yield from super().fetch(symbol, Span(span.start, ends))
        yield Answer(Span(ends, again), absent="not_listed")
        yield from super().fetch(symbol, Span(again, span.end))


def test_a_ticker_that_its_vendor_lists_again_is_another_instrument(project):
    project.configure(
        feed(provider=f"{__name__}:Relisting", timeframe="1h", start="2024-01-01", end="2024-01-14")
    )
    load(project, "f")
    store = connect(project.file)
    plan = store.plan("f", day(1), day(15), listing_events=True)
    for source in (store, plan):
        assert source.frame("f", wide="close").count().to_dict() == {"A": 48, "A~2": 48}
    assert [(e.kind, e.instrument) for e in plan.events() if e.kind != "candle"] == [
        ("delisted", "A"),
        ("listed", "A~2"),
    ]


def test_the_carry_example_closes_both_legs_when_the_perpetual_settles(project, run, monkeypatch, capsys):
    days, hours = (
        {"start": "2024-01-01", "end": "2024-01-02"},
        list(times("2024-01-01", "2024-01-02T23:00", 60)),
    )
    prices = "".join(feed(name, path=f"{name}.csv", timeframe="1h", **days) for name in ("spot", "perp"))
    project.configure(prices + feed("funding", kind="funding", path="funding.csv", **days))
    project.write(
        "spot.csv", candles_csv(hours[:24], close=100) + candles_csv(hours[24:], close=108).partition("\n")[2]
    )
    project.write(
        "perp.csv", candles_csv(hours[:8], close=101) + candles_csv(hours[8:24], close=100).partition("\n")[2]
    )
    put(
        project,
        "funding.csv",
        "time,funding_rate",
        *(f"2024-01-01T{hour:02}:00:00Z,0" for hour in (0, 8, 16)),
    )
    load(project, "spot", "perp", "funding")
    for name in ("perp", "funding"):
        run(f"gaps accept {name} --symbol A --delisted --note settled")
    monkeypatch.setattr(sys, "argv", ["carry.py", "spot", "perp", "funding", "2024-01-01", "2024-01-03"])
    runpy.run_path(str(EXAMPLES / "carry.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("complete=True funding=0 profit=1\n")


@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_one_wrong_low_is_blanked_and_stays_so_until_it_is_reopened(project, run, store):
    project.configure(feed(timeframe="1d", start="2024-01-01", end="2024-01-03", store=store))

    def write(close):
        rows = [f"{day(1)},100,101,99,100", f"{day(2)},100,102,1,{close}", f"{day(3)},100,101,99,100"]
        put(project, "data/a.csv", "date,open,high,low,close", *rows)
        load(project, "f")

    write(100)
    assert "--field low" in run("gaps", 1).err
    where = "f --from 2024-01-02 --to 2024-01-03"
    assert "exclude the whole record" in run(f"gaps exclude {where} --field close --note x", 2).err
    assert "Blanked the low of 1 record" in run(f"gaps exclude {where} --field low --note 'a bad print'").err
    write(101)
    assert (column(project, "low"), column(project, "close")[1]) == (["99", None, "99"], "101")
    plan = connect(project.file).plan("f", day(1), day(4))
    assert (plan.complete, [gap["note"] for gap in plan.gaps]) == (True, ["low is blank: a bad print"])
    run(f"gaps reopen {where}")
    load(project, "f")
    assert (column(project, "low")[1], owed(project)) == ("1", [("02T00:00", "03T00:00", "price_jump")])
