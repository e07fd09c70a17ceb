"""Order books read from the store: one at an instant, and the rows from which a range can be rebuilt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from replay.history.arguments import Clock, Moment, read_clock, read_moment, read_names
from replay.history.events import events_of
from replay.history.gaps import calendar_over
from replay.history.ledger import Ledger
from replay.history.scope import Scope
from replay.history.selection import find_feed, refuse_unknown
from replay.history.shaping.depth import History, read_depth
from replay.history.snapshot import refuse_if_removed
from resources.books.book import Book
from resources.books.chain import NO_ID
from resources.books.rebuilding import COLUMNS, Rebuild
from resources.books.sampling import venue_times
from resources.calendars.calendar import feed_calendar
from resources.core.errors import UnknownBookError, UsageError
from resources.core.intervals import Span, Spans, clip, union
from resources.core.times import FOREVER, format_time
from resources.core.wording import listing
from resources.coverage.flags import Label, flagged
from resources.coverage.gaps import State
from resources.coverage.state import ALL_TIME, Coverage
from resources.kinds import Kind
from resources.postgres.locks import Connection
from resources.records.columns import TIME, event_schema, only_fields
from resources.records.order import with_columns
from resources.settings.model import Feed
from resources.store.backends import record_store
from resources.store.books import Checkpoints
from resources.store.changes import Selection, changed_since, later_loads


def unknown_time(state: Coverage) -> Spans:
    """Pruning keeps the book as it was when the days that are left began."""
    if not state.records:
        return (ALL_TIME,)
    pruned = (Span(span.start, span.end - 1) for span in state.pruned)
    return union(flagged(state.flags, Label.NO_BOOK), pruned, [Span(-FOREVER, state.records.start)])


@dataclass(frozen=True)
class StoredBook:
    """One symbol's, as of a commit. It needs a snapshot of the database."""

    connection: Connection
    feed: Feed
    symbol: str
    state: Coverage
    commit: datetime

    @cached_property
    def unknown(self) -> Spans:
        return unknown_time(self.state)

    def at(self, time: int, depth: int | None, *, by_venue: bool = False) -> Book:
        """After every message up to and at `time`."""
        self._refuse_if_unknown(time)
        levels, last_ns, last_id = self._before(time + 1)
        if by_venue:  # messages that were sent by then arrived later
            for rows in self.rows(Span(time + 1, FOREVER), (*COLUMNS, "sent_at")):
                if len(sent := rows[: venue_times(rows, -FOREVER).searchsorted(time, "right")]):
                    levels, last_ns, last_id = _after(levels, sent)
                    self._refuse_if_unknown(last_ns, last_ns + 2)
                if len(sent) < len(rows):
                    break
        [event], book = events_of(self._as_message(levels, last_ns, last_id)), Book()
        book.apply(event._replace(bids=event.bids[:depth], asks=event.asks[:depth]))  # type: ignore[attr-defined]
        return book

    def opening(self, span: Span) -> pa.Table | None:
        """The book as it was when `span` began, as a snapshot in the columns of events."""
        start = next(
            (each.end for each in self.state.pruned if each.start <= span.start < each.end), span.start
        )
        if start >= span.end or clip(self.unknown, Span(start - 1, start + 1)):
            return None
        levels, _, last_id = self._before(start)
        return self._as_message(levels, start, last_id)

    def latest(self) -> pa.Table | None:
        """As `opening`, after all its messages."""
        end = (self.state.records or Span(0, 0)).end
        return None if clip(self.unknown, Span(end - 1, end)) else self._as_message(*self._before(end))

    def history(self, span: Span, *, by_venue: bool) -> History:
        """An open end of `span` is that of its records."""
        stored = self.state.records or Span(0, 0)
        span = Span(*(own if abs(own) < FOREVER else its for own, its in zip(span, stored, strict=True)))
        read = Span(span.start, FOREVER if by_venue else span.end)
        rows = self.rows(read, (*COLUMNS, "sent_at") if by_venue else COLUMNS)
        return History(self.symbol, span, self.unknown, chain(filter(None, [self.opening(span)]), rows))

    def rows(self, span: Span, names: Sequence[str]) -> Iterator[pa.Table]:
        self.refuse_if_lost(span)
        refuse_if_removed(self.connection, chosen := Selection(self.feed, span, (self.symbol,)), self.commit)
        later = later_loads(self.connection, chosen, self.commit)
        return record_store(self.connection, self.feed).stream(self.symbol, span, names, later)

    def refuse_if_lost(self, span: Span) -> None:
        if lost := clip(self.state.lost, span):
            raise UnknownBookError(
                f"The book of {self.symbol} cannot be rebuilt, since the file that held it from "
                f"{format_time(lost[0].start)} was lost. `marketdata sync {self.feed.name}` loads it again."
            )

    def _before(self, until: int) -> tuple[pa.Table, int, int]:
        """The levels, and the time and id of the last message. A checkpoint is of the latest commit."""
        earlier = Selection(self.feed, Span(-FOREVER, until), (self.symbol,))
        changes = changed_since(self.connection, earlier, self.commit).get(self.symbol)
        checkpoints = Checkpoints(self.connection, self.feed.name, self.symbol)
        start = checkpoints.latest(changes[0].start if changes else until)
        found = start.levels, start.progress.last_ns, start.progress.last_id
        for rows in self.rows(Span(start.until, until), COLUMNS):
            found = _after(found[0], rows)
        return found

    def _as_message(self, levels: pa.Table, time: int, last_id: int) -> pa.Table:
        """Its rows are numbered below zero, so that it comes before any message of its instant."""
        same = {
            "kind": Kind.BOOK.spec.singular,
            "feed": self.feed.name,
            "venue": self.feed.venue,
            "symbol": self.symbol,
            "trading_day": feed_calendar(self.feed).day_of(time),
            "update_id": pa.scalar(None if last_id == NO_ID else last_id, pa.int64()),
            **dict.fromkeys(("updated_at", "replay_at"), pa.scalar(time, TIME)),
        }
        columns = {name: pa.repeat(value, len(levels)) for name, value in same.items()}
        columns["replay_sequence"] = pa.array(np.arange(-len(levels), 0))
        return with_columns(only_fields(levels, event_schema([Kind.BOOK])), columns)

    def _refuse_if_unknown(self, time: int, end: int | None = None) -> None:
        asked = Span(time, end or time + 1)
        if not clip(self.unknown, asked):
            return
        flags = (
            flag for flag in self.state.flags.get(Label.NO_BOOK, ()) if not flag.span.within(asked).empty
        )
        why = next((f" {flag.note}" for flag in flags), "")
        around = next(span for span in self.unknown if not span.within(asked).empty)
        edges = [("up to", around.start - 1), ("from", around.end)]
        known = " and ".join(f"{word} {format_time(edge)}" for word, edge in edges if abs(edge) < FOREVER - 1)
        raise UnknownBookError(
            f"The book of {self.symbol} in {self.feed.name} is not known at {format_time(time)}.{why} "
            + (f"It is known {known}." if known else f"`marketdata gaps {self.feed.name}` says why.")
        )


