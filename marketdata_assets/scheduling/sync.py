"""The sensors' loop without the daemon: load, check, repair and merge as Dagster runs in this process."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import dagster as dg
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from dwd_assets.defs.sensor import merge_requests
from marketdata_assets.definitions import build_definitions
from marketdata_assets.defs import checks, requests
from marketdata_assets.defs.sensors import record_freshness
from marketdata_assets.defs.upkeep import clear_dead_runs, forget_old_runs
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.onboarding.sizing import size_warning
from marketdata_assets.operations.alerts import send_alerts
from marketdata_assets.operations.instance import open_instance
from marketdata_assets.scheduling.work import RetryMode, combined, days_asked, repairs, updates
from resources.core.errors import MarketdataError
from resources.core.intervals import DayRanges, Span, subtract, union
from resources.core.redaction import redacted
from resources.core.times import FOREVER
from resources.coverage.gaps import feed_span
from resources.dagster.internals import RANGE_END, RANGE_START, execute_request
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.providers.base import WatchedProvider
from resources.providers.registry import is_watched, open_provider
from resources.settings.model import DWD_TABLES, Feed, Settings
from resources.store.feeds import register_feed
from resources.store.ledger import now_ns
from resources.store.scheduler_state import LAUNCHES, note_launch, recall


def sync(
    settings: Settings, database: Database, feeds: Sequence[Feed], refetch: Mapping[str, Span]
) -> list[str]:
    """Until nothing more can be done now, asking again for the days of `refetch`, by feed.

    Gives the failures that no feed's status will show.
    """
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with open_instance(settings, database) as instance, database.connect() as connection, bars:
        loop = _Loop(settings, database, instance, connection, bars)
        clear_dead_runs(instance, connection, settings)
        for feed in feeds:
            try:
                loop.load(feed, refetch.get(feed.name))
            except (MarketdataError, OSError) as error:  # one broken feed holds up no other
                loop.unexplained.append(f"{feed.name}: {error}")
        for request in merge_requests(connection, settings, DWD_TABLES, {}):
            loop.unexplained.extend(loop.run(request))
        forget_old_runs(instance, settings)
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
        self._definitions = build_definitions(
            self.settings, lambda share: self.bars.advance(self._task, share)
        )

    def load(self, feed: Feed, refetch: Span | None) -> None:
        register_feed(self.connection, feed)
        watched = is_watched(self.settings, feed)
        if watched:
            self._survey(feed)
        if warning := size_warning(self.settings, self.database, self._state(feed)):
            self.bars.console.print(warning)
        refetched = _refetch_days(self._state(feed), refetch) if refetch else ()
        for span in requests.ranges(self.settings, feed, refetched):
            self._run_for(feed, requests.load_request(feed, span, "sync", None), whole_days=True)
        for attempt in range(self.settings.backfill.max_attempts):
            retry_mode, state = RetryMode.TRANSIENT if attempt else RetryMode.ALL, self._state(feed)
            wanted = days_asked(
                state, combined(repairs(state, retry_mode), updates(state, retry_mode, watched=watched))
            )
            skipped = () if attempt else refetched
            spans = subtract(requests.ranges(self.settings, feed, subtract(wanted, skipped)), skipped)
            for span in spans:
                self._run_for(
                    feed, requests.load_request(feed, span, "sync", retry_mode, reason=state.decision.reason)
                )
            if attempt and not spans:
                break
        state = self._state(feed)
        outdated = checks.outdated_days(self.connection, state, requests.feed_days(self.settings, feed))
        for span in requests.ranges(self.settings, feed, outdated):
            self._run_for(feed, requests.check_request(feed, span))
        record_freshness(self.instance, self.connection, state)
        send_alerts(self.connection, state, self.bars.console.print)

    def _survey(self, feed: Feed) -> None:
        task = self.bars.add_task(f"{feed.name}: reading new and changed files", total=None)
        with closing(open_provider(self.settings, self.database, feed, now_ns)) as provider:
            assert isinstance(provider, WatchedProvider)
            provider.survey(thorough=True)
        self.bars.remove_task(task)

    def _state(self, feed: Feed) -> FeedState:
        return read_feed_state(self.connection, self.settings, feed)

    def _run_for(self, feed: Feed, request: dg.RunRequest, *, whole_days: bool = False) -> None:
        """A failure to load what is owed shows in the feed's status, unless a later round mends it."""
        note_launch(self.connection, feed.name, now_ns())
        failures = self.run(request)
        recorded = not recall(self.connection, feed.name, LAUNCHES)
        if whole_days or not recorded:
            self.unexplained.extend(failures)

    def run(self, request: dg.RunRequest) -> list[str]:
        keys = request.asset_selection or [check.asset_key for check in request.asset_check_keys or ()]
        days = " to ".join(
            dict.fromkeys(request.tags[tag] for tag in (RANGE_START, RANGE_END) if tag in request.tags)
        )
        title = f"{', '.join(key.to_user_string() for key in keys)} {days}".strip()
        self._task = self.bars.add_task(title, total=1)
        result = execute_request(self._definitions, request, self.instance)
        self.bars.remove_task(self._task)
        failures = [
            f"{event.step_key}: {_cause(event)}" for event in result.all_events if event.is_step_failure
        ]
        if result.dagster_run.status is dg.DagsterRunStatus.CANCELED or any(
            "Interrupted" in f for f in failures
        ):
            raise KeyboardInterrupt
        self.bars.console.print(
            "\n".join([f"{title}: {_summary(result)}", *(f"  {failure}" for failure in failures)])
        )
        return failures or ([] if result.success else [f"{title}: the run failed."])


def _refetch_days(state: FeedState, refetch: Span) -> DayRanges:
    span = feed_span(state.feed, state.calendar).within(refetch).within(Span(-FOREVER, state.now))
    # Retention is undone only for days that were named.
    pruned = (
        union(*(covered.pruned for covered in state.coverage.values())) if refetch.start == -FOREVER else ()
    )
    return union(map(state.calendar.day_range, subtract([span], pruned)))


def _cause(event: dg.DagsterEvent) -> str:
    data = event.step_failure_data
    if data.user_failure_data and data.user_failure_data.description:
        return data.user_failure_data.description
    error = data.error and (data.error.cause or data.error)
    return redacted(error.message.strip()) if error else "it failed."


def _summary(result: dg.ExecuteInProcessResult) -> str:
    totals = dict.fromkeys(("inserted", "duplicated", "revised", "updated"), 0)
    for event in result.get_asset_materialization_events():
        for name, value in event.materialization.metadata.items():
            if name in totals and isinstance(value.value, int):
                totals[name] += value.value
    failed = sorted({check.check_name for check in result.get_asset_check_evaluations() if not check.passed})
    counts = ", ".join(f"{count:,} {name}" for name, count in totals.items() if count) or "no rows"
    return counts + (f"; failing: {', '.join(failed)}" if failed else "")
