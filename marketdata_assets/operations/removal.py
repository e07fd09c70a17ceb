"""The two ways in which rows ever go: dropping a wrong import, and pruning days past their retention."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from psycopg import errors, sql

from dwd_assets.backlog import read_backlog
from dwd_assets.instruments import merge_instruments
from dwd_assets.mappings import FACT_BAR, FACTS
from dwd_assets.merge import merge_fact
from resources.calendars.calendar import feed_calendar
from resources.core.errors import DatabaseError, UsageError, suggestion
from resources.core.intervals import DayRange, Span, clip, subtract, union
from resources.core.times import FOREVER
from resources.coverage.entries import Entry, Event
from resources.coverage.gaps import feed_span, feed_symbols
from resources.coverage.state import ALL_TIME, Coverage
from resources.postgres.locks import Connection, lock_feed
from resources.postgres.partitions import identifier, month_partitions, month_span
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.feeds import register_feed, stored_feeds

_CHOSEN = sql.SQL(
    """feed = %(feed)s AND time_ns >= %(start)s AND time_ns < %(end)s
    AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))"""
)
_SMALL_ENOUGH_TO_REWRITE = 2**30
WAIT_SECONDS = 120


def stored_feed(connection: Connection, name: str, symbols: Collection[str]) -> Feed:
    feeds = stored_feeds(connection)
    if name not in feeds:
        raise UsageError(f"Nothing is stored for a feed {name!r}.{suggestion(name, feeds)}")
    known = ledger.read_coverage(connection, name)
    for symbol in set(symbols) - set(known):
        raise UsageError(f"{name} has no symbol {symbol!r}.{suggestion(symbol, known)}")
    return feeds[name]


def rows_by_symbol(
    connection: Connection, feed: Feed, symbols: list[str] | None, span: Span = ALL_TIME
) -> dict[str, int]:
    query = sql.SQL("SELECT symbol, count(*) FROM {} WHERE {} GROUP BY 1 ORDER BY 1")
    values = {"feed": feed.name, "symbols": symbols, **span._asdict()}
    return dict(
        connection.execute(query.format(sql.Identifier("ods", feed.kind), _CHOSEN), values).fetchall()
    )


def bars_without_trades(connection: Connection, feed: Feed, symbols: list[str] | None) -> int:
    """Those of pruned days, of which `fact_bar` holds the only trace."""
    query = """SELECT count(*) FROM dwd.fact_bar
        WHERE feed = %s AND symbol = %s AND time_ns <@ %s::int8multirange"""
    return sum(
        connection.execute(query, [feed.name, symbol, ledger.multirange(state.pruned)]).fetchall()[0][0]
        for symbol, state in ledger.read_coverage(connection, feed.name, symbols).items()
        if state.pruned
    )


@contextmanager
def _alone_with(connection: Connection, feed: Feed) -> Iterator[None]:
    """The feed's loads queue behind this wait, so a reader that is left open must not make it endless."""
    try:
        with _limited_wait(connection), connection.transaction():
            lock_feed(connection, feed.name, exclusive=True)
            yield
    except errors.LockNotAvailable:
        raise DatabaseError(
            f"{feed.name} was still in use after {WAIT_SECONDS} s, and nothing of it was removed. Close what "
            "reads it, such as `history | less` or an open transaction in psql, and try again."
        ) from None


@contextmanager
def _limited_wait(connection: Connection) -> Iterator[None]:
    connection.execute("SELECT set_config('lock_timeout', %s, false)", [f"{WAIT_SECONDS}s"])
    try:
        yield
    finally:
        if not connection.broken:
            connection.execute("RESET lock_timeout")


def drop_feed(connection: Connection, feed: Feed, symbols: list[str] | None) -> None:
    with _alone_with(connection, feed):
        for table in [
            f"ods.{feed.kind}",
            *(f"dwd.{fact.name}" for fact in FACTS.values() if fact.kind is feed.kind),
        ]:
            _remove(connection, table, feed, symbols, ALL_TIME)
        ledger.forget_symbols(connection, feed, symbols)
    merge_instruments(connection)


def expired_span(connection: Connection, feed: Feed) -> Span | None:
    """The whole days older than the feed's retention, if any of them is not yet pruned."""
    if feed.retention is None:
        return None
    calendar, coverage = feed_calendar(feed), ledger.read_coverage(connection, feed.name)
    whole = feed_span(feed, calendar)
    states = [coverage.get(symbol, Coverage()) for symbol in {*coverage, *feed.symbols}]
    cutoff = calendar.span_of(calendar.day_of(ledger.now_ns() - feed.retention)).start
    stored = [calendar.whole_days(state.records) for state in states if state.records]
    known = union([whole], stored)
    span = Span(known[0].start, min(cutoff, known[-1].end))
    return span if not span.empty and any(subtract([span], state.pruned) for state in states) else None


