"""Each trade with the quote that was in force strictly before it, on one clock."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from replay.history.arguments import Clock
from replay.history.gaps import NOT_IN_FEED, part_of
from replay.history.instruments import SymbolSpans
from replay.history.scope import Scope
from replay.history.shaping.reclocking import clock_times, in_clock_order
from replay.notes import GapNote, span_of, stretch
from resources.calendars.calendar import Ints
from resources.core.errors import UsageError
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import FOREVER, MINUTE
from resources.coverage.gaps import Reason
from resources.coverage.state import ALL_TIME
from resources.kinds import Kind
from resources.records.columns import TIME
from resources.records.decimals import joined
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

_VALUES = Kind.QUOTES.decimals
QUOTE_FIELDS = [*(pa.field(name, pa.string()) for name in _VALUES), pa.field("quote_time", TIME)]


class Quotes(NamedTuple):
    scope: Scope  # its `reach` and `members` are all that is known of
    tables: Iterable[pa.Table]  # in the market's order
    clock: Clock
    actions: pa.Table | None = None  # those that the trades are adjusted by


def refuse_unless_quotes(feed: Feed, symbols: Iterable[str], trades: Scope) -> None:
    if feed.kind is not Kind.QUOTES:
        raise UsageError(f"quotes is {feed.name!r}, which holds {feed.kind}. Name a feed of quotes.")
    if (own := sorted(symbols)) and trades.symbols and not {*own} & {*trades.symbols}:
        raise UsageError(
            f"{feed.name} has none of these trades' symbols: it has {own[0]}, where {trades.feed.name} has "
            f"{trades.symbols[0]}. Quotes are matched by symbol, so give both feeds the same names."
        )


def with_gaps_of(quotes: Scope, trades: Scope, owed: Span) -> Scope:
    """Trades are whole only with their quotes."""
    gaps = list(quotes.holes)
    for symbol in sorted({*trades.symbols} - {*quotes.symbols}):
        why = {"reason": NOT_IN_FEED, "state": "open", "attempts": 0, "note": ""}
        gaps.append(cast(GapNote, {"feed": quotes.feed.name, **stretch(symbol, owed), **why}))
    wanted = dict.fromkeys(trades.symbols, (owed,)) if trades.members is None else trades.members
    found: list[GapNote | None] = []
    for gap in gaps:
        found += [part_of(gap, span, quotes.hours) for span in clip(wanted.get(gap["symbol"], ()), owed)]
    return replace(trades, gaps=[*trades.gaps, *filter(None, found)])


def with_quotes(trades: Scope, tables: Iterable[pa.Table], quotes: Quotes) -> Iterator[pa.Table]:
    window, breaks = _Window(quotes), _breaks(quotes)
    of_any, by_symbol = union(*breaks.values()), SymbolSpans(breaks)
    for table in filter(len, tables):
        times = integers(clock_times(trades.feed, table, quotes.clock))
        floor = table[trades.feed.kind.time_field][-1].value
        if window.has_only_arrivals and table["received_at"].null_count < len(table):
            # The recorder's clock may be behind the venue's, and is the only one that both have.
            times = np.minimum(times, integers(table["received_at"].cast(pa.int64()).fill_null(FOREVER)))
            floor = min(floor, int(times[-1])) - MINUTE
        found = window.in_force(table["symbol"], times, floor)
        if found["replay_at"].null_count < len(found):
            # Gaps go by the time at which quotes are stored, so the quote's age is laid out from that.
            stored, timed = (
                integers(pc.coalesce(found[name], pa.array(times, TIME))) for name in window.times
            )
            until = stored + (times - timed) + 1
            if clip(of_any, Span(int(stored.min()), int(until.max()))):
                broken = by_symbol.overlap(table["symbol"], stored, until)
                found = found.take(pa.array(np.arange(len(found)), mask=broken))
        yield with_columns(
            table, {name: found[name] for name in _VALUES} | {"quote_time": found["replay_at"]}
        )


def last_quotes(feed: Feed, quotes: pa.Table, clock: Clock) -> pa.Table:
    """Each symbol's, of some in the market's order."""
    order = np.argsort(integers(clock_times(feed, quotes, clock)), kind="stable")
    codes = integers(quotes["symbol"].combine_chunks().dictionary_encode().indices)
    return quotes.take(order[_last_of_each(codes[order])])


def _breaks(quotes: Quotes) -> dict[str, Spans]:
    """What no quote outlasts: a gap, the time that was not read, and a change of the prices' basis."""
    scope, breaks = quotes.scope, defaultdict(list)
    for gap in scope.holes:
        if gap["reason"] != Reason.NO_TRADES:
            breaks[gap["symbol"]].append(span_of(gap))
    for symbol in scope.symbols:
        known = (ALL_TIME,) if scope.members is None else scope.members.get(symbol, ())
        breaks[symbol] += subtract([ALL_TIME], clip(known, scope.reach))
    if quotes.actions:
        times = integers(quotes.actions["effective_at"]).tolist()
        for symbol, time in zip(quotes.actions["symbol"].to_pylist(), times, strict=True):
            breaks[symbol].append(Span(time - 1, time))
    return {symbol: union(spans) for symbol, spans in breaks.items()}


