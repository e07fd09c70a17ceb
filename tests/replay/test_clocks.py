"""A tick's two times: the venue's, and that of its arrival."""

import pandas as pd
import pytest

from marketdata_assets.api import connect
from tests.builders import feed, lines
from tests.project import ns

DAY = {"start": "2024-01-02", "end": "2024-01-02"}
TEN = ns("2024-01-02T10:00:00Z")


def load(project, kind, *rows, **settings):
    project.configure(feed(kind=kind, **DAY, **settings))
    project.write("data/a.csv", lines(*rows))
    return project.load("f")


def micros(milliseconds):
    return TEN // 1000 + milliseconds * 1000


def clocks(project, kind):
    """Of the ticks that stand, in milliseconds past ten."""
    other = {"trades": "received_ns", "quotes": "quoted_ns"}[kind]
    query = f"SELECT time_ns, {other} FROM ods.{kind} WHERE retracted_by IS NULL ORDER BY 1, replay_sequence"
    return [tuple(time and (time - TEN) // 10**6 for time in row) for row in project.sql(query)]


@pytest.mark.parametrize(
    ("kind", "header", "row", "settings", "kept"),
    [
        ("trades", "timestamp,local_timestamp,price,size", f"{micros(1)},{micros(5)},1,1", {}, (1, 5)),
        ("trades", "ts_recv,ts_event,action,price,size", f"{micros(5)},{micros(1)},T,1.5,1", {}, (1, 5)),
        ("trades", "ts_recv,action,price,size", f"{micros(5)},T,1.5,1", {}, (5, None)),
        ("trades", "time,received_at,price,size", f"{micros(1)},,1,1", {}, (1, None)),
        ("trades", "time,received_at,price,size", f"{micros(1)},2024-01-02,1,1", {}, (1, None)),
        ("trades", "time,seen,price,size", f"{micros(1)},{micros(5)},1,1", {"columns": {"time": "time", "received_at": "seen"}}, (1, 5)),
        ("trades", "time,received_at,price,size", f"{micros(1)},{micros(5)},1,1", {"columns": {"received_at": ""}}, (1, None)),
        ("trades", "time,received_at,price,size", "2024-01-02 19:00:00.001,2024-01-02 19:00:00.005,1,1", {"timezone": "Asia/Seoul"}, (1, 5)),
        # The same time again by the clock on the wall.
        ("trades", "timestamp,local_timestamp,price,size", "2024-01-02 10:00:00.001,2024-01-02 19:00:00.001,1,1", {}, (1, None)),
        ("quotes", "timestamp,local_timestamp,bid,ask", f"{micros(1)},{micros(5)},1,2", {}, (5, 1)),
        ("quotes", "participant_timestamp,sip_timestamp,bid,ask", f"0,{micros(5)},1,2", {}, (5, None)),
        ("quotes", "timestamp,bid,ask", f"{micros(1)},1,2", {}, (1, None)),
    ],
)  # fmt: skip
def test_both_times_are_kept_where_a_file_has_them(project, kind, header, row, settings, kept):
    load(project, kind, header, row, **settings)
    assert clocks(project, kind) == [kept]


def test_a_second_time_that_cannot_be_read_is_named(project):
    rows = [f"{micros(1)},,1,1", f"{micros(2)},{micros(3)},1,1", f"{micros(4)},soon,1,1"]
    load(project, "trades", "time,received_at,price,size", *rows)
    assert "line 4, column received_at" in project.value(
        "SELECT entry->>'note' FROM marketdata.ledger WHERE event = 'failure'"
    )


def test_quotes_stored_by_their_arrival_gain_the_venues_time_and_do_not_double(project):
    quotes = [(1, 5, 99), (2, 5, 99), (3, 5, 98), (6, 9, 99)]
    load(project, "quotes", "local_timestamp,bid,ask", *(f"{micros(at)},{bid},101" for _, at, bid in quotes))
    rows = [f"{micros(made)},{micros(at)},{bid},101" for made, at, bid in quotes]
    load(project, "quotes", "timestamp,local_timestamp,bid,ask", *rows)
    assert clocks(project, "quotes") == [(at, made) for made, at, _ in quotes]
    assert (project.gaps("f"), connect().plan("f", "2024-01-02", "2024-01-03").manifest["retractions"]) == (
        [],
        [],
    )
    first = connect().page("f").items[0]
    assert (first.quoted_at, first.received_at) == (
        pd.Timestamp(TEN + 10**6, tz="UTC"),
        pd.Timestamp(TEN + 5 * 10**6, tz="UTC"),
    )
    project.load("f")
    assert project.value("SELECT count(*) FROM ods.quotes WHERE retracted_by IS NOT NULL") == len(quotes)


def test_a_trade_that_arrived_twice_is_one_trade_and_no_dispute(project):
    rows = [f"{micros(1)},{micros(arrival)},1,1,7" for arrival in (5, 900)]
    load(project, "trades", "timestamp,local_timestamp,price,size,id", *rows)
    assert (clocks(project, "trades"), project.gaps("f")) == ([(1, 5)], [])
