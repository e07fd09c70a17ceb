"""Adjusted prices, instruments and universes, from the store and from a plan."""

import io
import random
from decimal import Decimal

import pandas as pd
import pytest

from marketdata_assets.api import (
    Candle,
    Dividend,
    IncompleteDataWarning,
    IncompletePlanError,
    Split,
    UsageError,
    connect,
)
from tests.builders import CANDLE_HEADER, times
from tests.equities import actions, bars, configure, dividend, load, split
from tests.small_files import day, put

pytestmark = pytest.mark.filterwarnings("error::marketdata_assets.api.IncompleteDataWarning")

# It splits two for one on the 3rd, and pays 10 on the 5th.
CLOSES = [200, 220, 100, 100, 40, 50]
UNIVERSE = '[universes.u]\npath = "members.csv"'


def one_share(project, **settings):
    configure(project, 6, **settings)
    bars(project, "A", CLOSES)
    actions(project, split("A", 3, 2), dividend("A", 5, 10))
    load(project)
    return connect(project.file)


def both(store, start=1, end=7, universe=None, **options):
    """The store's frame, which a plan's must equal."""
    frame = store.frame("f", day(start), day(end), universe=universe, **options)
    plan = store.plan("f", day(1), day(7), universe=universe)
    pd.testing.assert_frame_equal(plan.frame("f", day(start), day(end), **options), frame)
    return frame


@pytest.mark.parametrize("kept_in", ["postgres", "parquet"])
def test_each_way_of_adjusting(project, kept_in):
    store = one_share(project, store=kept_in, more=f'store = "{kept_in}"')
    for options, expected in (
        ({"adjust": "splits"}, [100, 110, 100, 100, 40, 50]),
        ({"adjust": "total_return"}, [80, 88, 80, 80, 40, 50]),
        ({"adjust": "total_return", "reinvest": "previous_close"}, [90, 99, 90, 90, 40, 50]),
        ({"adjust": "total_return", "end": 5}, [100, 110, 100, 100]),
        ({"adjust": "total_return", "end": 3}, [200, 220]),
        ({"adjust": "total_return", "end": 3, "adjusted_to": day(5)}, [80, 88]),
        ({"adjust": "total_return", "adjusted_to": day(2)}, [200, 220, 200, 200, 100, 125]),
        ({"adjust": "total_return", "start": 6, "adjusted_to": day(1)}, [125]),
    ):
        assert list(both(store, **options)["close"]) == expected, options
    exact = both(store, adjust="total_return", exact=True)
    assert (exact["low"][0], list(exact["volume"])) == (Decimal(80), [140, 140, 70, 70, 70, 70])
    printed = project.run("history", "f", "--adjust", "splits", "--adjusted-to", day(2), "--jsonl").stdout
    assert list(pd.read_json(io.StringIO(printed), lines=True)["open"]) == [200, 220, 200, 200, 80, 100]


def test_a_plan_gives_each_action_before_its_days_first_bar(project):
    events = list(one_share(project).plan("f", day(1), day(7)).events())
    order = [(type(event), event.trading_day.day) for event in events]
    assert (
        order.index((Split, 3))
        < order.index((Candle, 3))
        < order.index((Dividend, 5))
        < order.index((Candle, 5))
    )
    assert [(e.ratio, e.amount, e.ex_date) for e in events if e.kind == "action"] == [
        (2, None, day(3)),
        (None, 10, day(5)),
    ]
    assert {event.instrument for event in events} == {"A"}


def test_nothing_that_the_source_has_applied_is_applied_again_or_replayed(project):
    store = one_share(project, prices=None)
    with pytest.raises(UsageError, match='prices = "raw"'):
        store.frame("f", adjust="splits")
    for prices, last, closes, replayed in (
        ("split_adjusted", CLOSES[4:], [80, 88], {Dividend}),
        ("adjusted", [100, 125], [100, 110], set()),
    ):
        bars(project, "A", [100, 110, *CLOSES[2:4], *last])
        configure(project, 6, prices=prices)
        load(project, "f")
        store = connect(project.file)
        assert list(both(store, adjust="total_return")["close"][:2]) == closes
        assert set(map(type, store.plan("f", day(1), day(7)).events())) == {Candle, *replayed}


def test_intraday_bars_take_the_regular_close_and_none_beyond_the_range(project):
    hours = '[calendars.own]\ntimezone = "UTC"\nsessions = ["Mon-Fri 10:00-12:00"]'
    configure(project, 2, calendar="own", more=hours)
    project.configure(project.file.read_text().replace('"1d"', '"1h"'))
    stamps = [
        *times("2024-01-01T10:00", "2024-01-01T12:00", 60),
        *times("2024-01-02T10:00", "2024-01-02T12:00", 60),
    ]
    rows = (f"{at},{c},{c},{c},{c},1" for at, c in zip(stamps, [90, 100, 130, 60, 40, 30], strict=True))
    put(project, "data/A.csv", CANDLE_HEADER, *rows)
    actions(project, dividend("A", 2, 10))
    load(project)
    store = connect(project.file)
    assert list(store.frame("f", adjust="total_return")["close"]) == [72, 80, 104, 60, 40, 30]
    assert list(store.frame("f", end="2024-01-02T11:00Z", adjust="total_return")["close"]) == [
        81,
        90,
        117,
        60,
    ]
    daily = store.frame("f", adjust="total_return", timeframe="1d", session="regular", wide="close")
    assert list(daily["A"]) == [80, 40]


