"""The DWD tables as Dagster assets, with their checks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import dagster as dg

from dwd_assets.audits import compare_with_ods
from dwd_assets.defs.checks import FactView, ReadFeed, check_specs
from dwd_assets.instruments import DIM_INSTRUMENT, merge_instruments
from dwd_assets.mappings import FACTS, Fact
from dwd_assets.merge import merge_fact
from dwd_assets.sources import feeds_of, is_enabled
from resources.calendars.calendar import feed_calendar
from resources.core.errors import UsageError
from resources.core.intervals import DayRange
from resources.core.times import EPOCH, MICROSECOND, day_number, format_time, parse_time, to_datetime, to_ns
from resources.coverage.verdicts import Days, ranges_of
from resources.dagster import partitions
from resources.dagster.names import asset_of, op_name
from resources.dagster.resource import RESOURCE, ProjectResource
from resources.dagster.runs import WORK_TAG
from resources.dagster.views import Step, recording, step_of
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.backlog import Window
from resources.store.changes import fetched_between
from resources.store.ledger import latest_commit
from resources.store.scheduler_state import LAST_RUNS

_WHAT_DWD_IS = (
    "This is DWD, the warehouse's detail layer: a clean table for analysts, made from the ODS feeds."
)
# Not a `dg.Config`: its strings may be given as `{env: NAME}`, and an error would then show a secret.
_WINDOW = {
    "start": dg.Field(
        str, is_required=False, description="Only rows fetched since then, whatever their dates."
    ),
    "end": dg.Field(
        str, is_required=False, description="Only rows fetched before then, whatever their dates."
    ),
}
_WINDOW_HINT = (
    "No row of these days was fetched in that window. "
    "start and end are times at which rows were fetched, not the data's own dates. "
    "Choose the data's days as partitions, and leave both out to merge all that was ever fetched."
)


def build_dwd_assets(project: ProjectResource, read_feed: ReadFeed) -> list[dg.AssetsDefinition]:
    """`read_feed` gives what the ledger says of a feed's days."""
    filled = [fact for fact in FACTS.values() if feeds_of(project.settings, fact.name)]
    facts = [_fact_asset(project, fact, read_feed) for fact in filled]
    return [*facts, _instrument_asset(project)] if project.settings.feeds else []


def _fact_asset(project: ProjectResource, fact: Fact, read_feed: ReadFeed) -> dg.AssetsDefinition:
    settings, names = project.settings, project.names
    key, feeds, resource = names.dwd(fact.name), feeds_of(settings, fact.name), names.of(RESOURCE)
    partitions_def = project.partitions(feeds)
    schema = dg.TableSchema([dg.TableColumn(c.name, c.cast, c.meaning or None) for c in fact.columns])
    same_days = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    spec = dg.AssetSpec(
        key,
        deps=[dg.AssetDep(names.ods(feed.name), partition_mapping=same_days) for feed in feeds],
        description=f"{fact.description}\n\n{_WHAT_DWD_IS} It follows them by itself, corrections included.",
        group_name=names.of("dwd"),
        kinds={"postgres"},
        partitions_def=partitions_def,
        metadata={"dagster/table_name": f"dwd.{fact.name}", "dagster/column_schema": schema},
        skippable=True,
    )

    @dg.multi_asset(
        name=op_name(key),
        specs=[spec],
        check_specs=check_specs(settings, fact, key, partitions_def),
        can_subset=True,
        config_schema=_WINDOW,
        required_resource_keys={resource},
        backfill_policy=dg.BackfillPolicy.multi_run(partitions.days_per_run(feeds)),
    )
    def merge(context: dg.AssetExecutionContext) -> Iterator[Any]:
        marketdata: ProjectResource = getattr(context.resources, resource)
        with step_of(context, key, partitions_def) as step, marketdata.step(context) as connection:
            if not is_enabled(settings, fact.name):
                raise UsageError(
                    f"only_tables leaves {fact.name} out. It will catch up once it is let back in."
                )
            if step.materializes:
                _merge(step, connection, settings, fact)
            read = partial(FactView.read, connection, marketdata, fact, read_feed)
            with recording(context, connection, key, read) as (_, recorder):
                yield from step.record(recorder)

    return merge


