"""`init --provider`."""

import pytest

from marketdata_assets.onboarding.starters import _YAHOO_ENDINGS, write_starter
from resources.calendars.names import calendar_name
from resources.providers.registry import BUILT_IN


@pytest.mark.parametrize(
    ("provider", "prices"),
    [("yahoo", "split_adjusted"), ("Tiingo", "raw"), ("massive", "raw"), ("alpaca", "raw")],
)
def test_it_writes_daily_bars_with_their_calendar_and_their_actions(project, run, provider, prices):
    run(f"init --provider {provider} aapl, MSFT AAPL")
    bars, actions = project.settings.feeds.values()
    assert (bars.timeframe, bars.prices, bars.actions, actions.kind) == (
        "1d",
        prices,
        actions.name,
        "actions",
    )
    shared = {(feed.provider, feed.symbols, feed.calendar, feed.start) for feed in (bars, actions)}
    assert shared == {(provider.lower(), ("AAPL", "MSFT"), "XNYS", bars.start)}


def test_each_of_yahoos_markets_gets_its_own_feeds_and_the_terms_are_named(project, run):
    assert "personal use only" in run("init --provider yahoo BRK-B VOD.L ^FTSE BTC-USD").err
    assert {
        feed.name: (feed.calendar, feed.symbols) for feed in project.settings.feeds.values() if feed.actions
    } == {
        "stocks_xnys": ("XNYS", ("BRK-B",)),
        "stocks_xlon": ("XLON", ("VOD.L", "^FTSE")),
        "stocks_24_7": ("24/7", ("BTC-USD",)),
    }
    assert all(calendar_name(name) == name for name in _YAHOO_ENDINGS)


def test_a_symbol_stays_text(project, run):
    run("""init --provider yahoo --calendar nyse 'A"]$start\\'""")
    assert project.settings.feed("stocks").symbols == ('A"]$start\\',)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("AAPL", "--provider yahoo"),
        ("--provider yahoo", "Name the symbols"),
        ("--provider yaho AAPL", "Did you mean 'yahoo'"),
        ("--provider yahoo BRK.B", "--calendar"),
        ("--provider yahoo AAPL --calendar MOON", "--calendar: 'MOON'"),
        ("--provider tiingo BRK.B", "'BRK-B'"),
        ("--provider yahoo 'A*'", "cannot list its symbols"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(project, run, arguments, said):
    assert said in run(f"init {arguments}", expect=2).err
    assert not project.file.exists()


def test_the_starter_names_every_provider(tmp_path):
    write_starter(file := tmp_path / "marketdata.toml")
    [line] = (line for line in file.read_text().splitlines() if line.startswith("provider ="))
    assert set(BUILT_IN) <= set(line.split())
