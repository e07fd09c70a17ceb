"""What is expected comes from the calendar, to the bar."""

import os
from datetime import UTC, date, datetime, timedelta

import pytest

from marketdata_assets.freshness.reading import read_quiet
from resources.dagster.partitions import partitions_over
from tests import scripted
from tests.builders import candles_csv, feed, lines, moment, times
from tests.pipeline import feed_state, observed, verdict
from tests.project import ns

FRESH = "status=fresh reason=none backfill_from=- backfill_to=- retry=false"


def loaded(project, bars, start, end=None, **settings):
    project.configure(feed(start=start, end=end or start, **settings))
    project.write("data/a.csv", candles_csv(bars))
    project.load("f")


def quiet(project):
    seen = feed_state(project)
    with project.database.connect() as connection:
        return [tuple(gap.span) for gap in read_quiet(connection, seen, seen.window)]


def test_minutes_without_trades_are_settled_on_a_sparse_feed_and_gaps_on_a_dense_one(project):
    trading = [
        "2024-01-03T14:30",
        "2024-01-03T14:31",
        "2024-01-03T18:00",
        "2024-01-03T18:01",
        "2024-01-03T20:00",
        "2024-01-03T20:01",
    ]
    edges = ["2024-01-03", *trading, "2024-01-04"]
    scripted.script(project, lacks=[["A", a, b, None] for a, b in zip(edges[0::2], edges[1::2], strict=True)])
    day = {"provider": scripted.NAME, "calendar": "XNYS", "start": "2024-01-03", "end": "2024-01-03"}
    project.configure(feed("f", sparse=True, **day) + feed("dense", sparse=False, **day))
    project.load("f")
    project.load("dense")
    assert verdict(project) == FRESH
    assert quiet(project) == [
        (ns(a), ns(b)) for a, b in zip(trading[1::2], [*trading[2::2], "2024-01-03T21:00"], strict=True)
    ]
    assert (
        verdict(project, "dense")
        == "status=stale reason=gap backfill_from=20240103 backfill_to=20240103 retry=true"
    )
    assert (
        project.value(
            "SELECT count(*) FROM ods.candles WHERE feed = 'f' AND open_time BETWEEN '2024-01-03 14:30Z' AND '2024-01-03 21:00Z'"
        )
        == 3
    )


def test_symbols_that_are_read_together_each_have_their_own_quiet_minutes(project):
    day = "2024-01-03"
    project.configure(feed(symbols=["A", "B"], path="data/{symbol}.csv", sparse=True, start=day, end=day))
    silent = {"A": (f"{day}T03:00", f"{day}T03:02"), "B": (f"{day}T01:00", f"{day}T01:01")}
    for symbol, span in silent.items():
        project.write(f"data/{symbol}.csv", candles_csv(times(day, f"{day}T23:59", without=[span])))
    project.load("f")
    assert quiet(project) == [(ns(start), ns(end)) for start, end in silent.values()]


def test_a_sparse_file_cannot_vouch_for_a_day_that_it_lacks(project):
    loaded(project, ["2024-01-01T10:00:00Z", "2024-01-03T10:00:00Z"], "2024-01-01", "2024-01-03", sparse=True)
    assert (
        verdict(project)
        == "status=stale reason=missing backfill_from=20240102 backfill_to=20240102 retry=false"
    )


def test_a_bar_off_the_grid_keeps_its_time_and_covers_the_minute_it_opens_in(project):
    odd = ["2024-01-02T10:01:14.789Z", "2024-01-02T10:02:14.789Z"]
    whole = times("2024-01-02T00:00", "2024-01-02T23:59", without=[("2024-01-02T10:01", "2024-01-02T10:04")])
    loaded(project, sorted([*whole, *odd]), "2024-01-02")
    assert project.gaps("f") == [
        ("A", "2024-01-02T10:03:00Z", "2024-01-02T10:04:00Z", "not_delivered", "exhausted")
    ]
    assert feed_state(project).findings == {"off_grid": 2}
    assert project.value("SELECT close_ns FROM ods.candles WHERE time_ns = %s", ns(odd[0])) == ns(odd[1])


