"""What the order of a file's rows says of its local times: repeated hours, and night sessions dated ahead."""

from typing import Any

import numpy as np
import pandas as pd

from resources.calendars.schedules import weekday_of
from resources.core.times import DAY, HOUR, MINUTE
from resources.readers.parsing.spacing import neighbours

# Chinese futures trade at night from 21:00 to 02:30 at the latest, with an auction just before.
_NIGHT_OPENS, _NIGHT_CLOSES = 20 * HOUR + 55 * MINUTE, 2 * HOUR + 35 * MINUTE
_DAY_OPENS, _DAY_CLOSES = 8 * HOUR + 55 * MINUTE, 15 * HOUR + 30 * MINUTE


def second_passes(wall: np.ndarray, symbols: np.ndarray, *, bars: bool) -> np.ndarray:
    """For times in repeated hours, oldest first: 1 in the second pass, 0 in the first, -1 if unsettled.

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


def evenings_dated_ahead(wall: np.ndarray, symbols: Any | None) -> int:
    """How often a date's evening comes before its morning, in rows that are otherwise in order."""
    if len(wall) < 10 or (wall[1:] >= wall[:-1]).all():
        return 0
    before, after = (wall[rows] for rows in neighbours(len(wall), symbols))
    if np.count_nonzero(after < before) > np.count_nonzero(after > before):  # newest first
        before, after = after, before
    before, after = before[after < before], after[after < before]
    ahead = (before // DAY == after // DAY) & (before % DAY >= 17 * HOUR) & (after % DAY < 12 * HOUR)
    return int(ahead.sum()) if ahead.sum() >= 0.8 * len(ahead) else 0


def keeps_chinese_hours(wall: np.ndarray) -> bool:
    clock = wall % DAY
    return bool((is_night(wall) | ((clock >= _DAY_OPENS) & (clock <= _DAY_CLOSES))).all())


def is_night(wall: np.ndarray) -> np.ndarray:
    return (wall % DAY >= _NIGHT_OPENS) | (wall % DAY <= _NIGHT_CLOSES)


def on_their_own_dates(wall: np.ndarray) -> np.ndarray:
    """A night session follows the weekday before its trading day, since none is held across a holiday."""
    clock, weekend = wall % DAY, np.where(weekday_of(wall // DAY) == 0, 2 * DAY, 0)
    return np.select([clock >= 18 * HOUR, clock < 6 * HOUR], [wall - weekend - DAY, wall - weekend], wall)
