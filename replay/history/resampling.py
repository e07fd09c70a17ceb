"""Longer bars from shorter ones or from trades, cut by the calendar. Sums are exact."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.core.times import DAY, FOREVER
from resources.kinds import Kind
from resources.kinds.trades import CountsFor
from resources.records.columns import TIME
from resources.records.decimals import exact, plain_text
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

# How each column of a bar follows from those of its parts. `reaches` is where its last part ends.
_RULES = {
    **{"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum", "adj_close": "last"},
    **{"quote_volume": "sum", "taker_buy_volume": "sum", "trade_count": "sum"},
    **{"close_time": "max", "trading_day": "min", "reaches": "max"},
}
_TYPES = {"trade_count": pa.int64(), "close_time": TIME, "trading_day": pa.date32(), "reaches": pa.int64()}
BARS = pa.schema(
    {"symbol": pa.string(), "open_time": TIME} | {name: _TYPES.get(name, pa.string()) for name in _RULES}
)
# A sum that left out a part with no value would look whole.
_ALL_OR_NOTHING = pc.ScalarAggregateOptions(skip_nulls=False)


class Stretches(NamedTuple):
    """For each of some times, the stretch of trading or of closed time that holds it, within its day."""

    starts: Ints
    ends: Ints
    origins: Ints  # what bars count from
    trading: np.ndarray


def stretches_of(calendar: Calendar, times: Ints) -> Stretches:
    """Bars count from each open and each close, but before the day's first open they count back from it."""
    opens, closes = (
        np.r_[-FOREVER, edges, FOREVER] for edges in (calendar.hours.opens, calendar.hours.closes)
    )
    last, days = opens.searchsorted(times, "right") - 1, calendar.day_numbers(times)
    trading, dawn, dusk = times < closes[last], calendar.day_starts(days), calendar.day_starts(days + 1)
    starts = np.where(trading, opens[last], np.maximum(closes[last], dawn))
    ends = np.where(trading, closes[last], np.minimum(opens[last + 1], dusk))
    return Stretches(
        starts, ends, np.where(~trading & (starts == dawn) & (ends < dusk), ends, starts), trading
    )


def bar_bounds(calendar: Calendar, step: int, times: Ints, *, regular: bool) -> tuple[Ints, Ints]:
    """The open and the close of the bar that holds each time."""
    if step == DAY:
        days = calendar.day_numbers(times)
        return calendar.day_starts(days), calendar.day_closes(days) if regular else calendar.day_starts(
            days + 1
        )
    starts, ends, origins, _ = stretches_of(calendar, times)
    opens = times - (times - origins) % step
    return np.maximum(opens, starts), np.minimum(opens + step, ends)


def trading_times(feed: Feed, calendar: Calendar, records: pa.Table) -> Ints:
    """Each record's time. A bar that opens before the market and reaches into its hours has the market's."""
    times = integers(records[feed.kind.time_field])
    if not feed.on_grid:
        return times
    opened = calendar.hours.next_open(times)
    return np.where(opened < integers(records["close_time"]), opened, times)


def resampled(
    feed: Feed, calendar: Calendar, tables: Iterable[pa.Table], step: int, *, regular: bool
) -> Iterator[pa.Table]:
    """Records in the venue's order give `BARS` by time and symbol. Time with no records has no bar."""
    forming = BARS.empty_table()
    for records in tables:
        if feed.kind is Kind.TRADES and records["price"].null_count:
            records = records.filter(records["price"].is_valid())
        if _has_conditions(records):
            records = records.filter(
                pc.not_equal(records["counts_for"], CountsFor.NOTHING.value).fill_null(True)
            )
        if len(records):
            bars = _combined(_parts(feed, calendar, records, step, regular))
            bars = _combined(_as_exact(pa.concat_tables([forming, bars]))) if len(forming) else bars
            newest = integers(records[feed.kind.time_field])[-1:]
            [still_open], _ = bar_bounds(calendar, step, newest, regular=regular)
            done = int(integers(bars["open_time"]).searchsorted(still_open))
            yield _priced(feed, bars.slice(0, done))
            forming = bars.slice(done)
    yield _priced(feed, forming)


