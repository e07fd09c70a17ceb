"""Checks and sensors on a real Dagster instance."""

import threading
import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from marketdata_assets.defs import sensors
from resources.core.times import MINUTE
from resources.store.ledger import now_ns
from tests import scripted
from tests.builders import candles_csv, feed, times
from tests.pipeline import days_of, pipeline, synced, values, verdict
from tests.running import eventually
from tests.small_files import daily

HOURLY = {"provider": scripted.NAME, "timeframe": "1h", "start": "2024-01-01", "end": "2024-01-05", "dwd": []}
ODS = ("keep_up_to_date", "repair_gaps")


def loads(requests):
    return sorted(days_of(request) for request in requests if request.asset_selection)


def test_cuts_in_a_real_file_are_named_and_the_sensors_alone_heal_just_those_days(project, samples):
    whole = (samples / "binance-klines/BTCUSDT-1h-2021-01.csv").read_text().splitlines(keepends=True)
    cuts = {
        "gap": range(4 * 24 + 3, 4 * 24 + 6),
        "missing": range(9 * 24, 10 * 24),
        "provider_delay": range(29 * 24 + 12, 744),
    }
    days = {"gap": ("05", "05"), "missing": ("10", "10"), "provider_delay": ("30", "31")}
    project.configure(
        "".join(
            feed(name, timeframe="1h", path=f"{name}.csv", start="2021-01-01", end="2021-01-31", dwd=[])
            for name in cuts
        )
    )
    for name, cut in cuts.items():
        project.write(f"{name}.csv", "".join(line for at, line in enumerate(whole) if at not in cut))
    with pipeline(project) as dagster:
        dagster.settle(*ODS)
        for name, (first, last) in days.items():
            assert verdict(project, name).startswith(
                f"status=stale reason={name} backfill_from=202101{first} backfill_to=202101{last}"
            )
            project.write(f"{name}.csv", "".join(whole))
        assert loads(dagster.settle(*ODS)) == [
            (f"2021-01-{first}", f"2021-01-{last}") for first, last in days.values()
        ]
        assert {verdict(project, name).split()[0] for name in cuts} == {"status=fresh"}
        red, green = dagster.history("ods/gap", "completeness", "2021-01-05")
        assert (red.passed, green.passed) == (False, True)
        assert [values(result)["present"] for result in (red, green)] == [21, 24]
        assert values(red)["expected"] == 24
        assert [(gap["from"], gap["to"]) for gap in values(red)["gaps"]] == [
            ("2021-01-05T03:00:00Z", "2021-01-05T06:00:00Z")
        ]
        assert (
            dagster.materialized("ods/gap")["2021-01-05"].items()
            >= {
                "inserted": 3,
                "duplicated": 21,
                "revised": 0,
                "first_time": "2021-01-05T00:00:00Z",
                "last_time": "2021-01-05T23:00:00Z",
            }.items()
        )


def test_a_hole_that_never_fills_takes_a_bounded_number_of_runs_and_is_green_once_accepted(project):
    project.configure(feed(**HOURLY) + '[backfill]\nmax_attempts = 2\nfirst_wait = "1s"')
    scripted.script(project, lacks=[["A", "2024-01-03T04:00Z", "2024-01-03T05:00Z", None]])
    with pipeline(project) as dagster:
        made = dagster.settle(*ODS)
        time.sleep(1)
        made += dagster.settle(*ODS)
        assert [(*days_of(r), r.tags["marketdata/check"], r.tags["marketdata/reason"]) for r in made] == [
            ("2024-01-01", "2024-01-05", "freshness", "missing"),
            ("2024-01-03", "2024-01-03", "completeness", "gap"),
        ]
        assert project.run("status", expect=1).stdout.endswith(
            "reason=gap backfill_from=20240103 backfill_to=20240103 retry=false\n"
        )
        assert project.run("gaps", expect=1).stdout == (
            "feed=f symbol=A from=2024-01-03T04:00:00Z to=2024-01-03T05:00:00Z reason=not_delivered state=exhausted attempts=2\n"
        )
        note = "=maintenance, see [this](../x) 'quoted'"
        project.run("gaps", "accept", "f", "--from", "2024-01-01", "--to", "2024-01-06", "--note", note)
        assert project.jsonl("gaps") == []
        assert [(gap["state"], gap["note"]) for gap in project.jsonl("gaps", "--all")] == [("accepted", note)]
        assert [request.job_name for request in dagster.settle(*ODS, "reconcile")] == ["record_days"]
        assert [result.passed for result in dagster.history("ods/f", "completeness", "2024-01-03")] == [
            False,
            False,
            True,
        ]
        assert dagster.history("ods/f", "freshness")[-1].passed
    assert scripted.asked(project).count(("A", "2024-01-03")) == 2
    assert project.value("SELECT count(*) FROM ods.candles") == 119


