"""Data in doubt is a gap, and ordinary data is not in doubt."""

import random
import shutil

import pytest

from marketdata_assets.api import IncompletePlanError, connect
from marketdata_assets.operations.removal import drop_feed
from resources.postgres.backup import restore_backup
from tests.builders import CANDLE_HEADER, feed, times
from tests.pipeline import SENSORS, observed, pipeline, synced, values, verdict
from tests.small_files import (
    amend,
    column,
    daily,
    daily_feed,
    day,
    load,
    minute,
    owed,
    plan,
    put,
    trades_feed,
)
from tests.upgrade.test_released_format import RELEASED

WITH_IDS = "time,price,size,trade_id"


def test_a_suspect_gap_reaches_the_verdict_the_check_and_the_plan_and_can_be_accepted(project):
    daily_feed(project, 4)
    daily(project, [10, 1000, 10, 10])
    assert synced(project) == []
    assert (
        verdict(project)
        == "status=stale reason=suspect backfill_from=20240102 backfill_to=20240102 retry=false"
    )
    with pytest.raises(IncompletePlanError, match="2024-01-02 to 2024-01-03: price_jump, suspect"):
        plan(project)
    with pipeline(project) as dagster:
        assert dagster.settle() == []
        results = dagster.history("ods/f", "completeness")
        assert [result.passed for result in results] == [True, False, True, True]
        assert (values(results[1])["present"], values(results[1])["gaps"][0]["note"]) == (
            1,
            "from 10 to 1000, and back",
        )
        amend(project, "accept_gaps", "2024-01-01", "2024-01-05", "a squeeze")
        dagster.settle()
        assert dagster.history("ods/f", "completeness", "2024-01-02")[-1].passed
    assert [(gap["state"], gap["note"]) for gap in plan(project).gaps] == [("accepted", "a squeeze")]
    amend(project, "reopen_gaps", "2024-01-01", "2024-01-05")
    assert owed(project) == [("02T00:00", "03T00:00", "price_jump")]


def test_an_accepted_hole_does_not_hide_a_wrong_price_that_later_fills_it(project):
    daily_feed(project, 3)
    daily(project, [10, None, 10])
    load(project)
    amend(project, "accept_gaps", "2024-01-01", "2024-01-04", "closed")
    daily(project, [10, 1000, 10])
    load(project)
    assert owed(project) == [("02T00:00", "03T00:00", "price_jump")]