def test_a_rename_is_one_series_and_a_reused_ticker_two(project):
    configure(project, 6, listings="listings.csv")
    rows = ("OLD,,2024-01-03,acme", "A,,2024-01-02,bank", "A,2024-01-04,,acme")
    put(project, "listings.csv", "symbol,from,to,instrument", *rows)
    bars(project, "OLD", [100] * 3)
    bars(project, "A", [1, 1, None, 100, 50, 50])
    actions(project, split("A", 5, 2))
    load(project)
    store = connect(project.file)
    wide = both(store, wide="close", adjust="splits").fillna(0)
    assert wide.to_dict("list") == {"acme": [50] * 6, "bank": [1, 1, 0, 0, 0, 0]}
    assert list(both(store, symbols="OLD", adjust="splits")["close"]) == [50] * 3
    assert list(both(store, start=4, wide="close")) == ["acme"]
    for events in (store.plan("f", day(1), day(7)).events(), store.page("f")):
        assert [e.instrument for e in events if e.symbol == "A" and e.kind == "candle"] == ["bank"] * 2 + [
            "acme"
        ] * 3


def test_a_universe_keeps_and_owes_a_symbol_only_while_it_is_a_member(project):
    put(project, "members.csv", "symbol,from,to", "A,,2024-01-02", "A,2024-01-06,", "B,2024-01-03,2024-01-04")
    bars(project, "B", [7, None, 7, 7, None, 7])
    store = one_share(project, more=UNIVERSE)
    wide = both(store, universe="u", wide="close", adjust="total_return").fillna(0)
    assert wide.to_dict("list") == {"A": [80, 88, 0, 0, 50], "B": [0, 0, 7, 7, 0]}
    before = store.plan("f", day(1), day(7), universe="u")
    assert [(e.symbol, e.trading_day.day) for e in before.events()] == [
        ("A", 1),
        ("A", 2),
        ("B", 3),
        ("B", 4),
        ("A", 6),
    ]

    put(project, "members.csv", "symbol,from,to", "B,2024-01-03,", "GONE,2024-01-02,2024-01-03")
    load(project, "f")
    with pytest.raises(IncompletePlanError, match="GONE from 2024-01-02 to 2024-01-04: not_in_feed"):
        store.plan("f", day(1), day(7), universe="u")
    with pytest.warns(IncompleteDataWarning):
        gaps = store.frame("f", universe="u").attrs["gaps"]
    assert [(gap["symbol"], gap["from"][:10]) for gap in gaps] == [
        ("B", "2024-01-05"),
        ("GONE", "2024-01-02"),
    ]
    assert store.plan("f", day(1), day(7), universe="u", as_of=before.as_of).id == before.id


def test_prices_are_not_whole_without_their_actions(project):
    configure(project, 6)
    bars(project, "A", CLOSES)
    actions(project, split("A", 3, 2))
    load(project, "f")
    store = connect(project.file)
    with pytest.raises(IncompletePlanError, match="acts A from 2024-01-01 to 2024-01-07: not_fetched"):
        store.plan("f", day(1), day(7))
    with pytest.warns(IncompleteDataWarning, match="not_fetched, in acts"):
        store.frame("f", adjust="splits")
    load(project, "acts")
    known = store.plan("f", day(1), day(7)).as_of
    actions(project, split("A", 3, "2.2"))
    load(project, "acts")
    assert [store.frame("f", adjust="splits", as_of=at)["close"][1] for at in (known, None)] == [110, 100]


def test_nothing_dated_after_a_range_changes_what_is_read_for_it(project):
    chance, symbols = random.Random(17), ["A", "B", "C", "D"]
    configure(project, 30, listings="listings.csv", more=UNIVERSE)
    for symbol in symbols:
        bars(project, symbol, [chance.randint(90, 110) for _ in range(30)])
    acts = {("A", 2, split): "1.02", ("B", 3, dividend): "2", ("A", 4, dividend): "1"}
    # Each symbol's stretches, as their first days. One lasts until the next, and every other one is a membership.
    lives, members = {symbol: [1] for symbol in symbols}, {"A": [1], "B": [3], "C": [1, 4]}

    def write():
        actions(project, *(row(symbol, number, value) for (symbol, number, row), value in acts.items()))
        for name, stretches, step in (("listings", lives, 1), ("members", members, 2)):
            rows = (
                f"{symbol},{day(first)},{day(its[at + 1] - 1) if its[at + 1 :] else ''},{symbol}{first}"
                for symbol, its in stretches.items()
                for at, first in list(enumerate(its))[::step]
            )
            put(project, f"{name}.csv", "symbol,from,to,instrument", *rows)
        load(project)

    def read(end):
        store, found = connect(project.file), []
        for universe in (None, "u"):
            for options in ({"wide": "close", "adjust": "total_return"}, {"adjust": "splits"}):
                found.append(store.frame("f", day(1), day(end), universe=universe, **options).to_csv())
            found.append(store.plan("f", day(1), day(end), universe=universe).id)
        return [*found, *(store.universe(name, at=day(end - 1)) for name in ("f", "u"))]

    write()
    for end in (6, 12, 18):
        before = read(end)
        for _ in range(3):
            key = chance.choice(symbols), end + chance.randrange(3), chance.choice([split, dividend])
            acts[key] = f"1.02{len(acts)}"  # no two alike, or one would look like a repeat
        lives[chance.choice(symbols)].append(end + chance.randrange(2))
        members.setdefault(chance.choice(symbols), []).append(end + chance.randrange(2))
        write()
        assert read(end) == before
