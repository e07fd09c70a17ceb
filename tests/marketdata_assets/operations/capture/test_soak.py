"""A market that misbehaves, a recorder that is killed, a database that stops and a disk that fills."""

import os
import random
import subprocess
import time
from bisect import bisect_left
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import psutil
import pytest
import tomlkit

from marketdata_assets.api import connect
from marketdata_assets.freshness.reading import read_feed_state
from tests.project import Project
from tests.resources.providers.fake_streams import FakeStreams, until
from tests.running import family, kill, private_project, start
from tests.seeds import seeds

SYMBOLS = ("BTCUSDT", "ETHUSDT", "SOLUSDT")
STREAMS = [f"{symbol.lower()}@{name}" for symbol in SYMBOLS for name in ("aggTrade", "bookTicker")]
FAULTS = ("cut", "kill_recorder", "kill_all", "stop_database", "fill_disk", "fill_disk_and_kill")
pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")


class Desk:
    def __init__(self, stack, seed):
        self.chance, self.stack, self.numbers = random.Random(seed), stack, count(1)
        host = stack.enter_context(private_project())  # so that nothing starts its server again but the test
        self.server, self.project = host.database.server, Project(host.folder / "desk", host.database.url())
        self.venue = venue = stack.enter_context(closing(FakeStreams(*SYMBOLS)))
        usual = {"provider": "binance", "market": "spot", "symbols": list(SYMBOLS), "live": True}
        usual |= {"start": datetime.now(UTC).date() - timedelta(1), "commit_every": "1s"}
        usual |= {"base_url": venue.url, "stream_url": venue.stream_url}
        stores = self.chance.sample(["parquet", "postgres"], 2)
        feeds = {
            "trades": usual
            | {"kind": "trades", "market": self.chance.choice(["spot", "usdm"]), "store": stores[0]},
            "quotes": usual | {"kind": "quotes", "store": stores[1]},
        }
        self.project.configure(tomlkit.dumps({"feeds": feeds, "storage": {"min_free": 0}}))
        self.disk = self.project.database.home / "recordings"
        self.disk.mkdir(parents=True)
        mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "marketdata-test", self.disk]
        self.small_disk = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
        if self.small_disk:
            stack.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)
        self.quotes = {symbol: [] for symbol in SYMBOLS}  # each one's id, and when it was sent
        stack.callback(lambda: (kill(family(self.process)), self.process.wait()))
        self.start()

    def start(self):
        self.process = start(self.project, "record")
        self.settle()

    def settle(self):
        until(lambda: self.play(0.1, rough=False) or all(map(self.venue.listeners, STREAMS)))
        self.play(0.3, rough=False)

    def play(self, seconds, rough=True):
        """No quote is dropped from a sound connection, since nothing could show that."""
        deadline, chance, venue = time.monotonic() + seconds, self.chance, self.venue
        while time.monotonic() < deadline:
            for symbol in SYMBOLS:
                trades = [
                    venue.trade(symbol, size=f"0.{next(self.numbers)}") for _ in range(chance.randint(1, 3))
                ]
                numbers = [next(self.numbers) for _ in range(chance.randint(1, 3))]
                quotes = [venue.quote(symbol, number) for number in numbers]
                self.quotes[symbol] += [(number, time.time_ns()) for number in numbers]
                if rough and chance.random() < 0.02:
                    trades.pop(chance.randrange(len(trades)))
                for messages in (trades, quotes):
                    if rough and chance.random() < 0.05:
                        messages += messages[:1]
                    if rough and chance.random() < 0.05:
                        chance.shuffle(messages)
                    for message in messages:
                        venue.send(*message)
            time.sleep(0.02)

    def cut(self):
        self.venue.cut()

    def kill_recorder(self):
        with suppress(psutil.NoSuchProcess):
            self.chance.choice(family(self.process)[1:]).kill()

    def kill_all(self):
        kill(family(self.process)[: self.chance.choice([1, 9])])
        self.process.wait()
        self.play(0.5)
        self.start()

    def stop_database(self, rough=True):
        self.server.stop()
        self.play(3, rough)
        self.server.start()

    def fill_disk(self, meanwhile=lambda: None):
        if self.small_disk:
            with suppress(OSError), (self.disk / "ballast").open("wb", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(4096))
        self.play(3)
        meanwhile()
        (self.disk / "ballast").unlink(missing_ok=True)

    def fill_disk_and_kill(self):
        self.fill_disk(self.kill_recorder)

    def state(self, feed):
        with self.project.database.connect() as connection:
            return read_feed_state(connection, self.project.settings, self.project.settings.feed(feed))

    def breaks(self, feed):
        state = self.state(feed)
        return [gap for gap in state.owed if gap.span.start > state.coverage[gap.symbol].records.start]

    def finish(self):
        """Gives what is stored, by feed and symbol, as ids and arrival times."""
        self.settle()
        last = {symbol: its[-1][1] for symbol, its in self.quotes.items()}
        self.play(0.2, rough=False)

        def has_caught_up(feed):
            return all(self.state(feed).coverage[s].streamed_until > last[s] for s in SYMBOLS)

        with suppress(AssertionError):
            until(lambda: has_caught_up("trades") and has_caught_up("quotes") and not self.breaks("trades"))
        said = (self.project.folder / "record.log").read_text()
        assert (has_caught_up("trades"), has_caught_up("quotes"), self.breaks("trades")) == (
            True,
            True,
            [],
        ), said
        self.process.terminate()
        assert self.process.wait(60) == 0
        assert "Traceback" not in (self.project.folder / "record.log").read_text()
        assert "ledger of" not in "".join(
            line
            for line in self.project.run("doctor", expect=None).stdout.splitlines()
            if line.startswith("problem")
        )

    def stored(self, feed, symbol):
        """Ids and arrival times. A quote's id is in no frame."""
        own = self.project.settings.feed(feed)
        id, store = own.kind.spec.identity[0], self.project.settings.feed(feed).store
        if store == "postgres":
            query = f"SELECT {id}::bigint, {'time' if feed == 'quotes' else 'received'}_ns FROM ods.{feed}"
            return sorted(self.project.sql(f"{query} WHERE symbol = %s AND retracted_by IS NULL", symbol))
        query = f"SELECT {id}::bigint, epoch_ns(received_at) FROM {feed} WHERE symbol = ? ORDER BY 1"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MARKETDATA_DATABASE_URL", self.project.database.url())
            return connect(self.project.file).duckdb().execute(query, [symbol]).fetchall()


