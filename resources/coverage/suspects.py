"""From a symbol's flags to the time that is in doubt, and why."""

from collections.abc import Iterable, Iterator
from math import log
from typing import NamedTuple

from resources.calendars.calendar import Hours
from resources.core.intervals import Span, Spans, subtract, union
from resources.core.times import DAY
from resources.coverage.flags import Flag, Label, flagged
from resources.coverage.state import Coverage
from resources.settings.model import Feed

_LONGEST_EXCURSION = 366 * DAY
_STAYS = ", and not back"


class Suspect(NamedTuple):
    reason: str
    span: Span
    note: str


def suspects(feed: Feed, state: Coverage, hours: Hours, unlisted: Spans) -> Iterator[Suspect]:
    flags = state.flags
    steps, spikes = (
        [flag for flag in flags.get(label, ()) if max(flag.size, 1 / flag.size) >= feed.max_jump]
        for label in (Label.STEP, Label.SPIKE)
    )
    yield from _disjoint("price_jump", [*_excursions(steps, flagged(flags, Label.FIRST)), *spikes])
    for label in (Label.BAD_PRICE, Label.DISPUTED):
        yield from _disjoint(label.value, flags.get(label, ()))
    for label in (Label.REBASED, Label.LOST_TRADES):
        yield from _trimmed(_disjoint(label.value, flags.get(label, ())), hours)
    if feed.max_silence != 0:
        explained = union(unlisted, flagged(flags, Label.LOST_TRADES))
        silent = _disjoint(
            "silence", _prolonged(flags.get(Label.SILENCE, ()), flags.get(Label.IDLE, ()), hours)
        )
        yield from _trimmed(
            (s._replace(span=left) for s in silent for left in subtract([s.span], explained)), hours
        )


def is_lasting_step(note: str) -> bool:
    return note.endswith(_STAYS)


def _excursions(steps: list[Flag], first: Spans) -> Iterator[Flag]:
    """Where a step is undone by the next, all that lies between them is on the wrong scale."""
    at = 0
    while at < len(steps):
        step, back = steps[at], steps[min(at + 1, len(steps) - 1)]
        if (
            abs(log(step.size) + log(back.size)) < max(log(2), abs(log(step.size)) / 4)
            and back.span.start - step.span.start <= _LONGEST_EXCURSION
        ):
            yield step._replace(span=Span(step.span.start, back.span.start), note=f"{step.note}, and back")
            at += 2
        else:
            if first and not at:
                yield step._replace(span=Span(first[0].start, step.span.end))
            else:
                yield step._replace(note=step.note + _STAYS)
            at += 1


def _prolonged(silences: tuple[Flag, ...], idle: tuple[Flag, ...], hours: Hours) -> Iterator[Flag]:
    """Filler that goes on from a silence is as suspect, though it lasts long enough to look like a habit."""
    last = None
    for flag in sorted([*silences, *idle]):
        if flag.note:
            last = flag
        elif last and not hours.trim(Span(last.span.end, flag.span.start)):
            last = last._replace(span=flag.span)
        else:
            continue
        yield last


def _disjoint(reason: str, flags: Iterable[Flag]) -> Iterator[Suspect]:
    """Where flags overlap, the earlier one speaks for both."""
    end = None
    for flag in sorted(flags):
        span = flag.span if end is None else Span(max(flag.span.start, end), flag.span.end)
        if not span.empty:
            end = span.end
            yield Suspect(reason, span, flag.note)


def _trimmed(found: Iterable[Suspect], hours: Hours) -> Iterator[Suspect]:
    return (suspect._replace(span=span) for suspect in found if (span := hours.trim(suspect.span)))
