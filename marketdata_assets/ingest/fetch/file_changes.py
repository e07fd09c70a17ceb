"""What a new reading of a file has changed for each of its symbols. Pure rules."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TypeAlias

import numpy as np

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.redaction import redacted
from resources.core.times import FOREVER
from resources.providers.files.listing import ListedFile
from resources.providers.files.scan import ANY_SYMBOL, Digests, Scan
from resources.store.file_index import NO_DAYS, FileDays, FileFacts, IndexedFile

BySymbol: TypeAlias = dict[str, FileDays]  # of one file


@dataclass(frozen=True, kw_only=True)
class Update(IndexedFile):
    before: BySymbol
    changed: dict[str, list[int]] = field(default_factory=dict)  # each symbol's days
    moved_to: dict[str, str] = field(default_factory=dict)  # symbols whose records are now another's
    readings: frozenset[tuple[str, str]] = frozenset()

    def left_behind(self, symbol: str) -> Spans:
        """The time that it has just ceased to span."""
        old, new = self.before.get(symbol), self.symbols[symbol]
        return clip(new.left_behind, old.span) if old and subtract(new.left_behind, old.left_behind) else ()

    def taken_back(self, symbol: str) -> Spans:
        """The time that it had left behind, and spans again."""
        old, new = self.before.get(symbol), self.symbols[symbol]
        return clip(subtract(old.left_behind, new.left_behind), new.span) if old else ()

    @property
    def had_errors(self) -> bool:
        return any(part.error for part in self.before.values())

    @property
    def rewritten(self) -> bool:
        """Whether it may now rank otherwise, and was not merely appended to."""
        return any(
            old.file.pattern != self.file.pattern
            or min(self.changed.get(symbol, ()), default=FOREVER) < old.days[:, 0].max(initial=0)
            for symbol, old in self.before.items()
        )


def sound_version(parts: BySymbol) -> str | None:
    sound = parts and all(part.sound for part in parts.values())
    return next(iter(parts.values())).file.version if sound else None


def has_grown(file: ListedFile, before: BySymbol) -> bool:
    """Whether it is longer than when it was last read, or as long as a version that was sound."""
    if not (last := next((part.file for part in before.values() if not part.file.gone), None)):
        return False
    return 0 < last.size < file.size or (last.size == file.size and bool(sound_version(before)))


def content(parts: Mapping[str, FileDays]) -> int:
    """The same under another name, though that name may give its records another symbol."""
    return hash(tuple(sorted((part.error or "", part.held.tobytes()) for part in parts.values())))


def renamed(file: ListedFile, scan: Scan, old_name: str, before: BySymbol, now: int) -> Update:
    """`before` is what the index has under the old name, which it may have noted as gone already."""
    carried = {
        symbol: part._replace(
            file=replace(part.file, gone=False), left_behind=subtract(part.left_behind, (part.span,))
        )
        if part.file.gone
        else part
        for symbol, part in before.items()
    }
    return replace(rescanned(file, scan, carried, now), replaces=old_name)


def gone(name: str, before: BySymbol) -> Update:
    """Deleting a file after it was loaded removes nothing that is stored."""
    file = replace(next((part.file for part in before.values()), FileFacts(name)), version="", gone=True)
    kept = {
        symbol: part._replace(file=file, error=None, left_behind=union(part.left_behind, [part.span]))
        for symbol, part in before.items()
        if not (part.error and part.span.empty)
    }
    return Update(file, kept, before=before)


def rescanned(listed: ListedFile, scan: Scan, before: BySymbol, now: int) -> Update:
    parts, changed, version = {}, {}, listed.version
    unread = FileFacts(listed.name)
    for symbol in _symbols(listed, scan, before):
        old = before.get(symbol) or FileDays(unread, symbol, NO_DAYS)
        parts[symbol] = new = _read_again(old, scan)
        if not scan.at_rest and (new.days != (days := _with_shrunk_days_kept(new.days, old.days))).any():
            # What a file has lost counts only once it is at rest. The record then matches no version of it.
            parts[symbol], version = (new := new._replace(days=days)), ""
        days = _changed_days(old.days, new.days) if old.sound and not new.error else new.days[:, 0]
        if symbol != ANY_SYMBOL and (len(days) or symbol not in before):
            changed[symbol] = days.tolist()
    file = _facts(
        replace(listed, version=version), scan, before, now, changed=any(map(len, changed.values()))
    )
    moved_to = dict(_moved_symbols(before, parts)) if scan.at_rest else {}
    for symbol in moved_to:
        parts[symbol] = parts[symbol]._replace(left_behind=before[symbol].left_behind)
    parts = {symbol: part._replace(file=file) for symbol, part in parts.items()}
    readings = frozenset(scan.readings if scan.digests else ())
    return Update(
        file, parts, None, scan.recorded, before=before, changed=changed, moved_to=moved_to, readings=readings
    )


def _facts(listed: ListedFile, scan: Scan, before: BySymbol, now: int, *, changed: bool) -> FileFacts:
    first = FileFacts(listed.name, modified_ns=listed.modified_ns, arrived_ns=now)
    last = next((part.file for part in before.values()), first)
    # A file that was only touched does not come to outrank the others.
    modified_ns = listed.modified_ns if changed else last.modified_ns
    return FileFacts(
        listed.name,
        listed.version,
        modified_ns,
        scan.dense_ids,
        False,
        listed.pattern,
        listed.size,
        last.arrived_ns,
    )


def _symbols(listed: ListedFile, scan: Scan, before: BySymbol) -> set[str]:
    symbols = {*scan.digests, *scan.errors, *(before.keys() - {ANY_SYMBOL})}
    is_empty = not (scan.digests or scan.since)
    return {*symbols, listed.symbol} if listed.symbol and is_empty else symbols


def _read_again(old: FileDays, scan: Scan) -> FileDays:
    symbol = old.symbol
    days = _with_lost_days(scan.digests.get(symbol, {}), old.days, scan.since.get(symbol))
    error = scan.errors.get(symbol) or (None if symbol in scan.digests else scan.errors.get(ANY_SYMBOL))
    if error:
        return old._replace(days=days, error=redacted(error))
    span = scan.spans.get(symbol, Span(0, 0))
    if old.span.empty and not old.left_behind:
        return FileDays(old.file, symbol, days, None, span)
    if symbol in scan.since or scan.is_list:  # a list is all that there are, so it speaks for all it ever had
        span = hull([span, old.span])
    # A file that was cut between two ticks of one instant has lost only part of that instant.
    edge = int(scan.shares_instants)
    head = Span(old.span.start, span.start + edge) if old.span.start < span.start else Span(0, 0)
    tail = Span(span.end - edge, old.span.end) if span.end < old.span.end else Span(0, 0)
    cut_off = [old.span] if span.empty else clip(union([head, tail]), old.span)
    earlier = subtract(old.left_behind, union([_inner(span, old, edge)]))
    return FileDays(old.file, symbol, days, None, span, union(earlier, cut_off))


def _inner(span: Span, old: FileDays, edge: int) -> Span:
    """`span`, less an end instant at which the file was cut before."""
    cut_at_start = any(each.start < span.start < each.end for each in old.left_behind)
    cut_at_end = any(each.start < span.end < each.end for each in old.left_behind)
    return Span(span.start + edge * cut_at_start, span.end - edge * cut_at_end)


def _moved_symbols(before: BySymbol, after: BySymbol) -> Iterator[tuple[str, str]]:
    """Each symbol that has left the file, with the one under which most of its records have reappeared."""
    left = [symbol for symbol, part in after.items() if not (part.rows or part.error) and symbol in before]
    left = [symbol for symbol in left if before[symbol].rows]
    if not left:
        return
    owners: dict[tuple[int, ...], str] = {}
    for symbol, part in after.items():
        for gain in _gains(before[symbol].days if symbol in before else NO_DAYS, part.days):
            owners[gain] = symbol
    for symbol in left:
        if owner := _owner(before[symbol], owners):
            yield symbol, owner


def _owner(old: FileDays, owners: Mapping[tuple[int, ...], str]) -> str | None:
    found = Counter[str]()
    for day, rows, digest in old.held.tolist():
        if owner := owners.get((day, rows, digest)) or owners.get((day, rows)):
            found[owner] += rows
    return next((owner for owner, rows in found.items() if 2 * rows > old.rows), None)


def _gains(old: Ints, new: Ints) -> Iterator[tuple[int, ...]]:
    """Each day that is new or altered, with its digest, and each that has grown, with the rows it gained."""
    was = _aligned(old, new)
    yield from map(tuple, new[(was != new).any(axis=1)].tolist())
    is_last = new[:, 0] >= old[:, 0].max(initial=0)  # which grows by itself
    grown = (was[:, 1] > 0) & (new[:, 1] > was[:, 1]) & ~is_last
    yield from zip(new[grown, 0].tolist(), (new - was)[grown, 1].tolist(), strict=True)


def _with_lost_days(digests: Digests, old: Ints, since: int | None) -> Ints:
    """Days before `since` were not read again."""
    values = chain.from_iterable((day, *digests[day]) for day in sorted(digests))
    days = np.fromiter(values, np.int64).astype(np.int32).astype(np.int64).reshape(-1, 3)
    kept = 0 if since is None else old[:, 0].searchsorted(since)
    if kept < len(old):
        days = np.concatenate([days, old[kept:][~np.isin(old[kept:, 0], days[:, 0])] * [1, 0, 0]])
        days = days[days[:, 0].argsort()]
    return np.concatenate([old[:kept], days]) if kept else days


def _aligned(old: Ints, new: Ints) -> Ints:
    """The row of `old` for each of `new`, which has every day that `old` has. Zeros where there is none."""
    was = np.zeros_like(new)
    was[np.searchsorted(new[:, 0], old[:, 0])] = old
    return was


def _with_shrunk_days_kept(new: Ints, old: Ints) -> Ints:
    was = _aligned(old, new)
    return np.where((new[:, 1] < was[:, 1])[:, None], was, new)


def _changed_days(old: Ints, new: Ints) -> Ints:
    return new[(_aligned(old, new) != new).any(axis=1), 0] if len(old) else new[:, 0]


def shrunk_days(old: FileDays, new: FileDays) -> tuple[Ints, int]:
    """The days within the file's span that have fewer rows than they had, and how many rows they lost."""
    lost = _aligned(old.days, new.days)[:, 1] - new.days[:, 1]
    held = new.held[:, 0]
    inside = (
        (lost > 0)
        & (new.days[:, 0] > held.min(initial=2**31))
        & (new.days[:, 0] < held.max(initial=-(2**31)))
    )
    return new.days[inside, 0], int(lost[inside].sum())
