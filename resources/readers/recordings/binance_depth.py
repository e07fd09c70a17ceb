"""Binance's depth messages and REST snapshots, as rows that can be applied in the order in which they stand.

Keep one `DepthReader` for a file or a connection, and give it consecutive batches of messages.

A snapshot comes by another road than the deltas, so it is older or newer than they are. An older one is
brought up to date from the last deltas. A newer one waits for them, unless the chain is broken: then it
stands at once, and the deltas that it holds already are passed over. So a batch's rows may begin with a
snapshot that arrived in the one before. Rows that break the chain are kept; the commit finds the gap.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.books.chain import NO_ID, filled, follows, in_snapshot
from resources.core.times import SECOND
from resources.kinds import Kind
from resources.kinds.book import NOTHING, BookSide
from resources.readers.formats.cells import matches
from resources.readers.recordings.messages import Channel, Parsed, epoch_ns, parse
from resources.readers.recordings.stamps import Stamps
from resources.records.columns import TIME
from resources.records.order import with_columns
from resources.records.tables import pc

_ANY_EVENT = r'"(e|u|stream)"\s*:'
_UNNAMED = "?"  # a REST reply does not name its symbol
_OLDEST_SNAPSHOT = 30 * SECOND  # how long deltas are kept, to bring a snapshot up to date
_LONGEST_WAIT = 5 * SECOND  # of a snapshot, for the deltas that it holds already
_UNDER_WAY = 100  # deltas with no snapshot, after which a file is taken to go on from the one before it
_WHOLE, _LEVELS = pa.int64(), pa.list_(pa.list_(pa.string()))
_TIMES = {"E": _WHOLE, "T": _WHOLE}
_OPTIONAL = ("side", "price", "size", "previous_id", "sent_at")


def _levels(fields: pa.Table, bids: str, asks: str, **of_message: Any) -> dict[str, Any]:
    """A row for each level, or one with no side. A message with a level that is no pair loses its id."""
    # Streams such as depth20 look the same, but hold only the top of the book.
    fields = with_columns(fields, of_message)
    fields = fields.filter(matches(fields["stream"].fill_null("@depth"), r"@depth(Snapshot|@\w+)?$"))
    sides = [fields[name].combine_chunks() for name in (bids, asks)]
    owners = [pc.list_parent_indices(side).to_numpy() for side in sides]
    owners.append(np.setdiff1d(np.arange(len(fields)), np.concatenate(owners)))
    words = np.repeat(np.arange(3), list(map(len, owners)))
    order = np.argsort(np.concatenate(owners), kind="stable")
    pairs = pa.concat_arrays(
        [*(side.flatten() for side in sides), pa.nulls(len(owners[2]), _LEVELS.value_type)]
    )
    numbers = pc.list_slice(pairs.take(order), 0, 2, return_fixed_size_list=True)
    price, size = (pc.list_element(numbers, at) for at in (0, 1))
    absent = (sides[0].is_null().to_numpy(False) | sides[1].is_null().to_numpy(False)).astype(bool)
    owner = np.concatenate(owners)[order]
    faulty = absent[owner] | (words[order] < 2) & pc.or_(price.is_null(), size.is_null()).to_numpy(False)
    rows = fields.drop_columns([bids, asks]).take(owner)
    return {
        **{name: rows[name] for name in (*of_message, "position")},
        "update_id": pc.if_else(faulty, None, rows["update_id"]),
        "channel": pa.repeat("depth", len(rows)),
        "updated_at": rows["received_ns"],
        "received_at": rows["received_ns"],
        "sent_at": epoch_ns(pc.coalesce(rows["T"], rows["E"])),
        "side": pa.array([BookSide.BID.value, BookSide.ASK.value, None]).take(words[order]),
        "price": price,
        "size": size,
    }


def _deltas(fields: pa.Table) -> dict[str, Any]:
    """Spot numbers every change, and USD-M names the message before."""
    previous = pc.coalesce(fields["pu"], pc.subtract(fields["U"], 1))
    own = {"update_id": pc.if_else(previous.is_valid(), fields["u"], None), "previous_id": previous}
    return _levels(fields, "b", "a", symbol=fields["s"], snapshot=pa.repeat(False, len(fields)), **own)


def _snapshots(fields: pa.Table) -> dict[str, Any]:
    named = pc.utf8_upper(pc.replace_substring_regex(fields["stream"], "@.*", ""))
    own = {"update_id": fields["lastUpdateId"], "snapshot": pa.repeat(True, len(fields))}
    return _levels(fields, "bids", "asks", symbol=named.fill_null(_UNNAMED), **own)


_DELTA = {"s": pa.string(), "U": _WHOLE, "u": _WHOLE, "pu": _WHOLE, "b": _LEVELS, "a": _LEVELS} | _TIMES
_SNAPSHOT = {"lastUpdateId": _WHOLE, "bids": _LEVELS, "asks": _LEVELS} | _TIMES
CHANNELS = (
    Channel(r'"lastUpdateId"|@depthSnapshot"', _SNAPSHOT, _snapshots, _OPTIONAL),
    Channel(r'"e"\s*:\s*"depthUpdate"|"stream"\s*:\s*"[^"@]*@depth["@]', _DELTA, _deltas, _OPTIONAL),
)


class _Message(NamedTuple):
    symbol: str
    rows: tuple[range, ...]  # counted from the reader's first
    snapshot: bool
    update_id: int
    previous_id: int
    sent: int
    received: int


@dataclass
class _Chain:
    """One symbol's messages so far."""

    last_id: int = NO_ID
    time: int = 0
    whole: bool | None = None  # None: no snapshot has come, and no message is lost
    ahead: bool = False  # the last snapshot holds deltas that may be still to come
    deltas: int = 0
    recent: deque[_Message] = field(default_factory=deque)  # they follow one another
    waiting: _Message | None = None

    @property
    def is_whole(self) -> bool:
        return self.deltas > _UNDER_WAY if self.whole is None else self.whole

    def delta(self, delta: _Message) -> Iterator[_Message]:
        if self.waiting and delta.previous_id > self.last_id:
            yield from self.give_up_waiting(self.waiting)
        if delta.update_id <= self.last_id and self._has_had(delta):
            return
        if self.last_id != NO_ID and not follows(self.last_id, delta.previous_id, delta.update_id):
            self.whole = False
            self.recent.clear()
        self.last_id, self.ahead, self.deltas = delta.update_id, False, self.deltas + 1
        self.recent.append(delta)
        self.forget(delta.received)
        yield delta
        if self.waiting:
            yield from self.snapshot(self.waiting)

    def snapshot(self, snapshot: _Message) -> Iterator[_Message]:
        was_whole, own_id = self.is_whole, snapshot.update_id
        self.waiting = snapshot if was_whole and own_id > self.last_id else None
        newer = [delta for delta in self.recent if delta.update_id > own_id]
        too_old = own_id < (newer[0].previous_id if newer else self.last_id)
        if self.waiting or too_old:
            return
        if own_id > self.last_id:
            self.last_id, self.ahead = own_id, True
            self.recent.clear()
        self.whole = True
        if was_whole:  # the newer deltas were given already, so they become a part of it
            rows = (each for message in (snapshot, *newer) for each in message.rows)
            yield snapshot._replace(rows=tuple(rows), update_id=self.last_id)
        else:
            yield from (snapshot, *newer)

    def give_up_waiting(self, snapshot: _Message) -> Iterator[_Message]:
        """The deltas that it holds already are lost."""
        self.whole = False
        return self.snapshot(snapshot._replace(previous_id=NOTHING))

    def forget(self, now: int) -> None:
        while self.recent and self.recent[0].received < now - _OLDEST_SNAPSHOT:
            self.recent.popleft()

    def _has_had(self, delta: _Message) -> bool:
        return self.ahead or any(each.update_id == delta.update_id for each in self.recent)


