import time
import warnings
from decimal import Decimal
from itertools import islice

import pytest

from marketdata_assets.api import (
    HistoryRemovedError,
    IncompleteDataWarning,
    Late,
    Retraction,
    UsageError,
    connect,
)
from replay.following import order
from resources.store import backends
from tests.project import Project
from tests.replay.market import Market, bar, quote, trade

DAY = "2024-01-02"
KINDS = {"bars": "candles", "trades": "trades", "quotes": "quotes"}
FIRST = {
    "bars": [bar("10:00:00"), bar("10:00:00", symbol="B")],
    "trades": [trade("10:00:30", 2, price="100.50"), trade("10:00:30", 1), trade("10:01:00", 1, symbol="B")],
    "quotes": [quote("10:00:10"), quote("10:01:00")],
}
LATER = {
    "bars": [bar("10:01:00", 102), bar("10:01:00", symbol="B")],
    "trades": [trade("10:01:30", 3, price="101.10"), trade("10:02:00", 2, symbol="B")],
    "quotes": [quote("10:01:10"), quote("10:02:00"), quote("10:02:01")],
}
both_stores = pytest.mark.parametrize("store", ['"postgres"', '"parquet"'])


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("replay.following.follower._RETRY", 0.01)


def take(events, count):
    return list(islice(events, count))


def follow(market, *feeds, **options):
    return market.store.follow(feeds or market.feeds, **{"wait": "100ms", "timeout": "200ms"} | options)


@both_stores
def test_a_consumer_gets_from_history_and_new_commits_just_what_a_plan_gives(market, store, monkeypatch):
    monkeypatch.setattr(order, "_MOST_HELD", 3)
    for name, kind in KINDS.items():
        market.add(name, kind, FIRST[name], store=store)
    events = follow(market, start=DAY)
    given = take(events, 7)
    for name in ("quotes", "trades", "bars"):
        market.load(name, FIRST[name] + LATER[name])
    given += events
    assert list(map(repr, given)) == list(map(repr, market.plan().events()))
    assert len(given) == 14


def test_the_starting_point_is_that_of_the_call(market):
    market.add("trades", "trades", FIRST["trades"])
    new, whole = follow(market), follow(market, start=f"{DAY}T10:00:31Z", symbols="A")
    market.load("trades", [trade("09:00:00", 0), *FIRST["trades"], *LATER["trades"]])
    assert [(each.symbol, each.trade_id) for each in new] == [("A", "0"), ("A", "3"), ("B", "2")]
    assert [each.trade_id for each in whole] == ["3"]


@both_stores
def test_repairs_corrections_and_retractions_come_late(market, store):
    trades = [trade(f"10:00:{second:02}", second) for second in range(1, 7)]
    market.add("trades", "trades", trades[:1] + trades[2:], store=store)
    market.add("bars", "candles", [bar("09:58:00")], store=store)
    events = follow(market, start=DAY)
    _, _, third, fourth, *_ = take(events, 6)

    market.load("trades", [*trades[:2], trade("10:00:03", 3, price=99), *trades[4:], trade("10:00:07", 7)])
    market.load("bars", [bar("09:58:00", 103)])
    rest = list(events)
    assert [each.trade_id for each in rest if not isinstance(each, Late)] == ["7"]
    repaired, corrected, revised, retracted = (each.event for each in rest if isinstance(each, Late))
    assert (repaired.trade_id, repaired.replaces) == ("2", None)
    assert (revised.close, revised.revision, revised.replay_ns) == (103, 2, revised.close_ns)
    assert (corrected.price, corrected.replaces) == (Decimal(99), third.replay_sequence)
    assert isinstance(retracted, Retraction)
    assert retracted.replaces == fourth.replay_sequence


def test_a_correction_never_comes_before_its_record(market):
    market.add("trades", "trades", [trade("10:00:00", 1)])
    events = follow(market, wait="1h")
    market.load("trades", [trade("10:00:00", 1), trade("10:00:01", 2)])
    market.load("trades", [trade("10:00:00", 1), trade("10:00:01", 2, price=99)])
    original, correction = events
    assert (original.price, correction.event.price) == (100, 99)


def test_each_gap_is_warned_of_once(market, monkeypatch):
    monkeypatch.setattr("replay.following.subject._REFRESH_SECONDS", 0)
    bars = [bar(f"{minute // 60:02}:{minute % 60:02}:00") for minute in range(1440)]
    market.add("bars", "candles", bars[:5] + bars[6:], sparse=None)
    with pytest.warns(IncompleteDataWarning, match="A from 2024-01-02T00:05:00Z to 2024-01-02T00:06:00Z"):
        events = follow(market, start=DAY)
    assert len(take(events, 1439)) == 1439
    market.load("bars", bars[:5] + bars[6:9] + bars[10:])
    with pytest.warns(IncompleteDataWarning, match="00:09:00Z to 2024-01-02T00:10:00Z, not_delivered. store"):
        list(events)


@both_stores
def test_only_what_is_new_is_read(market, store, monkeypatch):
    old = [trade(f"10:00:{second:02}", second, symbol=symbol) for second in range(60) for symbol in "AB"]
    market.add("trades", "trades", old, store=store)
    events, read = follow(market), []
    market.load("trades", [*old, trade("10:01:00", 60)])
    monkeypatch.setattr(backends, "in_stored_order", lambda rows, _: read.append(len(rows)) or rows)
    assert [each.trade_id for each in events] == ["60"]
    assert read == [1]


def test_old_records_may_be_pruned_but_not_unread_ones_and_a_drop_ends_it(market):
    market.add("trades", "trades", FIRST["trades"])
    behind, waiting = follow(market, start=DAY), follow(market)
    market.load("trades", FIRST["trades"] + LATER["trades"])
    current = follow(market)
    market.prune("trades", DAY, "2024-01-03")
    assert list(current) == []
    for events in (behind, waiting):
        with pytest.raises(HistoryRemovedError):
            list(events)
    events = follow(market)
    with market.dropping("trades"):
        pass
    with pytest.raises(HistoryRemovedError, match="can no longer be followed"):
        list(events)


def test_mistakes_are_refused_at_the_call(market):
    market.add("trades", "trades", FIRST["trades"])
    for feeds, options in ([[], {}], ["trade", {}], ["trades", {"symbols": "C"}], ["trades", {"wait": 1}]):
        with pytest.raises(UsageError):
            market.store.follow(feeds, **options)


def test_it_outlasts_a_restart_of_postgresql_and_does_not_undo_down(tmp_path, background):
    project = Project(tmp_path)
    try:
        market = Market(project)
        market.add("trades", "trades", FIRST["trades"])
        events = connect(project.file).follow("trades", DAY, wait="100ms")
        given = take(events, 3)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            project.database.server.stop()
            rest = background(take, events, 2)
            while not (said or rest.done()):
                time.sleep(0.01)
            time.sleep(1)
            assert not project.database.server.stop()
            market.load("trades", FIRST["trades"] + LATER["trades"])
            given += rest.result(60)
        assert "waits for the database" in str(said[0].message)
        assert given == list(market.plan().events())
        events.close()
    finally:
        project.database.server.stop()
