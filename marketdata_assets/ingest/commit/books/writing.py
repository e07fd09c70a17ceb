"""Putting one load of a book into the store."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.books.comparing import COMPARED, Differences, one_history
from marketdata_assets.ingest.commit.summary import LoadSummary
from marketdata_assets.ingest.commit.transaction import Transaction
from marketdata_assets.ingest.commit.writing import Written
from marketdata_assets.ingest.fetch.batch import Fetched
from resources.core.intervals import Span, clip, hull, union
from resources.core.wording import counted
from resources.coverage.flags import Flag, Label, Review, flagged
from resources.coverage.symptoms import Symptom
from resources.records.trading_days import integers
from resources.store.changes import other_loads
from resources.store.records import Load
from resources.suspects.losses import is_too_many


def write_book(transaction: Transaction, load: Load, fetched: Fetched, seen: LoadSummary) -> Written:
    """A file restates all the time that it spans, and a vendor that of its records."""
    store, before = transaction.rows.store, transaction.coverage(load.symbol)
    disowned = clip(flagged(before.flags, Label.DISOWNED), fetched.span)
    spanned = union(span for span, _ in fetched.evidence.spanned.stretches) or union(
        filter(None, [seen.records])
    )
    found = Differences(clip(union(spanned, disowned), fetched.span), bool(fetched.evidence.streamed))
    scope, new = hull([*found.spoken_for, seen.records or Span(0, 0)]), one_history(fetched.parts)
    if store.has_rows(load.symbol, scope):
        if (
            not found.appends
            and other_loads(transaction.connection, store.feed, load.symbol, scope, load.fetched_at)[0]
        ):
            new = iter(())  # what was fetched earlier never replaces what was fetched later
        else:
            new = found.new_rows(new, store.stream(load.symbol, scope, COMPARED))
    inserted, changed = np.zeros_like(seen.counts), list[Span]()

    def noted(tables: Iterable[pa.Table]) -> Iterator[tuple[Load, pa.Table]]:
        for rows in filter(len, tables):
            inserted[:] += np.bincount(
                seen.days.searchsorted(integers(rows["trading_day"])), minlength=len(inserted)
            )
            changed.append(_span_of(integers(rows["time_ns"])))
            yield load, rows

    store.write(noted(new))
    replaced, dropped = (
        np.hstack([np.empty((2, 0), np.int64), *its]) for its in (found.replaced, found.dropped)
    )
    reviews = [Review(Label.DISOWNED, (fetched.span,))]
    if not disowned and is_too_many(lost := dropped.shape[1] - int(inserted.sum()), int(seen.counts.sum())):
        days = transaction.calendar.whole_days(_span_of(dropped[0]))
        doubt = Flag(days, symptom=Symptom.MANY_LOST, details=(counted(lost, "record"),))
        reviews.append(Review(Label.DISPUTED, (), (doubt,)))
        dropped = dropped[:, :0]
    times, sequences = np.hstack([replaced, dropped])
    if len(times):
        changed.append(_span_of(times))
        store.retract(load, changed[-1], sequences)
    days = np.union1d(seen.days[inserted > 0], transaction.calendar.day_numbers(times))
    revised = np.zeros_like(inserted)
    return Written(
        seen.days,
        seen.counts,
        inserted,
        revised,
        days,
        hull(changed),
        retracted=len(times),
        reviews=tuple(reviews),
    )


def _span_of(times: np.ndarray) -> Span:
    return Span(int(times.min()), int(times.max()) + 1)
