"""What a recording covers. Pure rules, over the times and ids of each batch's records.

A connection covers its symbols from its first record to its last, but none before its own first ever.
Being open proves nothing, since a venue may answer pings and send no data. A message that was lost or cannot
be read is a break, which lasts until the symbol's next record. Where ids rise by one, their chain decides:
an unbroken one covers even a cut, and a jump is a break even on a sound connection.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans, clip, hull, subtract, union
from resources.core.times import FOREVER, MINUTE, SECOND

EVERY_SYMBOL = ""
# On the venue's clock, one symbol's messages may be this far behind another's.
VENUE_SLACK = 2 * SECOND
_REMEMBERED = 5 * MINUTE  # every symbol's coverage is brought up to date far more often


@dataclass
class Heard:
    """What one connection has given so far, on the clock of the feed's kind."""

    firsts: dict[str, int] = field(default_factory=dict)  # the time of each symbol's first record, if any
    span: Span = Span(0, 0)  # from its first record to just past its last
    breaks: dict[str, Spans] = field(default_factory=dict)  # by symbol, or for `EVERY_SYMBOL`
    next_block: int = 0
    closed: bool = False

    def hear(self, times: Ints, breaks: Iterable[tuple[int, str]], slack: int) -> None:
        """Its next records' times, in the order of arrival. Each break follows so many of those."""
        oldest = Span(self.span.end - _REMEMBERED, FOREVER)
        self.breaks = {symbol: left for symbol, its in self.breaks.items() if (left := clip(its, oldest))}
        latest = np.maximum.accumulate(np.append(-FOREVER if self.span.empty else self.span.end - 1, times))
        for count, symbol in breaks:
            if (time := int(latest[count])) > -FOREVER:
                around = Span(time + 1 - slack, time + 2 + slack)
                self.breaks[symbol] = union(self.breaks.get(symbol, ()), [around])
        if len(times):
            self.span = hull([self.span, Span(int(times.min()), int(latest[-1]) + 1)])

    def covers(self, symbol: str, own: Ints, slack: int) -> Spans:
        """`own` are the times of the symbol's records in this batch, which need no slack.

        On the venue's clock a lost record may have the time of its neighbour, so no end is taken in.
        """
        self.firsts[symbol] = int(own.min(initial=self.firsts.get(symbol, FOREVER)))
        start = min(self.span.start + slack, self.firsts[symbol] + bool(slack))
        spans = union([Span(start, int(own.max(initial=self.span.end - slack)))])
        return subtract(spans, union(self.breaks.get(symbol, ()), self.breaks.get(EVERY_SYMBOL, ())))


class Edge(NamedTuple):
    """How far a symbol has come."""

    recent: Spans = ()  # its coverage from `floor` on
    floor: int = -FOREVER  # nothing earlier is covered any more
    last_id: int | None = None
    last_ns: int = -FOREVER

    @property
    def until(self) -> int:
        return self.recent[-1].end if self.recent else self.floor


class Covered(NamedTuple):
    spans: Spans
    jumps: Spans  # in the ids. They lack records, though they may have been taken for quiet
    edge: Edge


def covered(
    edge: Edge,
    connected: Spans,
    opened: Sequence[int],
    times: Ints,
    ids: Ints | None,
    *,
    dense: bool,
    slack: int,
) -> Covered:
    """What is newly covered, given the symbol's next records and what `Heard.covers` says of it.

    `opened` has the times from which its connections cover.
    """
    chained_ids = ids if dense else None
    if len(times) and (edge.last_ns == -FOREVER or _counts_again(edge, times, chained_ids)):
        edge = Edge(floor=int(times.min()) + bool(slack))
    chains, jumps = ((), ()) if chained_ids is None else _chains(edge, times, chained_ids)
    starts = np.sort(np.append([*opened, FOREVER], np.append(edge.last_ns, times) + bool(slack)))
    spans = [*chains, *(_from_first_sign(span, starts, edge.recent) for span in subtract(connected, jumps))]
    whole = clip(union(edge.recent, spans), Span(edge.floor, FOREVER))
    floor = max([edge.floor, *(jump.end for jump in jumps), *(span.end - _REMEMBERED for span in whole)])
    last_id = edge.last_id if ids is None or not len(ids) else int(ids.max(initial=edge.last_id or 0))
    after = Edge(clip(whole, Span(floor, FOREVER)), floor, last_id, int(times.max(initial=edge.last_ns)))
    return Covered(subtract(whole, edge.recent), jumps, after)


def _from_first_sign(span: Span, starts: Ints, known: Spans) -> Span:
    """From the first of `starts` in it, or from where it meets what is covered already."""
    joins = (max(each.start, span.start) for each in clip(known, Span(span.start - 1, span.end)))
    return Span(min([int(starts[starts.searchsorted(span.start)]), *joins]), span.end)


def _counts_again(edge: Edge, times: Ints, ids: Ints | None) -> bool:
    """Later records with lower ids are no repeats."""
    if ids is None:
        return False
    return bool(times.min() > edge.last_ns + VENUE_SLACK and ids.min() <= (edge.last_id or 0))


def _chains(edge: Edge, times: Ints, ids: Ints) -> tuple[Spans, Spans]:
    """The time inside each run of ids, and around each jump. An id that comes late mends nothing here."""
    ids, firsts = np.unique(ids, return_index=True)
    times = times[firsts]
    if edge.last_id is not None:
        new = ids > edge.last_id
        ids, times = np.append(edge.last_id, ids[new]), np.append(edge.last_ns, times[new])
    if len(ids) < 2:
        return (), ()
    before = np.flatnonzero(np.diff(ids) > 1)
    starts, ends = np.append(times[0], times[before + 1] + 1), times[np.append(before, -1)]
    jumps = map(Span, times[before].tolist(), (times[before + 1] + 1).tolist())
    return union(map(Span, starts.tolist(), ends.tolist())), union(jumps)
