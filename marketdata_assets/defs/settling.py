"""The `settle_gaps` job: `gaps accept`, `exclude` and `reopen`, for the Launchpad."""

import shlex
from typing import Any

import dagster as dg

from marketdata_assets.freshness.decision import gap_fields
from marketdata_assets.operations.acceptance import (
    Amended,
    accept_gaps,
    confirm_listings,
    delist_symbols,
    exclude_records,
    reopen_gaps,
)
from resources.calendars.calendar import feed_calendar
from resources.core.errors import UsageError
from resources.core.intervals import Span
from resources.core.times import FOREVER, parse_moment
from resources.core.wording import counted
from resources.coverage.gaps import Reason
from resources.dagster.metadata import table
from resources.dagster.resource import ProjectResource
from resources.dagster.runs import SETTLE_JOB
from resources.postgres.locks import Connection
from resources.settings.model import Settings

_OP = "settle"
_ACTIONS = {
    "accept": "The gaps now in the range are real.",
    "exclude": "The records in the range are wrong: retract them, and accept the hole.",
    "reopen": "Undo either.",
}
# Not a `dg.Config`: its strings may be given as `{env: NAME}`, and an error would then show a secret.
_CONFIG = {
    "action": dg.Field(
        dg.Enum("Settlement", [dg.EnumValue(name, description=text) for name, text in _ACTIONS.items()]),
        description="accept, exclude or reopen.",
    ),
    "feed": dg.Field(str, description="The name of the feed."),
    "symbols": dg.Field([str], default_value=[], description="Only these. All of them if it is empty."),
    "reasons": dg.Field(
        [dg.Enum("GapReason", [dg.EnumValue(reason.value, reason) for reason in Reason])],
        default_value=[],
        description="With accept: only the gaps of these reasons. Any if it is empty.",
    ),
    "delisted": dg.Field(
        bool, default_value=False, description="With accept: the symbols have ended for good."
    ),
    "listings": dg.Field(
        bool, default_value=False, description="With accept: late starts and early stops are the listings'."
    ),
    "start": dg.Field(str, is_required=False, description="A date or a time, included."),
    "end": dg.Field(str, is_required=False, description="A date or a time, left out."),
    "note": dg.Field(str, default_value="", description="Why. Every plan over the range shows it."),
    "dry_run": dg.Field(bool, default_value=False, description="Only show what it would do."),
}
_KEYS = {f"--{key}": key for key in _CONFIG} | {
    "--symbol": "symbols",
    "--reason": "reasons",
    "--from": "start",
    "--to": "end",
}


def settling_config(command: str) -> dict[str, Any] | None:
    """The op's config that does what a command of `advice` does, if this job can."""
    _, *words = shlex.split(command)
    if words[0] != "gaps" or words[1] not in _ACTIONS:
        return None
    config: dict[str, Any] = {"action": words[1], "feed": words[2]}
    rest = iter(words[3:])
    for key in map(_KEYS.__getitem__, rest):
        value = key in ("delisted", "listings") or next(rest)
        config[key] = [*config.get(key, ()), value] if key in ("symbols", "reasons") else value
    return config


def run_config(config: dict[str, Any]) -> dict[str, Any]:
    return {"ops": {_OP: {"config": config}}}


@dg.op(name=_OP, config_schema=_CONFIG, description="Records your word on a range of one feed.")
def _settle(context: dg.OpExecutionContext, marketdata: ProjectResource) -> dg.Output[None]:
    config = context.op_config
    with marketdata.step(context, _CONFIG) as connection:
        done = _amend(connection, marketdata.settings, config)
    what = f"{config['action']}: {counted(len(done.gaps), 'gap')} and {counted(done.records, 'record')}."
    after = (
        "It was a dry run, so nothing changed."
        if config["dry_run"]
        else "The sensors update the checks next."
    )
    context.log.info(f"{what} {after}")
    return dg.Output(None, metadata={"gaps": table([gap_fields(gap) for gap in done.gaps[:100]])})


def _amend(connection: Connection, settings: Settings, config: dict[str, Any]) -> Amended:
    feed, action, dry_run = settings.feed(config["feed"]), config["action"], config["dry_run"]
    instant, ends = feed_calendar(feed).instant, {"start": -FOREVER, "end": FOREVER}
    if not (config["delisted"] or config["listings"] or ends.keys() <= config.keys()):
        raise UsageError(f"To {action}, give both start and end.")
    span = Span(*(instant(parse_moment(config[end])) if end in config else ns for end, ns in ends.items()))
    if span.empty:
        raise UsageError(f"end, {config['end']}, is not after start. The range leaves out its end.")
    if bool(config["reasons"]) + config["delisted"] + config["listings"] > (action == "accept"):
        raise UsageError("reasons, listings and delisted go only with accept, and not with each other.")
    chosen = connection, settings, feed, config["symbols"], span
    if config["delisted"]:
        return delist_symbols(*chosen, config["note"], dry_run=dry_run)
    if config["listings"]:
        return confirm_listings(*chosen, config["note"], dry_run=dry_run)
    if action == "accept":
        return accept_gaps(*chosen, config["note"], reasons=config["reasons"], dry_run=dry_run)
    if action == "exclude":
        return exclude_records(*chosen, config["note"], dry_run=dry_run)
    return reopen_gaps(*chosen, dry_run=dry_run)


@dg.graph(name=SETTLE_JOB)
def settle_graph() -> None:
    """Accept a gap as real, exclude wrong records, or undo either. A red check links to each."""
    _settle()
