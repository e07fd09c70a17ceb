import json
from decimal import Decimal

import pytest

from marketdata_assets.api import check_conformance, connect
from resources.core.times import MINUTE, SECOND
from resources.providers.massive.provider import MassiveProvider
from tests.pipeline import feed_state
from tests.project import ns
from tests.resources.providers.fake_shares import FakeMassive, Share, instant
from tests.resources.providers.server import Number, Reply
from tests.resources.providers.stored import (
    actions,
    column,
    count,
    failure,
    gaps,
    load,
    load_together,
    vouched,
)

JANUARY = "2024-01-02", "2024-01-31"


def payer():
    return Share.steady(*JANUARY, splits={"2024-01-10": 4}, dividends={"2024-01-22": "1.10"})


def trade(made, number, reported=None, **more):
    clocks = {"participant_timestamp": instant(made), "sip_timestamp": instant(reported or made) + 300}
    return clocks | {"id": str(number), "exchange": 4, "price": Number("10.10"), "size": 100} | more


def quote(at):
    prices = {"bid_price": 0, "ask_price": Number("10.11"), "bid_size": 0, "ask_size": 300}
    return {"sip_timestamp": at, "participant_timestamp": at - 300} | prices


def serve(massive, fragment, body):
    """In place of the records themselves, and not of the probes of the plan."""
    massive.interfere = lambda r: Reply(body) if fragment in r.path and r.query.get("limit") != "1" else None


@pytest.mark.parametrize(
    ("kind", "timeframe"),
    [("candles", "1d"), ("candles", "1m"), ("trades", None), ("quotes", None), ("actions", None)],
)
def test_it_conforms(massive, kind, timeframe):
    massive.shares["AAA"], massive.page_cap = payer(), 4
    massive.minutes = [instant("2024-01-31 10:00") + number * MINUTE for number in range(9)]
    massive.ticks["trades"] = [trade(f"2024-01-31 10:0{number // 3}", number) for number in range(9)]
    massive.ticks["quotes"] = [quote(at) for at in massive.minutes]
    feed = {"symbols": ["AAA"], "calendar": "XNYS", "start": JANUARY[0], "end": JANUARY[1]}
    check_conformance(MassiveProvider, kind=kind, timeframe=timeframe, base_url=massive.url, **feed)


def test_its_real_bars_are_stored_to_the_digit(project, massive, replies):
    massive.feed(start="2005-04-01", end="2005-04-04")
    serve(massive, "/range/", replies("massive/aggs-day.json"))
    load(project)
    massive.feed(symbols=["GIK", "AAA"], start="2020-10-14", end="2020-10-14")
    serve(massive, "/grouped/", replies("massive/aggs-grouped.json"))
    load_together(project)
    query = "SELECT symbol, trading_day::text, open, high, low, close, volume, trade_count FROM ods.candles ORDER BY 2"
    assert project.sql(query) == [
        (symbol, day, *map(Decimal, values.split()))
        for symbol, day, values in (
            ("AAA", "2005-04-01", "1.5032 1.5064 1.4489 1.4604 642646396 82132"),
            ("AAA", "2005-04-04", "1.4639 1.4754 1.4343 1.4675 578172308 65543"),
            ("GIK", "2020-10-14", "9.99 10.02 9.9 10.02 895345 96"),
        )
    ]


def test_its_real_trades_are_stored_to_the_digit(project, massive, replies):
    massive.feed(kind="trades", start="2022-04-28", end="2022-04-28")
    serve(massive, "/trades/", replies("massive/trades.json"))
    load(project)
    query = (
        "SELECT concat_ws(' ', time_ns, received_ns, price, size, trade_id, exchange, conditions, counts_for)"
    )
    assert project.sql(f"{query} FROM ods.trades ORDER BY 1") == [
        (f"1651181822461636600 1651181822461979400 {price} 10 183276 {exchange} 12,37 volume",)
        for price, exchange in (("156.43", 11), ("157.43", 12))
    ]


