"""From a symbol's flags to the time that is in doubt, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import log
from typing import NamedTuple

from resources.calendars.calendar import Hours
from resources.core.intervals import Span, Spans, clip, intersect, subtract, union
from resources.core.times import DAY, FOREVER, MINUTE, format_time
from resources.coverage.flags import Flag, Label, flagged
from resources.coverage.state import Coverage
from resources.coverage.symptoms import LASTING_STEPS, Symptom
from resources.settings.model import Feed

_LONGEST_EXCURSION = 366 * DAY
# An excursion as from pounds to pence may be the right side, if it is this long and this much of the history.
_OTHER_UNIT, _LONG, _MUCH = 50, 5 * DAY, 0.25


class Suspect(NamedTuple):
    reason: str
    span: Span
    flag: Flag


def suspects(feed: Feed, state: Coverage, hours: Hours, unlisted: Spans) -> Iterator[Suspect]:
    def flags(label: Label) -> tuple[Flag, ...]:
        return state.flags.get(label, ())

    spikes = [spike for spike in flags(Label.SPIKE) if _is_a_jump(feed, spike, flags(Label.SPLIT))]
    yield from _price_jumps(_wrong_scales(feed, state, hours), spikes, state, hours)
    mismatches = [
        flag for flag in flags(Label.ACTION_MISMATCH) if not _begins_an_instrument(state, hours, flag)
    ]
    yield from _disjoint("action_mismatch", [*mismatches, *flags(Label.RENAME_MISMATCH)])
    yield from _disjoint("bad_price", _bad_prices(feed, state, hours))
    yield from _disjoint("disputed", flags(Label.DISPUTED))
    # With actions on record, nothing rests on the vendor's adjusted close.
    harmless = Symptom.REBASED_ADJ_CLOSE if feed.actions else None
    rebased = [flag for flag in flags(Label.REBASED) if flag.symptom is not harmless]
    yield from _trimmed(_disjoint("rebased", rebased), hours)
    yield from _trimmed(_disjoint("book_mismatch", flags(Label.BOOK_MISMATCH)), hours)
    yield from _trimmed(_disjoint("lost_trades", flags(Label.LOST_TRADES)), hours)
    if feed.max_silence != 0:
        yield from _silences(state, hours, unlisted)


def lasting_jumps(feed: Feed, state: Coverage, hours: Hours) -> Iterator[tuple[Flag, Flag]]:
    """Each step that nothing has undone, explained or accepted, and the time that follows it on its scale.

    That ends where the symbol may be another asset's. It begins after any side that is a suspect already.
    """
    scales = _wrong_scales(feed, state, hours)
    sides = dict(_other_units(scales, state, hours))
    named = (each.span for each in state.instruments)
    changes = [edge for span in (*state.not_listed, *named) for edge in span]
    for step in _unsettled(scales, state):
        end = min([state.held[-1].end, *(edge for edge in changes if edge >= step.span.end)])
        start = sides[step].span.end if step in sides else step.span.start
        yield step, _dated(step, Span(start, end), Symptom.AFTER_JUMP)


def _bad_prices(feed: Feed, state: Coverage, hours: Hours) -> Iterator[Flag]:
    """A flaw that most records share is seldom the market's, and more often that of their reading."""
    if not (flags := state.flags.get(Label.BAD_PRICE, ())):
        return
    trading, lengths = hours.spans, Counter[object]()
    for flag in flags:
        lengths[flag[1:]] += _length(clip(trading, flag.span))
    most = max(_length(intersect(state.held, trading)) / 2, 2 * max(feed.step, MINUTE))
    for flag in flags:
        is_usual = lengths[flag[1:]] > most
        yield flag._replace(symptom=Symptom.MISREAD, details=(flag.note,)) if is_usual else flag


def _length(spans: Spans) -> int:
    return sum(end - start for start, end in spans)


def _silences(state: Coverage, hours: Hours, unlisted: Spans) -> Iterator[Suspect]:
    inside, idle, edges = (state.flags.get(label, ()) for label in (Label.SILENCE, Label.IDLE, Label.EDGE))
    explained = union(unlisted, flagged(state.flags, Label.LOST_TRADES))
    for silence in _disjoint("silence", [*edges, *_prolonged(inside, idle, hours)]):
        if _borders(silence.span, unlisted, hours):  # a listing may begin and end at any hour
            continue
        pieces = subtract([silence.span], explained)
        yield from _trimmed((silence._replace(span=piece) for piece in pieces), hours)


