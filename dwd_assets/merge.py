"""The one merge behind every fact: a window of ODS rows, upserted inside PostgreSQL."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
from psycopg import Cursor, sql

from dwd_assets.mappings import Fact
from dwd_assets.sources import feeds_of, upstream_feeds, without_refused
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span, subtract
from resources.core.times import MINUTE
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection, lock, lock_feed
from resources.postgres.partitions import (
    ensure_partitions,
    month_partitions,
    month_span,
)
from resources.postgres.statements import names
from resources.records.bar_times import on_the_bell
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.backlog import Window, strike_off
from resources.store.changes import Selection, ever_pruned, fetched_between, retracted_between
from resources.store.ledger import read_coverage, stored_symbols

SCOPE = sql.SQL("symbol = ANY(%(symbols)s) AND time_ns >= %(from_ns)s AND time_ns < %(to_ns)s")
WINDOW = sql.SQL("fetched_at >= %(start)s AND fetched_at < %(end)s")


@dataclass
class Merged:
    inserted: Counter[date] = field(default_factory=Counter)
    updated: Counter[date] = field(default_factory=Counter)
    deleted: Counter[date] = field(default_factory=Counter)


class _MonthLacking(Exception):
    """A load brought a new month after the partitions were made."""


def merge_fact(
    connection: Connection,
    settings: Settings,
    fact: Fact,
    window: Window,
    first: date,
    last: date,
    *,
    anew: bool = False,
) -> Merged:
    """All of the table's feeds over these days, in one transaction. `anew` undoes what others wrote there."""
    settings = without_refused(connection, settings)
    feeds = feeds_of(settings, fact.name)
    while True:
        for feed in feeds:
            if months := _lacking_months(connection, fact, feed, first, last):
                ensure_partitions(connection, f"dwd.{fact.name}", feed.name, months)
        try:
            with connection.transaction():
                for feed in feeds:
                    lock_feed(connection, feed.name)
                lock(connection, "merge", fact.name)
                strike_off(connection, fact.name, upstream_feeds(settings, fact.name), window, first, last)
                connection.execute("SET LOCAL jit = off; SET LOCAL work_mem = '128MB'")
                merged = Merged()
                for feed in feeds:
                    _merge_feed(connection, fact, feed, window, (first, last), merged, anew)
                return merged
        except _MonthLacking:
            continue


def rows_by_day(
    connection: Connection, settings: Settings, fact: Fact, first: date, last: date
) -> Counter[date]:
    query = sql.SQL("SELECT trading_day, count(*) FROM {} WHERE feed = %(feed)s AND {} GROUP BY 1")
    rows = Counter[date]()
    for feed in feeds_of(settings, fact.name):
        span = feed_calendar(feed).span_of(first, last)
        values = {"symbols": stored_symbols(connection, feed.name), "from_ns": span.start, "to_ns": span.end}
        counts = connection.execute(
            query.format(sql.Identifier("dwd", fact.name), SCOPE), values | {"feed": feed.name}
        )
        rows.update(dict(counts.fetchall()))
    return rows


def _lacking_months(connection: Connection, fact: Fact, feed: Feed, first: date, last: date) -> list[str]:
    if not fact.partitioned:
        return []
    span = feed_calendar(feed).span_of(first, last)
    made = month_partitions(connection, f"dwd.{fact.name}", feed.name)
    stored = record_store(connection, feed).months()
    return [month for month in stored if month not in made and not month_span(month).within(span).empty]


def _merge_feed(
    connection: Connection,
    fact: Fact,
    feed: Feed,
    window: Window,
    dates: tuple[date, date],
    merged: Merged,
    anew: bool,
) -> None:
    # The ledger tells where the window's rows lie, so that the rest of history is never read.
    days = (calendar := feed_calendar(feed)).span_of(*dates)
    store = record_store(connection, feed)
    fetched = fetched_between(connection, feed, days, window.start, window.end)
    if not (fetched or anew) or not store.months():
        return
    if _lacking_months(connection, fact, feed, *dates):
        raise _MonthLacking
    target = sql.Identifier("dwd", fact.name)
    there = sql.SQL("SELECT * FROM {} WHERE feed = %(feed)s AND {}").format(target, SCOPE)

    def scope_of(chosen: Selection) -> Span:
        """Whole minutes. The two beside a bell go together, since a trade on it ends the earlier."""
        start, end = chosen.span
        minutes = np.array([start - start % MINUTE, end + -end % MINUTE])
        return days.within(Span(*(minutes + on_the_bell(calendar, minutes) * [-MINUTE, MINUTE]).tolist()))

    def rows_of(chosen: Selection, window: sql.SQL) -> sql.Composed:
        return _typed_rows(
            fact, store.relation(replace(chosen, span=scope_of(chosen)), summed=fact.summed), window
        )

    def run(query: sql.Composed, chosen: Selection) -> Cursor[tuple[Any, ...]]:
        scope = scope_of(chosen)
        values = {"feed": feed.name, "venue": feed.venue, "timeframe": feed.timeframe, **vars(window)}
        return connection.execute(
            query,
            values | {"symbols": list(chosen.symbols or ()), "from_ns": scope.start, "to_ns": scope.end},
        )

    def write(query: sql.Composed, chosen: Selection) -> None:
        for day, inserted, updated in run(query, chosen):
            merged.inserted[day] += inserted
            merged.updated[day] += updated

    for chosen in _to_equal(connection, fact, feed, days, window, anew):
        standing = rows_of(chosen, sql.SQL("true"))
        merged.deleted.update(dict(run(_delete(fact, target, standing), chosen).fetchall()))
        write(_upsert(replace(fact, never_lower=None), target, standing, there), chosen)
    if fetched:
        rows = rows_of(fetched, WINDOW)
        untouched = not run(there + sql.SQL(" ORDER BY symbol, time_ns LIMIT 1"), fetched).rowcount
        write(_insert(fact, target, rows) if untouched else _upsert(fact, target, rows, there), fetched)


