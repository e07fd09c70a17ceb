"""Each day's own verdict, with its counts and gaps, for the `completeness` check. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from marketdata_assets.freshness.decision import Bucket, Decision, Observation, Status, decide
from marketdata_assets.freshness.decision import Days as Dates
from marketdata_assets.freshness.feed_state import FeedState
from resources.calendars.calendar import Ints
from resources.calendars.grid import bar_grid
from resources.core.intervals import DayRange, Span, clip, union
from resources.core.times import DAY, FOREVER, day_from_number, day_number
from resources.coverage.findings import REPEATED
from resources.coverage.gaps import OF_HOURS, Gap, Reason, State, days_over, feed_span
from resources.coverage.proof import proofs_by_day
from resources.coverage.verdicts import (
    COMPLETENESS,
    PRUNED,
    UNFINISHED,
    Days,
    DayState,
    LedgerDays,
    Verdict,
    checksum,
    days_in,
)

QUALITY = "quality"
MOST_GAPS_SHOWN = 20
RECENT_DAYS = 366
_PRIME = 2**31 - 1
_NOT_EXPECTED = (Reason.NOT_LISTED, Reason.NOT_HELD, Reason.BEYOND_HISTORY)


@dataclass(frozen=True)
class DayReport:
    day: date
    decision: Decision
    expected: int  # bars; for ticks, symbols
    present: int
    gaps: tuple[Gap, ...]  # the first of them, those still owed before the others
    proofs: dict[str, int]
    error: str | None


def ledger_days(
    state: FeedState,
    partitions: DayRange,
    changes: Mapping[int, int],
    odd: Mapping[int, Mapping[str, int]],
    file_trouble: str | None,
) -> LedgerDays:
    """All that the reconciler needs to know of a feed. `odd` has each day's findings."""
    calendar, span = state.calendar, feed_span(state.feed, state.calendar)
    end = calendar.day_range(span).end if span.end < FOREVER else partitions.end
    days = partitions.within(DayRange(day_number(state.feed.start), end))
    days = days._replace(end=max(days))
    repeats = {day: Verdict.of(DayState.COMPLETE, REPEATED) for day in odd if REPEATED in odd[day]}
    verdicts = repeats | day_verdicts(state, days, file_trouble)
    red = Days(day for day, verdict in verdicts.items() if verdict.state is DayState.FAILING)
    failed = _days_with(state, days, Reason.FETCH_FAILED) & red
    if file_trouble or (state.problems and not state.symbols):
        held = union(*(covered.held for covered in state.coverage.values()))
        failed |= red - days_in(map(calendar.day_range, held))
    return LedgerDays(
        covered=days_in([days]),
        waiting=_days_with(state, days, Reason.NOT_FETCHED),
        failed=failed,
        pressing=red.union(range(days.end - RECENT_DAYS, days.end))
        - days_in(map(calendar.day_range, state.long_empty)),
        changes=changes,
        verdicts={
            COMPLETENESS: verdicts,
            QUALITY: {day: Verdict.of(DayState.FAILING, sorted(odd[day].items())) for day in odd},
        },
    )


def _days_with(state: FeedState, days: DayRange, reason: Reason) -> Days:
    return Days(_tally(state, days, [gap for gap in state.gaps if gap.reason is reason]))


def day_verdicts(state: FeedState, days: DayRange, file_trouble: str | None = None) -> dict[int, Verdict]:
    """Of the days that are not simply whole and over, by number."""
    over = days_over(state.feed, state.calendar, state.now)
    owed = _tally(state, days, state.owed)
    accepted = _tally(state, days, [gap for gap in state.gaps if gap.state is State.ACCEPTED])
    return {
        **{day: Verdict.of(DayState.COMPLETE, gaps) for day, gaps in accepted.items()},
        **dict.fromkeys(_days_with(state, days, Reason.PRUNED), PRUNED),
        **dict.fromkeys(range(max(over.end, days.start), days.end), UNFINISHED),
        **{
            day: Verdict.of(DayState.FAILING, decision.reason, owed.get(day), accepted.get(day), file_trouble)
            for day, (decision, _) in day_decisions(state, days).items()
        },
    }


def _tally(state: FeedState, days: DayRange, gaps: Sequence[Gap]) -> dict[int, int]:
    """For each day that has any of the gaps, a number that changes when they do, but not as time passes."""
    spans = np.array([gap.span for gap in gaps], np.int64).reshape(-1, 2)
    natures = (f"{gap.symbol} {gap.reason} {gap.state} {gap.attempts} {gap.note}" for gap in gaps)
    weights = np.array([checksum(nature) + 1 for nature in natures], np.int64)
    firsts, lasts = (state.calendar.day_numbers(spans - [0, 1]) - days.start).T
    length = days.end - days.start
    totals = np.zeros(length + 1, np.int64)
    np.add.at(totals, np.clip(firsts, 0, length), weights)
    np.add.at(totals, np.clip(lasts + 1, 0, length), -weights)
    totals = totals.cumsum()
    over = days_over(state.feed, state.calendar, state.now).end - days.start
    for at, times, until in ((firsts, spans[:, 0], length), (lasts, spans[:, 1], min(over, length))):
        inside = (at >= 0) & (at < until)
        np.add.at(totals, at[inside], times[inside] % _PRIME)
    marked = np.flatnonzero(totals[:length])
    return dict(zip((marked + days.start).tolist(), totals[marked].tolist(), strict=True))


def shows_on_closed_days(state: FeedState, gap: Gap) -> bool:
    """A record on a closed day can be in doubt, but closed time is no part of a silence around it."""
    if not gap.in_doubt:
        return False
    days = state.calendar.day_range(gap.span)
    return days.end - days.start == 1 or gap.reason not in OF_HOURS


