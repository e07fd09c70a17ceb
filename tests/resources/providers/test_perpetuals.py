"""Funding, open interest and the other series of candles, from Binance and through ccxt."""

from decimal import Decimal

import pytest

from tests.pipeline import feed_state, verdict
from tests.project import ns
from tests.resources.providers.fake_binance import HOUR, MINUTE
from tests.resources.providers.fake_futures import DAY, Contract
from tests.resources.providers.server import ms
from tests.resources.providers.stored import column, count, failure, gaps, load

LIVE = [("2023-01-01", None)]
THROUGH_CCXT = {"provider": "ccxt", "venue": "binanceusdm", "market": None, "symbols": ["*/USDT:USDT"]}
BOTH = pytest.mark.parametrize("way", [{}, THROUGH_CCXT], ids=["binance", "ccxt"])


def settlements(start, *runs):
    """Runs of so many settlements at so many hours, each stamped a little late."""
    at, rows = ms(start), []
    for number, hours in runs:
        for _ in range(number):
            at += hours * HOUR
            rows.append((at + len(rows) % 7, hours, f"0.000{len(rows) + 1:02}"))
    return rows


def at(futures, moment):
    futures.clock = lambda: ms(moment)
    return {"now": ns(moment)}


@BOTH
def test_changes_of_interval_are_no_gap_and_a_lost_settlement_is_one_until_it_comes(project, futures, way):
    futures.feed(kind="funding", start="2024-01-30", end="2024-02-03", **way)
    rows = settlements("2024-01-29T16:00", (7, 8), (16, 1), (14, 4))
    special = (rows[2][0], 0, "0.004", "Special")
    futures.contracts = {"AUSDT": Contract(LIVE, funding=[*rows[:3], special, *rows[3:30], *rows[31:]])}
    futures.page_cap, now = 3 if not way else 100, at(futures, "2024-02-10")
    load(project, **now)
    assert gaps(project, **now) == [("02-03T00:00", "02-03T04:00", "not_delivered")]
    futures.contracts["AUSDT"].funding = sorted([*rows, special], key=lambda row: row[0])
    load(project, "2024-02-03", **now)
    assert gaps(project, **now) == []
    stored = project.sql(
        "SELECT time_ns / 1000000, interval_hours, rate, mark_price FROM ods.funding WHERE rate_type = 'regular' ORDER BY 1"
    )
    # January's file has the intervals, and REST the mark prices.
    assert stored == [
        (time, hours if time < ms("2024-02-01") and not way else None, Decimal(rate), Decimal("10.5"))
        for time, hours, rate in rows[:-1]
    ]
    assert project.sql("SELECT rate FROM ods.funding WHERE rate_type = 'special'") == [(Decimal("0.004"),)]


THINNED = [
    (f"02-05T{hour:02}:00", "02-06T00:00" if hour == 20 else f"02-05T{hour + 4:02}:00", "not_delivered")
    for hour in (4, 12, 20)
]


