"""Each release's own project, which freeze.py made with it, opens today and says what that release said."""

import json
import lzma
import re
from decimal import Decimal
from operator import itemgetter

import pytest
import tomlkit

from marketdata_assets.api import ReplaySessionFactory, connect, open_plan
from replay.plans.manifest import FORMAT
from resources.core.times import DAY
from resources.store.backends import record_store
from resources.store.ledger import now_ns
from tests.manual import ROOT
from tests.pipeline import SENSORS, pipeline
from tests.upgrade import RELEASES, VERSIONS
from tests.upgrade.freeze import DAGSTER_HISTORY, lake_files, migration_digests

FREE_TO_CHANGE = {"path", "note", "sentence", "remedies"}
ROW_VERSIONS = """SELECT tableoid, ctid::text, xmin::text FROM ods.trades UNION ALL
    SELECT tableoid, ctid::text, xmin::text FROM ods.quotes UNION ALL
    SELECT tableoid, ctid::text, xmin::text FROM dwd.fact_trade ORDER BY 1, 2"""
MATERIALIZED = """SELECT asset_key || partition, count(*) FROM marketdata_dagster.event_logs
    WHERE dagster_event_type = 'ASSET_MATERIALIZATION' AND partition IS NOT NULL GROUP BY 1"""
MATERIALIZED_AGAIN = {
    "0.1.0": {'["ods", "trades"]2024-01-01'},  # pruned, and that release left it green
    "0.2.0": {
        f'["dwd", "fact_candle"]2024-01-0{day}' for day in (1, 3)
    },  # their filled bars gain filled_from
}
# That hour's trades add up to 0.885 and its bar has 1, which 0.1.0 had no rule to see.
LOST_TRADES = ("trades", "A", "2024-01-02T00:00:00Z", "2024-01-02T01:00:00Z", "lost_trades", "suspect")
PLAN_FORMATS = {"0.1.0": 1, "0.2.0": 2, "0.3.0": 2}
outline = itemgetter("feed", "symbol", "from", "to", "reason", "state")


def printed(run, line, status=0):
    return list(map(json.loads, run(line, status).out.splitlines()))


def as_far_as(old, new):
    """`new`, less the fields that it has gained, and with the old value of those that may change."""
    if isinstance(old, dict):
        return {key: old[key] if key in FREE_TO_CHANGE else as_far_as(old[key], new[key]) for key in old}
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def what_it_said(version):
    return json.loads(lzma.decompress((RELEASES / version / "said.json.xz").read_bytes()))


def assert_plays_and_is_made_again(plan):
    events = []
    ReplaySessionFactory(lambda _: events.append).create(plan).run()
    played = sum(len(each.bids + each.asks) if each.kind == "book" else 1 for each in events)
    # A snapshot's empty level only marks how deep the book is known.
    rows = (row for table in plan.tables() for row in table.to_pylist())
    assert played + sum(bool(row.get("snapshot")) and not row["size"] for row in rows) == plan.records
    if plan.manifest["format"] == FORMAT:
        query = dict(plan.manifest["query"])
        asked = query.pop("feeds"), query.pop("from"), query.pop("to")
        with connect() as store:
            assert store.plan(*asked, **query, as_of=plan.manifest["as_of"], allow_gaps=True).id == plan.id


def assert_the_unfinished_day_is_filed(project, run, commands):
    """Then the live feeds leave the settings, since their venue is gone and their gaps grow by the day."""
    settings = tomlkit.parse(project.file.read_text())
    live = [feed for feed in project.settings.feeds.values() if feed.live]
    for feed in live:
        with project.database.connect() as connection:
            record_store(connection, feed).tidy(now_ns() + 2 * DAY)
        status, old = commands[line := f"history {feed.name} --jsonl"]
        assert as_far_as(old, printed(run, line, status)) == old
        assert any(feed.name in file for file in lake_files(project))
        del settings["feeds"][feed.name]
    project.file.write_text(tomlkit.dumps(settings))


def assert_keeps_dagsters_history(project, dagster, said):
    for name, query in DAGSTER_HISTORY.items():
        assert {*map(tuple, said[name])} <= {*project.sql(query)}
    assert all(dagster.instance.all_logs(run_id) for run_id, _ in said["runs"])
    holed, *_, accepted = dagster.history("ods/bars", "completeness", "2024-01-01")
    assert (holed.passed, holed.metadata["present"].value, accepted.passed) == (False, 23, True)
    assert dagster.materialized("ods/sim_quotes").keys() == {"2024-01-02"}


