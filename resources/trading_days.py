"""Placing records in a calendar: the trading day of each, and when a bar closes."""

import numpy as np
import pyarrow as pa

from resources.calendars import Calendar, Ints
from resources.kinds import Kind
from resources.records import TIME, conform, pc
from resources.settings.model import Feed
from resources.times import DAY


def integers(column: pa.ChunkedArray | pa.Array) -> Ints:
    """Times as nanoseconds, or dates as day numbers."""
    plain = column.cast(pa.int32() if column.type == pa.date32() else pa.int64())
    return plain.to_numpy(zero_copy_only=False).astype(np.int64, copy=False)


def dated(feed: Feed, calendar: Calendar, records: pa.Table | pa.RecordBatch) -> tuple[pa.Table, Ints]:
    """The conformed records, and the number of each one's trading day.

    A daily bar is moved to the start of the date that its source wrote, so that sources which stamp it at
    different midnights agree on which bar it is.
    """
    table = conform(feed.kind, records)
    times = integers(table[feed.kind.time_field])
    days = calendar.day_numbers(times)
    if feed.daily:
        implied = pa.array(np.where(times % DAY == 0, times // DAY, days).astype(np.int32), pa.date32())
        dates = pc.coalesce(table["date"], implied)
        days = integers(dates)
        table = table.set_column(0, "open_time", pa.array(calendar.day_starts(days), TIME))
        table = table.set_column(table.column_names.index("date"), "date", dates)
    return table, days


def finish_times(feed: Feed, calendar: Calendar, times: Ints, days: Ints) -> Ints:
    """When each record can first be known: a bar's close, or a tick's own time."""
    if feed.kind is not Kind.CANDLES:
        return times
    return calendar.day_closes(days) if feed.daily else times + feed.step
