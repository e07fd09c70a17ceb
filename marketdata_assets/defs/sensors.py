"""The sensors that keep feeds current and repair them. `freshness.asking` decides; these only request."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from itertools import chain, zip_longest

import dagster as dg

from marketdata_assets.defs import checks, requests
from marketdata_assets.defs.requests import REFRESH, REPAIR, SURVEY
from marketdata_assets.defs.upkeep import clear_dead_runs
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.operations.alerts import send_alerts
from marketdata_assets.scheduling.work import RetryMode, days_asked, repairs, rest_after_changes, updates
from resources.core.intervals import (
    DayRange,
    DayRanges,
    clip,
    subtract,
    union,
)
from resources.core.redaction import redacted
from resources.dagster.internals import RANGE_END, RANGE_START, evaluation
from resources.dagster.partitions import ods_key
from resources.dagster.runs import WORK_TAG, RunInFlight, runs_in_flight
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.providers.base import WatchedProvider
from resources.providers.registry import is_watched, open_provider
from resources.settings.model import Feed, Settings
from resources.store import scheduler_state
from resources.store.feeds import meaning_problem, register_feed
from resources.store.file_index import read_survey
from resources.store.ledger import now_ns

_OLD_HISTORY_DAYS = 7
_TURNS, _CHANGES = "turns", "changes"


@dataclass(frozen=True)
class _Tick:
    context: dg.SensorEvaluationContext
    settings: Settings
    database: Database
    connection: Connection
    flights: list[RunInFlight]
    now: int

    def flights_of(self, feed: Feed) -> list[RunInFlight]:
        return [flight for flight in self.flights if ods_key(feed.name) in flight.assets]

    def may_ask(self, feed: Feed) -> bool:
        """Not while its settings are refused or its files are being read, nor soon after a run that died."""
        flights = self.flights_of(feed)
        if any(flight.work == SURVEY for flight in flights) or meaning_problem(self.connection, feed):
            return False
        register_feed(self.connection, feed)
        return bool(flights) or scheduler_state.may_launch(
            self.connection, feed.name, self.now, self.settings.backfill
        )

    def free_ranges(self, feed: Feed, wanted: DayRanges) -> list[DayRange]:
        """Newest first, without the days that a queued or running run covers."""
        taken = union(flight.days for flight in self.flights_of(feed))
        joined = requests.ranges(self.settings, feed, subtract(wanted, taken))
        return [span for span in reversed(subtract(joined, taken)) if clip(wanted, span)]

    def gather(self, ask: Callable[[Feed], Iterator[dg.RunRequest]]) -> list[dg.RunRequest]:
        """The feeds take turns, the least served first. One that fails holds up no other."""
        by_feed = []
        for feed in sorted(self.settings.feeds.values(), key=self._last_served):
            try:
                by_feed.append(list(ask(feed)))
            except Exception as error:
                if self.connection.broken:
                    raise
                self.context.log.error(redacted(f"{feed.name}: {type(error).__name__}: {error}"))
        return [request for request in chain.from_iterable(zip_longest(*by_feed)) if request]

    def _last_served(self, feed: Feed) -> tuple[int, int]:
        return len(self.flights_of(feed)), scheduler_state.recall(self.connection, feed.name, _TURNS).get(
            "at", 0
        )

    def result(self, chosen: list[dg.RunRequest], idle: str) -> dg.SensorResult:
        for name in {request.tags[requests.FEED_TAG] for request in chosen}:
            scheduler_state.remember(self.connection, name, _TURNS, {"at": self.now})
            scheduler_state.note_launch(self.connection, name, self.now)
        return dg.SensorResult(chosen) if chosen else dg.SensorResult(skip_reason=idle)


def build_ods_sensors(
    settings: Settings, database: Database, assets: list[dg.AssetsDefinition]
) -> list[dg.SensorDefinition]:
    def sensor(
        decide: Callable[[_Tick], dg.SensorResult], name: str, description: str
    ) -> dg.SensorDefinition:
        @dg.sensor(
            name=name,
            description=description,
            asset_selection=assets,
            minimum_interval_seconds=5,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            with database.connect() as connection:
                clear_dead_runs(context.instance, connection, settings)
                return decide(
                    _Tick(context, settings, database, connection, runs_in_flight(context.instance), now_ns())
                )

        return tick

    return [
        sensor(
            _keep_up,
            "keep_up_to_date",
            "Brings open-ended feeds up to the present, and loads files that changed.",
        ),
        sensor(
            _repair,
            "repair_gaps",
            "Records each feed's freshness, and asks again for just the days that lack data.",
        ),
    ]


def _keep_up(tick: _Tick) -> dg.SensorResult:
    settings = tick.settings

    def ask(feed: Feed) -> Iterator[dg.RunRequest]:
        if not tick.may_ask(feed):
            return
        watched = is_watched(settings, feed)
        unread = watched and not tick.flights_of(feed) and _needs_a_run_to_survey(tick, feed)
        state = read_feed_state(tick.connection, settings, feed)
        spans = tick.free_ranges(feed, days_asked(state, updates(state, RetryMode.DUE, watched=watched)))
        if unread and not spans:  # a load surveys too
            yield requests.check_request(feed, None)
        for span in spans:
            old = span.end - span.start > _OLD_HISTORY_DAYS
            yield requests.load_request(
                feed, span, REPAIR if old else REFRESH, RetryMode.DUE, reason="update"
            )

    wanted = tick.gather(ask)
    room = settings.backfill.max_runs - sum(flight.work in (REFRESH, SURVEY) for flight in tick.flights)
    current = [request for request in wanted if request.tags[WORK_TAG] != REPAIR][: max(room, 0)]
    history = _within_limit(tick, [r for r in wanted if r.tags[WORK_TAG] == REPAIR], len(current))
    return tick.result(current + history, "Every feed is up to date, or is being brought up to date.")


def _needs_a_run_to_survey(tick: _Tick, feed: Feed) -> bool:
    """A small change is put on record here. A large one is left to a run."""
    changes = scheduler_state.recall(tick.connection, feed.name, _CHANGES)
    count, since = changes.get("count", 0), tick.now - changes.get("at", 0)
    if since < rest_after_changes(feed, count):
        return False
    with closing(open_provider(tick.settings, tick.database, feed, now_ns)) as provider:
        assert isinstance(provider, WatchedProvider)
        survey = read_survey(tick.connection, feed.name)
        if survey and survey.version == provider.version():
            if count and (feed.end or since > feed.refresh):
                scheduler_state.remember(tick.connection, feed.name, _CHANGES, {"count": 0})
            return False
        scheduler_state.remember(tick.connection, feed.name, _CHANGES, {"count": count + 1, "at": tick.now})
        if quick := provider.survey_is_quick():
            provider.survey()
        return not quick


def _repair(tick: _Tick) -> dg.SensorResult:
    def ask(feed: Feed) -> Iterator[dg.RunRequest]:
        state = read_feed_state(tick.connection, tick.settings, feed)
        record_freshness(tick.context.instance, tick.connection, state)
        send_alerts(tick.connection, state, tick.context.log.warning)
        if not tick.may_ask(feed):
            return
        wanted = days_asked(state, repairs(state, RetryMode.DUE))
        failed = checks.failing_days_on_record(tick.connection, feed.name) if wanted else {}
        for span in tick.free_ranges(feed, wanted):
            check, reason = checks.FRESHNESS, state.decision.reason
            if span.start in failed:
                check, reason = checks.COMPLETENESS, failed[span.start].split()[1]
            yield requests.load_request(feed, span, REPAIR, RetryMode.DUE, check=check, reason=reason)
        if not wanted and not tick.flights_of(feed):
            outdated = checks.outdated_days(tick.connection, state, requests.feed_days(tick.settings, feed))
            yield from (requests.check_request(feed, span) for span in tick.free_ranges(feed, outdated))

    return tick.result(
        _within_limit(tick, tick.gather(ask)), "No gap is due to be asked for, or no run is free."
    )


def record_freshness(instance: dg.DagsterInstance, connection: Connection, state: FeedState) -> None:
    """Without a run, so that a feed which silently stops turns red too."""
    if checks.freshness_changed(connection, state):
        key = checks.check_key(state.feed.name, checks.FRESHNESS)
        instance.report_runless_asset_event(evaluation(key, checks.freshness(state)))
        checks.note_freshness(connection, state)


def _within_limit(tick: _Tick, wanted: list[dg.RunRequest], taken: int = 0) -> list[dg.RunRequest]:
    """Up to `max_runs` in flight. Old history leaves one of them free for keeping up with the present."""
    feeds, limit = tick.settings.feeds, tick.settings.backfill.max_runs
    ours = [flight for flight in tick.flights if flight.assets & set(map(ods_key, feeds))]
    room = limit - taken - len(ours)
    live = any(feed.end is None for feed in feeds.values())
    room_for_history = max(limit - live, 1) - sum(f.days.end - f.days.start > _OLD_HISTORY_DAYS for f in ours)
    chosen: list[dg.RunRequest] = []
    for request in wanted:
        old = (
            date.fromisoformat(request.tags[RANGE_END]) - date.fromisoformat(request.tags[RANGE_START])
        ).days >= _OLD_HISTORY_DAYS
        if len(chosen) < room and (not old or room_for_history > 0):
            chosen.append(request)
            room_for_history -= old
    return chosen
