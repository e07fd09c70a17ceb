"""Many symbols to a commit, and files that only grow."""

import hashlib
import os
import random
import signal
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from marketdata_assets.ingest.fetch import batch, file_index
from marketdata_assets.ingest.fetch.file_changes import rescanned
from marketdata_assets.loader import open_loader
from marketdata_assets.scheduling.work import RetryMode, updates
from resources.core.errors import MarketdataError
from resources.core.intervals import Span, clip
from resources.core.processes import in_processes
from resources.providers.files import appended, cache
from resources.providers.files.listing import ListedFile
from resources.providers.files.scan import Scan
from resources.readers.reader import RecordFile
from resources.store.file_index import FileDays, FileFacts
from resources.store.ledger import read_coverage
from tests.builders import feed
from tests.pipeline import feed_state, synced
from tests.project import ns
from tests.seeds import seeds
from tests.small_files import column, daily, daily_feed, is_fresh, load, minute, put

SYMBOLS = [f"S{number}" for number in range(8)]
HEADER = "time,price,size,trade_id"
ONE_DAY = {"start": "2024-01-01", "end": "2024-01-01"}
needs_workers = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="there would be no workers"
)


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


def load_all(project, end="2024-01-06"):
    with open_loader(project.settings, project.database, project.settings.feed("f")) as run:
        run.prepare()
        run.load_all(dict.fromkeys(SYMBOLS, (Span(ns("2024-01-01"), ns(end)),)))
    return run.outcome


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
        for rows in batches(self):
            counts.append(len(rows))
            yield rows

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
        assert not project.load("f", "2024-01-01" if count == 2000 else "2024-01-02", "2024-01-02").failures
        assert sum(parsed) == 2000 if count == 2000 else sum(parsed) < 600
    assert (column(project, "trade_id"), is_fresh(project)) == (list(map(str, range(2880))), True)
    # Its days have the digests that a whole reading gives, so that finds no change.
    changes = project.value("SELECT count(*) FROM marketdata.ledger WHERE event = 'change'")
    put(project, "data/a.csv", HEADER, *trades(2880))
    load(project)
    assert project.value("SELECT count(*) FROM marketdata.ledger WHERE event = 'change'") == changes


@pytest.mark.parametrize(("free", "most", "again"), [(10**9, 80_000, 0), (4 * 80_000, 10**9, 2)])
def test_a_feed_larger_than_the_cache_is_parsed_again_only_where_the_disk_is_short(
    project, parsed, monkeypatch, free, most, again
):
    monkeypatch.setattr(file_index, "_SECONDS_PER_COMMIT", -1)
    monkeypatch.setattr(cache, "MAX_BYTES", most)
    monkeypatch.setattr(cache, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=free)))
    for part in range(6):
        put(project, f"data/{part}.csv", HEADER, *trades(1500)[250 * part :][:250])
    load(project)
    assert (len(column(project, "trade_id")), parsed) == (1500, [250] * (6 + again))
    assert len(list(project.settings.home.glob("scratch/*/*.arrow"))) == 4  # at about 19 KB each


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


class DailyFiles:
    """A file for each symbol, and the close that each day should have."""

    def __init__(self, project):
        project.configure(
            feed(symbols=None, path="data/{symbol}.csv", timeframe="1d", start="2024-01-01", end="2024-03-31")
        )
        self.project, self.closes = project, {symbol: {} for symbol in SYMBOLS}
        self.lines = {symbol: ["date,open,high,low,close,volume"] for symbol in SYMBOLS}
        self.lines["S7"] = ["date,close,open,high,low,volume"]

    def add(self, symbol, close, day=None):
        day = day or max(self.closes[symbol], default=date(2024, 1, 20)) + timedelta(1)
        self.closes[symbol][day] = close
        self.lines[symbol].append(
            f"{day},{close},150,200,100,7" if symbol == "S7" else f"{day},150,200,100,{close},7"
        )

    def write(self):
        for symbol, lines in self.lines.items():
            path, text = self.project.folder / f"data/{symbol}.csv", "\n".join([*lines, ""])
            if not path.exists() or path.read_text() != text:
                put(self.project, f"data/{symbol}.csv", *lines)

    def load(self):
        self.write()
        return load_all(self.project, "2024-04-01")

    def assert_stored(self):
        stored = self.project.sql(
            """SELECT DISTINCT ON (1, 2) symbol, trading_day, close FROM ods.candles
            WHERE retracted_by IS NULL ORDER BY 1, 2, revision DESC"""
        )
        assert stored == [(s, *bar) for s in SYMBOLS for bar in sorted(self.closes[s].items())]


