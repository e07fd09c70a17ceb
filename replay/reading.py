"""One feed read from the database, with what a plan over the same range would lack."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from replay.history.adjusting import Adjusting
from replay.history.arguments import Moment, Names, read_as_of, read_moment
from replay.history.instruments import Members, naming_within, with_other_symbols
from replay.history.ordering import in_market_order, whole_instants
from replay.history.selection import select
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.history.universes import members_within
from replay.history.views import Reading, Scope, View, viewed
from replay.plans.completeness import calendar_over, gaps_in, symbols_in
from replay.plans.linked import NO_SYMBOLS, actions_feed, read_actions, with_absent, with_action_feeds
from replay.plans.manifest import GapNote, is_lacking
from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.threads import overlapped
from resources.core.times import FOREVER
from resources.coverage.gaps import due_until, expected_window, feed_span, with_data_end
from resources.coverage.state import Coverage
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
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
    with snapshot(database, with_action_feeds(settings, [feed])) as connection:
        asked, commit = (
            select(connection, settings, feed, start, end, symbols),
            commit_as_of(connection, known_at),
        )
        now, chosen = min(now_ns(), FOREVER if known_at is None else known_at), asked.feed
        moments = (read_moment(at) for at in (start, end, view.adjusted_to) if at is not None)
        calendar = calendar_over(chosen, *moments, until=now)
        scope, selection = _Scoping(connection, settings, calendar, commit, now, view).scope(asked)
        refuse_if_removed(connection, selection, commit)
        floats = view.floats and not (view.step or scope.adjusting)
        query = RecordQuery([selection], commit, revisions=view.revisions, floats=floats)
        time = chosen.kind.time_field
        with closing(scan(connection, query, lambda table: table)) as tables:
            ordered = partial(in_market_order, time=time, feeds=[chosen])
            yield viewed(scope, view, overlapped(ordered, whole_instants(tables, time)))


@dataclass(frozen=True)
class _Scoping:
    connection: Connection
    settings: Settings
    calendar: Calendar
    commit: datetime
    now: int
    view: View

    def scope(self, asked: Selection) -> tuple[Scope, Selection]:
        """With the rows to read. A bound that was left out is that of the feed."""
        calendar, now, span, (feed, coverage) = self.calendar, self.now, asked.span, self._state(asked.feed)
        expected = expected_window(feed, calendar, now)
        anchors = {state.anchor for state in coverage.values() or [Coverage()]}
        due = min(expected.end, *(due_until(feed, calendar, expected.end, anchor) for anchor in anchors))
        bounded = Span(
            expected.start if span.start == -FOREVER else span.start,
            min(now, feed_span(feed, calendar).end) if span.end == FOREVER else span.end,
        )
        owed = bounded._replace(end=due) if span.end == FOREVER else bounded
        symbols, members = list(asked.symbols or symbols_in(feed, coverage, span)), None
        if (universe := self.view.universe) is not None:
            within = replace(asked, span=bounded)
            members = members_within(self.connection, self.settings, universe, within, calendar, self.commit)
            symbols = list(members)
        gaps = holes = self._gaps(feed, coverage, symbols, owed, members)
        if self.view.step and span.end == FOREVER:
            holes = self._gaps(
                feed, coverage, symbols, owed._replace(end=min(now, calendar.known.end)), members
            )
        how = self.view.adjustment(feed)
        reach = how.reach(calendar, bounded) if how else bounded
        read = Span(min(span.start, reach.start), max(span.end, reach.end))
        scope = Scope(
            feed,
            lambda: calendar,
            span,
            symbols,
            lacking=[gap for gap in gaps if is_lacking(gap)],
            holes=holes,
            due=now - feed.delay - feed.refresh,
            now=now,
            named=bool(asked.symbols),
            naming=naming_within(read, coverage),
            members=members,
        )
        chosen = asked.symbols if members is None else tuple(symbols) or NO_SYMBOLS
        return self._with_actions(scope, coverage, bounded, owed), Selection(asked.feed, read, chosen)

    def _with_actions(self, scope: Scope, prices: Mapping[str, Coverage], span: Span, owed: Span) -> Scope:
        """Prices are whole only with their actions, adjusted or not."""
        if not (linked := actions_feed(self.connection, self.settings, scope.feed)):
            return scope
        (feed, coverage), how, adjusting = self._state(linked), self.view.adjustment(scope.feed), None
        reach = how.reach(self.calendar, span) if how else span
        naming = {**naming_within(reach, coverage), **scope.naming}
        own = [symbol for symbol in scope.symbols if symbol in prices or symbol in scope.feed.symbols]
        symbols = sorted({*own, *(with_other_symbols(own, naming) & coverage.keys())})
        if how:
            basis, selection = (
                how.basis(self.calendar, span.end),
                Selection(feed, reach, tuple(symbols) or NO_SYMBOLS),
            )
            refuse_if_removed(self.connection, selection, self.commit)
            rows = read_actions(self.connection, selection, self.commit)
            known_until = FOREVER if scope.feed.daily else min(self.now, reach.end)
            adjusting = Adjusting(lambda: rows, basis, known_until, pinned={})
            owed = Span(min(owed.start, basis), basis if basis > span.end else owed.end)
        gaps = self._gaps(feed, with_absent(feed, coverage, symbols), symbols, owed, None) if symbols else []
        lacking = [*scope.lacking, *filter(is_lacking, gaps)]
        return replace(scope, lacking=lacking, naming=naming, adjusting=adjusting)

    def _state(self, feed: Feed) -> tuple[Feed, dict[str, Coverage]]:
        coverage = coverage_as_of(self.connection, feed.name, self.commit)
        return with_data_end(feed, self.calendar, coverage, self.now), coverage

    def _gaps(
        self,
        feed: Feed,
        coverage: Mapping[str, Coverage],
        symbols: list[str],
        span: Span,
        members: Members | None,
    ) -> list[GapNote]:
        if span.empty:
            return []
        return gaps_in(feed, self.calendar, coverage, symbols, span, self.settings.backfill, members)[0]
