"""On `final`, the order and the fingerprint follow from the data, whatever the loads were."""

import random
from itertools import count
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resources.core.times import MINUTE, format_time
from resources.kinds import Kind
from resources.records.order import in_market_order
from resources.records.spool import Spool
from tests.project import ns
from tests.replay.market import Market, bar, quote, trade
from tests.seeds import seeds

TEN = ns("2024-01-02T10:00:00Z")


def content(plan):
    """Without what tells of the loads."""
    own = ("replay_sequence", "revision", "observed_ns")
    return [
        {name: value for name, value in event._asdict().items() if name not in own} for event in plan.events()
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_at_one_instant_come_the_shortest_bar_the_longer_one_and_then_the_trade(market, order):
    feeds = [
        ("c_1m", "candles", [bar("10:04:00")], {}),
        ("b_5m", "candles", [bar("10:00:00")], {"timeframe": '"5m"'}),
        ("a_trades", "trades", [trade("10:05:00.000", 1)], {}),
    ]
    for name, kind, rows, more in feeds[::order]:
        market.add(name, kind, rows, **more)
    assert [(e.feed, e.venue, getattr(e, "timeframe", None)) for e in market.plan().events()] == [
        ("c_1m", "bars", "1m"),
        ("b_5m", "bars", "5m"),
        ("a_trades", "test", None),
    ]


def test_a_repaired_bar_keeps_its_place_among_the_symbols(market):
    hours = [bar(f"{hour:02}:00:00", symbol=symbol) for hour in range(24) for symbol in "AB"]
    market.add(
        "bars", "candles", [row for row in hours if row != bar("05:00:00")], timeframe='"1h"', sparse="false"
    )
    market.load("bars", hours)
    assert [event.symbol for event in market.plan().events()] == ["A", "B"] * 24
    assert market.store.frame("bars")["symbol"].tolist() == ["A", "B"] * 24


def test_ids_go_by_their_numbers_however_long_and_the_others_as_given(market):
    ids = ["z", "10", "y", "1" + "0" * 30, "009", "8"]
    market.add("trades", "trades", [trade("10:00:00", each) for each in ids])
    assert [event.trade_id for event in market.plan().events()] == ["8", "009", "10", ids[3], "z", "y"]
    assert [event.trade_id for event in market.plan(timeline="observed").events()] == ids


@given(
    st.lists(
        st.tuples(
            st.integers(0, 2), st.sampled_from("AB"), st.sampled_from([None, "x", "9", "09", "10", "9" * 20])
        )
    ),
    st.lists(st.integers(0, 3), unique=True),
)
def test_trades_that_are_partly_in_order_already_come_wholly_in_order(trades, sorted_by):
    def place(row):
        time, symbol, number = row
        return (time, symbol, *((0, int(number)) if number and number.isdigit() else (1, 0)))

    trades.sort(key=lambda row: [place(row)[at] for at in sorted(sorted_by)])
    types = {
        "executed_at": pa.int64(),
        "symbol": pa.string(),
        "trade_id": pa.string(),
        "exchange": pa.string(),
    }
    rows = [dict(zip(types, row, strict=False), replay_sequence=at) for at, row in enumerate(trades)]
    table = pa.Table.from_pylist(rows, pa.schema(types | {"replay_sequence": pa.int64()}))
    ordered = in_market_order(table, "executed_at", [SimpleNamespace(kind=Kind.TRADES)])
    assert ordered["replay_sequence"].to_pylist() == sorted(
        range(len(trades)), key=lambda at: place(trades[at])
    )


def test_quotes_go_by_an_id_that_is_not_shown(market):
    market.add("quotes", "quotes", [])
    rows = [f"{quote('10:00:00', bid)},{number}" for bid, number in ((99, 10), (98, 9))]
    market.project.write(
        "quotes.csv", "\n".join(["symbol,time,bid,ask,bid_size,ask_size,update_id", *rows, ""])
    )
    market.project.load("quotes")
    plan = market.plan()
    assert [event.bid for event in plan.events()] == plan.frame("quotes")["bid"].tolist() == [98, 99]


@pytest.mark.parametrize("timeline", ["final", "observed"])
def test_a_daily_bar_waits_for_sydneys_closing_auction(market, timeline):
    sydney = {"calendar": '"XASX"', "max_silence": '"off"'}
    market.add("minutes", "candles", [bar("04:59:00", 100), bar("05:10:00", 103)], **sydney)
    market.add("daily", "candles", [bar("2024-01-02", 103)], timeframe='"1d"', sparse="false", **sydney)
    market.project.sql("UPDATE ods.candles SET observed_at = '2024-01-02T05:00:00Z'")
    *_, auction, daily = market.plan(timeline=timeline).events()
    assert (auction.feed, format_time(auction.replay_ns)) == ("minutes", "2024-01-02T05:11:00Z")
    assert (format_time(daily.close_ns), format_time(daily.replay_ns)) == (
        "2024-01-02T05:00:00Z",
        "2024-01-02T05:20:00Z",
    )


def made_up_market(seed):
    """Each feed's kind, settings and rows, on few enough instants that most share one."""
    pick = random.Random(seed)

    def ticks(row):
        times = sorted(pick.choices(range(1, 6), k=300))
        return [row(f"{hour:02}:00:00", number, pick.choice("AB")) for number, hour in enumerate(times)]

    def bars(hours):
        return [
            bar(f"{hour:02}:00:00", pick.randint(90, 110), s) for hour in range(0, 24, hours) for s in "AB"
        ]

    quiet, dense = {"max_silence": '"off"', "dense_ids": "false"}, {"sparse": "false"}
    return {
        "h1": ("candles", dense | {"timeframe": '"1h"'}, bars(1)),
        "h2": ("candles", dense | {"timeframe": '"2h"'}, bars(2)),
        "ids": ("trades", quiet, ticks(lambda at, n, symbol: trade(at, n, pick.randint(99, 101), 1, symbol))),
        "anon": (
            "trades",
            quiet,
            ticks(lambda at, n, symbol: trade(at, "", pick.randint(99, 101), n % 7 + 1, symbol)),
        ),
        "quotes": ("quotes", quiet, ticks(lambda at, n, symbol: quote(at, pick.randint(95, 99), symbol))),
    }


def damaged(rows, pick):
    """With holes, some wrong values, and digits that mean nothing."""
    kept = []
    for row in pick.sample(list(enumerate(rows)), len(rows) * 4 // 5):
        symbol, time, first, *rest = row[1].split(",")
        first = pick.choices([first, f"{first}.000", f"{first}.25"], [8, 1, 1])[0]
        kept.append((row[0], ",".join([symbol, time, first, *rest])))
    return [row for _, row in sorted(kept)]


@seeds(3)
def test_any_order_of_loads_with_repairs_and_corrections_gives_one_order_and_fingerprint(
    project, new_project, seed
):
    feeds, pick = made_up_market(seed), random.Random(seed)
    clean = Market(project)
    for name, (kind, more, rows) in feeds.items():
        clean.add(name, kind, rows, **more)
    expected = clean.plan()
    order = content(expected)
    assert [event["size"] for event in order if event["feed"] == "anon" and event["symbol"] == "A"] == [
        int(row.split(",")[3]) for row in feeds["anon"][2] if row[0] == "A"
    ]

    troubled = Market(new_project())
    for name in pick.sample(list(feeds), len(feeds)):
        kind, more, rows = feeds[name]
        troubled.add(name, kind, damaged(rows, pick), **more)
    assert troubled.plan(allow_gaps=True).fingerprint != expected.fingerprint
    for name in pick.sample(list(feeds), len(feeds)):
        troubled.load(name, feeds[name][2])
    repaired = troubled.plan()
    assert content(repaired) == order
    assert (repaired.fingerprint, repaired.id != expected.id) == (expected.fingerprint, True)


def test_the_fingerprint_follows_values_and_the_time_of_gaps_and_not_their_notes(market):
    hours = [bar(f"{hour:02}:00:00") for hour in range(24) if hour != 4]
    market.add("bars", "candles", hours, timeframe='"1h"', sparse="false")
    holed = market.plan(allow_gaps=True)
    market.accept("bars", "2024-01-02T04:00:00Z", "2024-01-02T04:30:00Z", "maintenance")
    assert market.plan(allow_gaps=True).fingerprint == holed.fingerprint
    longer = market.plan(end="2024-01-04", allow_gaps=True)
    market.load("bars", [bar("00:00:00", "100.01"), *hours[1:]])
    assert len({holed.fingerprint, longer.fingerprint, market.plan(allow_gaps=True).fingerprint}) == 3
    assert market.plan(allow_gaps=True, timeline="observed").fingerprint is None


@seeds(2)
def test_no_event_replays_before_its_content_could_be_known(market, seed, small_blocks):
    """The bars are made here from the ticks, so the last tick in each says when it could first be known."""
    pick, numbers = random.Random(seed), count()
    times = sorted(TEN + pick.randrange(0, 20 * MINUTE, 10**9) for _ in range(60))
    ticks = [(next(numbers), at, at + pick.randint(-2, 90) * 10**9, pick.randint(99, 101)) for at in times]
    for kind, header in (
        ("trades", "trade_id,executed_at,received_at,price,size"),
        ("quotes", "ask_size,quoted_at,received_at,bid,ask"),
    ):
        market.add(kind, kind, [], symbols='["A"]', max_silence='"off"')
        rows = (f"{number},{made},{seen},{price},102" for number, made, seen, price in ticks)
        market.project.write(f"{kind}.csv", "\n".join([header, *rows, ""]))
        market.project.load(kind)
    known = {}
    for minutes in (1, 5):
        last = {at - at % (minutes * MINUTE): (at, price) for _, at, _, price in ticks}
        rows = [bar(format_time(opens), price) for opens, (_, price) in last.items()]
        market.add(f"m{minutes}", "candles", rows, timeframe=f'"{minutes}m"', max_silence='"off"')
        known |= {(f"m{minutes}", opens): at for opens, (at, _) in last.items()}
    revised_after = pd.Timestamp.now("UTC").value
    market.load("m5", [bar(format_time(TEN), 7), *rows[1:]])
    for timeline in ("final", "observed"):
        events = list(market.plan(timeline=timeline).events())
        assert len(events) == 2 * len(ticks) + len(known) + (timeline == "observed")
        assert [e.replay_ns for e in events] == sorted(e.replay_ns for e in events)
        for event in events:
            if event.kind != "candle":
                _, made, seen, _ = ticks[int(event.trade_id if event.kind == "trade" else event.ask_size)]
                assert event.replay_ns == max(made, seen)
            elif timeline == "observed" and event.close == 7:
                assert event.replay_ns > revised_after
            else:
                assert event.replay_ns > known[event.feed, event.open_ns]


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(0, 12), max_size=8), max_size=8))
def test_a_spool_gives_back_every_row_with_each_instant_in_one_table(tmp_path_factory, runs):
    spool = Spool(tmp_path_factory.mktemp("spool"))
    for run in runs:
        spool.add_run(pa.table({"at": pa.array(run, pa.int64())}), "at")
    tables = [sorted(table["at"].to_pylist()) for table in spool.take_merged("at")]
    assert [at for table in tables for at in table] == sorted(at for run in runs for at in run)
    assert sum(len(set(table)) for table in tables) == len({at for run in runs for at in run})
