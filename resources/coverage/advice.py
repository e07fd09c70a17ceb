"""A gap in plain words, with the whole commands that settle it, for all that shows gaps to a person."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import DAY, format_time
from resources.core.wording import counted
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State
from resources.coverage.symptoms import LASTING_STEPS, Symptom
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
    Reason.BOOK_MISMATCH: ("has a book that may be wrong", "To use it as it is", "the book is as given"),
    Reason.ACTION_MISMATCH: (
        "disagrees with its splits and dividends",
        "If the actions on record are right",
        "the actions are right",
    ),
}
_MENDED = {
    Symptom.FILES_DIFFER: (
        'Once the wrong file is gone, or path lists the right one first, like ["fix.csv", "data/*.csv"]'
    ),
    Symptom.MANY_LOST: "If the file is damaged, once it is whole again",
    Symptom.NOT_POSITIVE: "Once the file has the right price, or a spread's feed has negative_prices = true",
    **dict.fromkeys(
        (Symptom.NO_PRICE, Symptom.HIGH_BELOW_LOW, Symptom.NEGATIVE_VOLUME, Symptom.FAR_OFF),
        "Once the file has the right values",
    ),
    **dict.fromkeys(
        LASTING_STEPS, "Once the files have one scale, or actions names a feed that has the split"
    ),
    Symptom.ALL_TWICE: "Once the file has each line only once",
    Symptom.CHANGED_LATER: "To load what the files hold now",
    **dict.fromkeys(
        (Symptom.LATE_START, Symptom.EARLY_STOP),
        "Once a file that path matches has that time, or timezone is mended",
    ),
}
# How a feed's files are read cannot change while it has rows.
_READ_AGAIN = "If the wrong columns are read, mend columns, and have the next sync load the files anew"
_IN_A_FILE = "Once a file that path matches has them"
_LEFT_BEHIND = (Symptom.MANY_LOST, Symptom.REWRITTEN, Symptom.PARTLY_AS_BEFORE)
_CAUSES = {
    Reason.NOT_FETCHED: "They have not been asked for yet.",
    Reason.NOT_RECORDED: "They were not recorded.",
    Reason.NO_TRADES: "Nothing traded.",
    Reason.NOT_LISTED: "It was not listed.",
    Reason.BEYOND_HISTORY: "The provider's history does not reach that far.",
    Reason.NOT_HELD: "No continuous series holds it then.",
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
    stuck = gap.lasting or stopped or (feed.from_files and gap.attempts > 0)
    return gap.owed and (gap.state is not State.OPEN or stuck)


def sync_command(feed: Feed) -> str:
    return shlex.join(["marketdata", "sync", feed.name])


def remedies(
    feed: Feed, calendar: Calendar, gap: Gap, symbols: Sequence[str], *, alone: bool = True
) -> Iterator[Remedy]:
    """No `symbols` means all. Unless `alone`, the gap stands for several with sound records between them."""
    commands = _Commands(feed, calendar, gap, symbols)
    if gap.reason is Reason.PRUNED:
        yield Remedy("To load them again", commands.refetch)
    elif gap.state is State.SUSPECT:
        yield from _for_doubt(feed, gap, commands, alone=alone)
    elif gap.reason is Reason.FETCH_FAILED or gap.symptom is Symptom.OUT_OF_REACH:
        yield Remedy("Once the cause is mended", commands.sync)
    elif gap.owed and feed.only_recorded:
        if gap.state is State.EXHAUSTED:
            yield Remedy("No source has them now. To go on without them", commands.accept("not recorded"))
        else:
            yield Remedy(
                "If the symbol is right, and nothing records it yet",
                shlex.join(["marketdata", "record", feed.name]),
            )
    elif gap.owed:
        yield from _for_hole(feed, gap, commands)


@dataclass(frozen=True)
class _Commands:
    feed: Feed
    calendar: Calendar
    gap: Gap
    symbols: Sequence[str]

    @property
    def sync(self) -> str:
        return sync_command(self.feed)

    @property
    def refetch(self) -> str:
        days = range_options(self.calendar, self.calendar.whole_days(self.gap.span))
        return " ".join([self.sync, "--refetch", *days])

    def accept(self, note: str) -> str:
        where = range_options(self.calendar, self.gap.span)
        return self.amend("accept", ["--reason", self.gap.reason.value, *where], note)

    def exclude(self, note: str) -> str:
        return self.amend("exclude", range_options(self.calendar, self.gap.span), note)

    def amend(self, action: str, options: list[str], note: str) -> str:
        chosen = (word for symbol in self.symbols for word in ("--symbol", symbol))
        return shlex.join(["marketdata", "gaps", action, self.feed.name, *chosen, *options, "--note", note])


def _for_doubt(feed: Feed, gap: Gap, commands: _Commands, *, alone: bool) -> Iterator[Remedy]:
    if gap.reason in (Reason.REBASED, Reason.LOST_TRADES, Reason.DISPUTED) and not feed.from_files:
        yield Remedy("To load those days again", commands.refetch)
    elif gap.reason is Reason.REBASED:
        yield Remedy("Once the files hold the whole history on the new basis", commands.sync)
    elif gap.reason is Reason.ACTION_MISMATCH and not _can_be_excluded(gap):
        yield Remedy(f"Once {feed.actions} or the setting prices is mended", commands.sync)
    if feed.from_files:
        yield from _for_files(gap, commands)
    _, when, note = _DOUBTS[gap.reason]
    if gap.symptom in LASTING_STEPS:
        when, note = "If it is a split or a real move", "a split or a real move"
    yield Remedy(when, commands.accept(note))
    if alone and _can_be_excluded(gap):
        wrong = "If the records are wrong, and the source cannot be mended"
        if feed.on_grid and gap.symptom in (Symptom.WIDE_RANGE, Symptom.ODD_OPEN):
            wrong += ". To blank only one value, add an option like --field low"
        yield Remedy(wrong, commands.exclude("wrong records"))


def _for_files(gap: Gap, commands: _Commands) -> Iterator[Remedy]:
    """Where the files or the settings are the likelier fault, mending them comes before accepting."""
    if gap.symptom is Symptom.MISREAD:
        yield Remedy(_READ_AGAIN, shlex.join(["marketdata", "drop", commands.feed.name]))
    if when := _MENDED.get(gap.symptom):
        yield Remedy(when, commands.sync)
    if gap.symptom in _LEFT_BEHIND:
        where = range_options(commands.calendar, gap.span)
        yield Remedy(
            "If the files are right as they are", commands.amend("retract", where, "not in the files")
        )


def _for_hole(feed: Feed, gap: Gap, commands: _Commands) -> Iterator[Remedy]:
    answered = gap.reason is not Reason.NOT_FETCHED and gap.symbol != UNKNOWN_SYMBOL
    at_an_end = gap.reason is Reason.PROVIDER_DELAY or _is_a_late_start(feed, commands.calendar, gap)
    when = _IN_A_FILE if answered and feed.from_files else "To ask now"
    if feed.continuous and gap.reason is Reason.PROVIDER_DELAY:
        when += ". If it has expired, the feed lacks the next contract, so add that first"
    mend = Remedy(when, commands.sync)
    # At either end of a symbol's files, one that is absent is likelier than a hole in the market.
    if mend_first := feed.from_files and at_an_end:
        yield mend
    if answered and needs_person(feed, gap):
        yield from _for_a_person(gap, commands, at_an_end=at_an_end)
    if not mend_first:
        yield mend


def _for_a_person(gap: Gap, commands: _Commands, *, at_an_end: bool) -> Iterator[Remedy]:
    # Many symbols that start or stop together are a failed download.
    if at_an_end and gap.reason is Reason.NOT_DELIVERED and commands.symbols:
        yield Remedy("If it was not listed yet", commands.amend("accept", ["--listings"], "listed later"))
    yield Remedy("If the hole is real", commands.accept("the source has no data"))
    if gap.reason is Reason.PROVIDER_DELAY and commands.symbols and not commands.feed.continuous:
        yield Remedy("If it was delisted", commands.amend("accept", ["--delisted"], "delisted"))


def _is_a_late_start(feed: Feed, calendar: Calendar, gap: Gap) -> bool:
    """Whether it takes in all of the feed's first session."""
    hours = calendar.expected_hours(feed)
    opens = hours.trim(Span(calendar.instant(feed.start), gap.span.end))
    session = opens and hours.trim(calendar.whole_days(Span(opens.start, opens.start + 1)))
    return bool(session and session.within(gap.span) == session)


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
        return gap.symptom not in LASTING_STEPS
    stale = gap.symptom is Symptom.PRICE_BEFORE_SPLIT
    return stale or gap.reason in (Reason.BAD_PRICE, Reason.DISPUTED, Reason.REBASED)