def check(desk):
    """Gives the count of lost quotes."""
    desk.finish()
    lost, gaps = 0, desk.breaks("quotes")
    for symbol in SYMBOLS:
        ids = [id for id, _ in desk.stored("trades", symbol)]
        assert ids == list(range(ids[0], len(desk.venue.history[symbol]["trades"]) + 1))
        ids, arrivals = zip(*desk.stored("quotes", symbol), strict=True)
        assert len(set(ids)) == len(ids) and set(ids) <= {id for id, _ in desk.quotes[symbol]}
        for id, _ in desk.quotes[symbol]:
            if id > ids[0] and ids[at := min(bisect_left(ids, id), len(ids) - 1)] != id:
                # It would have come beside these. Up to three are sent together, in any order.
                near = arrivals[max(at - 3, 0) : at + 3]
                assert any(
                    g.symbol == symbol and min(near) < g.span.end and g.span.start <= max(near) for g in gaps
                ), id
                lost += 1
    assert {(gap.reason, gap.state) for gap in gaps} <= {("not_recorded", "exhausted")}
    return lost


@pytest.mark.soak
@seeds(2, most=3)
def test_every_trade_is_stored_once_and_every_lost_quote_is_in_a_gap(seed):
    with ExitStack() as stack:
        desk = Desk(stack, seed)
        for fault in desk.chance.sample(FAULTS * 2, 2 * len(FAULTS)):
            desk.play(desk.chance.uniform(0.5, 2.5))
            getattr(desk, fault)()
            desk.play(desk.chance.uniform(0, 1))
        assert check(desk)


def test_nothing_is_lost_while_only_the_database_is_down():
    with ExitStack() as stack:
        desk = Desk(stack, 0)
        until(lambda: desk.play(0.2, rough=False) or len(desk.state("quotes").coverage) == len(SYMBOLS))
        desk.stop_database(rough=False)
        assert check(desk) == 0 and not desk.breaks("quotes") and not desk.venue.asked("aggTrades")
        assert "Nothing can be stored" in (desk.project.folder / "record.log").read_text()