def _to_equal(
    connection: Connection, fact: Fact, feed: Feed, days: Span, window: Window, anew: bool
) -> Iterator[Selection]:
    """Where the fact is made to equal all that stands, whenever that was fetched: first, at retractions."""
    for retracted in retracted_between(connection, feed, days, window.start, window.end):
        [state] = read_coverage(connection, feed.name, retracted.symbols).values() or [Coverage()]
        yield from (replace(retracted, span=span) for span in subtract([retracted.span], state.pruned))
    if anew:
        symbols = {*stored_symbols(connection, feed.name), *merged_symbols(connection, fact, feed)}
        # Bars are all that is left of pruned trades, even of those that were loaded again in part.
        kept = ever_pruned(connection, feed) if fact.outlives_source else ()
        yield from (Selection(feed, span, tuple(symbols)) for span in subtract([days], kept))


def merged_symbols(connection: Connection, fact: Fact, feed: Feed) -> list[str]:
    """Those that the fact has, found with one step through its index for each."""
    query = sql.SQL(
        """WITH RECURSIVE found AS (
            SELECT min(symbol) AS symbol FROM {0} WHERE feed = %(feed)s
            UNION ALL SELECT (SELECT min(symbol) FROM {0} WHERE feed = %(feed)s AND symbol > found.symbol)
            FROM found WHERE symbol IS NOT NULL)
        SELECT symbol FROM found WHERE symbol IS NOT NULL"""
    ).format(sql.Identifier("dwd", fact.name))
    return [symbol for (symbol,) in connection.execute(query, {"feed": feed.name})]


def _typed_rows(fact: Fact, ods: sql.Composable, window: sql.SQL) -> sql.Composed:
    columns = (
        sql.SQL("CAST({} AS {}) AS {}").format(
            sql.SQL(column.expression), sql.SQL(column.cast), sql.Identifier(column.name)
        )
        for column in fact.columns
    )
    rows = sql.SQL(fact.rows).format(ods=ods, scope=SCOPE, window=window)
    return sql.SQL("SELECT {} FROM ({}) AS source").format(sql.SQL(", ").join(columns), rows)


def _insert(fact: Fact, target: sql.Identifier, rows: sql.Composed) -> sql.Composed:
    """Where the table has nothing yet, nothing can conflict, and a plain insert is about twice as quick."""
    return sql.SQL(
        """WITH written AS (INSERT INTO {target} ({columns}) {rows} RETURNING trading_day)
        SELECT trading_day, count(*), 0 FROM written GROUP BY trading_day"""
    ).format(target=target, columns=names(column.name for column in fact.columns), rows=rows)


def _delete(fact: Fact, target: sql.Identifier, rows: sql.Composed) -> sql.Composed:
    return sql.SQL(
        """WITH gone AS (
            DELETE FROM {target} WHERE feed = %(feed)s AND {scope} AND ({key}) IN (
                SELECT {key} FROM {target} WHERE feed = %(feed)s AND {scope}
                EXCEPT SELECT {key} FROM ({rows}) AS standing)
            RETURNING trading_day)
        SELECT trading_day, count(*) FROM gone GROUP BY trading_day"""
    ).format(target=target, scope=SCOPE, key=names(fact.key), rows=rows)


def _upsert(fact: Fact, target: sql.Identifier, rows: sql.Composed, there: sql.Composed) -> sql.Composed:
    """The join tells inserts from updates, which RETURNING cannot on a partitioned table.

    It is a full join because PostgreSQL never runs one as a nested loop, however wrong its statistics are.
    """
    columns = [column.name for column in fact.columns]
    others = [name for name in columns if name not in fact.key]

    def differs(new: str) -> sql.Composed:
        test = sql.SQL("({}) IS DISTINCT FROM ({})").format(names(others, new), names(others, "fact"))
        if fact.never_lower:
            test += sql.SQL(" AND {} >= {}").format(
                *(sql.Identifier(side, fact.never_lower) for side in (new, "fact"))
            )
        return test

    return sql.SQL(
        """WITH changed AS MATERIALIZED (
            SELECT incoming.*, fact.time_ns IS NULL AS is_new
            FROM ({rows}) AS incoming FULL JOIN ({there} OFFSET 0) AS fact USING ({joined})
            WHERE incoming.time_ns IS NOT DISTINCT FROM time_ns
                AND (fact.time_ns IS NULL OR {incoming_differs})
        ), written AS (
            INSERT INTO {target} AS fact ({columns}) SELECT {columns} FROM changed
            ON CONFLICT ({key}) DO UPDATE SET ({others}) = ({excluded}) WHERE {excluded_differs}
        )
        SELECT trading_day, count(*) FILTER (WHERE is_new), count(*) FILTER (WHERE NOT is_new)
        FROM changed GROUP BY trading_day"""
    ).format(
        rows=rows,
        there=there,
        target=target,
        key=names(fact.key),
        joined=names(name for name in fact.key if name != "feed"),
        columns=names(columns),
        others=names(others),
        excluded=names(others, "excluded"),
        incoming_differs=differs("incoming"),
        excluded_differs=differs("excluded"),
    )
