"""DWD ends up equal to a full rebuild, whatever happens on the way."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from dwd_assets.audits import compare_with_ods
from dwd_assets.instruments import merge_instruments
from dwd_assets.mappings import FACTS
from dwd_assets.merge import merge_fact
from resources.core.times import EPOCH
from resources.store.backlog import Window, read_backlog
from tests import scripted
from tests.builders import candles_csv, feed, lines, moment
from tests.pipeline import days_of, pipeline, synced, values
from tests.project import ns

DAYS = {"start": "2019-01-01", "end": "2019-01-05"}
BARS = {"provider": scripted.NAME, "timeframe": "1h"} | DAYS
ALL_TIME = Window(EPOCH, datetime(2200, 1, 1, tzinfo=UTC))


def merge(project, fact="fact_candle", window=ALL_TIME):
    with project.database.connect() as connection:
        merged = merge_fact(
            connection, project.settings, FACTS[fact], window, date(2019, 1, 1), date(2019, 1, 5)
        )
    return merged.inserted.total(), merged.updated.total()


def window(start, end):
    return Window(moment(start), moment(end))


def assert_equals_a_rebuild(project, *facts):
    for fact in facts or ["fact_candle"]:
        followed = project.sql(f"SELECT * FROM dwd.{fact} ORDER BY feed, symbol, time_ns, 7")
        project.sql(f"TRUNCATE dwd.{fact}")
        merge(project, fact)
        assert followed
        assert followed == project.sql(f"SELECT * FROM dwd.{fact} ORDER BY feed, symbol, time_ns, 7")


def test_a_window_takes_its_start_and_not_its_end_and_a_second_run_writes_nothing(project):
    project.configure(feed(**BARS))
    project.load("f", "2019-01-01", now=ns("2020-01-01T10:00Z"))
    project.load("f", "2019-01-02", now=ns("2020-01-01T11:00Z"))
    assert merge(project, window=window("2020-01-01T10:00", "2020-01-01T11:00")) == (24, 0)
    assert project.sql("SELECT DISTINCT trading_day FROM dwd.fact_candle") == [(date(2019, 1, 1),)]
    assert merge(project, window=window("2020-01-01T10:00", "2020-01-01T11:00")) == (0, 0)
    assert merge(project) == (24, 0)


def test_a_refused_edit_reaches_no_fact_and_the_feed_catches_up_once_it_is_undone(project):
    project.configure(feed(**BARS) + feed("other", **BARS))
    project.load("f")
    project.load("other")
    project.configure(feed(**BARS | {"venue": "typo", "timeframe": "4h"}) + feed("other", **BARS))
    facts = "SELECT feed, venue, timeframe, count(*) FROM dwd.fact_candle GROUP BY 1, 2, 3 ORDER BY 1"
    with pipeline(project) as dagster:
        dagster.settle("merge_dwd")
        assert project.sql(facts) == [("other", "x", "1h", 120)]
        project.configure(feed(**BARS) + feed("other", **BARS))
        dagster.settle("merge_dwd")
    assert project.sql(facts) == [("f", "x", "1h", 120), ("other", "x", "1h", 120)]


def test_a_correction_from_years_ago_is_exactly_one_update_by_the_sensors_alone(project):
    project.configure(feed(timeframe="1d", **DAYS))
    days = [f"2019-01-0{day}" for day in range(1, 6)]
    project.write("data/a.csv", candles_csv(days))
    with pipeline(project) as dagster:
        dagster.settle()
        project.write("data/a.csv", candles_csv(days).replace("03,100,100,100,100", "03,100,101,100,101"))
        assert [(request.tags["marketdata/work"], *days_of(request)) for request in dagster.settle()] == [
            ("survey", None, None),
            ("refresh", "2019-01-03", "2019-01-03"),
            ("merge", "2019-01-03", "2019-01-03"),
        ]
        shown = dagster.materialized("dwd/fact_candle")["2019-01-03"]
        assert (shown["inserted"], shown["updated"]) == (0, 1)
        assert moment(shown["window_end"][:-1]) - moment(shown["window_start"][:-1]) == timedelta(
            seconds=120, microseconds=1
        )
        spec = dagster.definitions.resolve_assets_def(["dwd", "fact_candle"]).get_asset_spec()
        assert "revision" in [column.name for column in spec.metadata["dagster/column_schema"].columns]
        assert all(result.passed for result in dagster.history("dwd/fact_candle", "matches_ods"))
    assert project.sql("SELECT close, revision FROM dwd.fact_candle WHERE trading_day = '2019-01-03'") == [
        (101, 2)
    ]


def test_a_load_that_commits_ten_overlaps_after_its_fetched_at_is_not_skipped(project):
    project.configure(feed(**BARS))
    with pipeline(project) as dagster:
        project.load("f", "2019-01-02", now=ns("2020-01-01T10:21Z"))
        dagster.settle("merge_dwd")
        project.load("f", "2019-01-01", now=ns("2020-01-01T10:00Z"))
        dagster.settle("merge_dwd")
    assert project.value("SELECT count(*) FROM dwd.fact_candle") == 48
    assert_equals_a_rebuild(project)


def test_windows_out_of_order_never_put_an_older_revision_back(project):
    project.configure(feed(**BARS))
    for close, now in [(100, "2020-01-01"), (101, "2020-01-03")]:
        scripted.script(project, close=close)
        project.load("f", now=ns(now))
    assert merge(project, window=window("2020-01-02", "2020-01-04")) == (120, 0)
    with project.database.connect() as connection:
        assert read_backlog(connection, "fact_candle", "f", 0).window.start == moment("2020-01-01")
        assert merge(project, window=window("2020-01-01", "2020-01-02")) == (0, 0)
        assert read_backlog(connection, "fact_candle", "f", 0) is None
    assert_equals_a_rebuild(project)


@pytest.mark.parametrize(
    ("kind", "fact"),
    [("candles", "fact_candle"), ("trades", "fact_trade"), ("trades", "fact_bar"), ("quotes", "fact_quote")],
)
def test_merges_at_once_count_each_row_once(project, kind, fact):
    project.configure(feed(kind=kind, provider="simulated", **DAYS))
    project.load("f", "2019-01-02")
    merge(project, fact)
    project.load("f", "2019-01-01", "2019-01-03")
    with ThreadPoolExecutor(3) as pool:
        counts = sorted(pool.map(lambda _: merge(project, fact), range(3)))
    assert counts == [(0, 0), (0, 0), (2 * 1440 * (1 if fact in ("fact_candle", "fact_bar") else 4), 0)]
    assert_equals_a_rebuild(project, fact)


def test_a_cast_error_rolls_back_its_table_alone_and_loses_nothing_once_mended(project):
    project.configure(feed(kind="trades", provider="simulated", start="2019-01-01", end="2019-01-01"))
    project.sql("ALTER TABLE dwd.fact_bar ALTER volume TYPE numeric(3, 3)")
    [failure] = synced(project)
    assert failure.startswith("dwd__fact_bar: PostgreSQL: numeric field overflow")
    assert project.sql("SELECT (SELECT count(*) FROM dwd.fact_bar), count(*) FROM dwd.fact_trade") == [
        (0, 5760)
    ]
    project.sql("ALTER TABLE dwd.fact_bar ALTER volume TYPE numeric")
    assert synced(project) == []
    assert_equals_a_rebuild(project, "fact_bar", "fact_trade")


def test_a_table_left_out_catches_up_when_it_is_let_back_in(project, monkeypatch):
    trades = {"kind": "trades", "provider": "simulated", "start": "2019-01-01", "end": "2019-01-01"}
    project.configure(feed(**trades) + feed("no_bars", dwd=["fact_trade"], **trades))
    monkeypatch.setenv("DWD_ONLY_TABLES", "fact_trade")
    synced(project)
    assert project.sql("SELECT (SELECT count(*) FROM dwd.fact_bar), count(*) FROM dwd.fact_trade") == [
        (0, 11520)
    ]
    monkeypatch.delenv("DWD_ONLY_TABLES")
    synced(project)
    assert project.sql("SELECT feed, count(*) FROM dwd.fact_bar GROUP BY 1") == [("f", 1440)]
    assert_equals_a_rebuild(project, "fact_bar", "fact_trade")


def test_a_bar_is_rebuilt_from_all_its_trades_in_the_venues_order(project):
    project.configure(feed(kind="trades", **DAYS))
    header = "time,price,size,trade_id"
    project.write("data/a.csv", lines(header, "2019-01-01T10:00:01Z,5,1,10", "2019-01-01T10:00:59Z,7,1,100"))
    project.load("f", now=ns("2020-01-01"))
    merge(project, "fact_bar")
    project.write("data/b.csv", lines(header, "2019-01-01T10:00:01Z,4,2,9", "2019-01-01T10:00:59Z,9,1,99"))
    project.load("f", now=ns("2020-01-03"))
    assert merge(project, "fact_bar", window("2020-01-02", "2020-01-04")) == (0, 1)
    bar = project.sql("SELECT open, high, low, close, volume, vwap, trade_count FROM dwd.fact_bar")
    assert bar == [(4, 9, 4, 7, 5, Decimal("5.8"), 4)]


def test_nanoseconds_and_every_digit_reach_the_facts(project):
    project.configure(
        feed("t", kind="trades", path="t.csv", **DAYS) + feed("q", kind="quotes", path="q.csv", **DAYS)
    )
    project.write(
        "t.csv", lines("time,price,size", "2019-01-01T10:00:00.123456789Z,1.23e-08,1234567890.123456789")
    )
    project.write(
        "q.csv", lines("time,bid,ask", "2019-01-01T10:00:00Z,1.000000000000000001,1.000000000000000004")
    )
    for name, fact in [("t", "fact_trade"), ("q", "fact_quote")]:
        project.load(name)
        merge(project, fact)
    assert project.jsonl("sql", "SELECT executed_at, time_ns, price, notional FROM dwd.fact_trade") == [
        {
            "executed_at": "2019-01-01T10:00:00.123456Z",
            "time_ns": 1546336800123456789,
            "price": "0.0000000123",
            "notional": "15.1851850485185185047",
        }
    ]
    assert project.sql("SELECT mid, spread FROM dwd.fact_quote") == [
        (Decimal("1.0000000000000000025"), Decimal("3e-18"))
    ]


def test_the_check_sees_a_fact_that_was_tampered_with(project):
    project.configure(feed(**BARS))
    project.load("f")
    merge(project)
    project.sql("DELETE FROM dwd.fact_candle WHERE open_time = '2019-01-02 05:00Z'")
    with pipeline(project) as dagster:
        dagster.backfill("dwd/fact_candle", "2019-01-01", "2019-01-03", start="2001-01-01", end="2001-01-02")
        results = dagster.history("dwd/fact_candle", "matches_ods")
        assert [result.passed for result in results] == [True, False, True]
        assert values(results[1])["differences"][0] == {
            "feed": "f",
            "total": "count(*)",
            "ods": "24",
            "dwd": "23",
        }
        dagster.backfill("dwd/fact_candle", "2019-01-02", "2019-01-02")
        assert dagster.history("dwd/fact_candle", "matches_ods")[-1].passed


@pytest.mark.parametrize(("kind", "fact"), [("candles", "fact_candle"), ("trades", "fact_bar")])
def test_a_row_that_was_added_or_changed_by_sql_is_found_and_the_checks_advice_mends_it(project, kind, fact):
    project.configure(feed(kind=kind, provider="simulated", dwd=[fact], **DAYS))
    project.load("f", "2019-01-01", "2019-01-04")
    merge(project, fact)
    everything = f"SELECT * FROM dwd.{fact} ORDER BY symbol, time_ns"
    sound = project.sql(everything)
    added = f"""INSERT INTO dwd.{fact} SELECT (jsonb_populate_record(bar, %s)).*
        FROM dwd.{fact} AS bar WHERE open_time = '2019-01-02 05:00Z' LIMIT 1"""
    project.sql(added, json.dumps({"time_ns": ns("2019-01-05T05:00Z"), "trading_day": "2019-01-05"}))
    project.sql(added, json.dumps({"symbol": "STRAY"}))
    for column, moment_changed in (("high", "2019-01-03 05:00Z"), ("open", "2019-01-04 05:00Z")):
        project.sql(f"UPDATE dwd.{fact} SET {column} = {column} - 1 WHERE open_time = %s", moment_changed)
    with pipeline(project) as dagster:
        dagster.backfill(f"dwd/{fact}", *DAYS.values(), start="2001-01-01", end="2001-01-02")
        results = dagster.history(f"dwd/{fact}", "matches_ods")
        assert [result.passed for result in results] == [True, False, False, False, False]
        assert [each["total"] for each in values(results[2])["differences"]] == ["sum(high)"]
        assert "materialize it with no config" in values(results[2])["problem"]
        dagster.backfill(f"dwd/{fact}", *DAYS.values())
        assert list(dagster.checked(f"dwd/{fact}", "matches_ods").values()) == [True] * 5
    assert project.sql(everything) == sound


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("trades", ["side = 'sell'", "trade_id = '1'", "conditions = 'I'", "notional = 1"]),
        ("quotes", ["mid = 1", "spread = 9"]),
    ],
)
def test_a_change_of_text_or_of_a_derived_column_is_found(project, kind, changes):
    fact, day = FACTS[f"fact_{kind[:-1]}"], date(2019, 1, 1)
    project.configure(feed(kind=kind, provider="simulated", start=f"{day}", end=f"{day}"))
    project.load("f")
    merge(project, fact.name)
    with project.database.connect() as connection:
        for count, change in enumerate(["feed = feed", *changes]):
            connection.execute(f"UPDATE dwd.{fact.name} SET {change}")
            assert compare_with_ods(connection, project.settings, fact, day, day).differing.total() == count


def test_instrument_versions_follow_their_owner_with_no_overlap_or_hole(project):
    project.configure(feed("plain", timeframe="1d", **DAYS) + feed("owner", **BARS) + feed("later", **BARS))
    project.write("data/a.csv", candles_csv(["2019-01-01"]))
    steps = [
        ("plain", None, (1, 0)),
        ("owner", "0.10", (1, 1)),
        ("owner", "0.1", (0, 0)),
        ("later", "5", (0, 0)),
        ("owner", "0.01", (1, 1)),
    ]
    with project.database.connect() as connection:
        for name, tick_size, written in steps:
            scripted.script(project, attributes={"tick_size": tick_size, "status": "TRADING"})
            project.load(name)
            assert merge_instruments(connection) == written
    versions = project.sql(
        "SELECT version, tick_size, is_current, valid_from, valid_to FROM dwd.dim_instrument ORDER BY 1"
    )
    assert [version[:3] for version in versions] == [
        (1, None, False),
        (2, Decimal("0.1"), False),
        (3, Decimal("0.01"), True),
    ]
    assert [version[4] for version in versions[:-1]] == [version[3] for version in versions[1:]]
    merge(project)
    found = """SELECT count(*) FROM dwd.fact_candle JOIN dwd.dim_instrument USING (venue, symbol)
        WHERE open_time >= valid_from AND open_time < valid_to"""
    assert project.value(found) == project.value("SELECT count(*) FROM dwd.fact_candle") == 241


def test_each_mapping_has_exactly_its_tables_columns(project):
    for fact in FACTS.values():
        columns = (
            "SELECT attname::text, atttypid FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0"
        )
        mapped = {
            (column.name, project.value("SELECT %s::regtype::oid", column.cast)) for column in fact.columns
        }
        assert set(project.sql(columns, f"dwd.{fact.name}")) == mapped
