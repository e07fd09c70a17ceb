"""When each instrument began and ceased to trade, no sooner than the market showed it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from replay.history.events import DELISTED, LISTED
from replay.history.instruments import Naming, instruments_of, naming_within, under_every_ticker
from replay.history.ledger import Ledger
from replay.history.scope import Scope
from resources.core.intervals import Span, Spans, clip
from resources.coverage.gap_rules import listed_time
from resources.coverage.state import ALL_TIME, Coverage


def listing_events(ledger: Ledger, scopes: Sequence[Scope]) -> list[dict[str, Any]]:
    feeds = (scope for scope in scopes if not scope.feed.kind.spec.adjusts_prices)
    return [event for scope in feeds for event in _of_one_feed(scope, ledger.coverage(scope.feed))]


def _of_one_feed(scope: Scope, coverage: Mapping[str, Coverage]) -> Iterator[dict[str, Any]]:
    """A rename is neither. The rest of a life may lie outside the plan, under another ticker."""
    naming, calendar = naming_within(ALL_TIME, coverage), scope.calendar
    listed = {symbol: listed_time(scope.feed, calendar, state) for symbol, state in coverage.items()}
    lives = instruments_of(listed, naming)
    held = dict.fromkeys(scope.symbols, (scope.span,)) if scope.members is None else scope.members
    for name in sorted(lives.keys() & instruments_of(held, naming).keys()):
        for kind, edge in _edges(scope, lives[name]):
            last = Span(edge, edge + 1) if kind == LISTED else Span(edge - 1, edge)
            symbol = _ticker(name, last, naming, listed)
            time = _known_at(scope, kind, edge, coverage[symbol])
            if scope.span.start <= time < min(scope.span.end, scope.now):
                place = {"feed": scope.feed.name, "symbol": symbol, "instrument": name}
                when = {"replay_at": time, "trading_day": calendar.day_of(time), "replay_sequence": 0}
                yield {"kind": kind, **place, **when}


def _edges(scope: Scope, life: Spans) -> Iterator[tuple[str, int]]:
    """Two stretches with only closed time between them are one."""
    bounds = [ALL_TIME.start, *(edge for span in life for edge in span), ALL_TIME.end]
    known = scope.calendar.known
    for end, start in zip(bounds[::2], bounds[1::2], strict=True):
        is_whole_side = end == ALL_TIME.start or start == ALL_TIME.end
        if is_whole_side or scope.hours.trim(Span(end, start)):
            edges = ((DELISTED, end), (LISTED, start))
            yield from ((kind, edge) for kind, edge in edges if known.start <= edge < known.end)


def _ticker(name: str, when: Span, naming: Naming, listed: Mapping[str, Spans]) -> str:
    return next(s for s in under_every_ticker({name: (when,)}, naming) if clip(listed.get(s, ()), when))


def _known_at(scope: Scope, kind: str, edge: int, state: Coverage) -> int:
    """A listing shows as it first trades, and its end once the market has gone on without it."""
    opens = int(scope.hours.next_open(np.array([edge]))[0])
    if kind == DELISTED:
        return opens + 1
    first_day = scope.calendar.whole_days(Span(opens, opens + 1))
    if state.records and not scope.feed.daily and first_day.start <= state.records.start < first_day.end:
        return state.records.start
    return opens
