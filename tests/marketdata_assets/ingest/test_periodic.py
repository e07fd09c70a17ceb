"""Funding and open interest from files."""

import csv
import json
import os
import runpy
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

from marketdata_assets.api import Funding, IncompletePlanError, OpenInterest, ReplaySessionFactory, connect
from tests.builders import candles_csv, feed, lines, times
from tests.pipeline import synced, verdict
from tests.project import ns
from tests.resources.readers.reading import brief, refusal

FRESH = "status=fresh reason=none backfill_from=- backfill_to=- retry=false"
METRICS = (
    "create_time,symbol,sum_open_interest,sum_open_interest_value,count_toptrader_long_short_ratio,"
    "sum_toptrader_long_short_ratio,count_long_short_ratio,sum_taker_long_short_vol_ratio"
)


def save(project, name, *rows):
    path = project.write(name, lines(*rows))
    os.utime(path, (1e9, path.stat().st_mtime - 60))
    return path


def settlements(first, last, without=()):
    return [f"{time},0.0001" for time in times(first, last, 480, without)]


def gaps(project, name="f"):
    return [(start[5:16], end[5:16], reason) for _, start, end, reason, _ in project.gaps(name)]


def standing(project, name):
    query = (
        "SELECT funded_at, rate FROM ods.funding WHERE feed = %s AND retracted_by IS NULL ORDER BY time_ns"
    )
    return project.sql(query, name)


def test_the_two_real_funding_files_load_exactly_with_no_gap(project, run, samples, monkeypatch):
    if not (more := samples.with_name("more-samples")).exists():
        pytest.skip(f"the real vendor files are not in {more}")
    monkeypatch.chdir(project.folder)
    [saved], [freqtrade] = (more / "binance").glob("*funding*"), (more / "freqtrade").glob("*funding*")
    assert 'timezone = "Etc/GMT-3"' in run(f"add {saved} --name btc").out
    run(f"add {freqtrade} --name xrp")
    for name in ("btc", "xrp"):
        assert (project.load(name).failures, verdict(project, name)) == ([], FRESH)
    with saved.open() as file:
        assert standing(project, "btc") == [
            (datetime.fromisoformat(row["Date"] + "+03:00"), Decimal(row["Funding Rate"]))
            for row in csv.DictReader(file)
        ]
    frame = pd.read_feather(freqtrade)
    assert standing(project, "xrp") == [
        (at, Decimal(repr(rate))) for at, rate in zip(frame.date, frame.open, strict=True)
    ]


def test_both_kinds_are_checked_merged_and_replayed_at_their_own_times(project):
    days = {"start": "2024-01-01", "end": "2024-01-02"}
    project.configure(
        feed(kind="funding", path="f.csv", **days) + feed("oi", kind="open_interest", path="oi.csv", **days)
    )
    rows = [f"{row},8,Regular" for row in settlements("2024-01-01", "2024-01-02T16:00")]
    rows[1] = "2024-01-01T08:00:00.003Z,-0.00025,8,Regular"
    special = "2024-01-01T08:00:00.003Z,0.004,,Special"
    save(
        project,
        "f.csv",
        "funding_time,funding_rate,funding_interval_hours,rate_type",
        *rows,
        special,
        rows[0],
    )
    hours = times("2024-01-01", "2024-01-02T23:00", 60, without=[("2024-01-02T05:00", "2024-01-02T06:00")])
    save(project, "oi.csv", "time,open_interest,open_interest_value", *(f"{at},5.5,550" for at in hours))
    assert synced(project) == []

    assert (gaps(project), gaps(project, "oi")) == ([], [("01-02T05:00", "01-02T06:00", "not_delivered")])
    assert project.sql("SELECT count(*), sum(rate) FROM dwd.fact_funding") == [(7, Decimal("0.00425"))]
    assert project.sql("SELECT count(*), sum(open_interest) FROM dwd.fact_open_interest") == [
        (47, Decimal("258.5"))
    ]
    with pytest.raises(IncompletePlanError, match="oi A from 2024-01-02T05:00"):
        connect().plan(["f", "oi"], "2024-01-01", "2024-01-03")
    seen = []
    plan = connect().plan(["f", "oi"], "2024-01-01T08:00:00Z", "2024-01-01T09:00:00Z")
    ReplaySessionFactory(lambda clock: lambda event: seen.append((clock.now_ns(), event))).create(plan).run()
    assert [(now - ns("2024-01-01T08:00"), type(event)) for now, event in seen] == [
        (0, OpenInterest),
        (3_000_000, Funding),
        (3_000_000, Funding),
    ]
    assert [(event.rate, event.interval_hours, event.rate_type) for _, event in seen[1:]] == [
        (Decimal("-0.00025"), 8, "regular"),
        (Decimal("0.004"), None, "special"),
    ]


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2)])
def test_a_lost_settlement_is_a_gap_until_it_comes_in_any_order_of_loads(project, order):
    project.configure(feed(kind="funding", start="2024-01-01", end="2024-01-03"))
    span, lost = ("2024-01-01", "2024-01-03T16:00"), [("2024-01-02", "2024-01-02T01:00")]
    save(project, "data/a.csv", "time,rate", *settlements(*span, lost))
    for day in order:
        project.load("f", f"2024-01-0{day}")
    assert gaps(project) == [("01-02T00:00", "01-02T08:00", "not_delivered")]
    save(project, "data/a.csv", "time,rate", *settlements(*span))
    project.load("f", "2024-01-02")
    assert verdict(project) == FRESH


