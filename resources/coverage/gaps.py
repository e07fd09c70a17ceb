"""Every interval without data, and why: what the calendar expects less what the ledger covers."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import pairwise

import numpy as np

from resources.calendars.calendar import Calendar, Hours
from resources.calendars.grid import Anchor, bar_grid
from resources.core.intervals import (
    Span,
    Spans,
    clip,
    intersect,
    subtract,
    union,
)
from resources.core.times import DAY, FOREVER, MINUTE
from resources.coverage.state import Attempt, Coverage
from resources.settings.model import BackfillSettings, Feed

# Stands for the symbols of a feed that names none, until its files have been read.
UNKNOWN_SYMBOL = "*"


class Reason(StrEnum):
    NOT_FETCHED = "not_fetched"
    NOT_DELIVERED = "not_delivered"
    PROVIDER_DELAY = "provider_delay"
    FETCH_FAILED = "fetch_failed"
    NO_TRADES = "no_trades"
    NOT_LISTED = "not_listed"
    BEYOND_HISTORY = "beyond_history"
    PRUNED = "pruned"
    ACCEPTED = "accepted"


class State(StrEnum):
    OPEN = "open"
    EXHAUSTED = "exhausted"
    SETTLED = "settled"
    ACCEPTED = "accepted"


@dataclass(frozen=True)
class Gap:
    symbol: str
    span: Span
    reason: Reason
    state: State
    attempts: int = 0
    note: str = ""  # the failure's cause, or the reason that a person accepted it
    retry_at: int | None = None  # when a sensor may ask again; None: not unless the source changes
    lasting: bool = False  # asking again at once cannot help

    @property
    def owed(self) -> bool:
        return self.state in (State.OPEN, State.EXHAUSTED)


def feed_span(feed: Feed, calendar: Calendar) -> Span:
    end = calendar.span_of(feed.end).end if feed.end else FOREVER
    return Span(calendar.span_of(feed.start).start, end)


def due_until(feed: Feed, calendar: Calendar, moment: int, anchor: Anchor) -> int:
    """The end of the records that are finished at `moment`."""
    return bar_grid(calendar, feed.step, anchor).closed_by(moment) if feed.on_grid else moment


def expected_window(feed: Feed, calendar: Calendar, now: int) -> Span:
    """Up to now less `delay` and `refresh`, so that a healthy feed stays whole between refreshes."""
    return feed_span(feed, calendar).within(Span(-FOREVER, now - feed.delay - feed.refresh))


def feed_symbols(feed: Feed, coverage: Mapping[str, Coverage]) -> tuple[str, ...]:
    return feed.symbols or tuple(sorted(coverage))


def find_gaps(
    feed: Feed, calendar: Calendar, coverage: Mapping[str, Coverage], window: Span, policy: BackfillSettings
) -> list[Gap]:
    """By symbol and time, without `no_trades`. Time outside `calendar.known` is the caller's to report."""
    hours = calendar.expected_hours(feed)
    states = {s: coverage.get(s, Coverage()) for s in feed_symbols(feed, coverage) or [UNKNOWN_SYMBOL]}
    newest = max((state.records.end for state in coverage.values() if state.records), default=-FOREVER)
    gaps: list[Gap] = []
    for symbol, state in states.items():
        due = Span(window.start, due_until(feed, calendar, window.end, state.anchor))
        rule = _SymbolRule(feed, calendar, hours, policy, symbol, state, newest)
        gaps.extend(sorted(rule.gaps(due.within(window).within(calendar.known)), key=lambda gap: gap.span))
    return gaps


def lost_trades(state: Coverage, hours: Hours) -> Spans:
    """The jumps in the ids. One across a day with no data is put down to that day, until it is filled."""
    return tuple(span for span in state.id_breaks if not _trimmed(subtract([span], state.held), hours))


def quiet_gaps(symbol: str, state: Coverage, present: Spans, hours: Hours, window: Span) -> list[Gap]:
    """The time that is whole though it has no records, given the time that has them."""
    quiet = subtract(clip(state.held, window), present)
    return [Gap(symbol, span, Reason.NO_TRADES, State.SETTLED) for span in _trimmed(quiet, hours)]


def join_gaps(gaps: Iterable[Gap], hours: Hours) -> list[Gap]:
    """Gaps of one reason that touch, or have only closed time between them, are one."""
    joined: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: (gap.symbol, gap.span)):
        last = joined[-1] if joined else None
        if (
            last
            and (last.symbol, last.reason, last.state) == (gap.symbol, gap.reason, gap.state)
            and (last.note == gap.note or gap.state is not State.ACCEPTED)
            and hours.trim(Span(last.span.end, gap.span.start)) is None
        ):
            span = Span(last.span.start, gap.span.end)
            joined[-1] = replace(last, span=span, attempts=max(last.attempts, gap.attempts))
        else:
            joined.append(gap)
    return joined


def wait_after(tries: int, policy: BackfillSettings, *, lasting: bool = False) -> int:
    """Four times longer after each try, up to a day."""
    first = max(policy.first_wait, 15 * MINUTE * lasting)
    return min(first * 4 ** min(max(tries, 1) - 1, 10), DAY)


def _trimmed(spans: Iterable[Span], hours: Hours) -> Spans:
    return tuple(filter(None, map(hours.trim, spans)))