class _Window:
    """The quotes that trades still to come may need. It reads on as they do, so memory does not grow."""

    def __init__(self, quotes: Quotes) -> None:
        feed = quotes.scope.feed
        self.times = feed.kind.time_field, "replay_at"
        self._symbols = pa.array(quotes.scope.symbols, pa.string())
        tables = filter(len, quotes.tables)
        first = list(islice(tables, 1))
        self.has_only_arrivals = any(table["quoted_at"].null_count == len(table) for table in first)
        self._coming = in_clock_order(
            feed, chain(first, tables), quotes.clock, ["symbol", self.times[0], *_VALUES]
        )
        self._rows = pa.schema([*QUOTE_FIELDS[:-1], *((name, TIME) for name in self.times)]).empty_table()
        self._codes = self._clocks = np.empty(0, np.int64)
        self._read_until = -FOREVER

    def in_force(self, symbols: pa.ChunkedArray, times: Ints, floor: int) -> pa.Table:
        """A row for each time. No later call has a time before `floor`."""
        codes, order = self._coded(symbols), None
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            codes, times = codes[order], times[order]
        parts, done = [], 0
        while done < len(times):
            if times[done] > self._read_until:
                self._read_on(min(floor, int(times[done])))
                continue
            ready = int(times.searchsorted(self._read_until, "right"))
            parts.append(self._last_before(codes[done:ready], times[done:ready]))
            done = ready
        return joined(parts) if order is None else joined(parts).take(np.argsort(order, kind="stable"))

    def _last_before(self, codes: Ints, times: Ints) -> pa.Table:
        places = self._clocks.searchsorted(times) - 1
        if len(self._symbols) > 1 and len(self._codes):
            order, count = np.argsort(self._codes, kind="stable"), len(self._codes)
            keys = np.append(self._codes[order] * count + order, -FOREVER)
            places = keys[keys[:-1].searchsorted(codes * count + places, "right") - 1] - codes * count
        absent = (places < 0) | (codes < 0)
        return self._rows.take(pa.array(places, mask=absent if absent.any() else None))

    def _read_on(self, floor: int) -> None:
        if (table := next(self._coming, None)) is None:
            self._read_until = FOREVER
            return
        old = int(self._clocks.searchsorted(floor))
        kept = np.append(_last_of_each(self._codes[:old]), np.arange(old, len(self._codes)))
        self._rows = joined([self._rows.take(kept), table.select(self._rows.column_names)]).combine_chunks()
        self._codes = np.append(self._codes[kept], self._coded(table["symbol"]))
        self._clocks = integers(self._rows["replay_at"])
        self._read_until = int(self._clocks[-1]) + 1

    def _coded(self, symbols: pa.ChunkedArray) -> Ints:
        if symbols[1:].equals(symbols[:-1]):  # most tables are of one symbol, which is seen at once
            return np.full(len(symbols), pc.index(self._symbols, symbols[0]).as_py())
        return integers(pc.index_in(symbols, self._symbols).fill_null(-1))


def _last_of_each(codes: Ints) -> Ints:
    """The place of each code's last, in order."""
    lasts = np.full(np.max(codes, initial=0) + 1, -1)
    np.maximum.at(lasts, codes, np.arange(len(codes)))
    return np.sort(lasts[lasts >= 0])