def _has_conditions(records: pa.Table) -> bool:
    return "counts_for" in records.column_names and records["counts_for"].null_count < len(records)


def _priced(feed: Feed, bars: pa.Table) -> pa.Table:
    """Trades that set no price make no bar by themselves."""
    return (
        bars.filter(bars["close"].is_valid())
        if feed.kind is Kind.TRADES and bars["close"].null_count
        else bars
    )


def _parts(feed: Feed, calendar: Calendar, records: pa.Table, step: int, regular: bool) -> pa.Table:
    """Each record as a bar of its own, with the times of the bar that it is a part of."""
    times = trading_times(feed, calendar, records)
    opens, closes = bar_bounds(calendar, step, times, regular=regular)
    if feed.daily:
        closes = reaches = integers(records["close_time"])
    elif feed.on_grid:  # the last bar of a session is cut short by the bell
        reaches = np.minimum(integers(records["close_time"]), stretches_of(calendar, times).ends)
    else:
        reaches = times
    values = _as_exact(records) if feed.on_grid else _of_trades(records)
    columns = {name: values[name] for name in values.column_names if name in _RULES} | {
        "symbol": records["symbol"],
        "trading_day": records["trading_day"],
        "open_time": pa.array(opens, TIME),
        "close_time": pa.array(closes, TIME),
        "reaches": reaches,
    }
    return pa.table(columns)


def _as_exact(bars: pa.Table) -> pa.Table:
    numbers = Kind.CANDLES.decimals
    return pa.table({n: exact(n, bars[n]) if n in numbers else bars[n] for n in bars.column_names})


def _of_trades(trades: pa.Table) -> pa.Table:
    price, size = exact("price", trades["price"]), exact("size", trades["size"])
    fits = price.type.precision + size.type.precision < 76
    sets_price = pc.if_else(trades["counts_for"].is_null(), price, None) if _has_conditions(trades) else price
    return pa.table(
        dict.fromkeys(("open", "high", "low", "close"), sets_price)
        | {
            "volume": size,
            "quote_volume": pc.multiply(price, size) if fits else pa.nulls(len(trades), size.type),
            "taker_buy_volume": pc.if_else(pc.equal(trades["side"], "buy"), size, pa.scalar(0, size.type)),
            "trade_count": np.ones(len(trades), np.int64),
        }
    )


def _combined(parts: pa.Table) -> pa.Table:
    """One row of `BARS` for each symbol and open."""
    rules = {
        name: rule
        for name, rule in _RULES.items()
        if name in parts.column_names and parts[name].null_count < len(parts)
    }
    # Arrow has no `first` for decimals, so it is asked for the number of that row.
    ends, rows = [name for name, rule in rules.items() if rule in ("first", "last")], np.arange(len(parts))
    numbered = {name: pc.if_else(parts[name].is_valid(), rows, None) for name in ends}
    given = pa.table({name: numbered.get(name, parts[name]) for name in ("open_time", "symbol", *rules)})
    asked: Any = [(name, rule, _ALL_OR_NOTHING if rule == "sum" else None) for name, rule in rules.items()]
    groups = given.group_by(["open_time", "symbol"], use_threads=False).aggregate(asked)
    groups = groups.sort_by([("open_time", "ascending"), ("symbol", "ascending")])
    columns = {"symbol": groups["symbol"], "open_time": groups["open_time"]}
    for name, rule in _RULES.items():
        column = groups[f"{name}_{rule}"] if name in rules else pa.nulls(len(groups), BARS.field(name).type)
        column = parts[name].take(column) if name in ends else column
        columns[name] = plain_text(column.combine_chunks()) if pa.types.is_decimal(column.type) else column
    return pa.table(columns, schema=BARS)
