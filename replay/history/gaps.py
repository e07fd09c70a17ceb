"""The gaps of a feed over a range. They follow from the ledger, and never from the present time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import islice
from operator import itemgetter
from typing import cast

import numpy as np

from replay.history.instruments import Members
from replay.notes import GapNote, Stretch, span_of, stretch
from resources.calendars.calendar import Calendar, Hours, feed_calendar
from resources.calendars.grid import bar_grid
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import to_datetime
from resources.coverage.aftermath import aftermaths, symbol_gaps
from resources.coverage.gap_rules import find_gaps
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State, feed_span, feed_symbols, join_gaps
from resources.coverage.state import Coverage
from resources.coverage.symptoms import LASTING_STEPS
from resources.settings.model import BackfillSettings, Feed

OUTSIDE_SPAN, OUTSIDE_CALENDAR, NOT_IN_FEED = "outside_span", "outside_calendar", "not_in_feed"
MEMBER_NOT_LISTED, NO_CONTRACT = "member_not_listed", "no_contract"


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
    members: Members | None = None,
) -> list[GapNote]:
    """By symbol and time, settled ones too. With `members`, only their time is owed."""
    hours, chosen = calendar.expected_hours(feed), set(symbols or [UNKNOWN_SYMBOL])
    owed = dict.fromkeys(chosen, (span,))
    if members is not None:
        owed = {symbol: clip(members.get(symbol, ()), span) for symbol in chosen}
    # A universe or a feed of prices may ask for a symbol that this feed does not have.
    strangers = {}
    if coverage and (members is not None or feed.kind.spec.adjusts_prices):
        strangers = {
            symbol: owed.pop(symbol) for symbol in chosen - {*coverage, *feed.symbols, UNKNOWN_SYMBOL}
        }
    notes = [
        _note(feed, gap.symbol, gap.span, gap.reason.value, gap.state, gap.attempts, gap.note)
        for gap in _in_ledger(feed, calendar, coverage, owed, span, policy)
    ]
    for piece, reason in _outside(feed, calendar, span):
        notes += [_note(feed, symbol, part, reason) for symbol in owed for part in clip(owed[symbol], piece)]
    for symbol, spans in strangers.items():
        notes += [_note(feed, symbol, part, NOT_IN_FEED) for part in filter(None, map(hours.trim, spans))]
    return list(map(itemgetter(2), sorted(notes, key=itemgetter(0, 1))))


def _in_ledger(
    feed: Feed,
    calendar: Calendar,
    coverage: Mapping[str, Coverage],
    owed: Mapping[str, Spans],
    span: Span,
    policy: BackfillSettings,
) -> list[Gap]:
    hours = calendar.expected_hours(feed)

    def owed_parts(gaps: Iterable[Gap]) -> Iterator[Gap]:
        for gap in gaps:
            for part in owed.get(gap.symbol, ()):
                if inside := gap.part(part, hours) or _early_bar(feed, calendar, coverage, gap, part):
                    yield gap._replace(span=inside)

    only_these = feed.model_copy(update={"symbols": tuple(owed) or (UNKNOWN_SYMBOL,)})
    # A bar that opens in the range belongs to it, though it closes later.
    window = Span(span.start, span.end + 2 * feed.step).within(feed_span(feed, calendar))
    found, later = find_gaps(only_these, calendar, coverage, window, policy), []
    for symbol in owed.keys() & coverage:
        later += (each.later for each in aftermaths(feed, calendar, symbol, coverage[symbol]))
    # The time after a jump begins with the jump, which is then not listed again.
    jumps = {(gap.symbol, gap.span.start) for gap in later}
    found = [g for g in found if not (g.symptom in LASTING_STEPS and (g.symbol, g.span.start) in jumps)]
    return [*join_gaps(owed_parts(found), hours), *join_gaps(owed_parts(later), hours)]


def unlisted_members(
    feed: Feed, hours: Hours, gaps: Iterable[GapNote], universe: Members, reason: str = MEMBER_NOT_LISTED
) -> Iterator[GapNote]:
    """A universe or series that holds a symbol while it is not listed asks for prices that nobody has."""
    for gap in gaps:
        if gap["reason"] == Reason.NOT_LISTED:
            for part in filter(None, map(hours.trim, clip(universe.get(gap["symbol"], ()), span_of(gap)))):
                yield _note(feed, gap["symbol"], part, reason)[2]


def without_contract(
    feed: Feed, hours: Hours, series: str, held: Iterable[Span], owed: Span
) -> Iterator[GapNote]:
    for part in filter(None, map(hours.trim, subtract([owed], union(held)))):
        yield _note(feed, series, part, NO_CONTRACT)[2]


def causes(feed: Feed, calendar: Calendar, state: Coverage, note: GapNote) -> list[Gap]:
    """What is to be settled for a suspect gap, with the symptom that its note only puts in words."""
    symbol, span = note["symbol"], span_of(note)
    jumps = [
        each for each in aftermaths(feed, calendar, symbol, state) if not each.later.span.within(span).empty
    ]
    if any(each.later.note == note["note"] for each in jumps):
        return [each.jump for each in jumps]
    alike = (gap for gap in symbol_gaps(feed, calendar, symbol, state, span) if gap.note == note["note"])
    return [gap._replace(span=span) for gap in islice(alike, 1)]


def _early_bar(
    feed: Feed, calendar: Calendar, coverage: Mapping[str, Coverage], gap: Gap, span: Span
) -> Span | None:
    """A bar that counts from the clock hour may open within a range that ends before the market opens."""
    if not feed.on_grid or gap.in_doubt or gap.span.start < span.end:
        return None
    grid = bar_grid(calendar, feed.step, coverage.get(gap.symbol, Coverage()).anchor)
    opens = int(grid.slot_starts(np.array([gap.span.start]))[0])
    return Span(opens, span.end) if span.start <= opens < span.end else None


def part_of(gap: GapNote, span: Span, hours: Hours) -> GapNote | None:
    """As a reading of `span` would list it."""
    whole = span_of(gap)
    if (inside := whole.within(span)).empty:
        return None
    if inside != whole and gap["state"] != "suspect" and gap["reason"] != OUTSIDE_CALENDAR:
        inside = hours.trim(inside)
    return inside and {**gap, **stretch(gap["symbol"], inside)}


def joined(gaps: Iterable[GapNote], hours: Hours) -> list[Stretch]:
    """The time that they take in, whatever their reasons."""
    alike = (Gap(gap["symbol"], span_of(gap), Reason.NOT_FETCHED, State.OPEN) for gap in gaps)
    return [stretch(gap.symbol, gap.span) for gap in join_gaps(alike, hours)]


def _outside(feed: Feed, calendar: Calendar, span: Span) -> Iterator[tuple[Span, str]]:
    known = () if calendar.known.empty else (calendar.known,)
    for piece in subtract([span], known):
        yield piece, OUTSIDE_CALENDAR
    for piece in subtract([span.within(calendar.known)], (feed_span(feed, calendar),)):
        if trading := calendar.expected_hours(feed).trim(piece):
            yield trading, OUTSIDE_SPAN


def _note(
    feed: Feed,
    symbol: str,
    span: Span,
    reason: str,
    state: State = State.OPEN,
    attempts: int = 0,
    note: str = "",
) -> tuple[str, Span, GapNote]:
    """After the keys that it is sorted by. A failure's text stays behind, since plans are passed around."""
    shown = state in (State.ACCEPTED, State.SUSPECT, State.EXHAUSTED) or reason == Reason.FILLED
    why = {"reason": reason, "state": state.value, "attempts": attempts, "note": note if shown else ""}
    return symbol, span, cast(GapNote, {"feed": feed.name, **stretch(symbol, span), **why})
