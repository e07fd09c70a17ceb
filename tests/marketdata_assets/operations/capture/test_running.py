"""`marketdata record` as a process, and what tells of it."""

import json
import os
import re
import signal
import sys
import threading
import time
import tomllib
from contextlib import closing, suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count, islice

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from marketdata_assets.api import Late, connect
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.live.reading import start_afresh_if_changed
from marketdata_assets.ingest.live.segments import Position, blocks_after, segments_in
from marketdata_assets.operations.alerts import send_alerts
from marketdata_assets.scheduling import work
from resources.core.intervals import Span
from resources.core.times import MINUTE, SECOND
from resources.providers import stream_conformance
from resources.store.ledger import now_ns
from tests.manual import blocks, follow, page
from tests.marketdata_assets.operations.capture.conftest import recording
from tests.resources.providers.fake_streams import now_ms, until

BTC, ETH, TRADES = "BTCUSDT", "ETHUSDT", "btcusdt@aggTrade"
pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")


def state_of(project, name="f", later=0):
    with project.database.connect() as connection:
        return read_feed_state(connection, project.settings, project.settings.feed(name), now_ns() + later)


def alert(project, later=0):
    with project.database.connect() as connection:
        send_alerts(connection, state_of(project, later=later), print)


class Market:
    """It trades and quotes until it is closed."""

    def __init__(self, venue):
        self._closed, self._thread = threading.Event(), threading.Thread(target=self._run, args=[venue])
        self._thread.start()

    def _run(self, venue):
        for number in count(1):
            for symbol in venue.symbols:
                venue.send(*venue.quote(symbol, number))
                venue.send(*venue.trade(symbol, size=f"0.{number}"))
            if self._closed.wait(0.05):
                return

    def close(self):
        self._closed.set()
        self._thread.join()


def test_the_guide_leads_to_a_growing_feed_that_a_consumer_follows_as_a_plan_replays_it(
    project, venue, run, monkeypatch
):
    monkeypatch.chdir(project.folder)
    guide, usual = page("how-to/live-capture"), 'provider = "binance"\n'
    [settings] = (block.code for block in blocks(guide, "toml") if block.file)
    project.configure(
        settings.replace(usual, f'{usual}base_url = "{venue.url}"\nstream_url = "{venue.stream_url}"\n')
    )
    feeds = ["btc_trades", "btc_quotes"]
    with recording(project) as recorder, closing(Market(venue)):
        until(lambda: project.value("SELECT count(DISTINCT (feed, symbol)) FROM marketdata.ledger") == 4)
        assert "recorded already" in project.run("record", expect=2).stderr
        start, store = time.time_ns() // 10**6 * 10**6, connect(project.file)
        with closing(store.follow(feeds, start, wait="30s")) as events:
            followed = list(islice(events, 300))
        assert follow(guide.partition("## Read it")[2].partition("## ")[0])
        gauges = run("status btc_quotes --prometheus").out
        assert "Stopped." in run("down").err and recorder.poll() == 0
    assert not any(isinstance(event, Late) for event in followed)
    replayed = store.plan(feeds, start, followed[-1].replay_ns + 1).events()
    assert list(islice(replayed, 300)) == followed
    assert 'marketdata_recorder_up{feed="btc_quotes"} 1' in gauges
    assert tomllib.loads(project.file.read_text())["feeds"]["btc_trades"]["start"] <= datetime.now(UTC).date()
    assert "Nothing records it now" in run("status btc_quotes").err


def test_a_recorder_that_is_down_or_cannot_connect_or_has_a_wrong_clock_is_told_of(
    project, venue, desk, run, webhook
):
    venue.feeds(f={"kind": "trades", "symbols": [BTC]})
    live = desk("f")
    venue.wait_for(TRADES)
    venue.send(*venue.trade(BTC, at=now_ms() + 5000))
    live.load_until(1)
    assert re.search(r"clock is [45]\.\d s behind the venue's", run("status", expect=1).err)
    assert "behind the venue's" in run("doctor", expect=1).out
    gauge = re.search(r'clock_offset_seconds\{feed="f"\} (.*)', run("status --prometheus", expect=1).out)
    assert -5.1 < float(gauge[1]) < -3
    alert(project)
    alert(project, later=MINUTE)
    assert "behind the venue's" in webhook.texts[0] and "error: Its recorder is down" in webhook.texts[1]

    venue._streams.shutdown()
    venue.cut()
    until(lambda: not live.loader.load() and state_of(project).problems)
    assert "Its recorder is in trouble: it cannot connect" in run("status", expect=3).err
    assert 'marketdata_recorder_up{feed="f"} 0' in run("status --prometheus", expect=3).out
    assert "cannot connect" in run("doctor", expect=3).out
    late = state_of(project).recorder._replace(trouble="", loaded_until=now_ns() - MINUTE)
    assert "is behind" in late.problem(live.feed, now_ns())


def test_a_killed_record_is_told_of_and_sync_stores_what_it_left(project, venue, run, webhook):
    venue.feeds(f={"kind": "quotes", "symbols": [BTC], "commit_every": "1m"})
    with recording(project, MARKETDATA_WEBHOOK_URL=os.environ["MARKETDATA_WEBHOOK_URL"]) as recorder:
        venue.wait_for("btcusdt@bookTicker")
        until(lambda: state_of(project).recorder.at)
        recorder.send_signal(signal.SIGSTOP)  # so that it stores nothing more
        for number in (1, 2, 3):
            venue.send(*venue.quote(BTC, number))
        folder = project.settings.home / "recordings" / "f"
        until(
            lambda: (
                sum(block.lines.count(b"bookTicker") for block, _ in blocks_after(folder, Position())) == 3
            )
        )
        recorder.kill()
        until(lambda: webhook.texts)
    assert "f is no longer recorded" in webhook.texts[0]
    run("sync")
    assert (len(connect(project.file).frame("f")), segments_in(folder)) == (3, [])
    assert "is down" in state_of(project, later=2 * MINUTE).problems[0]


