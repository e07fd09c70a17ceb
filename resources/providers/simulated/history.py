"""A made-up market. Each tick is a function of the seed, the symbol and its number, so any range agrees with
any other, and candles, trades and quotes agree with each other."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints, feed_calendar
from resources.calendars.grid import bar_grid
from resources.calendars.names import ALWAYS_OPEN
from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import HOUR, MICROSECOND, MILLISECOND, MINUTE
from resources.kinds import Kind
from resources.providers.base import Answer, ProviderContext
from resources.providers.simulated.options import TICKS_PER_MINUTE, SimulatedFeed
from resources.providers.simulated.shares import action_columns, before_actions
from resources.records.columns import TIME
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.ledger import first_requests

_SPACING = MINUTE // TICKS_PER_MINUTE
_DAYS_PER_ANSWER = 30
_SOURCE = "simulated data, not real"


def answers(feed: SimulatedFeed, symbol: str, span: Span) -> Iterator[Answer]:
    calendar = feed_calendar(feed)
    seed = zlib.crc32(f"{feed.options.seed} {symbol}".encode())
    days = 1 if feed.options.faults else _DAYS_PER_ANSWER
    if feed.kind is Kind.ACTIONS:
        yield Answer(span, [pa.table(action_columns(feed, calendar, symbol))], _SOURCE, complete=True)
        return
    start = span.start
    while start < span.end:
        end = min(span.end, calendar.span_of(calendar.day_of(start) + timedelta(days)).start)
        records = pa.table(_columns(feed, calendar, symbol, seed, Span(start, end)))
        yield Answer(Span(start, end), [records], _SOURCE, complete=True, dense_ids=has_dense_ids(feed))
        start = end


def has_dense_ids(feed: SimulatedFeed) -> bool:
    return feed.kind is Kind.TRADES and feed.calendar == ALWAYS_OPEN and not feed.closed


def _noise(seed: int, numbers: Ints) -> Ints:
    """62 well-mixed bits for each number."""
    mixed = (numbers.astype(np.uint64) + np.uint64(seed << 20)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed ^ (mixed >> np.uint64(29))) >> np.uint64(2)).astype(np.int64)


def _mid_cents(seed: int, numbers: Ints) -> Ints:
    """Slow and quick swings, in whole numbers so that every machine gets the same."""
    level = 5_000 + seed % 45_000
    cents = np.full(len(numbers), level)
    for period, share in ((2**21, 4), (2**15, 25), (2**10, 120), (2**6, 600)):
        knots, within = np.divmod(numbers, period)
        first = int(knots[0]) if len(knots) else 0
        heights = _noise(seed + period, np.arange(first, int(knots.max(initial=first)) + 2)) % (
            level // share + 1
        )
        cents += heights[knots - first] + np.diff(heights)[knots - first] * within // period
    return cents


def _decimal(units: Ints, unit: str) -> pa.Array:
    return pc.multiply(pa.array(units).cast(pa.decimal128(19, 0)), pa.scalar(Decimal(unit)))


def _columns(feed: SimulatedFeed, calendar: Calendar, symbol: str, seed: int, span: Span) -> dict[str, Any]:
    end = span.end if feed.daily else span.end + feed.step
    numbers = np.arange(span.start // _SPACING, end // _SPACING + 1)
    numbers = numbers[calendar.hours.contain(numbers * _SPACING)]
    noise, mid = _noise(seed, numbers), _mid_cents(seed, numbers)
    times = numbers * _SPACING + MILLISECOND + noise % ((_SPACING - MILLISECOND) // MICROSECOND) * MICROSECOND
    mid = before_actions(feed, calendar, symbol, times, mid)
    buys, sizes = (noise >> 40) & 1, 1 + (noise >> 44) % 2_000
    prices = mid + 2 * buys - 1  # at the ask or the bid of the quote just before
    if feed.kind is Kind.TRADES:
        return {
            "executed_at": pa.array(times, TIME),
            "price": _decimal(prices, "0.01"),
            "size": _decimal(sizes, "0.001"),
            "trade_id": numbers,
            "side": pa.array(["sell", "buy"]).take(buys),
        }
    if feed.kind is Kind.QUOTES:
        return {
            "received_at": pa.array(times - MILLISECOND, TIME),
            "bid": _decimal(mid - 1, "0.01"),
            "ask": _decimal(mid + 1, "0.01"),
            "bid_size": _decimal(sizes + (noise >> 30) % 900, "0.001"),
            "ask_size": _decimal(sizes + (noise >> 20) % 900, "0.001"),
        }
    # Not by our own bar builder: these stand for a venue's bars, against which that one is checked.
    opens = bar_grid(calendar, feed.step).slot_starts(times)
    firsts = np.flatnonzero(np.diff(opens, prepend=opens[:1] - 1))
    counts = np.diff(firsts, append=len(opens))
    return {
        "open_time": pa.array(opens[firsts], TIME),
        "open": _decimal(prices[firsts], "0.01"),
        "high": _decimal(np.maximum.reduceat(prices, firsts), "0.01"),
        "low": _decimal(np.minimum.reduceat(prices, firsts), "0.01"),
        "close": _decimal(prices[firsts + counts - 1], "0.01"),
        "volume": _decimal(np.add.reduceat(sizes, firsts), "0.001"),
        "trade_count": counts,
    }


def with_faults(
    days: Iterator[Answer], feed: SimulatedFeed, context: ProviderContext, symbol: str
) -> Iterator[Answer]:
    """Every fault but the outage passes once its day has been asked for."""
    calendar, faults = feed_calendar(feed), feed.options.faults
    with context.connect() as connection:
        asked = first_requests(connection, feed.name, symbol)
    for answer in days:
        day = calendar.day_of(answer.span.start)
        nth, midnight = (day - feed.start).days, calendar.span_of(day).start
        new = not any(start <= answer.span.start < end for start, end in asked)
        if "transient_error" in faults and new and nth == 3:
            yield Answer(answer.span, error=ProviderError("The simulated provider answered 503."))
            continue
        lost = {"outage": Span(midnight + 4 * HOUR, midnight + 5 * HOUR) if nth == 4 else None}
        if new:
            lost["dropped_stretch"] = Span(midnight + 10 * HOUR, midnight + 11 * HOUR) if nth == 1 else None
            lost["missing_day"] = answer.span if nth == 2 else None
            lost["late_tail"] = Span(context.now() - 3 * HOUR, context.now())
        revised = "revised_bar" in faults and new and nth == 1 and feed.on_grid
        yield _spoiled(answer, filter(None, map(lost.get, faults)), first_bar_unfinished=revised)


def _spoiled(answer: Answer, lost: Iterable[Span], *, first_bar_unfinished: bool) -> Answer:
    records: Any = next(iter(answer.records))
    for span in lost:
        times = integers(records.column(0))
        records = records.filter((times < span.start) | (times >= span.end))
        answer = replace(answer, complete=answer.complete and span.within(answer.span).empty)
    if first_bar_unfinished:
        smallest = _decimal(np.ones(len(records), np.int64), "0.001")
        early = pc.if_else(np.arange(len(records)) == 0, smallest, records["volume"])
        records = with_columns(records, {"volume": early})
    return replace(answer, records=[records])
