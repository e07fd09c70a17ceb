"""One feed read from the database, with what a plan over the same range would lack."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime

from replay.history.arguments import Moment, Names, read_as_of, read_moment
from replay.history.ordering import in_market_order, whole_instants
from replay.history.selection import select
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.history.views import Reading, Scope, View, viewed
from replay.plans.completeness import calendar_over, gaps_in, symbols_in
from replay.plans.manifest import GapNote, is_lacking
from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.coverage.gaps import due_until, expected_window, with_data_end
from resources.coverage.state import Coverage
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.changes import Selection
from resources.store.ledger import coverage_as_of, now_ns
from resources.store.records import RecordQuery


@contextmanager
def open_history(
    settings: Settings,
    database: Database,
    feed: str,
    start: Moment | None,
    end: Moment | None,
    symbols: Names | None,
    as_of: Moment | None,
    view: View,
) -> Iterator[Reading]:
    known_at = read_as_of(as_of)
    with snapshot(database, [feed]) as connection:
        selection, commit = (
            select(connection, settings, feed, start, end, symbols),
            commit_as_of(connection, known_at),
        )
        refuse_if_removed(connection, selection, commit)
        now, chosen = min(now_ns(), FOREVER if known_at is None else known_at), selection.feed
        calendar = calendar_over(
            chosen, *(read_moment(at) for at in (start, end) if at is not None), until=now
        )
        scope = _scope(connection, settings, selection, calendar, commit, now, view)
        query, time = RecordQuery([selection], commit, revisions=view.revisions), chosen.kind.time_field
        with closing(scan(connection, query, lambda table: table)) as tables:
            yield viewed(
                scope, view, (in_market_order(t, time, [chosen]) for t in whole_instants(tables, time))
            )


def _scope(
    connection: Connection,
    settings: Settings,
    selection: Selection,
    calendar: Calendar,
    commit: datetime,
    now: int,
    view: View,
) -> Scope:
    """A bound that was left out is that of the time in which the feed should be whole by `now`."""
    coverage = coverage_as_of(connection, selection.feed.name, commit)
    feed, span = with_data_end(selection.feed, calendar, coverage, now), selection.span
    expected = expected_window(feed, calendar, now)
    anchors = {state.anchor for state in coverage.values() or [Coverage()]}
    due = min(expected.end, *(due_until(feed, calendar, expected.end, anchor) for anchor in anchors))
    start = expected.start if span.start == -FOREVER else span.start
    symbols = list(selection.symbols or symbols_in(feed, coverage, span))

    def gaps_until(end: int) -> list[GapNote]:
        within = Span(start, end if span.end == FOREVER else span.end)
        return (
            [] if within.empty else gaps_in(feed, calendar, coverage, symbols, within, settings.backfill)[0]
        )

    gaps = gaps_until(due)
    holes = gaps_until(min(now, calendar.known.end)) if view.step and span.end == FOREVER else gaps
    lacking = [gap for gap in gaps if is_lacking(gap)]
    return Scope(feed, lambda: calendar, span, symbols, lacking, holes, now - feed.delay - feed.refresh, now)
