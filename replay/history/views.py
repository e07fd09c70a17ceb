"""A feed's records as they are asked for: of one session, as longer bars, or a column for each symbol.

The store and a plan both give their rows and a `Scope`, so the same options give the same answer from either.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from replay.history.adjusting import Adjusting, Adjustment, Closes, adjusted
from replay.history.arguments import Moment
from replay.history.instruments import Instruments, Members, Naming, SymbolSpans
from replay.history.resampling import BARS, resampled, trading_times
from resources.calendars.calendar import Calendar, Ints
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span, union
from resources.core.times import FOREVER, parse_duration, parse_time
from resources.core.wording import counted
from resources.kinds import Kind
from resources.records.columns import DECIMALS, INTEGERS, event_schema, record_fields
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.settings.values import Timeframe

Gaps: TypeAlias = Sequence[Mapping[str, Any]]  # as a manifest has them
SESSIONS = ("all", "regular")
_MARKED = pa.schema(
    [*BARS.remove(BARS.get_field_index("reaches")), ("complete", pa.bool_()), ("reason", pa.string())]
)


class View:
    def __init__(
        self,
        timeframe: str | None,
        session: str,
        wide: str | None,
        revisions: bool,
        adjust: str | None = None,
        adjusted_to: Moment | None = None,
        reinvest: str | None = None,
        universe: str | None = None,
        *,
        floats: bool = False,
    ) -> None:
        """With `floats`, values may come as floats, which saves spelling them out."""
        if adjust is None and not (adjusted_to is None and reinvest is None):
            raise UsageError(
                'adjusted_to and reinvest go with adjust. Give that too, such as "total_return".'
            )
        if str(session).lower() not in SESSIONS:
            raise UsageError(f"{session!r} is not a session. Use {' or '.join(SESSIONS)}.")
        if revisions and (timeframe or wide):
            raise UsageError("timeframe and wide take each bar once, so they cannot go with revisions.")
        try:
            self.timeframe: Final = (
                None if timeframe is None else TypeAdapter(Timeframe).validate_python(timeframe)
            )
        except ValidationError as failure:
            raise UsageError(failure.errors()[0]["msg"].removeprefix("Value error, ")) from None
        self.step: Final = parse_duration(self.timeframe) if self.timeframe else 0
        self.regular: Final = session.lower() == "regular"
        self.wide: Final = wide
        self.revisions: Final = revisions
        self._adjustment: Final = None if adjust is None else Adjustment(adjust, adjusted_to, reinvest)
        self.adjusted_to: Final = adjusted_to
        self.universe: Final = universe
        self.floats: Final = floats

    def adjustment(self, feed: Feed) -> Adjustment | None:
        """None where the feed's source has done all that is asked."""
        return self._adjustment if self._adjustment and self._adjustment.has_work(feed) else None

    def schema(self, feed: Feed) -> pa.Schema:
        """The columns that it gives of `feed`, before any widening. It refuses what the feed cannot give."""
        if self.step and feed.kind not in (Kind.CANDLES, Kind.TRADES):
            raise UsageError(f"{feed.name} holds {feed.kind}. Bars are made only from candles or trades.")
        if self.step and feed.step and self.step % feed.step:
            raise UsageError(
                f"{feed.name} has {feed.timeframe} bars. Give a timeframe that is a multiple of that."
            )
        schema = (
            _MARKED
            if self.step
            else pa.schema(map(event_schema([feed.kind]).field, record_fields(feed.kind)))
        )
        if feed.listings:
            schema = schema.append(pa.field("instrument", pa.string()))
        if self.wide is None:
            return schema
        if not (self.step or feed.on_grid):
            way_out = 'Give a timeframe, such as "1m".' if feed.kind is Kind.TRADES else "Pivot its frame."
            raise UsageError(f"{feed.name} holds {feed.kind}, and wide needs bars. {way_out}")
        values = [name for name in schema.names if name in DECIMALS | INTEGERS | {"complete"}]
        if self.wide not in values:
            hint = suggestion(str(self.wide), values) or f" Use one of {', '.join(values)}."
            raise UsageError(f"wide is {self.wide!r}, which is no value of a bar.{hint}")
        return pa.schema(field for field in schema if field.name == self.wide or field.name not in values)


