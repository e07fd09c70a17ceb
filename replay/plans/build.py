"""Making a plan: the ledger and the rows from one snapshot, streamed into a draft that is then published."""

from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime, timedelta

from replay.history.arguments import read_moment
from replay.history.gaps import calendar_over
from replay.history.ledger import Ledger, with_action_feeds
from replay.history.scope import Scope
from replay.history.selection import feed_of_series, find_feed, known_names, refuse_unknown, span_between
from replay.history.snapshot import commit_as_of, refuse_if_removed, snapshot
from replay.plans.books import PlannedBooks
from replay.plans.describing import describe, manifest_of
from replay.plans.events_draft import EventsDraft
from replay.plans.listing_events import listing_events
from replay.plans.manifest import MANIFEST_FILE, dump_manifest
from replay.plans.plan import Plan
from replay.plans.plan_store import PlanStore
from replay.plans.query import PlanQuery, Timeline
from replay.plans.refusal import refuse_if_lacking
from resources.calendars.calendar import Calendar
from resources.core.errors import UsageError
from resources.core.intervals import Span
from resources.core.times import DAY, to_ns
from resources.postgres.database import Database
from resources.settings.model import Feed, Settings
from resources.store.changes import Selection
from resources.store.ledger import latest_commit, now_ns


def build_plan(settings: Settings, database: Database, query: PlanQuery) -> Plan:
    plan_store = PlanStore(settings)
    with plan_store.draft() as draft:
        with snapshot(database, with_action_feeds(settings, query.feeds)) as connection:

            def ledger_at(commit: datetime) -> Ledger:
                return Ledger(connection, settings, commit, to_ns(commit))

            as_of, latest = commit_as_of(connection, query.as_of), latest_commit(connection)
            scopes = _scopes(ledger := ledger_at(as_of), query)
            for scope in scopes:
                refuse_if_removed(connection, scope.selection, as_of)
            if not query.allow_gaps:
                today = (lambda: _scopes(ledger_at(latest), query)) if as_of < latest else None
                refuse_if_lacking(ledger, scopes, now_ns(), today)
            books = PlannedBooks(ledger, scopes, observed=query.timeline is Timeline.OBSERVED)
            events = EventsDraft(scopes, query, draft, settings.storage.min_free, books)
            events.gather(connection, as_of, listing_events(ledger, scopes) if query.listing_events else [])
            feeds = [describe(ledger, scope, list(events.filter.steps(scope.feed.name))) for scope in scopes]
        manifest = manifest_of(query, as_of, feeds, events.write())
        (draft / MANIFEST_FILE).write_bytes(dump_manifest(manifest))
        plan = plan_store.publish(draft, manifest)
        if query.name:
            plan_store.give_name(plan.id, query.name)
        return plan


def _scopes(ledger: Ledger, query: PlanQuery) -> list[Scope]:
    """Of the feeds that were asked for, and of the actions that come with them, by name."""
    by_feed = defaultdict(list)  # the continuous series of each, and under None the feeds' own names
    for name in query.feeds:
        by_feed[feed_of_series(ledger.connection, ledger.settings, name)].append(name)
    feeds = [find_feed(ledger.connection, ledger.settings, name) for name in by_feed.pop(None, [])]
    linked = {actions.name: actions for actions in filter(None, map(ledger.actions_feed, feeds))}
    scopes = _asked_scopes(ledger, query, [feed for feed in feeds if feed.name not in linked])
    for name, series in by_feed.items():
        scopes[name] = _continuous_scope(ledger, query, name, series)
    return with_actions(ledger, scopes, linked)


def with_actions(ledger: Ledger, scopes: dict[str, Scope], linked: dict[str, Feed]) -> list[Scope]:
    """Those scopes, and one for each feed of actions that comes with them, by name."""
    for name, actions in linked.items():
        prices = [
            each for each in scopes.values() if each.feed.actions == name and ledger.actions_feed(each.feed)
        ]
        scopes[name] = ledger.actions_scope(actions, prices)
        scopes |= {each.feed.name: replace(each, naming=scopes[name].naming) for each in prices}
    return [scopes[name] for name in sorted(scopes)]


def _continuous_scope(ledger: Ledger, query: PlanQuery, name: str, series: list[str]) -> Scope:
    if name in query.feeds or query.timeline is not Timeline.FINAL:
        raise UsageError(f"A plan of {series[0]} has the timeline final, and cannot have all of {name} too.")
    feed = find_feed(ledger.connection, ledger.settings, name)
    calendar, span = _range_of(feed, query)
    return ledger.continuous_scope(Selection(feed, span), calendar, series, None)


def _range_of(feed: Feed, query: PlanQuery) -> tuple[Calendar, Span]:
    """With its warm-up. Whole days before a date are counted as dates, whatever the clocks did in them."""
    start, (days, rest) = query.start, divmod(query.warmup, DAY)
    earliest = read_moment(start - timedelta(days) if isinstance(start, date) else start - days * DAY)
    calendar = calendar_over(feed, earliest, query.end)
    end = span_between(calendar, start, query.end).end
    return calendar, Span(calendar.instant(earliest) - rest, end)


def _asked_scopes(ledger: Ledger, query: PlanQuery, feeds: list[Feed]) -> dict[str, Scope]:
    """Each symbol must be in one of the feeds, and each feed must have one of the symbols."""
    symbols = {feed.name: known_names(ledger.connection, feed, query.symbols or ()) for feed in feeds}
    refuse_unknown(query.symbols or (), set().union(*symbols.values()), query.feeds)
    scopes = {}
    for feed in feeds:
        asked = query.symbols and tuple(symbol for symbol in query.symbols if symbol in symbols[feed.name])
        if asked == ():
            raise UsageError(
                f"{feed.name} has none of the symbols asked for. Add one of its own, or leave it out."
            )
        calendar, span = _range_of(feed, query)
        selection = Selection(feed, span, asked)
        scopes[feed.name] = ledger.scope(selection, calendar, query.universe, members_only=query.members_only)
    return scopes
