"""One feed read from the database, with what a plan over the same range would lack."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pyarrow as pa

from replay.history.adjusting import Adjustment
from replay.history.arguments import Clock, Names, read_feeds
from replay.history.books import stored_books
from replay.history.gaps import calendar_over
from replay.history.ledger import Ledger, with_action_feeds
from replay.history.scope import Scope
from replay.history.selection import find_feed, known_symbols, select, series_among
from replay.history.shaping.quoting import Quotes, last_quotes, refuse_unless_quotes, with_gaps_of
from replay.history.shaping.reclocking import MARGIN, with_margin
from replay.history.shaping.resampling import through_the_bell
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.history.views import Reading, View, sampled, viewed
from resources.core.intervals import Span
from resources.core.threads import overlapped
from resources.core.times import DAY, FOREVER, HOUR, MINUTE
from resources.coverage.gaps import with_data_end
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.records.actions import after_later_splits
from resources.records.decimals import joined
from resources.records.order import in_market_order, in_time_order, within
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.changes import Selection
from resources.store.ledger import now_ns
from resources.store.records import RecordQuery

_LOOKS_BACK = (0, MINUTE, HOUR, DAY, 10 * DAY)  # for the quote that is in force as a range begins


@contextmanager
def open_history(settings: Settings, database: Database, names: Names, view: View) -> Iterator[Reading]:
    locked = {*with_action_feeds(settings, names := read_feeds(names)), *filter(None, [view.quotes])}
    with snapshot(database, locked) as connection, ExitStack() as held:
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
        view.schema(feed)
        scope, actions = _with_actions(ledger, scope, how)
        scope, quotes = _for_bars(ledger, scope, view), None
        refuse_if_removed(connection, scope.selection, commit)
        if view.sampling:
            by_venue = view.clock is Clock.EXCHANGE
            yield sampled(
                scope,
                view,
                [book.history(scope.span, by_venue=by_venue) for book in stored_books(ledger, scope)],
            )
            return
        floats, decimals = view.floats and not (view.bars or how), bool(view.bars)
        query = RecordQuery(
            [scope.selection], commit, revisions=view.revisions, floats=floats, decimals=decimals
        )
        if view.quotes:
            of_quotes = _quotes_scope(ledger, scope, view.quotes)
            # A connection streams one statement at a time. This one relies on the locks of the first.
            second = held.enter_context(snapshot(database, []))
            clock = view.clock or Clock.ARRIVAL
            tables = held.enter_context(closing(_quotes(second, query, of_quotes, clock)))
            quotes = Quotes(of_quotes, tables, clock)
            scope = with_gaps_of(of_quotes, scope, ledger.owed(scope))
        yield viewed(scope, view, held.enter_context(closing(_in_order(connection, query))), actions, quotes)


def _in_order(connection: Connection, query: RecordQuery) -> Generator[pa.Table, None, None]:
    ordered = partial(in_market_order, time=query.time, feeds=[query.selections[0].feed])
    with closing(scan(connection, query)) as tables:
        yield from overlapped(ordered, tables)


def _for_bars(ledger: Ledger, scope: Scope, view: View) -> Scope:
    """A bar may span gaps in time that is not yet owed and, on another clock, just outside the range."""
    scope, spanned = through_the_bell(scope, view.bars), scope.bounds
    if view.bar_clock:
        scope, spanned = replace(scope, reach=with_margin(scope.reach)), with_margin(spanned)
    if view.bars and scope.span.end == FOREVER:
        spanned = Span(spanned.start, min(scope.now, scope.calendar.known.end))
    elif not view.bar_clock:
        return scope
    return replace(scope, undue=ledger.gaps(scope, spanned))


def _quotes_scope(ledger: Ledger, trades: Scope, name: str) -> Scope:
    feed = find_feed(ledger.connection, ledger.settings, name)
    symbols = known_symbols(ledger.connection, feed)
    refuse_unless_quotes(feed, symbols, trades)
    start, end = with_margin(trades.bounds)
    reach = Span(start - _LOOKS_BACK[-1], min(end, trades.now) if trades.span.end == FOREVER else end)
    calendar = calendar_over(feed, *reach, until=trades.now)
    chosen = sorted(symbols.intersection(trades.symbols))
    scope = replace(
        trades, feed=feed, load_calendar=lambda: calendar, symbols=chosen, named=True, members=None
    )
    scope = replace(
        scope, feed=with_data_end(feed, calendar, ledger.coverage(feed), ledger.now), reach=reach, undue=()
    )
    refuse_if_removed(ledger.connection, scope.selection, ledger.commit)
    return replace(scope, gaps=ledger.gaps(scope, reach) if chosen else ())


def _quotes(
    connection: Connection, trades: RecordQuery, scope: Scope, clock: Clock
) -> Generator[pa.Table, None, None]:
    """Those around the range, after each symbol's last before them. Most are found in the first look back."""

    def read(symbols: Iterable[str], span: Span) -> Generator[pa.Table, None, None]:
        chosen = Selection(scope.feed, span, tuple(symbols) or ("",))
        return _in_order(connection, replace(trades, selections=[chosen]))

    start, time = scope.reach.start + _LOOKS_BACK[-1], scope.feed.kind.time_field
    lacking, found = set(scope.symbols), []
    for nearer, farther in pairwise(_LOOKS_BACK):
        # The last by the clock may have arrived a little before the last to arrive.
        for table in read(sorted(lacking), Span(start - farther - MARGIN, start - nearer)):
            found.append(last_quotes(scope.feed, table, clock))
            lacking -= set(within(table, Span(start - farther, start), time)["symbol"].unique().to_pylist())
        if not lacking:
            break
    if found:
        yield in_time_order(joined(found), time)
    yield from read(scope.symbols, Span(start, scope.reach.end))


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