@dataclass(frozen=True)
class _SymbolRule:
    feed: Feed
    calendar: Calendar
    hours: Hours
    policy: BackfillSettings
    symbol: str
    state: Coverage
    newest: int  # just past the latest record of any symbol that the feed has stored

    def gaps(self, window: Span) -> Iterator[Gap]:
        state = self.state
        holes = self._holes(window)
        for reason, spans in (
            (Reason.PRUNED, state.pruned),
            (Reason.NOT_LISTED, state.not_listed),
            (Reason.BEYOND_HISTORY, state.beyond_history),
        ):
            for span in _trimmed(intersect(holes, spans), self.hours):
                yield Gap(self.symbol, span, reason, State.SETTLED)
            holes = subtract(holes, spans)
        for accepted, note in state.accepted:
            for span in _trimmed(clip(holes, accepted), self.hours):
                yield Gap(self.symbol, span, Reason.ACCEPTED, State.ACCEPTED, note=note)
            holes = subtract(holes, (accepted,))
        attempts = self._attempts()
        # Stored days whose source changed are owed again, which shows once reloading them has failed.
        failed = union(attempt.span for attempt in attempts if attempt.error)
        stuck = subtract(intersect(intersect(clip(state.changed, window), failed), state.held), state.pruned)
        ends = sorted(end for end in self._extent if end is not None)
        for hole in _split(union(holes, stuck), ends):  # a record outside the hours may lie within one
            for attempt in _cut(attempts, hole):
                if span := self.hours.trim(attempt.span):
                    yield self._explain(span, attempt)

    def _holes(self, window: Span) -> Spans:
        state = self.state
        empty = subtract([window], union(state.held, subtract(state.id_proven, state.pruned)))
        return union(empty, clip(lost_trades(state, self.hours), window))

    def _attempts(self) -> tuple[Attempt, ...]:
        """What came of asking up to the present holds too for the time that has passed since."""
        attempts = self.state.attempts
        if attempts and attempts[-1].to_present and attempts[-1].span.end > self._held_until:
            return (*attempts[:-1], attempts[-1]._replace(span=Span(attempts[-1].span.start, FOREVER)))
        return attempts

    @property
    def _held_until(self) -> int:
        return self.state.held[-1].end if self.state.held else -FOREVER

    def _explain(self, span: Span, attempt: Attempt) -> Gap:
        gap = Gap(self.symbol, span, Reason.NOT_FETCHED, State.OPEN, attempt.tries, retry_at=0)
        if not attempt.tries:
            return gap
        if attempt.error:
            retry_at = attempt.at + wait_after(attempt.failures, self.policy, lasting=attempt.lasting)
            return replace(
                gap,
                reason=Reason.FETCH_FAILED,
                note=attempt.error,
                retry_at=retry_at,
                lasting=attempt.lasting,
            )
        first, last = self._extent
        tail = last is not None and span.start >= max(last, self._held_until)
        if self.feed.listed == "data":
            before = first is not None and span.end <= first
            if before or (tail and self.newest > self._tail_start()):
                return Gap(self.symbol, span, Reason.NOT_LISTED, State.SETTLED)
        if tail and not clip(self.state.not_listed, Span(span.end, FOREVER)):
            waited = attempt.at + wait_after(attempt.tries, self.policy)
            retry_at = self._day_over(attempt) if attempt.final else waited
            return replace(gap, reason=Reason.PROVIDER_DELAY, retry_at=retry_at, lasting=attempt.final)
        if attempt.final or attempt.answers >= self.policy.max_attempts:
            return replace(gap, reason=Reason.NOT_DELIVERED, state=State.EXHAUSTED, retry_at=None)
        retry_at = attempt.at + wait_after(attempt.answers, self.policy)
        return replace(gap, reason=Reason.NOT_DELIVERED, retry_at=retry_at)

    def _day_over(self, attempt: Attempt) -> int | None:
        """Ticks that were read before their day was over are read once more, to count for all of it."""
        if not self.state.records or not self.feed.needs_proof:
            return None
        day = self.calendar.day_numbers(np.array([self.state.records.end - 1]))
        over = int(self.calendar.day_closes(day)[0]) + self.feed.delay + self.feed.step
        return over if attempt.at < over else None

    def _tail_start(self) -> int:
        return max(self._held_until, feed_span(self.feed, self.calendar).start)

    @cached_property
    def _extent(self) -> tuple[int | None, int | None]:
        """The symbol's first and last record, counting days that its source has and that are not loaded."""
        records, source = self.state.records, self.state.source_days
        known = [records.start, records.end - 1] if records else []
        if source:
            loaded = self.calendar.whole_days(records) if records else Span(0, 0)
            known.extend(
                time for time in (source.start, source.end - 1) if not loaded.start <= time < loaded.end
            )
        return (min(known), max(known)) if known else (None, None)


def _split(spans: Spans, points: list[int]) -> Iterator[Span]:
    for start, end in spans:
        yield from (Span(*pair) for pair in pairwise([start, *(p for p in points if start < p < end), end]))


def _cut(attempts: tuple[Attempt, ...], hole: Span) -> Iterator[Attempt]:
    """The hole in pieces, each with its own history; one never asked for has a blank one."""
    start = hole.start
    for index in range(bisect_right(attempts, start, key=lambda attempt: attempt.span.end), len(attempts)):
        piece = attempts[index].span.within(hole)
        if piece.empty:
            break
        yield Attempt(Span(start, piece.start))
        yield attempts[index]._replace(span=piece)
        start = piece.end
    yield Attempt(Span(start, hole.end))