def assert_the_sensors_go_on(dagster):
    states = {state.instigator_name: state for state in dagster.instance.all_instigator_state()}
    dagster.cursors = {name: states[name].instigator_data.cursor for name in states.keys() & SENSORS}
    assert dagster.cursors.keys() >= {"keep_up_to_date", "repair_gaps", "merge_dwd"}
    assert {request.tags["marketdata/work"] for request in dagster.settle()} <= {"record", "merge"}
    assert dagster.blanks() == []
    # The first day's hole was accepted, and the file lacks two hours of the third.
    assert dagster.checked("ods/bars") == {"2024-01-01": True, "2024-01-02": True, "2024-01-03": False}
    # Dagster cannot start a schedule under a name that it has stored for a sensor.
    sensors = {name for name, state in states.items() if state.instigator_type.value == "SENSOR"}
    assert not sensors & {schedule.name for schedule in dagster.definitions.schedules}


def assert_moves_and_keeps_its_gaps(run, commands):
    for name, price in (("bars", "close"), ("trades", "price")):
        run(f"move {name} --to parquet")
        before, after = commands[line := f"history {name} --jsonl"][1], printed(run, line)
        assert [Decimal(row[price]) for row in after] == [Decimal(row[price]) for row in before]
    [(status, gaps)] = (
        commands[line] for line in commands if re.fullmatch(r"gaps [\w ]*--all --jsonl", line)
    )
    expected, now = {*map(outline, gaps), LOST_TRADES}, printed(run, "gaps --all --jsonl", status)
    assert set(map(outline, now)) == expected
    assert [gap["note"] for gap in now if gap["state"] == "accepted"][:2] == ["maintenance", "outage"]
    problems = set(re.findall(r"^problem (.*?):", run("doctor", expect=1).out, re.MULTILINE))
    assert problems == {feed for feed, *_, state in expected if state in ("exhausted", "suspect")}


@pytest.mark.parametrize("version", VERSIONS)
def test_its_migrations_are_unedited_and_its_plans_have_its_format(version):
    released = (RELEASES / version / "migrations.txt").read_text().splitlines()
    assert migration_digests(ROOT)[: len(released) or None] == released
    plans = [open_plan(file.parent) for file in (RELEASES / version).glob("plans/*/manifest.json")]
    assert {plan.manifest["format"] for plan in plans} == {PLAN_FORMATS[version]}


@pytest.mark.parametrize("version", [version for version in VERSIONS if version not in ("0.1.0", "0.2.0")])
def test_it_was_frozen_with_what_0_3_added(version):
    rows = [row for _, its in what_it_said(version)["commands"].values() for row in its]

    def seen(key):
        return {row.get(key) for row in rows}

    assert seen("reason") >= {
        "not_recorded",
        "disputed",
        "silence",
        "not_listed",
        "not_held",
        "book_mismatch",
    }
    assert seen("kind") >= {"book", "roll", "listed", "delisted", "retraction"}
    assert seen("action") >= {"spinoff", "delisting"}
    assert (True in seen("derived"), "2024-01-18" in seen("pay_date"), "CLH4" in seen("contract")) == (
        True,
    ) * 3


@pytest.mark.parametrize("version", VERSIONS)
def test_its_backup_restores_and_the_project_goes_on(version, released, project, run):
    released(version)
    said = what_it_said(version)
    commands = said["commands"]
    # Or else `sync` would delete its runs, once they are old.
    project.configure(project.file.read_text().replace("[storage]\n", '[storage]\nkeep_runs = "15000d"\n'))
    run("restore market.dump")
    # A live feed's unfinished day has joined them, if it has ended since.
    assert [file for file in lake_files(project) if not file.startswith("live_")] == said.get("lake", [])
    for line, (status, old) in commands.items():
        assert as_far_as(old, printed(run, line, status)) == old, line
    for plan in commands["replay list --jsonl"][1]:
        assert_plays_and_is_made_again(open_plan(f".marketdata/plans/{plan['id']}"))
    assert_the_unfinished_day_is_filed(project, run, commands)

    rows, materialized = project.sql(ROW_VERSIONS), dict(project.sql(MATERIALIZED))
    run("sync", expect=1)
    assert project.sql(ROW_VERSIONS) == rows
    with pipeline(project) as dagster:
        assert_keeps_dagsters_history(project, dagster, said)
        assert_the_sensors_go_on(dagster)
    again = {day for day, _ in materialized.items() - set(project.sql(MATERIALIZED))}
    assert again == MATERIALIZED_AGAIN.get(version, set())
    listed = "SELECT instrument, listed_from::text FROM dwd.dim_instrument WHERE symbol = 'NEW'"
    assert project.sql(listed) == [("NEW", "2024-01-11")]

    assert_moves_and_keeps_its_gaps(run, commands)
