"""A feed's records as they are asked for: of one session, as bars, with quotes, or a column for each symbol.

The store and a plan both give their rows and a `Scope`, so the same options give the same answer from either.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

import pyarrow as pa

from replay.history.adjusting import Adjustment, Closes, adjusted, latest_actions, within_days
from replay.history.arguments import (
    Clock,
    Moment,
    Names,
    Options,
    read_as_of,
    read_clock,
    read_moment,
    read_symbols,
)
from replay.history.continuous import BACK_ADJUSTMENTS, stitched
from replay.history.delistings import with_last_rows
from replay.history.fills import FILLED_FROM, filled_from, may_be_filled
from replay.history.instruments import SymbolSpans
from replay.history.scope import Scope
from replay.history.shaping.bar_rules import BarRule, read_bar_rule
from replay.history.shaping.depth import History, read_sampling
from replay.history.shaping.quoting import QUOTE_FIELDS, Quotes, with_quotes
from replay.history.shaping.reclocking import reclocked
from replay.history.shaping.resampling import bar_schema, by_instrument, marked_bars, period_bars
from replay.history.shaping.wide import Wide, widened
from resources.core.errors import UsageError, suggestion
from resources.core.times import DAY
from resources.kinds import Kind
from resources.records.actions import are
from resources.records.bar_times import trading_times
from resources.records.bars import FORMS
from resources.records.columns import DECIMALS, INTEGERS, event_schema, record_fields
from resources.records.decimals import Scales, float_schema, in_schema
from resources.records.order import with_columns
from resources.records.spool import Spool
from resources.records.trading_days import integers
from resources.settings.model import Feed, Prices

SESSIONS = ("all", "regular")
_OF_SERIES = (pa.field("contract", pa.string()), pa.field("raw_close", pa.string()))


class View:
    """All the options of one reading, checked. With `floats`, values may come as floats."""

    def __init__(
        self,
        start: Moment | None,
        end: Moment | None,
        options: Options,
        *,
        wide: Names | None = None,
        floats: bool = False,
    ) -> None:
        if unknown := options.keys() - Options.__annotations__:
            name = min(unknown)
            raise TypeError(f"{name!r} is not an option here.{suggestion(name, Options.__annotations__)}")
        self.start, self.end, self.floats = start, end, floats
        self.wide: Final = _fields_of(wide)
        # A wide table's columns say which field they are.
        self.names_fields: Final = not isinstance(wide, str)
        self.symbols: Final = read_symbols(options.get("symbols"))
        self.universe: Final = options.get("universe")
        self.members_only: Final = bool(options.get("members_only", True))
        self.as_of: Final = read_as_of(options.get("as_of"))
        self.revisions: Final = options.get("revisions", False)
        self.regular: Final = _is_regular(options.get("session", "all"))
        self.bars: Final = read_bar_rule(options)
        self.sampling: Final = read_sampling(options)
        self.quotes: Final = options.get("quotes")
        self.clock: Final = None if (clock := options.get("clock")) is None else read_clock(clock)
        self._refuse_clashes()
        adjust, to, reinvest = options.get("adjust"), options.get("adjusted_to"), options.get("reinvest")
        if (adjust is None or adjust in BACK_ADJUSTMENTS) and not (to is None and reinvest is None):
            raise UsageError('adjusted_to and reinvest go with adjust="total_return" or "splits".')
        self.rank: Final = options.get("rank")
        at_rolls = word if (word := str(adjust).lower()) in BACK_ADJUSTMENTS else None
        self.at_rolls: Final = None if self.wide == ("raw_close",) else at_rolls
        self._adjustment: Final = None if adjust is None or at_rolls else Adjustment(adjust, to, reinvest)
        self.moments: Final = [read_moment(at) for at in (start, end, to) if at is not None]

    def _refuse_clashes(self) -> None:
        if self.revisions and (self.bars or self.wide):
            raise UsageError("timeframe and wide take each bar once, so they cannot go with revisions.")
        if self.quotes is not None and (self.bars or not isinstance(self.quotes, str)):
            raise UsageError("quotes names one feed, and goes with single trades: not with bars of them.")
        if self.clock and not (self.quotes or self.bars or self.sampling):
            raise UsageError(
                "clock goes with quotes, timeframe, bar_by or every. Plain ticks show both their times."
            )
        if self.wide and self.bars and self.bars.by:
            raise UsageError("Each symbol's bars of a size have their own times, so they cannot be wide.")

    @property
    def bar_clock(self) -> Clock | None:
        """None where bars go by the time that their ticks are stored at."""
        return self.clock if self.bars else None

    def check_for(self, *, continuous: bool) -> None:
        if not continuous and (self.at_rolls or self.rank or "raw_close" in self.wide):
            raise UsageError(
                'rank, raw_close, "difference" and "ratio" are for a [continuous.NAME]. Read one by its name.'
            )
        if continuous and (self.symbols or self.universe or self.revisions or self._adjustment):
            raise UsageError(
                'A continuous series takes no symbols, universe or revisions. It adjusts by "difference" '
                'or "ratio".'
            )
        if self.rank not in (None, 1, 2):
            raise UsageError(
                f"rank is {self.rank!r}. Give 1 for the contract that is held, or 2 for the next."
            )

    def adjustment(self, feed: Feed) -> Adjustment | None:
        """None where the feed's source has done all that is asked."""
        return self._adjustment if self._adjustment and self._adjustment.has_work(feed) else None

    def schema(self, feed: Feed) -> pa.Schema:
        """The columns that it gives of `feed`, before any widening. It refuses what the feed cannot give."""
        if self.bars:
            self.bars.check_for(feed)
        if self.sampling and not feed.kind.spec.cumulative:
            raise UsageError(
                f"{feed.name} holds {feed.kind}, and every samples a book. For bars, give a timeframe."
            )
        if self.quotes is not None and feed.kind is not Kind.TRADES:
            raise UsageError(f"{feed.name} holds {feed.kind}, and quotes are joined only to trades.")
        if self.clock and not feed.kind.spec.clocks:
            raise UsageError(f"{feed.name} holds {feed.kind}, which have one time. Leave out clock.")
        records = pa.schema(map(event_schema([feed.kind]).field, record_fields(feed.kind)))
        schema = bar_schema(feed.kind) if self.bars else records
        if self.quotes:
            schema = pa.schema([*schema, *QUOTE_FIELDS])
        if self.wide:
            self._check_wide(feed, _values_in(schema))
        return schema.append(pa.field("instrument", pa.string())) if feed.listings else schema

    def _check_wide(self, feed: Feed, values: Sequence[str]) -> None:
        if not (self.bars or feed.on_grid or feed.kind.spec.unique):
            way_out = 'Give a timeframe, such as "1m".' if feed.kind in FORMS else "Pivot its frame."
            raise UsageError(f"{feed.name} holds {feed.kind}, and wide needs bars. {way_out}")
        for name in self.wide:
            if name not in (*values, "raw_close"):
                hint = suggestion(name, values) or f" Use one of {', '.join(values)}."
                raise UsageError(f"wide is {name!r}, which is no value of a bar.{hint}")

    def narrowed(self, schema: pa.Schema) -> pa.Schema:
        """Without the values that a wide table does not show."""
        if not self.wide:
            return schema
        wanted = {*self.wide, "close"} if "raw_close" in self.wide else self.wide
        unwanted = {FILLED_FROM, *_values_in(schema)}.difference(wanted)
        return pa.schema(field for field in schema if field.name not in unwanted)


