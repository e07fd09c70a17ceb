"""The contract for reading history a page at a time, and its cursors. Nothing here knows of a database."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from replay.errors import CursorError
from replay.history.arguments import Moment, Names
from replay.history.events import Event

R = TypeVar("R", bound=Event, covariant=True)
MAX_PAGE = 100_000


@dataclass(frozen=True)
class Page(Generic[R]):
    items: tuple[R, ...]
    next_cursor: str | None  # None on the last page

    def __iter__(self) -> Iterator[R]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class HistoryReader(Protocol):
    def page(
        self,
        feed: str,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        symbols: Names | None = None,
        revisions: bool = True,
        limit: int = 1000,
        cursor: str | None = None,
    ) -> Page[Event]:
        """The next records from `start` up to but not including `end`, as they were at the first page."""
        ...


class Position(NamedTuple):
    """The commit that the first page saw, and the last record given."""

    as_of_ns: int
    time_ns: int
    replay_sequence: int


def write_cursor(query: object, position: Position) -> str:
    """The seal catches mistakes. It is no secret, since a cursor shows nothing that its query would not."""
    seal = hashlib.sha256(json.dumps([query, position]).encode()).hexdigest()[:32]
    return "_".join([*(f"{number:x}" for number in position), seal])


def read_cursor(query: object, cursor: str) -> Position:
    try:
        position = Position(*(int(part, 16) for part in cursor[:200].split("_")[:-1]))
        if write_cursor(query, position) == cursor:
            return position
    except (ValueError, TypeError, AttributeError):
        pass
    raise CursorError(
        "The cursor was altered, or belongs to another query. Give a page's next_cursor with the same feed, "
        "range, symbols and revisions as that page, or None to start again."
    )
