"""Comparing a feed's files with what is on record, and noting in the ledger which days changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from marketdata_assets.ingest.catalog import catalog_is_due
from marketdata_assets.ingest.listings import changed_universes, listings_changed
from resources.calendars.calendar import Ints, feed_calendar
from resources.core.intervals import DayRange, Span, union
from resources.core.redaction import redacted
from resources.core.times import FOREVER, day_from_number
from resources.coverage.entries import Entry, Event
from resources.coverage.gaps import feed_span
from resources.postgres.locks import Connection, lock, lock_symbols, unlock
from resources.providers.base import ProviderContext
from resources.providers.files.cache import ANY_SYMBOL, Digests, Earlier, FileCache, Scan
from resources.providers.files.listing import ListedFile, list_files, listing_version
from resources.readers.options import FileFeed
from resources.settings.model import Feed, Settings
from resources.settings.symbols import matcher
from resources.store import file_index, ledger
from resources.store.file_index import FileDays, IndexedFile, Survey

_NO_DAYS = np.empty((0, 3), np.int64)
_SECONDS_PER_COMMIT = 5
_FILES_PER_READ, _SYMBOLS_PER_READ = 50, 200


@dataclass(frozen=True, kw_only=True)
class _Update(IndexedFile):
    changed: dict[str, Ints]
    had_errors: bool
    readings: frozenset[tuple[str, str]] = frozenset()
    rewritten: bool = False  # it may now rank otherwise, and was not merely appended to


def source_changed(connection: Connection, settings: Settings, feed: Feed) -> bool:
    """Whether any file has come, gone or changed since the last survey. It opens none of them."""
    if listings_changed(connection, settings.folder, feed) or catalog_is_due(
        connection, feed, ledger.now_ns()
    ):
        return True
    if feed.name == next(iter(settings.feeds)) and changed_universes(connection, settings):
        return True  # any feed's survey records them
    if not isinstance(feed, FileFeed):
        return False
    last = file_index.read_survey(connection, feed.name)
    return not last or last.version != listing_version(feed, list_files(feed, settings.folder))


def survey(
    connection: Connection,
    feed: FileFeed,
    context: ProviderContext,
    *,
    thorough: bool,
    known: frozenset[str] | None = None,
) -> None:
    """A `thorough` one tries the broken files again too, in case the fault lay outside them.

    A list of actions may name only `known` symbols.
    """
    # One at a time for each feed. The lock is taken before any other, and outside any transaction.
    lock(connection, "survey", feed.name, until_closed=True)
    try:
        inherited = file_index.inherited_readings(connection, feed.name)
        cache = FileCache(feed, feed_calendar(feed), context.scratch, inherited, known)
        _survey(connection, cache, list_files(feed, context.folder), context.now, thorough)
    finally:
        if not connection.broken:
            unlock(connection, "survey", feed.name)


def _survey(
    connection: Connection,
    cache: FileCache,
    listed: dict[str, ListedFile],
    now: Callable[[], int],
    thorough: bool,
) -> None:
    feed, version = cache.feed, listing_version(cache.feed, listed)
    last = file_index.read_survey(connection, feed.name)
    if last and last.version == version and not (thorough and last.problems):
        return
    known = file_index.file_versions(connection, feed.name, broken_as_unread=thorough)
    updates: list[_Update] = []
    committed = time.monotonic()
    vanished: dict[int, str] = {}  # by their content, to know them under a new name
    for name, before in _with_records(connection, feed.name, list(_differing(known, listed))):
        if name not in listed:
            updates.append(_gone(name, before))
            vanished[_content(before)] = name
        elif scan := cache.scan(listed[name], _earlier(before)):
            update = _rescanned(listed[name], scan, before)
            if not before and (old_name := vanished.pop(_content(update.symbols), None)):
                update = _renamed(listed[name], scan, old_name, _on_record(connection, feed.name, old_name))
            updates.append(update)
        else:
            version = ""
        if time.monotonic() - committed > _SECONDS_PER_COMMIT:
            _commit(connection, cache, updates, now)
            cache.make_room()
            updates, committed = [], time.monotonic()
    _commit(connection, cache, updates, now)
    problems = file_index.file_errors(connection, feed.name)
    if cache.known_symbols and not problems and any(file.path.stat().st_size for file in listed.values()):
        _note_empty_list(connection, cache, min(cache.known_symbols), now())
    if not feed.symbols and not ledger.read_coverage(connection, feed.name) and not problems and version:
        problems = [
            f"path = {feed.path!r} matches no file with records. It starts at the settings file's folder."
        ]
    if feed.patterns and not problems and version:
        found = ledger.stored_symbols(connection, feed.name)
        problems = [
            f"symbols: the pattern {pattern!r} matches no symbol in the files of path = {feed.path!r}."
            for pattern in feed.patterns
            if not any(map(matcher((pattern,)).fullmatch, found))
        ]
    file_index.write_survey(connection, feed.name, Survey(version, tuple(problems)))


def _note_empty_list(connection: Connection, cache: FileCache, symbol: str, now: int) -> None:
    """A list of actions that has only its header says that there have been none."""
    if not any(state.source_days for state in ledger.read_coverage(connection, cache.feed.name).values()):
        with connection.transaction():
            lock_symbols(connection, cache.feed.name, [symbol])
            today = cache.calendar.whole_days(Span(now, now + 1))
            ledger.append(connection, cache.feed, symbol, Entry(Event.CHANGE, today, now))


def _differing(known: dict[str, str | None], listed: dict[str, ListedFile]) -> Iterator[str]:
    yield from (name for name, version in known.items() if version is not None and name not in listed)
    yield from (name for name, file in listed.items() if known.get(name) != file.version)


def _on_record(connection: Connection, feed: str, name: str) -> dict[str, FileDays]:
    return file_index.days_in_files(connection, feed, [name])[name]


def _with_records(
    connection: Connection, feed: str, names: list[str]
) -> Iterator[tuple[str, dict[str, FileDays]]]:
    for first in range(0, len(names), _FILES_PER_READ):
        yield from file_index.days_in_files(connection, feed, names[first : first + _FILES_PER_READ]).items()


def _earlier(parts: dict[str, FileDays]) -> Earlier | None:
    def digests() -> dict[str, Digests]:
        return {
            symbol: {day: (rows, crc % 2**32) for day, rows, crc in part.days.tolist() if rows}
            for symbol, part in parts.items()
        }

    sound = parts and not any(part.error or part.gone for part in parts.values())
    return Earlier(next(iter(parts.values())).version, digests) if sound else None


def _content(parts: dict[str, FileDays]) -> int:
    return hash(
        frozenset((s, part.error, part.days[part.days[:, 1] > 0].tobytes()) for s, part in parts.items())
    )


def _renamed(file: ListedFile, scan: Scan, old_name: str, before: dict[str, FileDays]) -> _Update:
    carried = {symbol: replace(part, gone=False) for symbol, part in before.items()}
    return replace(_rescanned(file, scan, carried), replaces=old_name)


def _gone(name: str, before: dict[str, FileDays]) -> _Update:
    """Deleting a file after it was loaded removes nothing that is stored."""
    kept = {symbol: part for symbol, part in before.items() if not part.error}
    return _Update(
        FileDays(name, "", _NO_DAYS, gone=True), kept, changed={}, had_errors=len(kept) < len(before)
    )


def _rescanned(file: ListedFile, scan: Scan, before: dict[str, FileDays]) -> _Update:
    symbols, changed = {}, {}
    for symbol in {
        *scan.digests,
        *scan.errors,
        *(s for s in before if s != ANY_SYMBOL),
        *([file.symbol] if file.symbol and not scan.digests else []),
    }:
        error = scan.errors.get(symbol) or (None if symbol in scan.digests else scan.errors.get(ANY_SYMBOL))
        old = before.get(symbol)
        days = _with_lost_days(scan.digests.get(symbol, {}), old.days if old else _NO_DAYS)
        if old and not scan.at_rest:  # what a file has lost counts only once it is at rest
            days = _with_shrunk_days_as_they_were(days, old.days)
        symbols[symbol] = FileDays(file.name, symbol, days, error and redacted(error))
        comparable = old and not (old.gone or old.error or error)
        changed[symbol] = _changed_days(old.days, days) if old and comparable else days[:, 0]
    # A file that was only touched does not come to outrank the others.
    touched = before and not any(map(len, changed.values()))
    modified_ns = next(iter(before.values())).modified_ns if touched else file.modified_ns
    facts = FileDays(
        file.name, "", _NO_DAYS, None, file.version, modified_ns, scan.dense_ids, pattern=file.pattern
    )
    changed = {
        symbol: days
        for symbol, days in changed.items()
        if symbol != ANY_SYMBOL and (len(days) or symbol not in before)
    }
    had_errors = any(part.error for part in before.values())
    rewritten = any(
        part.pattern != file.pattern
        or (len(changed.get(symbol, ())) and changed[symbol][0] < part.days[:, 0].max(initial=0))
        for symbol, part in before.items()
    )
    readings = frozenset(scan.readings if scan.digests else ())
    return _Update(
        facts, symbols, changed=changed, had_errors=had_errors, readings=readings, rewritten=bool(rewritten)
    )


def _with_lost_days(digests: Digests, old: Ints) -> Ints:
    fresh = np.column_stack(
        [np.fromiter(digests, np.int64), np.array(list(digests.values()), np.int64).reshape(-1, 2)]
    )
    lost = old[~np.isin(old[:, 0], fresh[:, 0])] * [1, 0, 0]
    days = np.concatenate([fresh, lost]).astype(np.int32).astype(np.int64)
    return days[np.argsort(days[:, 0])]


def _with_shrunk_days_as_they_were(new: Ints, old: Ints) -> Ints:
    at, days = np.searchsorted(new[:, 0], old[:, 0]), new.copy()
    shrunk = new[at, 1] < old[:, 1]
    days[at[shrunk]] = old[shrunk]
    return days


def _changed_days(old: Ints, new: Ints) -> Ints:
    """`new` has every day that `old` has."""
    was = np.zeros_like(new)
    was[np.searchsorted(new[:, 0], old[:, 0])] = old
    return new[(was != new).any(axis=1), 0]


def _disputed_days(parts: list[FileDays], reranked: set[str]) -> Ints:
    """Where files differ, the one of higher rank wins. So a change or a deletion can alter days that it
    did not touch, and they are loaded now, not at some later reload."""
    moved, present = (
        np.concatenate([_NO_DAYS, *(part.days[part.days[:, 1] > 0] for part in parts if wanted(part))])
        for wanted in (lambda part: part.path in reranked, lambda part: not (part.gone or part.error))
    )
    days, versions = np.unique(np.unique(np.concatenate([moved, present]), axis=0)[:, 0], return_counts=True)
    return days[(versions > 1) & np.isin(days, moved[:, 0]) & np.isin(days, present[:, 0])]


def _commit(connection: Connection, cache: FileCache, updates: list[_Update], now: Callable[[], int]) -> None:
    if not updates:
        return
    feed, calendar = cache.feed, cache.calendar
    changed: dict[str, list[Span]] = defaultdict(list)
    extents: dict[str, list[int]] = defaultdict(list)
    sources: dict[str, list[str]] = defaultdict(list)
    with connection.transaction():
        if any(update.had_errors for update in updates):  # days that failed on its account need not wait
            for symbol, state in ledger.read_coverage(connection, feed.name).items():
                if failed := [attempt.span for attempt in state.attempts if attempt.error]:
                    changed[symbol].extend(failed)
        reranked = [
            u for u in updates if u.rewritten or (feed.kind.spec.revised and (u.file.gone or u.changed))
        ]
        lock_symbols(
            connection, feed.name, {*changed, *(s for u in updates for s in u.symbols if s != ANY_SYMBOL)}
        )
        file_index.write_readings(connection, feed.name, {each for u in updates for each in u.readings})
        file_index.write_files(connection, feed.name, updates)
        for update in updates:
            for symbol, days in update.changed.items():
                changed[symbol].extend(calendar.day_spans(days))
                if update.symbols[symbol].error and feed.kind.spec.day_field:  # the bad row may be any day's
                    changed[symbol].append(feed_span(feed, calendar).within(Span(-FOREVER, now())))
                held = update.symbols[symbol].days
                extents[symbol].extend(held[held[:, 1] > 0, 0][[0, -1]].tolist() if held[:, 1].any() else ())
                sources[symbol].append(update.file.path)
        for symbol, days in _disputes(connection, feed.name, reranked):
            changed[symbol].extend(calendar.day_spans(days))
        at, postings = now(), {}
        for symbol, spans in changed.items():
            days = sorted(map(day_from_number, extents[symbol]))
            extent = calendar.span_of(days[0], days[-1]) if days else Span(0, 0)
            entry = Entry(Event.CHANGE, extent, at, union(spans))
            postings[symbol] = ledger.Posting(entry, ledger.Provenance("\n".join(sources[symbol][:100])))
        ledger.append_all(connection, feed, postings)


def _disputes(connection: Connection, feed: str, reranked: list[_Update]) -> Iterator[tuple[str, Ints]]:
    moved = [
        (symbol, part.days) for each in reranked for symbol, part in each.symbols.items() if len(part.days)
    ]
    if not moved:
        return
    reach = DayRange(
        int(min(days[0, 0] for _, days in moved)), int(max(days[-1, 0] for _, days in moved)) + 1
    )
    paths, symbols = {update.file.path for update in reranked}, sorted({symbol for symbol, _ in moved})
    for first in range(0, len(symbols), _SYMBOLS_PER_READ):
        some = symbols[first : first + _SYMBOLS_PER_READ]
        for symbol, parts in file_index.days_of_symbols(connection, feed, some, reach).items():
            if len(parts) > 1 and len(days := _disputed_days(parts, paths)):
                yield symbol, days