def test_a_failed_load_still_gives_each_day_its_result_and_materializes_only_the_sound_days(project):
    project.configure(feed(**HOURLY))
    scripted.script(project, fails=[["A", "2024-01-04", "2024-01-05", None]])
    with pipeline(project) as dagster:
        assert not dagster.backfill("ods/f", "2024-01-01", "2024-01-05").success
        results = dagster.history("ods/f", "completeness")
        assert [values(result)["status"] for result in results] == ["fresh"] * 3 + ["error"] * 2
        assert values(results[3])["error"] == "A: the vendor answered 500"
        assert [bool(result.target_materialization_data) for result in results] == [True] * 3 + [False] * 2
        assert sorted(dagster.materialized("ods/f")) == ["2024-01-01", "2024-01-02", "2024-01-03"]


def test_a_long_history_from_a_failing_provider_keeps_runs_bounded_and_follows_a_new_start(project):
    decade = HOURLY | {"timeframe": "1m", "start": "2010-01-01", "end": "2019-12-29"}
    project.configure(feed(**decade) + feed("healthy", **HOURLY))
    scripted.script(project, fails=[["A", "2000-01-01", "2020-01-01", None]])
    with pipeline(project) as dagster:
        first = dagster.tick("repair_gaps")
        assert [request.tags["marketdata/feed"] for request in first] == ["f", "healthy"]
        queued = [dagster.enqueue(request) for request in first]
        assert not any(dagster.tick(sensor) for sensor in ODS * 5)
        dagster.instance.delete_run(queued[1].run_id)
        dagster.run(first[1])
        [second] = dagster.tick("repair_gaps")
        assert days_of(second)[1] < days_of(first[0])[0]
        dagster.instance.delete_run(queued[0].run_id)
        dagster.run(first[0])
        project.configure(feed(**decade | {"start": "2018-06-01"}))
        [third] = dagster.tick("repair_gaps")  # the days that just failed must wait
        assert days_of(third)[0] == "2018-06-01"
        assert days_of(third)[1] < days_of(first[0])[0]


def test_freshness_is_recorded_when_the_problems_change_with_no_run_at_all(project):
    project.configure(
        feed(path="data/{symbol}.csv", timeframe="1h", start="2024-01-01", end="2024-01-02", dwd=[])
    )
    hole = [("2024-01-01T04:00", "2024-01-01T05:00")]
    project.write("data/A.csv", candles_csv(times("2024-01-01T00:00", "2024-01-02T23:00", 60, hole)))
    project.load("f")
    with pipeline(project) as dagster:
        for _ in range(3):
            dagster.tick("reconcile")
        project.configure(project.file.read_text().replace('end = "2024-01-02"', 'end = "2024-01-03"'))
        dagster.tick("reconcile")
        old_hole, new_outage = dagster.history("ods/f", "freshness")
        assert old_hole.description == (
            "schedule=f status=stale reason=gap backfill_from=20240101 backfill_to=20240101 retry=false"
        )
        assert values(old_hole)["problem"] == (
            "A lacks candles between 2024-01-01T04:00:00Z and 2024-01-01T05:00:00Z. Its files do not hold them."
        )
        assert (new_outage.passed, values(new_outage)["behind"], len(values(new_outage)["gaps"])) == (
            False,
            "1d",
            2,
        )
        assert values(new_outage)["coverage"].startswith(
            "![Coverage by symbol and day](data:image/svg+xml;base64,"
        )
        assert not dagster.instance.get_runs()


