"""What the rules over a symbol's records found, as the ledger keeps it. The rules are in `suspects`."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from resources.core.intervals import Span, Spans, subtract, union
from resources.coverage.symptoms import SENTENCES, Symptom


class Label(StrEnum):
    STEP = "step"  # the close moved by `size` times
    FIRST = "first"  # the first record, where a step follows it and so either may be wrong
    SPIKE = "spike"  # prices within one bar or minute lie `size` times apart
    BAD_PRICE = "bad_price"
    SILENCE = "silence"
    EDGE = "edge"  # a silence at an end of its records, or beside a missing day
    IDLE = "idle"  # filler with no habit to judge it by, which is suspect where it prolongs a silence
    LOST_TRADES = "lost_trades"
    DISPUTED = "disputed"
    REBASED = "rebased"
    SPLIT = "split"  # the first record after actions on record that divide the price by `size`
    ACTION_MISMATCH = "action_mismatch"
    RENAME_MISMATCH = "rename_mismatch"  # the same, where the price before is under an earlier ticker
    NO_BOOK = "no_book"  # its order book cannot be rebuilt then
    BOOK_MISMATCH = "book_mismatch"
    WITHDRAWN = "withdrawn"  # its source took its records out
    UNRECORDED = "unrecorded"  # no recording covers it, though its day may have records
    # Files span it, and one has left it. `size` stored records there are in no file: those whose
    # `replay_sequence` lies between a pair of the `details`.
    ORPHANS = "orphans"
    DISOWNED = "disowned"  # the next load retracts all the records there that no file holds
    BLANKED = "blanked"  # a person has blanked the field `source` of its bars, for the reason in `details`
    FILLED = "filled"  # its bars are those of the feed `source`
    UNFILLED = "unfilled"  # another feed's bars were offered for it, and were refused
    ID_RUN = "id_run"  # ids that were seen to be dense run on through it
    ID_JUMP = "id_jump"
    CONTRACT = "contract"  # the future that the symbol is: its root, month, two dates and multiplier
    HELD = "held"  # by the series `source`; `details` has its settings, the next month and any blind spots
    SPARED = "spared"  # no series of its root needs it
    UNUSUAL = "unusual"  # a load here must read the records around it, since they may change a verdict


class Flag(NamedTuple):
    span: Span
    size: float = 0
    symptom: Symptom = Symptom.NONE
    source: str = ""  # the file that rebased, or the feed whose candles hold the lost trades
    details: tuple[int | float | str, ...] = ()  # what its sentence names

    @property
    def note(self) -> str:
        return SENTENCES[self.symptom].format(*self.details, size=self.size, source=self.source)


class Review(NamedTuple):
    """The flags that now stand in `spans`, in place of those with this label and, if given, source."""

    label: Label
    spans: Spans
    flags: tuple[Flag, ...] = ()
    source: str | None = None


Flags: TypeAlias = Mapping[Label, tuple[Flag, ...]]


def reviewed(flags: Flags, reviews: Iterable[Review]) -> Flags:
    result = dict(flags)
    for label, spans, found, source in reviews:
        kept = (
            flag._replace(span=piece)
            for flag in result.get(label, ())
            for piece in subtract([flag.span], spans if source in (None, flag.source) else ())
        )
        result[label] = _joined([*kept, *found])
    return {label: standing for label, standing in result.items() if standing}


def flagged(flags: Flags, label: Label) -> Spans:
    return union(flag.span for flag in flags[label]) if label in flags else ()


def _joined(flags: list[Flag]) -> tuple[Flag, ...]:
    """So that the result does not depend on how the time was cut into loads."""
    joined: list[Flag] = []
    for flag in sorted(flags, key=lambda flag: (flag.source, flag.span)):
        last = joined[-1] if joined else None
        if last and last[1:] == flag[1:] and flag.span.start <= last.span.end:
            joined[-1] = last._replace(span=Span(last.span.start, max(last.span.end, flag.span.end)))
        else:
            joined.append(flag)
    return tuple(joined)
