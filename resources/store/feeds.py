"""The feeds that the database knows, and refusing settings that would give their rows another meaning."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any, TypeVar

from psycopg.types.json import Jsonb

from resources.calendars.calendar import feed_calendar, first_difference
from resources.core.errors import SettingsError, UsageError
from resources.core.intervals import Span, hull, union
from resources.coverage.entries import Entry, Event
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock, lock_feed
from resources.settings.model import Feed, Settings
from resources.store.file_index import read_readings
from resources.store.ledger import append, forget_symbols, now_ns, read_coverage

F = TypeVar("F", bound=Feed)
# These may hold a password, and say nothing about stored rows.
_NOT_STORED = {"base_url", "options"}


def stored_feeds(connection: Connection) -> dict[str, Feed]:
    """Each as it was last loaded, without its provider's keys. Some may have left the settings."""
    rows = connection.execute("SELECT name, settings FROM marketdata.feeds ORDER BY name")
    return {name: _as_feed(Feed, settings) for name, settings in rows}


def absent_feeds(connection: Connection, query: str) -> Iterator[str]:
    """A sentence for each Parquet feed whose records a table that the query names would otherwise hold."""
    words = set(re.findall(r"\w+", query.lower()))
    for feed in stored_feeds(connection).values():
        tables = {feed.kind.value, *feed.kind.spec.facts} - {*feed.facts}
        if feed.store == "parquet" and (named := sorted(tables & words)):
            yield (
                f"The records of {feed.name} are in Parquet files, and not in {' or '.join(named)}. "
                "Read them with `marketdata history`, or query them with `store.duckdb()`."
            )


def _as_feed(model: type[F], settings: dict[str, Any]) -> F:
    """Stored settings may also hold the keys of other providers."""
    return model.model_validate({key: settings[key] for key in settings.keys() & model.model_fields})


def as_stored(connection: Connection, feed: F) -> F | None:
    """As it was last loaded."""
    row = connection.execute("SELECT settings FROM marketdata.feeds WHERE name = %s", [feed.name]).fetchone()
    return _as_feed(type(feed), row[0]) if row else None


def _change_of(connection: Connection, stored: Feed, feed: Feed, key: str) -> str | None:
    if getattr(stored, key) == getattr(feed, key):
        return None
    if key in stored.model_fields_set or not feed.may_confirm(key):
        return f"{key} was {_shown(stored, key)} and is now {_shown(feed, key)}"
    wanted, readings = getattr(feed, key).casefold(), read_readings(connection, feed.name, key)
    others = [used for used in readings if used.casefold() != wanted]
    return f"{key} was worked out to be {others[0]!r} and is now {_shown(feed, key)}" if others else None


def changes_of_meaning(connection: Connection, stored: Feed, feed: Feed) -> Iterator[str]:
    changes = {key: change for key in feed.meaning if (change := _change_of(connection, stored, feed, key))}
    if feed.unnamed_venue == stored.venue and len(changes) > 1:  # the default only follows another key
        changes.pop("venue", None)
    yield from changes.values()
    # Another provider's stamps and ids for the same ticks may differ, and nothing could tell them for twins.
    if stored.provider != feed.provider and not feed.kind.spec.revised:
        yield f"provider was {stored.provider!r} and is now {feed.provider!r}"
    # Time that was put down as closed or quiet would pass for whole.
    if lifted := set(stored.closed) - set(feed.closed):
        yield f"closed had {', '.join(sorted(lifted))}"
    redefined = stored.calendar == feed.calendar and stored.calendar_definition != feed.calendar_definition
    if redefined and (day := _first_day_redefined(connection, stored, feed)):
        yield f"calendars.{feed.calendar} has moved {day} or given it more hours"
    if stored.sparse and not feed.sparse:
        yield "sparse was true and is now false"


def _first_day_redefined(connection: Connection, stored: Feed, feed: Feed) -> date | None:
    """Among those that have been loaded."""
    held = union(span for state in read_coverage(connection, feed.name).values() for span in state.held)
    before = feed_calendar(stored)
    after = feed_calendar(stored.model_copy(update={"calendar_definition": feed.calendar_definition}))
    return first_difference(before, after, hull(held)) if held else None


def fill_sources(connection: Connection, settings: Settings, feed: Feed) -> list[Feed]:
    """The feeds in its `fill_from`, less any whose settings were refused."""
    named = filter(None, map(settings.feeds.get, feed.fill_from))
    return [source for source in named if not meaning_problem(connection, source)]


