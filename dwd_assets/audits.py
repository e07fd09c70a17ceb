"""Checking DWD: each fact against ODS, and the bars built from trades against the venue's own."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any

from psycopg import sql

from dwd_assets.mappings import Fact
from dwd_assets.merge import SCOPE, merged_symbols
from dwd_assets.sources import feeds_of, reconciled_pairs, without_refused
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import DayRange, DayRanges, clip, subtract, union
from resources.core.times import format_time
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection, lock_feed
from resources.postgres.statements import multirange, statement
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.backlog import read_backlog
from resources.store.changes import Selection, revised_spans
from resources.store.ledger import latest_commit, read_coverage

MOST_LISTED = 2000  # of one day's differences; more than a day's minutes


@dataclass
class Audit:
    """By day: how many things were compared, and how many differ, with the first of those."""

    compared: Counter[date] = field(default_factory=Counter)
    differing: Counter[date] = field(default_factory=Counter)
    listed: dict[date, list[dict[str, str]]] = field(default_factory=lambda: defaultdict(list))
    waiting: dict[date, set[str]] = field(default_factory=lambda: defaultdict(set))  # feeds not compared


def _read(
    connection: Connection,
    audit: Audit,
    fact: str,
    feeds: list[Feed],
    query: Callable[[], sql.Composable],
    values: dict[str, Any],
) -> Iterator[Any]:
    """A row for each day, but for those on which the first feed has a load that the fact has yet to merge."""

    def backlog() -> DayRanges:
        found = read_backlog(connection, fact, feeds[0].name, 0)
        return found.days if found else ()

    # Under the feeds' locks, since pruning takes the same tables in another order.
    with connection.transaction():
        for name in sorted(feed.name for feed in feeds):
            lock_feed(connection, name)
        connection.execute("SET LOCAL jit = off")
        before = backlog()  # and after, as a load or another merge may commit meanwhile
        rows = connection.execute(query().as_bytes(connection), values).fetchall()
        waiting = union(before, backlog())
    for row in rows:
        if clip(waiting, DayRange.of(row[0], row[0])):
            audit.waiting[row[0]].add(feeds[0].name)
        else:
            yield row


def compare_with_ods(
    connection: Connection, settings: Settings, fact: Fact, first: date, last: date
) -> Audit:
    audit = Audit()
    for feed in feeds_of(without_refused(connection, settings), fact.name):
        span = feed_calendar(feed).span_of(first, last)
        # Symbols that were pruned alike are read together.
        by_pruned: dict[str, list[str]] = defaultdict(list)
        coverage = dict.fromkeys(merged_symbols(connection, fact, feed), Coverage())
        for symbol, state in (coverage | read_coverage(connection, feed.name)).items():
            by_pruned[multirange(clip(state.pruned, span) if fact.outlives_source else ())].append(symbol)
        for pruned, symbols in by_pruned.items():
            values = {"feed": feed.name, "symbols": symbols, "from_ns": span.start, "to_ns": span.end}
            values["pruned"] = pruned
            query = partial(_comparison, connection, fact, Selection(feed, span, tuple(symbols)))
            for day, count, source, merged in _read(connection, audit, fact.name, [feed], query, values):
                audit.compared[day] += int(count)
                nothing = [None] * len(fact.totals)
                for (total, _), one, other in zip(
                    fact.totals, source or nothing, merged or nothing, strict=True
                ):
                    if (one or 0) != (other or 0):
                        audit.differing[day] += 1
                        audit.listed[day].append(
                            {"feed": feed.name, "total": total, "ods": str(one or 0), "dwd": str(other or 0)}
                        )
    return audit


def _comparison(connection: Connection, fact: Fact, scope: Selection) -> sql.Composed:
    in_fact, in_ods = (sql.SQL(", ").join(map(sql.SQL, side)) for side in zip(*fact.totals, strict=True))
    records = record_store(connection, scope.feed).relation(scope, summed=fact.summed)
    rows = sql.SQL(fact.all_rows).format(ods=records, scope=SCOPE)
    if fact.kind.spec.revised:  # finding the latest revisions takes a sort, so only where there are any
        revised = revised_spans(connection, scope, latest_commit(connection))
        among = (
            sql.SQL("time_ns <@ {}::int8multirange").format(multirange(revised))
            if revised
            else sql.SQL("false")
        )
        rows = sql.SQL("({}) UNION ALL SELECT * FROM {} WHERE {} AND NOT {}").format(
            sql.SQL(fact.all_rows).format(ods=records, scope=sql.SQL(" AND ").join([SCOPE, among])),
            *(records, SCOPE, among),
        )
    return statement(__file__, "compare_with_ods").format(
        in_ods=in_ods,
        in_fact=in_fact,
        rows=rows,
        target=sql.Identifier("dwd", fact.name),
        scope=SCOPE,
    )


def _reconciliation(connection: Connection, candles: Selection) -> sql.Composed:
    return statement(__file__, "reconcile_bars").format(
        ods=record_store(connection, candles.feed).relation(candles)
    )


def reconcile_bars(connection: Connection, settings: Settings, first: date, last: date) -> Audit:
    """Only where the trades feed claims to be whole: its known gaps are reported elsewhere."""
    audit = Audit()
    for trades, candles in reconciled_pairs(without_refused(connection, settings)):
        span = feed_calendar(candles).span_of(first, last)
        with_candles = read_coverage(connection, candles.name)
        for symbol, state in read_coverage(connection, trades.name, with_candles).items():
            held = subtract(subtract(clip(state.held, span), state.pruned), with_candles[symbol].filled)
            if not held:
                continue
            values = {"trades": trades.name, "candles": candles.name, "symbol": symbol, "most": MOST_LISTED}
            values |= {"from_ns": span.start, "to_ns": span.end, "held": multirange(held)}
            # A stream may have begun, or been cut, within a bar.
            lacking = map(feed_calendar(trades).hours.trim, subtract([span], held))
            values["lacking"] = multirange(union(filter(None, lacking)))
            query = partial(_reconciliation, connection, Selection(candles, span, (symbol,)))
            for day, count, differing, bars in _read(
                connection, audit, "fact_bar", [trades, candles], query, values
            ):
                audit.compared[day] += count
                audit.differing[day] += differing
                audit.listed[day].extend(
                    {
                        "feeds": f"{trades.name}, {candles.name}",
                        "symbol": symbol,
                        "open_time": format_time(int(time)),
                        "venue_ohlcv": theirs,
                        "trades_ohlcv": ours or "no trades",
                    }
                    for time, theirs, ours in bars or ()
                )
    return audit
