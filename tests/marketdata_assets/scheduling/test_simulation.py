"""A few of the schedules that `make soak` plays, and proof that they notice a broken planner or ledger."""

from collections import Counter
from dataclasses import replace

import pytest

from marketdata_assets.ingest.commit import claims
from marketdata_assets.scheduling import planner, work
from resources.coverage import gap_rules
from resources.coverage import state as ledger
from resources.coverage.entries import Event
from tests.marketdata_assets.scheduling.simulation import Simulation

SEEDS = range(80)


def test_each_schedule_ends_with_every_record_stored_or_inside_a_reported_gap():
    events = sum((Simulation(seed).play() for seed in SEEDS), Counter())
    faults = {"killed runs", "failures", "short answers", "lost files", "changed files", "backfills by hand"}
    assert events.keys() >= {*faults, "ended whole", "ended with reported gaps"}


def ignoring(event):
    return lambda advance: lambda state, entry: state if entry.event is event else advance(state, entry)


def bridging(slot_spans):
    return lambda *given: (spans := slot_spans(*given)) and (spans[0]._replace(end=spans[-1].end),)


BREAKAGES = {
    "a load claims the holes between its bars": (
        claims,
        "slot_spans",
        bridging,
        "neither stored nor in a gap",
    ),
    "a lost file is forgotten": (ledger, "advance", ignoring(Event.LOSS), "neither stored nor in a gap"),
    "a change is taken as loaded": (
        *(ledger, "_with_load", lambda real: lambda state, entry: replace(real(state, entry), changed=())),
        "was never loaded|given up too soon",
    ),
    "answers are not counted": (
        *(ledger, "_with_attempt", lambda real: lambda before, entry: real((), entry)),
        "never comes to rest",
    ),
    "a hole is given up at once": (
        gap_rules,
        "_cut",
        lambda real: lambda *given: (each._replace(answers=9) for each in real(*given)),
        "given up too soon",
    ),
    "a failure is never tried again": (
        work,
        "is_wanted",
        lambda real: lambda gap, *rest: gap.reason != "fetch_failed" and real(gap, *rest),
        "nothing will ask for",
    ),
    "runs in flight are not heeded": (
        planner,
        "_days_of",
        lambda real: lambda runs: (),
        "of a run in flight",
    ),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_it_notices(breakage, monkeypatch):
    module, name, broken, complaint = BREAKAGES[breakage]
    monkeypatch.setattr(module, name, broken(getattr(module, name)))
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(400):
            Simulation(seed).play()
