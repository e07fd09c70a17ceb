"""A feed's records as bars, each marked as complete or not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import cast

import numpy as np
import pyarrow as pa

from replay.history.instruments import Members, SymbolSpans, instruments_of
from replay.history.scope import Scope
from replay.history.shaping.bar_rules import BarRule
from replay.history.shaping.cutters import ByPeriod, BySize, ByTime, Cutter, Places
from replay.notes import GapNote, is_lacking, span_of, stretch
from resources.calendars.calendar import Ints
from resources.core.intervals import Span, clip, subtract, union
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.bar_times import on_the_bell
from resources.records.bars import FORMS, Form, counted_trades
from resources.records.columns import INTEGERS, TIME
from resources.records.decimals import with_text
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers

LAG = "lag"  # of a record that is timed by another clock: how far that is past the time that gaps go by


def bar_schema(kind: Kind) -> pa.Schema:
    form = FORMS[kind]
    values = {name: pa.int64() if name in INTEGERS else pa.string() for name in (*form.values, *form.closing)}
    marks = {"close_time": TIME, "trading_day": pa.date32(), "complete": pa.bool_(), "reason": pa.string()}
    return pa.schema({"symbol": pa.string(), "open_time": TIME} | values | marks)


def marked_bars(
    scope: Scope, tables: Iterable[pa.Table], rule: BarRule, *, regular: bool
) -> Iterator[pa.Table]:
    """From records in the venue's order. Time with no records has no bar."""
    feed = scope.feed
    cutter = (BySize if rule.by else ByTime)(feed, scope.calendar, rule, regular)
    if feed.kind.spec.makes_bars:
        tables = map(counted_trades, tables)
    bars = _resampled(cutter, FORMS[feed.kind], tables)
    if feed.kind.spec.makes_bars and not rule.by:  # trades that set no price make no bar by themselves
        bars = (table.filter(table["close"].is_valid()) for table in bars)
    return _marked(scope, cutter, bars, {})


def by_instrument(scope: Scope) -> Scope:
    """With each gap and membership under the name of the instrument or the series whose it then was."""

    def renamed(symbols: Members) -> Members:
        if not scope.series:
            return instruments_of(symbols, scope.naming)
        return {
            name: union(symbols.get(name, ()), *(clip(symbols.get(c.symbol, ()), span) for c, span in held))
            for name, held in scope.series.items()
        }

    holes: list[GapNote] = []
    for gap in scope.holes:
        for name, spans in renamed({gap["symbol"]: (span_of(gap),)}).items():
            holes += [cast(GapNote, {**gap, **stretch(name, span)}) for span in spans]
    members = None if scope.members is None or scope.series else renamed(scope.members)
    span = scope.span if scope.span.end < FOREVER else scope.bounds
    return replace(scope, gaps=holes, undue=(), members=members, span=Span(scope.bounds.start, span.end))


def period_bars(
    scope: Scope, days: Iterable[pa.Table], rule: BarRule, closing: Sequence[str], *, regular: bool
) -> Iterator[pa.Table]:
    """Weeks or months from daily bars whose `symbol` is as in `by_instrument`, which gives the scope."""
    cutter, form = ByPeriod(scope.feed, scope.calendar, rule, regular), FORMS[scope.feed.kind]
    form = form._replace(of_records=None, closing=(*form.closing, *closing))
    absent = {name: subtract([scope.span], spans) for name, spans in (scope.members or {}).items()}
    for bars in _marked(scope, cutter, _resampled(cutter, form, days), absent):
        yield with_columns(bars, {"trading_day": bars["number"].cast(pa.int32()).cast(pa.date32())})


