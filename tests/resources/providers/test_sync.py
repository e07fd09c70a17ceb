"""The providers under the real `marketdata sync`."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from marketdata_assets import loader
from resources.core.intervals import Span
from resources.core.times import to_ns
from tests.project import ns
from tests.resources.providers.fake_binance import HOUR, bars
from tests.resources.providers.fake_vendors import ALPACA_KEYS, stock_bar
from tests.resources.providers.server import Reply, ms
from tests.resources.providers.stored import count, failure, gaps, load


def test_a_barred_region_is_an_error_with_no_quick_retry(project, binance):
    binance.feed(end="2024-01-05")
    binance.fail("/", Reply({"code": 0, "msg": "Service unavailable from a restricted location"}, 451))
    done = project.run("sync", expect=3)
    assert "refuses this region" in done.stdout + done.stderr
    assert (len(binance.requests), [gap[2] for gap in gaps(project)]) == (1, ["fetch_failed"])


def test_an_interrupted_backfill_resumes_after_its_last_committed_day(project, binance, monkeypatch):
    binance.feed(end="2024-01-06")
    binance.bars = bars("2024-01-03T12:00", "2024-01-07")
    monkeypatch.setattr("marketdata_assets.ingest.fetch.request.SECONDS_PER_LOAD", 0)
    monkeypatch.setattr("marketdata_assets.ingest.fetch.batch.SECONDS_PER_BATCH", 0)

    def interrupt(span):
        if span.end > ns("2024-01-04"):
            raise KeyboardInterrupt

    settings = project.settings
    with (
        pytest.raises(KeyboardInterrupt),
        loader.open_loader(settings, project.database, settings.feed("f")) as run,
    ):
        run.on_progress = interrupt
        run.load("BTCUSDT", Span(ns("2024-01-01"), ns("2024-01-07")))
    assert count(project) == 720 + 1440

    binance.requests.clear()
    assert "status=fresh" in project.run("sync").stdout
    pages = [request.query for request in binance.asked("/api/v3/klines") if request.query["limit"] != "1"]
    assert min(int(query["startTime"]) for query in pages) == ms("2024-01-05")
    binance.requests.clear()
    project.run("sync")
    assert (count(project), binance.requests) == (720 + 3 * 1440, [])


def test_a_correction_of_a_recent_bar_arrives_with_a_later_sync(project, binance):
    now = datetime.now(UTC)
    start, end = (f"{now + timedelta(days=days):%F}" for days in (-2, 2))
    binance.feed(start=start, end=None, timeframe="1h")
    binance.bars = bars(start, end, HOUR)
    load(project, now=to_ns(now - timedelta(hours=13)))
    binance.bars[3][4] = "100.75"
    project.run("sync")
    assert project.sql("SELECT close::text FROM ods.candles WHERE revision = 2") == [("100.75",)]


def test_validate_shows_the_size_of_a_large_backfill_without_asking_the_vendor(project, binance):
    binance.feed(kind="trades", end="2024-12-31")
    # Only the private server's disk can be measured.
    done = project.run("validate", MARKETDATA_DATABASE_URL="")
    assert re.search(r"366,000,000 rows.* GB.* free", done.stdout + done.stderr)
    assert binance.requests == []


def test_keys_reach_no_output_file_or_dagster_table(project, alpaca):
    alpaca.feed()
    alpaca.rows["1Min"]["AAA"] = [stock_bar("2024-01-02T15:00:00Z")]
    wrong = "wrong-secret-77d1e4"
    done = project.run("sync", expect=3, APCA_API_SECRET_KEY=wrong)
    assert "APCA_API_SECRET_KEY" in done.stdout + done.stderr
    tables = project.sql(
        "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables"
        " WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
    )
    kept = [str(project.sql(f"SELECT t::text FROM {table} t")) for [table] in tables]
    kept += [path.read_text(errors="replace") for path in project.folder.rglob("*") if path.is_file()]
    everything = "".join([done.stdout, done.stderr, *kept])
    assert "PIPELINE_START" in everything  # Dagster's own records are among those searched
    assert wrong not in everything
    assert ALPACA_KEYS["APCA_API_KEY_ID"] not in everything


@pytest.mark.parametrize("name", ["tiingo", "massive"])
def test_a_key_is_in_no_error_and_follows_no_redirect(project, request, monkeypatch, name):
    vendor, other = request.getfixturevalue(name), request.getfixturevalue("binance")
    vendor.feed()
    monkeypatch.setenv(f"{name.upper()}_API_KEY", "wr0ng")  # too short for any later redaction
    cause = failure(project)
    assert (f"{name.upper()}_API_KEY" in cause, "[key]" in cause, "wr0ng" in cause) == (True, True, False)
    vendor.fail("/", Reply(b"", 302, {"Location": f"{other.url}/elsewhere"}))
    other.fail("/", Reply(b"", 400))
    failure(project)
    assert ["wr0ng" in str(each) for each in other.requests] == [False]
