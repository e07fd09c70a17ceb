"""Filling one feed's gaps from another, and comparing two."""

import json
import os

import pytest

from marketdata_assets.api import IncompletePlanError, connect
from resources.core.errors import SettingsError
from resources.coverage.pairing import counterparts
from resources.settings.model import Feed
from tests.builders import CANDLE_HEADER, feed, lines, times
from tests.pipeline import feed_state, pipeline, synced, verdict
from tests.project import ns
from tests.small_files import daily, put

DAY = {"timeframe": "1h", "start": "2024-01-01", "end": "2024-01-01"}
HOLE = [("2024-01-01T05:00", "2024-01-01T08:00")]


def save(project, name, price="100", without=(), **odd):
    """A day of hourly bars. `h04="101"` gives that hour another price."""
    hours = times("2024-01-01", "2024-01-01T23:00", 60, without)
    rows = (",".join([at, *[odd.get(f"h{at[11:13]}", price)] * 4, "1"]) for at in hours)
    path = project.write(f"{name}.csv", lines(CANDLE_HEADER, *rows))
    os.utime(path, (1e9, path.stat().st_mtime - 60))


def configure(project, *sources, **own):
    others = (feed(name, path=f"{name}.csv", venue=name, symbols=["A/USD"], **DAY) for name in sources)
    project.configure(
        feed(path="f.csv", symbols=["AUSD"], fill_from=list(sources), **DAY, **own) + "".join(others)
    )


def gaps(project):
    return [
        (g.span.start_time.hour, g.span.end_time.hour, g.reason, g.state, g.note)
        for g in feed_state(project).gaps
    ]


def closes(project):
    query = "SELECT close::text FROM dwd.fact_candle WHERE feed = 'f' AND extract(hour FROM open_time) BETWEEN 5 AND 7"
    return [close for [close] in project.sql(f"{query} ORDER BY time_ns")]


def test_a_hole_is_filled_listed_by_plans_and_given_back_to_the_feeds_own_bars(project, run):
    configure(project, "b")
    save(project, "f", without=[("2024-01-01T00:00", "2024-01-01T03:00"), *HOLE])
    save(project, "b", "100.2")
    assert (synced(project), verdict(project)[:12]) == ([], "status=fresh")
    assert gaps(project) == [(0, 3, "filled", "settled", "from b"), (5, 8, "filled", "settled", "from b")]
    assert closes(project) == ["100.2"] * 3
    plan = connect().plan("f", "2024-01-01T04:00:00Z", "2024-01-02")
    assert (plan.complete, plan.records) == (True, 20)
    assert [(gap["reason"], gap["note"]) for gap in plan.manifest["gaps"]] == [("filled", "from b")]
    assert "which were filled from b" in run("gaps f --all --jsonl").out

    # Reading the file again retracts no filled bar, and three own bars at one factor are no rebase.
    save(project, "f", without=[("2024-01-01T05:00", "2024-01-01T06:00")])
    assert synced(project) == []
    assert (gaps(project), closes(project)) == (
        [(5, 6, "filled", "settled", "from b")],
        ["100.2", "100", "100"],
    )
    assert "ledger of f: it agrees with the rows" in run("doctor").out
    run("gaps exclude f --from 2024-01-01T05:00 --to 2024-01-01T06:00 --note wrong")
    assert (synced(project), gaps(project)) == ([], [(5, 6, "accepted", "accepted", "wrong")])
    assert closes(project) == ["100", "100"]


@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_filled_bars_follow_their_sources_corrections_and_old_plans_do_not(project, run, store):
    def planned(**options):
        frame = connect().plan("f", "2024-01-01T05:00:00Z", "2024-01-01T08:00:00Z", **options).frame("f")
        return frame["close"].tolist()

    configure(project, "b", store=store, dwd=["fact_candle"] if store == "postgres" else None)
    save(project, "f", without=HOLE)
    save(project, "b", "100.2")
    assert synced(project) == []
    [[then]] = project.sql("SELECT committed_at FROM marketdata.commit_clock")

    save(project, "b", "100.2", h04="100.1", h05="100.3", h07="100.4")
    assert synced(project) == []
    assert (planned(), planned(as_of=then)) == ([100.3, 100.2, 100.4], [100.2] * 3)
    assert gaps(project) == [(5, 8, "filled", "settled", "from b")]

    # What the source takes back is a gap again, and the sensors see to that.
    run("gaps exclude b --from 2024-01-01T06:00 --to 2024-01-01T07:00 --note wrong")
    with pipeline(project) as running:

        def surveys():
            requests = running.tick("keep_up_to_date")
            return [each for each in requests if each.tags["marketdata/work"] == "survey"]

        [survey] = surveys()
        assert running.run(survey).success
        assert surveys() == []
    assert [gap[:3] for gap in gaps(project)] == [(5, 6, "filled"), (6, 7, "not_delivered"), (7, 8, "filled")]
    with pytest.raises(IncompletePlanError):
        planned()
    synced(project)
    assert store == "parquet" or closes(project) == ["100.3", "100.4"]
    assert "ledger of f: it agrees with the rows" in run("doctor", expect=1).out