def _merge(step: Step, connection: Connection, settings: Settings, fact: Fact) -> None:
    context, first, last = step.context, step.days.first, step.days.last
    config = context.op_execution_context.op_config
    window = _window(config, latest_commit(connection))
    changes = vars(merge_fact(connection, settings, fact, window, first, last))
    if not config and WORK_TAG not in context.run.tags:  # as the check against ODS advises
        differing = +compare_with_ods(connection, settings, fact, first, last).differing
        for days in ranges_of(map(day_number, differing)):
            mended = merge_fact(connection, settings, fact, window, days.first, days.last, anew=True)
            changes = {name: changes[name] + each for name, each in vars(mended).items()}
    LAST_RUNS.update(connection, {asset_of(step.key): context.run.run_id})
    step.totals = {name: each.total() for name, each in changes.items()}
    context.log.info(", ".join(f"{total:,} {name}" for name, total in step.totals.items()))
    done: dict[int, dict[str, Any]] = {
        day_number(day): {name: each[day] for name, each in changes.items()}
        for day in sum(changes.values(), Counter())
    }
    step.touched = Days(done)
    said = {f"window_{name}": format_time(to_ns(moment)) for name, moment in vars(window).items()}
    if (
        config
        and WORK_TAG not in context.run.tags
        and _has_no_load(connection, settings, fact, window, step.days)
    ):
        context.log.warning(_WINDOW_HINT)
        said["hint"] = _WINDOW_HINT
    step.done = {day: done.get(day, {}) | said for day in (*done, step.days.end - 1)}


def _has_no_load(
    connection: Connection, settings: Settings, fact: Fact, window: Window, days: DayRange
) -> bool:
    return not any(
        fetched_between(connection, feed, feed_calendar(feed).span_of(days.first, days.last), **vars(window))
        for feed in feeds_of(settings, fact.name)
    )


def _window(config: Mapping[str, str], latest: datetime) -> Window:
    bounds = {"start": EPOCH, "end": max(datetime.now(UTC), latest) + timedelta(microseconds=1)}
    for name, text in config.items():
        ns = parse_time(text)
        bounds[name] = to_datetime(ns + -ns % MICROSECOND)  # rounded up, as fetched_at has no nanoseconds
    window = Window(**bounds)
    if window.end <= window.start:
        raise UsageError(f"The window's end, {window.end}, is not after its start, {window.start}.")
    return window


def _instrument_asset(project: ProjectResource) -> dg.AssetsDefinition:
    names, resource = project.names, project.names.of(RESOURCE)
    columns = {
        **{"venue": "text", "symbol": "text", "version": "integer"},
        **{"valid_from": "timestamptz", "valid_to": "timestamptz", "is_current": "boolean"},
        **{"tick_size": "numeric", "lot_size": "numeric", "status": "text", "attributes": "jsonb"},
        **{"instrument": "text", "listed_from": "date", "listed_to": "date"},
    }
    schema = dg.TableSchema.from_name_type_dict(columns)

    @dg.asset(
        key=names.dwd(DIM_INSTRUMENT),
        # On all days: with fewer, Dagster would call it unsynced after every load of one.
        deps=[names.ods(name) for name in project.settings.feeds],
        description="One row for each version of an instrument's attributes. Every fact finds exactly one."
        f"\n\n{_WHAT_DWD_IS}",
        group_name=names.of("dwd"),
        required_resource_keys={resource},
        kinds={"postgres"},
        metadata={"dagster/table_name": f"dwd.{DIM_INSTRUMENT}", "dagster/column_schema": schema},
        backfill_policy=dg.BackfillPolicy.single_run(),
        output_required=False,
    )
    def dim_instrument(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:
        marketdata: ProjectResource = getattr(context.resources, resource)
        if not is_enabled(marketdata.settings, DIM_INSTRUMENT):
            context.log.warning(f"only_tables leaves {DIM_INSTRUMENT} out.")
            return
        with marketdata.step(context) as connection:
            inserted, updated = merge_instruments(connection)
            LAST_RUNS.update(connection, {asset_of(context.asset_key): context.run.run_id})
        yield dg.MaterializeResult(
            metadata={"inserted": inserted, "updated": updated, "dagster/column_schema": schema}
        )

    return dim_instrument