class DepthReader:
    def __init__(self) -> None:
        self._chains: dict[str, _Chain] = defaultdict(_Chain)
        self._stamps = Stamps()
        self._kept: list[pa.Table] = []  # the levels that a chain may give again
        self._first = 0  # the number of the first of those

    def records(self, messages: pa.Table) -> Parsed:
        parsed = parse(Kind.BOOK, CHANNELS, _ANY_EVENT, messages)
        if not len(new := parsed.records):
            return parsed
        own = new.select(["symbol", "side", "price", "size", "snapshot"])
        levels = pa.concat_tables([*self._kept, own]).combine_chunks()
        arrived = _messages(new, parsed.positions, self._first + len(levels) - len(new))
        sent, received = np.array([(each.sent, each.received) for each in arrived]).T
        too_early = self._stamps.are_too_early(np.where(sent == NO_ID, received, sent), received)
        for at in np.flatnonzero(too_early):
            arrived[at] = arrived[at]._replace(sent=NO_ID)
        given, times, causes = [], [], []
        for at, position in enumerate(np.unique(parsed.positions).tolist()):
            for message in (*self._take(arrived, at, levels), *self._overdue(arrived, at)):
                chain = self._chains[message.symbol]
                chain.time = max(chain.time, message.sent, message.received)
                given.append(message)
                times.append(chain.time)
                causes.append(position)
        counts = [sum(map(len, message.rows)) for message in given]
        rows = self._rows(levels, given, times, counts).select(new.column_names)
        self._keep(levels, arrived[-1].received)
        channels = pa.chunked_array([pa.repeat("depth", len(rows))])
        return Parsed(rows, parsed.unreadable, np.repeat(np.array(causes, np.int64), counts), channels)

    def _overdue(self, arrived: list[_Message], at: int) -> Iterator[_Message]:
        """After a batch: the snapshots whose deltas never came, as when a quiet symbol's are lost."""
        if at == len(arrived) - 1:
            for chain in self._chains.values():
                if chain.waiting and chain.waiting.received < arrived[at].received - _LONGEST_WAIT:
                    yield from chain.give_up_waiting(chain.waiting)

    def _take(self, arrived: list[_Message], at: int, levels: pa.Table) -> Iterator[_Message]:
        message = arrived[at]
        if not message.snapshot:
            yield from self._chains[message.symbol].delta(message)
            return
        symbol = self._owner(message, levels) if message.symbol == _UNNAMED else message.symbol
        chain = self._chains.get(symbol)
        if not chain or chain.last_id == NO_ID:
            # At the top of a file, the deltas that would bring it up to date may be in the one before.
            first = next((each for each in arrived[at:] if each.symbol == symbol and not each.snapshot), None)
            if symbol == _UNNAMED or (first and first.previous_id > message.update_id):
                return
        yield from self._chains[symbol].snapshot(message._replace(symbol=symbol))

    def _owner(self, snapshot: _Message, levels: pa.Table) -> str:
        """The symbol whose deltas have the most of its prices. USD-M's ids would not tell."""
        [own] = snapshot.rows
        deltas = levels.filter(~in_snapshot(levels))
        symbols = {*self._chains, *pc.unique(deltas["symbol"]).to_pylist()}
        if len(symbols) == 1:
            return symbols.pop()
        prices = levels["price"].slice(own.start - self._first, len(own)).combine_chunks()
        shared = deltas.filter(pc.is_in(deltas["price"], prices)).group_by(["symbol", "price"]).aggregate([])
        counts = pc.value_counts(shared["symbol"]).to_pylist()
        return max(counts, key=lambda each: each["counts"])["values"] if counts else _UNNAMED

    def _rows(self, levels: pa.Table, given: list[_Message], times: list[int], counts: list[int]) -> pa.Table:
        places = [np.arange(each.start, each.stop) for message in given for each in message.rows]
        owner = np.repeat(np.arange(len(given)), counts)

        def column(values: list[int], type: pa.DataType) -> pa.Array:
            numbers = np.array(values, np.int64)[owner]
            return pa.array(numbers, type, mask=numbers == NO_ID)

        columns = {
            "symbol": pa.array([each.symbol for each in given], pa.string()).take(owner),
            "updated_at": column(times, TIME),
            "update_id": column([each.update_id for each in given], _WHOLE),
            "previous_id": column([each.previous_id for each in given], _WHOLE),
            "sent_at": column([each.sent for each in given], TIME),
            "received_at": column([each.received for each in given], TIME),
        }
        return with_columns(levels.take(np.concatenate([owner[:0], *places]) - self._first), columns)

    def _keep(self, levels: pa.Table, now: int) -> None:
        first = self._first + len(levels)
        for chain in self._chains.values():
            chain.forget(now)
            for message in filter(None, [chain.waiting, next(iter(chain.recent), None)]):
                first = min(first, message.rows[0].start)
        self._kept, self._first = [levels.slice(first - self._first)], first


def _messages(rows: pa.Table, positions: np.ndarray, first: int) -> list[_Message]:
    starts = np.flatnonzero(np.diff(positions, prepend=-1))
    heads, edges = rows.take(starts), (np.append(starts, len(rows)) + first).tolist()
    numbers = (
        filled(heads[name]).tolist() for name in ("update_id", "previous_id", "sent_at", "received_at")
    )
    places = ((range(start, end),) for start, end in pairwise(edges))
    return list(map(_Message, heads["symbol"].to_pylist(), places, heads["snapshot"].to_pylist(), *numbers))