def day_decisions(state: FeedState, days: DayRange) -> dict[int, tuple[Decision, str | None]]:
    """Of the days that are not fresh, by number, each with its error."""
    calendar, name = state.calendar, state.feed.name
    alike: dict[tuple[str, str, bool], list[Gap]] = {}
    for gap in state.owed:
        alike.setdefault((gap.reason, gap.state, shows_on_closed_days(state, gap)), []).append(gap)
    examples: dict[int, list[Gap]] = {}  # one gap of each reason and state is enough to decide a day
    for (*_, when_closed), gaps in alike.items():
        example = np.full(days.end - days.start, -1)
        for index, gap in enumerate(gaps):
            first, end = state.calendar.day_range(gap.span).within(days)
            example[first - days.start : max(first, end) - days.start] = index
        marked = np.flatnonzero(example >= 0) + days.start
        if not when_closed:
            marked = np.intersect1d(marked, calendar.session_days)
        for number in marked.tolist():
            examples.setdefault(number, []).append(gaps[example[number - days.start]])
    decided = {}
    for number, gaps in examples.items():
        day = day_from_number(number)
        error = next((f"{gap.symbol}: {gap.note}" for gap in gaps if gap.reason is Reason.FETCH_FAILED), None)
        missing = (day,) if clip(state.missing_days, DayRange(number, number + 1)) else ()
        buckets = tuple(Bucket(gap, Dates(day, day)) for gap in gaps)
        seen = Observation(name, missing_dates=missing, gap_buckets=buckets, error=error)
        decided[number] = decide(seen, Dates(day, day)), error
    if state.calendar_problem:
        due = state.calendar.day_range(state.window).within(days)
        for number in range(*due):
            if not calendar.known_from <= day_from_number(number) <= calendar.known_until:
                decided[number] = Decision(name, Status.ERROR, "error"), state.calendar_problem
    return decided


def day_reports(
    state: FeedState, first: date, last: date, quiet: Sequence[Gap], repeats: set[date]
) -> Iterator[DayReport]:
    days = DayRange.of(first, last)
    edges = state.calendar.day_starts(np.arange(days.start, days.end + 1))
    span = Span(int(edges[0]), int(edges[-1]))
    gaps = sorted((g for g in state.gaps if not g.span.within(span).empty), key=lambda gap: not gap.owed)
    expected, present = _counts(state, gaps, quiet, edges)
    shown = [gap for gap in gaps if gap.reason not in _NOT_EXPECTED]
    starts, ends = np.array([gap.span for gap in shown], np.int64).reshape(-1, 2).T
    proof_days, proofs = proofs_by_day(state.feed, state.calendar, state.coverage, span.within(state.window))
    proof_at = {number: at for at, number in enumerate(proof_days.tolist())}
    decided = day_decisions(state, days)
    for at, number in enumerate(range(*days)):
        day, bounds = day_from_number(number), Span(int(edges[at]), int(edges[at + 1]))
        fresh = decide(Observation(state.feed.name, duplicate_count=day in repeats), Dates(day, day))
        decision, error = decided.get(number, (fresh, None))
        touching = (
            shown[i] for i in np.flatnonzero((starts < bounds.end) & (ends > bounds.start))[:MOST_GAPS_SHOWN]
        )
        cut = tuple(g._replace(span=piece) for g in touching if (piece := g.part(bounds, state.hours)))
        proven = {
            p: int(n[proof_at[number]])
            for p, n in proofs.items()
            if number in proof_at and n[proof_at[number]]
        }
        yield DayReport(day, decision, int(expected[at]), int(present[at]), cut, proven, error)


def _counts(state: FeedState, gaps: Sequence[Gap], quiet: Sequence[Gap], edges: Ints) -> tuple[Ints, Ints]:
    """What is expected on each day between `edges`, and what is there."""
    everything = [Gap("", state.window, Reason.NOT_FETCHED, State.OPEN)]
    most = _amount(state, everything, edges) * max(len(state.symbols), 1)
    absent = [*(gap for gap in gaps if not gap.in_doubt), *quiet]
    present = np.maximum(most - _amount(state, absent, edges), 0)
    excused = _amount(state, [gap for gap in gaps if gap.reason in _NOT_EXPECTED], edges)
    return np.maximum(most - excused, present), present


def _amount(state: FeedState, gaps: Sequence[Gap], edges: Ints) -> Ints:
    """On each day between `edges`: the bars that the gaps take up, or for ticks the symbols with one."""
    by_symbol: dict[str, list[Span]] = {}
    for gap in gaps:
        if state.feed.on_grid:
            by_symbol.setdefault(gap.symbol, []).append(gap.span)
        elif trading := state.hours.trim(gap.span):
            by_symbol.setdefault(gap.symbol, []).append(state.calendar.whole_days(trading))
    starts, ends = (
        np.array([span for spans in by_symbol.values() for span in union(spans)], np.int64).reshape(-1, 2).T
    )
    grid = bar_grid(state.calendar, state.feed.step or DAY, state.anchor)
    points = grid.slots_before(edges)
    return np.diff(
        _reach(grid.slots_before(grid.slot_starts(starts)), points) - _reach(grid.slots_before(ends), points)
    )


def _reach(values: Ints, points: Ints) -> Ints:
    """For each point, how far it lies past each of the values below it, summed."""
    ordered = np.sort(values)
    below = np.searchsorted(ordered, points)
    return below * points - np.append(0, np.cumsum(ordered))[below]
