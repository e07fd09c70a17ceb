"""What is particular to books: rows are gathered into messages, which a block's end must not cut."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from resources.books.chain import RECONNECTING, filled, in_snapshot
from resources.calendars.calendar import Ints
from resources.core.times import FOREVER, MINUTE, SECOND, format_time
from resources.kinds.book import NOTHING
from resources.readers.errors import Advice, ParseError
from resources.readers.formats.cells import map_distinct, matches, refuse_any
from resources.readers.matching.data_rows import DataRows
from resources.readers.parsing.orders import Orders, event_ends
from resources.readers.parsing.records import RecordParser
from resources.records.columns import TIME
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers

_NO_FRACTION = r"\.0*$"  # as a float column leaves a whole number
_WORDS = {"bid": "bid b buy", "ask": "ask a sell offer", None: "n "}
_SIDES = {word: side for side, words in _WORDS.items() for word in words.split(" ")}


@dataclass
class _Symbol:
    """How far one symbol's rows have come."""

    unfinished: pa.Table | None = None  # the rows of a message that may go on
    time: int = -FOREVER
    received: int = -FOREVER
    in_snapshot: bool = False  # its last row was
    publisher: str | None = None
    orders: Orders = field(default_factory=Orders)


class BookParser(RecordParser):
    guides = ("action", "order_id", "flags", "publisher_id")

    def __init__(self, rows: DataRows) -> None:
        super().__init__(rows)
        self.values.counts.add("flags")
        self._symbols: dict[str | None, _Symbol] = defaultdict(_Symbol)
        self._by_order = "snapshot" not in self.match.fields

    def tables(self) -> Iterator[pa.Table]:
        if not self._by_order and "previous_id" in self.match.fields:  # as our own export has them
            yield from super().tables()
            return
        for table in super().tables():
            if parts := list(filter(None, starmap(self._messages, _by_symbol(table)))):
                yield pa.concat_tables(parts)
        # A message by order says where it ends, so what is left of one is cut off.
        for symbol, state in self._symbols.items():
            if state.unfinished and not self._by_order:
                yield from filter(None, [self._messages(symbol, state.unfinished[:0], last=True)])

    def _values(self, block: pa.Table, fields: Mapping[str, int]) -> dict[str, Any]:
        values = self.values.read(block, fields, side=_sides, action=_actions, order_id=_order_ids)
        if self._by_order:
            values["size"] = pc.replace_substring_regex(values["size"], _NO_FRACTION, "")
            return {"flags": pa.nulls(len(block), pa.int64())} | values
        return values

    def _messages(self, symbol: str | None, rows: pa.Table, *, last: bool = False) -> pa.Table | None:
        state = self._symbols[symbol]
        rows = pa.concat_tables([state.unfinished, rows]) if state.unfinished else rows
        _check_publisher(state, symbol, rows)
        if state.time == -FOREVER and not self._by_order:
            rows, may_come = self._from_first_snapshot(rows)
            if may_come and not last:
                state.unfinished = rows
                return None
        ends = event_ends(rows) if self._by_order else _message_ends(rows, last=last)
        count = int(np.flatnonzero(ends).max(initial=-1)) + 1
        rows, state.unfinished, ends = rows[:count], rows[count:], ends[:count]
        numbers, lasts = np.cumsum(ends) - ends, np.flatnonzero(ends)
        received = integers(rows["updated_at"])[lasts]
        sent = filled(rows["sent_at"]) if "sent_at" in rows.column_names else np.zeros(count, np.int64)
        sent = np.maximum.reduceat(sent, np.flatnonzero(np.roll(ends, 1)))
        if self._by_order:
            levels, owners = state.orders.levels(rows, numbers)
        else:
            levels, owners = _as_levels(state, rows, received, lasts), numbers
        if state.time == -FOREVER and len(levels):  # it does not go on from another file
            previous = pc.if_else(owners == owners[0], NOTHING, levels["previous_id"])
            levels = levels if in_snapshot(levels)[0] else with_columns(levels, {"previous_id": previous})
        columns = {
            "updated_at": pa.array(_times(state, received[owners], sent[owners]), TIME),
            **dict(zip(levels.column_names, levels.columns, strict=True)),
            "sent_at": pa.array(sent[owners], TIME, mask=sent[owners] <= 0),
            "received_at": pa.array(received[owners], TIME),
        }
        kept = {"update_id", "symbol"}.intersection(rows.column_names)
        return pa.table(columns | {name: rows[name].take(lasts[owners]) for name in sorted(kept)})

    def _from_first_snapshot(self, rows: pa.Table) -> tuple[pa.Table, bool]:
        """A day's file may begin with the old connection's last rows. Gives too whether more may follow."""
        times = integers(rows["updated_at"])
        early = np.logical_and.accumulate(abs(times - times[0]) <= RECONNECTING)
        if not (snapshots := in_snapshot(rows) & early).any():
            return rows, bool(early.all())
        if first := int(snapshots.argmax()):
            self.facts.skipped.add("levels just before the first snapshot", first)
        return rows[first:], False


