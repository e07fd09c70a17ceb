"""Whatever made Dagster differ from the ledger, the sensors mend it. The ledger's side is `marketdata gaps`."""

import random
import uuid
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta

import dagster as dg
import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run

from marketdata_assets.definitions import days_complete, partitions_for
from resources.dagster.internals import event_log
from tests import scripted
from tests.builders import CANDLE_HEADER, candles_csv, feed, times
from tests.pipeline import Pipeline, backfill_request, days_of, pipeline, synced, values
from tests.resources.providers.conftest import binance  # noqa: F401
from tests.resources.providers.fake_binance import HOUR, bars
from tests.resources.providers.server import Reply
from tests.seeds import seeds
from tests.small_files import daily, daily_feed, day, put

FACT = "dwd/fact_candle"
HOURLY = {"provider": scripted.NAME, "timeframe": "1h", "start": "2024-01-01", "end": "2024-01-03"}


def between(first, last):
    return {f"{first + timedelta(offset)}" for offset in range((last - first).days + 1)}


def assert_shows_the_ledger(dagster):
    """For candles on the calendar 24/7, once nothing is left to load or merge."""
    project, covered, red = dagster.project, {}, {}
    for name, each in project.settings.feeds.items():
        owed = [gap for gap in project.gaps(name) if gap[4] in ("open", "exhausted", "suspect")]

        def days_in(gaps):
            ends = (
                (date.fromisoformat(gap[1][:10]), date.fromisoformat(gap[2][:10]), gap[2]) for gap in gaps
            )
            return {
                d
                for first, last, end in ends
                for d in between(first, last - timedelta(end[11:] == "00:00:00Z"))
            }

        covered[name], red[name] = between(each.start, each.end), days_in(owed)
        failed = days_in(gap for gap in owed if gap[3] == "fetch_failed")
        statuses = dagster.statuses(f"ods/{name}")
        assert {d for d, status in statuses.items() if status == "MATERIALIZED"} >= covered[name] - failed
        assert {d for d, status in statuses.items() if status not in ("MATERIALIZED", None)} <= failed
        assert dagster.checked(f"ods/{name}") == {d: d not in red[name] for d in covered[name]}
        assert dagster.history(f"ods/{name}", "freshness")[-1].passed == (not owed)
        if "MATERIALIZED" in statuses.values():  # Dagster has no overview of a feed whose every day failed
            assert bool(dagster.overview(f"ods/{name}").get("problem")) == bool(owed)
    in_fact = [name for name, each in project.settings.feeds.items() if "fact_candle" in each.facts]
    if in_fact:
        lacking, days = (set().union(*(by_feed[name] for name in in_fact)) for by_feed in (red, covered))
        assert dagster.checked(FACT) == {d: d not in lacking for d in days}
        assert {dagster.statuses(FACT)[d] for d in days} == {"MATERIALIZED"}
    assert dagster.blanks() == []


def materializations(dagster, asset):
    records = dagster.instance.fetch_materializations(
        dg.AssetKey.from_user_string(asset), limit=10_000
    ).records
    return sorted(record.partition_key for record in records)


@contextmanager
def killed_at(monkeypatch, moment):
    """The run gets no further than its nth record, and has no time to tidy up."""
    record, calls = event_log.record, iter(range(99))

    def recording(*given):
        if next(calls) >= moment:
            raise RuntimeError("killed")
        record(*given)

    with monkeypatch.context() as patch:
        patch.setattr(event_log, "record", recording)
        patch.setattr(event_log, "forget_plans", lambda *_, **__: None)
        yield


@pytest.fixture
def holed(project):
    """Five days that are loaded and shown, of which the third is red."""
    daily_feed(project, 5)
    daily(project, [10, 10, None, 10, 10])
    with pipeline(project) as dagster:
        dagster.settle()
        yield dagster


def test_after_a_cancelled_a_failed_or_a_killed_backfill_the_earlier_results_stand(holed, monkeypatch):
    before = {asset: materializations(holed, asset) for asset in ("ods/f", FACT)}
    for asset in before:
        cancelled, failed = (holed.enqueue(backfill_request(asset, "2024-01-01", "2024-01-05")) for _ in "ab")
        holed.instance.report_run_canceled(cancelled)
        holed.instance.report_run_failed(failed)
        assert (holed.checked(asset), set(holed.statuses(asset).values())) == ({}, {"FAILED"})
    assert holed.settle() == []
    assert_shows_the_ledger(holed)
    assert {asset: materializations(holed, asset) for asset in before} == before

    with killed_at(monkeypatch, 0):  # after its materializations, which are the person's
        assert not holed.backfill("ods/f", "2024-01-01", "2024-01-05").success
    assert [request.job_name for request in holed.settle()] == ["record_days"]
    assert_shows_the_ledger(holed)
    assert materializations(holed, "ods/f") == sorted(before["ods/f"] * 2)


