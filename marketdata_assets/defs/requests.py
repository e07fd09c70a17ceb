"""The planner's runs as Dagster's run requests, and Dagster's runs in flight as the planner's."""

from typing import Any

import dagster as dg

from marketdata_assets.defs.checks import FRESHNESS
from marketdata_assets.scheduling.planner import Purpose, Run
from marketdata_assets.scheduling.work import Asks
from resources.core.intervals import Span
from resources.core.times import format_time
from resources.dagster.internals import PRIORITY, RANGE_END, RANGE_START
from resources.dagster.names import NO_PREFIX, Names, asset_of, op_name
from resources.dagster.partitions import tagged_days
from resources.dagster.runs import (
    HURRIED_TAG,
    PROJECT_TAG,
    RECORD_JOB,
    RECORD_OP,
    UNFINISHED_RUNS,
    WORK_TAG,
    assets_of,
    is_foreign,
)


def run_request(
    run: Run, project: str | None, names: Names = NO_PREFIX, *, hurried: bool = False
) -> dg.RunRequest:
    """Its work is in its config. The tags give Dagster its days, and label it for the queue and the UI.

    A `hurried` one records only its pressing days, so Dagster is told of just its last, and plans no others.
    """
    keys = [names.key(asset) for asset in run.assets]
    tags = {WORK_TAG: f"{run.purpose}"} | {f"marketdata/{name}": text for name, text in run.labels.items()}
    if project:
        tags[PROJECT_TAG] = project
    if run.purpose == Purpose.RECORD:
        config = {"ops": {RECORD_OP: {"config": {"assets": list(run.assets), "pressing_only": hurried}}}}
        return dg.RunRequest(run_config=config, tags=tags | {PRIORITY: "-1"}, job_name=names.of(RECORD_JOB))
    if run.days:
        tags |= {RANGE_START: f"{run.days.first}", RANGE_END: f"{run.days.last}"}
    if run.days and hurried:
        tags |= {HURRIED_TAG: f"{run.days.first} {run.days.last}", RANGE_START: f"{run.days.last}"}
    if run.purpose == Purpose.MERGE:
        ops = {
            op_name(names.key(asset)): {"config": _span_config(span)} for asset, span in run.windows.items()
        }
        return dg.RunRequest(asset_selection=keys, run_config={"ops": ops}, tags=tags)
    [key] = keys
    tags["marketdata/feed"] = key.path[-1]
    if run.purpose == Purpose.RESCAN:
        return dg.RunRequest(
            asset_selection=[], asset_check_keys=[dg.AssetCheckKey(key, FRESHNESS)], tags=tags
        )
    tags |= {"marketdata/load": "true", PRIORITY: "1" if run.purpose == Purpose.REFRESH else "0"}
    ops = {} if run.asks is None else {op_name(key): {"config": {"asks": _asks_config(run.asks)}}}
    return dg.RunRequest(asset_selection=keys, run_config={"ops": ops}, tags=tags)


def _span_config(span: Span) -> dict[str, Any]:
    return {"start": format_time(span.start), "end": format_time(span.end)}


def _asks_config(asks: Asks) -> list[dict[str, Any]]:
    """Symbols that lack the same time share an entry, which keeps the config of a wide feed small."""
    symbols: dict[Span, list[str]] = {}
    for symbol, spans in asks.items():
        for span in spans:
            symbols.setdefault(span, []).append(symbol)
    return [_span_config(span) | {"symbols": names} for span, names in symbols.items()]


def runs_in_flight(instance: dg.DagsterInstance, project: str | None, ours: set[dg.AssetKey]) -> list[Run]:
    runs = []
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED_RUNS)):
        if not is_foreign(run, project) and (keys := assets_of(run) & ours):
            runs.append(Run(run.tags.get(WORK_TAG, ""), tuple(sorted(map(asset_of, keys))), tagged_days(run)))
    return runs
