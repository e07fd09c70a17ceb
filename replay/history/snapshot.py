"""One consistent, read-only view of some feeds, and what the ledger says of their rows as of a commit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from replay.errors import HistoryRemovedError
from replay.history.selection import Selection
from resources.core.intervals import Span, Spans, union
from resources.core.times import format_time, to_ns
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock_feed

# A new partition has no statistics, and the planner would sort a whole range for each page of it.
# Index scans give the order as they go. A sort that nothing can replace still runs.
_BEGIN = """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"""

_ENTRIES = (
    "marketdata.ledger WHERE feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))"
)
_RANGE = "int8range(%(start)s, %(end)s)"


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


def refuse_if_removed(connection: Connection, selection: Selection, as_of: datetime) -> None:
    removal = connection.execute(
        f"""SELECT event, symbol, committed_at FROM (SELECT * FROM {_ENTRIES}) AS removal
        WHERE committed_at > %(as_of)s AND event IN ('prune', 'drop') AND EXISTS (
            SELECT FROM marketdata.ledger AS load
            WHERE (load.feed, load.symbol) = (removal.feed, removal.symbol) AND load.committed_at <= %(as_of)s
                AND load.changed_ns && {_RANGE} * int8range(removal.from_ns, removal.to_ns))
        ORDER BY committed_at LIMIT 1""",
        _parameters(selection, as_of),
    ).fetchone()
    if removal:
        event, symbol, at = removal
        raise HistoryRemovedError(
            f"{selection.feed.name} can no longer be read as of {format_time(to_ns(as_of))}: rows of "
            f"{symbol} in that range were {'pruned' if event == 'prune' else 'dropped'} at "
            f"{format_time(to_ns(at))}. Plans that were made earlier still replay. "
            "Read it as it is now, or choose another range."
        )


def later_loads(connection: Connection, selection: Selection, as_of: datetime) -> list[int]:
    """The loads whose rows were not yet known at `as_of`."""
    query = f"SELECT id FROM {_ENTRIES} AND committed_at > %(as_of)s AND changed_ns && {_RANGE}"
    return [load for (load,) in connection.execute(query, _parameters(selection, as_of))]


def revised_spans(connection: Connection, selection: Selection, as_of: datetime) -> Spans:
    """Outside these, every bar had one revision."""
    query = f"""SELECT lower(changed_ns), upper(changed_ns) FROM {_ENTRIES}
        AND committed_at <= %(as_of)s AND revised > 0 AND changed_ns && {_RANGE}"""
    return union(Span(*row) for row in connection.execute(query, _parameters(selection, as_of)))


def fewest_records(connection: Connection, selection: Selection, as_of: datetime) -> int:
    """A floor for the count of rows, with none of them read: the loads that lie wholly in the range."""
    query = f"""SELECT coalesce(sum(inserted), 0)::bigint FROM {_ENTRIES}
        AND committed_at <= %(as_of)s AND changed_ns <@ {_RANGE} AND committed_at > (
            SELECT coalesce(max(committed_at), '-infinity') FROM {_ENTRIES}
            AND event IN ('prune', 'drop') AND to_ns > %(start)s AND from_ns < %(end)s)"""
    return connection.execute(query, _parameters(selection, as_of)).fetchall()[0][0]


def _parameters(selection: Selection, as_of: datetime) -> dict[str, object]:
    symbols = None if selection.symbols is None else list(selection.symbols)
    return {"feed": selection.feed.name, "symbols": symbols, "as_of": as_of, **selection.span._asdict()}
