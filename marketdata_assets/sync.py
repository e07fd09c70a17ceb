"""Carrying out the planner's runs without the daemon: load, check, repair and merge, in this process."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import dagster as dg
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from marketdata_assets.definitions import build_definitions
from marketdata_assets.defs.checks import FRESHNESS
from marketdata_assets.defs.reconciling import Reconciler
from marketdata_assets.defs.requests import run_request
from marketdata_assets.defs.upkeep import delete_old_runs
from marketdata_assets.freshness.by_day import QUALITY, RECENT_DAYS
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.notices import quality_notice, take_notices
from marketdata_assets.freshness.publishing import publish_coverage
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.amend.refilling import fills_touched
from marketdata_assets.ingest.changes import source_changed
from marketdata_assets.ingest.fetch.listings import record_universes, universe_problems
from marketdata_assets.loader import open_loader
from marketdata_assets.onboarding.sizing import size_warning
from marketdata_assets.operations.alerts import send_alerts
from marketdata_assets.operations.instance import open_instance
from marketdata_assets.scheduling import planner, snapshots
from marketdata_assets.scheduling.planner import Purpose, Run
from marketdata_assets.scheduling.work import RetryMode
from resources.core.errors import MarketdataError
from resources.core.intervals import Span
from resources.core.redaction import redacted
from resources.dagster.internals.running import execute_request
from resources.dagster.partitions import days_per_run
from resources.dagster.resource import ProjectResource
from resources.dagster.runs import fail_dead_runs
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.feeds import register_feed
from resources.store.lake import tidy_lake
from resources.store.ledger import now_ns
from resources.store.scheduler_state import LAST_RUNS, ensure_project_id

_COUNTS = ("inserted", "duplicated", "revised", "updated", "deleted")
_INTERRUPTS = (dg.DagsterExecutionInterruptedError.__name__, KeyboardInterrupt.__name__)


def sync(
    settings: Settings, database: Database, feeds: Sequence[Feed], refetch: Mapping[str, Span]
) -> list[str]:
    """Until nothing more can be done now, asking again for the days of `refetch`, by feed.

    Gives the failures that no feed's status will show.
    """
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with open_instance(settings, database) as instance, database.connect() as connection, bars:
        loop = _Loop(settings, database, instance, connection, bars)
        fail_dead_runs(instance, connection, settings)
        record_universes(connection, settings)
        loop.unexplained.extend(universe_problems(connection, settings))
        # Actions go first, so that the prices meet the splits that explain them.
        # A feed that is filled from others goes after them.
        names = [feed.name for feed in sorted(feeds, key=lambda feed: bool(feed.fill_from))]
        for feed in chain(
            settings.select([*filter(None, (f.actions for f in feeds)), *names]), loop.fillable(feeds)
        ):
            try:
                loop.load(feed, refetch.get(feed.name))
            except (MarketdataError, OSError) as error:  # one broken feed holds up no other
                loop.unexplained.append(f"{feed.name}: {error}")
        tables = snapshots.read_tables(connection, settings, alone=True)
        loop.execute_all(planner.plan_merges(tables, [], {}, settings.backfill, now_ns()).runs)
        loop.reconcile()
        delete_old_runs(instance, connection, settings, most=500)
        return loop.unexplained


@dataclass
class _Loop:
    settings: Settings
    database: Database
    instance: dg.DagsterInstance
    connection: Connection
    bars: Progress
    unexplained: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._task = TaskID(0)
        self._states: dict[str, FeedState] = {}
        self._definitions = build_definitions(
            self.settings, progress=lambda share: self.bars.advance(self._task, share)
        )

    def load(self, feed: Feed, refetch: Span | None) -> None:
        register_feed(self.connection, feed)
        if feed.live:
            from marketdata_assets.operations.capture.one_feed import store_leftovers  # few projects need it

            store_leftovers(self.settings, self.database, feed, self.bars.console.print)
        always = feed.from_files or feed.has_catalog
        if always or source_changed(self.connection, self.settings, feed) or self.read(feed).state.unreviewed:
            self.prepare(feed)
        snapshot = self.read(feed)
        if warning := size_warning(self.settings, self.database, snapshot.state):
            self.bars.console.print(warning)
        refetches = planner.plan_refetch(snapshot, refetch) if refetch else []
        if self.execute_all(refetches):
            snapshot = self.read(feed)
        if self.execute_all(planner.plan_sync(snapshot, RetryMode.ALL, done=refetches)) and feed.has_catalog:
            self.prepare(feed)  # that may have taken hours
        snapshot = self.read(feed)
        for _ in range(self.settings.backfill.max_attempts - 1):
            if not self.execute_all(planner.plan_sync(snapshot, RetryMode.TRANSIENT)):
                break
            snapshot = self.read(feed)
        tidy_lake(self.connection, self.settings, [feed.name])
        self.report(feed)

    def read(self, feed: Feed) -> planner.FeedSnapshot:
        snapshot = snapshots.read_feed(self.connection, self.settings, feed)
        return replace(snapshot, days_per_run=days_per_run([feed], alone=True))

    def report(self, feed: Feed) -> None:
        state = publish_coverage(self.connection, self.settings, feed)
        self._states[feed.name] = state
        for notice in take_notices(self.connection, state):
            self.bars.console.print(notice)
        send_alerts(self.connection, state, self.bars.console.print)

    def reconcile(self) -> None:
        """The pressing days that no run has had. The sensor records the rest."""
        settings, states = self.settings, self._states
        facts = {fact for name in states for fact in settings.feeds[name].facts}
        for feed in settings.feeds.values():
            if feed.name not in states and facts.intersection(feed.facts):
                states[feed.name] = read_feed_state(self.connection, settings, feed)
        reconciler = Reconciler(self.instance, self.connection, ProjectResource(settings, self.database))
        if due := reconciler.look(states, pressing_only=True):
            self.execute(Run(Purpose.RECORD, tuple(due)), hurried=True)

    def fillable(self, feeds: Sequence[Feed]) -> Iterator[Feed]:
        """Those that a feed loaded after them can fill or has corrected, as where two fill each other."""
        for feed in (feed for feed in feeds if feed.fill_from):
            state = read_feed_state(self.connection, self.settings, feed)
            if state.offers(again=False) or fills_touched(self.connection, self.settings, feed):
                yield feed

    def prepare(self, feed: Feed) -> None:
        task = self.bars.add_task(f"{feed.name}: looking for what has changed", total=None)
        with open_loader(self.settings, self.database, feed) as loader:
            loader.prepare(thorough=True)
        self.bars.remove_task(task)

    def execute_all(self, runs: Sequence[Run]) -> bool:
        """Gives whether there were any. Those that reach back over a year record only their pressing days."""
        recent = max((run.days.end for run in runs if run.days), default=0) - RECENT_DAYS
        for run in runs:
            self.execute(run, hurried=bool(run.days and run.days.start < recent), last=run is runs[-1])
        return bool(runs)

    def execute(self, run: Run, *, hurried: bool, last: bool = True) -> None:
        self._task = self.bars.add_task(f"{run}", total=1)
        request = run_request(run, ensure_project_id(self.connection), hurried=hurried)
        result = execute_request(self._definitions, request, self.instance)
        self.bars.remove_task(self._task)
        failed = result.get_step_failure_events()
        errors = [error.cls_name for event in failed if (error := event.step_failure_data.error)]
        if result.dagster_run.status is dg.DagsterRunStatus.CANCELED or set(errors) & set(_INTERRUPTS):
            raise KeyboardInterrupt
        failures = [f"{event.step_key}: {_cause(event)}" for event in failed]
        if run.purpose != Purpose.RECORD:
            # Freshness is the whole feed's verdict, which fails for the days that a later run is to load.
            failing = [check for check in _failing(result) if last or check != FRESHNESS]
            odd = self.explain_quality(run) if QUALITY in failing else ()
            self.bars.console.print(f"{run}: {_summary(result, failing)}", *failures, *odd, sep="\n  ")
        # A failure to load what is owed shows in the feed's status, unless a later round mends it.
        recorded = LAST_RUNS.read(self.connection).get(run.assets[0]) == result.run_id
        if not result.success and (run.asks is None or not recorded):
            self.unexplained.extend(failures or [f"{run}: the run failed."])

    def explain_quality(self, run: Run) -> Iterator[str]:
        for feed in self.settings.feeds.values():
            if run.days and f"ods/{feed.name}" in run.assets:
                state = read_feed_state(self.connection, self.settings, feed)
                if notice := quality_notice(self.connection, state, run.days):
                    yield notice


def _cause(event: dg.DagsterEvent) -> str:
    data = event.step_failure_data
    if data.user_failure_data and data.user_failure_data.description:
        return data.user_failure_data.description
    error = data.error and (data.error.cause or data.error)
    return redacted(error.message.strip()) if error else "it failed."


def _step_totals(result: dg.ExecuteInProcessResult) -> list[dict[str, Any]]:
    """Every output of a step carries them."""
    outputs = (event for event in result.all_node_events if event.is_successful_output)
    steps = {event.step_key: event.step_output_data.metadata for event in outputs}
    return [{name: each.value for name, each in step.items()} for step in steps.values()]


def _failing(result: dg.ExecuteInProcessResult) -> list[str]:
    return sorted({check for step in _step_totals(result) for check in step.get("failing", "").split()})


def _summary(result: dg.ExecuteInProcessResult, failing: Sequence[str]) -> str:
    steps = _step_totals(result)
    totals = {name: sum(step.get(name, 0) for step in steps) for name in _COUNTS}
    counts = ", ".join(f"{count:,} {name}" for name, count in totals.items() if count)
    # A run that was cut short may have stored rows that it never reported.
    counts = counts or ("no rows" if result.success else "failed")
    return counts + (f"; failing: {', '.join(failing)}" if failing else "")
