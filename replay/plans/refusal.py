"""Refusing a plan over gaps, with what to do about each."""

from collections.abc import Callable, Iterator, Sequence

from replay.errors import IncompletePlanError
from replay.history.gaps import (
    MEMBER_NOT_LISTED,
    NO_CONTRACT,
    NOT_IN_FEED,
    OUTSIDE_CALENDAR,
    OUTSIDE_SPAN,
    causes,
)
from replay.history.ledger import Ledger
from replay.history.scope import Scope
from replay.notes import GapNote, span_of
from resources.core.intervals import Span
from resources.core.times import SECOND, format_time
from resources.coverage.advice import advise, bound
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State

_GAPS_NAMED = 10
_ADVICE = {
    OUTSIDE_SPAN: "Move the feed's start or end to take in the range, and run `marketdata sync`.",
    NOT_IN_FEED: "Add each symbol that is not_in_feed to that feed, and run `marketdata sync`.",
    MEMBER_NOT_LISTED: "A member was not listed then. Mend its dates in the universe's file, or its listing.",
    NO_CONTRACT: "The series holds no contract then. Keep to the days that it has, or add that contract.",
    "beyond_history": "The provider's history does not reach that far. Begin the range where it does.",
    OUTSIDE_CALENDAR: "A newer exchange_calendars may know the holidays of those days.",
}
_OTHERWISE = (
    "Or narrow the range. --allow-gaps (allow_gaps in Python or the Launchpad) makes a plan that is "
    "marked incomplete."
)


def refuse_if_lacking(
    ledger: Ledger, scopes: Sequence[Scope], now: int, scopes_today: Callable[[], Sequence[Scope]] | None
) -> None:
    """`scopes_today` is for a plan with an earlier `as_of`, which nothing that is done now can mend."""
    if not (lacking := _lacking(scopes)):
        return
    today = None if scopes_today is None else _lacking(scopes_today())
    by_name = {scope.feed.name: scope for scope in scopes}
    count = "a gap" if len(lacking) == 1 else f"{len(lacking):,} gaps"
    lines = [f"No plan was made, because the range has {count}:"]
    for gap in lacking[:_GAPS_NAMED]:
        lines += _explained(ledger, by_name[gap["feed"]], gap, now, today)
    if (more := len(lacking) - _GAPS_NAMED) > 0:
        lines.append(f"  and {more:,} more, which `marketdata gaps --summary` groups by cause")
    standing = lacking if today is None else today
    reasons = dict.fromkeys(gap["reason"] for gap in standing if span_of(gap).start < now)
    lines += filter(None, map(_ADVICE.get, reasons))
    raise IncompletePlanError("\n".join([*lines, _OTHERWISE]))


def _lacking(scopes: Sequence[Scope]) -> list[GapNote]:
    return [gap for scope in scopes for gap in scope.lacking]


def _explained(
    ledger: Ledger, scope: Scope, note: GapNote, now: int, today: Sequence[GapNote] | None
) -> Iterator[str]:
    feed, calendar, span = scope.feed, scope.calendar, span_of(note)
    start, end = map(format_time, span)
    if feed.daily:
        span = calendar.whole_days(span)
        start, end = bound(calendar, span.start), bound(calendar, span.end)
    yield f"  {feed.name} {note['symbol']} from {start} to {end}: {note['reason']}, {note['state']}"
    if span.end > now:
        yield f"    The range ends in the future. End it before {format_time(now - now % SECOND)}."
        if span.start >= now - feed.delay - feed.refresh - feed.step:
            return
    if today is not None:
        if not any(_overlaps(gap, note, span) for gap in today):
            yield "    This was loaded or settled only after as_of. Give a later as_of, or none."
            return
        yield "    What is loaded or settled from now on counts only with a later as_of, or none."
    if note["reason"] == OUTSIDE_SPAN and feed.kind.spec.files.covers_quiet_days and feed.ends_with_data:
        yield "    A list of actions speaks only up to its last change. If it has nothing new, touch it."
    if note["reason"] not in _ADVICE:
        for gap in _to_settle(ledger, scope, note, span.within(Span(span.start, now))):
            yield from (f"    {line}" for line in advise(feed, calendar, gap).lines)


def _to_settle(ledger: Ledger, scope: Scope, note: GapNote, span: Span) -> list[Gap]:
    symbol, state = note["symbol"], State(note["state"])
    gap = Gap(symbol, span, Reason(note["reason"]), state, note["attempts"], note["note"])
    if state is not State.SUSPECT:
        return [gap]
    return causes(scope.feed, scope.calendar, ledger.coverage(scope.feed)[symbol], note) or [gap]


def _overlaps(gap: GapNote, note: GapNote, span: Span) -> bool:
    same = gap["feed"] == note["feed"] and note["symbol"] in (gap["symbol"], UNKNOWN_SYMBOL)
    return same and not span_of(gap).within(span).empty
