"""Appending to the coverage ledger and reading it back, now or as of an earlier commit."""

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from resources.core.intervals import Span, Spans
from resources.core.times import EPOCH, to_datetime
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Label
from resources.coverage.state import ALL_TIME, RULES_VERSION, Coverage, advance
from resources.postgres.locks import Connection, lock_symbol
from resources.postgres.statements import day_ranges, json_rows, multirange, statement
from resources.settings.model import Feed
from resources.store.scheduler_state import CATALOG

_ENTRY = TypeAdapter(Entry)
_COVERAGE = TypeAdapter(Coverage)
CHECKPOINT_EVERY = 200  # of a symbol's entries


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
    provider: str | None = None  # where that is not the feed's own


class Posting(NamedTuple):
    """An entry that is ready for the ledger."""

    entry: Entry
    provenance: Provenance = Provenance()
    load_id: int | None = None


def now_ns() -> int:
    """The wall clock, to the microsecond, so that PostgreSQL holds it exactly."""
    return time.time_ns() // 1000 * 1000


def next_load_ids(connection: Connection, count: int) -> list[int]:
    query = "SELECT nextval('marketdata.load_id') FROM generate_series(1, %s)"
    return [load_id for (load_id,) in connection.execute(query, [count])]


def append(
    connection: Connection,
    feed: Feed,
    symbol: str,
    entry: Entry,
    provenance: Provenance = Provenance(),
    load_id: int | None = None,
) -> None:
    append_all(connection, feed, {symbol: Posting(entry, provenance, load_id)})


def append_all(
    connection: Connection,
    feed: Feed,
    postings: Mapping[str, Posting],
    before: Mapping[str, Coverage] | None = None,
) -> None:
    """The last step of a transaction that holds the symbols' locks, or their feed's exclusively.

    Each entry takes the next `committed_at`, and every other writer waits from here until the commit.
    `before` is the symbols' coverage, if the caller has read it under those locks.
    """
    if not postings:
        return
    kept = {symbol: each.entry for symbol, each in postings.items() if each.entry.event is not Event.DROP}
    if dropped := list(postings.keys() - kept.keys()):
        query = "DELETE FROM marketdata.coverage WHERE feed = %s AND symbol = ANY(%s)"
        connection.execute(query, [feed.name, dropped])
    if before is None:
        before = read_coverage(connection, feed.name, kept)
    states = {symbol: advance(before.get(symbol, Coverage()), entry) for symbol, entry in kept.items()}
    due = _write_coverage(connection, feed.name, states)
    rows = json_rows(_ledger_row(feed, symbol, posting) for symbol, posting in postings.items())
    connection.execute(statement(__file__, "append"), {"rows": rows, "count": len(postings)})
    for symbol in due:
        _write_checkpoints(connection, feed.name, symbol, {latest_commit(connection): states[symbol]})


def _ledger_row(feed: Feed, symbol: str, posting: Posting) -> dict[str, Any]:
    entry, provenance, load_id = posting
    return vars(provenance) | {
        "id": load_id,
        "feed": feed.name,
        "symbol": symbol,
        "event": entry.event.value,
        "from_ns": entry.span.start,
        "to_ns": entry.span.end,
        "fetched_at": to_datetime(entry.at),
        "provider": provenance.provider or feed.provider,
        "changed_days": day_ranges(provenance.changed_days),
        "changed_ns": "[{},{})".format(*provenance.changed),
        "present": multirange(provenance.present),
        "entry": json.loads(_ENTRY.dump_json(entry, exclude_defaults=True)),
    }


def _write_coverage(connection: Connection, feed: str, states: Mapping[str, Coverage]) -> list[str]:
    """Gives the symbols that are due a checkpoint."""
    rows = connection.execute(
        """INSERT INTO marketdata.coverage SELECT %s, symbol, state::jsonb, %s
        FROM json_to_recordset(%s) AS given (symbol text, state text)
        ON CONFLICT (feed, symbol) DO UPDATE SET (state, rules, since_checkpoint) =
            (excluded.state, excluded.rules, coverage.since_checkpoint + 1)
        RETURNING symbol, since_checkpoint""",
        [
            feed,
            RULES_VERSION,
            json_rows({"symbol": s, "state": _as_json(state)} for s, state in states.items()),
        ],
    )
    return [symbol for symbol, count in rows if count == CHECKPOINT_EVERY]


