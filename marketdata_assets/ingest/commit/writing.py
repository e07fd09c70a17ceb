"""Putting one load's records into the store: straight in where none can meet another, or else compared."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.appending import appended, new_rows
from marketdata_assets.ingest.commit.reconcile.changes import Changes, Comparison, Rebase
from marketdata_assets.ingest.commit.reconcile.drops import orphan_review
from marketdata_assets.ingest.commit.reconcile.revisions import reconcile_revisions
from marketdata_assets.ingest.commit.reconcile.ticks import reconcile_ticks
from marketdata_assets.ingest.commit.review import NO_MINUTES, Minutes, whole_minutes
from marketdata_assets.ingest.commit.summary import LoadSummary, real_rows, record_rollups
from marketdata_assets.ingest.commit.transaction import Transaction
from marketdata_assets.ingest.fetch.batch import Fetched
from marketdata_assets.ingest.fetch.buffer import Origin, Parts
from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span, clip
from resources.core.times import SECOND
from resources.coverage.findings import Finding
from resources.coverage.flags import Label, Review, flagged
from resources.kinds import Kind
from resources.records.trading_days import integers, spanning
from resources.store import ledger
from resources.store.changes import other_loads
from resources.store.records import Load, stored_columns, version_schema
from resources.suspects.rollups import Rollups


@dataclass(frozen=True)
class Written:
    days: Ints  # on which records were given; the next three run alongside
    given: Ints
    inserted: Ints
    revised: Ints
    changed_days: Ints
    changed: Span = Span(0, 0)
    minutes: Minutes = NO_MINUTES
    retracted: int = 0
    findings: tuple[Finding, ...] = ()
    reviews: tuple[Review, ...] = ()
    rebases: tuple[Rebase, ...] = ()

    @property
    def duplicated(self) -> Ints:
        return self.given - self.inserted - self.revised

    def provenance(self, calendar: Calendar) -> ledger.Provenance:
        return ledger.Provenance(
            inserted=int(self.inserted.sum()),
            duplicated=int(self.duplicated.sum()),
            revised=int(self.revised.sum()),
            retracted=self.retracted,
            changed_days=tuple(calendar.day_runs(self.changed_days)),
            changed=self.changed,
        )


def write(transaction: Transaction, load: Load, fetched: Fetched, seen: LoadSummary) -> Written:
    rows, before = transaction.rows, transaction.coverage(load.symbol)
    scope, orphans = _scope(transaction, fetched, seen), None
    if new := appended(transaction, fetched, seen, scope):
        rows.write(load, scope, new_rows(fetched, int((seen.counts - new.counts).sum())))
        none, minutes = np.zeros_like(seen.counts), Minutes(scope, new.rollups)
        written = Written(
            seen.days, seen.counts, new.counts, none, seen.days[new.counts > 0], new.changed, minutes
        )
    else:
        changes, rollups = _compared(transaction, load, fetched, scope)
        if len(changes.retracted):
            rows.retract(load, scope, integers(changes.retracted["replay_sequence"]))
        rows.write(load, scope, [changes.new])
        written, orphans = _counted(changes, seen, Minutes(scope, rollups)), changes.orphans
    if not before.records:
        rows.minutes.begin(load.symbol)
    transaction.reviewer(load.symbol).keep(written.minutes)
    if load.fetched_at < before.changed_at:  # it may not know of all the files
        return written
    reviews = [*written.reviews, Review(Label.DISOWNED, (fetched.span,))]
    if fetched.evidence.final:
        reviews.append(orphan_review(fetched.evidence.spanned, fetched.span, orphans))
    return replace(written, reviews=tuple(reviews))


def write_unjudged(transaction: Transaction, load: Load, fetched: Fetched, seen: LoadSummary) -> Written:
    """For records that follow all that are stored. Their minutes are counted when they are judged."""
    transaction.rows.write(load, fetched.span, new_rows(fetched, 0))
    none, changed = np.zeros_like(seen.counts), seen.records or Span(0, 0)
    return Written(seen.days, seen.counts, seen.counts, none, seen.days, changed)


def _scope(transaction: Transaction, fetched: Fetched, seen: LoadSummary) -> Span:
    """The time in which stored records may have to give way."""
    disowned = flagged(transaction.coverage(fetched.symbol).flags, Label.DISOWNED)
    if fetched.evidence.spanned.stretches or clip(disowned, fetched.span):
        scope = fetched.span
    elif seen.records:  # a stored twin of the first or last record may be up to a second away
        scope = Span(seen.records.start - SECOND, seen.records.end + SECOND)
    else:
        return Span(0, 0)
    return whole_minutes(scope).within(transaction.calendar.whole_days(fetched.span))


def _compared(transaction: Transaction, load: Load, fetched: Fetched, scope: Span) -> tuple[Changes, Rollups]:
    feed, before = transaction.feed, transaction.coverage(load.symbol)
    stored = transaction.rows.versions(load.symbol, scope)
    incoming, origins = _joined(feed.kind, fetched.parts)
    others = other_loads(transaction.connection, feed, load.symbol, scope, load.fetched_at)
    calendar, spanned = transaction.calendar, fetched.evidence.spanned
    both = Comparison(feed, incoming, origins, stored, calendar, before, fetched.span, spanned, *others)
    changes = reconcile_revisions(both, load.observed_at) if feed.kind.spec.revised else reconcile_ticks(both)
    return changes, record_rollups(feed, changes.current)


def _joined(kind: Kind, parts: Parts) -> tuple[pa.Table, list[Origin]]:
    """One table, in which `source` is a place among the origins."""
    columns, origins = stored_columns(kind), dict[Origin, int]()
    tables = [version_schema(kind).empty_table().select(columns).append_column("source", pa.repeat(0, 0))]
    for origin, part in parts:
        its, places = origin.of(rows := real_rows(part))
        numbers = np.array([origins.setdefault(each, len(origins)) for each in its], np.int64)
        tables.append(rows.select(columns).append_column("source", pa.array(numbers[places])))
    return pa.concat_tables(tables), list(origins)


def _counted(changes: Changes, seen: LoadSummary, minutes: Minutes) -> Written:
    new_days, new_times = (integers(changes.new[name]) for name in ("trading_day", "time_ns"))
    places = seen.days.searchsorted(new_days)
    times = np.append(new_times, integers(changes.retracted["time_ns"]))
    return Written(
        seen.days,
        seen.counts,
        inserted=np.bincount(places[~changes.replacing], minlength=len(seen.days)),
        revised=np.bincount(places[changes.replacing], minlength=len(seen.days)),
        changed_days=np.union1d(new_days, integers(changes.retracted["trading_day"])),
        changed=spanning(times),
        minutes=minutes,
        retracted=len(changes.retracted),
        findings=tuple(changes.findings),
        reviews=tuple(changes.reviews),
        rebases=tuple(changes.rebases),
    )
