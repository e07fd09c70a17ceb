"""Arithmetic on half-open ranges of integers. `Spans` are always sorted, disjoint and not touching."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from typing import NamedTuple, TypeAlias

from resources.times import to_datetime


class Span(NamedTuple):
    """From `start` up to but not including `end`; for times, nanoseconds since 1970 in UTC."""

    start: int
    end: int

    @property
    def empty(self) -> bool:
        return self.end <= self.start

    @property
    def start_time(self) -> datetime:
        return to_datetime(self.start)

    @property
    def end_time(self) -> datetime:
        return to_datetime(self.end)

    def within(self, other: "Span") -> "Span":
        return Span(max(self.start, other.start), min(self.end, other.end))


Spans: TypeAlias = tuple[Span, ...]


def union(*groups: Iterable[tuple[int, int]]) -> Spans:
    """Takes pairs in any order, and drops the empty ones."""
    merged: list[Span] = []
    for start, end in sorted(chain(*groups)):
        if end <= start:
            continue
        if not merged or start > merged[-1].end:
            merged.append(Span(start, end))
        elif end > merged[-1].end:
            merged[-1] = Span(merged[-1].start, end)
    return tuple(merged)


def clip(spans: Spans, bounds: Span) -> Spans:
    if bounds.empty:
        return ()
    first = bisect_right(spans, bounds.start, key=lambda span: span.end)
    last = bisect_left(spans, bounds.end, key=lambda span: span.start)
    return tuple(span.within(bounds) for span in spans[first:last])


def intersect(spans: Spans, others: Spans) -> Spans:
    return tuple(piece for span in spans for piece in clip(others, span))


def subtract(spans: Iterable[Span], removed: Spans) -> Spans:
    left: list[Span] = []
    for span in spans:
        start = span.start
        for cut in clip(removed, span):
            left.append(Span(start, cut.start))
            start = cut.end
        left.append(Span(start, span.end))
    return tuple(span for span in left if not span.empty)


def batched(spans: Spans, longest: int, most: int) -> list[Span]:
    """Pieces no longer than `longest`. Past `most` spans, those nearest each other are joined first."""
    breaks = sorted(range(1, len(spans)), key=lambda at: spans[at - 1].end - spans[at].start)[: most - 1]
    joined = union(
        spans, ((spans[at - 1].end, spans[at].start) for at in set(range(1, len(spans))) - set(breaks))
    )
    pieces = (
        Span(at, min(at + longest, span.end))
        for span in joined
        for at in range(span.start, span.end, longest)
    )
    return [Span(inside[0].start, inside[-1].end) for piece in pieces if (inside := clip(spans, piece))]
