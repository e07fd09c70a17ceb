"""Real files that were once misread, refused or given the wrong calendar, with `add` and a load alone."""

import json
from decimal import Decimal

import pandas as pd
import pytest

from resources.core.errors import MarketdataError
from tests.resources.readers.reading import records

pytestmark = pytest.mark.xdist_group("calendars")


@pytest.fixture(scope="module")
def more(samples):
    if not (folder := samples.with_name("more-samples")).exists():
        pytest.skip(f"the real vendor files are not in {folder}")
    return folder


def entry_of(more, path):
    return next(entry for entry in json.loads((more / "manifest.json").read_text()) if entry["path"] == path)


# Each gap was looked up in its file. A day's first or last part is absent where the file is cut.
@pytest.mark.parametrize(
    ("path", "calendar", "absent", "jumps"),
    [
        ("bloomberg/2018-11-02.parq", "XNYS", 1, 0),  # it has only the last 29 minutes
        ("cme/6EH4.XCME_1min_bars_20240101_20240131.csv.gz", "CMEGlobex_FX", 1, 0),  # cut at midnight in UTC
        ("lean/daily/aapl.zip", "XNYS", 0, 4),  # three lows that lack a digit, and the split of 2014
        ("lean/minute/aapl/20140606_trade.zip", "XNYS", 0, 0),
        ("oanda/eurusd.zip", "FX", 2, 0),  # 12 to 15 December 2016, and 26 December 2018
        # Listings. ZYTO's high is ten times its low, and ZYXI pays 0.15 while it goes from 0.34 to 0.35.
        ("sharadar/SHARADAR-SEP.csv", "XNYS", 8, 2),
        ("stooq/wig20_d.csv", "XWAR", 0, 0),
        # 119 days of suspension. Its dividends are subtracted, which takes 37 stretches to zero or below.
        ("tdx/SH#600000.txt", "XSHG", 74, 4),
        ("vnpy/RM705-2017-03-20.csv", "china_futures", 1, 0),  # cut at 14:09
        ("yfinance/4063-T-1d-bad-div-fixed.csv", "XTKS", 0, 0),
    ],
)
def test_it_loads_equal_to_its_manifest(project, add, more, path, calendar, absent, jumps):
    (name, feed), *actions = add(more / path).items()
    entry = entry_of(more, path)
    assert [project.load(other).failures for other, _ in actions] == [[]] * ("actions" in feed)
    assert (feed["calendar"], project.load(name).failures) == (calendar, [])
    daily = feed.get("timeframe") == "1d"
    owed = [why for *_, why, state in project.gaps(name) if state != "settled"]
    assert (len(owed), owed.count("price_jump")) == (absent + jumps, jumps)
    price, time = ("close", "open_time") if feed["kind"] == "candles" else ("price", "executed_at")
    time = "trading_day" if daily else f"{time} + '1 minute'" if feed.get("stamp") == "close" else time
    [(rows, total, *span)] = project.sql(
        f"SELECT count(*), sum({price}), min({time}), max({time}) FROM ods.{feed['kind']}"
    )
    assert (rows, total) == (entry["rows"], *map(Decimal, entry["sum"].values()))
    assert list(map(pd.Timestamp, span)) == [pd.Timestamp(entry[end]) for end in ("first", "last")]


@pytest.mark.parametrize(
    ("path", "closes"),
    [
        ("nse/24MAR2021.csv", {"NTPC": "106", "NTPC-NC": "1216.01", "NHAI-NA": "1203.7"}),
        ("bse/EQ060521.CSV", {"500002": "1381.40"}),
    ],
)
def test_a_whole_markets_day_has_a_bar_for_each_instrument(project, add, more, path, closes):
    """Loading thousands of symbols takes long, so this reads them as a load would."""
    [feed], entry = add(more / path).values(), entry_of(more, path)
    assert (feed["calendar"], str(feed["start"])) == ("XBOM", entry["first"])
    found = {bar["symbol"]: bar["close"] for bar in records(more / path, layout=feed["layout"], guess=False)}
    assert (len(found), sum(map(Decimal, found.values()))) == (entry["rows"], Decimal(entry["sum"]["close"]))
    assert closes.items() <= found.items()


def test_other_things_are_named(add, more):
    with pytest.raises(MarketdataError, match="they hold an order book"):
        add(more / "tardis/binance-futures_book_snapshot_5_BTCUSDT.csv")
    assert [feed["kind"] for feed in add(more / "tardis").values()] == ["book"]