@pytest.mark.parametrize(
    ("timeframe", "stamps"),
    [
        ("1d", ["2024-01-08", "2024-01-09", "2024-01-10"]),
        ("1h", [f"2024-01-{day:02}T{hour}:00:00Z" for day in (8, 9, 10) for hour in range(14, 21)]),
    ],
)
def test_a_correction_reaches_a_filled_bar_that_opens_before_the_market(project, timeframe, stamps):
    def write(name, prices):
        rows = (",".join([at, *[price] * 4, "1"]) for at, price in prices.items())
        path = project.write(f"{name}.csv", lines(CANDLE_HEADER, *rows))
        os.utime(path, (1e9, path.stat().st_mtime - 60))

    days = {"timeframe": timeframe, "calendar": "XNYS", "start": "2024-01-08", "end": "2024-01-10"}
    project.configure(
        feed(path="f.csv", symbols=["A"], fill_from=["b"], **days)
        + feed("b", path="b.csv", venue="b", symbols=["A"], **days)
    )
    lacking = stamps[len(stamps) // 3]
    write("f", {at: "100" for at in stamps if at != lacking})
    for price in ("100.1", "100.2"):
        write("b", dict.fromkeys(stamps, "100") | {lacking: price})
        assert synced(project) == []
        odd = project.sql("SELECT close::text FROM dwd.fact_candle WHERE feed = 'f' AND close <> 100")
        assert (odd, verdict(project)[:12]) == ([(price,)], "status=fresh")


def test_a_filled_bar_stays_when_its_source_is_dropped_and_follows_what_is_loaded_in_its_place(project, run):
    configure(project, "b")
    save(project, "f", without=HOLE)
    save(project, "b", "100.2")
    assert synced(project) == []
    run("drop b --yes")
    run("sync f")
    assert closes(project) == ["100.2"] * 3
    save(project, "b", "100.2", h06="100.3")
    assert (synced(project), closes(project)) == ([], ["100.2", "100.3", "100.2"])


def test_a_repair_run_fills_once_a_source_agrees_and_until_then_the_gap_says_why_not(project, run):
    configure(project, "far", "half")
    save(project, "f", without=HOLE)
    save(project, "far", "101")
    save(project, "half", without=[("2024-01-01T06:00", "2024-01-01T07:00")], h07="-1")
    for name in ("f", "far", "half"):
        project.load(name)
    with pipeline(project) as running:

        def repair():
            [request] = (
                each for each in running.tick("repair_gaps") if each.tags["marketdata/work"] == "repair"
            )
            assert running.run(request).success

        repair()
        assert running.materialized("ods/f")["2024-01-01"]["inserted"] == 1
        why = (
            "far did not fill it, as it has 101 where this feed has 100, before the gap at "
            "2024-01-01T04:00:00Z: 100bp apart, and fill_tolerance is 50bp."
        )
        # The other source has no bar at 06:00, and a suspect one at 07:00.
        assert gaps(project) == [
            (5, 6, "filled", "settled", "from half"),
            (6, 8, "not_delivered", "exhausted", why),
        ]
        with pytest.raises(IncompletePlanError, match="far did not fill it"):
            connect().plan("f", "2024-01-01", "2024-01-02")
        assert feed_state(project).offers(again=False) == []

        configure(project, "far", "half", fill_tolerance="1%")
        repair()
    assert [gap[2:] for gap in gaps(project)] == [
        ("filled", "settled", "from half"),
        ("filled", "settled", "from far"),
    ]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ({"h08": "100.6"}, "not_delivered"),
        ({"without": [("2024-01-01", "2024-01-01T05:00"), ("2024-01-01T08:00", "2024-01-02")]}, "filled"),
        (
            {
                "price": "99",
                "without": [("2024-01-01", "2024-01-01T05:00"), ("2024-01-01T08:00", "2024-01-02")],
            },
            "not_delivered",
        ),
    ],
    ids=["apart on one side", "only the hole", "only the hole, and apart"],
)
def test_both_sides_must_agree_even_where_the_feeds_share_no_bar(project, source, reason):
    configure(project, "b")
    save(project, "f", without=HOLE)
    save(project, "b", **source)
    for name in ("f", "b"):
        project.load(name)
    with pipeline(project) as running:
        running.backfill("ods/f", "2024-01-01", "2024-01-01")
    assert [gap[:3] for gap in gaps(project)] == [(5, 8, reason)]