def test_a_file_that_gains_one_row_reports_one_day_and_an_idle_pipeline_starts_no_run(project):
    project.configure(feed(timeframe="1d", start="2024-01-01"))
    project.write("data/a.csv", candles_csv(f"2024-01-{day:02d}" for day in range(1, 20)))
    with pipeline(project) as dagster:
        dagster.settle()
        assert dagster.settle() == []
        project.write("data/a.csv", candles_csv(f"2024-01-{day:02d}" for day in range(1, 21)))
        assert loads(dagster.settle()) == [("2024-01-20", "2024-01-20")] * 2  # ODS, then DWD


def test_a_file_that_reaches_past_both_ends_of_its_feed_is_loaded_once(project):
    project.configure(feed(timeframe="1d", start="2024-01-05", end="2024-01-15", dwd=[]))
    closes = [10] * 19
    daily(project, closes)
    with pipeline(project) as dagster:
        assert days_of(dagster.settle(*ODS)[-1]) == ("2024-01-05", "2024-01-15")
        # Of the corrections on the 2nd, 7th, 9th and 18th, two are the feed's. They are one load.
        daily(project, [11 if day in (2, 7, 9, 18) else close for day, close in enumerate(closes, 1)])
        assert loads(dagster.settle(*ODS)) == [("2024-01-07", "2024-01-09")]
    assert project.value("SELECT count(*) FROM marketdata.ledger WHERE event = 'load'") == 2
    assert project.value("SELECT count(*) FROM ods.candles WHERE close = 11") == 2


@pytest.mark.parametrize("files", [1, 25])
def test_changed_files_are_read_by_a_run_and_not_by_the_tick(project, files):
    project.configure(
        feed(
            symbols=None,
            path="data/{symbol}.csv",
            timeframe="1d",
            start="2024-01-01",
            end="2024-01-01",
            dwd=[],
        )
    )
    for number in range(files):
        project.write(f"data/S{number}.csv", candles_csv(["2024-01-01"]))
    with pipeline(project) as dagster:
        assert [request.tags["marketdata/work"] for request in dagster.settle("keep_up_to_date")] == [
            "survey",
            "refresh",
        ]
    assert project.value("SELECT count(*) FROM ods.candles") == files


def test_a_sync_of_several_runs_reports_no_failure_for_the_days_still_to_come(project, capsys):
    project.configure(feed(provider="simulated", kind="quotes", start="2024-01-01", end="2024-02-01"))
    synced(project)
    said = capsys.readouterr().err
    assert said.count("ods/f 2024-") == 2 and "failing" not in said


def test_sync_mends_what_it_can_and_asks_for_a_day_at_most_max_attempts_times(project):
    project.configure(feed(**HOURLY) + "[backfill]\nmax_attempts = 3")
    lacks = [["A", "2024-01-01T04:00Z", "2024-01-01T06:00Z", 2], ["A", "2024-01-03", "2024-01-04", None]]
    scripted.script(project, lacks=lacks, fails=[["A", "2024-01-05", "2024-01-06", 1]])
    assert synced(project) == []
    assert (
        verdict(project)
        == "status=stale reason=missing backfill_from=20240103 backfill_to=20240103 retry=false"
    )
    assert [scripted.asked(project).count(("A", f"2024-01-0{day}")) for day in range(1, 6)] == [3, 1, 3, 1, 2]
    scripted.script(project)
    synced(project)
    assert verdict(project).startswith("status=fresh")


