"""Faults in the records that earlier releases stored. A load now catches them as it commits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.commit.reconcile.changes import Rebase
from marketdata_assets.ingest.commit.reconcile.revisions import moved_together
from marketdata_assets.ingest.commit.review import Reviewer
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import DAY, FOREVER
from resources.coverage.entries import Entry, Event
from resources.coverage.findings import CONFLICT, DISPUTED, WITHDRAWN
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.state import Coverage
from resources.coverage.symptoms import Symptom
from resources.providers.alpaca.lots import SHARES_SINCE
from resources.records.trading_days import integers
from resources.store import file_index, findings, ledger
from resources.store.backends import record_store
from resources.store.changes import Selection, revised_spans
from resources.store.file_index import FileDays
from resources.store.minutes import read_minutes
from resources.suspects.rollups import rollup_span


def old_faults(committer: Committer, symbol: str, state: Coverage) -> Entry:
    """Records whose source later changed are in doubt until their days are loaded again.

    That is asked for at once where files hold them.
    """
    feed, calendar = committer.feed, committer.calendar
    found = findings.standing(committer.connection, feed.name, symbol, (CONFLICT, WITHDRAWN, DISPUTED))
    doubted = [
        Span(rollup_span(feed, calendar, each.first_ns).start, rollup_span(feed, calendar, each.last_ns).end)
        for each in found
    ]
    flags = tuple(Flag(span, symptom=Symptom.CHANGED_LATER) for span in doubted)
    parts = file_index.days_of_symbols(committer.connection, feed.name, [symbol])[symbol]
    files = [part for part in parts if not part.file.gone]
    unconditioned = _without_conditions(committer, symbol, state)
    flags += tuple(Flag(span, symptom=Symptom.NO_CONDITIONS) for span in unconditioned)
    again = union(map(calendar.whole_days, doubted), unconditioned)
    rebased = tuple(_rebased(committer, symbol, state, files))
    return Entry(
        Event.REVIEW,
        Span(0, 0),
        committer.now(),
        spans=subtract(again, state.pruned) if files else (),
        reviews=(Review(Label.DISPUTED, (), flags), Review(Label.REBASED, (), rebased)),
    )


def round_lots(committer: Committer, state: Coverage) -> Entry:
    """Alpaca's older quote sizes. No tick of a new load equals one, so that load must retract them."""
    stored = Span(-FOREVER, SHARES_SINCE).within(committer.calendar.whole_days(state.records or Span(0, 1)))
    spans = clip(state.held, stored)
    doubts = Review(Label.DISPUTED, (), tuple(Flag(span, symptom=Symptom.ROUND_LOTS) for span in spans))
    disowned = Review(Label.DISOWNED, (), (Flag(stored),) if spans else ())
    return Entry(Event.REVIEW, Span(0, 0), committer.now(), reviews=(doubts, disowned))


def has_conditions(committer: Committer) -> bool:
    feed = committer.feed
    sources = {feed.provider, *file_index.read_readings(committer.connection, feed.name, "layout")}
    return feed.kind.spec.makes_bars and not sources.isdisjoint({"alpaca", "polygon"})


def _without_conditions(committer: Committer, symbol: str, state: Coverage) -> Spans:
    """The days that have US trades, whose sale conditions the first release did not keep."""
    connection, feed, calendar = committer.connection, committer.feed, committer.calendar
    if not (state.records and has_conditions(committer)):
        return ()
    parts = (
        Span(start, start + 100 * DAY) for start in range(*calendar.whole_days(state.records), 100 * DAY)
    )
    times = (read_minutes(connection, feed.name, symbol, calendar, part)["first_ns"] for part in parts)
    return union(*(calendar.day_spans(np.unique(calendar.day_numbers(each))) for each in times))


def _rebased(committer: Committer, symbol: str, state: Coverage, files: Sequence[FileDays]) -> Iterator[Flag]:
    """Where revisions begin with three bars that moved by one factor. In a file, on its first day only."""
    connection, feed, calendar = committer.connection, committer.feed, committer.calendar
    if not (feed.kind.spec.rebased and state.records):
        return
    firsts = {int(day): part.file.path for part in files for day in part.days[part.days[:, 1] > 0, 0][:1]}
    selection = Selection(feed, state.records, (symbol,))
    for edge, end in revised_spans(connection, selection, ledger.latest_commit(connection)):
        source = firsts.get(calendar.day_range(Span(edge, end)).start) if feed.from_files else ""
        if source is None or edge <= state.records.start:
            continue
        span = Span(edge, min(end, edge + (14 * DAY if feed.daily else 300 * feed.step + 4 * DAY)))
        rows = record_store(connection, feed).versions(symbol, span)
        latest = np.flatnonzero(np.diff(integers(rows["time_ns"]), append=FOREVER))[:3]
        if np.count_nonzero(integers(rows["revision"])[latest] > 1) == 3:
            for field, factor in moved_together(feed, rows.take(latest), rows.take(latest - 1)):
                reviewer = Reviewer(connection, feed, calendar, symbol)
                for review in reviewer.rebased(replace(state, flags={}), Rebase(edge, field, factor, source)):
                    yield from review.flags
