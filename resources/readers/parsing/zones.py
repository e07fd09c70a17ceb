"""Local clock readings as instants, across the hours that daylight saving skips and repeats."""

import numpy as np
import pandas as pd

from resources.calendars.calendar import to_utc
from resources.core.times import DAY, HOUR

NEVER = np.iinfo(np.int64).min
_YEAR_2019 = 17_897 * DAY


def localize(wall: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later instant of each reading: the same, or `NEVER`, but in a repeated hour."""
    one, other = (to_utc(wall, zone, summer=summer, skipped="NaT") for summer in (True, False))
    return np.minimum(one, other), np.maximum(one, other)


def localize_histdata(wall: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """HistData says that it keeps New York's winter time all year, but its weeks open at 17:00 in summer too.

    Its clock was New York's until 2018. Since then it changes on Europe's dates.
    """
    since = localize(wall + 5 * HOUR, "Europe/London")
    early, late = np.where(wall < _YEAR_2019, localize(wall, zone), since)
    return early, late


def wall_clock(instants: np.ndarray, zone: str) -> np.ndarray:
    index = pd.DatetimeIndex(instants.view("datetime64[ns]"), tz="UTC")
    return index.tz_convert(zone).tz_localize(None).to_numpy("datetime64[ns]").view(np.int64)


def second_passes(wall: np.ndarray, symbols: np.ndarray, *, bars: bool) -> np.ndarray:
    """For readings in repeated hours, oldest first: 1 in the second pass, 0 in the first, -1 if unsettled.

    A symbol's hour is settled where its clock steps back exactly once. Two bars never share a time.
    """
    verdict = np.full(len(wall), -1)
    groups = pd.DataFrame({"symbol": symbols, "day": wall // DAY}).groupby(["symbol", "day"]).indices
    for rows in groups.values():
        steps = np.diff(wall[rows])
        back = np.flatnonzero(steps < 0)
        if bars and not len(back):
            back = np.flatnonzero(steps == 0)
        if len(back) == 1:
            verdict[rows] = np.arange(len(rows)) > back[0]
    return verdict
