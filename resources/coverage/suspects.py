"""From a symbol's flags to the time that is in doubt, and why."""

from collections.abc import Iterable, Iterator
from math import log
from typing import NamedTuple

from resources.calendars.calendar import Hours
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import DAY, FOREVER, format_time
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
_ONE_SIDE = ", so one side of it may be in another unit"
WITHIN_A_RECORD = "a low of"
BOTH_SIDES_OF_A_SPLIT = "it holds a price from before the split"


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
    yield from _price_jumps(_wrong_scales(steps, state, hours), spikes, state, hours)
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
    """A split falls between two records, so it explains no move within one."""
    excuses = () if flag.note.startswith(WITHIN_A_RECORD) else splits
    sizes = [flag.size, *(flag.size * each.size for each in excuses if not each.span.within(flag.span).empty)]
    return min(max(size, 1 / size) for size in sizes) >= feed.max_jump


def is_lasting_step(note: str) -> bool:
    """Whether a price jump leaves it open which side of it is wrong."""
    return note.endswith((_STAYS, _TO_AND_FRO, _EITHER, _ONE_SIDE))


def is_one_side(note: str) -> bool:
    """Whether it is in doubt only for lying on one side of a step."""
    return note.endswith(_ONE_SIDE)


def _price_jumps(scales: list[Flag], spikes: list[Flag], state: Coverage, hours: Hours) -> Iterator[Suspect]:
    """A side takes in its step, and leaves other jumps to be seen and settled for themselves."""
    sides = dict(_other_units(scales, state, hours))
    yield from (jumps := list(_disjoint("price_jump", [*(s for s in scales if s not in sides), *spikes])))
    others = union(jump.span for jump in jumps)
    for side in _disjoint("price_jump", sides.values()):
        yield from (side._replace(span=left) for left in subtract([side.span], others))


def _other_units(scales: list[Flag], state: Coverage, hours: Hours) -> Iterator[tuple[Flag, Flag]]:
    """After a split or a crash, both sides are as they traded. After a change of unit, one side is wrong.

    That is taken to be the shorter, unless both are long. Accepting the step itself settles both.
    """
    steps = [
        s for s in scales if s.note.endswith((_STAYS, _TO_AND_FRO)) and abs(log(s.size)) >= log(_OTHER_UNIT)
    ]
    if not (steps and state.held and (whole := hours.trim(Span(state.held[0].start, state.held[-1].end)))):
        return
    accepted = union(each.span for each in state.accepted if each.reason == "price_jump")
    for step in steps:
        if not clip(accepted, step.span):
            sides = Span(whole.start, step.span.end), Span(step.span.start, whole.end)
            shorter = min(sides, key=lambda side: side.end - side.start)
            note = f"{step.note.partition(',')[0]} at {format_time(step.span.start)}{_ONE_SIDE}"
            yield step, step._replace(span=whole if _is_much_of(shorter, whole) else shorter, note=note)


def _is_much_of(part: Span, whole: Span) -> bool:
    return part.end - part.start >= max(_LONG, _MUCH * (whole.end - whole.start))


def _wrong_scales(steps: list[Flag], state: Coverage, hours: Hours) -> list[Flag]:
    found = list(_excursions(steps, flagged(state.flags, Label.FIRST)))
    units = [
        flag for flag in found if abs(log(flag.size)) >= log(_OTHER_UNIT) and not is_lasting_step(flag.note)
    ]
    if units and state.held and (whole := hours.trim(Span(state.held[0].start, state.held[-1].end))):
        longest = max(units, key=lambda flag: flag.span.end - flag.span.start)
        if _is_much_of(longest.span, whole):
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
