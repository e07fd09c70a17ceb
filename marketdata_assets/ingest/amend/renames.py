"""Checking a split that comes with a new ticker. No one load sees the prices on both sides of it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from marketdata_assets.ingest.commit.review import Reviewer
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.times import DAY
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.state import ALL_TIME, Coverage
from resources.postgres.locks import Connection, lock_symbols
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.suspects.actions import LOOK_BACK, action_flags


def review_renames(connection: Connection, settings: Settings, loaded: Feed) -> None:
    """After a load of prices, or of their actions, or a change of their listings."""
    for feed in (loaded, *settings.followers(loaded)):
        if not (feed.listings and feed.actions):
            continue
        symbols = ledger.renamed_symbols(connection, feed.name)
        coverage, found = ledger.read_coverage(connection, feed.name, symbols), defaultdict(list)
        for old, before, new, split in _splits_at_renames(coverage):
            found[new] += _mismatches(connection, settings, feed, coverage, (old, before), (new, split))
        postings = {}
        for symbol, state in coverage.items():
            if news := state.news([Review(Label.RENAME_MISMATCH, (ALL_TIME,), tuple(found[symbol]))]):
                postings[symbol] = ledger.Posting(
                    Entry(Event.REVIEW, ALL_TIME, ledger.now_ns(), reviews=news)
                )
        if postings:
            with connection.transaction():
                lock_symbols(connection, feed.name, sorted(postings))
                ledger.append_all(connection, feed, postings)


def _splits_at_renames(coverage: Mapping[str, Coverage]) -> Iterator[tuple[str, Span, str, Span]]:
    """The old ticker and its last weeks, and the new one and its time up to a split in its first week."""
    lives = defaultdict(list)
    for symbol, state in coverage.items():
        for span, instrument in state.instruments or [(ALL_TIME, symbol)]:
            if state.records and not (part := span.within(state.records)).empty:
                lives[instrument].append((part, symbol))
    for its in lives.values():
        for (before, old), (after, new) in pairwise(sorted(its)):
            for flag in coverage[new].flags.get(Label.SPLIT, ()):
                if old != new and after.start < flag.span.end < after.start + 7 * DAY:
                    weeks = before.within(Span(before.end - LOOK_BACK, after.start))
                    yield old, weeks, new, Span(after.start, flag.span.end)


def _mismatches(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    coverage: Mapping[str, Coverage],
    *tickers: tuple[str, Span],
) -> Iterator[Flag]:
    calendar, ((_, before), (new, first)) = feed_calendar(feed), tickers
    rollups = [
        Reviewer(connection, feed, calendar, symbol).rollups(coverage[symbol], calendar.whole_days(span))
        for symbol, span in tickers
    ]
    of_actions = Reviewer(connection, settings.feed(f"{feed.actions}"), calendar, new)
    actions = of_actions.current(Span(before.end, first.end))
    flags = action_flags(feed, calendar, np.concatenate(rollups), actions)
    return (flag for label, flag in flags if label is Label.ACTION_MISMATCH)
