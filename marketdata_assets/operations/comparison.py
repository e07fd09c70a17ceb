"""Where the stored bars of two feeds of candles disagree."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import feed_calendar
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span
from resources.core.times import DAY
from resources.coverage.fills import distance
from resources.coverage.pairing import by_a_split, counterparts, other_basis
from resources.postgres.locks import Connection
from resources.records.bars import PRICES
from resources.records.columns import TIME
from resources.records.tables import floats, pc
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.store.backends import record_store
from resources.store.ledger import read_coverage

_BARS_AT_ONCE = 200_000
COLUMNS = ["symbol", "open_time", "field", "a", "b", "bp"]


@dataclass
class Comparison:
    connection: Connection
    a: Feed
    b: Feed
    tolerance: float
    # Of bars: those in `both`, those of them that `differ`, and those that only `a` or only `b` has.
    counts: Counter[str] = field(default_factory=Counter)
    unpaired: list[str] = field(default_factory=list)  # symbols of either that the other lacks
    objection: str = ""  # to the first of those that the other only seems to have
    rescaled: list[str] = field(default_factory=list)  # symbols whose bars differ as across a split

    def differences(self, symbols: Collection[str], span: Span) -> Iterator[pa.Table]:
        """A row for each bar that differs, with the price in which it differs most."""
        self._refuse_unlike()
        ours, theirs = self._extents(self.a), self._extents(self.b)
        if unknown := set(symbols) - ours.keys():
            symbol = min(unknown)
            raise UsageError(f"{self.a.name} has no bars of {symbol!r}.{suggestion(symbol, ours)}")
        found = counterparts(self.a, ours, self.b, theirs)
        pairs = {symbol: pair.symbol for symbol, pair in found.items() if not pair.objection}
        alone = {*symbols} or ours.keys() | (theirs.keys() - pairs.values())
        self.unpaired = sorted(alone - pairs.keys())
        self.objection = next((found[symbol].objection for symbol in self.unpaired if symbol in found), "")
        for symbol in sorted(pairs.keys() & (symbols or pairs)):
            # Two calendars may begin one date at different times.
            whole = Span(*(np.array(theirs[pairs[symbol]]) + np.array([-DAY, DAY]) * self.a.daily).tolist())
            shared, length = ours[symbol].within(whole).within(span), _BARS_AT_ONCE * self.a.step
            for start in range(shared.start, shared.end, length):
                yield self._compared(symbol, pairs[symbol], Span(start, min(start + length, shared.end)))

    def _refuse_unlike(self) -> None:
        for feed in (self.a, self.b):
            if not feed.on_grid:
                raise UsageError(f"{feed.name} holds {feed.kind}, and only candles can be compared.")
        if self.a.step != self.b.step:
            lengths = f"{self.a.name} has {self.a.timeframe} bars and {self.b.name} has {self.b.timeframe}"
            raise UsageError(f"{lengths}. Only bars of one length can be compared.")
        if why := other_basis(self.a, self.b):
            raise UsageError(f"Nothing was compared, since {why} Compare their frames with adjust.")

    def _extents(self, feed: Feed) -> dict[str, Span]:
        coverage = read_coverage(self.connection, feed.name)
        return {symbol: state.records for symbol, state in coverage.items() if state.records}

    def _compared(self, symbol: str, other: str, span: Span) -> pa.Table:
        calendars = feed_calendar(self.a), feed_calendar(self.b)
        their_span = calendars[1].span_of(*calendars[0].days_of(span)) if self.a.daily else span
        a = record_store(self.connection, self.a).current(symbol, span)
        b = record_store(self.connection, self.b).current(other, their_span)
        key = "trading_day" if self.a.daily else "time_ns"
        _, in_a, in_b = np.intersect1d(integers(a[key]), integers(b[key]), return_indices=True)
        self.counts.update(both=len(in_a), a=len(a) - len(in_a), b=len(b) - len(in_b))
        a, b = a.take(in_a), b.take(in_b)
        apart = np.nan_to_num(
            [distance(self.a, floats(a[name]), floats(b[name])) for name in PRICES], posinf=1e6
        )
        differs = apart.max(axis=0) > self.tolerance
        self.counts.update(differ=int(differs.sum()))
        a, b, apart = a.filter(differs), b.filter(differs), apart[:, differs]
        if by_a_split(floats(a["close"]), floats(b["close"])):
            self.rescaled.append(symbol)
        worst = len(PRICES) - 1 - apart[::-1].argmax(axis=0)  # the close, among equals
        values = (pc.choose(worst, *(bars[name] for name in PRICES)) for bars in (a, b))
        columns = pa.repeat(symbol, len(a)), a["time_ns"].cast(TIME), pa.array(PRICES).take(worst), *values
        return pa.table([*columns, (apart.max(axis=0) * 10_000).round(2)], names=COLUMNS)