def _sentence(feed: Feed, calendar: Calendar, gap: Gap) -> str:
    who, when = feed.name if gap.symbol == UNKNOWN_SYMBOL else gap.symbol, period(feed, calendar, gap.span)
    if gap.state is State.SUSPECT:
        return f"{who} {_DOUBTS[gap.reason][0]} {when}: {gap.note}."
    if gap.state is State.ACCEPTED:
        return f"{who} has a gap {when} that was accepted: {gap.note}"
    if gap.reason is Reason.FILLED:
        return f"{who} lacks {feed.kind.value} of its own {when}, which were filled {gap.note}."
    if gap.symptom is Symptom.OUT_OF_REACH:
        return f"{who} lacks {feed.kind.plural} {when}. {gap.note}"
    refused = f" {gap.note}" if gap.state is State.EXHAUSTED and gap.note else ""
    return f"{who} lacks {feed.kind.plural} {when}. {_CAUSES.get(gap.reason) or _outcome(feed, gap)}{refused}"


def _outcome(feed: Feed, gap: Gap) -> str:
    if gap.reason is Reason.FETCH_FAILED:
        return f"Asking for them failed: {gap.note}" if gap.note else "Asking for them failed."
    if gap.reason is Reason.PROVIDER_DELAY:
        return "Its files stop before then." if feed.from_files else "The provider has nothing so recent yet."
    if feed.from_files:
        return "Its files do not hold them."
    asked = f"The provider was asked {counted(gap.attempts, 'time')}, and did not give them."
    return asked if gap.state is State.EXHAUSTED else f"{asked} It will be asked again."
