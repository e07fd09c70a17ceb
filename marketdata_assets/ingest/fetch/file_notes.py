"""Writing what has changed in some files into the index, and into the ledger as time to load again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from marketdata_assets.ingest.fetch.file_changes import Update, shrunk_days
from marketdata_assets.ingest.fetch.file_overlaps import (
    contested_days,
    replacements,
    rows_beside,
    sharing_time,
)
from marketdata_assets.ingest.fetch.file_recordings import unrecorded
from resources.calendars.calendar import Calendar, Ints, feed_calendar
from resources.core.intervals import DayRange, Span, Spans, hull, intersect, subtract, union
from resources.core.times import FOREVER
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Flag, Label, Review, flagged
from resources.coverage.gaps import feed_span
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection, lock_symbols
from resources.providers.files.scan import ANY_SYMBOL
from resources.settings.model import Feed
from resources.store import file_index, ledger
from resources.store.file_index import NO_DAYS, FileDays
from resources.suspects.losses import is_too_many

_SYMBOLS_PER_READ = 200


@dataclass
class _Change:
    """Of one symbol."""

    reload: list[Span] = field(default_factory=list)
    days: list[int] = field(default_factory=list)  # to load again, too
    held: list[Ints] = field(default_factory=list)  # by each file, as `FileDays` has them
    sources: list[str] = field(default_factory=list)
    left_behind: dict[str, Spans] = field(default_factory=dict)  # by each file, just now
    disowned: list[Span] = field(default_factory=list)
    moved_to: str = ""
    reviews: list[Review] = field(default_factory=list)


def note_updates(
    connection: Connection,
    feed: Feed,
    updates: Sequence[Update],
    present: Collection[str],
    now: Callable[[], int],
) -> None:
    """`present` are the names of all the files that the feed has now."""
    if not updates:
        return
    old_names = {update.replaces for update in updates}
    updates = [update for update in updates if update.file.path not in old_names]
    calendar, changes = feed_calendar(feed), defaultdict[str, _Change](_Change)
    with connection.transaction():
        if any(update.had_errors for update in updates):
            for symbol, spans in _failed_time(connection, feed):  # it need not wait, if a file was to blame
                changes[symbol].reload.extend(spans)
        symbols = {symbol for update in updates for symbol in update.symbols} - {ANY_SYMBOL}
        lock_symbols(connection, feed.name, {*changes, *symbols})
        file_index.write_readings(connection, feed.name, {each for u in updates for each in u.readings})
        file_index.write_files(connection, feed.name, updates)
        for update in updates:
            _add_own_changes(changes, feed, calendar, update, now())
        others = _Overlaps(feed, calendar, updates, present)
        for symbol, parts in _files_around(connection, feed, updates):
            others.add(changes[symbol], parts)
        file_index.write_left_behind(connection, feed.name, others.altered.values())
        _add_unrecorded(changes, connection, feed, symbols)
        _post(connection, feed, changes, now())


def _add_unrecorded(
    changes: Mapping[str, _Change], connection: Connection, feed: Feed, symbols: Collection[str]
) -> None:
    for symbol, review in unrecorded(connection, feed, symbols):
        changes[symbol].reviews.append(review)


def _post(connection: Connection, feed: Feed, changes: Mapping[str, _Change], at: int) -> None:
    states, calendar = ledger.read_coverage(connection, feed.name, changes), feed_calendar(feed)
    postings = {
        symbol: posting
        for symbol, change in changes.items()
        if (posting := _posting(change, states.get(symbol, Coverage()), calendar, at))
    }
    ledger.append_all(connection, feed, postings, states)


def _failed_time(connection: Connection, feed: Feed) -> Iterator[tuple[str, list[Span]]]:
    for symbol, state in ledger.read_coverage(connection, feed.name).items():
        if failed := [attempt.span for attempt in state.attempts if attempt.error]:
            yield symbol, failed


def _add_own_changes(
    changes: Mapping[str, _Change], feed: Feed, calendar: Calendar, update: Update, now: int
) -> None:
    for symbol, days in update.changed.items():
        change, part = changes[symbol], update.symbols[symbol]
        change.days.extend(days)
        change.sources.append(update.file.path)
        change.held.append(part.days)
        if part.error and feed.kind.spec.files.covers_quiet_days:  # the bad row may be any day's
            change.reload.append(feed_span(feed, calendar).within(Span(-FOREVER, now)))
        if symbol in update.before:
            shrunk, lost = shrunk_days(update.before[symbol], part)
            if is_too_many(lost, part.rows):  # one load must see them together to tell
                change.reload.append(hull(calendar.day_spans(shrunk)))
    for symbol in update.before.keys() & update.symbols.keys() - {ANY_SYMBOL}:
        changes[symbol].left_behind[update.file.path] = update.left_behind(symbol)
        changes[symbol].reload.extend(update.taken_back(symbol))
    for symbol, other in update.moved_to.items():
        changes[symbol].disowned.append(update.before[symbol].span)
        changes[symbol].moved_to = "" if symbol in feed.named else other


def _files_around(
    connection: Connection, feed: Feed, updates: Sequence[Update]
) -> Iterator[tuple[str, list[FileDays]]]:
    """For each symbol of the updates, all its files that reach the same days, if there are others."""
    parts = [part for each in updates for part in each.symbols.values() if len(part.days)]
    if not parts:
        return
    reach = DayRange(int(min(p.days[0, 0] for p in parts)), int(max(p.days[-1, 0] for p in parts)) + 1)
    if not (any(each.before for each in updates) or file_index.any_share_days(connection, feed.name, reach)):
        return  # new files that each have days of their own bear on no other
    symbols = sorted({part.symbol for part in parts} - {ANY_SYMBOL})
    for first in range(0, len(symbols), _SYMBOLS_PER_READ):
        some = symbols[first : first + _SYMBOLS_PER_READ]
        yield from file_index.days_of_symbols(connection, feed.name, some, reach, several=True).items()


class _Overlaps:
    """What the updates mean for the other files of each symbol."""

    def __init__(
        self, feed: Feed, calendar: Calendar, updates: Sequence[Update], present: Collection[str]
    ) -> None:
        self._calendar, self._present = calendar, present
        self._updates = {update.file.path: update for update in updates}
        revised = feed.kind.spec.revised
        self._reranked = {
            path
            for path, u in self._updates.items()
            if u.rewritten or (revised and (u.file.gone or u.changed))
        }
        self.altered: dict[tuple[str, str], FileDays] = {}

    def add(self, change: _Change, parts: list[FileDays]) -> None:
        if len(parts) < 2:
            return
        if any(part.rows or part.left_behind for part in parts):
            change.moved_to = ""  # it has records in other files
        staying = sharing_time(part for part in parts if part.file.path in self._present)
        parts = [self._with_rows_beside(part, staying) for part in parts]
        for part, taken in replacements(parts, self._calendar):
            self.altered[part.file.path, part.symbol] = part
            change.reload.extend(taken)
            change.left_behind[part.file.path] = subtract(change.left_behind.get(part.file.path, ()), taken)
        change.reload.extend(self._calendar.day_spans(contested_days(parts, self._reranked)))
        # Only a load can tell which of the records there no file holds any longer.
        spanned = union(part.span for part in parts if part.sound)
        change.reload.extend(intersect(union(*change.left_behind.values()), spanned))

    def _with_rows_beside(self, part: FileDays, staying: Callable[[FileDays], list[FileDays]]) -> FileDays:
        if not (part.file.gone and part.file.path in self._updates):
            return part
        before = [old for each in staying(part) if (old := self._before(each))]
        if beside := rows_beside(part, before, self._calendar):
            self.altered[part.file.path, part.symbol] = part = part._replace(beside=beside)
        return part

    def _before(self, part: FileDays) -> FileDays | None:
        update = self._updates.get(part.file.path)
        return update.before.get(part.symbol) if update else part


def _posting(change: _Change, state: Coverage, calendar: Calendar, at: int) -> ledger.Posting | None:
    outdated = intersect(union(*change.left_behind.values()), flagged(state.flags, Label.ORPHANS))
    if not (change.sources or change.reload or outdated or state.news(change.reviews)):
        return None
    days, held = np.unique(np.array(change.days, np.int64)), np.concatenate([NO_DAYS, *change.held])
    reload = union(map(calendar.whole_days, union(change.reload)), calendar.day_spans(days))
    held = np.sort(held[held[:, 1] > 0, 0])
    extent = hull(calendar.day_spans(np.append(held[:1], held[-1:])))
    reviews = Review(Label.ORPHANS, outdated), Review(Label.DISOWNED, (), tuple(map(Flag, change.disowned)))
    news = state.news([*reviews, *change.reviews])
    entry = Entry(Event.CHANGE, extent, at, reload, change.moved_to, reviews=news)
    return ledger.Posting(entry, ledger.Provenance("\n".join(change.sources[:100])))
