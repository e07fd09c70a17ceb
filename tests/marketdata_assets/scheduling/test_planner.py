"""The planner alone: literal states and times in, literal runs out."""

import random
from collections import defaultdict
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.scheduling import planner, work
from marketdata_assets.scheduling.planner import FeedSnapshot, Launches, Purpose, Run, RunPlan, TableSnapshot
from marketdata_assets.scheduling.work import RetryMode
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import DayRange, Span, intersect, subtract, union
from resources.core.times import HOUR, MINUTE, SECOND
from resources.coverage.entries import Entry, Event
from resources.coverage.state import Coverage, advance
from resources.project.settings_file import parse_settings
from tests.builders import feed
from tests.project import ns
from tests.seeds import seeds

NOW = ns("2024-06-01")


def configured(text="", **given):
    usual = {"provider": "simulated", "timeframe": "1h", "start": "2024-01-01", "end": "2024-01-10"}
    return parse_settings(feed(**usual | {"recheck": 0, "delay": 0} | given) + text, Path("marketdata.toml"))


def days(first, last=None):
    return DayRange.of(date.fromisoformat(f"2024-{first}"), date.fromisoformat(f"2024-{last or first}"))


def span(start, end):
    return Span(ns(f"2024-{start}"), ns(f"2024-{end}"))


def loaded(covered, asked, at, without=()):
    held = subtract([asked.within(Span(0, at))], union(without))
    records = Span(held[0].start, held[-1].end - HOUR + 1) if held else None
    entry = Entry(Event.LOAD, asked, at, due=min(asked.end, at), held=held, records=records)
    return advance(covered, replace(entry, rules=configured().feed("f").rules))


def snapshot(settings=None, coverage=None, now=NOW, days_per_run=366, **others):
    settings = settings or configured()
    chosen = settings.feed("f")
    state = FeedState(chosen, feed_calendar(chosen), coverage or {}, now, settings.backfill)
    return FeedSnapshot(
        state, DayRange.of(chosen.start, chosen.end or date(2024, 12, 31)), days_per_run, **others
    )


def shown(runs):
    return [f"{run.purpose} {run}" for run in runs]


WHOLE = span("01-01", "01-11")
FULL = {"A": loaded(Coverage(), WHOLE, NOW)}
HOLED = {"A": loaded(Coverage(), WHOLE, NOW, [span("01-03T04:00", "01-03T05:00")])}


def test_history_is_asked_for_newest_first_and_without_the_days_of_runs_in_flight():
    backfill = Run("", ("ods/f",), days("01-05", "01-06"))
    plan = planner.plan_repairs(snapshot(days_per_run=3, in_flight=[backfill]))
    assert [run.days for run in plan.runs] == [
        days("01-10"),
        days("01-07", "01-09"),
        days("01-04"),
        days("01-01", "01-03"),
    ]
    assert plan.runs[1].asks == {"A": (span("01-07", "01-10"),)}


def test_a_hole_is_asked_for_once_its_wait_is_over_and_for_its_symbol_alone():
    settings, coverage = configured(symbols=["A", "B"]), HOLED | {"B": FULL["A"]}
    early, due = (
        planner.plan_repairs(snapshot(settings, coverage, NOW + seconds * SECOND)) for seconds in (19, 20)
    )
    assert early.explanation == "No new run is due."
    assert due.explanation == "Requested: repair ods/f 2024-01-03."
    assert due.runs[0].asks == {"A": (span("01-03", "01-04"),)}
    assert due.runs[0].labels == {"check": "completeness", "reason": "gap"}


def test_an_open_ended_feed_is_refreshed_from_the_end_of_its_records_a_little_early():
    settings, at = configured(start="2024-06-01", end=None, refresh="2h"), ns("2024-06-01T10:00Z")
    coverage = {"A": loaded(Coverage(), span("06-01", "06-02"), at)}
    assert not planner.plan_updates(snapshot(settings, coverage, at + 117 * MINUTE)).runs
    [run] = planner.plan_updates(snapshot(settings, coverage, at + 118 * MINUTE)).runs
    assert (run.purpose, run.asks) == ("refresh", {"A": (span("06-01T10:00", "06-02"),)})


