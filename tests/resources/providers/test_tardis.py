import gzip

import pytest

from marketdata_assets.api import connect
from resources.core.times import HOUR
from tests.books import levels, market, tardis_csv
from tests.project import ns
from tests.resources.providers.fake_vendors import FakeTardis
from tests.resources.providers.server import Reply
from tests.resources.providers.stored import count, failure, gaps, ids, load, vouched


def noon(day, number):
    return number, f"{day}T12:00:00", f"{day}T12:00:00.002"


def test_a_days_trades_are_gathered_from_the_files_on_either_side(project, tardis):
    tardis.feed(start="2024-01-10", end="2024-01-10")
    tardis.publish_trades(
        "2024-01-09", noon("2024-01-09", 1), (2, "2024-01-10T00:00:00.001", "2024-01-09T23:59:59.999")
    )
    tardis.publish_trades("2024-01-10", noon("2024-01-10", 3))
    tardis.publish_trades(
        "2024-01-11", (4, "2024-01-10T23:59:59.999", "2024-01-11T00:00:00.002"), noon("2024-01-11", 5)
    )
    load(project)
    assert (ids(project), vouched(project)) == ([2, 3, 4], [("01-10T00:00", "01-11T00:00")])


def test_each_file_is_downloaded_once_and_a_day_not_yet_exported_is_a_delay(project, tardis):
    tardis.feed(start="2024-02-27", end="2024-03-02")
    for day in (27, 28, 29):
        tardis.publish_trades(f"2024-02-{day}", noon(f"2024-02-{day}", day))
    load(project)
    assert (ids(project), gaps(project)) == ([27, 28, 29], [("03-01T00:00", "03-03T00:00", "provider_delay")])
    assert vouched(project) == [("02-27T00:00", "02-29T00:00")]  # the 29th's last trades may be yet to come
    paths = [request.path for request in tardis.requests]
    assert len(paths) == len(set(paths))


@pytest.mark.parametrize(
    "empty",
    [b"", gzip.compress(b""), gzip.compress(FakeTardis.TRADES_HEADER.encode() + b"\n")],
    ids=["no bytes", "no header", "a header"],
)
def test_an_empty_file_is_no_trades_unless_an_incident_covers_it(project, tardis, empty):
    tardis.feed(end="2024-01-03")
    tardis.files = {("trades", f"2024-01-0{day}"): empty for day in (1, 2, 3)}
    tardis.incidents = [
        {"from": "2024-01-02T03:00:00.000Z", "to": "2024-01-02T09:00:00.000Z", "status": "resolved"}
    ]
    load(project)
    assert gaps(project) == [("01-02T00:00", "01-03T00:00", "not_delivered")]


def test_an_incident_is_a_gap_though_its_day_has_other_trades(project, tardis):
    tardis.feed(end="2024-01-01")
    tardis.publish_trades("2024-01-01", noon("2024-01-01", 1))
    tardis.publish_trades("2024-01-02", noon("2024-01-02", 2))
    tardis.incidents = [{"from": "2024-01-01T03:00:00.000Z", "to": "2024-01-01T09:00:00.000Z"}]
    load(project)
    assert gaps(project) == [("01-01T03:00", "01-01T09:00", "not_delivered")]


def test_with_no_key_each_first_of_the_month_loads_and_other_days_ask_for_one(project, tardis, monkeypatch):
    monkeypatch.delenv("TARDIS_API_KEY")
    tardis.feed(end="2024-02-01")
    tardis.publish_trades("2024-01-01", noon("2024-01-01", 1))
    tardis.publish_trades("2024-02-01", noon("2024-02-01", 2))
    assert all("Set TARDIS_API_KEY" in failed.cause for failed in project.load("f").failures)
    assert (ids(project), gaps(project)) == ([1, 2], [("01-02T00:00", "02-01T00:00", "fetch_failed")])
    assert len(tardis.requests) < 8


def test_a_gzip_that_ends_early_is_never_taken_for_the_day(project, tardis):
    tardis.feed(kind="quotes")
    tardis.fail(".csv.gz", Reply(gzip.compress(b"timestamp\n" + b"1\n" * 1000)[:-9]))
    assert "a whole gzip file" in failure(project)


def test_an_outage_on_the_next_days_file_fails_the_day_rather_than_cut_it_short(project, tardis):
    tardis.feed()
    tardis.publish_trades("2024-01-01", noon("2024-01-01", 1))
    tardis.fail("2024/01/02", Reply(b"", 503))
    assert "503" in failure(project)
    assert count(project, "trades") == 0


def test_time_outside_a_symbols_range_is_settled(project, tardis):
    tardis.feed(end="2024-01-05")
    tardis.symbols[0] = tardis.symbol("BTCUSDT", "2024-01-03", "2024-01-04")
    load(project)
    assert gaps(project) == [
        ("01-01T00:00", "01-03T00:00", "not_listed"),
        ("01-05T00:00", "01-06T00:00", "not_listed"),
    ]


def test_time_before_tardis_covered_the_exchange_is_beyond_history(project, tardis):
    tardis.feed(start="2019-11-01", end="2019-11-17")
    load(project)
    assert gaps(project) == [("11-01T00:00", "11-17T00:00", "beyond_history")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"symbols": ["BTCUSTD"]}, "Did you mean 'BTCUSDT'"),
        ({"venue": "binance-future"}, "exchange's id at Tardis"),
    ],
)
def test_a_mistyped_name_is_an_error(project, tardis, settings, message):
    tardis.feed(**settings)
    assert message in failure(project)


def test_the_day_that_a_symbols_range_ends_on_is_settled_if_tardis_says_it_is_outside(project, tardis):
    tardis.feed(end="2024-01-03")
    tardis.symbols[0] = tardis.symbol("BTCUSDT", "2019-11-17", "2024-01-02")
    tardis.publish_trades("2024-01-01", noon("2024-01-01", 1))
    tardis.fail("2024/01/02", Reply({"code": 140, "message": "Requested dataset is not available."}, 400))
    load(project)
    assert (ids(project), gaps(project)) == ([1], [("01-02T00:00", "01-04T00:00", "not_listed")])


def test_books_are_whole_from_day_to_day_and_an_incident_lasts_until_a_snapshot(project, tardis):
    messages = market(count=96, start=ns("2024-01-01") + 10**8, step=HOUR // 2, snapshots=(0, 48, 60))
    tardis.symbols[0]["dataTypes"].append("incremental_book_L2")
    for day, its in (("2024-01-01", messages[:48]), ("2024-01-02", messages[48:])):
        tardis.files["incremental_book_L2", day] = gzip.compress(tardis_csv(its, "BTCUSDT").encode())
    tardis.incidents = [{"from": "2024-01-02T03:10:00.000Z", "to": "2024-01-02T03:20:00.000Z"}]
    tardis.feed(kind="book", start="2024-01-01", end="2024-01-02")
    load(project)
    assert [gap[:2] for gap in gaps(project)] == [
        ("01-02T03:10", "01-02T03:20"),
        ("01-02T03:20", "01-02T06:00"),
    ]
    assert levels(connect(project.file).book("f", "2024-01-02T23:59:59Z")) == levels(messages[-1])
