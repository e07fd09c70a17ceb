"""What to ask a provider for now: the repairs of gaps, and the updates that keep a feed current. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from itertools import pairwise
from typing import TypeAlias

from marketdata_assets.freshness.feed_state import FeedState
from resources.core.intervals import DayRange, DayRanges, Span, Spans, clip, intersect, subtract, union
from resources.core.times import FOREVER, HOUR, MINUTE, SECOND, day_from_number, day_number
from resources.coverage.gaps import (
    UNKNOWN_SYMBOL,
    Gap,
    Reason,
    State,
    askable,
    due_until,
    feed_span,
    wait_after,
)
from resources.coverage.state import Coverage
from resources.settings.model import Feed, Prices

Asks: TypeAlias = dict[str, Spans]  # by symbol
_FEW_RECORDS = 2000


class RetryMode(StrEnum):
    """Which of the things that are lacking a run asks for."""

    DUE = "due"  # those whose wait is over: a sensor's run
    ALL = "all"  # every one, exhausted or not: the first round of a sync
    TRANSIENT = "transient"  # those that asking again at once might bring: its later rounds


def repairs(state: FeedState, retry_mode: RetryMode) -> Asks:
    """A gap that another feed can fill is asked for once more, by the run that fills it."""
    spans: dict[str, list[Span]] = defaultdict(list)
    if state.feed.only_recorded:
        return {}
    for offer in state.offers(again=False):
        spans[offer.gap.symbol].extend(map(state.calendar.whole_days, offer.spans))
    for gap in state.pieces:
        nameless = gap.symbol == UNKNOWN_SYMBOL and (state.indexed or state.feed.has_catalog)
        if is_wanted(gap, retry_mode, state.now) and not nameless:
            days, covered = state.calendar.whole_days(gap.span), state.coverage.get(gap.symbol)
            if covered and covered.held and gap.span.start >= covered.held[-1].end and not state.indexed:
                days = days.within(Span(min(_end_of_records(state, covered), gap.span.start), FOREVER))
            spans[gap.symbol].extend(_unstreamed(state, covered, gap, days, retry_mode))
    return {symbol: subtract(_joined(state, union(days)), state.long_empty) for symbol, days in spans.items()}


def _unstreamed(
    state: FeedState, covered: Coverage | None, gap: Gap, days: Span, retry_mode: RetryMode
) -> Spans:
    """Beside a stream only the hole is asked for, and a fresh one is left to the recorder's own repair."""
    if not (covered and clip(covered.streamed, days)):
        return (days,)
    if retry_mode is RetryMode.DUE and gap.span.start >= state.window.end:
        return ()
    return subtract(
        [days.within(askable(state.feed, covered, state.now))], intersect(covered.streamed, covered.whole)
    )


def updates(state: FeedState, retry_mode: RetryMode) -> Asks:
    """A feed of files is asked for the days that changed; any other from the end of its coverage."""
    if state.feed.only_recorded:
        return {}
    if state.feed.from_files:
        return _updates(state, partial(_changed, state, retry_mode=retry_mode))
    asks = _updates(state, partial(_refresh, state, retry_mode=retry_mode))
    # A run reaches each symbol at another time. They are taken together again, so that it stays one run.
    if retry_mode is RetryMode.DUE and any(not _failed(state.coverage.get(s, Coverage())) for s in asks):
        return _updates(state, partial(_refresh, state, retry_mode=retry_mode, ahead=state.feed.refresh))
    return asks


def _updates(state: FeedState, wanted: Callable[[Coverage], Iterator[Span]]) -> Asks:
    span = feed_span(state.feed, state.calendar)
    asks = ((s, clip(union(wanted(state.coverage.get(s, Coverage()))), span)) for s in state.symbols)
    return {symbol: spans for symbol, spans in asks if spans}


def rest_after_changes(feed: Feed, changes: int) -> int:
    """How long a source that keeps changing is left alone. The first few changes are taken up at once."""
    return min(5 * SECOND * 2 ** min(changes - 3, 20), _early(feed.refresh)) if changes > 3 else 0


