"""Each feed's share of a plan: its symbols, its universe's members, and the actions that come with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from math import isnan

import numpy as np
import pyarrow as pa

from replay.history.adjusting import Closes, unapplied
from replay.history.instruments import (
    Instruments,
    Members,
    Naming,
    SymbolSpans,
    naming_within,
    with_other_symbols,
)
from replay.history.selection import find_feed, known_symbols, refuse_unknown, span_between
from replay.history.universes import members_within
from replay.plans.completeness import calendar_over, symbols_in
from replay.plans.linked import NO_SYMBOLS, actions_feed, as_actions, with_absent
from replay.plans.manifest import StepNote
from replay.plans.query import PlanQuery
from resources.calendars.calendar import Calendar
from resources.core.errors import UsageError
from resources.core.intervals import Span, clip
from resources.core.times import day_from_number
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed, Settings
from resources.store.changes import Selection
from resources.store.ledger import coverage_as_of


@dataclass(frozen=True)
class Share:
    selection: Selection
    calendar: Calendar
    coverage: Mapping[str, Coverage]
    symbols: list[str]
    naming: Naming
    members: Members | None = None
    actions: tuple[str, ...] | None = None  # of actions that come with prices: the sorts that are replayed

    @property
    def feed(self) -> Feed:
        return self.selection.feed


def shares_of(connection: Connection, settings: Settings, query: PlanQuery, as_of: datetime) -> list[Share]:
    """Each symbol must be in one of the feeds, and each feed must have one of the symbols."""
    feeds = [find_feed(connection, settings, name) for name in query.feeds]
    linked = {feed.name: actions for feed in feeds if (actions := actions_feed(connection, settings, feed))}
    feeds = [feed for feed in feeds if feed not in linked.values()]
    known = {feed.name: known_symbols(connection, feed) for feed in feeds}
    refuse_unknown(query.symbols or (), set().union(*known.values()), query.feeds)
    shares = {feed.name: _share(connection, settings, query, feed, known[feed.name], as_of) for feed in feeds}
    for actions in {feed.name: feed for feed in linked.values()}.values():
        followers = [shares[name] for name in linked if linked[name] == actions]
        shares[actions.name] = share = _of_actions(
            actions, coverage_as_of(connection, actions.name, as_of), followers, known
        )
        shares |= {each.feed.name: replace(each, naming=share.naming) for each in followers}
    return [share for _, share in sorted(shares.items())]


def _share(
    connection: Connection, settings: Settings, query: PlanQuery, feed: Feed, known: set[str], as_of: datetime
) -> Share:
    asked = query.symbols and tuple(symbol for symbol in query.symbols if symbol in known)
    if asked == ():
        raise UsageError(
            f"{feed.name} has none of the symbols asked for. Add one of its own, or leave it out."
        )
    calendar, coverage = (
        calendar_over(feed, query.start, query.end),
        coverage_as_of(connection, feed.name, as_of),
    )
    selection, members = Selection(feed, span_between(calendar, query.start, query.end), asked), None
    symbols = list(asked or symbols_in(feed, coverage, selection.span))
    if query.universe is not None:
        members = members_within(connection, settings, query.universe, selection, calendar, as_of)
        symbols, selection = list(members), replace(selection, symbols=tuple(members) or NO_SYMBOLS)
    naming = {s: its for s, its in naming_within(selection.span, coverage).items() if s in symbols}
    return Share(selection, calendar, with_absent(feed, coverage, symbols), symbols, naming, members)


def _of_actions(
    feed: Feed, coverage: dict[str, Coverage], followers: Sequence[Share], known: Mapping[str, set[str]]
) -> Share:
    first = followers[0]
    own = {symbol for each in followers for symbol in each.symbols if symbol in known[each.feed.name]}
    naming = naming_within(first.selection.span, coverage, *(each.coverage for each in followers))
    symbols = sorted(own | with_other_symbols(own, naming) & coverage.keys())
    return Share(
        Selection(feed, first.selection.span, tuple(symbols) or NO_SYMBOLS),
        first.calendar,
        with_absent(feed, coverage, symbols),
        symbols,
        {symbol: naming[symbol] for symbol in symbols if symbol in naming},
        None
        if first.members is None
        else {s: spans for each in followers for s, spans in (each.members or {}).items()},
        tuple({action: None for each in followers for action in unapplied(each.feed)}),
    )


class Sieve:
    """Makes events of the rows that the shares select. Some are left out, and each gets its instrument."""

    def __init__(self, shares: Sequence[Share]) -> None:
        self._shares = {share.feed.name: share for share in shares}
        self._instruments = {share.feed.name: Instruments(share.naming) for share in shares}
        self._members = {s.feed.name: SymbolSpans(s.members) for s in shares if s.members is not None}
        self._closes = {
            share.feed.name: Closes(share.feed, share.calendar, self._instruments[share.feed.name])
            for share in shares
            if share.members is not None and share.feed.actions in self._shares
        }
        self._actions: list[pa.Table] = []
        self.names = any(share.naming for share in shares)
        self.leaves_out = any(s.members is not None or s.actions == ("dividend",) for s in shares)

    def sifted(self, table: pa.Table) -> pa.Table:
        if not (self.names or self.leaves_out):
            return table
        kept, instruments = np.ones(len(table), bool), table["symbol"].combine_chunks()
        for name, share in self._shares.items():
            its = pc.equal(table["feed"], name).combine_chunks()
            rows, time = table.filter(its), share.feed.kind.time_field
            wanted = np.ones(len(rows), bool)
            if name in self._members:
                wanted = self._members[name].find(rows["symbol"], integers(rows[time])) >= 0
            if name in self._closes:
                self._closes[name].note(rows)
            if share.actions:
                self._actions.append(rows)
                wanted &= pc.is_in(rows["action"], pa.array(share.actions)).to_numpy()
            kept[its.to_numpy(zero_copy_only=False)] = wanted
            instruments = pc.replace_with_mask(
                instruments, its, self._instruments[name].of(rows, time).combine_chunks()
            )
        return (table.append_column("instrument", instruments) if self.names else table).filter(kept)

    def steps(self, name: str) -> Iterator[StepNote]:
        """Those that the events cannot give, since the day or the one before is outside a membership."""
        if name not in self._closes:
            return
        share = self._shares[name]
        linked = (rows.filter(pc.equal(rows["feed"], share.feed.actions)) for rows in self._actions)
        actions = as_actions(linked)
        renamed = {*share.naming, *(each.instrument for its in share.naming.values() for each in its)}
        for instrument, steps in sorted(self._closes[name].steps(actions).items()):
            spans = () if instrument in renamed else (share.members or {}).get(instrument, ())
            for day, ratio, amount, close, previous in steps.tolist():
                around = Span(*share.calendar.day_starts(np.array([day - 10, day + 1])).tolist())
                around = around.within(share.selection.span)
                if clip(spans, around) != (around,):
                    yield {
                        "instrument": instrument,
                        "ex_date": day_from_number(day).isoformat(),
                        "ratio": ratio,
                        "amount": amount,
                        "close": None if isnan(close) else close,
                        "previous": None if isnan(previous) else previous,
                    }
