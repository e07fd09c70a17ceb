"""What each format's files hold, and what is refused or named. test_backtesters.py runs the real programs."""

import csv
import json
import warnings
from contextlib import nullcontext
from decimal import Decimal
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from marketdata_assets.api import ExportError, ExportWarning, IncompletePlanError, connect, open_plan
from replay.plans.manifest import dump_manifest
from resources.core.times import SECOND
from tests import books, equities
from tests.replay.history.shaping.ticks import SPAN, START, Tick, loaded
from tests.replay.market import bar, quote, trade
from tests.small_files import day
from tests.upgrade import PLANS_1

EXCHANGE, LOCAL, BUY, SELL = 1 << 31, 1 << 30, 1 << 29, 1 << 28


@pytest.fixture
def export(tmp_path_factory):
    """Gives the folder and its notes, having checked that the warning and export.json have them too."""

    def run(plan, to, **options):
        with warnings.catch_warnings(record=True, action="always", category=ExportWarning) as warned:
            made = plan.export(tmp_path_factory.mktemp(to) / "new", to, **options)
        report = json.loads((made.path / "export.json").read_text())
        assert (report["plan"], report["notes"]) == (plan.id, made.notes)
        assert " ".join(str(each.message) for each in warned) == " ".join(made.notes)
        return made.path, "\n".join(made.notes)

    return run


def table_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_nautilus_gets_exact_numbers_and_each_bar_at_its_close(market, export):
    market.add("bars", "candles", [bar("10:00:00", "100.12345678901234561", "ETH_BTC")], venue='"test"')
    market.add(
        "trades",
        "trades",
        [trade("10:00:30", 7, symbol="ETH_BTC"), trade("10:00:31", 8, size=0, symbol="ETH_BTC")],
    )
    market.add("quotes", "quotes", [quote("10:00:10", symbol="ETH_BTC"), quote("10:00:11", "", "ETH_BTC")])
    folder, notes = export(market.plan(allow_gaps=True), "nautilus", allow_gaps=True)
    files = {
        path.parts[-3]: (path.parts[-2], pq.read_table(path).to_pylist())
        for path in folder.glob("data/*/*/*")
    }
    name, [candle] = files["bar"]
    assert name == "ETH-BTC.TEST-1-MINUTE-LAST-EXTERNAL"
    assert Decimal(int.from_bytes(candle["close"], "little")) == Decimal("100.1234567890123456e16")
    assert candle["ts_init"] == pd.Timestamp("2024-01-02T10:01Z").value
    [pair] = files["currency_pair"][1]
    assert (pair["base_currency"], pair["quote_currency"], pair["price_precision"]) == ("ETH", "BTC", 16)
    assert [row["trade_id"] for row in files["trade_tick"][1]] == ["7"]
    assert "Rounded to 16 decimals: 1 value." in notes
    assert "as quotes that lack a side: 1 record." in notes
    assert "as trades with no price or size, or that count for nothing: 1 record." in notes
    assert table_of(folder / "sessions.csv")[1] == [
        "bars",
        "2024-01-02",
        "2024-01-02T00:00:00Z",
        "2024-01-03T00:00:00Z",
    ]


