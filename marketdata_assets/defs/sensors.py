"""The sensors. The planner decides; these read its input, and hand Dagster its runs and a cursor."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from marketdata_assets.defs.reconciling import Agreed, Reconciler
from marketdata_assets.defs.requests import run_request, runs_in_flight
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.ingest.changes import source_changed
from marketdata_assets.operations.alerts import send_alerts
from marketdata_assets.operations.liveness import note_tick
from marketdata_assets.operations.watch import tell_if_up_has_died
from marketdata_assets.scheduling import planner, snapshots
from marketdata_assets.scheduling.planner import FeedSnapshot, Launches, RunPlan, runs_of
from resources.core.redaction import redacted
from resources.core.threads import in_background
from resources.dagster.internals.running import stopped_sensors
from resources.dagster.names import asset_of
from resources.dagster.resource import ProjectResource
from resources.dagster.runs import RECORD_JOB, UNFINISHED_RUNS, fail_dead_runs, is_foreign
from resources.postgres.locks import Connection
from resources.settings.model import Feed
from resources.store.ledger import now_ns
from resources.store.scheduler_state import LAST_RECORDS, LAST_RUNS, read_project_id

_SECONDS_PER_FEED = 5
_Assets = Sequence[dg.AssetsDefinition]
_Decide = Callable[["_Tick"], list[RunPlan]]
_PlanFeed = Callable[[Connection, FeedSnapshot], RunPlan]
_CURSOR = TypeAdapter(dict[str, Launches])  # which passes over keys that another release wrote


def build_sensors(
    marketdata: ProjectResource, ods: _Assets, dwd: _Assets, record: dg.JobDefinition
) -> list[dg.SensorDefinition]:
    def sensor(decide: _Decide, seconds: int, **target: Any) -> dg.SensorDefinition:
        memory = _Memory()

        @dg.sensor(
            name=marketdata.names.of(decide.__name__),
            description=decide.__doc__,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
            **target,
        )
        def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            tick = _Tick(context, marketdata, memory)
            try:
                return tick.evaluate(decide)
            finally:
                tick.connection.close()

        return evaluate

    loading = [(keep_up_to_date, 5, ods), (repair_gaps, 5, ods), (merge_dwd, 10, dwd)] if ods else []
    sensors = [sensor(decide, seconds, asset_selection=assets) for decide, seconds, assets in loading]
    return [*sensors, sensor(reconcile, 10, job=record)]


def keep_up_to_date(tick: "_Tick") -> list[RunPlan]:
    """Brings open-ended feeds up to the present, and loads files that changed."""

    def plan(connection: Connection, feed: FeedSnapshot) -> RunPlan:
        changed = source_changed(connection, tick.settings, feed.state.feed)
        return planner.plan_updates(replace(feed, source_changed=changed))

    return tick.plan_feeds(plan)


def repair_gaps(tick: "_Tick") -> list[RunPlan]:
    """Asks again for just the days that lack data, and sends the alerts."""

    def report(state: FeedState) -> None:
        """With no run, so that a feed alerts even when runs cannot start."""
        if not tick.is_preview:
            send_alerts(tick.connection, state, tick.context.log.warning)

    if not tick.is_preview:
        tell_if_up_has_died(tick.settings, tick.context.log.warning)
    return tick.plan_feeds(lambda _, feed: planner.plan_repairs(feed), report)


def merge_dwd(tick: "_Tick") -> list[RunPlan]:
    """Merges new loads into the clean tables for analysts (DWD)."""
    tables = snapshots.read_tables(tick.connection, tick.settings, tick.project.data_ends)
    return [planner.plan_merges(tables, tick.in_flight, tick.launches, tick.settings.backfill, tick.now)]


def reconcile(tick: "_Tick") -> list[RunPlan]:
    """Makes partitions, checks and overviews agree with the ledger. Old days wait behind other work."""
    if not tick.settings.feeds:
        return [RunPlan(troubles=[f"{tick.settings.file} has no feed, so there is no other sensor."])]
    states: dict[str, FeedState] = {}
    plans = tick.plan_feeds(lambda *_: RunPlan(), lambda state: states.update({state.feed.name: state}))
    instance, job = tick.context.instance, tick.names.of(RECORD_JOB)
    reconciler = Reconciler(instance, tick.connection, tick.project, tick.memory.agreed)
    due = reconciler.look(states, pressing_only=False, preview=tick.is_preview)
    recording = instance.get_runs(dg.RunsFilter(job_name=job, statuses=UNFINISHED_RUNS))
    if any(not is_foreign(run, tick.project_id) for run in recording):
        return [*plans, RunPlan(held_back=[f"{job} has a run in flight."])]
    plan = planner.plan_records(due, tick.launches, tick.settings.backfill, tick.now)
    return [*plans, replace(plan, troubles=reconciler.troubles)]


@dataclass
class _Memory:
    """What a sensor keeps from tick to tick only to save time."""

    # By feed: planning that outlasted its tick, and the runs and launches that it began from.
    late: dict[str, tuple[Future[tuple[FeedState, RunPlan]], object]] = field(default_factory=dict)
    agreed: Agreed = field(default_factory=dict)


class _Tick:
    def __init__(
        self, context: dg.SensorEvaluationContext, project: ProjectResource, memory: _Memory
    ) -> None:
        self.context, self.project, self.memory = context, project, memory
        self.settings, self.database, self.names = project.settings, project.database, project.names
        # The daemon says when it started the sensor or last ticked it. The UI's preview says neither.
        self.is_preview = not (context.last_sensor_start_time or context.last_tick_completion_time)
        self.connection, self.now = self.database.open(), now_ns()

    def evaluate(self, decide: _Decide) -> dg.SensorResult:
        instance, keys = self.context.instance, self.names.keys(self.settings)
        if not self.is_preview:
            note_tick(self.connection, self.now, self.names.of(""), self._stopped_sensors())
            # No run could do this, since dead ones fill the queue.
            fail_dead_runs(instance, self.connection, self.settings, self.names)
        self.project_id = read_project_id(self.connection)
        self.in_flight = runs_in_flight(instance, self.project_id, keys)
        cursor = self._read_cursor()
        last_runs = (LAST_RECORDS if decide is reconcile else LAST_RUNS).read(self.connection)
        self.launches = {
            name: cursor.get(name, Launches()).after(last_runs.get(name))
            for name in sorted(map(asset_of, keys))
        }
        plan = planner.allocate(decide(self), self.in_flight, self.launches, self.settings, self.now)
        if plan.runs:
            self.context.log.info(plan.explanation)
        return dg.SensorResult(
            [run_request(run, self.project_id, self.names) for run in plan.runs],
            skip_reason=None if plan.runs else plan.explanation,
            cursor=json.dumps({asset: asdict(each) for asset, each in plan.launches.items()}),
        )

    def _read_cursor(self) -> dict[str, Launches]:
        """It holds only waits, so one that a person has spoilt costs nothing but those."""
        try:
            return _CURSOR.validate_json(self.context.cursor or "{}")
        except ValidationError:
            self.context.log.warning("The cursor could not be read, so it starts afresh.")
            return {}

    def _stopped_sensors(self) -> list[str]:
        ours = {self.names.of(each.__name__) for each in (keep_up_to_date, repair_gaps, merge_dwd, reconcile)}
        return sorted(ours & stopped_sensors(self.context))

    def plan_feeds(
        self, plan: _PlanFeed, report: Callable[[FeedState], None] = lambda state: None
    ) -> list[RunPlan]:
        """A feed that is slow, or that fails, holds up no other."""
        plans = []
        for feed in self.settings.feeds.values():
            try:
                if planned := self._plan_in_time(feed, plan):
                    report(planned[0])
                plans.append(planned[1] if planned else RunPlan(held_back=[f"{feed.name} is slow to read."]))
            except Exception as error:
                if self.connection.broken:
                    raise
                self.context.log.error(cause := redacted(f"{feed.name}: {type(error).__name__}: {error}"))
                plans.append(RunPlan(troubles=[f"{cause.rstrip('.')}."]))
        return plans

    def _plan_in_time(self, feed: Feed, plan: _PlanFeed) -> tuple[FeedState, RunPlan] | None:
        """A later tick takes up a late answer, unless a run of the feed has begun or ended meanwhile."""
        asset, connection = f"ods/{feed.name}", self.connection
        in_flight, launches = runs_of(asset, self.in_flight), self.launches[asset]

        def read_and_plan() -> tuple[FeedState, RunPlan]:
            snapshot = snapshots.read_feed(connection, self.settings, feed, self.now, self.project.data_ends)
            snapshot = replace(snapshot, in_flight=in_flight, launches=launches)
            return snapshot.state, planner.explained(plan(connection, snapshot), snapshot)

        future, basis = self.memory.late.pop(asset, (None, None))
        if not future or (future.done() and basis != (in_flight, launches)):
            future, basis = in_background(read_and_plan), (in_flight, launches)
            if wait([future], _SECONDS_PER_FEED).not_done:  # it keeps the connection
                future.add_done_callback(lambda _: connection.close())
                self.connection = self.database.open()
        if future.done() and basis == (in_flight, launches):
            return future.result()
        self.memory.late[asset] = future, basis
        return None
