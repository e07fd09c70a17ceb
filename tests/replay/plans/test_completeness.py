"""A plan says what it lacks."""

from datetime import UTC, datetime, timedelta

import pytest

from marketdata_assets.api import IncompletePlanError
from tests.replay.market import DAY, bar, eventually, trade

HOLE = ("2024-01-02T04:00:00Z", "2024-01-02T05:00:00Z")


def gaps(plan):
    return [(gap["symbol"], gap["from"], gap["to"], gap["reason"]) for gap in plan.gaps]


@pytest.fixture
def holed(market):
    hours = [bar(f"{hour:02}:00:00", symbol=s) for s in "AB" for hour in range(24) if (s, hour) != ("A", 4)]
    market.add("bars", "candles", hours, timeframe='"1h"', sparse="false")
    return market


def simulated(project, kind, settings=""):
    project.configure(
        f"""[feeds.sim]
        kind = "{kind}"
        provider = "simulated"
        symbols = ["A"]
        start = 2024-01-02
        {settings}
        [storage]
        min_free = "1MB"
        """
    )


def test_a_gap_refuses_the_plan_and_is_named(holed):
    with pytest.raises(IncompletePlanError, match=f"bars A from {HOLE[0]} to {HOLE[1]}: not_delivered"):
        holed.plan()
    assert holed.plan_files() == []
    allowed = holed.plan(allow_gaps=True)
    assert (allowed.complete, allowed.records, gaps(allowed)) == (False, 47, [("A", *HOLE, "not_delivered")])
    with pytest.raises(IncompletePlanError):
        holed.plan()


def test_a_gap_outside_the_range_or_the_symbols_does_not_count(holed):
    for narrowed in ({"symbols": "B"}, {"end": HOLE[0]}, {"start": HOLE[1]}):
        plan = holed.plan(**narrowed)
        assert (plan.complete, plan.gaps) == (True, [])


def test_a_missing_bar_counts_though_the_range_ends_before_its_close(holed):
    with pytest.raises(IncompletePlanError, match=f"from {HOLE[0]} to 2024-01-02T04:00:01Z"):
        holed.plan(end="2024-01-02T04:00:01Z")


def test_an_accepted_gap_is_listed_in_a_complete_plan(holed):
    before = holed.plan(allow_gaps=True)
    holed.accept("bars", *HOLE, note="maintenance")
    plan = holed.plan()
    assert plan.complete
    assert [(gap["from"], gap["state"], gap["note"]) for gap in plan.gaps] == [
        (HOLE[0], "accepted", "maintenance")
    ]
    assert holed.plan(allow_gaps=True, as_of=before.as_of).id == before.id != plan.id


def test_asking_again_in_vain_does_not_change_the_id(market):
    market.add("trades", "trades", [trade("10:00:00", 1), trade("2024-01-05T10:00:00Z", 2)])
    query = {"end": "2024-01-05", "allow_gaps": True}
    outside = market.plan(**query)
    market.set("trades", end="2024-01-05")
    not_fetched = market.plan(**query)
    market.project.load("trades", "2024-01-03")
    assert len(market.project.gaps("trades")) == 2
    assert outside.id == not_fetched.id == market.plan(**query).id


def test_trading_time_outside_the_feeds_span_is_a_gap(market):
    friday = {"calendar": '"XNYS"', "start": "2024-01-05", "end": "2024-01-05"}
    market.add("trades", "trades", [trade("2024-01-05T15:00:00Z", 1)], **friday)
    assert market.plan(start="2024-01-05", end="2024-01-08").complete
    assert gaps(market.plan(start="2018-12-24", end="2024-01-09", allow_gaps=True)) == [
        ("A", "2018-12-24T14:30:00Z", "2024-01-04T21:00:00Z", "outside_span"),
        ("A", "2024-01-08T14:30:00Z", "2024-01-08T21:00:00Z", "outside_span"),
    ]


def test_time_past_the_calendars_holidays_is_a_gap(market):
    simulated(market.project, "candles", 'timeframe = "1d"\ncalendar = "XSHG"')
    plan = market.plan("sim", start="2040-01-03", end="2040-01-04", allow_gaps=True)
    assert gaps(plan) == [("A", "2040-01-02T16:00:00Z", "2040-01-03T16:00:00Z", "not_fetched")]


def test_time_still_to_come_is_a_gap_whatever_the_date_today(market):
    simulated(market.project, "trades")
    plan = market.plan("sim", start="2090-01-01", end="2090-01-02", allow_gaps=True)
    assert gaps(plan) == [("A", "2090-01-01T00:00:00Z", "2090-01-02T00:00:00Z", "not_fetched")]
    assert (plan.records, list(plan.events()), list(plan.frames())) == (0, [], [])
    plan.verify()


