"""An asset as a view of the ledger: reading what Dagster shows of it, and recording what `reconcile` decides.

A step does that for its own days, and a sensor or `sync` for all the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar

import dagster as dg

from resources.core.intervals import DayRange, batched
from resources.core.times import SECOND, day_from_number, day_number, format_time, parse_time
from resources.core.wording import counted
from resources.coverage import verdicts
from resources.coverage.verdicts import COMPLETENESS, Days, LedgerDays, Mends, Result, ShownDays
from resources.dagster.internals import DATA_VERSION, event_log
from resources.dagster.partitions import days_of, run_days
from resources.dagster.runs import HURRIED_TAG, UNFINISHED_RUNS, WORK_TAG
from resources.postgres.locks import Connection, alone

ROW_COUNT = "dagster/partition_row_count"
_OVERVIEW_TAG = "marketdata/overview"
_FEW_DAYS = 366  # with more at once, a recorder is sparing
T = TypeVar("T")
V = TypeVar("V", bound="View")


@dataclass
class View(ABC):
    """What the ledger says of one asset at one moment, in the words that the UI shows."""

    connection: Connection
    key: dg.AssetKey
    partitions: dg.TimeWindowPartitionsDefinition
    checks: tuple[str, ...]  # those with a result for each day
    ledger: LedgerDays
    fingerprint: str  # changes whenever the overview would

    @abstractmethod
    def describe(self, days: DayRange) -> Mapping[int, dict[str, Any]]:
        """What the days hold. One that is left out holds nothing."""

    @abstractmethod
    def results(self, check: str, days: DayRange) -> Mapping[int, dg.AssetCheckResult]: ...

    @abstractmethod
    def overview(self) -> dict[str, Any]: ...

    def whole_results(self) -> Mapping[str, Callable[[], dg.AssetCheckResult]]:
        """By check, for those that judge the asset as a whole. Each has the view's fingerprint."""
        return {}


def _number(day: str) -> int:
    return day_number(date.fromisoformat(day))


def _key(day: int) -> str:
    return day_from_number(day).isoformat()


