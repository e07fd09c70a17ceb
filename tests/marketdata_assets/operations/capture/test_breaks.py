"""What a recording covers, and what becomes of its breaks."""

import gzip
import time
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count, islice

import pytest

from dwd_assets.audits import reconcile_bars
from dwd_assets.instruments import merge_instruments
from dwd_assets.mappings import FACTS
from dwd_assets.merge import merge_fact
from marketdata_assets.api import (
    IncompleteDataWarning,
    IncompletePlanError,
    UnknownBookError,
    UsageError,
    connect,
)
from marketdata_assets.ingest.live import segments
from resources.core.times import EPOCH, SECOND, parse_time
from resources.providers.stream import MESSAGE_BYTES
from resources.store.backlog import Window
from tests.resources.providers.fake_binance import MINUTE, bar
from tests.resources.providers.fake_streams import now_ms, until, wrapped
from tests.resources.providers.server import Reply

BTC, ETH = "BTCUSDT", "ETHUSDT"
TRADES, QUOTES = "btcusdt@aggTrade", "btcusdt@bookTicker"
pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")


def breaks(project, feed="f"):
    """The gaps after each symbol's first record, as symbol, start, end, reason and state."""
    firsts = dict(
        project.sql(
            "SELECT symbol, min(lower(changed_ns)) FROM marketdata.ledger WHERE feed = %s GROUP BY 1", feed
        )
    )
    gaps = (
        (symbol, parse_time(start), parse_time(end), *rest)
        for symbol, start, end, *rest in project.gaps(feed)
    )
    return [gap for gap in gaps if gap[1] > (firsts.get(gap[0]) or 2**62) - 1]


def ids(project, column="trade_id"):
    view = connect(project.file)
    if project.settings.feed("f").store == "parquet":
        return [int(id) for (id,) in view.duckdb().sql(f"SELECT {column} FROM f ORDER BY 1").fetchall()]
    table = project.settings.feed("f").kind
    return [int(id) for (id,) in project.sql(f"SELECT {column} FROM ods.{table} WHERE retracted_by IS NULL")]


def spaced(venue, symbol=BTC, since=60_000):
    """Trades ten milliseconds apart, from that long ago."""
    return (venue.trade(symbol, at=at) for at in count(now_ms() - since, 10))


@pytest.mark.parametrize(("market", "store"), [("spot", "parquet"), ("usdm", "postgres")])
def test_lost_trades_are_a_gap_until_rest_gives_them_and_the_others_keep_their_arrival(
    project, venue, desk, market, store
):
    venue.feeds(
        f={
            "kind": "trades",
            "market": market,
            "store": store,
            "symbols": [BTC],
            "delay": "1d",
            "refresh": "1d",
        }
    )
    live, messages = desk("f"), list(islice(spaced(venue), 12))
    venue.wait_for(TRADES)
    for at in (0, 1, 2, 2, 4, 3):
        venue.send(*messages[at])
    live.load_until(5)
    for at in (4, 8, 9, 10, 11):
        venue.send(*messages[at])
    live.load_until(9)
    times = [each["T"] * 10**6 for each in venue.history[BTC]["trades"]]
    [(_, start, end, reason, state)] = breaks(project)
    assert (start, reason, state) == (times[4], "not_fetched", "open") and times[8] <= end <= times[8] + 1
    with pytest.raises(IncompletePlanError):
        connect(project.file).plan("f", start=times[0] + 1, end=times[-1])
    with pytest.warns(IncompleteDataWarning):
        connect(project.file).frame("f", start=times[0] + 1)

    venue.fail("aggTrades", Reply([]))  # so REST has only what the stream gave
    live.repair()
    assert len(breaks(project)) == 1
    venue.interfere = lambda request: None
    until(lambda: live.repair() or not breaks(project))
    plan = connect(project.file).plan("f", start=times[0] + 1, end=times[-1])
    arrived = {int(trade.trade_id): trade.received_ns is not None for trade in plan.events()}
    assert arrived == {id: id not in (6, 7, 8) for id in range(2, 12)}
    assert sorted(ids(project)) == list(range(1, 13))
    assert project.value("SELECT sum(retracted + revised) FROM marketdata.ledger") == 0


