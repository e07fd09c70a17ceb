"""The `replay` commands."""

import json
import os
import warnings
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from marketdata_assets.cli.common import note, project_to_read
from marketdata_assets.cli.history import MembersOnly, Symbols, Universe, print_all
from replay.errors import DamagedPlanError, ExportWarning, NewerPlanError
from replay.history.arguments import Clock
from replay.plans.manifest import EVENTS_FILE, MANIFEST_FILE, dump_manifest
from replay.plans.query import MAX_RECORDS, PlanQuery, Timeline
from resources.core.times import parse_moment
from resources.core.wording import counted, listing

if TYPE_CHECKING:
    from replay.plans.plan import Plan

app = typer.Typer(help="Make immutable plans for backtests, and read them.", no_args_is_help=True)

_Plan = Annotated[str, typer.Argument(metavar="PLAN", help="A plan's id or name, or its folder or URL.")]


@app.command()
def plan(
    feeds: Annotated[list[str], typer.Argument(metavar="FEED...", help="The feeds to replay together.")],
    start: Annotated[str, typer.Option("--from", help="A date or a time, included.")],
    end: Annotated[str, typer.Option("--to", help="A date or a time, left out.")],
    symbols: Symbols = None,
    timeline: Annotated[
        Timeline,
        typer.Option(
            case_sensitive=False,
            help="final: each bar once, at its close. observed: each revision, when it became known.",
        ),
    ] = Timeline.FINAL,
    as_of: Annotated[str | None, typer.Option(help="Only what was known by this time.")] = None,
    max_records: Annotated[int, typer.Option(help="Fail past this many events.")] = MAX_RECORDS,
    allow_gaps: Annotated[
        bool, typer.Option("--allow-gaps", help="Go on over gaps, marking the plan incomplete.")
    ] = False,
    clock: Annotated[
        Clock,
        typer.Option(
            case_sensitive=False, help="arrival: the later of a tick's two times. exchange: the venue's."
        ),
    ] = Clock.ARRIVAL,
    name: Annotated[str | None, typer.Option(help="A name that stands for the plan's id.")] = None,
    universe: Universe = None,
    members_only: MembersOnly = True,
    listing_events: Annotated[
        bool, typer.Option("--listing-events", help="Replay each listing and delisting too.")
    ] = False,
    warmup: Annotated[
        str | None, typer.Option(help="Begin with this much earlier time, such as 30d.")
    ] = None,
) -> None:
    """Freeze a range of history into a plan, and print its id."""
    query = PlanQuery(
        feeds,
        start,
        end,
        symbols or None,
        timeline=timeline,
        as_of=as_of,
        max_records=max_records,
        allow_gaps=allow_gaps,
        clock=clock,
        name=name,
        universe=universe,
        members_only=members_only,
        listing_events=listing_events,
        warmup=warmup,
    )
    settings, database = project_to_read()

    from replay.plans.build import build_plan
    from replay.plans.plan_store import PlanStore
    from resources.project.reader import can_write

    if settings.file.exists() and can_write(database):
        from marketdata_assets.operations.instance import open_instance
        from replay.defs import run_plan_job

        with open_instance(settings, database) as instance:
            made = PlanStore(settings).open(run_plan_job(settings, database, instance, query))
    else:  # a reader cannot record a run
        made = build_plan(settings, database, query)
    note(f"{_summary(made)}, as of {made.as_of}, in {made.path}")
    print(made.id)


@app.command("list")
def list_plans(
    jsonl: Annotated[bool, typer.Option("--jsonl", help="One JSON object a line.")] = False,
) -> None:
    """List this project's plans, from the oldest as_of to the newest."""
    from replay.plans.plan_store import PlanStore
    from resources.project.reader import open_project

    plan_store, plans, sound = PlanStore(open_project()[0]), [], True
    for plan_id in plan_store.ids():
        try:
            plans.append(plan_store.open(plan_id))
        except (DamagedPlanError, NewerPlanError) as error:
            note(error)
            sound = False
    plans.sort(key=lambda found: parse_moment(found.as_of))
    names = defaultdict(list)
    for name, plan_id in plan_store.names().items():
        names[plan_id].append(name)
    print_all(f"{_listed(found, names[found.id], jsonl=jsonl)}\n".encode() for found in plans)
    if not sound:
        raise typer.Exit(DamagedPlanError.exit_status)


@app.command()
def show(name: _Plan) -> None:
    """Print a plan's manifest as JSON."""
    print_all([dump_manifest(_open(name).manifest)])


@app.command()
def verify(name: _Plan) -> None:
    """Check that a plan is as it was published, and holds the events that its id stands for."""
    found = _open(name)
    found.verify()
    print(f"{found.id} is intact: {_summary(found)}")


@app.command()
def cat(name: _Plan) -> None:
    """Print a plan's events as JSON lines."""
    from replay.results.output import EVENT_FIELDS, json_lines

    found = _open(name)
    if not found.complete:
        note(f"{found.id}: {_summary(found)}")
    first = found.manifest["format"] == 1
    with closing(found.tables()) as tables:
        print_all(lines for table in tables for lines in json_lines(table, EVENT_FIELDS, first_format=first))


def export(
    name: _Plan,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    to: Annotated[str, typer.Option(help="nautilus, hftbacktest, freqtrade or zipline.")],
    allow_gaps: Annotated[
        bool, typer.Option("--allow-gaps", help="Export a plan that is incomplete.")
    ] = False,
) -> None:
    """Write a plan in another backtester's own format."""
    found = _open(name)
    with warnings.catch_warnings(action="ignore", category=ExportWarning):
        made = found.export(folder, to, allow_gaps=allow_gaps)
    print(f"Wrote {listing(made.instruments)} to {made.path}, for {to.lower()}.")
    for line in made.notes:
        note(line)


def _open(name: str) -> "Plan":
    from replay.plans.plan import open_plan
    from replay.plans.plan_store import PlanStore

    # A plan may be named like a folder that holds something else.
    if "/" in name or any(os.path.exists(os.path.join(name, file)) for file in (MANIFEST_FILE, EVENTS_FILE)):
        return open_plan(name)
    from resources.project.reader import open_project

    return PlanStore(open_project()[0]).open(name)


def _summary(found: "Plan") -> str:
    manifest = found.manifest
    counts = {"gap": len(manifest["gaps"]), "retraction": len(manifest.get("retractions", ()))}
    noted = " and ".join(counted(count, name) for name, count in counts.items() if count)
    state = "complete" if found.complete else "INCOMPLETE"
    return f"{found.records:,} records, {state}" + (f", with {noted} in its manifest" if noted else "")


def _listed(found: "Plan", names: list[str], *, jsonl: bool) -> str:
    query = found.manifest["query"]
    fields = {
        "id": found.id,
        **query,
        "records": found.records,
        "complete": found.complete,
        "as_of": found.as_of,
    }
    if jsonl:
        return json.dumps(fields | {"path": found.path, "names": names, "fingerprint": found.fingerprint})
    return (
        f"{found.id} feeds={','.join(query['feeds'])} from={query['from']} to={query['to']} "
        f"timeline={query['timeline']} records={found.records} complete={str(found.complete).lower()} "
        f"as_of={found.as_of}"
    ) + (f" names={','.join(names)}" if names else "")
