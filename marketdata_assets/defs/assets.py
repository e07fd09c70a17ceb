"""One day-partitioned asset for each feed. Its checks run in the same step, so a failed load has them too."""

from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

import dagster as dg

from marketdata_assets.defs import checks
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.loader import Loader, open_loader
from marketdata_assets.ingest.outcome import DayOutcome, Outcome
from marketdata_assets.scheduling.work import Asks, RetryMode, combined, repairs, updates
from resources.core.intervals import Span, clip
from resources.core.times import format_duration, format_time
from resources.coverage.gaps import UNKNOWN_SYMBOL
from resources.dagster import partitions
from resources.dagster.internals import describe_days
from resources.dagster.metadata import plain, table
from resources.dagster.runs import mark_alive, reported_plainly
from resources.postgres.database import Database
from resources.providers.base import WatchedProvider
from resources.settings.model import Feed, Settings
from resources.store.scheduler_state import note_landing

# A run with this tag asks only for what is lacking in its days. A person's backfill asks for all of them.
RETRY_MODE_TAG = "marketdata/lacking"

Progress = Callable[[float], None]  # takes the share of a run's work that was just done


def build_ods_asset(
    settings: Settings, database: Database, feed: Feed, progress: Progress
) -> dg.AssetsDefinition:
    key, partitions_def = partitions.ods_key(feed.name), partitions.partitions_over(settings, [feed])
    spec = dg.AssetSpec(
        key,
        description=_description(feed),
        group_name="ods",
        kinds={"postgres"},
        partitions_def=partitions_def,
        metadata={
            "table": f"ods.{feed.kind}",
            "provider": feed.provider,
            "calendar": feed.calendar,
        },
        skippable=True,
    )

    @dg.multi_asset(
        name=f"ods__{feed.name.replace('-', '_')}",
        specs=[spec],
        check_specs=checks.check_specs(feed.name, partitions_def),
        can_subset=True,
        backfill_policy=partitions.backfill_policy([feed]),
    )
    def load(context: dg.AssetExecutionContext) -> Iterator[Any]:
        first, last = partitions.run_days(context) or partitions.first_and_last(partitions_def)
        loading, selected = (
            key in context.selected_asset_keys,
            {c.name for c in context.selected_asset_check_keys},
        )
        with reported_plainly(), open_loader(settings, database, feed, context.run.run_id) as loader:
            connection, outcome = loader.connection, loader.outcome
            mark_alive(connection, context.run.run_id)
            loader.survey()
            if loading:
                _load(
                    loader,
                    _asks(settings, loader, context.run.tags.get(RETRY_MODE_TAG), first, last),
                    progress,
                )
                context.log.info("{:,} rows inserted, {:,} duplicated, {:,} revised".format(*outcome.totals))
            state = read_feed_state(connection, settings, feed)
            failures = _failures(outcome) or (list(state.problems) if loading and not state.symbols else [])
            if loading and not (failures and not outcome.failures):
                yield from _materializations(
                    context, key, outcome, first, last, checks.heatmap_metadata(state)
                )
            if checks.COMPLETENESS in selected:
                yield from checks.completeness(context.instance, connection, state, first, last)
            if checks.FRESHNESS in selected:
                yield checks.freshness(state)
                checks.note_freshness(connection, state)
            if checks.QUALITY in selected:
                yield checks.quality(connection, state)
            note_landing(connection, feed.name)
        if failures:
            listed = table([{"failure": failure} for failure in failures[:100]])
            raise dg.Failure("\n".join(failures[:5]), metadata={"failures": listed}, allow_retries=False)

    return load


def _description(feed: Feed) -> str:
    symbols = ", ".join(feed.symbols[:5]) + f" and {len(feed.symbols) - 5} more" * (len(feed.symbols) > 5)
    what = f"{feed.timeframe} candles" if feed.timeframe else feed.kind.capitalize()
    source = "**Simulated, not real.**" if feed.provider == "simulated" else f"From {plain(feed.provider)}."
    until = f"to {feed.end}" if feed.end else f"on, brought up to date every {format_duration(feed.refresh)}"
    return (
        f"{what} of {plain(symbols) or 'every symbol in its files'} on {plain(feed.venue)}. "
        f"{source}\n\n"
        f"A partition is one day of the {feed.calendar} calendar, from {feed.start} {until}. "
        "Sensors load and repair it. Backfill asks the provider again, and stores nothing twice."
    )


def _asks(settings: Settings, loader: Loader, retry_mode: str | None, first: date, last: date) -> Asks:
    state, span = (
        read_feed_state(loader.connection, settings, loader.feed),
        loader.calendar.span_of(first, last),
    )
    if retry_mode is None:
        return dict.fromkeys(state.symbols, (span,))
    watched = isinstance(loader.provider, WatchedProvider)
    asks = combined(
        repairs(state, RetryMode(retry_mode)), updates(state, RetryMode(retry_mode), watched=watched)
    )
    return {symbol: clip(spans, span) for symbol, spans in asks.items() if symbol != UNKNOWN_SYMBOL}


def _load(loader: Loader, asks: Asks, progress: Progress) -> None:
    total = sum(span.end - span.start for spans in asks.values() for span in spans)

    def advance(done: Span) -> None:
        progress((done.end - done.start) / total)

    loader.on_progress = advance
    for symbol, spans in asks.items():
        for span in spans:
            loader.load(symbol, span)


def _failures(outcome: Outcome) -> list[str]:
    return [f"{f.symbol}, {f.first_day} to {f.last_day}: {f.cause}" for f in outcome.failures]


def _materializations(
    context: dg.AssetExecutionContext,
    key: dg.AssetKey,
    outcome: Outcome,
    first: date,
    last: date,
    extra: dict[str, Any],
) -> Iterator[Any]:
    """Where some days failed the step gives no output, so the others are reported one by one."""
    failed = {
        day
        for span in {(f.first_day, f.last_day) for f in outcome.failures}
        for day in partitions.each_day(*span)
    }
    sound = {
        f"{day}": _day_metadata(outcome.on(day))
        for day in partitions.each_day(first, last)
        if day not in failed
    }
    if sound:
        sound[max(sound)] |= extra
    if failed:
        yield from (
            dg.AssetMaterialization(key, partition=day, metadata=facts) for day, facts in sound.items()
        )
    else:
        describe_days(context, key, sound)
        yield dg.MaterializeResult(asset_key=key)


def _day_metadata(day: DayOutcome) -> dict[str, Any]:
    counts = {"inserted": day.inserted, "duplicated": day.duplicated, "revised": day.revised}
    if day.first is None or day.last is None:
        return counts
    return counts | {"first_time": format_time(day.first), "last_time": format_time(day.last)}
