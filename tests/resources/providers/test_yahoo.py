import json
from decimal import Decimal

import pytest

from marketdata_assets.api import check_conformance, connect
from resources.core.errors import SettingsError
from resources.providers.yahoo.provider import YahooProvider
from tests.builders import feed
from tests.project import ns
from tests.resources.providers.fake_shares import FakeYahoo, Share, instant
from tests.resources.providers.server import HANG_UP, HTML_PAGE, Reply
from tests.resources.providers.stored import actions, column, count, failure, gaps, load

JANUARY = "2024-01-02", "2024-01-31"
PRICES = ("open", "high", "low", "close", "volume", "adj_close")


@pytest.mark.parametrize("kind", [{"kind": "candles", "timeframe": "1d"}, {"kind": "actions"}])
def test_it_conforms_and_yfinance_asks_only_the_mirror(yahoo, kind):
    yahoo.shares["AAA"] = Share.steady(*JANUARY, splits={"2024-01-10": 4}, dividends={"2024-01-22": "1"})
    days = dict(zip(("start", "end"), JANUARY, strict=True))
    check_conformance(YahooProvider, symbols=["AAA"], calendar="XNYS", base_url=yahoo.url, **kind, **days)
    paths = {request.path for request in yahoo.requests}
    assert paths >= {"/", "/v1/test/getcrumb", "/consent", "/v2/collectConsent"}
    assert yahoo.asked("chart/AAA")[0].query["crumb"] == "crumb"


@pytest.mark.parametrize(
    ("name", "calendar", "first", "last", "paid"),
    [
        (
            "AAPL-1d",
            "XNYS",
            "2020-08-31",
            "2020-11-06",
            [("2020-08-31", "split", 4), ("2020-11-06", "dividend", Decimal("0.205"))],
        ),
        ("BTC-USD-1d", "24/7", "2020-01-01", "2020-01-03", []),
        ("EURUSD-1d", "24/5", "2020-01-01", "2020-01-03", []),
        ("OCDO.L-1d", "XLON", "2020-01-02", "2020-01-02", []),
        ("WSU.DE-1d", "XETR", "2023-08-04", "2023-08-08", []),
        ("NVDA-1d-split", "XNYS", "2021-02-01", "2022-01-28", [("2021-07-20", "split", 4)]),
    ],
)
def test_its_real_replies_are_stored_to_the_digit(project, yahoo, replies, name, calendar, first, last, paid):
    yahoo.feed(calendar=calendar, start=first, end=last, actions="a")
    yahoo.fail("/chart/", Reply(body := replies(f"yahoo/{name}.json")))
    assert [project.load(feed).failures for feed in "af"] == [[], []]
    [result] = json.loads(body, parse_float=Decimal)["chart"]["result"]
    given = result["indicators"]["quote"][0] | {"adj_close": result["indicators"]["adjclose"][0]["adjclose"]}
    assert {field: column(project, field, "candles") for field in PRICES} == given
    # NVDA's was recorded without its dividends, which its adjusted close shows.
    assert {gap[3] for gap in project.gaps("f")} == ({"action_mismatch"} if "NVDA" in name else set())
    assert project.gaps("a") == []
    assert (
        project.value("SELECT min(attributes ->> 'currency') FROM ods.instruments")
        == result["meta"]["currency"]
    )
    assert actions(project) == paid


def test_its_real_empty_reply_is_a_gap_on_a_trading_day(project, yahoo, replies):
    yahoo.feed(timeframe="1m", start="2024-01-02", end="2024-01-02")
    yahoo.shares["AAA"] = Share.steady(*JANUARY)
    yahoo.interfere = lambda r: (
        Reply(replies("yahoo/AAPL-1m-empty.json")) if r.query.get("interval") == "1m" else None
    )
    load(project, now=ns("2024-01-05"))
    assert gaps(project) == [("01-02T14:30", "01-02T21:00", "not_delivered")]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (HTML_PAGE, "not with the expected JSON"),
        (Reply(b'{"chart":{"result":[{"meta":{"curr'), "not with the expected JSON"),
        (Reply({"chart": {"result": []}}, cut=True), "failed or was cut"),
        (HANG_UP, "failed or was cut"),
        (FakeYahoo.error(200, "Internal", "try later"), "try later"),
        (FakeYahoo.error(404, "Not Found", "symbol may be delisted"), "may be delisted"),
        (Reply(b"", 502), "502"),
        (Reply(b"Too Many Requests", 429), "rate limit"),
    ],
)
def test_an_error_is_never_a_time_without_actions(project, yahoo, reply, said):
    yahoo.feed(kind="actions")
    yahoo.fail("/chart/", reply)
    assert said in failure(project)
    assert [gap[2] for gap in gaps(project)] == ["fetch_failed"]


