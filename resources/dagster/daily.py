"""Checks that give a result for each day, and which of those results `days_complete` counts."""

from typing import Any

import dagster as dg

from resources.coverage.verdicts import COMPLETENESS


def completeness_spec(key: dg.AssetKey, days: dg.PartitionsDefinition, asks: str) -> dg.AssetCheckSpec:
    """Blocking, which is how a condition can tell it from the other checks. No result of it stops a run."""
    description = f"{asks} An asset with days_complete() waits for a day until it is over and passes here."
    return dg.AssetCheckSpec(
        COMPLETENESS, asset=key, partitions_def=days, description=description, blocking=True
    )


def days_complete() -> dg.AutomationCondition:
    """Runs an asset for each day that is over and complete in all of its upstream assets, ODS or DWD.

    A day runs once, and again whenever it is materialized upstream, as it is when its records change.
    """
    when: Any = dg.AutomationCondition
    passed = when.all_checks_match(when.check_passed(), blocking_only=True)
    # The second half is for a partition of several days, which the first would let run for any one.
    complete = when.all_deps_match(passed) & ~when.any_deps_match(~passed)
    changed = when.missing().newly_true() | when.any_deps_updated()
    # Only a request made after the change deals with it. A run that ends later may have read the old rows.
    due = changed.since(when.newly_requested() & ~changed)
    ready = due.with_label("not run since it changed") & complete.with_label("over and complete upstream")
    return (ready & ~when.in_progress()).with_label("days_complete")
