"""Bars of weeks, of milliseconds and of sizes, and wide frames, against DuckDB and plain loops."""

import csv
import random
from decimal import Decimal
from itertools import groupby

import duckdb
import pandas as pd
import pytest

from marketdata_assets.api import IncompleteDataWarning, UsageError, connect
from resources.core.times import DAY, HOUR
from tests import equities
from tests.builders import CANDLE_HEADER, feed, lines
from tests.replay.history.shaping.ticks import SPAN, START, Tick, loaded, random_ticks
from tests.replay.market import trade
from tests.replay.test_continuous import market as futures
from tests.seeds import seeds
from tests.small_files import day, load, put

pytestmark = pytest.mark.filterwarnings("error::marketdata_assets.api.IncompleteDataWarning")
PRICES = ["open", "high", "low", "close"]


def rows(frame, *names):
    shown = frame[list(names)].astype(object)
    return list(shown.where(shown.notna(), None).itertuples(index=False, name=None))


def in_duckdb(query, path):
    """Its table `file` has exact numbers, and each row's `line`."""
    exact = "COLUMNS('(?i)price|amount|open|high|low|close|volume|rate')::DECIMAL(30, 10)"
    rest = "COLUMNS('(?i)time|date')"
    file = f"SELECT {exact}, {rest}, row_number() OVER () AS line FROM read_csv($1, all_varchar = true)"
    return duckdb.execute(f"WITH file AS ({file}) {query}", [str(path)]).fetchall()


def ohlc(price, order):
    return f"first({price} ORDER BY {order}), max({price}), min({price}), last({price} ORDER BY {order})"


def by_size(trades, measure, size):
    """(open, close, volume, count) of each bar, from one symbol's (price, size) of one day."""
    bars, held, filled = [], [], 0
    for price, quantity in trades:
        held.append((price, quantity))
        filled += {"volume": quantity, "value": price * quantity, "trades": 1}[measure]
        if filled >= size:
            bars, held, filled = [*bars, held], [], 0
    return [(bar[0][0], bar[-1][0], sum(q for _, q in bar), len(bar)) for bar in [*bars, held] if bar]


def test_bars_of_real_ticks(tardis):
    store, files = tardis
    arrival, venue = "greatest(timestamp::bigint, local_timestamp::bigint)", "timestamp::bigint"
    plan = store.plan(["trades_parquet", "quotes_parquet"], "2020-02-22", "2020-02-23")
    for source, kept_in, clock, time in [
        (store, "postgres", "arrival", arrival),
        (store, "parquet", "exchange", venue),
        (plan, "parquet", "arrival", arrival),
    ]:
        order, opens = f"{time}, line", f"{time} // 100000 * 100000000"
        queries = {
            "trades": (f"{ohlc('price', order)}, sum(amount), count(*)", ["volume", "trade_count"]),
            "quotes": (
                f"{ohlc('(bid_price + ask_price) * 0.5', order)}, last(ask_amount ORDER BY {order}), count(*)",
                ["ask_size", "quote_count"],
            ),
        }
        for kind, (values, names) in queries.items():
            bars = source.frame(f"{kind}_{kept_in}", timeframe="100ms", clock=clock, exact=True)
            expected = in_duckdb(f"SELECT {opens}, {values} FROM file GROUP BY 1 ORDER BY 1", files[kind])
            assert rows(bars.astype({"open_time": "int64"}), "open_time", *PRICES, *names) == expected
            assert bars["complete"].all() and len(bars) > 1000
        trades = in_duckdb(f"SELECT price, amount FROM file ORDER BY {order}", files["trades"])
        for measure, size in {"volume": Decimal("25.5"), "value": 10**6, "trades": 700}.items():
            bars = source.frame(f"trades_{kept_in}", bar_by=measure, bar_size=size, clock=clock, exact=True)
            assert rows(bars, "open", "close", "volume", "trade_count") == by_size(trades, measure, size)