@pytest.mark.parametrize(("stated", "order"), [("", "1234"), ("", "4321"), ("4", "1234")])
def test_a_day_without_every_other_settlement_has_gaps_until_each_comes(project, stated, order):
    project.configure(feed(kind="funding", start="2024-01-01", end="2024-01-04"))
    lost = ["01-02T04:00", "01-02T12:00", "01-02T20:00"]

    def write(*without):
        kept = (at for at in times("2024-01-01", "2024-01-04T20:00", 240) if at[5:16] not in without)
        save(project, "data/a.csv", "time,interval_hours,rate", *(f"{at},{stated},0.0001" for at in kept))

    write(*lost)
    for day in order:
        project.load("f", f"2024-01-0{day}")
    assert [gap[0] for gap in gaps(project)] == lost
    for still_lost in (lost[1:2], []):
        write(*still_lost)
        project.load("f", "2024-01-02")
        assert [gap[0] for gap in gaps(project)] == still_lost


def test_a_settlement_is_paid_once_however_its_sources_stamp_correct_or_drop_it(project):
    project.configure(feed(kind="funding", start="2024-01-01", end="2024-01-01"))
    midnight, morning, evening = settlements("2024-01-01", "2024-01-01T16:00")
    save(project, "data/a.csv", "time,rate", midnight, morning)
    project.load("f")
    save(project, "data/a.csv", "time,rate", morning.replace("0.0001", "0.0002"), evening)
    save(project, "data/b.csv", "time,rate", "2024-01-01T16:00:00.004Z,0.0001")
    project.load("f")
    start = datetime(2024, 1, 1, tzinfo=UTC)
    assert standing(project, "f") == [
        (start, Decimal("0.0001")),
        (start + timedelta(hours=8), Decimal("0.0002")),
        (start + timedelta(hours=16, milliseconds=4), Decimal("0.0001")),
    ]
    assert gaps(project) == []


def test_a_measurement_that_its_file_takes_out_leaves_a_gap(project):
    project.configure(feed(kind="open_interest", start="2024-01-01", end="2024-01-01"))
    rows = [f"{at},7" for at in times("2024-01-01", "2024-01-01T23:55", 5)]
    for kept, lacking in (
        (rows, 0),
        (rows[:12] + rows[13:], 1),
        ([*rows[:12], rows[12] + "1", *rows[13:]], 0),
    ):
        save(project, "data/a.csv", "time,open_interest", *kept)
        project.load("f")
        assert [gap[0] for gap in gaps(project)] == ["01-01T01:00"] * lacking