def test_the_archives_copy_of_a_streamed_trade_is_the_same_trade(project, venue, desk):
    venue.feeds(
        f={"kind": "trades", "symbols": [BTC], "start": "2024-01-01", "end": "2024-01-01", "store": "parquet"}
    )
    live, messages = (
        desk("f"),
        [venue.trade(BTC, at=1704067200_000 + hour * 3_600_000 + 5) for hour in range(25)],
    )
    venue.publish(
        "2024-01-01", [each | {"M": True} for each in venue.history[BTC]["trades"][:24]], "aggTrades"
    )
    venue.wait_for(TRADES)
    for message in messages[5:9]:
        venue.send(*message)
    live.load_until(4)
    assert project.load("f").totals == (20, 4, 0)
    trades = connect(project.file).frame("f")
    assert trades["received_at"].notna().tolist() == [5 <= hour < 9 for hour in range(24)]


def test_a_cut_loses_no_trade_if_the_ids_run_on_and_a_quiet_symbol_is_covered(project, venue, desk):
    venue.feeds(f={"kind": "trades", "market": "usdm"})
    live, base = desk("f"), now_ms() - 100_000
    venue.wait_for(TRADES)
    venue.send(*venue.trade(ETH, at=base))
    for second in range(0, 50, 10):
        venue.send(*venue.trade(BTC, at=base + second * 1000))
    live.load_until(6)
    store = connect(project.file)
    assert store.plan("f", start=base * 10**6 + 1, end=(base + 37_000) * 10**6).manifest["complete"]
    venue.cut()
    venue.wait_for(TRADES)
    venue.send(*venue.trade(BTC, at=base + 60_000))
    live.load_until(7)
    whole = {"start": base * 10**6 + 1, "end": (base + 60_000) * 10**6}
    assert store.plan("f", symbols=[BTC], **whole).manifest["feeds"]["f"]["proof"]["stream"] == 1
    with pytest.raises(IncompletePlanError, match=ETH):
        store.plan("f", **whole)


def test_a_cut_in_quotes_is_not_recorded_and_nothing_is_asked_for(project, venue, desk, run):
    venue.feeds(f={"kind": "quotes", "symbols": [BTC]})
    live = desk("f")
    venue.wait_for(QUOTES)
    for number in (10, 20):
        venue.send(*venue.quote(BTC, number))
    venue.cut()
    lost_at = time.time_ns()
    venue.wait_for(QUOTES)
    for number in (40, 40, 50):
        venue.send(*venue.quote(BTC, number))
    live.load_until(4)
    live.repair()
    arrivals = [time for (time,) in project.sql("SELECT time_ns FROM ods.quotes ORDER BY 1")]
    assert breaks(project) == [(BTC, arrivals[1] + 1, arrivals[2], "not_recorded", "exhausted")]
    assert lost_at < arrivals[2] and ids(project, "quote_id") == [10, 20, 40, 50]
    assert "status=stale reason=gap" in run("sync", expect=1).out and not venue.requests
    run("gaps accept f --reason not_recorded --note 'the line was down'")
    assert "status=fresh" in run("status").out
    with pytest.raises(IncompletePlanError, match="not_recorded"):  # the time before it began
        connect(project.file).plan("f", start=arrivals[0] - SECOND, end=arrivals[1])


def keep_quoting(venue, numbers, condition):
    def step():
        venue.send(*venue.quote(BTC, next(numbers)))
        return condition()

    until(step)


