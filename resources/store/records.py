"""The interface behind which a feed's records are kept. `backends.record_store` gives a feed its store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from psycopg import sql

from resources.calendars.calendar import Ints, feed_calendar
from resources.core.intervals import Span, Spans
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.postgres.locks import Connection
from resources.records.bar_times import bells
from resources.records.columns import event_schema, provider_schema, scanned_columns
from resources.records.decimals import float_schema
from resources.records.order import Run
from resources.records.tables import pc
from resources.records.trading_days import are_latest
from resources.settings.model import Feed
from resources.store.changes import Selection

T = TypeVar("T")
SUMS = ("high", "low", "volume", "notional", "trades")
_LARGE_PART, _ROWS_PER_GROUP = 20_000, 200_000


@dataclass(frozen=True)
class Load:
    """What all the rows that one ledger entry writes or retracts have in common."""

    id: int
    symbol: str
    fetched_at: int
    observed_at: int


def stored_columns(kind: Kind) -> list[str]:
    """Those that a row must have to be written."""
    columns = ["time_ns", "trading_day", *(field.name for field in kind.spec.fields if field.stored)]
    return [*columns, "close_ns"] if kind.spec.closes else columns


@cache
def version_schema(kind: Kind) -> pa.Schema:
    """A stored row in full. Times are nanoseconds."""
    types = {field.name: field.type for field in provider_schema(kind)} | {
        "trading_day": pa.date32(),
        "revision": pa.int32(),
    }
    more = ("revision", "observed_ns") if kind.spec.revised else ("replaces",)
    names = [*stored_columns(kind), "replay_sequence", "load_id", "retracted_by", *more]
    return pa.schema((name, types.get(name, pa.int64())) for name in names)


@cache
def row_schema(kind: Kind) -> pa.Schema:
    """All that a store keeps of a row, but for its feed and symbol."""
    more = ("fetched_ns", "clocked_by") if kind.spec.clocks else ("fetched_ns",)
    return pa.schema([*version_schema(kind), *((name, pa.int64()) for name in more)])


class Order(Enum):
    """What places a bar. A tick has only its own time."""

    OPEN = auto()
    CLOSE = auto()
    OBSERVED = auto()


@dataclass(frozen=True)
class RecordQuery:
    """The selections' rows as of a commit, in one order, with ties broken by `replay_sequence`.

    A tick is placed by its time field. Its other clock, and the order that users see, are the caller's.
    Retracted rows are left out, except in the observed order. That gives every version, with its lineage.
    """

    selections: Sequence[Selection]
    as_of: datetime
    order: Order = Order.OPEN
    revisions: bool = False
    after: tuple[int, int] | None = None  # the time and sequence of the last row already read
    limit: int | None = None
    floats: bool = False  # the nearest floats, in place of decimal text
    decimals: bool = (
        False  # `DECIMAL` will do for text, of any scale in each table. `joined` puts those together
    )

    @cached_property
    def schema(self) -> pa.Schema:
        kinds = [selection.feed.kind for selection in self.selections]
        shown = {field.name: field.type for field in event_schema(kinds)}
        text = pa.schema(shown | dict(column for kind in kinds for column in self.columns(kind).items()))
        return float_schema(text) if self.floats else text

    def columns(self, kind: Kind) -> dict[str, pa.DataType]:
        """Those that it reads of a kind's rows."""
        lineage = (
            ("load_id", "retracted_by") if kind.spec.revised else ("load_id", "retracted_by", "replaces")
        )
        return scanned_columns(kind) | dict.fromkeys(
            lineage if self.order is Order.OBSERVED else (), pa.int64()
        )

    @property
    def time(self) -> str:
        """The column that orders the rows."""
        return self.selections[0].feed.kind.time_field if self.order is Order.OPEN else "replay_at"


class Scan(NamedTuple):
    """Where one selection's rows are. A connection streams one statement at a time, so all feeds share it."""

    statement: sql.Composable  # for those in PostgreSQL
    others: Sequence[Generator[Run, None, None]] = ()