@seeds(2)
def test_no_finished_bar_depends_on_later_data(project, monkeypatch, seed):
    monkeypatch.setattr("resources.postgres.copy_out.BLOCK_BYTES", 4000)
    monkeypatch.setattr("resources.store.parquet.scan._ROWS_AT_ONCE", 60)
    monkeypatch.setattr("resources.store.parquet.scan._FEWEST_ROWS", 20)
    chance = random.Random(seed)
    trades = random_ticks(chance)
    store = loaded(project, trades, random_ticks(chance), ("postgres", "parquet")[seed % 2])
    plan = store.plan(["t", "q"], *SPAN)
    sizes = [("volume", chance.randint(1, 99)), ("value", 31_000.5), ("trades", chance.randint(1, 30))]
    asked = [("t", {"bar_by": by, "bar_size": size}) for by, size in sizes]
    for name, options in [*asked, ("t", {"timeframe": "1d"}), ("q", {"timeframe": "20s"})]:
        options |= {"clock": chance.choice([None, "arrival", "exchange"]), "exact": True}
        whole = store.frame(name, *SPAN, **options)
        if name == "t" and "bar_by" in options:
            clock = options["clock"] or "exchange"
            ordered = sorted(trades, key=lambda each: (each.symbol, each.at(clock)))
            days = groupby(ordered, lambda each, clock=clock: (each.symbol, each.at(clock) // DAY))
            expected = [
                bar
                for _, its in days
                for bar in by_size([(t.price, t.size) for t in its], options["bar_by"], options["bar_size"])
            ]
            by_symbol = whole.iloc[whole["symbol"].astype(str).argsort(kind="stable")]
            assert rows(by_symbol, "open", "close", "volume", "trade_count") == expected
            assert whole["close_time"].is_monotonic_increasing
        cut = chance.choice([each.venue for each in trades if each.venue > START + DAY])
        columns = "symbol", "open_time", "close_time", *PRICES
        for source in (store, plan):
            early = source.frame(name, SPAN[0], cut, **options)
            finished = early[early["reason"] != "unfinished"]
            closed = whole[whole["close_time"].astype("int64") < cut]
            assert {*rows(closed, *columns)} <= {*rows(finished, *columns)} <= {*rows(whole, *columns)}


def test_bars_of_a_size_say_what_their_count_lacks(market):
    times = ["10:00:00", "10:00:01", "10:00:02", "11:00:00", "11:00:01", "11:00:02", "11:00:03"]
    ids = [1, 2, 3, 900, 901, 902, 903]
    market.add("t", "trades", list(map(trade, times, ids)), dense_ids="true")
    with pytest.warns(IncompleteDataWarning):
        bars = market.store.frame("t", bar_by="trades", bar_size=2)
    assert rows(bars, "trade_count", "reason") == [(2, None), (2, "gap"), (2, "after_gap"), (1, "after_gap")]
    assert bars["close_time"].iloc[-1] == pd.Timestamp("2024-01-03T00:00Z")
    late = market.store.frame("t", "2024-01-02T11:00:01Z", "2024-01-02T12:00Z", bar_by="volume", bar_size=2)
    assert rows(late, "trade_count", "reason") == [(2, "partial"), (1, "unfinished")]


def test_on_another_clock_a_bar_at_the_edge_of_what_is_known_is_not_complete(project):
    late = [
        Tick("A", START + at, START + at + 10**9, 100, 1) for at in (1, HOUR, DAY + 1, DAY + HOUR, 2 * DAY)
    ]
    store = loaded(project, late, late)
    second = "2024-01-02", "2024-01-03"
    for source, reason in [(store, None), (store.plan("t", *second), "partial")]:
        assert rows(source.frame("t", *second, timeframe="1h", clock="arrival"), "reason") == [
            (reason,),
            (None,),
        ]


@pytest.mark.xdist_group("calendars")
def test_real_weeks_and_months(project, samples):
    path = samples / "yahoo" / "yahoofinance-SPY-20080101-20180101.csv"
    span = {"start": "2008-01-02", "end": "2017-12-29", "calendar": "XNYS", "max_jump": "off"}
    project.configure(feed(timeframe="1d", path=str(path), **span))
    load(project)
    store = connect(project.file)
    for timeframe, unit in {"1w": "week", "1mo": "month", "3mo": "quarter"}.items():
        expected = in_duckdb(
            f"""SELECT date_trunc('{unit}', date::date)::timestamp, first(open ORDER BY date), max(high), min(low),
            last(close ORDER BY date), sum(volume), max(date) FROM file WHERE date >= '2008-01-02' GROUP BY 1 ORDER BY 1""",
            path,
        )
        bars = store.frame("f", timeframe=timeframe, exact=True)
        bars["last"] = bars["close_time"].dt.strftime("%F")
        assert rows(bars, "trading_day", *PRICES, "volume", "last") == expected
        # The first week began on 31 December. The first month's only earlier day was a holiday.
        assert list(bars["reason"].dropna()) == ["partial"] * (unit == "week")


def test_a_week_is_of_one_instrument_and_on_one_basis(project):
    """A splits on the 3rd, and is called B from the 10th. The 17th is missing, and the data end on the 23rd."""
    equities.configure(project, days=23, listings="listings.csv")
    put(project, "listings.csv", "symbol,from,to,instrument", "A,,2024-01-09,X", "B,2024-01-10,,X")
    equities.bars(project, "A", [100, 104, 51, 50, 49, 50, 51, 52, 53])
    equities.bars(project, "B", [None] * 9 + [54, 55, 54, 53, 52, 51, 50, None, 50, 51, 52, 53, 54, 55])
    equities.actions(project, equities.split("A", 3, 2))
    equities.load(project)
    store = connect(project.file)
    for source in (store, store.plan("f", day(1), day(24), allow_gaps=True)):
        with pytest.warns(IncompleteDataWarning):
            bars = source.frame("f", timeframe="1w", adjust="splits")
            wide = source.frame("f", timeframe="1w", wide=["close", "volume"])
        assert rows(bars, "instrument", "symbol", *PRICES, "volume", "reason") == [
            ("X", "A", 50, 52, 49, 51, 630, None),
            ("X", "B", 52, 55, 52, 52, 490, None),
            ("X", "B", 51, 53, 50, 53, 420, "gap"),
            ("X", "B", 54, 55, 54, 55, 140, "unfinished"),
        ]
        assert wide.to_dict("list") == {
            ("close", "X"): [51, 52, 53, 55],
            ("volume", "X"): [490, 490, 420, 140],
        }
        assert list(wide.index.day) == [1, 8, 15, 22]
        assert [bar["reason"] for bar in wide.attrs["incomplete"]] == ["gap", "unfinished"]


def test_a_week_of_a_member_that_joins_in_it_is_partial(project):
    equities.configure(project, days=14, more=lines("[universes.u]", 'path = "u.csv"'))
    put(project, "u.csv", "symbol,from,to", "A,2024-01-03,")
    equities.bars(project, "A", range(100, 114))
    equities.actions(project, equities.dividend("A", 2, 0.01))
    equities.load(project)
    bars = connect(project.file).frame("f", timeframe="1w", universe="u")
    assert rows(bars, "open", "reason") == [(102, "partial"), (107, None)]


def test_a_week_of_a_continuous_series_is_stitched_first(project):
    bars = futures(project).frame("XX", timeframe="1w", adjust="difference")
    assert rows(bars, "symbol", *PRICES, "contract", "raw_close", "reason") == [
        ("XX", 120, 127, 120, 127, "XXH4", 127, None),
        ("XX", 126, 126, 126, 126, "XXH4", 126, "unfinished"),
    ]
    wide = connect(project.file).frame("XX", wide=["close", "raw_close"], adjust="difference")
    assert list(wide.iloc[0]) == [120, 100]


@pytest.mark.xdist_group("calendars")
def test_a_week_begins_on_sunday_where_the_market_does(project):
    bars = (f"{day(number)},{number},{number},{number},{number},1" for number in (7, 8, 9, 10, 11, 14))
    put(project, "data/a.csv", CANDLE_HEADER, *bars)
    project.configure(
        feed(timeframe="1d", calendar="XSAU", start="2024-01-07", end="2024-01-14", max_jump="off")
    )
    load(project)
    weeks = connect(project.file).frame("f", timeframe="1w")
    assert rows(weeks, "open", "close", "complete") == [(7, 11, True), (14, 14, False)]


def test_funding_adds_up_and_open_interest_is_the_last(project, run, monkeypatch):
    times = [f"{day(1 + at // 3)}T{at % 3 * 8:02}:00Z" for at in range(6)]
    rates = (f"{s},{time},0.000{at + n}" for n, s in enumerate("AB") for at, time in enumerate(times))
    put(project, "rates.csv", "symbol,time,funding_rate", *rates)
    put(
        project,
        "oi.csv",
        "symbol,time,open_interest",
        *(f"A,{time},{9 - at}" for at, time in enumerate(times)),
    )
    shared = {"symbols": None, "start": "2024-01-01", "end": "2024-01-02"}
    project.configure(
        feed("rates", kind="funding", path="rates.csv", **shared)
        + feed("oi", kind="open_interest", path="oi.csv", **shared)
    )
    load(project, "rates", "oi")
    store = connect(project.file)
    assert store.frame("rates", timeframe="1d", wide="rate").to_dict("list") == {
        "A": [0.0003, 0.0012],
        "B": [0.0006, 0.0015],
    }
    assert rows(store.frame("oi", timeframe="1d"), "open_interest", "complete") == [(7, True), (4, True)]
    assert rows(store.frame("oi", timeframe="1mo"), "open_interest", "reason") == [(4, "unfinished")]
    wide = store.frame("rates", wide=["rate"])
    assert (wide.index.name, list(wide["rate"]["B"][:2])) == ("funded_at", [0.0001, 0.0002])
    assert store.arrow("rates", wide=["rate"]).schema.names == ["funded_at", "rate_A", "rate_B"]
    monkeypatch.chdir(project.folder)
    run("history oi --timeframe 1d --wide open_interest,complete --out wide.csv")
    assert list(csv.reader((project.folder / "wide.csv").read_text().splitlines()))[:2] == [
        ["trading_day", "open_interest_A", "complete_A"],
        ["2024-01-01", "7", "true"],
    ]


def test_what_makes_no_bar_is_refused(mixed):
    for name, options, message in [
        ("trades", {"timeframe": "1M"}, 'for months "1mo"'),
        ("trades", {"timeframe": "2w"}, "not a timeframe"),
        ("trades", {"timeframe": "7ms"}, "not a timeframe"),
        ("trades", {"timeframe": "5mo"}, "not a timeframe"),
        ("bars", {"timeframe": "100ms"}, "a multiple of that"),
        ("bars", {"timeframe": "1h", "clock": "arrival"}, "have one time"),
        ("trades", {"bar_by": "volume"}, "both bar_by and bar_size"),
        ("trades", {"bar_by": "volume", "bar_size": 1, "timeframe": "1m"}, "or else both"),
        ("trades", {"bar_by": "dollars", "bar_size": 1}, "one of volume, value, trades"),
        ("trades", {"bar_by": "trades", "bar_size": 1.5}, "a whole number"),
        *(
            ("trades", {"bar_by": "value", "bar_size": s}, "above zero")
            for s in (0, "x", "nan", "1e9999", True)
        ),
        ("quotes", {"bar_by": "trades", "bar_size": 1}, "needs trades"),
        ("trades", {"bar_by": "trades", "bar_size": 1, "wide": "close"}, "cannot be wide"),
        ("bars", {"wide": []}, "is empty"),
        ("bars", {"wide": ["open", "clse"]}, "Did you mean 'close'"),
    ]:
        with pytest.raises(UsageError, match=message):
            mixed.store.frame(name, **options)
