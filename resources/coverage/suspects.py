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
_STAYS, _TO_AND_FRO = ", and not back", ", and then to and fro"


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
    return note.endswith((_STAYS, _TO_AND_FRO))


def _excursions(steps: list[Flag], first: Spans) -> Iterator[Flag]:
    """Where a step is undone by the next, all that lies between them is on the wrong scale."""
    chains: list[list[Flag]] = []
    for step in steps:
        if chains and _undoes(step, chains[-1][-1]):
            chains[-1].append(step)
        else:
            chains.append([step])
    for chain in chains:
        step, opening = chain[0], first[0].start if first and chain is chains[0] else None
        if len(chain) % 2 and opening is not None:  # it began on the wrong scale
            yield step._replace(span=Span(opening, step.span.end))
            chain = chain[1:]
        if len(chain) % 2:  # it ends on another scale than it began on, and either may be the wrong one
            yield step._replace(
                span=Span(step.span.start, chain[-1].span.end),
                note=step.note + (_TO_AND_FRO if chain[1:] else _STAYS),
            )
            continue
        for out, back in zip(chain[::2], chain[1::2], strict=True):
            yield out._replace(span=Span(out.span.start, back.span.start), note=f"{out.note}, and back")


def _undoes(back: Flag, step: Flag) -> bool:
    near = back.span.start - step.span.start <= _LONGEST_EXCURSION
    return near and abs(log(step.size) + log(back.size)) < max(log(2), abs(log(step.size)) / 4)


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
    for flag in sorted(flags, key=lambda flag: flag.span):
        span = flag.span if end is None else Span(max(flag.span.start, end), flag.span.end)
        if not span.empty:
            end = span.end
            yield Suspect(reason, span, flag.note)


def _trimmed(found: Iterable[Suspect], hours: Hours) -> Iterator[Suspect]:
    return (suspect._replace(span=span) for suspect in found if (span := hours.trim(suspect.span)))
