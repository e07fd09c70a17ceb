"""The DWD tables as Dagster assets, with their checks."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

import dagster as dg

from dwd_assets.audits import MOST_LISTED, Audit, compare_with_ods, reconcile_bars
from dwd_assets.instruments import DIM_INSTRUMENT, merge_instruments
from dwd_assets.mappings import FACTS, Fact
from dwd_assets.merge import merge_fact
from dwd_assets.sources import feeds_of, is_enabled, reconciled_pairs
from resources.core.errors import UsageError
from resources.core.times import EPOCH, MICROSECOND, format_time, parse_time, to_datetime, to_ns
from resources.dagster import partitions
from resources.dagster.internals import daily_results, describe_days
from resources.dagster.metadata import table
from resources.dagster.partitions import dwd_key, ods_key
from resources.dagster.resource import MarketdataResource
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.backlog import Window
from resources.store.ledger import latest_commit
from resources.store.scheduler_state import LAST_RUNS

MATCHES_ODS, MATCHES_VENUE = "matches_ods", "matches_venue_candles"


# Not a `dg.Config`: its strings may be given as `{env: NAME}`, and an error would then show a secret.
_WINDOW = {
    "start": dg.Field(str, is_required=False, description="Rows fetched from this time on. All by default."),
    "end": dg.Field(str, is_required=False, description="Rows fetched before this time. Now by default."),
}


def build_dwd_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    facts = [_fact_asset(settings, fact) for fact in FACTS.values() if feeds_of(settings, fact.name)]
    return [*facts, _instrument_asset(settings)] if settings.feeds else []


def _fact_asset(settings: Settings, fact: Fact) -> dg.AssetsDefinition:
    key, feeds = dwd_key(fact.name), feeds_of(settings, fact.name)
    partitions_def = partitions.partitions_over(settings, feeds)
    schema = dg.TableSchema([dg.TableColumn(c.name, c.cast, c.meaning or None) for c in fact.columns])
    audits: dict[str, tuple[str, Callable[[Connection, date, date], Audit]]] = {
        MATCHES_ODS: (
            "Each day's counts and sums equal those in ODS.",
            lambda connection, first, last: compare_with_ods(connection, settings, fact, first, last),
        )
    }
    if fact.name == "fact_bar" and any(reconciled_pairs(settings)):
        audits[MATCHES_VENUE] = (
            "These bars, rolled up, equal the venue's own candles. One that differs points to lost trades.",
            lambda connection, first, last: reconcile_bars(connection, settings, first, last),
        )
    same_days = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    spec = dg.AssetSpec(
        key,
        deps=[dg.AssetDep(ods_key(feed.name), partition_mapping=same_days) for feed in feeds],
        description=f"{fact.description} It follows ODS by itself, corrections of any age included.",
        group_name="dwd",
        kinds={"postgres"},
        partitions_def=partitions_def,
        metadata={"dagster/table_name": f"dwd.{fact.name}", "dagster/column_schema": schema},
        skippable=True,
    )

    @dg.multi_asset(
        name=partitions.op_name(key),
        specs=[spec],
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, partitions_def=partitions_def, description=text)
            for name, (text, _) in audits.items()
        ],
        can_subset=True,
        config_schema=_WINDOW,
        backfill_policy=dg.BackfillPolicy.multi_run(partitions.days_per_run(feeds)),
    )
    def merge(context: dg.AssetExecutionContext, marketdata: MarketdataResource) -> Iterator[Any]:
        if not is_enabled(marketdata.settings, fact.name):
            context.log.warning(
                f"only_tables leaves {fact.name} out. It will catch up once it is let back in."
            )
            return
        days = partitions.run_days(context, settings, feeds)
        first, last = days.first, days.last
        with marketdata.step(context) as connection:
            if key in context.selected_asset_keys:
                window = _window(context.op_execution_context.op_config, latest_commit(connection))
                merged = merge_fact(connection, marketdata.settings, fact, window, first, last)
                LAST_RUNS.update(connection, {key.to_user_string(): context.run.run_id})
                counts = {
                    f"{day}": {"inserted": merged.inserted[day], "updated": merged.updated[day]}
                    for day in partitions.each_day(first, last)
                }
                describe_days(context, key, counts)
                context.log.info(f"{merged.inserted.total():,} inserted, {merged.updated.total():,} updated")
                bounds = {
                    f"window_{name}": format_time(to_ns(moment)) for name, moment in vars(window).items()
                }
                yield dg.MaterializeResult(asset_key=key, metadata=bounds | {"dagster/column_schema": schema})
            for check in sorted(context.selected_asset_check_keys):
                audit = audits[check.name][1](connection, first, last)
                results = {day.isoformat(): _result(audit, day) for day in partitions.each_day(first, last)}
                yield from daily_results(context.instance, check, results)

    return merge


def _window(config: Mapping[str, str], latest: datetime) -> Window:
    bounds = {"start": EPOCH, "end": max(datetime.now(UTC), latest) + timedelta(microseconds=1)}
    for name, text in config.items():
        ns = parse_time(text)
        bounds[name] = to_datetime(ns + -ns % MICROSECOND)  # rounded up, as fetched_at has no nanoseconds
    window = Window(**bounds)
    if window.end <= window.start:
        raise UsageError(f"The window's end, {window.end}, is not after its start, {window.start}.")
    return window


def _result(audit: Audit, day: date) -> dg.AssetCheckResult:
    compared, differing = audit.compared[day], audit.differing[day]
    metadata: dict[str, Any] = {"compared": compared, "differing": differing}
    if differing:
        metadata["differences"] = table(audit.listed[day][:MOST_LISTED])
    description = (
        f"{differing:,} differences in {compared:,} compared"
        if compared or differing
        else "Nothing to compare"
    )
    return dg.AssetCheckResult(passed=not differing, metadata=metadata, description=description)


def _instrument_asset(settings: Settings) -> dg.AssetsDefinition:
    columns = {
        **{"venue": "text", "symbol": "text", "version": "integer"},
        **{"valid_from": "timestamptz", "valid_to": "timestamptz", "is_current": "boolean"},
        **{"tick_size": "numeric", "lot_size": "numeric", "status": "text", "attributes": "jsonb"},
        **{"instrument": "text", "listed_from": "date", "listed_to": "date"},
    }
    schema = dg.TableSchema.from_name_type_dict(columns)

    @dg.asset(
        key=dwd_key(DIM_INSTRUMENT),
        # It reads no day of a feed, so it waits for none.
        deps=[
            dg.AssetDep(ods_key(name), partition_mapping=dg.LastPartitionMapping()) for name in settings.feeds
        ],
        description="One row for each version of an instrument's attributes. Every fact finds exactly one.",
        group_name="dwd",
        kinds={"postgres"},
        metadata={"dagster/table_name": f"dwd.{DIM_INSTRUMENT}", "dagster/column_schema": schema},
        backfill_policy=dg.BackfillPolicy.single_run(),
        output_required=False,
    )
    def dim_instrument(
        context: dg.AssetExecutionContext, marketdata: MarketdataResource
    ) -> Iterator[dg.MaterializeResult]:
        if not is_enabled(marketdata.settings, DIM_INSTRUMENT):
            context.log.warning(f"only_tables leaves {DIM_INSTRUMENT} out.")
            return
        with marketdata.step(context) as connection:
            inserted, updated = merge_instruments(connection)
            LAST_RUNS.update(connection, {context.asset_key.to_user_string(): context.run.run_id})
        yield dg.MaterializeResult(
            metadata={"inserted": inserted, "updated": updated, "dagster/column_schema": schema}
        )

    return dim_instrument
