"""When a record may be given. Feeds are committed apart, so it waits a moment for older ones. No I/O."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from replay.plans.arrivals import after_earlier_arrivals
from resources.calendars.calendar import Ints
from resources.core.times import FOREVER, SECOND
from resources.records.decimals import joined
from resources.records.order import in_market_order
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

TURN = SECOND * 2 // 5  # by which commits that begin together may end apart
_BUSY = 5  # a feed with so many ticks in its last second will have some in the next
_MOST_HELD = 200_000


class _Batch(NamedTuple):
    committed: int
    arrived: int  # the latest arrival of its records
    newest: int  # the latest time at which they replay


class Watermark:
    """The time up to which no more records are expected.

    A record never replays before it arrived, so that is the earliest of the times up to which each feed has
    committed its arrivals. A live feed's own records show that. Otherwise it is taken to be as far as the
    others were a turn ago, unless it is busy and plainly behind, or has a bar due.
    """

    def __init__(self, feeds: Sequence[Feed], longest_wait: int | None) -> None:
        self._feeds, self._time = feeds, -FOREVER
        self._longest_wait = longest_wait or max(feed.commit_every for feed in feeds) + 2 * SECOND
        self._batches: deque[_Batch] = deque()
        self._last_ticks = {feed.name: np.full(_BUSY, -FOREVER) for feed in feeds if not feed.on_grid}
        self._next_bars: dict[tuple[str, str], int] = {}  # by feed and symbol

    def expect_bars(self, feed: Feed, symbols: Sequence[str], now: int) -> None:
        """Of a live feed, before any has been seen."""
        self._next_bars |= {(feed.name, symbol): now - now % feed.step + feed.step for symbol in symbols}

    def note(self, rows: pa.Table, committed: int) -> None:
        times, arrivals = integers(rows["replay_at"]), _arrivals(rows)
        self._batches.append(_Batch(committed, int(arrivals.max()), int(times.max())))
        for feed in self._feeds:
            own = pc.equal(rows["feed"], feed.name).to_numpy()
            if feed.on_grid:
                self._note_bars(feed, rows.select(["symbol", "replay_at"]).filter(own))
            else:
                known = np.append(self._last_ticks[feed.name], arrivals[own])
                self._last_ticks[feed.name] = np.sort(known)[-_BUSY:]

    def _note_bars(self, feed: Feed, bars: pa.Table) -> None:
        latest = bars.group_by("symbol").aggregate([("replay_at", "max")])
        closes = integers(latest["replay_at_max"]).tolist()
        for symbol, close in zip(latest["symbol"].to_pylist(), closes, strict=True):
            if close + feed.step > self._time:  # a repair says nothing of the present
                self._next_bars[feed.name, symbol] = close + feed.step

    def at(self, now: int) -> int:
        """All that was committed before `now` has been noted."""
        while self._batches and self._batches[0].committed + self._longest_wait <= now:
            self._wait_no_longer(self._batches.popleft())
        if (arrived := self._arrived_by(FOREVER)) > self._time:
            due = min(self._next_bars.values(), default=FOREVER) - 1
            self._time = max(self._time, min(arrived, due, *(self._reached(f, now) for f in self._feeds)))
        return self._time

    def _arrived_by(self, commit: int) -> int:
        return max((each.arrived for each in self._batches if each.committed <= commit), default=-FOREVER)

    def _reached(self, feed: Feed, now: int) -> int:
        others = self._arrived_by(now - TURN - feed.commit_every * feed.live)
        if feed.on_grid:
            return FOREVER if feed.live else others
        first, *_, last = self._last_ticks[feed.name].tolist()
        if -FOREVER < last < min(first + SECOND, others - _slack(feed)):
            return last
        return max(last, others) if feed.live else others

    def _wait_no_longer(self, batch: _Batch) -> None:
        """Nor for the feeds and bars that it waited for in vain."""
        self._time = max(self._time, batch.newest + 1)  # where a quote may wait for its last trade
        self._next_bars = {key: due for key, due in self._next_bars.items() if due > self._time}
        for feed in self._feeds:
            ticks = self._last_ticks.get(feed.name)
            if ticks is not None and ticks[-1] < batch.arrived - _slack(feed):
                ticks[:-1] = -FOREVER  # it is busy no longer


def _slack(feed: Feed) -> int:
    """A busy feed whose ticks end more than this before the others' is behind. Files are loaded in turn."""
    return 0 if feed.live else SECOND // 2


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
        rows = after_earlier_arrivals(joined(self._tables), self._feeds)
        times = integers(rows["replay_at"])
        if (extra := len(times) - _MOST_HELD) > 0:
            until = max(until, int(np.partition(times, extra)[extra]))
        if not (ready := times <= until).any():
            return None
        self._tables = [] if ready.all() else [rows.filter(~ready)]
        return in_market_order(rows.filter(ready), "replay_at", self._feeds)