@pytest.mark.parametrize(
    ("closes", "found"),
    [
        ([10, 10, 1000, 1010, 990, 10], [("03", "06", "price_jump")]),
        ([10] * 4 + [1000] * 9 + [10] * 10, [("01", "24", "price_jump")]),  # the ends may be the wrong ones
        ([10] * 4 + [1000] * 5 + [10] * 20, [("05", "10", "price_jump")]),
        ([700, 700, 100, 101], [("03", "04", "price_jump")]),
        ([1000, 10, 10], [("01", "03", "price_jump")]),
        ([1000, 1000, 10, 10, 1000, 10, 10], [("01", "08", "price_jump")]),  # either scale may be wrong
        ([200, 200, 10, 10, 200, 10, 10], [("03", "07", "price_jump")]),
        ([1000, 10, 10, 1000, 10], [("01", "03", "price_jump"), ("04", "05", "price_jump")]),
        (
            [1000 if n in (5, 12, 20) else 100 + n % 3 for n in range(1, 31)],  # bad prints are no habit
            [("05", "06", "price_jump"), ("12", "13", "price_jump"), ("20", "21", "price_jump")],
        ),
        ([1.4 if n in (5, 12, 20) else 0.15 for n in range(1, 31)], []),
        ([10, 10, 50], [("03", "04", "price_jump")]),
        ([10, 10, 49], []),
        ([10, 0, 11], [("02", "03", "bad_price")]),
        ([20.1, 19.8, 18.3, -37.6, 10, 13.8], [("04", "05", "bad_price")]),
        ([0.5, 0.2, -0.1, 0.03, 0.3, 0, -0.4], []),  # a spread
        ([3, -2, 4, -1, 2, 0.1], []),
        ([-5, -6, -5.5], []),
        ([0.01, 0.05, 0.01, 0, 0.1], []),  # an option that is all but worthless
        ([0.05, 0.25, 0.05], []),
        ([0.2, 1.5, 0.25, 2, 0.3, 1.8, 0.2, 1.4], []),  # and one for which such steps are common
        ([0.00001234, 0.0001234, 0.0001235], [("01", "03", "price_jump")]),
    ],
)
def test_prices(project, closes, found):
    daily_feed(project, len(closes))
    daily(project, closes)
    load(project)
    assert [(start[:2], end[:2], reason) for start, end, reason in owed(project)] == found


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (["2024-01-02,1,,,,"], "bad_price"),
        (["2024-01-02,10,1000,10,10,5"], "price_jump"),
        (["2024-01-02,10,10,10,10,5", "2024-01-02,11,11,11,11,5"], "disputed"),
        (["2024-01-02,10,10,10,10,5", "2024-01-02,10.0,10,10,10,5"], None),
        (["2024-01-02,10,10.99,10,11,5"], None),
    ],
)
def test_a_bar_that_is_wrong_in_itself(project, rows, reason):
    daily_feed(project, 3)
    put(project, "data/a.csv", CANDLE_HEADER, "2024-01-01,10,10,10,10,5", *rows, "2024-01-03,10,10,10,10,5")
    load(project)
    assert owed(project) == ([("02T00:00", "03T00:00", reason)] if reason else [])
    if "10.99" in rows[0]:
        assert plan(project).manifest["findings"] == {"outside_high_low": 1}


def test_sync_says_why_quality_fails_where_no_gap_does(project, capsys):
    daily_feed(project, 3)
    odd = [f"2024-01-0{number},10,10.99,10,11,5" for number in (2, 3)]
    put(project, "data/a.csv", CANDLE_HEADER, "2024-01-01,10,10,10,10,5", *odd)
    synced(project)
    said = capsys.readouterr().err
    assert "failing: quality\n  quality: 2 outside_high_low, as the source gave them." in said
    assert " at 2024-01-02T00:00:00Z open=10" in said and owed(project) == []
    synced(project)
    assert "quality" not in capsys.readouterr().err


def test_a_one_sided_quote_is_sound_and_one_id_with_two_prices_is_not(project):
    project.configure(
        feed(kind="quotes", start="2024-01-01", end="2024-01-01")
        + feed("t", kind="trades", path="t.csv", start="2024-01-01", end="2024-01-01")
    )
    put(
        project,
        "data/a.csv",
        "time,bid,ask",
        *(f"{minute(n)},{sides}" for n, sides in enumerate(["99,101", "0,101", "99,", "99,101"])),
    )
    put(project, "t.csv", WITH_IDS, f"{minute(5)},100,1,1", f"{minute(5)},101,1,1")
    load(project, "f", "t")
    assert (owed(project), owed(project, "t")) == ([], [("01T00:05", "01T00:06", "disputed")])


def test_a_jump_is_seen_across_loads_and_holes_in_any_order_and_goes_with_its_cause(project):
    daily_feed(project, 400)
    daily(project, [10, 10, *[None] * 396, 1000, 1000])
    project.load("f", f"{day(399)}", f"{day(400)}")
    project.load("f", "2024-01-01", "2024-01-02")
    assert [gap[1][:10] for gap in project.gaps("f") if gap[3] == "price_jump"] == [f"{day(399)}"]
    daily(project, [round(10 * 100 ** (min(max(n - 1, 0), 397) / 397), 2) for n in range(400)])
    project.load("f", "2024-01-03", f"{day(398)}")
    assert owed(project) == []


