"""Quotes with only a time of arrival, beside trades from a recorder whose clock was behind the venue's."""

import gzip
import json
import random

import pyarrow as pa
import pytest

from marketdata_assets.api import connect
from replay.plans.arrivals import ReplaySpool
from resources.core.times import MILLISECOND, MINUTE, SECOND
from resources.records.columns import TIME
from resources.records.trading_days import integers
from resources.settings.model import Feed
from tests.seeds import seeds

FEEDS = [
    Feed(name=name, kind=kind, provider="files", venue=venue, start="2024-01-01")
    for name, kind, venue in (("t", "trades", "x"), ("q", "quotes", "x"), ("far", "quotes", "y"))
]


def events(ticks):
    """Each tick is its number, its feed, its arrival, and the venue's time or None."""
    numbers, feeds, arrivals, own = zip(*ticks, strict=True)
    times = {
        "received_at": arrivals,
        "replay_at": [max(arrival, time or 0) for arrival, time in zip(arrivals, own, strict=True)],
        "executed_at": [time if feed == "t" else None for feed, time in zip(feeds, own, strict=True)],
        "quoted_at": [None if feed == "t" else time for feed, time in zip(feeds, own, strict=True)],
    }
    kinds = ["trade" if feed == "t" else "quote" for feed in feeds]
    columns = {name: pa.array(values, TIME) for name, values in times.items()}
    return pa.table({"number": numbers, "feed": feeds, "kind": kinds, **columns})


@seeds(5)
def test_a_quote_waits_for_just_the_ticks_of_its_venue_that_arrived_before_it(tmp_path, seed):
    chance, ticks = random.Random(seed), []
    for number, arrival in enumerate(sorted(chance.choices(range(SECOND, 20 * SECOND, MILLISECOND), k=300))):
        feed = chance.choice(["t", "q", "q", "far"])
        lead = chance.choice([-5, 0, 300, 1270, 2 * MINUTE // MILLISECOND]) * MILLISECOND
        has_own_time = feed == "t" or (feed == "q" and chance.random() < 0.1)
        ticks.append((number, feed, arrival, arrival + lead if has_own_time else None))
    expected = {}
    for number, feed, arrival, own in ticks:
        earlier = [t + 1 for _, _, at, t in ticks if t and at <= arrival and at < t <= at + MINUTE]
        expected[number] = max([arrival, own or 0, *(earlier if feed == "q" and not own else ())])

    spool, size = ReplaySpool(tmp_path, FEEDS), chance.choice([1, 7, 40])
    for first in range(0, len(ticks), size):
        spool.add(events(ticks[first : first + size]))
    found, last = {}, 0
    for table in spool.take():
        times = integers(table["replay_at"]).tolist()
        assert min(times) > last
        found, last = found | dict(zip(table["number"].to_pylist(), times, strict=True)), max(times)
    assert found == expected


@pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
def test_no_real_quote_replays_before_a_trade_that_arrived_earlier(project, samples, add):
    if not (file := samples.with_name("more-samples") / "streams/binance-spot/btcusdt_20240809.gz").exists():
        pytest.skip(f"there is no {file}")
    trades_before, count = [], 0  # for each quote, by the lines of the file
    for line in gzip.decompress(file.read_bytes()).splitlines():
        stream = json.loads(line.partition(b" ")[2])["stream"]
        count += stream.endswith("@trade")
        if stream.endswith("@bookTicker"):
            trades_before.append(count)
    names = [name for name, table in add(file).items() if table["kind"] in ("trades", "quotes")]
    for name in names:
        project.load(name)
    store = connect(project.file)
    plan = store.plan(names, "2024-08-08", "2024-08-11", allow_gaps=True)
    replayed, seen, count = list(plan.events()), [], 0
    for event in replayed:
        count += event.kind == "trade"
        if event.kind == "quote":
            seen.append(count)
    assert all(given >= arrived for given, arrived in zip(seen, trades_before, strict=True))
    assert list(store.follow(names, start="2024-08-08", timeout="1s")) == replayed
    quotes = next(name for name in names if "quote" in name)
    assert plan.frame(quotes).equals(store.frame(quotes, "2024-08-08", "2024-08-11"))
