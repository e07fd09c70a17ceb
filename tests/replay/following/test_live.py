"""Following what the real recorder stores, from a fake venue."""

import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice

import pytest

from marketdata_assets.api import connect
from tests.builders import feed
from tests.project import COMMAND
from tests.resources.providers.fake_streams import FakeStreams, until

SYMBOLS, ROUNDS = ["BTCUSDT", "ETHUSDT"], 500


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_a_consumer_gets_from_live_feeds_just_what_a_plan_of_that_time_gives(project, background, store):
    def send():
        for number in range(ROUNDS):
            for symbol in SYMBOLS:
                venue.send(*venue.trade(symbol))
                venue.send(*venue.quote(symbol, number))
            time.sleep(0.02)

    with closing(FakeStreams(*SYMBOLS)) as venue:
        same = {"provider": "binance", "market": "spot", "symbols": SYMBOLS, "live": True, "store": store}
        same |= {
            "start": str(datetime.now(UTC).date()),
            "base_url": venue.url,
            "stream_url": venue.stream_url,
        }
        feeds = "".join(feed(kind, kind=kind, **same) for kind in ("trades", "quotes"))
        project.configure(f'{feeds}[storage]\nmin_free = "1MB"')
        with subprocess.Popen([COMMAND, "record"], cwd=project.folder) as recorder:
            try:
                venue.wait_for("btcusdt@aggTrade", "btcusdt@bookTicker")
                history, start, sent = connect(project.file), time.time_ns() - 10**6, background(send)
                until(lambda: len(history.page("quotes").items) > 100)
                given = list(islice(history.follow(["trades", "quotes"], start, timeout="30s"), 4 * ROUNDS))
                sent.result()
            finally:
                recorder.terminate()
    assert len(given) == 4 * ROUNDS
    assert given == list(history.plan(["trades", "quotes"], start, time.time_ns(), allow_gaps=True).events())