@pytest.mark.parametrize(
    ("given", "sentence"),
    [
        ({"settings_refused": True}, "as a change to its settings was refused"),
        ({"in_flight": [Run(Purpose.RESCAN, ("ods/f",))]}, "reads what has changed"),
        (
            {"launches": Launches(NOW, unfinished=2)},
            "until 2024-06-01T00:01:20Z, as its last run did not finish",
        ),
        ({"launches": Launches(NOW, unfinished=50)}, "until 2024-06-01T01:00:00Z"),
    ],
)
def test_a_feed_that_is_held_back_says_why(given, sentence):
    for plan in (planner.plan_updates(snapshot(**given)), planner.plan_repairs(snapshot(**given))):
        assert not plan.runs
        assert plan.explanation.startswith("No run is requested. ods/f waits")
        assert sentence in plan.explanation


def test_a_run_that_finishes_ends_the_wait():
    launches = Launches(NOW, unfinished=3, last_run="before")
    assert not planner.plan_repairs(snapshot(launches=launches.after("before"))).runs
    assert planner.plan_repairs(snapshot(launches=launches.after("another"))).runs


def test_changed_files_and_changed_settings_are_surveyed_unless_a_run_will_do_so_anyway():
    changed = snapshot(coverage=FULL, source_changed=True, settings_changed=True)
    busy = replace(changed, in_flight=[Run("", ("ods/f",), days("01-01"))])
    for plan in (planner.plan_updates, planner.plan_repairs):
        assert (shown(plan(changed).runs), shown(plan(busy).runs)) == (["survey ods/f"], [])


def test_files_that_keep_changing_rest_until_they_have_stopped():
    launches = Launches(rescanned_at=NOW, rescans=4)

    def after(seconds, changed):
        return planner.plan_updates(
            snapshot(None, FULL, NOW + seconds * SECOND, source_changed=changed, launches=launches)
        )

    assert (shown(after(9, True).runs), shown(after(10, True).runs)) == ([], ["survey ods/f"])
    assert (after(9, False).launches, after(10, False).launches["ods/f"].rescans) == ({}, 0)


def test_sync_waits_for_nothing_and_leaves_out_the_days_that_it_refetched():
    holed = snapshot(coverage=HOLED)
    assert shown(planner.plan_sync(holed, RetryMode.ALL)) == ["sync ods/f 2024-01-03"]
    refetches = planner.plan_refetch(holed, span("01-02T12:00", "01-04"))
    assert [(run.days, run.asks) for run in refetches] == [(days("01-02", "01-03"), None)]
    assert planner.plan_sync(holed, RetryMode.ALL, done=refetches) == []


def test_a_run_does_only_the_part_of_its_work_that_is_still_lacking():
    state = snapshot(configured(symbols=["A", "B"]), HOLED).state
    left = work.outstanding(state, {"A": (WHOLE,)}, days("01-01", "01-10"))
    assert left == {"A": (span("01-03", "01-04"),)}


def allocated(settings, wanted, in_flight=(), **served):
    launches = defaultdict(Launches, {f"ods/{name}": Launches(served.get(name, 0)) for name in "abc"})
    return planner.allocate(map(RunPlan, wanted), in_flight, launches, settings, NOW)


def repairs(name, *ranges):
    return [Run(Purpose.REPAIR, (f"ods/{name}",), each) for each in ranges]


def test_feeds_take_turns_and_the_least_served_goes_first():
    wanted = [repairs(name, days("01-02"), days("01-01")) for name in "abc"]
    plan = allocated(configured("[backfill]\nmax_runs = 5"), wanted, repairs("a", days("02-01")), b=2, c=1)
    assert plan.explanation == (
        "Requested: repair ods/c 2024-01-02; repair ods/b 2024-01-02; repair ods/a 2024-01-02; "
        "repair ods/c 2024-01-01. Waiting for a free run: ods/a, ods/b."
    )
    assert plan.launches["ods/c"] == Launches(NOW, unfinished=1)


