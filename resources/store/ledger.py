"""Appending to the coverage ledger and reading it back, now or as of an earlier commit."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime

from pydantic import TypeAdapter

from resources.core.intervals import Span, Spans
from resources.core.times import to_datetime
from resources.coverage.entries import Entry, Event
from resources.coverage.state import ALL_TIME, RULES_VERSION, Coverage, advance
from resources.postgres.locks import Connection, lock_symbol
from resources.postgres.statements import day_ranges, multirange
from resources.settings.model import Feed

_ENTRY = TypeAdapter(Entry)
_COVERAGE = TypeAdapter(Coverage)


@dataclass(frozen=True)
class Provenance:
    """Where a load's rows came from, and what it did with them."""

    source: str = ""
    run_id: str | None = None
    inserted: int = 0
    duplicated: int = 0
    revised: int = 0
    retracted: int = 0
    changed_days: tuple[tuple[date, date], ...] = ()  # both ends included
    changed: Span = Span(0, 0)
    present: Spans = ()


def now_ns() -> int:
    """The wall clock, to the microsecond, so that PostgreSQL holds it exactly."""
    return time.time_ns() // 1000 * 1000


def next_load_id(connection: Connection) -> int:
    return connection.execute("SELECT nextval('marketdata.load_id')").fetchall()[0][0]


def append(
    connection: Connection,
    feed: Feed,
    symbol: str,
    entry: Entry,
    provenance: Provenance = Provenance(),
    load_id: int | None = None,
) -> None:
    """The last step of a transaction that holds the symbol's lock, or its feed's exclusively.

    It takes the next `committed_at`, and every other writer waits from here until the commit.
    """
    key = [feed.name, symbol]
    if entry.event is Event.DROP:
        connection.execute("DELETE FROM marketdata.coverage WHERE feed = %s AND symbol = %s", key)
    else:
        state = advance(read_coverage(connection, feed.name, [symbol]).get(symbol, Coverage()), entry)
        _write_coverage(connection, feed.name, symbol, state)
    connection.execute(
        """WITH tick AS (
            UPDATE marketdata.commit_clock
            SET committed_at = greatest(clock_timestamp(), committed_at + interval '1 microsecond')
            RETURNING committed_at)
        INSERT INTO marketdata.ledger (
            id, feed, symbol, event, from_ns, to_ns, fetched_at, committed_at, provider, source, run_id,
            inserted, duplicated, revised, retracted, changed_days, changed_ns, present, entry)
        VALUES (
            coalesce(%s, nextval('marketdata.load_id')), %s, %s, %s, %s, %s, %s, (TABLE tick), %s, %s, %s,
            %s, %s, %s, %s, %s, int8range(%s, %s), %s, %s)""",
        [
            *(load_id, *key, entry.event.value, *entry.span, to_datetime(entry.at)),
            *(feed.provider, provenance.source, provenance.run_id),
            *(provenance.inserted, provenance.duplicated, provenance.revised, provenance.retracted),
            day_ranges(provenance.changed_days),
            *provenance.changed,
            multirange(provenance.present),
            _ENTRY.dump_json(entry, exclude_defaults=True).decode(),
        ],
    )


def _write_coverage(connection: Connection, feed: str, symbol: str, state: Coverage) -> None:
    connection.execute(
        """INSERT INTO marketdata.coverage VALUES (%s, %s, %s, %s)
        ON CONFLICT (feed, symbol) DO UPDATE SET (state, rules) = (excluded.state, excluded.rules)""",
        [feed, symbol, _COVERAGE.dump_json(state, exclude_defaults=True).decode(), RULES_VERSION],
    )


def rebuild_coverage(connection: Connection, feed: str, symbols: Collection[str] = ()) -> None:
    """Add up afresh the entries of these symbols, and of any that other rules added up."""
    query = "SELECT symbol FROM marketdata.coverage WHERE feed = %s AND (rules <> %s OR symbol = ANY(%s))"
    for (symbol,) in connection.execute(query, [feed, RULES_VERSION, list(symbols)]).fetchall():
        with connection.transaction():
            lock_symbol(connection, feed, symbol)
            for state in replay_ledger(connection, feed, [symbol]).values():
                _write_coverage(connection, feed, symbol, state)


def forget_symbols(connection: Connection, feed: Feed, symbols: Collection[str] | None = None) -> None:
    """Start their history again, all of the feed's by default. The caller holds the feed exclusively."""
    chosen = {"feed": feed.name, "symbols": None if symbols is None else list(symbols)}
    which = "feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))"
    connection.execute(f"DELETE FROM marketdata.findings WHERE {which}", chosen)
    connection.execute(f"DELETE FROM ods.instruments WHERE {which}", chosen)
    connection.execute(f"DELETE FROM marketdata.minutes WHERE {which}", chosen)
    # Their files must be read again, should they still be there.
    connection.execute(
        f"""WITH forgotten AS (DELETE FROM marketdata.source_days WHERE {which} RETURNING path)
        UPDATE marketdata.source_files SET version = ''
        WHERE feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR path IN (TABLE forgotten))""",
        chosen,
    )
    connection.execute("DELETE FROM marketdata.surveys WHERE feed = %s", [feed.name])
    connection.execute("DELETE FROM marketdata.day_coverage WHERE feed = %s", [feed.name])
    if symbols is None:
        connection.execute("DELETE FROM marketdata.readings WHERE feed = %s", [feed.name])
    for symbol in read_coverage(connection, feed.name, symbols):
        append(connection, feed, symbol, Entry(Event.DROP, ALL_TIME, now_ns()))


