"""When a symbol was not listed, by the word of a listings file or a person."""

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.coverage.entries import Unlisted

_FIRST_DAY, _LAST_DAY = date(1850, 1, 1), date(2150, 1, 1)


class Listing(NamedTuple):
    first: date  # date.min where it is not known
    last: date  # included; date.max while it lasts
    inferred: bool = False  # from where the symbol's records began and stopped


def unlisted_time(listings: Sequence[Listing], calendar: Calendar) -> tuple[Unlisted, ...]:
    """Before, between and after a symbol's listings, which are in order. With none, nothing is known."""

    def start_of(day: date) -> int:
        return -FOREVER if day < _FIRST_DAY else FOREVER if day > _LAST_DAY else calendar.span_of(day).start

    def end_of(day: date) -> int:
        return start_of(min(day, _LAST_DAY) + timedelta(days=1))

    if not listings:
        return ()
    pieces = [
        (Span(-FOREVER, start_of(listings[0].first)), listings[0]),
        *((Span(end_of(before.last), start_of(after.first)), before) for before, after in pairwise(listings)),
        (Span(end_of(listings[-1].last), FOREVER), listings[-1]),
    ]
    return tuple(
        Unlisted(span, "by the listings file", listing.inferred) for span, listing in pieces if not span.empty
    )
