"""What a load may claim in the ledger, given its records and what its provider vouched for. Pure rules."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.oddities import findings_by_day
from marketdata_assets.ingest.commit.summary import LoadSummary
from marketdata_assets.ingest.fetch.batch import Evidence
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
class Claim:
    entry: Entry
    present: Spans = ()
    findings: tuple[Finding, ...] = ()


def claim(
    feed: Feed, calendar: Calendar, span: Span, evidence: Evidence, seen: LoadSummary, usual: Anchor
) -> Claim:
    anchor = best_anchor(calendar, feed.step, seen.moments, usual) if feed.on_grid else usual
    if evidence.streamed:
        entry = Entry(Event.LOAD, span, evidence.at, id_runs=seen.id_runs, records=seen.records)
        held, hours = evidence.streamed.covered, calendar.expected_hours(feed)
        if feed.on_grid:
            held = slot_spans(bar_grid(calendar, feed.step, usual), seen.moments, hours)
        return Claim(replace(entry, held=held, streamed=True, jumps=evidence.streamed.jumps), held)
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
    match feed.kind.spec.completeness:
        case Completeness.SPORADIC:
            answered = subtract([settled], evidence.lacking) if evidence.final else vouched
            if feed.daily:  # a day's records are known once it has begun
                days = union(Span(each.start, calendar.whole_days(each).end) for each in answered)
                answered = clip(days, span)
            return Claim(replace(entry, held=answered, vouched=answered))
        case Completeness.PERIODIC:  # what it holds depends on the records around it too
            return Claim(entry)
        case Completeness.GRID:
            return _claim_bars(feed, calendar, replace(entry, vouched=vouched), evidence, seen, anchor)
        case Completeness.STREAM:
            return _claim_ticks(feed, calendar, replace(entry, vouched=vouched), evidence, seen)


def _claim_bars(
    feed: Feed, calendar: Calendar, entry: Entry, evidence: Evidence, seen: LoadSummary, anchor: Anchor
) -> Claim:
    grid, hours = bar_grid(calendar, feed.step, anchor), calendar.expected_hours(feed)
    # A day's last slot may reach past the close, but a bar that opens after the close does not fill it.
    on_time = (grid.slots_of(seen.moments) >= 0) & (grid.slot_starts(seen.moments) == seen.moments)
    in_hours = seen.moments[on_time | hours.contain(seen.moments)]
    present, findings = slot_spans(grid, in_hours, hours), _off_grid(grid, seen.moments)
    if not feed.sparse:
        return Claim(replace(entry, held=present, vouched=()), present, findings)
    held = union(entry.vouched, _presence(calendar, entry, evidence, in_hours), present)
    return Claim(replace(entry, held=_bridged(held, hours)), present, findings)


def _claim_ticks(
    feed: Feed, calendar: Calendar, entry: Entry, evidence: Evidence, seen: LoadSummary
) -> Claim:
    hours = calendar.expected_hours(feed)
    in_hours = seen.moments[hours.contain(seen.moments)]
    presence = _presence(calendar, entry, evidence, in_hours)
    present = clip(calendar.day_spans(np.unique(calendar.day_numbers(in_hours))), entry.span)
    findings = _longest_silence(calendar, subtract(presence, entry.vouched), in_hours)
    held = _bridged(union(entry.vouched, presence), hours)
    return Claim(replace(entry, held=held), _bridged(present, hours), findings)


def _bridged(spans: Spans, hours: Hours) -> Spans:
    """Each span reaches on to the next open, so that nights and weekends are no holes in the ledger."""
    ends = hours.next_open(np.array([span.end for span in spans], np.int64))
    return union(map(Span, (span.start for span in spans), ends.tolist()))


def slot_spans(grid: BarGrid, times: Ints, hours: Hours) -> Spans:
    slots = grid.slots_of(times)
    if not len(slots := slots[slots >= 0]):
        return ()
    jumps = np.flatnonzero(np.diff(slots) > 1)
    starts = grid.bounds_of(slots[np.append(0, jumps + 1)])[0]
    ends = grid.bounds_of(slots[np.append(jumps, -1)])[1]
    return union(map(Span, starts.tolist(), hours.next_open(ends).tolist()))


def _off_grid(grid: BarGrid, times: Ints) -> tuple[Finding, ...]:
    if not (off := grid.off_grid(times)).any():
        return ()
    bars = pa.table({"time_ns": times, "trading_day": grid.calendar.day_numbers(times)})
    return tuple(findings_by_day("off_grid", bars, off))


def _presence(calendar: Calendar, entry: Entry, evidence: Evidence, in_hours: Ints) -> Spans:
    """The days that have records. One that is not yet over counts only up to its last record."""
    days = np.unique(calendar.day_numbers(in_hours))
    if entry.records is None or not len(days):
        return ()
    over = calendar.day_closes(days[-1:])[0] <= entry.due
    reach = entry.span if over else entry.span.within(Span(-FOREVER, entry.records.end))
    absent = union(entry.not_listed, entry.beyond_history, evidence.lacking)
    return subtract(clip(calendar.day_spans(days), reach), absent)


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
