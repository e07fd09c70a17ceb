"""Frames for research, from the store and from a plan."""

import csv
import io
import json
import warnings
import zipfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pytest

from marketdata_assets.api import IncompleteDataWarning, UsageError, connect, open_plan
from marketdata_assets.cli.history import history
from tests.builders import feed, lines, times
from tests.replay.market import bar, trade

pytestmark = pytest.mark.filterwarnings("error::marketdata_assets.api.IncompleteDataWarning")


def load_bars(project, stamps, extra="", **settings):
    """The nth bar's prices lie around 1000 + n, and each has a volume of 1."""
    rows = (f"{at},{1000 + n},{1002 + n},{999 + n},{1001 + n},1" for n, at in enumerate(stamps))
    project.configure(feed(**settings) + extra)
    project.write("data/a.csv", lines("time,open,high,low,close,volume", *rows))
    project.load("f")
    return connect()


def spans(bars):
    return [
        f"{a:%d %H:%M}-{b:%H:%M} {v:.0f}" for a, b, v in bars[["open_time", "close_time", "volume"]].values
    ]


def reasons(bars):
    assert bars["complete"].tolist() == bars["reason"].isna().tolist()
    return [None if pd.isna(reason) else reason for reason in bars["reason"]]


@pytest.fixture
def holed(market):
    """Hourly bars of a day. A lacks 04:00."""
    hours = [bar(f"{h:02}:00:00", 100 + h, s) for h in range(24) for s in "AB" if (s, h) != ("A", 4)]
    market.add("bars", "candles", hours, timeframe='"1h"', sparse="false")
    return market


def test_bars_count_from_the_open_across_dst_and_stop_at_an_early_close(project):
    sessions = [
        ("11-01T13:30", "11-01T19:30"),
        ("11-04T14:30", "11-04T20:30"),
        ("11-29T14:30", "11-29T17:30"),
    ]
    stamps = [at for first, last in sessions for at in times(f"2024-{first}", f"2024-{last}", 30)]
    store = load_bars(project, stamps, timeframe="30m", calendar="XNYS", start="2024-11-01", end="2024-11-29")
    bars = store.frame("f", end="2024-11-05", timeframe="4h")
    assert spans(bars) == ["01 13:30-17:30 8", "01 17:30-20:00 5", "04 14:30-18:30 8", "04 18:30-21:00 5"]
    assert bars.loc[1, ["open", "high", "low", "close"]].tolist() == [1008, 1014, 1007, 1013]
    assert spans(store.frame("f", "2024-11-29", timeframe="2h")) == ["29 14:30-16:30 4", "29 16:30-18:00 3"]
    day = store.frame("f", "2024-11-29T14:30Z", timeframe="1d", session="regular")
    assert (spans(day), reasons(day), reasons(bars)) == (["29 05:00-18:00 7"], [None], [None] * 4)


def test_bars_stop_for_lunch_and_start_again_after_it(project):
    stamps = [
        *times("2024-01-02T01:30", "2024-01-02T03:30", 30),
        *times("2024-01-02T05:00", "2024-01-02T07:30", 30),
    ]
    store = load_bars(project, stamps, timeframe="30m", calendar="XHKG", start="2024-01-02", end="2024-01-02")
    assert spans(store.frame("f", timeframe="2h")) == [
        "02 01:30-03:30 4",
        "02 03:30-04:00 1",
        "02 05:00-07:00 4",
        "02 07:00-08:00 2",
    ]


def test_extended_hours_make_bars_of_their_own_unless_the_session_is_regular(project):
    stamps = times("2024-01-02T13:00", "2024-01-02T22:00", 30)
    store = load_bars(project, stamps, timeframe="30m", calendar="XNYS", start="2024-01-02", end="2024-01-02")
    regular = ["02 14:30-18:30 8", "02 18:30-21:00 5"]
    assert spans(store.frame("f", timeframe="4h")) == ["02 10:30-14:30 3", *regular, "02 21:00-01:00 3"]
    assert spans(store.frame("f", timeframe="4h", session="regular")) == regular
    assert spans(store.frame("f", timeframe="1d")) == ["02 05:00-05:00 19"]
    assert len(store.frame("f", session="regular")) == 13


