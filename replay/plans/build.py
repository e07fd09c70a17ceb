"""Making a plan: the ledger and the rows from one snapshot, streamed into a draft that is then published."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from decimal import Context, Decimal
from typing import NamedTuple, cast

from replay.history.adjusting import unapplied
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.plans.completeness import gaps_in, joined, refuse_if_lacking, stretch
from replay.plans.events_draft import EventsDraft, Written
from replay.plans.linked import with_action_feeds
from replay.plans.manifest import (
    FORMAT,
    MANIFEST_FILE,
    ConflictNote,
    FeedNote,
    GapNote,
    InstrumentNote,
    Manifest,
    NamedStretch,
    Stretch,
    dump_manifest,
    fingerprint,
    plan_id,
)
from replay.plans.plan import Plan
from replay.plans.plan_store import PlanStore
from replay.plans.query import PlanQuery, Timeline, format_moment
from replay.plans.shares import Share, shares_of
from resources.core.intervals import Span
from resources.core.times import format_time, to_ns
from resources.coverage.findings import CONFLICT, RETRACTIONS, WITHDRAWN
from resources.coverage.gaps import with_data_end
from resources.coverage.proof import proof_counts
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.findings import findings_as_of
from resources.store.instruments import attributes_as_of
from resources.store.ledger import latest_commit, now_ns

_SIZE = re.compile(r"\d{1,40}(\.\d{1,40})?([eE][-+]?\d\d?)?")


class _PlannedFeed(NamedTuple):
    """What the ledger says of one feed's share of a plan."""

    note: FeedNote
    gaps: list[GapNote]
    holes: list[Stretch]  # the same gaps, joined whatever their reasons
    findings: list[ConflictNote]
    instruments: list[InstrumentNote]


def build_plan(settings: Settings, database: Database, query: PlanQuery) -> Plan:
    plan_store = PlanStore(settings)
    with plan_store.draft() as draft:
        with snapshot(database, with_action_feeds(settings, query.feeds)) as connection:
            as_of, latest = commit_as_of(connection, query.as_of), latest_commit(connection)

            def described(commit: datetime) -> tuple[list[Share], dict[str, _PlannedFeed]]:
                shares = shares_of(connection, settings, query, commit)
                return shares, {
                    each.feed.name: _describe(connection, settings, each, commit) for each in shares
                }

            shares, parts = described(as_of)
            if not query.allow_gaps:
                today = (lambda: _gaps(described(latest)[1])) if as_of < latest else None
                feeds = [(share.feed, share.calendar) for share in shares]
                refuse_if_lacking(_gaps(parts), feeds, now_ns(), today)
            events = EventsDraft(shares, query, draft, settings.storage.min_free)
            events.gather(connection, as_of)
        for name, part in parts.items():
            if steps := list(events.sieve.steps(name)):
                part.note["steps"] = steps
        manifest = _manifest(query, as_of, parts, events.write())
        (draft / MANIFEST_FILE).write_bytes(dump_manifest(manifest))
        plan = plan_store.publish(draft, manifest)
        if query.name:
            plan_store.give_name(plan.id, query.name)
        return plan


def _gaps(parts: Mapping[str, _PlannedFeed]) -> list[GapNote]:
    return [gap for part in parts.values() for gap in part.gaps]


def _manifest(
    query: PlanQuery, as_of: datetime, parts: Mapping[str, _PlannedFeed], events: Written
) -> Manifest:
    findings, odd = [found for part in parts.values() for found in part.findings], Counter[str]()
    for found in findings:
        if found["finding"] not in (CONFLICT, WITHDRAWN, *RETRACTIONS):
            odd[found["finding"]] += found["count"]
    holes = ((part.note, part.holes) for part in parts.values())
    manifest: Manifest = {
        "format": FORMAT,
        "id": "",
        "fingerprint": fingerprint(events.digest.content, holes)
        if query.timeline is Timeline.FINAL
        else None,
        "records": events.digest.by_feed.total(),
        "complete": not any(part.note["lacking"] for part in parts.values()),
        "query": {
            "feeds": list(query.feeds),
            "from": format_moment(query.start),
            "to": format_moment(query.end),
            "symbols": list(query.symbols) if query.symbols else None,
            "timeline": query.timeline.value,
            "clock": query.clock.value,
        },
        "as_of": format_time(to_ns(as_of)),
        "revised_bars": events.revised_bars,
        "gaps": _gaps(parts),
        "conflicts": [found for found in findings if found["finding"] in (CONFLICT, WITHDRAWN)],
        "retractions": [found for found in findings if found["finding"] in RETRACTIONS],
        "findings": dict(sorted(odd.items())),
        "feeds": {
            name: {**part.note, "records": events.digest.by_feed[name]} for name, part in parts.items()
        },
        "instruments": [instrument for part in parts.values() for instrument in part.instruments],
        "events": events.note,
    }
    if query.universe is not None:
        manifest["query"]["universe"] = query.universe
    manifest["id"] = plan_id(manifest)
    return manifest


def _describe(connection: Connection, settings: Settings, share: Share, as_of: datetime) -> _PlannedFeed:
    span, calendar, coverage, symbols = share.selection.span, share.calendar, share.coverage, share.symbols
    refuse_if_removed(connection, share.selection, as_of)
    feed = with_data_end(share.feed, calendar, coverage, to_ns(as_of))
    # An action changes earlier prices, so it is owed whether or not its symbol is a member then.
    owed = share.members if share.actions is None else None if symbols else {}
    gaps, lacking = gaps_in(feed, calendar, coverage, symbols, span, settings.backfill, owed)
    chosen = {symbol: coverage[symbol] for symbol in symbols if symbol in coverage}
    definition = feed.calendar_definition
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
        "proof": proof_counts(feed.model_copy(update={"symbols": tuple(symbols)}), calendar, chosen, span),
        "lacking": lacking,
    }
    if feed.prices:
        note["prices"] = feed.prices.value
    if feed.actions and unapplied(feed):
        note["actions"] = feed.actions
    if renamed := [
        {**stretch(s, part), "instrument": name} for s, its in share.naming.items() for part, name in its
    ]:
        note["renamed"] = cast(list[NamedStretch], renamed)
    if share.members is not None and share.actions is None:
        note["members"] = [stretch(symbol, part) for symbol, its in share.members.items() for part in its]
    findings = [
        {"feed": feed.name, **stretch(found.symbol, Span(found.first_ns, found.last_ns + 1))}
        | {"finding": found.finding, "count": found.count, "example": found.example}
        for found in findings_as_of(connection, feed.name, span, as_of)
        if found.symbol in chosen
    ]
    attributes = attributes_as_of(connection, feed.name, as_of)
    instruments = [
        _instrument(feed, symbol, attributes.get(symbol, {})) for symbol in symbols if not share.actions
    ]
    holes = joined(gaps, calendar.expected_hours(feed))
    return _PlannedFeed(note, gaps, holes, cast(list[ConflictNote], findings), instruments)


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