def test_the_bound_can_be_moved_and_stored_data_is_judged_again(project):
    daily(project, [10, 10, 30, 30, 300])
    daily_feed(project, 5)
    load(project)
    (project.folder / "data/a.csv").unlink()
    for bound, days in ((2, ["03", "05"]), (20, []), ("off", []), (None, ["05"])):
        daily_feed(project, 5, max_jump=bound)
        load(project)
        assert [gap[0][:2] for gap in owed(project)] == days


def spy_minutes(project, without, **settings):
    """Sparse bars for the week of 8 January 2024 in New York."""
    project.configure(feed(sparse=True, calendar="XNYS", start="2024-01-08", end="2024-01-12", **settings))
    minutes = (
        t for n in range(8, 13) for t in times(f"2024-01-{n:02d}T14:30", f"2024-01-{n:02d}T20:59", 1, without)
    )
    put(project, "data/a.csv", CANDLE_HEADER, *(f"{time},470,471,469,470,100" for time in minutes))
    load(project)
    return owed(project)


def test_four_midday_hours_without_a_bar_are_a_silence_and_two_quiet_minutes_are_not(project):
    cuts = [("2024-01-10T15:30", "2024-01-10T19:30"), ("2024-01-11T15:00", "2024-01-11T15:02")]
    assert spy_minutes(project, cuts) == [("10T15:30", "10T19:30", "silence")]
    assert spy_minutes(project, cuts, max_silence="2m")[1:] == [("11T15:00", "11T15:02", "silence")]
    assert spy_minutes(project, cuts, max_silence="off") == spy_minutes(project, []) == []


def test_a_pause_that_every_day_has_is_no_silence(project):
    assert (
        spy_minutes(project, [(f"2024-01-{n:02d}T17:00", f"2024-01-{n:02d}T18:00") for n in range(8, 13)])
        == []
    )


def test_a_thin_feeds_new_day_that_is_cut_to_two_bars_is_a_silence(project):
    project.configure(feed(sparse=True, start="2024-01-01", end="2024-01-04"))
    chance = random.Random(1)
    rows = [f"{minute(n)},5,6,5,6,1" for n in range(3 * 1440) if chance.random() < 0.6]
    put(project, "data/a.csv", CANDLE_HEADER, *rows)
    project.load("f", "2024-01-01", "2024-01-03")
    put(project, "data/a.csv", CANDLE_HEADER, *rows, *(f"{minute(3 * 1440 + n)},5,6,5,6,1" for n in (0, 3)))
    project.load("f", "2024-01-04")
    assert owed(project) == [("04T00:04", "05T00:00", "silence")]


@pytest.mark.parametrize("busy", [0.005, 0.03, 0.15])
def test_a_thin_share_whose_days_differ_threefold_stays_fresh(project, busy):
    project.configure(feed(kind="trades", calendar="XNYS", start="2024-01-01", end="2024-06-30"))
    chance, rows = random.Random(2), []
    for number in range(1, 182):
        rate = busy * 3 ** chance.uniform(-0.5, 0.5)
        rows += [
            f"{minute(number * 1440 - 1440 + n)},5,1"
            for n in range(810, 1260)
            if n == 900 or chance.random() < rate
        ]
    put(project, "data/a.csv", "time,price,size", *rows)
    load(project)
    assert owed(project) == []


def test_filler_bars_are_a_silence_for_as_long_as_they_go_on(project):
    project.configure(feed(timeframe="1h", start="2024-01-01", end="2024-02-29"))
    rows = [
        f"{minute(n * 60)},5,6,5,6,9" if n < 100 else f"{minute(n * 60)},6,6,6,6,0" for n in range(60 * 24)
    ]
    put(project, "data/a.csv", CANDLE_HEADER, *rows)
    project.load("f", "2024-02-01", "2024-02-29")
    project.load("f", "2024-01-01", "2024-01-31")
    assert [gap[1:4] for gap in project.gaps("f")] == [
        ("2024-01-05T04:00:00Z", "2024-03-01T00:00:00Z", "silence")
    ]


