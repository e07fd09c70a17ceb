"""From a symbol's flags to the time that is in doubt, and why."""

from collections.abc import Iterable, Iterator
from math import log
from typing import NamedTuple

from resources.calendars.calendar import Hours
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import DAY, FOREVER
from resources.coverage.flags import Flag, Label, flagged
from resources.coverage.state import Coverage
from resources.settings.model import Feed

_LONGEST_EXCURSION = 366 * DAY
# An excursion as from pounds to pence may be the right side, if it is this long and this much of the history.
_OTHER_UNIT, _LONG, _MUCH = 50, 5 * DAY, 0.25
_STAYS, _TO_AND_FRO, _EITHER = (
    ", and not back",
    ", and then to and fro",
    ", but either scale may be the wrong one",
)


class Suspect(NamedTuple):
    reason: str
    span: Span
    note: str


def suspects(feed: Feed, state: Coverage, hours: Hours, unlisted: Spans) -> Iterator[Suspect]:
    flags = state.flags
    steps, spikes = (
        [flag for flag in flags.get(label, ()) if _is_a_jump(feed, flag, flags.get(Label.SPLIT, ()))]
        for label in (Label.STEP, Label.SPIKE)
    )
    steps = [step for step in steps if not _begins_an_instrument(state, hours, step)]
    # A symbol that its provider lists again may be another asset.
    steps = [step for step in steps if not clip(state.not_listed, Span(step.span.start - 1, step.span.start))]
    yield from _disjoint("price_jump", [*_wrong_scales(steps, state, hours), *spikes])
    mismatches = flags.get(Label.ACTION_MISMATCH, ())
    yield from _disjoint(
        "action_mismatch", (flag for flag in mismatches if not _begins_an_instrument(state, hours, flag))
    )
    for label in (Label.BAD_PRICE, Label.DISPUTED):
        yield from _disjoint(label.value, flags.get(label, ()))
    for label in (Label.REBASED, Label.LOST_TRADES):
        # With actions on record, nothing rests on the vendor's adjusted close.
        found = (flag for flag in flags.get(label, ()) if not (feed.actions and "adj_close" in flag.note))
        yield from _trimmed(_disjoint(label.value, found), hours)
    if feed.max_silence != 0:
        explained = union(unlisted, flagged(flags, Label.LOST_TRADES))
        silent = _disjoint(
            "silence", _prolonged(flags.get(Label.SILENCE, ()), flags.get(Label.IDLE, ()), hours)
        )
        yield from _trimmed(
            (s._replace(span=left) for s in silent for left in subtract([s.span], explained)), hours
        )


def _begins_an_instrument(state: Coverage, hours: Hours, flag: Flag) -> bool:
    """Whether the record before it is another company's, under the same symbol."""
    if not state.instruments:
        return False
    time = flag.span.start
    unlisted = union(each.span for each in state.unlisted if not (each.unless_held or each.inferred))
    earlier = map(hours.trim, reversed(subtract(clip(state.held, Span(-FOREVER, time)), unlisted)))
    before = next(filter(None, earlier), None)
    return bool(before) and state.instrument_at(before.end - 1) != state.instrument_at(time)


def _is_a_jump(feed: Feed, flag: Flag, splits: tuple[Flag, ...]) -> bool:
    """A move within a record has no direction, so a split may explain it either way."""
    ratios = [split.size for split in splits if not split.span.within(flag.span).empty]
    sizes = [flag.size, *(flag.size * ratio for ratio in ratios), *(flag.size / ratio for ratio in ratios)]
    return min(max(size, 1 / size) for size in sizes) >= feed.max_jump


def is_lasting_step(note: str) -> bool:
    """Whether a price jump leaves it open which side of it is wrong."""
    return note.endswith((_STAYS, _TO_AND_FRO, _EITHER))


def _wrong_scales(steps: list[Flag], state: Coverage, hours: Hours) -> list[Flag]:
    found = list(_excursions(steps, flagged(state.flags, Label.FIRST)))
    units = [
        flag for flag in found if abs(log(flag.size)) >= log(_OTHER_UNIT) and not is_lasting_step(flag.note)
    ]
    if units and state.held and (whole := hours.trim(Span(state.held[0].start, state.held[-1].end))):
        longest = max(units, key=lambda flag: flag.span.end - flag.span.start)
        if longest.span.end - longest.span.start >= max(_LONG, _MUCH * (whole.end - whole.start)):
            return [longest._replace(span=whole, note=longest.note + _EITHER), *found]
    return found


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
