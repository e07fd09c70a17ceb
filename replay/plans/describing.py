"""Writing a new plan's manifest, from its scopes and its events."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Context, Decimal
from typing import NamedTuple

from replay.history.books import stored_books
from replay.history.gaps import joined
from replay.history.instruments import Members
from replay.history.ledger import Ledger
from replay.history.scope import Scope
from replay.notes import Stretch, stretch
from replay.plans.events_draft import Written
from replay.plans.manifest import (
    CONFLICTS,
    FORMAT,
    FeedNote,
    FindingNote,
    InstrumentNote,
    Manifest,
    NamedStretch,
    QueryNote,
    StepNote,
    fingerprint,
    plan_id,
)
from replay.plans.query import PlanQuery, Timeline, format_length, format_moment
from resources.core.intervals import Span, clip
from resources.core.times import format_time, to_ns
from resources.coverage.findings import RETRACTIONS
from resources.coverage.proof import proof_counts
from resources.coverage.state import Coverage
from resources.futures.contracts import recorded
from resources.settings.model import Feed
from resources.store.findings import findings_as_of
from resources.store.instruments import attributes_as_of

_SIZE = re.compile(r"\d{1,40}(\.\d{1,40})?([eE][-+]?\d\d?)?")


class PlannedFeed(NamedTuple):
    scope: Scope
    note: FeedNote
    findings: list[FindingNote]
    instruments: list[InstrumentNote]


def describe(ledger: Ledger, scope: Scope, steps: list[StepNote]) -> PlannedFeed:
    feed, symbols, instruments = scope.feed, set(scope.symbols), []
    findings: list[FindingNote] = [
        {
            "feed": feed.name,
            **stretch(found.symbol, Span(found.first_ns, found.last_ns + 1)),
            "finding": found.finding,
            "count": found.count,
            "example": found.example,
        }
        for found in findings_as_of(ledger.connection, feed.name, scope.span, ledger.commit)
        if found.symbol in symbols
    ]
    if not scope.action_types:
        attributes = attributes_as_of(ledger.connection, feed.name, ledger.commit)
        instruments = [_instrument(feed, symbol, attributes.get(symbol, {})) for symbol in scope.symbols]
    for note in instruments:
        state = ledger.coverage(feed).get(note["symbol"], Coverage())
        if own := [each for each in recorded(note["symbol"], state) if each.span.start < scope.span.end]:
            note["contract"] = own[-1].terms
    return PlannedFeed(scope, _feed_note(ledger, scope, steps), findings, instruments)


def manifest_of(query: PlanQuery, as_of: datetime, feeds: Sequence[PlannedFeed], events: Written) -> Manifest:
    findings, odd = [found for each in feeds for found in each.findings], Counter[str]()
    for found in findings:
        if found["finding"] not in RETRACTIONS:
            odd[found["finding"]] += found["count"]
    counts = events.digest.by_feed
    manifest: Manifest = {
        "format": FORMAT,
        "id": "",
        "fingerprint": _fingerprint(feeds, events) if query.timeline is Timeline.FINAL else None,
        "records": counts.total(),
        "complete": not any(each.scope.lacking for each in feeds),
        "query": _query_note(query),
        "as_of": format_time(to_ns(as_of)),
        "revised_bars": events.revised_bars,
        "gaps": [gap for each in feeds for gap in each.scope.gaps],
        "conflicts": _among(findings, CONFLICTS),
        "retractions": _among(findings, RETRACTIONS),
        "findings": dict(sorted(odd.items())),
        "feeds": {its.feed.name: {**note, "records": counts[its.feed.name]} for its, note, *_ in feeds},
        "instruments": [instrument for each in feeds for instrument in each.instruments],
        "events": events.note,
    }
    if query.warmup:
        starts = (each.scope.calendar.instant(query.start) for each in feeds)
        manifest["warm_until"] = format_time(min(starts))
    return {**manifest, "id": plan_id(manifest)}


def _among(findings: Sequence[FindingNote], names: Sequence[str]) -> list[FindingNote]:
    return [found for found in findings if found["finding"] in names]


def _fingerprint(feeds: Sequence[PlannedFeed], events: Written) -> str:
    return fingerprint(
        events.digest.content, ((each.note, joined(each.scope.gaps, each.scope.hours)) for each in feeds)
    )


def _query_note(query: PlanQuery) -> QueryNote:
    note: QueryNote = {
        "feeds": list(query.feeds),
        "from": format_moment(query.start),
        "to": format_moment(query.end),
        "symbols": list(query.symbols) if query.symbols else None,
        "timeline": query.timeline.value,
        "clock": query.clock.value,
    }
    if query.universe is not None:
        note["universe"] = query.universe
    if not query.members_only:
        note["members_only"] = False
    if query.listing_events:
        note["listing_events"] = True
    if query.warmup:
        note["warmup"] = format_length(query.warmup)
    return note


def _feed_note(ledger: Ledger, scope: Scope, steps: list[StepNote]) -> FeedNote:
    feed, span, symbols = scope.feed, scope.span, list(scope.symbols)
    coverage, definition = ledger.coverage(feed, symbols), feed.calendar_definition
    chosen = {symbol: coverage[symbol] for symbol in symbols if symbol in coverage}
    note: FeedNote = {
        "kind": feed.kind.value,
        "venue": feed.venue,
        "timeframe": feed.timeframe,
        "calendar": feed.calendar,
        "closed": list(feed.closed),
        "calendar_definition": definition and definition.model_dump(mode="json", exclude_defaults=True),
        "from": format_time(span.start),
        "to": format_time(span.end),
        "symbols": symbols,
        "records": 0,
        "proof": proof_counts(
            feed.model_copy(update={"symbols": tuple(symbols)}), scope.calendar, chosen, span
        ),
        "lacking": joined(scope.lacking, scope.hours),
    }
    if scope.series:
        held = scope.series.items()
        note["continuous"] = {name: [stretch(each.symbol, span) for each, span in its] for name, its in held}
    if feed.on_grid:
        note["series"] = feed.series
    if feed.kind.spec.cumulative:
        books = stored_books(ledger, scope)
        note["unknown"] = [stretch(book.symbol, part) for book in books for part in clip(book.unknown, span)]
    if feed.fill_from:
        note["fill_from"] = list(feed.fill_from)
    return _with_equities(ledger, note, scope, steps)


def _with_equities(ledger: Ledger, note: FeedNote, scope: Scope, steps: list[StepNote]) -> FeedNote:
    """Each of these keys is there only where it says something."""
    feed = scope.feed
    if feed.prices:
        note["prices"] = feed.prices.value
    if linked := ledger.actions_feed(feed):
        note["actions"] = linked.name
    renamed: list[NamedStretch] = [
        {**stretch(symbol, part), "instrument": name}
        for symbol, its in scope.naming.items()
        for part, name in its
    ]
    if renamed:
        note["renamed"] = renamed
    if scope.members is not None and not scope.action_types:
        note["members"] = _stretches(scope.members)
    if scope.universe is not None and scope.universe != scope.members:
        note["universe"] = _stretches(scope.universe)
    if steps:
        note["steps"] = steps
    return note


def _stretches(members: Members) -> list[Stretch]:
    return [stretch(symbol, part) for symbol, its in members.items() for part in its]


def _instrument(feed: Feed, symbol: str, attributes: Mapping[str, str]) -> InstrumentNote:
    def size(name: str) -> str | None:
        number = _SIZE.fullmatch(attributes.get(name, "")) and Decimal(attributes[name])
        return f"{number.normalize(Context(prec=100)):f}" if number else None

    return {
        "feed": feed.name,
        "venue": feed.venue,
        "symbol": symbol,
        "tick_size": size("tick_size"),
        "lot_size": size("lot_size"),
        "base_currency": attributes.get("base_asset"),
        "quote_currency": attributes.get("quote_asset"),
    }