@pytest.mark.parametrize(
    ("own", "problem"),
    [
        ({"fill_from": ["c"]}, "there is no other feed 'c'"),
        ({"fill_from": "f"}, "there is no other feed 'f'"),
        ({"fill_from": "b", "timeframe": "1m"}, "the timeframe of b is 1h, not 1m"),
        ({"fill_from": "b", "series": "mark"}, "the series of b is trades, not mark"),
        ({"fill_from": "b", "kind": "trades", "timeframe": None}, "only candles can be filled"),
        ({"paired_with": {"c": True}}, "paired_with: there is no feed 'c'"),
        ({"paired_with": {"b": "DAI"}}, "with this feed's symbol first"),
        ({"fill_tolerance": 50}, 'Write it with its unit, like "50bp"'),
    ],
)
def test_a_source_must_be_a_feed_like_this_one(project, own, problem):
    project.configure(feed(**DAY | own) + feed("b", **DAY))
    with pytest.raises(SettingsError, match=problem):
        _ = project.settings


def paired(ours, theirs, own=(), other=()):
    usual = {"kind": "candles", "provider": "files", "venue": "x", "start": "2024-01-01"}
    one, two = (Feed(**usual | {"name": name} | dict(keys)) for name, keys in (("f", own), ("b", other)))
    found = counterparts(one, ours, two, theirs)
    return {symbol: pair.symbol for symbol, pair in found.items() if not pair.objection}


def test_symbols_are_paired_across_spellings_only_within_one_kind_of_market():
    ours, theirs = (
        ["BTCUSDT", "ETHUSDT", "SOLUSDT", "X"],
        ["BTC/USDT:USDT", "ETH/USDT", "ETH/USDT:USDT", "sol-usdt"],
    )
    assert paired(ours, theirs) == {"ETHUSDT": "ETH/USDT", "SOLUSDT": "sol-usdt"}
    perpetuals = {"venue": "binance-usdm"}
    assert paired(ours, theirs, perpetuals) == {"BTCUSDT": "BTC/USDT:USDT", "ETHUSDT": "ETH/USDT:USDT"}
    assert paired(ours, ours, perpetuals) == {}
    assert paired(ours, ours, perpetuals | {"paired_with": {"b": True}}) == dict(zip(ours, ours, strict=True))
    assert paired(ours, ours, perpetuals | {"paired_with": {"b": {"X": "X"}}}) == {"X": "X"}
    assert paired(["NASDAQ:AAPL", "A"], ["NASDAQ:MSFT", "B"]) == {}


def test_two_lone_symbols_are_a_pair_only_if_either_feed_says_so():
    assert paired(["XBTUSD"], ["BTC-USD"]) == {}
    assert paired(["XBTUSD"], ["BTC-USD"], {"paired_with": {"b": {"XBTUSD": "BTC-USD"}}}) == {
        "XBTUSD": "BTC-USD"
    }
    assert paired(["XBTUSD"], ["BTC-USD"], (), {"paired_with": {"f": {"BTC-USD": "XBTUSD"}}}) == {
        "XBTUSD": "BTC-USD"
    }


def test_usdc_is_filled_from_dai_only_while_the_settings_name_that_pairing(project, run):
    def set_up(more=""):
        own = feed(path="f.csv", symbols=["USDC"], fill_from=["b"], dwd=[], **DAY)
        project.configure(feed("b", path="b.csv", symbols=["DAI"], dwd=[], **DAY) + own + more)
        assert synced(project) == []

    save(project, "f", "1", without=HOLE)
    save(project, "b", "1")
    set_up()
    [(*gap, why)] = gaps(project)
    assert gap == [5, 8, "not_delivered", "exhausted"]
    setting = 'paired_with = { b = { "USDC" = "DAI" } }'
    assert setting in why and setting in run("compare f b", expect=2).err
    set_up(setting)
    assert gaps(project) == [(5, 8, "filled", "settled", "from b")]
    assert "0 of 24 bars differ" in run("compare b f").err
    set_up()
    assert [gap[:4] for gap in gaps(project)] == [(5, 8, "not_delivered", "exhausted")]
    assert project.value("SELECT count(*) FROM ods.candles WHERE feed = 'f' AND retracted_by IS NULL") == 21


