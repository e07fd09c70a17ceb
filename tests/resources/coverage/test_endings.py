"""Nothing ends by inference: listings, delistings, and a feed that ends with its files."""

import shutil
import tomllib
from datetime import date

import pytest

from marketdata_assets.api import connect
from marketdata_assets.ingest.changes import source_changed
from marketdata_assets.onboarding.add.command import add_feeds
from replay.errors import IncompletePlanError
from resources.core.errors import FileError, SettingsError
from resources.coverage.listings import Listing
from resources.postgres.backup import restore_backup
from resources.providers.base import Instrument
from resources.readers.listings import read_listings
from resources.readers.options import ReadRequest
from resources.store.ledger import latest_commit
from tests import scripted
from tests.builders import CANDLE_HEADER, candles_csv, feed, times
from tests.pipeline import feed_state, pipeline, synced
from tests.project import ns
from tests.small_files import amend, daily, day, is_fresh, load, put
from tests.upgrade import FORMAT_3


def symbols(project, **days):
    """Each has a bar on the days of January from its first to its last."""
    for symbol, (first, last) in days.items():
        daily(project, [10] * (last - first + 1), f"data/{symbol}.csv", first)


def wide_feed(project, **settings):
    usual = {"symbols": None, "path": "data/{symbol}.csv", "timeframe": "1d", "start": "2024-01-01"}
    project.configure(feed(**usual | {"end": "data"} | settings))


def gaps(project, name="f"):
    """Each with its first day and the day after its last."""
    return [(gap[0], int(gap[1][8:10]), int(gap[2][8:10]), gap[3]) for gap in project.gaps(name)]


