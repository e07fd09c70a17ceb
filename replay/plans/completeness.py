"""What a plan lacks. It follows from the ledger, and only the words of a refusal from the present time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import cast

import numpy as np

from replay.errors import IncompletePlanError
from replay.plans.manifest import GapNote, Stretch, is_lacking, span_of
from resources.calendars.calendar import Calendar, Hours, feed_calendar
from resources.calendars.grid import bar_grid
from resources.core.intervals import Span, Spans, clip, subtract
from resources.core.times import SECOND, format_time, to_datetime
from resources.coverage.advice import advise, bound
from resources.coverage.gaps import (
    UNKNOWN_SYMBOL,
    Gap,
    Reason,
    State,
    feed_span,
    feed_symbols,
    find_gaps,
    join_gaps,
)
from resources.coverage.state import Coverage
from resources.kinds import Kind
from resources.settings.model import BackfillSettings, Feed

OUTSIDE_SPAN, OUTSIDE_CALENDAR, NOT_IN_FEED = "outside_span", "outside_calendar", "not_in_feed"
_GAPS_NAMED = 10
_ADVICE = {
    OUTSIDE_SPAN: "Move the feed's start or end to take in the range, and run `marketdata sync`.",
    NOT_IN_FEED: "Add each symbol that is not_in_feed to that feed, and run `marketdata sync`.",
    OUTSIDE_CALENDAR: "A newer exchange_calendars may know the holidays of those days.",
}


def calendar_over(feed: Feed, *moments: date | int, until: int | None = None) -> Calendar:
    """The feed's calendar, reaching over these moments and, if the feed has no end, `until` then."""
    moments += (feed.start,) if feed.end or until is None else (until,)
    days = [moment if isinstance(moment, date) else to_datetime(moment).date() for moment in moments]
    first, last = min(feed.start, *days), max(feed.end or feed.start, *days)
    return feed_calendar(feed.model_copy(update={"start": first, "end": last}))


def symbols_in(feed: Feed, coverage: Mapping[str, Coverage], span: Span) -> list[str]:
    """A symbol that has left the settings counts only where it has rows."""
    if not feed.symbols:
        return sorted(coverage)
    with_rows = (s for s, state in coverage.items() if state.records and not state.records.within(span).empty)
    return sorted({*feed_symbols(feed, coverage), *with_rows})


def gaps_in(
    feed: Feed,
    calendar: Calendar,
    coverage: Mapping[str, Coverage],
    symbols: Sequence[str],
    span: Span,
    policy: BackfillSettings,
    members: Mapping[str, Spans] | None = None,
) -> tuple[list[GapNote], list[Stretch]]:
    """Every gap, and the stretches that those which are lacking add up to. Only `members` are owed."""
    hours, chosen = calendar.expected_hours(feed), set(symbols or [UNKNOWN_SYMBOL])
    # A universe or a feed of prices may ask for a symbol that this feed does not have.
    from_others = coverage and (members is not None or feed.kind is Kind.ACTIONS)
    strangers = chosen - {*coverage, *feed.symbols, UNKNOWN_SYMBOL} if from_others else set()
    only_chosen = feed.model_copy(update={"symbols": tuple(chosen - strangers) or (UNKNOWN_SYMBOL,)})

    def owed(symbol: str, piece: Span) -> Spans:
        return (piece,) if members is None else clip(members.get(symbol, ()), piece)

    # A bar that opens in the range belongs to it, though it closes later.
    window = Span(span.start, span.end + 2 * feed.step).within(feed_span(feed, calendar))
    found = [
        gap._replace(span=inside)
        for gap in find_gaps(only_chosen, calendar, coverage, window, policy)
        for part in (owed(gap.symbol, span) if gap.symbol in chosen else ())
        if (inside := gap.part(part, hours) or _early_bar(feed, calendar, coverage, gap, part))
    ]
    outside = [
        (symbol, part, reason)
        for piece, reason in _outside(feed, calendar, span)
        for symbol in chosen - strangers
        for part in owed(symbol, piece)
    ]
    outside += [
        (s, part, NOT_IN_FEED) for s in strangers for part in filter(None, map(hours.trim, owed(s, span)))
    ]
    notes = [
        _note(feed, gap.symbol, gap.span, gap.reason.value, gap.state, gap.attempts, gap.note)
        for gap in join_gaps(found, hours)
    ] + [_note(feed, symbol, piece, reason, State.OPEN) for symbol, piece, reason in outside]
    lacking = [(gap.symbol, gap.span) for gap in found if gap.owed or gap.reason is Reason.PRUNED]
    alike = (Gap(symbol, piece, Reason.NOT_FETCHED, State.OPEN) for symbol, piece, *_ in [*lacking, *outside])
    return (
        [note for *_, note in sorted(notes, key=lambda keyed: keyed[:2])],
        [stretch(gap.symbol, gap.span) for gap in join_gaps(alike, hours)],
    )


