"""Releases up to 0.2 knew a file only by its days, and kept some records that it had dropped."""

from collections.abc import Iterator, Sequence

import numpy as np

from marketdata_assets.ingest.amend.amendments import stored_parts
from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.commit.review import Reviewer
from marketdata_assets.ingest.fetch.file_overlaps import rows_beside
from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span, hull, subtract, union
from resources.coverage.entries import Entry, Event
from resources.coverage.state import Coverage
from resources.records.trading_days import integers
from resources.store import file_index, ledger
from resources.store.file_index import NO_DAYS, FileDays
from resources.suspects.rollups import NO_ID, by_minute


def bring_files_up_to_date(committer: Committer, symbol: str, state: Coverage) -> None:
    """Note the time that its files have left behind, and load again each day that may differ from them."""
    connection, feed, calendar = committer.connection, committer.feed, committer.calendar
    with committer.transaction([symbol]) as transaction:
        parts = file_index.days_of_symbols(connection, feed.name, [symbol])[symbol]
        file_index.write_left_behind(connection, feed.name, (_left_behind(p, parts, calendar) for p in parts))
        held = np.concatenate([NO_DAYS, *(part.days for part in parts)])
        present = np.concatenate([NO_DAYS, *(part.days for part in parts if part.sound)])
        days, files = np.unique(held[:, 0], return_counts=True)
        odd = [days[files > 1], held[held[:, 1] == 0, 0]]
        for part in stored_parts(committer, state):
            odd.extend(_doubtful_days(transaction.reviewer(symbol), state, part, present))
        again = subtract(calendar.day_spans(np.intersect1d(np.concatenate(odd), present[:, 0])), state.pruned)
        if again:
            transaction.post(symbol, ledger.Posting(Entry(Event.REVIEW, Span(0, 0), committer.now(), again)))


def _left_behind(part: FileDays, parts: Sequence[FileDays], calendar: Calendar) -> FileDays:
    """Nothing shows whether a file that is gone was replaced, so its records stay."""
    days = hull(calendar.day_spans(part.days[:, 0]))
    if part.sound:
        return part._replace(left_behind=subtract([days], union([part.span])) if len(parts) > 1 else ())
    part = part._replace(span=days, left_behind=union([days]) if part.file.gone else ())
    return part._replace(beside=rows_beside(part, parts, calendar))


def _doubtful_days(reviewer: Reviewer, state: Coverage, span: Span, given: Ints) -> Iterator[Ints]:
    """Those with more records stored than a file holds, and those whose ticks may all be there twice."""
    if by_minute(reviewer.feed) and reviewer.feed.kind.spec.prices:
        minutes = reviewer.rollups(state, span)
        days, counts = reviewer.calendar.day_numbers(minutes["first_ns"]), minutes["count"]
        yield np.setdiff1d(days, days[(counts % 2 == 1) | (minutes["last_id"] != NO_ID)])
    else:
        days = integers(reviewer.current(span)["trading_day"])
        counts = np.ones_like(days)
    totals = np.append(0, np.cumsum(counts))
    stored = totals[days.searchsorted(given[:, 0], "right")] - totals[days.searchsorted(given[:, 0])]
    yield given[stored > given[:, 1], 0]