def test_a_bar_whose_parts_cross_its_edge_is_marked_and_not_dated_early(project):
    stamps = times("2024-01-02T14:00", "2024-01-02T20:00", 60)  # on the clock hour, though the open is not
    store = load_bars(project, stamps, timeframe="1h", calendar="XNYS", start="2024-01-02", end="2024-01-02")
    bars = store.frame("f", timeframe="4h", session="regular")
    assert (spans(bars), reasons(bars)) == (["02 14:30-19:00 5", "02 18:30-21:00 2"], ["partial", None])
    assert spans(store.frame("f", timeframe="1d", session="regular")) == ["02 05:00-21:00 7"]


def test_a_plan_brings_its_own_calendar_with_it(project, monkeypatch):
    own = '[calendars.night]\ntimezone = "UTC"\nsessions = ["21:00-23:00", "09:00-12:00"]\nholidays = [2024-01-05]\nearly_closes = ["2024-01-04 10:00"]'
    stamps = ["2024-01-02T21:00Z", "2024-01-02T22:00Z", "2024-01-03T09:00Z", "2024-01-03T11:00Z"]
    store = load_bars(
        project,
        stamps,
        own,
        timeframe="1h",
        calendar="night",
        closed="10:00-11:00",
        start="2024-01-03",
        end="2024-01-03",
    )
    path = store.plan("f", "2024-01-03", "2024-01-04").path
    project.file.unlink()
    monkeypatch.delenv("MARKETDATA_DATABASE_URL")
    assert spans(open_plan(path).frame("f", timeframe="4h")) == [
        "02 21:00-23:00 2",
        "03 09:00-10:00 1",
        "03 11:00-12:00 1",
    ]


def test_a_bar_over_a_gap_or_cut_by_the_range_is_marked(holed):
    with pytest.warns(IncompleteDataWarning):
        bars = holed.store.frame("bars", "2024-01-02T01:00Z", "2024-01-02T10:00Z", timeframe="4h")
    assert reasons(bars) == ["partial", "partial", "gap", None, "unfinished", "unfinished"]
    holed.accept("bars", "2024-01-02T04:00:00Z", "2024-01-02T05:00:00Z", "maintenance")
    assert reasons(holed.store.frame("bars", timeframe="12h")) == ["accepted", None, None, None]


