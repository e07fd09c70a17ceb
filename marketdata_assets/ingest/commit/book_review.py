"""Going over a book from the checkpoint before a change, until the change makes no more difference."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from resources.books.audit import Audit, Checkpoint
from resources.books.mismatches import Tops
from resources.books.rebuilding import COLUMNS
from resources.calendars.calendar import Calendar, Ints, feed_calendar
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.times import FOREVER, HOUR, SECOND
from resources.coverage.flags import Label, Review, flagged
from resources.coverage.state import ALL_TIME, Coverage
from resources.coverage.symptoms import Symptom
from resources.postgres.locks import Connection
from resources.records.decimals import joined
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.store.backends import record_store
from resources.store.books import Checkpoints

ROWS_PER_CHECKPOINT = 2**18
QUOTES_AROUND = 10 * SECOND  # a quote arrives about as soon as the message with its id
_LABELS = (Label.NO_BOOK, Label.BOOK_MISMATCH, Label.ID_RUN)


@dataclass(frozen=True)
class BookReviewer:
    """The caller holds the symbol's lock in both feeds, and has written its rows."""

    connection: Connection
    feed: Feed
    symbol: str
    state: Coverage
    quotes: Feed | None
    of_quotes: Coverage

    def review(self, changed: Span) -> list[Review]:
        if (changed := self._reach(changed)).empty:
            return []
        checkpoints = Checkpoints(self.connection, self.feed.name, self.symbol)
        start, calendar = checkpoints.latest(changed.start), feed_calendar(self.feed)
        since, audit = start.until, self._audit(calendar, start)
        store, progress = record_store(self.connection, self.feed), audit.progress
        with closing(store.stream(self.symbol, Span(since, FOREVER), (*COLUMNS, "previous_id"))) as tables:
            for rows, begins_hour in _by_hour(calendar, tables, progress.last_ns):
                if progress.rows >= (1 if begins_hour else ROWS_PER_CHECKPOINT):
                    progress.rows = 0
                    checkpoints.save(Checkpoint(progress, audit.levels))
                before = progress.last_ns + 1
                audit.add(rows, self._quotes_around(rows), self.quotes.name if self.quotes else "")
                reached = Checkpoint(progress, audit.levels)
                if before >= changed.end and self._is_as_before(reached, checkpoints.latest(reached.until)):
                    checkpoints.forget(Span(before, progress.last_ns))
                    return _reviews(audit, Span(since, reached.until))
                checkpoints.forget(Span(before, reached.until))
        checkpoints.forget(Span(progress.last_ns + 1, FOREVER))
        if progress.last_ns > -FOREVER:
            checkpoints.save(Checkpoint(progress, audit.levels), passing=True)
        return _reviews(audit, Span(since, FOREVER))

    @property
    def _unlike_snapshots(self) -> Spans:
        """A snapshot puts all the time since the one before it in doubt, so that is judged as a whole."""
        flags = self.state.flags.get(Label.BOOK_MISMATCH, ())
        return union(
            Span(f.span.start, f.span.end + 1) for f in flags if f.symptom is Symptom.UNLIKE_SNAPSHOT
        )

    def _reach(self, changed: Span) -> Span:
        touched = (span for span in self._unlike_snapshots if not span.within(changed).empty)
        return hull(subtract([hull([changed, *touched])], self.state.pruned))

    def _is_as_before(self, new: Checkpoint, old: Checkpoint) -> bool:
        if replace(new.progress, rows=0) != replace(old.progress, rows=0):
            return False
        in_doubt = clip(self._unlike_snapshots, Span(new.until, new.until + 1))
        return not in_doubt and new.levels.to_pylist() == old.levels.to_pylist()

    def _audit(self, calendar: Calendar, start: Checkpoint) -> Audit:
        state, hours = self.state, calendar.expected_hours(self.feed)
        lacking = filter(None, map(hours.trim, subtract([ALL_TIME], state.held)))
        holes = union(lacking, state.excluded_spans, state.lost)
        return Audit(calendar, hours, holes, state.vouched, *start)

    def _quotes_around(self, rows: pa.Table) -> pa.Table | None:
        """Those that have the venue's ids, as `unlike_quotes` takes them."""
        if not (self.quotes and self.of_quotes.records) or rows["previous_id"].null_count == len(rows):
            return None
        times = integers(pc.coalesce(rows["received_at"], rows["updated_at"]))
        around = Span(int(times.min()) - QUOTES_AROUND, int(times.max()) + QUOTES_AROUND)
        store = record_store(self.connection, self.quotes)
        tables = list(store.stream(self.symbol, around, ("received_at", "quote_id", *Tops._fields)))
        if not tables:
            return None
        quotes = joined(tables)
        quotes = quotes.filter(pc.match_substring_regex(quotes["quote_id"], r"^\d{1,18}$"))
        silent = (flagged(self.of_quotes.flags, label) for label in (Label.SILENCE, Label.EDGE))
        edges = np.array(subtract(self.of_quotes.whole, union(*silent)), np.int64).ravel()
        places = edges.searchsorted(integers(quotes["received_at"]), "right")
        # In a gap, each quote is a stretch of its own.
        stretches = np.where(places % 2, places, len(edges) + np.arange(len(places)))
        quotes = quotes.append_column("stretch", pa.array(stretches))
        return quotes.append_column("id", quotes["quote_id"].cast(pa.int64())).sort_by("id")


def _reviews(audit: Audit, judged: Span) -> list[Review]:
    found = audit.finish(at_the_end=judged.end == FOREVER)
    return [Review(label, (judged,), tuple(flag for its, flag in found if its is label)) for label in _LABELS]


def _by_hour(calendar: Calendar, tables: Iterable[pa.Table], last_ns: int) -> Iterator[tuple[pa.Table, bool]]:
    """Cut where an hour or a trading day begins, each with whether one has since the row before it."""

    def hours_of(times: Ints) -> Ints:
        return times // HOUR + calendar.day_numbers(times)

    hour = hours_of(np.array([max(last_ns, 0)]))[0]
    for rows in tables:
        hours = hours_of(integers(rows["updated_at"]))
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(hours)) + 1).tolist(), len(rows)]):
            yield rows.slice(start, end - start), hours[start] != hour
            hour = hours[start]