@pytest.mark.parametrize(
    ("last", "lacking"), [("17:59", []), ("17:58", [("2024-11-29T17:59:00Z", "2024-11-29T18:00:00Z")])]
)
def test_a_bar_after_an_early_close_is_kept_and_makes_up_for_nothing(project, last, lacking):
    loaded(
        project,
        [*times("2024-11-29T14:30", f"2024-11-29T{last}"), "2024-11-29T18:47:00Z"],
        "2024-11-29",
        calendar="XNYS",
    )
    assert [gap[1:3] for gap in project.gaps("f")] == lacking
    assert observed(project)["reason"] == ("gap" if lacking else "none")
    assert project.value("SELECT count(*) FROM ods.candles WHERE trading_day = '2024-11-29'") == 211 - len(
        lacking
    )


def test_an_after_hours_bar_does_not_fill_the_days_last_hour(project):
    bars = [*times("2024-01-03T14:30", "2024-01-03T19:30", 60), "2024-01-03T21:00:00Z"]
    loaded(project, bars, "2024-01-03", calendar="XNYS", timeframe="1h")
    assert [gap[1:4] for gap in project.gaps("f")] == [
        ("2024-01-03T20:30:00Z", "2024-01-03T21:00:00Z", "not_delivered")
    ]


def test_a_file_saved_just_after_the_close_has_its_last_hour(project):
    project.configure(feed(calendar="XNYS", timeframe="1h", start="2024-01-03", end="2024-01-03"))
    file = project.write("data/a.csv", candles_csv(times("2024-01-03T14:30", "2024-01-03T20:30", 60)))
    os.utime(file, ns=(ns("2024-01-03T21:10Z"),) * 2)
    project.load("f")
    assert verdict(project) == FRESH


def test_a_first_record_before_the_open_ends_the_time_that_is_not_listed(project):
    bars = ["2024-01-04T13:30:00Z", *times("2024-01-04T15:30", "2024-01-04T20:30", 60)]
    loaded(project, bars, "2024-01-02", "2024-01-04", calendar="XNYS", timeframe="1h", listed="data")
    assert [(gap[2], gap[3]) for gap in project.gaps("f")] == [
        ("2024-01-03T21:00:00Z", "not_listed"),
        ("2024-01-04T15:30:00Z", "not_delivered"),
    ]


def test_lunch_is_no_gap(project):
    bars = [*times("2024-01-03T01:30", "2024-01-03T03:59"), *times("2024-01-03T05:00", "2024-01-03T07:59")]
    loaded(project, bars, "2024-01-03", calendar="XHKG")
    assert (len(bars), verdict(project)) == (330, FRESH)


def test_a_hole_across_a_weekend_is_one_gap(project):
    bars = [*times("2024-01-05T14:30", "2024-01-05T19:59"), *times("2024-01-08T15:00", "2024-01-08T20:59")]
    loaded(project, bars, "2024-01-05", "2024-01-08", calendar="XNYS")
    assert [gap[1:3] for gap in project.gaps("f")] == [("2024-01-05T20:00:00Z", "2024-01-08T15:00:00Z")]
    assert observed(project)["reason"] == "gap"


@pytest.mark.parametrize(
    ("first", "cut", "lacking"), [("14:30", "16:30", "17:30"), ("14:00", "16:00", "17:00")]
)
def test_hour_bars_count_from_the_open_or_from_the_clock(project, first, cut, lacking):
    bars = [bar for bar in list(times(f"2024-01-03T{first}", "2024-01-03T20:59", 60)) if cut not in bar]
    loaded(project, bars, "2024-01-03", calendar="XNYS", timeframe="1h")
    assert [gap[1:3] for gap in project.gaps("f")] == [(f"2024-01-03T{cut}:00Z", f"2024-01-03T{lacking}:00Z")]
    assert feed_state(project).findings == {}


