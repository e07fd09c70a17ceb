"""Which symbols a universe or a feed had at each time."""

from datetime import date, datetime

from replay.history.selection import find_feed
from resources.calendars.calendar import Calendar, feed_calendar
from resources.core.errors import MarketdataError, UsageError, suggestion
from resources.core.intervals import Span, Spans, clip, union
from resources.core.times import format_time, to_ns
from resources.coverage.gaps import feed_symbols, listed_time
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.changes import Selection
from resources.store.feeds import stored_feeds
from resources.store.ledger import coverage_as_of
from resources.store.universes import read_universe


def membership(
    connection: Connection, settings: Settings, name: str, calendar: Calendar, as_of: datetime
) -> dict[str, Spans]:
    """The time in which each symbol was a member of a universe, or was listed in a feed."""
    if _is_a_feed(connection, settings, name):
        feed, coverage = find_feed(connection, settings, name), coverage_as_of(connection, name, as_of)
        states = {symbol: coverage.get(symbol, Coverage()) for symbol in feed_symbols(feed, coverage)}
        return {symbol: listed_time(feed, feed_calendar(feed), state) for symbol, state in states.items()}
    if not (said := read_universe(connection, name, as_of)):
        if name in settings.universes:
            raise UsageError(
                f"The universe {name} was not loaded by {format_time(to_ns(as_of))}. "
                "Run `marketdata sync`, or give a later as_of."
            )
        names = [*settings.universes, *settings.feeds]
        known = suggestion(str(name), names) or f" It has: {', '.join(names) or 'none'}."
        raise UsageError(f"{settings.file} has no universe or feed {name!r}.{known}")
    if said.problem:
        raise MarketdataError(f"{said.problem} Then run `marketdata sync`.")
    return {symbol: union(each.span(calendar) for each in its) for symbol, its in said.members.items()}


def members_within(
    connection: Connection,
    settings: Settings,
    name: str,
    chosen: Selection,
    calendar: Calendar,
    as_of: datetime,
) -> dict[str, Spans]:
    """Those of the chosen symbols that are ever members in its span, with that time."""
    found = {}
    for symbol, spans in sorted(membership(connection, settings, name, calendar, as_of).items()):
        if chosen.feed.daily:  # a day's record has the time at which the day begins
            spans = union(map(calendar.whole_days, clip(spans, chosen.span)))
        if (inside := clip(spans, chosen.span)) and symbol in (chosen.symbols or [symbol]):
            found[symbol] = inside
    return found


def members_at(
    connection: Connection, settings: Settings, name: str, at: date | int, as_of: datetime
) -> list[str]:
    """On a day, or at a time. A universe's days are those of the first feed in the settings."""
    own = find_feed(connection, settings, name) if _is_a_feed(connection, settings, name) else None
    if not (feed := own or next(iter(settings.feeds.values()), None)):
        raise UsageError(f"{settings.file} has no feed, and so no calendar for the days of {name}.")
    calendar = feed_calendar(feed)
    when = Span(at, at + 1) if isinstance(at, int) else calendar.span_of(at)
    return sorted(
        s for s, spans in membership(connection, settings, name, calendar, as_of).items() if clip(spans, when)
    )


def _is_a_feed(connection: Connection, settings: Settings, name: str) -> bool:
    return name in settings.feeds or (name not in settings.universes and name in stored_feeds(connection))
