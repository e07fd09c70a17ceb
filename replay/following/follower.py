"""The loop behind `store.follow`. All that it remembers of the database is the last commit that it read."""

import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa

from replay.errors import HistoryRemovedError
from replay.following.order import Held, Watermark
from replay.following.reading import Gain
from replay.following.subject import Subject
from replay.history.events import Event, events_of, with_sources
from replay.history.ledger import Ledger, with_action_feeds
from replay.history.snapshot import snapshot
from replay.plans.books import PlannedBooks
from resources.core.errors import DatabaseError
from resources.core.times import FOREVER, SECOND, to_ns
from resources.postgres.database import Database, database_errors
from resources.postgres.locks import Connection
from resources.records.decimals import Scales, in_schema
from resources.records.spool import scratch
from resources.records.trading_days import integers
from resources.store.changes import commits_since, last_commit_of
from resources.store.ledger import latest_commit, now_ns

T = TypeVar("T")
_POLL, _RETRY = 0.04, 0.5  # seconds
_TRIES = 3  # while the server answers, and so cannot be to blame


class Late(NamedTuple):
    """An event that is older than one already given, or that corrects or retracts one."""

    event: Event


class Follower:
    """Its starting point is fixed when it is made."""

    def __init__(self, database: Database, subject: Subject, longest_wait: int | None) -> None:
        self._database, self._subject = database, subject
        self._connection: Connection | None = None  # only to look for commits
        self._given = -FOREVER
        self._opened: set[tuple[str, str]] = set()  # the books that have been given a snapshot to begin with
        with self._snapshot() as connection:
            self._commit = latest_commit(connection)
            subject.refresh(connection, self._commit)
        feeds = [scope.feed for scope in subject.scopes]
        self._watermark, self._held = Watermark(feeds, longest_wait), Held(feeds)
        for scope in subject.scopes:
            if scope.feed.live and scope.feed.on_grid:
                self._watermark.expect_bars(scope.feed, scope.symbols, now_ns())
        self._sources = {feed.name: (feed.venue, feed.timeframe) for feed in feeds}
        subject.warn_of_gaps(stacklevel=3)

    def events(self, timeout: int) -> Generator[Event | Late, None, None]:
        """It ends once nothing has been committed for `timeout`."""
        with scratch() as folder, closing(self):
            yield from self._given_from(self._patiently(lambda: self._read_history(folder)), -FOREVER)
            active = time.monotonic()
            while True:
                now, gain = self._patiently(lambda: self._read_news(folder))
                self._subject.warn_of_gaps(stacklevel=2)
                if gain:
                    yield from self._given_from(gain, now)
                    active = time.monotonic()
                elif self._held or time.monotonic() - active < timeout / SECOND:
                    yield from self._released(self._watermark.at(now))
                    time.sleep(_POLL)
                else:
                    return

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _given_from(self, gain: Gain, now: int) -> Iterator[Event | Late]:
        self._opened |= gain.books.begun
        until = max(self._watermark.at(now), gain.corrected_until)
        for rows in gain.records():
            self._held.add(rows)
            yield from self._released(min(until, int(integers(rows["replay_at"]).max())))
        yield from self._released(until)
        for rows in gain.corrections():
            yield from map(Late, self._events(rows))

    def _released(self, until: int) -> Iterator[Event | Late]:
        if not (rows := self._held.take(max(until, self._given))):
            return
        times = integers(rows["replay_at"])
        late = int(times.searchsorted(self._given))
        self._given = max(self._given, int(times[-1]))
        yield from map(Late, self._events(rows[:late]))
        yield from self._events(rows[late:])

    def _events(self, rows: pa.Table) -> Iterator[Event]:
        """With the decimals of a plan, which have no spare zeros."""
        if not rows:
            return iter(())
        scales, rows = Scales("Retract it with `marketdata gaps exclude`."), with_sources(rows, self._sources)
        scales.add(rows)
        return events_of(in_schema(rows, scales.schema(rows.schema)))

    def _read_history(self, folder: Path) -> Gain:
        with self._snapshot() as connection:
            gain = self._gain(connection, folder, self._commit, self._commit)
            if self._subject.start is None:
                gain.open_books(None)
            else:
                gain.open_books(gain.books.begun)
                gain.read_history(connection, self._commit)
        return gain

    def _read_news(self, folder: Path) -> tuple[int, Gain | None]:
        """With the server's time, before which nothing is left unread."""
        with database_errors():
            now, latest, last = last_commit_of(self._watching(), list(self._sources))
        if latest < self._commit:
            raise HistoryRemovedError("The database has gone back to an earlier state. Call follow again.")
        if (last is None or last <= self._commit) and not self._subject.needs_refresh:
            return to_ns(now), None
        with self._snapshot() as connection:
            latest = latest_commit(connection)
            commits = commits_since(connection, list(self._sources), self._commit)
            if commits := self._subject.among(connection, commits, latest):
                gain = self._gain(connection, folder, commits[-1].at, latest)
                gain.open_books(gain.books.begun - self._opened)
                gain.read_commits(connection, commits, latest)
            else:
                gain = None
        self._commit = latest
        return to_ns(now), gain

    def _gain(self, connection: Connection, folder: Path, committed: datetime, as_of: datetime) -> Gain:
        scopes, ledger = self._subject.scopes, Ledger(connection, self._subject.settings, as_of, now_ns())
        books = PlannedBooks(ledger, scopes, observed=False)
        return Gain(scopes, books, folder, lambda rows: self._watermark.note(rows, to_ns(committed)))

    def _snapshot(self) -> AbstractContextManager[Connection]:
        return snapshot(self._database, with_action_feeds(self._subject.settings, self._subject.names))

    def _watching(self) -> Connection:
        self._connection = self._connection or self._database.open(migrated=False)
        return self._connection

    def _patiently(self, read: Callable[[], T]) -> T:
        """For as long as PostgreSQL is away. A reading that fails has given nothing."""
        failures, has_warned = 0, False
        while True:
            try:
                return read()
            except DatabaseError as error:
                if self._is_answering():
                    if (failures := failures + 1) >= _TRIES:
                        raise
                elif not has_warned:
                    has_warned = True
                    warnings.warn(f"follow waits for the database, and loses nothing. {error}", stacklevel=2)
                time.sleep(_RETRY)
                while self._was_stopped():
                    time.sleep(_RETRY)

    def _was_stopped(self) -> bool:
        """By `down`, which connecting would undo."""
        return bool((server := self._database.server) and server.was_stopped)

    def _is_answering(self) -> bool:
        self.close()
        with suppress(DatabaseError), database_errors():
            return not self._was_stopped() and bool(self._watching())
        return False
