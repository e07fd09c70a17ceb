"""The reconciler's decision: from what the ledger says of an asset's days and what Dagster shows of them,
to what must be recorded. It never asks how they came to differ. Days are given by number.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from resources.core.intervals import DayRange, DayRanges, union
from resources.core.times import day_from_number
from resources.core.wording import listing

COMPLETENESS = (
    "completeness"  # every day has a result of this check. The others need one only where they fail
)


class DayState(StrEnum):
    FAILING = auto()
    UNFINISHED = auto()
    PRUNED = auto()
    COMPLETE = auto()


class Verdict(NamedTuple):
    state: DayState
    fingerprint: str = ""  # changes whenever the day's result would. A day that is simply whole has none

    @classmethod
    def of(cls, state: DayState, *particulars: object) -> "Verdict":
        return cls(state, f"{checksum((state.value, *particulars)):08x}")

    @property
    def is_final(self) -> bool:
        """A pass that is not shows in the history, leaves its day grey, and lets nothing run."""
        return self.state in (DayState.FAILING, DayState.COMPLETE)


def checksum(value: object) -> int:
    return zlib.crc32(repr(value).encode())


WHOLE = Verdict(DayState.COMPLETE)
UNFINISHED = Verdict.of(DayState.UNFINISHED)
PRUNED = Verdict.of(DayState.PRUNED)
Days = frozenset[int]


def days_in(ranges: Iterable[DayRange]) -> Days:
    return frozenset().union(*(range(*each) for each in ranges))


def ranges_of(days: Iterable[int]) -> DayRanges:
    return union(DayRange(day, day + 1) for day in days)


@dataclass(frozen=True)
class LedgerDays:
    covered: Days = frozenset()  # by some feed. The others have nothing recorded
    waiting: Days = frozenset()  # for a first load, or for a merge
    failed: Days = frozenset()  # their load did
    pressing: Days = frozenset()  # recent or red, and so recorded before the rest
    changes: Mapping[int, int] = field(default_factory=dict)  # the commit at which the records last changed
    # By check, of the days that are not simply whole. A check that reads the rows themselves has none.
    verdicts: Mapping[str, Mapping[int, Verdict]] = field(default_factory=dict)

    def verdict(self, day: int, check: str = COMPLETENESS) -> Verdict:
        if check == COMPLETENESS and day not in self.covered:
            return UNFINISHED
        return self.verdicts.get(check, {}).get(day, WHOLE)


class Result(NamedTuple):
    """A check's latest for one day."""

    passed: bool
    counts: bool  # as the day's status: no materialization has come since, and it was final
    fingerprint: str = ""
    red_days: str = ""  # the others that it names


@dataclass(frozen=True)
class ShownDays:
    partitions: DayRange
    materialized: Mapping[int, int] = field(default_factory=dict)  # the commit as of which each was
    results: Mapping[str, Mapping[int, Result]] = field(default_factory=dict)  # by check, oldest first

    def red(self, check: str) -> set[int]:
        results, days = self.results.get(check, {}), range(*self.partitions)
        return {day for day, result in results.items() if result.counts and not result.passed and day in days}


@dataclass(frozen=True)
class Mends:
    materialize: Days = frozenset()
    results: Mapping[str, Days] = field(default_factory=dict)  # by check

    @property
    def days(self) -> Days:
        return self.materialize.union(*self.results.values())

    def on(self, days: Collection[int]) -> "Mends":
        results = {check: its.intersection(days) for check, its in self.results.items()}
        return Mends(self.materialize.intersection(days), results)


def reconcile(ledger: LedgerDays, shown: ShownDays, touched: Collection[int] = ()) -> Mends:
    """`touched` are days that the caller has just written to. No other is materialized twice unchanged."""
    days, results = range(*shown.partitions), shown.results.get(COMPLETENESS, {})
    materialize, judge = set(), set()
    for day in filter(days.__contains__, ledger.covered.union(results)):
        if _needs_materializing(ledger, shown, day, results.get(day), touched):
            materialize.add(day)
        if day in materialize or _needs_result(ledger, shown, day, results.get(day)):
            judge.add(day)
    due = {check: _failures_amiss(ledger, shown, check) for check in shown.results.keys() - {COMPLETENESS}}
    due[COMPLETENESS] = Days(judge)
    return Mends(Days(materialize), {check: its or _misleading(shown, check) for check, its in due.items()})


def _needs_materializing(
    ledger: LedgerDays, shown: ShownDays, day: int, result: Result | None, touched: Collection[int]
) -> bool:
    if day in ledger.waiting or day in ledger.failed:
        return False
    verdict, as_of = ledger.verdict(day), shown.materialized.get(day)
    if as_of is None:  # a result that must no longer count can be set aside only by a materialization
        return (
            verdict != UNFINISHED or result is not None or (day in ledger.changes and day in ledger.covered)
        )
    just_pruned = verdict == PRUNED and result is not None and result.counts
    return day in ledger.covered and (day in touched or as_of < ledger.changes.get(day, 0) or just_pruned)


def _needs_result(ledger: LedgerDays, shown: ShownDays, day: int, result: Result | None) -> bool:
    verdict = ledger.verdict(day)
    if not verdict.is_final and day not in shown.materialized:  # there, any result would count
        return False
    if day not in ledger.covered:
        return result is not None and (result.counts or not result.passed)
    if result is None:
        return day not in ledger.waiting or day in shown.materialized
    return result[:3] != (verdict.state is not DayState.FAILING, verdict.is_final, verdict.fingerprint)


def _failures_amiss(ledger: LedgerDays, shown: ShownDays, check: str) -> Days:
    """The days on which a lesser check fails and does not show it, or shows a failure that may not hold."""
    results, verdicts = shown.results[check], ledger.verdicts.get(check)
    red = {day: result for day, result in results.items() if not result.passed}
    if verdicts is None:
        amiss = {day for day, result in red.items() if not result.counts or day not in ledger.covered}
    else:
        right = {day for day, result in red.items() if result[1:3] == (True, ledger.verdict(day, check)[1])}
        amiss = ((verdicts.keys() & ledger.covered) | red.keys()) - (right & verdicts.keys())
    return Days(filter(range(*shown.partitions).__contains__, amiss))


def _misleading(shown: ShownDays, check: str) -> Days:
    """A check's panel shows only its latest result. Where that misleads, another day's takes its place."""
    results, days = shown.results.get(check, {}), range(*shown.partitions)
    standing = [day for day, result in results.items() if result.counts and day in days]
    if not standing:
        return Days()
    day, latest = list(results.items())[-1]
    if day in days and latest.red_days == naming(shown.red(check) - {day}):
        return Days()
    return Days([max(standing)])


def naming(days: Collection[int]) -> str:
    return listing([f"{day_from_number(day)}" for day in sorted(days, reverse=True)], 5)


def pressing_days(ledger: LedgerDays, shown: ShownDays) -> Days:
    """What `sync` records before it gives its verdict."""
    others = (ledger.verdicts[check] for check in ledger.verdicts.keys() - {COMPLETENESS})
    were_red = (day for each in shown.results.values() for day, result in each.items() if not result.passed)
    return ledger.pressing.union(were_red, *others)


def next_batch(due: Days, pressing: Days, with_records: Collection[int], most: int, longest: int) -> Days:
    """The pressing days and then the newest: up to `longest`, of which no more than `most` have records."""
    batch = []
    for day in sorted(due, key=lambda day: (day in pressing, day), reverse=True)[:longest]:
        most -= day in with_records
        if most >= 0:
            batch.append(day)
    return Days(batch)
