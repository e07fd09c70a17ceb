"""The stored records that a load's sources no longer give: which of them go, and which stay."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.reconcile.changes import Comparison
from resources.calendars.calendar import Ints, contain
from resources.core.intervals import Span, Spans, clip, intersect, union
from resources.core.wording import counted
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.symptoms import Symptom
from resources.providers.base import Spanned
from resources.records.trading_days import integers, spanning
from resources.suspects.losses import is_too_many

_MOST_RANGES = 100


class Drops(NamedTuple):
    gone: Ints
    staying: Ints
    doubts: list[Flag]


def judge_drops(both: Comparison, left_out: Ints, *, rewritten: bool = False) -> Drops:
    """A record that its own file drops is retracted, unless so many are that the file may be damaged.

    A file that was `rewritten` may have moved its records, so those beyond its new ends are in doubt too.
    """
    disowned, left_out = left_out[both.disowned[left_out]], left_out[~both.disowned[left_out]]
    dropped = left_out[both.spoken_for[left_out]]
    doubted = dropped[_among_too_many(both, dropped)]
    symptom = Symptom.MANY_LOST
    if rewritten and len(beyond := left_out[both.own[left_out] & ~both.spoken_for[left_out]]):
        doubted, symptom = np.union1d(dropped, beyond), Symptom.REWRITTEN
    staying = np.setdiff1d(left_out, np.setdiff1d(dropped, doubted))
    doubts = list(_standing_disputes(both, staying, doubted))
    if len(doubted := doubted[~contain(union(flag.span for flag in doubts), both.times[doubted])]):
        span = both.calendar.whole_days(spanning(both.times[doubted]))
        doubts.append(Flag(span, symptom=symptom, details=(counted(len(doubted), "record"),)))
    return Drops(np.union1d(disowned, np.setdiff1d(left_out, staying)), staying, doubts)


def _among_too_many(both: Comparison, dropped: Ints) -> np.ndarray:
    """Whether each lies only in files that have lost too many. A load may see only part of such a loss."""
    times, many = both.times[dropped], np.ones(len(dropped), bool)
    if not len(dropped):
        return many
    for span, rows in both.spanned.stretches:
        inside = contain((span,), times)
        if not is_too_many(np.count_nonzero(inside), rows):
            many &= ~inside
    return many | contain(union(flag.span for flag in _reaching_beyond(both)), times)


def _reaching_beyond(both: Comparison) -> Iterator[Flag]:
    for flag in both.state.flags.get(Label.DISPUTED, ()):
        if (
            flag.symptom in (Symptom.MANY_LOST, Symptom.REWRITTEN)
            and flag.span.within(both.span) != flag.span
        ):
            yield flag


def _standing_disputes(both: Comparison, staying: Ints, doubted: Ints) -> Iterator[Flag]:
    """Deleting one of two files ends no dispute, since its records stay. Nor does a load of part of one."""
    unspoken, partly_seen = np.sort(both.times[np.setdiff1d(staying, doubted)]), {*_reaching_beyond(both)}
    for flag in both.state.flags.get(Label.DISPUTED, ()):
        times = np.sort(both.times[staying]) if flag in partly_seen else unspoken
        if times.searchsorted(flag.span.start) < times.searchsorted(flag.span.end):
            yield flag


def orphan_review(spanned: Spanned, span: Span, orphans: pa.Table | None) -> Review:
    """Where files span time that another has left, it notes just which stored records none of them holds.

    A later load can then tell those from a record that one of the files has dropped since.
    """
    left = clip(union(spanned.trimmed, spanned.deleted), span)
    flags = []
    for shared in intersect(left, union(stretch for stretch, _ in spanned.stretches)):
        sequences = np.empty(0, np.int64)
        if orphans:
            sequences = integers(orphans["replay_sequence"])[contain((shared,), integers(orphans["time_ns"]))]
        flags.append(Flag(shared, len(sequences), details=_ranges(np.sort(sequences))))
    return Review(Label.ORPHANS, (span,), tuple(flags))


def _ranges(numbers: Ints) -> tuple[int, ...]:
    """The start and end of each unbroken run or, where those are very many, of all the numbers."""
    if not len(numbers):
        return ()
    breaks = np.flatnonzero(np.diff(numbers) > 1)
    if len(breaks) > _MOST_RANGES:
        breaks = breaks[:0]
    runs = np.column_stack([numbers[np.append(0, breaks + 1)], numbers[np.append(breaks, -1)] + 1])
    return tuple(runs.ravel().tolist())


def emptied_days(both: Comparison, gone: Ints, current: Ints) -> Spans:
    """Those whose last records are retracted, and which a fresh load would therefore not hold."""
    return both.calendar.day_spans(np.setdiff1d(both.days[gone], both.days[current]))