@pytest.fixture
def add(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    def run():
        printed = add_feeds(["data"], ReadRequest(), {"listed": "data"}, name="f", symbol=None)
        return tomllib.loads(project.file.read_text())["feeds"]["f"], printed

    return run


def test_symbols_that_stop_while_another_goes_on_are_stale_and_the_new_days_load(project):
    symbols(project, A=(1, 8), B=(1, 8), N=(2, 8))
    project.run("add", "data", "--name", "f", "--set", "listed=data")
    assert "It ends on 2024-01-08, the last day that its files hold" in project.run("sync").stderr
    symbols(project, A=(1, 10))
    assert "reason=provider_delay" in project.run("sync", expect=1).stdout
    assert gaps(project) == [
        ("B", 9, 11, "provider_delay"),
        ("N", 1, 2, "not_listed"),
        ("N", 9, 11, "provider_delay"),
    ]
    assert project.value("SELECT count(*) FROM dwd.fact_candle") == 10 + 8 + 7


def test_less_than_a_session_before_the_first_record_or_after_the_last_is_a_gap(project, add):
    for symbol, first, last in [
        ("WHOLE", "01T00:00", "06T23:00"),
        ("LATE", "01T01:00", "06T23:00"),
        ("CUT", "01T00:00", "06T00:00"),
        ("SHORT", "01T00:00", "04T23:00"),
        ("NEW", "03T09:00", "06T23:00"),
    ]:
        put(project, f"data/{symbol}.csv", candles_csv(times(f"2024-01-{first}", f"2024-01-{last}", 60)))
    table, printed = add()
    assert (table["listed"], table["end"], "as ended: SHORT." in printed) == ("data", "data", True)
    load(project)
    assert [(gap[0], gap[1][8:16], gap[2][8:16], gap[3]) for gap in project.gaps("f")] == [
        ("CUT", "06T01:00", "07T00:00", "provider_delay"),
        ("LATE", "01T00:00", "01T01:00", "not_delivered"),
        ("NEW", "01T00:00", "03T09:00", "not_listed"),
        ("SHORT", "05T00:00", "07T00:00", "not_listed"),
    ]


def test_add_writes_down_the_symbols_that_have_ended_and_a_later_record_reopens_one(project, add):
    symbols(project, A=(1, 9), GONE=(1, 4), BACK=(1, 5))
    table, printed = add()
    assert "are written to f.listings.csv as ended: BACK, GONE." in printed
    assert (project.folder / table["listings"]).read_text().splitlines() == [
        "symbol,from,to,inferred",
        "BACK,2024-01-01,2024-01-05,yes",
        "GONE,2024-01-01,2024-01-04,yes",
    ]
    synced(project)
    assert is_fresh(project)
    daily(project, [10] * 5 + [None, 10], "data/BACK.csv")
    synced(project)
    assert gaps(project) == [
        ("BACK", 6, 7, "not_delivered"),
        ("BACK", 8, 10, "provider_delay"),
        ("GONE", 5, 10, "not_listed"),
    ]


def test_a_listings_file_settles_only_the_time_outside_its_rows_and_as_of_pins_it(project):
    wide_feed(project, end="2024-01-09", listings="listings.csv")
    symbols(project, A=(1, 9))
    daily(project, [None, None, 10, None, None, 10, None, None, 10], "data/B.csv")
    put(
        project,
        "listings.csv",
        "symbol,from,to",
        "B,2024-01-02,2024-01-03",
        "B,2024-01-06,2024-01-06",
        "OTHER,,",
    )
    load(project)
    assert gaps(project) == [
        ("B", 1, 2, "not_listed"),
        ("B", 2, 3, "not_delivered"),
        ("B", 4, 6, "not_listed"),
        ("B", 7, 9, "not_listed"),
    ]
    with project.database.connect() as connection:
        before = latest_commit(connection)
    put(project, "listings.csv", "symbol,from,to", "B,2024-01-03,2024-01-03", "B,2024-01-06,2024-01-06")
    with pipeline(project) as dagster:
        dagster.settle("keep_up_to_date")
    assert is_fresh(project)
    with connect(project.file) as store:
        assert store.plan("f", day(1), day(10)).records == 9 + 3
        with pytest.raises(IncompletePlanError, match="B from 2024-01-02"):
            store.plan("f", day(1), day(10), as_of=before)
    wide_feed(project, end="2024-01-09")
    load(project)
    assert {gap[3] for gap in gaps(project)} == {"not_delivered"}


def test_a_listings_file_that_cannot_be_read_is_an_error_until_it_is_mended(project):
    scripted.script(project, lacks=[["A", "2024-01-03", "2024-01-05", None]])
    project.configure(
        feed(provider=scripted.NAME, timeframe="1d", start="2024-01-01", end="2024-01-04", listings="l.csv")
    )
    put(project, "l.csv", "symbol,from,to", "A,2024-01-01,soon")
    load(project)
    assert "l.csv, line 2, column to: 'soon' is not a date" in feed_state(project).observation.error
    put(project, "l.csv", "symbol,from,to", "a,2024-01-01,2024-01-02")  # in any letter case
    with project.database.connect() as connection:
        assert source_changed(connection, project.settings, project.settings.feed("f"))
    synced(project)
    assert (is_fresh(project), gaps(project)) == (True, [("A", 3, 5, "not_listed")])


@pytest.mark.parametrize(
    "text",
    [
        "symbol,from,to\nNA,2020-01-31,2021-03-02\nB,2020-02-03,\n",
        "\ufeffOur list\r\n\r\nTicker;To;From\r\nNA;02.03.2021;31.01.2020\r\n;;\r\nB;31.12.9999;03.02.2020\r\n",
        "SYMBOL\tFROM\tTO\nNA\t1/31/2020\t3/2/2021\nB\t2/3/2020\tnull\nNA\t1/31/2020\t3/2/2021\n",
        "```csv\nsymbol,from,to\nNA,2020-01-31,2021-03-02\nB,2020-02-03,\n```\n",
        "symbol,name,ipoDate,delistingDate\n# dead\nNA,x,20200131,20210302\nB,y,20200203,\n",
    ],
)
def test_a_listings_file_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "l.csv").write_bytes(text.encode())
    assert read_listings(tmp_path / "l.csv") == {
        "NA": [Listing(date(2020, 1, 31), date(2021, 3, 2))],
        "B": [Listing(date(2020, 2, 3), date.max)],
    }


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("A,2020-01-01,2020-06-01\nA,2020-06-01,", "line 3: this listing of A overlaps the one on line 2"),
        ("A,2020-06-01,2020-01-01", "line 2: A ends on 2020-01-01, before it begins"),
        ("A,01/02/2020,03/04/2020", "line 2, column from: '01/02/2020' is not a date, or could be two"),
        ("A,2020,2021", "line 2, column from: '2020' is not a date"),
        ("A,2020-01-01,\n,2020-01-01,", "line 3, column symbol: the cell is empty"),
    ],
)
def test_a_wrong_listing_is_refused_with_its_line(tmp_path, rows, problem):
    (tmp_path / "l.csv").write_text(f"symbol,from,to\n{rows}\n")
    with pytest.raises(FileError, match=problem):
        read_listings(tmp_path / "l.csv")