def test_a_mistyped_window_or_a_table_that_is_left_out_fails_the_run_and_the_days_keep_their_results(holed):
    assert not holed.backfill(FACT, "2024-01-01", "2024-01-05", start="last tuesday").success
    assert_shows_the_ledger(holed)
    holed.project.configure(holed.project.file.read_text() + '[dwd]\nonly_tables = ["dim_instrument"]')
    [failure] = holed.backfill(FACT, "2024-01-01", "2024-01-05").get_step_failure_events()
    assert "only_tables leaves fact_candle out" in failure.step_failure_data.user_failure_data.description
    assert holed.settle() == []
    assert_shows_the_ledger(holed)


def test_the_overview_follows_a_file_that_goes_bad_and_is_mended_and_no_day_is_materialized_for_it(holed):
    before, picture = materializations(holed, "ods/f"), holed.overview("ods/f")["coverage"]
    holed.project.run("gaps", "accept", "f", "--from", "2024-01-03", "--to", "2024-01-04", "--note", "halted")
    holed.settle()
    assert ("problem" in holed.overview("ods/f"), holed.overview("ods/f")["coverage"] == picture) == (
        False,
        False,
    )
    (holed.project.folder / "data/b.csv.gz").write_bytes(b"\x1f\x8b not what it seems")
    holed.settle()
    assert "b.csv.gz" in holed.overview("ods/f")["problem"]
    (holed.project.folder / "data/b.csv.gz").unlink()
    holed.settle()
    assert_shows_the_ledger(holed)
    assert materializations(holed, "ods/f") == before


def test_a_new_feed_fails_no_day_of_its_fact_and_a_removed_one_leaves_nothing_red(holed):
    project, before = holed.project, holed.project.file.read_text()
    red = {result.partition for result in holed.history(FACT, "completeness") if not result.passed}
    put(project, "new.csv", *candles_csv(["2024-01-01", "2024-01-02"]).splitlines())
    project.configure(before + feed("new", path="new.csv", timeframe="1d", start="2024-01-01", end="data"))
    holed.settle("reconcile")
    assert "2024-01-01" not in holed.checked(FACT)  # not complete until the new feed has it too
    holed.settle()
    assert {result.partition for result in holed.history(FACT, "completeness") if not result.passed} == red
    assert holed.checked(FACT) == {f"{day(n)}": n != 3 for n in range(1, 6)}
    project.configure(feed("new", path="new.csv", timeframe="1d", start="2024-01-01", end="data"))
    holed.settle()
    assert holed.checked(FACT) == {"2024-01-01": True, "2024-01-02": True}


def test_a_day_whose_file_is_empty_fails_and_names_it_and_the_other_days_load(project):
    project.configure(feed(timeframe="1h", start="2024-01-01", end="2024-01-05", dwd=[]))
    for n in range(1, 6):
        project.write(
            f"data/{day(n)}.csv", "" if n == 3 else candles_csv(times(f"{day(n)}", f"{day(n)}T23:00", 60))
        )
    with pipeline(project) as dagster:
        [failure] = dagster.backfill("ods/f", "2024-01-01", "2024-01-05").get_step_failure_events()
        assert failure.step_failure_data.user_failure_data.description == (
            "No file has a record for 2024-01-03. There is no record in data/2024-01-03.csv."
        )
        dagster.settle()
        assert dagster.statuses("ods/f") == {
            f"{day(n)}": "FAILED" if n == 3 else "MATERIALIZED" for n in range(1, 6)
        }
        assert (
            "data/2024-01-03.csv"
            in values(dagster.history("ods/f", "completeness", "2024-01-03")[-1])["problem"]
        )
        project.write("data/2024-01-03.csv", candles_csv(times("2024-01-03", "2024-01-03T23:00", 60)))
        dagster.settle()
        assert_shows_the_ledger(dagster)


