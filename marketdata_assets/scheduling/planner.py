"""From state and time to the runs that should start, and a sentence that explains them.

Pure: `snapshots` reads the state, `work` says what a symbol lacks, and sensors and `sync` carry plans out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain, pairwise, zip_longest

from marketdata_assets.freshness.by_day import day_decisions
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.scheduling import work
from marketdata_assets.scheduling.work import Asks, RetryMode
from resources.core.intervals import DayRange, DayRanges, Span, batched, clip, hull, subtract, union
from resources.core.times import HOUR, SECOND, day_from_number, format_time
from resources.core.wording import counted, listing
from resources.coverage.advice import needs_person
from resources.coverage.gaps import State, wait_after
from resources.settings.model import BackfillSettings, Settings

_MOST_LOAD_RANGES, _MOST_MERGES = 12, 8
_MOST_SAID = 12
_RECENT_DAYS = 7  # a longer run is history, which must not crowd out the present


class Purpose(StrEnum):
    REFRESH = "refresh"
    REPAIR = "repair"
    SYNC = "sync"
    RESCAN = "survey"  # records what changed in a feed's files or settings
    RECORD = "record"  # brings what Dagster shows into line with the ledger
    MERGE = "merge"


@dataclass(frozen=True)
class Run:
    """One to request, or one in flight."""

    purpose: str  # a `Purpose`, or empty where a person started it
    assets: tuple[str, ...]  # such as ods/btc_1m
    days: DayRange | None = None
    asks: Asks | None = None  # a load with none asks for every symbol on all its days
    windows: Mapping[str, Span] = field(default_factory=dict)  # of fetched_at, for each asset of a merge
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_history(self) -> bool:
        return self.days is not None and self.days.end - self.days.start > _RECENT_DAYS

    def __str__(self) -> str:
        ends = dict.fromkeys([f"{self.days.first}", f"{self.days.last}"] if self.days else [])
        return f"{', '.join(self.assets)} {' to '.join(ends)}".strip()


@dataclass(frozen=True)
class Launches:
    """What a sensor keeps about one asset from tick to tick."""

    at: int = 0  # when it last requested a run
    unfinished: int = 0  # how often it has done so since `last_run`
    last_run: str | None = None  # the last that recorded how it went
    rescanned_at: int = 0
    rescans: int = 0  # since the source was last at rest

    def after(self, last_run: str | None) -> "Launches":
        return self if last_run == self.last_run else replace(self, unfinished=0, last_run=last_run)

    def backoff(self, asset: str, policy: BackfillSettings, now: int) -> str | None:
        """A run that dies leaves no attempt in the ledger, so the waits between such runs are kept here."""
        until = self.at + min(wait_after(self.unfinished, policy), HOUR)
        if self.unfinished and now < until:
            return (
                f"{asset} waits until {format_time(until - until % SECOND)}, as its last run did not finish."
            )
        return None


@dataclass(frozen=True)
class FeedSnapshot:
    state: FeedState
    partitions: DayRange
    days_per_run: int
    source_changed: bool = False
    settings_changed: bool = False
    settings_refused: bool = False
    in_flight: Sequence[Run] = ()
    launches: Launches = field(default_factory=Launches)

    @property
    def asset(self) -> str:
        return f"ods/{self.state.feed.name}"


@dataclass(frozen=True)
class TableSnapshot:
    """A DWD table that is behind. The instruments' has no days."""

    asset: str
    backlog: Mapping[str, tuple[DayRanges, Span]] = field(default_factory=dict)  # by the feed's asset
    days_per_run: int = 1
    obstacle: str | None = None
    bridged: int = 0  # the most days with nothing to merge that a run goes over, to save another run


