"""What a gap is, and the time and symbols that a feed is expected to have. `gap_rules` finds the gaps."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple, TypeVar

import numpy as np

from resources.calendars.calendar import Calendar, Hours
from resources.calendars.grid import Anchor, bar_grid
from resources.core.intervals import (
    DayRange,
    Span,
    Spans,
    clip,
    subtract,
    union,
)
from resources.core.times import DAY, FOREVER, MINUTE
from resources.core.wording import listing
from resources.coverage.flags import Label, Review
from resources.coverage.state import ALL_TIME, Coverage
from resources.coverage.symptoms import Symptom
from resources.settings.model import BackfillSettings, Feed

# Stands for the symbols of a feed that names none, until its files have been read.
UNKNOWN_SYMBOL = "*"
# Before the other feed's name in a filled gap's note. Plans store that and hash it, so it is a format.
FILLED_PREFIX = "from "
_LONG_EMPTY = 92 * DAY
F = TypeVar("F", bound=Feed)


class Reason(StrEnum):
    NOT_FETCHED = "not_fetched"
    NOT_DELIVERED = "not_delivered"
    NOT_RECORDED = "not_recorded"
    PROVIDER_DELAY = "provider_delay"
    FETCH_FAILED = "fetch_failed"
    NO_TRADES = "no_trades"
    NOT_LISTED = "not_listed"
    NOT_HELD = "not_held"
    BEYOND_HISTORY = "beyond_history"
    PRUNED = "pruned"
    FILLED = "filled"
    ACCEPTED = "accepted"
    SILENCE = "silence"
    LOST_TRADES = "lost_trades"
    PRICE_JUMP = "price_jump"
    BAD_PRICE = "bad_price"
    DISPUTED = "disputed"
    REBASED = "rebased"
    ACTION_MISMATCH = "action_mismatch"
    BOOK_MISMATCH = "book_mismatch"


OF_HOURS = (Reason.SILENCE, Reason.LOST_TRADES, Reason.REBASED)


class State(StrEnum):
    OPEN = "open"
    EXHAUSTED = "exhausted"
    SUSPECT = "suspect"
    SETTLED = "settled"
    ACCEPTED = "accepted"


class Gap(NamedTuple):
    symbol: str
    span: Span
    reason: Reason
    state: State
    attempts: int = 0
    note: str = ""  # the failure's cause, the evidence of a suspect, or the reason that a person accepted it
    retry_at: int | None = None  # when a sensor may ask again; None: not unless the source changes
    lasting: bool = False  # asking again at once cannot help
    in_doubt: bool = False  # it has its records: it is suspect, or was until it was accepted
    symptom: Symptom = Symptom.NONE

    @property
    def owed(self) -> bool:
        return self.state in (State.OPEN, State.EXHAUSTED, State.SUSPECT)

    def part(self, span: Span, hours: Hours) -> Span | None:
        """What of it lies in `span`. Closed time lacks nothing, but a record in it can be in doubt."""
        inside = self.span.within(span)
        if self.in_doubt and not inside.empty and (self.reason not in OF_HOURS or inside == self.span):
            return inside
        return hours.trim(inside)


def feed_span(feed: Feed, calendar: Calendar) -> Span:
    end = calendar.span_of(feed.last_day).end if feed.last_day else FOREVER
    return Span(calendar.span_of(feed.start).start, feed.data_end_ns or end)


def with_data_end(feed: F, calendar: Calendar, coverage: Mapping[str, Coverage], now: int) -> F:
    """For `end = "data"`: the last day up to now that is stored, or that a file holds and is yet to load."""
    if not feed.ends_with_data:
        return feed
    ends = [calendar.span_of(feed.start).end]
    for state in coverage.values():
        # Most days have no action, so a file of them reaches as far as it says, not as far as its last.
        unloaded = (ALL_TIME,) if feed.kind.spec.files.covers_quiet_days else state.changed
        waiting = clip(unloaded, state.source_days or Span(0, 0))
        ends += [
            span.end for span in clip(union(waiting, filter(None, [state.records])), Span(-FOREVER, now))
        ]
    day = calendar.day_of(max(ends) - 1)
    # A settlement or a measurement at midnight closes the day before, and does not begin another.
    at_midnight = feed.kind.spec.cadence and max(ends) - calendar.span_of(day).start < MINUTE
    return feed.model_copy(update={"data_end": day, "data_end_ns": max(ends) if at_midnight else None})


def unreached(
    actions: Feed, calendar: Calendar, prices: str, needed: Span, strangers: list[str]
) -> Iterator[Gap]:
    """The days and symbols of a feed of prices that its actions do not reach, so that a plan is refused."""
    own = feed_span(actions, calendar)
    gap = Gap(UNKNOWN_SYMBOL, needed, Reason.NOT_DELIVERED, State.EXHAUSTED, symptom=Symptom.OUT_OF_REACH)
    if strangers and (span := calendar.hours.trim(needed.within(own))):
        note = f"{prices} has {listing(strangers, 5)}. Add them to the symbols of {actions.name}."
        yield gap._replace(span=span, note=note)
    for span in in_hours(subtract([needed], (own,)), calendar.hours):
        if span.start < own.start:
            way_out = f"Move the start of {actions.name} back, or that of {prices} on."
        elif actions.ends_with_data:
            way_out = (
                "A list speaks only up to its last change. Update it, or touch it if it has nothing new."
            )
        else:
            way_out = f"Move the end of {actions.name} on, or that of {prices} back."
        note = f"{prices} has prices then. {way_out}"
        yield gap._replace(span=span, note=note)


def due_until(feed: Feed, calendar: Calendar, moment: int, anchor: Anchor) -> int:
    """The end of the records that are finished at `moment`."""
    return bar_grid(calendar, feed.step, anchor).closed_by(moment) if feed.on_grid else moment


def expected_window(feed: Feed, calendar: Calendar, now: int) -> Span:
    """Up to now less `delay` and `refresh`, so that a healthy feed stays whole between refreshes."""
    return feed_span(feed, calendar).within(Span(-FOREVER, now - feed.delay - feed.refresh))


def askable(feed: Feed, state: Coverage, now: int) -> Span:
    """What a stream is about to bring is left to it, since only it has the arrival times."""
    if feed.only_recorded:
        return Span(0, 0)
    return Span(-FOREVER, state.passed_until) if state.is_streaming(now, feed.step) else ALL_TIME


def days_over(feed: Feed, calendar: Calendar, now: int) -> DayRange:
    """The feed's days of which all is expected by now."""
    window = expected_window(feed, calendar, now)
    return DayRange(*calendar.day_numbers(np.array([window.start, max(window)])).tolist())