def _marked(
    scope: Scope, cutter: Cutter, tables: Iterable[pa.Table], absent: Mapping[str, Sequence[Span]]
) -> Iterator[pa.Table]:
    """Each says whether it is whole, and if not, why."""
    calendar, feed, left_out = scope.calendar, scope.feed, SymbolSpans(absent)
    missing = spans_by_symbol(filter(is_lacking, scope.holes))
    accepted = spans_by_symbol(gap for gap in scope.holes if gap["state"] == "accepted")
    for bars in filter(len, tables):
        opens, closes, reaches, lag = (integers(bars[name]) for name in (*Places._fields[1:], LAG))
        symbols, begins = bars["symbol"], cutter.begins(bars)
        if cutter.regular and not feed.daily:
            begins = calendar.hours.next_open(begins)
        ends = closes if feed.on_grid else closes + on_the_bell(calendar, closes)
        since, until = opens - lag, np.maximum(closes, opens + 1) - lag
        has_gap = missing.overlap(symbols, since, until)
        cut_off = ends > np.maximum(min(scope.span.end, scope.now), reaches)
        cut_off |= (lag < 0) & (until > scope.reach.end)
        begun_before = (begins < scope.span.start) | (begins - lag < scope.reach.start)
        reasons = {
            "unfinished": cut_off | (has_gap & (closes > scope.due)),
            "gap": has_gap,
            "partial": begun_before | (reaches > closes) | left_out.overlap(symbols, begins, closes),
            "after_gap": (begins < opens) & missing.overlap(symbols, begins - lag, since),
            "accepted": accepted.overlap(symbols, since, until),
        }
        first = np.select(list(reasons.values()), list(range(len(reasons))), -1)
        reason = pa.array(list(reasons)).take(pa.array(first, mask=first < 0))
        # A bar is never dated before the last thing that it knows.
        close_time = pa.array(np.maximum(closes, reaches), TIME)
        times = {"open_time": pa.array(opens, TIME), "close_time": close_time}
        bars = with_columns(bars, times | {"complete": reason.is_null(), "reason": reason})
        # A range that begins on a bell leaves the ticks on it to the range before.
        yield bars.filter((ends == closes) | (closes > scope.span.start))


def through_the_bell(scope: Scope, rule: BarRule | None, limit: int = FOREVER) -> Scope:
    """Bars of ticks up to a bell take in the ticks on it, unless those lie past `limit`."""
    end = scope.span.end
    if not rule or scope.feed.on_grid or end >= limit or not on_the_bell(scope.calendar, end):
        return scope
    reach = Span(scope.reach.start, max(scope.reach.end, end + 1))
    return replace(scope, span=Span(scope.span.start, end + 1), reach=reach)


def spans_by_symbol(gaps: Iterable[GapNote]) -> SymbolSpans:
    spans: dict[str, list[Span]] = defaultdict(list)
    for gap in gaps:
        spans[gap["symbol"]].append(span_of(gap))
    return SymbolSpans({symbol: union(its) for symbol, its in spans.items()})


def _resampled(cutter: Cutter, form: Form, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each bar has the columns of `Places` too."""
    merging, forming = form._replace(of_records=None), list[pa.Table]()
    for records in filter(len, tables):
        bars = _bars(form, records, cutter.places(records))
        if forming:
            both = pa.concat_tables(chain(forming, [bars]))
            bars = _bars(merging, both, Places(*(integers(both[name]) for name in Places._fields)))
        done = cutter.are_done(bars, records)
        yield cutter.in_order(bars.filter(done))
        forming = [] if done.all() else [bars.filter(~done)]
    yield from map(cutter.in_order, forming)


def _bars(form: Form, records: pa.Table, places: Places) -> pa.Table:
    symbols = pc.index_in(records["symbol"], pc.unique(records["symbol"]).sort())
    bars = form.build(records, [places.number, integers(symbols)])
    firsts, lasts = integers(bars["first_row"]), integers(bars["last_row"])
    columns: dict[str, Ints | pa.ChunkedArray] = {name: bars[name] for name in form.values}
    columns |= {name: records[name].take(firsts) for name in ("symbol", "trading_day")}
    columns |= {name: with_text(records.select([name]).take(lasts))[name] for name in form.closing}
    columns |= {name: values[lasts] for name, values in places._asdict().items()}
    columns["open_time"] = places.open_time[firsts]
    columns[LAG] = records[LAG].take(lasts) if LAG in records.column_names else np.zeros_like(lasts)
    return pa.table(columns)
