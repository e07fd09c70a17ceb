"""Which of a feed's exhausted gaps the feeds in its `fill_from` have sound bars for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.coverage.aftermath import aftermaths, symbol_gaps
from resources.coverage.flags import Label
from resources.coverage.gaps import Gap, State, feed_symbols
from resources.coverage.pairing import counterparts
from resources.coverage.state import Coverage
from resources.settings.model import Feed


class SecondSource(NamedTuple):
    feed: Feed
    calendar: Calendar
    coverage: Mapping[str, Coverage]

    def sound(self, symbol: str, span: Span) -> Spans:
        """The time of its own bars, less any that is in doubt."""
        state = self.coverage[symbol]
        gaps = symbol_gaps(self.feed, self.calendar, symbol, state, span)
        gaps += (each.later for each in aftermaths(self.feed, self.calendar, symbol, state))
        unsound = union(gap.span for gap in gaps if gap.owed or not gap.in_doubt)
        return subtract(clip(state.whole, span), unsound)


class Offer(NamedTuple):
    gap: Gap
    source: SecondSource
    symbol: str  # as the source spells it
    objection: str  # to the pairing, so that the offer is only there to be refused with it
    spans: Spans  # the parts of the gap that it has


def distance(feed: Feed, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Between prices, as a fraction of ours. A premium is such a fraction already."""
    with np.errstate(all="ignore"):
        apart = np.where(ours == theirs, 0, np.abs(theirs - ours) / (1 if feed.signed else np.abs(ours)))
    return apart.round(12)  # so that exactly the tolerance is within it


def offers(
    feed: Feed,
    coverage: Mapping[str, Coverage],
    gaps: Iterable[Gap],
    sources: Sequence[SecondSource],
    *,
    again: bool,
) -> Iterator[Offer]:
    """`gaps` are by symbol and time. Unless `again`, what a source has offered in vain is left out."""
    if not sources or not (exhausted := [gap for gap in gaps if gap.state is State.EXHAUSTED]):
        return
    for source in sources:
        theirs = feed_symbols(source.feed, source.coverage)
        pairs = counterparts(feed, feed_symbols(feed, coverage), source.feed, theirs)
        for symbol, group in groupby(exhausted, lambda gap: gap.symbol):
            if not (pair := pairs.get(symbol)) or pair.symbol not in source.coverage:
                continue
            its, flags = list(group), coverage[symbol].flags.get(Label.UNFILLED, ())
            tried = union(f.span for f in flags if not again and f.source == feed.fill_key(source.feed.name))
            sound = subtract(source.sound(pair.symbol, Span(its[0].span.start, its[-1].span.end)), tried)
            yield from (Offer(gap, source, *pair, spans) for gap in its if (spans := clip(sound, gap.span)))