def test_small_files_that_each_gained_a_day_share_one_reading(project, parsed):
    files = DailyFiles(project)
    for close in range(110, 140):
        for symbol in SYMBOLS:
            files.add(symbol, close)
    files.load()
    for close in (101, 102):
        for number, symbol in enumerate(SYMBOLS):
            files.add(symbol, close + number)
        parsed.clear()
        index_and_load_last_day(files)
        # The start of one file twice, seven new lines, and all of the file with other columns.
        assert sum(parsed) <= 3 * 32 + 7
        files.assert_stored()


@seeds(3)
def test_reading_on_gives_what_whole_readings_give_however_the_files_change(project, monkeypatch, seed):
    monkeypatch.setattr(file_index, "_FILES_PER_GROUP", 4 + seed % 3 * 2)  # two processes, or one
    monkeypatch.setattr(batch, "SYMBOLS_PER_BATCH", 4 + seed % 3 * 2)
    files, chance = DailyFiles(project), random.Random(seed)
    for turn in range(5):
        for symbol in SYMBOLS:
            event = chance.choice(["day"] * 9 + ["none", "earlier", "blank", "corrected"]) if turn else "day"
            if event == "corrected":
                day = date.fromisoformat(files.lines[symbol].pop(1)[:10])
                files.add(symbol, chance.randint(100, 200), day)
                files.lines[symbol].insert(1, files.lines[symbol].pop())
            if event == "earlier":
                files.add(symbol, 111, min(files.closes[symbol]) - timedelta(1))
            if event == "blank":
                files.lines[symbol].append("")
            for _ in range(0 if event == "none" else chance.randint(1, 3) + 4 * (not turn)):
                files.add(symbol, chance.randint(100, 200))
        assert not files.load().failures
        files.assert_stored()
    index = "SELECT path, days FROM marketdata.source_days ORDER BY 1"
    read_on = project.sql(index)
    for symbol, lines in files.lines.items():
        put(project, f"data/{symbol}.csv", *lines)
    files.load()
    assert project.sql(index) == read_on


def test_a_bad_new_line_in_one_of_many_files_names_its_own_file_and_line(project):
    files = DailyFiles(project)
    for turn in range(3):
        for symbol in SYMBOLS:
            files.add(symbol, "oops" if (turn, symbol) == (2, "S2") else 120)
        failures = files.load().failures
    assert {failure.symbol for failure in failures} == {"S2"}
    assert "S2.csv, line 4" in failures[0].cause
    files.closes["S2"].popitem()
    files.assert_stored()


def test_a_new_bar_that_is_still_forming_makes_no_symbol_of_the_file_name(wide):
    for days in (4, 5):
        for symbol in SYMBOLS:
            bars = (f"{symbol}.US,2024-01-0{day},1,1,1,1,7" for day in range(1, days + 1))
            put(wide, f"data/{symbol}.csv", "symbol,date,open,high,low,close,volume", *bars)
            os.utime(wide.folder / f"data/{symbol}.csv", ns=(0, ns("2024-01-05T12:00:00Z")))
        assert not wide.load("f").failures
    assert wide.sql("SELECT DISTINCT symbol FROM marketdata.ledger ORDER BY 1") == [
        (f"{symbol}.US",) for symbol in SYMBOLS
    ]


