"""The providers under the real `marketdata sync`."""

from datetime import UTC, datetime, timedelta

from tests.providers.fake_binance import HOUR, bars
from tests.providers.fake_vendors import ALPACA_KEYS, stock_bar
from tests.providers.server import Reply
from tests.providers.stored import count


def test_a_barred_region_is_an_error_and_then_a_new_listing_loads_once(project, binance):
    binance.feed(end="2024-01-05")
    binance.fail("/", Reply({"code": 0, "msg": "Service unavailable from a restricted location"}, 451))
    done = project.run("sync", expect=3)
    assert "refuses this region" in done.stdout + done.stderr
    assert len(binance.requests) == 1
    assert [gap["reason"] for gap in project.jsonl("gaps", expect=None)] == ["fetch_failed"]

    binance.interfere = lambda request: None
    binance.bars = bars("2024-01-04T12:00", "2024-01-06")
    assert "status=fresh" in project.run("sync").stdout
    binance.requests.clear()
    project.run("sync")
    assert (count(project), binance.requests) == (2160, [])


def test_a_correction_of_a_recent_bar_arrives_with_a_plain_sync(project, binance):
    now = datetime.now(UTC)
    start, tomorrow = (f"{now + timedelta(days=days):%F}" for days in (-1, 2))
    binance.feed(start=start, end=None, timeframe="1h", refresh="1s")
    binance.bars = bars(start, tomorrow, HOUR)
    project.run("sync")
    binance.bars[3][4] = "100.75"
    project.run("sync")
    assert project.sql("SELECT close::text FROM ods.candles WHERE revision = 2") == [("100.75",)]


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
