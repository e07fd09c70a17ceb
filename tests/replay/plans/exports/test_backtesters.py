"""Each real program reads its export, and makes the profit that the same orders make in our own replay."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from marketdata_assets.api import Book, Candle, Dividend, Funding, Quote, ReplaySessionFactory, Split, connect
from tests.builders import feed
from tests.marketdata_assets.onboarding.test_more_samples import more
from tests.replay.history.shaping.conftest import tardis
from tests.replay.test_continuous import market as futures
from tests.small_files import day, load, put

__all__ = ["more", "tardis"]
pytestmark = [pytest.mark.soak, pytest.mark.filterwarnings("ignore::replay.errors.ExportWarning")]
TICKS, DAY = ["trades_parquet", "quotes_parquet"], ("2020-02-22", "2020-02-23")


@pytest.fixture
def backtest(tmp_path_factory):
    """Exports a plan, and gives what the program of that format prints."""

    def run(plan, to, *arguments):
        home, python, more = Path(sys.prefix, "backtesters", to), None, {}
        if to == "nautilus":
            home, python = Path(sys.prefix, to), sys.executable
            more = {"PYTHONPATH": str(home)}
        if not home.exists():
            pytest.skip(f"{to} is not in {home}, where `make soak` installs it")
        folder = plan.export(tmp_path_factory.mktemp(to), to, allow_gaps=True).path
        command = [
            python or home / "bin" / "python",
            Path(__file__).parent / "programs" / f"in_{to}.py",
            folder,
        ]
        done = subprocess.run(
            [*command, *map(str, arguments)], env=os.environ | more, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run


def in_turn(plan, kind, every, prices):
    """The cash from buying and selling one in turn, at each so many of a symbol's events."""
    seen, cash = Counter(), []

    def on_event(event):
        if event.kind == kind:
            seen[event.symbol] += 1
            (turn, rest), (bid, ask) = divmod(seen[event.symbol], every), prices(event)
            cash.extend([] if rest else [-ask if turn % 2 else bid])

    ReplaySessionFactory(lambda clock: on_event).create(plan).run()
    assert len(cash) > 3
    return sum(cash)


def test_nautilus_on_real_ticks(tardis, backtest):
    plan = tardis[0].plan(TICKS, *DAY)
    result = backtest(plan, "nautilus", "quote", 97, "0.001")
    assert Decimal(result["cash"]) == in_turn(plan, "quote", 97, lambda quote: (quote.bid, quote.ask)) / 1000
    assert result["instruments"] == {"BTCUSDT.X": "CurrencyPair"}
    assert result["trades"] == plan.manifest["feeds"]["trades_parquet"]["records"]


@pytest.fixture
def apple(project, more, add):
    """Real bars around the split of 2014, with a dividend on each side of it."""
    add(more / "quandl" / "WIKI-AAPL.csv", name="apple", symbol="BRK.B")
    load(project, *sorted(project.settings.feeds, reverse=True))
    return connect(project.file).plan("apple", "2014-04-01", "2014-09-01")


def test_nautilus_on_real_shares(apple, backtest):
    result = backtest(apple, "nautilus", "candle", 7, 1)
    assert Decimal(result["cash"]) == in_turn(apple, "candle", 7, lambda bar: (bar.close, bar.close))
    assert list(result["instruments"].values()) == ["Equity"]


def test_nautilus_on_names_that_no_file_may_have(project, backtest):
    bars = (
        f"{s},{day(at)},{at},{at}.10034799575805664,{at},{at},50"
        for s in ("^A B", "삼성", "../x", "E=F", "XRP_ETH")
        for at in range(1, 5)
    )
    put(project, "data/all.csv", "symbol,date,open,high,low,close,volume", *bars)
    project.configure(
        feed(
            symbols=None, timeframe="1d", venue="a.b-c", start="2024-01-01", end="2024-01-04", max_jump="off"
        )
    )
    load(project)
    plan = connect(project.file).plan("f", day(1), day(5))
    result = backtest(plan, "nautilus", "candle", 1, 1)
    assert Decimal(result["cash"]) == in_turn(plan, "candle", 1, lambda bar: (bar.close, bar.close))


