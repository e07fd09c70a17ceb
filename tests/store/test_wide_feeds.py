"""Many symbols to a commit, and files that only grow."""

import pytest

from marketdata_assets.ingest import survey
from marketdata_assets.ingest.loader import open_loader
from resources.core.intervals import Span
from resources.providers.files import appended, cache
from resources.readers.reader import RecordFile
from tests.builders import feed
from tests.pipeline import synced
from tests.project import ns
from tests.trust.files import column, daily, is_fresh, load, minute, put

SYMBOLS = [f"S{number}" for number in range(8)]
HEADER = "time,price,size,trade_id"


@pytest.fixture
def wide(project):
    project.configure(
        feed(
            symbols=None,
            path="data/{symbol}.csv",
            timeframe="1d",
            start="2024-01-01",
            end="2024-01-05",
            dwd=[],
        )
    )
    for symbol in SYMBOLS:
        daily(project, [10] * 5, f"data/{symbol}.csv")
    return project


def load_all(project):
    with open_loader(project.settings, project.database, project.settings.feed("f")) as loader:
        loader.survey()
        loader.load_all(dict.fromkeys(SYMBOLS, (Span(ns("2024-01-01"), ns("2024-01-06")),)))
    return loader.outcome


def test_symbols_share_a_commit(wide):
    assert load_all(wide).totals == (8 * 5, 0, 0)
    assert wide.sql("SELECT count(*), count(DISTINCT xmin::text) FROM ods.candles") == [(8 * 5, 1)]


@pytest.mark.parametrize(
    ("table", "condition"),
    [("ods.candles", "symbol <> 'S3'"), ("marketdata.ledger", "(symbol, event) <> ('S3', 'load')")],
)
def test_a_symbol_that_the_database_refuses_undoes_no_other(wide, table, condition):
    wide.sql(f"ALTER TABLE {table} ADD CHECK ({condition})")
    outcome = load_all(wide)
    assert (wide.value("SELECT count(*) FROM ods.candles"), outcome.totals) == (7 * 5, (7 * 5, 0, 0))
    assert [(gap[0], gap[3]) for gap in wide.gaps("f")] == [("S3", "fetch_failed")]


def test_symbols_that_did_not_change_get_no_entry(wide):
    synced(wide)
    last = wide.value("SELECT max(id) FROM marketdata.ledger")
    daily(wide, [10, 10, 11, 10, 10], "data/S5.csv")
    synced(wide)
    assert wide.sql("SELECT symbol, event FROM marketdata.ledger WHERE id > %s ORDER BY id", last) == [
        ("S5", "change"),
        ("S5", "load"),
    ]


@pytest.fixture
def parsed(project, monkeypatch):
    """How many records have been parsed since it was last cleared."""
    counts, batches = [], RecordFile._batches

    def counting(self):
        for batch in batches(self):
            counts.append(len(batch))
            yield batch

    monkeypatch.setattr(RecordFile, "_batches", counting)
    monkeypatch.setattr(appended, "_HEAD_BYTES", 500)
    monkeypatch.setattr(appended, "WORTH_IT_BYTES", 1000)
    project.configure(feed(kind="trades", start="2024-01-01", end="2024-01-02"))
    return counts


def trades(count):
    return [f"{minute(n)},{100 + n % 7},1,{n}" for n in range(count)]


def test_a_file_that_was_only_appended_to_is_read_from_where_it_ended(project, parsed):
    for count in (2000, 2500, 2880):
        parsed.clear()
        put(project, "data/a.csv", HEADER, *trades(count))
        load(project)
        assert sum(parsed) == 2000 if count == 2000 else sum(parsed) < 600
    assert (column(project, "trade_id"), is_fresh(project)) == (list(map(str, range(2880))), True)
    # Its days have the digests that a whole reading gives, so that finds no change.
    changes = project.value("SELECT count(*) FROM marketdata.ledger WHERE event = 'change'")
    put(project, "data/a.csv", HEADER, *trades(2880))
    load(project)
    assert project.value("SELECT count(*) FROM marketdata.ledger WHERE event = 'change'") == changes


def test_a_feed_larger_than_the_cache_parses_again_only_what_did_not_fit(project, parsed, monkeypatch):
    monkeypatch.setattr(survey, "_SECONDS_PER_COMMIT", -1)
    monkeypatch.setattr(cache, "MAX_BYTES", 80_000)  # four of these files, at about 19 KB each
    for part in range(6):
        put(project, f"data/{part}.csv", HEADER, *trades(1500)[250 * part :][:250])
    load(project)
    assert (len(column(project, "trade_id")), parsed) == (1500, [250] * (6 + 2))


def test_one_that_was_also_corrected_or_has_a_bad_new_line_is_read_whole(project, parsed):
    put(project, "data/a.csv", HEADER, *trades(2000))
    load(project)
    rows = trades(2880)
    rows[1000] = f"{minute(1000)},109,1,1000"
    put(project, "data/a.csv", HEADER, *rows)
    load(project)
    assert column(project, "price")[1000] == "109"
    put(project, "data/a.csv", HEADER, *rows, f"{minute(2879)},oops,1,2880")
    assert "line 2882" in project.load("f").failures[0].cause
