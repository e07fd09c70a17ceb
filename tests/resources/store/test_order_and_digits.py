"""What other tools find in a lake's files, and numbers that are too long to share one `DECIMAL`."""

import os
import re
import warnings
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pytest

from marketdata_assets.api import IncompleteDataWarning, ProviderError, connect
from resources.store import moving
from resources.store.parquet import filing
from tests.builders import CANDLE_HEADER
from tests.project import ns
from tests.resources.store.markets import (
    HEADERS,
    all_files,
    move,
    public_files,
    records,
    steady,
    table,
    write,
)
from tests.small_files import amend, day, is_fresh, minute, put

pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
TOO_FINE, FINE, LARGE = "5.551115123125783e-17", "2.3283064365386963e-10", "5000000000000"
MANUAL = Path(__file__).parents[3] / "docs" / "parquet.md"


@pytest.mark.parametrize("rows_per_file", [2**19, 7], ids=["one file", "several large files a day"])
def test_files_and_duckdb_are_in_replay_order_after_a_correction(project, monkeypatch, rows_per_file):
    monkeypatch.setattr(filing, "ROWS_PER_FILE", rows_per_file)
    monkeypatch.setattr(filing, "_FEW_ROWS", rows_per_file // 10)
    project.configure(table())
    ids = list(range(8, 68))
    for corrected in ((), (8, 9, 30, 66)):
        trades = (f"{minute(n // 2, '00.001')},{n},{1 + (n in corrected and n % 2 == 0)},{n}" for n in ids)
        put(project, "data/A.csv", HEADERS["trades"], *trades)
        assert project.load("f").failures == []
    store, folder = connect(project.file), Path(project.settings.lake, "f")
    assert [int(e.trade_id) for e in store.plan("f", day(1), day(2), allow_gaps=True).events()] == ids
    assert pl.scan_parquet(folder).collect()["price"].to_list() == ids
    [order] = re.findall(r"ORDER BY [^`]+", MANUAL.read_text())
    files = f"read_parquet('{folder}/**/*.parquet', hive_partitioning = true)"
    for duck, source in ((store.duckdb(), "f"), (duckdb.connect(), files)):
        for query in (
            f"SELECT price FROM {source}",
            f"SELECT price FROM (FROM {source} ORDER BY hash(price)) {order}",
        ):
            assert [price for (price,) in duck.sql(query).fetchall()] == ids


@pytest.mark.parametrize("has_file", [True, False], ids=["with settings", "with only the database"])
def test_a_program_goes_on_reading_a_feed_that_another_has_moved(
    project, monkeypatch, tmp_path_factory, has_file
):
    project.configure(table(store="postgres"))
    write(project, steady())
    project.load("f")
    if not has_file:
        monkeypatch.delenv("MARKETDATA_CONFIG")
        monkeypatch.chdir(tmp_path_factory.mktemp("notebooks"))
    store = connect()

    def seen():
        return (
            store.frame("f").values.tolist()[0][:4],
            len(store.frame("f")),
            store.plan("f", day(1), day(4)).id,
            store.page("f").items,
            store.status()["status"][0],
        )

    before = seen()
    move(project, "parquet")
    assert (seen(), store.duckdb().sql("SELECT count(*) FROM f").fetchall()) == (before, [(216,)])
    move(project, "postgres")
    assert seen() == before


def volumes(project, symbol, *values, folder="data"):
    """A bar for each hour from the first on, with the last volume to the end of the third day."""
    rows = (f"{minute(hour * 60)},1,1,1,1,{values[min(hour, len(values) - 1)]}" for hour in range(72))
    put(project, f"{folder}/{symbol}.csv", CANDLE_HEADER, *rows)


def test_a_move_refuses_first_a_value_that_parquet_cannot_hold(project, run):
    project.configure(table(kind="candles", store=None))
    volumes(project, "A", "7")
    volumes(project, "B", "7", TOO_FINE, "7")
    project.load("f")
    settings, before = project.file.read_text(), records(project)
    said = " ".join(run("move f --to parquet", expect=3).err.split())
    assert f"volume of B on 2024-01-01 is {Decimal(TOO_FINE):f}, at 2024-01-01T01:00:00Z" in said
    assert (project.file.read_text(), records(project), all_files(project)) == (settings, before, [])
    assert project.load("f").failures == [] and is_fresh(project)
    volumes(project, "B", "7")
    project.load("f")
    run("move f --to parquet")
    assert (records(project), len(public_files(project))) == (before, 2)


def test_a_value_that_no_file_will_hold_is_named_though_its_day_is_not_over(project):
    project.configure(table(kind="candles"))
    volumes(project, "A", "7")
    volumes(project, "B", "7", TOO_FINE, "7")
    [failure] = project.load("f", now=ns(minute(600))).failures
    assert failure.symbol == "B" and "at 2024-01-01T01:00:00Z" in failure.cause


def test_rows_that_an_earlier_move_left_unfiled_hold_up_no_other_symbol_or_view(project, monkeypatch):
    project.configure(table(kind="candles", store=None))
    volumes(project, "A", TOO_FINE, "7")
    volumes(project, "B", "7")
    project.load("f")
    monkeypatch.setattr(moving, "_refuse_long_numbers", lambda *_: None)  # as release 0.2.0 did not
    with pytest.raises(ProviderError, match="volume of A on 2024-01-01"):
        move(project, "parquet")
    assert [path.parent.name for path in public_files(project)] == ["symbol=B"]
    with pytest.warns(UserWarning, match="volume of f is DOUBLE"):
        assert connect(project.file).duckdb().sql("SELECT count(*) FROM f").fetchall() == [(144,)]


@pytest.mark.parametrize("order", ["AB", "BA"])
def test_one_symbols_digits_never_keep_anothers_out(project, order):
    project.configure(table(kind="candles") + table("g", "candles", path="other/{symbol}.csv"))
    volumes(project, "C", "0.5", folder="other")
    project.load("g")
    for symbol in order:
        volumes(project, symbol, {"A": FINE, "B": LARGE}[symbol], "7.25")
        assert project.load("f").failures == []
    store, files = connect(project.file), public_files(project)
    assert store.frame("f", end=minute(1), exact=True)["volume"].tolist() == [Decimal(FINE), Decimal(LARGE)]
    with pytest.warns(UserWarning, match="volume of f is DOUBLE"):
        duck = store.duckdb()
    assert duck.sql("SELECT min(volume), max(volume), max(close) FROM f").fetchall() == [
        (float(FINE), 5e12, 1)
    ]
    assert duck.sql("SELECT sum(volume) FROM g").fetchall() == [(Decimal(36),)]
    move(project, "parquet")  # which tidies, and has nothing to write again
    assert (public_files(project), len(files)) == (files, 2)
    # Without that record, the files come to share their digits again.
    amend(project, "exclude_records", minute(0), minute(60), "noise")
    move(project, "parquet")
    assert (
        pl.scan_parquet(Path(project.settings.lake, "f")).collect()["volume"].sum() == Decimal("7.25") * 142
    )


def test_the_record_with_the_odd_digits_is_named_though_a_plain_one_comes_later(project):
    project.configure(table(kind="candles"))
    volumes(project, "A", FINE, "7")
    project.load("f")
    volumes(project, "A", FINE, "7", LARGE)
    [failure] = project.load("f").failures
    assert f"is {Decimal(FINE):f}, at 2024-01-01T00:00:00Z" in failure.cause


def test_a_feed_with_a_missing_file_leaves_the_other_views(project):
    project.configure(table() + table("g"))
    write(project, steady())
    for name in "fg":
        project.load(name)
    os.unlink(*public_files(project))
    with (
        warnings.catch_warnings(action="error", category=IncompleteDataWarning),
        pytest.warns(match="f has no view.*is missing"),
    ):
        assert connect(project.file).duckdb().sql("SELECT count(*) FROM g").fetchall() == [(216,)]