def test_runs_ask_only_for_what_the_stream_lacks_and_poll_again_once_it_stops(project, venue, desk):
    venue.feeds(f={"kind": "trades", "symbols": [BTC], "delay": "0s", "refresh": "10s"})
    live, base = desk("f"), now_ms() - 60_000
    venue.wait_for(TRADES)
    for second in range(0, 60, 5):
        message = venue.trade(BTC, at=base + second * 1000)
        if second != 20:
            venue.send(*message)
    live.load_until(11)
    start = state_of(project).calendar.span_of(live.feed.start).start
    hole = Span((base + 15_000) * 10**6, (base + 25_000) * 10**6 + 1)
    assert work.due(state_of(project), work.RetryMode.DUE) == {BTC: (Span(start, base * 10**6 + 1), hole)}
    [(polled_from, _)] = work.updates(state_of(project, later=5 * MINUTE), work.RetryMode.DUE)[BTC]
    assert polled_from == (base + 55_000) * 10**6


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"kind": "quotes", "live": None}, "binance has quotes only as a stream. Add live = true."),
        ({"kind": "funding", "market": "usdm"}, "live: binance has no stream of funding."),
        ({"kind": "trades", "stream_url": "http://127.0.0.1:1"}, 'like "ws://127.0.0.1:8080"'),
        ({"kind": "trades", "stream_url": "ws://me:secret@127.0.0.1:1"}, "it must have no user"),
        ({"kind": "trades", "live": None, "refresh": "1s"}, "record the provider's stream with live = true"),
    ],
)
def test_mistakes_in_the_settings(venue, run, keys, problem):
    venue.feeds(f=keys)
    said = run("validate", expect=2).err
    assert problem in said and "secret" not in said


def test_a_new_symbol_and_a_move_lose_no_quote(project, venue, run):
    def count(symbol):
        query = "SELECT coalesce(sum(inserted), 0) FROM marketdata.ledger WHERE symbol = %s"
        return project.value(query, symbol)

    venue.feeds(f={"kind": "quotes", "symbols": [BTC], "commit_every": "1s"})
    with recording(project), closing(Market(venue)):
        until(lambda: count(BTC))
        venue.feeds(f={"kind": "quotes", "commit_every": "1s"})
        until(lambda: count(ETH))
        run("move f --to parquet")
        before = count(BTC)
        until(lambda: count(BTC) > before)
    assert len(venue.paths) == 2 and "status=fresh" in run("status").out
    [(rows, span)] = (
        connect(project.file)
        .duckdb()
        .sql("SELECT count(*), max(quote_id::int) - min(quote_id::int) FROM f WHERE symbol = 'BTCUSDT'")
        .fetchall()
    )
    assert rows == span + 1


def test_segments_of_another_market_are_not_stored_as_this_ones(project, venue, desk):
    venue.feeds(f={"kind": "trades", "symbols": [BTC]})
    spot = desk("f")
    start_afresh_if_changed(spot.folder, spot.feed)
    spot.stop_recording()
    start_afresh_if_changed(spot.folder, spot.feed.model_copy(update={"store": "parquet", "symbols": (ETH,)}))
    assert segments_in(spot.folder)
    start_afresh_if_changed(spot.folder, spot.feed.model_copy(update={"market": "usdm"}))
    assert not segments_in(spot.folder)


def test_check_provider_tries_the_stream(venue, run, monkeypatch):
    monkeypatch.setattr(stream_conformance, "LISTEN_SECONDS", 1)
    venue.feeds(f={"kind": "quotes"})
    assert "FAIL  the stream has messages" in run("check-provider f", expect=1).out
    with closing(Market(venue)):
        assert run("check-provider f").out.count("ok  ") == 5
    venue._streams.shutdown()
    assert "The stream of BTCUSDT failed" in run("check-provider f", expect=3).err


def test_the_manuals_own_stream_is_recorded(project, desk, run, monkeypatch):
    def serve_trades(client):
        assert json.loads(client.recv()) == {"subscribe": ["AAA"]}
        with suppress(ConnectionClosed):
            client.send('{"type": "heartbeat"}')
            for id in range(1, 31):
                price = '"n/a"' if id == 25 else "10.10"
                client.send(
                    f'{{"type": "trade", "symbol": "AAA", "id": {id}, "ms": {now_ms()}, "price": {price}, "size": 2}}'
                )
                time.sleep(0.002)
            client.recv()

    text = page("own-provider").partition("## A stream")[2]
    [code], [settings] = ([block.code for block in blocks(text, language)] for language in ("python", "toml"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    project.write("ticker.py", code)
    with serve(serve_trades, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.configure(settings.replace(":9000", f":{server.socket.getsockname()[1]}"))
        assert "FAIL  its messages can be read: 1 cannot" in run("check-provider ticker", expect=1).out
        live = desk("ticker")
        live.load_until(29)
        live.stop()
    assert project.sql("SELECT count(*), sum(price * size), count(received_ns) FROM ods.trades") == [
        (29, Decimal("585.80"), 29)
    ]
    [gap] = state_of(project, "ticker").owed
    assert (gap.reason, gap.state) == ("not_recorded", "exhausted") and gap.span.end - gap.span.start < SECOND
