"""Scopes from the ledger as it was at one commit. The store's frames and new plans both get theirs here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import pyarrow as pa

from replay.history.adjusting import Adjustment, unapplied
from replay.history.continuous import fronts_of, held_within, members_of, with_blind_spots
from replay.history.gaps import NO_CONTRACT, gaps_in, symbols_in, unlisted_members, without_contract
from replay.history.instruments import (
    Members,
    Naming,
    chosen_by_name,
    in_both,
    instruments_of,
    naming_within,
    tickers_of,
    under_every_ticker,
    with_other_symbols,
)
from replay.history.scope import Scope
from replay.history.selection import find_feed, known_symbols
from replay.history.universes import is_a_feed, members_within
from replay.notes import GapNote
from resources.calendars.calendar import Calendar
from resources.core.errors import UsageError
from resources.core.intervals import Span, clip, union
from resources.core.times import FOREVER
from resources.coverage.flags import Label, Review
from resources.coverage.gaps import due_until, expected_window, feed_span, with_data_end
from resources.coverage.state import ALL_TIME, Coverage
from resources.postgres.locks import Connection
from resources.records.actions import are
from resources.settings.model import Feed, Prices, Settings
from resources.store.backends import scan
from resources.store.changes import Selection
from resources.store.ledger import coverage_as_of
from resources.store.records import RecordQuery


@dataclass(frozen=True)
class Ledger:
    connection: Connection
    settings: Settings
    commit: datetime
    now: int
    _coverage: dict[str, dict[str, Coverage]] = field(default_factory=dict)
    _has_delistings: dict[str, bool] = field(default_factory=dict)

    def scope(
        self,
        asked: Selection,
        calendar: Calendar,
        universe: str | None,
        how: Adjustment | None = None,
        *,
        members_only: bool = True,
    ) -> Scope:
        scope, coverage, held = self._whole_scope(asked, calendar, how), self.coverage(asked.feed), None
        feed, bounds, naming = scope.feed, scope.bounds, scope.naming
        members = chosen_by_name(asked.symbols or (), scope.reach, naming, {*coverage, *feed.symbols})
        if universe is not None:
            held = self._held(universe, replace(asked, span=bounds), calendar, naming, members)
            members = held if members_only else _all_the_time(held, bounds, naming, coverage)
        symbols = scope.symbols if members is None else list(members)
        naming = {symbol: naming[symbol] for symbol in sorted(naming.keys() & symbols)}
        scope = replace(scope, symbols=symbols, naming=naming, members=members, universe=held)
        gaps = self.gaps(scope, self.owed(scope))
        if held and not is_a_feed(self.connection, self.settings, f"{universe}"):
            gaps = [*gaps, *unlisted_members(feed, scope.hours, gaps, held)]
        return replace(scope, gaps=gaps)

    def _whole_scope(self, asked: Selection, calendar: Calendar, how: Adjustment | None) -> Scope:
        """Before it is narrowed to any members, and without its gaps."""
        span, coverage = asked.span, self.coverage(asked.feed)
        feed = with_data_end(asked.feed, calendar, coverage, self.now)
        bounds = Span(
            expected_window(feed, calendar, self.now).start if span.start == -FOREVER else span.start,
            min(self.now, feed_span(feed, calendar).end) if span.end == FOREVER else span.end,
        )
        needed = how.reach(calendar, bounds) if how else bounds
        reach = Span(min(span.start, needed.start), max(span.end, needed.end))
        return Scope(
            feed,
            lambda: calendar,
            span,
            bounds,
            reach,
            list(asked.symbols or symbols_in(feed, coverage, span)),
            named=bool(asked.symbols),
            naming=naming_within(reach, coverage),
            now=self.now,
            due=self.now - feed.delay - feed.refresh,
        )

    def continuous_scope(
        self, asked: Selection, calendar: Calendar, names: Sequence[str], rank: int | None
    ) -> Scope:
        """Only the contracts that these series hold are read and owed."""
        scope, coverage = self._whole_scope(asked, calendar, None), self.coverage(asked.feed)
        fronts = fronts_of(scope.feed, names, coverage)
        series = held_within(scope.feed, fronts, rank, coverage, scope.bounds)
        members, owed = members_of(series, calendar), self.owed(scope)
        scope = replace(scope, series=series, members=members, symbols=list(members), naming={})
        # The feed's status spares the contracts of a rank that its settings do not name.
        deciding = with_blind_spots(members, fronts, calendar)
        unspared = {s: coverage[s].after([Review(Label.SPARED, (ALL_TIME,))]) for s in deciding}
        gaps = gaps_in(scope.feed, calendar, unspared, list(deciding), owed, self.settings.backfill, deciding)
        gaps += list(unlisted_members(scope.feed, scope.hours, gaps, members, NO_CONTRACT))
        for name, held in series.items():
            since = held[0].span.start if held and asked.span.start == -FOREVER else owed.start
            gaps += without_contract(
                scope.feed, scope.hours, name, (each.span for each in held), Span(since, owed.end)
            )
        return replace(scope, gaps=gaps)

    def _held(
        self, universe: str, asked: Selection, calendar: Calendar, naming: Naming, chosen: Members | None
    ) -> Members:
        """When each ticker that was asked for is a member."""
        if chosen is None and asked.symbols:
            chosen = dict.fromkeys(asked.symbols, (ALL_TIME,))
        held = members_within(self.connection, self.settings, universe, asked, calendar, self.commit, naming)
        return in_both(chosen, held)

    def actions_feed(self, feed: Feed) -> Feed | None:
        """None too where the source has applied them all, which it cannot do for a delisting."""
        if not feed.actions:
            return None
        linked = find_feed(self.connection, self.settings, feed.actions)
        if feed.prices is not Prices.ADJUSTED:
            return linked
        if linked.name not in self._has_delistings:
            tables = scan(self.connection, RecordQuery([Selection(linked, ALL_TIME)], self.commit))
            self._has_delistings[linked.name] = sum(are(table, "delisting").sum() for table in tables) > 0
        return linked if self._has_delistings[linked.name] else None

    def actions_scope(self, feed: Feed, prices: Sequence[Scope], how: Adjustment | None = None) -> Scope:
        """Prices are whole only with their actions, adjusted or not. Its naming is theirs too."""
        first, coverage = prices[0], self.coverage(feed)
        reach, owed = first.bounds, self.owed(first)
        if how:
            reach, basis = how.reach(first.calendar, reach), how.basis(first.calendar, reach.end)
            owed = Span(min(owed.start, basis), basis if basis > first.bounds.end else owed.end)
        own = set().union(*(known_symbols(self.connection, each.feed) & {*each.symbols} for each in prices))
        naming = naming_within(first.reach, coverage, *(self.coverage(each.feed) for each in prices))
        symbols = sorted(own | with_other_symbols(own, naming) & coverage.keys())
        scope = replace(
            first,
            feed=with_data_end(feed, first.calendar, coverage, self.now),
            reach=reach,
            symbols=symbols,
            named=True,
            naming={symbol: naming[symbol] for symbol in symbols if symbol in naming},
            members=None,
            universe=None,
            action_types=tuple({action: None for each in prices for action in unapplied(each.feed)}),
        )
        # An action changes earlier prices, so it is owed whether or not its symbol is a member then.
        gaps = self.gaps(scope, owed) if symbols else []
        members = self._members_of_actions(prices, naming)
        return replace(scope, gaps=gaps, members=members, splits=self._splits(scope, prices))

    def _members_of_actions(self, prices: Sequence[Scope], naming: Naming) -> Members | None:
        if any(each.members is None for each in prices):
            return None
        kept = [self._holding(each) for each in prices]
        held = {symbol: union(*(its.get(symbol, ()) for its in kept)) for symbol in set().union(*kept)}
        return under_every_ticker(instruments_of(held, naming), naming)

    def _holding(self, prices: Scope) -> Members:
        """Whoever holds a share to its last price is owed what it finally pays, whenever that is."""
        coverage, held = self.coverage(prices.feed), dict(prices.members or {})
        for symbol in held.keys() & coverage.keys():
            if (records := coverage[symbol].records) and clip(
                held[symbol], Span(records.end - 1, records.end)
            ):
                held[symbol] = union(held[symbol], [Span(records.end - 1, FOREVER)])
        return held

    def _splits(self, actions: Scope, prices: Sequence[Scope]) -> pa.Table | None:
        """All that the source of the prices has applied, however long after the range."""
        if not any(each.feed.converts_dividends for each in prices):
            return None
        if others := [each.feed.name for each in prices if not each.feed.converts_dividends]:
            raise UsageError(
                f"The dividends of {actions.feed.name} are converted for some of these feeds, and not for "
                f"{others[0]}. Make a plan for each."
            )
        every = RecordQuery([replace(actions.selection, span=Span(-FOREVER, self.now))], self.commit)
        tables = [table.filter(are(table, "split")) for table in scan(self.connection, every)]
        return pa.concat_tables(tables) if tables else None

    def gaps(self, scope: Scope, span: Span) -> list[GapNote]:
        coverage, members = self.coverage(scope.feed, scope.symbols), scope.members
        ends = {s: max(span.end, coverage.get(s, Coverage()).passed_until) for s in scope.symbols}
        # With no end given, what a stream has passed is owed too, though it is not yet due.
        if scope.span.end == FOREVER and (end := max(ends.values(), default=span.end)) > span.end:
            members = in_both(members, {s: (Span(span.start, its),) for s, its in ends.items()})
            span = Span(span.start, end)
        if span.empty:
            return []
        return gaps_in(
            scope.feed, scope.calendar, coverage, scope.symbols, span, self.settings.backfill, members
        )

    def coverage(self, feed: Feed, symbols: Collection[str] = ()) -> Mapping[str, Coverage]:
        """One of `symbols` that a feed's files of actions do not name has none, if they can be read."""
        if feed.name not in self._coverage:
            self._coverage[feed.name] = coverage_as_of(self.connection, feed.name, self.commit)
        coverage = self._coverage[feed.name]
        if not (feed.kind.spec.files.covers_quiet_days and feed.from_files and coverage):
            return coverage
        absent = Coverage(held=(ALL_TIME,))
        failing = (state for state in coverage.values() if any(attempt.error for attempt in state.attempts))
        if state := next(failing, None):
            absent = Coverage(held=state.held, changed=state.changed, attempts=state.attempts)
        return dict.fromkeys(feed.matching(symbols) if feed.symbols else symbols, absent) | coverage

    def owed(self, scope: Scope) -> Span:
        """With no end given, the time whose records should be there by now."""
        if scope.span.end < FOREVER:
            return scope.bounds
        feed, calendar = scope.feed, scope.calendar
        end = expected_window(feed, calendar, self.now).end
        anchors = {state.anchor for state in self.coverage(feed).values() or [Coverage()]}
        return Span(scope.bounds.start, min(end, *(due_until(feed, calendar, end, each) for each in anchors)))


def _all_the_time(held: Members, bounds: Span, naming: Naming, coverage: Mapping[str, Coverage]) -> Members:
    """Every instrument that was ever held. A name that the feed lacks is owed only as a member."""
    whole = tickers_of(dict.fromkeys(instruments_of(held, naming), (bounds,)), naming)
    spans = {s: union(held.get(s, ()), whole.get(s, ()) if s in coverage else ()) for s in {*held, *whole}}
    return {symbol: its for symbol, its in sorted(spans.items()) if its}


def with_action_feeds(settings: Settings, names: Collection[str]) -> set[str]:
    """For taking their locks, before anything is read."""
    names = [*names, *(feed.name for feed in settings.feeds.values() if feed.continuous.keys() & names)]
    return {*names, *(feed.actions for name in names if (feed := settings.feeds.get(name)) and feed.actions)}
