import gzip
from datetime import date
from decimal import Decimal

import pytest

from resources.settings.model import Feed
from tests.pipeline import feed_state
from tests.project import ns
from tests.resources.providers.fake_vendors import stock_bar
from tests.resources.providers.server import Number, Reply
from tests.resources.providers.stored import column, count, failure, gaps, load

THREE_BARS = [stock_bar(f"2024-01-02T{at}:00Z") for at in ("14:30", "16:00", "20:59")]
EARLIER = stock_bar("2023-06-01T14:30:00Z")


def daily(*days, close="10.2"):
    return [stock_bar(f"2024-01-{day:02}T05:00:00Z", close) for day in days]


def stock_trade(at, number=1, **more):
    return {"t": f"2024-01-02T{at}Z", "x": "P", "p": Number("10.1"), "s": 100, "c": ["@"], "i": number} | more


@pytest.mark.parametrize(("sparse", "holes"), [(None, 0), (False, 2)])
def test_minutes_with_no_bar_are_quiet_by_default_and_gaps_if_dense(project, alpaca, sparse, holes):
    alpaca.feed(sparse=sparse)
    alpaca.rows["1Min"]["AAA"], alpaca.page_cap = [EARLIER, *THREE_BARS], 2
    load(project)
    assert (count(project), len(gaps(project))) == (3, holes)


def test_every_request_names_the_feed_and_asks_for_raw_prices_as_traded(project, alpaca):
    alpaca.feed(data_feed="iex")
    alpaca.rows["1Min"]["AAA"] = [*THREE_BARS, stock_bar("2024-01-03T05:00:00Z")]
    assert project.load("f").totals == (3, 0, 0)
    queries = [request.query for request in alpaca.asked("/v2/stocks")]
    assert {(query["feed"], query["adjustment"], query["asof"]) for query in queries} == {("iex", "raw", "-")}
    assert queries[-1]["end"] == "2024-01-03T04:59:59.999999999Z"


def test_trades_keep_every_digit_and_their_ids_are_per_exchange(project, alpaca):
    alpaca.feed(kind="trades")
    exact = {"p": Number("1.23e-08"), "s": Number("1234567890.123456789")}
    alpaca.rows["trades"]["AAA"] = [
        stock_trade("15:00:00.123456789", 18446744073709551000, **exact),
        *(stock_trade("15:00:01.5", 7, x=exchange) for exchange in "PNQ"),
        stock_trade("15:00:02", 8, u="canceled"),
        stock_trade("15:00:03", 9, u="corrected"),
    ]
    alpaca.page_cap = 2
    load(project)
    assert column(project, "trade_id", "trades") == ["18446744073709551000", "7", "7", "7", "9"]
    assert project.sql("SELECT time_ns, price, size FROM ods.trades ORDER BY 1")[0] == (
        1704207600123456789,
        Decimal("0.0000000123"),
        Decimal("1234567890.123456789"),
    )


def test_equal_quotes_across_a_pages_edge_are_all_kept_and_a_zero_price_is_none(project, alpaca):
    alpaca.feed(kind="quotes")
    quote = {"t": "2024-01-02T15:00:00.5Z", "bp": 0, "bs": 0, "ap": Number("10.11"), "as": 3}
    alpaca.rows["quotes"]["AAA"], alpaca.page_cap = [quote] * 3, 2
    load(project)
    load(project)
    assert project.sql("SELECT bid, ask FROM ods.quotes") == [(None, Decimal("10.11"))] * 3


@pytest.mark.parametrize(("lot", "odd"), [(100, [1, 5, 50]), (100, []), (10, [1, 5]), (1, [])])
def test_quote_sizes_are_shares_on_both_sides_of_the_day_when_the_tape_left_lots(project, alpaca, lot, odd):
    alpaca.feed(kind="quotes", start="2025-10-31", end="2025-11-03")
    sizes = [(size, ["@", "I"]) for size in odd] + [(lot * (1 + n % 3), ["@"]) for n in range(12)]
    alpaca.rows["trades"]["AAA"] = [stock_trade("", t="2025-10-31T15:00:00Z", s=s, c=c) for s, c in sizes]
    alpaca.rows["quotes"]["AAA"] = [
        {"t": at, "bp": 10, "bs": 2 * unit, "ap": 11, "as": 3 * unit}
        for at, unit in (("2025-10-31T15:00:00Z", 1), ("2025-11-03T15:00:00Z", lot))
    ]
    load(project)
    assert project.sql("SELECT bid_size, ask_size FROM ods.quotes") == [(2 * lot, 3 * lot)] * 2