def test_a_limit_that_stays_spent_is_not_tried_for_each_symbol(project, yahoo):
    yahoo.feed(symbols=["AAA", "BBB"])
    yahoo.fail("/chart/", Reply(b"Too Many Requests", 429))
    assert (len(project.load("f").failures), yahoo.asked("chart/BBB")) == (2, [])


def test_a_row_of_nulls_and_a_reply_that_stops_early_leave_gaps(project, yahoo):
    yahoo.feed(actions="a")
    yahoo.shares["AAA"] = Share.steady("2024-01-04", "2024-01-26", listed="2024-01-04")
    yahoo.null_days = {"2024-01-17"}
    project.load("a")
    load(project)
    unlisted, late = (
        ("01-02T05:00", "01-04T05:00", "not_listed"),
        ("01-29T05:00", "02-01T05:00", "provider_delay"),
    )
    assert gaps(project) == [unlisted, ("01-17T05:00", "01-18T05:00", "not_delivered"), late]
    assert [gap[1][5:16] for gap in project.gaps("a")] == [unlisted[0], late[0]]


def test_a_day_waits_until_an_hour_after_the_close(project, yahoo):
    yahoo.feed(end=None)
    yahoo.shares["AAA"] = Share.steady("2024-01-02", "2024-01-03")
    for moment, bars in (("21:30", 1), ("22:00", 2)):
        load(project, now=ns(f"2024-01-03T{moment}"))
        assert count(project) == bars


