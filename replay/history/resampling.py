"""A feed's records as bars of a timeframe, cut by the calendar, each marked as complete or not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from replay.history.instruments import SymbolSpans
from replay.history.scope import Scope
from replay.notes import GapNote, is_lacking, span_of
from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span, union
from resources.core.times import FOREVER
from resources.records.bar_times import bar_bounds, on_the_bell, stretches_of, trading_times
from resources.records.bars import RULES, bars_of_trades, counted_trades, longer_bars
from resources.records.columns import TIME
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

# `reaches` is where a bar's last part ends.
_BARS = pa.schema(
    {"symbol": pa.string(), "open_time": TIME}
    | dict.fromkeys(RULES, pa.string())
    | {"trade_count": pa.int64(), "close_time": TIME, "trading_day": pa.date32(), "reaches": pa.int64()}
)
MARKED_BARS = pa.schema([*list(_BARS)[:-1], ("complete", pa.bool_()), ("reason", pa.string())])


def marked_bars(scope: Scope, tables: Iterable[pa.Table], step: int, *, regular: bool) -> Iterator[pa.Table]:
    """Each says whether it is whole, and if not, why."""
    calendar, missing = scope.calendar, spans_by_symbol(filter(is_lacking, scope.holes))
    accepted = spans_by_symbol(gap for gap in scope.holes if gap["state"] == "accepted")
    for bars in _resampled(scope.feed, calendar, tables, step, regular=regular):
        opens, closes, reaches = (integers(bars[name]) for name in ("open_time", "close_time", "reaches"))
        begins = calendar.hours.next_open(opens) if regular and not scope.feed.daily else opens
        has_gap = missing.overlap(bars["symbol"], opens, closes)
        ends = closes if scope.feed.on_grid else closes + on_the_bell(calendar, closes)
        cut_off = ends > np.maximum(min(scope.span.end, scope.now), reaches)
        reasons = {
            "unfinished": cut_off | (has_gap & (closes > scope.due)),
            "gap": has_gap,
            "partial": (begins < scope.span.start) | (reaches > closes),
            "accepted": accepted.overlap(bars["symbol"], opens, closes),
        }
        first = np.select(list(reasons.values()), list(range(len(reasons))), -1)
        reason = pa.array(list(reasons)).take(pa.array(first, mask=first < 0))
        # A bar is never dated before the last thing that it knows.
        close_time = pa.array(np.maximum(closes, reaches), TIME)
        bars = with_columns(bars, {"close_time": close_time, "complete": reason.is_null(), "reason": reason})
        # A range that begins on a bell leaves the ticks on it to the range before.
        yield bars.filter((ends == closes) | (closes > scope.span.start))


def through_the_bell(scope: Scope, step: int, limit: int = FOREVER) -> Scope:
    """Bars of ticks up to a bell take in the ticks on it, unless those lie past `limit`."""
    end = scope.span.end
    if not step or scope.feed.on_grid or end >= limit or not on_the_bell(scope.calendar, end):
        return scope
    reach = Span(scope.reach.start, max(scope.reach.end, end + 1))
    return replace(scope, span=Span(scope.span.start, end + 1), reach=reach)


def spans_by_symbol(gaps: Iterable[GapNote]) -> SymbolSpans:
    spans: dict[str, list[Span]] = defaultdict(list)
    for gap in gaps:
        spans[gap["symbol"]].append(span_of(gap))
    return SymbolSpans({symbol: union(its) for symbol, its in spans.items()})


def _resampled(
    feed: Feed, calendar: Calendar, tables: Iterable[pa.Table], step: int, *, regular: bool
) -> Iterator[pa.Table]:
    """Records in the venue's order give `_BARS` by time and symbol. Time with no records has no bar."""

    def finished(bars: pa.Table) -> pa.Table:
        """Trades that set no price make no bar by themselves."""
        return bars if feed.on_grid else bars.filter(bars["close"].is_valid())

    build = longer_bars if feed.on_grid else bars_of_trades
    if not feed.on_grid:
        tables = map(counted_trades, tables)
    forming = _BARS.empty_table()
    for records in filter(len, tables):
        bars = _bars(build, records, _places(feed, calendar, records, step, regular))
        if len(forming):
            both = pa.concat_tables([forming, bars])
            bars = _bars(longer_bars, both, both)
        newest = integers(records[feed.kind.time_field])[-1:]
        newest = newest - on_the_bell(calendar, newest)
        [still_open], _ = bar_bounds(calendar, step, newest, regular=regular)
        done = int(integers(bars["open_time"]).searchsorted(still_open))
        yield finished(bars.slice(0, done))
        forming = bars.slice(done)
    yield finished(forming)


def _places(feed: Feed, calendar: Calendar, records: pa.Table, step: int, regular: bool) -> pa.Table:
    """For each record, the times of the bar that it is a part of."""
    times = reaches = trading_times(feed, calendar, records)
    opens, closes = bar_bounds(calendar, step, times, regular=regular)
    if feed.daily:
        closes = reaches = integers(records["close_time"])
    elif feed.on_grid:  # the last bar of a session is cut short by the bell
        reaches = np.minimum(integers(records["close_time"]), stretches_of(calendar, times).ends)
    return pa.table(
        {"open_time": pa.array(opens, TIME), "close_time": pa.array(closes, TIME), "reaches": reaches}
    )


def _bars(build: Callable[[pa.Table, list[Ints]], pa.Table], records: pa.Table, places: pa.Table) -> pa.Table:
    symbols = pc.index_in(records["symbol"], pc.unique(records["symbol"]).sort())
    bars = build(records, [integers(places["open_time"]), integers(symbols)])
    columns = {name: bars[name] for name in RULES}
    columns |= {name: records[name].take(bars["first_row"]) for name in ("symbol", "trading_day")}
    columns |= {name: places[name].take(bars["last_row"]) for name in ("open_time", "close_time", "reaches")}
    return pa.table(columns, schema=_BARS)
