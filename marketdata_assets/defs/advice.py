"""A gap's sentence and its ways out, as a check shows them: commands, and links to the Launchpad."""

import re
from collections.abc import Sequence
from math import inf
from typing import Any
from urllib.parse import quote

import dagster as dg
import yaml

from marketdata_assets.defs.settling import run_config, settling_config
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.triage import causes, overview
from resources.coverage.advice import Advice, Remedy, advise, needs_person
from resources.coverage.gaps import Gap
from resources.dagster.names import Names
from resources.dagster.runs import SETTLE_JOB


def feed_advice(state: FeedState) -> Advice | None:
    """For its error, or else its largest cause; one that needs a person comes before one that does not."""
    name, error = state.feed.name, state.observation.error
    mend = Remedy("Once the cause is mended", f"marketdata sync {name}")
    if error:
        return Advice(f"{error.rstrip('.')}.", (mend,))
    if not state.owed:
        return None
    first, *others = causes(state, [g for g in state.owed if needs_person(state.feed, g)] or state.owed)
    sentence, remedies = first.advice()
    if not others and len(first.gaps) == len(state.owed):
        return Advice(sentence, remedies)
    everything = Remedy("To see them all", f"marketdata gaps {name} --summary")
    return Advice(f"{overview(state, state.owed)} {sentence}", (*remedies, everything))


def day_advice(state: FeedState, gaps: Sequence[Gap], day_options: str) -> Advice | None:
    owed = sorted((gap for gap in gaps if gap.owed), key=lambda gap: not needs_person(state.feed, gap))
    if not owed:
        return None
    sentence, remedies = advise(state.feed, state.calendar, owed[0])
    if len(owed) == 1:
        return Advice(sentence, remedies)
    everything = Remedy("To see them all", f"marketdata gaps {state.feed.name} {day_options} --summary")
    return Advice(f"{sentence} The day has other gaps too.", (*remedies, everything))


def advice_metadata(advice: Advice | None, names: Names) -> dict[str, Any]:
    """Plain text, so that users' symbols and notes stay text. A command's own link follows it."""
    if not advice:
        return {}
    shown: dict[str, Any] = {"problem": advice.sentence}
    for when, command in advice.remedies:
        shown[when] = command
        if config := settling_config(command):
            action = "delist" if config.get("delisted") else config["action"]
            shown[f"{when}: {action} in the Launchpad"] = _launchpad_link(config, names)
    return shown


def _launchpad_link(config: dict[str, Any], names: Names) -> dg.MetadataValue:
    """The UI shows the address whole, so it is on one line, with no more escaped than need be."""
    text = yaml.safe_dump(
        run_config(config), sort_keys=False, allow_unicode=True, default_flow_style=True, width=inf
    )
    query = re.sub(r"[%&#+\n]", lambda found: quote(found[0]), text.strip())
    return dg.MetadataValue.url(f"/guess/{names.of(SETTLE_JOB)}/playground/setup?config={query}")
