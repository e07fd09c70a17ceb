"""The splits and dividends that come with a feed of prices, for a frame or a plan."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from datetime import datetime

import pyarrow as pa

from replay.history.adjusting import unapplied
from replay.history.ordering import latest_revisions
from replay.history.selection import find_feed
from resources.coverage.state import ALL_TIME, Coverage
from resources.kinds import Kind
from resources.postgres.locks import Connection
from resources.records.columns import event_schema, record_fields
from resources.settings.model import Feed, Settings
from resources.store.backends import scan
from resources.store.changes import Selection
from resources.store.records import RecordQuery

NO_SYMBOLS = ("",)  # selects nothing, where no symbols at all would stand for every one


def with_action_feeds(settings: Settings, names: Iterable[str]) -> set[str]:
    """For taking their locks, before anything is read."""
    return {*names, *(feed.actions for name in names if (feed := settings.feeds.get(name)) and feed.actions)}


def actions_feed(connection: Connection, settings: Settings, feed: Feed) -> Feed | None:
    """None too where the source has applied them all."""
    return find_feed(connection, settings, feed.actions) if feed.actions and unapplied(feed) else None


def with_absent(
    feed: Feed, coverage: dict[str, Coverage], symbols: Collection[str]
) -> Mapping[str, Coverage]:
    """A symbol that a feed's files of actions do not name has none, so long as they can be read."""
    if not (feed.kind is Kind.ACTIONS and feed.watched and coverage):
        return coverage
    failing = (state for state in coverage.values() if any(attempt.error for attempt in state.attempts))
    state = next(failing, None)
    absent = (
        Coverage(held=state.held, changed=state.changed, attempts=state.attempts)
        if state
        else Coverage(held=(ALL_TIME,))
    )
    return dict.fromkeys(feed.matching(symbols) if feed.symbols else symbols, absent) | coverage


def read_actions(connection: Connection, selection: Selection, as_of: datetime) -> pa.Table:
    with closing(scan(connection, RecordQuery([selection], as_of), lambda table: table)) as tables:
        return as_actions(tables)


def as_actions(tables: Iterable[pa.Table]) -> pa.Table:
    """One table, with the latest revision of each."""
    names = record_fields(Kind.ACTIONS)
    parts = [table.select(names) for table in tables] or [event_schema([Kind.ACTIONS]).empty_table()]
    keys = [(name, "ascending") for name in ("symbol", "effective_at", "action", "revision")]
    return latest_revisions(Kind.ACTIONS, pa.concat_tables(parts).sort_by(keys))
