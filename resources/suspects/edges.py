"""A source speaks only for the time that it spans: from its first tick to its last.

The silence at either end of a symbol's ticks, or beside a missing day, is covered only if it is usual.
"""

from collections.abc import Callable, Iterator, Sequence
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Hours, Ints
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.times import MINUTE, SECOND, format_duration
from resources.coverage.flags import Flag, Label
from resources.coverage.state import ALL_TIME, Coverage
from resources.coverage.symptoms import Symptom
from resources.settings.model import Feed
from resources.suspects.rollups import Rollups

_SHORTEST = 5 * MINUTE  # an opening auction may be this late
_GRAIN = 5 * SECOND  # to which a silence's ends are rounded inwards
_LEAST_FACTOR = 4  # trading comes in bursts, so that many ticks make no silence as unlikely as chance has it
_ODDS = 100_000  # against a silence that is unusual
_ENOUGH_MINUTES = 20  # with ticks, to show a symbol's own habit
_FEWEST_TICKS = 10  # a source with fewer shows no pace at all

# The span and the count of records of each file that has the symbol near a time, over all of its symbols.
WholeFiles = Callable[[Span], Sequence[tuple[Span, int]]]


class _Pace(NamedTuple):
    ticks: int
    longest: float  # of the silences between them


def edge_flags(
    feed: Feed, calendar: Calendar, rollups: Rollups, state: Coverage, judged: Span, files: WholeFiles
) -> Iterator[tuple[Label, Flag]]:
    """`rollups` are those in `judged` and around it."""
    hours = calendar.expected_hours(feed)
    firsts = rollups["first_ns"] // _GRAIN * _GRAIN
    ends = rollups["last_ns"] // _GRAIN * _GRAIN + max(feed.step, _GRAIN)
    runs = _unbroken(state.held, hours)
    own = _Pace(int(rollups["count"].sum()), _longest_inside(hours, runs, firsts, ends))
    proven = union(state.vouched, state.id_proven)
    for run in runs:
        first, end = np.searchsorted(firsts, calendar.whole_days(run)).tolist()
        if first == end:
            continue
        for silence in (Span(run.start, int(firsts[first])), Span(int(ends[end - 1]), run.end)):
            silence = hull(subtract([silence], state.unrecorded))  # that is a gap already
            if silence.within(judged).empty or not subtract([silence], proven):
                continue
            pace = own
            if len(rollups) < _ENOUGH_MINUTES:
                silence, pace = _by_whole_files(hours, silence, own, files(silence))
            if _is_unusual(_open_time(hours, silence), pace) and (span := hours.trim(silence)):
                usual = format_duration(-(-int(max(pace.longest, MINUTE)) // SECOND) * SECOND)
                symptom = Symptom.LATE_START if silence.start == run.start else Symptom.EARLY_STOP
                yield Label.EDGE, Flag(span, symptom=symptom, details=(usual,))


def _unbroken(held: Spans, hours: Hours) -> Spans:
    """The runs of held time that no missing trading time divides."""
    missing = union(filter(None, map(hours.trim, subtract([ALL_TIME], held))))
    runs = (hull(clip(held, each)) for each in subtract([ALL_TIME], missing))
    return tuple(filter(None, map(hours.trim, runs)))


def _longest_inside(hours: Hours, runs: Spans, firsts: Ints, ends: Ints) -> float:
    """Less one that stands far out from the rest, and may be a loss itself."""
    run = np.searchsorted([span.end for span in runs], firsts, "right")
    silences = (_elapsed(hours, firsts[1:]) - _elapsed(hours, ends[:-1]))[run[1:] == run[:-1]]
    *_, second, longest = [0, 0, *np.sort(silences)[-2:].tolist()]
    is_loss = _is_unusual(longest, _Pace(len(silences), second))
    return second if is_loss else longest


def _by_whole_files(
    hours: Hours, silence: Span, own: _Pace, files: Sequence[tuple[Span, int]]
) -> tuple[Span, _Pace]:
    """What is left of a silence outside the files of a symbol that trades too little, and their pace."""
    ticks = sum(rows for _, rows in files)
    if ticks <= own.ticks:
        return silence, own
    spans = union(span for span, _ in files)
    mean = sum(_open_time(hours, span) for span in spans) / ticks
    outside = subtract([silence], spans)
    longest = max(outside, key=lambda span: span.end - span.start, default=Span(0, 0))
    return longest, _Pace(ticks, mean * log(ticks))


def _elapsed(hours: Hours, times: Ints) -> Ints:
    """The trading time before each."""
    before = np.append(0, np.cumsum(hours.closes - hours.opens))
    begun = np.searchsorted(hours.opens, times, "right")
    return before[begun] - np.maximum(hours.closes[begun - 1] - times, 0) * (begun > 0)


def _open_time(hours: Hours, span: Span) -> int:
    start, end = _elapsed(hours, np.array(span)).tolist()
    return max(end - start, 0)


def _is_unusual(length: float, pace: _Pace) -> bool:
    """After n silences of random length, the next is k times their longest once in C(n + k, n) times."""
    times, others = length / max(pace.longest, MINUTE), pace.ticks - 1
    if length < _SHORTEST or times < _LEAST_FACTOR or pace.ticks < _FEWEST_TICKS:
        return False
    return lgamma(others + times + 1) - lgamma(others + 1) - lgamma(times + 1) >= log(_ODDS)
