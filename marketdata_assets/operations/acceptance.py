"""A person's word on gaps: accepting them, excluding wrong records, and undoing either."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from itertools import groupby
from typing import Concatenate, ParamSpec

import numpy as np

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.publishing import publish_coverage
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.amend import amendments
from marketdata_assets.ingest.commit.committer import open_committer
from marketdata_assets.loader import open_loader
from resources.calendars.grid import bar_grid
from resources.core.errors import ProviderError, UsageError, suggestion
from resources.core.intervals import Span, clip, hull, union
from resources.core.times import FOREVER
from resources.coverage.entries import Entry, Event, Unlisted
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State, blanked_gaps
from resources.coverage.state import Coverage
from resources.postgres.database import Database
from resources.postgres.locks import Connection, lock_symbols
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.feeds import register_feed

LONGEST_NOTE = 2000
_P = ParamSpec("_P")


@dataclass(frozen=True)
class Amended:
    """What a command did or, in a dry run, would do."""

    state: FeedState  # from before it
    gaps: list[Gap]
    records: int = 0  # retracted or restored


_Amendment = Callable[Concatenate[Connection, Settings, Feed, _P], Amended]


def _published(amend: _Amendment[_P]) -> _Amendment[_P]:
    """So that `dwd.coverage` follows at once."""

    @wraps(amend)
    def publishing(
        connection: Connection, settings: Settings, feed: Feed, *args: _P.args, **options: _P.kwargs
    ) -> Amended:
        done = amend(connection, settings, feed, *args, **options)
        if not options.get("dry_run"):
            publish_coverage(connection, settings, feed)
        return done

    return publishing


@_published
def accept_gaps(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    symbols: Collection[str],
    span: Span,
    note: str,
    *,
    reasons: Collection[Reason] = (),
    dry_run: bool = False,
) -> Amended:
    """Only the gaps that exist now are accepted, so a later one, or one for another reason, still shows."""
    _check_note(note, "why the gaps are real")
    with _locked(connection, settings, feed, symbols) as (state, chosen):
        # A bar that opens in the range belongs to it, though it closes later.
        ends = {s: _whole_slots(state, state.coverage.get(s, Coverage()), span).end for s in chosen}
        wanted = [
            gap._replace(span=piece)
            for gap in state.owed
            if gap.symbol in chosen
            and (not reasons or gap.reason in reasons)
            and (piece := gap.part(Span(span.start, ends[gap.symbol]), state.hours))
        ]
        if not wanted:
            raise UsageError(
                f"{feed.name} has no open, exhausted or suspect gap like that in the range. "
                "`marketdata gaps` lists them."
            )
        if dry_run:
            return Amended(state, wanted)

        def subject(gap: Gap) -> tuple[str, str]:
            return gap.symbol, gap.reason.value if gap.in_doubt else ""

        for (symbol, reason), gaps in groupby(sorted(wanted, key=subject), key=subject):
            entry = Entry(Event.ACCEPT, span, state.now, union(gap.span for gap in gaps), note, reason=reason)
            ledger.append(connection, feed, symbol, entry)
    return Amended(
        state, [gap._replace(reason=Reason.ACCEPTED, state=State.ACCEPTED, note=note) for gap in wanted]
    )


@_published
def delist_symbols(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    symbols: Collection[str],
    span: Span,
    note: str,
    *,
    dry_run: bool = False,
) -> Amended:
    """Ends for good each symbol whose records stop, if the gap after them reaches into the range."""
    _check_note(note, "why the symbol has ended")
    with _locked(connection, settings, feed, symbols) as (state, chosen):
        tails = {}
        for gap in state.owed[::-1]:
            covered = state.coverage.get(gap.symbol, Coverage())
            stopped = covered.records and gap.span.start >= covered.records.end and not gap.in_doubt
            if gap.symbol in chosen and stopped and (piece := gap.part(span, state.hours)):
                tails[gap.symbol] = gap._replace(span=Span(piece.start, state.window.end))
        if not tails:
            raise UsageError(
                f"No such symbol of {feed.name} has a gap after its last record in that range, so none has "
                "ended there. For a hole between records, leave out --delisted."
            )
        if not dry_run:
            for symbol, gap in sorted(tails.items()):
                ended = Unlisted(Span(gap.span.start, FOREVER), note)
                _record_unlisted(connection, state, symbol, ended)
    return _as_not_listed(state, tails.values(), note)


@_published
def confirm_listings(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    symbols: Collection[str],
    span: Span,
    note: str,
    *,
    dry_run: bool = False,
) -> Amended:
    """Takes each late start and early stop for the symbol's listing, until a record lies beyond it."""
    _check_note(note, "why the symbols start late or stop early")
    with _locked(connection, settings, feed, symbols) as (state, chosen):
        wanted = [gap for gap in state.loose_ends if gap.symbol in chosen and gap.part(span, state.hours)]
        if not wanted:
            raise UsageError(
                f"No such symbol of {feed.name} starts late or stops early. If the feed is not loaded yet, "
                f"run `marketdata sync {feed.name}` first."
            )
        if not dry_run:
            for symbol, gaps in groupby(wanted, key=lambda gap: gap.symbol):
                ends = _outside_listing(state, state.coverage[symbol], [gap.span for gap in gaps])
                _record_unlisted(connection, state, symbol, *(Unlisted(end, note, True) for end in ends))
    return _as_not_listed(state, wanted, note)


