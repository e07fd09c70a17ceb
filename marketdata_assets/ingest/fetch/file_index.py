"""Reading the files that differ from the feed's index, and bringing the index up to date."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain

from marketdata_assets.ingest.fetch.file_changes import (
    BySymbol,
    Update,
    content,
    gone,
    has_grown,
    renamed,
    rescanned,
    sound_version,
)
from marketdata_assets.ingest.fetch.file_notes import note_updates
from marketdata_assets.ingest.unread.news import refuse_news
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.processes import in_processes
from resources.coverage.entries import Entry, Event
from resources.postgres.locks import Connection, alone, lock_symbols
from resources.providers.base import ProviderContext
from resources.providers.files.cache import FileCache
from resources.providers.files.listing import ListedFile, list_files, listing_version
from resources.providers.files.scan import Scan
from resources.providers.files.scanner import Scanner
from resources.readers.options import FileFeed
from resources.readers.parsing.actions import LISTS
from resources.settings.model import Settings
from resources.settings.symbols import matcher
from resources.store import file_index, ledger
from resources.store.file_index import IndexState

_SECONDS_PER_COMMIT = 5
_FILES_PER_GROUP = 64
_SMALL_BYTES = 2**23
# Groups are read ahead, which takes room in the cache, and memory for each symbol of each file.
_BYTES_PER_GROUP, _MIXED_BYTES_PER_GROUP = 2**25, 2**22


def files_changed(connection: Connection, settings: Settings, feed: FileFeed) -> bool:
    """Since they were last indexed. It opens none."""
    last = file_index.read_index_state(connection, feed.name)
    return not last or last.version != listing_version(feed, list_files(feed, settings.folder))


def index_files(
    connection: Connection,
    feed: FileFeed,
    context: ProviderContext,
    known: frozenset[str] | None,
    *,
    thorough: bool,
) -> None:
    """If `thorough`, the broken files are tried again too, in case the fault lay outside them.

    A list of actions may name only `known` symbols.
    """
    # One at a time for each feed. The lock is taken before any other, and outside any transaction.
    with alone(connection, "index", feed.name):
        listed = list_files(feed, context.folder)
        version, last = listing_version(feed, listed), file_index.read_index_state(connection, feed.name)
        if last and last.version == version and not (thorough and last.problems):
            return
        has_lists = bool(file_index.read_readings(connection, feed.name, LISTS))
        unread = set(file_index.read_readings(connection, feed.name, file_index.UNREAD))
        guard = partial(refuse_news, unread)
        scanner = Scanner(
            feed, feed_calendar(feed), FileCache(context.scratch), known, has_lists, refuse_news=guard
        )
        all_read = _index(connection, scanner, listed, context.now, thorough=thorough)
        problems = file_index.file_errors(connection, feed.name)
        if known and not problems and any(file.size for file in listed.values()):
            _note_empty_list(connection, scanner, min(known), context.now())
        if all_read and not problems:
            problems = list(_unmatched(connection, feed))
        state = IndexState(version if all_read else "", tuple(problems))
        file_index.write_index_state(connection, feed.name, state)


def _index(
    connection: Connection,
    scanner: Scanner,
    listed: dict[str, ListedFile],
    now: Callable[[], int],
    *,
    thorough: bool,
) -> bool:
    """Gives whether every file could be read, which one that is being written may not be."""
    versions = file_index.file_versions(connection, scanner.feed.name, broken_as_unread=thorough)
    updates, all_read, committed = list[Update](), True, time.monotonic()

    def commit() -> None:
        note_updates(connection, scanner.feed, updates, listed.keys(), now)
        replaced = ((versions.get(each.file.path), each.file.version) for each in updates)
        scanner.cache.forget(old for old, new in replaced if old and old != new)
        updates.clear()

    for update in _updates(connection, scanner, listed, versions, now()):
        if update:
            updates.append(update)
        else:
            all_read = False
        if time.monotonic() - committed > _SECONDS_PER_COMMIT:
            commit()
            scanner.cache.make_room()
            committed = time.monotonic()
    commit()
    return all_read


def _unmatched(connection: Connection, feed: FileFeed) -> Iterator[str]:
    found = ledger.stored_symbols(connection, feed.name)
    if not (feed.symbols or found):
        yield f"path = {feed.path!r} matches no file with records. It starts at the settings file's folder."
    for pattern in feed.patterns:
        if not any(map(matcher((pattern,)).fullmatch, found)):
            yield f"symbols: the pattern {pattern!r} matches no symbol in the files of path = {feed.path!r}."


def _note_empty_list(connection: Connection, scanner: Scanner, symbol: str, now: int) -> None:
    """A list of actions that has only its header says that there have been none."""
    if not any(state.source_days for state in ledger.read_coverage(connection, scanner.feed.name).values()):
        with connection.transaction():
            lock_symbols(connection, scanner.feed.name, [symbol])
            today = scanner.calendar.whole_days(Span(now, now + 1))
            ledger.append(connection, scanner.feed, symbol, Entry(Event.CHANGE, today, now))


def _updates(
    connection: Connection,
    scanner: Scanner,
    listed: dict[str, ListedFile],
    versions: dict[str, str | None],
    now: int,
) -> Iterator[Update | None]:
    """For each file that differs from the index. None stands for one that is being written."""
    on_record = partial(file_index.days_in_files, connection, scanner.feed.name)
    missing = [name for name, version in versions.items() if version is not None and name not in listed]
    differing = [file for name, file in listed.items() if versions.get(name) != file.version]
    vanished: dict[int, str] = {}  # by their content, to know them under a new name
    for at in range(0, len(missing), _FILES_PER_GROUP):
        for name, before in on_record(missing[at : at + _FILES_PER_GROUP]).items():
            vanished[content(before)] = name
            yield gone(name, before)
    read, groups = partial(_read_group, scanner, listed, {*vanished}, now), map(on_record, _groups(differing))
    # Large files have threads of their own, and several at once would take much memory.
    small = all(file.size <= _SMALL_BYTES for file in differing)
    found = in_processes(lambda group: list(read(group)), groups) if small else map(read, groups)
    for update, scan in chain.from_iterable(found):
        if update and scan and (old := vanished.pop(content(update.symbols), None)):
            update = renamed(listed[update.file.path], scan, old, on_record([old])[old], now)
        yield update


def _groups(files: Iterable[ListedFile]) -> Iterator[list[str]]:
    """A file with no symbol in its name may have thousands in it."""
    group, filled = [], 0.0
    for file in files:
        group.append(file.name)
        filled += file.size / (_BYTES_PER_GROUP if file.symbol else _MIXED_BYTES_PER_GROUP)
        if filled >= 1 or len(group) >= _FILES_PER_GROUP:
            yield group
            group, filled = [], 0.0
    if group:
        yield group


def _read_group(
    scanner: Scanner,
    listed: dict[str, ListedFile],
    vanished: Collection[int],
    now: int,
    group: dict[str, BySymbol],
) -> Iterator[tuple[Update | None, Scan | None]]:
    """The scan comes only with a new file that has the content of a vanished one."""
    earlier = {name: version for name, before in group.items() if (version := sound_version(before))}
    ends = scanner.scan_ends((listed[name], version) for name, version in earlier.items())
    for name, before in group.items():
        file = listed[name]
        scan = ends.get(name) or scanner.scan(file, earlier.get(name), growing=has_grown(file, before))
        update = scan and rescanned(file, scan, before, now)
        is_known = vanished and update and not before and content(update.symbols) in vanished
        yield update, scan if is_known else None