def _write_checkpoints(
    connection: Connection, feed: str, symbol: str, states: Mapping[datetime, Coverage]
) -> None:
    connection.execute(
        """WITH counted AS (
            UPDATE marketdata.coverage SET since_checkpoint = 0 WHERE feed = %(feed)s AND symbol = %(symbol)s)
        INSERT INTO marketdata.checkpoints SELECT %(feed)s, %(symbol)s, commit, %(rules)s, state::jsonb
        FROM unnest(%(commits)s::timestamptz[], %(states)s::text[]) AS given (commit, state)""",
        {"feed": feed, "symbol": symbol, "rules": RULES_VERSION}
        | {"commits": list(states), "states": list(map(_as_json, states.values()))},
    )


def _as_json(state: Coverage) -> str:
    return _COVERAGE.dump_json(state, exclude_defaults=True).decode()


def rebuild_coverage(connection: Connection, feed: str, symbols: Collection[str] = ()) -> None:
    """Add up afresh these symbols, any that other rules added up, and any that lack checkpoints."""
    query = """SELECT symbol FROM marketdata.coverage
        WHERE feed = %s AND (rules <> %s OR since_checkpoint > %s OR symbol = ANY(%s))"""
    for (symbol,) in connection.execute(
        query, [feed, RULES_VERSION, CHECKPOINT_EVERY, list(symbols)]
    ).fetchall():
        with connection.transaction():
            lock_symbol(connection, feed, symbol)
            state, checkpoints = None, {}
            for count, (_, commit, state) in enumerate(
                _added_up(connection, feed, {symbol: (EPOCH, None)}), 1
            ):
                if state and count % CHECKPOINT_EVERY == 0:
                    checkpoints[commit] = state
            if state:
                _write_coverage(connection, feed, {symbol: state})
            connection.execute(
                "DELETE FROM marketdata.checkpoints WHERE feed = %s AND symbol = %s", [feed, symbol]
            )
            _write_checkpoints(connection, feed, symbol, checkpoints)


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
    CATALOG.update(connection, {}, feed.name, remove=["symbols"])
    if symbols is None:
        connection.execute("DELETE FROM marketdata.readings WHERE feed = %s", [feed.name])
    dropped = Posting(Entry(Event.DROP, ALL_TIME, now_ns()))
    append_all(connection, feed, dict.fromkeys(read_coverage(connection, feed.name, symbols), dropped))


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


def retractions_since(connection: Connection, feed: str, commit: datetime) -> dict[str, int]:
    query = """SELECT symbol, sum(retracted)::bigint FROM marketdata.ledger
        WHERE feed = %s AND committed_at > %s AND retracted > 0 GROUP BY 1"""
    return dict(connection.execute(query, [feed, commit]).fetchall())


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


def renamed_symbols(connection: Connection, feed: str) -> list[str]:
    """Those that share an instrument with another, or have a doubt from when they did."""
    query = """SELECT unnest(array_agg(DISTINCT symbol)) FROM marketdata.coverage
        LEFT JOIN jsonb_array_elements(state -> 'instruments') AS named ON true WHERE feed = %(feed)s
        GROUP BY coalesce(named ->> 1, symbol) HAVING count(DISTINCT symbol) > 1
        UNION SELECT symbol FROM marketdata.coverage WHERE feed = %(feed)s AND state -> 'flags' ? %(doubt)s"""
    return [
        symbol
        for (symbol,) in connection.execute(query, {"feed": feed, "doubt": Label.RENAME_MISMATCH.value})
    ]


def first_requests(connection: Connection, feed: str, symbol: str) -> list[Span]:
    query = """SELECT from_ns, to_ns FROM marketdata.ledger
        WHERE feed = %s AND symbol = %s AND event IN ('load', 'failure') ORDER BY committed_at LIMIT 1000"""
    return [Span(*row) for row in connection.execute(query, [feed, symbol])]