def test_quotes_that_an_earlier_release_stored_in_lots_are_suspect_until_loaded_again(
    project, alpaca, monkeypatch
):
    alpaca.feed(kind="quotes", start="2025-10-31", end="2025-11-03", max_silence="off")
    alpaca.rows["quotes"]["AAA"] = [
        {"t": f"2025-{day}T15:00:0{second}Z", "bp": 10, "bs": size, "ap": 11, "as": size}
        for day, size in (("10-31", 2), ("11-03", 200))
        for second in range(7)
    ]
    with monkeypatch.context() as earlier:
        earlier.setattr("resources.providers.alpaca.history.SHARES_SINCE", 0)
        earlier.setattr(Feed, "rules", "1 5 None None ()")
        load(project)
    load(project, "2025-11-03")
    [gap] = feed_state(project).gaps
    assert (gap.state, "round lots" in gap.note, gap.span.end <= ns("2025-11-03T05:00")) == (
        "suspect",
        True,
        True,
    )
    load(project, "2025-10-31", "2025-11-03")
    assert project.sql("SELECT bid_size FROM ods.quotes WHERE retracted_by IS NULL") == [(200,)] * 14
    assert gaps(project) == []
    del alpaca.rows["quotes"]["AAA"][3]  # and from then on a short reply retracts nothing
    load(project)
    assert project.value("SELECT count(*) FROM ods.quotes WHERE retracted_by IS NULL") == 14


def test_real_trades_show_a_lot_of_a_hundred(project, alpaca, samples):
    alpaca.feed(kind="quotes", start="2021-10-13", end="2021-10-13")
    alpaca.rows["quotes"]["AAPL"] = [{"t": "2021-10-13T15:00:00Z", "bp": 10, "bs": 2, "ap": 11, "as": 3}]
    alpaca.fail(
        "/trades", Reply(gzip.decompress((samples / "alpaca-api-trades/trades.json.gz").read_bytes()))
    )
    load(project, symbols=["AAPL"])
    assert column(project, "bid_size", "quotes") == [200]


def test_an_empty_page_with_a_token_is_not_the_last(project, alpaca):
    alpaca.feed()
    alpaca.rows["1Min"]["AAA"] = THREE_BARS
    empty = Reply({"bars": None, "next_page_token": "p0"})
    alpaca.interfere = lambda r: empty if "/bars" in r.path and "page_token" not in r.query else None
    load(project)
    assert count(project) == 3


def test_a_token_that_never_changes_is_an_error(project, alpaca):
    alpaca.feed()
    alpaca.fail("/bars", Reply({"bars": {}, "next_page_token": "again"}))
    assert "do not move on" in failure(project)


def test_a_daily_bar_waits_for_the_end_of_extended_hours(project, alpaca):
    alpaca.feed(timeframe="1d", end=None)
    alpaca.rows["1Day"]["AAA"] = daily(2, 3)
    load(project, now=ns("2024-01-03T23:00"))  # 18:00 in New York
    assert column(project, "trading_day", "candles") == [date(2024, 1, 2)]
    load(project, now=ns("2024-01-04T01:30"))
    assert count(project) == 2


def test_the_free_plans_last_quarter_hour_is_left_for_later(project, alpaca):
    alpaca.feed(end=None, delay="0s")
    alpaca.rows["1Min"]["AAA"], now = THREE_BARS, ns("2024-01-02T16:10")
    alpaca.newest_allowed = ns("2024-01-02T15:55")
    load(project, now=now)
    assert count(project) == 1


def test_a_rename_joins_no_series_and_ends_the_old_symbol(project, alpaca):
    alpaca.feed(timeframe="1d", symbols=["OLD", "NEW"], end="2024-01-05", max_jump="off")
    alpaca.rows["1Day"] = {
        "OLD": daily(2, 3, close="1"),
        "NEW": daily(2, close="99") + daily(4, 5, close="2"),
    }
    alpaca.renames = {"OLD": ("NEW", "2024-01-04")}
    load(project)
    stored = project.sql("SELECT symbol, close FROM ods.candles ORDER BY symbol, time_ns")
    assert stored == [("NEW", 99), ("NEW", 2), ("NEW", 2), ("OLD", 1), ("OLD", 1)]
    assert [(gap[0], gap[1][:10], gap[3]) for gap in project.gaps("f")] == [
        ("NEW", "2024-01-03", "not_delivered"),
        ("OLD", "2024-01-04", "not_listed"),
    ]


