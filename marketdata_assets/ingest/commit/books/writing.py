"""Putting one load of a book into the store."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.books.comparing import COMPARED, Differences, appended, one_history
from marketdata_assets.ingest.commit.summary import LoadSummary
from marketdata_assets.ingest.commit.transaction import Transaction
from marketdata_assets.ingest.commit.writing import Written
from marketdata_assets.ingest.fetch.batch import Fetched
from resources.core.intervals import Span, clip, hull, union
from resources.core.wording import counted
from resources.coverage.flags import Flag, Label, Review, flagged
from resources.coverage.symptoms import Symptom
from resources.records.trading_days import integers, spanning
from resources.store.changes import other_loads
from resources.store.records import Load
from resources.suspects.losses import is_too_many


def write_book(transaction: Transaction, load: Load, fetched: Fetched, seen: LoadSummary) -> Written:
    """A file restates all the time that it spans, a vendor that of its records, and a stream nothing."""
    store, calendar = transaction.rows.store, transaction.calendar
    disowned = clip(flagged(transaction.coverage(load.symbol).flags, Label.DISOWNED), fetched.span)
    spanned = [span for span, _ in fetched.evidence.spanned.stretches] or [seen.records or Span(0, 0)]
    found = Differences(clip(union(spanned, disowned), fetched.span))
    inserted, changed = np.zeros_like(seen.counts), list[Span]()

    def noted(rows: pa.Table) -> tuple[Load, pa.Table]:
        places = seen.days.searchsorted(integers(rows["trading_day"]))
        inserted[:] += np.bincount(places, minlength=len(inserted))
        changed.append(spanning(integers(rows["time_ns"])))
        return load, rows

    store.write(map(noted, filter(len, _new_rows(transaction, load, fetched, found))))
    gone, reviews = found.gone, [Review(Label.DISOWNED, (fetched.span,))]
    lost = gone.shape[1] - int(inserted.sum())
    if not disowned and is_too_many(lost, int(seen.counts.sum())):
        days = calendar.whole_days(spanning(gone[0]))
        doubt = Flag(days, symptom=Symptom.MANY_LOST, details=(counted(lost, "record"),))
        reviews.append(Review(Label.DISPUTED, (), (doubt,)))
        gone = gone[:, gone[2] > 0]
    times, sequences, _ = gone
    if len(times):
        changed.append(spanning(times))
        store.retract(load, changed[-1], sequences)
    days = np.union1d(seen.days[inserted > 0], calendar.day_numbers(times))
    written = Written(seen.days, seen.counts, inserted, np.zeros_like(inserted), days, hull(changed))
    return replace(written, retracted=len(times), reviews=tuple(reviews))


def _new_rows(
    transaction: Transaction, load: Load, fetched: Fetched, found: Differences
) -> Iterable[pa.Table]:
    store, stored = transaction.rows.store, transaction.coverage(load.symbol).records
    incoming, scope = one_history(fetched.parts), hull(found.spoken_for)
    if fetched.evidence.streamed and stored:
        last = Span(stored.end - 1, stored.end)
        return appended(incoming, last.start, store.stream(load.symbol, last, COMPARED))
    if not store.has_rows(load.symbol, scope):
        return incoming
    later, _ = other_loads(transaction.connection, store.feed, load.symbol, scope, load.fetched_at)
    # What was fetched earlier never replaces what was fetched later.
    return () if later else found.new_rows(incoming, store.stream(load.symbol, scope, COMPARED))
