"""One feed read out of a plan, as the store would have given it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count

import numpy as np
import pyarrow as pa

from replay.history.arguments import Moment, Names, read_as_of, read_symbols
from replay.history.ordering import in_market_order
from replay.history.selection import refuse_unknown, span_between
from replay.history.spool import Spool, scratch
from replay.history.views import Reading, Scope, View, viewed
from replay.plans.manifest import FeedNote, GapNote, Manifest, is_lacking
from resources.calendars.calendar import Calendar, feed_calendar
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span
from resources.core.times import format_time, parse_time, to_datetime
from resources.kinds import Kind
from resources.records.columns import event_schema
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import Feed


@contextmanager
def open_feed(
    manifest: Manifest,
    events: Iterable[pa.Table],
    name: str,
    start: Moment | None,
    end: Moment | None,
    symbols: Names | None,
    as_of: Moment | None,
    view: View,
) -> Iterator[Reading]:
    if (known_at := read_as_of(as_of)) is not None and known_at < parse_time(manifest["as_of"]):
        raise UsageError(
            f"The plan holds what was known at {manifest['as_of']}. For an earlier as_of, make another."
        )
    if view.revisions and manifest["query"]["timeline"] == "final":
        raise UsageError('The plan has each bar once. For revisions, make one with timeline="observed".')
    scope = _scope(manifest, name, start, end, read_symbols(symbols))
    feed, time = scope.feed, scope.feed.kind.time_field
    view.schema(feed)
    with scratch() as folder:
        spool = Spool(folder, time)
        for table in _rows_of(scope, events):
            spool.add(table)
        tables = (in_market_order(table, time, [feed]) for table in spool.tables())
        yield viewed(
            scope,
            view,
            (_latest(feed.kind, table) for table in tables)
            if feed.kind.spec.revised and not view.revisions
            else tables,
        )


def _scope(
    manifest: Manifest, name: str, start: Moment | None, end: Moment | None, symbols: tuple[str, ...] | None
) -> Scope:
    if name not in manifest["feeds"]:
        hint = suggestion(str(name), manifest["feeds"]) or f" It has: {', '.join(manifest['feeds'])}."
        raise UsageError(f"The plan has no feed {name!r}.{hint}")
    note, as_of = manifest["feeds"][name], parse_time(manifest["as_of"])
    refuse_unknown(symbols or (), set(note["symbols"]), ["the plan"])
    span = whole = Span(parse_time(note["from"]), parse_time(note["to"]))
    feed = _feed_of(name, note, whole)
    calendar = cache(partial(feed_calendar, feed))
    gaps = [
        gap for gap in manifest["gaps"] if gap["feed"] == name and (not symbols or gap["symbol"] in symbols)
    ]
    if start is not None or end is not None:
        span = span_between(
            calendar(), whole.start if start is None else start, whole.end if end is None else end
        )
        if span.within(whole) != span:
            raise UsageError(
                f"The plan holds {name} from {note['from']} to {note['to']}. Keep within that range."
            )
        gaps = [part for gap in gaps if (part := _part(gap, span, feed, calendar()))]
    lacking = [gap for gap in gaps if is_lacking(gap)]
    return Scope(feed, calendar, span, symbols or note["symbols"], lacking, gaps, as_of, as_of)


def _feed_of(name: str, note: FeedNote, span: Span) -> Feed:
    definition = note.get("calendar_definition")
    return Feed.model_construct(
        name=name,
        kind=Kind(note["kind"]),
        venue=note["venue"],
        timeframe=note["timeframe"],
        calendar=note["calendar"],
        calendar_definition=CalendarDefinition.model_validate(definition) if definition else None,
        closed=tuple(note.get("closed", ())),
        start=to_datetime(span.start).date(),
        end=to_datetime(span.end).date(),
    )


def _part(gap: GapNote, span: Span, feed: Feed, calendar: Calendar) -> GapNote | None:
    whole = Span(parse_time(gap["from"]), parse_time(gap["to"]))
    if (inside := whole.within(span)).empty:
        return None
    if inside != whole and gap["state"] != "suspect" and gap["reason"] != "outside_calendar":
        inside = calendar.expected_hours(feed).trim(inside)
    return inside and {**gap, "from": format_time(inside.start), "to": format_time(inside.end)}


def _rows_of(scope: Scope, events: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Numbered as the plan has them, since its order already knows ids that it does not show."""
    feed, numbers = scope.feed, count(step=2**32)
    for table in events:
        wanted = pc.equal(table["feed"], feed.name)
        table = table.filter(pc.and_(wanted, pc.is_in(table["symbol"], pa.array(scope.symbols, pa.string()))))
        times = integers(table[feed.kind.time_field])
        table = table.filter((times >= scope.span.start) & (times < scope.span.end))
        columns = {
            field.name: table[field.name]
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in event_schema([feed.kind])
        }
        yield pa.table(columns | {"replay_sequence": next(numbers) + np.arange(len(table))})


def _latest(kind: Kind, rows: pa.Table) -> pa.Table:
    """Each record's revisions lie together, the last one last."""
    keys = (rows[name] for name in ("symbol", kind.time_field, *kind.spec.identity))
    same = np.logical_and.reduce([pc.equal(key[1:], key[:-1]).to_numpy() for key in keys])
    return rows.filter(np.append(~same, True))
