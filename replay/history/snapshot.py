"""One consistent, read-only view of some feeds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from replay.errors import HistoryRemovedError
from resources.core.times import format_time, to_datetime, to_ns
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock_feed
from resources.store.changes import Selection, first_removal
from resources.store.ledger import latest_commit

# A new partition has no statistics, and the planner would sort a whole range for each page of it.
# Index scans give the order as they go. A sort that nothing can replace still runs.
_BEGIN = """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"""

_REMOVED = {"prune": "pruned", "drop": "dropped", "loss": "found to be lost"}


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


def commit_as_of(connection: Connection, known_at: int | None) -> datetime:
    """Never past the latest commit, since a later time would name commits that are still to come."""
    latest = latest_commit(connection)
    return latest if known_at is None else min(latest, to_datetime(known_at))


def refuse_if_removed(connection: Connection, selection: Selection, as_of: datetime) -> None:
    if removal := first_removal(connection, selection, as_of):
        event, symbol, at = removal
        raise HistoryRemovedError(
            f"{selection.feed.name} can no longer be read as of {format_time(to_ns(as_of))}: rows of "
            f"{symbol} in that range were {_REMOVED[event]} at "
            f"{format_time(to_ns(at))}. Plans that were made earlier still replay. "
            "Read it as it is now, or choose another range."
        )
