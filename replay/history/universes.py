"""Which symbols a universe or a feed had at each time."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from replay.history.frames import values_of
from replay.history.instruments import Naming, instruments_of, tickers_of
from replay.history.scope import Scope
from replay.history.selection import find_feed, known_names
from resources.calendars.calendar import Calendar, feed_calendar
from resources.core.errors import MarketdataError, UsageError, suggestion
from resources.core.intervals import Span, Spans, clip, union
from resources.core.times import format_time, to_ns
from resources.coverage.gap_rules import listed_time
from resources.coverage.gaps import feed_symbols
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.changes import Selection
from resources.store.feeds import stored_feeds
from resources.store.ledger import coverage_as_of
from resources.store.universes import read_universe


def membership(
    connection: Connection, settings: Settings, name: str, calendar: Calendar, as_of: datetime
) -> dict[str, Spans]:
    """The time in which each symbol was a member of a universe, or was listed in a feed."""
    if is_a_feed(connection, settings, name):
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
    naming: Naming,
) -> dict[str, Spans]:
    """The tickers that are ever members in the chosen span, with that time."""
    found = {}
    for symbol, spans in sorted(membership(connection, settings, name, calendar, as_of).items()):
        if chosen.feed.daily:  # a day's record has the time at which the day begins
            spans = union(map(calendar.whole_days, clip(spans, chosen.span)))
        if inside := clip(spans, chosen.span):
            found[symbol] = inside
    return found if is_a_feed(connection, settings, name) else tickers_of(found, naming)


def feed_of(connection: Connection, settings: Settings, name: str, as_of: datetime) -> Feed:
    """The one whose days and instruments a universe has: the first with prices of the most members."""
    if is_a_feed(connection, settings, name):
        return find_feed(connection, settings, name)
    if not settings.feeds:
        raise UsageError(f"{settings.file} has no feed, and so no calendar for the days of {name}.")
    members = said.members.keys() if (said := read_universe(connection, name, as_of)) else set()

    def fit(feed: Feed) -> tuple[bool, int]:
        return bool(feed.kind.spec.prices), len(members & known_names(connection, feed, members))

    return max(settings.feeds.values(), key=fit)


def members_frame(scope: Scope) -> pd.DataFrame:
    """Shaped like a daily wide frame: true where the instrument is a member on any of that day."""
    sessions, calendar = scope.calendar.session_days, scope.calendar
    days = sessions[slice(*sessions.searchsorted(calendar.day_range(scope.bounds)))]
    starts, ends = calendar.day_starts(days), calendar.day_starts(days + 1)
    columns = {}
    for name, spans in instruments_of(scope.universe or {}, scope.naming).items():
        joins, leaves = np.array(spans).T
        columns[name] = leaves.searchsorted(starts, "right") < joins.searchsorted(ends)
    dates = pa.chunked_array([pa.array(days.astype(np.int32), pa.date32())])
    index = pd.Index(values_of("trading_day", dates, False), name="trading_day")
    return pd.DataFrame(columns, index).rename_axis(columns="symbol")


def members_at(
    connection: Connection, settings: Settings, name: str, at: date | int, as_of: datetime
) -> list[str]:
    """On a day, or at a time."""
    calendar = feed_calendar(feed_of(connection, settings, name, as_of))
    when = Span(at, at + 1) if isinstance(at, int) else calendar.span_of(at)
    return sorted(
        s for s, spans in membership(connection, settings, name, calendar, as_of).items() if clip(spans, when)
    )


def is_a_feed(connection: Connection, settings: Settings, name: str) -> bool:
    return name in settings.feeds or (name not in settings.universes and name in stored_feeds(connection))
