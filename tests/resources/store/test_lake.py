"""The lake's files: reading them without us, and what crashes, readers and damage do to them."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import uuid
import warnings
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marketdata_assets.api import (
    HistoryRemovedError,
    IncompleteDataWarning,
    MarketdataError,
    TooManyDigitsError,
    UsageError,
    connect,
)
from marketdata_assets.onboarding import sizing
from marketdata_assets.onboarding.add import proposal
from marketdata_assets.operations import backup
from marketdata_assets.operations.doctor import examine
from replay.history.snapshot import snapshot
from resources.core.times import HOUR
from resources.coverage.state import ALL_TIME
from resources.records.decimals import Digits, as_decimals
from resources.store.backends import scan
from resources.store.changes import Selection
from resources.store.lake import tidy_lake
from resources.store.ledger import latest_commit
from resources.store.parquet import catalogue
from resources.store.parquet.lake import Lake
from resources.store.records import RecordQuery
from tests.pipeline import synced
from tests.project import Project, ns
from tests.resources.store.markets import (
    all_files,
    merged,
    move,
    public_files,
    read_directly,
    records,
    steady,
    table,
    write,
)
from tests.running import eventually
from tests.small_files import day, is_fresh, put

pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
TRADES = 3 * 24 * 3


@pytest.fixture
def loaded(project):
    project.configure(table())
    write(project, steady())
    assert project.load("f").failures == []
    return project


def tidy(project):
    with project.database.connect() as connection:
        tidy_lake(connection, project.settings)


def plan_id(project):
    return connect(project.file).plan("f", day(1), day(4)).id


def killed(project, work, at):
    """Runs `work` in a process of its own, which dies just before its nth change to the lake. False if it has fewer."""
    program = f"""
import os, signal
from resources.store.parquet import catalogue
from resources.store.parquet.lake import Lake
from tests.project import Project
from tests.resources.store.markets import move
project, left = Project({str(project.folder)!r}, os.environ["MARKETDATA_DATABASE_URL"]), [{at}]
def dying(method):
    def call(*arguments):
        method(*arguments)
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)
    return call
def singly(move):
    return lambda lake, files: [move(lake, [file]) for file in files]
