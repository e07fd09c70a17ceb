"""Years of running: edits to the settings, retention, dropping, backups and the doctor."""

from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pytest

from marketdata_assets.defs.upkeep import delete_old_runs
from marketdata_assets.loader import open_loader
from marketdata_assets.operations import removal
from marketdata_assets.operations.backup import restore
from marketdata_assets.operations.doctor import examine
from resources.core.errors import DatabaseError, UsageError
from resources.postgres import locks
from resources.postgres.locks import lock_feed
from tests import scripted
from tests.builders import candles_csv, feed
from tests.pipeline import pipeline, synced, verdict
from tests.project import Project

HOURLY = {"provider": scripted.NAME, "timeframe": "1h", "start": "2024-01-02", "end": "2024-01-03"}


def day(ago):
    return (datetime.now(UTC).date() - timedelta(days=ago)).isoformat()


def test_a_new_symbol_and_an_earlier_start_become_gaps_and_are_filled(project):
    project.configure(feed(**HOURLY))
    project.load("f")
    project.configure(feed(**HOURLY | {"symbols": ["A", "B"], "start": "2024-01-01"}))
    assert [(gap[0], gap[2][:10], gap[3]) for gap in project.gaps("f")] == [
        ("A", "2024-01-02", "not_fetched"),
        ("B", "2024-01-04", "not_fetched"),
    ]
    synced(project)
    assert verdict(project).startswith("status=fresh")
    assert len(scripted.asked(project)) == 6


@pytest.mark.parametrize(
    "change",
    [
        *({"kind": "trades", "timeframe": None}, {"timeframe": "4h"}, {"venue": "y"}),
        *({"calendar": "FX"}, {"closed": []}, {"sparse": False}),
    ],
)
def test_a_change_that_would_give_stored_rows_another_meaning_is_refused(project, change):
    before = HOURLY | {"closed": ["01:00-02:00"], "sparse": True}
    project.configure(feed(**before))
    project.load("f")
    project.configure(feed(**before | change))
    with pytest.raises(UsageError, match=rf"feeds\.f: {next(iter(change))} .*`marketdata drop f`"):
        project.load("f")
    assert verdict(project).startswith("status=error")


@pytest.mark.parametrize(
    ("key", "as_read", "other"),
    [
        ("date_order", "dmy", "mdy"),
        ("decimal", ",", "."),
        ("layout", "plain", "metatrader"),
        ("stamp", "open", "close"),
    ],
)
def test_a_setting_may_be_added_only_as_the_files_were_read(project, key, as_read, other):
    daily = {"timeframe": "1d", "start": "2024-01-02", "end": "2024-03-01"}
    project.write("data/a.csv", "date;open;high;low;close\n01.02.2024;1,5;2;1;2\n01.03.2024;1,5;2;1;2\n")
    project.configure(feed(**daily))
    assert project.load("f").totals == (2, 0, 0)
    project.configure(feed(**daily | {key: other}))
    with pytest.raises(UsageError, match=f"{key} was worked out to be '{as_read}' and is now '{other}'"):
        project.load("f")
    project.configure(feed(**daily | {key: as_read}))
    assert project.load("f").totals == (0, 2, 0)


def test_utc_may_not_be_set_over_files_that_named_another_zone(project):
    project.write("data/a.csv", "time (America/New_York),open,high,low,close\n2024-01-02 10:00,1,1,1,1\n")
    project.configure(feed(start="2024-01-02", end="2024-01-02"))
    project.load("f")
    project.configure(feed(start="2024-01-02", end="2024-01-02", timezone="UTC"))
    assert "timezone was worked out to be 'America/New_York'" in project.run("status", expect=2).stderr


def test_a_load_that_began_under_the_old_meaning_stores_nothing_under_the_new(project):
    project.configure(feed(**HOURLY))
    settings = project.settings
    with open_loader(settings, project.database, settings.feed("f")) as old:
        project.configure(feed(**HOURLY | {"timeframe": "4h"}))
        project.load("f", "2024-01-02")
        with pytest.raises(UsageError, match="timeframe changed while it was being loaded"):
            old.load("A", old.calendar.span_of(date(2024, 1, 3)))
    assert project.value("SELECT count(*) FROM ods.candles") == 6
    assert [gap[3] for gap in project.gaps("f")] == ["not_fetched"]


def test_a_feed_with_no_rows_may_change_freely(project):
    project.configure(feed(**HOURLY))
    scripted.script(project, fails=[["A", "2024-01-01", "2024-01-09", 1]])
    project.load("f")
    project.configure(feed(**HOURLY | {"timeframe": "1d"}))
    assert project.load("f", "2024-01-02").totals == (1, 0, 0)