def prune_feed(connection: Connection, settings: Settings, feed: Feed, span: Span) -> None:
    register_feed(connection, feed)
    first, last = feed_calendar(feed).days_of(span)
    days, with_bars = DayRange.of(first, last), FACT_BAR.name in feed.facts
    # The bars outlive their trades, so they must be built first.
    if (
        with_bars
        and (backlog := read_backlog(connection, FACT_BAR.name, feed.name, 0))
        and clip(backlog.days, days)
    ):
        merge_fact(connection, settings, FACT_BAR, backlog.window, first, last)
    facts = [fact for fact in FACTS.values() if fact.kind is feed.kind and not fact.outlives_source]
    tables = [f"ods.{feed.kind}", *(f"dwd.{fact.name}" for fact in facts)]
    with _alone_with(connection, feed):
        if (
            with_bars
            and (backlog := read_backlog(connection, FACT_BAR.name, feed.name, 0))
            and clip(backlog.days, days)
        ):
            raise DatabaseError(
                f"{feed.name} is being loaded on those days. Nothing of it was pruned; try again later."
            )
        _note_thinned_loads(connection, feed, span.end)
        thinned = [_remove(connection, table, feed, None, Span(-FOREVER, span.end)) for table in tables]
        connection.execute(
            "DELETE FROM marketdata.findings WHERE feed = %s AND trading_day <= %s", [feed.name, last]
        )
        coverage = ledger.read_coverage(connection, feed.name)
        for symbol in sorted({*coverage, *feed_symbols(feed, coverage)}):
            state = coverage.get(symbol, Coverage())
            if fresh := subtract([span], state.pruned):
                cut = fresh[-1].end
                first_id = _first_id_from(connection, feed, symbol, cut) if state.id_runs else 0
                entry = Entry(
                    Event.PRUNE, Span(fresh[0].start, cut), ledger.now_ns(), fresh, first_id_kept=first_id
                )
                ledger.append(connection, feed, symbol, entry)
    for table in filter(None, thinned):
        _give_back_space(connection, table)


def _first_id_from(connection: Connection, feed: Feed, symbol: str, moment: int) -> int:
    row = connection.execute(
        """SELECT trade_id::numeric FROM ods.trades
        WHERE feed = %s AND symbol = %s AND time_ns >= %s AND trade_id ~ '^[0-9]+$'
        ORDER BY time_ns, 1 LIMIT 1""",
        [feed.name, symbol, moment],
    ).fetchone()
    return int(row[0]) if row else 0


def _note_thinned_loads(connection: Connection, feed: Feed, cutoff: int) -> None:
    query = """WITH cut AS (
            SELECT id, lower(changed_ns) AS first_ns FROM marketdata.ledger
            WHERE feed = %(feed)s AND lower(changed_ns) < %(cutoff)s AND upper(changed_ns) > %(cutoff)s)
        INSERT INTO marketdata.thinned_loads AS thinned
        SELECT load_id, count(*) FROM {}
        WHERE feed = %(feed)s AND time_ns >= (SELECT min(first_ns) FROM cut) AND time_ns < %(cutoff)s
            AND load_id IN (SELECT id FROM cut)
        GROUP BY load_id
        ON CONFLICT (load_id) DO UPDATE SET removed = thinned.removed + excluded.removed"""
    connection.execute(
        sql.SQL(query).format(sql.Identifier("ods", feed.kind)), {"feed": feed.name, "cutoff": cutoff}
    )


def _remove(
    connection: Connection, table: str, feed: Feed, symbols: list[str] | None, span: Span
) -> str | None:
    """Whole months go as partitions. Gives the table in which rows had to be deleted one by one."""
    thinned = table
    for month, partition in month_partitions(connection, table, feed.name).items():
        overlap = month_span(month).within(span)
        if symbols is None and overlap == month_span(month):
            connection.execute(sql.SQL("DROP TABLE {}").format(identifier(partition)))
        elif not overlap.empty:
            thinned = partition
    values = {"feed": feed.name, "symbols": symbols, **span._asdict()}
    deleted = connection.execute(
        sql.SQL("DELETE FROM {} WHERE {}").format(identifier(table), _CHOSEN), values
    )
    return thinned if deleted.rowcount else None


def _give_back_space(connection: Connection, table: str) -> None:
    """A month that is large or in use is not rewritten: it gives its space back when all of it expires."""
    with suppress(errors.LockNotAvailable), _limited_wait(connection):
        [(size,)] = connection.execute("SELECT pg_total_relation_size(%s)", [table]).fetchall()
        connection.execute(
            sql.SQL("VACUUM (FULL {}) {}").format(size < _SMALL_ENOUGH_TO_REWRITE, identifier(table))
        )