def test_a_session_that_opens_the_evening_before_belongs_to_its_own_day(project):
    loaded(project, ["2024-01-14T23:00:00Z"], "2024-01-14", "2024-01-15", calendar="XASX")
    project.configure(
        feed("t", kind="trades", calendar="CMES", path="t.csv", start="2024-01-07", end="2024-01-08")
    )
    project.write("t.csv", lines("time,price,size", "2024-01-07T23:30:00Z,1,1"))
    assert project.load("t", "2024-01-07").totals == (0, 0, 0)
    assert project.load("t", "2024-01-08").totals == (1, 0, 0)
    days = project.sql("SELECT trading_day FROM ods.candles UNION ALL SELECT trading_day FROM ods.trades")
    assert days == [(date(2024, 1, 15),), (date(2024, 1, 8),)]


def test_todays_partition_exists_in_sydney_too(project):
    project.configure(feed(calendar="XASX", start="2024-01-01"))
    days = partitions_over(project.settings, [project.settings.feed("f")])
    assert days.get_partition_keys(moment("2024-01-14T23:30"))[-1] == "2024-01-15"


@pytest.mark.parametrize(("ahead", "last"), [(-1, -1), (0, 0), (5, 0)])
def test_partitions_reach_today_and_never_pass_the_feeds_end(project, ahead, last):
    today = datetime.now(UTC).date()
    project.configure(feed(start="2024-01-01", end=f"{today + timedelta(ahead)}"))
    days = partitions_over(project.settings, [project.settings.feed("f")])
    assert days.get_last_partition_key() == f"{today + timedelta(last)}"
    assert days.get_partition_keys(datetime.now(UTC) + timedelta(30))[-1] == f"{today + timedelta(ahead)}"


def test_a_one_off_closure_is_no_gap(project):
    loaded(project, ["2025-01-08", "2025-01-10"], "2025-01-08", "2025-01-10", calendar="XNYS", timeframe="1d")
    assert verdict(project) == FRESH


def test_history_older_than_the_calendars_default_reach_is_checked(project):
    loaded(project, ["2000-01-03", "2000-01-05"], "2000-01-03", "2000-01-05", calendar="XNYS", timeframe="1d")
    assert observed(project)["missing_dates"] == ["2000-01-04"]


def test_past_its_calendars_holidays_a_vendors_feed_goes_on_and_says_so(project):
    span = {"provider": scripted.NAME, "timeframe": "30m", "start": "2099-01-05", "end": "2099-01-06"}
    project.configure(feed(calendar="XSHG", **span))
    project.load("f", now=ns("2099-02-01"))
    assert "XSHG calendar knows no holiday after 20" in feed_state(project).calendar_notice
    assert verdict(project, now=ns("2099-02-01")) == FRESH


def test_one_symbols_hole_is_not_hidden_by_anothers_data(project):
    project.configure(
        feed(
            symbols=["A", "B", "C"],
            path="data/{symbol}.csv",
            timeframe="1d",
            start="2024-01-01",
            end="2024-01-03",
        )
    )
    project.write("data/A.csv", candles_csv(["2024-01-01", "2024-01-02", "2024-01-03"]))
    project.write("data/B.csv", candles_csv(["2024-01-01", "2024-01-03"]))
    project.load("f")
    assert [(gap[0], gap[1][:10], gap[2][:10]) for gap in project.gaps("f")] == [
        ("B", "2024-01-02", "2024-01-03"),
        ("C", "2024-01-01", "2024-01-04"),
    ]


