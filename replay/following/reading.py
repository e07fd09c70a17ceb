"""What some feeds gained between two commits. It waits on disk, so that a slow consumer holds no lock."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from replay.errors import HistoryRemovedError
from replay.history.arguments import Clock
from replay.history.clocks import with_replay_times
from replay.history.scope import Scope
from replay.history.snapshot import refuse_if_removed
from replay.plans.arrivals import ReplaySpool
from replay.plans.books import PlannedBooks
from replay.plans.corrections import Corrections
from replay.plans.filtering import EventFilter
from resources.core.intervals import Span, clip, union
from resources.core.times import FOREVER, MINUTE, SECOND, format_time, to_ns
from resources.coverage.entries import Event
from resources.postgres.locks import Connection
from resources.records.columns import event_schema, only_fields, with_instruments
from resources.records.order import in_stored_order, with_columns
from resources.records.spool import Spool
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.backends import scan
from resources.store.changes import Commit, Selection
from resources.store.records import Order, RecordQuery

_REMOVALS = (Event.PRUNE, Event.DROP, Event.LOSS)
_NEAR, _LONG = 2 * SECOND, MINUTE
_LINEAGE = ("load_id", "retracted_by", "replaces")


class Gain:
    """`note` is shown the new records as they are read."""

    def __init__(
        self, scopes: Sequence[Scope], books: PlannedBooks, folder: Path, note: Callable[[pa.Table], None]
    ) -> None:
        self._scopes, self._feeds, self._note = scopes, [scope.feed for scope in scopes], note
        self._filter, self.books = EventFilter(scopes), books
        self._records, self._corrections = ReplaySpool(folder, self._feeds), Spool(folder)
        self.corrected_until = -FOREVER  # the records that are corrected replay no later

    def records(self) -> Iterator[pa.Table]:
        """In order of time, in the columns of all the feeds."""
        return self._records.take()

    def corrections(self) -> Iterator[pa.Table]:
        return self._corrections.take()

    def open_books(self, which: Container[tuple[str, str]] | None) -> None:
        """As they were when their range began or, with None, as they are."""
        schema = event_schema([feed.kind for feed in self._feeds])
        openings = self.books.latest(schema) if which is None else self.books.openings(schema, which)
        for rows in openings:
            self._records.add(self._timed(rows))

    def read_history(self, connection: Connection, as_of: datetime) -> None:
        selections = [scope.selection for scope in self._scopes]
        for selection in selections:
            refuse_if_removed(connection, selection, as_of)
        for rows in self._scan(connection, RecordQuery(selections, as_of, Order.CLOSE)):
            self._keep(rows)

    def read_commits(self, connection: Connection, commits: Sequence[Commit], as_of: datetime) -> None:
        """Only the symbols and the time that they changed are read."""
        _refuse_removals(commits)
        if not (selections := [each for scope in self._scopes for each in _changed(scope, commits)]):
            return
        loads = pa.array([commit.id for commit in commits], pa.int64())
        retractions = Corrections({commit.id: to_ns(commit.at) for commit in commits})
        for rows in self._scan(connection, RecordQuery(selections, as_of, Order.OBSERVED, revisions=True)):
            is_new, is_gone = (pc.is_in(rows[name], loads).to_numpy() for name in ("load_id", "retracted_by"))
            corrects = is_new & _corrects(rows)
            self._keep(rows.filter(is_new & ~corrects))
            if (touched := corrects | is_gone).any():
                retractions.timed(rows.filter(touched))
                self._corrections.add(in_stored_order(rows.filter(corrects), "replay_at"))
                latest = int(integers(rows["replay_at"])[touched].max())
                self.corrected_until = max(self.corrected_until, latest)
        for rows in retractions.retractions():
            self._corrections.add(in_stored_order(rows, "replay_at"))

    def _scan(self, connection: Connection, query: RecordQuery) -> Iterator[pa.Table]:
        """Each record at the time that it has in a final plan."""
        of_all = replace(query, selections=[scope.selection for scope in self._scopes]).schema
        with closing(scan(connection, query)) as tables:
            for rows in tables:
                if "close_time" in rows.column_names:
                    closes = pc.coalesce(rows["close_time"], rows["replay_at"])
                    rows = with_columns(rows, {"replay_at": closes})
                yield self._timed(self.books.known(only_fields(rows, of_all)))

    def _timed(self, rows: pa.Table) -> pa.Table:
        return with_replay_times(with_instruments(self._filter.events(rows)), self._feeds, Clock.ARRIVAL)

    def _keep(self, rows: pa.Table) -> None:
        if rows:
            self._note(rows)
            self._records.add(rows.select([name for name in rows.column_names if name not in _LINEAGE]))


def _corrects(rows: pa.Table) -> np.ndarray:
    later = np.zeros(len(rows), bool)
    if "replaces" in rows.column_names:
        later |= rows["replaces"].is_valid().to_numpy()
    if "revision" in rows.column_names:
        later |= integers(rows["revision"].fill_null(1)) > 1
    return later


def _changed(scope: Scope, commits: Sequence[Commit]) -> Iterator[Selection]:
    """Changes that lie close together are read as one. A symbol's long repair does not widen the others'."""
    asked = scope.selection.span
    own = [(each.changed.within(asked), each.symbol) for each in commits if each.feed == scope.feed.name]
    own = [(span, symbol) for span, symbol in own if not span.empty]
    repaired = {symbol for span, symbol in own if span.end - span.start > _LONG}
    for is_repaired in (False, True):
        group = [(span, symbol) for span, symbol in own if (symbol in repaired) == is_repaired]
        for piece in union(Span(span.start, span.end + _NEAR) for span, _ in group):
            symbols = {symbol for span, symbol in group if piece.start <= span.start < piece.end}
            yield Selection(scope.feed, Span(piece.start, piece.end - _NEAR), tuple(sorted(symbols)))


def _refuse_removals(commits: Sequence[Commit]) -> None:
    """Old records may be pruned as new ones are followed. After a drop, all of them would come again."""
    unread: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for commit in commits:
        its = unread[commit.feed, commit.symbol]
        if commit.event not in _REMOVALS:
            its.append(commit.changed)
        elif commit.event == Event.DROP or clip(union(its), commit.span):
            raise HistoryRemovedError(
                f"{commit.feed} can no longer be followed: records of {commit.symbol} were removed at "
                f"{format_time(to_ns(commit.at))}. Call follow again, with the start that you need."
            )
