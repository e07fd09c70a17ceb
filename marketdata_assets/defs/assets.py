"""One day-partitioned asset for each feed. Its checks run in the same step, so a failed load has them too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dagster as dg

from marketdata_assets.defs import checks
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.publishing import publish_coverage
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.amend.filling import fill
from marketdata_assets.ingest.commit.outcome import DayOutcome, Outcome
from marketdata_assets.loader import Loader, open_loader
from marketdata_assets.scheduling.work import Asks, outstanding
from resources.core.intervals import DayRange, Span, union
from resources.core.redaction import redacted
from resources.core.times import day_from_number, format_duration, parse_time
from resources.core.wording import listing
from resources.coverage.verdicts import Days, days_in, naming
from resources.dagster import partitions
from resources.dagster.metadata import plain, table
from resources.dagster.names import asset_of, op_name
from resources.dagster.resource import RESOURCE, ProjectResource
from resources.dagster.views import Step, recording, step_of
from resources.postgres.locks import alone
from resources.settings.model import Feed, Settings
from resources.store.scheduler_state import LAST_RUNS

# Not a `dg.Config`: its strings may be given as `{env: NAME}`, and an error would then show a secret.
_ASKS = dg.Field(
    [{"start": str, "end": str, "symbols": [str]}],
    is_required=False,
    description="Ask only for what these symbols lack in these times. By default, for all of the days.",
)

Progress = Callable[[float], None]  # takes the share of a run's work that was just done


def build_ods_asset(project: ProjectResource, feed: Feed, progress: Progress) -> dg.AssetsDefinition:
    names, partitions_def = project.names, project.partitions([feed])
    key, resource = names.ods(feed.name), names.of(RESOURCE)
    spec = dg.AssetSpec(
        key,
        description=_description(feed),
        group_name=names.of("ods"),
        kinds={feed.store},
        partitions_def=partitions_def,
        metadata=_place(project.settings, feed)
        | {"provider": feed.provider, "calendar": feed.calendar}
        | ({"path": _path(feed)} if feed.from_files else {}),
        skippable=True,
    )

    @dg.multi_asset(
        name=op_name(key),
        specs=[spec],
        check_specs=checks.check_specs(key, partitions_def),
        can_subset=True,
        config_schema={"asks": _ASKS},
        required_resource_keys={resource},
        backfill_policy=dg.BackfillPolicy.multi_run(partitions.days_per_run([feed])),
    )
    def load(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _step(context, getattr(context.resources, resource), feed, progress)

    return load


def _step(
    context: dg.AssetExecutionContext, marketdata: ProjectResource, feed: Feed, progress: Progress
) -> Iterator[Any]:
    settings, key = marketdata.settings, marketdata.names.ods(feed.name)
    with step_of(context, key, marketdata.partitions([feed])) as step, marketdata.step(context) as connection:
        with open_loader(settings, marketdata.database, feed, context.run.run_id) as loader:
            loader.prepare()
            if step.materializes:
                _load(context, loader, step.days, progress)
        outcome = loader.outcome
        read = partial(checks.FeedView.read, connection, marketdata, feed, publish_coverage)
        with recording(context, connection, key, read) as (view, recorder):
            _note_outcome(step, outcome)
            failures = [f"{f.symbol}, {f.first_day} to {f.last_day}: {f.cause}" for f in outcome.failures]
            if step.materializes:
                failures += _obstacles(step, view)
            yield from step.record(recorder)
        LAST_RUNS.update(connection, {asset_of(key): context.run.run_id})
    if failures:
        listed = table([{"failure": failure} for failure in failures[:100]])
        # A day on which one symbol failed has no materialization, though the others' rows are stored.
        metadata = {"failures": listed, **step.totals}
        raise dg.Failure("\n".join(failures[:5]), metadata=metadata, allow_retries=False)


def _note_outcome(step: Step, outcome: Outcome) -> None:
    done = {day: outcome.on(day_from_number(day)) for day in range(*step.days)}
    step.totals = dict(zip(DayOutcome._fields, outcome.totals, strict=True))
    step.done = {day: counts._asdict() for day, counts in done.items() if any(counts)}
    step.touched = Days(day for day, counts in done.items() if counts.inserted or counts.revised)
    step.failed = days_in(DayRange.of(each.first_day, each.last_day) for each in outcome.failures)


def _obstacles(step: Step, view: checks.FeedView) -> Sequence[str]:
    """Why days must not look loaded, though no load of them failed."""
    days, state = days_in([step.days]), view.state
    if state.problems and not state.symbols:
        step.failed = days
        return state.problems
    if not view.file_trouble:
        return []
    step.context.log.warning(view.file_trouble)
    empty = (days & view.ledger.failed) - step.failed
    step.failed |= empty
    return [f"No file has a record for {naming(empty)}. {view.file_trouble}"] if empty else []


def _place(settings: Settings, feed: Feed) -> dict[str, str]:
    if feed.store == "parquet":
        return {"files": redacted(f"{settings.lake}/{feed.name}")}
    return {"table": f"ods.{feed.kind}"}


def _path(feed: Feed) -> str:
    path = feed.model_dump()["path"]
    return path if isinstance(path, str) else listing(path, 5)


def _description(feed: Feed) -> str:
    series = None if feed.series == "trades" else feed.series
    what = " ".join(filter(None, [feed.timeframe, series, feed.kind.replace("_", " ")])).capitalize()
    source = f"the files {_path(feed)}" if feed.from_files else feed.provider
    source = "Simulated, not real." if feed.provider == "simulated" else f"From {plain(source)}."
    until = f"to {feed.end}" if feed.end else f"on, brought up to date every {format_duration(feed.refresh)}"
    if feed.ends_with_data:
        until = "to the last day that its files hold"
    return (
        f"{what} of {plain(listing(feed.symbols, 5)) or 'every symbol in its files'} on {plain(feed.venue)}. "
        f"{source}\n\n"
        "This is ODS, the operational data store: the records as their source gave them. "
        f"A partition is one day of the {feed.calendar} calendar, from {feed.start} {until}.\n\n"
        "Sensors load it and ask again for what is lacking. Where that cannot help, "
        "the red check says why and what to do. Materialize asks the source again, and stores nothing twice."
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


def _load(context: dg.AssetExecutionContext, loader: Loader, days: DayRange, progress: Progress) -> None:
    read_state = partial(read_feed_state, loader.connection, loader.settings, loader.feed)
    asks = _asks(read_state(), context.op_execution_context.op_config, days)
    total = sum(span.end - span.start for spans in asks.values() for span in spans)
    loader.on_progress = lambda done: progress((done.end - done.start) / total)
    loader.load_all(asks)
    if loader.feed.fill_from and asks:
        with alone(loader.connection, "fill", loader.feed.name):
            for offer in read_state().offers(again=True):
                if said := fill(loader.committer, offer, asks.get(offer.gap.symbol, ()), loader.outcome):
                    context.log.info(said)
    context.log.info("{:,} inserted, {:,} duplicated, {:,} revised".format(*loader.outcome.totals))
