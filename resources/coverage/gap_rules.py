"""Every interval without data, and why: what the calendar expects less what the ledger covers."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Hours
from resources.core.intervals import (
    Span,
    Spans,
    clip,
    intersect,
    subtract,
    union,
)
from resources.core.times import FOREVER, day_number
from resources.coverage.entries import Unlisted
from resources.coverage.flags import Flag, Label, flagged
from resources.coverage.gaps import (
    FILLED_PREFIX,
    UNKNOWN_SYMBOL,
    Gap,
    Reason,
    State,
    as_configured,
    blanked_gaps,
    due_until,
    feed_symbols,
    id_gaps,
    in_hours,
    wait_after,
)
from resources.coverage.state import ALL_TIME, Acceptance, Attempt, Coverage
from resources.coverage.suspects import Suspect, suspects
from resources.settings.model import BackfillSettings, Feed


def find_gaps(
    feed: Feed,
    calendar: Calendar,
    coverage: Mapping[str, Coverage],
    window: Span,
    policy: BackfillSettings,
    reach: int = -FOREVER,
) -> list[Gap]:
    """By symbol and time, without `no_trades`. Time outside `calendar.known` is the caller's to report.

    What a stream has passed is due at once, so up to `reach` its breaks count though they lie past `window`.
    """
    hours = calendar.expected_hours(feed)
    states = {
        s: as_configured(feed, coverage.get(s, Coverage()))
        for s in feed_symbols(feed, coverage) or [UNKNOWN_SYMBOL]
    }
    gaps: list[Gap] = []
    due = {
        anchor: Span(window.start, due_until(feed, calendar, window.end, anchor)).within(window)
        for anchor in {state.anchor for state in states.values()}
    }
    for symbol, state in states.items():
        rule = _SymbolRule(feed, calendar, hours, policy, symbol, state)
        own = Span(window.start, max(due[state.anchor].end, min(reach, state.passed_until)))
        gaps.extend(sorted(rule.gaps(own.within(calendar.known)), key=lambda gap: gap.span))
    return gaps


def listed_time(feed: Feed, calendar: Calendar, state: Coverage) -> Spans:
    """All time but that which the vendor, the listings file, a person or `listed` rules out."""
    rule = _SymbolRule(feed, calendar, calendar.expected_hours(feed), BackfillSettings(), "", state)
    return subtract([ALL_TIME], rule.unlisted_time())


class _Accepted(NamedTuple):
    """Sorted and disjoint, each with its note."""

    spans: Spans
    notes: tuple[str, ...]

    @classmethod
    def of(cls, accepted: Iterable[Acceptance], reason: str) -> "_Accepted":
        pieces: list[tuple[Span, str]] = []
        for span, note, _ in sorted(
            (each for each in accepted if each.reason == reason), key=lambda each: each.span.start
        ):
            if not (left := Span(max(span.start, pieces[-1][0].end), span.end) if pieces else span).empty:
                pieces.append((left, note))
        return cls(tuple(span for span, _ in pieces), tuple(note for _, note in pieces))

    def within(self, span: Span) -> Iterator[tuple[Span, str]]:
        first = bisect_right(self.spans, span.start, key=lambda each: each.end)
        return ((piece, self.notes[first + at]) for at, piece in enumerate(clip(self.spans, span)))


@dataclass(frozen=True)
class _SymbolRule:
    feed: Feed
    calendar: Calendar
    hours: Hours
    policy: BackfillSettings
    symbol: str
    state: Coverage

    def gaps(self, window: Span) -> Iterator[Gap]:
        spared = flagged(self.state.flags, Label.SPARED)
        lacking = list(self._unless_spared(self._lacking(window), spared))
        yield from lacking
        if not self.state.flags:
            return
        yield from blanked_gaps(self.symbol, self.state, window)
        unlisted = union(
            self.state.not_listed,
            spared,
            (each.span for each in self._unlisted),
            (gap.span for gap in lacking if gap.reason is Reason.NOT_LISTED),
        )
        empty = union(
            (gap.span for gap in lacking if gap.reason is not Reason.FILLED), self.state.excluded_spans
        )
        by_reason: dict[str, list[Suspect]] = defaultdict(list)
        for suspect in suspects(self.feed, self.state, self.hours, unlisted):
            by_reason[suspect.reason].append(suspect)
        for reason, found in by_reason.items():
            accepted = _Accepted.of(self.state.accepted, reason)
            for _, span, flag in found:
                for piece in subtract([span.within(window)], empty):
                    # What lies between two holes may be only closed time.
                    if piece == span or self.hours.trim(piece):
                        yield from self._judged(piece, Reason(reason), flag, accepted)

    def _unless_spared(self, gaps: Iterable[Gap], spared: Spans) -> Iterator[Gap]:
        """A far month may go untraded, so what a source lacks of a contract counts only while it is held."""
        for gap in gaps:
            if not spared or gap.reason not in (Reason.NOT_DELIVERED, Reason.PROVIDER_DELAY):
                yield gap
                continue
            excused = Gap(self.symbol, gap.span, Reason.NOT_HELD, State.SETTLED)
            for spans, each in ((clip(spared, gap.span), excused), (subtract([gap.span], spared), gap)):
                yield from (each._replace(span=span) for span in in_hours(spans, self.hours))

    def unlisted_time(self) -> Spans:
        state, (first, last) = self.state, self._extent
        spans = [*state.not_listed]
        for each in self._unlisted:
            spans.extend(subtract([each.span], state.held if each.unless_held else ()))
        if first is not None and self._listed_by(first):
            spans.append(Span(-FOREVER, self.calendar.whole_days(Span(first, first + 1)).start))
        # A vendor speaks only of the time that it was asked about.
        if state.not_listed and (first is None or state.not_listed[0].end <= first):
            spans.append(Span(-FOREVER, state.not_listed[0].end))
        if state.not_listed and (last is None or state.not_listed[-1].start > last):
            spans.append(Span(state.not_listed[-1].start, FOREVER))
        return union(spans)

    def _judged(self, span: Span, reason: Reason, flag: Flag, accepted: "_Accepted") -> Iterator[Gap]:
        for piece, note in accepted.within(span):
            yield Gap(self.symbol, piece, Reason.ACCEPTED, State.ACCEPTED, note=note, in_doubt=True)
        for piece in subtract([span], accepted.spans):
            if piece == span or self.hours.trim(piece):
                yield Gap(
                    self.symbol,
                    piece,
                    reason,
                    State.SUSPECT,
                    note=flag.note,
                    in_doubt=True,
                    symptom=flag.symptom,
                )

    def _lacking(self, window: Span) -> Iterator[Gap]:
        state = self.state
        holes = union(self._holes(window), clip(state.excluded_spans, window), clip(state.filled, window))
        if not (holes or state.changed):
            return
        for spans, gap in self._explanations():
            yield from (gap._replace(span=span) for span in in_hours(intersect(holes, spans), self.hours))
            holes = subtract(holes, spans)
        accepted = _Accepted.of((*state.excluded, *state.accepted), "")
        for hole in holes:
            for piece, note in accepted.within(hole):
                if span := self.hours.trim(piece):
                    yield Gap(self.symbol, span, Reason.ACCEPTED, State.ACCEPTED, note=note)
        holes = subtract(holes, accepted.spans)
        for flag in state.flags.get(Label.FILLED, ()):
            for span in in_hours(clip(holes, flag.span), self.hours):
                yield Gap(self.symbol, span, Reason.FILLED, State.SETTLED, note=FILLED_PREFIX + flag.source)
        yield from self._unrecorded_or_owed(subtract(holes, state.filled), window)

    def _unrecorded_or_owed(self, holes: Spans, window: Span) -> Iterator[Gap]:
        state = self.state
        began = state.recorded_from if self.feed.only_recorded else -FOREVER
        for flag in (each for each in state.breaks if each.span.end > began):
            for span in in_hours(clip(holes, flag.span), self.hours):
                yield Gap(self.symbol, span, Reason.NOT_RECORDED, State.EXHAUSTED, note=flag.note)
            holes = subtract(holes, (flag.span,))
        yield from self._owed(holes, window)

    def _explanations(self) -> Iterator[tuple[Spans, Gap]]:
        """The time in which nothing is owed, from the best reason down, each with the gap that it makes."""
        settled = Gap(self.symbol, ALL_TIME, Reason.NOT_LISTED, State.SETTLED)
        yield self.state.pruned, settled._replace(reason=Reason.PRUNED)
        yield self.state.not_listed, settled
        yield self.state.beyond_history, settled._replace(reason=Reason.BEYOND_HISTORY)
        for unlisted in self._unlisted:
            yield (unlisted.span,), settled._replace(note=unlisted.note)

    def _owed(self, holes: Spans, window: Span) -> Iterator[Gap]:
        state = self.state
        attempts = self._attempts()
        # Stored days whose source changed are owed again, which shows once reloading them has failed.
        failed = union(attempt.span for attempt in attempts if attempt.error)
        stuck = subtract(intersect(intersect(clip(state.changed, window), failed), state.held), state.pruned)
        ends = sorted(end for end in self._extent if end is not None)
        for hole in _split(union(holes, stuck), ends):  # a record outside the hours may lie within one
            for attempt in _cut(attempts, hole):
                if span := self.hours.trim(attempt.span):
                    explain = self._unrecorded if self.feed.only_recorded else self._explain
                    yield self._with_holiday_note(explain(span, attempt))

    def _unrecorded(self, span: Span, attempt: Attempt) -> Gap:
        """Nothing can be asked for. The time before a recording began is not owed, though plans lack it."""
        gap = Gap(self.symbol, span, Reason.NOT_RECORDED, State.EXHAUSTED, note=attempt.error)
        if not self.state.records:
            return gap._replace(state=State.OPEN, note="No record of it has come yet.")
        # Other trades may share the instant of the first.
        return gap._replace(state=State.SETTLED) if span.end <= self.state.recorded_from + 1 else gap

    def _with_holiday_note(self, gap: Gap) -> Gap:
        """A holiday or a short day that the calendar cannot know of leaves a gap up to the close."""
        calendar, answered = self.calendar, gap.reason in (Reason.NOT_DELIVERED, Reason.PROVIDER_DELAY)
        if not answered or calendar.holidays_until >= calendar.known_until:
            return gap
        days = np.arange(*calendar.day_range(gap.span))
        days = days[
            (days > day_number(calendar.holidays_until)) & (calendar.day_closes(days) <= gap.span.end)
        ]
        if not len(days):
            return gap
        note = (
            f"It may be a holiday, as {calendar.name} knows none after {calendar.holidays_until}. If so, "
            f"upgrade exchange_calendars, or add the day to `holidays` under [calendars.{calendar.name}]."
        )
        return gap._replace(note=f"{gap.note} {note}".lstrip())

    def _holes(self, window: Span) -> Spans:
        state = self.state
        empty = subtract([window], union(state.held, subtract(state.id_proven, state.pruned)))
        return union(empty, clip(id_gaps(state, self.hours), window), clip(state.unrecorded, window))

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
            return gap._replace(
                reason=Reason.FETCH_FAILED,
                note=attempt.error,
                retry_at=retry_at,
                lasting=attempt.lasting,
            )
        first, last = self._extent
        tail = last is not None and span.start >= max(last, self._held_until)
        if first is not None and span.end <= first and self._listed_by(first):
            return Gap(self.symbol, span, Reason.NOT_LISTED, State.SETTLED)
        if tail and not self._ends_after(span):
            waited = attempt.at + wait_after(attempt.tries, self.policy)
            retry_at = self._day_over(attempt) if attempt.final else waited
            return gap._replace(reason=Reason.PROVIDER_DELAY, retry_at=retry_at, lasting=attempt.final)
        if attempt.final or attempt.answers >= self.policy.max_attempts:
            note = " ".join(why for each in self._refusals for _, why in islice(each.within(span), 1))
            return gap._replace(reason=Reason.NOT_DELIVERED, state=State.EXHAUSTED, retry_at=None, note=note)
        retry_at = attempt.at + wait_after(attempt.answers, self.policy)
        return gap._replace(reason=Reason.NOT_DELIVERED, retry_at=retry_at)

    @cached_property
    def _refusals(self) -> list[_Accepted]:
        """For each feed in `fill_from`, the time that it did not fill, and why."""
        refused = [Acceptance(f.span, f.note, f.source) for f in self.state.flags.get(Label.UNFILLED, ())]
        return [_Accepted.of(refused, self.feed.fill_key(source)) for source in self.feed.fill_from]

    def _ends_after(self, span: Span) -> bool:
        ends = (*self.state.not_listed[-1:], *(each.span for each in self._unlisted))
        return any(end > span.end for _, end in ends)

    def _day_over(self, attempt: Attempt) -> int | None:
        """Ticks that were read before their day was over are read once more, to count for all of it."""
        if not self.state.records or not self.feed.needs_proof:
            return None
        day = self.calendar.day_numbers(np.array([self.state.records.end - 1]))
        over = int(self.calendar.day_closes(day)[0]) + self.feed.delay + self.feed.step
        return over if attempt.at < over else None

    def _listed_by(self, first: int) -> bool:
        """Whether the first record may be taken for the listing. Less than a session before it is a loss."""
        dated = any(each.span.start == -FOREVER and not each.inferred for each in self._unlisted)
        if self.feed.listed != "data" or self.state.listing_known or dated:
            return False
        days = [day_number(self.feed.start), day_number(self.calendar.day_of(first))]
        since, until = self.calendar.session_days.searchsorted(days)
        return since < until

    @cached_property
    def _unlisted(self) -> list[Unlisted]:
        """What a person or the listings file says, less the inferences that a record refutes."""
        if other := self.state.moved_to:
            return [Unlisted(ALL_TIME, f"its records are now those of {other}")]
        if not (said := [*self.state.delisted, *self.state.unlisted]):
            return []
        first, last = self._extent
        life = Span(0, 0) if first is None or last is None else Span(first, last + 1)
        return [each for each in said if not each.inferred or each.span.within(life).empty]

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
        if start < piece.start:
            yield Attempt(Span(start, piece.start))
        yield attempts[index] if piece == attempts[index].span else attempts[index]._replace(span=piece)
        if piece.end == hole.end:
            return
        start = piece.end
    yield Attempt(Span(start, hole.end))
