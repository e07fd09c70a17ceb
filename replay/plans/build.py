"""Making a plan: the ledger and the rows from one snapshot, streamed into a draft that is then published."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, cast

import pyarrow as pa

from replay.errors import PlanError, PlanTooLargeError
from replay.history.selection import find_feed, known_symbols, refuse_unknown, span_between
from replay.history.snapshot import refuse_if_removed, snapshot
from replay.plans.completeness import calendar_over, gaps_in, refuse_if_lacking, stretch, symbols_in
from replay.plans.events_file import EventDigest, open_writer
from replay.plans.manifest import (
    EVENTS_FILE,
    FORMAT,
    MANIFEST_FILE,
    ConflictNote,
    FeedNote,
    GapNote,
    Manifest,
    dump_manifest,
    plan_id,
)
from replay.plans.plan import Plan
from replay.plans.plan_store import PlanStore
from replay.plans.query import PlanQuery, Timeline, format_moment
from resources.calendars.calendar import Calendar
from resources.core.errors import UsageError
from resources.core.intervals import Span
from resources.core.times import format_time, to_datetime, to_ns
from resources.coverage.findings import CONFLICT, RETRACTIONS, WITHDRAWN
from resources.coverage.gaps import with_data_end
from resources.coverage.proof import proof_counts
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.records.tables import pc
from resources.settings.model import Settings
from resources.store.backends import scan
from resources.store.changes import Selection, fewest_records
from resources.store.findings import findings_as_of
from resources.store.ledger import coverage_as_of, latest_commit
from resources.store.records import Order, RecordQuery


class _PlannedFeed(NamedTuple):
    """What the ledger says of one feed's share of a plan."""

    selection: Selection
    note: FeedNote
    gaps: list[GapNote]
    findings: list[ConflictNote]


def build_plan(settings: Settings, database: Database, query: PlanQuery) -> Plan:
    plan_store = PlanStore(settings)
    with plan_store.draft() as draft:
        with snapshot(database, query.feeds) as connection:
            as_of = latest_commit(connection)
            if query.as_of is not None:  # a later time would name commits that are still to come
                as_of = min(as_of, to_datetime(query.as_of))
            chosen = list(_select(connection, settings, query))
            parts = [
                _describe(connection, settings, selection, calendar, as_of) for selection, calendar in chosen
            ]
            gaps = [gap for part in parts for gap in part.gaps]
            if not query.allow_gaps:
                refuse_if_lacking(gaps, [(selection.feed, calendar) for selection, calendar in chosen])
            selections = [part.selection for part in parts]
            digest, revised = _write_events(
                connection, selections, as_of, query, draft, settings.storage.min_free
            )
        with (draft / EVENTS_FILE).open("rb") as file:
            file_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        for part in parts:
            part.note["records"] = digest.by_feed[part.selection.feed.name]
        findings, odd = [found for part in parts for found in part.findings], Counter[str]()
        for found in findings:
            if found["finding"] not in (CONFLICT, WITHDRAWN, *RETRACTIONS):
                odd[found["finding"]] += found["count"]
        manifest: Manifest = {
            "format": FORMAT,
            "id": "",
            "records": digest.by_feed.total(),
            "complete": not any(part.note["lacking"] for part in parts),
            "query": {
                "feeds": list(query.feeds),
                "from": format_moment(query.start),
                "to": format_moment(query.end),
                "symbols": list(query.symbols) if query.symbols else None,
                "timeline": query.timeline.value,
            },
            "as_of": format_time(to_ns(as_of)),
            "revised_bars": revised,
            "gaps": gaps,
            "conflicts": [found for found in findings if found["finding"] in (CONFLICT, WITHDRAWN)],
            "retractions": [found for found in findings if found["finding"] in RETRACTIONS],
            "findings": dict(sorted(odd.items())),
            "feeds": {part.selection.feed.name: part.note for part in parts},
            "events": {"digest": digest.hex, "file_sha256": file_sha256},
        }
        manifest["id"] = plan_id(manifest)
        (draft / MANIFEST_FILE).write_bytes(dump_manifest(manifest))
        return plan_store.publish(draft, manifest["id"])


