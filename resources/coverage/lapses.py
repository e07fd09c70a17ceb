"""Accepting a suspect gap is a word on the evidence of that time, and other evidence ends it."""

from collections import defaultdict
from collections.abc import Iterator
from math import log

from resources.core.intervals import Span, Spans, subtract, union
from resources.coverage.flags import Flag, Flags, Label

# A silence is the same lack whenever it is seen, so it is not among them.
_REASONS = {
    **dict.fromkeys((Label.STEP, Label.SPIKE), "price_jump"),
    **{
        label: label.value
        for label in (
            Label.BAD_PRICE,
            Label.DISPUTED,
            Label.REBASED,
            Label.LOST_TRADES,
            Label.ACTION_MISMATCH,
            Label.BOOK_MISMATCH,
        )
    },
}
_SAME_JUMP = log(1.1)  # a small revision of either price makes no new jump


def new_evidence(before: Flags, after: Flags) -> dict[str, Spans]:
    """By the reason of a suspect gap, the time that is flagged as it was not before."""
    found: dict[str, list[Span]] = defaultdict(list)
    for label, reason in _REASONS.items():
        if (old := before.get(label, ())) != (new := after.get(label, ())):
            found[reason].extend(_unexplained(label, {*old} - {*new}, {*new} - {*old}))
    return {reason: union(spans) for reason, spans in found.items() if spans}


def _unexplained(label: Label, gone: set[Flag], come: set[Flag]) -> Iterator[Span]:
    if _REASONS[label] == "price_jump":
        sizes = {flag.span: flag.size for flag in gone}
        yield from (
            span
            for span, size, *_ in come
            if span not in sizes or abs(log(size) - log(sizes[span])) > _SAME_JUMP
        )
        return
    spans: dict[object, list[Span]] = defaultdict(list)
    for flag in gone:
        spans[_evidence(flag)].append(flag.span)
    alike = {evidence: union(its) for evidence, its in spans.items()}
    for flag in come:
        yield from subtract([flag.span], alike.get(_evidence(flag), ()))


def _evidence(flag: Flag) -> object:
    """To the digits that a person was shown."""
    figures = tuple(f"{each:.6g}" if isinstance(each, float) else each for each in flag.details)
    return flag.size, flag.symptom, figures
