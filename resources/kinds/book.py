"""An order book by price level. A record is one level's new size, in a message.

The rows of one message lie together, and share their times and ids. A message that changes no level is one
row with no side. `resources.books` has the rules.
"""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from resources.core.times import optional_time_property, time_property
from resources.kinds.base import Completeness, Field, FieldType, KindSpec
from resources.kinds.in_files import InFiles, Parser

Level: TypeAlias = tuple[Decimal, Decimal]  # a price and a size
NOTHING = -1  # as `previous_id`: the source knows that it lacks what came before this message


class BookSide(StrEnum):
    BID = "bid"
    ASK = "ask"


class BookUpdate(NamedTuple):
    """One message. A size of zero removes its level, and a `snapshot` replaces the whole book."""

    feed: str
    symbol: str
    updated_ns: int
    bids: tuple[Level, ...]
    asks: tuple[Level, ...]
    snapshot: bool
    update_id: int | None
    trading_day: date
    replay_ns: int
    replay_sequence: int
    sent_ns: int | None = None
    received_ns: int | None = None
    venue: str = ""
    instrument: str = ""
    # Of a snapshot: the farthest prices that it covers. None stands for the whole side.
    lowest_bid: Decimal | None = None
    highest_ask: Decimal | None = None

    updated_at = time_property("updated_ns")
    sent_at = optional_time_property("sent_ns")
    received_at = optional_time_property("received_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["book"]:
        return "book"


_NAMES = {
    "time": "updated_at local_timestamp ts_recv",
    "size": "size amount",
    "snapshot": "snapshot is_snapshot",
    "sent_at": "sent_at timestamp ts_event",
    **{guide: guide for guide in ("action", "order_id", "flags", "publisher_id")},
}

SPEC = KindSpec(
    singular="book",
    time_field="updated_at",  # the later of the message's two times, and never before the last message's
    fields=(
        Field("side", FieldType.LABEL, required=True, choices=BookSide),
        Field("price", required=True),
        Field("size", required=True),
        # A message that begins with such rows replaces the book, and covers each side as far as they reach.
        Field("snapshot", FieldType.FLAG, required=True),
        Field("update_id", FieldType.INTEGER),  # the book's, after the message
        Field("previous_id", FieldType.INTEGER),  # the message has every change since that one
        Field("sent_at", FieldType.TIME),
        Field("received_at", FieldType.TIME),
    ),
    completeness=Completeness.STREAM,
    event=BookUpdate,
    cumulative=True,
    oddities=lambda levels: {"negative_size": levels["size"] < 0},
    judged=("size",),
    venue_clock="sent_at",
    replay_rank=4,
    files=InFiles(
        _NAMES,
        Parser.BOOKS,
        prices=("price",),
        any_of=(("side", "price", "size", "snapshot"), ("side", "price", "size", "action", "order_id")),
        precedence=2,
        keyword="(?i)is.?snapshot|previous_id",  # MBO is read for its trades unless a book is asked for
    ),
    bytes_per_row=8,
)