def test_a_person_ends_a_symbol_for_good_until_it_is_reopened(project):
    wide_feed(project)
    symbols(project, A=(1, 6))
    daily(project, [10, None, 10], "data/B.csv")
    synced(project)
    amend(project, "delist_symbols", "2024-01-01", "2024-01-07", "bought by A")
    symbols(project, A=(1, 9))
    daily(project, [10, None, 10, None, None, None, 10], "data/B.csv")
    synced(project)
    assert gaps(project) == [
        ("B", 2, 3, "not_delivered"),
        ("B", 4, 7, "not_listed"),
        ("B", 8, 10, "not_listed"),
    ]
    amend(project, "reopen_gaps", "2024-01-04", "2024-01-10")
    assert [gap[3] for gap in gaps(project)] == ["not_delivered", "not_delivered", "not_fetched"]


def test_the_vendors_word_outranks_listed(project, monkeypatch):
    scripted.script(
        project,
        lacks=[["B", "2024-01-01", "2024-01-04", None], ["B", "2024-01-05T07:00:00Z", "2024-01-07", None]],
    )
    known = Instrument({"status": "TRADING"}, listed_from=ns("2024-01-02"))
    monkeypatch.setattr(scripted.Scripted, "instrument", lambda *_: known)
    span = {"start": "2024-01-01", "end": "2024-01-06"}
    project.configure(feed(provider=scripted.NAME, symbols=["A", "B"], timeframe="1h", listed="data", **span))
    load(project)
    assert gaps(project)[1:] == [
        ("B", 1, 2, "not_listed"),
        ("B", 2, 4, "not_delivered"),
        ("B", 5, 7, "provider_delay"),
    ]


def test_the_end_follows_the_files_but_never_moves_back_or_passes_now(project):
    def end(now=None):
        return feed_state(project, now=now).feed.last_day

    wide_feed(project)
    symbols(project, A=(1, 4))
    synced(project)
    with project.database.connect() as connection:
        before = latest_commit(connection)
    put(
        project,
        "data/A.csv",
        CANDLE_HEADER,
        *(f"{d},10,10,10,10,7" for d in [*map(day, range(1, 7)), "2099-01-01"]),
    )
    with pipeline(project) as dagster:
        dagster.settle()
    assert (end(), end(ns("2024-01-05T12:00:00Z")), is_fresh(project)) == (day(6), day(5), True)
    symbols(project, A=(1, 2))
    synced(project)
    assert (end(), is_fresh(project)) == (day(6), True)
    with connect(project.file) as store:
        assert store.plan("f", day(1), day(7)).records == 6
        with pytest.raises(IncompletePlanError, match="outside_span"):
            store.plan("f", day(1), day(7), as_of=before)


def test_only_files_have_an_end_of_their_own(project):
    project.configure(feed(provider="simulated", start="2024-01-01", end="Data"))
    with pytest.raises(SettingsError, match='end: "data" is for files'):
        project.load("f")


def test_sync_counts_the_records_beyond_a_dated_end(project, capsys):
    wide_feed(project, end="2024-01-04")
    symbols(project, A=(1, 6), B=(1, 5))
    synced(project)
    assert "f: its files hold 3 records beyond end = 2024-01-04, not loaded." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stray", "end"), [("1970-01-01T00:00:00Z", "data"), ("2026-05-01T00:00:00Z", date(2024, 1, 25))]
)
def test_add_names_a_line_that_is_years_from_the_others_and_leaves_it_out(project, add, stray, end):
    hours = list(times("2024-01-01T00:00", "2024-01-25T23:00", 60))
    put(project, "data/A.csv", candles_csv(hours[:300], [stray], hours[300:]))
    table, printed = add()
    assert (table["start"], table["end"]) == (date(2024, 1, 1), end)
    assert "A.csv, line 302: its time is years from the other records." in printed
    synced(project)
    assert (is_fresh(project), project.value("SELECT count(*) FROM ods.candles")) == (True, 600)


def test_an_upgrade_keeps_the_delistings_that_were_inferred_and_names_them_once(project, capsys):
    """Release 0.1.0 loaded these files with listed = "data", and called the feed fresh."""
    released = FORMAT_3 / "endings"
    shutil.copy(released / "marketdata.toml", project.file)
    restore_backup(project.database, released / "market.dump")
    settled = [("BACK", 5, 9, "not_listed"), ("GONE", 4, 9, "not_listed"), ("NEW", 1, 3, "not_listed")]
    assert gaps(project) == settled
    symbols(project, A=(1, 8), GONE=(1, 3), BACK=(1, 4), NEW=(3, 8))
    synced(project)
    assert "while others go on: BACK, GONE." in capsys.readouterr().err
    assert gaps(project) == settled
    symbols(project, BACK=(1, 6))
    synced(project)
    assert "delisted" not in capsys.readouterr().err
    assert gaps(project) == [("BACK", 7, 9, "provider_delay"), *settled[1:]]
