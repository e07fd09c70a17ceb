"""Which of the rows that a plan's scopes select become its events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from replay.history.adjusting import Closes, latest_actions
from replay.history.continuous import roll_gaps
from replay.history.events import ROLL
from replay.history.instruments import SymbolSpans
from replay.history.scope import Scope
from replay.plans.manifest import StepNote
from resources.calendars.auctions import closing_auction_wait
from resources.core.intervals import Span, clip
from resources.core.times import day_from_number, day_number
from resources.records.actions import after_later_splits
from resources.records.order import in_market_order, with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers


class EventFilter:
    """Leaves out non-members, and actions that the prices have had. Each event gets its instrument."""

    def __init__(self, scopes: Sequence[Scope]) -> None:
        self._scopes = {scope.feed.name: scope for scope in scopes}
        self._members = {s.feed.name: SymbolSpans(s.members) for s in scopes if s.members is not None}
        self._closes = {
            name: Closes(self._scopes[name])
            for name in self._members
            if self._scopes[name].feed.actions in self._scopes or self._scopes[name].series
        }
        self._actions: dict[str | None, list[pa.Table]] = defaultdict(list)
        self.has_rolls = any(scope.series for scope in scopes)
        self.names_instruments = any(scope.naming for scope in scopes)
        self.leaves_out = bool(self._members) or any(
            s.action_types and "split" not in s.action_types for s in scopes
        )

    def events(self, table: pa.Table) -> pa.Table:
        if not (self.names_instruments or self.leaves_out):
            return table
        kept, instruments = np.ones(len(table), bool), table["symbol"].combine_chunks()
        for name, scope in self._scopes.items():
            its = pc.equal(table["feed"], name).combine_chunks()
            rows, time = table.filter(its), scope.feed.kind.time_field
            wanted = np.ones(len(rows), bool)
            if name in self._members:
                wanted = self._members[name].find(rows["symbol"], integers(rows[time])) >= 0
            if name in self._closes:
                self._closes[name].note(in_market_order(rows, time, [scope.feed]))
            if scope.splits:
                rows = after_later_splits(rows, scope.splits)
                amounts = pc.replace_with_mask(
                    table["amount"].combine_chunks(), its, rows["amount"].combine_chunks()
                )
                table = with_columns(table, {"amount": amounts})
            if scope.action_types:
                self._actions[name].append(rows)
                wanted &= pc.is_in(rows["action"], pa.array(scope.action_types)).to_numpy()
            kept[its.to_numpy(zero_copy_only=False)] = wanted
            own = scope.instruments.of(rows, time).combine_chunks()
            instruments = pc.replace_with_mask(instruments, its, own)
        if self.names_instruments:
            table = table.append_column("instrument", instruments)
        return table.filter(kept)

    def rolls(self) -> Iterator[dict[str, Any]]:
        """Once all the events have been seen. Each comes just after the closes that it is made at."""
        for name, closes in self._closes.items():
            scope = closes.scope
            for gap in chain(*roll_gaps(closes).values()):
                day = np.array([day_number(gap.last_day)])
                wait = closing_auction_wait(scope.feed.calendar) if scope.feed.daily else 0
                last_close = int(scope.calendar.day_closes(day)[0]) + wait
                closes_of_day = {"old_close": gap.old_close, "new_close": gap.new_close}
                prices = {key: None if each is None else f"{each:f}" for key, each in closes_of_day.items()}
                place = {"kind": ROLL, "feed": name, "symbol": gap.series, "instrument": gap.series}
                when = {"replay_at": last_close + 1, "trading_day": gap.last_day, "replay_sequence": 0}
                yield {**place, **when, **prices, "old": gap.old, "new": gap.new}

    def steps(self, name: str) -> Iterator[StepNote]:
        """Those that the events cannot give, since the day or the one before is outside a membership."""
        if name not in self._closes or (scope := self._scopes[name]).series:
            return
        actions = latest_actions(self._actions[scope.feed.actions])
        renamed = {*scope.naming, *(each.instrument for its in scope.naming.values() for each in its)}
        for instrument, steps in sorted(self._closes[name].steps(actions).items()):
            spans = () if instrument in renamed else (scope.members or {}).get(instrument, ())
            for day, ratio, amount, close, previous in steps.tolist():
                around = Span(*scope.calendar.day_starts(np.array([day - 10, day + 1])).tolist())
                around = around.within(scope.span)
                if clip(spans, around) != (around,):
                    yield {
                        "instrument": instrument,
                        "ex_date": day_from_number(day).isoformat(),
                        "ratio": ratio,
                        "amount": amount,
                        "close": None if isnan(close) else close,
                        "previous": None if isnan(previous) else previous,
                    }