def _values_in(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name in DECIMALS | INTEGERS | {"complete"}]


def _fields_of(wide: Names | None) -> tuple[str, ...]:
    if wide is None:
        return ()
    given = list(wide) if isinstance(wide, Iterable) and not isinstance(wide, str) else [wide]
    if not given:
        raise UsageError("The list for wide is empty. Name a value, such as close.")
    return tuple(dict.fromkeys(map(str, given)))


def _is_regular(session: str) -> bool:
    if str(session).lower() not in SESSIONS:
        raise UsageError(f"{session!r} is not a session. Use {' or '.join(SESSIONS)}.")
    return session.lower() == "regular"


class Reading(NamedTuple):
    scope: Scope
    view: View
    schema: pa.Schema
    tables: Iterator[pa.Table]
    closes: Closes | None = None  # of a continuous series' contracts, once the tables have been read

    @property
    def wide_index(self) -> str:
        feed, bars = self.scope.feed, self.view.bars
        if feed.daily or (bars and bars.step == DAY):
            return "trading_day"
        return "open_time" if bars else feed.kind.time_field

    def widened(self, rows: pa.Table) -> Wide:
        return widened(self.scope, rows, self.wide_index, self.view.wide)


def viewed(
    scope: Scope,
    view: View,
    tables: Iterable[pa.Table],
    actions: Sequence[pa.Table],
    quotes: Quotes | None = None,
) -> Reading:
    """`tables` hold the records of the scope's reach by time, and within an instant in the venue's order."""
    schema, closes = _columns(scope, view), Closes(scope) if scope.series else None
    # Weeks and months are made last, from days that are adjusted and stitched already.
    period = view.bars if view.bars and view.bars.period else None
    early, floats = schema if period else view.narrowed(schema), view.floats and not period
    if closes:
        bars = _shaped(scope, view, map(closes.note, tables), early)
        schema, early = (pa.schema([*each, *_OF_SERIES]) for each in (schema, early))
        early = early if period else view.narrowed(early)
        rows = stitched(bars, closes, view.at_rolls, early, floats=floats)
    else:
        rows = _adjusted(scope, view, tables, early, latest_actions(actions), quotes, floats=floats)
    schema = view.narrowed(schema)
    if period:
        rows = _in_periods(scope, rows, period, schema, regular=view.regular)
    if closes:
        scope = replace(scope, symbols=list(scope.series), named=True)
    return Reading(scope, view, schema, rows, closes)