@pytest.mark.parametrize(
    ("asset", "reason"),
    [
        ({"status": "inactive", "exchange": "NYSE"}, "not_listed"),
        ({"status": "active", "exchange": "OTC"}, "not_listed"),
        ({"status": "active", "exchange": "NYSE"}, "provider_delay"),
        (None, "provider_delay"),
    ],
    ids=["inactive", "over the counter", "active", "404"],
)
def test_silence_after_the_last_daily_bar_is_a_delisting_only_on_evidence(project, alpaca, asset, reason):
    alpaca.feed(timeframe="1d", end="2024-01-05")
    alpaca.rows["1Day"]["AAA"] = daily(3, 4)
    alpaca.assets = {"AAA": {"symbol": "AAA"} | asset} if asset else {}
    load(project)
    assert [gap[2] for gap in gaps(project)] == ["not_listed", reason]


def test_trades_after_a_delisted_stocks_last_daily_bar_are_loaded(project, alpaca):
    alpaca.feed(kind="trades", end="2024-01-03")
    alpaca.rows["1Day"]["AAA"] = daily(2)
    alpaca.rows["trades"]["AAA"] = [
        stock_trade("15:00:00"),
        stock_trade("", 2, t="2024-01-03T15:00:00Z", s=5),
    ]
    alpaca.assets = {"AAA": {"symbol": "AAA", "status": "inactive"}}
    load(project)
    assert (count(project, "trades"), gaps(project)) == (2, [])


def test_time_that_the_free_plan_held_back_is_not_covered_by_its_days_other_bars(project, alpaca):
    alpaca.feed(end=None, delay="0s", refresh="1s")
    alpaca.rows["1Min"]["AAA"], now = [EARLIER, *THREE_BARS], ns("2024-01-02T21:05:30")
    alpaca.newest_allowed = ns("2024-01-02T20:50:30")
    load(project, now=now)
    assert [gap[:2] for gap in gaps(project, now=now)] == [("01-02T20:50", "01-02T21:00")]


def test_the_years_before_alpacas_data_are_beyond_history(project, alpaca):
    alpaca.feed(timeframe="1d", start="2015-12-30", end="2016-01-04")
    alpaca.rows["1Day"]["AAA"] = [stock_bar("2016-01-04T05:00:00Z")]
    load(project)
    assert (count(project), [gap[2] for gap in gaps(project)]) == (1, ["beyond_history"])


def test_a_mistyped_symbol_is_an_error_and_never_a_quiet_day(project, alpaca):
    alpaca.feed(symbols=["APPL"])
    alpaca.assets = {"AAPL": {"symbol": "AAPL", "status": "active"}}
    assert "Did you mean 'AAPL'?" in failure(project)
    assert [gap[2] for gap in gaps(project)] == ["fetch_failed"]


def test_a_failure_keeps_the_days_before_it(project, alpaca):
    alpaca.feed(end="2024-01-04")
    alpaca.rows["1Min"]["AAA"] = [stock_bar(f"2024-01-0{day}T15:00:00Z") for day in (2, 3, 4)]
    alpaca.page_cap = 1
    alpaca.interfere = lambda request: Reply(b"", 500) if request.query.get("page_token") == "p2" else None
    failure(project)
    assert (count(project), gaps(project)) == (1, [("01-03T14:30", "01-04T21:00", "fetch_failed")])


def test_daily_bars_keep_their_dates_on_a_calendar_of_utc_days(project, alpaca):
    alpaca.feed(timeframe="1d", calendar="24/7", end="2024-01-05")
    alpaca.rows["1Day"]["AAA"], alpaca.page_cap = daily(2, 3, 4, 5), 2
    load(project)
    assert column(project, "trading_day", "candles") == [date(2024, 1, day) for day in (2, 3, 4, 5)]


@pytest.mark.parametrize(
    "reply", [Reply(b"", 403), Reply({"code": 40410000, "message": "asset not found"}, 404)]
)
def test_attributes_come_from_the_trading_api_and_data_loads_without_it(project, alpaca, reply):
    alpaca.feed()
    alpaca.rows["1Min"]["AAA"] = THREE_BARS
    alpaca.assets = {"AAA": {"symbol": "AAA", "status": "active", "exchange": "NYSE"}}
    alpaca.fail("/v2/assets", reply, times=1)
    load(project)
    assert (count(project), gaps(project)) == (3, [])
    load(project)
    newest = project.value("SELECT attributes FROM ods.instruments ORDER BY fetched_at DESC LIMIT 1")
    assert newest == {"status": "active", "exchange": "NYSE"}