def _after(levels: pa.Table, rows: pa.Table) -> tuple[pa.Table, int, int]:
    last_id = rows["update_id"][-1].as_py()
    return Rebuild(levels, rows).book(), rows["updated_at"][-1].value, NO_ID if last_id is None else last_id


def stored_books(ledger: Ledger, scope: Scope) -> list[StoredBook]:
    states = ledger.coverage(scope.feed)
    return [
        StoredBook(ledger.connection, scope.feed, symbol, states.get(symbol, Coverage()), ledger.commit)
        for symbol in scope.symbols
    ]


def read_book(
    ledger: Ledger, name: str, at: Moment | None, symbol: str | None, depth: int | None, clock: str
) -> tuple[Book, str | None]:
    """With a warning if it is in doubt then."""
    feed = find_feed(ledger.connection, ledger.settings, name)
    if not feed.kind.spec.cumulative:
        raise UsageError(f"{name} holds {feed.kind}, and no book.")
    depth, by_venue = None if depth is None else read_depth(depth), read_clock(clock) is Clock.EXCHANGE
    states = ledger.coverage(feed)
    symbols = set(states or feed.named)
    refuse_unknown(read_names([symbol] if symbol else []), symbols, [name])
    if not symbol and len(symbols) > 1:
        raise UsageError(f"{name} has the books of {listing(sorted(symbols), 5)}. Give a symbol.")
    symbol = symbol or next(iter(symbols), "any symbol")
    state = states.get(symbol, Coverage())
    moment = read_moment(at) if at is not None else state.records.end - 1 if state.records else ledger.now
    calendar = calendar_over(feed, moment, until=ledger.now)
    time = moment if isinstance(moment, int) else calendar.instant(moment)
    stored = StoredBook(ledger.connection, feed, symbol, state, ledger.commit)
    book = stored.at(time, depth, by_venue=by_venue)
    scope = ledger.scope(Selection(feed, Span(time, time + 1), (symbol,)), calendar, None)
    return book, replace(scope, gaps=[gap for gap in scope.gaps if gap["state"] == State.SUSPECT]).warning
