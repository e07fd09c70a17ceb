"""One feed read out of a plan, as the store would have given it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import cache, partial
from itertools import count

import numpy as np
import pyarrow as pa

from replay.history.adjusting import STEP, Adjusting, Steps
from replay.history.arguments import Moment, Names, read_as_of, read_symbols
from replay.history.instruments import Naming
from replay.history.ordering import in_market_order, latest_revisions
from replay.history.selection import refuse_unknown, span_between
from replay.history.spool import Spool, scratch
from replay.history.views import Reading, Scope, View, viewed
from replay.plans.linked import as_actions
from replay.plans.manifest import FeedNote, GapNote, Manifest, is_lacking, span_of
from resources.calendars.calendar import Calendar, feed_calendar
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span
from resources.core.times import FOREVER, day_number, format_time, parse_time, to_datetime
from resources.coverage.entries import Named
from resources.kinds import Kind
from resources.records.columns import event_schema
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import Feed, Prices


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
    if view.universe not in (None, manifest["query"].get("universe")):
        raise UsageError(f"The plan was not made with the universe {view.universe!r}. Make one that is.")
    actions: list[pa.Table] = []
    scope, reach = _scope(manifest, name, start, end, read_symbols(symbols), view, actions)
    feed, time = scope.feed, scope.feed.kind.time_field
    view.schema(feed)
    with scratch() as folder:
        spool = Spool(folder, time)
        for table in _rows_of(scope, reach, _noting_actions(scope, reach, events, actions)):
            spool.add(table)
        tables = (in_market_order(table, time, [feed]) for table in spool.tables())
        yield viewed(
            scope,
            view,
            (latest_revisions(feed.kind, table) for table in tables)
            if feed.kind.spec.revised and not view.revisions
            else tables,
        )


def _scope(
    manifest: Manifest,
    name: str,
    start: Moment | None,
    end: Moment | None,
    symbols: tuple[str, ...] | None,
    view: View,
    actions: list[pa.Table],
) -> tuple[Scope, Span]:
    """With the time to read. `actions` is filled as the events are."""
    if name not in manifest["feeds"]:
        hint = suggestion(str(name), manifest["feeds"]) or f" It has: {', '.join(manifest['feeds'])}."
        raise UsageError(f"The plan has no feed {name!r}.{hint}")
    note, as_of = manifest["feeds"][name], parse_time(manifest["as_of"])
    refuse_unknown(symbols or (), set(note["symbols"]), ["the plan"])
    span = whole = span_of(note)
    feed = _feed_of(name, note, whole)
    calendar = cache(partial(feed_calendar, feed))
    gaps = [
        gap
        for gap in manifest["gaps"]
        if gap["feed"] in (name, feed.actions) and (not symbols or gap["symbol"] in symbols)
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
    holes, chosen = [gap for gap in gaps if gap["feed"] == name], symbols or note["symbols"]
    if "members" in note:
        members = {each["symbol"] for each in note["members"] if not span_of(each).within(span).empty}
        chosen = [symbol for symbol in chosen if symbol in members]
    reach, adjusting = span, None
    if how := view.adjustment(feed):
        reach, basis = how.reach(calendar(), span).within(whole), how.basis(calendar(), span.end)
        if not whole.start <= basis <= whole.end + 1:
            raise UsageError(
                f"The plan holds {name} from {note['from']} to {note['to']}. Keep adjusted_to within that."
            )
        pinned = _pinned(note, calendar(), reach)
        adjusting = Adjusting(
            lambda: as_actions(actions), basis, FOREVER if feed.daily else reach.end, pinned
        )
    scope = Scope(feed, calendar, span, chosen, lacking, holes, as_of, as_of, bool(symbols), _naming(note))
    return replace(scope, adjusting=adjusting), reach


def _naming(note: FeedNote) -> Naming:
    naming: dict[str, list[Named]] = {}
    for each in note.get("renamed", ()):
        naming.setdefault(each["symbol"], []).append(Named(span_of(each), each["instrument"]))
    return naming


def _pinned(note: FeedNote, calendar: Calendar, span: Span) -> Steps:
    found = defaultdict(list)
    for each in note.get("steps", ()):
        day = date.fromisoformat(each["ex_date"])
        if span.start <= calendar.instant(day) < span.end:
            values = (each["ratio"], each["amount"], each["close"] or np.nan, each["previous"] or np.nan)
            found[each["instrument"]].append((day_number(day), *values))
    return {instrument: np.array(steps, STEP) for instrument, steps in found.items()}


def _noting_actions(
    scope: Scope, span: Span, events: Iterable[pa.Table], actions: list[pa.Table]
) -> Iterator[pa.Table]:
    for table in events:
        if scope.adjusting:
            rows = table.filter(pc.equal(table["feed"], scope.feed.actions))
            times = integers(rows["effective_at"])
            actions.append(rows.filter((times >= span.start) & (times < span.end)))
        yield table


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
        prices=Prices(note["prices"]) if "prices" in note else None,
        actions=note.get("actions"),
        listings="manifest" if "renamed" in note else None,
        start=to_datetime(span.start).date(),
        end=to_datetime(span.end).date(),
    )


def _part(gap: GapNote, span: Span, feed: Feed, calendar: Calendar) -> GapNote | None:
    whole = span_of(gap)
    if (inside := whole.within(span)).empty:
        return None
    if inside != whole and gap["state"] != "suspect" and gap["reason"] != "outside_calendar":
        inside = calendar.expected_hours(feed).trim(inside)
    return inside and {**gap, "from": format_time(inside.start), "to": format_time(inside.end)}


def _rows_of(scope: Scope, span: Span, events: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Numbered as the plan has them, since its order already knows ids that it does not show."""
    feed, numbers = scope.feed, count(step=2**32)
    for table in events:
        wanted = pc.equal(table["feed"], feed.name)
        table = table.filter(pc.and_(wanted, pc.is_in(table["symbol"], pa.array(scope.symbols, pa.string()))))
        times = integers(table[feed.kind.time_field])
        table = table.filter((times >= span.start) & (times < span.end))
        columns = {
            field.name: table[field.name]
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in event_schema([feed.kind])
        }
        yield pa.table(columns | {"replay_sequence": next(numbers) + np.arange(len(table))})
