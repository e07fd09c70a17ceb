"""The quote in force at each trade, against DuckDB's ASOF JOIN and against a plain search."""

import gzip
import json
import random
from decimal import Decimal

import duckdb
import pandas as pd
import pytest

from marketdata_assets.api import IncompleteDataWarning, UsageError, connect
from resources.core.times import DAY, HOUR, format_time
from tests.builders import feed
from tests.equities import actions, split
from tests.replay.history.shaping.ticks import SPAN, START, Tick, loaded, random_ticks
from tests.replay.market import quote, trade
from tests.seeds import seeds
from tests.small_files import load

pytestmark = pytest.mark.filterwarnings("error::marketdata_assets.api.IncompleteDataWarning")
CLOCKS = {"arrival": "greatest(timestamp, local_timestamp)", "exchange": "timestamp"}


def test_real_trades_get_the_quotes_that_duckdb_finds(tardis):
    store, files = tardis
    plan = store.plan(["trades_parquet", "quotes_postgres"], "2020-02-22", "2020-02-23")
    for clock, time in CLOCKS.items():
        expected = duckdb.execute(
            f"""WITH quotes AS (
                SELECT *, {time} AS at_us FROM (SELECT *, row_number() OVER () AS line FROM read_csv($quotes))
                QUALIFY row_number() OVER (PARTITION BY at_us ORDER BY local_timestamp DESC, line DESC) = 1)
            SELECT bid_price, ask_price, bid_amount, ask_amount
            FROM (SELECT id, {time} AS at_us FROM read_csv($trades)) AS trades
            ASOF LEFT JOIN quotes ON trades.at_us > quotes.at_us ORDER BY id""",
            {kind: str(path) for kind, path in files.items()},
        ).df()
        assert expected["bid_price"].count() > 9000
        options = {"quotes": "quotes_postgres", "clock": clock}
        for frame in (
            store.frame("trades_postgres", quotes="quotes_parquet", clock=clock),
            store.arrow("trades_parquet", floats=True, **options).read_pandas(),
            plan.frame("trades_parquet", exact=True, **options),
        ):
            found = frame[["bid", "ask", "bid_size", "ask_size"]].astype(float)
            assert found.set_axis(expected.columns, axis=1).equals(expected)


def test_a_recorder_whose_clock_was_behind_gives_no_trade_a_later_quote(project, samples, add):
    if not (file := samples.with_name("more-samples") / "streams/binance-spot/btcusdt_20240809.gz").exists():
        pytest.skip(f"there is no {file}")
    bids, bid = {}, 0
    for line in gzip.decompress(file.read_bytes()).splitlines():
        message = json.loads(line.partition(b" ")[2])
        if message["stream"].endswith("@bookTicker"):
            bid = float(message["data"]["b"])
        elif message["stream"].endswith("@trade"):
            bids[str(message["data"]["t"])] = bid
    names = {table["kind"]: name for name, table in add(file).items()}
    for kind in ("trades", "quotes"):
        project.load(names[kind])
    for clock in CLOCKS:
        with pytest.warns(IncompleteDataWarning):  # it has one minute of its day
            frame = connect(project.file).frame(names["trades"], quotes=names["quotes"], clock=clock)
        assert dict(zip(frame["trade_id"], frame["bid"].fillna(0), strict=True)) == bids


def searched(trades, quotes, clock):
    """Of quotes at one time, the last is the one that arrived last, and then the last in its file."""
    ordered = sorted(quotes, key=lambda each: (each.at(clock), each.arrival))
    for each in sorted(trades, key=lambda each: (each.venue, each.symbol)):
        before = [q for q in ordered if q.symbol == each.symbol and q.at(clock) < each.at(clock)]
        yield (before[-1].price, before[-1].size) if before else (0, 0)


def joined(frame):
    return list(frame[["bid", "bid_size"]].fillna(0).itertuples(index=False, name=None))


