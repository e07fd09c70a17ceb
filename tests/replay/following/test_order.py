"""Simulated recorders that commit each second, and a clock that is handed in."""

import random
from operator import itemgetter

import pyarrow as pa
import pytest

from replay.following.order import TURN, Held, Watermark
from resources.core.times import MINUTE, SECOND
from resources.records.columns import TIME
from resources.records.trading_days import integers
from resources.settings.model import Feed
from tests.seeds import seeds

MS, POLL = 10**6, 40 * 10**6
FEEDS = [
    Feed(name=kind, kind=kind, provider="files", venue="x", start="2024-01-01", commit_every="1s", **more)
    for kind, more in (("trades", {}), ("quotes", {}), ("candles", {"timeframe": "1m"}))
]
LIVE = [feed.model_copy(update={"live": True}) for feed in FEEDS]


def rows(feed, records):
    """Each record is a symbol, the time at which it replays, and that of its arrival."""
    symbols, times, arrivals = zip(*records, strict=True)
    at, count = pa.array(times, TIME), len(records)
    columns = {"feed": [feed] * count, "kind": [feed[:-1]] * count, "symbol": symbols, "replay_at": at}
    clocks = {"received_at": pa.array(arrivals, TIME), "open_time": at, "quoted_at": pa.nulls(count, TIME)}
    clocks["executed_at"] = at if feed == "trades" else pa.nulls(count, TIME)
    return pa.table(columns | clocks | {"replay_sequence": arrivals})


def followed(commits, until, feeds=FEEDS):
    """When each record was given, and its time."""
    watermark, held, given, commits = Watermark(feeds, None), Held(feeds), [], list(commits)
    if feeds[-1].live and feeds[-1].on_grid:
        watermark.expect_bars(feeds[-1], "ABC", commits[0][0])
    for now in range(commits[0][0], until, POLL):
        while commits and commits[0][0] <= now:
            committed, table = commits.pop(0)
            for part in filter(None, [table[:-1], table[len(table) - 1 :]]):  # as a scan cuts them
                watermark.note(part, committed)
            held.add(table)
        if table := held.take(watermark.at(now)):
            given += [(now, time) for time in integers(table["replay_at"]).tolist()]
    return given


def recorder(chance, records, slowest):
    """Each feed's arrivals, every second from a moment of its own. A commit takes up to `slowest`."""
    commits = []
    for feed, its in records.items():
        for end in range(55 * SECOND + chance.randrange(SECOND), 67 * SECOND, SECOND):
            if new := [each for each in its if end - SECOND <= each[2] < end]:
                commits.append(
                    (end + chance.randrange(slowest if end > 57 * SECOND else MS), rows(feed, new))
                )
    return sorted(commits, key=itemgetter(0))


@seeds(3)
@pytest.mark.parametrize(
    ("trades", "slowest", "venue_ahead"),
    [(8, 300 * MS, 0), (300, 900 * MS, 0), (300, 50 * MS, 1270 * MS)],
    ids=["a quiet feed", "a slow recorder", "a clock that is behind"],
)
def test_nothing_is_out_of_order(seed, trades, slowest, venue_ahead):
    chance = random.Random(seed)

    def ticks(count, ahead):
        arrivals = sorted(chance.randrange(55 * SECOND, 65 * SECOND) for _ in range(count))
        return [("A", at + ahead, at) for at in arrivals]

    bars = [(symbol, MINUTE, MINUTE + chance.randrange(SECOND) - venue_ahead) for symbol in "ABC"]
    records = {"trades": ticks(trades, venue_ahead), "quotes": ticks(500, 0), "candles": bars}
    given = followed(recorder(chance, records, slowest), 70 * SECOND, LIVE)
    # A quote waits for the trades that arrived before it.
    quotes = [
        max([at, *(time + 1 for _, time, arrival in records["trades"] if arrival <= at and arrival < time)])
        for _, at, _ in records["quotes"]
    ]
    assert [time for _, time in given] == sorted([*quotes, *(each[1] for each in records["trades"] + bars)])


def busy(feed, second, delay=0):
    times = range(second * SECOND, (second + 1) * SECOND, 100 * MS)
    return (second + 1) * SECOND + delay, rows(feed, [("A", at, at) for at in times])


def test_a_busy_feed_that_came_late_is_waited_for_from_then_on():
    turns = (("trades", 0), ("quotes", 2 * TURN))
    given = followed([busy(feed, second, delay) for second in range(5) for feed, delay in turns], 9 * SECOND)
    times = [time for _, time in given[20:]]
    assert times == sorted(2 * [*range(SECOND, 5 * SECOND, 100 * MS)])


def test_a_quiet_feed_delays_the_others_by_one_turn_and_one_that_stops_only_once():
    given = followed([busy("trades", 0), *(busy("quotes", second) for second in range(8))], 12 * SECOND)
    waits = {time // SECOND: now - (time // SECOND + 1) * SECOND for now, time in given}
    assert [waits[second] for second in (0, 1, 5, 6, 7)] == [TURN, 3 * SECOND, TURN, TURN, TURN]


def test_a_live_feed_waits_only_for_the_others_next_commit():
    assert {now for now, _ in followed([busy("trades", 0)], 3 * SECOND, LIVE[:1])} == {SECOND}
    both = followed([busy("trades", 0), busy("quotes", 0, 2 * POLL)], 3 * SECOND, LIVE[:2])
    assert [now for now, _ in both] == [SECOND + 2 * POLL] * 20
