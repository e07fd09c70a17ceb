"""The planner's runs as Dagster's run requests, and Dagster's runs in flight as the planner's."""

from contextlib import suppress
from datetime import date

import dagster as dg

from marketdata_assets.defs.assets import asks_config
from marketdata_assets.defs.checks import COMPLETENESS, FRESHNESS
from marketdata_assets.scheduling.planner import Purpose, Run
from resources.core.intervals import DayRange
from resources.core.times import format_time
from resources.dagster.internals import ONE_PARTITION, PRIORITY, RANGE_END, RANGE_START
from resources.dagster.partitions import op_name
from resources.dagster.runs import LAUNCHED, PROJECT_TAG, WORK_TAG, assets_of, is_foreign

_CHECKS_ALONE = {Purpose.SURVEY: FRESHNESS, Purpose.CHECK: COMPLETENESS}


def run_request(run: Run, project: str | None) -> dg.RunRequest:
    """Its work is in its config. The tags give Dagster its days, and label it for the queue and the UI."""
    keys = [dg.AssetKey.from_user_string(asset) for asset in run.assets]
    tags = {WORK_TAG: run.purpose.value} | {f"marketdata/{name}": text for name, text in run.labels.items()}
    if project:
        tags[PROJECT_TAG] = project
    if run.days:
        tags |= {RANGE_START: f"{run.days.first}", RANGE_END: f"{run.days.last}"}
    if run.purpose is not Purpose.MERGE:
        tags["marketdata/feed"] = keys[0].path[-1]
    if run.purpose in _CHECKS_ALONE:
        check = dg.AssetCheckKey(keys[0], _CHECKS_ALONE[run.purpose])
        return dg.RunRequest(asset_selection=[], asset_check_keys=[check], tags=tags)
    if run.purpose is not Purpose.MERGE:
        tags |= {"marketdata/load": "true", PRIORITY: "1" if run.purpose is Purpose.REFRESH else "0"}
    ops = {}
    for asset, key in zip(run.assets, keys, strict=True):
        if run.asks is not None:
            ops[op_name(key)] = {"config": asks_config(run.asks)}
        elif window := run.windows.get(asset):
            ops[op_name(key)] = {
                "config": {"start": format_time(window.start), "end": format_time(window.end)}
            }
    return dg.RunRequest(asset_selection=keys, run_config={"ops": ops}, tags=tags)


def runs_in_flight(instance: dg.DagsterInstance, project: str | None, ours: set[dg.AssetKey]) -> list[Run]:
    unfinished = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED, *LAUNCHED]))
    runs = []
    for run in unfinished:
        if not is_foreign(run, project) and (keys := assets_of(run) & ours):
            ends = (run.tags.get(tag) or run.tags.get(ONE_PARTITION, "") for tag in (RANGE_START, RANGE_END))
            days = None
            with suppress(ValueError):
                days = DayRange.of(*map(date.fromisoformat, ends))
            assets = tuple(sorted(key.to_user_string() for key in keys))
            runs.append(Run(Purpose(run.tags.get(WORK_TAG, Purpose.MANUAL)), assets, days))
    return runs
