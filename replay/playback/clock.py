"""The time inside a replay."""

from datetime import datetime, timedelta

import pandas as pd

from replay.errors import ClockError
from resources.core.times import format_time, timestamp, to_ns


class ReplayClock:
    """It moves only when it is told to, and only forwards. It never reads the wall clock."""

    __slots__ = ("_ns",)

    def __init__(self, start: datetime) -> None:
        self._ns = _utc_ns(start)

    def now(self) -> pd.Timestamp:
        """An aware datetime in UTC, with its nanoseconds."""
        return timestamp(self._ns)

    def now_ns(self) -> int:
        return self._ns

    def advance_to(self, moment: datetime) -> None:
        self.advance_to_ns(_utc_ns(moment))

    def advance_to_ns(self, ns: int) -> None:
        if ns < self._ns:
            raise ClockError(
                f"The clock is at {format_time(self._ns)} and cannot go back to {format_time(ns)}."
            )
        self._ns = ns


def _utc_ns(moment: datetime) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() != timedelta(0):
        raise ClockError(f"The clock takes aware times in UTC, not {moment!r}. Use tzinfo=datetime.UTC.")
    return to_ns(moment)
