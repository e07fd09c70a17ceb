"""Each release's own project, which freeze.py made with it, opens today and says what that release said."""

import json
import lzma
import re
from decimal import Decimal
from operator import itemgetter
from pathlib import Path

import pytest

from marketdata_assets.api import ReplaySessionFactory
from tests.pipeline import SENSORS, pipeline
from tests.upgrade.freeze import DAGSTER_HISTORY, RELEASES, lake_files

VERSIONS = sorted(folder.name for folder in RELEASES.iterdir() if folder.is_dir())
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
    assert len(dagster.cursors) == 3
    assert {request.tags["marketdata/work"] for request in dagster.settle()} <= {"record", "merge"}
    assert dagster.blanks() == []
    # The first day's hole was accepted, and the file lacks two hours of the third.
    assert dagster.checked("ods/bars") == {"2024-01-01": True, "2024-01-02": True, "2024-01-03": False}
    # Dagster cannot start a schedule under a name that it has stored for a sensor.
    sensors = {name for name, state in states.items() if state.instigator_type.value == "SENSOR"}
    assert not sensors & {schedule.name for schedule in dagster.definitions.schedules}


@pytest.mark.parametrize("version", VERSIONS)
def test_its_backup_restores_and_the_project_goes_on(version, released, project, run):
    released(version)
    said = json.loads(lzma.decompress(Path("said.json.xz").read_bytes()))
    commands = said["commands"]
    run("restore market.dump")
    assert lake_files(project) == said.get("lake", [])
    for line, (status, old) in commands.items():
        assert as_far_as(old, printed(run, line, status)) == old, line
    for plan in commands["replay list --jsonl"][1]:
        events = []
        ReplaySessionFactory(lambda _, to=events: to.append).create(f".marketdata/plans/{plan['id']}").run()
        assert len(events) == plan["records"]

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

    for name, price in (("bars", "close"), ("trades", "price")):
        run(f"move {name} --to parquet")
        before, after = commands[line := f"history {name} --jsonl"][1], printed(run, line)
        assert [Decimal(row[price]) for row in after] == [Decimal(row[price]) for row in before]
    status, gaps = commands["gaps --all --jsonl"]
    expected, now = {*map(outline, gaps), LOST_TRADES}, printed(run, "gaps --all --jsonl", status)
    assert set(map(outline, now)) == expected
    assert [gap["note"] for gap in now if gap["state"] == "accepted"][:2] == ["maintenance", "outage"]
    problems = set(re.findall(r"^problem (.*?):", run("doctor", expect=1).out, re.MULTILINE))
    assert problems == {feed for feed, *_, state in expected if state in ("exhausted", "suspect")}
