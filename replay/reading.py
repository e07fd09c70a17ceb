"""One feed read from the database, with what a plan over the same range would lack."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from replay.history.gaps import calendar_over
from replay.history.ledger import Ledger, with_action_feeds
from replay.history.resampling import through_the_bell
from replay.history.selection import select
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
def open_history(settings: Settings, database: Database, name: str, view: View) -> Iterator[Reading]:
    with snapshot(database, with_action_feeds(settings, [name])) as connection:
        asked = select(connection, settings, name, view.start, view.end, view.symbols)
        feed, commit = asked.feed, commit_as_of(connection, view.as_of)
        now = now_ns() if view.as_of is None else min(now_ns(), view.as_of)
        ledger, how = Ledger(connection, settings, commit, now), view.adjustment(feed)
        calendar = calendar_over(feed, *view.moments, until=now)
        scope, actions = ledger.scope(asked, calendar, view.universe, how, members_only=view.members_only), []
        if view.step and scope.span.end == FOREVER:
            scope = replace(
                scope, undue=ledger.gaps(scope, Span(scope.bounds.start, min(now, calendar.known.end)))
            )
        if linked := ledger.actions_feed(feed):
            of_actions = ledger.actions_scope(linked, [scope], how)
            scope = replace(scope, gaps=[*scope.gaps, *of_actions.gaps], naming=of_actions.naming)
            if how:
                refuse_if_removed(connection, of_actions.selection, commit)
                actions = list(scan(connection, RecordQuery([of_actions.selection], commit)))
                if of_actions.splits:
                    actions = [after_later_splits(table, of_actions.splits) for table in actions]
        scope = through_the_bell(scope, view.step)
        refuse_if_removed(connection, scope.selection, commit)
        floats, decimals = view.floats and not (view.step or how), bool(view.step)
        query = RecordQuery(
            [scope.selection], commit, revisions=view.revisions, floats=floats, decimals=decimals
        )
        with closing(scan(connection, query)) as tables:
            ordered = partial(in_market_order, time=query.time, feeds=[feed])
            yield viewed(scope, view, overlapped(ordered, tables), actions)