def next_commit(connection: Connection) -> datetime:
    """For what is recorded beside the ledger. Every other writer waits from here until the commit."""
    query = """UPDATE marketdata.commit_clock
        SET committed_at = greatest(clock_timestamp(), committed_at + interval '1 microsecond')
        RETURNING committed_at"""
    return connection.execute(query).fetchall()[0][0]


def latest_commit(connection: Connection) -> datetime:
    """The newest `committed_at` that this connection, or its snapshot, can see."""
    return connection.execute("SELECT committed_at FROM marketdata.commit_clock").fetchall()[0][0]


def last_load(connection: Connection, feed: str) -> datetime | None:
    query = "SELECT max(committed_at) FROM marketdata.ledger WHERE feed = %s AND event = 'load'"
    return connection.execute(query, [feed]).fetchall()[0][0]


def read_coverage(
    connection: Connection, feed: str, symbols: Collection[str] | None = None
) -> dict[str, Coverage]:
    rows = connection.execute(
        """SELECT symbol, CASE rules WHEN %(rules)s THEN state::text END FROM marketdata.coverage
        WHERE feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))""",
        {"feed": feed, "symbols": None if symbols is None else list(symbols), "rules": RULES_VERSION},
    ).fetchall()
    states = {symbol: _COVERAGE.validate_json(state) for symbol, state in rows if state}
    outdated = [symbol for symbol, state in rows if not state]
    return states | replay_ledger(connection, feed, outdated) if outdated else states


def stored_symbols(connection: Connection, feed: str) -> list[str]:
    return [
        s for (s,) in connection.execute("SELECT symbol FROM marketdata.coverage WHERE feed = %s", [feed])
    ]


def first_requests(connection: Connection, feed: str, symbol: str) -> list[Span]:
    query = """SELECT from_ns, to_ns FROM marketdata.ledger
        WHERE feed = %s AND symbol = %s AND event IN ('load', 'failure') ORDER BY committed_at LIMIT 1000"""
    return [Span(*row) for row in connection.execute(query, [feed, symbol])]


def coverage_as_of(connection: Connection, feed: str, as_of: datetime) -> dict[str, Coverage]:
    """Call it in a REPEATABLE READ transaction. Only symbols with later entries are added up afresh."""
    later = "SELECT DISTINCT symbol FROM marketdata.ledger WHERE feed = %s AND committed_at > %s"
    moved_on = {symbol for (symbol,) in connection.execute(later, [feed, as_of])}
    unchanged = {s: state for s, state in read_coverage(connection, feed).items() if s not in moved_on}
    return unchanged | replay_ledger(connection, feed, moved_on, as_of)


def replay_ledger(
    connection: Connection, feed: str, symbols: Collection[str], as_of: datetime | None = None
) -> dict[str, Coverage]:
    states: dict[str, Coverage] = {}
    with connection.cursor() as cursor:
        for symbol, text in cursor.stream(
            """SELECT symbol, entry::text FROM marketdata.ledger
            WHERE feed = %s AND symbol = ANY(%s) AND committed_at <= coalesce(%s, timestamptz 'infinity')
            ORDER BY committed_at""",
            [feed, list(symbols), as_of],
        ):
            entry = _ENTRY.validate_json(text)
            if entry.event is Event.DROP:
                states.pop(symbol, None)
            else:
                states[symbol] = advance(states.get(symbol, Coverage()), entry)
    return states


def read_present(connection: Connection, feed: str, symbol: str, span: Span) -> Spans:
    """The time in `span` that has records, which for a sparse feed is less than the time held."""
    rows = connection.execute(
        """SELECT lower(piece), upper(piece) FROM unnest((
            SELECT range_agg(present * int8multirange(int8range(%(start)s, %(end)s))) FROM marketdata.ledger
            WHERE feed = %(feed)s AND symbol = %(symbol)s AND to_ns > %(start)s AND from_ns < %(end)s
                AND committed_at > (
                    SELECT coalesce(max(committed_at), '-infinity') FROM marketdata.ledger
                    WHERE feed = %(feed)s AND symbol = %(symbol)s AND to_ns = %(forever)s AND event = 'drop')
        )) AS piece""",
        {"feed": feed, "symbol": symbol, "start": span.start, "end": span.end, "forever": ALL_TIME.end},
    )
    return tuple(Span(*row) for row in rows)