def test_its_real_quotes_are_stored_to_the_digit_and_refused_if_they_come_newest_first(
    project, massive, replies
):
    massive.feed(kind="quotes", start="2022-05-10", end="2022-05-10")
    pages = [replies(f"massive/quotes-page-{number}.json") for number in (1, 2)]
    massive.interfere = lambda r: Reply(pages["cursor" in r.query]) if "/quotes/" in r.path else None
    assert "out of order" in failure(project)
    given = [row for page in pages for row in json.loads(page, parse_float=Number)["results"]]
    massive.shares["AAA"], massive.ticks["quotes"], massive.interfere = payer(), given[::-1], lambda r: None
    load(project)
    theirs = ("sip_timestamp", "participant_timestamp", "bid_price", "ask_price", "bid_size", "ask_size")
    stored = project.sql("SELECT time_ns, quoted_ns, bid, ask, bid_size, ask_size FROM ods.quotes ORDER BY 1")
    assert stored == sorted(tuple(Decimal(row[name]) for name in theirs) for row in given)


def test_its_real_actions_and_tickers_are_read(project, massive, replies):
    massive.feed(kind="actions", symbols=["CSSEN", "CTO", "A*"], start="2022-07-01", end="2025-06-30")
    names = {"splits": "splits-v3", "dividends": "dividends-v3", "tickers": "tickers-page-1"}

    def real(request):
        if request.path.startswith("/stocks/") or request.query.get("active") == "false":
            return Reply({"status": "OK"}, 404 if "/stocks/" in request.path else 200)
        name = "tickers-page-2" if "cursor" in request.query else names.get(request.path.rpartition("/")[2])
        return name and Reply(replies(f"massive/{name}.json"))

    massive.interfere = real
    load(project, symbols=["CSSEN", "CTO"])
    assert feed_state(project).symbols == ("CSSEN", "CTO", "A", "AA", "AAA", "AAAU")
    rows = json.loads(replies("massive/dividends-v3.json"), parse_float=Decimal)["results"]
    paid = [
        (row["ex_dividend_date"], "dividend", row["cash_amount"]) for row in rows if row["ticker"] == "CSSEN"
    ]
    assert actions(project) == sorted([("2022-07-01", "split", 3), *paid])


def test_prices_are_raw_and_a_dividend_in_another_currency_is_not_taken_for_dollars(project, massive):
    massive.feed(actions="a")
    massive.shares["AAA"], massive.currency, massive.page_cap = payer(), "CAD", 5
    assert "in CAD" in project.load("a").failures[0].cause
    load(project)
    assert sorted(set(column(project, "close", "candles"))) == [Decimal("23.9"), 25, 100]
    assert (actions(project), gaps(project)) == ([("2024-01-10", "split", 4)], [])


def test_late_reports_and_fractions_are_kept_and_cancelled_trades_are_not(project, massive):
    massive.feed(kind="trades", start="2024-01-05", end="2024-01-05", max_silence="off")
    massive.shares["AAA"], massive.page_cap = payer(), 2
    massive.ticks["trades"] = [
        trade("2024-01-04 15:00", 8),
        trade("2024-01-04 22:00", 9, "2024-01-05 08:00"),
        trade("2024-01-05 10:00", 1, trf_id=201, size=0, decimal_size="0.038600"),
        trade("2024-01-05 10:01", 2, correction=8),
        trade("2024-01-05 10:02", 1, trf_id=202),
        trade("2024-01-05 10:03", 4),
        trade("2024-01-05 09:59", 5, "2024-01-05 15:00"),
        trade("2024-01-05 22:00", 6, "2024-01-08 08:00"),
    ]
    load(project)
    assert column(project, "trade_id", "trades") == ["5", "1", "1", "4", "6"]
    assert (column(project, "size", "trades")[1], gaps(project)) == (Decimal("0.0386"), [])
    assert vouched(project) == [("01-05T05:00", "01-06T05:00")]


