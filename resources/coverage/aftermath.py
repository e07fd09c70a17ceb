"""A lasting jump is one gap to settle. But all later prices rest on it, so they are in doubt too."""

from collections.abc import Iterator
from typing import NamedTuple

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.coverage.flags import Label
from resources.coverage.gap_rules import find_gaps
from resources.coverage.gaps import Gap, Reason, State, feed_span
from resources.coverage.state import Coverage
from resources.coverage.suspects import lasting_jumps
from resources.settings.model import BackfillSettings, Feed


class Aftermath(NamedTuple):
    jump: Gap  # as `gaps` lists it
    later: Gap  # the time that is in doubt until that is settled


def symbol_gaps(feed: Feed, calendar: Calendar, symbol: str, state: Coverage, span: Span) -> list[Gap]:
    """Those in `span`, and in the bars that reach into it."""
    alone = feed.model_copy(update={"symbols": (symbol,)})
    window = Span(span.start - feed.step, span.end + feed.step)
    return find_gaps(alone, calendar, {symbol: state}, window, BackfillSettings())


def aftermaths(feed: Feed, calendar: Calendar, symbol: str, state: Coverage) -> Iterator[Aftermath]:
    """Only of jumps that are gaps, since no other could be accepted."""
    if Label.STEP not in state.flags:
        return
    for step, later in lasting_jumps(feed, state, calendar.expected_hours(feed)):
        span = step.span.within(feed_span(feed, calendar))
        gaps = [] if span.empty else symbol_gaps(feed, calendar, symbol, state, span)
        if not later.span.empty and any(gap.reason is Reason.PRICE_JUMP for gap in gaps):
            doubt = Gap(symbol, span, Reason.PRICE_JUMP, State.SUSPECT, in_doubt=True)
            jump, after = (
                doubt._replace(span=its.span, note=its.note, symptom=its.symptom) for its in (step, later)
            )
            yield Aftermath(jump, after)
