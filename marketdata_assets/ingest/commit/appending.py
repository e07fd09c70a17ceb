"""Seeing that a load only adds ticks after those that are stored, so that none need be compared.

A day may be appended to every second, and hold millions. So neither test holds all of it in memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.reconcile.matching import plain
from marketdata_assets.ingest.commit.summary import LoadSummary, real_rows
from marketdata_assets.ingest.commit.transaction import Transaction
from marketdata_assets.ingest.fetch.batch import Fetched
from resources.calendars.calendar import Ints
from resources.core.intervals import Span, clip, hull
from resources.coverage.flags import Label, flagged
from resources.kinds import Kind
from resources.providers.base import NOTHING_SPANNED
from resources.records.tables import gathered
from resources.records.trading_days import integers, spanning
from resources.store.records import stored_columns
from resources.suspects.rollups import NO_ID, Rollups, by_minute, merged

_ROWS_AT_ONCE = 2**18
_SETTLED_BY_COMPARING = (Label.DISPUTED, Label.WITHDRAWN, Label.DISOWNED)


class Appended(NamedTuple):
    counts: Ints  # of the new rows, for each of the load's days. They are its last rows
    changed: Span
    rollups: Rollups  # of the whole scope afterwards

    @classmethod
    def whole(cls, seen: LoadSummary) -> "Appended":
        return cls(seen.counts, seen.records or Span(0, 0), seen.rollups)


def appended(transaction: Transaction, fetched: Fetched, seen: LoadSummary, scope: Span) -> Appended | None:
    """None where the load's rows must be compared, with each other or with those stored in `scope`."""
    symbol, stored = fetched.symbol, transaction.coverage(fetched.symbol).records
    if seen.sources_overlap or seen.may_repeat:
        return None
    if not stored or stored.within(scope).empty:
        return Appended.whole(seen)
    if goes_on := _ids_go_on(transaction, fetched, seen, scope):
        return goes_on
    if not transaction.rows.has_rows(symbol, scope):
        return Appended.whole(seen)
    return None if transaction.feed.kind.spec.revised else _after_stored(transaction, fetched, seen, scope)


def new_rows(fetched: Fetched, known: int) -> Iterator[pa.Table]:
    """All but the first so many."""
    for _, part in fetched.parts:
        rows = real_rows(part)
        yield rows.slice(known)
        known = max(known - len(rows), 0)


def _ids_go_on(transaction: Transaction, fetched: Fetched, seen: LoadSummary, scope: Span) -> Appended | None:
    """A vendor's ticks that are later than all stored, and have higher ids than those near, repeat none."""
    feed, before = transaction.feed, transaction.coverage(fetched.symbol)
    is_later = seen.records and before.records and seen.records.start >= before.records.end
    if (
        not (is_later and by_minute(feed) and len(seen.rollups))
        or fetched.evidence.spanned != NOTHING_SPANNED
    ):
        return None
    if any(clip(flagged(before.flags, label), scope) for label in _SETTLED_BY_COMPARING):
        return None
    stored = transaction.rows.minutes.read(fetched.symbol, scope)
    if (
        not len(stored)
        or stored["first_id"].min() == NO_ID
        or stored["last_id"].max() >= seen.rollups["first_id"].min()
    ):
        return None
    return Appended.whole(seen)._replace(rollups=merged(feed, np.concatenate([stored, seen.rollups])))


def _after_stored(
    transaction: Transaction, fetched: Fetched, seen: LoadSummary, scope: Span
) -> Appended | None:
    """A source that is read again, or was only appended to, begins with just what is stored."""
    kind, counts, changed = transaction.feed.kind, np.zeros_like(seen.counts), Span(0, 0)

    def read(start: int, end: int) -> pa.Table:
        return transaction.rows.versions(fetched.symbol, Span(start, end))

    unmatched, read_to = list[pa.Table](), scope.start
    for rows in gathered(filter(len, new_rows(fetched, 0)), _ROWS_AT_ONCE):
        if (end := int(integers(rows["time_ns"]).max()) + 1) > read_to:
            unmatched.append(read(read_to, end))
            read_to = end
        stored = pa.concat_tables(unmatched)
        known = min(len(stored), len(rows))
        if known and not (changed.empty and _same(kind, rows.slice(0, known), stored.slice(0, known))):
            return None
        unmatched = [stored.take(np.arange(known, len(stored)))]  # a slice would keep them all in memory
        del stored
        pa.default_memory_pool().release_unused()
        if len(new := rows.slice(known)):
            times = integers(new["time_ns"])
            changed = hull([changed, spanning(times)])
            counts += np.bincount(seen.days.searchsorted(integers(new["trading_day"])), minlength=len(counts))
    if any(map(len, unmatched)) or len(read(read_to, scope.end)):
        return None
    return Appended(counts, changed, seen.rollups)


def _same(kind: Kind, given: pa.Table, stored: pa.Table) -> bool:
    """A store need not keep how a number was spelled."""

    def agree(name: str) -> bool:
        if given[name].equals(stored[name]):
            return True
        if name not in kind.decimals:
            return False
        spellings = given[name].combine_chunks().dictionary_encode()
        return plain(spellings.dictionary).take(spellings.indices).equals(stored[name].combine_chunks())

    return stored["retracted_by"].null_count == len(stored) and all(map(agree, stored_columns(kind)))
