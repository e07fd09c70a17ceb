"""When a record may be given. Feeds are committed in turn, so it waits a moment for older ones. No I/O."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.times import FOREVER, SECOND
from resources.records.decimals import joined
from resources.records.order import in_market_order
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

TURN = SECOND * 2 // 5  # in which a recorder commits all its feeds, unless its machine is busy
_BUSY = 5  # a feed with so many ticks in its last second will have some in the next
_BEHIND = SECOND // 2  # a busy feed whose ticks end so much earlier has not had its turn
_MOST_HELD = 200_000


class _Batch(NamedTuple):
    committed: int
    arrived: int  # the latest arrival of its records
    newest: int  # the latest time at which they replay


class Watermark:
    """The time up to which no more records are expected.

    A record never replays before it arrived. So once every feed has had its turn, all that is still to come
    is later than the last arrival. A feed's turn shows in its own records if it is busy, or has a bar due.
    """

    def __init__(self, feeds: Sequence[Feed], longest_wait: int) -> None:
        self._feeds, self._longest_wait = feeds, longest_wait
        self._batches: deque[_Batch] = deque()
        self._last_ticks = {feed.name: np.full(_BUSY, -FOREVER) for feed in feeds}
        self._busy_until: dict[str, int] = {}  # the last arrival of each busy feed
        self._next_bars: dict[tuple[str, str], int] = {}  # by feed and symbol
        self._time = -FOREVER

    def expect(self, feed: Feed, symbols: Sequence[str], now: int) -> None:
        """Of a feed that is being recorded, before any of its records has been seen."""
        if feed.on_grid:
            self._next_bars |= {(feed.name, symbol): now - now % feed.step + feed.step for symbol in symbols}
        else:
            self._busy_until[feed.name] = -FOREVER

    def note(self, rows: pa.Table, committed: int) -> None:
        times, arrivals = integers(rows["replay_at"]), _arrivals(rows)
        self._batches.append(_Batch(committed, int(arrivals.max()), int(times.max())))
        for feed in self._feeds:
            own = pc.equal(rows["feed"], feed.name).to_numpy()
            # A repair says nothing of the present.
            if not own.any() or times[own].max() < self._time - self._longest_wait:
                continue
            if feed.on_grid:
                self._note_bars(feed, rows.select(["symbol", "replay_at"]).filter(own))
            else:
                self._note_ticks(feed, arrivals[own])

    def _note_bars(self, feed: Feed, bars: pa.Table) -> None:
        latest = bars.group_by("symbol").aggregate([("replay_at", "max")])
        closes = integers(latest["replay_at_max"]).tolist()
        for symbol, close in zip(latest["symbol"].to_pylist(), closes, strict=True):
            if close + feed.step > self._time:
                self._next_bars[feed.name, symbol] = close + feed.step

    def _note_ticks(self, feed: Feed, arrivals: Ints) -> None:
        latest = np.sort(np.append(self._last_ticks[feed.name], arrivals))[-_BUSY:]
        self._last_ticks[feed.name] = latest
        if latest[0] > latest[-1] - SECOND:
            self._busy_until[feed.name] = int(latest[-1])
        else:
            self._busy_until.pop(feed.name, None)

    def at(self, now: int) -> int:
        """All that was committed before `now` has been noted."""
        while self._batches and self._batches[0].committed + self._longest_wait <= now:
            self._wait_no_longer(self._batches.popleft())
        arrivals = (each.arrived for each in self._batches if each.committed + TURN <= now)
        if (arrived := max(arrivals, default=-FOREVER)) > self._time:
            behind = (last for last in self._busy_until.values() if last < arrived - _BEHIND)
            due = min(self._next_bars.values(), default=FOREVER) - 1
            self._time = max(self._time, min(arrived, due, *behind))
        return self._time

    def _wait_no_longer(self, batch: _Batch) -> None:
        """Nor for the feeds and bars that it waited for in vain."""
        self._time, since = max(self._time, batch.newest), batch.arrived - _BEHIND
        self._busy_until = {name: last for name, last in self._busy_until.items() if last >= since}
        self._next_bars = {key: due for key, due in self._next_bars.items() if due > self._time}


def _arrivals(rows: pa.Table) -> Ints:
    clocks = (rows[name] for name in ("replay_at", "received_at", "observed_at") if name in rows.column_names)
    return integers(pc.min_element_wise(*(clock.cast(pa.int64()) for clock in clocks)))


class Held:
    """The records that wait, up to a number that bounds the memory."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._feeds = feeds
        self._tables: list[pa.Table] = []

    def __bool__(self) -> bool:
        return bool(self._tables)

    def add(self, rows: pa.Table) -> None:
        self._tables.append(rows)

    def take(self, until: int) -> pa.Table | None:
        """In a plan's order, with all the records of their instants."""
        if not self._tables:
            return None
        rows = joined(self._tables)
        times = integers(rows["replay_at"])
        if (extra := len(times) - _MOST_HELD) > 0:
            until = max(until, int(np.partition(times, extra)[extra]))
        if not (ready := times <= until).any():
            return None
        self._tables = [] if ready.all() else [rows.filter(~ready)]
        return in_market_order(rows.filter(ready), "replay_at", self._feeds)
