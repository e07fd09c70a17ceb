"""The cells of each day of ticks, kept so that the rules for suspect gaps never read the ticks again."""

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import day_from_number
from resources.postgres.locks import Connection
from resources.suspects.cells import CELL, NO_CELLS, Cells, within

_DAYS = "feed = %s AND symbol = %s AND trading_day BETWEEN %s AND %s"


def read_minutes(connection: Connection, feed: str, symbol: str, calendar: Calendar, span: Span) -> Cells:
    query = f"SELECT cells FROM marketdata.minutes WHERE {_DAYS} ORDER BY trading_day"
    rows = connection.execute(query, [feed, symbol, *calendar.days_of(span)], binary=True)
    days = (pa.CompressedInputStream(pa.py_buffer(packed), "zstd").read() for (packed,) in rows)
    cells = np.concatenate([NO_CELLS, *(np.frombuffer(day, CELL) for day in days)])
    return cells[within(cells, span)]


def replace_minutes(
    connection: Connection, feed: str, symbol: str, calendar: Calendar, span: Span, cells: Cells
) -> None:
    """`span` is of whole minutes."""
    before = read_minutes(connection, feed, symbol, calendar, calendar.whole_days(span))
    old = within(before, span)
    if before[old].tobytes() == cells.tobytes():
        return
    cells = np.concatenate([before[: old.start], cells, before[old.stop :]])
    days, starts = np.unique(calendar.day_numbers(cells["first_ns"]), return_index=True)
    connection.execute(
        f"DELETE FROM marketdata.minutes WHERE {_DAYS}", [feed, symbol, *calendar.days_of(span)]
    )
    with connection.cursor() as cursor, cursor.copy("COPY marketdata.minutes FROM STDIN") as copy:
        for day, its in zip(days, np.split(cells, starts[1:]), strict=False):
            copy.write_row(
                (feed, symbol, day_from_number(day), pa.compress(its.tobytes(), "zstd", asbytes=True))
            )
