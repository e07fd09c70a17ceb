"""From the names and bounds that a user gives to the feed, symbols and time that they mean."""

from collections.abc import Iterable, Sequence

from replay.history.arguments import Moment, Names, read_moment, read_symbols
from replay.history.instruments import instrument_names, naming_within
from resources.calendars.calendar import Calendar, feed_calendar
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.coverage.state import ALL_TIME
from resources.postgres.locks import Connection
from resources.project.settings_file import load_settings
from resources.settings.model import Feed, Settings
from resources.store.changes import Selection
from resources.store.feeds import meaning_problem, stored_feeds
from resources.store.ledger import read_coverage, stored_symbols


def span_between(calendar: Calendar, start: Moment | None, end: Moment | None) -> Span:
    span = Span(
        -FOREVER if start is None else calendar.instant(read_moment(start)),
        FOREVER if end is None else calendar.instant(read_moment(end)),
    )
    if span.empty:
        raise UsageError(
            f"The range from {start} to {end} is empty. Its end is left out: for one day, end on the next."
        )
    return span


def feed_of_series(connection: Connection, settings: Settings, name: str) -> str | None:
    """None unless that is the name of a continuous series."""
    if name in settings.feeds:
        return None
    feeds = (
        *settings.feeds.values(),
        *(f for n, f in stored_feeds(connection).items() if n not in settings.feeds),
    )
    return next((feed.name for feed in feeds if name in feed.continuous), None)


def series_among(
    connection: Connection, settings: Settings, names: Sequence[str]
) -> tuple[str, Sequence[str]]:
    """The one feed that the names are of, and the names again if they are its continuous series."""
    feeds = {feed_of_series(connection, settings, name) for name in names}
    if len(names) > 1 and (len(feeds) > 1 or None in feeds):
        raise UsageError("A frame is of one feed, or of several continuous series of one feed.")
    return (feed, names) if (feed := feeds.pop()) else (names[0], ())


def find_feed(connection: Connection, settings: Settings, name: str) -> Feed:
    """As the settings have it or, if it has left them, as it was last loaded."""
    if name not in settings.feeds:
        return stored_feeds(connection).get(name) or settings.feed(name)
    feed = after_any_move(connection, settings, settings.feeds[name])
    if problem := meaning_problem(connection, feed):
        raise UsageError(problem)
    return feed


def after_any_move(connection: Connection, settings: Settings, feed: Feed) -> Feed:
    """A program keeps the settings that it began with, but another may have moved the feed since."""
    stored = stored_feeds(connection).get(feed.name)
    if not stored or stored.store == feed.store:
        return feed
    latest = load_settings(settings.file).feeds.get(feed.name, stored) if settings.file.exists() else stored
    return feed.model_copy(update={"store": latest.store, "lake": latest.lake})


def known_symbols(connection: Connection, feed: Feed) -> set[str]:
    return {*feed.named, *stored_symbols(connection, feed.name)}


def known_names(connection: Connection, feed: Feed, asked: Iterable[str]) -> set[str]:
    """Its symbols and, if those are not all that is asked for, its instruments."""
    if (known := known_symbols(connection, feed)).issuperset(asked):
        return known
    return known | instrument_names(naming_within(ALL_TIME, read_coverage(connection, feed.name)))


def refuse_unknown(symbols: Iterable[str], known: set[str], feeds: Iterable[str]) -> None:
    for symbol in symbols:
        if symbol not in known:
            listed = ", ".join(sorted(known)[:10]) + (", ..." if len(known) > 10 else "")
            hint = suggestion(symbol, known, most=3) or f" Known symbols: {listed or 'none yet'}."
            raise UsageError(f"There is no symbol {symbol!r} in {' or '.join(feeds)}.{hint}")


def select(
    connection: Connection,
    settings: Settings,
    name: str,
    start: Moment | None,
    end: Moment | None,
    symbols: Names | None,
) -> Selection:
    feed, chosen = find_feed(connection, settings, name), read_symbols(symbols)
    if chosen:
        refuse_unknown(chosen, known_names(connection, feed, chosen), [name])
    if start is None and end is None:  # an exchange's calendar takes a second to build
        return Selection(feed, Span(-FOREVER, FOREVER), chosen)
    return Selection(feed, span_between(feed_calendar(feed), start, end), chosen)