def test_binances_measurements_keep_their_true_times_across_its_change_of_labels(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    for day, first, last in (("24", "24T00:05", "25T00:00"), ("25", "25T00:00", "25T23:55")):
        labels = [time[:19].replace("T", " ") for time in times(f"2026-06-{first}", f"2026-06-{last}", 5)]
        rows = (f"{label},AUSDT,{day}{number:03},1,1,1,1,1" for number, label in enumerate(labels))
        save(project, f"d/AUSDT-metrics-2026-06-{day}.csv", METRICS, *rows)
    run("add d --name f")
    assert (project.load("f").totals, verdict(project)) == ((576, 0, 0), FRESH)
    midnight = json.loads(
        "["
        + ",".join(run("history f --from 2026-06-25 --to 2026-06-25T00:06 --jsonl").out.splitlines())
        + "]"
    )
    assert [(row["measured_at"], row["open_interest"]) for row in midnight] == [
        ("2026-06-25T00:00:00Z", "24287"),
        ("2026-06-25T00:05:00Z", "25000"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "record"),
    [
        (
            "AB-fundingRate-2024-01.csv",
            "calc_time,funding_interval_hours,last_funding_rate\n1704067200003,8,1E-4",
            "AB 2024-01-01T00:00:00.003Z 0.0001 8",
        ),
        ("AB-fundingRate-2024-01.csv", "1704067200003,8,-0.0001", "AB 2024-01-01T00:00:00.003Z -0.0001 8"),
        ("AB-8h-funding_rate.json", "[[1704067200003,0.0001,0,0,0,0]]", "AB 2024-01-01T00:00:00.003Z 0.0001"),
        (
            "a.json",
            '[{"symbol":"AB","fundingTime":1704067200000,"fundingRate":"0.0001","markPrice":"9.5"}]',
            "AB 2024-01-01T00:00:00Z 0.0001 9.5",
        ),
        (
            "AB.csv",
            "Time;Funding Interval Hours;Funding Rate\n2024-01-01 00:00:00;4h;-0,0125%",
            "AB 2024-01-01T00:00:00Z -0.000125 4",
        ),
    ],
)
def test_funding_is_read_as_its_sources_write_it(project, name, text, record):
    assert brief(save(project, name, text)) == [f"{record} regular"]


def test_neither_kind_is_taken_for_another_or_made_of_any_two_columns(project):
    rates = save(
        project, "A-8h-funding_rate.csv", "date,open,high,low,close,volume", "2024-01-01 08:00,0.0001,0,0,0,0"
    )
    assert 'it holds funding, not candles. Set kind = "funding"' in str(refusal(rates, kind="candles"))
    assert "to read trades it needs" in str(
        refusal(save(project, "A.csv", "time,rate", "2024-01-01 08:00,1.1"))
    )
    ticks = save(project, "B.csv", "time,price,size,open_interest", "2024-01-01 08:00,1,2,3")
    assert (brief(ticks), brief(ticks, kind="open_interest")) == (
        ["B 2024-01-01T08:00:00Z 1 2"],
        ["B 2024-01-01T08:00:00Z 3"],
    )


def test_add_asks_for_the_zone_of_settlements_that_are_off_utcs_hours(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    rows = (row.replace("Z", "") for row in settlements("2024-01-01T19:00", "2024-01-05"))
    save(project, "A.csv", "time,funding_rate", *rows)
    assert "Give the zone that they were written in with --timezone" in run("add A.csv", expect=2).err


def test_the_carry_example_receives_each_payment_at_its_own_time(project, monkeypatch, capsys):
    day, hours = (
        {"start": "2024-01-01", "end": "2024-01-01"},
        list(times("2024-01-01", "2024-01-01T23:00", 60)),
    )
    bars = "".join(feed(name, path=f"{name}.csv", timeframe="1h", **day) for name in ("spot", "perp"))
    project.configure(bars + feed("funding", kind="funding", path="funding.csv", **day))
    save(project, "spot.csv", candles_csv(hours))
    save(
        project,
        "perp.csv",
        candles_csv(hours[:8], close=102),
        candles_csv(hours[8:], close=101).partition("\n")[2],
    )
    rates = ("00:00:00Z,0.5", "08:00:00.004Z,0.001", "16:00:00.011Z,-0.002")
    save(project, "funding.csv", "time,funding_rate", *(f"2024-01-01T{rate}" for rate in rates))
    for name in ("spot", "perp", "funding"):
        project.load(name)
    monkeypatch.setattr(sys, "argv", ["carry.py", "spot", "perp", "funding", "2024-01-01", "2024-01-02"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "carry.py"), run_name="__main__")
    *payments, _, result = capsys.readouterr().out.splitlines()
    # Nothing is held at midnight. At 08:00 the price is still 102: the bar that opens then is not yet known.
    assert payments == [
        "2024-01-01T08:00:00.004000+00:00 A rate=0.001 received=0.102",
        "2024-01-01T16:00:00.011000+00:00 A rate=-0.002 received=-0.202",
    ]
    assert result == "complete=True funding=-0.100 profit=0.900"


@pytest.mark.parametrize("path", ["data/{symbol}.csv", "all.csv"])
def test_a_pattern_picks_symbols_from_files_and_a_new_one_joins(project, run, path):
    day, listed = {"timeframe": "1d", "start": "2024-01-01", "end": "2024-01-01"}, []

    def add(*symbols):
        listed.extend(symbols)
        for symbol in symbols:
            save(project, f"data/{symbol}.csv", candles_csv(["2024-01-01"]))
        save(
            project,
            "all.csv",
            "symbol,date,open,high,low,close",
            *(f"{s},2024-01-01,1,1,1,1" for s in listed),
        )
        project.load("f")
        return [symbol for [symbol] in project.sql("SELECT symbol FROM ods.candles ORDER BY 1")]

    project.configure(feed(path=path, symbols=["*usdt", "btceur"], **day))
    assert (add("AUSDT", "AUSDC", "BTCEUR"), verdict(project)) == (["AUSDT", "btceur"], FRESH)
    assert add("BUSDT") == ["AUSDT", "BUSDT", "btceur"]
    assert "matches 3 symbols" in run("validate").out
    project.configure(feed(path=path, symbols=["*USDT", "*USTD"], **day))
    project.load("f")
    assert verdict(project).startswith("status=error")
    assert "the pattern '*USTD' matches none" in run("validate", expect=2).err


def test_add_keeps_mark_and_premium_candles_apart_from_those_of_the_same_name(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    for folder, price in (("klines", 9), ("markPriceKlines", 8), ("premiumIndexKlines", 0)):
        opens = range(1704067200000, 1704153600000, 3600000)
        rows = (
            f"{at},{price},{price},{price},{price},{int(price == 9)},{at + 3599999},0,0,0,0,0" for at in opens
        )
        save(project, f"d/{folder}/AUSDT-1h-2024-01-01.csv", *rows)
    run("add d")
    feeds = project.settings.feeds
    assert {name: each.series for name, each in feeds.items()} == {
        "ausdt_1h": "trades",
        "ausdt_mark_1h": "mark",
        "ausdt_premium_1h": "premium",
    }
    assert [(project.load(name).totals, verdict(project, name)) for name in feeds] == [
        ((24, 0, 0), FRESH)
    ] * 3
