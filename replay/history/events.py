"""The immutable records that pages hold and sessions deliver, built in bulk from Arrow tables.

Each time is kept as integer nanoseconds (`executed_ns`) and given on request as an aware pandas
Timestamp (`executed_at`), which is a datetime that keeps them.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from itertools import repeat
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from resources.books.book import contents
from resources.books.chain import message_starts
from resources.core.times import time_property
from resources.kinds import Kind
from resources.kinds.actions import Delisting, Dividend, Spinoff, Split
from resources.kinds.base import in_nanoseconds
from resources.kinds.book import BookUpdate
from resources.kinds.candles import Candle
from resources.kinds.funding import Funding
from resources.kinds.open_interest import OpenInterest
from resources.kinds.quotes import Quote
from resources.kinds.trades import Trade
from resources.records.columns import CHOICES, DECIMALS, LABELS, TIME
from resources.records.decimals import distinct_texts
from resources.records.tables import pc
from resources.records.trading_days import integers

RETRACTION, LISTED, DELISTED, ROLL = "retraction", "listed", "delisted", "roll"


class Retraction(NamedTuple):
    """In an `observed` plan: an earlier event was taken back, and no other has its place."""

    feed: str
    symbol: str
    replaces: int  # the `replay_sequence` of that event
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    instrument: str = ""

    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["retraction"]:
        return RETRACTION


class _Listing(NamedTuple):
    feed: str
    symbol: str
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    instrument: str = ""

    replay_at = time_property("replay_ns")


class Listed(_Listing):
    """The instrument begins to trade. Its first record follows."""

    __slots__ = ()
    kind = LISTED


class Delisted(_Listing):
    """The market has gone on without the instrument, whose last record has come."""

    __slots__ = ()
    kind = DELISTED


class Roll(NamedTuple):
    """The series `symbol` goes to another contract. Both have just closed, on the old one's last day."""

    feed: str
    symbol: str
    old: str
    new: str
    old_close: Decimal | None
    new_close: Decimal | None
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    instrument: str = ""

    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["roll"]:
        return ROLL

    @property
    def gap(self) -> Decimal | None:
        return None if self.old_close is None or self.new_close is None else self.new_close - self.old_close


_Notice: TypeAlias = Retraction | Listed | Delisted | Roll
_Action: TypeAlias = Split | Dividend | Spinoff | Delisting
Event: TypeAlias = Trade | Quote | Candle | _Action | Funding | OpenInterest | BookUpdate | _Notice
# The events that are no stored records, by their `kind`.
NOTICES: dict[str, Any] = {RETRACTION: Retraction, LISTED: Listed, DELISTED: Delisted, ROLL: Roll}

_SPECS = {kind.spec.singular: kind.spec for kind in Kind}
_BOOK = Kind.BOOK.spec.singular
_BUILDERS = dict.fromkeys(DECIMALS, Decimal) | {name: words.get for name, words in CHOICES.items()}


def events_of(table: pa.Table) -> Iterator[Event]:
    """The rows, in order, zipped from columns as they are asked for. No Python code runs for each."""
    if "snapshot" in table.column_names and (of_books := pc.equal(table["kind"], _BOOK).to_numpy()).any():
        return _with_books(table, of_books)
    kinds = _encoded(table["kind"])
    if len(kinds.dictionary) == 1:
        return _of_one_kind(kinds.dictionary[0].as_py(), table)
    streams = [
        _of_one_kind(kind, table, pc.equal(kinds.indices, code))
        for code, kind in enumerate(kinds.dictionary.to_pylist())
    ]
    return map(next, map(streams.__getitem__, kinds.indices.to_numpy().tolist()))