@pytest.fixture
def contracts(project):
    rows = (f"XX{code}4,XX,2024-0{month},2024-0{month}-20,50" for month, code in enumerate("FGH", 1))
    put(project, "contracts.csv", "symbol,root,month,last_trade,multiplier", *rows)
    return futures(project, contracts="contracts.csv").plan("XX", day(1), day(9))


def test_nautilus_on_futures(contracts, backtest):
    result = backtest(contracts, "nautilus", "candle", 2, 1)
    assert Decimal(result["cash"]) == 50 * in_turn(contracts, "candle", 2, lambda bar: (bar.close, bar.close))
    assert set(result["instruments"].values()) == {"FuturesContract"}


def tops_at(plan, times, top):
    """The best bid and ask at each time, and the trades up to the last. `top` is given each event."""
    tops, last, trades = [], [None], []

    def make_consumer(clock):
        for time in times:
            clock.call_at(time, lambda: tops.append(last[0]))

        def on_event(event):
            last[0] = top(event) or last[0]
            trades.append(event.kind == "trade" and event.replay_ns <= times[-1])

        return on_event

    ReplaySessionFactory(make_consumer).create(plan).run()
    return [list(map(float, each)) for each in tops], sum(trades)


def assert_hftbacktest_agrees(backtest, make_plan, times, top):
    """Its strategy sees what has arrived, and its orders fill at what the venue then has."""
    result = backtest(plan := make_plan("arrival"), "hftbacktest", "0.001", *times)
    assert (result["tops"], result["trades"]) == tops_at(plan, times, top)
    at_venue, _ = tops_at(make_plan("exchange"), times, top)
    cash = sum(bid if number % 2 else -ask for number, (bid, ask) in enumerate(at_venue))
    assert result["cash"] == pytest.approx(cash / 1000, abs=1e-9)


def test_hftbacktest_on_real_ticks(tardis, backtest, monkeypatch):
    monkeypatch.setattr("replay.plans.exports.formats.hftbacktest.EVENTS_PER_FILE", 10_000)
    times = [1582329610 * 10**9 + number * 7_300_000_001 for number in range(60)]
    assert_hftbacktest_agrees(
        backtest,
        lambda clock: tardis[0].plan(TICKS, *DAY, clock=clock),
        times,
        lambda event: isinstance(event, Quote) and (event.bid, event.ask),
    )


@pytest.fixture
def recorded(project, more, add):
    """Makes plans of a real book and its trades, which begin within the recording, at a checkpoint."""
    add(more / "streams" / "binance-usdm" / "btcusdt_20240808.gz")
    load(project, *(feeds := ["btcusdt_book", "btcusdt_trades"]))
    store = connect(project.file)
    start = store.frame("btcusdt_trades", "2024-08-08", "2024-08-09")["executed_at"].iloc[0].value + 9 * 10**9
    return lambda clock="arrival": store.plan(feeds, start, start + 100 * 10**9, clock=clock)


def top_of_book():
    book = Book()

    def top(event):
        book.apply(event)
        return event.kind == "book" and (book.bids[0][0], book.asks[0][0])

    return top


@pytest.mark.filterwarnings("ignore::replay.errors.IncompleteDataWarning")
def test_nautilus_on_a_real_book(recorded, backtest):
    result = backtest(plan := recorded(), "nautilus", "book", 31, "0.001")
    assert Decimal(result["cash"]) == in_turn(plan, "book", 31, top_of_book()) / 1000
    assert result["instruments"] == {"BTCUSDT.BINANCE_USDM": "CryptoPerpetual"}


@pytest.mark.filterwarnings("ignore::replay.errors.IncompleteDataWarning")
def test_hftbacktest_on_a_real_book(recorded, backtest):
    times = [recorded().start_ns + number * 1_600_000_001 for number in range(1, 60)]
    assert_hftbacktest_agrees(backtest, recorded, times, top_of_book())


