"""A feed's store as one batch sees it. Its symbols share their reads, and their rows are written together."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

import pyarrow as pa

from resources.calendars.calendar import Ints, feed_calendar
from resources.core.intervals import Span
from resources.store.file_index import SKIPPING_IDS, read_readings
from resources.store.minutes import MinuteStore
from resources.store.records import Load, RecordStore

_ROWS_READ_AHEAD = 500_000
_SPANS_READ_AHEAD = 6


class BatchRows:
    """For one transaction that has locked `symbols`. Call `flush` before it commits."""

    def __init__(self, store: RecordStore, symbols: Collection[str]) -> None:
        self.store, self._symbols = store, symbols
        self.minutes = MinuteStore(store.connection, store.feed.name, feed_calendar(store.feed))
        self._unwritten: list[tuple[Load, Iterable[pa.Table]]] = []
        self._altered: dict[str, list[Span]] = defaultdict(list)
        self._first_to_ask: dict[Span, str] = {}
        self._read_ahead: dict[Span, dict[str, pa.Table]] = {}

    @cached_property
    def id_readings(self) -> list[str]:
        """What the feed's files say of their ids."""
        return read_readings(self.store.connection, self.store.feed.name, SKIPPING_IDS[0])

    def has_rows(self, symbol: str, span: Span) -> bool:
        shared = self._shared(symbol, span)
        return self.store.has_rows(symbol, span) if shared is None else len(shared) > 0

    def versions(self, symbol: str, span: Span) -> pa.Table:
        shared = self._shared(symbol, span)
        return self.store.versions(symbol, span) if shared is None else shared

    def write(self, load: Load, span: Span, tables: Iterable[pa.Table]) -> None:
        """The rows lie in `span`. They are not read until they are flushed."""
        self._altered[load.symbol].append(span)
        self._unwritten.append((load, tables))

    def retract(self, load: Load, span: Span, sequences: Ints | None = None) -> int:
        self._flush_if_altered(load.symbol, span)
        self._altered[load.symbol].append(span)
        return self.store.retract(load, span, sequences)

    def flush(self) -> None:
        self.minutes.flush()
        if unwritten := self._unwritten:
            self._unwritten = []
            self.store.write((load, rows) for load, tables in unwritten for rows in tables)

    def _flush_if_altered(self, symbol: str, span: Span) -> bool:
        if altered := any(not each.within(span).empty for each in self._altered[symbol]):
            self.flush()
        return altered

    def _shared(self, symbol: str, span: Span) -> pa.Table | None:
        """A span that two symbols ask for will be asked for by all, so it is then read for all."""
        if self._flush_if_altered(symbol, span):
            return None
        asked_before = self._first_to_ask.setdefault(span, symbol) != symbol
        if asked_before and span not in self._read_ahead and self._has_room_for(span):
            self._read_ahead[span] = self.store.versions_by_symbol(self._symbols, span)
        return self._read_ahead.get(span, {}).get(symbol)

    def _has_room_for(self, span: Span) -> bool:
        """Actions are few. Of other records, only a timeframe says beforehand how many a span can have."""
        period = self.store.feed.period
        few = period > 0 and (span.end - span.start) // period * len(self._symbols) <= _ROWS_READ_AHEAD
        few = few or self.store.feed.kind.spec.adjusts_prices
        return few and len(self._read_ahead) < _SPANS_READ_AHEAD
