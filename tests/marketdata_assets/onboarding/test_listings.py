"""A symbol that starts late or stops early is a gap until a person says that it was not listed."""

import json

import pandas as pd
import pytest

from marketdata_assets.defs.settling import settling_config
from marketdata_assets.freshness.notices import take_notices
from tests.builders import candles_csv, feed, times
from tests.pipeline import feed_state
from tests.resources.readers.reading import bars
from tests.small_files import daily, is_fresh, load, market, owed, put

DAYS = pd.date_range("2024-01-01", periods=60).strftime("%F").tolist()
ENDS = [("LATE", "2024-01-01", "2024-02-10"), ("SHORT", "2024-01-21", "2024-03-01")]


@pytest.fixture
def three_files(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for symbol, days in {"FULL": DAYS, "LATE": DAYS[40:], "SHORT": DAYS[:20]}.items():
        put(project, f"d/{symbol}.csv", bars(*days).strip())


def lacking(project):
    load(project)
    return [(gap[0], gap[1][:10], gap[2][:10]) for gap in project.gaps("f") if gap[4] != "settled"]


def test_a_file_that_lacks_its_first_or_last_40_days_is_a_gap_until_confirmed(project, three_files, run):
    assert "2 symbols with a late start or an early stop: LATE, SHORT" in run("add d --name f").out
    assert "run `marketdata sync f` first" in run("gaps accept f --listings", 2).err
    assert lacking(project) == ENDS
    with project.database.connect() as connection:
        [notice] = take_notices(connection, feed_state(project))
    assert "`marketdata gaps accept f --listings`" in notice

    listed = run("gaps accept f --listings --dry-run").out.splitlines()
    assert [line.split()[1:4] for line in listed] == [
        [f"symbol={symbol}", f"from={start}", f"to={end}"] for symbol, start, end in ENDS
    ]
    assert not is_fresh(project)
    assert "Confirmed the listing of 2 symbols" in run("gaps accept f --listings").err
    assert is_fresh(project)
    assert "100 records, complete" in run("replay plan f --from 2024-01-01 --to 2024-03-01").err


def test_the_first_way_out_of_either_is_the_file_and_the_next_settles_it(project, three_files, run):
    run("add d --name f")
    load(project)
    late, short = (json.loads(line)["remedies"] for line in run("gaps --jsonl", 1).out.splitlines())
    assert [ways[0]["command"] for ways in (late, short)] == ["marketdata sync f"] * 2
    assert settling_config(late[1]["command"])["listings"]
    run(late[1]["command"])
    assert lacking(project) == ENDS[1:]


@pytest.mark.parametrize("how", ["beforehand", "afterwards"])
def test_a_record_beyond_a_confirmed_end_reopens_it(project, three_files, run, how):
    run("add d --name f" + " --set listed=data" * (how == "beforehand"))
    if lacking(project):
        assert how == "afterwards"
        run("gaps accept f --listings")
    put(project, "d/FULL.csv", bars(*DAYS, "2024-03-01").strip())
    put(project, "d/LATE.csv", bars(*DAYS[40:], "2024-03-01").strip())
    assert lacking(project) == []
    put(project, "d/LATE.csv", bars(DAYS[0], *DAYS[40:], "2024-03-01").strip())
    put(project, "d/SHORT.csv", bars(*DAYS[:20], "2024-03-01").strip())
    assert lacking(project) == [("LATE", "2024-01-02", "2024-02-10"), ENDS[1]]


def test_it_leaves_holes_and_symbols_without_records_and_can_be_undone(project, run):
    held = {"A": [3, 5], "B": [1, 2, 3, 4, 5, 6, 7], "C": []}
    market(project, list(held), 7, lambda symbol, at: 10 if at in held[symbol] else None)
    run("gaps accept f --listings --symbol A --to 2024-01-03")
    run("gaps accept f --delisted --symbol A --note merged")  # which keeps its start
    assert lacking(project) == [("A", "2024-01-04", "2024-01-05"), ("C", "2024-01-01", "2024-01-08")]
    run("gaps accept f --listings", 2)
    assert "from=2024-01-01 to=2024-01-03" in run("gaps reopen f --from 2024-01-01 --to 2024-01-02").out
    assert ("A", "2024-01-01", "2024-01-03") in lacking(project)


def test_less_than_a_session_is_a_loss_and_no_listing(project, run):
    project.configure(
        feed(symbols=None, path="d/{symbol}.csv", timeframe="1h", start="2024-01-01", end="data")
    )
    for symbol, first in {"A": "01T00:00", "CUT": "01T05:00", "NEW": "02T05:00"}.items():
        put(
            project, f"d/{symbol}.csv", candles_csv(times(f"2024-01-{first}", "2024-01-02T23:00", 60)).strip()
        )
    load(project)
    run("gaps accept f --listings")
    assert owed(project) == [("01T00:00", "01T05:00", "not_delivered")]


def test_a_hole_at_the_feeds_start_is_no_listing_where_the_file_has_earlier_days(project, run):
    daily(project, [10, None, None, 10])
    project.configure(feed(timeframe="1d", start="2024-01-02", end="2024-01-04"))
    load(project)
    run("gaps accept f --listings", 2)
    with project.database.connect() as connection:
        [notice] = take_notices(connection, feed_state(project))
    assert "1 record before start = 2024-01-02, not loaded" in notice


def test_a_reason_needs_no_range_and_takes_no_other(project, run):
    closes = [10, 10, 900, 10, 10, None, 10, 10, 900, 10, 10]
    market(project, ["A"], len(closes), lambda _, at: closes[at - 1])
    assert "--note must say" in run("gaps accept f --reason price_jump", 2).err
    assert "Accepted 2 gaps" in run("gaps accept f --reason price_jump --note real").err
    assert owed(project) == [("06T00:00", "07T00:00", "not_delivered")]
