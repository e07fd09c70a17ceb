"""A project's history, for programs. Each call has a connection of its own, closed before it returns."""

import os
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa

from replay.errors import CursorError
from replay.history.arguments import Moment, Names
from replay.history.events import Event, events_of
from replay.history.frames import compact, to_frame
from replay.history.pages import MAX_PAGE, Page, Position, read_cursor, write_cursor
from replay.history.selection import select
from replay.history.snapshot import open_history, refuse_if_removed, snapshot
from replay.plans.build import build_plan
from replay.plans.plan import Plan
from replay.plans.plan_store import PlanStore
from replay.plans.query import MAX_RECORDS, PlanQuery, Timeline
from resources.core.errors import UsageError
from resources.core.times import to_datetime, to_ns
from resources.postgres.database import Database
from resources.project.settings_file import load_settings
from resources.records.columns import event_schema, record_fields
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.ledger import latest_commit
from resources.store.records import RecordQuery


class Store:
    """Ranges run from `start` up to but not including `end`. A date is the start of that trading day."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is held between calls."""

    def frame(
        self,
        feed: str,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        symbols: Names | None = None,
        revisions: bool = False,
        exact: bool = False,
    ) -> pd.DataFrame:
        """What is stored, in time order, gaps or not. Prices are floats, or with `exact` Decimals."""
        prepare = partial(compact, exact=exact)
        history = open_history(self._settings, self._database, feed, start, end, symbols, revisions, prepare)
        with history as (kind, tables):
            parts = [table.select(record_fields(kind)) for table in tables]
        parts = parts or [prepare(event_schema([kind]).empty_table()).select(record_fields(kind))]
        return to_frame(pa.concat_tables(parts), exact=exact)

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
        """The next records, as they were when the first page was read."""
        if not isinstance(limit, int) or not 1 <= limit <= MAX_PAGE:
            raise UsageError(f"limit is {limit!r}. Give a whole number from 1 to {MAX_PAGE:,}.")
        with snapshot(self._database, [feed]) as connection:
            selection = select(connection, self._settings, feed, start, end, symbols)
            query = [feed, selection.span, selection.symbols, bool(revisions)]
            as_of, after = latest_commit(connection), None
            if cursor is not None:
                position = read_cursor(query, cursor)
                if position.as_of_ns > to_ns(as_of):
                    raise CursorError("The cursor comes from another database. Give None to start again.")
                as_of, after = to_datetime(position.as_of_ns), position[1:]
                refuse_if_removed(connection, selection, as_of)
            rows = RecordQuery([selection], as_of, revisions=revisions, after=after, limit=limit + 1)
            items = [event for events in scan(connection, rows, events_of) for event in events]
        if len(items) <= limit:
            return Page(tuple(items), None)
        last = items[limit - 1]
        time_ns = getattr(last, f"{selection.feed.kind.time_field.rpartition('_')[0]}_ns")
        return Page(
            tuple(items[:limit]), write_cursor(query, Position(to_ns(as_of), time_ns, last.replay_sequence))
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
    ) -> Plan:
        """Make a plan, or find the one that the same query and data made before."""
        query = PlanQuery(feeds, start, end, symbols, timeline, as_of, max_records, allow_gaps)
        return build_plan(self._settings, self._database, query)

    def open_plan(self, plan_id: str) -> Plan:
        """One of this project's plans, by its id."""
        return PlanStore(self._settings).open(plan_id)


def connect(settings: str | os.PathLike[str] | None = None) -> Store:
    """The project with this settings file, by default the one that the command line would use."""
    loaded = load_settings(None if settings is None else Path(settings).expanduser())
    return Store(loaded, Database.at(loaded.home))