def test_a_sunday_inside_a_suspect_silence_expects_nothing(project):
    project.configure(
        feed(timeframe="1d", calendar="XNYS", start="2024-01-02", end="2024-01-31", max_silence="2d", dwd=[])
    )
    sessions = [day(n) for n in range(2, 32) if day(n).weekday() < 5 and n != 15]
    rows = (f"{d},9,9,9,9,0" if 17 <= d.day <= 24 else f"{d},9,10,8,9,5" for d in sessions)
    put(project, "data/a.csv", CANDLE_HEADER, *rows)
    with pipeline(project) as dagster:
        dagster.backfill("ods/f", "2024-01-02", "2024-01-31")
        assert [gap[3] for gap in project.gaps("f")] == ["silence"]
        assert [d[-2:] for d, passed in sorted(dagster.checked("ods/f").items()) if not passed] == [
            *("17", "18", "19", "22", "23", "24")
        ]
        assert dagster.history("ods/f", "completeness", "2024-01-21")[-1].description == "Nothing is expected"


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_sync_records_the_last_year_and_the_red_days_and_days_complete_follows_the_sensor_through_the_rest(
    project,
):
    first, last, hole = date(2022, 11, 1), date(2023, 12, 29), "2022-11-15"
    project.configure(feed(timeframe="1d", calendar="XNYS", start=f"{first}", end=f"{last}"))
    holidays = {
        "2022-11-24",
        "2022-12-26",
        *(f"2023-{d}" for d in ("01-02", "01-16", "02-20", "04-07", "05-29")),
    }
    holidays |= {f"2023-{d}" for d in ("06-19", "07-04", "09-04", "11-23", "12-25")}
    days = between(first, last)
    project.write(
        "data/a.csv",
        candles_csv(sorted(d for d in days - holidays - {hole} if date.fromisoformat(d).weekday() < 5)),
    )
    assert synced(project) == []
    theirs = [
        dg.asset(
            name=name,
            deps=[key.split("/")],
            partitions_def=partitions_for(name),
            automation_condition=days_complete(),
        )(lambda: None)
        for name, key in (("f", "ods/f"), ("fact_candle", FACT))
    ]
    with pipeline(project) as dagster:
        defs, cursor = dg.Definitions.merge(dg.Definitions(theirs), dagster.definitions), [None]

        def requested():
            result = dg.evaluate_automation_conditions(defs, dagster.instance, cursor=cursor[0])
            cursor[0] = result.cursor
            return [set(result.get_requested_partitions(each.key)) for each in theirs]

        recent = between(last - timedelta(365), last)
        for asset in ("ods/f", FACT):
            assert dagster.checked(asset) == dict.fromkeys(recent, True) | {hole: False}
        assert requested() == [recent] * 2
        assert {request.job_name for request in dagster.settle()} == {"record_days"}
        assert requested() == [days - recent - {hole}] * 2
        for asset in ("ods/f", FACT):
            assert dagster.checked(asset) == {d: d != hole for d in days}
            assert materializations(dagster, asset) == sorted(days)
        assert dagster.materialized("ods/f")["2022-11-01"] == {"dagster/partition_row_count": 1}
        assert values(dagster.history("ods/f", "completeness", "2022-11-01")[0])["present"] == 1
        assert (dagster.settle(), requested()) == ([], [set(), set()])


def test_old_days_wait_while_history_loads_and_the_red_ones_do_not(project):
    old = feed("old", path="old.csv", timeframe="1d", start="2022-12-01", end="2023-12-31", dwd=[])
    project.configure(old + feed(**HOURLY | {"end": "2024-01-31", "dwd": []}))
    project.write(
        "old.csv", candles_csv(sorted(between(date(2022, 12, 1), date(2023, 12, 31)) - {"2022-12-05"}))
    )
    project.load("old")
    with pipeline(project) as dagster:
        [history] = dagster.tick("repair_gaps")
        loading = dagster.enqueue(history)
        dagster.settle("reconcile")
        assert (len(dagster.checked("ods/old")), dagster.checked("ods/old")["2022-12-05"]) == (367, False)
        dagster.instance.report_run_canceled(loading)
        dagster.settle("reconcile")
        assert (len(dagster.checked("ods/old")), dagster.checked("ods/f")) == (396, {})


