"""A project's history, for programs. Each call has a connection of its own, closed before it returns."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Self

import pandas as pd
import pyarrow as pa

from replay.errors import CursorError, IncompleteDataWarning
from replay.following.follower import Follower, Late
from replay.following.subject import Subject
from replay.history.arguments import (
    Clock,
    Moment,
    Names,
    read_as_of,
    read_feeds,
    read_length,
    read_moment,
    read_symbols,
)
from replay.history.books import read_book
from replay.history.clocks import with_replay_times
from replay.history.events import Event, events_of, with_sources
from replay.history.fills import FILLED_FROM, filled_from
from replay.history.gaps import calendar_over
from replay.history.instruments import Instruments, Members, Naming, chosen_by_name, naming_within
from replay.history.ledger import Ledger
from replay.history.selection import known_symbols, select, span_between
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.history.universes import feed_of, members_at, members_frame
from replay.history.views import Reading, View
from replay.plans.build import build_plan
from replay.plans.plan import Plan
from replay.plans.plan_store import PlanStore
from replay.plans.query import MAX_RECORDS, PlanQuery, Timeline
from replay.reading import open_history
from replay.results.pages import MAX_PAGE, Page, Position, read_cursor, write_cursor
from replay.source import FrameSource, warn_of_gaps
from resources.books.book import Book
from resources.core.errors import UsageError
from resources.core.intervals import Span, clip
from resources.core.times import FOREVER, to_datetime, to_ns
from resources.kinds.base import in_nanoseconds
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.backends import scan
from resources.store.changes import Selection
from resources.store.ledger import coverage_as_of, latest_commit, now_ns
from resources.store.records import RecordQuery


class History(FrameSource):
    """Ranges run from `start` up to but not including `end`. A date is the start of that trading day."""

    _where_gaps_are = "store.gaps() lists them."

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is held between calls."""

    def _read(self, feed: Names, view: View) -> AbstractContextManager[Reading]:
        return open_history(self._settings, self._database, feed, view)

    def page(
        self,
        feed: str,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        symbols: Names | None = None,
        revisions: bool = True,
        limit: int = 1000,
        cursor: str | None = None,
    ) -> Page[Event]:
        """The next records, as they were when the first page was read. That one warns of gaps."""
        if not isinstance(limit, int) or not 1 <= limit <= MAX_PAGE:
            raise UsageError(f"limit is {limit!r}. Give a whole number from 1 to {MAX_PAGE:,}.")
        if cursor is None:
            with self._read(feed, View(start, end, {"symbols": symbols})) as unread:
                warn_of_gaps(unread, self._where_gaps_are)
        with snapshot(self._database, [feed]) as connection:
            selection = select(connection, self._settings, feed, start, end, symbols)
            if selection.feed.kind.spec.cumulative:
                raise UsageError(f"{feed} holds a book, which has no pages. Read a frame, or make a plan.")
            query = [feed, selection.span, selection.symbols, bool(revisions)]
            as_of, after = latest_commit(connection), None
            if cursor is not None:
                position = read_cursor(query, cursor)
                if position.as_of_ns > to_ns(as_of):
                    raise CursorError("The cursor comes from another database. Give None to start again.")
                as_of, after = to_datetime(position.as_of_ns), position[1:]
                refuse_if_removed(connection, selection, as_of)
            selection, naming, members = _by_instrument(connection, selection, as_of)
            rows = RecordQuery([selection], as_of, revisions=revisions, after=after, limit=limit + 1)
            items: list[Event] = []
            for table in self._with_fills(connection, rows):
                items += _events(selection.feed, Instruments(naming), table)
        time_of = attrgetter(in_nanoseconds(selection.feed.kind.time_field))
        shown = tuple(items[:limit])
        if members is not None:  # a ticker may have been another instrument's too
            shown = tuple(e for e in shown if clip(members[e.symbol], Span(time_of(e), time_of(e) + 1)))
        if len(items) <= limit:
            return Page(shown, None)
        last = items[limit - 1]
        return Page(shown, write_cursor(query, Position(to_ns(as_of), time_of(last), last.replay_sequence)))

    def book(
        self,
        feed: str,
        at: Moment | None = None,
        *,
        symbol: str | None = None,
        depth: int | None = None,
        as_of: Moment | None = None,
        clock: str = Clock.ARRIVAL,
    ) -> Book:
        """After every message up to and at that time, by default the last. In a gap it raises."""
        with snapshot(self._database, [feed]) as connection:
            known_at = read_as_of(as_of)
            ledger = Ledger(connection, self._settings, commit_as_of(connection, known_at), now_ns())
            book, warning = read_book(ledger, feed, at, symbol, depth, clock)
        if warning:
            warnings.warn(f"{warning} {self._where_gaps_are}", IncompleteDataWarning, stacklevel=2)
        return book

    def _with_fills(self, connection: Connection, rows: RecordQuery) -> Iterator[pa.Table]:
        [selection], at = rows.selections, to_ns(rows.as_of)
        if not selection.feed.fill_from:
            return scan(connection, rows)
        ledger = Ledger(connection, self._settings, rows.as_of, at)
        scope = ledger.scope(selection, calendar_over(selection.feed, until=at), None)
        return (
            table.append_column(FILLED_FROM, filled_from(scope, table)) for table in scan(connection, rows)
        )

    def plan(
        self,
        feeds: Names,
        start: Moment,
        end: Moment,
        *,
        symbols: Names | None = None,
        timeline: str = Timeline.FINAL,
        as_of: Moment | None = None,
        max_records: int = MAX_RECORDS,
        allow_gaps: bool = False,
        clock: str = Clock.ARRIVAL,
        name: str | None = None,
        universe: str | None = None,
        members_only: bool = True,
        listing_events: bool = False,
        warmup: str | timedelta | None = None,
    ) -> Plan:
        """Make a plan, or find the one that the same query and data made before."""
        query = PlanQuery(
            feeds,
            start,
            end,
            symbols,
            timeline=timeline,
            as_of=as_of,
            max_records=max_records,
            allow_gaps=allow_gaps,
            clock=clock,
            name=name,
            universe=universe,
            members_only=members_only,
            listing_events=listing_events,
            warmup=warmup,
        )
        return build_plan(self._settings, self._database, query)

    def follow(
        self,
        feeds: Names,
        start: Moment | None = None,
        *,
        symbols: Names | None = None,
        wait: str | timedelta | None = None,
        timeout: str | timedelta | None = None,
    ) -> Generator[Event | Late, None, None]:
        """A plan's events from `start`, and then each record that is committed. It warns of gaps.

        A record waits at most `wait` for older ones of other feeds and symbols. One that comes later than
        that, or corrects another, is wrapped in `Late`. It ends if nothing is committed for `timeout`.
        """
        quiet = FOREVER if timeout is None else read_length("timeout", timeout)
        since = None if start is None else read_moment(start)
        subject = Subject(self._settings, read_feeds(feeds), since, read_symbols(symbols))
        longest = None if wait is None else read_length("wait", wait)
        return Follower(self._database, subject, longest).events(quiet)

    def universe(self, name: str, at: Moment | None = None, *, as_of: Moment | None = None) -> list[str]:
        """A universe's members, or a feed's listed symbols, on that day or at that time. By default, now."""
        with snapshot(self._database, [name]) as connection:
            commit = commit_as_of(connection, read_as_of(as_of))
            moment = now_ns() if at is None else read_moment(at)
            return members_at(connection, self._settings, name, moment, commit)

    def members(
        self,
        universe: str,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        as_of: Moment | None = None,
    ) -> pd.DataFrame:
        """Which instruments were in a universe on each trading day, shaped like a daily wide frame."""
        with snapshot(self._database, [universe]) as connection:
            commit, now = commit_as_of(connection, read_as_of(as_of)), now_ns()
            feed = feed_of(connection, self._settings, universe, commit)
            moments = (read_moment(at) for at in (start, end) if at is not None)
            calendar = calendar_over(feed, *moments, until=now)
            asked = Selection(feed, span_between(calendar, start, end), None)
            return members_frame(
                Ledger(connection, self._settings, commit, now).scope(asked, calendar, universe)
            )

    def open_plan(self, plan_id: str) -> Plan:
        """One of this project's plans, by its id or its name."""
        return PlanStore(self._settings).open(plan_id)


def _by_instrument(
    connection: Connection, asked: Selection, as_of: datetime
) -> tuple[Selection, Naming, Members | None]:
    """The tickers to read, their instruments, and when each is one that was asked for."""
    feed = asked.feed
    if feed.from_files and not feed.listings:
        return asked, {}, None
    naming = naming_within(asked.span, coverage_as_of(connection, feed.name, as_of))
    members = chosen_by_name(asked.symbols or (), asked.span, naming, known_symbols(connection, feed))
    return asked if members is None else replace(asked, symbols=tuple(members) or ("",)), naming, members


def _events(feed: Feed, instruments: Instruments, table: pa.Table) -> Iterator[Event]:
    table = table.append_column("instrument", instruments.of(table, feed.kind.time_field))
    timed = with_replay_times(table, [feed], Clock.ARRIVAL)
    return events_of(with_sources(timed, {feed.name: (feed.venue, feed.timeframe)}))
