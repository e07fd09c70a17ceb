"""The repair loop against a clock that the test moves."""

import random

import pytest

from marketdata_assets.loader import open_loader
from marketdata_assets.scheduling.work import RetryMode, due, repairs
from resources.core.intervals import Span, subtract, union
from resources.core.times import DAY, HOUR, MINUTE, SECOND, format_time
from resources.store import ledger
from tests import scripted
from tests.builders import candles_csv, feed
from tests.pipeline import feed_state, pipeline, verdict
from tests.project import ns
from tests.seeds import seeds


def ask_what_is_due(project, now):
    """One sensor's turn. Gives what it asked for."""
    seen = feed_state(project, now=now)
    asks = due(seen, RetryMode.DUE)
    with open_loader(project.settings, project.database, seen.feed, now=lambda: now) as loader:
        for symbol, spans in asks.items():
            for span in spans:
                loader.load(symbol, span)
    return asks


@seeds(8)
def test_the_loop_ends_and_every_bar_is_then_stored_or_explained(project, seed):
    chance, start = random.Random(seed), ns("2024-01-01")

    def fault(asks):
        first = start + chance.randrange(6 * 24) * HOUR
        return [
            chance.choice("AB"),
            format_time(first),
            format_time(first + chance.randint(1, 40) * HOUR),
            asks,
        ]

    lacks = [fault(chance.choice([1, 2, None])) for _ in range(5)]
    scripted.script(project, lacks=lacks, fails=[fault(chance.choice([1, 2])) for _ in range(2)])
    project.configure(
        feed(provider=scripted.NAME, symbols=["A", "B"], timeframe="1h", start="2024-01-01", end="2024-01-06")
        + "[backfill]\nmax_attempts = 3"
    )
    for turn in range(12):
        asks = ask_what_is_due(project, now := ns("2024-02-01") + turn * DAY)
    seen = feed_state(project, now=now)
    for symbol in "AB":
        stored = union(
            Span(t, t + HOUR)
            for (t,) in project.sql("SELECT time_ns FROM ods.candles WHERE symbol = %s", symbol)
        )
        reported = union(gap.span for gap in seen.gaps if gap.symbol == symbol)
        never_there = union(
            Span(ns(a), min(ns(b), start + 6 * DAY))
            for name, a, b, n in lacks
            if name == symbol and n is None
        )
        assert reported == subtract([Span(start, start + 6 * DAY)], stored) == never_there
    assert {(gap.reason, gap.state) for gap in seen.gaps} <= {
        ("not_delivered", "exhausted"),
        ("provider_delay", "open"),
    }
    assert set(asks) == {gap.symbol for gap in seen.gaps if gap.reason == "provider_delay"}
    with project.database.connect() as connection:
        assert ledger.replay_ledger(connection, "f", "AB", ledger.latest_commit(connection)) == seen.coverage


def test_a_provider_that_is_down_is_asked_ever_less_often_and_never_given_up(project):
    project.configure(feed(provider=scripted.NAME, timeframe="1h", start="2024-01-01", end="2024-01-01"))
    scripted.script(project, fails=[["A", "2024-01-01", "2024-01-02", None]])
    now = ns("2024-02-01")
    for wait in [20, 80, 320, 1280, 5120, 20480, 81920, 86400, 86400]:
        assert ask_what_is_due(project, now)
        now += wait * SECOND
        assert not ask_what_is_due(project, now - SECOND)
    assert (
        verdict(project) == "status=error reason=error backfill_from=20240101 backfill_to=20240101 retry=true"
    )


def test_a_refresh_asks_only_from_the_end_of_coverage_and_not_while_the_market_is_closed(project):
    project.configure(feed(provider="simulated", calendar="XNYS", start="2024-01-05", refresh="10m"))
    ask_what_is_due(project, ns("2024-01-05T20:00Z"))
    assert not ask_what_is_due(project, ns("2024-01-05T20:05Z"))
    assert ask_what_is_due(project, ns("2024-01-05T21:05Z"))["A"][0].start == ns("2024-01-05T20:00Z")
    assert not any(ask_what_is_due(project, ns(f"2024-01-0{day}T12:00Z")) for day in (6, 7, 8))
    assert ask_what_is_due(project, ns("2024-01-08T14:40Z"))
    assert project.value("SELECT sum(duplicated) FROM marketdata.ledger") == 0