@dataclass(frozen=True)
class Scope:
    """What is known of a reading besides its rows."""

    feed: Feed
    load_calendar: Callable[[], Calendar]  # an exchange's takes a second, and many readings need none
    span: Span
    symbols: Sequence[str]
    lacking: Gaps  # for which a plan would be refused
    holes: Gaps  # every gap that a bar may span, settled or not yet due
    due: int  # the records before this should be there
    now: int
    named: bool  # the symbols were asked for by name
    naming: Naming
    members: Members | None = None
    adjusting: Adjusting | None = None

    @cached_property
    def calendar(self) -> Calendar:
        return self.load_calendar()

    @property
    def warning(self) -> str | None:
        if not self.lacking:
            return None
        first = "{symbol} from {from} to {to}: {reason}".format_map(self.lacking[0])
        if (feed := self.lacking[0]["feed"]) != self.feed.name:
            first += f", in {feed}"
        which = "It is" if len(self.lacking) == 1 else "The first is"
        return f"{self.feed.name} has {counted(len(self.lacking), 'gap')} in this range. {which} {first}."


class Reading(NamedTuple):
    scope: Scope
    view: View
    schema: pa.Schema
    tables: Iterator[pa.Table]

    @property
    def wide_index(self) -> str:
        return "trading_day" if self.view.timeframe == "1d" or self.scope.feed.daily else "open_time"


def viewed(scope: Scope, view: View, tables: Iterable[pa.Table]) -> Reading:
    """`tables` hold the records by time, and within an instant in the venue's order.

    They may reach beyond the scope's span and members, for the closes that adjusting needs.
    """
    feed, schema, how = scope.feed, view.schema(scope.feed), view.adjustment(scope.feed)
    instruments, time = Instruments(scope.naming), "open_time" if view.step else feed.kind.time_field
    closes = how and Closes(feed, scope.calendar, instruments)
    if how and closes and how.total_return:
        tables = map(closes.note, tables)
    if how or scope.members is not None:
        tables = _within(scope, tables)
    if view.regular and not feed.daily:
        calendar = scope.calendar
        tables = (rows.filter(calendar.hours.contain(trading_times(feed, calendar, rows))) for rows in tables)
    if view.step:
        marker = _Marker(scope, view.regular)
        tables = map(marker.marked, resampled(feed, scope.calendar, tables, view.step, regular=view.regular))
    if "instrument" in schema.names:
        tables = (table.append_column("instrument", instruments.of(table, time)) for table in tables)
    tables = (table.select(schema.names) for table in tables if len(table))
    if how and closes and scope.adjusting:
        tables = adjusted(tables, time, closes, scope.calendar, how, scope.adjusting, floats=view.floats)
    return Reading(scope, view, schema, tables)