def _outside_listing(state: FeedState, covered: Coverage, gaps: Sequence[Span]) -> Iterator[Span]:
    """All time up to the end of the gaps before its records, and from the start of those after them."""
    assert covered.records
    first, end = covered.records
    if before := [gap.end for gap in gaps if gap.end <= first]:
        yield Span(-FOREVER, min(int(state.hours.next_open(np.array(before))[-1]), first))
    if after := [gap.start for gap in gaps if gap.start >= end]:
        yield Span(after[0], FOREVER)


def _record_unlisted(connection: Connection, state: FeedState, symbol: str, *said: Unlisted) -> None:
    """It takes the place of what was said of the same end before."""
    spans = union(each.span for each in said)
    kept = (each for each in state.coverage[symbol].delisted if not clip(spans, each.span))
    entry = Entry(Event.DELIST, hull(spans), state.now, unlisted=tuple(sorted([*kept, *said])))
    ledger.append(connection, state.feed, symbol, entry)


def _as_not_listed(state: FeedState, gaps: Iterable[Gap], note: str) -> Amended:
    settled = (gap._replace(reason=Reason.NOT_LISTED, state=State.SETTLED, note=note) for gap in gaps)
    return Amended(state, sorted(settled))


@_published
def exclude_records(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    symbols: Collection[str],
    span: Span,
    note: str,
    *,
    field: str | None = None,
    dry_run: bool = False,
) -> Amended:
    """Of the symbols that have records in the range. With a `field`, the bars stay and only that goes."""
    _check_note(note, "why the records are wrong")
    fields = [name for name in feed.kind.decimals if name != "close"]
    if field is not None and not (feed.on_grid and field in fields):
        choice = f"Name one of {', '.join(fields)}" if feed.on_grid else "Only a bar's can"
        raise UsageError(
            f"{field!r} of {feed.kind} cannot be blanked. {choice}, or exclude the whole record."
        )
    state, chosen = _chosen(connection, settings, feed, symbols)
    counts = record_store(connection, feed).count(chosen, span, standing=True)
    if not counts:
        raise UsageError(
            f"{feed.name} has no such records in that range. `marketdata gaps accept` records a real hole."
        )
    committer, gaps = open_committer(connection, settings, feed), []
    for symbol in counts:
        hole = _whole_slots(state, state.coverage[symbol], span.within(Span(span.start, state.now)))
        gaps.append(Gap(symbol, state.hours.trim(hole) or hole, Reason.ACCEPTED, State.ACCEPTED, note=note))
        if field and not dry_run:
            counts[symbol] = amendments.blank(committer, symbol, hole, field, note)
        elif not dry_run:
            counts[symbol] = amendments.exclude(committer, symbol, hole, note)
    if not dry_run:  # so that those who read the lake's files no longer see them
        record_store(connection, feed).tidy(state.now)
    return Amended(state, gaps, sum(counts.values()))