def test_backfill_and_the_sensors_with_a_network_vendor(project, binance):  # noqa: F811
    binance.feed(end="2024-01-04", timeframe="1h")
    project.configure(project.file.read_text() + '[backfill]\nfirst_wait = "1s"\nmax_attempts = 1')
    binance.bars = [bar for at, bar in enumerate(bars("2024-01-01", "2024-01-05", HOUR)) if at != 30]
    with pipeline(project) as dagster:
        assert dagster.backfill("ods/f", "2024-01-01", "2024-01-02").success
        dagster.settle()
        assert dagster.checked("ods/f") == {f"{day(n)}": n != 2 for n in range(1, 5)}
        binance.fail("/", Reply({"code": 0, "msg": "Service unavailable from a restricted location"}, 451))
        assert not dagster.backfill("ods/f", "2024-01-01", "2024-01-04").success
        dagster.settle()
        assert dagster.statuses("ods/f") == {
            f"{day(n)}": "FAILED" if n == 2 else "MATERIALIZED" for n in range(1, 5)
        }
        assert dagster.history("ods/f", "completeness", "2024-01-02")[-1].description.startswith(
            "error: 23 of 24"
        )
        assert_shows_the_ledger(dagster)


def test_backfill_and_the_sensors_with_a_lake_on_s3(project, s3):
    s3.mkdir(bucket := uuid.uuid4().hex)
    daily_feed(project, 4, store="parquet", dwd=["fact_candle"])
    project.configure(project.file.read_text() + f'[storage]\nlake = "s3://{bucket}/lake"')
    daily(project, [10, None, 10, 10])
    with pipeline(project) as dagster:
        assert dagster.backfill("ods/f", "2024-01-01", "2024-01-02").success
        dagster.settle()
        assert_shows_the_ledger(dagster)
        daily(project, [10, 10, 11, 10])
        assert [days_of(request) for request in dagster.settle("keep_up_to_date")][-1] == (
            "2024-01-02",
            "2024-01-03",
        )
        dagster.instance.wipe_assets([dg.AssetKey(["ods", "f"])])
        dagster.settle()
        assert_shows_the_ledger(dagster)
        assert [each["dagster/partition_row_count"] for each in dagster.materialized("ods/f").values()] == [
            1
        ] * 4
        spec = dagster.definitions.resolve_assets_def(dg.AssetKey(["ods", "f"])).get_asset_spec()
        assert (spec.kinds, spec.metadata["files"]) == ({"parquet"}, f"s3://{bucket}/lake/f")
    assert s3.glob(f"{bucket}/lake/f/symbol=A/*.parquet")


def test_a_cursor_that_a_person_spoilt_fails_no_tick(holed):
    for cursor in ("2024-01-01", "[1]", '{"ods/f": {"at": "soon"}}'):
        holed.cursors = dict.fromkeys(holed.cursors, cursor)
        assert (holed.settle(), set(holed.cursors.values())) == ([], {"{}"})