def test_raw_prices_are_neither_filled_from_adjusted_ones_nor_compared_with_them(project, run):
    def set_up(**own):
        days = {"timeframe": "1d", "start": "2024-01-01", "end": "2024-01-12", "dwd": []}
        project.configure(feed(**days | own) + feed("b", path="b.csv", prices="split_adjusted", **days))

    # It splits 2 for 1 on the 2nd and on the 9th.
    daily(project, [None, None, 200, 202, None, 204, 206, 208, 105, None, 106, 107])
    daily(project, [98, 99, 100, 101, 101.5, 102, 103, 104, 105, 105.5, 106, 107], "b.csv")
    set_up(fill_from="b")
    assert synced(project) == []
    at_the_start, before, after = (gap.note for gap in feed_state(project).gaps)
    assert "a split may lie in the gap" in at_the_start
    assert ("as raw prices and those that are adjusted for a split are" in before, after) == (True, "from b")
    assert "as raw prices and those that are adjusted" in run("compare f b", expect=1).err
    set_up(prices="raw")
    assert "the prices of b are split_adjusted and those of f are raw" in run("compare f b", expect=2).err
    set_up(prices="raw", fill_from="b")
    with pytest.raises(SettingsError, match="the prices of b are split_adjusted and those of f are raw"):
        _ = project.settings


def test_a_filled_bar_is_marked_wherever_it_is_read_and_is_as_complete_as_its_plan(project, run):
    """Its hole spans a night, in which the feed has a bar of its own."""
    days = {"timeframe": "1h", "calendar": "XNYS", "start": "2024-01-08", "end": "2024-01-10"}
    hours = [f"2024-01-{day:02}T{hour}:00:00Z" for day in (8, 9, 10) for hour in range(14, 21)]
    filled = hours[6:8]
    own = sorted({*hours, "2024-01-09T12:00:00Z"} - {*filled})
    for name, stamps in (("f", own), ("b", hours)):
        put(project, f"{name}.csv", CANDLE_HEADER, *(f"{at},100,100,100,100,1" for at in stamps))
    project.configure(
        feed(path="f.csv", fill_from=["b"], **days) + feed("b", path="b.csv", venue="b", **days)
    )
    assert synced(project) == []

    def marked(rows):
        rows = rows[rows["filled_from"].notna()]
        assert set(rows["filled_from"]) == {"b"}
        return rows["open_time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ").tolist()

    plan = connect().plan("f", "2024-01-08", "2024-01-11")
    plan.verify()
    assert [marked(rows) for rows in (connect().frame("f"), plan.frame("f"), *plan.frames())] == [filled] * 3
    for source in (connect(), plan):
        bars = source.frame("f", timeframe="1d")
        assert (plan.complete, bars["complete"].all()) == (True, True)
        assert bars["filled_from"].notna().tolist() == [True, True, False]
    for line in ("history f --jsonl", f"replay cat {plan.id}"):
        rows = map(json.loads, run(line).out.splitlines())
        assert [row["open_time"] for row in rows if row["filled_from"] == "b"] == filled
    facts = project.sql("SELECT time_ns FROM dwd.fact_candle WHERE filled_from = 'b' ORDER BY 1")
    assert facts == [(ns(at),) for at in filled]
    assert len(connect().page("f")) == 22


def test_compare_lists_the_bars_that_differ_by_more_than_the_tolerance(project, run):
    configure(project, "b")
    save(project, "f", without=HOLE)
    save(project, "b", "100.05", h10="100.06", h11="99")
    for name in ("f", "b"):
        project.load(name)
    done = run("compare f b --jsonl", expect=1)
    same = {"symbol": "AUSD", "field": "close", "a": "100"}
    assert [json.loads(line) for line in done.out.splitlines()] == [
        same | {"open_time": "2024-01-01T10:00:00Z", "b": "100.06", "bp": "6"},
        same | {"open_time": "2024-01-01T11:00:00Z", "b": "99", "bp": "100"},
    ]
    assert "2 of 21 bars differ by more than 5bp" in done.err
    assert "only f has 0 more, and only b has 3" in done.err
    assert run("compare f b --tolerance 10bp", expect=1).out.split()[-5:] == [
        "2024-01-01T11:00:00Z",
        "close",
        "100",
        "99",
        "100",
    ]
    assert run("compare f b --to 2024-01-01T10:00").out == ""
    assert "nothing was compared" in run("compare f b --from 2025-01-01", expect=2).err
    assert "is not a tolerance" in run("compare f b --tolerance 5", expect=2).err