Lake.write, Lake.delete = dying(Lake.write), dying(Lake.delete)
Lake.publish, Lake.withdraw = singly(dying(Lake.publish)), singly(dying(Lake.withdraw))
{work}
"""
    done = subprocess.run(
        [sys.executable, "-c", program], env=project.environment(), cwd=Path(__file__).parents[3]
    )
    assert done.returncode in (0, -signal.SIGKILL)
    return bool(done.returncode)


def test_other_tools_read_exact_values_also_after_a_later_day_needs_more_decimals(project):
    project.configure(table())
    for symbol in ("A/B=1", "삼성 O'Neil"):
        put(
            project,
            f"data/{len(symbol)}.csv",
            "symbol,time,price,size",
            f"{symbol},2024-01-01T10:00:00Z,100.5,2",
        )
    project.configure(table(path="data/*"))
    project.load("f")
    put(
        project,
        "data/later.csv",
        "symbol,time,price,size",
        "A/B=1,2024-01-02T10:00:00Z,90000.123456789,900.00000001",
    )
    project.load("f")
    expected = [
        ("A/B=1", Decimal("100.5")),
        ("A/B=1", Decimal("90000.123456789")),
        ("삼성 O'Neil", Decimal("100.5")),
    ]
    folder = Path(project.settings.lake, "f")
    assert [(symbol, price) for symbol, _, price in read_directly(project)] == expected
    assert sorted(pl.scan_parquet(folder).select("symbol", "price").collect().rows()) == expected
    assert sorted(pd.read_parquet(folder)[["symbol", "price"]].itertuples(index=False)) == expected
    notional = (
        connect(project.file).duckdb().sql("SELECT symbol, sum(price * size) FROM f GROUP BY 1 ORDER BY 1")
    )
    assert notional.fetchall() == [("A/B=1", Decimal("81000312.11201010123456789")), ("삼성 O'Neil", 201)]


def test_a_day_that_is_not_over_waits_in_pieces_and_then_joins_the_file_beside_it(project):
    project.configure(table())
    write(project, steady())
    project.load("f", now=ns("2024-01-02T12:00:40Z"))
    in_pieces = project.value("SELECT sum(rows) FROM marketdata.lake_files WHERE content IS NOT NULL")
    assert (len(read_directly(project)), in_pieces, project.value("SELECT count(*) FROM ods.trades")) == (
        72,
        39,
        0,
    )
    assert connect(project.file).duckdb().sql("SELECT count(*) FROM f").fetchall() == [(72 + 39,)]
    project.load("f")
    assert (len(read_directly(project)), project.value("SELECT count(*) FROM ods.trades")) == (TRADES, 0)
    assert all_files(project) == public_files(project) and len(all_files(project)) == 1


def test_what_is_excluded_leaves_the_files_at_once_and_returns_when_it_is_reopened(loaded, run):
    whole = read_directly(loaded)
    run("gaps exclude f --from 2024-01-02T06:00 --to 2024-01-02T07:00 --note wrong")
    assert read_directly(loaded) == [
        row for row in whole if row[1] // HOUR != ns("2024-01-02T06:00:00Z") // HOUR
    ]
    assert len(read_directly(loaded)) == TRADES - 3
    run("gaps reopen f --from 2024-01-02 --to 2024-01-03")
    assert read_directly(loaded) == whole


def test_doctor_counts_the_rows_that_wait_and_duckdb_warns_of_gaps(project):
    def found():
        return [each.text for each in examine() if each.subject == "ledger of f"]

    project.configure(table())
    write(project, steady())
    project.load("f", now=ns("2024-01-02T12:00:40Z"))
    with pytest.warns(IncompleteDataWarning, match="f: .*store.gaps"):
        connect(project.file).duckdb()
    project.sql("DELETE FROM marketdata.lake_files WHERE content IS NOT NULL")
    assert "stored 111 rows, and 72 are there" in found()[0]
    project.load("f")
    assert found() == ["it agrees with the rows"]
    with warnings.catch_warnings(action="error", category=IncompleteDataWarning):
        connect(project.file).duckdb()


def test_todays_rows_are_not_rounded_to_the_files_decimals(project):
    project.configure(table())
    write(project, {0: "1.5", 24: "1.257000001"})
    project.load("f", now=ns("2024-01-02T12:00:00Z"))
    store = connect(project.file)
    assert store.duckdb().sql("SELECT min(price) FROM f").fetchall() == [(Decimal("1.257000001"),)]
    assert sorted(store.frame("f")["price"]) == [1.257000001, 1.5, 2.257000001, 2.5, 3.257000001, 3.5]


def test_up_to_eight_decimals_rewrite_no_other_symbols_file(project):
    project.configure(table())
    write(project, steady())
    project.load("f")
    others = "SELECT name FROM marketdata.lake_files WHERE symbol = 'A'"
    before = project.sql(others)
    put(project, "data/B.csv", "time,price,size", "2024-01-01T10:00:00Z,1.12345678,12345678901.5")
    project.load("f")
    assert project.sql(others) == before
    finer = connect(project.file).duckdb().sql("SELECT price, size FROM f WHERE symbol = 'B'").fetchall()
    assert finer == [(Decimal("1.12345678"), Decimal("12345678901.5"))]


def test_a_number_that_decimal_cannot_hold_fails_its_symbol_and_is_never_rounded(project):
    project.configure(table())
    write(project, steady())
    put(project, "data/B.csv", "time,price,size", f"2024-01-01T10:00:00Z,1.{'3' * 40},1")
    [failure] = project.load("f").failures
    assert failure.symbol == "B" and "`marketdata move f --to postgres`" in failure.cause
    assert {symbol for symbol, *_ in records(project)} == {"A"}


def test_a_load_that_is_killed_at_any_point_loses_and_doubles_nothing(loaded):
    for at, price in enumerate(["101", "102", "103", "104"], 1):
        before = records(loaded)
        write(loaded, steady() | {5: price})
        died = killed(loaded, 'project.load("f")', at)
        after = [
            (s, t, p + Decimal(price) - Decimal(before[15][2]) if 15 <= n < 18 else p)
            for n, (s, t, p) in enumerate(before)
        ]
        assert records(loaded) in (before, after)
        assert len(read_directly(loaded)) <= TRADES
        loaded.load("f")
        tidy(loaded)
        assert read_directly(loaded) == sorted(records(loaded)) == sorted(after)
        assert all_files(loaded) == public_files(loaded)
        assert died


def test_a_move_that_is_killed_at_any_point_changes_no_plan(project):
    project.configure(f"# Mine.\n{table(store=None)}")
    for symbol in "AB":
        write(project, steady(), symbol=symbol)
    project.load("f")
    facts, before = merged(project, "fact_trade"), plan_id(project)
    for to in ("parquet", "postgres"):
        for at in (1, 2):
            assert killed(project, f"move(project, {to!r})", at)
            assert plan_id(project) == before
        move(project, to)
        assert (plan_id(project), project.settings.feed("f").store) == (before, to)
        in_postgres = project.sql("SELECT count(*), (SELECT count(*) FROM dwd.fact_trade) FROM ods.trades")
        assert (in_postgres, len(all_files(project))) == (
            ([(0, 0)], 2) if to == "parquet" else ([(2 * TRADES, 0)], 0)
        )
    assert merged(project, "fact_trade") == facts
    assert project.file.read_text().startswith("# Mine.\n")


def test_a_move_out_of_a_lake_that_fails_as_it_is_swept_leaves_no_file_behind(loaded, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Lake, "delete", lambda *_: 1 / 0)
        move(loaded, "postgres")
    eventually(lambda: tidy(loaded) or not all_files(loaded), 10)


def test_duckdb_gives_our_own_error_when_its_connection_is_cut(loaded, monkeypatch):
    cut = "SELECT pg_terminate_backend(pg_backend_pid())"
    monkeypatch.setattr(catalogue, "current_files", lambda connection, _: connection.execute(cut))
    with pytest.raises(MarketdataError, match="PostgreSQL: terminating"):
        connect(loaded.file).duckdb()


def test_an_edit_of_store_by_hand_is_refused_with_the_command_that_does_it(loaded, run):
    loaded.configure(table(store="postgres"))
    assert "Run `marketdata move f --to postgres`" in run("sync", expect=2).err
    with pytest.raises(UsageError, match="marketdata move"):
        records(loaded)
    run("move f --to postgres")
    assert (len(records(loaded)), all_files(loaded)) == (TRADES, [])


def test_a_reader_keeps_its_files_while_a_correction_replaces_them(loaded):
    duck = connect(loaded.file).duckdb()
    with snapshot(loaded.database, ["f"]) as connection:
        query = RecordQuery([Selection(loaded.settings.feed("f"), ALL_TIME)], latest_commit(connection))
        write(loaded, steady() | {5: "200"})
        loaded.load("f")
        assert duck.sql("SELECT max(price) FROM f").fetchall() == [(Decimal("102.5"),)]
        duck.close()
        del duck
        gc.collect()
        tidy(loaded)
        assert {price for rows in scan(connection, query) for price in rows["price"].to_pylist()} == {
            "100.5",
            "101.5",
            "102.5",
        }
        assert len(all_files(loaded)) > len(public_files(loaded))
    eventually(lambda: tidy(loaded) or all_files(loaded) == public_files(loaded), 10)


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda file: file.write_bytes(file.read_bytes()[:-9] + b"x" * 9)]
)
def test_the_doctor_makes_a_damaged_files_days_a_gap_that_a_repair_fills(loaded, harm):
    before, bars = records(loaded), merged(loaded, "fact_bar")
    with loaded.database.connect() as connection:
        as_of = latest_commit(connection)
    harm(*public_files(loaded))
    with pytest.raises(MarketdataError, match=r"(is missing|was altered).*marketdata doctor"):
        records(loaded)
    [finding] = [each for each in examine() if each.subject == "files of f"]
    assert "A now has a gap from 2024-01-01 to 2024-01-03" in finding.text and finding.exit_status
    assert loaded.gaps("f") == [("A", "2024-01-01T00:00:00Z", "2024-01-04T00:00:00Z", "not_fetched", "open")]
    with pytest.raises(HistoryRemovedError, match="lost"):
        records(loaded, as_of=as_of)
    synced(loaded)
    assert (is_fresh(loaded), records(loaded), merged(loaded, "fact_bar")) == (True, before, bars)


def test_a_lake_in_the_wrong_place_or_of_another_database_is_refused_and_not_given_up(loaded, new_database):
    loaded.configure(f'[storage]\nlake = "mistyped"\n{table()}')
    [finding] = [each for each in examine() if each.subject == "files of f"]
    assert "Set storage.lake to where they are" in finding.text and is_fresh(loaded)
    shutil.move(loaded.folder / ".marketdata" / "lake", loaded.folder / "mistyped")
    assert len(records(loaded)) == TRADES
    [failure] = Project(loaded.folder, new_database()).load("f").failures
    assert "is another database's" in failure.cause
    shutil.rmtree(loaded.folder / "mistyped")
    list(examine(lake_lost=True))
    assert not is_fresh(loaded)
    loaded.load("f")
    assert (is_fresh(loaded), len(read_directly(loaded))) == (True, TRADES)


def test_a_backup_has_the_files_and_restores_to_the_same_plan(
    loaded, new_database, tmp_path, run, monkeypatch
):
    file, before = tmp_path / "all.backup", plan_id(loaded)
    run(f"backup {file}")
    write(loaded, steady() | {5: "200"})
    loaded.load("f")
    copy = Project(tmp_path / "copy", new_database())
    copy.configure(table())
    with pytest.raises(MarketdataError, match="has files that this backup lacks, so nothing was changed"):
        backup.restore(copy.database, loaded.settings, file)
    for name, value in copy.variables.items():
        monkeypatch.setenv(name, value)
    (cut := tmp_path / "cut").write_bytes(file.read_bytes()[:-12_000])
    assert "is not a whole backup" in run(f"restore {cut}", expect=2).err
    run(f"restore {file}")
    assert (plan_id(copy), read_directly(copy)) == (before, sorted(records(copy)))


def test_drop_gives_the_disk_back_and_sql_says_which_feeds_a_table_lacks(loaded, run):
    assert (
        "The records of f are in Parquet files, and not in fact_trade." in run("sql 'TABLE fact_trade'").err
    )
    assert run("sql 'TABLE fact_bar'").err == ""
    assert f"f: {TRADES} rows of A" in run("drop f --yes").out
    assert all_files(loaded) == []


def test_add_chooses_parquet_for_many_records_and_validate_recommends_it(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    write(project, steady())
    monkeypatch.setattr(sizing, "PARQUET_FROM_ROWS", TRADES - 1)
    run("add data --name few --calendar 24/7")
    project.load("few")
    assert (
        "few: its 216 or so records take about 88.6 kB in PostgreSQL and 2.8 kB as Parquet."
        in run("validate").err
    )
    monkeypatch.setattr(proposal, "PARQUET_FROM_ROWS", TRADES - 1)
    assert (
        'store = "parquet" # so many records take about 88.6 kB'
        in run("add data --name many --calendar 24/7").out
    )


def test_a_lake_on_s3_is_loaded_corrected_swept_and_examined(project, s3):
    bucket = uuid.uuid4().hex
    project.configure(f'[storage]\nlake = "s3://{bucket}/lake"\n{table()}')
    write(project, steady())
    [failure] = project.load("f").failures
    assert "Check storage.lake" in failure.cause and not s3.exists(bucket)
    s3.mkdir(bucket)
    project.load("f")
    write(project, steady() | {5: "200.125"})
    project.load("f")
    assert connect(project.file).duckdb().sql("SELECT count(*), max(price) FROM f").fetchall() == [
        (TRADES, Decimal("202.125"))
    ]
    assert len(merged(project, "fact_bar")) == 72
    eventually(lambda: tidy(project) or len(s3.find(bucket)) == 2, 10)  # with its owner's mark
    [file] = s3.glob(f"{bucket}/lake/f/symbol=A/*.parquet")
    assert len(pd.read_parquet(f"s3://{file}", filesystem=s3)) == TRADES
    s3.rm_file(file)
    assert "is missing" in next(each.text for each in examine() if each.subject == "files of f")


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("1.26", True),
        ("-1e-7", True),
        ("1.5" + "0" * 50, True),
        ("9" * 37 + ".000", True),
        ("1." + "3" * 40, False),
        ("0." + "0" * 45 + "1", False),
        ("1e-50", False),
        ("9" * 38, False),
    ],
)
def test_a_number_becomes_decimal_exactly_or_not_at_all(text, exact):
    column = pa.chunked_array([[text, None]])
    if exact:
        assert as_decimals("price", column, Digits(1, 1))[0].to_pylist() == [Decimal(text), None]
    else:
        with pytest.raises(TooManyDigitsError):
            as_decimals("price", column, Digits(1, 1))


@given(
    st.lists(
        st.none() | st.from_regex(r"-?[0-9]{1,9}(\.[0-9]{1,9})?|0\.[0-9]{13,15}|[0-9]{15,17}", fullmatch=True)
    ),
    st.builds(Digits, st.integers(1, 11), st.integers(0, 9)),
)
def test_numbers_about_as_long_as_a_float_keep_every_digit_and_gain_none(texts, at_least):
    column, digits = as_decimals("price", pa.chunked_array([["7", *texts]])[1:], at_least)
    assert column.to_pylist() == [text and Decimal(text) for text in texts]
    parts = [text.lstrip("-").partition(".") for text in texts if text]
    whole = max([at_least.whole, *(len(part[0].lstrip("0")) for part in parts)])
    scale = max([at_least.scale, *(len(part[2].rstrip("0")) for part in parts)])
    assert (digits, column.type) == ((whole, scale), digits.type)