def test_before_its_first_load_a_feed_is_one_gap(mixed):
    with pytest.raises(IncompletePlanError, match=r"trades \* from 2024-01-02T00:00:00Z"):
        mixed.plan("trades", as_of="2020-01-01")


def test_pruned_time_is_never_complete_even_between_dense_ids(market):
    simulated(market.project, "trades", "end = 2024-01-04")
    market.project.load("sim")
    market.prune("sim", "2024-01-02", "2024-01-04")
    with pytest.raises(IncompletePlanError, match="2024-01-03T00:00:00Z to 2024-01-04T00:00:00Z: pruned"):
        market.plan("sim", start="2024-01-03", end="2024-01-04")


def test_a_plan_that_waited_for_a_drop_sees_that_the_rows_are_gone(mixed, background):
    with mixed.dropping("trades"):
        planning = background(mixed.plan)
        mixed.blocked()
    with pytest.raises(IncompletePlanError, match="trades"):
        planning.result()


def test_a_drop_waits_for_a_plan_that_has_begun(mixed, background):
    def drop():
        with mixed.dropping("trades"):
            pass

    with mixed.holding("LOCK marketdata.findings"):
        planning = background(mixed.plan)
        mixed.blocked()
        dropping = background(drop)
        assert eventually(lambda: mixed.sessions("wait_event = 'advisory'"))
    dropping.result()
    assert planning.result().records == 5


def test_a_symbol_that_left_the_settings_counts_only_where_it_has_rows(market):
    rows = [trade("10:00:00", 1), trade("10:00:00", 1, symbol="B")]
    market.add("trades", "trades", rows, symbols='["A", "B"]')
    both = market.plan()
    market.set("trades", symbols='["A"]', end="2024-01-03")
    market.load("trades", [*rows, trade("2024-01-03T10:00:00Z", 2)])
    assert market.plan().id == both.id
    assert market.plan(start="2024-01-03", end="2024-01-04").manifest["feeds"]["trades"]["symbols"] == ["A"]


def test_a_tick_that_its_source_changed_is_replaced_and_noted(mixed):
    before = mixed.plan("trades")
    mixed.load("trades", [trade("10:00:30", 1, price=99), trade("10:01:30", 2, price="101.5")])
    plan = mixed.plan("trades")
    assert [str(event.price) for event in plan.events()] == ["99", "101.5"]
    [noted] = plan.manifest["retractions"]
    assert (noted["finding"], noted["count"], noted["from"]) == ("corrected", 1, "2024-01-02T10:00:30Z")
    assert mixed.plan("trades", as_of=before.as_of).id == before.id


def test_the_manifest_counts_days_that_rest_on_presence_alone(mixed):
    feeds = mixed.store.plan(["trades", "bars"], **DAY).manifest["feeds"]
    assert (feeds["trades"]["proof"]["presence"], feeds["trades"]["records"]) == (1, 2)


def test_a_missing_daily_bar_counts_though_the_range_ends_before_its_session_opens(market):
    tokyo = {"timeframe": '"1d"', "sparse": "false", "calendar": '"XTKS"'}
    market.add(
        "bars",
        "candles",
        [bar("2024-01-10"), bar("2024-01-12")],
        start="2024-01-10",
        end="2024-01-12",
        **tokyo,
    )
    assert market.plan(start="2024-01-12", end="2024-01-12T00:00:00Z").records == 1
    with pytest.raises(IncompletePlanError, match="bars A from 2024-01-11 to 2024-01-12: "):
        market.plan(start="2024-01-10", end="2024-01-11T00:00:00Z")


def refusal(market, *feeds, **options):
    with pytest.raises(IncompletePlanError) as refused:
        market.plan(*feeds, **options)
    return str(refused.value)


def test_an_as_of_before_the_load_is_named_as_the_cause(holed):
    before = holed.plan(allow_gaps=True).as_of
    assert "counts only with a later as_of" in refusal(holed, as_of="2020-01-01")
    holed.load("bars", [bar(f"{hour:02}:00:00", symbol=s) for s in "AB" for hour in range(24)])
    for as_of in ("2020-01-01", before):
        said = refusal(holed, as_of=as_of)
        assert ("only after as_of" in said, "marketdata" in said) == (True, False)


@pytest.mark.parametrize("ends", [False, True])
def test_an_end_in_the_future_is_named_as_the_cause(market, ends):
    today = datetime.now(UTC).date()
    market.add(
        "sim",
        "candles",
        [],
        provider='"simulated"',
        path="",
        symbols='["A"]',
        start=today - timedelta(days=1),
        end=ends and today,
    )
    said = refusal(market, start=today, end=today + timedelta(days=3))
    assert ("The range ends in the future" in said, "marketdata" in said) == (True, False)