def sampled(scope: Scope, view: View, books: Sequence[History]) -> Reading:
    assert view.sampling
    schema = view.sampling.schema
    rows = view.sampling.rows(scope, books, regular=view.regular, by_venue=view.clock is Clock.EXCHANGE)
    if scope.naming:
        schema = schema.append(pa.field("instrument", pa.string()))
        rows = (table.append_column("instrument", scope.instruments.of(table, "time")) for table in rows)
    return Reading(scope, view, schema, rows)


def _adjusted(
    scope: Scope,
    view: View,
    tables: Iterable[pa.Table],
    schema: pa.Schema,
    acts: pa.Table,
    quotes: Quotes | None,
    *,
    floats: bool,
) -> Iterator[pa.Table]:
    feed, bars, how = scope.feed, view.bars, view.adjustment(scope.feed)
    if not how or (feed.prices is Prices.ADJUSTED and not len(acts)):
        return _shaped(scope, view, tables, schema, quotes)
    closes, time = Closes(scope), feed.kind.time_field
    tables = map(closes.note, tables) if how.total_return else tables
    # Such a bar may have prices from both sides of an action, or must count sizes as they are shown.
    if bars and any((bars.by, view.clock, within_days(scope, acts))):
        return _shaped(scope, view, adjusted(tables, time, closes, how, acts, floats=False), schema)
    shaped = _shaped(scope, view, tables, schema, quotes and quotes._replace(actions=acts))
    step = bars.step if bars else feed.step  # none for ticks
    if how.total_return and step and are(acts, "delisting").any():
        shaped = with_last_rows(shaped, closes, acts, step)
    return adjusted(shaped, "open_time" if bars else time, closes, how, acts, floats=floats)