def test_a_refetch_that_fails_is_not_reported_as_success(project):
    project.configure(feed(**HOURLY))
    project.load("f")
    scripted.script(project, fails=[["A", "2024-01-01", "2024-01-06", None]])
    done = project.run("sync", "--refetch", "--from", "2024-01-02", "--to", "2024-01-03", expect=3)
    assert "A, 2024-01-02 to 2024-01-02: the vendor answered 500" in done.stderr


def test_3650_days_of_a_daily_feed_take_one_run_and_each_gets_its_result(project):
    project.configure(feed(timeframe="1d", start="2010-01-01", end="2019-12-29", dwd=[]))
    project.write("data/a.csv", candles_csv(time[:10] for time in times("2010-01-01", "2019-12-29", 1440)))
    with pipeline(project) as dagster:
        assert loads(dagster.settle(*ODS)) == [("2010-01-01", "2019-12-29")]
        key = dg.AssetKey(["ods", "f"])
        assert (
            dagster.definitions.resolve_asset_graph().get(key).backfill_policy.max_partitions_per_run >= 3650
        )
        assert len(dagster.instance.get_materialized_partitions(key)) == 3650
    passed = "SELECT count(DISTINCT partition) FROM marketdata_dagster.asset_check_executions WHERE execution_status = 'SUCCEEDED'"
    assert project.value(passed) == 3650


def test_a_long_run_records_quality_only_for_days_that_are_or_were_odd(project):
    project.configure(feed(timeframe="1d", start="2010-01-01", end="2011-01-10", dwd=[]))
    sound = candles_csv(time[:10] for time in times("2010-01-01", "2011-01-10", 1440))
    with pipeline(project) as dagster:
        for text in (sound.replace("2010-03-01,100,100", "2010-03-01,100,99"), sound):
            project.write("data/a.csv", text)
            dagster.backfill("ods/f", "2010-01-01", "2011-01-10")
        assert [(result.partition, result.passed) for result in dagster.history("ods/f", "quality")] == [
            *[("2010-03-01", False), ("2011-01-10", True)],
            *[("2010-03-01", True), ("2011-01-10", True)],
        ]
    planned = (
        "SELECT count(*) FROM marketdata_dagster.asset_check_executions WHERE execution_status = 'PLANNED'"
    )
    assert project.value(planned) == 0


def test_quality_shows_examples_and_the_longest_silence(project):
    project.configure(feed(kind="quotes", start="2024-01-02", end="2024-01-02", dwd=[]))
    project.write("data/a.csv", "time,bid,ask\n2024-01-02T01:00:00Z,2,1\n2024-01-02T20:00:00Z,1,2\n")
    with pipeline(project) as dagster:
        assert dagster.backfill("ods/f", "2024-01-02", "2024-01-02").success
        [result], [day] = dagster.history("ods/f", "quality"), dagster.history("ods/f", "completeness")
    assert (result.passed, result.description.split(".")[0], values(result)["longest_silence_seconds"]) == (
        False,
        "1 crossed",
        19 * 3600,
    )
    assert values(result)["examples"][0]["example"].startswith("2024-01-02T01:00:00Z bid=2 ask=1")
    assert values(day).items() >= {"expected": 1, "present": 1, "proven_by_presence": 1}.items()


def test_a_file_that_never_stops_growing_comes_to_be_loaded_once_a_refresh(project, monkeypatch):
    began = datetime.now(UTC) - timedelta(minutes=5)
    project.configure(feed(kind="trades", start=f"{began:%F}", refresh="15m"))
    file, clock, indexed = project.write("data/a.csv", "time,price,size\n"), [now_ns()], []
    monkeypatch.setattr("marketdata_assets.defs.sensors.now_ns", lambda: clock[0])
    with pipeline(project) as dagster:
        for minute in range(45):
            with file.open("a") as recorder:
                recorder.write(f"{began + timedelta(seconds=minute):%FT%TZ},1,1\n")
            clock[0] += MINUTE
            dagster.settle("keep_up_to_date")
            indexed.append(project.value("SELECT count(*) FROM marketdata.ledger WHERE event = 'change'"))
    minutes = [indexed.index(count) for count in sorted(set(indexed))]
    assert minutes[:4] == [0, 1, 2, 3]
    assert minutes[-1] - minutes[-2] == 13  # two minutes early, so that the feed stays green


