"""Gaps and stretches of time as plain values, which is how manifests and frames give them to users."""

from typing import TypedDict

from resources.core.intervals import Span
from resources.core.times import format_time, parse_time

OWED = ("open", "exhausted", "suspect")
# The reasons of time that had data which the store lacks. No load is owed for it, so the feed is fresh.
_GONE = ("pruned", "beyond_history", "not_recorded")

Stretch = TypedDict("Stretch", {"symbol": str, "from": str, "to": str})
Range = TypedDict("Range", {"from": str, "to": str})


class GapNote(Stretch):
    feed: str
    reason: str
    state: str
    attempts: int
    note: str


def stretch(symbol: str, span: Span) -> Stretch:
    return {"symbol": symbol, "from": format_time(span.start), "to": format_time(span.end)}


def span_of(note: Range) -> Span:
    return Span(parse_time(note["from"]), parse_time(note["to"]))


def lacks(state: str, reason: str) -> bool:
    """The one verdict of plans, frames, bars and `dwd.coverage`."""
    return state in OWED or reason in _GONE


def is_lacking(gap: GapNote) -> bool:
    return lacks(gap["state"], gap["reason"])
