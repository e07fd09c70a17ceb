"""Timers, and the warm-up before a plan's range."""

import asyncio
import random
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

from marketdata_assets.api import (
    ClockError,
    IncompletePlanError,
    ReplayClock,
    ReplaySessionFactory,
    SessionError,
    UsageError,
    connect,
    open_plan,
)
from tests.replay.market import bar, trade
from tests.seeds import seeds
from tests.small_files import daily, daily_feed, day, load
from tests.upgrade import PLANS_1

NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)


def played(plan, set_up, *, waiting):
    """(what, time) of each event, and of each timer that `set_up` makes with `note`."""
    seen = []

    def make_consumer(clock):
        def note(what):
            async def later():
                await asyncio.sleep(0)
                seen.append((what, clock.now_ns()))

            return later if waiting else lambda: seen.append((what, clock.now_ns()))

        set_up(clock, note)
        return lambda event: note("event")()

    session = ReplaySessionFactory(make_consumer).create(plan)
    asyncio.run(session.run_async()) if waiting else session.run()
    return seen


@seeds(3)
def test_timers_fire_after_the_events_of_their_instant_in_the_order_they_were_set(seed):
    chance, plan = random.Random(seed), open_plan(PLANS_1 / "small")
    times, first, last = [event.replay_ns for event in plan.events()], plan.start_ns, plan.end_ns
    moments = [first, last, last + 1, *(time + step for time in times for step in (-1, 0, 0, 1))]
    moments, hours = chance.choices(moments, k=30), chance.choice([1, 5, 24])

    def set_up(clock, note):
        clock.every(f"{hours}h", note(-1))
        for number, moment in enumerate(moments):
            clock.call_at(moment, note(number))
        clock.call_at(times[0], note("cancelled")).cancel()

    step = hours * 3600 * 10**9
    timers = [*((-1, at) for at in range(first + step, last + 1, step)), *enumerate(moments)]
    expected = [*(("event", time) for time in times), *(timer for timer in timers if timer[1] <= last)]
    for waiting in (False, True):
        assert played(plan, set_up, waiting=waiting) == sorted(expected, key=lambda each: each[1])


def test_a_timer_may_set_others_and_stop_itself():
    clock, seen = ReplayClock(NOON), []

    def tick(time):
        seen.append(time)
        clock.call_at(time, seen.append)
        if len(seen) == 3:
            timer.cancel()

    timer = clock.every(timedelta(milliseconds=500), tick, start="2024-01-02T12:00:01Z")
    clock.advance_to(NOON + timedelta(days=1))
    assert [(time - NOON).total_seconds() for time in seen] == [1, 1, 1.5, 1.5]


def test_a_timer_that_cannot_be_kept_is_refused():
    clock = ReplayClock(NOON)
    with pytest.raises(ClockError, match=r"a timer for 2024-01-02T11:59:59\.999999999Z is in the past"):
        clock.call_at(pd.Timestamp(NOON) - pd.Timedelta(1, "ns"), print)
    for time in (date(2024, 1, 2), datetime(2025, 1, 1), "soon", 1.5):
        with pytest.raises(ClockError):
            clock.call_at(time, print)
    for interval in ("0s", "1M", timedelta(0), timedelta(-1), timedelta.max, 60, None):
        with pytest.raises(ClockError, match="Give a length of time"):
            clock.every(interval, print)
    with pytest.raises(ClockError, match="calls a function"):
        clock.every("1m", None)


@pytest.mark.parametrize(
    "timer, error", [(asyncio.Event().wait, SessionError), (lambda: 1 / 0, ZeroDivisionError)]
)
def test_a_timer_that_fails_fails_the_session(timer, error):
    session = ReplaySessionFactory(lambda clock: lambda event: None).create(PLANS_1 / "small")
    session.clock.every("1m", timer)
    with pytest.raises(error):
        session.run()
    assert session.state == "failed"


def warmed(plan):
    seen = []

    def make_consumer(clock):
        seen.append(("start", clock.warming_up))
        clock.call_at(plan.warm_until_ns, lambda: seen.append(("timer", clock.warming_up)))
        return lambda event: seen.append((event.kind, clock.warming_up))

    ReplaySessionFactory(make_consumer).create(plan.path).run()
    return seen


def test_the_warm_up_has_just_the_events_that_the_plan_would_lack_without_it(market):
    market.add("bars", "candles", [bar("09:58:00"), bar("09:59:00"), bar("10:00:00")])
    market.add("trades", "trades", [trade("09:58:59", 1), trade("09:59:59", 2), trade("10:00:00", 3)])
    plan = market.plan(start="2024-01-02T10:00Z", warmup=timedelta(minutes=1))
    assert warmed(plan) == [
        *[("start", True), ("trade", True), ("candle", True)],
        *[("trade", False), ("timer", False), ("candle", False)],
    ]
    longer = market.plan(start="2024-01-02T09:59Z")
    assert (longer.fingerprint, longer.warm_until_ns) == (plan.fingerprint, None)
    assert longer.id != plan.id


def test_the_warm_up_is_checked_like_the_rest(project, run, monkeypatch):
    daily_feed(project, 9)
    daily(project, [100, None, *range(102, 109)])
    load(project)
    store = connect(project.file)
    with pytest.raises(IncompletePlanError, match="from 2024-01-02 to 2024-01-03"):
        store.plan("f", day(7), day(9), warmup="5d")
    with pytest.raises(UsageError, match="warmup is '30'"):
        store.plan("f", day(7), day(9), warmup="30")
    monkeypatch.chdir(project.folder)
    plan = store.open_plan(run("replay plan f --from 2024-01-07 --to 2024-01-09 --warmup 4d").out.strip())
    assert plan.manifest["query"]["warmup"] == "4d"
    assert [warm for kind, warm in warmed(plan) if kind == "candle"] == [True] * 4 + [False] * 2
