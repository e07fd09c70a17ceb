"""Retracting filled bars that their source has since corrected, so that the gap opens and is filled again."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.claims import slot_spans
from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.commit.transaction import Transaction
from resources.calendars.calendar import contain, feed_calendar
from resources.calendars.grid import bar_grid
from resources.core.intervals import Span, Spans, clip, hull, intersect, union
from resources.core.times import EPOCH
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Label, Review
from resources.coverage.gaps import feed_symbols
from resources.coverage.pairing import Pair, counterparts
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection, alone
from resources.records.tables import floats
from resources.records.trading_days import are_latest, integers, spanning
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.changes import Selection, changed_since
from resources.store.feeds import fill_sources
from resources.store.scheduler_state import FILLS_COMPARED


class _Touched(NamedTuple):
    """Filled time in which the source has stored or retracted bars since the two were last compared.

    Or all of it, if the two symbols are no pair.
    """

    symbol: str
    source: Feed
    theirs: Pair
    spans: Spans


def fills_touched(connection: Connection, settings: Settings, feed: Feed) -> bool:
    """It reads no bar."""
    sources = fill_sources(connection, settings, feed)
    return any(any(_touched(connection, feed, source)) for source in sources)


def retract_corrected_fills(committer: Committer, settings: Settings) -> None:
    connection, feed = committer.connection, committer.feed
    for source in fill_sources(connection, settings, feed):
        # No fill may be under way, or it could store a bar whose correction then counts as seen.
        with alone(connection, "fill", feed.name):
            seen = ledger.latest_commit(connection)
            for touched in _touched(connection, feed, source):
                for span in touched.spans:
                    with committer.transaction([touched.symbol], reading=[source.name]) as transaction:
                        _retract(transaction, touched, span, committer.run_id)
            FILLS_COMPARED.update(connection, {source.name: seen.isoformat()}, feed.name)


def _touched(connection: Connection, feed: Feed, source: Feed) -> Iterator[_Touched]:
    coverage = ledger.read_coverage(connection, feed.name)
    filled = {symbol: spans for symbol, state in coverage.items() if (spans := _filled(state, source))}
    if not filled:
        return
    their_symbols = feed_symbols(source, ledger.stored_symbols(connection, source.name))
    pairs = counterparts(feed, feed_symbols(feed, coverage), source, their_symbols)
    pairs = {symbol: theirs for symbol, theirs in pairs.items() if symbol in filled}
    seen = datetime.fromisoformat(FILLS_COMPARED.read(connection, feed.name).get(source.name, f"{EPOCH}"))
    # In whole days, since a bar may open before the market, and so before the time that it fills.
    whole_days = feed_calendar(feed).whole_days
    days = whole_days(hull(union(*filled.values())))
    changed = changed_since(
        connection, Selection(source, days, tuple(p.symbol for p in pairs.values())), seen
    )
    for symbol, theirs in pairs.items():
        doubted = (days,) if theirs.objection else union(map(whole_days, changed.get(theirs.symbol, ())))
        if spans := intersect(filled[symbol], doubted):
            yield _Touched(symbol, source, theirs, spans)


def _filled(state: Coverage, source: Feed) -> Spans:
    return union(flag.span for flag in state.flags.get(Label.FILLED, ()) if flag.source == source.name)


def _retract(transaction: Transaction, touched: _Touched, span: Span, run_id: str | None) -> None:
    feed, calendar, symbol = transaction.feed, transaction.calendar, touched.symbol
    before, reviewer = transaction.coverage(symbol), transaction.reviewer(symbol)
    reach = Span(span.start - feed.step, span.end)  # a bar may open early
    hours = calendar.expected_hours(feed)
    ours, still_filled = reviewer.current(reach), clip(_filled(before, touched.source), span)
    ours = ours.filter(contain(still_filled, hours.next_open(integers(ours["time_ns"]))))
    theirs = record_store(transaction.connection, touched.source).versions(touched.theirs.symbol, reach)
    wrong = _corrected(feed, ours, theirs) | bool(touched.theirs.objection)
    if not len(times := integers(ours["time_ns"])[wrong]):
        return
    load, changed = transaction.new_load(symbol), spanning(times)
    runs = np.split(times, np.flatnonzero(np.diff(times) > feed.step) + 1)
    count = sum(transaction.rows.retract(load, spanning(run)) for run in runs)
    reviewer.recount(changed)
    emptied = Review(Label.FILLED, slot_spans(bar_grid(calendar, feed.step, before.anchor), times, hours))
    provenance = ledger.Provenance(
        f"{touched.source.name} {touched.theirs.symbol}",
        run_id,
        retracted=count,
        changed_days=(calendar.days_of(changed),),
        changed=changed,
        provider="fill_from",
    )
    entry = Entry(Event.FILL, calendar.whole_days(changed), load.fetched_at, reviews=(emptied,))
    transaction.record(load, entry, changed, provenance)


def _corrected(feed: Feed, ours: pa.Table, versions: pa.Table) -> np.ndarray:
    """Which of our bars the source has retracted or now has otherwise. One that it has pruned stands."""
    theirs = versions.filter(are_latest(feed.kind, versions))
    _, own_rows, their_rows = np.intersect1d(
        integers(ours["time_ns"]), integers(theirs["time_ns"]), return_indices=True
    )
    corrected = np.zeros(len(ours), bool)
    corrected[own_rows] = theirs["retracted_by"].is_valid().to_numpy()[their_rows]
    for field in feed.kind.spec.values:
        own, other = floats(ours[field.name])[own_rows], floats(theirs[field.name])[their_rows]
        corrected[own_rows] |= ~np.isclose(own, other, rtol=0, atol=0, equal_nan=True)
    return corrected