def _select(
    connection: Connection, settings: Settings, query: PlanQuery
) -> Iterator[tuple[Selection, Calendar]]:
    """Each symbol must be in one of the feeds, and each feed must have one of the symbols."""
    feeds = [find_feed(connection, settings, name) for name in query.feeds]
    known = {feed.name: known_symbols(connection, feed) for feed in feeds}
    refuse_unknown(query.symbols or (), set().union(*known.values()), query.feeds)
    for feed in feeds:
        symbols = query.symbols and tuple(symbol for symbol in query.symbols if symbol in known[feed.name])
        if symbols == ():
            raise UsageError(
                f"{feed.name} has none of the symbols asked for. Add one of its own, or leave it out."
            )
        calendar = calendar_over(feed, query.start, query.end)
        yield Selection(feed, span_between(calendar, query.start, query.end), symbols), calendar


def _describe(
    connection: Connection, settings: Settings, selection: Selection, calendar: Calendar, as_of: datetime
) -> _PlannedFeed:
    feed, span = selection.feed, selection.span
    refuse_if_removed(connection, selection, as_of)
    coverage = coverage_as_of(connection, feed.name, as_of)
    feed = with_data_end(feed, calendar, coverage, to_ns(as_of))
    symbols = list(selection.symbols or symbols_in(feed, coverage, span))
    gaps, lacking = gaps_in(feed, calendar, coverage, symbols, span, settings.backfill)
    chosen = {symbol: coverage[symbol] for symbol in symbols if symbol in coverage}
    note: FeedNote = {
        "kind": feed.kind.value,
        "venue": feed.venue,
        "timeframe": feed.timeframe,
        "calendar": feed.calendar,
        "from": format_time(span.start),
        "to": format_time(span.end),
        "symbols": symbols,
        "records": 0,
        "proof": proof_counts(feed.model_copy(update={"symbols": tuple(symbols)}), calendar, chosen, span),
        "lacking": lacking,
    }
    findings = [
        {"feed": feed.name, **stretch(found.symbol, Span(found.first_ns, found.last_ns + 1))}
        | {"finding": found.finding, "count": found.count, "example": found.example}
        for found in findings_as_of(connection, feed.name, span, as_of)
        if found.symbol in chosen
    ]
    return _PlannedFeed(selection, note, gaps, cast(list[ConflictNote], findings))


def _write_events(
    connection: Connection,
    selections: Sequence[Selection],
    as_of: datetime,
    query: PlanQuery,
    draft: Path,
    min_free: int,
) -> tuple[EventDigest, int]:
    """Their digest, and how many bars among them were revised."""
    observed, digest = query.timeline is Timeline.OBSERVED, EventDigest()
    _check_size(sum(fewest_records(connection, selection, as_of) for selection in selections), query)
    order = Order.OBSERVED if observed else Order.CLOSE
    rows = RecordQuery(selections, as_of, order, revisions=observed, limit=query.max_records + 1)

    def write(table: pa.Table) -> int:
        digest.add(table)
        _check_size(digest.by_feed.total(), query)
        _check_room(draft, min_free)
        writer.write_table(table)
        if "revision" not in table.column_names:
            return 0
        return pc.sum((pc.equal if observed else pc.greater_equal)(table["revision"], 2), min_count=0).as_py()

    with (
        (draft / EVENTS_FILE).open("wb") as file,
        open_writer(file, rows.schema) as writer,
        closing(scan(connection, rows, write)) as revised,
    ):
        return digest, sum(revised)


def _check_size(records: int, query: PlanQuery) -> None:
    if records > query.max_records:
        raise PlanTooLargeError(
            f"No plan was made, because the range holds more than max_records, {query.max_records:,}. "
            "Narrow the range or the symbols, or raise --max-records."
        )


def _check_room(folder: Path, min_free: int) -> None:
    if (free := shutil.disk_usage(folder).free) < min_free:
        raise PlanError(
            f"No plan was made, because the disk that holds {folder.parents[2]} has {free // 10**6:,} MB "
            f"free and storage.min_free is {min_free // 10**6:,} MB. Free some space, or lower it."
        )