def test_a_fund_that_never_has_volume_stays_fresh(project):
    daily_feed(project, 200)
    put(project, "data/a.csv", CANDLE_HEADER, *(f"{day(n)},1,1,1,1,0" for n in range(1, 201)))
    load(project)
    assert owed(project) == []


@pytest.mark.parametrize(("quietest", "gaps"), [(300, []), (20_000, [("30T00:00", "31T00:00", "silence")])])
def test_one_day_with_no_volume_is_a_silence_unless_the_share_has_days_with_hardly_any(
    project, quietest, gaps
):
    daily_feed(project, 150)
    rows = (
        f"{day(n)},5,5,5,5,0" if n == 30 else f"{day(n)},5,6,5,5,{50_000 if n % 40 else quietest}"
        for n in range(1, 151)
    )
    put(project, "data/a.csv", CANDLE_HEADER, *rows)
    load(project)
    assert owed(project) == gaps


def with_ids(project, kept, step=lambda n: n, **settings):
    trades_feed(project, days=3, **settings)
    put(
        project,
        "data/a.csv",
        WITH_IDS,
        *(f"{minute(n, 30)},100,1,{step(n)}" for n in range(3 * 1440) if kept(n)),
    )
    load(project)
    return owed(project)


def test_ids_that_run_on_by_one_are_dense_in_any_layout(project):
    assert with_ids(project, lambda n: not 1445 <= n < 2880) == [("02T00:04", "03T00:00", "not_delivered")]
    assert with_ids(project, lambda n: n != 1445) == [("02T00:04", "02T00:06", "not_delivered")]
    assert with_ids(project, lambda n: n != 1445, dense_ids=False) == []
    assert with_ids(project, lambda n: True) == []
    assert observed(project)["proof_days"] == {"ids": 1, "provider": 0, "presence": 2}


