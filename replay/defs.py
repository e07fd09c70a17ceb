"""The `replay_plan` job, which makes a plan from the Launchpad or the command line."""

import json
from contextlib import closing
from typing import Any

import dagster as dg

from replay.history.arguments import Clock
from replay.plans.build import build_plan
from replay.plans.plan import Plan
from replay.plans.query import MAX_RECORDS, PlanQuery, Timeline, format_length, format_moment
from replay.results.output import EVENT_FIELDS, json_lines
from resources.core.wording import listing
from resources.dagster.internals import NO_CONSOLE_LOG
from resources.dagster.metadata import plain, table
from resources.dagster.names import Names
from resources.dagster.resource import ProjectResource, in_process_job
from resources.dagster.runs import PLAN_JOB
from resources.postgres.database import Database
from resources.settings.model import Settings

OP, ASSET = "build_replay_plan", "replay/plan"
_ROWS_SHOWN = 20

# Not a `dg.Config`: its strings may be given as `{env: NAME}`, and an error would then show a secret.
_CONFIG = {
    "feeds": dg.Field([str], description="The names of the feeds."),
    "start": dg.Field(str, description="A date or a time, included."),
    "end": dg.Field(str, description="A date or a time, left out."),
    "symbols": dg.Field([str], default_value=[], description="Only these. All of them if it is empty."),
    "timeline": dg.Field(
        dg.Enum("Timeline", [dg.EnumValue(timeline.value) for timeline in Timeline]),
        default_value=Timeline.FINAL.value,
        description="final: each bar once, at its close. observed: each revision, when it became known.",
    ),
    "clock": dg.Field(
        dg.Enum("Clock", [dg.EnumValue(clock.value) for clock in Clock]),
        default_value=Clock.ARRIVAL.value,
        description="arrival: the later of a tick's two times. exchange: the venue's.",
    ),
    "name": dg.Field(dg.Noneable(str), default_value=None, description="A name that stands for its id."),
    "universe": dg.Field(
        dg.Noneable(str), default_value=None, description="Each symbol only while a member."
    ),
    "members_only": dg.Field(bool, default_value=True, description="If false, all prices of every member."),
    "listing_events": dg.Field(bool, default_value=False, description="Replay listings and delistings too."),
    "warmup": dg.Field(dg.Noneable(str), default_value=None, description="Earlier time to begin with: 30d."),
    "as_of": dg.Field(dg.Noneable(str), default_value=None, description="Only what was known by this time."),
    "max_records": dg.Field(int, default_value=MAX_RECORDS, description="Fail past this many events."),
    "allow_gaps": dg.Field(
        bool, default_value=False, description="Go on over gaps, marking the plan incomplete."
    ),
}


def run_plan_job(
    settings: Settings, database: Database, instance: dg.DagsterInstance, query: PlanQuery
) -> str:
    """Run the job in this process, and give the plan's id. An error of ours is raised as it was."""
    config = {
        "feeds": list(query.feeds),
        "start": format_moment(query.start),
        "end": format_moment(query.end),
        "symbols": list(query.symbols or ()),
        "timeline": query.timeline.value,
        "as_of": None if query.as_of is None else format_moment(query.as_of),
        "clock": query.clock.value,
        "name": query.name,
        "universe": query.universe,
        "members_only": query.members_only,
        "listing_events": query.listing_events,
        "warmup": format_length(query.warmup) if query.warmup else None,
        "max_records": query.max_records,
        "allow_gaps": query.allow_gaps,
    }
    run_config = {"ops": {OP: {"config": config}}, **NO_CONSOLE_LOG}
    job = in_process_job(plan_graph, ProjectResource(settings=settings, database=database))
    try:
        return job.execute_in_process(run_config, instance).output_for_node(OP)
    except dg.Failure as failure:
        raise failure.__context__ or failure from None
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None


@dg.op(name=OP, config_schema=_CONFIG, description="Freeze a range of history into a plan. Gives its id.")
def _build(context: dg.OpExecutionContext, marketdata: ProjectResource) -> str:
    config = context.op_config
    with marketdata.step(context, _CONFIG):
        query = PlanQuery(**config | {"symbols": config["symbols"] or None})
        plan = build_plan(marketdata.settings, marketdata.database, query)
        start, end = format_moment(query.start), format_moment(query.end)
        description = f"{listing(query.feeds)} from {start} to {end}"
        metadata = {"start": start, "end": end} | _metadata(plan)
        if query.name:
            description, metadata["name"] = f"{query.name}: {description}", query.name
        context.log_event(dg.AssetMaterialization(marketdata.names.key(ASSET), plain(description), metadata))
    return plan.id


@dg.graph(name=PLAN_JOB)
def plan_graph() -> None:
    """Make an immutable plan of some feeds over a range, for a backtest to replay."""
    _build()


def plan_spec(names: Names, settings: Settings) -> dg.AssetSpec:
    description = (
        "Each event here is a plan: some feeds over a range, frozen into files that a backtest replays. "
        f"To make one, open the job {names.of(PLAN_JOB)} and its Launchpad."
    )
    feeds = [names.ods(feed) for feed in settings.feeds]
    return dg.AssetSpec(names.key(ASSET), deps=feeds, description=description, group_name=names.of("replay"))


def _metadata(plan: Plan) -> dict[str, Any]:
    """Tables, whose cells the UI shows as plain text."""
    manifest = plan.manifest
    with closing(plan.tables()) as tables:
        first = next(tables, None)
    lines = b"".join(json_lines(first.slice(0, _ROWS_SHOWN), EVENT_FIELDS)) if first else b""
    feeds = (
        {"feed": name, "kind": feed["kind"], "records": feed["records"], "symbols": len(feed["symbols"])}
        for name, feed in manifest["feeds"].items()
    )
    tables = {
        "feeds": list(feeds),
        "preview": [json.loads(line) for line in lines.splitlines()],
        "first_gaps": manifest["gaps"][:_ROWS_SHOWN],
    }
    return {
        "id": plan.id,
        "path": dg.MetadataValue.path(plan.path),
        "records": plan.records,
        "complete": plan.complete,
        "gaps": len(manifest["gaps"]),
        "revised_bars": manifest["revised_bars"],
        "timeline": manifest["query"]["timeline"],
        "as_of": plan.as_of,
    } | {name: table(rows) for name, rows in tables.items() if rows}