@dataclass(frozen=True)
class RunPlan:
    runs: Sequence[Run] = ()
    held_back: Sequence[str] = ()
    launches: Mapping[str, Launches] = field(default_factory=dict)  # by asset, to keep for the next tick
    troubles: Sequence[str] = ()  # what is wrong, which is said before what only waits

    @property
    def explanation(self) -> str:
        started = "; ".join(f"{run.purpose} {run}" for run in self.runs)
        said = [*self.troubles, *self.held_back]
        if not (started or said):
            return "No new run is due."
        if len(said) > _MOST_SAID:
            said[_MOST_SAID:] = [f"And {len(said) - _MOST_SAID:,} more."]
        return " ".join([f"Requested: {started}." if started else "No run is requested.", *said])


def plan_updates(feed: FeedSnapshot) -> RunPlan:
    """Keeping up with the present, and with files that change."""
    if obstacle := _obstacle(feed):
        return RunPlan(held_back=[obstacle])
    state, launches = feed.state, feed.launches
    due = work.days_asked(state, work.updates(state, RetryMode.DUE))
    loads = [
        replace(run, purpose=Purpose.REPAIR) if run.is_history else run
        for run in _loads(feed, Purpose.REFRESH, _next_ranges(feed, due), RetryMode.DUE, "update")
    ]
    if loads or feed.in_flight:  # a load looks for changes too
        return RunPlan(loads)
    rested = state.now - launches.rescanned_at
    if rested < work.rest_after_changes(state.feed, launches.rescans):
        return RunPlan(held_back=[f"{feed.asset} keeps changing, so it is read less often."])
    if feed.source_changed:
        return RunPlan([Run(Purpose.RESCAN, (feed.asset,))])
    at_rest = state.feed.end or rested > state.feed.refresh
    return RunPlan(launches={feed.asset: replace(launches, rescans=0)} if at_rest else {})


def plan_repairs(feed: FeedSnapshot) -> RunPlan:
    """Asking again for the gaps whose wait is over."""
    if obstacle := _obstacle(feed):
        return RunPlan(held_back=[obstacle])
    if due := work.days_asked(feed.state, work.repairs(feed.state, RetryMode.DUE)):
        loads = _loads(feed, Purpose.REPAIR, _next_ranges(feed, due), RetryMode.DUE)
        return RunPlan([replace(run, labels=_cause(feed, run)) for run in loads])
    if feed.in_flight:
        return RunPlan()
    # Another provider may have what the last one lacked, and other rules may find other suspects.
    if feed.settings_changed or feed.state.unreviewed:
        return RunPlan([Run(Purpose.RESCAN, (feed.asset,))])
    return RunPlan()


def explained(plan: RunPlan, feed: FeedSnapshot) -> RunPlan:
    """With what is wrong with the feed and what it waits for, so that no tick looks as if all were well."""
    waits = list(plan.held_back)
    if feed.in_flight and not waits:
        waits.append(f"{feed.asset} has {counted(len(feed.in_flight), 'run')} in flight.")
    trouble = _trouble(feed.state, feed.asset)
    return replace(plan, held_back=waits, troubles=[trouble] if trouble else [])


def _trouble(state: FeedState, asset: str) -> str | None:
    retries = [gap.retry_at for gap in state.pieces if gap.state is State.OPEN and gap.retry_at]
    later = min((at for at in retries if at > state.now), default=None)
    again = f" It is asked for again at {format_time(later - later % SECOND)}." if later else ""
    if error := state.observation.error:
        return f"{asset} is in error: {error.rstrip('.')}.{again}"
    if not state.owed:
        return None
    counts = Counter(gap.state for gap in state.owed)
    gaps = " and ".join(counted(count, f"{each} gap") for each, count in sorted(counts.items()))
    stuck = any(needs_person(state.feed, gap) for gap in state.owed)
    way_out = " No run can mend that: its freshness check says what to do." if stuck else ""
    return f"{asset} is stale, with {gaps}.{way_out}{again}"


def plan_refetch(feed: FeedSnapshot, span: Span) -> list[Run]:
    ranges = _ranges(feed, work.refetched_days(feed.state, span))
    return [Run(Purpose.SYNC, (feed.asset,), days) for days in ranges]


