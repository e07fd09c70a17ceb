"""What the checks on a fact show."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import dagster as dg

from dwd_assets.audits import MOST_LISTED, Audit, compare_with_ods, reconcile_bars
from dwd_assets.completeness import FactDays, read_fact_days
from dwd_assets.mappings import Fact
from dwd_assets.sources import reconciled_pairs
from resources.core.intervals import DayRange, clip
from resources.core.wording import counted, listing
from resources.coverage.verdicts import Verdicts
from resources.dagster.daily import COMPLETENESS, completeness_spec, daily_results
from resources.dagster.metadata import table
from resources.dagster.partitions import each_day
from resources.dagster.resource import ProjectResource
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.ledger import now_ns
from resources.store.verdicts import read_verdicts, record_verdicts

MATCHES_ODS, MATCHES_VENUE = "matches_ods", "matches_venue_candles"
_COMPLETE = "Complete in every feed, and merged"
_UNFINISHED = "No feed lacks anything so far, but the day is not over, has a load to merge, or was pruned"


def check_specs(
    settings: Settings, fact: Fact, key: dg.AssetKey, days: dg.PartitionsDefinition
) -> list[dg.AssetCheckSpec]:
    audits = {MATCHES_ODS: "Each day's counts and sums equal those of the records as they were loaded."}
    if fact.name == "fact_bar" and any(reconciled_pairs(settings)):
        audits[MATCHES_VENUE] = "These bars, rolled up, equal the venue's own candles."
    return [
        completeness_spec(key, days, "For each day: is it complete in every feed of this table, and merged?"),
        *(
            dg.AssetCheckSpec(name, asset=key, partitions_def=days, description=text)
            for name, text in audits.items()
        ),
    ]


def check_results(
    context: dg.AssetExecutionContext,
    marketdata: ProjectResource,
    connection: Connection,
    fact: Fact,
    days: DayRange,
) -> Iterator[Any]:
    settings, first, last = marketdata.settings, days.first, days.last
    for check in sorted(context.selected_asset_check_keys):
        if check.name == COMPLETENESS:
            yield from _completeness(context, marketdata, connection, fact, days)
            continue
        if check.name == MATCHES_ODS:
            audit = compare_with_ods(connection, settings, fact, first, last)
        else:
            audit = reconcile_bars(connection, settings, first, last)
        results = {f"{day}": _audit_result(check.name, audit, day) for day in each_day(first, last)}
        yield from daily_results(context, check, results)


def _completeness(
    context: dg.AssetExecutionContext,
    marketdata: ProjectResource,
    connection: Connection,
    fact: Fact,
    days: DayRange,
) -> Iterator[Any]:
    def verdicts_of(feed: str) -> Verdicts:
        return read_verdicts(connection, marketdata.names.ods(feed).to_user_string())

    key = marketdata.names.dwd(fact.name)
    state = read_fact_days(connection, marketdata.settings, fact, verdicts_of, now_ns())
    results = {f"{day}": _day_result(state, day) for day in each_day(days.first, days.last)}
    provisional = {
        day for day, result in results.items() if result.passed and result.description != _COMPLETE
    }
    yield from daily_results(context, dg.AssetCheckKey(key, COMPLETENESS), results, provisional)
    record_verdicts(connection, key.to_user_string(), days, state.verdicts(days))


def _day_result(state: FactDays, day: date) -> dg.AssetCheckResult:
    one = DayRange.of(day, day)
    if feeds := [feed for feed, lacking in state.lacking.items() if clip(lacking, one)]:
        return dg.AssetCheckResult(
            passed=False,
            severity=dg.AssetCheckSeverity.WARN,
            description=f"This day is not complete in {listing(feeds)}. "
            "The feed's own completeness check says why, and what to do.",
            metadata={
                "To see why": f"marketdata gaps {feeds[0]} --from {day} --to {day + timedelta(days=1)}"
            },
        )
    text = _UNFINISHED if clip(state.unfinished, one) else _COMPLETE
    return dg.AssetCheckResult(
        passed=True, description=text if clip(state.covered, one) else "No feed covers this day"
    )


_WAYS_OUT = {
    MATCHES_ODS: "Something else changed this table. To merge this day again, materialize it with no config.",
    MATCHES_VENUE: "Trades may be lost or straddle a minute, or the venue may yet revise a bar. "
    "Materialize this day of both feeds to ask their provider again.",
}


def _audit_result(check: str, audit: Audit, day: date) -> dg.AssetCheckResult:
    compared, differing = audit.compared[day], audit.differing[day]
    metadata: dict[str, Any] = {"compared": compared, "differing": differing}
    said = [f"{counted(differing, 'difference')} in {compared:,} compared"] if compared or differing else []
    if differing:
        metadata["differences"] = table(audit.listed[day][:MOST_LISTED])
        said.append(_WAYS_OUT[check].rstrip("."))
    if waiting := sorted(audit.waiting[day]):
        said.append(f"A later load of {listing(waiting)} is yet to be merged, and will be compared then")
    return dg.AssetCheckResult(
        passed=not differing, metadata=metadata, description=". ".join(said) or "Nothing to compare"
    )