def _within(scope: Scope, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    members = None if scope.members is None else SymbolSpans(scope.members)
    for table in tables:
        times = integers(table[scope.feed.kind.time_field])
        kept = (times >= scope.span.start) & (times < scope.span.end)
        if members:
            kept &= members.find(table["symbol"], times) >= 0
        yield table if kept.all() else table.filter(kept)


def widened(reading: Reading, rows: pa.Table) -> pa.Table:
    """The index, and then a column for each instrument. Nothing is filled in."""
    index, values = rows[reading.wide_index], rows[str(reading.view.wide)].combine_chunks()
    instruments = rows["instrument" if "instrument" in rows.column_names else "symbol"].cast(pa.string())
    symbols = sorted({*_without_rows(reading.scope, rows), *pc.unique(instruments).to_pylist()})
    _, firsts, lines = np.unique(integers(index), return_index=True, return_inverse=True)
    places = np.full((len(symbols), len(firsts)), -1)
    places[integers(pc.index_in(instruments, pa.array(symbols, pa.string()))), lines] = np.arange(len(rows))
    columns = (values.take(pa.array(column, mask=column < 0)) for column in places)
    return pa.table([index.take(firsts), *columns], names=[reading.wide_index, *symbols])


def _without_rows(scope: Scope, rows: pa.Table) -> Iterator[str]:
    """The instruments that get an empty column. One that was not listed gets none, unless it is named."""
    reasons: dict[str, set[str]] = defaultdict(set)
    for gap in scope.holes:
        reasons[gap["symbol"]].add(gap["reason"])
    for symbol in set(scope.symbols).difference(pc.unique(rows["symbol"]).to_pylist()):
        if scope.named or reasons[symbol] != {"not_listed"}:
            yield from [each.instrument for each in scope.naming.get(symbol, ())][-1:] or [symbol]


def incomplete_bars(rows: pa.Table) -> pa.Table:
    """Of bars that were made here. Their wide form has no column to say so."""
    return rows.select(["symbol", "open_time", "reason"]).filter(rows["reason"].is_valid())


class _Marker:
    """Says of each bar that was made whether it is whole, and if not, why."""

    def __init__(self, scope: Scope, regular: bool) -> None:
        self._scope, self._regular = scope, regular
        listed = [gap for gap in scope.holes if gap["reason"] != "not_listed"]
        self._accepted = _by_symbol(gap for gap in listed if gap["state"] == "accepted")
        self._missing = _by_symbol(gap for gap in listed if gap["state"] != "accepted")

    def marked(self, bars: pa.Table) -> pa.Table:
        scope = self._scope
        opens, closes, reaches = (integers(bars[name]) for name in ("open_time", "close_time", "reaches"))
        begins = scope.calendar.hours.next_open(opens) if self._regular and not scope.feed.daily else opens
        missing, accepted = (
            _overlap(spans, bars["symbol"], opens, closes) for spans in (self._missing, self._accepted)
        )
        cut_off = closes > np.maximum(min(scope.span.end, scope.now), reaches)
        reasons = {
            "unfinished": cut_off | (missing & (closes > scope.due)),
            "gap": missing,
            "partial": (begins < scope.span.start) | (reaches > closes),
            "accepted": accepted,
        }
        first = np.select(list(reasons.values()), list(range(len(reasons))), -1)
        # A bar is never dated before the last thing that it knows.
        known = pa.array(np.maximum(closes, reaches), bars["close_time"].type)
        bars = bars.set_column(bars.column_names.index("close_time"), "close_time", known)
        reason = pa.array(list(reasons)).take(pa.array(first, mask=first < 0))
        return bars.append_column("complete", reason.is_null()).append_column("reason", reason)


def _by_symbol(gaps: Iterable[Mapping[str, Any]]) -> dict[str, Ints]:
    """The starts and the ends of each symbol's gaps, in order, with one more that is never reached."""
    spans: dict[str, list[Span]] = defaultdict(list)
    for gap in gaps:
        spans[gap["symbol"]].append(Span(parse_time(gap["from"]), parse_time(gap["to"])))
    return {symbol: np.array([*union(its), (FOREVER, FOREVER)]).T for symbol, its in spans.items()}


def _overlap(gaps: Mapping[str, Ints], symbols: pa.ChunkedArray, opens: Ints, closes: Ints) -> np.ndarray:
    found = np.zeros(len(opens), bool)
    codes = integers(pc.index_in(symbols, pa.array(list(gaps), pa.string())).fill_null(-1))
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, codes[order].searchsorted(np.arange(len(gaps))))[1:]
    for rows, (starts, ends) in zip(groups, gaps.values(), strict=True):
        found[rows] = starts[ends.searchsorted(opens[rows], "right")] < closes[rows]
    return found