def test_history_leaves_a_run_free_for_the_present_and_never_delays_a_refresh():
    wanted = [repairs("a", days("02-01", "02-28"), days("01-01", "01-31"))]
    assert len(allocated(configured(), wanted).runs) == 2
    assert len(allocated(configured(end=None), wanted).runs) == 1
    refresh = Run(Purpose.REFRESH, ("ods/b",), days("06-01"))
    assert allocated(configured(end=None), [[refresh]], in_flight=wanted[0]).runs == [refresh]


def test_tables_share_a_merge_and_days_that_are_loading_wait():
    backlog = {"ods/a": ((days("01-01", "01-03"),), Span(10, 20)), "ods/b": ((days("01-09"),), Span(5, 6))}
    tables = [TableSnapshot(f"dwd/{name}", backlog, 31) for name in ("trade", "bar", "busy", "dying")]
    in_flight = [*repairs("a", days("01-03")), Run(Purpose.MERGE, ("dwd/busy",), days("02-01"))]
    plan = planner.plan_merges(
        [TableSnapshot("dwd/dim"), *tables],
        in_flight,
        {"dwd/dying": Launches(NOW, 1)},
        configured().backfill,
        NOW,
    )
    assert shown(plan.runs) == [
        "merge dwd/dim",
        "merge dwd/trade, dwd/bar 2024-01-09",
        "merge dwd/trade, dwd/bar 2024-01-01 to 2024-01-02",
    ]
    assert plan.runs[1].windows == {"dwd/trade": Span(5, 20), "dwd/bar": Span(5, 20)}
    assert plan.held_back == [
        "dwd/busy has a merge in flight.",
        "dwd/dying waits until 2024-06-01T00:00:20Z, as its last run did not finish.",
    ]


def test_a_merge_goes_over_a_short_break_and_not_over_a_long_one():
    backlog = {"ods/a": ((days("01-01"), days("01-04"), days("01-20")), Span(10, 20))}
    plan = planner.plan_merges(
        [TableSnapshot("dwd/f", backlog, 31, bridged=2)], [], {}, configured().backfill, NOW
    )
    assert shown(plan.runs) == ["merge dwd/f 2024-01-20", "merge dwd/f 2024-01-01 to 2024-01-04"]


def test_one_run_records_the_assets_that_are_due_but_for_one_whose_last_did_not_finish():
    launches = {"ods/a": Launches(), "ods/dying": Launches(NOW, 1), "dwd/f": Launches()}
    plan = planner.plan_records(list(launches), launches, configured().backfill, NOW)
    assert (shown(plan.runs), len(plan.held_back)) == (["record ods/a, dwd/f"], 1)


@seeds(10)
def test_whatever_dies_runs_stay_bounded_and_apart_and_all_that_exists_is_loaded(seed):
    chance, settings = random.Random(seed), configured("[backfill]\nmax_attempts = 2", symbols=["A", "B"])
    holes = {symbol: Span(at := WHOLE.start + chance.randrange(200) * HOUR, at + HOUR) for symbol in "AB"}
    coverage, in_flight, launches, last_run = dict.fromkeys("AB", Coverage()), [], Launches(), None
    for now in range(NOW, NOW + 80 * HOUR, HOUR):
        launches = launches.after(last_run)
        seen = snapshot(settings, dict(coverage), now, 3, in_flight=list(in_flight), launches=launches)
        plan = planner.allocate([planner.plan_repairs(seen)], in_flight, {"ods/f": launches}, settings, now)
        launches = plan.launches.get("ods/f", Launches(last_run=last_run))
        in_flight += [run for run in plan.runs if run.asks]
        assert len(in_flight) <= 2
        assert len(in_flight) < 2 or not intersect((in_flight[0].days,), (in_flight[1].days,))
        if in_flight and chance.random() < 0.7:
            run = in_flight.pop(chance.randrange(len(in_flight)))
            if chance.random() < 0.7:  # or else it dies
                last_run = f"{now}"
                for symbol, spans in work.outstanding(seen.state, run.asks, run.days).items():
                    for asked in spans:
                        coverage[symbol] = loaded(coverage[symbol], asked, now, [holes[symbol]])
    assert [(gap.symbol, gap.span, gap.state) for gap in seen.state.gaps] == [
        (symbol, hole, "exhausted") for symbol, hole in holes.items()
    ]
