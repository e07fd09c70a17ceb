"""The time inside a replay, and its timers."""

import heapq
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import count

import pandas as pd

from replay.errors import ClockError, SessionError
from replay.history.arguments import Moment, read_length, read_moment
from resources.core.errors import UsageError
from resources.core.times import DAY, FOREVER, day_number, format_time, timestamp, to_ns


@dataclass(order=True)
class Timer:
    """Those of one instant fire in the order in which they were set."""

    _ns: int
    _number: int
    _call: Callable[[], object] | None = field(compare=False)
    _interval: int = field(compare=False)

    def cancel(self) -> None:
        self._call = None


class ReplayClock:
    """It moves only when it is told to, and only forwards. It never reads the wall clock."""

    __slots__ = ("_ns", "_numbers", "_timers", "next_timer_ns", "warm_until_ns")

    def __init__(self, start: datetime) -> None:
        self._ns = _utc_ns(start)
        self._timers: list[Timer] = []  # a heap
        self._numbers = count()
        self.next_timer_ns, self.warm_until_ns = FOREVER, -FOREVER

    def now(self) -> pd.Timestamp:
        """An aware datetime in UTC, with its nanoseconds."""
        return timestamp(self._ns)

    def now_ns(self) -> int:
        return self._ns

    @property
    def warming_up(self) -> bool:
        """Whether the plan's own range is still to begin."""
        return self._ns < self.warm_until_ns

    def call_at(self, time: Moment, fn: Callable[..., object]) -> Timer:
        """After the events of that instant, with the clock at it. `fn` takes nothing, or the time."""
        return self._set(_moment_ns(time), fn, 0)

    def every(
        self, interval: str | timedelta, fn: Callable[..., object], start: Moment | None = None
    ) -> Timer:
        """As `call_at`, first at `start` or else one interval from now."""
        try:
            length = read_length("interval", interval)
        except UsageError as error:
            raise ClockError(str(error)) from None
        return self._set(self._ns + length if start is None else _moment_ns(start), fn, length)

    def advance_to(self, moment: datetime) -> None:
        self.advance_to_ns(_utc_ns(moment))

    def advance_to_ns(self, ns: int) -> None:
        """On the way it fires the timers before that instant."""
        if ns > self.next_timer_ns:
            for result in self.firing_before(ns):
                refuse_awaitable(result, "A timer's function")
        if ns < self._ns:
            raise ClockError(
                f"The clock is at {format_time(self._ns)} and cannot go back to {format_time(ns)}."
            )
        self._ns = ns

    def firing_before(self, ns: int) -> Iterator[object]:
        """Gives what each timer's function does, so that it can be awaited before the clock moves on."""
        while self.next_timer_ns < ns:
            timer = heapq.heappop(self._timers)
            due, call = timer._ns, timer._call
            if call and timer._interval:
                timer._ns += timer._interval
                heapq.heappush(self._timers, timer)
            self.next_timer_ns = self._timers[0]._ns if self._timers else FOREVER
            if call:
                self._ns = due
                yield call()

    def _set(self, ns: int, fn: Callable[..., object], interval: int) -> Timer:
        if not callable(fn):
            raise ClockError(f"A timer calls a function, and {fn!r} is none.")
        if ns < self._ns:
            raise ClockError(
                f"The clock is at {format_time(self._ns)}, so a timer for {format_time(ns)} is in the past."
            )
        call = (lambda: fn(self.now())) if _needs_an_argument(fn) else fn
        heapq.heappush(self._timers, timer := Timer(ns, next(self._numbers), call, interval))
        self.next_timer_ns = min(self.next_timer_ns, ns)
        return timer


def refuse_awaitable(result: object, source: str) -> None:
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise SessionError(f"{source} is a coroutine. Use `await session.run_async()`.")


def _needs_an_argument(fn: Callable[..., object]) -> bool:
    try:
        inspect.signature(fn).bind()
    except (TypeError, ValueError) as error:  # the second, for a built-in that does not say
        return isinstance(error, TypeError)
    return False


def _moment_ns(moment: Moment) -> int:
    """A date is its midnight in UTC."""
    try:
        read = read_moment(moment)
    except UsageError as error:
        raise ClockError(str(error)) from None
    return day_number(read) * DAY if isinstance(read, date) else read


def _utc_ns(moment: datetime) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() != timedelta(0):
        raise ClockError(f"The clock takes aware times in UTC, not {moment!r}. Use tzinfo=datetime.UTC.")
    return to_ns(moment)