@_published
def reopen_gaps(
    connection: Connection,
    settings: Settings,
    feed: Feed,
    symbols: Collection[str],
    span: Span,
    *,
    dry_run: bool = False,
) -> Amended:
    state, chosen = _chosen(connection, settings, feed, symbols)
    gaps = [
        gap for symbol in sorted(chosen & state.coverage.keys()) for gap in _accepted(state, symbol, span)
    ]
    if not gaps:
        raise UsageError(
            f"Nothing of {feed.name} is accepted or excluded in that range. "
            "`marketdata gaps --all` lists what is."
        )
    if dry_run:
        return Amended(state, gaps)
    committer = open_committer(connection, settings, feed)
    restored = sum(
        amendments.reopen(committer, symbol, _whole_slots(state, state.coverage[symbol], span))
        for symbol in dict.fromkeys(gap.symbol for gap in gaps)
    )
    record_store(connection, feed).tidy(state.now)
    return Amended(state, gaps, restored)


def retract_unheld(
    settings: Settings, database: Database, feed: Feed, symbols: Collection[str], span: Span, note: str
) -> dict[str, int]:
    """Take the files' word for a range: retract its records that none holds. Gives each symbol's count."""
    _check_note(note, "why the records should go")
    if not feed.from_files:
        raise UsageError(
            f"{feed.name} has no files to compare with. `marketdata gaps exclude` retracts records."
        )
    with open_loader(settings, database, feed) as loader:
        loader.prepare()
        connection, store = loader.connection, record_store(loader.connection, feed)
        state, chosen = _chosen(connection, settings, feed, symbols)
        asks, began = {}, ledger.latest_commit(connection)
        for symbol in store.count(chosen, span, standing=True):
            stored = span.within(state.coverage[symbol].records or span)
            amendments.disown(loader.committer, symbol, stored, note)
            asks[symbol] = (state.calendar.whole_days(stored),)
        loader.load_all(asks)
        publish_coverage(connection, settings, feed)
        if failures := loader.outcome.failures:
            raise ProviderError(f"{failures[0].cause} The next `marketdata sync` tries again.")
        return ledger.retractions_since(connection, feed.name, began)


def _check_note(note: str, what: str) -> None:
    if not 0 < len(note.strip()) <= LONGEST_NOTE:
        raise UsageError(f"--note must say {what}, in up to {LONGEST_NOTE:,} characters.")


def _chosen(
    connection: Connection, settings: Settings, feed: Feed, symbols: Collection[str]
) -> tuple[FeedState, set[str]]:
    register_feed(connection, feed)
    state = read_feed_state(connection, settings, feed)
    return state, _among(state, symbols)


@contextmanager
def _locked(
    connection: Connection, settings: Settings, feed: Feed, symbols: Collection[str]
) -> Iterator[tuple[FeedState, set[str]]]:
    """As `_chosen`, in a transaction in which no load can change those symbols."""
    register_feed(connection, feed)
    wanted = set(symbols) or {*feed.named, *ledger.stored_symbols(connection, feed.name)}
    with connection.transaction():
        lock_symbols(connection, feed.name, wanted)
        state = read_feed_state(connection, settings, feed)
        yield state, _among(state, symbols) & wanted


def _among(state: FeedState, symbols: Collection[str]) -> set[str]:
    if unknown := set(symbols) - set(state.symbols):
        symbol = min(unknown)
        raise UsageError(f"{state.feed.name} has no symbol {symbol!r}.{suggestion(symbol, state.symbols)}")
    return set(symbols or state.symbols) - {UNKNOWN_SYMBOL}


def _accepted(state: FeedState, symbol: str, span: Span) -> Iterator[Gap]:
    covered = state.coverage[symbol]
    for each in sorted([*covered.accepted, *covered.excluded]):
        for piece in clip((each.span,), span):
            yield Gap(symbol, piece, Reason.ACCEPTED, State.ACCEPTED, note=each.note)
    yield from blanked_gaps(symbol, covered, span)
    for ended in covered.delisted:
        if clip((span,), ended.span):
            start = max(ended.span.start, min(state.window.start, ended.span.end - 1))
            piece = ended.span.within(Span(start, max(state.window.end, start + 1)))
            yield Gap(symbol, piece, Reason.NOT_LISTED, State.SETTLED, note=ended.note)


def _whole_slots(state: FeedState, covered: Coverage, span: Span) -> Span:
    """A bar belongs to a range in which it opens, and so does all of its slot."""
    if not state.feed.on_grid:
        return span
    grid, edges = bar_grid(state.calendar, state.feed.step, covered.anchor), np.array(span)
    inside = grid.slot_starts(edges) < edges
    edges[inside] = grid.bounds_of(grid.slots_of(edges[inside]))[1]
    return Span(*edges.tolist())
