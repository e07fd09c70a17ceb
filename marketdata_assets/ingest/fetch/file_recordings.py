"""The time that a feed's recordings do not cover, on the days that they have."""

from collections.abc import Collection, Iterator
from functools import cache

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import subtract, union
from resources.coverage.flags import Label, Review
from resources.coverage.recordings import Losses
from resources.postgres.locks import Connection
from resources.settings.model import Feed
from resources.store import file_index


def unrecorded(connection: Connection, feed: Feed, symbols: Collection[str]) -> Iterator[tuple[str, Review]]:
    """From the index, since a chain of ids goes on from one file to the next."""
    if not (recordings := file_index.recordings(connection, feed.name)):
        return
    calendar = feed_calendar(feed)
    losses = cache(lambda paths: Losses({path: recordings[path] for path in paths}))
    for symbol, parts in file_index.days_of_symbols(connection, feed.name, symbols).items():
        if not (own := [part for part in parts if part.file.path in recordings and part.rows]):
            continue
        days = union(calendar.whole_days(part.span) for part in own)
        # What a file has left behind stays stored, as it was judged then.
        judged = subtract(days, union(*(part.left_behind for part in own if not part.file.gone)))
        others = union(part.span for part in parts if part.file.path not in recordings)
        flags = losses(tuple(part.file.path for part in own)).flags(symbol, subtract(judged, others))
        yield symbol, Review(Label.UNRECORDED, judged, flags)
