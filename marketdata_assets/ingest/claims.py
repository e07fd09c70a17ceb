"""What a load may claim in the ledger, given its records and what its provider vouched for. Pure rules."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.oddities import findings_by_day
from marketdata_assets.ingest.summary import LoadSummary
from resources.calendars.calendar import Calendar, Hours, Ints
from resources.calendars.grid import Anchor, BarGrid, bar_grid, best_anchor
from resources.core.intervals import (
    Span,
    Spans,
    clip,
    subtract,
    union,
)
from resources.core.times import FOREVER, SECOND, format_time
from resources.coverage.entries import Entry, Event
from resources.coverage.findings import SILENCE, Finding
from resources.coverage.gaps import due_until
from resources.kinds.base import Completeness
from resources.settings.model import Feed


@dataclass(frozen=True)
class Evidence:
    """What a provider has said about a request so far, besides its records."""

    at: int
    final: bool = False
    rechecked: bool = False
    deferred: bool = False
    vouched: Spans = ()
    not_listed: Spans = ()
    listing_known: bool = False
    ended: Spans = ()  # from its delisting on, where a new listing would be noticed
    beyond_history: Spans = ()
    lacking: Spans = ()
    restates: Spans = ()
    interval: int = 0


@dataclass(frozen=True)
class Claim:
    entry: Entry
    present: Spans
    findings: tuple[Finding, ...]


def claim(
    feed: Feed, calendar: Calendar, span: Span, evidence: Evidence, seen: LoadSummary, usual: Anchor
) -> Claim:
    hours = calendar.expected_hours(feed)
    anchor = best_anchor(calendar, feed.step, seen.moments, usual) if feed.on_grid else usual
    due = due_until(feed, calendar, evidence.at - feed.delay, anchor)
    settled = span.within(Span(-FOREVER, due))
    entry = Entry(
        Event.LOAD,
        span,
        evidence.at,
        due=due,
        final=evidence.final,
        deferred=evidence.deferred,
        rechecked=evidence.rechecked,
        not_listed=union(clip(evidence.not_listed, settled), evidence.ended),
        listing_known=evidence.listing_known,
        beyond_history=clip(evidence.beyond_history, settled),
        id_runs=seen.id_runs,
        records=seen.records,
        anchor=anchor if anchor is not usual else None,
    )
    vouched = clip(subtract(evidence.vouched, evidence.lacking), settled.within(calendar.known))
    if feed.kind.spec.completeness is Completeness.SPORADIC:
        answered = subtract([settled], evidence.lacking) if evidence.final else vouched
        if feed.kind.spec.day_field:  # a day's records are known once it has begun
            answered = clip(union(Span(each.start, calendar.whole_days(each).end) for each in answered), span)
        return Claim(replace(entry, held=answered, vouched=answered), (), ())
    if feed.kind.spec.cadence:  # what it holds depends on the records around it too
        return Claim(entry, (), ())
    if feed.on_grid:
        grid = bar_grid(calendar, feed.step, anchor)
        # A day's last slot may reach past the close, but a bar that opens after the close does not fill it.
        on_time = (grid.slots_of(seen.moments) >= 0) & (grid.slot_starts(seen.moments) == seen.moments)
        in_hours = seen.moments[on_time | hours.contain(seen.moments)]
        present, findings = slot_spans(grid, in_hours, hours), _off_grid(grid, seen.moments)
        if not feed.sparse:
            return Claim(replace(entry, held=present), present, findings)
    else:
        in_hours, present, findings = seen.moments[hours.contain(seen.moments)], (), ()
    presence = _presence(calendar, span, due, in_hours, seen.records)
    presence = subtract(presence, union(entry.not_listed, entry.beyond_history, evidence.lacking))
    if not feed.on_grid:
        present = clip(calendar.day_spans(np.unique(calendar.day_numbers(in_hours))), span)
        present, findings = (
            _bridged(present, hours),
            _longest_silence(calendar, subtract(presence, vouched), in_hours),
        )
    held = _bridged(union(vouched, presence, present if feed.on_grid else ()), hours)
    return Claim(replace(entry, held=held, vouched=vouched), present, findings)


def _bridged(spans: Spans, hours: Hours) -> Spans:
    """Each span reaches on to the next open, so that nights and weekends are no holes in the ledger."""
    ends = hours.next_open(np.array([span.end for span in spans], np.int64))
    return union(map(Span, (span.start for span in spans), ends.tolist()))


def slot_spans(grid: BarGrid, times: Ints, hours: Hours) -> Spans:
    slots = grid.slots_of(times)
    if not len(slots := slots[slots >= 0]):
        return ()
    jumps = np.flatnonzero(np.diff(slots) > 1)
    starts, ends = (
        grid.bounds_of(slots[np.append(0, jumps + 1)])[0],
        grid.bounds_of(slots[np.append(jumps, -1)])[1],
    )
    return union(map(Span, starts.tolist(), hours.next_open(ends).tolist()))


def _off_grid(grid: BarGrid, times: Ints) -> tuple[Finding, ...]:
    bars = pa.table({"time_ns": times, "trading_day": grid.calendar.day_numbers(times)})
    return tuple(findings_by_day("off_grid", bars, grid.off_grid(times)))


def _presence(calendar: Calendar, span: Span, due: int, in_hours: Ints, records: Span | None) -> Spans:
    """The days that have records. One that is not yet over counts only up to its last record."""
    days = np.unique(calendar.day_numbers(in_hours))
    if records is None or not len(days):
        return ()
    over = calendar.day_closes(days[-1:])[0] <= due
    return clip(calendar.day_spans(days), span if over else span.within(Span(-FOREVER, records.end)))


def _longest_silence(calendar: Calendar, unproven: Spans, seconds: Ints) -> tuple[Finding, ...]:
    """Within trading hours, on days of which nothing is known but that they have ticks."""
    if not unproven:
        return ()
    hours, scope = calendar.hours, Hours(*np.array(unproven).T)
    edges = np.concatenate([hours.opens, hours.closes])
    points = np.concatenate([seconds, scope.opens, scope.closes, edges[scope.contain(edges)]])
    points.sort(kind="stable")
    lengths = np.diff(points) * (hours.contain(points[:-1]) & scope.contain(points[:-1]))
    start, length = int(points[lengths.argmax()]), int(lengths.max())
    if length < SECOND:
        return ()
    example = f"no tick from {format_time(start)} to {format_time(start + length)}"
    return (Finding(SILENCE, calendar.day_of(start), length // SECOND, start, start + length - 1, example),)
