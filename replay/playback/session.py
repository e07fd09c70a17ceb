"""Playing a plan to a consumer, one event at a time."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from itertools import chain
from typing import Any, TypeAlias

from replay.errors import SessionError
from replay.history.events import Event
from replay.plans.plan import Plan, open_plan
from replay.playback.clock import ReplayClock, refuse_awaitable
from resources.core.times import timestamp
from resources.kinds.candles import Candle

# A function or a coroutine function. It is given an `Event`, and may be typed for one kind of them.
Consumer: TypeAlias = Callable[[Any], object]
_EVENTS_PER_TURN = 1024


class SessionState(StrEnum):
    READY = "ready"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class ReplaySession:
    """It runs once. For each event it advances the clock, then waits for one call of the consumer."""

    def __init__(self, plan: Plan, clock: ReplayClock, consumer: Consumer) -> None:
        if not callable(consumer):
            raise SessionError(f"The consumer is {consumer!r}. Give a function that takes one event.")
        self.plan, self.clock, self._consumer = plan, clock, consumer
        self._state, self._delivered, self._started = SessionState.READY, 0, threading.Lock()

    @property
    def state(self) -> SessionState:
        return self._state

    @property
    def delivered(self) -> int:
        """How many events the consumer has finished with."""
        return self._delivered

    def run(self) -> None:
        advance, consume = self.clock.advance_to_ns, self._consumer
        with self._playing() as events:
            for event in events:
                advance(event.replay_ns)
                if (result := consume(event)) is not None:
                    refuse_awaitable(result, "The consumer")
                self._delivered += 1
            for result in self.clock.firing_before(self._end()):
                refuse_awaitable(result, "A timer's function")

    async def run_async(self) -> None:
        clock, consume, task = self.clock, self._consumer, asyncio.current_task()
        with self._playing() as events:
            for event in events:
                if (ns := event.replay_ns) > clock.next_timer_ns:
                    await self._fire_before(ns)
                clock.advance_to_ns(ns)
                if (result := consume(event)) is not None and inspect.isawaitable(result):
                    await result
                self._delivered += 1
                # A consumer that never waits would starve other tasks, and could not be cancelled.
                if self._delivered % _EVENTS_PER_TURN == 0 or (task and task.cancelling()):
                    await asyncio.sleep(0)
            await self._fire_before(self._end())

    async def _fire_before(self, ns: int) -> None:
        for result in self.clock.firing_before(ns):
            if inspect.isawaitable(result):
                await result
            await asyncio.sleep(0)

    def _end(self) -> int:
        """Timers go on to the end of the plan's range, and fire at it too, as its last bar closes then."""
        return max(self.plan.end_ns, self.clock.now_ns()) + 1

    def _warm_up(self, events: Iterator[Event], until: int) -> Iterator[Event]:
        """Those up to the range's first instant. A bar that closes then is still of the time before."""
        for event in events:
            self.clock.warm_until_ns = until + (isinstance(event, Candle) and event.replay_ns == until)
            yield event
            self.clock.warm_until_ns = until
            if event.replay_ns > until:
                return

    @contextmanager
    def _playing(self) -> Iterator[Iterator[Event]]:
        if not self._started.acquire(blocking=False):
            raise SessionError(f"A session runs once, and this one is {self._state}. Create another.")
        try:
            self._state = SessionState.RUNNING
            with closing(self.plan.event_batches()) as batches:
                events = chain.from_iterable(batches)
                until = self.plan.warm_until_ns
                yield events if until is None else chain(self._warm_up(events, until), events)
            self._state = SessionState.COMPLETED
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
            self._state = SessionState.CANCELLED if stopped else SessionState.FAILED
            raise


class ReplaySessionFactory:
    """`make_consumer` is called for each session, with that session's clock."""

    def __init__(self, make_consumer: Callable[[ReplayClock], Consumer]) -> None:
        self._make_consumer = make_consumer

    def create(self, plan: Plan | str | os.PathLike[str]) -> ReplaySession:
        fresh = plan.reopened() if isinstance(plan, Plan) else open_plan(plan)
        clock = ReplayClock(timestamp(fresh.start_ns))
        if fresh.warm_until_ns is not None:
            clock.warm_until_ns = fresh.warm_until_ns
        return ReplaySession(fresh, clock, self._make_consumer(clock))
