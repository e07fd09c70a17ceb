"""`frame` and `arrow`, which the store and a plan share. Playing a plan needs little that they import."""

import warnings
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Unpack

import pandas as pd
import pyarrow as pa

from replay.errors import IncompleteDataWarning
from replay.history.arguments import Moment, Names, Options

if TYPE_CHECKING:
    from replay.history.views import Reading, View


class FrameSource(ABC):
    _where_gaps_are: str  # for a warning that has no frame to point to

    @abstractmethod
    def _read(self, feed: Names, view: "View") -> "AbstractContextManager[Reading]": ...

    def frame(
        self,
        feed: Names,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        exact: bool = False,
        wide: Names | None = None,
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        """In time order, with a warning over gaps. Prices are floats, or with `exact` Decimals.

        `wide` names a value, or a list of them, which then has a column for each instrument. The others:

        - `symbols` narrows the read, and `universe` keeps each symbol only while it is a member. With
          `members_only=False` it keeps all the prices of those that ever were.
        - `as_of` gives what was stored by that time, and `revisions=True` every version of a bar.
        - `timeframe` makes bars, from "100ms" to "1mo". So does `bar_by`, which is "volume", "value" or
          "trades", with `bar_size`. `session="regular"` keeps the calendar's hours.
        - `quotes` names a feed, and gives each trade the quote in force before it. `clock` times both, or
          the ticks of bars: it is "arrival" or "exchange".
        - `every` samples a book, as in "1s", to `depth` levels. `clock` goes with it too.
        - `adjust` is "splits" or "total_return", with `adjusted_to` and `reinvest`.
        - For a continuous series, or a list of them, `adjust` is "difference" or "ratio", and `rank` 1 or 2.
        """
        from replay.history.views import View
        from replay.results.research import read_frame

        with self._read(feed, View(start, end, options, wide=wide, floats=not exact)) as reading:
            frame = read_frame(reading, exact=exact)
        warn_of_gaps(reading, 'All are in frame.attrs["gaps"].')
        return frame

    def rolls(
        self,
        series: Names,
        start: Moment | None = None,
        end: Moment | None = None,
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        """A continuous series' rolls, with both closes of the old contract's last day, and their `gap`."""
        from replay.history.views import View
        from replay.results.research import read_rolls

        with self._read(series, View(start, end, options, floats=True)) as reading:
            frame = read_rolls(reading)
        warn_of_gaps(reading, self._where_gaps_are)
        return frame

    def arrow(
        self,
        feed: Names,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        floats: bool = False,
        wide: Names | None = None,
        **options: Unpack[Options],
    ) -> pa.RecordBatchReader:
        """As `frame`, for Polars and DuckDB. Prices are `DECIMAL`, or with `floats` doubles."""
        from replay.history.views import View
        from replay.results.research import read_stream

        with self._read(feed, View(start, end, options, wide=wide, floats=floats)) as reading:
            stream = read_stream(reading)
        warn_of_gaps(reading, self._where_gaps_are)
        return stream


def warn_of_gaps(reading: "Reading", where: str) -> None:
    """Call it from the method that the user called."""
    if warning := reading.scope.warning:
        warnings.warn(f"{warning} {where}", IncompleteDataWarning, stacklevel=3)
