"""A plan's books: each begins as it was at the start, and has no messages while it is not known."""

from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from replay.history.books import stored_books
from replay.history.ledger import Ledger
from replay.history.scope import Scope
from resources.books.sampling import are_known
from resources.core.errors import UsageError
from resources.core.intervals import clip
from resources.core.times import FOREVER
from resources.coverage.state import ALL_TIME
from resources.records.columns import TIME, only_fields
from resources.records.decimals import with_text
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.changes import correcting_loads


class PlannedBooks:
    def __init__(self, ledger: Ledger, scopes: Sequence[Scope], *, observed: bool) -> None:
        scopes = [scope for scope in scopes if scope.feed.kind.spec.cumulative]
        self._books = [(book, scope) for scope in scopes for book in stored_books(ledger, scope)]
        self._last_times = [scope.span.start for _, scope in self._books]  # not before its opening
        for scope in scopes:
            if observed and correcting_loads(ledger.connection, scope.selection, ledger.commit):
                raise UsageError(
                    f"Messages of {scope.feed.name} were retracted in that range, and a book cannot take one "
                    "back. Make the plan with the timeline final."
                )

    def __bool__(self) -> bool:
        return bool(self._books)

    @property
    def begun(self) -> set[tuple[str, str]]:
        """The feeds and symbols that have messages from the start of their range on."""
        ends = ((book, (book.state.records or ALL_TIME).end, scope.span.start) for book, scope in self._books)
        return {(book.feed.name, book.symbol) for book, end, start in ends if start < end < FOREVER}

    def openings(
        self, schema: pa.Schema, only: Container[tuple[str, str]] | None = None
    ) -> Iterator[pa.Table]:
        """A symbol's book opens again whenever it joins the plan's universe."""
        for book, scope in self._books:
            if only is None or (book.feed.name, book.symbol) in only:
                book.refuse_if_lost(scope.span)
                spans = (
                    (scope.span,) if scope.members is None else clip(scope.members[book.symbol], scope.span)
                )
                yield from _in_schema(map(book.opening, spans), schema)

    def latest(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """Each as a snapshot, at the time of its last message."""
        return _in_schema((book.latest() for book, _ in self._books), schema)

    def known(self, table: pa.Table) -> pa.Table:
        """Of whole instants, as they are stored."""
        kept = np.ones(len(table), bool)
        for at, own in self._rows_of_each(table):
            kept[own] = are_known(
                table.select(["updated_at", "snapshot"]).take(own), self._books[at][0].unknown
            )
        return table if kept.all() else table.filter(kept)

    def in_order(self, table: pa.Table) -> pa.Table:
        """No message replays before the one that it follows, whatever the venue's clock did."""
        times = integers(table["replay_at"]).copy()
        for at, own in self._rows_of_each(table):
            times[own] = np.maximum.accumulate(np.maximum(times[own], self._last_times[at]))
            self._last_times[at] = int(times[own[-1]])
        return with_columns(table, {"replay_at": pa.array(times, TIME)})

    def _rows_of_each(self, table: pa.Table) -> Iterator[tuple[int, np.ndarray]]:
        for at, (book, _) in enumerate(self._books):
            its = pc.and_(pc.equal(table["feed"], book.feed.name), pc.equal(table["symbol"], book.symbol))
            if len(own := np.flatnonzero(its.to_numpy())):
                yield at, own


def _in_schema(snapshots: Iterable[pa.Table | None], schema: pa.Schema) -> Iterator[pa.Table]:
    return (only_fields(with_text(rows), schema) for rows in snapshots if rows)