class Recorder:
    """Reads what Dagster shows of a view's asset, and mends it. To record days, hold `recording` first."""

    def __init__(self, instance: dg.DagsterInstance, view: View, run_id: str = "") -> None:
        self.instance, self.view, self.run_id = instance, view, run_id
        self.failing, self._runless = set[str](), Days()
        self.sparing = False  # the lesser checks record only what is or was red
        as_of = self._read_materializations()
        results: dict[str, dict[int, Result]] = {check: {} for check in view.checks}
        self._whole: dict[str, str] = {}
        for check, day, _, passed, target, texts in event_log.latest_results(instance, view.key):
            if day is None:
                self._whole[check] = texts.get("fingerprint", "")
            elif check in results:
                latest = self._targets.get(number := _number(day))
                results[check][number] = Result(passed, not latest or latest.storage_id == target, **texts)
        self.shown = ShownDays(days_of(view.partitions), as_of, results)

    def _read_materializations(self) -> dict[int, int]:
        """The commit that each day has seen: its data version, or if it has none of ours, its own time."""
        latest = event_log.latest_materializations(self.instance, self.view.key)
        self._targets = {_number(day): target for day, (target, _) in latest.items()}
        times = {version: parse_time(version) for _, version in latest.values() if version.endswith("Z")}
        return {
            _number(day): times.get(version, int(target.timestamp * SECOND))
            for day, (target, version) in latest.items()
        }

    def due(self, touched: Collection[int] = ()) -> Mends:
        return verdicts.reconcile(self.view.ledger, self.shown, touched)

    @property
    def pressing(self) -> Days:
        return verdicts.pressing_days(self.view.ledger, self.shown)

    def tidy(self) -> bool:
        """Mends all that needs no run. Gives whether no run is under way that could still leave a blank."""
        instance, view = self.instance, self.view
        runs = event_log.planning_runs(instance, view.key)
        going = runs.intersection(instance.get_run_ids(dg.RunsFilter(statuses=UNFINISHED_RUNS)))
        if ended := runs - going:
            failures = instance.get_run_ids(
                dg.RunsFilter(list(ended), statuses=[dg.DagsterRunStatus.FAILURE])
            )
            event_log.forget_plans(instance, view.key, ended.difference(failures), ())
            event_log.forget_plans(instance, view.key, failures, list(map(_key, view.ledger.failed)))
        if not self._cached_failures() <= view.ledger.failed:
            instance.wipe_asset_cached_status([view.key])
        for check, result in view.whole_results().items():
            if self._whole.get(check) != view.fingerprint:
                instance.report_runless_asset_event(self._evaluation(check, result()))
        self.show_overview()
        return not going

    def _cached_failures(self) -> Days:
        """Dagster remembers a day as failed until it is materialized."""
        for record in self.instance.get_asset_records([self.view.key]):
            cached, partitions = record.asset_entry.cached_status, self.view.partitions
            if cached and cached.partitions_def_id == partitions.get_serializable_unique_identifier():
                return Days(
                    map(_number, cached.deserialize_failed_partition_subsets(partitions).get_partition_keys())
                )
        return Days()

    def show_overview(self) -> None:
        """The overview shows the latest materialization, so what is said of all days is added to that."""

        def restated(shown: dg.AssetMaterialization) -> dg.AssetMaterialization:
            tags = dict(shown.tags or {})
            if tags.get(_OVERVIEW_TAG) == self.view.fingerprint:
                return shown
            own = {label: value for label, value in shown.metadata.items() if label in _OF_A_DAY}
            tags[_OVERVIEW_TAG] = self.view.fingerprint
            return shown.with_metadata(self.view.overview() | own)._replace(tags=tags)

        restate(self.instance, self.view.key, restated)

    def describe(self, days: Days, done: Mapping[int, Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
        """What each day holds, and then what a run has `done` to it."""
        held = _gathered(self.view.describe, days)
        return {day: {**held.get(day, {}), **done.get(day, {})} for day in sorted(days)}

    def catch_up(self, mends: Mends) -> None:
        """An old day's first records belong to no run. They are smaller so, and go with no deleted run."""
        self._runless = mends.days.difference(self.pressing, self._targets, *self.shown.results.values())
        self.sparing = bool(self._runless)
        self.materialize(mends.materialize, {})
        self.judge(mends)

    def _run_of(self, day: int) -> str:
        return "" if day in self._runless else self.run_id

    def materialize(self, days: Days, done: Mapping[int, Mapping[str, Any]]) -> None:
        changes, events = self.view.ledger.changes, []
        for day, facts in self.describe(days, done).items():
            versioned = day in changes and day not in self._runless
            tags = {DATA_VERSION: format_time(changes[day])} if versioned else None
            event = dg.AssetMaterialization(self.view.key, metadata=facts, partition=_key(day), tags=tags)
            events.append((self._run_of(day), event))
        event_log.record(self.instance, events)

    def judge(self, mends: Mends, audited: Days = frozenset()) -> None:
        """After the materializations. The lesser checks also look at the `audited` days, for failures."""
        if mends.materialize:
            self._read_materializations()
        wanted = mends.days & self.view.ledger.covered
        # Completeness goes last, so that a run which is cut short leaves its days to be judged again.
        for check in sorted(self.view.checks, key=COMPLETENESS.__eq__):
            own = mends.results.get(check, Days())
            if check == COMPLETENESS:
                results = _gathered(lambda days: self.view.results(COMPLETENESS, days), own)
                results = {day: each for day, each in results.items() if self._can_show(day)}
            else:
                looked_at = own | wanted | (audited & self.view.ledger.covered)
                results = _gathered(lambda days, check=check: self.view.results(check, days), looked_at)
                passes = sorted(wanted)[-1:] if self.sparing or len(looked_at) > _FEW_DAYS else looked_at
                news = own.union(passes, self.shown.red(check))
                results = {day: each for day, each in results.items() if day in news or not each.passed}
            self._record(check, results, self.shown.red(check) - mends.materialize - results.keys())

    def judge_whole(self, checks: Collection[str]) -> None:
        results = {check: result() for check, result in self.view.whole_results().items() if check in checks}
        self.failing.update(check for check, result in results.items() if not result.passed)
        event_log.record(self.instance, [(self.run_id, self._evaluation(*each)) for each in results.items()])

    def _can_show(self, day: int) -> bool:
        """With no materialization, any result would count."""
        return day in self._targets or self.view.ledger.verdict(day).is_final

    def _record(self, check: str, results: dict[int, dg.AssetCheckResult], still_red: set[int]) -> None:
        red, last = {day for day, result in results.items() if not result.passed}, max(results, default=None)
        self.failing.update([check] if red else [])
        events = []
        for day, result in sorted(results.items()):
            if day == last:
                result = _leading_to((red | still_red) - {day}, result)
            verdict = self.view.ledger.verdict(day, check)
            if verdict.fingerprint:
                result = result._replace(metadata={**result.metadata, "fingerprint": verdict.fingerprint})
            events.append((self._run_of(day), self._evaluation(check, result, day, tied=verdict.is_final)))
        event_log.record(self.instance, events)

    def _evaluation(
        self, check: str, result: dg.AssetCheckResult, day: int | None = None, *, tied: bool = False
    ) -> dg.AssetCheckEvaluation:
        """Dagster takes a result for its day's status only if it is tied to the latest materialization."""
        return dg.AssetCheckEvaluation(
            asset_key=self.view.key,
            check_name=check,
            passed=result.passed,
            metadata=result.metadata,
            description=result.description,
            severity=result.severity,
            partition=None if day is None else _key(day),
            target_materialization_data=self._targets.get(day) if tied and day is not None else None,
        )


_OF_A_DAY = {ROW_COUNT, "first_time", "last_time", "inserted", "duplicated", "revised", "updated", "deleted"}
_OF_A_DAY |= {"window_start", "window_end", "hint"}


def _gathered(read: Callable[[DayRange], Mapping[int, T]], days: Days) -> dict[int, T]:
    pieces = batched(verdicts.ranges_of(days), longest=100_000, most=12)
    return {day: each for piece in pieces for day, each in read(piece).items() if day in days}


def _leading_to(red: set[int], result: dg.AssetCheckResult) -> dg.AssetCheckResult:
    """The check's panel shows only the last result, though the check is red while any day is."""
    if not red:
        return result
    return result._replace(
        description=f"{result.description}. Red on {counted(len(red), 'other day')}",
        metadata={"red_days": verdicts.naming(red), **result.metadata},
    )


def restate(
    instance: dg.DagsterInstance,
    asset: dg.AssetKey,
    restated: Callable[[dg.AssetMaterialization], dg.AssetMaterialization],
) -> None:
    """Changes what the asset's pages take from its latest materialization. That runs nothing downstream."""
    for record in instance.get_asset_records([asset]):
        latest = record.asset_entry.last_materialization_record
        if latest and (shown := latest.asset_materialization) and (wanted := restated(shown)) != shown:
            event_log.restate_latest(instance, latest, wanted)


@contextmanager
def recording(
    context: dg.AssetExecutionContext | dg.OpExecutionContext,
    connection: Connection,
    asset: dg.AssetKey,
    read: Callable[[], V],
) -> Iterator[tuple[V, Recorder]]:
    """One at a time for each asset, so that the last to record has read the latest ledger."""
    with alone(connection, "record", asset.to_user_string()):
        recorder = Recorder(context.instance, view := read(), context.run.run_id)
        yield view, recorder
        recorder.show_overview()


@dataclass
class Step:
    """What a step has done to its asset's days."""

    context: dg.AssetExecutionContext
    key: dg.AssetKey
    days: DayRange
    totals: Mapping[str, int] = field(default_factory=dict)
    done: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # by day, for its metadata
    touched: Days = frozenset()  # whose rows it changed
    failed: Days = frozenset()
    shown_failed: Days = frozenset()  # those of them that the ledger lacks for it

    @property
    def materializes(self) -> bool:
        return self.key in self.context.selected_asset_keys

    def record(self, recorder: Recorder) -> Iterator[Any]:
        """A person gets all the days that were asked for. Our own runs record only what differs."""
        context, days, ledger = self.context, verdicts.days_in([self.days]), recorder.view.ledger
        selected = {check.name for check in context.selected_asset_check_keys}
        if not (self.materializes or selected.intersection(recorder.view.checks)):
            days = Days()
        by_hand, mends = WORK_TAG not in context.run.tags, recorder.due(self.touched).on(days)
        if by_hand:
            results = {**mends.results, COMPLETENESS: mends.days | (days & ledger.covered)}
            mends = Mends(days - self.failed if self.materializes else Days(), results)
        elif HURRIED_TAG in context.run.tags:
            mends, recorder.sparing = mends.on(recorder.pressing), True
        if by_hand and self.materializes and not self.failed:
            yield self._output(recorder, days)
        else:
            recorder.materialize(mends.materialize, self.done)
        recorder.judge(mends, audited=days)
        recorder.judge_whole(selected)
        self.shown_failed = self.failed & ledger.failed
        summary = {**self.totals, "failing": " ".join(sorted(recorder.failing))}
        for output, spec in context.assets_def.check_specs_by_output_name.items():
            if spec.name in selected:
                yield dg.Output(None, output, metadata=summary)

    def _output(self, recorder: Recorder, days: Days) -> dg.MaterializeResult:
        """Which lets the steps downstream run, and materializes every day of the run."""
        described = recorder.describe(days, self.done)
        event_log.describe_days(self.context, self.key, {_key(day): each for day, each in described.items()})
        changed = max(recorder.view.ledger.changes.get(day, 0) for day in days)
        return dg.MaterializeResult(asset_key=self.key, data_version=dg.DataVersion(format_time(changed)))


@contextmanager
def step_of(
    context: dg.AssetExecutionContext, asset: dg.AssetKey, partitions: dg.PartitionsDefinition
) -> Iterator[Step]:
    """Dagster plans each of a run's days, and would show any that got no result as skipped or failed."""
    step, run = Step(context, asset, run_days(context, partitions)), [context.run.run_id]
    event_log.forget_plans(context.instance, asset, run, keep=None)
    try:
        yield step
    finally:
        event_log.forget_plans(context.instance, asset, run, list(map(_key, step.shown_failed)))