def _by_symbol(table: pa.Table) -> Iterator[tuple[str | None, pa.Table]]:
    if "symbol" not in table.column_names:
        return iter([(None, table)] if len(table) else [])
    symbols = pc.unique(table["symbol"]).to_pylist()
    return ((s, table.filter(pc.equal(table["symbol"], s)) if symbols[1:] else table) for s in symbols)


def _message_ends(rows: pa.Table, *, last: bool) -> np.ndarray:
    """Rows that arrived together are one message, unless a snapshot begins among them."""
    flags = in_snapshot(rows)
    return np.append((np.diff(integers(rows["updated_at"])) != 0) | flags[1:] & ~flags[:-1], last)


def _as_levels(state: _Symbol, rows: pa.Table, received: Ints, lasts: Ints) -> pa.Table:
    """A snapshot may come in several messages, and only its first replaces the book."""
    flags = in_snapshot(rows)
    soon = received - SECOND < np.append(state.received, received[:-1])
    goes_on = soon & np.append(state.in_snapshot, flags[lasts[:-1]])
    state.in_snapshot = bool(flags[-1]) if len(flags) else state.in_snapshot
    flags = flags & ~np.repeat(goes_on, np.diff(lasts, prepend=-1))
    levels = rows.select(["side", "price", "size"]).append_column("snapshot", pa.array(flags))
    return levels.append_column("previous_id", pa.nulls(len(rows), pa.int64()))


def _times(state: _Symbol, received: Ints, sent: Ints) -> Ints:
    """The later of the two, and never before the last. A clock may be set back, but not far."""
    arrivals = np.append(state.received, received)
    if len(back := np.flatnonzero(received + MINUTE < arrivals[:-1])):
        at = back[0]
        raise ParseError(
            f"its rows go back from {format_time(int(arrivals[at]))} to {format_time(int(received[at]))}, "
            "and a book's must stand in the order in which they arrived. Get the file again, unsorted."
        )
    times = np.maximum.accumulate(np.append(state.time, np.maximum(received, sent)))
    state.time, state.received = int(times[-1]), int(arrivals[-1])
    return times[1:]


def _check_publisher(state: _Symbol, symbol: str | None, rows: pa.Table) -> None:
    if "publisher_id" not in rows.column_names:
        return
    for publisher in pc.unique(rows["publisher_id"]).to_pylist():
        if (first := state.publisher or publisher) != publisher:
            problem = f"it has the books of publishers {first} and {publisher} for {symbol}. Choose one, like"
            raise ParseError(Advice(problem, "where", f'{{ publisher_id = "{first}" }}'))
        state.publisher = publisher


def _sides(column: Any) -> Any:
    sides = map_distinct(column, lambda word: _SIDES.get(word.casefold(), "?"), pa.string())
    refuse_any(pc.equal(sides, "?"), "is not bid or ask. Mend the line.")
    return sides


def _actions(column: Any) -> Any:
    refuse_any(
        ~matches(column, "(?i)^[ACMRTFN]$"), "is not an action of MBO: A, C, M, R, T, F or N. Mend the line."
    )
    return pc.utf8_upper(column)


def _order_ids(column: Any) -> Any:
    column = pc.replace_substring_regex(column, _NO_FRACTION, "")
    refuse_any(
        ~matches(column, r"^(1?\d{1,19})$"), "is not an order's id, which is a whole number. Mend the line."
    )
    return column
