"""The recorder: one feed's messages from the venue to its segments. It needs no database.

It is a process of its own, so that nothing which loads or repairs can delay a message's arrival time.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path

from marketdata_assets.ingest.live.connections import Arrivals, Subscription
from marketdata_assets.ingest.live.segments import SegmentWriter
from resources.core.redaction import redacted
from resources.core.threads import in_background
from resources.providers.stream import Stream

SNAPSHOT_SECONDS = 600.0  # a snapshot covers few prices, and the market leaves them
_WRITE_SECONDS, _ALIVE_SECONDS, _SYMBOLS_SECONDS = 0.05, 1, 300
_FIRST_WAIT, _LONGEST_WAIT = 2, 600
_SNAPSHOTS_AT_ONCE = 5


class Recorder:
    def __init__(self, stream: Stream, folder: Path, say: Callable[[str], None]) -> None:
        self._stream, self._say = stream, say
        self._segments, self._arrivals = SegmentWriter(folder), Arrivals()
        self._subscriptions: list[Subscription] = []
        self._spellings: dict[str, str] = {}  # of the symbols that are subscribed to
        self._snapshots_due: dict[str, float] = {}  # by symbol, on the monotonic clock
        self._troubles, self._wait = dict[str, str](), _FIRST_WAIT

    async def run(self, is_stopping: Callable[[], bool]) -> None:
        self._segments.add("started")
        chores = [asyncio.create_task(self._subscribe()), asyncio.create_task(self._take_snapshots())]
        said_alive, trouble = 0.0, ""
        while not is_stopping():
            for subscription in self._subscriptions:
                subscription.tend()
            before, trouble = trouble, self._trouble
            if trouble and trouble != before:
                self._say(f"The recorder is in trouble: {trouble}")
            elif before and not trouble:
                self._say("The recorder is well again.")
            if time.monotonic() > said_alive + _ALIVE_SECONDS:
                said_alive = time.monotonic()
                self._segments.add("alive", trouble=trouble)
            self._segments.flush()
            await asyncio.sleep(_WRITE_SECONDS)
        for chore in chores:
            chore.cancel()
        await asyncio.gather(*(each.stop() for each in self._subscriptions))
        self._segments.add("stopped")
        self._segments.flush()
        self._segments.close()

    @property
    def _trouble(self) -> str:
        troubles = self._segments.trouble, *self._troubles.values(), *(s.trouble for s in self._subscriptions)
        return next(filter(None, troubles), "")

    async def _attempt(self, what: str, work: Callable[[], object]) -> object | None:
        """In a thread, since it may wait for the venue."""
        try:
            result = await asyncio.wrap_future(in_background(work))
        except Exception as error:
            self._troubles[what] = redacted(f"it cannot {what}: {error}")
            await asyncio.sleep(self._wait)
            self._wait = min(2 * self._wait, _LONGEST_WAIT)  # a venue that is pressed bars us for longer
            return None
        self._wait = _FIRST_WAIT
        self._troubles.pop(what, None)
        return result

    async def _subscribe(self) -> None:
        stream, known = self._stream, self._spellings
        while True:
            feed, next_look = stream.feed, time.monotonic() + _SYMBOLS_SECONDS
            symbols = await self._attempt("list the symbols", lambda: list(stream.symbols()))
            if not isinstance(symbols, list):
                continue
            new = [symbol for symbol in symbols if symbol.casefold() not in known]
            known |= {symbol.casefold(): symbol for symbol in new}
            for first in range(0, len(new), stream.symbols_per_connection):
                group = new[first : first + stream.symbols_per_connection]
                self._subscriptions.append(
                    Subscription(stream, group, self._segments, self._arrivals, self._on_break, self._say)
                )
            if not known:
                self._troubles["list the symbols"] = "its patterns match no symbol that is trading"
            while stream.feed is feed and time.monotonic() < next_look:  # the settings may be edited
                await asyncio.sleep(_ALIVE_SECONDS)

    def _on_break(self, symbol: str) -> None:
        """Its snapshot goes before the regular ones, and after those of earlier breaks."""
        symbol, urgent = self._spellings.get(symbol.casefold(), symbol), time.monotonic() - 1e9
        self._snapshots_due[symbol] = min(self._snapshots_due.get(symbol, inf), urgent)

    async def _take_snapshots(self) -> None:
        """A few may follow one another at once, and then they keep to the venue's limit."""
        due, pace, booked_until = self._snapshots_due, self._stream.between_snapshots, 0.0
        while self._stream.feed.kind.spec.cumulative:
            await asyncio.sleep(_WRITE_SECONDS)
            now, symbol = time.monotonic(), min(due, key=due.__getitem__, default="")
            if due.get(symbol, inf) > now or booked_until - now > _SNAPSHOTS_AT_ONCE * pace:
                continue
            due[symbol], booked_until = now + SNAPSHOT_SECONDS, max(booked_until, now) + pace
            snapshot = await self._attempt("take a snapshot", partial(self._stream.snapshot, symbol))
            if not isinstance(snapshot, bytes):
                self._on_break(symbol)
                continue
            for subscription in self._subscriptions:  # so that the segment is in order of arrival
                subscription.tend()
            self._segments.add("snapshot", self._arrivals.line(snapshot))
