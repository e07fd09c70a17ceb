"""A gap in plain words, with the whole commands that settle it, for all that shows gaps to a person."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import DAY, format_time
from resources.core.wording import counted
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State
from resources.coverage.suspects import BOTH_SIDES_OF_A_SPLIT, is_lasting_step
from resources.settings.model import Feed

_LONGEST_DELAY = 3 * DAY  # past this, the symbol may have ended
# For each kind of doubt: what is seen, when to accept it, and the note that plans then show.
_DOUBTS = {
    Reason.PRICE_JUMP: ("has a jump in its price", "If the move is real", "a real move"),
    Reason.BAD_PRICE: ("has a bad price", "If the market really gave that", "a real price"),
    Reason.SILENCE: ("is unusually silent", "If it really did not trade", "it did not trade"),
    Reason.LOST_TRADES: ("seems to have lost trades", "To go on without them", "some trades are lost"),
    Reason.DISPUTED: ("has records that disagree", "To keep what is stored", "kept as stored"),
    Reason.REBASED: ("has prices on an older basis", "To keep them as they are", "on an older basis"),
    Reason.ACTION_MISMATCH: (
        "disagrees with its splits and dividends",
        "If the actions on record are right",
        "the actions are right",
    ),
}
_CAUSES = {
    Reason.NOT_FETCHED: "They have not been asked for yet.",
    Reason.NO_TRADES: "Nothing traded.",
    Reason.NOT_LISTED: "It was not listed.",
    Reason.BEYOND_HISTORY: "The provider's history does not reach that far.",
    Reason.PRUNED: "Retention removed them.",
}


class Remedy(NamedTuple):
    when: str  # such as "If the hole is real"
    command: str  # quoted for a POSIX shell


class Advice(NamedTuple):
    sentence: str  # plain text that holds users' symbols and notes, so escape it in Markdown or HTML
    remedies: tuple[Remedy, ...]  # alternatives; none if the gap is settled or accepted

    @property
    def lines(self) -> list[str]:
        """Each command has a line of its own, so that it can be copied whole."""
        ways = (line for when, command in self.remedies for line in (f"{when}:", f"  {command}"))
        return [self.sentence, *ways]


def advise(feed: Feed, calendar: Calendar, gap: Gap) -> Advice:
    return Advice(_sentence(feed, calendar, gap), tuple(remedies(feed, calendar, gap, [gap.symbol])))


def needs_person(feed: Feed, gap: Gap) -> bool:
    """Whether it is owed, and neither `sync` nor a sensor can be expected to mend it."""
    stopped = gap.reason is Reason.PROVIDER_DELAY and gap.span.end - gap.span.start >= _LONGEST_DELAY
    stuck = gap.lasting or stopped or (feed.watched and gap.attempts > 0)
    return gap.owed and (gap.state is not State.OPEN or stuck)


def sync_command(feed: Feed) -> str:
    return shlex.join(["marketdata", "sync", feed.name])


def remedies(
    feed: Feed, calendar: Calendar, gap: Gap, symbols: Sequence[str], *, alone: bool = True
) -> Iterator[Remedy]:
    """No `symbols` means all. Unless `alone`, the gap stands for several with sound records between them."""
    sync, where = sync_command(feed), range_options(calendar, gap.span)

    def refetch() -> str:
        return " ".join([sync, "--refetch", *range_options(calendar, calendar.whole_days(gap.span))])

    def amend(action: str, options: list[str], note: str) -> str:
        chosen = (word for symbol in symbols for word in ("--symbol", symbol))
        return shlex.join(["marketdata", "gaps", action, feed.name, *chosen, *options, "--note", note])

    def accept(note: str) -> str:
        return amend("accept", ["--reason", gap.reason.value, *where], note)

    if gap.reason is Reason.PRUNED:
        yield Remedy("To load them again", refetch())
    elif gap.state is State.SUSPECT:
        if gap.reason in (Reason.REBASED, Reason.LOST_TRADES, Reason.DISPUTED) and not feed.watched:
            yield Remedy("To load those days again", refetch())
        elif gap.reason is Reason.REBASED:
            yield Remedy("Once the files hold the whole history on the new basis", sync)
        elif gap.reason is Reason.ACTION_MISMATCH and not _can_be_excluded(gap):
            yield Remedy(f"Once {feed.actions} or the setting prices is mended", sync)
        _, when, note = _DOUBTS[gap.reason]
        if is_lasting_step(gap.note):
            when, note = "If it is a split or a real move", "a split or a real move"
        yield Remedy(when, accept(note))
        if alone and _can_be_excluded(gap):
            wrong = "If the records are wrong, and the source cannot be mended"
            yield Remedy(wrong, amend("exclude", where, "wrong records"))
    elif gap.reason is Reason.FETCH_FAILED or _is_unreached(gap):
        yield Remedy("Once the cause is mended", sync)
    elif gap.owed:
        answered = gap.reason is not Reason.NOT_FETCHED and gap.symbol != UNKNOWN_SYMBOL
        if answered and needs_person(feed, gap):
            yield Remedy("If the hole is real", accept("the source has no data"))
            # Many symbols that stop together are a failed download.
            if gap.reason is Reason.PROVIDER_DELAY and symbols:
                yield Remedy("If it was delisted", amend("accept", ["--delisted"], "delisted"))
        yield Remedy("Once a file has them" if answered and feed.watched else "To ask now", sync)


def bound(calendar: Calendar, ns: int) -> str:
    """As `--from` and `--to` take it: a date, if it is the start of one."""
    day = calendar.day_of(ns)
    return day.isoformat() if calendar.instant(day) == ns else format_time(ns)


def range_options(calendar: Calendar, span: Span) -> list[str]:
    return ["--from", bound(calendar, span.start), "--to", bound(calendar, span.end)]


def period(feed: Feed, calendar: Calendar, span: Span) -> str:
    """For a sentence. Whole days are named by the first and the last, so not as `--to` takes them."""
    hours = calendar.expected_hours(feed)
    first, last = calendar.days_of(span)
    if (
        feed.daily
        or calendar.span_of(first, last) == span
        or hours.trim(calendar.span_of(first, last)) == span
    ):
        return f"on {first}" if first == last else f"on the days {first} through {last}"
    return f"between {format_time(span.start)} and {format_time(span.end)}"


def _can_be_excluded(gap: Gap) -> bool:
    """A step that is never undone would only move on to the next record."""
    if gap.reason is Reason.PRICE_JUMP:
        return not is_lasting_step(gap.note)
    stale = gap.note.startswith(BOTH_SIDES_OF_A_SPLIT)
    return stale or gap.reason in (Reason.BAD_PRICE, Reason.DISPUTED, Reason.REBASED)


def _is_unreached(gap: Gap) -> bool:
    """Whether it lies outside a feed of actions, so that nobody has asked for it."""
    return gap.state is State.EXHAUSTED and gap.symbol == UNKNOWN_SYMBOL and bool(gap.note)


def _sentence(feed: Feed, calendar: Calendar, gap: Gap) -> str:
    who, when = feed.name if gap.symbol == UNKNOWN_SYMBOL else gap.symbol, period(feed, calendar, gap.span)
    if gap.state is State.SUSPECT:
        return f"{who} {_DOUBTS[gap.reason][0]} {when}: {gap.note}."
    if gap.state is State.ACCEPTED:
        return f"{who} has a gap {when} that was accepted: {gap.note}"
    if gap.reason is Reason.FILLED:
        return f"{who} lacks {feed.kind.value} of its own {when}, which were filled {gap.note}."
    if _is_unreached(gap):
        return f"{who} lacks {feed.kind.value} {when}. {gap.note}"
    refused = f" {gap.note}" if gap.state is State.EXHAUSTED and gap.note else ""
    return f"{who} lacks {feed.kind.value} {when}. {_CAUSES.get(gap.reason) or _outcome(feed, gap)}{refused}"


def _outcome(feed: Feed, gap: Gap) -> str:
    if gap.reason is Reason.FETCH_FAILED:
        return f"Asking for them failed: {gap.note}" if gap.note else "Asking for them failed."
    if gap.reason is Reason.PROVIDER_DELAY:
        return "Its files stop before then." if feed.watched else "The provider has nothing so recent yet."
    if feed.watched:
        return "Its files do not hold them."
    asked = f"The provider was asked {counted(gap.attempts, 'time')}, and did not give them."
    return asked if gap.state is State.EXHAUSTED else f"{asked} It will be asked again."