class Miscount(NamedTuple):
    """A load whose rows are not as many as it recorded."""

    symbol: str
    span: Span
    recorded: int
    stored: int
    load: int


class Held(NamedTuple):
    rows: int
    first: int
    last: int


@dataclass(frozen=True)
class RecordStore(ABC):
    """One feed's records. Unless a method says otherwise, the caller owns the transaction and the locks."""

    connection: Connection
    feed: Feed
    survives_fork: ClassVar[bool] = True  # whether forked processes may write to the feed

    def tidy(self, now: int) -> None:  # noqa: B027
        """Finish what commits have left to do. Call it after loading, outside any transaction."""

    def current(self, symbol: str, span: Span) -> pa.Table:
        """The records that stand, each in its latest revision, as `versions` gives them."""
        return current_rows(self.feed.kind, self.versions(symbol, span))

    @abstractmethod
    def prepare(self, months: Collection[str]) -> None:
        """Make room for records in each `YYYY-MM`. Call it outside any transaction."""

    @abstractmethod
    def has_rows(self, symbol: str, span: Span) -> bool:
        """Retracted ones count."""

    @abstractmethod
    def versions(self, symbol: str, span: Span) -> pa.Table:
        """Every row, retracted or not, in `version_schema`, by time and then as they were stored."""

    def versions_by_symbol(self, symbols: Collection[str], span: Span) -> dict[str, pa.Table]:
        """As `versions`, which a store may answer for many at once."""
        return {symbol: self.versions(symbol, span) for symbol in symbols}

    @abstractmethod
    def stream(
        self, symbol: str, span: Span, names: Sequence[str], later: Collection[int] = ()
    ) -> Generator[pa.Table, None, None]:
        """These columns of the ticks that stand, as history names them, in order and in whole instants.

        Numbers are text or `DECIMAL`, and labels may be dictionaries. The `later` loads are left out.
        The connection is free between tables.
        """

    def write(self, parts: Iterable[tuple[Load, pa.Table]]) -> None:
        """Rows of any symbols, in order.

        Besides `stored_columns`, they may have `revision` and `observed_ns`, or `replaces`.
        """
        self.insert(map(self._completed, in_groups(parts)))

    def _completed(self, parts: Sequence[tuple[Load, pa.Table]]) -> pa.Table:
        loads, tables = zip(*parts, strict=True)
        rows = pa.concat_tables(tables, promote_options="default")
        if len(tables) > 1:
            rows = rows.combine_chunks()
        places = np.repeat(np.arange(len(loads)), list(map(len, tables)))
        of_load = pa.Table.from_pylist(list(map(vars, loads))).take(places)
        given = {*stored_columns(self.feed.kind), "revision", "observed_ns", "replaces"}
        columns: dict[str, Any] = {name: rows[name] for name in given.intersection(rows.column_names)}
        if self.feed.kind.spec.revised:
            first = {"revision": pa.repeat(1, len(rows)), "observed_ns": of_load["observed_at"]}
            columns |= {name: pc.coalesce(columns.get(name, usual), usual) for name, usual in first.items()}
        columns |= {
            "symbol": of_load["symbol"],
            "load_id": of_load["id"],
            "fetched_ns": of_load["fetched_at"],
            "replay_sequence": self._sequences(len(rows)),
        }
        schema = row_schema(self.feed.kind).append(pa.field("symbol", pa.string()))
        nulls = {field.name: pa.nulls(len(rows), field.type) for field in schema if field.name not in columns}
        return pa.table(columns | nulls, schema=schema)

    def _sequences(self, count: int) -> Ints:
        [(first,)] = self.connection.execute("SELECT marketdata.reserve_sequence(%s)", [count]).fetchall()
        return np.arange(first, first + count)

    @abstractmethod
    def insert(self, tables: Iterable[pa.Table]) -> None:
        """Rows in `row_schema` and `symbol`. The connection is free whenever it takes the next table."""

    @abstractmethod
    def retract(self, load: Load, span: Span, sequences: Ints | None = None) -> int:
        """The rows in `span` with these values of `replay_sequence`, or all that stand. Gives their count."""

    @abstractmethod
    def add_clock(self, load: Load, span: Span, rows: pa.Table) -> None:
        """Give rows the second clock that they lack, from `time_ns`, `replay_sequence` and that field.

        A scan as of an earlier commit still shows them without it.
        """

    @abstractmethod
    def scan(self, query: RecordQuery, selection: Selection) -> Scan:
        """This feed's part of `backends.scan`."""

    @abstractmethod
    def relation(self, scope: Selection, *, summed: bool = False) -> sql.Composable:
        """The records that stand, those of `scope` at least, for SQL to select from as `records`.

        With `summed`, trades have `minute_ns` and the columns `SUMS` too, and may be summed up already.
        Only those that open and close a minute are then sure to be there, and not their `side`.
        One that only stands for its price has null `trades`.
        """

    @abstractmethod
    def months(self) -> Collection[str]:
        """Each `YYYY-MM` that may have records."""

    @abstractmethod
    def count(self, symbols: Collection[str] | None, span: Span, *, standing: bool = False) -> dict[str, int]:
        """The rows of each symbol, or with `standing` those not retracted. None stands for all symbols."""

    @abstractmethod
    def held_by_day(self, span: Span) -> dict[date, Held]:
        """The records that stand, a bar's revisions counting as one."""

    @abstractmethod
    def first_id(self, symbol: str, moment: int) -> int:
        """The numeric id of the first record from `moment` on, or 0."""

    @abstractmethod
    def miscounts(self, trading: Spans) -> list[Miscount]:
        """Count every load's rows against the ledger, given the time in which records are expected."""

    @abstractmethod
    def remove(self, symbols: Collection[str] | None, span: Span) -> Callable[[], None]:
        """Gives what to call after the commit, to give the disk back."""