def _early_bar(
    feed: Feed, calendar: Calendar, coverage: Mapping[str, Coverage], gap: Gap, span: Span
) -> Span | None:
    """A bar that counts from the clock hour may open within a range that ends before the market opens."""
    if not feed.on_grid or gap.in_doubt or gap.span.start < span.end:
        return None
    grid = bar_grid(calendar, feed.step, coverage.get(gap.symbol, Coverage()).anchor)
    opens = int(grid.slot_starts(np.array([gap.span.start]))[0])
    return Span(opens, span.end) if span.start <= opens < span.end else None


def joined(gaps: Sequence[GapNote], hours: Hours) -> list[Stretch]:
    """The time that they take in, whatever their reasons."""
    alike = (Gap(gap["symbol"], span_of(gap), Reason.NOT_FETCHED, State.OPEN) for gap in gaps)
    return [stretch(gap.symbol, gap.span) for gap in join_gaps(alike, hours)]


def stretch(symbol: str, span: Span) -> Stretch:
    return {"symbol": symbol, "from": format_time(span.start), "to": format_time(span.end)}


def refuse_if_lacking(
    gaps: Sequence[GapNote],
    feeds: Sequence[tuple[Feed, Calendar]],
    now: int,
    gaps_today: Callable[[], Sequence[GapNote]] | None,
) -> None:
    """`gaps_today` is for a plan with an earlier `as_of`, which nothing that is done now can mend."""
    if not (lacking := [gap for gap in gaps if is_lacking(gap)]):
        return
    named = {feed.name: (feed, calendar) for feed, calendar in feeds}
    today = None if gaps_today is None else [gap for gap in gaps_today() if is_lacking(gap)]
    lines = [
        line for gap in lacking[:_GAPS_NAMED] for line in _explained(*named[gap["feed"]], gap, now, today)
    ]
    if len(lacking) > _GAPS_NAMED:
        lines.append(
            f"  and {len(lacking) - _GAPS_NAMED:,} more, which `marketdata gaps --summary` groups by cause"
        )
    count = "a gap" if len(lacking) == 1 else f"{len(lacking):,} gaps"
    reasons = (gap["reason"] for gap in (lacking if today is None else today) if span_of(gap).start < now)
    advice = dict.fromkeys(_ADVICE[reason] for reason in reasons if reason in _ADVICE)
    otherwise = (
        "Or narrow the range. --allow-gaps (allow_gaps in Python or the Launchpad) makes a plan that is "
        "marked incomplete."
    )
    raise IncompletePlanError(
        "\n".join([f"No plan was made, because the range has {count}:", *lines, *advice, otherwise])
    )


def _explained(
    feed: Feed, calendar: Calendar, note: GapNote, now: int, today: Sequence[GapNote] | None
) -> Iterator[str]:
    span = calendar.whole_days(span_of(note)) if feed.daily else span_of(note)
    start, end = (bound(calendar, edge) if feed.daily else format_time(edge) for edge in span)
    yield f"  {feed.name} {note['symbol']} from {start} to {end}: {note['reason']}, {note['state']}"
    if span.end > now:
        yield f"    The range ends in the future. End it before {format_time(now - now % SECOND)}."
    if span.end > now and span.start >= now - feed.delay - feed.refresh - feed.step:
        return
    if today is not None:
        its = (
            gap
            for gap in today
            if gap["feed"] == feed.name and note["symbol"] in (gap["symbol"], UNKNOWN_SYMBOL)
        )
        if all(span_of(gap).within(span).empty for gap in its):
            yield "    This was loaded or settled only after as_of. Give a later as_of, or none."
            return
        yield "    What is loaded or settled from now on counts only with a later as_of, or none."
    if note["reason"] == OUTSIDE_SPAN and feed.kind is Kind.ACTIONS and feed.ends_with_data:
        yield "    A list of actions speaks only up to its last change. If it has nothing new, touch it."
    if note["reason"] not in _ADVICE:
        span = span.within(Span(span.start, now))
        why = Reason(note["reason"]), State(note["state"]), note["attempts"], note["note"]
        yield from (f"    {line}" for line in advise(feed, calendar, Gap(note["symbol"], span, *why)).lines)


def _outside(feed: Feed, calendar: Calendar, span: Span) -> Iterator[tuple[Span, str]]:
    known = () if calendar.known.empty else (calendar.known,)
    for piece in subtract([span], known):
        yield piece, OUTSIDE_CALENDAR
    for piece in subtract([span.within(calendar.known)], (feed_span(feed, calendar),)):
        if trading := calendar.expected_hours(feed).trim(piece):
            yield trading, OUTSIDE_SPAN


def _note(
    feed: Feed, symbol: str, span: Span, reason: str, state: State, attempts: int = 0, note: str = ""
) -> tuple[str, Span, GapNote]:
    """After the keys that it is sorted by. A failure's text stays behind, since plans are passed around."""
    why = {"reason": reason, "state": state.value, "attempts": attempts}
    said = (
        note if state in (State.ACCEPTED, State.SUSPECT, State.EXHAUSTED) or reason == Reason.FILLED else ""
    )
    return symbol, span, cast(GapNote, {"feed": feed.name, **stretch(symbol, span), **why, "note": said})
