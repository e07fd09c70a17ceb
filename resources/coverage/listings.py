"""When a symbol was listed or was a member of a universe, and as which instrument, by the word of a file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span, subtract, union
from resources.core.times import FOREVER
from resources.coverage.entries import Named, Unlisted

_FIRST_DAY, _LAST_DAY = date(1850, 1, 1), date(2150, 1, 1)
_NOTE = "by the listings file"


class Listing(NamedTuple):
    first: date  # date.min where it is not known
    last: date  # included; date.max while it lasts
    inferred: bool = False  # from where the symbol's records began and stopped
    instrument: str = ""
    owed: bool = True  # false for time in which some other company may have had the symbol

    def span(self, calendar: Calendar) -> Span:
        def start_of(day: date) -> int:
            return (
                -FOREVER if day < _FIRST_DAY else FOREVER if day > _LAST_DAY else calendar.span_of(day).start
            )

        return Span(start_of(self.first), start_of(min(self.last, _LAST_DAY) + timedelta(days=1)))


def unlisted_time(
    listings: Sequence[Listing], calendar: Calendar, standing_in: Sequence[Listing] = ()
) -> tuple[Unlisted, ...]:
    """Before, between and after a symbol's listings, which are in order. With none, nothing is known."""
    if not listings:
        return ()
    pieces = [
        (Span(-FOREVER, listings[0].span(calendar).start), listings[0]),
        *((Span(a.span(calendar).end, b.span(calendar).start), a) for a, b in pairwise(listings)),
        (Span(listings[-1].span(calendar).end, FOREVER), listings[-1]),
    ]
    between = (Unlisted(span, _NOTE, listing.inferred) for span, listing in pieces if not span.empty)
    unknown = (Unlisted(each.span(calendar), _NOTE, unless_held=True) for each in listings if not each.owed)
    owed = union(each.span(calendar) for each in standing_in)
    parts = (
        each._replace(span=left) for each in (*between, *unknown) for left in subtract([each.span], owed)
    )
    return tuple(sorted(parts))


def stand_ins(
    listings: Mapping[str, Sequence[Listing]], symbols: Collection[str]
) -> dict[str, list[Listing]]:
    """Every listed day of an instrument is owed. Under a ticker that is not among `symbols`, it falls to the
    instrument's last that is, under which many sources keep all of its history.
    """
    by_instrument: dict[str, list[tuple[Listing, str]]] = defaultdict(list)
    for ticker, its in listings.items():
        for each in its:
            if each.owed:
                name = each.instrument or ticker
                by_instrument[name].append((each._replace(instrument=name), ticker))
    found: dict[str, list[Listing]] = defaultdict(list)
    for its in by_instrument.values():
        if present := [ticker for _, ticker in sorted(its) if ticker in symbols]:
            found[present[-1]] += (each for each, ticker in its if ticker not in symbols)
    return found


def named_time(
    symbol: str, listings: Sequence[Listing], calendar: Calendar, standing_in: Sequence[Listing] = ()
) -> tuple[Named, ...]:
    """Where the instrument is not the symbol itself."""
    own = [Named(each.span(calendar), each.instrument) for each in listings]
    taken = union(span for span, _ in own)
    others = (
        Named(left, each.instrument)
        for each in standing_in
        for left in subtract([each.span(calendar)], taken)
    )
    return tuple(sorted(each for each in (*own, *others) if each.instrument not in ("", symbol)))
