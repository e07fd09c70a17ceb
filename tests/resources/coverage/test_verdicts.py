"""The reconciler's decision, with no Dagster and no database."""

import random
from dataclasses import replace

import pytest

from resources.core.intervals import DayRange
from resources.coverage import verdicts
from resources.coverage.verdicts import (
    COMPLETENESS,
    PRUNED,
    UNFINISHED,
    DayState,
    LedgerDays,
    Result,
    ShownDays,
    Verdict,
    reconcile,
)
from tests.seeds import seeds

RED, GREEN = Verdict(DayState.FAILING, "hole"), Result(True, True)
SHOWN_RED, NOT_FINAL = Result(False, True, "hole"), Result(True, False, UNFINISHED.fingerprint)
NOTHING, JUDGE, BOTH = (False, False), (False, True), (True, True)
DAY = frozenset([1])

# What the ledger says of a day, the commit as of which it is materialized, its result, and what is due.
CASES = {
    "never recorded": ({}, None, None, BOTH),
    "recorded": ({}, 5, GREEN, NOTHING),
    "its records changed": ({"changes": {1: 6}}, 5, GREEN, BOTH),
    "cut short before its result": ({}, 5, None, JUDGE),
    "materialized again with no result": ({}, 5, GREEN._replace(counts=False), JUDGE),
    "a gap was accepted": ({}, 5, SHOWN_RED, JUDGE),
    "a gap was reopened": ({"verdict": RED}, 5, GREEN, JUDGE),
    "another cause": ({"verdict": RED._replace(fingerprint="jump")}, 5, SHOWN_RED, JUDGE),
    "red as it was": ({"verdict": RED}, 5, SHOWN_RED, NOTHING),
    "its load failed": ({"verdict": RED, "failed": DAY}, None, None, JUDGE),
    "waits for its first load": ({"verdict": RED, "waiting": DAY}, None, None, NOTHING),
    "waits for a new symbol": ({"verdict": RED, "waiting": DAY}, 5, GREEN, JUDGE),
    "waits for a merge": ({"verdict": UNFINISHED, "waiting": DAY, "changes": {1: 6}}, 5, GREEN, JUDGE),
    "today, with records": ({"verdict": UNFINISHED}, None, None, BOTH),
    "today, with none": ({"verdict": UNFINISHED, "changes": {}}, None, None, NOTHING),
    "yesterday, which is now over": ({}, 5, NOT_FINAL, JUDGE),
    "pruned": ({"verdict": PRUNED}, 5, GREEN, BOTH),
    "in no feed": ({"covered": frozenset()}, None, None, NOTHING),
    "no longer in any feed": ({"covered": frozenset()}, 5, SHOWN_RED, JUDGE),
    "no longer in any feed, and never loaded": ({"covered": frozenset()}, None, SHOWN_RED, BOTH),
}


@pytest.mark.parametrize("case", CASES)
def test_one_day(case):
    said, as_of, result, due = CASES[case]
    said = {"covered": DAY, "changes": {1: 5}} | said
    ledger = LedgerDays(verdicts={COMPLETENESS: {1: said.pop("verdict", verdicts.WHOLE)}}, **said)
    shown = ShownDays(
        DayRange(0, 9), {1: as_of} if as_of else {}, {COMPLETENESS: {1: result} if result else {}}
    )
    mends = reconcile(ledger, shown)
    assert (1 in mends.materialize, 1 in mends.results[COMPLETENESS]) == due


def test_a_lesser_check_needs_a_result_only_where_it_fails_or_did():
    days = frozenset(range(1, 6))
    ledger = LedgerDays(days, verdicts={"quality": {1: RED, 2: RED}})
    results = {
        COMPLETENESS: dict.fromkeys(days, GREEN),
        "quality": {1: SHOWN_RED, 3: SHOWN_RED},
        "audit": {4: SHOWN_RED._replace(counts=False), 5: SHOWN_RED},
    }
    mends = reconcile(ledger, ShownDays(DayRange(0, 9), dict.fromkeys(days, 0), results))
    assert mends.results == {COMPLETENESS: set(), "quality": {2, 3}, "audit": {4}}


def test_a_panel_that_names_a_red_day_which_has_left_the_partitions_is_recorded_again():
    results = {COMPLETENESS: {1: SHOWN_RED, 2: GREEN._replace(red_days="1970-01-02")}}
    ledger = LedgerDays(frozenset([1, 2]), verdicts={COMPLETENESS: {1: RED}})
    shown = ShownDays(DayRange(1, 3), {1: 0, 2: 0}, results)
    assert not reconcile(ledger, shown).days
    assert reconcile(ledger, replace(shown, partitions=DayRange(2, 3))).days == {2}


def test_a_batch_takes_the_pressing_days_and_then_the_newest_and_counts_only_those_with_records():
    batch = verdicts.next_batch(frozenset(range(20)), frozenset([2]), {2, 19, 15, 14}, most=3, longest=10)
    assert batch == {2, 19, 18, 17, 16, 15}


@seeds(30)
def test_from_any_history_mending_comes_to_rest_on_the_ledger_and_materializes_no_day_twice(seed):
    chance, days = random.Random(seed), range(12)

    def some(share):
        return frozenset(day for day in days if chance.random() < share)

    said = {day: chance.choice([RED, UNFINISHED, PRUNED]) for day in some(0.5)}
    changes = {day: chance.randint(1, 9) for day in some(0.7)}
    failed = frozenset(day for day in some(0.3) if said.get(day) == RED)
    covered = some(0.8)  # only a feed's own days can fail
    ledger = LedgerDays(covered, some(0.2), failed & covered, changes=changes, verdicts={COMPLETENESS: said})
    materialized = {day: chance.randint(1, 9) for day in some(0.6)}
    results = {day: chance.choice([GREEN, SHOWN_RED, NOT_FINAL]) for day in some(0.7)}
    results = {
        day: each._replace(counts=each.counts or day not in materialized) for day, each in results.items()
    }
    shown, again = ShownDays(DayRange(1, 11), materialized, {COMPLETENESS: results}), set()
    for _ in range(3):
        mends = reconcile(ledger, shown)
        for day in mends.materialize:
            assert day not in again
            assert materialized.get(day, -1) < changes.get(day, 0) or said.get(day) == PRUNED
            materialized[day] = changes.get(day, 0)
        again |= mends.materialize
        for day in sorted(mends.results[COMPLETENESS]):
            verdict = ledger.verdict(day)
            results.pop(day, None)
            others = verdicts.naming(shown.red(COMPLETENESS))
            results[day] = Result(verdict != RED, verdict.is_final, verdict.fingerprint, others)
    assert not reconcile(ledger, shown).days
    for day in set(range(1, 11)) - ledger.waiting:
        counted = results[day].passed if day in results and results[day].counts else None
        assert (
            counted == {None: True, RED: False}.get(said.get(day)) if day in ledger.covered else not counted
        )
