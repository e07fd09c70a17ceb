"""A fact as the UI shows it: what its days hold, the results of its checks, and its overview."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import dagster as dg

from dwd_assets.audits import MOST_LISTED, Audit, compare_with_ods, reconcile_bars
from dwd_assets.completeness import fact_days, lacking_feeds
from dwd_assets.mappings import Fact
from dwd_assets.merge import rows_by_day
from dwd_assets.sources import feeds_of, reconciled_pairs
from resources.core.intervals import DayRange
from resources.core.times import day_from_number, day_number
from resources.core.wording import counted, listing
from resources.coverage.verdicts import COMPLETENESS, Days, checksum, days_in, naming
from resources.dagster.daily import completeness_spec
from resources.dagster.metadata import plain, table
from resources.dagster.resource import ProjectResource
from resources.dagster.views import ROW_COUNT, View
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.backlog import read_backlog

MATCHES_ODS, MATCHES_VENUE = "matches_ods", "matches_venue_candles"
_COMPLETE = "Complete in every feed, and merged"
_UNFINISHED = "Not final: not over, loaded or merged, or pruned"
ReadFeed = Callable[[Connection, ProjectResource, Feed], View]


def _audits(settings: Settings, fact: Fact) -> dict[str, str]:
    audits = {
        MATCHES_ODS: "Each day's count of rows, and its sums of numbers and of text, equal those in ODS."
    }
    if fact.name == "fact_bar" and any(reconciled_pairs(settings)):
        audits[MATCHES_VENUE] = "These bars, rolled up, equal the venue's own candles."
    return audits


def check_specs(
    settings: Settings, fact: Fact, key: dg.AssetKey, days: dg.PartitionsDefinition
) -> list[dg.AssetCheckSpec]:
    return [
        completeness_spec(key, days, "For each day: is it complete in every feed of this table, and merged?"),
        *(
            dg.AssetCheckSpec(name, asset=key, partitions_def=days, description=text)
            for name, text in _audits(settings, fact).items()
        ),
    ]


@dataclass
class FactView(View):
    settings: Settings
    fact: Fact
    lacking: Mapping[int, list[str]]

    @classmethod
    def read(cls, connection: Connection, project: ProjectResource, fact: Fact, read: ReadFeed) -> "FactView":
        settings, feeds = project.settings, feeds_of(project.settings, fact.name)
        ledgers = {feed.name: read(connection, project, feed).ledger for feed in feeds}
        lacking = lacking_feeds(ledgers)
        return cls(
            *(connection, project.names.dwd(fact.name), project.partitions(feeds)),
            (COMPLETENESS, *_audits(settings, fact)),
            fact_days(fact, ledgers, _unmerged(connection, fact, ledgers)),
            f"{checksum(sorted(lacking.items())):08x}",
            *(settings, fact, lacking),
        )

    def describe(self, days: DayRange) -> Mapping[int, dict[str, Any]]:
        rows = rows_by_day(self.connection, self.settings, self.fact, days.first, days.last)
        return {day_number(day): {ROW_COUNT: count} for day, count in rows.items()}

    def results(self, check: str, days: DayRange) -> Mapping[int, dg.AssetCheckResult]:
        if check == COMPLETENESS:
            return {day: self._completeness(day) for day in range(*days)}
        if check == MATCHES_ODS:
            audit = compare_with_ods(self.connection, self.settings, self.fact, days.first, days.last)
        else:
            audit = reconcile_bars(self.connection, self.settings, days.first, days.last)
        return {day: _audit_result(check, audit, day_from_number(day)) for day in range(*days)}

    def _completeness(self, number: int) -> dg.AssetCheckResult:
        if number not in self.ledger.covered:
            return dg.AssetCheckResult(passed=True, description="No feed covers this day")
        if not (feeds := self.lacking.get(number)):
            final = self.ledger.verdict(number).is_final
            return dg.AssetCheckResult(passed=True, description=_COMPLETE if final else _UNFINISHED)
        day = day_from_number(number)
        return dg.AssetCheckResult(
            passed=False,
            severity=dg.AssetCheckSeverity.WARN,
            description=f"Not complete in {plain(listing(feeds, 3))}",
            metadata={
                "problem": "The feed's own completeness check says why, and what to do.",
                "To see why": f"marketdata gaps {feeds[0]} --from {day} --to {day + timedelta(days=1)}",
            },
        )

    def overview(self) -> dict[str, Any]:
        feeds = sorted({feed for feeds in self.lacking.values() for feed in feeds})
        return (
            {"problem": f"It is not complete in {listing(feeds)}, on {naming(self.lacking)}."}
            if feeds
            else {}
        )


def _unmerged(connection: Connection, fact: Fact, feeds: Iterable[str]) -> Days:
    backlogs = filter(None, (read_backlog(connection, fact.name, feed, 0) for feed in feeds))
    return days_in(days for backlog in backlogs for days in backlog.days)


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
        metadata["problem"] = _WAYS_OUT[check]
    if waiting := sorted(audit.waiting[day]):
        said.append(f"A later load of {plain(listing(waiting, 3))} is yet to be merged")
    return dg.AssetCheckResult(
        passed=not differing, metadata=metadata, description=". ".join(said) or "Nothing to compare"
    )