def test_a_short_bar_that_is_stamped_at_its_close_opens_where_its_own_file_says(project):
    project.configure(feed(symbols=None, path="data/{symbol}.csv", timeframe="1h", stamp="close", **ONE_DAY))
    closes = {symbol: ["01:00", "02:00", "03:00", "04:00"] for symbol in SYMBOLS}
    closes["S0"][-1] = "03:30"
    for count in (3, 4):
        for symbol, times in closes.items():
            bars = (f"2024-01-01T{time}:00Z,1,1,1,1,7" for time in times[:count])
            put(project, f"data/{symbol}.csv", "time,open,high,low,close,volume", *bars)
        project.load("f")
    assert project.sql("SELECT DISTINCT time_ns FROM ods.candles ORDER BY 1") == [
        (ns(f"2024-01-01T0{hour}:00:00Z"),) for hour in range(4)
    ]


def test_a_file_that_is_mostly_new_lines_is_judged_by_itself(project):
    project.configure(feed(symbols=None, path="data/{symbol}.csv", timeframe="5m", **ONE_DAY))
    for count in (99, 100):
        for symbol in SYMBOLS:
            minutes = range(0, 5 * count, 5) if symbol != "S3" else [0, 5, *range(10, 40 * (count - 99))]
            bars = (f"{minute(number)},1,1,1,1,7" for number in minutes)
            put(project, f"data/{symbol}.csv", "time,open,high,low,close,volume", *bars)
        failures = project.load("f").failures
    assert {(each.symbol, "its bars are 1m apart" in each.cause) for each in failures} == {("S3", True)}


@pytest.fixture
def grown(project):
    """Files that were loaded, and are about to gain a day each."""
    files = DailyFiles(project)
    for _ in range(5):
        for symbol in SYMBOLS:
            files.add(symbol, 110)
    files.load()
    for number, symbol in enumerate(SYMBOLS):
        files.add(symbol, 120 + number)
    return files


def index_and_load_last_day(files):
    files.write()
    project = files.project
    with open_loader(project.settings, project.database, project.settings.feed("f")) as run:
        run.prepare()
        run.load_all(dict.fromkeys(SYMBOLS, (run.calendar.span_of(max(files.closes["S0"])),)))
    return run.outcome


def test_new_lines_do_not_escape_a_checksum(project, grown):
    digest = hashlib.sha256((project.folder / "data/S2.csv").read_bytes()).hexdigest()
    project.write("data/S2.csv.CHECKSUM", digest)
    [failure] = index_and_load_last_day(grown).failures
    assert "S2.csv: it does not match the checksum" in failure.cause


def test_files_that_change_as_they_are_joined_give_no_symbol_the_line_of_another(grown, monkeypatch):
    grown.add("S1", 121)  # so that the line of the next file is too old for this one
    grown.load()
    for number, symbol in enumerate(SYMBOLS):
        grown.add(symbol, 140 + number)
    splice = appended.splice

    def changing(*arguments):
        monkeypatch.setattr(appended, "splice", splice)
        del grown.lines["S1"][-1], grown.closes["S1"][max(grown.closes["S1"])]
        grown.add("S5", 130)
        grown.write()
        return splice(*arguments)

    monkeypatch.setattr(appended, "splice", changing)
    index_and_load_last_day(grown)
    query = "SELECT symbol, close FROM ods.candles WHERE close >= 140 ORDER BY 1"
    assert grown.project.sql(query) == [(f"S{n}", 140 + n) for n in range(8) if n != 1]


def test_a_correction_that_only_a_load_has_read_is_found_by_the_next_survey(project, grown):
    grown.load()
    with open_loader(project.settings, project.database, project.settings.feed("f")) as run:
        day = run.calendar.span_of(max(grown.closes["S0"]))
        for cached in run.provider.context.scratch.glob("*.arrow"):
            cached.unlink()
        for symbol in SYMBOLS:  # the files are listed for the first, and S1 then changes
            run.load(symbol, day)
            grown.lines["S1"][1] = grown.lines["S1"][1].replace(",110,", ",111,")
            grown.write()
    for symbol in SYMBOLS:
        grown.add(symbol, 130)
    index_and_load_last_day(grown)
    with project.database.connect() as connection:
        assert clip(read_coverage(connection, "f")["S1"].changed, Span(ns("2024-01-21"), ns("2024-01-22")))


