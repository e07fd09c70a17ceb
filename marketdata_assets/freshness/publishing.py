"""Keeping the view `dwd.coverage` in step with a feed's gaps, which SQL cannot work out for itself."""

from collections import defaultdict

from dwd_assets.sources import is_enabled
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state
from replay.notes import lacks
from resources.core.intervals import DayRange, Span, clip, subtract, union
from resources.core.times import FOREVER
from resources.coverage.aftermath import aftermaths
from resources.coverage.gaps import Gap, days_over, feed_span
from resources.coverage.state import Coverage
from resources.coverage.verdicts import UNFINISHED
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.day_coverage import Stretch, write_day_coverage
from resources.store.ledger import latest_commit


def publish_coverage(connection: Connection, settings: Settings, feed: Feed) -> FeedState:
    """Gives the state that it read."""
    as_of, state = latest_commit(connection), read_feed_state(connection, settings, feed)
    days = state.calendar.day_range(feed_span(state.feed, state.calendar).within(Span(-FOREVER, state.now)))
    trading = union(DayRange(day, day + 1) for day in state.sessions_in((days,)).tolist())
    facts = [fact for fact in feed.facts if is_enabled(settings, fact)]
    write_day_coverage(connection, feed.name, as_of, facts, trading, stretches(state, days))
    return state


def stretches(state: FeedState, days: DayRange) -> list[Stretch]:
    """Each symbol's days, cut wherever their reason changes. The worst reason of a day is the one given."""
    by_symbol: dict[str, list[Gap]] = defaultdict(list)
    for gap in state.gaps:
        by_symbol[gap.symbol].append(gap)
    unfinished = subtract([days], (days_over(state.feed, state.calendar, state.now),))
    found = []
    for symbol in state.symbols:
        gaps = sorted(by_symbol[symbol], key=lambda gap: (not gap.owed, gap.in_doubt))
        jumps = aftermaths(state.feed, state.calendar, symbol, state.coverage.get(symbol, Coverage()))
        candidates = [_stretch(state, gap, closed_days_too=gap.in_doubt) for gap in gaps]
        candidates += [_stretch(state, later, closed_days_too=False) for _, later in jumps]
        candidates += [Stretch(symbol, each, False, UNFINISHED.state) for each in unfinished]
        left = (days,)
        for each in [*sorted(candidates, key=lambda each: each.complete), Stretch(symbol, days, True, None)]:
            if pieces := clip(left, each.days):
                found += [each._replace(days=piece) for piece in pieces]
                left = subtract(left, pieces)
    return found


def _stretch(state: FeedState, gap: Gap, *, closed_days_too: bool) -> Stretch:
    days, complete = state.calendar.day_range(gap.span), not lacks(gap.state, gap.reason)
    return Stretch(gap.symbol, days, complete, gap.reason.value, closed_days_too)
