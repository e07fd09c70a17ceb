"""Contracts that begin, end and return, and patterns that follow them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from marketdata_assets.api import connect
from marketdata_assets.scheduling.planner import plan_updates
from marketdata_assets.scheduling.snapshots import read_feed
from resources.core.times import MINUTE
from resources.store.ledger import now_ns
from tests.builders import feed
from tests.pipeline import feed_state, pipeline, synced, verdict
from tests.project import ns
from tests.resources.providers.fake_futures import DAY, Contract
from tests.resources.providers.server import HTML_PAGE, Reply, ms
from tests.resources.providers.stored import count, failure, gaps, load

FRESH = "status=fresh reason=none backfill_from=- backfill_to=- retry=false"
LIVE = [("2023-01-01", None)]


def ago(days, hour=0):
    return f"{datetime.now(UTC) - timedelta(days=days):%F}T{hour:02}:00"


@pytest.mark.parametrize(("removed", "listed"), [(False, True), (True, True), (True, False)])
def test_a_contract_lies_between_its_first_and_last_real_bar_though_filler_follows(
    project, futures, removed, listed
):
    futures.feed(symbols=["AUSDT"], start="2024-01-01", end="2024-03-31")
    futures.contracts = {
        "AUSDT": Contract([("2024-01-30T14:00", "2024-02-02T09:00")], removed, filler=40 * DAY),
        "BUSDT": Contract(LIVE),
    }
    futures.lists_files = listed
    load(project)
    assert gaps(project) == [
        ("01-01T00:00", "01-30T14:00", "not_listed"),
        ("02-02T09:00", "04-01T00:00", "not_listed"),
    ]
    assert project.sql("SELECT count(*), min(volume) FROM ods.candles") == [(10 + 48 + 9, 5)]


@pytest.mark.parametrize("again", ["2024-01-20T08:00", "2024-02-20T08:00"])
def test_a_symbol_that_was_listed_again_has_both_its_lives_and_owes_nothing_between(project, futures, again):
    futures.feed(symbols=["AUSDT"], start="2024-01-01", end="2024-02-29")
    futures.contracts = {
        "AUSDT": Contract([("2024-01-03", "2024-01-05T09:00"), (again, None)], filler=3 * DAY)
    }
    load(project)
    assert gaps(project) == [
        ("01-01T00:00", "01-03T00:00", "not_listed"),
        ("01-05T09:00", again[5:], "not_listed"),
    ]
    assert project.sql("SELECT count(*), min(volume) FROM ods.candles WHERE close = 10") == [(57, 5)]


def test_bars_that_are_lost_long_after_a_listing_are_not_taken_for_the_time_before_it(project, futures):
    futures.feed(symbols=["AUSDT"], end="2024-01-04", timeframe="1d")
    futures.contracts = {"AUSDT": Contract([("2024-01-01", None)])}
    futures.contracts["AUSDT"].lost = {futures.contracts["AUSDT"].lives[0][0] + n * DAY for n in (0, 1)}
    first_bar = Reply([next(futures.contracts["AUSDT"].bars("klines", DAY, 0, 2 * 10**12))])
    futures.interfere = lambda request: first_bar if request.query.get("limit") == "1" else None
    load(project)
    assert gaps(project) == [("01-01T00:00", "01-03T00:00", "not_delivered")]


def test_a_contract_whose_listing_was_put_off_is_not_late(project, futures):
    futures.feed(symbols=["*USDT"], start=ago(2)[:10], end=None)
    pending = {"symbol": "AUSDT", "status": "PENDING_TRADING", "onboardDate": ms(ago(9))}
    futures.fail("exchangeInfo", Reply({"symbols": [pending]}))
    load(project)
    assert ([gap[2] for gap in gaps(project)], verdict(project)) == (["not_listed"], FRESH)


def test_a_symbol_that_binance_never_had_is_an_error(project, futures):
    futures.feed(symbols=["AUSTD"])
    futures.contracts = {"AUSDT": Contract(LIVE)}
    assert "no usdm symbol 'AUSTD', listed or in its archive. Did you mean 'AUSDT'?" in failure(project)


def test_one_pattern_keeps_1100_contracts_fresh_within_the_rate_limit(project, futures):
    # A bar a day and a life that mostly lies in the past keep each symbol cheap.
    futures.feed(symbols=["*USDT"], timeframe="1d", start=ago(3)[:10], end=None, recheck="0s", delay="0s")
    special = {
        "币安人生USDT": Contract(LIVE),
        "GONEUSDT": Contract([("2023-01-01", ago(2))], filler=DAY),
        "BACKUSDT": Contract([(ago(9), ago(2)), (ago(1), None)]),
        "REMOVEDUSDT": Contract([(ago(2), ago(1))], removed=True, filler=DAY),
        "AUSDC": Contract(LIVE),
    }
    settled = {f"D{n:04}USDT": Contract([("2023-01-01", "2023-01-02")]) for n in range(945)}
    live = {f"L{n:04}USDT": Contract([(ago(9), None)]) for n in range(150)}
    futures.contracts, futures.timeframes = special | settled | live, ["1d"]

    def list_another(request):
        if request.query.get("symbol") == "L0010USDT" or "L0010USDT" in request.path:
            futures.contracts = futures.contracts | {"NEWUSDT": Contract([(ago(1), None)])}

    futures.interfere = list_another
    assert (synced(project), verdict(project)) == ([], FRESH)
    assert len(feed_state(project).symbols) == 1100
    assert max(futures.weights.values()) <= 2400
    always = {*live, "币安人生USDT"}
    members = {
        3: always | {"GONEUSDT", "BACKUSDT"},
        2: always | {"REMOVEDUSDT"},
        1: always | {"BACKUSDT", "NEWUSDT"},
    }
    for days, symbols in members.items():
        stored = project.sql("SELECT symbol FROM dwd.fact_candle WHERE trading_day = %s", ago(days)[:10])
        assert {symbol for [symbol] in stored} == symbols
        assert set(connect().universe("f", at=ago(days)[:10])) == symbols
    with project.database.connect() as connection:
        tomorrow = read_feed(connection, project.settings, project.settings.feed("f"), ns(ago(-1, 1)))
    [refresh] = plan_updates(tomorrow).runs
    assert set(refresh.asks) == members[1]


def test_symbols_that_were_loaded_at_different_times_are_refreshed_by_one_run(project, futures):
    futures.feed(symbols=["*USDT"], timeframe="1m", start=ago(1)[:10], end=None, recheck="0s")
    futures.timeframes = []
    futures.contracts = {f"{name}USDT": Contract(LIVE) for name in "ABC"} | {
        "DUSDT": Contract([("2023-01-01", ago(1, 9))])
    }
    for symbol, minutes in (("AUSDT", 14), ("BUSDT", 9), ("CUSDT", 4), ("DUSDT", 14)):
        load(project, symbols=[symbol], now=now_ns() - minutes * MINUTE)
    with pipeline(project) as running:
        [request] = running.tick("keep_up_to_date")
        asks = request.run_config["ops"]["ods__f"]["config"]["asks"]
        assert sorted(symbol for ask in asks for symbol in ask["symbols"]) == ["AUSDT", "BUSDT", "CUSDT"]

        # The run lists the symbols too: one has been listed again since it was settled.
        futures.contracts["DUSDT"] = Contract([("2023-01-01", ago(1, 9)), (ago(1, 20), None)])
        futures.timeframes = ["1m"]
        assert running.run(request).success
        running.settle("keep_up_to_date", "repair_gaps")
    assert verdict(project) == FRESH
    assert [gap[:4] for gap in project.gaps("f")] == [
        ("DUSDT", f"{ago(1, 9)}:00Z", f"{ago(1, 20)}:00Z", "not_listed")
    ]


@pytest.mark.parametrize(
    ("fragment", "reply", "cause"),
    [
        ("/data.binance.vision", Reply(b"", 503), "answered 503"),
        ("/data.binance.vision", Reply(b"", 404), "answered 404"),
        ("/data.binance.vision", HTML_PAGE, "not with a listing of the archive"),
        (
            "/data.binance.vision",
            Reply(b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"),
            "does not move on",
        ),
        ("exchangeInfo", Reply({"symbols": []}), "lists no usdm symbols"),
    ],
)
def test_a_listing_that_fails_is_an_error_and_loses_no_symbol(project, futures, fragment, reply, cause):
    futures.feed(symbols=["*USDT"])
    futures.contracts = {"AUSDT": Contract(LIVE)}
    load(project, now=now_ns() - 2 * MINUTE)
    futures.fail(fragment, reply)
    project.load("f", now=now_ns() - MINUTE)
    state = feed_state(project)
    assert (state.symbols, state.decision.status, count(project)) == (("AUSDT",), "error", 24)
    assert cause in state.observation.error
    futures.fail(fragment, reply, times=0)
    load(project)
    assert verdict(project) == FRESH


def test_the_sensors_list_the_symbols_first_and_do_not_hammer_a_vendor_that_refuses(project, futures):
    futures.feed(symbols=["*USDT"])
    futures.fail("/", Reply({"code": 0, "msg": "Service unavailable from a restricted location"}, 451))
    with pipeline(project) as running:
        assert [run.tags["marketdata/work"] for run in running.settle("keep_up_to_date")] == ["survey"]
    assert len(futures.requests) == 1
    assert "refuses this region" in feed_state(project).observation.error


def test_validate_shows_what_patterns_match_and_refuses_one_that_matches_nothing(project, futures, run):
    futures.contracts = {
        "AUSDT": Contract(LIVE),
        "BUSDT": Contract(LIVE, removed=True),
        "CUSDC": Contract(LIVE),
    }
    futures.contracts["NUSDT"] = Contract([("2024-01-01T18:00", None)])
    futures.feed(symbols=["*usdt"])
    matched = "*usdt matches 3 symbols: AUSDT, BUSDT, NUSDT. They have up to 54 rows, roughly 27.0 kB."
    assert f"1 partition from 2024-01-01 to 2024-01-01\nf: {matched}" in run("validate").out
    futures.feed(symbols=["*usdt"], store="parquet")
    assert "54 rows, roughly 2.6 kB." in run("validate").out
    assert json.loads(run("validate --jsonl").out)["matches"] == ["AUSDT", "BUSDT", "NUSDT"]
    futures.feed(symbols=["*USDT", "*USTD"])
    assert "the pattern '*USTD' matches none of the 4 symbols" in run("validate", expect=2).err
    project.load("f")
    assert "'*USTD' matches none" in feed_state(project).observation.error
    futures.fail("/", Reply(b"", 500))
    assert "its symbols cannot be listed" in run("validate", expect=3).err


def test_a_perpetual_and_the_spot_pair_of_its_name_are_two_instruments(project, futures, binance, run):
    futures.contracts = {"BTCUSDT": Contract(LIVE)}
    usual = {
        "provider": "binance",
        "symbols": ["BTCUSDT"],
        "timeframe": "1d",
        "start": "2024-01-01",
        "end": "2024-01-01",
    }
    spot = feed("spot", market="spot", venue=None, base_url=binance.url, **usual)
    binance.bars = list(futures.contracts["BTCUSDT"].bars("klines", DAY, 1704067200000, 1704067200001))

    def configure(old):
        perpetuals = (
            feed(n, market="usdm", venue=v, base_url=futures.url, **usual)
            for n, v in (("new", None), ("old", old))
        )
        project.configure(spot + "".join(perpetuals))

    configure("binance")  # the default when its rows were stored
    for name in ("spot", "old"):
        project.load(name)
    configure(None)
    assert synced(project) == []
    assert project.sql("SELECT venue, tick_size::text FROM dwd.dim_instrument ORDER BY 1") == [
        ("binance", "0.01"),
        ("binance-usdm", "0.1"),
    ]
    assert dict(project.sql("SELECT feed, venue FROM dwd.fact_candle")) == {
        "spot": "binance",
        "new": "binance-usdm",
        "old": "binance",
    }
    [warning] = run("validate").err.splitlines()
    assert warning.startswith("old: it shares the venue 'binance' with the spot feed spot")