def coverage_as_of(connection: Connection, feed: str, as_of: datetime) -> dict[str, Coverage]:
    """Call it in a REPEATABLE READ transaction. A symbol with later entries goes on from a checkpoint."""
    rows = connection.execute(
        """WITH RECURSIVE symbols (symbol) AS (  -- DISTINCT would read every entry
            SELECT min(symbol) FROM marketdata.ledger WHERE feed = %(feed)s
            UNION ALL
            SELECT (
                SELECT min(symbol) FROM marketdata.ledger WHERE feed = %(feed)s AND symbol > symbols.symbol)
            FROM symbols WHERE symbol IS NOT NULL)
        SELECT symbols.symbol, committed_at, state::text FROM symbols LEFT JOIN LATERAL (
            SELECT committed_at, state FROM marketdata.checkpoints
            WHERE feed = %(feed)s AND symbol = symbols.symbol AND committed_at <= %(as_of)s
                AND rules = %(rules)s
            ORDER BY committed_at DESC LIMIT 1) AS checkpoint ON true
        WHERE %(as_of)s < (
            SELECT max(committed_at) FROM marketdata.ledger
            WHERE feed = %(feed)s AND symbol = symbols.symbol)""",
        {"feed": feed, "as_of": as_of, "rules": RULES_VERSION},
    )
    starts = {
        symbol: (commit or EPOCH, state and _COVERAGE.validate_json(state)) for symbol, commit, state in rows
    }
    states = read_coverage(connection, feed) | {symbol: state for symbol, (_, state) in starts.items()}
    states |= {symbol: state for symbol, _, state in _added_up(connection, feed, starts, as_of)}
    return {symbol: state for symbol, state in states.items() if state}


def replay_ledger(
    connection: Connection, feed: str, symbols: Collection[str], as_of: datetime | None = None
) -> dict[str, Coverage]:
    """From the entries alone."""
    starts = dict.fromkeys(symbols, (EPOCH, None))
    states = {symbol: state for symbol, _, state in _added_up(connection, feed, starts, as_of)}
    return {symbol: state for symbol, state in states.items() if state}


def _added_up(
    connection: Connection,
    feed: str,
    starts: Mapping[str, tuple[datetime, Coverage | None]],
    as_of: datetime | None = None,
) -> Iterator[tuple[str, datetime, Coverage | None]]:
    """Each symbol's state after each of its entries, from the commit and state given. None: dropped."""
    states = {symbol: state for symbol, (_, state) in starts.items()}
    with connection.cursor() as cursor:
        for symbol, commit, text in cursor.stream(
            """SELECT starts.symbol, committed_at, entry::text
            FROM unnest(%s::text[], %s::timestamptz[]) AS starts (symbol, after), LATERAL (
                SELECT committed_at, entry FROM marketdata.ledger
                WHERE feed = %s AND symbol = starts.symbol AND committed_at > after
                    AND committed_at <= coalesce(%s, timestamptz 'infinity') OFFSET 0) AS entries
            ORDER BY committed_at""",
            [list(starts), [commit for commit, _ in starts.values()], feed, as_of],
        ):
            entry = _ENTRY.validate_json(text)
            states[symbol] = (
                None if entry.event is Event.DROP else advance(states[symbol] or Coverage(), entry)
            )
            yield symbol, commit, states[symbol]


def read_present(connection: Connection, feed: str, symbols: Sequence[str], span: Span) -> Iterator[Spans]:
    """For each symbol, the time in `span` that has records. For a sparse feed it is less than is held."""
    rows = connection.execute(
        """SELECT ARRAY(SELECT ARRAY[lower(piece), upper(piece)] FROM unnest((
            SELECT range_agg(present * int8multirange(int8range(%(start)s, %(end)s))) FROM marketdata.ledger
            WHERE feed = %(feed)s AND symbol = asked AND to_ns > %(start)s AND from_ns < %(end)s
                AND committed_at > (
                    SELECT coalesce(max(committed_at), '-infinity') FROM marketdata.ledger
                    WHERE feed = %(feed)s AND symbol = asked AND to_ns = %(forever)s AND event = 'drop')
        )) AS piece)
        FROM unnest(%(symbols)s::text[]) WITH ORDINALITY AS symbols (asked, place) ORDER BY place""",
        {"feed": feed, "symbols": list(symbols), "forever": ALL_TIME.end} | span._asdict(),
        binary=True,
    )
    return (tuple(map(Span._make, pieces)) for (pieces,) in rows)