def in_groups(parts: Iterable[tuple[T, pa.Table]]) -> Iterator[list[tuple[T, pa.Table]]]:
    """Small parts share the cost of a step. A large one goes alone, so that it is not copied."""
    group, count = [], 0
    for owner, rows in parts:
        if group and (count >= _ROWS_PER_GROUP or len(rows) >= _LARGE_PART):
            yield group
            group, count = [], 0
        if len(rows) >= _LARGE_PART:
            yield [(owner, rows)]
        elif len(rows):
            group.append((owner, rows))
            count += len(rows)
    if group:
        yield group


def with_minutes(trades: sql.Composable, scope: Selection) -> sql.Composed:
    """For `relation`: a query's trades, each with the minute whose bar it is a part of."""
    rung = bells(feed_calendar(scope.feed))
    rung = rung[slice(*rung.searchsorted(scope.span))].tolist()
    time = (
        sql.SQL("time_ns - (time_ns = ANY({}::bigint[]))::integer").format(rung)
        if rung
        else sql.SQL("time_ns")
    )
    minute = sql.SQL("{0} - mod(mod({0}, {1}) + {1}, {1})").format(time, MINUTE)
    return sql.SQL("(SELECT *, {} AS minute_ns FROM ({}) AS trades) AS records").format(minute, trades)


def current_rows(kind: Kind, versions: pa.Table) -> pa.Table:
    stands = versions["retracted_by"].is_null().to_numpy()
    if kind.spec.revised:
        stands = stands & are_latest(kind, versions)
    return versions if stands.all() else versions.filter(stands)


def by_symbol(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Each run of rows that have one `symbol`, without that column."""
    runs, start = pc.run_end_encode(rows["symbol"].combine_chunks()), 0
    rows = rows.drop_columns("symbol")
    for symbol, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
        yield symbol, rows.slice(start, end - start)
        start = end
