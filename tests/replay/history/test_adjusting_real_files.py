"""Vendors' own adjusted closes are the truth. Each file goes through `add` and a load alone."""

import pandas as pd
import pytest

from marketdata_assets.api import connect
from tests.marketdata_assets.onboarding.test_more_samples import more
from tests.pipeline import feed_state
from tests.small_files import amend

__all__ = ["more"]
pytestmark = [
    pytest.mark.xdist_group("calendars"),
    pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning"),
]


def loaded(project, feeds):
    for name in reversed(feeds):
        assert project.load(name).failures == []
    return connect(project.file)


@pytest.mark.parametrize(
    ("path", "column", "reinvest", "tolerance", "counts"),
    [
        ("quandl/WIKI-AAPL.csv", "Adj. Close", None, 1e-9, {"dividend": 54, "split": 3}),
        ("tiingo/AAPL.csv", "adjClose", None, 1e-9, {"dividend": 20}),
        (
            "yfinance/4063-T-1d-bad-div-fixed.csv",
            "Adj Close",
            "previous_close",
            1e-6,
            {"dividend": 5, "split": 1},
        ),
    ],
)
def test_total_return_equals_the_vendors_adjusted_close(
    project, add, more, path, column, reinvest, tolerance, counts
):
    bars, actions = feeds = add(more / path)
    store, theirs = loaded(project, feeds), pd.read_csv(more / path)[column].to_numpy()
    ours = store.frame(bars, adjust="total_return", reinvest=reinvest)["close"].to_numpy()
    assert abs(ours / (theirs[::-1] if "quandl" in path else theirs) - 1).max() < tolerance
    assert store.frame(actions)["action"].value_counts().to_dict() == counts
    assert [gap for gap in feed_state(project, bars).owed if gap.in_doubt] == []


def test_leans_minutes_are_continuous_across_a_split(project, add, more):
    lean = more / "lean"
    bars, _ = feeds = add(lean / "minute/aapl", lean / "factor_files", lean / "map_files")
    store = loaded(project, feeds)
    # The first bar after the split opens at the price of the day before.
    [stale] = [gap for gap in feed_state(project, bars).owed if gap.in_doubt]
    assert (f"{stale.span.start_time:%F %R}", stale.reason) == ("2014-06-09 08:00", "price_jump")
    amend(project, "exclude_records", "2014-06-09T08:00Z", "2014-06-09T08:01Z", "stale", name=bars)
    plan = store.plan(bars, "2014-06-05", "2014-06-10")
    assert plan.frame(bars, adjust="splits")["high"].max() < 100
    closes = plan.frame(bars, adjust="splits")["close"]
    assert store.frame(bars)["close"].pct_change().min() < -0.85
    assert closes.pct_change().abs().max() < 0.01


def test_leans_qqq_is_one_instrument_and_wm_is_two(project, add, more):
    lean = more / "lean"
    daily = (lean / f"daily/{name}.zip" for name in ("qqq", "wm", "wmi"))
    bars, _ = feeds = add(*daily, lean / "factor_files", lean / "map_files")
    store = loaded(project, feeds)
    wide = store.frame(bars, wide="close", adjust="total_return")
    lives = {name: [f"{at:%F}" for at in wide[name].dropna().index[[0, -1]]] for name in wide}
    assert lives == {
        "QQQ": ["1999-03-10", "2021-03-31"],
        "WM": ["1998-07-17", "2021-03-31"],
        "WM~1": ["1998-12-09", "2008-09-26"],
    }
    assert wide["WM"]["2009-07-20":"2009-08-20"].pct_change().abs().max() < 0.1
    # The years of QQQ under the ticker QQQQ are in a file that was not added. Washington Mutual collapsed.
    assert [(gap.symbol, f"{gap.span.start_time:%F}") for gap in feed_state(project, bars).owed] == [
        ("QQQ", "2004-12-01"),
        ("WM", "2008-09-26"),
    ]
    assert [store.universe(bars, at=at) for at in ("2006-06-01", "2012-06-01")] == [
        ["QQQ", "WM", "WMI"],
        ["QQQ", "WM"],
    ]