def test_minutes_come_a_week_at_a_time_for_a_month_and_without_the_latest_price(project, yahoo):
    yahoo.feed(timeframe="1m", start="2023-12-01", end=None, max_silence="off")
    yahoo.shares["AAA"], now = Share.steady(*JANUARY), ns("2024-01-31T20:00")
    yahoo.now = lambda: now // 10**9
    real = [
        instant(f"{day} {time}") // 10**9
        for day in list(yahoo.shares["AAA"].closes)[1:]
        for time in ("09:30", "12:00")
    ]
    yahoo.minutes = sorted([*real, real[-1] + 47, instant("2024-01-30 16:00") // 10**9])
    load(project, now=now)
    assert column(project, "time_ns / 1000000000", "candles") == real
    assert gaps(project, now=now)[0] == ("12-01T14:30", "01-02T20:00", "beyond_history")


def test_an_hour_that_opens_in_the_lunch_break_is_kept(project, yahoo):
    yahoo.feed(timeframe="1h", calendar="XHKG", end="2024-01-02")
    yahoo.zone, yahoo.shares["AAA"] = "Asia/Hong_Kong", Share.steady(*JANUARY)
    times = [*(f"{hour}:30" for hour in range(9, 16)), "15:42"]
    yahoo.minutes = [instant(f"2024-01-02 {time}", yahoo.zone) // 10**9 for time in times]
    load(project, now=ns("2024-01-05"))
    assert (column(project, "time_ns / 1000000000", "candles"), gaps(project)) == (yahoo.minutes[:-1], [])


@pytest.mark.parametrize(
    ("currency", "dividend", "stored"),
    [
        ("GBp", {"amount": 5}, 5),
        ("GBp", {"amount": 0.05, "currency": "GBP"}, 5),
        ("GBP", {"amount": 500, "currency": "GBp"}, 5),
        ("ZAc", {"amount": 0.05, "currency": "ZAR"}, 5),
        ("ILS", {"amount": 500, "currency": "ILA"}, 5),
        ("GBP", {"amount": 0.125, "currency": "GBP"}, 0.125),
        ("GBp", {"amount": 0.05}, "may be in GBP"),
        ("GBp", {"amount": 0.06, "currency": "USD"}, "is in USD"),
    ],
)
def test_a_dividend_is_in_the_unit_of_the_prices_or_is_not_stored(project, yahoo, currency, dividend, stored):
    yahoo.feed(kind="actions", calendar="XLON")
    yahoo.currency, yahoo.zone, yahoo.opens = currency, "Europe/London", "08:00"
    yahoo.shares["AAA"] = Share.steady(*JANUARY, 500, "XLON")
    yahoo.events = {"dividends": {"1": dividend | {"date": yahoo.stamp("2024-01-18")}}}
    if isinstance(stored, str):
        assert stored in failure(project)
        assert (actions(project), gaps(project)) == ([], [("01-18T00:00", "01-19T00:00", "fetch_failed")])
    else:
        load(project)
        assert actions(project) == [("2024-01-18", "dividend", stored)]


@pytest.mark.parametrize(("dividend", "gain"), [(1.5, 6.5), (8, 6.5), (0, 8), (6, 2)])
def test_a_funds_capital_gain_is_paid_once(project, yahoo, dividend, gain):
    yahoo.feed(kind="actions")
    yahoo.shares["AAA"], on = Share.steady(*JANUARY, dividends={"2024-01-18": "8"}), yahoo.stamp("2024-01-18")
    amounts = {"dividends": dividend, "capitalGains": gain}
    yahoo.events = {
        name: {"1": {"amount": paid, "date": on}} if paid else {} for name, paid in amounts.items()
    }
    load(project)
    assert actions(project) == [("2024-01-18", "dividend", 8)]


def before_and_after_a_split():
    facts = {"splits": {"2024-01-29": 4}, "dividends": {"2024-01-10": "2"}}
    return Share.steady("2024-01-02", "2024-01-12", **facts), Share.steady(*JANUARY, **facts)


@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_a_split_between_two_loads_restates_the_history_and_no_earlier_plan(project, yahoo, store):
    before, after = before_and_after_a_split()
    yahoo.feed(actions="a", end="2024-01-12", store=store)
    yahoo.shares["AAA"] = before
    assert [project.load(name).failures for name in "af"] == [[], []]
    earlier = connect().plan("f", "2024-01-02", "2024-01-13")

    yahoo.feed(actions="a", store=store)
    yahoo.shares["AAA"] = after
    assert [project.load(name, "2024-01-16", "2024-01-31").failures for name in "af"] == [[], []]
    later = connect().plan("f", "2024-01-02", "2024-02-01")
    assert list(later.frame("f")["close"]) == [25] * 6 + [24.5] * 15
    assert list(later.frame("f", adjust="total_return")["close"]) == pytest.approx([24.5] * 21)
    assert list(earlier.frame("f")["close"]) == [100] * 6 + [98] * 3
    assert list(earlier.frame("f", adjust="total_return")["close"]) == pytest.approx([98] * 9)


def test_a_bar_that_the_restated_history_leaves_out_is_suspect_until_it_comes(project, yahoo):
    yahoo.feed(actions="a")
    for yahoo.shares["AAA"], yahoo.null_days in zip(
        before_and_after_a_split(), [(), ["2024-01-09"]], strict=True
    ):
        project.load("a")
        load(project)
    load(project)
    assert ("01-09T05:00", "01-10T05:00", "rebased") in gaps(project)
    yahoo.null_days = ()
    load(project, "2024-01-31")
    assert gaps(project) == []


def test_a_change_from_pence_to_pounds_restates_the_history_too(project, yahoo):
    yahoo.feed()
    yahoo.currency, yahoo.shares["AAA"] = "GBp", Share.steady(*JANUARY, 500)
    load(project, "2024-01-02", "2024-01-15")
    yahoo.currency, yahoo.shares["AAA"] = "GBP", Share.steady(*JANUARY, 5)
    load(project, "2024-01-16", "2024-01-31")
    assert (set(connect().frame("f")["close"]), gaps(project)) == ({5}, [])


def test_its_adjusted_dividends_are_refused_beside_raw_prices(project):
    bars = feed(provider="tiingo", timeframe="1d", start="2024-01-02", actions="a")
    project.configure(f'{bars}[feeds.a]\nkind = "actions"\nprovider = "yahoo"')
    with pytest.raises(SettingsError, match="dividends of a are split_adjusted, and these prices are raw"):
        project.load("f")