def plan_sync(feed: FeedSnapshot, retry_mode: RetryMode, done: Sequence[Run] = ()) -> list[Run]:
    """One round of `sync`, oldest first, without the days of the runs that were just `done`."""
    due = work.days_asked(feed.state, work.due(feed.state, retry_mode))
    return _loads(feed, Purpose.SYNC, _ranges(feed, due, done), retry_mode, feed.state.decision.reason)


def plan_merges(
    tables: Iterable[TableSnapshot],
    in_flight: Sequence[Run],
    launches: Mapping[str, Launches],
    policy: BackfillSettings,
    now: int,
) -> RunPlan:
    """Newest first, and tables that lack the same days share a run. Days that are still loading wait."""
    runs, held_back, windows = [], [], defaultdict[DayRange, dict[str, Span]](dict)
    for table in tables:
        if runs_of(table.asset, in_flight):
            held_back.append(f"{table.asset} has a merge in flight.")
            continue
        launched = launches.get(table.asset, Launches())
        if obstacle := table.obstacle or launched.backoff(table.asset, policy, now):
            held_back.append(obstacle)
            continue
        if not table.backlog:
            runs.append(Run(Purpose.MERGE, (table.asset,)))
        ready = _ready_to_merge(table, in_flight)
        if table.backlog and not ready:
            held_back.append(f"{table.asset} waits for days that are still loading.")
        fetched = union(window for _, window in ready)
        wanted = union(*(free for free, _ in ready))
        long_breaks = sum(after.start - before.end > table.bridged for before, after in pairwise(wanted))
        for days in batched(wanted, table.days_per_run, min(long_breaks + 1, _MOST_MERGES)):
            windows[days][table.asset] = hull(fetched)
    for days, by_table in sorted(windows.items(), reverse=True):
        runs.append(Run(Purpose.MERGE, tuple(by_table), days, windows=by_table))
    return RunPlan(runs, held_back)


def plan_records(
    due: Sequence[str], launches: Mapping[str, Launches], policy: BackfillSettings, now: int
) -> RunPlan:
    """One run for all the assets that have days to record."""
    waits = {asset: launches[asset].backoff(asset, policy, now) for asset in due}
    ready = tuple(asset for asset, wait in waits.items() if not wait)
    return RunPlan([Run(Purpose.RECORD, ready)] if ready else [], list(filter(None, waits.values())))


def _ready_to_merge(table: TableSnapshot, in_flight: Sequence[Run]) -> list[tuple[DayRanges, Span]]:
    """The days that no run is loading, each with the time in which their rows were fetched."""
    return [
        (free, window)
        for asset, (days, window) in table.backlog.items()
        if (free := subtract(days, _days_of(runs_of(asset, in_flight))))
    ]


def allocate(
    plans: Iterable[RunPlan],
    in_flight: Sequence[Run],
    launches: Mapping[str, Launches],
    settings: Settings,
    now: int,
) -> RunPlan:
    """One tick's plan from those of its feeds. They take turns at the free runs, the least served first."""

    def served(runs: Sequence[Run]) -> tuple[int, int]:
        return len(runs_of(runs[0].assets[0], in_flight)), launches[runs[0].assets[0]].at

    queues, held_back, troubles, kept = [], [], [], dict(launches)
    for plan in plans:
        queues.append(plan.runs)
        held_back.extend(plan.held_back)
        troubles.extend(plan.troubles)
        kept.update(plan.launches)
    turns = filter(None, chain(*zip_longest(*sorted(filter(None, queues), key=served))))
    chosen: list[Run] = []
    waiting = set()
    for run in sorted(turns, key=lambda run: not _keeps_up(run)):
        if _has_room(run, [*in_flight, *chosen], settings):
            chosen.append(run)
        else:
            waiting.update(run.assets)
    if waiting:
        held_back.append(f"Waiting for a free run: {listing(sorted(waiting))}.")
    for asset, purpose in {asset: run.purpose for run in chosen for asset in run.assets}.items():
        kept[asset] = replace(kept[asset], at=now, unfinished=kept[asset].unfinished + 1)
        if purpose == Purpose.RESCAN:
            kept[asset] = replace(kept[asset], rescanned_at=now, rescans=kept[asset].rescans + 1)
    # Dagster stores the cursor with every tick, so an idle asset leaves nothing in it.
    needed = {name: each for name, each in kept.items() if each.unfinished or each.rescans or name in waiting}
    return RunPlan(chosen, held_back, needed, troubles)


