"""A feed's records as they are asked for: of one session, as longer bars, or a column for each symbol.

The store and a plan both give their rows and a `Scope`, so the same options give the same answer from either.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from replay.history.adjusting import Adjustment, Closes, adjusted, latest_actions, within_days
from replay.history.arguments import Moment, Options, read_as_of, read_moment, read_symbols
from replay.history.continuous import BACK_ADJUSTMENTS, stitched
from replay.history.delistings import with_last_rows
from replay.history.fills import FILLED_FROM, filled_from, may_be_filled
from replay.history.instruments import SymbolSpans
from replay.history.resampling import MARKED_BARS, marked_bars
from replay.history.scope import Scope
from resources.core.errors import UsageError, suggestion
from resources.core.times import DAY, parse_duration
from resources.records.actions import are
from resources.records.bar_times import trading_times
from resources.records.columns import DECIMALS, INTEGERS, event_schema, record_fields
from resources.records.decimals import Scales, float_schema, in_schema
from resources.records.spool import Spool
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.settings.values import Timeframe

SESSIONS = ("all", "regular")


class View:
    """All the options of one reading, checked. With `floats`, values may come as floats."""

    def __init__(
        self,
        start: Moment | None,
        end: Moment | None,
        options: Options,
        *,
        wide: str | None = None,
        floats: bool = False,
    ) -> None:
        for name in options.keys() - Options.__annotations__:
            raise TypeError(f"{name!r} is not an option here.{suggestion(name, Options.__annotations__)}")
        self._raw_closes: Final = wide == "raw_close"
        self.start, self.end, self.floats = start, end, floats
        self.wide: Final = "close" if self._raw_closes else wide
        self.symbols: Final = read_symbols(options.get("symbols"))
        self.universe: Final = options.get("universe")
        self.members_only: Final = bool(options.get("members_only", True))
        self.as_of: Final = read_as_of(options.get("as_of"))
        self.revisions: Final = options.get("revisions", False)
        self.regular: Final = _is_regular(options.get("session", "all"))
        self.step: Final = _step_of(options.get("timeframe"))
        if self.revisions and (self.step or wide):
            raise UsageError("timeframe and wide take each bar once, so they cannot go with revisions.")
        adjust, to, reinvest = options.get("adjust"), options.get("adjusted_to"), options.get("reinvest")
        if (adjust is None or adjust in BACK_ADJUSTMENTS) and not (to is None and reinvest is None):
            raise UsageError('adjusted_to and reinvest go with adjust="total_return" or "splits".')
        self.rank: Final = options.get("rank")
        at_rolls = word if (word := str(adjust).lower()) in BACK_ADJUSTMENTS else None
        self.at_rolls: Final = None if self._raw_closes else at_rolls
        self._adjustment: Final = None if adjust is None or at_rolls else Adjustment(adjust, to, reinvest)
        self.moments: Final = [read_moment(at) for at in (start, end, to) if at is not None]

    def check_for(self, *, continuous: bool) -> None:
        if not continuous and (self.at_rolls or self.rank or self._raw_closes):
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
        if self.step and not (feed.on_grid or feed.kind.spec.makes_bars):
            raise UsageError(f"{feed.name} holds {feed.kind}. Bars are made only from candles or trades.")
        if self.step and feed.step and self.step % feed.step:
            raise UsageError(
                f"{feed.name} has {feed.timeframe} bars. Give a timeframe that is a multiple of that."
            )
        records = pa.schema(map(event_schema([feed.kind]).field, record_fields(feed.kind)))
        schema = MARKED_BARS if self.step else records
        if feed.listings:
            schema = schema.append(pa.field("instrument", pa.string()))
        return schema if self.wide is None else self._with_one_value(feed, schema)

    def _with_one_value(self, feed: Feed, schema: pa.Schema) -> pa.Schema:
        if not (self.step or feed.on_grid):
            way_out = 'Give a timeframe, such as "1m".' if feed.kind.spec.makes_bars else "Pivot its frame."
            raise UsageError(f"{feed.name} holds {feed.kind}, and wide needs bars. {way_out}")
        values = [name for name in schema.names if name in DECIMALS | INTEGERS | {"complete"}]
        if self.wide not in values:
            hint = suggestion(str(self.wide), values) or f" Use one of {', '.join(values)}."
            raise UsageError(f"wide is {self.wide!r}, which is no value of a bar.{hint}")
        return pa.schema(field for field in schema if field.name == self.wide or field.name not in values)


def _is_regular(session: str) -> bool:
    if str(session).lower() not in SESSIONS:
        raise UsageError(f"{session!r} is not a session. Use {' or '.join(SESSIONS)}.")
    return session.lower() == "regular"


def _step_of(timeframe: str | None) -> int:
    try:
        return 0 if timeframe is None else parse_duration(TypeAdapter(Timeframe).validate_python(timeframe))
    except ValidationError as failure:
        raise UsageError(failure.errors()[0]["msg"].removeprefix("Value error, ")) from None


class Reading(NamedTuple):
    scope: Scope
    view: View
    schema: pa.Schema
    tables: Iterator[pa.Table]
    closes: Closes | None = None  # of a continuous series' contracts, once the tables have been read

    @property
    def wide_index(self) -> str:
        return "trading_day" if self.view.step == DAY or self.scope.feed.daily else "open_time"


def viewed(scope: Scope, view: View, tables: Iterable[pa.Table], actions: Sequence[pa.Table]) -> Reading:
    """`tables` hold the records of the scope's reach by time, and within an instant in the venue's order."""
    schema, how = _columns(scope, view), view.adjustment(scope.feed)
    time = "open_time" if view.step else scope.feed.kind.time_field
    if scope.series:
        return _continuous(scope, view, tables, schema)
    if not how:
        return Reading(scope, view, schema, _shaped(scope, view, tables, schema, time))
    closes, acts = Closes(scope), latest_actions(actions)
    tables = map(closes.note, tables) if how.total_return else tables
    if view.step and within_days(scope, acts):  # a longer bar may have prices from both sides of one
        tables = adjusted(tables, scope.feed.kind.time_field, closes, how, acts, floats=False)
        return Reading(scope, view, schema, _shaped(scope, view, tables, schema, time))
    shaped = _shaped(scope, view, tables, schema, time)
    if how.total_return and (view.step or scope.feed.on_grid) and are(acts, "delisting").any():
        shaped = with_last_rows(shaped, closes, acts, view.step or scope.feed.step)
    return Reading(scope, view, schema, adjusted(shaped, time, closes, how, acts, floats=view.floats))


def _continuous(scope: Scope, view: View, tables: Iterable[pa.Table], schema: pa.Schema) -> Reading:
    closes = Closes(scope)
    bars = _shaped(scope, view, map(closes.note, tables), schema, "open_time")
    if not view.wide:
        schema = pa.schema([*schema, ("contract", pa.string()), ("raw_close", pa.string())])
    rows = stitched(bars, closes, view.at_rolls, schema, floats=view.floats)
    return Reading(replace(scope, symbols=list(scope.series), named=True), view, schema, rows, closes)


def _columns(scope: Scope, view: View) -> pa.Schema:
    schema = view.schema(scope.feed)
    if scope.naming and "instrument" not in schema.names:
        schema = schema.append(pa.field("instrument", pa.string()))
    if may_be_filled(scope) and not view.wide:
        schema = schema.append(pa.field(FILLED_FROM, pa.string()))
    return schema


def _shaped(
    scope: Scope, view: View, tables: Iterable[pa.Table], schema: pa.Schema, time: str
) -> Iterator[pa.Table]:
    feed = scope.feed
    if scope.reach != scope.span or scope.members is not None:
        tables = _within(scope, tables)
    if view.regular and not feed.daily:
        calendar = scope.calendar
        tables = (rows.filter(calendar.hours.contain(trading_times(feed, calendar, rows))) for rows in tables)
    if view.step:
        tables = marked_bars(scope, tables, view.step, regular=view.regular)
    if "instrument" in schema.names:
        tables = (table.append_column("instrument", scope.instruments.of(table, time)) for table in tables)
    if FILLED_FROM in schema.names:
        tables = (t.append_column(FILLED_FROM, filled_from(scope, t, longer=bool(view.step))) for t in tables)
    return (table.select(schema.names) for table in tables if len(table))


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
