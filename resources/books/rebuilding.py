"""A book's levels after any of its rows. This is the hot loop.

A book is itself kept as rows, those of a snapshot. The work is done on row numbers, so no value is altered.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from resources.books.chain import in_snapshot, message_starts
from resources.calendars.calendar import Ints
from resources.kinds.book import BookSide
from resources.records.decimals import PRECISION, Digits, as_decimals, exact
from resources.records.tables import pc

_NUMBER = Digits(whole=11).type
_LEVELS = pa.schema({"side": pa.string(), "price": _NUMBER, "size": _NUMBER, "snapshot": pa.bool_()})
NO_BOOK = _LEVELS.empty_table()
COLUMNS = ("updated_at", "received_at", "update_id", *_LEVELS.names)  # all that rebuilding reads
_USUAL_SPREAD = 32  # the best levels are looked for first among this many times as many prices


class Rebuild:
    """Some whole messages of one symbol, applied to `book`. An `end` is a count of their rows."""

    def __init__(self, book: pa.Table, rows: pa.Table) -> None:
        numbers = {name: _joined(name, book[name], rows[name]) for name in ("price", "size")}
        others = {
            name: pa.chunked_array(book[name].chunks + rows[name].chunks) for name in ("side", "snapshot")
        }
        self.rows, self._first = pa.table(numbers | others).select(_LEVELS.names), len(book)
        self._snapshots = np.flatnonzero([len(book)])
        if (flags := in_snapshot(rows)).any():
            starts = message_starts(rows)
            self._snapshots = np.append(self._snapshots, starts[flags[starts]] + len(book))
        self._live = exact("size", numbers["size"]).units.filled(0) > 0
        self._slots, self._width = _slots(others["side"], numbers["price"])

    def book(self, end: int | None = None) -> pa.Table:
        """With each side from the best. The edges of what it covers are rows, if need be with no size."""
        end = len(self.rows) if end is None else end + self._first
        if not len(snapshots := self._snapshots[self._snapshots < end]):
            return NO_BOOK
        start, width = int(snapshots[-1]), self._width
        latest = np.full(2 * width + 1, -1)
        latest[self._slots[start:end]] = np.arange(start, end)  # the last of equal slots wins
        covered, shown = np.zeros(2 * width, bool), (latest[:-1] >= 0) & self._live[latest[:-1]]
        for first, edge in zip((0, width), self._edges(len(snapshots)), strict=True):
            if edge >= 0:
                covered[first : edge + 1] = shown[edge] = True
        inside, beyond = latest[:-1][shown & covered], latest[:-1][shown & ~covered]
        head = pa.array(inside) if len(inside) else pa.nulls(1, pa.int64())
        levels = self.rows.drop_columns("snapshot").take(pa.concat_arrays([head, pa.array(beyond)]))
        return levels.append_column("snapshot", pa.array(np.arange(len(levels)) < len(head)))

    def tops(self, ends: Ints, depth: int) -> Ints:
        """By each of these rising ends, side and depth: the row that gives the level, or -1."""
        slots, live, width = self._slots, self._live, self._width
        numbers = np.arange(len(slots))
        present, latest = np.zeros(2 * width + 1, bool), np.zeros(2 * width + 1, np.int64)
        sides = [(present[at : at + width], latest[at : at + width]) for at in (0, width)]
        tops, spread = np.full((len(ends), 2, depth), -1), _USUAL_SPREAD * depth
        edges = np.append(0, ends + self._first)
        cleared = np.append(-1, self._snapshots)[self._snapshots.searchsorted(edges[1:])].tolist()
        for top, (start, end), snapshot in zip(tops, pairwise(edges.tolist()), cleared, strict=True):
            if snapshot >= start:
                present[:], start = False, snapshot
            changed = slots[start:end]
            present[changed], latest[changed] = live[start:end], numbers[start:end]
            for side, (has, rows) in enumerate(sides):
                best = has.argmax()
                found = has[best : best + spread].nonzero()[0]
                if len(found) < depth:
                    found = has[best:].nonzero()[0]
                found = rows[best:][found[:depth]]
                top[side, : len(found)] = found
        return tops

    def known_depths(self, ends: Ints, tops: Ints) -> Ints:
        """How many of the levels that `tops` gave are whole on both sides; -1 before the first snapshot."""
        counts = self._snapshots.searchsorted(ends + self._first)
        used, places = np.unique(counts, return_inverse=True)
        edges = np.array([self._edges(count) for count in used.tolist()]).reshape(-1, 2)[places]
        inside = ((tops >= 0) & (np.append(self._slots, 0)[tops] <= edges[:, :, None])).sum(axis=2)
        limited = np.where(edges >= 0, inside, (tops >= 0).sum(axis=2).max(axis=1)[:, None])
        return np.where(counts > 0, limited.min(axis=1), -1)

    def _edges(self, count: int) -> list[int]:
        """Of the last of so many snapshots: the farthest slot that it has on each side, or -1."""
        rows = slice(*np.r_[0, self._snapshots, len(self.rows)][count : count + 2])
        own, width = self._slots[rows][self._flags[rows]], self._width
        return [int(own[own // width == side].max(initial=-1)) for side in (0, 1)]

    def values(self, name: str, rows: Ints) -> pa.Array:
        """The prices or sizes of rows that `tops` gave."""
        return self.rows[name].chunk(0).take(pa.array(rows, mask=rows < 0))

    @cached_property
    def _flags(self) -> np.ndarray:
        return in_snapshot(self.rows)


def _joined(name: str, *columns: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one piece of one `DECIMAL` type, from that or from text."""
    parts = [c if pa.types.is_decimal(c.type) else as_decimals(name, c, Digits(whole=11))[0] for c in columns]
    scale = max(part.type.scale for part in parts)
    whole = max(part.type.precision - part.type.scale for part in parts)
    if parts[-1].type.scale == scale and all(_fits(part, parts[-1].type) for part in parts[:-1]):
        shared = parts[-1].type
    else:
        shared = pa.decimal128(min(whole + scale, PRECISION), scale)
    chunks = [chunk for part in parts for chunk in part.cast(shared).chunks]
    return pa.chunked_array([pa.concat_arrays([pa.nulls(0, shared), *chunks])])


def _fits(numbers: pa.ChunkedArray, type: pa.DataType) -> bool:
    return abs(pc.max(pc.abs(numbers)).as_py() or 0) < 10 ** (type.precision - type.scale)


def _slots(sides: pa.ChunkedArray, prices: pa.ChunkedArray) -> tuple[Ints, int]:
    """Each row's place in a ladder of all the prices: as bids, as asks, and one last for no level."""
    units = exact("price", prices).units.data
    if units.dtype == object:
        distinct, ranks = np.unique(units, return_inverse=True)
    else:  # hashing is several times quicker than sorting
        coded = pa.array(units).dictionary_encode()
        distinct = coded.dictionary.to_numpy()
        ranks = distinct.argsort().argsort()[coded.indices.to_numpy()]
    width = max(len(distinct), 1)
    slots = (
        np.where(pc.equal(sides, BookSide.BID.value).fill_null(False).to_numpy(), -1 - ranks, ranks) + width
    )
    if sides.null_count or prices.null_count:
        slots[pc.or_(sides.is_null(), prices.is_null()).to_numpy()] = 2 * width
    return slots, width