@pytest.mark.parametrize(
    "step",
    [lambda n: n + n // 7, lambda n: n % 1440, lambda n: (20240101 + n // 1440) * 10**6 + n % 1440],
    ids=["skip", "restart", "dated"],
)
def test_ids_that_often_skip_or_start_again_each_day_are_no_gap(project, step):
    assert with_ids(project, lambda n: True, step) == []


def test_row_numbers_that_symbols_share_are_not_their_trade_ids(project):
    for shared, gaps in ((True, []), (False, [("01T00:06", "01T00:08", "not_delivered")] * 2)):
        name = f"shared_{shared}".lower()
        project.configure(feed(name, kind="trades", symbols=["A", "B"], start="2024-01-01", end="2024-01-02"))
        rows = [(s, d * 1440 + n) for d in range(2) for s in "AB" for n in range(1440) if d or n != 7]
        lines = (f"{s},{minute(n)},100,1,{at if shared else n}" for at, (s, n) in enumerate(rows))
        put(project, "data/a.csv", f"symbol,{WITH_IDS}", *lines)
        load(project, name)
        assert owed(project, name) == gaps


def test_usd_m_ids_may_skip_unless_the_settings_say_otherwise(project):
    rows = (f"{n + (n > 700)},100,1,100,{1704067200_000 + n * 60_000},true" for n in range(1440))
    put(project, "data/a.csv", "id,price,qty,quote_qty,time,is_buyer_maker", *rows)
    for dense, gaps in ((None, []), (True, [("01T11:40", "01T11:41", "not_delivered")])):
        trades_feed(project, dense_ids=dense)
        load(project)
        assert owed(project) == gaps


def both_feeds(project, sizes, volumes, **candles):
    """A trade in each minute and a bar in each hour of 1 January, of size 1 and volume 60 unless given."""
    span = {"start": "2024-01-01", "end": "2024-01-01"}
    venue = {"venue": candles.get("venue", "x")}
    project.configure(
        feed(kind="trades", **span | venue) + feed("bars", timeframe="1h", path="bars.csv", **span | candles)
    )
    put(
        project,
        "data/a.csv",
        "time,price,size",
        *(f"{minute(n)},100,{sizes.get(n, 1)}" for n in range(1440) if sizes.get(n, 1)),
    )
    put(
        project,
        "bars.csv",
        CANDLE_HEADER,
        *(f"{minute(n * 60)},100,100,100,100,{volumes.get(n, 60)}" for n in range(24)),
    )


@pytest.mark.parametrize("order", [("f", "bars"), ("bars", "f")])
def test_candles_show_lost_trades_whichever_feed_loads_last(project, order):
    both_feeds(project, dict.fromkeys(range(300, 360, 3), 0) | {599: 31}, {10: 90})  # 09:59 straddles 10:00
    load(project, *order)
    assert (owed(project), owed(project, "bars")) == ([("01T05:00", "01T06:00", "lost_trades")], [])
    with project.database.connect() as connection:
        drop_feed(connection, project.settings.feed("bars"), None)
    assert owed(project) == []


@pytest.mark.parametrize("venue", ["files", "binance"])
def test_files_whose_venue_names_no_one_market_are_compared_only_where_they_are_seen_to_agree(project, venue):
    both_feeds(project, {}, dict.fromkeys(range(24), 6000), venue=venue)
    load(project, "f", "bars")
    assert owed(project) == []
    both_feeds(project, {}, {5: 6000}, venue=venue)
    load(project, "bars")
    assert owed(project) == [("01T05:00", "01T06:00", "lost_trades")]


def test_the_hour_that_binances_real_trades_lack_is_a_gap_with_or_without_its_candles(project, samples):
    span = {"start": "2019-04-01", "end": "2019-04-01"}
    project.configure(
        feed(kind="trades", path=f"{samples}/binance-trades/BTCUSDT-trades-2019-04.csv", **span)
        + feed("bars", timeframe="1h", path=f"{samples}/binance-klines/BTCUSDT-1h-2019-04.csv", **span)
    )
    for name, reason in (("f", "silence"), ("bars", "lost_trades")):
        load(project, name)
        assert owed(project) == [("01T23:00", "02T00:00", reason)]


@pytest.mark.parametrize(
    ("name", "settings", "days"),
    [
        ("AET-L-1d-100x-error", {"timeframe": "1d", "calendar": "XLON"}, ("2022-05-03", "2022-06-06")),
        ("ALPHA-PA-1d-bad-stock-split", {"timeframe": "1d", "calendar": "XPAR"}, ("2023-05-08",) * 2),
        (
            "ASAI-L-1h-bad-unit",
            {"timeframe": "1h", "calendar": "XLON", "sparse": True},
            ("2024-10-24", "2024-10-25"),
        ),
    ],
)
def test_yahoos_wrong_prices_are_suspect_and_their_mended_twins_are_not(
    project, samples, name, settings, days
):
    folder = samples.parent / "more-samples" / "bad-prices"
    project.configure(feed(start="2022-01-01", end="2024-12-31", **settings))
    (project.folder / "data").mkdir()
    shutil.copyfile(folder / f"{name}.csv", project.folder / "data/a.csv")
    load(project)
    [gap] = project.jsonl("gaps", "--reason", "price_jump", expect=1)
    assert len([each for each in project.gaps("f") if each[4] == "suspect"]) == 1
    before = column(project, "close")
    assert (gap["reason"], gap["first_day"], gap["last_day"]) == ("price_jump", *days)
    shutil.copyfile(folder / f"{name}-fixed.csv", project.folder / "data/a.csv")
    load(project)
    assert [gap for gap in project.gaps("f") if gap[4] == "suspect"] == []
    rows = zip(column(project, "trading_day"), before, column(project, "close"), strict=True)
    wrong = [date[:10] for date, old, new in rows if not 0.5 < float(old) / float(new) < 2]
    assert days[0] <= min(wrong) <= max(wrong) <= days[1]


def test_data_that_the_last_release_stored_is_judged_by_the_next_sync(project):
    shutil.copy(RELEASED / "marketdata.toml", project.file)
    restore_backup(project.database, RELEASED / "market.dump")
    project.sql("UPDATE ods.trades SET price = price * 100 WHERE trade_id = '30'")
    before = project.gaps("trades")
    with pipeline(project) as dagster:
        dagster.settle("repair_gaps")
    [new] = set(project.gaps("trades")) - set(before)
    assert new[1:] == ("2019-01-02T06:30:00Z", "2019-01-02T07:30:00Z", "price_jump", "suspect")


def test_decades_before_one_stray_line_cost_no_loads(project):
    project.configure(feed(kind="trades", start="1970-01-01", end="2024-01-01", dwd=[]))
    put(project, "data/a.csv", "time,price,size", "1970-01-01T00:00:05Z,100,1", f"{minute(0)},100,1")
    with pipeline(project) as dagster:
        synced(project)
        assert dagster.settle(*(each for each in SENSORS if each != "reconcile")) == []
        assert len(dagster.instance.get_runs()) == 3  # a load of each day, and dim_instrument
        assert {request.tags["marketdata/work"] for request in dagster.tick("reconcile")} == {"record"}
    assert [gap[1:] for gap in project.gaps("f")] == [
        ("1970-01-02T00:00:00Z", "2024-01-01T00:00:00Z", "not_delivered", "exhausted")
    ]
    assert len(column(project, "price")) == 2


def test_a_lasting_change_of_unit_puts_its_shorter_side_in_doubt_until_the_step_is_accepted(project):
    daily_feed(project, 30)
    daily(project, [1000] * 4 + [10] * 26)
    load(project)
    assert owed(project) == [("01T00:00", "06T00:00", "price_jump")]
    with pytest.raises(IncompletePlanError, match="from 1000 to 10 at 2024-01-05T00:00:00Z, so one side"):
        connect().plan("f", "2024-01-01", "2024-01-03")
    assert not connect().plan("f", "2024-01-06", "2024-01-31", allow_gaps=True).complete
    amend(project, "accept_gaps", "2024-01-05", "2024-01-06", "a collapse")
    assert (owed(project), connect().plan("f", "2024-01-06", "2024-01-31").records) == ([], 25)


def test_accepting_a_long_side_settles_later_days_too_and_no_other_jump(project):
    closes = [10] * 12 + [1000] * 10
    closes[3] = 90
    daily_feed(project, 22)
    daily(project, closes)
    load(project)
    assert [gap[0][:2] + gap[1][:2] for gap in owed(project)] == ["0104", "0405", "0523"]
    amend(project, "accept_gaps", "2024-01-05", "2024-01-23", "a reverse split")
    daily_feed(project, 24)
    daily(project, [*closes, 1000, 1000])
    load(project)
    assert owed(project) == [("04T00:00", "05T00:00", "price_jump")]


@pytest.mark.parametrize(
    ("accepted", "same", "other", "reason"),
    [
        ([60], [61], [[600]], "price_jump"),
        ([60], [60], [[10], [60]], "price_jump"),
        ([0], [0], [[-3]], "bad_price"),
        ([10, 11], [10, 11], [[10, 14]], "disputed"),
    ],
)
def test_an_accepted_suspect_does_not_hide_a_later_one_in_its_place(project, accepted, same, other, reason):
    def loaded(closes, last=10):
        rows = [(1, 10), (2, 10), *((3, close) for close in closes), (4, 10), (5, last)]
        put(project, "data/a.csv", CANDLE_HEADER, *(f"{day(n)},{c},{c},{c},{c},7" for n, c in rows))
        load(project)
        return owed(project)

    daily_feed(project, 5)
    suspect = [("03T00:00", "04T00:00", reason)]
    assert loaded(accepted) == suspect
    amend(project, "accept_gaps", "2024-01-01", "2024-01-06", "seen")
    assert loaded(same, last=11) == []
    assert [loaded(closes) for closes in other][-1] == suspect