def due(state: FeedState, retry_mode: RetryMode) -> Asks:
    return combined(repairs(state, retry_mode), updates(state, retry_mode))


def outstanding(state: FeedState, asks: Asks, days: DayRange) -> Asks:
    """What is left of a run's work when it starts. It also takes up files that changed while it waited."""
    lacking = due(state, RetryMode.ALL)
    left = {symbol: intersect(spans, asks.get(symbol, ())) for symbol, spans in lacking.items()}
    changed = updates(state, RetryMode.DUE) if state.feed.from_files else {}
    return on_days(state, combined(left, changed), days)


def combined(*asks: Asks) -> Asks:
    symbols = dict.fromkeys(symbol for ask in asks for symbol in ask)
    return {symbol: union(*(ask.get(symbol, ()) for ask in asks)) for symbol in symbols}


def on_days(state: FeedState, asks: Asks, days: DayRange) -> Asks:
    span = state.calendar.span_of(days.first, days.last)
    clipped = {symbol: clip(spans, span) for symbol, spans in asks.items() if symbol != UNKNOWN_SYMBOL}
    return {symbol: spans for symbol, spans in clipped.items() if spans}


def refetched_days(state: FeedState, refetch: Span) -> DayRanges:
    spans = [feed_span(state.feed, state.calendar).within(refetch).within(Span(-FOREVER, state.now))]
    if refetch.start == -FOREVER:  # retention is undone only for days that were named
        spans = subtract(spans, union(*(covered.pruned for covered in state.coverage.values())))
    return union(state.calendar.day_range(span) for span in spans if not span.empty)


def days_asked(state: FeedState, asks: Asks) -> DayRanges:
    return union(map(state.calendar.day_range, _joined(state, union(*asks.values()))))


def is_wanted(gap: Gap, retry_mode: RetryMode, now: int) -> bool:
    if retry_mode is RetryMode.ALL:
        return (gap.owed and not gap.in_doubt) or gap.reason is Reason.FILLED
    if gap.state is not State.OPEN or gap.retry_at is None:
        return False
    return gap.retry_at <= now if retry_mode is RetryMode.DUE else not gap.lasting


def _joined(state: FeedState, spans: Spans) -> Spans:
    between = (Span(before.end, after.start) for before, after in pairwise(spans))
    return union(spans, (span for span in between if not state.hours.trim(span)))


def _waiting(state: FeedState, covered: Coverage, retry_mode: RetryMode) -> Spans:
    """The time that failed too lately to be asked for again."""
    return union(
        attempt.span
        for attempt in covered.attempts
        if attempt.error
        and retry_mode is not RetryMode.ALL
        and (
            attempt.lasting
            if retry_mode is RetryMode.TRANSIENT
            else state.now < attempt.at + wait_after(attempt.failures, state.policy, lasting=attempt.lasting)
        )
    )


