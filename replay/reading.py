"""One feed read from the database, with what a plan over the same range would lack."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import pyarrow as pa

from replay.history.adjusting import Adjustment
from replay.history.arguments import Names, read_feeds
from replay.history.gaps import calendar_over
from replay.history.ledger import Ledger, with_action_feeds
from replay.history.resampling import through_the_bell
from replay.history.scope import Scope
from replay.history.selection import select, series_among
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.history.views import Reading, View, viewed
from resources.core.intervals import Span
from resources.core.threads import overlapped
from resources.core.times import FOREVER
from resources.postgres.database import Database
from resources.records.actions import after_later_splits
from resources.records.order import in_market_order
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.ledger import now_ns
from resources.store.records import RecordQuery


@contextmanager
def open_history(settings: Settings, database: Database, names: Names, view: View) -> Iterator[Reading]:
    with snapshot(database, with_action_feeds(settings, names := read_feeds(names))) as connection:
        name, series = series_among(connection, settings, names)
        view.check_for(continuous=bool(series))
        asked = select(connection, settings, name, view.start, view.end, view.symbols)
        feed, commit = asked.feed, commit_as_of(connection, view.as_of)
        now = now_ns() if view.as_of is None else min(now_ns(), view.as_of)
        ledger, how = Ledger(connection, settings, commit, now), view.adjustment(feed)
        calendar = calendar_over(feed, *view.moments, until=now)
        if series:
            scope = ledger.continuous_scope(asked, calendar, series, view.rank)
        else:
            scope = ledger.scope(asked, calendar, view.universe, how, members_only=view.members_only)
        if view.step and scope.span.end == FOREVER:
            scope = replace(
                scope, undue=ledger.gaps(scope, Span(scope.bounds.start, min(now, calendar.known.end)))
            )
        scope, actions = _with_actions(ledger, scope, how)
        scope = through_the_bell(scope, view.step)
        refuse_if_removed(connection, scope.selection, commit)
        floats, decimals = view.floats and not (view.step or how), bool(view.step)
        query = RecordQuery(
            [scope.selection], commit, revisions=view.revisions, floats=floats, decimals=decimals
        )
        with closing(scan(connection, query)) as tables:
            ordered = partial(in_market_order, time=query.time, feeds=[feed])
            yield viewed(scope, view, overlapped(ordered, tables), actions)


def _with_actions(ledger: Ledger, scope: Scope, how: Adjustment | None) -> tuple[Scope, list[pa.Table]]:
    """Their gaps count in any case. Their rows are read only to adjust."""
    if not (linked := ledger.actions_feed(scope.feed)):
        return scope, []
    of_actions, actions = ledger.actions_scope(linked, [scope], how), []
    if how:
        refuse_if_removed(ledger.connection, of_actions.selection, ledger.commit)
        actions = list(scan(ledger.connection, RecordQuery([of_actions.selection], ledger.commit)))
    if of_actions.splits:
        actions = [after_later_splits(table, of_actions.splits) for table in actions]
    return replace(scope, gaps=[*scope.gaps, *of_actions.gaps], naming=of_actions.naming), actions