def feed_symbols(feed: Feed, stored: Iterable[str]) -> tuple[str, ...]:
    if feed.patterns:
        return (*feed.named, *feed.matching(stored))
    return feed.symbols or tuple(sorted(stored))


def long_empty_spans(feed: Feed, calendar: Calendar, coverage: Mapping[str, Coverage], now: int) -> Spans:
    """The months on end for which none of a feed's files has a day, as before one stray line."""
    used = union(
        *(spans for state in coverage.values() for spans in (state.held, state.changed, state.pruned))
    )
    span = feed_span(with_data_end(feed, calendar, coverage, now), calendar)
    span = span.within(Span(-FOREVER, calendar.whole_days(Span(now, now + 1)).end))
    empty = (each for each in subtract([span], used) if each.end - each.start > _LONG_EMPTY)
    whole = (
        DayRange(calendar.day_range(Span(start - 1, start)).end, calendar.day_range(Span(end, end + 1)).start)
        for start, end in empty
    )
    return tuple(calendar.span_of(days.first, days.last) for days in whole) if used else ()


def as_configured(feed: Feed, state: Coverage) -> Coverage:
    if feed.dense_ids is not False:
        return state
    return replace(
        state.after(Review(label, (ALL_TIME,)) for label in (Label.ID_RUN, Label.ID_JUMP)), id_runs=()
    )


def id_gaps(state: Coverage, hours: Hours) -> Spans:
    """The jumps in the ids, and withdrawn records. A jump across a day with no data is that day's gap."""
    return tuple(span for span in state.holed if not in_hours(subtract([span], state.held), hours))


def quiet_gaps(symbol: str, state: Coverage, present: Spans, hours: Hours, window: Span) -> list[Gap]:
    """The time that is whole though it has no records, given the time that has them."""
    quiet = subtract(clip(state.held, window), present)
    return [Gap(symbol, span, Reason.NO_TRADES, State.SETTLED) for span in in_hours(quiet, hours)]


def blanked_gaps(symbol: str, state: Coverage, window: Span) -> Iterator[Gap]:
    for flag in state.flags.get(Label.BLANKED, ()):
        if not (span := flag.span.within(window)).empty:
            note = f"{flag.source} is blank: {flag.details[0]}"
            yield Gap(symbol, span, Reason.ACCEPTED, State.ACCEPTED, note=note, in_doubt=True)


def join_gaps(gaps: Iterable[Gap], hours: Hours) -> list[Gap]:
    """Gaps of one reason that touch, or have only closed time between them, are one."""
    joined: list[Gap] = []
    # Suspect gaps may overlap others, so each reason is joined apart.
    for gap in sorted(
        gaps, key=lambda gap: (gap.symbol, gap.in_doubt, gap.in_doubt and gap.reason, gap.span)
    ):
        last = joined[-1] if joined else None
        if (
            last
            and (last.symbol, last.reason, last.state, last.in_doubt)
            == (gap.symbol, gap.reason, gap.state, gap.in_doubt)
            and (last.note == gap.note or gap.reason not in (Reason.ACCEPTED, Reason.FILLED))
            and (last.symptom is Symptom.ONE_SIDE) == (gap.symptom is Symptom.ONE_SIDE)
            and hours.trim(Span(last.span.end, gap.span.start)) is None
        ):
            span = Span(last.span.start, max(last.span.end, gap.span.end))
            joined[-1] = last._replace(span=span, attempts=max(last.attempts, gap.attempts))
        else:
            joined.append(gap)
    return sorted(joined, key=lambda gap: (gap.symbol, gap.span))


def wait_after(tries: int, policy: BackfillSettings, *, lasting: bool = False) -> int:
    """Four times longer after each try, up to a day."""
    first = max(policy.first_wait, 15 * MINUTE) if lasting else policy.first_wait
    return min(first * 4 ** min(max(tries, 1) - 1, 10), DAY)


def in_hours(spans: Iterable[Span], hours: Hours) -> Spans:
    return tuple(filter(None, map(hours.trim, spans)))
