"""One consistent, read-only view of some feeds, and a feed's records streamed from it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime

import pyarrow as pa

from replay.errors import HistoryRemovedError
from replay.history.arguments import Moment, Names
from replay.history.selection import select
from resources.core.times import format_time, to_ns
from resources.kinds import Kind
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock_feed
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.changes import Selection, first_removal
from resources.store.ledger import latest_commit
from resources.store.records import RecordQuery

# A new partition has no statistics, and the planner would sort a whole range for each page of it.
# Index scans give the order as they go. A sort that nothing can replace still runs.
_BEGIN = """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"""


@contextmanager
def snapshot(database: Database, feeds: Iterable[str]) -> Iterator[Connection]:
    """A dropped partition vanishes even from an older snapshot, so the feeds are locked against removal.

    The locks are taken before the transaction: waiting inside it would leave a
    snapshot from before the removal that was waited for. They go when the connection closes.
    """
    with database.connect() as connection:
        for feed in sorted(feeds):
            lock_feed(connection, feed, until_closed=True)
        connection.execute(_BEGIN)
        yield connection


@contextmanager
def open_history(
    settings: Settings,
    database: Database,
    feed: str,
    start: Moment | None = None,
    end: Moment | None = None,
    symbols: Names | None = None,
    revisions: bool = False,
    prepare: Callable[[pa.Table], pa.Table] = lambda table: table,
) -> Iterator[tuple[Kind, Iterator[pa.Table]]]:
    """The feed's kind, and its rows in time order. `prepare` works on each table while the next arrives."""
    with snapshot(database, [feed]) as connection:
        selection = select(connection, settings, feed, start, end, symbols)
        rows = RecordQuery([selection], latest_commit(connection), revisions=revisions)
        with closing(scan(connection, rows, prepare)) as tables:
            yield selection.feed.kind, tables


def refuse_if_removed(connection: Connection, selection: Selection, as_of: datetime) -> None:
    if removal := first_removal(connection, selection, as_of):
        event, symbol, at = removal
        raise HistoryRemovedError(
            f"{selection.feed.name} can no longer be read as of {format_time(to_ns(as_of))}: rows of "
            f"{symbol} in that range were {'pruned' if event == 'prune' else 'dropped'} at "
            f"{format_time(to_ns(at))}. Plans that were made earlier still replay. "
            "Read it as it is now, or choose another range."
        )
