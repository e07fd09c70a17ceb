"""The rollups of each day of ticks, kept so that the rules for suspect gaps never read the ticks again."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar
from resources.core.intervals import DayRange, Span
from resources.core.times import HOUR, day_from_number
from resources.postgres.locks import Connection
from resources.suspects.rollups import ROLLUP, Rollups, within

_Day: TypeAlias = list[bytes]  # its head, and the last hour of one that is being appended to


def read_minutes(connection: Connection, feed: str, symbol: str, calendar: Calendar, span: Span) -> Rollups:
    return MinuteStore(connection, feed, calendar).read(symbol, span)


class MinuteStore:
    """For one transaction that has locked its symbols. Call `flush` before it commits."""

    def __init__(self, connection: Connection, feed: str, calendar: Calendar) -> None:
        self._connection, self._feed, self._calendar = connection, feed, calendar
        self._symbol, self._days = "", dict[int, _Day]()  # what has been read of the latest symbol
        self._is_new = False
        self._unwritten: dict[str, dict[tuple[int, bool], bytes]] = {}

    def begin(self, symbol: str) -> None:
        """It has no records yet, so there is nothing to read."""
        self._symbol, self._days, self._is_new = symbol, {}, True

    def read(self, symbol: str, span: Span) -> Rollups:
        days = self._read(symbol, self._calendar.day_range(span))
        rollups = np.frombuffer(b"".join(piece for day in days for piece in day), ROLLUP)
        return rollups[within(rollups, span)]

    def replace(self, symbol: str, span: Span, rollups: Rollups) -> None:
        """`span` is of whole minutes."""
        days, before = self._calendar.day_range(span), self.read(symbol, self._calendar.whole_days(span))
        old = within(before, span)
        if before[old].tobytes() == rollups.tobytes():
            return
        rollups = np.concatenate([before[: old.start], rollups, before[old.stop :]])
        edges = rollups["first_ns"].searchsorted(
            self._calendar.day_starts(np.arange(days.start, days.end + 1))
        )
        hour = int(rollups["first_ns"].searchsorted(span.start - span.start % HOUR))
        for day, start, end in zip(range(*days), edges.tolist(), edges[1:].tolist(), strict=False):
            cut = hour if start < hour < end else end
            pieces = [rollups[start:cut].tobytes(), rollups[cut:end].tobytes()]
            for is_tail in (False, True):
                if pieces[is_tail] != self._days[day][is_tail]:
                    self._unwritten.setdefault(symbol, {})[day, is_tail] = pieces[is_tail]
            self._days[day] = pieces

    def flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, {}
        pieces = {
            (symbol, day_from_number(day), is_tail): piece
            for symbol, its in unwritten.items()
            for (day, is_tail), piece in its.items()
        }
        if not pieces:
            return
        self._connection.execute(
            """DELETE FROM marketdata.minutes WHERE feed = %s AND (symbol, trading_day, is_tail) IN (
                SELECT * FROM unnest(%s::text[], %s::date[], %s::bool[]))""",
            [self._feed, *map(list, zip(*pieces, strict=True))],
        )
        statement = (
            "COPY marketdata.minutes (feed, symbol, trading_day, is_tail, cells) FROM STDIN (FORMAT binary)"
        )
        with self._connection.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(["text", "text", "date", "bool", "bytea"])
            for place, piece in pieces.items():
                if piece:
                    copy.write_row((self._feed, *place, pa.compress(piece, "zstd", asbytes=True)))

    def _read(self, symbol: str, days: DayRange) -> list[_Day]:
        if symbol != self._symbol:
            if symbol in self._unwritten:
                self.flush()
            self._symbol, self._days, self._is_new = symbol, {}, False
        unread = {day: [b"", b""] for day in range(*days) if day not in self._days}
        if unread and not self._is_new:
            rows = self._connection.execute(
                """SELECT trading_day - date 'epoch', is_tail, cells FROM marketdata.minutes
                WHERE feed = %s AND symbol = %s AND trading_day BETWEEN %s AND %s""",
                [self._feed, symbol, day_from_number(min(unread)), day_from_number(max(unread))],
                binary=True,
            )
            for day, is_tail, packed in rows:
                if day in unread:
                    unread[day][is_tail] = pa.CompressedInputStream(pa.py_buffer(packed), "zstd").read()
        self._days |= unread
        return [self._days[day] for day in range(*days)]