@pytest.mark.parametrize("kind", ["candles", "actions"])
def test_time_before_the_plans_history_is_beyond_it(project, massive, kind):
    massive.feed(kind=kind)
    massive.shares["AAA"], massive.plan = payer(), (instant("2024-01-17"), 2**63)
    load(project)
    assert gaps(project) == [("01-02T05:00", "01-17T05:00", "beyond_history")]


@pytest.mark.parametrize(
    ("refuses", "before"),
    [
        (True, [("01-02T14:30", "01-03T17:30", "beyond_history")]),
        (False, [("01-02T14:30", "01-02T21:00", "not_delivered")]),
    ],
)
def test_a_shortened_reply_vouches_for_nothing_before_its_first_record(project, massive, refuses, before):
    massive.feed(timeframe="1m", end="2024-01-03", max_silence="off")
    massive.shares["AAA"], massive.plan = payer(), (instant("2024-01-03 12:00"), 2**63)
    massive.minutes = [
        instant(f"2024-01-0{day} {time}") for day in (2, 3) for time in ("10:00", "12:30", "15:00")
    ]
    if not refuses:
        massive.interfere = lambda r: Reply({"status": "OK"}) if massive.reply(r).status == 403 else None
    load(project)
    assert (vouched(project), gaps(project)) == ([("01-03T17:30", "01-04T05:00")], before)


def test_an_empty_reply_proves_nothing_and_the_free_plans_today_is_only_late(project, massive):
    massive.feed(timeframe="1m", start="2024-01-03", end=None)
    massive.shares["AAA"], massive.minutes = payer(), [instant("2024-01-02 10:00")]
    massive.plan, now = (0, instant("2024-01-04")), ns("2024-01-04T18:00")
    for day in ("2024-01-03", "2024-01-04"):
        load(project, day, now=now)
    assert (vouched(project), {gap[2] for gap in gaps(project, now=now)}) == ([], {"not_delivered"})


def test_a_quiet_quarter_hour_is_whole_once_its_day_has_a_record(project, massive):
    massive.feed(kind="quotes", start="2024-01-03", end=None)
    massive.shares["AAA"], massive.ticks["quotes"] = (
        payer(),
        [quote(instant("2024-01-03 09:00") + SECOND)] * 3,
    )
    massive.page_cap, now = 2, ns("2024-01-03T16:00")
    load(project, now=now)
    assert project.sql("SELECT bid, ask FROM ods.quotes") == [(None, Decimal("10.11"))] * 3
    assert (vouched(project)[-1][1], gaps(project, now=now)) == ("01-03T15:44", [])


def market(massive):
    massive.shares = {f"S{number:03}": payer() for number in range(10)}
    massive.shares["DEAD"] = Share.steady("2024-01-02", "2024-01-09", delisted="2024-01-10")
    massive.shares["NEW"] = Share.steady("2024-01-11", "2024-01-31", listed="2024-01-11")
    massive.shares["GONE"] = Share({}, delisted="2020-01-02")
    massive.page_cap = 8


def test_a_whole_market_takes_one_request_a_day_and_has_its_dead_tickers(project, massive, monkeypatch):
    for name in (
        "marketdata_assets.ingest.fetch.batch.SYMBOLS_PER_BATCH",
        "resources.providers.massive.history._FULL_GROUP",
    ):
        monkeypatch.setattr(name, 3)  # too few to be worth three requests, were they all
    massive.feed(symbols=["*"], start="2024-01-09", end="2024-01-11", actions="a")
    market(massive)
    assert [load_together(project, name).failures for name in "af"] == [[], []]
    assert (count(project), count(project, "actions")) == (10 * 3 + 2, 10)
    assert (len(massive.asked("/grouped/")), len(massive.requests) < 20) == (3, True)
    assert [(gap[0], gap[1][5:10], gap[3]) for gap in project.gaps("f")] == [
        ("DEAD", "01-11", "not_listed"),
        ("NEW", "01-09", "not_listed"),
    ]


