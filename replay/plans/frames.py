"""One feed read out of a plan, as the store would have given it."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from replay.history.adjusting import STEP, Adjustment
from replay.history.arguments import Clock, Names, read_feeds
from replay.history.continuous import clipped, members_of
from replay.history.fills import FILLED_FROM, filled_from, may_be_filled
from replay.history.gaps import part_of
from replay.history.instruments import Members, chosen_by_name, in_both
from replay.history.scope import Scope
from replay.history.selection import refuse_unknown, span_between
from replay.history.shaping.depth import History
from replay.history.shaping.quoting import Quotes, refuse_unless_quotes, with_gaps_of
from replay.history.shaping.reclocking import with_margin
from replay.history.shaping.resampling import through_the_bell
from replay.history.views import Reading, View, sampled, viewed
from replay.notes import GapNote, Stretch, span_of
from replay.plans.manifest import FeedNote, Manifest
from resources.calendars.calendar import feed_calendar
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span, Spans, clip, union
from resources.core.times import FOREVER, day_number, parse_time, to_datetime
from resources.coverage.entries import Named
from resources.futures.contracts import Contract
from resources.futures.rolls import Holding
from resources.kinds import Kind
from resources.records.columns import event_schema, only_fields
from resources.records.order import in_market_order, latest_revisions, with_columns
from resources.records.spool import Spool, scratch
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import Feed, Prices


@contextmanager
def open_feed(
    manifest: Manifest, events: Generator[pa.Table, None, None], names: Names, view: View
) -> Iterator[Reading]:
    name, series = _series_among(manifest, read_feeds(names))
    view.check_for(continuous=bool(series))
    _refuse_what_it_lacks(manifest, name, view)
    note = manifest["feeds"][name]
    scope = _narrowed(_chosen(whole := _whole_scope(manifest, name), view), note, view)
    if series:
        scope = _for_series(scope, note, series, view)
    if how := view.adjustment(scope.feed):
        scope = _for_adjusting(scope, note, how)
    scope = through_the_bell(scope, view.bars, span_of(note).end)
    view.schema(scope.feed)
    if view.bar_clock:
        scope = replace(scope, reach=with_margin(scope.reach).within(span_of(note)), undue=whole.holes)
    scopes = [scope, _quotes_scope(manifest, scope, view.quotes)] if view.quotes else [scope]
    with scratch() as folder, closing(events):
        if view.sampling:
            yield sampled(scope, view, _books(manifest, events, scope, folder))
            return
        tables, actions = _set_aside(manifest, events, scopes, folder, with_actions=bool(how))
        records, quotes = tables[0], None
        if scope.feed.kind.spec.revised and not view.revisions:
            records = map(partial(latest_revisions, scope.feed.kind), records)
        if view.quotes:
            quotes = Quotes(
                scopes[1], tables[1], view.clock or Clock(manifest["query"].get("clock", "arrival"))
            )
            scope = with_gaps_of(quotes.scope, scope, scope.span)
        yield viewed(scope, view, records, actions, quotes)


def _set_aside(
    manifest: Manifest,
    events: Iterable[pa.Table],
    scopes: Sequence[Scope],
    folder: Path,
    *,
    with_actions: bool,
) -> tuple[list[Iterator[pa.Table]], list[pa.Table]]:
    """Each scope's records that stand, in the store's order, and the first one's actions."""
    is_observed = manifest["query"]["timeline"] == "observed"
    spools, replaced, actions = [Spool(folder) for _ in scopes], [np.empty(0, np.int64)], []
    for number, table in enumerate(events):
        if "replaces" in table.column_names:
            replaced.append(integers(table["replaces"].drop_null()))
        for scope, spool in zip(scopes, spools, strict=True):
            spool.add_run(_records(scope, table, None if is_observed else number), scope.feed.kind.time_field)
        if with_actions:
            actions.append(_rows_of(table, scopes[0].feed.actions, Kind.ACTIONS, scopes[0].reach))
    standing = partial(_without, np.concatenate(replaced))

    def in_order(scope: Scope, spool: Spool) -> Iterator[pa.Table]:
        time = scope.feed.kind.time_field
        return (in_market_order(standing(table), time, [scope.feed]) for table in spool.take_merged(time))

    return list(map(in_order, scopes, spools)), list(map(standing, actions))


def _books(manifest: Manifest, events: Iterable[pa.Table], scope: Scope, folder: Path) -> list[History]:
    """Each from the plan's start, where its snapshot is."""
    note = manifest["feeds"][scope.feed.name]
    whole, unknown = span_of(note), _by_symbol(note.get("unknown", ()))
    scopes = [replace(scope, symbols=[symbol], reach=whole) for symbol in scope.symbols]
    tables, _ = _set_aside(manifest, events, scopes, folder, with_actions=False)
    return [
        History(symbol, scope.span, union(unknown.get(symbol, ()), [Span(whole.end, FOREVER)]), its)
        for symbol, its in zip(scope.symbols, tables, strict=True)
    ]


