from decimal import Decimal

import pytest

from marketdata_assets.api import check_conformance
from resources.core.times import MINUTE
from resources.providers.tiingo.provider import TiingoProvider
from tests.pipeline import feed_state
from tests.project import ns
from tests.resources.providers.fake_shares import FakeTiingo, Share
from tests.resources.providers.server import Reply
from tests.resources.providers.stored import actions, column, count, failure, gaps, load

JANUARY = "2024-01-02", "2024-01-31"


def payer():
    return Share.steady(*JANUARY, splits={"2024-01-10": 4}, dividends={"2024-01-22": "1.10"})


@pytest.mark.parametrize("kind", [{"kind": "candles", "timeframe": "1d"}, {"kind": "actions"}])
def test_it_conforms(tiingo, kind):
    tiingo.shares["AAA"], days = payer(), dict(zip(("start", "end"), JANUARY, strict=True))
    check_conformance(TiingoProvider, symbols=["AAA"], calendar="XNYS", base_url=tiingo.url, **kind, **days)


def test_its_real_replies_are_stored_to_the_digit(project, tiingo, replies):
    tiingo.feed(start="2014-12-30", end="2015-01-05")
    tiingo.interfere = lambda r: Reply(
        replies(f"tiingo/{'prices' if 'prices' in r.path else 'metadata'}.json")
    )
    load(project)
    query = "SELECT concat_ws(' ', trading_day, open, high, low, close, volume, adj_close) FROM ods.candles ORDER BY 1"
    assert project.sql(query) == [
        ("2015-01-02 532.6 535.8 527.88 529.55 1327870 529.55",),
        ("2015-01-05 527.15 527.9899 517.75 519.46 2059119 519.46",),
    ]
    assert gaps(project) == [("12-30T05:00", "01-01T05:00", "not_delivered")]  # it was listed in 2004
    tiingo.fail("/", Reply(replies("tiingo/error-403.json"), 403))
    assert "TIINGO_API_KEY" in failure(project)


def test_one_request_serves_both_feeds_and_all_their_runs_but_not_a_second_asking(project, tiingo):
    tiingo.feed(actions="a")
    tiingo.shares["AAA"] = payer()
    for name in "af":
        for days in (("2024-01-02", "2024-01-15"), ("2024-01-16", "2024-01-31")):
            assert project.load(name, *days).failures == []
    assert (len(tiingo.requests), project.gaps("f"), project.gaps("a")) == (1, [], [])
    assert sorted(set(column(project, "close", "candles"))) == [Decimal("23.9"), 25, 100]
    assert actions(project) == [("2024-01-10", "split", 4), ("2024-01-22", "dividend", Decimal("1.1"))]
    tiingo.shares["AAA"].closes["2024-01-31"] = Decimal("24")
    assert (project.load("f").totals[2], len(tiingo.requests)) == (1, 2)


@pytest.mark.parametrize(
    "spent",
    [None, Reply({"detail": FakeTiingo.SPENT}), Reply(FakeTiingo.SPENT.encode())],
    ids=["429", "200", "text"],
)
def test_a_spent_quota_stops_the_asking_and_is_no_gap_for_good(project, tiingo, spent):
    tiingo.feed(symbols=["AAA", "BBB", "CCC"], kind="actions")
    tiingo.shares, tiingo.quota = dict.fromkeys(("AAA", "BBB", "CCC"), payer()), 1
    tiingo.interfere = lambda request: None if "AAA" in request.path else spent
    assert ["quota is spent" in each.cause for each in project.load("f").failures] == [True, True]
    assert len(tiingo.requests) == 2
    for _ in range(5):  # which would exhaust a hole
        project.load("f", symbols=["BBB"])
    state = feed_state(project)
    assert [(gap.reason, gap.state, gap.retry_at > state.now + 14 * MINUTE) for gap in state.gaps] == [
        ("fetch_failed", "open", True)
    ] * 2
    tiingo.interfere, tiingo.quota = lambda request: None, 50
    load(project)
    assert gaps(project) == []


def test_the_monthly_limit_on_symbols_holds_up_no_symbol_that_it_has_counted(project, tiingo):
    tiingo.feed(symbols=["NEW", "AAA"])
    tiingo.shares["AAA"] = payer()
    tiingo.fail("NEW", Reply(b"You have run over your 500 symbol look up for this month."))
    assert ("500 symbol" in failure(project), count(project)) == (True, 21)


def test_its_dates_end_a_symbol_and_a_lost_day_is_a_gap_in_both_feeds(project, tiingo):
    tiingo.feed(actions="a")
    tiingo.shares["AAA"] = Share.steady("2024-01-04", "2024-01-26", listed="2024-01-04")
    del tiingo.shares["AAA"].closes["2024-01-17"]
    for name in "af":
        project.load(name)
        assert [(gap[1][5:10], gap[3]) for gap in project.gaps(name)] == [
            ("01-02", "not_listed"),
            ("01-17", "not_delivered"),
            ("01-29", "not_listed"),
        ]
    assert len(tiingo.requests) == 2


def test_a_day_waits_for_its_evening_corrections(project, tiingo):
    tiingo.feed(end=None)
    tiingo.shares["AAA"] = Share.steady("2024-01-02", "2024-01-03")
    for moment, bars in (("00:50", 1), ("01:05", 2)):
        load(project, now=ns(f"2024-01-04T{moment}"))
        assert count(project) == bars
