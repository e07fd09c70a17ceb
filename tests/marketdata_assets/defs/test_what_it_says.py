"""What checks, days, runs and ticks say, on a real instance in the test's own process."""

import shlex
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from tests import scripted
from tests.builders import candles_csv, feed, times
from tests.pipeline import days_of, pipeline, synced, values, verdict

HOURLY = {"provider": scripted.NAME, "timeframe": "1h", "start": "2024-01-01", "end": "2024-01-03"}
ONE_TRY = "[backfill]\nmax_attempts = 1\n"
HOLE = ["A", "2024-01-02T04:00Z", "2024-01-02T05:00Z", None]


def latest(dagster, asset, check, day=None):
    return dagster.history(asset, check, day)[-1]


def launch(dagster, job, config):
    return dagster.definitions.resolve_job_def(job).execute_in_process(
        config, dagster.instance, raise_on_error=False
    )


def linked(address):
    """The config with which a link opens the Launchpad."""
    assert "%" not in address
    return yaml.safe_load(parse_qs(urlsplit(address).query)["config"][0])


def failure(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description


def logged(dagster, result):
    return "\n".join(entry.user_message for entry in dagster.instance.all_logs(result.run_id))


def test_a_red_day_gives_the_command_and_the_config_that_settle_it_and_all_follows(project):
    project.configure(feed(**HOURLY) + ONE_TRY)
    scripted.script(project, lacks=[HOLE, ["A", "2024-01-02T09:00Z", "2024-01-02T10:00Z", None]])
    with pipeline(project) as dagster:
        dagster.settle()
        red, panel = (
            latest(dagster, "ods/f", "completeness", "2024-01-02"),
            latest(dagster, "ods/f", "completeness"),
        )
        assert red.description == "stale, gap: 22 of 24 bars. A: not_delivered"
        assert values(red)["problem"].startswith(
            "A lacks candles between 2024-01-02T04:00:00Z and 2024-01-02T05:00:00Z. "
            "The provider was asked 1 time, and did not give them."
        )
        assert (panel.partition, panel.passed) == ("2024-01-03", True)
        assert (panel.description, values(panel)["red_days"]) == (
            "fresh: 24 of 24 bars. Red on 1 other day",
            "2024-01-02",
        )
        assert (
            "Not complete in f"
            in latest(dagster, "dwd/fact_candle", "completeness", "2024-01-02").description
        )
        dagster.tick("keep_up_to_date")
        assert "ods/f is stale, with 2 exhausted gaps. No run can mend that" in dagster.explanation
        before = dagster.overview("ods/f")
        assert before["problem"].startswith("A has 2 gaps on 2024-01-02")

        project.run(*shlex.split(values(red)["If the hole is real"])[1:])
        dagster.settle()
        shown = values(latest(dagster, "ods/f", "completeness", "2024-01-02"))
        assert "between 2024-01-02T09:00:00Z" in shown["problem"]
        assert launch(
            dagster, "settle_gaps", linked(shown["If the hole is real: accept in the Launchpad"])
        ).success
        dagster.settle()
        assert verdict(project).startswith("status=fresh")
        for asset in ("ods/f", "dwd/fact_candle"):
            assert latest(dagster, asset, "completeness", "2024-01-02").passed
            assert "Red" not in latest(dagster, asset, "completeness").description
        assert (
            "problem" in dagster.overview("ods/f"),
            dagster.overview("ods/f")["coverage"] == before["coverage"],
        ) == (
            False,
            False,
        )
    assert len(scripted.asked(project)) == 3


def test_each_way_out_of_a_bad_price_has_its_own_link_which_does_what_its_command_does(project):
    project.configure(feed(timeframe="1d", start="2024-01-01", end="2024-01-09", dwd=[]))
    days = candles_csv(f"2024-01-0{day}" for day in range(1, 10))
    project.write("data/a.csv", days.replace("01-05,100,100,100,100", "01-05,9000,9000,9000,9000"))
    with pipeline(project) as dagster:
        dagster.backfill("ods/f", "2024-01-01", "2024-01-09")
        shown = values(latest(dagster, "ods/f", "completeness", "2024-01-05"))
        labels = [label for label in sorted(shown) if label.startswith("If")]  # as the UI orders them
        for action, (command, link) in {"accept": labels[:2], "exclude": labels[2:]}.items():
            config = linked(shown[link])
            assert link == f"{command}: {action} in the Launchpad"
            assert shown[command].split()[2] == config["ops"]["settle"]["config"]["action"] == action
        assert launch(dagster, "settle_gaps", config).success
    assert project.value("SELECT max(close) FROM ods.candles WHERE retracted_by IS NULL") == 100


def test_the_launchpad_excludes_reopens_and_delists_and_its_errors_name_its_own_keys(project):
    project.configure(feed(**HOURLY | {"symbols": ["A", "B"]}))
    scripted.script(project, lacks=[["B", "2024-01-03", "2024-01-04", None]])
    project.load("f")
    hours = {"symbols": ["A"], "start": "2024-01-02T04:00Z", "end": "2024-01-02T06:00Z"}
    standing = "SELECT count(*) FROM ods.candles WHERE symbol = 'A' AND retracted_by IS NULL"
    with pipeline(project) as dagster:

        def settle(action, **config):
            return launch(
                dagster,
                "settle_gaps",
                {"ops": {"settle": {"config": {"action": action, "feed": "f", **config}}}},
            )

        dagster.backfill("dwd/fact_candle", "2024-01-01", "2024-01-03")
        assert failure(settle("exclude", **hours)).startswith("note must say why")
        assert failure(settle("exclude", note="bad")) == "To exclude, give both start and end."
        assert (settle("exclude", **hours, note="bad", dry_run=True).success, project.value(standing)) == (
            True,
            72,
        )
        assert (settle("exclude", **hours, note="bad").success, project.value(standing)) == (True, 70)
        dagster.settle("merge_dwd")
        day = dagster.materialized("dwd/fact_candle")["2024-01-02"]
        assert (day["deleted"], day["dagster/partition_row_count"]) == (2, 46)
        assert (settle("reopen", **hours).success, project.value(standing)) == (True, 72)
        assert settle("accept", delisted=True, note="merged").success
        assert [(gap[0], gap[3]) for gap in project.gaps("f")] == [("B", "not_listed")]

        query = {"feeds": ["f"], "start": "2024-01-01", "end": "2024-01-02"}
        refused = launch(
            dagster, "replay_plan", {"ops": {"build_replay_plan": {"config": query | {"max_records": 1}}}}
        )
        assert ("max_records" in failure(refused), "--max" in failure(refused)) == (True, False)
        launch(dagster, "replay_plan", {"ops": {"build_replay_plan": {"config": query | {"name": "monday"}}}})
        assert (
            dagster.materialized("replay/plan")[None].items()
            >= {"start": "2024-01-01", "end": "2024-01-02", "name": "monday"}.items()
        )


@pytest.mark.parametrize(
    ("file", "named"),
    [("data/a.csv", "no record in data/a.csv"), ("elsewhere.csv", "path = 'data/*' matches no file")],
)
def test_an_empty_file_or_a_path_that_matches_nothing_fails_the_run_and_is_named(project, file, named):
    project.configure(feed(timeframe="1d", start="2024-01-01", end="2024-01-02", dwd=[]))
    project.write(file, "")
    with pipeline(project) as dagster:
        assert named in failure(dagster.backfill("ods/f", "2024-01-01", "2024-01-02"))
        assert dagster.materialized("ods/f") == {}
        for check in ("completeness", "freshness"):
            assert named in values(latest(dagster, "ods/f", check))["problem"]
        project.write("data/a.csv", candles_csv(["2024-01-01", "2024-01-02"]))
        dagster.settle()
        assert sorted(dagster.materialized("ods/f")) == ["2024-01-01", "2024-01-02"]


def test_a_day_shows_what_it_holds_however_it_was_loaded_and_a_sound_run_warns_of_nothing(project):
    project.configure(feed(**HOURLY))
    project.load("f")
    scripted.script(project, close=101, lacks=[["A", "2024-01-02", "2024-01-02T20:00Z", None]])
    with pipeline(project) as dagster:
        runs = [dagster.backfill(asset, "2024-01-02", "2024-01-02") for asset in ("ods/f", "dwd/fact_candle")]
        held = {
            "dagster/partition_row_count": 24,
            "first_time": "2024-01-02T00:00:00Z",
            "last_time": "2024-01-02T23:00:00Z",
        }
        assert dagster.materialized("ods/f")["2024-01-02"].items() >= (held | {"revised": 4}).items()
        assert dagster.materialized("dwd/fact_candle")["2024-01-02"]["dagster/partition_row_count"] == 24
        assert ["did not yield" in logged(dagster, run) for run in runs] == [False, False]


def test_one_crossed_quote_is_red_on_its_own_day(project):
    project.configure(feed(kind="quotes", start="2024-01-01", end="2024-01-02", dwd=[]))
    project.write("data/a.csv", "time,bid,ask\n2024-01-01T01:00:00Z,2,1\n2024-01-02T01:00:00Z,1,2\n")
    with pipeline(project) as dagster:
        dagster.backfill("ods/f", "2024-01-01", "2024-01-02")
        results = dagster.history("ods/f", "quality")
    assert [(result.partition, result.passed) for result in results] == [
        ("2024-01-01", False),
        ("2024-01-02", True),
    ]


def test_ticks_say_what_is_in_error_and_what_only_tables_holds_back(project):
    project.configure(feed(**HOURLY) + '[dwd]\nonly_tables = ["dim_instrument"]')
    scripted.script(project, fails=[["A", "2024-01-03", "2024-01-04", None]])
    with pipeline(project) as dagster:
        dagster.settle()
        assert latest(dagster, "ods/f", "completeness", "2024-01-03").description.startswith("error: 0 of 24")
        dagster.tick("merge_dwd")
        assert "dwd/fact_candle has loads to merge, but only_tables leaves it out." in dagster.explanation
        for sensor in ("keep_up_to_date", "repair_gaps"):
            assert dagster.tick(sensor) == []
            assert (
                "ods/f is in error: A: the vendor answered 500. It is asked for again at 20"
                in dagster.explanation
            )
        assert (
            values(latest(dagster, "ods/f", "freshness"))["Once the cause is mended"] == "marketdata sync f"
        )


def test_rows_that_commit_after_a_merge_was_requested_are_no_difference(project):
    days = {"provider": "simulated", "symbols": ["SIM-BTC"], "start": "2024-01-01", "end": "2024-01-01"}
    project.configure(feed("bars", **days) + feed("trades", kind="trades", **days))
    project.load("bars")
    with pipeline(project) as dagster:
        requests = dagster.tick("merge_dwd")
        project.load("trades")
        for request in requests:
            dagster.run(request)
        for check in ("matches_ods", "matches_venue_candles"):
            [result] = dagster.history("dwd/fact_bar", check)
            assert (result.passed, "A later load of trades is yet to be merged" in result.description) == (
                True,
                True,
            )
        dagster.settle("merge_dwd")
        assert (
            latest(dagster, "dwd/fact_bar", "matches_venue_candles").description
            == "0 differences in 1,440 compared"
        )


def test_a_window_in_the_datas_own_dates_gets_a_hint(project):
    project.configure(feed(**HOURLY))
    project.load("f")
    with pipeline(project) as dagster:
        run = dagster.backfill(
            "dwd/fact_candle", "2024-01-01", "2024-01-01", start="2024-01-01", end="2024-01-02"
        )
        assert "not the data's own dates" in logged(dagster, run)
        assert (
            "times at which rows were fetched"
            in dagster.materialized("dwd/fact_candle")["2024-01-01"]["hint"]
        )
        for _ in range(2):  # the second changes nothing, and its window is right all the same
            run = dagster.backfill("dwd/fact_candle", "2024-01-01", "2024-01-01", start="2025-01-01")
            assert "not the data's own dates" not in logged(dagster, run)


def test_a_fact_has_nothing_recorded_between_two_feeds_and_days_past_the_data_start_no_run(project):
    late = {"timeframe": "1d", "start": "2024-01-06", "end": "data"}
    project.configure(feed(**HOURLY) + feed("late", **late))
    project.write("data/a.csv", candles_csv(["2024-01-06"]))
    with pipeline(project) as dagster:
        assert max(days_of(request)[1] or "" for request in dagster.settle()) == "2024-01-06"
        rows = {
            day[-1]: shown["dagster/partition_row_count"]
            for day, shown in dagster.materialized("dwd/fact_candle").items()
        }
        assert rows == {"1": 24, "2": 24, "3": 24, "6": 1}
        assert dagster.history("dwd/fact_candle", "completeness", "2024-01-04") == []
        assert latest(dagster, "dwd/fact_candle", "completeness", "2024-01-06").passed


def test_descriptions_are_plain_and_name_a_feeds_files(project):
    project.configure(feed(start="2024-01-01") + feed("sim", provider="simulated", start="2024-01-01"))
    with pipeline(project) as dagster:
        said = {
            spec.key.to_user_string(): spec.description
            for spec in dagster.definitions.resolve_all_asset_specs()
        }
    assert r"From the files data/\*." in said["ods/f"]
    assert "ODS, the operational data store" in said["ods/sim"]
    assert "DWD, the warehouse's detail layer" in said["dwd/fact_candle"]
    assert "replay_plan" in said["replay/plan"]
    assert not any("**" in text for text in said.values())


def test_dwd_coverage_has_each_symbols_trading_days_and_never_runs_ahead_of_the_data(project):
    days = {
        "symbols": ["A", "B"],
        "calendar": "XNYS",
        "timeframe": "1d",
        "start": "2024-01-04",
        "end": "2024-01-08",
    }
    project.configure(feed(**days, path="{symbol}.csv"))
    project.write("A.csv", candles_csv(["2024-01-04", "2024-01-05", "2024-01-08"]))
    project.write("B.csv", candles_csv(["2024-01-04", "2024-01-08"]))
    query = "SELECT symbol || extract(day FROM trading_day), complete, reason FROM dwd.coverage ORDER BY 1"

    def exceptions():
        assert [row[0] for row in project.sql(query)] == ["A4", "A5", "A8", "B4", "B5", "B8"]
        return [row for row in project.sql(query) if row[1:] != (True, None)]

    assert synced(project) == []
    assert exceptions() == [("B5", False, "not_delivered")]
    project.run("gaps", "accept", "f", "--from", "2024-01-05", "--to", "2024-01-06", "--note", "halted")
    assert exceptions() == [("B5", True, "accepted")]
    project.write("A.csv", candles_csv(["2024-01-04", "2024-01-05"]) + "2024-01-08,101,101,101,101,1\n")
    project.load("f")
    assert exceptions()[0] == ("A8", False, "unchecked")
    with pipeline(project) as dagster:
        dagster.backfill("ods/f", "2024-01-08", "2024-01-08")
        assert exceptions()[0] == ("A8", False, "unmerged")
        dagster.settle("merge_dwd")
    assert exceptions() == [("B5", True, "accepted")]


def test_today_is_unfinished_in_dwd_coverage_and_prometheus_gets_each_feeds_figures(project):
    began = datetime.now(UTC)
    first = f"{began - timedelta(days=2):%F}"
    project.configure(
        feed(**HOURLY | {"start": first, "end": None})
        + feed("short", timeframe="1h", start="2024-01-01", end="2024-01-01")
    )
    hours = times("2024-01-01T00:00", "2024-01-01T20:00", 60, [("2024-01-01T04:00", "2024-01-01T05:00")])
    project.write("data/a.csv", candles_csv(hours))
    synced(project)
    days = project.sql("SELECT complete, reason FROM dwd.coverage WHERE feed = 'f' ORDER BY trading_day")
    assert (days[0], days[-1]) == ((True, None), (False, "unfinished"))
    lines = project.run("status", "--prometheus", expect=1).stdout.splitlines()
    samples = {
        name: int(value) for name, value in (line.split() for line in lines if not line.startswith("#"))
    }
    assert (
        samples.items()
        >= {
            'marketdata_feed_status{feed="f",status="fresh"}': 1,
            'marketdata_feed_status{feed="short",status="fresh"}': 0,
            'marketdata_feed_status{feed="short",status="stale"}': 1,
            'marketdata_feed_lag_seconds{feed="short"}': 3 * 3600,
            'marketdata_feed_open_gaps{feed="short",state="exhausted"}': 1,
            'marketdata_feed_open_gaps{feed="short",state="open"}': 1,
            "marketdata_daemon_up": 0,
        }.items()
    )
    assert (
        0
        <= samples['marketdata_feed_last_success_timestamp_seconds{feed="f"}'] - int(began.timestamp())
        < 600
    )


def test_a_symbol_in_a_checks_description_is_not_markdown(project):
    symbol = "![x](//example.invalid/a.png) *b* _c_ d_e"
    project.configure(feed(symbols=[symbol], timeframe="1d", start="2024-01-01", end="2024-01-02", dwd=[]))
    project.write("data/a.csv", f"symbol,date,open,high,low,close\n{symbol},2024-01-02,1,1,1,1\n")
    with pipeline(project) as dagster:
        dagster.backfill("ods/f", "2024-01-01", "2024-01-01")
        said = latest(dagster, "ods/f", "completeness").description
        assert r"!\[x\](//example.invalid/a.png) \*b\* \_c\_ d_e: not_delivered" in said