def test_a_late_tail_stays_one_stretch_in_the_ledger_and_heals(project):
    project.configure(feed(provider=scripted.NAME, start="2024-01-02", refresh="10m", delay="5m"))
    scripted.script(project, lacks=[["A", "2024-01-02T09:00Z", "2024-01-03", None]])
    for turn in range(12):
        ask_what_is_due(project, now := ns("2024-01-02T10:00Z") + turn * 10 * MINUTE)
    assert len(feed_state(project).coverage["A"].attempts) == 1
    assert (
        verdict(project, now=now + HOUR)
        == "status=stale reason=provider_delay backfill_from=20240102 backfill_to=20240102 retry=true"
    )
    scripted.script(project)
    ask_what_is_due(project, now + HOUR)
    assert verdict(project, now=now + HOUR).startswith("status=fresh")


def test_a_hole_in_today_is_exhausted_though_refreshes_go_on(project):
    project.configure(
        feed(provider=scripted.NAME, start="2024-01-02", refresh="10m") + "[backfill]\nmax_attempts = 3"
    )
    scripted.script(project, lacks=[["A", "2024-01-02T04:00Z", "2024-01-02T05:00Z", None]])
    for turn in range(5):
        ask_what_is_due(project, now := ns("2024-01-02T10:00Z") + turn * 10 * MINUTE)
    assert [(gap.state, gap.attempts) for gap in feed_state(project, now=now).gaps] == [("exhausted", 3)]


def test_what_a_provider_answered_while_it_was_late_does_not_count_once_it_recovers(project):
    project.configure(
        feed(provider=scripted.NAME, timeframe="1d", start="2024-01-01") + "[backfill]\nmax_attempts = 2"
    )
    scripted.script(project, lacks=[["A", "2024-01-03", "2024-02-01", None]])
    for _ in range(3):
        project.load("f", now=ns("2024-01-09T12:00Z"))
    scripted.script(project)
    for hour in (13, 14):
        ask_what_is_due(project, now := ns(f"2024-01-09T{hour}:00Z"))
    assert verdict(project, now=now).startswith("status=fresh")


@pytest.mark.parametrize(
    ("settings", "script"),
    [
        ({"delay": "36h"}, {"lacks": [["A", "2024-01-02", "2024-01-03", None]]}),
        ({"recheck": "2d"}, {"fails": [["A", "2024-01-01", "2024-01-03", None]]}),
    ],
)
def test_just_past_its_end_a_feed_is_not_asked_for_on_every_tick(project, settings, script):
    project.configure(
        feed(provider=scripted.NAME, timeframe="1h", start="2024-01-01", end="2024-01-02", **settings)
    )
    scripted.script(project, lacks=script.get("lacks", []))
    project.load("f", now=ns("2024-01-03T01:00Z"))
    scripted.script(project, **script)
    assert [
        bool(ask_what_is_due(project, ns("2024-01-03T14:00Z") + tick * 5 * SECOND)) for tick in range(3)
    ] == [True, False, False]


def test_ticks_read_before_the_close_are_read_once_more_after_it(project):
    project.configure(feed(kind="trades", calendar="XNYS", start="2024-01-05"))
    project.write("data/a.csv", "time,price,size\n2024-01-05T20:20:00Z,1,1\n")
    project.load("f", now=ns("2024-01-05T21:00Z"))
    assert not repairs(feed_state(project, now=ns("2024-01-05T21:10Z")), RetryMode.DUE)
    assert repairs(feed_state(project, now=ns("2024-01-05T21:20Z")), RetryMode.DUE)
    project.load("f", now=ns("2024-01-05T21:20Z"))
    assert verdict(project, now=ns("2024-01-07")).startswith("status=fresh")


def test_another_provider_is_asked_for_what_the_files_lacked(project):
    days = {"timeframe": "1d", "start": "2024-01-01", "end": "2024-01-03"}
    project.configure(feed(**days))
    project.write("data/a.csv", candles_csv(["2024-01-01", "2024-01-03"]))
    project.load("f")
    project.configure(feed(provider=scripted.NAME, **days))
    with pipeline(project) as dagster:
        dagster.settle("repair_gaps")
    assert (scripted.asked(project), project.gaps("f")) == ([("A", "2024-01-02")], [])


def test_recent_days_are_asked_for_again_so_that_corrections_arrive(project):
    project.configure(feed(provider=scripted.NAME, timeframe="1d", start="2024-01-01", recheck="2d"))
    ask_what_is_due(project, ns("2024-01-06T01:00Z"))
    scripted.script(project, close=101)
    assert not ask_what_is_due(project, ns("2024-01-06T02:00Z"))
    ask_what_is_due(project, ns("2024-01-06T14:00Z"))
    assert project.sql("SELECT trading_day::text FROM ods.candles WHERE revision = 2 ORDER BY 1") == [
        ("2024-01-04",),
        ("2024-01-05",),
    ]