@pytest.mark.parametrize("perpetual", [False, True])
def test_freqtrade_on_real_bars(project, samples, more, backtest, perpetual):
    bars = str(samples / "binance-klines" / "BTCUSDT-1h-2021-01.csv")
    lines = (more / "binance" / "BTC-USDT_binance_2020-01-01_2024-01-01_funding_history.csv").read_text()
    rates = re.findall(r"(2021-01-\S+) (\S+),(\S+)", lines)  # in Moscow's time
    put(project, "rates.csv", "time,funding_rate", *(f"{on}T{at}+03:00,{rate}" for on, at, rate in rates))
    shared = {"symbols": ["BTCUSDT"], "start": "2021-01-01", "end": "2021-01-31", "max_jump": "off"}
    put(
        project,
        "t.csv",
        "time,price,size",
        "2021-01-01T00:00:00Z,29000,1.5",
        "2021-01-01T00:00:00Z,29000,1.5",
    )
    feeds = feed("bars", timeframe="1h", path=bars, **shared)
    if perpetual:
        feeds += feed("marks", timeframe="1h", path=bars, series="mark", **shared)
        feeds += feed("rates", kind="funding", path="rates.csv", **shared | {"max_jump": None})
    project.configure(feeds + feed("t", kind="trades", path="t.csv", max_silence="off", **shared))
    load(project, *project.settings.feeds)
    plan = connect(project.file).plan(project.settings.feeds, "2021-01-01", "2021-02-01", allow_gaps=True)
    events = list(plan.events())
    opens = {e.open_time: e.open for e in events if isinstance(e, Candle)}
    profit = sum({2: -price, 20: price}.get(time.hour, 0) for time, price in opens.items())
    paid = [
        e.rate * opens[e.funded_at.floor("h")] for e in events if isinstance(e, Funding) and e.funded_at.hour
    ]
    assert len(paid) == 62 * perpetual
    result = backtest(plan, "freqtrade", "1h")
    assert result == {"profit": pytest.approx(float(profit - sum(paid)), abs=1e-6), "deals": 31, "volume": 3}


def held(plan, multiplier=1):
    """The profit of 100 of each, bought at its second close and held to its last."""
    bars, shares, closes, cash = Counter(), Counter(), {}, Counter()

    def on_event(event):
        name = event.instrument
        if isinstance(event, Split):
            shares[name] *= event.ratio
        elif isinstance(event, Dividend):
            cash[name] += shares[name] * event.amount
        elif isinstance(event, Candle):
            bars[name] += 1
            closes[name] = round(event.close, 3)
            if bars[name] == 2:
                shares[name], cash[name] = 100, -100 * closes[name]

    ReplaySessionFactory(lambda clock: on_event).create(plan).run()
    return pytest.approx(
        float(sum(cash[name] + shares[name] * closes[name] for name in shares)) * multiplier, abs=0.01
    )


def test_zipline_on_real_shares_with_their_split_and_dividends(apple, backtest):
    assert Counter(event.kind for event in apple.events())["action"] == 3
    assert backtest(apple, "zipline", "daily")["profit"] == held(apple)


def test_zipline_on_futures(contracts, backtest):
    assert backtest(contracts, "zipline", "daily")["profit"] == held(contracts, 50)


def test_zipline_on_real_minutes(project, more, add, backtest):
    add(*sorted((more / "lean" / "minute" / "spy").glob("*_trade.zip")), name="spy")
    load(project, "spy")
    plan = connect(project.file).plan("spy", "2013-10-07T13:30Z", "2013-10-07T20:00Z")
    assert backtest(plan, "zipline", "minute")["profit"] == held(plan)


def test_zipline_on_real_minutes_of_a_market_that_never_closes(project, samples, add, backtest):
    add(*sorted((samples / "binance-klines").glob("BTCUSDT-1m-2020-01-0?.zip")), name="btc")
    load(project, "btc")
    plan = connect(project.file).plan("btc", "2020-01-01", "2020-01-03")
    assert backtest(plan, "zipline", "minute")["profit"] == held(plan)


def test_zipline_on_old_days_with_a_hole_and_a_calendar_of_ones_own(project, backtest):
    bars = (f"1999-01-{at:02},{at},{at},{at},{at},500" for at in (4, 5, 6, 8, 11))
    put(project, "data/a.csv", "date,open,high,low,close,volume", *bars)
    project.configure(
        feed(timeframe="1d", calendar="FX", start="1999-01-04", end="1999-01-11", max_jump="off")
    )
    load(project)
    plan = connect(project.file).plan("f", "1999-01-04", "1999-01-12", allow_gaps=True)
    assert backtest(plan, "zipline", "daily")["profit"] == held(plan)