def _borders(span: Span, others: Spans, hours: Hours) -> bool:
    """Whether no trading time lies between it and one of them."""
    between = (Span(min(span.end, each.end), max(span.start, each.start)) for each in others)
    return not all(map(hours.trim, between))


def _follows_another_asset(state: Coverage, hours: Hours, step: Flag) -> bool:
    """A symbol that its provider lists again may be another asset."""
    relisted = clip(state.not_listed, Span(step.span.start - 1, step.span.start))
    return bool(relisted) or _begins_an_instrument(state, hours, step)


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
    excuses = () if flag.symptom is Symptom.WIDE_RANGE else splits
    sizes = [flag.size, *(flag.size * each.size for each in excuses if not each.span.within(flag.span).empty)]
    return min(max(size, 1 / size) for size in sizes) >= feed.max_jump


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
    steps = [step for step in _unsettled(scales, state) if abs(log(step.size)) >= log(_OTHER_UNIT)]
    if not (steps and (whole := hours.trim(Span(state.held[0].start, state.held[-1].end)))):
        return
    for step in steps:
        sides = Span(whole.start, step.span.end), Span(step.span.start, whole.end)
        shorter = min(sides, key=lambda side: side.end - side.start)
        yield step, _dated(step, whole if _is_much_of(shorter, whole) else shorter, Symptom.ONE_SIDE)


def _unsettled(scales: list[Flag], state: Coverage) -> list[Flag]:
    accepted = union(each.span for each in state.accepted if each.reason == "price_jump")
    lasting = (step for step in scales if step.symptom in (Symptom.STAYS, Symptom.TO_AND_FRO))
    return [step for step in lasting if state.held and not clip(accepted, step.span)]


def _dated(step: Flag, span: Span, symptom: Symptom) -> Flag:
    return step._replace(span=span, symptom=symptom, details=(*step.details, format_time(step.span.start)))


def _is_much_of(part: Span, whole: Span) -> bool:
    return part.end - part.start >= max(_LONG, _MUCH * (whole.end - whole.start))


def _wrong_scales(feed: Feed, state: Coverage, hours: Hours) -> list[Flag]:
    steps, splits = (state.flags.get(label, ()) for label in (Label.STEP, Label.SPLIT))
    steps = [s for s in steps if _is_a_jump(feed, s, splits) and not _follows_another_asset(state, hours, s)]
    found = list(_excursions(steps, flagged(state.flags, Label.FIRST)))
    units = [
        flag
        for flag in found
        if abs(log(flag.size)) >= log(_OTHER_UNIT) and flag.symptom not in LASTING_STEPS
    ]
    if units and state.held and (whole := hours.trim(Span(state.held[0].start, state.held[-1].end))):
        longest = max(units, key=lambda flag: flag.span.end - flag.span.start)
        if _is_much_of(longest.span, whole):
            return [longest._replace(span=whole, symptom=Symptom.EITHER_SCALE), *found]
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
                symptom=Symptom.TO_AND_FRO if chain[1:] else Symptom.STAYS,
            )
            continue
        for out, back in zip(chain[::2], chain[1::2], strict=True):
            yield out._replace(span=Span(out.span.start, back.span.start), symptom=Symptom.RETURNS)


def _undoes(back: Flag, step: Flag) -> bool:
    near = back.span.start - step.span.start <= _LONGEST_EXCURSION
    return near and abs(log(step.size) + log(back.size)) < max(log(2), abs(log(step.size)) / 4)


def _prolonged(silences: tuple[Flag, ...], idle: tuple[Flag, ...], hours: Hours) -> Iterator[Flag]:
    """Filler that goes on from a silence is as suspect, though it lasts long enough to look like a habit."""
    last = None
    for flag in sorted([*silences, *idle]):
        if flag.symptom:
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
            yield Suspect(reason, span, flag)


def _trimmed(found: Iterable[Suspect], hours: Hours) -> Iterator[Suspect]:
    return (suspect._replace(span=span) for suspect in found if (span := hours.trim(suspect.span)))