def runs_of(asset: str, runs: Iterable[Run]) -> list[Run]:
    return [run for run in runs if asset in run.assets]


def _keeps_up(run: Run) -> bool:
    return run.purpose in (Purpose.REFRESH, Purpose.RESCAN)


def _has_room(run: Run, others: Sequence[Run], settings: Settings) -> bool:
    """Up to `max_runs` loads. History leaves one of them free for keeping up with the present."""
    limit = settings.backfill.max_runs
    if run.purpose == Purpose.RECORD:
        return True
    if run.purpose == Purpose.MERGE:
        return sum(other.purpose == Purpose.MERGE for other in others) < _MOST_MERGES
    if _keeps_up(run):
        return sum(map(_keeps_up, others)) < limit
    loads = [other for other in others if any(asset.startswith("ods/") for asset in other.assets)]
    live = any(not (feed.end or feed.ends_with_data) for feed in settings.feeds.values())
    for_history = max(limit - 1, 1) if live else limit
    return len(loads) < limit and (not run.is_history or sum(r.is_history for r in loads) < for_history)


def _obstacle(feed: FeedSnapshot) -> str | None:
    if feed.settings_refused:
        return f"{feed.asset} waits, as a change to its settings was refused."
    if any(run.purpose == Purpose.RESCAN for run in feed.in_flight):
        return f"{feed.asset} waits for the run that reads what has changed."
    return None if feed.in_flight else feed.launches.backoff(feed.asset, feed.state.policy, feed.state.now)


def _days_of(runs: Iterable[Run]) -> DayRanges:
    return union(run.days for run in runs if run.days)


def _ranges(feed: FeedSnapshot, wanted: DayRanges, others: Sequence[Run] = ()) -> list[DayRange]:
    """Of a size for one run, oldest first, without the days that other runs cover."""
    taken = _days_of(others)
    joined = batched(clip(subtract(wanted, taken), feed.partitions), feed.days_per_run, _MOST_LOAD_RANGES)
    return [days for days in subtract(joined, taken) if clip(wanted, days)]


def _next_ranges(feed: FeedSnapshot, wanted: DayRanges) -> list[DayRange]:
    """Newest first. Listing the symbols' work takes time, so ranges past a tick's reach are left out."""
    return _ranges(feed, wanted, feed.in_flight)[::-1][: feed.state.policy.max_runs + _MOST_LOAD_RANGES]


def _loads(
    feed: FeedSnapshot, purpose: Purpose, ranges: Sequence[DayRange], retry_mode: RetryMode, reason: str = ""
) -> list[Run]:
    """Each takes all that is due on its days, whatever it was started for."""
    state = feed.state
    due = work.due(state, retry_mode) if ranges else {}
    return [
        Run(purpose, (feed.asset,), days, work.on_days(state, due, days), labels={"reason": reason})
        for days in ranges
    ]


def _cause(feed: FeedSnapshot, run: Run) -> dict[str, str]:
    """The check that is red for it. Days that were never asked for have no result of their own."""
    state, day = feed.state, run.days.start if run.days else 0
    span = state.calendar.span_of(day_from_number(day))
    asked = any(gap.attempts and not gap.span.within(span).empty for gap in state.owed)
    if asked and (decided := day_decisions(state, DayRange(day, day + 1)).get(day)):
        return {"check": "completeness", "reason": decided[0].reason}
    return {"check": "freshness", "reason": state.decision.reason}
