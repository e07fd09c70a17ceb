"""Recordings of a stream, from `add` to their gaps."""

import random
from decimal import Decimal

import pytest

from resources.core.times import SECOND, format_time
from resources.readers.recordings import lines as recorded_lines
from tests.builders import feed
from tests.project import ns
from tests.resources.readers.recordings.messages import depth, quote, trade
from tests.seeds import seeds

NOON, MIDNIGHT = ns("2024-08-08T12:00:00Z"), ns("2024-08-09")
STEP, LAG = SECOND // 10, 5_000_000


@pytest.fixture
def streams(samples):
    if not (folder := samples.with_name("more-samples") / "streams").exists():
        pytest.skip(f"the real recordings are not in {folder}")
    return folder


def totals(project, name):
    query = "SELECT symbol, count(*), sum(size) FROM ods.trades WHERE feed = %s GROUP BY 1 ORDER BY 1"
    return project.sql(query, name)


def gaps(project, name):
    return [(ns(start), ns(end), reason) for _, start, end, reason, _ in project.gaps(name)]


def test_the_real_spot_recording_runs_on_across_midnight_and_two_files(project, add, streams):
    feeds = add(streams / "binance-spot")
    for name in ("btcusdt_trades", "btcusdt_quotes"):
        project.load(name, "2024-08-08", "2024-08-09")
        before, after = project.gaps(name)
        assert (before[1], before[2][:17], before[3]) == (
            "2024-08-08T00:00:00Z",
            "2024-08-08T23:54:",
            "not_recorded",
        )
        assert (after[1][:14], after[2], after[3]) == (
            "2024-08-09T00:",
            "2024-08-10T00:00:00Z",
            "not_recorded",
        )
        assert feeds[name]["venue"] == "binance"
    assert totals(project, "btcusdt_trades") == [("BTCUSDT", 11_693, Decimal("249.04006"))]
    assert project.value("SELECT count(*) FROM ods.trades WHERE trading_day = '2024-08-08'") == 9738
    assert project.value("SELECT count(*) FROM ods.quotes") == 36_237
    assert "depthUpdate messages: 3,451 (from line 1)" in add.printed


def test_the_real_futures_recordings(project, add, streams):
    add(streams / "binance-usdm" / "btcusdt_20240808.gz")
    assert "23,928 quotes" in add.printed
    feeds = add(streams / "binance-usdm" / "BINANCE_FUTURES.ws.1.0.gz")
    assert "4 1m candles" in add.printed
    assert {each["venue"] for each in feeds.values()} == {"binance-usdm"}
    project.load("btcusdt_trades", "2024-08-08")
    project.load("binance_futures_trades", "2021-07-22")
    assert totals(project, "btcusdt_trades") == [("BTCUSDT", 4741, Decimal("352.746"))]
    assert totals(project, "binance_futures_trades") == [
        ("AKROUSDT", 8, 154_408),
        ("CTKUSDT", 38, 16_983),
        ("KEEPUSDT", 5, 4165),
        ("SUSHIUSDT", 40, 2212),
    ]
    assert [reason for *_, reason in gaps(project, "binance_futures_trades")] == ["not_recorded"] * 8


def recording(count=300, start=NOON):
    """Each line's time and message: a trade, a quote and a depth message in turn."""
    times = [start + at * STEP for at in range(count)]
    makers = (lambda n, at: trade(n, (at - LAG) // 10**6), lambda n, _: quote(n), lambda n, _: depth(n, n))
    return [(at, makers[place % 3](place // 3 + 1, at)) for place, at in enumerate(times)]


def write(project, name, lines):
    project.write(f"data/{name}", "".join(f"{at} {message}\n" for at, message in lines))


def load(project, last="2024-08-08"):
    given = {"symbols": ["BTCUSDT"], "start": "2024-08-08", "end": last}
    project.configure(feed("trades", kind="trades", **given) + feed("quotes", kind="quotes", **given))
    for name in ("trades", "quotes"):
        project.load(name)


def inner_gaps(project, name):
    return [(start, end) for start, end, _ in gaps(project, name)[1:-1]]


@seeds(3)
def test_whatever_is_lost_with_a_trade_or_a_depth_message_lies_in_a_gap(project, seed, monkeypatch):
    monkeypatch.setattr(recorded_lines, "_BLOCK", 2**14)
    chance, whole = random.Random(seed), recording()
    cuts = [range(at, at + chance.randint(2, 9)) for at in chance.sample(range(10, 280, 23), 3)]
    kept = [line for at, line in enumerate(whole) if not any(at in cut for cut in cuts)]
    kept.insert(50, (kept[49][0], kept[47][1]))  # a repeat is no break
    split = chance.randrange(60, len(kept) - 5)
    write(project, "a", kept[:split])
    write(project, "b", kept[split:])
    load(project)

    for name, marker, lag in (("trades", "@trade", LAG), ("quotes", "@bookTicker", 0)):
        found = inner_gaps(project, name)
        lost = [whole[at][0] - lag for cut in cuts for at in cut if marker in whole[at][1]]
        assert all(any(start <= at < end for start, end in found) for at in lost)
        near = [(whole[cut[0] - 4][0], whole[cut[-1] + 4][0]) for cut in cuts]
        assert all(any(first <= start and end <= last for first, last in near) for start, end in found)


def test_one_removed_trade_is_a_gap_until_another_recording_has_it(project):
    whole = recording()
    write(project, "a", whole[:30] + whole[31:])
    load(project)
    assert inner_gaps(project, "quotes") == [(NOON + 27 * STEP, NOON + 33 * STEP + 1)]
    assert inner_gaps(project, "trades") == [(NOON + 27 * STEP - LAG, NOON + 33 * STEP - LAG + 1)]

    write(project, "b", whole[20:40])
    load(project)
    assert inner_gaps(project, "quotes") == inner_gaps(project, "trades") == []
    assert (
        project.value("SELECT count(*) FROM ods.quotes")
        == project.value("SELECT count(*) FROM ods.trades")
        == 100
    )


def test_a_bad_line_is_a_gap_in_the_quotes_that_names_it_and_outlives_its_file(project, run):
    lines = recording()
    lines[31] = lines[31][0], lines[31][1][:60]
    write(project, "a", lines)
    load(project)
    (project.folder / "data/a").unlink()
    write(project, "b", recording(330)[300:])
    load(project)
    assert inner_gaps(project, "quotes") == [(NOON + 30 * STEP, NOON + 32 * STEP + 1)]
    assert inner_gaps(project, "trades") == []
    assert "Line 32 of data/a cannot be read." in run("gaps quotes", expect=1).out

    start, end = map(format_time, inner_gaps(project, "quotes")[0])
    run(f"gaps accept quotes --reason not_recorded --from {start} --to {end} --note lost")
    assert gaps(project, "quotes")[1][2] == "accepted"


@pytest.mark.parametrize(("pause", "is_gap"), [(0, False), (2 * SECOND, True)])
def test_the_next_days_file_closes_the_day_unless_the_recorder_paused(project, pause, is_gap):
    lines = recording(start=MIDNIGHT - 150 * STEP + STEP // 2)
    write(project, "a", lines[:150])
    load(project)
    write(project, "b", [(at + pause, message) for at, message in lines[150:]])
    load(project, last="2024-08-09")
    assert inner_gaps(project, "quotes") == [(MIDNIGHT, lines[150][0] + pause)] * is_gap
    assert inner_gaps(project, "trades") == []
