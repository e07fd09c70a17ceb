"""What a symbol's ledger entries add up to. `advance` is the only way from one state to the next."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from resources.calendars.grid import Anchor
from resources.core.intervals import (
    Span,
    Spans,
    clip,
    hull,
    intersect,
    subtract,
    union,
)
from resources.core.times import FOREVER, MINUTE
from resources.coverage.entries import Entry, Event, IdRun, Named, Unlisted
from resources.coverage.flags import Flag, Flags, Label, Review, flagged, reviewed
from resources.coverage.lapses import new_evidence
from resources.coverage.symptoms import Symptom

ALL_TIME = Span(-FOREVER, FOREVER)
_STREAM_PAUSE = 2 * MINUTE
# Raise it whenever `advance` would add old entries up differently. Stored coverage is then rebuilt.
RULES_VERSION = 2


class Attempt(NamedTuple):
    """How asking for a stretch that is still lacking has gone."""

    span: Span
    at: int = 0
    tries: int = 0
    answers: int = 0  # tries that did not fail
    failures: int = 0  # in a row, up to now
    error: str = ""
    lasting: bool = False
    final: bool = False
    to_present: bool = False  # the last try asked for everything up to its own time


class Acceptance(NamedTuple):
    span: Span
    note: str
    reason: str = ""  # of the suspect gap; empty for a hole


@dataclass(frozen=True)
class Coverage:
    """Its size follows the holes, not the rows or the loads."""

    held: Spans = ()
    vouched: Spans = ()
    streamed: Spans = ()  # the part of that which a stream vouched for
    unjudged: Span | None = None  # streamed records that looked calm, and that the rules have yet to see
    not_listed: Spans = ()  # by the provider
    listing_known: bool = False
    catalog: str = ""  # how the provider listed it when the feed's patterns were last matched
    unlisted: tuple[Unlisted, ...] = ()  # by the listings file
    instruments: tuple[Named, ...] = ()  # by the same
    delisted: tuple[Unlisted, ...] = ()  # by a person
    moved_to: str = ""  # the symbol under which its files now have its records
    beyond_history: Spans = ()
    pruned: Spans = ()
    lost: Spans = ()  # held, until its file went missing
    accepted: tuple[Acceptance, ...] = ()
    excluded: tuple[Acceptance, ...] = ()
    flags: Flags = field(default_factory=dict)
    rules: str = ""  # by which the flags were found
    id_runs: tuple[IdRun, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    records: Span | None = None
    source_days: Span | None = None  # of a feed's files, which may reach outside the feed's span
    changed: Spans = ()
    changed_at: int = 0
    asked_at: int = 0
    refreshed_at: int = 0
    rechecked_at: int = 0
    anchor: Anchor = Anchor.OPEN

    @property
    def ended(self) -> int | None:
        """When the provider ended a symbol that a pattern matches. That holds until its catalog changes."""
        return self.not_listed[-1].start if self.not_listed and self.not_listed[-1].end == FOREVER else None

    @property
    def streamed_until(self) -> int:
        return self.streamed[-1].end if self.streamed else -FOREVER

    @property
    def passed_until(self) -> int:
        """How far a stream has come. Its last record may follow a break, with nothing covered since."""
        return max(self.streamed_until, self.records.end - 1) if self.streamed and self.records else -FOREVER

    def is_streaming(self, now: int, step: int) -> bool:
        """Whether a recorder seems to keep it up to date, given the length of its bars."""
        return self.streamed_until > now - step - _STREAM_PAUSE

    @property
    def id_breaks(self) -> Spans:
        """From the last trade before each jump in the ids to the first one after it."""
        jumps = (
            Span(min(before.last_ns, after.first_ns), max(after.first_ns, before.last_ns + 1))
            for before, after in pairwise(self.id_runs)
        )
        return union(jumps, flagged(self.flags, Label.ID_JUMP))

    @property
    def holed(self) -> Spans:
        """The time that lacks records though it may be held."""
        return union(self.id_breaks, flagged(self.flags, Label.WITHDRAWN), self.lost)

    @cached_property
    def whole(self) -> Spans:
        """The time that is held, less what has been found to lack records or was excluded."""
        return subtract(self.held, union(self.excluded_spans, self.holed, self.unrecorded))

    @property
    def unrecorded(self) -> Spans:
        """Where ids run on, nothing was lost while no recording ran."""
        spans = union(flag.span for flag in self.breaks)
        return spans and subtract(spans, self.id_proven)

    @property
    def recorded_from(self) -> int:
        """Its first record or, of a book, its first snapshot."""
        snapshots = (
            flag.span.end for flag in self.flags.get(Label.NO_BOOK, ()) if flag.symptom is Symptom.NO_SNAPSHOT
        )
        return next((end for end in snapshots if end < FOREVER), (self.records or ALL_TIME).start)

    @cached_property
    def breaks(self) -> tuple[Flag, ...]:
        """Why time is unrecorded. A day that is not held lacks more than its book, and is a gap already."""
        unknown = (f for f in self.flags.get(Label.NO_BOOK, ()) if f.symptom is not Symptom.CONNECTING)
        held = (flag._replace(span=span) for flag in unknown for span in clip(self.held, flag.span))
        return (*held, *self.flags.get(Label.UNRECORDED, ()))

    @property
    def filled(self) -> Spans:
        return flagged(self.flags, Label.FILLED)

    @property
    def excluded_spans(self) -> Spans:
        return union(exclusion.span for exclusion in self.excluded)

    @property
    def id_proven(self) -> Spans:
        """The time strictly inside each run of ids, where no trade can be lacking."""
        runs = (Span(run.first_ns + 1, run.last_ns) for run in self.id_runs)
        return union(runs, flagged(self.flags, Label.ID_RUN))

    def named(self, symbol: str) -> tuple[Named, ...]:
        """By the listings file or else by the provider, each of whose later listings is another asset."""
        if self.instruments or not (self.not_listed and self.records):
            return self.instruments
        first, end = self.records
        starts = [span.end for span in self.not_listed if first < span.start and span.end < end]
        lives = map(Span, starts, [*starts[1:], FOREVER])
        return tuple(Named(span, f"{symbol}~{number}") for number, span in enumerate(lives, 2))

    def instrument_at(self, time: int, symbol: str = "") -> str | None:
        """None where it is the symbol itself."""
        return next((name for span, name in self.named(symbol) if span.start <= time < span.end), None)

    def after(self, reviews: Iterable[Review]) -> "Coverage":
        return replace(self, flags=reviewed(self.flags, reviews))

    def news(self, reviews: Iterable[Review]) -> tuple[Review, ...]:
        """Those of the reviews that are about a label whose flags they change."""
        flags = reviewed(self.flags, reviews := tuple(reviews))
        return tuple(each for each in reviews if flags.get(each.label) != self.flags.get(each.label))


def advance(state: Coverage, entry: Entry) -> Coverage:
    if entry.reviews or entry.rules:
        before, state = state, replace(state.after(entry.reviews), rules=entry.rules or state.rules)
        if state.accepted and (evidence := new_evidence(before.flags, state.flags)):
            state = replace(state, accepted=tuple(_still_accepted(state.accepted, evidence)))
    if entry.unjudged:
        state = replace(state, unjudged=_hull(entry.unjudged, None))
    return (_streamed if entry.streamed else _STEPS[entry.event])(state, entry)


def _streamed(state: Coverage, entry: Entry) -> Coverage:
    """A load that nobody asked for, and so no attempt."""
    state, mistaken = _with_load(state, entry), intersect(state.streamed, entry.jumps)
    return replace(
        state,
        held=subtract(state.held, mistaken),
        vouched=union(subtract(state.vouched, mistaken), entry.held),
        streamed=union(subtract(state.streamed, mistaken), entry.held),
    )


def _changed(state: Coverage, entry: Entry) -> Coverage:
    # A dispute is judged as a whole, so all of it is loaded again with any part.
    disputes = (span for span in flagged(state.flags, Label.DISPUTED) if clip(entry.spans, span))
    return replace(
        state,
        changed=union(state.changed, entry.spans, disputes),
        changed_at=max(state.changed_at, entry.at),
        source_days=_hull(state.source_days, entry.span),
        attempts=_outside(state.attempts, entry.spans),
        moved_to=entry.note or (state.moved_to if entry.span.empty else ""),
    )


def _accepted(state: Coverage, entry: Entry) -> Coverage:
    accepted = (Acceptance(span, entry.note, entry.reason) for span in entry.spans)
    return replace(state, accepted=(*state.accepted, *accepted))


def _excluded(state: Coverage, entry: Entry) -> Coverage:
    excluded = (Acceptance(span, entry.note) for span in entry.spans)
    return replace(state, excluded=(*_without(state.excluded, entry.spans), *excluded))


def _reopened(state: Coverage, entry: Entry) -> Coverage:
    return replace(
        _to_reload(state, intersect(state.excluded_spans, entry.spans), entry.at),
        accepted=_without(state.accepted, entry.spans),
        excluded=_without(state.excluded, entry.spans),
        delisted=tuple(each for each in state.delisted if not clip(entry.spans, each.span)),
    )


def _catalogued(state: Coverage, entry: Entry) -> Coverage:
    kept = state.not_listed if state.ended is None else state.not_listed[:-1]
    return replace(state, catalog=entry.note, not_listed=kept)


def _pruned(state: Coverage, entry: Entry) -> Coverage:
    return replace(
        state.after(Review(label, (Span(-FOREVER, entry.span.end),)) for label in Label),
        pruned=union(state.pruned, entry.spans),
        held=subtract(state.held, entry.spans),
        lost=subtract(state.lost, entry.spans),
        vouched=subtract(state.vouched, entry.spans),
        streamed=subtract(state.streamed, entry.spans),
        id_runs=_ids_kept(state, entry),
        attempts=_outside(state.attempts, entry.spans),
        changed=subtract(state.changed, entry.spans),
    )


def _asked(state: Coverage, entry: Entry) -> Coverage:
    """A load or a failure."""
    answered = union(state.held, state.not_listed, state.beyond_history)
    lacking = union(subtract([ALL_TIME], answered), state.holed, state.changed)
    return replace(
        state,
        attempts=tuple(_only(_with_attempt(state.attempts, entry), lacking)),
        asked_at=max(state.asked_at, entry.at),
        refreshed_at=entry.at if entry.span.end > entry.at else state.refreshed_at,
        rechecked_at=entry.at if entry.rechecked else state.rechecked_at,
    )


_STEPS: dict[Event, Callable[[Coverage, Entry], Coverage]] = {
    Event.LOAD: lambda state, entry: _asked(_with_load(state, entry), entry),
    Event.FAILURE: _asked,
    Event.CHANGE: _changed,
    Event.ACCEPT: _accepted,
    Event.EXCLUDE: _excluded,
    Event.REOPEN: _reopened,
    Event.DELIST: lambda state, entry: replace(state, delisted=entry.unlisted),
    Event.LISTING: lambda state, entry: replace(
        state, unlisted=entry.unlisted, instruments=entry.instruments
    ),
    Event.CATALOG: _catalogued,
    Event.REVIEW: lambda state, entry: _to_reload(state, entry.spans, entry.at),
    Event.LOSS: lambda state, entry: replace(state, lost=union(state.lost, entry.spans)),
    Event.FILL: lambda state, entry: replace(state, records=_hull(state.records, entry.records)),
    Event.PRUNE: _pruned,
    Event.DROP: lambda state, entry: Coverage(),
}


def merge_id_runs(runs: Iterable[IdRun]) -> tuple[IdRun, ...]:
    merged: list[IdRun] = []
    for run in sorted(runs):
        if not merged or run.first_id > merged[-1].last_id + 1:
            merged.append(run)
        elif run.last_id > merged[-1].last_id:
            merged[-1] = merged[-1]._replace(last_id=run.last_id, last_ns=run.last_ns)
    return tuple(merged)


def _without(accepted: tuple[Acceptance, ...], spans: Spans) -> tuple[Acceptance, ...]:
    return tuple(each._replace(span=left) for each in accepted for left in subtract([each.span], spans))


def _still_accepted(accepted: Iterable[Acceptance], evidence: Mapping[str, Spans]) -> Iterator[Acceptance]:
    for each in accepted:
        if not (doubted := clip(evidence.get(each.reason, ()), each.span)):
            yield each
        elif each.reason != "price_jump":  # one step puts all that follows it on another scale
            yield from _without((each,), doubted)


def _to_reload(state: Coverage, spans: Spans, at: int) -> Coverage:
    """Only files are asked for what has changed."""
    if not (spans and state.source_days):
        return state
    return replace(state, changed=union(state.changed, spans), changed_at=max(state.changed_at, at))


def _ids_kept(state: Coverage, prune: Entry) -> tuple[IdRun, ...]:
    """Pruned ids must not vouch for a later reload, yet a loss that reaches past the cut stays known."""
    cut = prune.span.end
    gone = [run for run in state.id_runs if run.last_ns < cut]
    if not (kept := tuple(run for run in state.id_runs if run.last_ns >= cut)):
        return ()
    if (run := kept[0]).first_ns < cut:
        first_id = min(max(prune.first_id_kept, run.first_id), run.last_id)
        return (run._replace(first_id=first_id, first_ns=cut - 1), *kept[1:])
    if gone and not subtract([Span(gone[-1].last_ns, cut)], state.held):
        return (IdRun(gone[-1].last_id, gone[-1].last_id, cut, cut), *kept)
    return kept


def _with_load(state: Coverage, entry: Entry) -> Coverage:
    reloaded = entry.span.within(Span(-FOREVER, entry.at)) if entry.deferred else entry.span
    if entry.records and state.ended is not None and entry.records.start > state.ended:
        state = replace(state, not_listed=clip(state.not_listed, Span(-FOREVER, entry.records.start)))
    # A load that began before the latest change may have read the source as it was.
    saw_change = entry.at >= state.changed_at and not reloaded.empty
    return replace(
        state,
        attempts=_after_recovery(state, entry),
        held=union(state.held, entry.held),
        lost=subtract(state.lost, entry.held),
        vouched=union(state.vouched, entry.vouched),
        not_listed=union(state.not_listed, entry.not_listed),
        listing_known=state.listing_known or entry.listing_known,
        beyond_history=union(state.beyond_history, entry.beyond_history),
        pruned=subtract(state.pruned, (entry.span,)),
        id_runs=merge_id_runs([*state.id_runs, *entry.id_runs]),
        records=_hull(state.records, entry.records),
        changed=subtract(state.changed, (reloaded,)) if saw_change else state.changed,
        anchor=entry.anchor or state.anchor,
    )


def _after_recovery(state: Coverage, entry: Entry) -> tuple[Attempt, ...]:
    """Once a late provider has newer records, what it answered while it was late counts for nothing."""
    if not (state.records and entry.records and entry.records.end > state.records.end and state.attempts):
        return state.attempts
    end, late = state.records.end, state.attempts[-1].to_present
    return tuple(
        attempt
        for attempt in state.attempts
        if attempt.span.end <= end or attempt.final or attempt.error or not (late or attempt.answers > 1)
    )


def _hull(one: Span | None, other: Span | None) -> Span | None:
    span = hull(filter(None, [one, other]))
    return None if span.empty else span


def _outside(attempts: Iterable[Attempt], spans: Spans) -> tuple[Attempt, ...]:
    return tuple(_only(attempts, subtract([ALL_TIME], spans)))


def _only(attempts: Iterable[Attempt], spans: Spans) -> Iterator[Attempt]:
    for attempt in attempts:
        for piece in clip(spans, attempt.span):
            yield attempt._replace(
                span=piece, to_present=attempt.to_present and piece.end == attempt.span.end
            )


def _with_attempt(attempts: tuple[Attempt, ...], entry: Entry) -> list[Attempt]:
    failed, to_present = entry.event is Event.FAILURE, entry.span.end > entry.at
    # An answer about time that was not yet due says nothing about what is lacking there.
    asked = entry.span.within(Span(-FOREVER, entry.at if failed else entry.due))
    never = map(Attempt, subtract([asked], tuple(attempt.span for attempt in attempts)))
    tried: list[Attempt] = []
    after_tail = False
    for before in sorted([*_only(attempts, union([asked])), *never]):
        now = Attempt(
            before.span,
            at=entry.at,
            tries=before.tries + 1,
            answers=before.answers + (not failed),
            failures=before.failures + 1 if failed else 0,
            error=entry.note if failed else "",
            lasting=entry.lasting,
            final=entry.final,
        )
        # A tail that grows with every refresh stays one stretch, and its waits go on growing.
        if tried and (tried[-1][1:] == now[1:] or (after_tail and not before.tries)):
            last = tried.pop()
            now = last._replace(
                span=Span(last.span.start, now.span.end), answers=min(last.answers, now.answers)
            )
        tried.append(now)
        after_tail = before.to_present
    if tried and to_present:
        tried[-1] = tried[-1]._replace(to_present=True)
    return sorted([*_outside(attempts, (entry.span,)), *tried])