def test_hftbacktest_gets_an_event_twice_only_where_its_two_orders_differ(project, export):
    def tick(venue, arrival, price):
        return Tick("A", START + venue * SECOND, START + arrival * SECOND, price, 1)

    store = loaded(project, [tick(2, 5, 101), tick(8, 7, 102)], [tick(0, 1, 100), tick(3, 4, 101)])
    folder, notes = export(store.plan(["t", "q"], SPAN[0], "2024-01-02"), "hftbacktest")
    data = np.load(folder / "x_A_0001.npz")["data"]

    def seen_by(side, time):
        own = data[data["ev"] & side != 0]
        return [
            ((e[time] - START) // SECOND, e["ev"] & ~np.uint64(EXCHANGE | LOCAL), e["px"], e["qty"])
            for e in own
        ]

    first = [(1 | BUY, 100, 1), (1 | SELL, 102, 1)]
    second = [(1 | BUY, 100, 0), (1 | SELL, 102, 0), (1 | BUY, 101, 1), (1 | SELL, 103, 1)]
    assert seen_by(EXCHANGE, "exch_ts") == [
        *((0, *e) for e in first),
        (2, 2, 101, 1),
        *((3, *e) for e in second),
        (8, 2, 102, 1),
    ]
    assert seen_by(LOCAL, "local_ts") == [
        *((1, *e) for e in first),
        *((4, *e) for e in second),
        (5, 2, 101, 1),
        (8, 2, 102, 1),
    ]
    assert len(data) == 8 + 5
    assert notes == "With no side, so they fill no resting order: 2 trades."


def test_freqtrade_names_the_bars_that_it_will_fill_and_the_feeds_that_it_lacks(market, export):
    market.add(
        "bars", "candles", [bar(at, "100.12345678901234567", "BTCUSDT") for at in ("10:00:00", "10:03:00")]
    )
    market.add("quotes", "quotes", [quote("10:00:10")])
    folder, notes = export(market.plan(), "freqtrade")
    bars = pd.read_feather(folder / "BTC_USDT-1m.feather")
    assert list(bars.iloc[1]) == [pd.Timestamp("2024-01-02T10:03Z"), 100, 2000, 1, 100.12345678901234567, 5]
    assert table_of(folder / "made_up.csv")[1:] == [
        ["BTC/USDT", "2024-01-02T10:01:00Z", "2024-01-02T10:02:00Z", "2"]
    ]
    assert "takes only bars, trades and funding: quotes, with 1 record." in notes
    assert "Rounded to the nearest float, from over 15 digits: 2 values." in notes


def test_zipline_says_which_rows_it_made_up_and_only_with_gaps_allowed(project, run, monkeypatch):
    equities.configure(project, days=5)
    equities.bars(project, "BRK.B", [100, 101.0004, None, 50, 51])
    equities.actions(project, equities.split("BRK.B", 4, 2), equities.dividend("BRK.B", 4, 0.25))
    equities.load(project)
    plan = connect(project.file).plan("f", day(1), day(6), allow_gaps=True, name="holed")
    monkeypatch.chdir(project.folder)
    assert "--allow-gaps" in run("export holed out --to zipline", expect=1).err
    with pytest.raises(IncompletePlanError, match=r"BRK\.B at 2024-01-03"):
        plan.export("out", to="zipline")
    assert not (project.folder / "out").exists()
    done = run("export holed out --to Zipline --allow-gaps")
    assert done.out == "Wrote BRK.B to out, for zipline.\n"
    assert "The plan is incomplete" in done.err and "1 row, at BRK.B 2024-01-03." in done.err
    assert "Rounded to thousandths by zipline, each by under 0.1%: 4 prices." in done.err
    assert table_of(project.folder / "out" / "daily" / "BRK%2EB.csv")[3:5] == [
        ["2024-01-03", "", "", "", "", "0", "0.0", "1.0"],
        ["2024-01-04", "50.0", "50.0", "50.0", "50.0", "70", "0.5", "2.0"],
    ]
    assert (
        "since nautilus applies none: 2 actions." in run("export holed other --to nautilus --allow-gaps").err
    )
    assert [row[3] for row in table_of(project.folder / "other" / "actions.csv")] == [
        "action",
        "split",
        "dividend",
    ]


def test_what_a_format_cannot_hold_is_refused_and_leaves_nothing(market, tmp_path):
    market.add("tiny", "candles", ["A,2024-01-02T10:00:00Z,0.0004,0.0004,0.0004,0.0004,20000000000000"])
    market.add("bars", "candles", [bar("10:00:00")])
    market.add("again", "candles", [bar("10:00:00")])
    market.add("odd", "candles", [bar("10:30:00")], timeframe='"90m"')
    for plan, to, message in [
        (market.plan("tiny"), "zipline", "has a price of 0.0004"),
        (market.plan("tiny"), "nautilus", "a value of 20000000000000"),
        (market.plan("odd"), "nautilus", "no bars of 90m"),
        (market.plan("odd"), "zipline", "nothing that zipline can hold"),
        (market.plan("bars"), "hftbacktest", "It takes trades, quotes and books"),
        (market.plan("bars", "again"), "freqtrade", "would both be A_USD-1m.feather"),
        (market.plan("bars", timeline="observed"), "nautilus", "the timeline final"),
        (market.plan("bars"), "nautilos", "Did you mean 'nautilus'"),
    ]:
        with pytest.raises(ExportError, match=message):
            plan.export(tmp_path / "out", to)
        assert not (tmp_path / "out").exists()
    before = sorted(tmp_path.iterdir())
    with pytest.raises(ExportError, match="is not empty"):
        market.plan("bars").export(tmp_path, "freqtrade")
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("to", ["nautilus", "hftbacktest", "freqtrade", "zipline"])
def test_a_plan_of_the_first_format_exports(export, to):
    folder, _ = export(open_plan(PLANS_1 / "small"), to, allow_gaps=True)
    assert json.loads((folder / "export.json").read_text())["instruments"]


def test_the_changes_of_a_book_rebuild_it_in_both_formats_that_have_books(project, save, export):
    messages = books.market(count=40, start=books.MIDNIGHT + SECOND, snapshots=(0, 25))
    save(books.numbered_csv(messages), "b.csv")
    project.configure(books.book_feed())
    project.load("b", "2024-01-02")
    plan = connect(project.file).plan("b", messages[10].time - 1, messages[-1].time + 1)
    expected = [
        {(side, float(p)): float(q) for side, its in enumerate((m.bids, m.asks), 1) for p, q in its}
        for m in messages[9:]
    ]

    def rebuilt(changes):
        """The book after each time's changes. One with no side clears it."""
        book = {}
        for _, its in groupby(changes, lambda change: change[0]):
            for _, side, price, size in its:
                book = book | {(side, price): size} if side else {}
            yield {level: size for level, size in book.items() if size}

    deltas = pq.read_table(next(export(plan, "nautilus")[0].glob("data/order_book_delta/*/*"))).to_pylist()
    numbers = [[int.from_bytes(row[name], "little") / 10**16 for name in ("price", "size")] for row in deltas]
    assert (
        list(rebuilt((row["ts_init"], row["side"], *own) for row, own in zip(deltas, numbers, strict=True)))
        == expected
    )
    assert sum(row["flags"] == 128 for row in deltas) == len(expected)
    events = np.load(next(export(plan, "hftbacktest")[0].glob("*.npz")))["data"].tolist()
    sides = {0: 0, BUY: 1, SELL: 2}
    assert (
        list(rebuilt((at, sides[ev & (BUY | SELL)], px, qty) for ev, _, at, px, qty, *_ in events))
        == expected
    )
    with pytest.raises(ExportError, match="nothing that freqtrade can hold"):
        export(plan, "freqtrade")


@pytest.mark.parametrize("volume", [0, 7])
def test_bars_that_0_2_0_may_have_made_of_mark_prices_are_refused(market, export, volume):
    market.add("bars", "candles", [f"{bar('10:00:00').rpartition(',')[0]},{volume}"])
    export(plan := market.plan(), "nautilus")
    manifest, file = plan.manifest, Path(plan.path, "manifest.json")
    del manifest["feeds"]["bars"]["series"]
    manifest.pop("checksum", None)
    file.unlink()
    file.write_bytes(dump_manifest(manifest))
    with nullcontext() if volume else pytest.raises(ExportError, match="mark or index prices"):
        export(open_plan(plan.path), "nautilus")


def test_a_share_is_priced_in_the_currency_of_its_exchange(market, export):
    market.add("bars", "candles", [bar("10:00:00")], calendar='"XETR"')
    folder, notes = export(market.plan(allow_gaps=True), "nautilus", allow_gaps=True)
    [instrument] = (folder / "data" / "equity").rglob("*.parquet")
    assert pq.read_table(instrument)["currency"].to_pylist() == ["EUR"]
    assert "priced in EUR" in notes
