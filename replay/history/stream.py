"""All of a feed's records in a range, streamed from one snapshot."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from replay.history.arguments import Moment, Names
from replay.history.selection import select
from replay.history.snapshot import snapshot
from resources.kinds import Kind
from resources.postgres.database import Database
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.ledger import latest_commit
from resources.store.records import RecordQuery


@contextmanager
def open_history(
    settings: Settings,
    database: Database,
    feed: str,
    *,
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
