"""One pass over a book's messages, which finds when it is not known, and when it is in doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from resources.books.chain import NO_ID, RECONNECTING, Messages, follows
from resources.books.mismatches import Tops, crossed_runs, differing_levels, unlike_quotes
from resources.books.rebuilding import NO_BOOK, Rebuild
from resources.calendars.calendar import Calendar, Hours, Ints
from resources.core.intervals import Span, Spans, clip
from resources.core.times import DAY, FOREVER, MINUTE, SECOND
from resources.coverage.flags import Flag, Label
from resources.coverage.symptoms import Symptom
from resources.kinds.book import NOTHING
from resources.records.decimals import exact

_PAUSE = SECOND  # the least silence after the last message that is taken for usual
_CROSSED_FOR = SECOND
_FLAWED = NO_ID - 1  # in place of a message's `previous_id`, so that it follows none


@dataclass
class Progress:
    """All that the pass must remember besides the levels. A checkpoint keeps it."""

    last_ns: int = -FOREVER  # of the last message
    last_id: int = NO_ID
    numbered: bool = False  # that message named the one before it
    unknown: Symptom = Symptom.NO_SNAPSHOT  # why the book is not known; none if it is
    snapshot_ns: int = 0  # of the last snapshot
    longest: int = 0  # silence since then, in trading time
    first_id: int = NO_ID  # since which the book has been known
    crossed_ns: int | None = None  # since when it has been crossed
    rows: int = 0  # since the last checkpoint that is kept for good


class Checkpoint(NamedTuple):
    """A book after all its messages before `until`."""

    progress: Progress
    levels: pa.Table = NO_BOOK

    @property
    def until(self) -> int:
        return self.progress.last_ns + 1


class _Steps(NamedTuple):
    """For each message, about the time since the one before."""

    since: Ints
    last_ids: Ints
    after_numbered: np.ndarray
    silences: Ints
    over_holes: np.ndarray


@dataclass
class Audit:
    calendar: Calendar
    hours: Hours
    holes: Spans  # the time that the source has not given
    vouched: Spans
    progress: Progress
    levels: pa.Table
    flags: list[tuple[Label, Flag]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._unknown_ns = self.progress.last_ns + 1  # since when, while the book is not known

    def add(self, rows: pa.Table, quotes: pa.Table | None = None, source: str = "") -> None:
        """The next whole instants, with the venue's quotes around them."""
        messages, rebuild, progress = Messages.of(rows), Rebuild(self.levels, rows), self.progress
        if (flawed := np.logical_or.reduceat(_are_flawed(rows), messages.starts)).any():
            previous_ids = np.where(flawed, _FLAWED, messages.previous_ids)
            messages = messages._replace(snapshots=messages.snapshots & ~flawed, previous_ids=previous_ids)
        steps = self._steps(messages)
        numbered, snapshots = messages.previous_ids >= 0, messages.snapshots
        in_chain = follows(steps.last_ids, messages.previous_ids, messages.ids)
        broken = ~snapshots & np.where(messages.previous_ids == NO_ID, steps.over_holes, ~in_chain)
        was_known = not progress.unknown
        known, first_ids = self._follow(messages, steps, broken, rebuild)
        in_chain |= snapshots & steps.after_numbered & (messages.ids <= steps.last_ids)
        for first, end in _runs(in_chain & np.append(was_known, known[:-1])):
            self._flag(Label.ID_RUN, int(steps.since[first]), int(messages.times[end - 1]) + 1)
        self._check_tops(messages, rebuild, known, first_ids, quotes if numbered.any() else None, source)
        progress.last_ns, progress.last_id = int(messages.times[-1]), int(messages.ids[-1])
        progress.numbered, progress.rows = bool(numbered[-1]), progress.rows + len(rows)
        self.levels = rebuild.book()

    def finish(self, *, at_the_end: bool) -> list[tuple[Label, Flag]]:
        """Up to the last message or, if no other follows it, for all time."""
        progress = self.progress
        if progress.unknown:
            end = FOREVER if at_the_end else progress.last_ns + 1
            self._flag(Label.NO_BOOK, self._unknown_ns, end, progress.unknown)
        elif at_the_end:
            self._flag(Label.NO_BOOK, self._known_until(progress.last_ns), FOREVER, Symptom.BOOK_STOPS)
        return self.flags

    def _flag(self, label: Label, start: int, end: int, symptom: Symptom = Symptom.NONE) -> None:
        if start < end:
            self.flags.append((label, Flag(Span(start, end), symptom=symptom)))

    def _follow(
        self, messages: Messages, steps: _Steps, broken: np.ndarray, rebuild: Rebuild
    ) -> tuple[np.ndarray, Ints]:
        """Gives whether the book is known after each message, and since which id."""
        progress, snapshots, start = self.progress, messages.snapshots, 0
        known, first_ids = np.zeros(len(broken), bool), np.zeros_like(messages.ids)
        for at in [*np.flatnonzero(snapshots | broken).tolist(), len(broken)]:
            known[start:at], first_ids[start:at] = not progress.unknown, progress.first_id
            progress.longest = int(
                steps.silences[start + snapshots[start] : at].max(initial=progress.longest)
            )
            if at < len(broken) and snapshots[at]:
                self._snapshot(messages, steps, at, rebuild)
            elif at < len(broken):
                self._break(messages, steps, at)
            start = at
        return known, first_ids

    def _steps(self, messages: Messages) -> _Steps:
        progress, times = self.progress, np.append(self.progress.last_ns, messages.times)
        starts, ends = np.array(self.holes, np.int64).reshape(-1, 2).T
        return _Steps(
            times[:-1],
            np.append(progress.last_id, messages.ids[:-1]),
            np.append(progress.numbered, messages.previous_ids[:-1] >= 0),
            np.diff(self._in_trading_time(times)),
            starts.searchsorted(times[1:]) > ends.searchsorted(times[:-1] + 1, "right"),
        )

    def _in_trading_time(self, times: Ints) -> Ints:
        opens, closes = np.append(0, self.hours.opens), np.append(0, self.hours.closes)
        at = opens.searchsorted(times := np.maximum(times, 0), "right") - 1
        return np.cumsum(closes - opens)[at] - np.maximum(closes[at] - times, 0)

    def _known_until(self, last_ns: int) -> int:
        """Where no message follows: for as long as silences are usual, or as its provider vouches."""
        usual, later = 2 * self.progress.longest, Span(last_ns + 1, FOREVER)
        day_end = self.calendar.whole_days(Span(last_ns, last_ns + 1)).end
        [left] = np.diff(self._in_trading_time(np.array([last_ns, day_end])))
        until = day_end if left <= max(usual, RECONNECTING) else last_ns + max(usual, _PAUSE)
        vouched, holes = clip(self.vouched, later), clip(self.holes, later)
        if vouched and vouched[0].start == later.start:
            until = vouched[0].end
        return min(until, holes[0].start) if holes else until

    def _break(self, messages: Messages, steps: _Steps, at: int) -> None:
        if self.progress.unknown:
            return
        since, previous = int(steps.since[at]), int(messages.previous_ids[at])
        until = self._known_until(since) if steps.over_holes[at] else since + 1
        self._unknown_ns = min(until, int(messages.times[at]))
        numbered = steps.after_numbered[at] and not steps.over_holes[at]
        usual = Symptom.LOST_MESSAGES if numbered or previous >= 0 else Symptom.BOOK_STOPS
        marked = {NOTHING: Symptom.NOT_FOLLOWING, _FLAWED: Symptom.BAD_LEVEL}
        self.progress.unknown = marked.get(previous, usual)

    def _snapshot(self, messages: Messages, steps: _Steps, at: int, rebuild: Rebuild) -> None:
        progress, time = self.progress, int(messages.times[at])
        if not self._goes_on(messages, steps, at):
            self._break(messages, steps, at)
        if progress.unknown:
            self._end_unknown(int(steps.since[at]), time)
            progress.first_id = int(messages.ids[at])
        elif steps.after_numbered[at]:
            self._compare(messages, at, int(steps.last_ids[at]), rebuild)
        progress.unknown, progress.snapshot_ns, progress.longest = Symptom.NONE, time, 0

    def _goes_on(self, messages: Messages, steps: _Steps, at: int) -> bool:
        """Whether nothing is lost before a snapshot. With no ids, one is a sign of a new connection."""
        own_id, last_id = messages.ids[at], steps.last_ids[at]
        if messages.previous_ids[at] == NOTHING:
            return False
        if steps.after_numbered[at] or own_id == last_id > 0:
            return own_id <= last_id
        since, usual = int(steps.since[at]), 2 * self.progress.longest
        # Vendors connect anew for each day's file, and a moment's messages show no habit.
        if since // DAY < messages.times[at] // DAY or since < self.progress.snapshot_ns + MINUTE:
            usual = max(usual, RECONNECTING)
        return not steps.over_holes[at] and steps.silences[at] <= usual

    def _end_unknown(self, since: int, time: int) -> None:
        """A day's file has its first snapshot a moment after midnight, and that moment is no gap."""
        start = min(self._unknown_ns, time - 1)
        day_start = self.calendar.whole_days(Span(time, time + 1)).start
        opens_day = since < day_start and start <= day_start and time - day_start <= RECONNECTING
        self._flag(Label.NO_BOOK, start, day_start if opens_day else time, self.progress.unknown)
        if opens_day:
            self._flag(Label.NO_BOOK, day_start, time, Symptom.CONNECTING)

    def _compare(self, messages: Messages, at: int, last_id: int, rebuild: Rebuild) -> None:
        """The book as its deltas left it, with the snapshot once that has come to the same id."""
        time = int(messages.times[at])
        of_its_instant = messages.ids[at : messages.times.searchsorted(time, "right")]
        if not len(same := np.flatnonzero(of_its_instant == last_id)):
            return
        ours = rebuild.book(int(messages.starts[at]))
        theirs = rebuild.book(int(messages.ends[at + same[0]]))
        if count := differing_levels(ours, theirs):
            span = Span(min(self.progress.snapshot_ns, time - 1), time)
            self.flags.append((Label.BOOK_MISMATCH, Flag(span, count, Symptom.UNLIKE_SNAPSHOT)))

    def _check_tops(
        self,
        messages: Messages,
        rebuild: Rebuild,
        known: np.ndarray,
        first_ids: Ints,
        quotes: pa.Table | None,
        source: str,
    ) -> None:
        """Every message is looked at only where there are quotes, or some second ends with a crossed book."""
        progress, times = self.progress, messages.times
        if quotes is None and progress.crossed_ns is None:
            lasts = np.diff(times // _CROSSED_FOR, append=FOREVER) > 0
            if not Tops.of(rebuild, messages.ends[lasts & known]).crossed.any():
                return
        tops = Tops.of(rebuild, messages.ends)
        spans, progress.crossed_ns = crossed_runs(times, tops.crossed & known, progress.crossed_ns)
        for start, end in spans:
            if end - start > _CROSSED_FOR:
                self._flag(Label.BOOK_MISMATCH, start, end, Symptom.CROSSED)
        if quotes is not None:
            for span in unlike_quotes(messages, tops, np.where(known, first_ids, FOREVER), quotes):
                self.flags.append((Label.BOOK_MISMATCH, Flag(span, 0, Symptom.UNLIKE_QUOTES, source)))


def _are_flawed(rows: pa.Table) -> np.ndarray:
    """A row has a side, a price and a size of zero or more, or else none of them."""
    sides, prices, sizes = (rows[name].is_valid().to_numpy() for name in ("side", "price", "size"))
    return (sides != prices) | (sides != sizes) | (exact("size", rows["size"]).units.filled(0) < 0)


def _runs(marks: np.ndarray) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)
