"""One day-partitioned asset for each feed. Its checks run in the same step, so a failed load has them too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg

from marketdata_assets.defs import checks
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.loader import Loader, open_loader
from marketdata_assets.ingest.outcome import DayOutcome, Outcome
from marketdata_assets.scheduling.work import Asks, outstanding
from resources.core.intervals import DayRange, Span, subtract, union
from resources.core.times import format_duration, format_time, parse_time
from resources.core.wording import listing
from resources.dagster import partitions
from resources.dagster.internals import describe_days
from resources.dagster.metadata import plain, table
from resources.dagster.resource import MarketdataResource
from resources.settings.model import Feed, Settings
from resources.store.scheduler_state import LAST_RUNS

# Not a `dg.Config`: its strings may be given as `{env: NAME}`, and an error would then show a secret.
_ASKS = dg.Field(
    [{"start": str, "end": str, "symbols": [str]}],
    is_required=False,
    description="Ask only for what these symbols lack in these times. By default, for all of the days.",
)

Progress = Callable[[float], None]  # takes the share of a run's work that was just done


def build_ods_asset(settings: Settings, feed: Feed, progress: Progress) -> dg.AssetsDefinition:
    key, partitions_def = partitions.ods_key(feed.name), partitions.partitions_over(settings, [feed])
    spec = dg.AssetSpec(
        key,
        description=_description(feed),
        group_name="ods",
        kinds={"postgres"},
        partitions_def=partitions_def,
        metadata={"table": f"ods.{feed.kind}", "provider": feed.provider, "calendar": feed.calendar},
        skippable=True,
    )

    @dg.multi_asset(
        name=partitions.op_name(key),
        specs=[spec],
        check_specs=checks.check_specs(feed.name, partitions_def),
        can_subset=True,
        config_schema={"asks": _ASKS},
        backfill_policy=dg.BackfillPolicy.multi_run(partitions.days_per_run([feed])),
    )
    def load(context: dg.AssetExecutionContext, marketdata: MarketdataResource) -> Iterator[Any]:
        settings, run_id = marketdata.settings, context.run.run_id
        days = partitions.run_days(context, settings, [feed])
        loading = key in context.selected_asset_keys
        selected = {check.name for check in context.selected_asset_check_keys}
        with marketdata.step(context) as connection:
            with open_loader(settings, marketdata.database, feed, run_id) as loader:
                loader.survey()
                outcome = loader.outcome
                if loading:
                    state = read_feed_state(connection, settings, feed)
                    _load(loader, _asks(state, context.op_execution_context.op_config, days), progress)
                    context.log.info("{:,} inserted, {:,} duplicated, {:,} revised".format(*outcome.totals))
            state = read_feed_state(connection, settings, feed)
            failures = [f"{f.symbol}, {f.first_day} to {f.last_day}: {f.cause}" for f in outcome.failures]
            if loading and state.problems and not state.symbols:
                failures += state.problems
            elif loading:
                yield from _materializations(context, outcome, days, checks.heatmap_metadata(state))
            if checks.COMPLETENESS in selected:
                yield from checks.completeness(context.instance, connection, state, days)
            if checks.FRESHNESS in selected:
                yield checks.freshness(state)
            if checks.QUALITY in selected:
                yield checks.quality(connection, state)
            LAST_RUNS.update(connection, {key.to_user_string(): run_id})
        if failures:
            listed = table([{"failure": failure} for failure in failures[:100]])
            raise dg.Failure("\n".join(failures[:5]), metadata={"failures": listed}, allow_retries=False)

    return load


def _description(feed: Feed) -> str:
    what = f"{feed.timeframe} candles" if feed.timeframe else feed.kind.capitalize()
    source = "**Simulated, not real.**" if feed.provider == "simulated" else f"From {plain(feed.provider)}."
    until = f"to {feed.end}" if feed.end else f"on, brought up to date every {format_duration(feed.refresh)}"
    if feed.ends_with_data:
        until = "to the last day that its files hold"
    return (
        f"{what} of {plain(listing(feed.symbols, 5)) or 'every symbol in its files'} on {plain(feed.venue)}. "
        f"{source}\n\n"
        f"A partition is one day of the {feed.calendar} calendar, from {feed.start} {until}. "
        "Sensors load and repair it. Backfill asks the provider again, and stores nothing twice."
    )


def _asks(state: FeedState, config: Mapping[str, Any], days: DayRange) -> Asks:
    if "asks" not in config:
        return dict.fromkeys(state.symbols, (state.calendar.span_of(days.first, days.last),))
    spans: dict[str, list[Span]] = defaultdict(list)
    for ask in config["asks"]:
        span = Span(parse_time(ask["start"]), parse_time(ask["end"]))
        for symbol in ask["symbols"]:
            spans[symbol].append(span)
    return outstanding(state, {symbol: union(each) for symbol, each in spans.items()}, days)


def _load(loader: Loader, asks: Asks, progress: Progress) -> None:
    total = sum(span.end - span.start for spans in asks.values() for span in spans)
    loader.on_progress = lambda done: progress((done.end - done.start) / total)
    for symbol, spans in asks.items():
        for span in spans:
            loader.load(symbol, span)


def _materializations(
    context: dg.AssetExecutionContext, outcome: Outcome, days: DayRange, extra: dict[str, Any]
) -> Iterator[Any]:
    """Where some days failed the step gives no output, so the others are reported one by one."""
    key, failed = context.asset_key, union(DayRange.of(f.first_day, f.last_day) for f in outcome.failures)
    loaded = (day for rest in subtract([days], failed) for day in partitions.each_day(rest.first, rest.last))
    sound = {f"{day}": _day_metadata(outcome.on(day)) for day in loaded}
    if sound:
        sound[max(sound)] |= extra
    if failed:
        for day, facts in sound.items():
            yield dg.AssetMaterialization(key, partition=day, metadata=facts)
    else:
        describe_days(context, key, sound)
        yield dg.MaterializeResult(asset_key=key)


def _day_metadata(day: DayOutcome) -> dict[str, Any]:
    counts = {"inserted": day.inserted, "duplicated": day.duplicated, "revised": day.revised}
    if day.first is None or day.last is None:
        return counts
    return counts | {"first_time": format_time(day.first), "last_time": format_time(day.last)}