class Season:
    """Two feeds of one fact, and what people and machines do to them."""

    DAYS = 8

    def __init__(self, dagster, chance, monkeypatch):
        self.dagster, self.project, self.chance, self.monkeypatch = (
            dagster,
            dagster.project,
            chance,
            monkeypatch,
        )
        self.closes = [chance.choice([10, 10, 10, None]) for _ in range(self.DAYS - 2)]
        self.queued, self.seen = [], {}
        self.edit_a_file()
        self.edit_the_settings()

    def edit_a_file(self):
        self.closes[self.chance.randrange(len(self.closes))] = self.chance.choice([10, 11, 12, 900, None])
        daily(self.project, [10, *self.closes, 10])
        lacks = self.chance.randint(1, self.DAYS)
        hole = ["A", f"{day(lacks)}T04:00Z", f"{day(lacks)}T05:00Z", None]
        scripted.script(self.project, **{self.chance.choice(["lacks", "fails"]): [hole]})

    def edit_the_settings(self):
        self.abandon_the_queue()
        pick, days = self.chance.randint, self.DAYS
        files = feed(timeframe="1d", start=f"{day(pick(1, 2))}", end=f"{day(pick(days - 2, days))}")
        vendor = feed("v", **HOURLY | {"start": f"{day(pick(1, 3))}", "end": f"{day(pick(4, days))}"})
        self.project.configure(
            files + vendor * (pick(0, 3) > 0) + '[backfill]\nmax_attempts = 1\nfirst_wait = "1h"'
        )

    def _request(self, **window):
        asset = (
            FACT
            if window
            else self.chance.choice([FACT, *(f"ods/{name}" for name in self.project.settings.feeds)])
        )
        return backfill_request(
            asset, *sorted(self.chance.choices(list(self.dagster.statuses(asset)), k=2)), **window
        )

    def backfill(self):
        self.dagster.run(self._request())

    def mistype_a_window(self):
        self.dagster.run(self._request(start="soon"))

    def kill_a_backfill(self):
        with killed_at(self.monkeypatch, self.chance.randrange(3)):
            self.backfill()

    def launch(self):
        self.queued.append(self.dagster.enqueue(self._request()))

    def finish_out_of_order(self):
        request = self._request()
        early = self.dagster.enqueue(request)
        self.dagster.run(request)
        job = self.dagster.definitions.resolve_implicit_global_asset_job_def()
        execute_run(
            InMemoryJob(job.get_subset(asset_selection=set(request.asset_selection))),
            early,
            self.dagster.instance,
        )

    def abandon_the_queue(self):
        instance = self.dagster.instance
        while self.queued:
            self.chance.choice([instance.report_run_canceled, instance.report_run_failed])(self.queued.pop())

    def delete_a_run(self):
        if finished := [run for run in self.dagster.instance.get_runs() if run.is_finished]:
            self.dagster.instance.delete_run(self.chance.choice(finished).run_id)

    def load_behind_dagsters_back(self):
        self.project.load(self.chance.choice(list(self.project.settings.feeds)))

    def settle_a_gap(self):
        at, name = self.chance.randint(1, self.DAYS), self.chance.choice(list(self.project.settings.feeds))
        config = {"action": self.chance.choice(["accept", "exclude", "reopen"]), "feed": name, "note": "so"}
        config |= {"start": f"{day(at)}", "end": f"{day(at + 2)}"}
        self.dagster.run(
            dg.RunRequest(job_name="settle_gaps", run_config={"ops": {"settle": {"config": config}}})
        )

    def one_sensor(self):
        for request in self.dagster.tick(
            self.chance.choice(["keep_up_to_date", "repair_gaps", "merge_dwd", "reconcile"])
        ):
            self.dagster.run(request)

    def come_to_rest(self):
        self.abandon_the_queue()
        self.dagster.cursors.clear()  # and with them the waits after runs that died
        self.dagster.settle()
        assert_shows_the_ledger(self.dagster)
        rows = "SELECT trading_day::text, count(*) FROM dwd.fact_candle WHERE feed = 'f' GROUP BY 1"
        stored, shown = dict(self.project.sql(rows)), self.dagster.materialized("ods/f")
        for each in self.dagster.checked("ods/f"):
            assert shown[each].get("dagster/partition_row_count") == stored.get(each)

    def assert_no_unchanged_day_was_mended(self):
        """Between two materializations of a day, the later one ours, the ledger has changed that day."""
        changed = "SELECT count(*) FROM marketdata.ledger WHERE changed_days @> %s::date AND committed_at > to_timestamp(%s)"
        instance = self.dagster.instance
        ours = {run.run_id for run in instance.get_runs() if "marketdata/work" in run.tags}
        for asset in ("ods/f", "ods/v"):
            before = {}
            for record in instance.fetch_materializations(
                dg.AssetKey(asset.split("/")), limit=9999, ascending=True
            ).records:
                if record.run_id in ours and record.partition_key in before:
                    assert self.project.value(changed, record.partition_key, before[record.partition_key])
                before[record.partition_key] = record.timestamp


@seeds(2)
def test_after_backfills_cancellations_and_edits_the_sensors_settle_on_the_ledger(project, seed, monkeypatch):
    chance = random.Random(seed)
    project.configure("")
    with ExitStack() as stack:  # in turn on our storage, and on that of a team's own Dagster
        dagster = (
            Pipeline(project, stack.enter_context(dg.instance_for_test()))
            if seed % 2
            else stack.enter_context(pipeline(project))
        )
        season = Season(dagster, chance, monkeypatch)
        events = [season.edit_a_file, season.edit_the_settings, season.backfill, season.mistype_a_window]
        events += [
            season.kill_a_backfill,
            season.launch,
            season.launch,
            season.finish_out_of_order,
            season.one_sensor,
        ]
        events += [season.delete_a_run, season.load_behind_dagsters_back, season.settle_a_gap]
        chance.shuffle(events)
        for round in (events[:6], events[6:]):
            for event in round:
                print(event.__name__)
                event()
            season.come_to_rest()
        season.assert_no_unchanged_day_was_mended()