def test_a_run_is_given_its_symbols_and_times_in_its_config(project):
    project.configure(feed(**HOURLY | {"symbols": ["A", "B", "C"]}) + '[backfill]\nfirst_wait = "1s"')
    scripted.script(project, lacks=[[symbol, "2024-01-03T04:00Z", "2024-01-03T05:00Z", 1] for symbol in "AC"])
    project.load("f")
    before = len(scripted.asked(project))
    with pipeline(project) as dagster:
        time.sleep(1)
        [request] = dagster.tick("repair_gaps")
        [ask] = request.run_config["ops"]["ods__f"]["config"]["asks"]
        assert ask == {"start": "2024-01-03T00:00:00Z", "end": "2024-01-04T00:00:00Z", "symbols": ["A", "C"]}
        ask["symbols"] = ["C", "not in the feed"]
        assert dagster.run(request).success
    assert scripted.asked(project)[before:] == [("C", "2024-01-03")]


def test_a_queued_run_skips_what_was_loaded_while_it_waited(project):
    project.configure(feed(**HOURLY))
    with pipeline(project) as dagster:
        [request] = dagster.tick("repair_gaps")
        project.load("f", "2024-01-02", "2024-01-05")
        assert dagster.run(request).success
    assert [day[-2:] for _, day in scripted.asked(project)] == ["02", "03", "04", "05", "01"]


def test_a_load_takes_up_a_file_that_changed_while_it_waited(project):
    project.configure(
        feed(symbols=None, path="{symbol}.csv", timeframe="1d", start="2024-01-01", end="2024-01-01", dwd=[])
    )
    project.write("A.csv", candles_csv(["2024-01-01"]))
    with pipeline(project) as dagster:
        dagster.run(*dagster.tick("keep_up_to_date"))
        [load] = dagster.tick("keep_up_to_date")
        project.write("B.csv", candles_csv(["2024-01-01"]))
        dagster.run(load)
        assert dagster.settle(*ODS) == []
    assert project.sql("SELECT symbol FROM ods.candles ORDER BY 1") == [("A",), ("B",)]


def test_a_feed_whose_files_are_slow_to_list_holds_up_no_other_and_gets_its_turn(project, monkeypatch):
    days = {"timeframe": "1d", "start": "2024-01-01", "end": "2024-01-01"}
    project.configure(feed("slow", **days) + feed("broken", **days) + feed("quick", **days))
    project.write("data/a.csv", candles_csv(["2024-01-01"]))
    mounted, listings, source_changed = threading.Event(), [], sensors.source_changed

    def over_a_network(connection, settings, listed):
        listings.append(listed.name)
        if listed.name == "broken":
            raise OSError("Stale file handle")
        if listed.name == "slow":
            mounted.wait(60)
        return source_changed(connection, settings, listed)

    monkeypatch.setattr(sensors, "source_changed", over_a_network)
    monkeypatch.setattr(sensors, "_SECONDS_PER_FEED", 2)
    with pipeline(project) as dagster:
        assert [request.tags["marketdata/feed"] for request in dagster.settle("keep_up_to_date")] == [
            "quick"
        ] * 2
        assert "broken: OSError: Stale file handle. slow is slow to read." in dagster.explanation
        mounted.set()
        [late] = eventually(lambda: dagster.tick("keep_up_to_date"))
        assert (late.tags["marketdata/feed"], listings.count("slow")) == ("slow", 1)
