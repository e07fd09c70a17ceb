"""The interface behind which a feed's records are kept. `backends.record_store` gives a feed its store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import pyarrow as pa
from psycopg import sql

from resources.core.intervals import Span, Spans
from resources.coverage.findings import Finding
from resources.postgres.locks import Connection
from resources.records.columns import event_schema
from resources.settings.model import Feed
from resources.store.changes import Selection

T = TypeVar("T")
INSERTED, REVISED = "inserted", "revised"


@dataclass(frozen=True)
class Load:
    """One symbol's records over some days, as the sources gave them."""

    id: int
    symbol: str
    span: Span
    fetched_at: int
    observed_at: int
    # It can be read more than once. Besides the kind's fields, a row has `source` and that source's `rank`.
    rows: Callable[[], Iterator[pa.Table]]
    maybe_stored: bool  # false where the ledger shows that the span has no rows
    sources_overlap: bool
    may_repeat: bool  # false only where no identity can occur twice
    restates: Spans


class Order(Enum):
    """What places a bar. A tick has only its own time."""

    OPEN = auto()
    CLOSE = auto()
    OBSERVED = auto()


@dataclass(frozen=True)
class RecordQuery:
    """The selections' rows as of a commit, in one order, with ties broken by `replay_sequence`."""

    selections: Sequence[Selection]
    as_of: datetime
    order: Order = Order.OPEN
    revisions: bool = False
    after: tuple[int, int] | None = None  # the time and sequence of the last row already read
    limit: int | None = None

    @property
    def schema(self) -> pa.Schema:
        return event_schema([selection.feed.kind for selection in self.selections])


class Miscount(NamedTuple):
    """A load whose rows are not as many as it recorded."""

    symbol: str
    span: Span
    recorded: int
    stored: int


@dataclass(frozen=True)
class RecordStore(ABC):
    """One feed's records. Unless a method says otherwise, the caller owns the transaction and the locks."""

    connection: Connection
    feed: Feed

    @abstractmethod
    def prepare(self, months: Collection[str]) -> None:
        """Make room for records in each `YYYY-MM`. Call it outside any transaction."""

    @abstractmethod
    def append(self, load: Load) -> bool:
        """Store the rows as they are, if their span is empty and none repeats. Whether that was so."""

    @abstractmethod
    def merge(self, load: Load) -> list[Finding]:
        """Compare the rows with each other and with what is stored. By day: what was new, what is amiss."""

    @abstractmethod
    def scan(self, query: RecordQuery, then: Callable[[pa.Table], T]) -> Generator[T, None, None]:
        """What `then` makes of each table, in order, while more arrive. It may take in other feeds."""

    @abstractmethod
    def relation(self) -> sql.Composable:
        """The records as something that SQL can select from, named `records`."""

    @abstractmethod
    def months(self) -> Collection[str]:
        """Each `YYYY-MM` that may have records."""

    @abstractmethod
    def count(self, symbols: Collection[str] | None, span: Span) -> dict[str, int]:
        """The rows of each symbol. None stands for all symbols."""

    @abstractmethod
    def first_id(self, symbol: str, moment: int) -> int:
        """The numeric id of the first record from `moment` on, or 0."""

    @abstractmethod
    def miscounts(self, trading: Spans) -> list[Miscount]:
        """Count every load's rows against the ledger, given the time in which records are expected."""

    @abstractmethod
    def remove(self, symbols: Collection[str] | None, span: Span) -> Callable[[], None]:
        """Gives what to call after the commit, to give the disk back."""