def meaning_problem(connection: Connection, feed: Feed) -> str | None:
    """Why `feed` may not be used under its name, if so. A feed with no rows may change freely."""
    stored = as_stored(connection, feed)
    changes = list(changes_of_meaning(connection, stored, feed)) if stored else []
    if not changes or not has_rows(connection, feed.name):
        return None
    if stored and stored.store != feed.store and len(changes) == 1:
        return (
            f"feeds.{feed.name}: its records are in {stored.store}, and store is now {feed.store!r}. "
            f"Run `marketdata move {feed.name} --to {feed.store}`, or `--to {stored.store}` to stay."
        )
    return (
        f"feeds.{feed.name}: {'; '.join(changes)}, which would give its stored rows another meaning. "
        f"Change it back, give the feed a new name, or remove its data with `marketdata drop {feed.name}`."
    )


def _keys_and_settings(feed: Feed) -> tuple[list[str], Jsonb]:
    settings = feed.model_dump(mode="json", exclude=_NOT_STORED, exclude_defaults=True)
    return list(type(feed).model_fields), Jsonb(settings)


def refuse_changes_of_meaning(settings: Settings, database: Database, feeds: Iterable[Feed]) -> None:
    if database.is_set_up():
        with database.connect() as connection:
            if problems := [problem for feed in feeds if (problem := meaning_problem(connection, feed))]:
                raise SettingsError(settings.file, problems)


def is_registered(connection: Connection, feed: Feed) -> bool:
    same = "SELECT FROM marketdata.feeds WHERE name = %s AND settings = (settings - %s::text[]) || %s"
    return connection.execute(same, [feed.name, *_keys_and_settings(feed)]).fetchone() is not None


def register_feed(connection: Connection, feed: Feed) -> None:
    """Record the settings that `feed` is about to be loaded under.

    An earlier provider's keys stay, since they say what its rows mean should the feed return to it.
    """
    if is_registered(connection, feed):
        return
    keys, settings = _keys_and_settings(feed)
    with connection.transaction():
        lock(connection, "register", feed.name)
        stored = as_stored(connection, feed)
        if stored and any(changes_of_meaning(connection, stored, feed)):
            lock_feed(connection, feed.name, exclusive=True)
            if problem := meaning_problem(connection, feed):
                raise UsageError(problem)
            forget_symbols(connection, stored)
        elif stored and stored.provider != feed.provider:
            _ask_afresh(connection, feed)
        connection.execute(
            """INSERT INTO marketdata.feeds (name, kind, venue, timeframe, settings)
            VALUES (%s, %s, %s, %s, %s)
            ON CONFLICT (name) DO UPDATE SET settings = (feeds.settings - %s::text[]) || excluded.settings,
                kind = excluded.kind, venue = excluded.venue, timeframe = excluded.timeframe""",
            [feed.name, feed.kind.value, feed.venue, feed.timeframe, settings, keys],
        )


def set_store(connection: Connection, feed: Feed) -> None:
    """Call it under the feed's exclusive lock, as its records are moved."""
    where = feed.model_dump(mode="json", include={"store", "lake"}, exclude_defaults=True)
    query = "UPDATE marketdata.feeds SET settings = (settings - 'store' - 'lake') || %s WHERE name = %s"
    connection.execute(query, [Jsonb(where), feed.name])


def refuse_if_superseded(connection: Connection, feed: Feed) -> None:
    """Call it under the feed's lock. A load may outlast the settings that it began under."""
    keys = {*feed.meaning, "calendar_definition", "closed", "sparse"}
    query = "SELECT settings - 'symbols' FROM marketdata.feeds WHERE name = %s"
    [(stored,)] = connection.execute(query, [feed.name]).fetchall()
    own = feed.model_dump(mode="json", include=keys, exclude_defaults=True)
    if changed := sorted(key for key in keys if stored.get(key) != own.get(key)):
        raise UsageError(
            f"feeds.{feed.name}: {' and '.join(changed)} changed while it was being loaded, "
            "so this run stopped. The next one uses the new settings."
        )


def _ask_afresh(connection: Connection, feed: Feed) -> None:
    """Another provider may have what the last one lacked."""
    lock_feed(connection, feed.name, exclusive=True)
    for symbol, state in read_coverage(connection, feed.name).items():
        if lacking := union(attempt.span for attempt in state.attempts):
            append(connection, feed, symbol, Entry(Event.CHANGE, Span(0, 0), now_ns(), lacking))


def has_rows(connection: Connection, feed: str | None = None) -> bool:
    """With no feed, whether any has."""
    query = "SELECT FROM marketdata.coverage WHERE feed = coalesce(%s, feed) AND state ? 'records' LIMIT 1"
    return connection.execute(query, [feed]).fetchone() is not None


def _shown(feed: Feed, key: str) -> str:
    value = feed.model_dump(mode="json")[key]
    return "not set" if value is None else repr(value)