def action(kind, number, ex_date, processed=None, **values):
    numbers = {name: Number(value) for name, value in values.items()}
    return kind, {
        "id": number,
        "symbol": "AAA",
        "ex_date": ex_date,
        "process_date": processed or ex_date,
    } | numbers


def test_actions_are_found_by_their_ex_dates_and_a_correction_is_a_revision(project, alpaca):
    alpaca.feed(kind="actions", end="2024-01-31")
    alpaca.rows["1Day"]["AAA"], alpaca.page_cap = daily(2), 2
    alpaca.actions = [
        action("cash_dividend", "a", "2023-12-29", "2024-01-12", rate="0.9"),
        action("reverse_split", "b", "2024-01-10", old_rate="8", new_rate="1"),
        action("stock_dividend", "c", "2024-01-17", rate="0.05"),
        action("cash_dividend", "d", "2024-01-30", "2024-02-14", rate="0.24"),
        action("cash_dividend", "e", "2024-01-30", "2024-03-01", rate="1.5"),
    ]
    load(project)
    alpaca.actions[3] = action("cash_dividend", "d", "2024-01-30", "2024-02-14", rate="0.25")
    load(project)
    assert project.sql("SELECT ex_date, action, ratio, amount, revision FROM ods.actions ORDER BY 1, 5") == [
        (date(2024, 1, 10), "split", Decimal("0.125"), None, 1),
        (date(2024, 1, 17), "split", Decimal("1.05"), None, 1),
        (date(2024, 1, 30), "dividend", None, Decimal("1.74"), 1),
        (date(2024, 1, 30), "dividend", None, Decimal("1.75"), 2),
    ]
    assert gaps(project) == []


def test_two_equal_dividends_of_a_day_are_disputed_unless_one_is_special(project, alpaca):
    alpaca.feed(kind="actions", end="2024-01-31")
    alpaca.rows["1Day"]["AAA"], days = daily(2), {"a": 10, "b": 10, "c": 17, "d": 17}
    alpaca.actions = [action("cash_dividend", id, f"2024-01-{day}", rate="0.5") for id, day in days.items()]
    alpaca.actions[-1][1]["special"] = True
    load(project)
    assert [(gap[1][:10], gap[3]) for gap in project.gaps("f")] == [("2024-01-10", "disputed")]


def test_spin_offs_and_mergers_are_valued_and_a_stock_dividend_may_be_its_whole_ratio(project, alpaca):
    def dated(kind, day, key="ex_date", **fields):
        return kind, {"id": kind, "process_date": day, key: day, **fields}

    alpaca.feed(kind="actions", end="2024-01-31")
    alpaca.rows["1Day"] |= {"AAA": daily(2), "KID": daily(10, 26, close="60")}
    merger = {"acquiree_symbol": "AAA", "acquiree_rate": 4, "acquirer_symbol": "KID", "acquirer_rate": 1}
    alpaca.actions = [
        action("stock_dividend", "a", "2024-01-03", rate="1.04113"),
        dated("cash_dividend", "2024-01-04", symbol="AAA", rate=1, currency="USD", payable_date="2024-01-19"),
        dated("spin_off", "2024-01-10", source_symbol="AAA", source_rate=2, new_symbol="KID", new_rate=1),
        dated("stock_and_cash_merger", "2024-01-26", "effective_date", cash_rate="2.5", **merger),
    ]
    load(project)
    assert project.sql(
        "SELECT action, coalesce(ratio, amount), pay_date FROM ods.actions ORDER BY ex_date"
    ) == [
        ("split", Decimal("1.04113"), None),
        ("dividend", 1, date(2024, 1, 19)),
        ("spinoff", 30, None),
        ("delisting", Decimal("17.5"), None),
    ]
    alpaca.rows["1Day"]["KID"] = []
    assert "Alpaca has no price for them" in project.load("f").failures[0].cause


def test_a_misspelt_symbol_is_not_taken_to_have_no_actions(project, alpaca):
    alpaca.feed(kind="actions")
    assert "'AAA'" in failure(project)
