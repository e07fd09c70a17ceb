"""Where a new feed's symbols begin and end, and the lines that lie years away from all the others."""

import csv
import io
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, day_number

_MOST_OUTLIERS = 3


class Extent(NamedTuple):
    """The days of a symbol's first and last record."""

    first: date
    last: date


def sessions_between(calendar: Calendar, after: date, until: date) -> int:
    since, end = calendar.session_days.searchsorted([day_number(after), day_number(until)], "right")
    return int(end - since)


def as_listings(extents: Mapping[str, Extent]) -> str:
    text = io.StringIO()
    rows = [(symbol, *extent, "yes") for symbol, extent in sorted(extents.items())]
    csv.writer(text, lineterminator="\n").writerows([("symbol", "from", "to", "inferred"), *rows])
    return text.getvalue()


def without_outliers(times: Ints) -> Span:
    """Leaves out up to three times at either end that are parted from the rest by far the longest pause."""
    steps, start, end = np.diff(times), -FOREVER, FOREVER
    if len(steps) < 4 * _MOST_OUTLIERS:
        return Span(start, end)
    far = np.flatnonzero(steps > max(366 * DAY, 10 * steps[_MOST_OUTLIERS:-_MOST_OUTLIERS].max()))
    if len(early := far[far < _MOST_OUTLIERS]):
        start = int(times[early[-1] + 1]) - 7 * DAY
    if len(late := far[far >= len(steps) - _MOST_OUTLIERS]):
        end = int(times[late[0]]) + 7 * DAY
    return Span(start, end)