@pytest.mark.parametrize("why", ["old", "asked to"])
def test_a_connection_is_overlapped_by_its_successor_with_no_gap_or_repeat(project, venue, desk, why):
    venue.feeds(f={"kind": "quotes", "symbols": [BTC], "store": "parquet"})
    live, numbers = desk("f", **({"lifetime": 1.5} if why == "old" else {})), count(1)
    venue.wait_for(QUOTES)
    [first] = venue.clients
    venue.send(*venue.quote(BTC, next(numbers)))
    if why == "asked to":
        venue.send(QUOTES, wrapped("!serverShutdown", {"e": "serverShutdown", "E": now_ms()}))
    keep_quoting(venue, numbers, lambda: not live.loader.load() and first not in venue.clients)
    venue.send(*venue.quote(BTC, last := next(numbers)))
    live.load_until(last)
    live.stop()
    assert sorted(ids(project, "quote_id")) == list(range(1, last + 1))
    assert len(venue.paths) > 1 and breaks(project) == [] and live.said == []


def test_a_connection_that_is_open_but_silent_is_replaced_and_its_silence_is_a_gap(project, venue, desk):
    venue.feeds(f={"kind": "quotes", "symbols": [BTC]})
    live, numbers = desk("f", silence=0.5), count(1)
    venue.wait_for(QUOTES)
    venue.send(*venue.quote(BTC, next(numbers)))
    [first] = silenced = list(venue.clients)
    first.silent, silent_at = True, time.time_ns()
    keep_quoting(venue, numbers, lambda: not set(silenced) & set(venue.clients))
    live.stop()
    [(_, start, end, reason, _)] = breaks(project)
    assert reason == "not_recorded" and start < silent_at + SECOND // 4 < end
    assert live.said == ["A connection was open but silent, and was replaced."]


@pytest.mark.parametrize(
    ("bad", "broken"),
    [
        (wrapped(QUOTES, {"u": 2, "s": BTC, "b": "n/a", "B": "1", "a": "2", "A": "1"}), [BTC]),
        (
            wrapped(
                QUOTES, {"u": 2, "s": BTC, "b": "1", "B": "1", "a": "2", "A": "1", "x": " " * MESSAGE_BYTES}
            ),
            [BTC],
        ),
        (b"\xff<html>\nBad gateway", [BTC, ETH]),
    ],
    ids=["a bad value", "too long", "of no symbol"],
)
def test_a_message_that_cannot_be_read_is_kept_named_and_a_break(project, venue, desk, bad, broken):
    venue.feeds(f={"kind": "quotes"})
    live = desk("f")
    venue.wait_for(QUOTES)
    for message in [
        venue.quote(ETH, 1),
        venue.quote(BTC, 1),
        (QUOTES, bad),
        venue.quote(BTC, 3),
        venue.quote(ETH, 3),
    ]:
        venue.send(*message)
    live.load_until(4)
    [kept] = (live.folder / "unreadable").iterdir()
    arrival, _, message = kept.read_bytes().partition(b" ")
    assert message[:-1] == (bad if isinstance(bad, bytes) else bad.encode()).replace(b"\n", b" ")
    assert [symbol for symbol, start, end, *_ in breaks(project) if start <= int(arrival) < end] == broken
    assert len(breaks(project)) == len(broken) and str(kept) in live.said[0]


def test_a_time_far_in_the_future_covers_nothing_and_one_before_the_start_is_told_of(project, venue, desk):
    venue.feeds(f={"kind": "trades", "market": "usdm", "symbols": [BTC]})
    live, now = desk("f"), now_ms()
    venue.wait_for(TRADES)
    for at in (now - 10**10, now - 3000, now - 2000, now + 120_000, now - 1000):
        venue.send(*venue.trade(BTC, at=at))
    live.load_until(3)
    assert [gap[1:3] for gap in breaks(project)] == [((now - 2000) * 10**6, (now - 1000) * 10**6)]
    assert sorted(text[:24] for text in live.said) == ["1 message cannot be read", "Some records are of days"]


