"""What to ask a provider for now: the repairs of gaps, and the updates that keep a feed current. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import pairwise
from typing import TypeAlias

from marketdata_assets.freshness.picture import Picture
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, State, due_until, feed_span, wait_after
from resources.coverage.state import Coverage
from resources.intervals import Span, Spans, clip, subtract, union
from resources.settings.model import Feed
from resources.times import FOREVER, MINUTE, SECOND, day_from_number, day_number

Asks: TypeAlias = dict[str, Spans]  # by symbol


class Patience(StrEnum):
    """Which of the things that are lacking a run asks for."""

    DUE = "due"  # those whose wait is over: a sensor's run
    ALL = "all"  # every one, exhausted or not: the first round of a sync
    HOPEFUL = "hopeful"  # those that asking again at once might bring: its later rounds


def repairs(picture: Picture, patience: Patience) -> Asks:
    spans: dict[str, list[Span]] = defaultdict(list)
    for gap in picture.pieces:
        if is_wanted(gap, patience, picture.now) and not (gap.symbol == UNKNOWN_SYMBOL and picture.surveyed):
            days, state = picture.calendar.whole_days(gap.span), picture.coverage.get(gap.symbol)
            if state and state.held and gap.span.start >= state.held[-1].end and not picture.surveyed:
                days = days.within(Span(min(_end_of_records(picture, state), gap.span.start), FOREVER))
            spans[gap.symbol].append(days)
    return {symbol: _joined(picture, union(days)) for symbol, days in spans.items()}


def updates(picture: Picture, patience: Patience, *, watched: bool) -> Asks:
    """A watched source is asked for the days that changed; any other from the end of its coverage."""
    asks = {}
    for symbol in picture.symbols:
        state = picture.coverage.get(symbol, Coverage())
        wanted = _changed(picture, state, patience) if watched else _refresh(picture, state, patience)
        if spans := clip(union(wanted), feed_span(picture.feed, picture.calendar)):
            asks[symbol] = spans
    return asks


def rest_after_changes(feed: Feed, changes: int) -> int:
    """How long a source that keeps changing is left alone. The first few changes are taken up at once."""
    return min(5 * SECOND * 2 ** min(changes - 3, 20), _early(feed.refresh)) if changes > 3 else 0


def combined(*asks: Mapping[str, Spans]) -> Asks:
    symbols = dict.fromkeys(symbol for ask in asks for symbol in ask)
    return {symbol: union(*(ask.get(symbol, ()) for ask in asks)) for symbol in symbols}


def days_asked(picture: Picture, asks: Mapping[str, Spans]) -> Spans:
    """As day numbers."""
    return union(map(picture.day_numbers, _joined(picture, union(*asks.values()))))


def is_wanted(gap: Gap, patience: Patience, now: int) -> bool:
    if patience is Patience.ALL:
        return gap.owed
    if gap.state is not State.OPEN or gap.retry_at is None:
        return False
    return gap.retry_at <= now if patience is Patience.DUE else not gap.lasting


def _joined(picture: Picture, spans: Spans) -> Spans:
    between = (Span(before.end, after.start) for before, after in pairwise(spans))
    return union(spans, (span for span in between if not picture.hours.trim(span)))


def _waiting(picture: Picture, state: Coverage, patience: Patience) -> Spans:
    """The time that failed too lately to be asked for again."""
    return union(
        attempt.span
        for attempt in state.attempts
        if attempt.error
        and patience is not Patience.ALL
        and (
            attempt.lasting
            if patience is Patience.HOPEFUL
            else picture.now
            < attempt.at + wait_after(attempt.failures, picture.policy, lasting=attempt.lasting)
        )
    )


def _early(refresh: int) -> int:
    """A run takes time to start, and the feed must not turn stale meanwhile."""
    return refresh - min(refresh // 4, 2 * MINUTE)


def _refresh_is_due(picture: Picture, state: Coverage, patience: Patience) -> bool:
    # Past the feed's end no request reaches the present, though its last day may not be due for a while.
    last = (
        state.asked_at if feed_span(picture.feed, picture.calendar).end <= picture.now else state.refreshed_at
    )
    if patience is Patience.DUE:
        return picture.now >= last + _early(picture.feed.refresh)
    return patience is Patience.ALL


def _changed(picture: Picture, state: Coverage, patience: Patience) -> Iterator[Span]:
    until = picture.now
    if state.refreshed_at >= state.changed_at and not _refresh_is_due(picture, state, patience):
        until = state.refreshed_at  # what is left beyond that was unfinished when it was read
    waiting = union(map(picture.calendar.whole_days, _waiting(picture, state, patience)))
    for span in subtract(clip(state.changed, Span(-FOREVER, until)), union(state.pruned, waiting)):
        yield picture.calendar.whole_days(span)


def _refresh(picture: Picture, state: Coverage, patience: Patience) -> Iterator[Span]:
    feed, calendar, now = picture.feed, picture.calendar, picture.now
    span, tonight = feed_span(feed, calendar), calendar.whole_days(Span(now, now + 1)).end
    start = _end_of_coverage(picture, state)
    recent = span.within(Span(now - feed.recheck, now))
    # Bars are cheap enough for every sync to ask again. Ticks are not.
    again = now >= state.rechecked_at + feed.recheck // 4 or (patience is Patience.ALL and feed.step)
    rechecking = again and not recent.empty and state.records
    if clip(_waiting(picture, state, patience), Span(min(start, recent.start), FOREVER)):
        return
    failed = bool(state.attempts and state.attempts[-1].error and state.attempts[-1].to_present)
    if rechecking:
        yield Span(calendar.whole_days(recent).start, tonight)
    if span.end > picture.window.end and (failed or _refresh_is_due(picture, state, patience)):
        whole_until = max(start, state.held[-1].end) if state.held else start
        finished = span.within(Span(whole_until, due_until(feed, calendar, now, state.anchor)))
        if picture.hours.trim(finished) or finished.end > calendar.known.end:  # or else the market is closed
            yield Span(start, tonight)


def _end_of_coverage(picture: Picture, state: Coverage) -> int:
    """No further back than the trading day before the window's last: older time is a gap, to be repaired."""
    calendar = picture.calendar
    last_day = calendar.day_of(picture.window.end)
    earlier = calendar.session_days[calendar.session_days < day_number(last_day)]
    floor = day_from_number(earlier[-1]) if len(earlier) and last_day <= calendar.known_until else last_day
    return max(calendar.span_of(floor).start, _end_of_records(picture, state))


def _end_of_records(picture: Picture, state: Coverage) -> int:
    if state.vouched:
        return state.vouched[-1].end
    if not state.records:
        return -FOREVER
    if picture.feed.daily:
        return picture.calendar.whole_days(state.records).end
    return state.records.end - 1 + picture.feed.step  # a tick's own time, as more may have come at it