def _quotes_scope(manifest: Manifest, trades: Scope, name: str) -> Scope:
    _refuse_unknown_feed(manifest, name)
    scope, note = _whole_scope(manifest, name), manifest["feeds"][name]
    refuse_unless_quotes(scope.feed, scope.symbols, trades)
    members = _by_symbol(note["members"]) if "members" in note else None
    return replace(scope, symbols=sorted({*scope.symbols} & {*trades.symbols}), members=members)


def with_fills(manifest: Manifest, events: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Each of a plan's tables, with `filled_from`."""
    scopes = [_whole_scope(manifest, name) for name in manifest["feeds"]]
    scopes = list(filter(may_be_filled, scopes))
    for table in events:
        feeds = table["feed"].cast(pa.string())
        marks = (pc.if_else(pc.equal(feeds, s.feed.name), filled_from(s, table), None) for s in scopes)
        yield table.append_column(FILLED_FROM, pc.coalesce(*marks))


def _series_among(manifest: Manifest, names: Sequence[str]) -> tuple[str, Sequence[str]]:
    for name, note in manifest["feeds"].items():
        if note.get("continuous", {}).keys() >= set(names):
            return name, names
    if len(names) > 1:
        raise UsageError("A frame is of one feed, or of several continuous series of one feed.")
    return names[0], ()


def _for_series(scope: Scope, note: FeedNote, names: Sequence[str], view: View) -> Scope:
    if view.rank:
        raise UsageError(
            "A plan has the rank that the series' settings give. For another, write a second series."
        )
    series, pinned = {}, note.get("continuous", {})
    for name in names:
        held = (Holding(Contract(each["symbol"], name, date.min), span_of(each)) for each in pinned[name])
        series[name] = clipped(held, scope.span)
    members = members_of(series, scope.calendar)
    others = {
        name
        for its, held in pinned.items()
        if its not in series
        for name in (its, *(each["symbol"] for each in held))
    }
    # A contract that is not yet held has a gap only where that may have delayed the roll to it.
    gaps = [
        gap
        for gap in scope.gaps
        if gap["symbol"] not in others or clip(members.get(gap["symbol"], ()), span_of(gap))
    ]
    return replace(scope, series=series, members=members, symbols=list(members), gaps=gaps)


def _refuse_what_it_lacks(manifest: Manifest, name: str, view: View) -> None:
    if view.as_of is not None and view.as_of < parse_time(manifest["as_of"]):
        raise UsageError(
            f"The plan holds what was known at {manifest['as_of']}. For an earlier as_of, make another."
        )
    if view.revisions and manifest["query"]["timeline"] == "final":
        raise UsageError('The plan has each bar once. For revisions, make one with timeline="observed".')
    if view.universe not in (None, manifest["query"].get("universe")):
        raise UsageError(f"The plan was not made with the universe {view.universe!r}. Make one that is.")
    _refuse_unknown_feed(manifest, name)
    if (
        not view.members_only
        and "universe" in manifest["query"]
        and manifest["query"].get("members_only", True)
    ):
        raise UsageError(
            "The plan has each symbol only while it is a member. Make one with members_only=False."
        )
    note = manifest["feeds"][name]
    names = {*note["symbols"], *(each["instrument"] for each in note.get("renamed", ()))}
    refuse_unknown(view.symbols or (), names, ["the plan"])


def _refuse_unknown_feed(manifest: Manifest, name: str) -> None:
    if name not in manifest["feeds"]:
        hint = suggestion(str(name), manifest["feeds"]) or f" It has: {', '.join(manifest['feeds'])}."
        raise UsageError(f"The plan has no feed {name!r}.{hint}")


def universe_scope(manifest: Manifest) -> Scope:
    """Of the first feed that was narrowed by the plan's universe."""
    if "universe" not in manifest["query"]:
        raise UsageError("The plan was made with no universe. Make one with universe=NAME.")
    return _whole_scope(manifest, next(name for name, note in manifest["feeds"].items() if "members" in note))


def _whole_scope(manifest: Manifest, name: str) -> Scope:
    note, as_of = manifest["feeds"][name], parse_time(manifest["as_of"])
    feed, span, naming = feed_of(name, note), span_of(note), defaultdict(list)
    for each in note.get("renamed", ()):
        naming[each["symbol"]].append(Named(span_of(each), each["instrument"]))
    gaps = [gap for its in (name, feed.actions) for gap in manifest["gaps"] if gap["feed"] == its]
    return Scope(
        feed,
        cache(partial(feed_calendar, feed)),
        span,
        span,
        span,
        note["symbols"],
        named=False,
        naming=dict(naming),
        now=as_of,
        due=as_of,
        gaps=gaps,
        universe=_by_symbol(note.get("universe", note.get("members", ()))),
    )


def _by_symbol(stretches: Iterable[Stretch]) -> Members:
    found: dict[str, Spans] = defaultdict(tuple)
    for each in stretches:
        found[each["symbol"]] += (span_of(each),)
    return dict(found)


def _chosen(scope: Scope, view: View) -> Scope:
    members = None
    if view.symbols:
        members = chosen_by_name(view.symbols, scope.span, scope.naming, scope.symbols)
        scope = replace(scope, symbols=view.symbols if members is None else list(members), named=True)
    if view.universe and view.members_only:
        members = in_both(
            members, {s: its for s, its in (scope.universe or {}).items() if s in scope.symbols}
        )
        scope = replace(scope, symbols=list(members))

    def matters(gap: GapNote) -> bool:
        """An action changes earlier prices, so its gap counts whenever it is."""
        if members is None or gap["feed"] != scope.feed.name:
            return gap["symbol"] in scope.symbols or not scope.named
        return bool(clip(members.get(gap["symbol"], ()), span_of(gap)))

    return replace(scope, members=members, gaps=list(filter(matters, scope.gaps)))


def _narrowed(scope: Scope, note: FeedNote, view: View) -> Scope:
    if view.start is not None or view.end is not None:
        start = scope.span.start if view.start is None else view.start
        span = span_between(scope.calendar, start, scope.span.end if view.end is None else view.end)
        if span.within(scope.span) != span:
            raise UsageError(f"{_holding(scope, note)} Keep within that range.")
        gaps = [part for gap in scope.gaps if (part := part_of(gap, span, scope.hours))]
        scope = replace(scope, span=span, bounds=span, reach=span, gaps=gaps)
    if "members" not in note:
        return scope
    members = in_both(scope.members, _by_symbol(note["members"]))
    return replace(scope, symbols=[s for s in scope.symbols if clip(members.get(s, ()), scope.span)])


def _for_adjusting(scope: Scope, note: FeedNote, how: Adjustment) -> Scope:
    whole, calendar = span_of(note), scope.calendar
    if not whole.start <= how.basis(calendar, scope.span.end) <= whole.end + 1:
        raise UsageError(f"{_holding(scope, note)} Keep adjusted_to within that.")
    reach, pinned = how.reach(calendar, scope.span).within(whole), defaultdict(list)
    for each in note.get("steps", ()):
        day = date.fromisoformat(each["ex_date"])
        if reach.start <= calendar.instant(day) < reach.end:
            values = (each["ratio"], each["amount"], each["close"] or np.nan, each["previous"] or np.nan)
            pinned[each["instrument"]].append((day_number(day), *values))
    return replace(scope, reach=reach, pinned={name: np.array(its, STEP) for name, its in pinned.items()})


def _holding(scope: Scope, note: FeedNote) -> str:
    return f"The plan holds {scope.feed.name} from {note['from']} to {note['to']}."


def feed_of(name: str, note: FeedNote) -> Feed:
    definition, span = note.get("calendar_definition"), span_of(note)
    return Feed.model_construct(
        name=name,
        kind=Kind(note["kind"]),
        venue=note["venue"],
        timeframe=note["timeframe"],
        calendar=note["calendar"],
        calendar_definition=CalendarDefinition.model_validate(definition) if definition else None,
        closed=tuple(note.get("closed", ())),
        prices=Prices(note["prices"]) if "prices" in note else None,
        series=note.get("series", "trades"),
        actions=note.get("actions"),
        fill_from=tuple(note.get("fill_from", ())),
        listings="manifest" if "renamed" in note else None,
        start=to_datetime(span.start).date(),
        end=to_datetime(span.end).date(),
    )


def _rows_of(events: pa.Table, feed: str | None, kind: Kind, span: Span) -> pa.Table:
    rows = events.filter(
        pc.and_(pc.equal(events["feed"], feed), pc.equal(events["kind"], kind.spec.singular))
    )
    times = integers(rows[kind.time_field])
    return rows.filter((times >= span.start) & (times < span.end))


def _without(sequences: np.ndarray, rows: pa.Table) -> pa.Table:
    return rows.filter(~np.isin(integers(rows["replay_sequence"]), sequences)) if len(sequences) else rows


def _records(scope: Scope, events: pa.Table, number: int | None) -> pa.Table:
    """Given the table's `number`, those whose ids are not shown are numbered in the plan's order."""
    rows = _rows_of(events, scope.feed.name, scope.feed.kind, scope.reach)
    rows = rows.filter(pc.is_in(rows["symbol"], pa.array(scope.symbols, pa.string())))
    rows = only_fields(rows, event_schema([scope.feed.kind]))
    if number is None or set(scope.feed.kind.spec.identity) <= set(rows.column_names):
        return rows
    return with_columns(rows, {"replay_sequence": number * 2**32 + np.arange(len(rows))})