def test_drop_shows_then_removes_and_is_the_way_out_of_a_wrong_import(project):
    daily = {
        "symbols": None,
        "path": "data/{symbol}.csv",
        "timeframe": "1d",
        "start": "2024-01-01",
        "end": "2024-01-01",
    }
    for symbol in "AB":
        project.write(f"data/{symbol}.csv", candles_csv(["2024-01-01"]))
    project.configure(feed(**daily) + feed("kept", **daily | {"venue": "other"}))
    synced(project)
    left = "SELECT feed, symbol FROM ods.candles JOIN dwd.fact_candle USING (feed, symbol) ORDER BY 1, 2"
    assert project.run("drop", "f", expect=2).stdout == "f: 2 rows of A, B\n"
    project.run("drop", "f", "--symbol", "A", stdin="y\n")
    assert project.sql(left) == [("f", "B"), ("kept", "A"), ("kept", "B")]
    project.configure(feed(**daily | {"venue": "right"}))
    assert "`marketdata drop f`" in project.run("sync", expect=2).stderr
    project.run("drop", "f", "--yes")
    synced(project)
    assert project.sql(left) == [("f", "A"), ("f", "B"), ("kept", "A"), ("kept", "B")]
    assert project.sql("SELECT DISTINCT venue FROM dwd.dim_instrument ORDER BY 1") == [("other",), ("right",)]
    assert "kept: it has left the settings and keeps its data" in project.run("doctor").stdout


def test_pruned_days_give_back_disk_keep_their_bars_and_are_never_fetched_or_passed_off_as_whole(project):
    project.configure(feed(kind="trades", provider="simulated", start=day(40), end=day(2), retention="4d"))
    project.load("f")
    old = ("replay", "plan", "f", "--from", day(40), "--to", day(39))
    plan = project.run(*old).stdout.strip()
    size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('ods.trades')"
    before = project.value(size)
    assert f"{36 * 5760:,} rows of A" in project.run("prune", expect=2).stdout
    assert project.value("SELECT count(*) FROM ods.trades") == 39 * 5760
    project.run("prune", "--yes")
    assert project.value(size) < before / 8
    assert [gap[1:] for gap in project.gaps("f")] == [
        (f"{day(40)}T00:00:00Z", f"{day(4)}T00:00:00Z", "pruned", "settled")
    ]
    with pipeline(project) as dagster:
        dagster.settle()
        assert all(result.passed for result in dagster.history("dwd/fact_bar", "matches_ods"))
    counts = "SELECT (SELECT count(*) FROM ods.trades), (SELECT count(*) FROM dwd.fact_trade), count(*) FROM dwd.fact_bar"
    assert project.sql(counts) == [(3 * 5760, 3 * 5760, 39 * 1440)]
    assert "marketdata sync f --refetch --from " in project.run(*old, expect=1).stderr
    assert len(project.run("replay", "cat", plan).stdout.splitlines()) == 5760
    assert "Nothing is older" in project.run("prune").stderr
    project.run("doctor")
    project.sql(
        "DELETE FROM ods.trades WHERE replay_sequence = (SELECT max(replay_sequence) FROM ods.trades)"
    )
    found = project.run("doctor", expect=3).stdout
    assert f"stored {3 * 5760:,} rows, and {3 * 5760 - 1:,} are there" in found
    assert f"--refetch --from {day(4)} " in found
    assert (
        f"{36 * 1440:,} bars in fact_bar, which are all that is left"
        in project.run("drop", "f", expect=2).stdout
    )


@pytest.mark.parametrize("reader", ["ours", "psql"])
def test_a_reader_left_open_makes_removal_give_up_and_not_hold_up_loads_for_ever(
    project, monkeypatch, reader
):
    project.configure(feed(**HOURLY))
    project.load("f")
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.1)
    with project.database.connect() as reading, project.database.connect() as connection:
        with reading.transaction():
            lock_feed(reading, "f") if reader == "ours" else reading.execute("SELECT FROM ods.candles")
            with pytest.raises(
                DatabaseError, match=r"Nothing of f was removed: it was still in use .* by process \d+"
            ):
                removal.drop_feed(connection, project.settings.feed("f"), None)
            assert project.load("f").totals == (0, 48, 0)
        removal.drop_feed(connection, project.settings.feed("f"), None)
    assert project.value("SELECT count(*) FROM ods.candles") == 0


