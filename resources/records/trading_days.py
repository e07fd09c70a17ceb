"""Placing records in a calendar: the trading day of each, and when a bar closes."""

import numpy as np
import pyarrow as pa

from resources.calendars.auctions import closing_auction_wait
from resources.calendars.calendar import Calendar, Ints
from resources.calendars.names import ALWAYS_OPEN
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, MINUTE
from resources.kinds import Kind
from resources.records.tables import conform, pc
from resources.settings.model import Feed

_INT64, _DATE = pa.int64(), pa.date32()


def spanning(times: Ints) -> Span:
    """The least span that takes in all of them. It is empty if there are none."""
    return Span(int(times.min()), int(times.max()) + 1) if len(times) else Span(0, 0)


def integers(column: pa.ChunkedArray | pa.Array) -> Ints:
    """Times as nanoseconds, or dates as day numbers."""
    if column.type == _DATE or isinstance(column.type, pa.TimestampType):
        return column.to_numpy(zero_copy_only=False).view(np.int64)
    plain = column if column.type == _INT64 else column.cast(_INT64)
    return plain.to_numpy(zero_copy_only=False).astype(np.int64, copy=False)


def utc_dates(opens: Ints) -> Ints:
    """A market that never closes may cut its days at any hour. A bar has the date of its greater part."""
    afternoon = (opens % DAY >= DAY // 2) & (opens % DAY < DAY - MINUTE)  # 23:59 is a stamp at the close
    return opens // DAY + afternoon


def dated(
    feed: Feed, calendar: Calendar, records: pa.Table | pa.RecordBatch, *, conformed: bool = False
) -> tuple[pa.Table, Ints]:
    """The conformed records, and the number of each one's trading day: for a daily bar, the date written."""
    table = records if conformed else conform(feed.kind, records)
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    if day_field := feed.kind.spec.day_field:
        return table, integers(table[day_field])
    has_dates = feed.daily and "date" in table.column_names
    if has_dates and not table["date"].null_count:
        return table, integers(table["date"])
    times = integers(table[feed.kind.time_field])
    days = calendar.day_numbers(times)
    if has_dates:
        days = np.where(times % DAY == 0, times // DAY, days)
        days = utc_dates(times) if calendar.name == ALWAYS_OPEN else days
        implied = pa.array(days.astype(np.int32), pa.date32())
        dates = pc.coalesce(table["date"], implied)
        days = integers(dates)
        table = table.set_column(table.column_names.index("date"), "date", dates)
    return table, days


def stored_times(feed: Feed, calendar: Calendar, stamps: Ints, days: Ints) -> Ints:
    """A daily bar moves to the start of its day, so that sources with different midnights agree on it."""
    if not feed.daily:
        return stamps
    starts = calendar.day_starts(days)
    if not feed.kind.spec.day_field or ((stamps == starts) | (stamps == days * DAY)).all():
        return starts
    # An action keeps a time that falls while the day's trading goes on. Midnight in UTC stands for none.
    trading = (calendar.hours.next_open(starts) < stamps) & (stamps < calendar.day_closes(days))
    return np.where(trading & (stamps != days * DAY), stamps, starts)


def finish_times(feed: Feed, calendar: Calendar, stamps: Ints, days: Ints) -> Ints:
    """When each record can first be known: a bar's close, or a tick's own time."""
    closes = feed.kind.spec.closes
    return closes(calendar, feed.step, stamps, days) if closes else stamps


def closing_times(calendar: Calendar, days: Ints) -> Ints:
    """When each day's close is known. Where the next day begins then, it is the instant before."""
    closes = calendar.day_closes(days) + closing_auction_wait(calendar.name)
    return np.minimum(closes, calendar.day_starts(days + 1) - 1)


def identities(kind: Kind, rows: pa.Table) -> Ints:
    """Of a revised kind: equal for the revisions of one record, and in order of time."""
    times = integers(rows["time_ns"])
    if not kind.spec.identity:
        return times
    ids = rows[kind.spec.identity[0]].combine_chunks().dictionary_encode(null_encoding="encode")
    return np.unique(times, return_inverse=True)[1] * len(ids.dictionary) + integers(ids.indices)


def are_latest(kind: Kind, versions: pa.Table) -> np.ndarray:
    """Of a revised kind's rows, by time and then as they were stored: which have no later revision."""
    keys, latest = identities(kind, versions), np.zeros(len(versions), bool)
    order = np.argsort(keys, kind="stable")
    latest[order] = np.diff(keys[order], append=FOREVER) != 0
    return latest
