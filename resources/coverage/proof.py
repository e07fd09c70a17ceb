"""How each day of ticks, or of sparse bars, is known to be whole."""

from collections.abc import Mapping

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Interval, Span, Spans, subtract, union
from resources.coverage.gaps import as_configured, feed_symbols, id_gaps
from resources.coverage.state import Coverage
from resources.settings.model import Feed

# From the strongest: dense ids across both edges; the provider answered for all of it; with or without
# that, an unbroken connection; it merely has rows.
PROOFS = ("ids", "provider", "stream", "presence")


def proofs_by_day(
    feed: Feed, calendar: Calendar, coverage: Mapping[str, Coverage], window: Span
) -> tuple[Ints, dict[str, Ints]]:
    """The trading days in `window`, and how many symbols have each proof on each. Dense bars need none."""
    days = calendar.session_days
    opens = np.maximum(calendar.hours.opens[np.searchsorted(calendar.stretch_days, days)], window.start)
    closes = np.minimum(calendar.day_closes(days), window.end)
    days, opens, closes = (values[opens < closes] for values in (days, opens, closes))
    steps = {proof: np.zeros(len(days) + 1, np.int64) for proof in PROOFS}

    def days_inside(spans: Spans) -> tuple[Interval, ...]:
        """As places in `days`."""
        return union(
            Interval(int(opens.searchsorted(s.start)), int(closes.searchsorted(s.end, "right")))
            for s in spans
        )

    if not feed.needs_proof:
        return days, _counts(feed, steps)
    for symbol in feed_symbols(feed, coverage):
        state = as_configured(feed, coverage.get(symbol, Coverage()))
        holes = union(id_gaps(state, calendar.hours), state.pruned, state.unrecorded)
        unproven = days_inside(subtract(union(state.held, state.id_proven), holes))
        proven = state.id_proven, subtract(state.vouched, state.streamed), state.vouched, state.held
        for proof, spans in zip(PROOFS, proven, strict=True):
            left = subtract(unproven, days_inside(spans))
            for first, end in subtract(unproven, left):
                steps[proof][[first, end]] += [1, -1]
            unproven = left
    return days, _counts(feed, steps)


def _counts(feed: Feed, steps: Mapping[str, Ints]) -> dict[str, Ints]:
    """A feed that was never streamed does not name that proof."""
    streamed = feed.live or steps["stream"].any()
    return {proof: np.cumsum(step[:-1]) for proof, step in steps.items() if streamed or proof != "stream"}


def proof_counts(
    feed: Feed, calendar: Calendar, coverage: Mapping[str, Coverage], window: Span
) -> dict[str, int]:
    """Symbol-days by proof."""
    return {
        proof: int(counts.sum())
        for proof, counts in proofs_by_day(feed, calendar, coverage, window)[1].items()
    }
