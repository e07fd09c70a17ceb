"""A book that a program keeps up to date, one message at a time, and those messages from rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from resources.books.chain import in_snapshot
from resources.calendars.calendar import Ints
from resources.core.errors import UsageError
from resources.core.times import optional_time_property
from resources.kinds.book import BookSide, BookUpdate, Level
from resources.records.tables import pc


class _Side:
    """Its levels from the best, beside keys that rise."""

    def __init__(self, *, bids: bool, edge: Decimal | None = None) -> None:
        self._key = Decimal.copy_negate if bids else Decimal
        self._keys: list[Decimal] = []
        self.levels: list[Level] = []
        self.edge = edge

    def change(self, changes: Sequence[Level]) -> None:
        keys, levels = self._keys, self.levels
        for level in changes:
            at = bisect_left(keys, key := self._key(level[0]))
            end = at + (at < len(keys) and keys[at] == key)
            keys[at:end], levels[at:end] = ([key], [level]) if level[1] > 0 else ([], [])

    @property
    def covered(self) -> int:
        return len(self._keys) if self.edge is None else bisect_right(self._keys, self._key(self.edge))


class Book:
    """One symbol's price levels. Each is an exact `(price, size)`, and the best comes first."""

    def __init__(self) -> None:
        self._bids, self._asks = _Side(bids=True), _Side(bids=False)
        self._source: tuple[str, str] | None = None
        self.update_id: int | None = None
        self.updated_ns: int | None = None  # of the last message

    updated_at = optional_time_property("updated_ns")

    def __repr__(self) -> str:
        bid, ask = ("{} x {}".format(*side[0]) if side else "none" for side in (self.bids, self.asks))
        return f"Book(bid={bid}, ask={ask}, known_depth={self.known_depth})"

    def apply(self, event: object) -> None:
        """It passes over events of other kinds, so it can be given all of a plan's.

        Of those that `follow` wraps in `Late`, it takes a message that is late only for other feeds.
        """
        late = getattr(event, "event", None)
        if isinstance(late, BookUpdate) and late.updated_ns >= (self.updated_ns or 0):
            event = late
        if not isinstance(event, BookUpdate):
            return
        if self._source not in (None, source := (event.feed, event.symbol)):
            raise UsageError(
                f"This Book is not that of {event.symbol} in {event.feed}. Keep one for each feed and symbol."
            )
        if event.snapshot:
            self._bids = _Side(bids=True, edge=event.lowest_bid)
            self._asks = _Side(bids=False, edge=event.highest_ask)
        elif self._source is None:
            raise UsageError("A Book must begin with a snapshot. Give it the events from the first on.")
        self._bids.change(event.bids)
        self._asks.change(event.asks)
        self._source, self.update_id, self.updated_ns = source, event.update_id, event.updated_ns

    @property
    def bids(self) -> list[Level]:
        return self._bids.levels.copy()

    @property
    def asks(self) -> list[Level]:
        return self._asks.levels.copy()

    @property
    def known_depth(self) -> int:
        """Down to this many levels, neither side can lack one. Deeper ones are those that have changed."""
        sides = self._bids, self._asks
        limited = [side.covered for side in sides if side.edge is not None]
        return min(limited, default=max(side.covered for side in sides))


def contents(rows: pa.Table, starts: Ints, prices: np.ndarray, sizes: np.ndarray) -> Iterator[dict[str, Any]]:
    """The fields of each message that are made of its levels. `prices` and `sizes` hold Decimals."""
    flags, edges, sides = in_snapshot(rows), np.append(starts, len(rows)), []
    for side in BookSide:
        own = np.flatnonzero(pc.equal(rows["side"].cast(pa.string()), side.value).fill_null(False).to_numpy())
        levels = tuple(zip(prices[own].tolist(), sizes[own].tolist(), strict=True))
        sides.append([(levels[a:b], own[a:b]) for a, b in pairwise(own.searchsorted(edges).tolist())])
    for is_snapshot, (bids, bid_rows), (asks, ask_rows) in zip(flags[starts].tolist(), *sides, strict=True):
        if not is_snapshot:
            yield {"bids": bids, "asks": asks, "snapshot": False}
            continue
        yield {
            "bids": _standing(bids, bids=True),
            "asks": _standing(asks, bids=False),
            "snapshot": True,
            "lowest_bid": min(prices[bid_rows[flags[bid_rows]]], default=None),
            "highest_ask": max(prices[ask_rows[flags[ask_rows]]], default=None),
        }


def _standing(changes: Sequence[Level], *, bids: bool) -> tuple[Level, ...]:
    """Each price once, from the best."""
    return tuple(sorted((level for level in dict(changes).items() if level[1] > 0), reverse=bids))
