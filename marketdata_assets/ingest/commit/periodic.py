"""What a load of periodic records holds. Its neighbours count too, so the order of loads does not."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.fetch.batch import Evidence
from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span, Spans, clip, intersect, subtract, union
from resources.core.times import FOREVER, HOUR
from resources.coverage.cadence import SHORTEST_CHANGE, Schedule
from resources.coverage.entries import Entry
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.gaps import feed_span
from resources.coverage.state import Coverage
from resources.kinds.base import Cadence
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

_SCHEDULE = "schedule"


def periodic_held(
    feed: Feed,
    calendar: Calendar,
    entry: Entry,
    evidence: Evidence,
    before: Coverage,
    stored: Callable[[Span], pa.Table],
) -> Spans:
    """Call it once the load's records are stored."""
    span, near = entry.span, _near(feed, entry.span)
    times, stated = _scheduled(feed, stored(_near(feed, near)))
    longest = _longest(feed)
    newest = len(times) > 0 and evidence.at - times[-1] < 2 * longest
    # A day's file of measurements ends with the next midnight, so the first day may lack its own.
    start = feed_span(feed, calendar).start - bool(_cadence(feed).hours_field)
    listed = (*entry.not_listed, *entry.beyond_history, *before.not_listed, *before.beyond_history)
    beginnings = {start, *(each.end for each in (*listed, *(each.span for each in before.unlisted)))}
    present = evidence.at, evidence.interval
    between, not_due = Schedule.of(times, stated, longest, evidence.interval * newest, present).held(
        beginnings
    )
    # A venue may shorten its interval at any time, so only a file holds time that is still to come.
    answered = span if evidence.final else span.within(Span(-FOREVER, entry.due))
    quiet = clip(evidence.vouched, answered) if feed.sparse else ()
    return union(clip(between, near), subtract(union(clip(not_due, answered), quiet), evidence.lacking))


def thinned_review(
    feed: Feed, before: Coverage, state: Coverage, changed: Span, stored: Callable[[Span], pa.Table]
) -> Review:
    """Time that was held as a change of interval, until later records showed that it had lost some."""
    near = _near(feed, changed)
    schedule = Schedule.of(*_scheduled(feed, stored(_near(feed, near))), _longest(feed))
    # One that is partly mended no longer looks thinned.
    earlier = (flag.span for flag in before.flags.get(Label.WITHDRAWN, ()) if flag.source == _SCHEDULE)
    doubted = intersect(union(schedule.thinned(), earlier), clip(state.held, near))
    lost = () if feed.sparse else subtract(doubted, union(*schedule.held(())))
    return Review(Label.WITHDRAWN, (near,), tuple(Flag(span, source=_SCHEDULE) for span in lost), _SCHEDULE)


def _cadence(feed: Feed) -> Cadence:
    assert feed.kind.spec.cadence
    return feed.kind.spec.cadence


def _longest(feed: Feed) -> int:
    return feed.period or _cadence(feed).longest


def _near(feed: Feed, span: Span) -> Span:
    """The time whose records bear on `span`, and on which those of `span` bear."""
    longest = _longest(feed)
    # With a timeframe of minutes, no change to a longer interval is believed anyway.
    reach = 3 * longest + (SHORTEST_CHANGE if longest >= HOUR else 3 * longest)
    return Span(span.start - reach, span.end + reach)


def _scheduled(feed: Feed, rows: pa.Table) -> tuple[Ints, Ints]:
    """The records' times, and the intervals that they state."""
    for field in feed.kind.spec.fields:
        if field.default:  # the others are outside the schedule
            rows = rows.filter(pc.equal(rows[field.name], field.default))
    times, hours = integers(rows["time_ns"]), _cadence(feed).hours_field
    return times, integers(rows[hours].fill_null(0)) * HOUR if hours else np.zeros_like(times)
