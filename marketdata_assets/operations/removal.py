"""The two ways in which rows ever go: dropping a wrong import, and pruning days past their retention."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from dwd_assets.instruments import merge_instruments
from dwd_assets.mappings import FACT_BAR, FACTS
from dwd_assets.merge import merge_fact
from marketdata_assets.ingest.amend.amendments import forget_dropped
from resources.calendars.calendar import feed_calendar
from resources.core.errors import DatabaseError, UsageError, suggestion
from resources.core.intervals import DayRange, Span, clip, subtract, union
from resources.core.times import FOREVER
from resources.coverage.entries import Entry, Event
from resources.coverage.gaps import feed_span, feed_symbols
from resources.coverage.state import ALL_TIME, Coverage
from resources.postgres.locks import Connection, LockTimeoutError, limited_wait, lock_feed
from resources.postgres.partitions import remove_rows
from resources.postgres.statements import multirange
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.backlog import Window, read_backlog
from resources.store.books import remove_checkpoints
from resources.store.feeds import register_feed, stored_feeds
from resources.store.findings import forget_findings
from resources.store.lake import at_lake, tidy_lake


def stored_feed(connection: Connection, settings: Settings, name: str, symbols: Collection[str]) -> Feed:
    feeds = stored_feeds(connection)
    if name not in feeds:
        raise UsageError(f"Nothing is stored for a feed {name!r}.{suggestion(name, feeds)}")
    known = ledger.read_coverage(connection, name)
    if unknown := set(symbols) - set(known):
        symbol = min(unknown)
        raise UsageError(f"{name} has no symbol {symbol!r}.{suggestion(symbol, known)}")
    return at_lake(settings, feeds[name])


def bars_without_trades(connection: Connection, feed: Feed, symbols: list[str] | None) -> int:
    """Those of pruned days, of which `fact_bar` holds the only trace."""
    query = """SELECT count(*) FROM dwd.fact_bar
        WHERE feed = %s AND symbol = %s AND time_ns <@ %s::int8multirange"""
    return sum(
        connection.execute(query, [feed.name, symbol, multirange(state.pruned)]).fetchall()[0][0]
        for symbol, state in ledger.read_coverage(connection, feed.name, symbols).items()
        if state.pruned
    )


@contextmanager
def _exclusive_lock(connection: Connection, feed: Feed) -> Iterator[None]:
    """The feed's loads queue behind this wait, so a reader that is left open must not make it endless."""
    with limited_wait(connection, f"Nothing of {feed.name} was removed"), connection.transaction():
        lock_feed(connection, feed.name, exclusive=True)
        yield


def drop_feed(connection: Connection, feed: Feed, symbols: list[str] | None) -> None:
    with _exclusive_lock(connection, feed):
        record_store(connection, feed).remove(symbols, ALL_TIME)
        for fact in feed.kind.spec.facts:
            remove_rows(connection, f"dwd.{fact}", feed.name, symbols, ALL_TIME)
        remove_checkpoints(connection, feed.name, symbols, None)
        ledger.forget_symbols(connection, feed, symbols)
    forget_dropped(connection, feed, symbols)
    merge_instruments(connection)


def expired_span(connection: Connection, feed: Feed) -> Span | None:
    """The whole days older than the feed's retention, if any of them is not yet pruned."""
    if feed.retention is None:
        return None
    calendar, coverage = feed_calendar(feed), ledger.read_coverage(connection, feed.name)
    whole = feed_span(feed, calendar)
    states = [coverage.get(symbol, Coverage()) for symbol in {*coverage, *feed.named}]
    cutoff = calendar.span_of(calendar.day_of(ledger.now_ns() - feed.retention)).start
    stored = [calendar.whole_days(state.records) for state in states if state.records]
    known = union([whole], stored)
    span = Span(known[0].start, min(cutoff, known[-1].end))
    return span if not span.empty and any(subtract([span], state.pruned) for state in states) else None


def prune_feed(connection: Connection, settings: Settings, feed: Feed, span: Span) -> None:
    register_feed(connection, feed)
    first, last = feed_calendar(feed).days_of(span)
    store, expired = record_store(connection, feed), Span(-FOREVER, span.end)
    # The bars outlive their trades, so they must be built first.
    if window := _bars_to_build(connection, feed, DayRange.of(first, last)):
        merge_fact(connection, settings, FACT_BAR, window, first, last)
    with _exclusive_lock(connection, feed):
        if _bars_to_build(connection, feed, DayRange.of(first, last)):
            raise DatabaseError(
                f"{feed.name} is being loaded on those days. Nothing of it was pruned; try again later."
            )
        reclaims = [store.remove(None, expired)] + [
            remove_rows(connection, f"dwd.{fact}", feed.name, None, expired)
            for fact in feed.kind.spec.facts
            if not FACTS[fact].outlives_source
        ]
        forget_findings(connection, feed.name, last)
        remove_checkpoints(connection, feed.name, None, span.end)
        coverage = ledger.read_coverage(connection, feed.name)
        for symbol in sorted({*coverage, *feed_symbols(feed, coverage)}):
            state = coverage.get(symbol, Coverage())
            if fresh := subtract([span], state.pruned):
                cut = fresh[-1].end
                first_id = store.first_id(symbol, cut) if state.id_runs else 0
                entry = Entry(
                    Event.PRUNE, Span(fresh[0].start, cut), ledger.now_ns(), fresh, first_id_kept=first_id
                )
                ledger.append(connection, feed, symbol, entry)
    for reclaim in reclaims:
        # A month in use keeps its space.
        with suppress(LockTimeoutError), limited_wait(connection, feed.name):
            reclaim()
    tidy_lake(connection, settings, [feed.name])


def _bars_to_build(connection: Connection, feed: Feed, days: DayRange) -> Window | None:
    backlog = read_backlog(connection, FACT_BAR.name, feed.name, 0) if FACT_BAR.name in feed.facts else None
    return backlog.window if backlog and clip(backlog.days, days) else None