@pytest.mark.parametrize(
    ("way", "end", "today"),
    [({}, "07", "02-20"), ({}, "07", "03-20"), (THROUGH_CCXT, "07", "02-20"), ({}, "05", "02-09")],
    ids=["rest", "archive", "ccxt", "by fundingInfo alone"],
)
def test_a_four_hourly_day_without_every_other_settlement_has_gaps(project, futures, way, end, today):
    futures.feed(kind="funding", start="2024-02-03", end=f"2024-02-{end}", **way)
    lost = {ms(f"2024-{start}") // HOUR for start, _, _ in THINNED}
    rows = [row for row in settlements("2024-02-02", (42, 4)) if row[0] // HOUR not in lost]
    futures.contracts = {"AUSDT": Contract(LIVE, funding=rows)}
    load(project, **(now := at(futures, f"2024-{today}")))
    assert [gap[:2] for gap in gaps(project, **now)] == [gap[:2] for gap in THINNED]


@pytest.mark.parametrize(
    ("venue", "kind", "hours"),
    [
        ("bybit", "funding", 8),
        ("bybit", "funding", 1),
        ("bybit", "open_interest", 1),
        ("bitget", "funding", 8),
        ("mexc", "funding", 8),
    ],
)
def test_ccxt_gives_every_row_where_pages_keep_the_newest_or_take_no_start(
    project, perpetuals, venue, kind, hours
):
    end = "2023-12-31" if hours == 8 else "2023-02-15"
    timeframe = "1h" if kind == "open_interest" else None
    perpetuals.feed(venue=venue, kind=kind, timeframe=timeframe, start="2023-01-01", end=end)
    perpetuals.times = list(range(ms("2023-01-01"), ms(end) + 40 * DAY, hours * HOUR))
    load(project)
    values = column(project, "rate" if kind == "funding" else "open_interest", kind)
    assert values == [Decimal(number) / 10**6 for number in range(1095 if hours == 8 else 1104)]
    assert gaps(project) == []


def test_a_live_feed_waits_for_the_interval_that_binance_is_now_on_and_no_longer(project, futures):
    futures.feed(kind="funding", start="2024-01-02", end=None)
    futures.contracts = {"AUSDT": Contract(LIVE, funding=settlements("2024-01-01T23:00", (17, 1), (1, 4)))}
    for moment, lacking in (("19:30", []), ("23:30", []), ("23:59", [])):
        load(project, **(now := at(futures, f"2024-01-02T{moment}")))
        assert gaps(project, **now) == lacking
    load(project, **(now := at(futures, "2024-01-03T01:17")))
    assert gaps(project, **now) == [("01-03T00:00", "01-03T01:00", "provider_delay")]


@pytest.mark.parametrize("removed", [False, True])
def test_funding_that_goes_on_after_a_settlement_is_left_out(project, futures, removed):
    futures.feed(kind="funding", end="2024-01-05", symbols=["*"])
    life, rows = [("2024-01-02T02:30", "2024-01-03T09:00")], settlements("2024-01-02", (12, 8))
    futures.contracts = {"AUSDT": Contract(life, removed, 2 * DAY, rows), "AUSDT_240329": Contract(LIVE)}
    load(project)
    assert (count(project, "funding"), feed_state(project).symbols) == (4, ("AUSDT",))
    assert gaps(project) == [
        ("01-01T00:00", "01-02T02:30", "not_listed"),
        ("01-03T16:00", "01-06T00:00", "not_listed"),
    ]


@pytest.mark.parametrize(
    ("way", "timeframe", "minutes"), [({}, None, 5), ({}, "1h", 60), (THROUGH_CCXT, "1h", 60)]
)
def test_open_interest_has_its_true_times_across_the_archives_change_of_labels_and_rest(
    project, futures, way, timeframe, minutes
):
    futures.feed(kind="open_interest", timeframe=timeframe, start="2026-06-24", end=None, **way)
    futures.contracts = {"AUSDT": Contract(LIVE, lost={ms("2026-06-25T07:00")})}
    load(project, **(now := at(futures, "2026-06-26T03:01")))
    assert gaps(project, **now) == [
        ("06-25T07:00", "06-25T07:05" if minutes == 5 else "06-25T08:00", "not_delivered")
    ]
    # The fake's open interest spells the time at which it held.
    spelled = "to_char(measured_at AT TIME ZONE 'UTC', 'DDHH24MI')::numeric"
    assert project.sql(f"SELECT count(*), bool_and(open_interest = {spelled}) FROM ods.open_interest") == [
        (51 * 60 // minutes, True)
    ]


@pytest.mark.parametrize("timeframe", ["5m", "1h"])
def test_rests_labels_are_moved_where_the_archive_shows_them_to_be_early_too(project, futures, timeframe):
    futures.feed(kind="open_interest", timeframe=timeframe, start="2026-07-02", end=None)
    futures.contracts, futures.rest_early = {"AUSDT": Contract(LIVE)}, 5 * MINUTE
    load(project, **(now := at(futures, "2026-07-02T03:01")))
    spelled = "to_char(measured_at AT TIME ZONE 'UTC', 'DDHH24MI')::numeric"
    assert project.sql(f"SELECT count(*), bool_and(open_interest = {spelled}) FROM ods.open_interest") == [
        (37 if timeframe == "5m" else 4, True)
    ]
    assert gaps(project, **now) == []


@pytest.mark.parametrize(
    ("day", "early", "said"),
    [("2026-07-02", -5, "-5 minutes"), ("2024-01-02", 5, "+5 minutes"), ("2026-07-02", 60, "disagrees")],
)
def test_any_other_difference_between_rest_and_the_archive_stores_neither(project, futures, day, early, said):
    futures.feed(kind="open_interest", start=day, end=day)
    futures.contracts, futures.rest_early = {"AUSDT": Contract(LIVE)}, early * MINUTE
    assert said in failure(project, **at(futures, day.replace("-02", "-05")))
    assert count(project, "open_interest") == 0


def test_open_interest_from_before_the_archives_first_file_is_beyond_history(project, futures):
    futures.feed(kind="open_interest", end="2024-01-04")
    futures.contracts = {"AUSDT": Contract(LIVE, measured_from=ms("2024-01-03") + MINUTE)}
    load(project, **(now := at(futures, "2024-03-01")))
    assert gaps(project, **now) == [("01-01T00:00", "01-03T00:00", "beyond_history")]
    assert len(futures.asked("openInterestHist")) == 1


@BOTH
@pytest.mark.parametrize(("series", "close"), [("mark", "100.5"), ("index", "1"), ("premium", "0")])
def test_other_series_load_though_they_are_flat_and_have_no_volume(project, futures, way, series, close):
    futures.feed(series=series, start="2024-01-31", end=None, **way)
    futures.contracts = {"AUSDT": Contract(LIVE)}
    load(project, **(now := at(futures, "2024-02-02T06:10")))
    assert column(project, "close", "candles") == [Decimal(close)] * 54
    assert verdict(project, **now).startswith("status=fresh")


def test_ccxt_says_what_an_exchange_lacks(project, kraken):
    kraken.feed(kind="funding")
    assert "ccxt cannot ask kraken for past funding" in failure(project)


@pytest.mark.parametrize("settings", [{"kind": "funding"}, {"kind": "open_interest"}, {"series": "premium"}])
def test_check_provider_covers_them_and_picks_a_live_symbol_of_a_pattern(project, futures, run, settings):
    futures.feed(symbols=["*"], **settings)
    futures.contracts = {
        "AUSDT": Contract([("2022-01-01", "2022-01-02")]),
        "BUSDT": Contract(LIVE, funding=settlements("2023-12-31", (9, 8))),
    }
    printed = run("check-provider f").out
    assert "ok    two halves make the whole" in printed
    if settings == {"kind": "funding"}:
        futures.contracts["BUSDT"].funding = [(ms("2024-01-01") + n * MINUTE, 8, "0.1") for n in range(9)]
        assert "estimates and not settlements" in run("check-provider f", expect=1).out