def _early(refresh: int) -> int:
    """A run takes time to start, and the feed must not turn stale meanwhile."""
    return refresh - min(refresh // 4, 2 * MINUTE)


def _refresh_is_due(state: FeedState, covered: Coverage, retry_mode: RetryMode) -> bool:
    # Past the feed's end no request reaches the present, though its last day may not be due for a while.
    last = (
        covered.asked_at if feed_span(state.feed, state.calendar).end <= state.now else covered.refreshed_at
    )
    if retry_mode is RetryMode.DUE:
        return state.now >= last + _early(state.feed.refresh)
    return retry_mode is RetryMode.ALL


def _changed(state: FeedState, covered: Coverage, retry_mode: RetryMode) -> Iterator[Span]:
    until = state.now
    if covered.refreshed_at >= covered.changed_at and not _refresh_is_due(state, covered, retry_mode):
        until = covered.refreshed_at  # what is left beyond that was unfinished when it was read
    waiting = union(map(state.calendar.whole_days, _waiting(state, covered, retry_mode)))
    barred = union(covered.pruned, waiting)
    # A file's days outside the feed stay changed for good, so they must bring no others with them.
    loadable = feed_span(state.feed, state.calendar).within(Span(-FOREVER, until))
    changed = union(map(state.calendar.whole_days, subtract(clip(covered.changed, loadable), barred)))
    yield from changed
    # Each span is a load of its own, which costs more than to read the few records between two again.
    between = (Span(before.end, after.start) for before, after in pairwise(changed))
    period = state.feed.period or (HOUR if state.feed.daily or state.feed.kind.spec.cadence else 0)
    short = (span for span in between if span.end - span.start <= _FEW_RECORDS * period)
    held = subtract(covered.held, barred)
    yield from (span for span in short if not subtract([span], held))


def _failed(covered: Coverage) -> bool:
    return bool(covered.attempts and covered.attempts[-1].error and covered.attempts[-1].to_present)


def _refresh(state: FeedState, covered: Coverage, retry_mode: RetryMode, ahead: int = 0) -> Iterator[Span]:
    """It counts as due if it will be within `ahead`."""
    feed, calendar, now = state.feed, state.calendar, state.now
    span, tonight = feed_span(feed, calendar), calendar.whole_days(Span(now, now + 1)).end
    start = _end_of_coverage(state, covered)
    recent = span.within(Span(now - feed.recheck, now))
    rechecking = not recent.empty and _recheck_is_due(state, covered, retry_mode, ahead)
    if clip(_waiting(state, covered, retry_mode), Span(min(start, recent.start), FOREVER)):
        return
    if _has_ended(feed, covered, recent.start if rechecking else now):
        return
    if rechecking:
        yield Span(calendar.whole_days(recent).start, tonight)
    # No later session will bring the after-hours records of the feed's last day.
    closed = covered.records and not state.hours.trim(Span(start, span.end))
    if closed and covered.asked_at < span.end + feed.delay <= now:
        yield Span(start, span.end)
    is_due = ahead or _failed(covered) or _refresh_is_due(state, covered, retry_mode)
    if is_due and _may_have_more(state, covered, start) and not covered.is_streaming(now, feed.step):
        yield Span(start, tonight)


def _recheck_is_due(state: FeedState, covered: Coverage, retry_mode: RetryMode, ahead: int) -> bool:
    """Bars are cheap enough for every sync to ask again, and adjusted dividends must keep up with them."""
    every_sync = state.feed.on_grid or (state.feed.daily and state.feed.prices is Prices.SPLIT_ADJUSTED)
    waited = state.now + ahead >= covered.rechecked_at + state.feed.recheck // 4
    return bool(covered.records) and (waited or (retry_mode is RetryMode.ALL and every_sync))


def _has_ended(feed: Feed, covered: Coverage, by: int) -> bool:
    ends = [each.span.start for each in covered.delisted if not each.inferred]
    if feed.has_catalog and covered.ended is not None:
        ends.append(covered.ended)
    return any(end <= by for end in ends)


def _may_have_more(state: FeedState, covered: Coverage, start: int) -> bool:
    """Whether the feed goes on, and its market has been open since the symbol was last whole."""
    feed, calendar, span = state.feed, state.calendar, feed_span(state.feed, state.calendar)
    whole_until = max(start, covered.held[-1].end) if covered.held else start
    finished = span.within(Span(whole_until, due_until(feed, calendar, state.now, covered.anchor)))
    was_open = bool(state.hours.trim(finished)) or finished.end > calendar.known.end
    return span.end > state.window.end and was_open


def _end_of_coverage(state: FeedState, covered: Coverage) -> int:
    """No further back than the trading day before the window's last: older time is a gap, to be repaired."""
    calendar = state.calendar
    last_day = calendar.day_of(state.window.end)
    earlier = calendar.session_days[calendar.session_days < day_number(last_day)]
    floor = day_from_number(earlier[-1]) if len(earlier) and last_day <= calendar.known_until else last_day
    return max(calendar.span_of(floor).start, _end_of_records(state, covered))


def _end_of_records(state: FeedState, covered: Coverage) -> int:
    if covered.vouched:
        return covered.vouched[-1].end
    if not covered.records:
        return -FOREVER
    if state.feed.daily:
        return state.calendar.whole_days(covered.records).end
    return covered.records.end - 1 + state.feed.step  # a tick's own time, as more may have come at it
