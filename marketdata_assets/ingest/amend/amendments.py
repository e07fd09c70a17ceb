"""Changes that come from no source: excluding records, restoring them, and judging them by new rules."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.commit.review import each_day
from marketdata_assets.ingest.commit.transaction import Transaction
from marketdata_assets.ingest.fetch.buffer import blanked
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.times import DAY, MICROSECOND
from resources.coverage.entries import Entry, Event
from resources.coverage.findings import EXCLUDED, Finding
from resources.coverage.flags import Flag, Label, Review, flagged
from resources.coverage.state import ALL_TIME, Coverage
from resources.kinds import Kind
from resources.postgres.locks import Connection, lock_symbol
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import are_latest, integers
from resources.settings.model import Feed
from resources.store import ledger
from resources.store.changes import exclusions
from resources.store.feeds import stored_feeds
from resources.store.findings import Found
from resources.store.records import Load
from resources.suspects.rollups import by_minute


def exclude(committer: Committer, symbol: str, span: Span, note: str) -> int:
    """Retract the records in `span`, keep later loads out of it, and accept the hole. Gives their count."""
    calendar = committer.calendar
    with committer.transaction([symbol]) as transaction:
        before, load = transaction.coverage(symbol), transaction.new_load(symbol)
        stored = _stored_part(before, span)
        count = 0 if stored.empty else transaction.rows.retract(load, stored)
        provenance = ledger.Provenance(run_id=committer.run_id)
        if count:
            transaction.reviewer(symbol).recount(stored)
            found = Finding(
                EXCLUDED, calendar.day_of(stored.start), count, stored.start, stored.end - 1, note
            )
            transaction.findings.append(Found(symbol, load.id, [found]))
            days = (calendar.days_of(stored),)
            provenance = replace(provenance, retracted=count, changed=stored, changed_days=days)
        transaction.record(load, Entry(Event.EXCLUDE, span, load.fetched_at, (span,), note), span, provenance)
        transaction.flush()
        # Dense ids now jump, from the last trade before the hole to the first one after it.
        holed = transaction.coverage(symbol).holed
        if edges := subtract(clip(holed, _widened(span, holed)), union(before.holed, [span])):
            transaction.post(symbol, ledger.Posting(Entry(Event.ACCEPT, span, load.fetched_at, edges, note)))
    return count


def blank(committer: Committer, symbol: str, span: Span, field: str, note: str) -> int:
    """Revise the bars in `span` to have no such value, and keep later loads from giving them one."""
    flag = Flag(span, source=field, details=(note,))
    with committer.transaction([symbol]) as transaction:
        load, reviewer = transaction.new_load(symbol), transaction.reviewer(symbol)
        stored = _stored_part(transaction.coverage(symbol), span)
        bars = reviewer.current(stored)
        bars = next_revisions(blanked(bars.filter(bars[field].is_valid()), [flag]), load.observed_at)
        transaction.rows.write(load, stored, [bars])
        transaction.rows.flush()
        reviewer.recount(stored)
        days, run_id = (committer.calendar.days_of(stored),), committer.run_id
        provenance = ledger.Provenance(run_id=run_id, revised=len(bars), changed=stored, changed_days=days)
        review = Review(Label.BLANKED, (span,), (flag,), field)
        transaction.record(
            load, Entry(Event.REVIEW, span, load.fetched_at, reviews=(review,)), span, provenance
        )
    return len(bars)


def reopen(committer: Committer, symbol: str, span: Span, note: str = "") -> int:
    """Undo what was accepted or excluded in `span`. Gives the count of the records restored."""
    with committer.transaction([symbol]) as transaction:
        before, load = transaction.coverage(symbol), transaction.new_load(symbol)
        excluded = union(_stored_part(before, each) for each in clip(before.excluded_spans, span))
        count = sum(_restore(transaction, load, each) for each in excluded)
        changed = hull(excluded)
        provenance = ledger.Provenance(run_id=committer.run_id)
        if count:
            days = tuple(map(committer.calendar.days_of, excluded))
            provenance = replace(provenance, revised=count, changed=changed, changed_days=days)
        edges = [_widened(each, before.holed) for each in excluded]
        undone = union([span], subtract(edges, subtract(before.excluded_spans, (span,))))
        renumbered = Review(Label.ORPHANS, excluded)
        entry = Entry(Event.REOPEN, span, load.fetched_at, undone, note, reviews=(renumbered,))
        transaction.record(load, entry, changed, provenance)
    if blanks := clip(flagged(before.flags, Label.BLANKED), span):  # the next load brings their values back
        days, undo = union(map(committer.calendar.whole_days, blanks)), Review(Label.BLANKED, blanks)
        with committer.transaction([symbol]) as transaction:
            transaction.post(
                symbol, ledger.Posting(Entry(Event.REVIEW, span, committer.now(), days, reviews=(undo,)))
            )
    return count


def disown(committer: Committer, symbol: str, span: Span, note: str) -> None:
    """Have the next load retract the records in `span` that no file holds, however many they are."""
    with committer.transaction([symbol]) as transaction:
        days, flag = committer.calendar.whole_days(span), Review(Label.DISOWNED, (), (Flag(span),))
        entry = Entry(Event.REVIEW, span, committer.now(), (days,), note, reviews=(flag,))
        transaction.post(symbol, ledger.Posting(entry))


def _restore(transaction: Transaction, load: Load, span: Span) -> int:
    feed, rows, count = transaction.feed, transaction.rows, 0
    entries = pa.array(exclusions(transaction.connection, feed, load.symbol), pa.int64())
    parts = each_day(transaction.calendar, span) if by_minute(feed) else [span]
    for part in parts:
        restored = _successors(feed.kind, rows.versions(load.symbol, part), entries, load.observed_at)
        rows.write(load, part, [restored])
        rows.flush()
        count += len(restored)
    transaction.reviewer(load.symbol).recount(span)
    return count


def _widened(span: Span, holes: Spans) -> Span:
    """With the holes that reach out of it."""
    return next(each for each in union(holes, [span]) if each.end >= span.end)


def _stored_part(state: Coverage, span: Span) -> Span:
    return span.within(state.records or Span(0, 0))


def _successors(kind: Kind, versions: pa.Table, excluded_by: pa.Array, now: int) -> pa.Table:
    """New versions of the excluded records that have none yet."""
    excluded = pc.is_in(versions["retracted_by"], excluded_by)
    if "revision" not in versions.column_names:
        rows = versions.filter(
            pc.and_not(excluded, pc.is_in(versions["replay_sequence"], versions["replaces"]))
        )
        return rows.drop_columns("replaces").append_column("replaces", rows["replay_sequence"])
    return next_revisions(versions.filter(excluded.to_numpy() & are_latest(kind, versions)), now)


def next_revisions(rows: pa.Table, now: int) -> pa.Table:
    later = {
        "revision": pc.add(rows["revision"], pa.scalar(1, pa.int32())),
        "observed_ns": pa.array(np.maximum(integers(rows["observed_ns"]) + MICROSECOND, now)),
    }
    return with_columns(rows, later)


def forget_dropped(connection: Connection, dropped: Feed, symbols: Collection[str] | None) -> None:
    """Dropped candles put no trades in doubt. Dropped actions explain no jump, so prices are judged again."""
    of_candles = tuple(
        Review(label, (ALL_TIME,), source=dropped.name) for label in (Label.LOST_TRADES, Label.BOOK_MISMATCH)
    )
    of_actions = tuple(Review(label, (ALL_TIME,)) for label in (Label.SPLIT, Label.ACTION_MISMATCH))
    for feed in stored_feeds(connection).values():
        follows = feed.actions == dropped.name
        for symbol, state in ledger.read_coverage(connection, feed.name, symbols).items():
            reviews, rules = of_candles, ""
            if follows:
                reviews, rules = of_actions, state.rules and f"{state.rules} outdated"
            if follows or state.news(reviews):
                with connection.transaction():
                    lock_symbol(connection, feed.name, symbol)
                    entry = Entry(Event.REVIEW, Span(0, 0), ledger.now_ns(), reviews=reviews, rules=rules)
                    ledger.append(connection, feed, symbol, entry)


def review(committer: Committer, symbol: str, state: Coverage) -> None:
    """Judge all that is stored by the feed's present rules. If it is interrupted, it starts again."""
    for part in stored_parts(committer, state):
        record_review(committer, symbol, Entry(Event.REVIEW, part, committer.now()))
    record_review(
        committer, symbol, Entry(Event.REVIEW, Span(0, 0), committer.now(), rules=committer.feed.rules)
    )


def stored_parts(committer: Committer, state: Coverage) -> list[Span]:
    """A symbol's stored time, in parts that are each small enough for one transaction."""
    feed = committer.feed
    length = 3660 * DAY if feed.daily else 28 * DAY if by_minute(feed) else 364 * DAY
    return [
        committer.calendar.whole_days(Span(start, min(start + length, kept.end)))
        for kept in subtract(filter(None, [state.records]), state.pruned)
        for start in range(kept.start, kept.end, length)
    ]


def record_review(committer: Committer, symbol: str, entry: Entry) -> None:
    with committer.transaction([symbol]) as transaction:
        load = transaction.new_load(symbol, entry.at)
        transaction.record(load, entry, entry.span, ledger.Provenance(run_id=committer.run_id))
