import csv
import json
import subprocess
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marketdata_assets.api import CorruptRowError, DatabaseError, UsageError
from marketdata_assets.cli.history import history
from replay.history.views import View
from replay.reading import open_history
from replay.results.output import json_lines
from resources.core.times import FOREVER, format_time
from resources.kinds import Kind
from resources.records.columns import event_schema
from tests.project import COMMAND
from tests.replay.market import bar, trade

EXACT = trade("10:00:00.123456789", 7, price="1.23e-08", size="1234567890.123456789")


def printed(capfd):
    return [json.loads(line) for line in capfd.readouterr().out.splitlines()]


def test_the_command_prints_every_digit_without_importing_dagster(market):
    market.add("trades", "trades", [EXACT, trade("10:00:01", 8, price="-0.123456789012345678")])
    done = market.project.run("history", "trades", "--jsonl", PYTHONPROFILEIMPORTTIME="1")
    first, second = map(json.loads, done.stdout.splitlines())
    assert first == {
        "kind": "trade",
        "symbol": "A",
        "executed_at": "2024-01-02T10:00:00.123456789Z",
        "price": "0.0000000123",
        "size": "1234567890.123456789",
        "side": "buy",
        "trade_id": "7",
        "exchange": None,
        "received_at": None,
        "conditions": None,
        "counts_for": None,
        "trading_day": "2024-01-02",
    }
    assert (second["executed_at"], second["price"]) == ("2024-01-02T10:00:01Z", "-0.123456789012345678")
    assert " resources.store.postgres.scan" in done.stderr
    assert " dagster" not in done.stderr