def test_a_quiet_symbols_gap_ends_with_the_cut_and_shows_at_once(project, venue, desk):
    venue.feeds(f={"kind": "quotes"})
    live = desk("f")
    venue.wait_for(QUOTES)
    venue.send(*venue.quote(ETH, 1))
    venue.send(*venue.quote(BTC, 1))
    venue.cut()
    venue.wait_for(QUOTES)
    for number in (2, 3):
        venue.send(*venue.quote(BTC, number))
    live.load_until(4)
    live.stop()
    busy, quiet = breaks(project)
    assert (busy[0], quiet[0]) == (BTC, ETH) and busy[1:] == quiet[1:]


def test_a_quiet_book_gets_a_snapshot_after_a_cut_and_a_wrong_stamp_freezes_no_book(
    project, venue, desk, monkeypatch
):
    def delta(symbol, id, ahead=0):
        stream, levels = f"{symbol.lower()}@depth@100ms", {"b": [["100", str(id)]], "a": []}
        data = {"e": "depthUpdate", "E": now_ms() + ahead, "s": symbol, "U": id, "u": id, **levels}
        last[symbol] = id
        return stream, wrapped(stream, data)

    def size_now(symbol):
        venue.send(*delta(BTC, last[BTC] + 1))
        live.loader.load()
        with suppress(UnknownBookError, UsageError):
            return connect(project.file).book("f", symbol=symbol).bids[0][1]

    monkeypatch.setattr("resources.readers.recordings.binance_depth._LONGEST_WAIT", SECOND // 5)
    last = {BTC: 5, ETH: 5}
    venue.book = lambda s: {"lastUpdateId": last[s], "bids": [["100", str(last[s])]], "asks": [["101", "1"]]}
    venue.feeds(f={"kind": "book"})
    live = desk("f")
    venue.wait_for("btcusdt@depth@100ms")
    until(lambda: size_now(ETH) == 5)
    venue.send(*delta(BTC, last[BTC] + 1, ahead=120_000))
    venue.cut()
    delta(ETH, 6)
    venue.wait_for("btcusdt@depth@100ms")
    until(lambda: size_now(ETH) == 6)
    live.stop()
    assert project.value("SELECT max(to_ns) FROM marketdata.ledger") < time.time_ns()
    assert [gap[0] for gap in breaks(project) if gap[4] == "exhausted"] == [ETH]


def test_only_closed_bars_are_stored_and_a_missing_one_is_fetched_at_once(project, venue, desk):
    venue.feeds(f={"kind": "candles", "timeframe": "1m", "symbols": [BTC], "start": "2026-01-01"})
    live, minute = desk("f"), now_ms() // MINUTE * MINUTE - MINUTE
    venue.history[BTC]["bars"] = rows = [
        bar(minute - back * MINUTE, close=f"100.{back}") for back in (3, 2, 1)
    ]
    venue.wait_for("btcusdt@kline_1m")
    venue.send(*venue.bar(BTC, bar(rows[0][0], close="99.5"), closed=False))
    for at in (0, 2, 2):
        venue.send(*venue.bar(BTC, rows[at]))
    live.load_until(2)
    assert [gap[1:3] for gap in breaks(project)] == [(rows[1][0] * 10**6, rows[2][0] * 10**6)]
    live.repair()
    assert project.sql("SELECT close FROM ods.candles ORDER BY time_ns") == [
        (Decimal(row[4]),) for row in rows
    ]
    assert breaks(project) == []


def test_a_wrong_price_is_in_doubt_as_soon_as_it_can_be_read(project, venue, desk):
    venue.feeds(f={"kind": "trades", "symbols": [BTC], "store": "parquet"})
    live, base = desk("f"), now_ms() - 600_000
    venue.wait_for(TRADES)
    for minute, price in enumerate(["100", "101", "100", "10000", "101"]):
        venue.send(*venue.trade(BTC, price, at=base + minute * MINUTE))
        live.load_until(minute + 1)
        assert ("price_jump" in [gap[3] for gap in breaks(project)]) == (minute >= 3)


def test_bars_that_come_before_their_trades_are_judged_raise_no_alarm(project, venue, desk):
    own = {"symbols": [BTC], "start": "2026-01-01"}
    venue.feeds(f=own | {"kind": "trades"}, bars=own | {"kind": "candles", "timeframe": "1m"})
    trades, bars, minute = desk("f"), desk("bars"), now_ms() // MINUTE * MINUTE - 10 * MINUTE
    venue.wait_for(TRADES, "btcusdt@kline_1m")
    for step in range(-1, 4):
        venue.send(*venue.trade(BTC, size="1.000", at=minute + step * MINUTE + 30_000))
        trades.load_until(step + 2)
    for step, volume in enumerate(["1.000", "50.000", "1.000"]):
        venue.send(*venue.bar(BTC, bar(minute + step * MINUTE, volume=volume)))
    bars.load_until(3)
    assert breaks(project) == []
    trades.tidy()
    assert [gap[1:4] for gap in breaks(project)] == [
        ((minute + MINUTE) * 10**6, (minute + 2 * MINUTE) * 10**6, "lost_trades")
    ]


def test_a_bar_whose_trades_are_only_partly_recorded_is_not_compared_with_the_venues(project, venue, desk):
    own = {"symbols": [BTC], "start": "2026-01-01"}
    venue.feeds(f=own | {"kind": "trades"}, bars=own | {"kind": "candles", "timeframe": "1m"})
    trades, bars, minute = desk("f"), desk("bars"), 1780315200_000  # 2026-06-01T12:00Z
    venue.wait_for(TRADES, "btcusdt@kline_1m")
    for step in range(3):
        venue.send(*venue.trade(BTC, at=minute + step * MINUTE + 30_000))
        venue.send(*venue.bar(BTC, bar(minute + step * MINUTE)))
    trades.load_until(3)
    bars.load_until(3)
    day, always = date(2026, 6, 1), Window(EPOCH, datetime.now(UTC))
    with project.database.connect() as connection:
        merge_instruments(connection)
        merge_fact(connection, project.settings, FACTS["fact_bar"], always, day, day)
        audit = reconcile_bars(connection, project.settings, day, day)
    assert [each["open_time"] for each in audit.listed[day]] == ["2026-06-01T12:01:00Z"]


def test_what_is_read_again_after_a_kill_is_stored_once(project, venue, desk):
    venue.feeds(f={"kind": "quotes", "symbols": [BTC], "store": "parquet"})
    live = desk("f")
    venue.wait_for(QUOTES)
    for number in range(1, 7):
        venue.send(*venue.quote(BTC, number))
        live.load_until(number)
    live.stop_recording()
    (live.folder / "progress.json").write_text("{ cut sho")
    [segment] = segments.segments_in(live.folder)
    segment.write_bytes(segment.read_bytes() + gzip.compress(b"1 the end was never written")[:-9])
    desk("f").stop()
    assert sorted(ids(project, "quote_id")) == [1, 2, 3, 4, 5, 6] and breaks(project) == []
    assert segments.segments_in(live.folder) == []


def test_keep_raw_keeps_segments_that_add_can_read(project, venue, desk, add):
    venue.feeds(f={"kind": "trades", "symbols": [BTC], "keep_raw": "1h"})
    live = desk("f")
    venue.wait_for(TRADES)
    for message in islice(spaced(venue, since=1000), 30):
        venue.send(*message)
    live.load_until(30)
    (old := live.folder / "raw").mkdir()
    (old / f"{time.time_ns() - 7200 * SECOND}.gz").touch()
    live.stop()
    [kept] = old.iterdir()
    copy = project.folder / "kept.gz"
    copy.write_bytes(kept.read_bytes())
    [name] = add(copy).keys() - {"f"}
    assert project.load(name).totals == (30, 0, 0)