@seeds(2)
def test_no_quote_depends_on_the_range_or_on_later_data(project, monkeypatch, seed):
    monkeypatch.setattr("resources.postgres.copy_out.BLOCK_BYTES", 4000)
    monkeypatch.setattr("resources.store.parquet.scan._ROWS_AT_ONCE", 60)
    monkeypatch.setattr("resources.store.parquet.scan._FEWEST_ROWS", 20)
    chance, kept_in = random.Random(seed), ("postgres", "parquet")[seed % 2]
    trades, quotes = random_ticks(chance), random_ticks(chance)
    store = loaded(project, trades, quotes, kept_in)
    plan = store.plan(["t", "q"], *SPAN, clock=chance.choice(list(CLOCKS)))
    for clock in CLOCKS:
        whole = store.frame("t", quotes="q", clock=clock)
        assert joined(whole) == list(searched(trades, quotes, clock))
        pd.testing.assert_frame_equal(plan.frame("t", quotes="q", clock=clock), whole)
        # The quote in force at the start is half a day old.
        start, end = START + DAY - HOUR, chance.choice([t.venue for t in trades if t.venue > START + DAY])
        part = whole[whole["executed_at"].astype("int64").between(start, end - 1) & (whole["symbol"] != "A")]
        for source in (store, plan):
            assert joined(
                source.frame("t", start, end, symbols=["B", "C"], quotes="q", clock=clock)
            ) == joined(part)
    cut = chance.choice([t for t in trades if t.venue > START + 2.4 * DAY]).at(clock)
    early = ([each for each in ticks if each.at(clock) <= cut] for ticks in (trades, quotes))
    shorter = loaded(project, *early, kept_in, prefix="cut_").frame("cut_t", quotes="cut_q", clock=clock)
    assert joined(shorter) == joined(whole[whole["executed_at"].astype("int64") <= cut])


def test_no_quote_is_carried_across_a_gap(project, run, monkeypatch):
    def tick(hours, price=100, symbol="A"):
        return Tick(symbol, START + int(hours * HOUR), START + int(hours * HOUR), price, 1)

    trades = [tick(2), tick(23), tick(30), tick(49), tick(51), *(tick(h, symbol="B") for h in (3, 27, 52))]
    store = loaded(project, trades, [tick(1, 98), tick(50, 99)])
    for source in (store, store.plan(["t", "q"], *SPAN, allow_gaps=True)):
        with pytest.warns(IncompleteDataWarning, match="2 gaps .* A from 2024-01-02T00:00:00Z .*, in q"):
            frame = source.frame("t", quotes="q")
        assert list(frame["bid"].fillna(0)) == [98, 0, 98, 0, 0, 0, 99, 0]
        assert frame["quote_time"].isna().equals(frame["bid"].isna())
        assert [(gap["feed"], gap["symbol"]) for gap in frame.attrs["gaps"]] == [("q", "A"), ("q", "B")]
    assert list(store.frame("t", SPAN[0], "2024-01-02", symbols="A", quotes="q")["bid"]) == [98, 98]
    monkeypatch.chdir(project.folder)
    run("gaps accept q --from 2024-01-02 --to 2024-01-03 --note outage")
    printed = run("history t --symbol A --quotes q --clock exchange --jsonl").out.splitlines()
    assert [(row["bid"], row["quote_time"]) for row in map(json.loads, printed)][1:] == [
        ("98", format_time(START + HOUR)),
        (None, None),
        (None, None),
        ("99", format_time(START + 50 * HOUR)),
    ]


def test_adjusting_moves_the_quote_too_and_carries_none_over_a_split(project):
    def ticks(*pairs):
        return [Tick("A", START + hours * HOUR, START + hours * HOUR, price, 4) for hours, price in pairs]

    loaded(project, ticks((2, 100), (25, 50), (27, 50), (50, 50)), ticks((1, 98), (26, 49), (49, 49)))
    linked = project.file.read_text().replace("store =", 'prices = "raw"\nactions = "acts"\nstore =')
    project.configure(linked + feed("acts", kind="actions", path="acts.csv", symbols=None))
    actions(project, split("A", 2, 2))
    load(project, "acts", "t", "q")
    frame = connect(project.file).frame("t", quotes="q", adjust="splits", exact=True)
    assert list(frame["bid"]) == [Decimal(49), None, Decimal(49), Decimal(49)]
    assert list(frame["bid_size"]) == [8, None, 4, 4]


def test_what_cannot_be_joined_is_refused(market):
    market.add("trades", "trades", [trade("10:00:30", 1)])
    market.add("quotes", "quotes", [quote("10:00:10", symbol="B")])
    for name, options, message in [
        ("trades", {"quotes": "quotes"}, "it has B, where trades has A"),
        ("trades", {"quotes": "trades"}, "Name a feed of quotes"),
        ("trades", {"quotes": ["quotes"]}, "names one feed"),
        ("quotes", {"quotes": "quotes"}, "only to trades"),
        ("trades", {"quotes": "quotes", "timeframe": "1m"}, "not with bars"),
        ("trades", {"quotes": "quotes", "clock": "wall"}, "Use arrival or exchange"),
        ("trades", {"clock": "arrival"}, "clock goes with"),
    ]:
        for source in (market.store, market.plan()):
            with pytest.raises(UsageError, match=message):
                source.frame(name, **options)
    with pytest.raises(UsageError, match="The plan has no feed 'quotes'"):
        market.plan("trades").frame("trades", quotes="quotes")