def _in_periods(
    scope: Scope, days: Iterable[pa.Table], rule: BarRule, schema: pa.Schema, *, regular: bool
) -> Iterator[pa.Table]:
    """A bar is of one instrument, under the ticker that it had last."""
    scope, name = by_instrument(scope), "instrument" if "instrument" in schema.names else "symbol"
    days = (with_columns(table, {"ticker": table["symbol"], "symbol": table[name]}) for table in days)
    closing = ["ticker", *(field.name for field in _OF_SERIES if field.name in schema.names)]
    for bars in period_bars(scope, days, rule, closing, regular=regular):
        fills = filled_from(scope, bars, longer=True)
        bars = with_columns(
            bars, {"instrument": bars["symbol"], "symbol": bars["ticker"], FILLED_FROM: fills}
        )
        yield bars.select(schema.names)


def _columns(scope: Scope, view: View) -> pa.Schema:
    schema = view.schema(scope.feed)
    if scope.naming and "instrument" not in schema.names:
        schema = schema.append(pa.field("instrument", pa.string()))
    return schema.append(pa.field(FILLED_FROM, pa.string())) if may_be_filled(scope) else schema


def _shaped(
    scope: Scope, view: View, tables: Iterable[pa.Table], schema: pa.Schema, quotes: Quotes | None = None
) -> Iterator[pa.Table]:
    tables, time = _wanted(scope, view, tables), scope.feed.kind.time_field
    if quotes:
        tables = with_quotes(scope, tables, quotes)
    if view.bars:
        tables, time = marked_bars(scope, tables, view.bars, regular=view.regular), "open_time"
    if "instrument" in schema.names:
        tables = (table.append_column("instrument", scope.instruments.of(table, time)) for table in tables)
    if FILLED_FROM in schema.names:
        longer = bool(view.bars) and not scope.feed.daily
        tables = (
            table.append_column(FILLED_FROM, filled_from(scope, table, longer=longer)) for table in tables
        )
    return (table.select(schema.names) for table in tables if len(table))


def _wanted(scope: Scope, view: View, tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
    feed = scope.feed
    if view.bar_clock:
        tables = reclocked(scope, tables, view.bar_clock)
    if scope.reach != scope.span or scope.members is not None or view.bar_clock:
        tables = _within(scope, tables)
    if view.regular and not feed.daily:
        calendar = scope.calendar
        tables = (rows.filter(calendar.hours.contain(trading_times(feed, calendar, rows))) for rows in tables)
    return tables


def _within(scope: Scope, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    members = None if scope.members is None else SymbolSpans(scope.members)
    for table in tables:
        times = integers(table[scope.feed.kind.time_field])
        kept = (times >= scope.span.start) & (times < scope.span.end)
        if members:
            kept &= members.find(table["symbol"], times) >= 0
        yield table if kept.all() else table.filter(kept)


def wide_table(reading: Reading, rows: pa.Table) -> pa.Table:
    """The index, and then a column for each instrument. With a list of fields, each is FIELD_INSTRUMENT."""
    wide, named = reading.widened(rows), reading.view.names_fields
    names = [f"{field}_{each}" if named else each for field in wide.values for each in wide.instruments]
    return pa.table([wide.index, *chain(*wide.values.values())], names=[reading.wide_index, *names])


def as_numbers(reading: Reading, folder: Path) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """With `DECIMAL` or doubles for decimal text. A scale is known only when every row has been seen."""
    schema, tables = float_schema(reading.schema), reading.tables
    if not reading.view.floats:
        spool, scales = Spool(folder), Scales("Ask for floats, or for CSV, or leave that day out.")
        for table in tables:
            scales.add(table)
            spool.add(table)
        schema, tables = scales.schema(reading.schema), spool.take()
    return schema, (in_schema(table, schema) for table in tables)