def _with_books(table: pa.Table, of_books: np.ndarray) -> Iterator[Event]:
    """A message's rows make one event, which has the `replay_sequence` of the last."""
    rows, others = table.filter(of_books), table.filter(~of_books)
    starts = message_starts(rows, *(integers(_encoded(rows[name]).indices) for name in ("feed", "symbol")))
    lasts = np.append(starts[1:], len(rows)) - 1
    levels = contents(rows, starts, *(python_values(name, rows[name]) for name in ("price", "size")))
    heads = _of_one_kind(_BOOK, rows.take(lasts))
    streams = [
        events_of(others) if others else iter(()),
        (head._replace(**its) for head, its in zip(heads, levels, strict=True)),
    ]
    is_event = ~of_books
    is_event[np.flatnonzero(of_books)[lasts]] = True
    return map(next, map(streams.__getitem__, of_books[is_event].tolist()))


def with_sources(table: pa.Table, feeds: Mapping[str, tuple[str, str | None]]) -> pa.Table:
    """With the `venue` of each row's feed and, where a feed has one, its `timeframe`."""
    places = pc.index_in(table["feed"].cast(pa.string()), pa.array(list(feeds)))
    for name, values in zip(("venue", "timeframe"), zip(*feeds.values(), strict=True), strict=True):
        if any(values):
            table = table.append_column(name, pa.array(values, pa.string()).take(places))
    return table


def python_values(name: str, column: pa.ChunkedArray) -> np.ndarray:
    """An array of objects, in which each distinct value was built once."""
    return _built(name, _encoded(column))


def _built(name: str, encoded: pa.DictionaryArray) -> np.ndarray:
    distinct = encoded.dictionary.to_pylist()
    built = np.full(len(distinct) + 1, None, object)
    built[:-1] = np.fromiter(map(_BUILDERS[name], distinct) if name in _BUILDERS else distinct, object)
    places = encoded.indices.fill_null(len(distinct)) if encoded.null_count else encoded.indices
    return built.take(places.to_numpy())


def _of_one_kind(kind: str, table: pa.Table, mask: Any = None) -> Iterator[Any]:
    spec = _SPECS.get(kind)
    record = spec.event if spec else NOTICES[kind]
    times = {in_nanoseconds(field.name): field.name for field in table.schema if field.type == TIME}
    names = [times.get(field, field) for field in record._fields]
    filled = {name for name in table.column_names if table[name].null_count < len(table)}
    rows = table.select([name for name in names if name in filled])
    if mask is not None:
        rows = rows.filter(mask)
    columns = _python_columns(rows)
    classes = repeat(record)
    if spec and spec.events:
        classes = map(spec.events.__getitem__, rows[spec.identity[0]].to_pylist())
    # What is left is empty, or a second clock in a plan of the first format.
    return map(tuple.__new__, classes, zip(*(columns.get(n, repeat(None)) for n in names), strict=False))


def _python_columns(rows: pa.Table) -> dict[str, Iterable[Any]]:
    columns = {name: _values(name, rows[name]) for name in rows.column_names if name != "replay_at"}
    # Most events replay at one of their own times, and can share its integers.
    twin = next((name for name in columns if rows[name].equals(rows["replay_at"])), None)
    columns["replay_at"] = columns[twin] if twin else _values("replay_at", rows["replay_at"])
    columns.setdefault("instrument", columns["symbol"])
    return columns


def _values(name: str, column: pa.ChunkedArray) -> Iterable[Any]:
    """Endless where all are the same."""
    if column.null_count == len(column):
        return repeat(None)
    if name in DECIMALS or name in LABELS or name in ("trading_day", "old", "new"):
        encoded = _encoded(column)
        same = not encoded.null_count and not np.ptp(encoded.indices.to_numpy())
        return repeat(_built(name, encoded[:1])[0]) if same else _built(name, encoded).tolist()
    numbers = column.cast(pa.int64()) if column.type == TIME else column
    return numbers.to_pylist() if column.null_count else numbers.to_numpy().tolist()


def _encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    whole = one_array(column)
    return distinct_texts(whole) if pa.types.is_decimal(whole.type) else whole.dictionary_encode()


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Without a copy where it is one already."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