@pytest.mark.parametrize(
    ("reply", "reason"), [(Reply(b"", 500), "fetch_failed"), (Reply({"status": "OK"}), "not_delivered")]
)
def test_a_day_that_the_market_lacks_is_a_gap_for_every_ticker(project, massive, reply, reason):
    massive.feed(symbols=["S00?"], start="2024-01-09", end="2024-01-11")
    market(massive)
    massive.fail("stocks/2024-01-10", reply)
    load_together(project)
    assert (count(project), gaps(project)) == (20, [("01-10T05:00", "01-11T05:00", reason)] * 10)


@pytest.mark.parametrize("symbols", [["*"], ["S001", "S002"]])
def test_a_ticker_that_was_used_again_is_another_instrument(project, massive, symbols):
    massive.feed(symbols=symbols, start="2024-01-08", end="2024-01-11", sparse=True)
    market(massive)
    for symbol in ("S001", "S002"):  # the second only went untraded
        del massive.shares[symbol].closes["2024-01-09"], massive.shares[symbol].closes["2024-01-10"]
    listed, dead = (
        massive._tickers,
        {"ticker": "S001", "active": False, "delisted_utc": "2024-01-09T05:00:00Z"},
    )
    massive._tickers = lambda query: listed(query) + [dead] * (query["active"] == "false")
    assert load_together(project).failures == []
    frame = connect(project.file).frame("f", symbols=["S001", "S002"])
    assert sorted(frame["instrument"]) == ["S001", "S001~2", "S002", "S002"]


def test_a_named_ticker_has_its_listing_and_its_delisting_and_a_misspelt_one_fails(project, massive):
    massive.feed(symbols=["DEAD", "NEW", "APPL"])
    market(massive)
    assert "no ticker 'APPL'" in failure(project)
    assert [(gap[0], gap[1][5:10], gap[3]) for gap in project.gaps("f")] == [
        ("APPL", "01-02", "fetch_failed"),
        ("DEAD", "01-10", "not_listed"),
        ("NEW", "01-02", "not_listed"),
    ]


@pytest.mark.parametrize(
    ("reply", "times", "said"),
    [
        (Reply({"status": "ERROR", "error": "exceeded the maximum requests per minute"}, 429), 3, None),
        (Reply(b'{"results":[{"t":1704171600000,"o":1'), 2, None),
        (Reply({"status": "OK", "resultsCount": 9, "results": []}), 99, "expected JSON"),
        (Reply({"status": "ERROR", "error": "Internal"}), 99, "Internal"),
        (Reply({"status": "OK", "next_url": "/v2/aggs/again?a=1"}), 99, "do not move on"),
        (Reply({"status": "NOT_AUTHORIZED"}, 403), 99, "MASSIVE_API_KEY"),
    ],
)
def test_a_page_that_is_cut_or_refused_is_never_the_last(project, massive, reply, times, said):
    massive.feed()
    massive.shares["AAA"], massive.page_cap, left = payer(), 15, iter(range(times))
    later = lambda request: "cursor" in request.query or "again" in request.path  # noqa: E731
    massive.interfere = lambda request: reply if later(request) and next(left, None) is not None else None
    if said:
        assert (said in failure(project), [gap[2] for gap in gaps(project)]) == (True, ["fetch_failed"])
    else:
        load(project)
        assert count(project) == 21


def test_the_next_page_is_asked_of_the_same_host_whatever_the_reply_says(project, massive):
    massive.feed()
    massive.shares["AAA"], massive.page_cap, other = payer(), 5, FakeMassive()
    massive.next_host = other.url
    load(project)
    other.close()
    assert (count(project), other.requests) == (21, [])