def test_the_bar_that_is_still_forming_is_unfinished_and_no_cause_for_a_warning(project):
    start = (datetime.now(UTC) - timedelta(days=1)).date()
    project.configure(feed(provider="simulated", start=str(start), refresh="1h"))
    loaded_at = pd.Timestamp.now("UTC") - pd.Timedelta("10min")
    project.load("f", now=loaded_at.value // 1000 * 1000)
    bars = connect().frame("f", timeframe="1h")
    assert reasons(bars) == ["unfinished" if close > loaded_at else None for close in bars["close_time"]]
    assert bars["complete"].sum() >= 23


def test_a_frame_over_a_gap_warns_and_has_the_gaps_that_a_plan_would_refuse(holed):
    plan = holed.plan(allow_gaps=True)
    for source in (holed.store, plan):
        with pytest.warns(
            IncompleteDataWarning, match="bars has 1 gap.* A from 2024-01-02T04:00:00Z"
        ) as caught:
            frame = source.frame("bars")
        assert (frame.attrs["gaps"], caught[0].filename) == (plan.gaps, __file__)
        assert source.frame("bars", symbols="B").attrs["gaps"] == []
        assert source.frame("bars", "2024-01-02T05:00Z").attrs["gaps"] == []
    with pytest.warns(IncompleteDataWarning, match="outside_span"):
        holed.store.arrow("bars", "2024-01-01", symbols="B")
    assert pd.read_parquet(io.BytesIO(frame.to_parquet())).attrs["gaps"] == plan.gaps


def test_a_wide_frame_is_never_filled(holed):
    with pytest.warns(IncompleteDataWarning):
        wide, daily = (
            holed.store.frame("bars", wide="close"),
            holed.store.frame("bars", wide="volume", timeframe="1d"),
        )
    assert (wide.index.name, list(wide.columns), wide.shape) == ("open_time", ["A", "B"], (24, 2))
    assert wide.loc["2024-01-02T03:00Z":"2024-01-02T05:00Z"].fillna(-1).values.tolist() == [
        [103, 103],
        [-1, 104],
        [105, 105],
    ]
    assert (daily.index.name, daily.loc["2024-01-02"].tolist()) == ("trading_day", [115, 120])
    assert daily.attrs["incomplete"] == [
        {"symbol": "A", "open_time": "2024-01-02T00:00:00Z", "reason": "gap"}
    ]
    with pytest.warns(IncompleteDataWarning):
        lone = holed.store.frame("bars", "2024-01-02T04:00Z", "2024-01-02T05:00Z", wide="close", exact=True)
        empty = holed.store.frame("bars", "2024-01-05", "2024-01-06", wide="close", timeframe="2h")
    assert (lone.values.tolist(), empty.shape) == ([[None, Decimal(104)]], (0, 2))


def test_as_of_shows_what_was_known_then(holed):
    before = holed.plan(allow_gaps=True).as_of
    holed.load("bars", [bar(f"{hour:02}:00:00", 7, symbol) for hour in range(24) for symbol in "AB"])
    assert set(holed.store.frame("bars")["close"]) == {7}
    with pytest.warns(IncompleteDataWarning):
        assert holed.store.frame("bars", as_of=before, symbols="A")["close"].tolist()[3:5] == [103, 105]
    with pytest.raises(UsageError, match="For an earlier as_of, make another"):
        holed.plan().frame("bars", as_of=before)


def test_trades_make_exact_bars_in_the_venues_order(market):
    rows = [
        trade("10:00:00", 10, "100.1", "0.1"),
        trade("10:00:00", 9, 99, "0.2"),
        "A,2024-01-02T10:00:59Z,101,3,sell,11",
        trade("10:05:00", 12),
    ]
    market.add("trades", "trades", rows)
    first, second = market.store.frame("trades", timeframe="1m", exact=True).to_dict("records")
    names = ("open", "high", "low", "close", "volume", "quote_volume", "taker_buy_volume", "trade_count")
    assert [str(first[name]) for name in names] == ["99", "101", "99", "101", "3.3", "332.81", "0.3", "3"]
    assert second["open_time"].minute == 5


@pytest.mark.parametrize("timeline", ["final", "observed"])
def test_a_plan_gives_the_frames_that_the_store_does_however_the_rows_arrive(holed, request, timeline):
    holed.load(
        "bars", [bar(f"{h:02}:00:00", 100 + h % 9, s) for h in range(24) for s in "AB" if (s, h) != ("A", 4)]
    )
    holed.add(
        "trades",
        "trades",
        [trade(f"10:{n // 3:02}:00", 99 - n, f"100.{n}", n + 1, "AB"[n % 2]) for n in range(40)],
        dense_ids="false",
    )
    asked = [
        ("bars", {}),
        ("bars", {"timeframe": "6h", "exact": True}),
        ("bars", {"wide": "close", "start": "2024-01-02T04:30Z", "end": "2024-01-02T09:00Z"}),
        ("bars", {"wide": "complete", "timeframe": "1d", "session": "regular"}),
        ("trades", {"symbols": "B"}),
        ("trades", {"timeframe": "5m"}),
    ]
    with warnings.catch_warnings(action="ignore", category=IncompleteDataWarning):
        whole = [holed.store.frame(name, **options) for name, options in asked]
        request.getfixturevalue("small_blocks")
        plan = holed.plan(allow_gaps=True, timeline=timeline)
        for (name, options), expected in zip(asked, whole, strict=True):
            for frame in (plan.frame(name, **options), holed.store.frame(name, **options)):
                pd.testing.assert_frame_equal(frame, expected)
                assert frame.attrs == expected.attrs


def test_what_cannot_be_given_is_refused(mixed):
    plan = mixed.plan()
    for name, options, message in [
        ("bars", {"timeframe": "90s"}, "has 1m bars. Give a timeframe that is a multiple"),
        ("bars", {"timeframe": "1M"}, "months at some vendors"),
        ("bars", {"timeframe": "7m"}, "one that divides a day"),
        ("bars", {"session": "rth"}, "Use all or regular"),
        ("bars", {"wide": "Close"}, "Did you mean 'close'"),
        ("bars", {"wide": True}, "Use one of open"),
        ("bars", {"wide": "close", "revisions": True}, "cannot go with revisions"),
        ("trades", {"wide": "price"}, "wide needs bars"),
        ("quotes", {"wide": "bid"}, "Give a timeframe"),
        ("bar", {}, "Did you mean 'bars'"),
    ]:
        for source in (mixed.store, plan):
            with pytest.raises(UsageError, match=message):
                source.frame(name, **options)
    with pytest.raises(UsageError, match="Keep within that range"):
        plan.frame("bars", "2024-01-01")


def test_history_takes_the_same_options_and_says_what_is_lacking(holed, capfd, tmp_path):
    history("bars", ["A"], timeframe="12h", session="regular", jsonl=True)
    out, err = capfd.readouterr()
    rows = [
        (r["kind"], r["close"], r["volume"], r["complete"], r["reason"])
        for r in map(json.loads, out.splitlines())
    ]
    assert rows == [("candle", "111", "55", False, "gap"), ("candle", "123", "60", True, None)]
    assert err.startswith("bars has 1 gap in this range. It is A from 2024-01-02T04:00:00Z")
    history("bars", timeframe="1d", wide=["close"])
    out, err = capfd.readouterr()
    assert (out.split(), err[:19]) == (
        ["trading_day", "A", "B", "2024-01-02", "123", "123"],
        "Not complete: 1 bar",
    )
    history("bars", as_of="2024-01-03", jsonl=True)
    assert capfd.readouterr().out == ""


def test_any_symbol_can_head_a_column(market, tmp_path, capfd):
    symbols = ["=1+1", "a\\b", "price"]
    market.add(
        "bars", "candles", [bar("10:00:00", "0.00000010", symbol) for symbol in symbols], max_silence='"off"'
    )
    for name in ("wide.csv", "wide.parquet"):
        history("bars", wide=["close"], out=tmp_path / name)
    history("bars", wide=["close"], jsonl=True)
    assert json.loads(capfd.readouterr().out) == {"open_time": "2024-01-02T10:00:00Z"} | dict.fromkeys(
        symbols, "0.0000001"
    )
    header, row = csv.reader((tmp_path / "wide.csv").read_text().splitlines())
    assert (header[1:], row[1:]) == (["'=1+1", *symbols[1:]], ["0.0000001"] * 3)
    assert pd.read_parquet(tmp_path / "wide.parquet")[symbols].values.tolist() == [[Decimal("1e-7")] * 3]


def test_binances_trades_by_the_hour_equal_its_own_bars(project, samples):
    file = samples / "binance-trades" / "BTCUSDT-trades-2019-04.csv"
    project.configure(
        feed(kind="trades", path=str(file), symbols=["BTCUSDT"], start="2019-04-01", end="2019-04-30")
    )
    project.load("f")
    names = ["open", "high", "low", "close", "volume", "quote_volume", "trade_count", "taker_buy_volume"]
    klines = csv.reader((samples / "binance-klines" / "BTCUSDT-1h-2019-04.csv").read_text().splitlines())
    theirs = {int(row[0]) * 10**6: [Decimal(cell) for cell in (*row[1:6], *row[7:10])] for row in klines}
    with pytest.warns(IncompleteDataWarning):
        bars = connect().frame("f", timeframe="1h", exact=True)
    same = [row[names].tolist() == theirs[row["open_time"].value] for _, row in bars.iterrows()]
    assert same == bars["complete"].tolist() == [True] * 23  # the file stops at 23:00 on its first day


def test_leans_spy_minutes_by_session_equal_a_plain_reading(project, samples):
    folder = samples.parent / "more-samples" / "lean" / "minute" / "spy"
    if not folder.exists():
        pytest.skip(f"the real vendor files are not in {folder}")
    days = {"start": "2013-10-07", "end": "2013-10-08"}
    project.configure(feed(path=f"{folder}/*.zip", symbols=["SPY"], calendar="XNYS", sparse=True, **days))
    project.load("f")
    for timeframe, session in (("1d", "regular"), ("1d", "all"), ("1h", "regular")):
        groups = {}
        for file in sorted(folder.glob("*.zip")):
            with zipfile.ZipFile(file) as packed:
                for line in packed.read(packed.namelist()[0]).decode().split():
                    millis, *values = map(int, line.split(","))
                    if session == "all" or 570 <= millis / 60_000 < 960:
                        groups.setdefault(
                            (file.name, timeframe == "1h" and (millis // 60_000 - 570) // 60), []
                        ).append(values)
        columns = [list(zip(*rows, strict=True)) for rows in groups.values()]
        expected = [
            [o[0] / 10**4, max(h) / 10**4, min(lo) / 10**4, c[-1] / 10**4, sum(v)]
            for o, h, lo, c, v in columns
        ]
        bars = connect().frame("f", timeframe=timeframe, session=session)
        assert bars[["open", "high", "low", "close", "volume"]].values.tolist() == expected
        assert len(bars) == bars["complete"].sum() == (14 if timeframe == "1h" else 2)