def test_a_reader_that_stops_early_is_no_error(market):
    market.add("trades", "trades", [trade("10:00:00", number) for number in range(5000)])
    with subprocess.Popen(
        [COMMAND, "history", "trades", "--jsonl"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as command:
        assert json.loads(command.stdout.readline())["trade_id"] == "0"
        command.stdout.close()
        assert (command.stderr.read(), command.wait()) == (b"", 0)


def test_a_frame_has_floats_or_on_request_decimals(market):
    market.add("trades", "trades", [EXACT, trade("10:00:01", 8, price="0.1", symbol="B")])
    frame, exact = market.store.frame("trades"), market.store.frame("trades", exact=True)
    assert frame["price"].tolist() == [1.23e-08, 0.1]
    assert frame["symbol"].tolist() == ["A", "B"]
    assert frame["executed_at"][0] == pd.Timestamp("2024-01-02T10:00:00.123456789Z")
    assert (frame["trading_day"] == "2024-01-02").all()
    assert exact["size"].tolist() == [Decimal("1234567890.123456789"), Decimal(1)]
    assert list(exact.columns) == list(frame.columns)


def test_frames_can_be_assigned_to(mixed):
    for frame in (mixed.store.frame("bars"), mixed.store.frame("trades"), *mixed.plan().frames()):
        for name in frame.columns:
            frame.loc[0, name] = frame.loc[1, name]
        assert frame.duplicated().sum() == 1


def test_a_frame_is_the_same_however_the_rows_arrive(market, request):
    market.add("trades", "trades", [trade(f"10:00:{n:02}", n, symbol="ABC"[n // 7]) for n in range(20)])
    whole = market.store.frame("trades")
    request.getfixturevalue("small_blocks")
    pd.testing.assert_frame_equal(market.store.frame("trades"), whole)


@pytest.mark.parametrize("exact", [False, True])
def test_a_range_with_no_rows_still_has_its_columns(mixed, exact):
    empty = mixed.store.frame("bars", "2030-01-01", exact=exact)
    assert empty.empty
    assert empty.dtypes.astype(str).equals(mixed.store.frame("bars", exact=exact).dtypes.astype(str))


def test_only_the_latest_revision_shows_unless_all_are_asked_for(market, capfd):
    market.add("bars", "candles", [bar("10:00:00"), bar("10:00:00", 7, "B"), bar("10:01:00")])
    for close in (101, 102):
        market.load("bars", [bar("10:00:00", close), bar("10:00:00", 7, "B"), bar("10:01:00")])
    history("bars", jsonl=True)
    assert [(r["symbol"], r["close"], r["revision"]) for r in printed(capfd)] == [
        ("A", "102", 3),
        ("B", "7", 1),
        ("A", "100", 1),
    ]
    history("bars", ["A"], end="2024-01-02T10:01", revisions=True, jsonl=True)
    assert [record["close"] for record in printed(capfd)] == ["100", "101", "102"]


@pytest.mark.filterwarnings("ignore:trades has 1 gap")
def test_a_date_bound_is_the_start_of_the_feeds_trading_day(market):
    rows = [trade("2024-01-03T00:30:00Z", 1), trade("2024-01-03T15:00:00Z", 2)]  # the first is after hours
    market.add("trades", "trades", rows, calendar='"XNYS"', end="2024-01-03")

    def ids(start, end):
        return market.store.frame("trades", start, end)["trade_id"].tolist()

    assert ids("2024-01-02", date(2024, 1, 3)) == ["1"]
    assert ids(datetime(2024, 1, 3, tzinfo=UTC), "2024-01-03T15:00:00Z") == ["1"]
    assert ids(datetime(2024, 1, 3, 10, tzinfo=timezone(timedelta(hours=-5))), None) == ["2"]
    assert ids(pd.Timestamp("2024-01-03T00:30:00.000000001Z"), None) == ["2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feed": "trade"}, "Did you mean 'trades'"),
        ({"symbols": "btcusd"}, "no symbol 'btcusd' in trades. Did you mean 'BTCUSDT'"),
        ({"symbols": []}, "list of symbols is empty"),
        ({"start": datetime(2024, 1, 2)}, "has no zone"),
        ({"start": "02/01/2024"}, "neither a date nor a time"),
        ({"start": 1.5}, "neither a date nor a time"),
        ({"start": "2024-01-02", "end": "2024-01-02"}, "for one day, end on the next"),
    ],
)
def test_a_query_that_cannot_be_right_is_refused(market, arguments, message):
    market.add("trades", "trades", [trade("10:00:00", 1, symbol="BTCUSDT")])
    with pytest.raises(UsageError, match=message):
        market.store.frame(**{"feed": "trades"} | arguments)


def test_a_feed_that_left_the_settings_stays_readable(mixed):
    del mixed.feeds["trades"]
    mixed.set()
    assert mixed.store.frame("trades")["price"].tolist() == [100, 101.5]
    assert mixed.plan("trades").records == 2


def test_settings_that_contradict_the_rows_are_refused(mixed):
    mixed.set("bars", timeframe='"5m"')
    with pytest.raises(UsageError, match="timeframe was '1m' and is now '5m'"):
        mixed.store.frame("bars")


def test_files_keep_values_exact_and_text_as_text(market, tmp_path):
    odd = "=1+1'; DROP %s {x}\\"
    market.add("trades", "trades", [EXACT, trade("10:00:01", "@x", price=-5, symbol=odd)])
    history("trades", out=tmp_path / "out.csv")
    history("trades", [odd], out=tmp_path / "out.parquet")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = [(r["symbol"], r["executed_at"], r["price"], r["trade_id"]) for r in csv.DictReader(file)]
    assert rows == [
        ("A", "2024-01-02T10:00:00.123456789Z", "0.0000000123", "7"),
        (f"'{odd}", "2024-01-02T10:00:01Z", "-5", "'@x"),
    ]
    assert pd.read_parquet(tmp_path / "out.parquet")[["symbol", "price"]].values.tolist() == [
        [odd, Decimal(-5)]
    ]


def test_the_plain_form_lines_up_under_a_header(mixed, capfd):
    history("trades")
    assert capfd.readouterr().out.splitlines() == [
        "symbol  executed_at           price  size  side  trade_id  exchange  received_at  conditions  counts_for  trading_day",
        "A       2024-01-02T10:00:30Z  100    1     buy   1         -         -            -           -           2024-01-02",
        "A       2024-01-02T10:01:30Z  101.5  1     buy   2         -         -            -           -           2024-01-02",
    ]


@pytest.mark.parametrize(
    ("feed", "change", "message"),
    [
        ("trades", "ods.trades SET price = 'NaN'", "its price is not a finite number"),
        ("trades", "ods.trades SET side = 'both'", "its side is neither buy nor sell"),
        ("quotes", "ods.quotes SET ask = '-Infinity'", "its ask is not a finite number"),
        ("bars", "ods.candles SET close_ns = time_ns", "its close does not come after its open"),
    ],
)
def test_a_corrupt_row_is_refused_by_every_reader(mixed, tmp_path, feed, change, message):
    mixed.project.sql(f"UPDATE {change}")
    out = mixed.project.write("out/kept.csv", "as it was")
    for read in (mixed.store.page, mixed.plan, lambda feed: history(feed, out=out)):
        with pytest.raises(CorruptRowError, match=f"{feed} has a corrupt row for 'A' at 2024.*{message}"):
            read(feed)
    assert [file.read_text() for file in out.parent.iterdir()] == ["as it was"]
    assert mixed.plan_files() == []


@pytest.mark.parametrize("stop", ["pg_terminate_backend", "pg_cancel_backend"])
def test_rows_that_are_cut_short_never_pass_for_all_of_them(market, small_blocks, stop):
    market.add("trades", "trades", [trade(f"10:00:00.{n:04}", f"{n:0100}x") for n in range(10_000)])
    everything = "trades", View(None, None, {})
    project = market.project
    with (
        pytest.raises(DatabaseError),
        open_history(project.settings, project.database, *everything) as reading,
    ):
        next(reading.tables)
        project.sql(f"SELECT {stop}(%s)", *market.sessions("query LIKE 'COPY%'"))
        list(reading.tables)


@given(st.integers(-FOREVER // 2, FOREVER), st.sampled_from([1, 10**3, 10**6, 10**8, 10**9]), st.text())
def test_json_holds_any_time_and_any_text(time, unit, text):
    row = {"kind": "trade", "symbol": text, "executed_at": time // unit * unit}
    [line] = json_lines(pa.Table.from_pylist([row], event_schema([Kind.TRADES])))
    record = json.loads(line)
    assert (record["symbol"], record["executed_at"]) == (text, format_time(row["executed_at"]))