def test_the_cache_keeps_one_entry_for_a_small_file_however_often_it_grows(project, grown):
    for _ in range(2):
        index_and_load_last_day(grown)
        for symbol in SYMBOLS:
            grown.add(symbol, 130)
    assert len(list(project.settings.home.rglob("*.arrow"))) == len(SYMBOLS)


def test_nothing_is_read_on_from_a_file_that_had_lost_rows_while_it_was_being_written():
    file = ListedFile(Path(), "a.csv", "A", "new", 0, 0)
    before = {"A": FileDays(FileFacts("a.csv", "old"), "A", np.array([[1, 5, 77]]))}
    versions = [
        rescanned(file, Scan({"A": {1: (rows, 88), 2: (5, 99)}}, at_rest=False), before, 0).file.version
        for rows in (4, 6)
    ]
    assert versions == ["", "new"]


def test_groups_of_files_are_bounded_by_bytes_and_more_tightly_where_a_file_may_hold_a_market():
    def lengths(symbol, size):
        files = [ListedFile(Path(), f"{n}", symbol, "", 0, 0, size=size) for n in range(100)]
        return list(map(len, file_index._groups(files)))

    assert lengths("A", 1000) == lengths(None, 1000) == [64, 36]
    assert (lengths("A", 2**23), lengths(None, 2**20)) == ([4] * 25, [4] * 25)
    assert lengths("A", 2**30) == [1] * 100


@needs_workers
def test_a_worker_that_is_killed_is_a_clear_error():
    with pytest.raises(MarketdataError, match="memory"):
        list(in_processes(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(9)))


@needs_workers
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_when_their_parent_is_stopped(how):
    program = """
import os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
from resources.core.processes import in_processes
list(in_processes(lambda _: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600)), range(9)))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        workers = {int(parent.stdout.readline()) for _ in range(2)}
        parent.send_signal(how)
        assert len(workers - {parent.pid}) == 2
        assert parent.communicate(timeout=60)[0] == b""  # it ends once no process holds the pipe


def test_a_file_for_each_day_is_opened_once_for_all_its_symbols_and_each_is_named(project, monkeypatch):
    def save(day, close=100):
        rows = (f"{symbol},2024-01-0{day},100,200,100,{close + at},1" for at, symbol in enumerate("ABC"))
        put(project, f"data/{day}.csv", "symbol,date,open,high,low,close,volume", *rows)

    project.configure(feed(timeframe="1d", symbols=[], start="2024-01-01", end="2024-01-05"))
    for day in range(1, 6):
        save(day)
    opened, read = [], cache.Cached._batch
    monkeypatch.setattr(cache.Cached, "_batch", lambda *given: opened.append(1) or read(*given))
    with open_loader(project.settings, project.database, project.settings.feed("f")) as loader:
        loader.prepare()
        loader.load_all(dict.fromkeys("ABC", (Span(ns("2024-01-01"), ns("2024-01-06")),)))
    assert (loader.outcome.totals, len(opened)) == ((15, 0, 0), 5)
    sources = "SELECT source FROM marketdata.ledger WHERE event = 'load' AND symbol = 'B'"
    assert project.value(sources).split() == [f"data/{day}.csv" for day in range(1, 6)]
    save(3, close=150)
    assert project.load("f").totals == (0, 12, 3)
    revised = (
        "SELECT symbol, extract(day FROM trading_day), close FROM ods.candles WHERE revision = 2 ORDER BY 1"
    )
    assert project.sql(revised) == [("A", 3, 150), ("B", 3, 151), ("C", 3, 152)]
    assert project.gaps("f") == []


def test_corrections_with_few_bars_between_them_are_one_load(project):
    daily_feed(project, 9)
    daily(project, [100] * 9)
    project.load("f")
    daily(project, [101, 100, 101, 100, 100, 101, 100, 100, 100])
    with open_loader(project.settings, project.database, project.settings.feed("f")) as loader:
        loader.prepare()
    assert updates(feed_state(project), RetryMode.ALL) == {"A": ((ns("2024-01-01"), ns("2024-01-07")),)}
