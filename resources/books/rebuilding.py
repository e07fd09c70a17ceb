"""A book's levels after any of its rows. This is the hot loop.

A book is itself kept as rows, those of a snapshot. The work is done on row numbers, so no value is altered.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from resources.books.chain import in_snapshot, message_starts
from resources.calendars.calendar import Ints
from resources.kinds.book import BookSide
from resources.records.decimals import PRECISION, Digits, as_decimals
from resources.records.tables import pc
from resources.records.units import units_of

_NUMBER = Digits(whole=11).type
_LEVELS = pa.schema({"side": pa.string(), "price": _NUMBER, "size": _NUMBER, "snapshot": pa.bool_()})
NO_BOOK = _LEVELS.empty_table()
COLUMNS = ("updated_at", "received_at", "update_id", *_LEVELS.names)  # all that rebuilding reads
_SIDES = pa.array([BookSide.BID.value, BookSide.ASK.value, None])
_USUAL_SPREAD = 32  # the best levels are looked for first among this many times as many prices


class Rebuild:
    """Some whole messages of one symbol, applied to `book`. An `end` is a count of their rows."""

    def __init__(self, book: pa.Table, rows: pa.Table) -> None:
        self._numbers = {name: _joined(name, book[name], rows[name]) for name in ("price", "size")}
        self._first, self._flags = len(book), np.append(in_snapshot(book), flags := in_snapshot(rows))
        self._snapshots = np.flatnonzero([len(book)])
        if len(marked := np.flatnonzero(flags)):
            starts = message_starts(rows[marked[0] : marked[-1] + 1]) + marked[0]
            self._snapshots = np.append(self._snapshots, starts[flags[starts]] + len(book))
        self._live = units_of(self._numbers["size"]) > 0
        sides = np.concatenate([_sides(chunk) for each in (book, rows) for chunk in each["side"].chunks])
        self._slots, self._width = _slots(sides, self._numbers["price"])

    def book(self, end: int | None = None) -> pa.Table:
        """With each side from the best. The edges of what it covers are rows, if need be with no size."""
        end = len(self._slots) if end is None else end + self._first
        if not len(snapshots := self._snapshots[self._snapshots < end]):
            return NO_BOOK
        start, width = int(snapshots[-1]), self._width
        latest = np.full(2 * width + 1, -1)
        latest[self._slots[start:end]] = np.arange(start, end)  # the last of equal slots wins
        covered, shown = np.zeros(2 * width, bool), (latest[:-1] >= 0) & self._live[latest[:-1]]
        for first, edge in zip((0, width), self._edges(len(snapshots)), strict=True):
            if edge >= 0:
                covered[first : edge + 1] = shown[edge] = True
        inside = np.flatnonzero(shown & covered)
        slots = np.concatenate([inside if len(inside) else [2 * width], np.flatnonzero(shown & ~covered)])
        latest[-1] = -1
        numbers = (self.values(name, latest[slots]) for name in ("price", "size"))
        flags = np.arange(len(slots)) < max(len(inside), 1)
        return pa.table([_SIDES.take(slots // width), *numbers, flags], names=_LEVELS.names)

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
        rows = slice(*np.r_[0, self._snapshots, len(self._slots)][count : count + 2])
        own, width = self._slots[rows][self._flags[rows]], self._width
        return [int(own[own // width == side].max(initial=-1)) for side in (0, 1)]

    def values(self, name: str, rows: Ints) -> pa.Array:
        """The prices or sizes of rows that `tops` gave."""
        return self._numbers[name].take(pa.array(rows, mask=rows < 0))


def _joined(name: str, *columns: pa.ChunkedArray) -> pa.Array:
    """In one piece of one `DECIMAL` type, from that or from text."""
    parts = [c if pa.types.is_decimal(c.type) else as_decimals(name, c, Digits(whole=11))[0] for c in columns]
    scale = max(part.type.scale for part in parts)
    whole = max(part.type.precision - part.type.scale for part in parts)
    if parts[-1].type.scale == scale and all(_fits(part, parts[-1].type) for part in parts[:-1]):
        shared = parts[-1].type
    else:
        shared = pa.decimal128(min(whole + scale, PRECISION), scale)
    chunks = [chunk for part in parts for chunk in part.cast(shared).chunks]
    return pa.concat_arrays([pa.nulls(0, shared), *chunks])


def _fits(numbers: pa.ChunkedArray, type: pa.DataType) -> bool:
    return abs(pc.max(pc.abs(numbers)).as_py() or 0) < 10 ** (type.precision - type.scale)


def _sides(words: pa.Array) -> np.ndarray:
    """As places in `_SIDES`."""
    coded = words.dictionary_encode()
    places = np.append(pc.index_in(coded.dictionary, _SIDES).to_numpy(), 2).astype(np.int8)
    return places.take(coded.indices.fill_null(-1).to_numpy())


def _slots(sides: np.ndarray, prices: pa.Array) -> tuple[Ints, int]:
    """Each row's place in a ladder of all the prices: as bids, as asks, and one last for no level."""
    if (units := units_of(prices)).dtype == object:
        distinct, codes = np.unique(units, return_inverse=True)
    else:  # hashing is several times quicker than sorting
        coded = pa.array(np.ascontiguousarray(units)).dictionary_encode()
        distinct, codes = coded.dictionary.to_numpy(), coded.indices.to_numpy()
    width, ranks = max(len(distinct), 1), np.empty(len(distinct), np.int64)
    ranks[distinct.argsort()] = np.arange(len(distinct))
    ladder = np.column_stack([width - 1 - ranks, width + ranks, np.full(len(ranks), 2 * width)])
    slots = ladder.take(3 * codes + sides.astype(codes.dtype))
    if prices.null_count:
        slots[prices.is_null().to_numpy(zero_copy_only=False)] = 2 * width
    return slots, width
