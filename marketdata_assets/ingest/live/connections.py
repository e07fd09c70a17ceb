"""Keeping one group of symbols connected: backing off, and overlapping a connection that is old or silent."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from itertools import count
from math import inf

from marketdata_assets.ingest.live.segments import SegmentWriter
from resources.core.redaction import redacted
from resources.providers.stream import Stream

# A successor has given messages for this long, and the connection before it has had this long to give them.
OVERLAP_SECONDS = 1.5
_LONGEST_WAIT, _LONGEST_SILENCE = 30, 600


class Arrivals:
    """The wall clock, but never the same twice, so that a feed's messages have one order."""

    def __init__(self) -> None:
        self._last = 0

    def line(self, message: bytes) -> bytes:
        now = time.time_ns()
        self._last = now if now > self._last else self._last + 1
        return b"%d %b\n" % (self._last, message.replace(b"\n", b" "))


class Connection:
    """Its times are those of the monotonic clock."""

    def __init__(self, stream: Stream, symbols: Sequence[str], arrivals: Arrivals) -> None:
        self.id, self.opened_at = time.time_ns(), time.monotonic()
        self.first_heard, self.last_heard, self.proven_at = inf, self.opened_at, inf
        self.dismissed = False  # the venue has asked for a new one
        self._stream, self._symbols, self._lines, self._blocks = stream, symbols, list[bytes](), count()
        self._find_break = stream.break_finder() if stream.feed.kind.spec.cumulative else None
        self.task = asyncio.create_task(self._receive(symbols, arrivals))

    async def _receive(self, symbols: Sequence[str], arrivals: Arrivals) -> None:
        async with aclosing(self._stream.messages(symbols)) as messages:
            async for message in messages:
                self._lines.append(arrivals.line(message))

    def write(self, segments: SegmentWriter, on_break: Callable[[str], None]) -> None:
        lines, self._lines, now = self._lines, [], time.monotonic()
        if not lines:
            return
        segments.add("messages", block := b"".join(lines), connection=self.id, block=next(self._blocks))
        is_first = self.first_heard == inf
        self.first_heard, self.last_heard = min(self.first_heard, now), now
        if now - self.first_heard >= OVERLAP_SECONDS:
            self.proven_at = min(self.proven_at, now)
        self.dismissed |= bool(self._stream.farewell) and self._stream.farewell in block
        if self._find_break:
            broken = [self._find_break(line.partition(b" ")[2]) for line in lines]
            if is_first:  # a quiet symbol may have lost a message too, and will not show it
                broken += self._symbols
            for symbol in filter(None, broken):
                on_break(symbol)

    @property
    def failure(self) -> str:
        """Why it ended by itself."""
        error = self.task.exception()
        return redacted(f"{type(error).__name__}: {error}".rstrip(": ")) if error else "the venue ended it"


class Subscription:
    """Call `tend` many times a second."""

    def __init__(
        self,
        stream: Stream,
        symbols: Sequence[str],
        segments: SegmentWriter,
        arrivals: Arrivals,
        on_break: Callable[[str], None],
        say: Callable[[str], None],
    ) -> None:
        self.trouble = ""
        self._stream, self._symbols, self._segments, self._arrivals = stream, symbols, segments, arrivals
        self._on_break, self._say = on_break, say
        self._open: list[Connection] = []  # oldest first
        self._failures, self._not_before, self._patience = 0, 0.0, stream.silence

    def tend(self) -> None:
        for connection in list(self._open):
            connection.write(self._segments, self._on_break)
            if connection.task.done():
                self._lose(connection)
        if any(each.first_heard < inf for each in self._open):
            self._failures, self.trouble = 0, ""
        self._retire_replaced()
        if time.monotonic() >= self._not_before and self._needs_another():
            self._connect()

    async def stop(self) -> None:
        tasks = [each.task for each in self._open]
        for connection in list(self._open):
            self._close(connection, "the recorder stopped")
        await asyncio.gather(*tasks, return_exceptions=True)

    def _needs_another(self) -> bool:
        """A market may be quiet, so each silence doubles the next that is borne."""
        if not self._open:
            return True
        newest, now = self._open[-1], time.monotonic()
        if now - newest.last_heard > self._patience:
            self._patience = min(2 * self._patience, max(_LONGEST_SILENCE, self._stream.silence))
            return True
        return newest.dismissed or now - newest.opened_at > self._stream.lifetime

    def _connect(self) -> None:
        # The oldest may be sound and only quiet. Without ids, repeats could not be told from records.
        for connection in self._open[1 if self._stream.has_ids else 0 :]:
            self._close(connection, "it was replaced")
        self._open.append(connection := Connection(self._stream, self._symbols, self._arrivals))
        self._segments.add("opened", connection=connection.id, symbols=self._symbols)
        self._not_before = connection.opened_at + min(2**self._failures, _LONGEST_WAIT)

    def _retire_replaced(self) -> None:
        if len(self._open) < 2 or time.monotonic() < self._open[1].proven_at + OVERLAP_SECONDS:
            return
        old, new = self._open
        if old.last_heard < new.first_heard:
            self._say("A connection was open but silent, and was replaced.")
            self._patience = self._stream.silence
        self._close(old, "it was replaced")

    def _lose(self, connection: Connection) -> None:
        self._close(connection, why := connection.failure)
        if connection.first_heard < inf:
            self._say(f"A connection was cut: {why}")
            return
        self._failures = min(self._failures + 1, 10)
        if not self._open and self._failures > 1:
            self.trouble = f"it cannot connect: {why}"

    def _close(self, connection: Connection, why: str) -> None:
        connection.task.cancel()
        connection.write(self._segments, self._on_break)
        self._open.remove(connection)
        self._segments.add("closed", connection=connection.id, why=why)
