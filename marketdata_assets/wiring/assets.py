"""One day-partitioned asset for each feed. Its checks run in the same step, so a failed load has them too."""

from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

import dagster as dg

from marketdata_assets.freshness.asking import Asks, Patience, combined, repairs, updates
from marketdata_assets.freshness.report import read_picture
from marketdata_assets.ingest.loader import Loader, open_loader
from marketdata_assets.ingest.outcome import DayOutcome, Outcome
from marketdata_assets.wiring import checks
from resources.coverage.gaps import UNKNOWN_SYMBOL
from resources.intervals import Span, clip
from resources.orchestration import days
from resources.orchestration.internals import describe_days
from resources.orchestration.metadata import plain, table
from resources.orchestration.runs import mark_alive, reported_plainly
from resources.postgres.database import Database
from resources.postgres.reports import note_landing
from resources.providers.base import WatchedProvider
from resources.settings.model import Feed, Settings
from resources.times import format_duration, format_time

# A run with this tag asks only for what is lacking in its days. A person's backfill asks for all of them.
PATIENCE_TAG = "marketdata/lacking"

Progress = Callable[[float], None]  # takes the share of a run's work that was just done


def build_ods_asset(
    settings: Settings, database: Database, feed: Feed, progress: Progress
) -> dg.AssetsDefinition:
    key, partitions = days.ods_key(feed.name), days.partitions_over(settings, [feed])
    spec = dg.AssetSpec(
        key,
        description=_description(feed),
        group_name="ods",
        kinds={"postgres"},
        partitions_def=partitions,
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
        check_specs=checks.check_specs(feed.name, partitions),
        can_subset=True,
        backfill_policy=days.backfill_policy([feed]),
    )
    def load(context: dg.AssetExecutionContext) -> Iterator[Any]:
        first, last = days.run_days(context) or days.first_and_last(partitions)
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
                    loader, _asks(settings, loader, context.run.tags.get(PATIENCE_TAG), first, last), progress
                )
                context.log.info("{:,} rows inserted, {:,} duplicated, {:,} revised".format(*outcome.totals))
            picture = read_picture(connection, settings, feed)
            failures = _failures(outcome) or (
                list(picture.problems) if loading and not picture.symbols else []
            )
            if loading and not (failures and not outcome.failures):
                yield from _materializations(
                    context, key, outcome, first, last, checks.coverage_picture(picture)
                )
            if checks.COMPLETENESS in selected:
                yield from checks.completeness(context.instance, connection, picture, first, last)
            if checks.FRESHNESS in selected:
                yield checks.freshness(picture)
                checks.note_freshness(connection, picture)
            if checks.QUALITY in selected:
                yield checks.quality(connection, picture)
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


def _asks(settings: Settings, loader: Loader, patience: str | None, first: date, last: date) -> Asks:
    picture, span = (
        read_picture(loader.connection, settings, loader.feed),
        loader.calendar.span_of(first, last),
    )
    if patience is None:
        return dict.fromkeys(picture.symbols, (span,))
    watched = isinstance(loader.provider, WatchedProvider)
    asks = combined(
        repairs(picture, Patience(patience)), updates(picture, Patience(patience), watched=watched)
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
        day for span in {(f.first_day, f.last_day) for f in outcome.failures} for day in days.each_day(*span)
    }
    sound = {
        f"{day}": _day_metadata(outcome.on(day)) for day in days.each_day(first, last) if day not in failed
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