def test_a_backup_restores_to_the_same_plan_ids_and_goes_on_loading(project, tmp_path_factory, new_database):
    project.configure(feed(**HOURLY))
    synced(project)
    query = ("replay", "plan", "f", "--from", "2024-01-02", "--to", "2024-01-04")
    plan, file = project.run(*query).stdout, project.folder / "all.dump"
    project.run("backup", file)
    assert file.stat().st_mode & 0o077 == 0
    assert "exists already" in project.run("backup", file, expect=2).stderr
    assert "holds data already" in project.run("restore", file, expect=2).stderr
    other = Project(tmp_path_factory.mktemp("other"), new_database())
    other.configure(feed(**HOURLY | {"end": "2024-01-04"}))
    other.write("cut.dump", "PGDMP")
    assert "not a whole backup" in other.run("restore", "cut.dump", expect=2).stderr
    (other.folder / "cut.dump").write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(UsageError, match="not a whole backup"):
        restore(other.database, other.settings, other.folder / "cut.dump")
    other.sql("CREATE TABLE dwd.notes (note text); CREATE VIEW public.bars AS TABLE dwd.fact_bar")
    with pytest.raises(
        UsageError, match=r"would remove your dwd\.notes, public\.bars, so nothing was changed"
    ):
        restore(other.database, other.settings, file)
    other.sql("DROP TABLE dwd.notes; DROP VIEW public.bars")
    other.run(
        "replay", "plan", "f", "--from", "2024-01-02", "--to", "2024-01-03", expect=1
    )  # Dagster's tables
    other.run("restore", file)
    assert other.run(*query).stdout == plan
    other.run("sync")
    assert other.sql(
        "SELECT count(DISTINCT replay_sequence), (SELECT count(*) FROM dwd.fact_candle) FROM ods.candles"
    ) == [(72, 72)]


def test_the_doctor_finds_rows_that_the_ledger_counts_on_and_its_advice_mends_them(project):
    project.configure(feed(**HOURLY))
    project.load("f")
    project.sql("DELETE FROM ods.candles WHERE open_time = '2024-01-02 05:00Z'")
    [problem] = [
        line for line in project.run("doctor", expect=3).stdout.splitlines() if line.startswith("problem")
    ]
    assert "stored 48 rows, and 47 are there" in problem
    project.run(*problem.split("`")[1].split()[1:])
    assert "problem" not in project.run("doctor").stdout


def test_rows_that_fill_a_hole_or_bring_back_only_some_hide_no_loss(project):
    def findings():
        return [f.text for f in examine() if f.subject == "ledger of f"]

    project.configure(feed(**HOURLY))
    scripted.script(project, lacks=[["A", "2024-01-02T10:00Z", "2024-01-02T20:00Z", 1]])
    project.load("f")
    project.load("f")
    project.sql("DELETE FROM ods.candles WHERE open_time < '2024-01-02 03:00Z'")
    scripted.script(project, lacks=[["A", "2024-01-02T00:00Z", "2024-01-02T02:00Z", None]])
    assert project.load("f").totals[0] == 1
    assert "stored 38 rows, and 36 are there" in findings()[0]
    scripted.script(project)
    project.load("f")
    assert findings() == ["it agrees with the rows"]


def test_the_doctor_promises_no_merge_of_days_that_have_left_the_feeds_span(project):
    def waiting():
        return [f.text for f in examine() if "loads to merge" in f.text]

    project.configure(feed(**HOURLY))
    project.load("f", "2024-01-03")
    assert "from 2024-01-03 on" in waiting()[0]
    project.configure(feed(**HOURLY | {"end": "2024-01-02"}))
    assert waiting() == []


def tidy_up(dagster):
    with dagster.project.database.connect() as connection:
        return delete_old_runs(dagster.instance, connection, dagster.project.settings, most=100)


def test_old_runs_go_but_each_day_keeps_its_latest_result(project):
    project.configure(feed(**HOURLY) + "[storage]\nkeep_runs = 0")
    with pipeline(project) as dagster:
        theirs = dg.GraphDefinition("theirs").to_job().execute_in_process(instance=dagster.instance).run_id
        ranges = [("2024-01-02", "2024-01-03"), *[("2024-01-03", "2024-01-03")] * 3]
        ours = [dagster.backfill("ods/f", *days).run_id for days in ranges]
        assert tidy_up(dagster) == 2
        assert {run.run_id for run in dagster.instance.get_runs()} == {theirs, ours[0], ours[3]}
        assert [len(dagster.history("ods/f", "completeness", day)) for day in ranges[0]] == [1, 2]
        assert sorted(dagster.materialized("ods/f")) == list(ranges[0])


def test_old_results_with_no_run_go_but_for_the_latest(project):
    for end in ("2024-01-03", "2024-01-04", "2024-01-05"):
        project.configure(feed(**HOURLY | {"end": end}) + "[storage]\nkeep_runs = 0")
        with pipeline(project) as dagster:
            dagster.tick("reconcile")
    with pipeline(project) as dagster:
        assert len(dagster.history("ods/f", "freshness")) == 3
        tidy_up(dagster)
        assert ["backfill_to=20240105" in r.description for r in dagster.history("ods/f", "freshness")] == [
            True
        ]