def test_listed_by_data_settles_only_the_time_before_a_symbols_first_record(project):
    project.configure(
        feed(
            symbols=None,
            path="data/{symbol}.csv",
            listed="data",
            timeframe="1d",
            start="2024-01-02",
            end="2024-01-07",
        )
    )
    days = {"OLD": [1, 3, 4, 5, 6], "NEW": [5, 6], "GONE": [2, 4], "BEFORE": [1]}
    for symbol, its in days.items():
        project.write(f"data/{symbol}.csv", candles_csv(f"2024-01-0{day}" for day in its))
    project.load("f")
    assert [(g[0], int(g[1][8:10]), int(g[2][8:10]), g[3]) for g in project.gaps("f")] == [
        ("BEFORE", 2, 8, "provider_delay"),
        *[("GONE", 3, 4, "not_delivered"), ("GONE", 5, 8, "provider_delay")],
        *[("NEW", 2, 5, "not_listed"), ("NEW", 7, 8, "provider_delay")],
        *[("OLD", 2, 3, "not_delivered"), ("OLD", 7, 8, "provider_delay")],
    ]


def spot_trades(*rows):
    return lines(
        *(f"{number},1.0,1.0,1.0,{ns(f'2024-01-{time}:00Z') // 10**6},True,True" for number, time in rows)
    )


def test_dense_ids_prove_a_day_and_a_jump_is_a_gap_even_across_midnight(project):
    project.configure(feed(kind="trades", start="2024-01-01", end="2024-01-05"))
    project.write(
        "data/a.csv", spot_trades((1, "01T12:00"), (2, "03T01:00"), (3, "04T01:00"), (4, "04T20:00"))
    )
    project.write("data/b.csv", spot_trades((9, "05T00:01")))
    project.load("f")
    assert [gap[1:4] for gap in project.gaps("f")] == [
        ("2024-01-04T20:00:00Z", "2024-01-05T00:01:00Z", "not_delivered")
    ]
    assert observed(project)["proof_days"] == {"ids": 2, "provider": 0, "presence": 1}
    assert (
        verdict(project) == "status=stale reason=gap backfill_from=20240104 backfill_to=20240105 retry=false"
    )


def test_the_days_around_a_missing_one_have_only_their_presence_as_proof(project):
    project.configure(feed(kind="trades", start="2024-01-01", end="2024-01-03"))
    project.write("data/a.csv", spot_trades((1, "01T01:00"), (2, "01T12:00"), (50, "03T01:00")))
    project.load("f")
    assert (
        verdict(project)
        == "status=stale reason=missing backfill_from=20240102 backfill_to=20240102 retry=false"
    )
    assert observed(project)["proof_days"] == {"ids": 0, "provider": 0, "presence": 2}


def test_ids_in_a_plain_layout_prove_nothing_and_a_day_with_no_ticks_is_missing(project):
    project.configure(feed(kind="trades", start="2024-01-01", end="2024-01-03"))
    rows = ["2024-01-01T01:00:00Z,1,1,1", "2024-01-01T02:00:00Z,1,1,50", "2024-01-03T01:00:00Z,1,1,51"]
    project.write("data/a.csv", lines("time,price,size,trade_id", *rows))
    project.load("f")
    assert (
        verdict(project)
        == "status=stale reason=missing backfill_from=20240102 backfill_to=20240102 retry=false"
    )
    assert observed(project)["proof_days"] == {"ids": 0, "provider": 0, "presence": 2}


def test_a_healthy_feed_stays_fresh_between_refreshes_and_not_longer(project):
    project.configure(feed(provider=scripted.NAME, start="2024-01-02", refresh="10m", delay="5m"))
    project.load("f", now=ns("2024-01-02T10:00Z"))
    assert verdict(project, now=ns("2024-01-02T10:15:59Z")) == FRESH
    assert project.gaps("f", now=ns("2024-01-02T10:16Z")) == [
        ("A", "2024-01-02T10:00:00Z", "2024-01-02T10:01:00Z", "not_fetched", "open")
    ]
