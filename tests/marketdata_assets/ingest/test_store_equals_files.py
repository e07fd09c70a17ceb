"""After a sync, a feed of files holds what a fresh load of them would, or a gap says why not."""

import pytest

from resources.coverage.advice import advise
from tests.builders import CANDLE_HEADER, feed, lines
from tests.marketdata_assets.ingest import histories
from tests.pipeline import feed_state, synced
from tests.seeds import seeds
from tests.small_files import (
    amend,
    column,
    daily,
    daily_feed,
    day,
    is_fresh,
    load,
    minute,
    owed,
    plan,
    put,
    trades_feed,
)

pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
TICKS = "time,price,size"


@seeds(6)
def test_any_history_of_files_leaves_what_they_hold_and_what_deleted_ones_held(project, seed):
    histories.play(project, seed, steps=16)


def hourly(project, hours, name="data/a.csv", **closes):
    """Keywords such as h5=130 give an hour another price."""
    prices = ((hour, closes.get(f"h{hour}", 100)) for hour in hours)
    put(project, name, CANDLE_HEADER, *(f"{minute(60 * hour)},{c},{c},{c},{c},7" for hour, c in prices))


def hourly_feed(project, days=3, **settings):
    project.configure(feed(timeframe="1h", start="2024-01-01", end=f"{day(days)}", **settings))


def remedies(project):
    state = feed_state(project)
    return advise(state.feed, state.calendar, state.owed[0]).remedies


@pytest.mark.parametrize(("hour", "gap"), [(23, ("01T23:00", "02T00:00")), (24, ("02T00:00", "02T01:00"))])
def test_a_bad_bar_at_the_edge_of_a_day_is_retracted_when_its_file_drops_it(project, hour, gap):
    hourly_feed(project)
    hourly(project, range(72), **{f"h{hour}": 130})
    synced(project)
    hourly(project, [each for each in range(72) if each != hour])
    synced(project)
    assert (column(project, "close"), owed(project)) == (["100"] * 71, [(*gap, "not_delivered")])


def test_a_whole_day_is_retracted_from_a_long_file(project):
    hourly_feed(project, days=105)
    hourly(project, range(24 * 105))
    load(project)
    hourly(project, [hour for hour in range(24 * 105) if hour // 24 != 1])
    load(project)
    assert (len(column(project, "close")), owed(project)) == (
        24 * 104,
        [("02T00:00", "03T00:00", "not_delivered")],
    )


@pytest.mark.parametrize("way_out", ["mend the file", "take its word"])
def test_a_short_file_that_loses_a_day_is_one_dispute_with_two_ways_out(project, run, way_out):
    hourly_feed(project)
    hourly(project, range(72))
    synced(project)
    hourly(project, [*range(24), *range(48, 72)])
    synced(project)
    assert (len(column(project, "close")), owed(project)) == (72, [("02T00:00", "03T00:00", "disputed")])
    assert feed_state(project).owed[0].note == "its file has lost 24 records, too many to retract"
    mend, retract, *_ = remedies(project)
    if way_out == "mend the file":
        hourly(project, range(72))
        run(mend.command)
        assert (len(column(project, "close")), owed(project)) == (72, [])
    else:
        assert run(retract.command).err == "Retracted 24 records of 1 symbol.\n"
        assert (len(column(project, "close")), owed(project)) == (
            48,
            [("02T00:00", "03T00:00", "not_delivered")],
        )


def test_scattered_losses_are_judged_together_and_a_reload_of_one_day_keeps_the_verdict(project):
    daily_feed(project, 30)
    daily(project, [10] * 30)
    synced(project)
    daily(project, [None if n % 3 == 1 else 10 for n in range(30)])
    synced(project)
    project.load("f", "2024-01-05")
    assert (len(column(project, "close")), owed(project)) == (30, [("02T00:00", "30T00:00", "disputed")])
    daily(project, [10] * 30)
    synced(project)
    assert owed(project) == []


@pytest.mark.parametrize("corrected", [None, f"{minute(1439)},101,1440", f"{minute(1438, '30')},100,1440"])
def test_a_days_last_trade_is_dropped_or_corrected_like_any_other(project, corrected):
    trades_feed(project, days=2)
    rows = [f"{minute(n)},100,{n + 1}" for n in range(2880)]
    for given in (rows, [*rows[:1439], *filter(None, [corrected]), *rows[1440:]]):
        put(project, "data/a.csv", TICKS, *given)
        load(project)
    stored = zip(column(project, "price"), column(project, "size"), strict=True)
    assert (list(stored), owed(project)) == ([tuple(row.split(",")[1:]) for row in given], [])


def test_a_day_whose_few_trades_are_all_dropped_is_a_gap_until_one_returns(project):
    trades_feed(project, days=3)
    for days, gaps in [
        ((0, 1, 2), []),
        ((0, 2), [("02T00:00", "03T00:00", "not_delivered")]),
        ((0, 1, 2), []),
    ]:
        put(project, "data/a.csv", TICKS, *(f"{minute(1440 * n + 600)},100,{n + 1}" for n in days))
        load(project)
        assert (len(column(project, "price")), owed(project)) == (len(days), gaps)


@pytest.mark.parametrize("order", ["at once", "deleted first", "saved first"])
def test_a_file_that_takes_anothers_place_retracts_the_bar_that_it_lacks(project, order):
    hourly_feed(project)
    hourly(project, range(72), "data/v1.csv", h30=130)
    synced(project)
    steps = [
        (project.folder / "data/v1.csv").unlink,
        lambda: hourly(project, {*range(72)} - {30}, "data/v2.csv"),
    ]
    for step in steps[:: -1 if order == "saved first" else 1]:
        step()
        if order != "at once":
            synced(project)
    synced(project)
    assert (column(project, "close"), owed(project)) == (
        ["100"] * 71,
        [("02T06:00", "02T07:00", "not_delivered")],
    )


@pytest.mark.parametrize("wrong", [range(1, 11), [4]], ids=["every row", "one row"])
def test_a_symbol_that_is_corrected_takes_its_records_with_it(project, wrong):
    daily_feed(project, 10, symbols=None)
    for misspelt in (wrong, ()):
        rows = (
            f"{'APPL' if n in misspelt else 'AAPL'},{day(n)},{n + 50},{n + 50},{n + 50},{n + 50},7"
            for n in range(1, 11)
        )
        put(project, "data/a.csv", f"symbol,{CANDLE_HEADER}", *rows)
        synced(project)
    assert (column(project, "symbol"), is_fresh(project), plan(project).complete) == (
        ["AAPL"] * 10,
        True,
        True,
    )


def test_a_symbol_that_merely_leaves_its_file_stays(project):
    daily_feed(project, 5, symbols=None)
    for symbols in ("AB", "AC"):
        rows = (f"{s},{day(n)},{ord(s)},{ord(s)},{ord(s)},{ord(s)},7" for s in symbols for n in range(1, 6))
        put(project, "data/a.csv", f"symbol,{CANDLE_HEADER}", *rows)
        synced(project)
    assert (sorted(column(project, "symbol")), owed(project)) == (sorted("ABC" * 5), [])


@pytest.mark.parametrize("name", ["data/a.csv", "data/b.csv"])
@pytest.mark.parametrize("apart", [5, 7])
def test_ticks_that_are_saved_again_an_hour_earlier_are_not_doubled_in_silence(project, name, apart):
    project.configure(feed(kind="trades", start="2023-12-31", end="2024-01-05", max_silence="off"))
    for path, shift in (("data/a.csv", 0), (name, -60)):
        (project.folder / "data/a.csv").unlink(missing_ok=True)
        put(
            project,
            path,
            TICKS,
            *(f"{minute(apart * n + shift)},{100 + n % 11},{1 + n % 3}" for n in range(864)),
        )
        synced(project)
    assert len(column(project, "price")) == 864 or "disputed" in [reason for *_, reason in owed(project)]


@pytest.mark.parametrize("together", [True, False])
def test_separate_sources_never_retract_each_other_and_each_still_speaks_for_itself(project, together):
    trades_feed(project)
    one, other = (
        [f"{minute(n, second)},100,{n + size}" for n in range(1440)]
        for second, size in (("10", 1), ("40", 2000))
    )
    put(project, "data/a.csv", TICKS, *one)
    if not together:
        load(project)
    put(project, "data/b.csv", TICKS, *other)
    load(project)
    (project.folder / "data/a.csv").unlink()
    synced(project)
    assert (len(column(project, "price")), owed(project)) == (2880, [])
    put(project, "data/b.csv", TICKS, *other[:700], *other[701:])
    synced(project)
    assert (len(column(project, "price")), "2700" in column(project, "size"), owed(project)) == (
        2879,
        False,
        [],
    )


@pytest.mark.parametrize("ticks", [1, 200])
@pytest.mark.parametrize(("larger", "reasons", "left"), [(0, ["disputed"], ["52"]), (9, [], ["51", "52"])])
def test_a_second_file_with_the_same_times_and_sizes_is_no_separate_source(
    project, run, ticks, larger, reasons, left
):
    trades_feed(project, max_silence="off")
    for name, price, size in (("data/v1.csv", 51, 1), ("data/v2.csv", 52, 1 + larger)):
        put(project, name, TICKS, *(f"{minute(n)},{price},{size + n % 7}" for n in range(ticks)))
        synced(project)
    (project.folder / "data/v1.csv").unlink()
    synced(project)
    assert [reason for *_, reason in owed(project)] == reasons
    if reasons:
        run("gaps retract f --from 2024-01-01 --to 2024-01-02 --note 'wrong prices'")
    assert (sorted(column(project, "price")), owed(project)) == (sorted(left * ticks), [])


@pytest.mark.parametrize(("exchanges", "sizes"), [("NN", 1), ("NP", 7)])
def test_sources_of_the_same_instants_are_separate_with_one_size_or_two_exchanges(project, exchanges, sizes):
    trades_feed(project, max_silence="off", columns={"exchange": "exchange"})
    for price, exchange in enumerate(exchanges, 51):
        rows = (f"{minute(n)},{price},{1 + n % sizes},{exchange}" for n in range(200))
        put(project, f"data/{price}.csv", f"{TICKS},exchange", *rows)
    load(project)
    assert (len(column(project, "price")), owed(project)) == (400, [])


def test_a_file_that_rolls_on_twice_under_another_loses_no_tick(project):
    trades_feed(project, max_silence="off")
    rows = [f"{minute(n)},100,{n + 1}" for n in range(30)]
    put(project, "data/patch.csv", TICKS, rows[0], rows[-1])
    for first in (0, 10, 12):
        put(project, "data/a.csv", TICKS, *rows[first:])
        load(project)
    assert (len(column(project, "price")), owed(project)) == (30, [])


def test_a_copy_that_was_deleted_long_ago_keeps_no_bar_that_a_new_version_lacks(project):
    hourly_feed(project)
    for name in ("data/v1.csv", "data/copy.csv"):
        hourly(project, range(72), name)
    for name in ("data/copy.csv", "data/v1.csv"):
        load(project)
        (project.folder / name).unlink()
    hourly(project, {*range(72)} - {30}, "data/v2.csv")
    load(project)
    assert owed(project) == [("02T06:00", "02T07:00", "not_delivered")]


def test_a_patch_of_two_rows_replaces_no_deleted_archive(project, run):
    hourly_feed(project)
    hourly(project, range(72))
    synced(project)
    (project.folder / "data/a.csv").unlink()
    hourly(project, [3, 70], "data/fix.csv", h3=101, h70=102)
    synced(project)
    closes = column(project, "close")
    assert (len(closes), closes[3], closes[70], owed(project)) == (72, "101", "102", [])
    assert "70 records" in next(line for line in run("doctor").out.splitlines() if "no file holds" in line)


@pytest.mark.parametrize("name", ["data/v1.csv", "data/v2.csv"])
@pytest.mark.parametrize("ticks", [1, 2, 3])
def test_a_new_version_corrects_a_symbol_however_few_its_ticks(project, name, ticks):
    trades_feed(project, symbols=["A", "B"], max_silence="off")
    busy = [f"B,{minute(n)},100,1" for n in range(20)]
    for path, price in (("data/v1.csv", 51), (name, 52)):
        (project.folder / "data/v1.csv").unlink(missing_ok=True)
        put(project, path, f"symbol,{TICKS}", *busy, *(f"A,{minute(n)},{price},1" for n in range(ticks)))
        synced(project)
    assert (sorted(column(project, "price")), owed(project)) == (["100"] * 20 + ["52"] * ticks, [])


@pytest.mark.parametrize(
    ("name", "symbols", "gaps"),
    [("data/v1.csv", "ABCD", 1), ("data/v2.csv", "ABCD", 1), ("data/fix.csv", "AB", 0)],
)
def test_two_bars_of_a_symbol_retract_the_one_between_unless_their_file_is_a_patch(
    project, name, symbols, gaps
):
    daily_feed(project, 3, symbols=[*"ABCD"])
    for path, its, lacking in (("data/v1.csv", "ABCD", None), (name, symbols, ("A", 2))):
        (project.folder / "data/v1.csv").unlink(missing_ok=True)
        bars = (f"{s},{day(n)},9,9,9,9,7" for s in its for n in (1, 2, 3) if (s, n) != lacking)
        put(project, path, f"symbol,{CANDLE_HEADER}", *bars)
        synced(project)
    assert len(column(project, "close")) == 12 - gaps
    assert owed(project) == [("02T00:00", "03T00:00", "not_delivered")] * gaps


def test_files_that_differ_on_a_bar_are_disputed_until_they_are_ranked(project):
    hourly_feed(project)
    hourly(project, range(71), h5=130)
    hourly(project, [5], "data/fix.csv")
    synced(project)
    hourly(project, range(72), h5=130)
    synced(project)
    assert owed(project) == [("01T05:00", "01T06:00", "disputed")]
    assert feed_state(project).owed[0].note == "data/a.csv has the close 130 where data/fix.csv has 100"
    assert "path lists the right one first" in remedies(project)[0].when
    hourly_feed(project, path=["data/fix.csv", "data/*"])
    synced(project)
    assert (column(project, "close"), owed(project)) == (["100"] * 72, [])


def test_a_stray_file_that_triples_every_price_is_disputed_until_it_is_gone(project):
    daily_feed(project, 10)
    daily(project, range(50, 60))
    synced(project)
    daily(project, range(150, 180, 3), "data/stray.csv")
    synced(project)
    assert owed(project) == [("01T00:00", "11T00:00", "disputed")]
    (project.folder / "data/stray.csv").unlink()
    synced(project)
    assert (column(project, "close"), owed(project)) == ([f"{close}" for close in range(50, 60)], [])


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([100, 100, 100.9, 100, 100, 100], []),
        ([100, 100, 102, 100, 100, 100], [("07T00:00", "08T00:00", "disputed")]),
        ([100, 100, 100, 110, 100, 100], []),  # the earlier download's last bar was not finished
        ([50, 50, 50, 50, 50, 50], [("01T00:00", "05T00:00", "rebased")]),
    ],
)
def test_a_later_download_may_differ_only_by_rounding_a_last_bar_or_one_factor(project, later, expected):
    daily_feed(project, 10)
    daily(project, [100] * 8)
    load(project)
    daily(project, later, "data/b.csv", first=5)
    for days in ((), ("2024-01-06",)):
        project.load("f", *days)
        assert (column(project, "close")[4:], owed(project)) == ([f"{close}" for close in later], expected)


def test_an_unfinished_last_bar_yields_though_its_file_was_copied_later(project):
    daily_feed(project, 3)
    put(project, "data/whole.csv", CANDLE_HEADER, *(f"{day(n)},100,120,100,120,70" for n in (1, 2, 3)))
    put(
        project,
        "data/early.csv",
        CANDLE_HEADER,
        f"{day(1)},100,120,100,120,70",
        f"{day(2)},100,105,100,105,9",
    )
    load(project)
    assert (column(project, "close"), owed(project)) == (["120"] * 3, [])


def test_files_that_give_one_trade_two_prices_are_disputed(project):
    trades_feed(project)
    for name, wrong in (("data/a.csv", None), ("data/b.csv", 600)):
        put(
            project,
            name,
            f"{TICKS},trade_id",
            *(f"{minute(n)},{103 if n == wrong else 100},1,{n}" for n in range(1440)),
        )
    load(project)
    assert owed(project) == [("01T10:00", "01T10:01", "disputed")]


@pytest.mark.parametrize(
    ("twice", "expected"),
    [
        (range(1440), [("01T00:00", "01T23:59", "disputed")]),
        (range(60, 120), [("01T01:00", "01T01:59", "disputed")]),
        (range(0, 1440, 2), []),
    ],
)
def test_a_file_without_ids_that_has_every_line_twice_is_disputed(project, twice, expected):
    trades_feed(project)
    put(
        project,
        "data/a.csv",
        TICKS,
        *(f"{minute(n)},100,{n + 1}" for n in range(1440) for _ in range(1 + (n in twice))),
    )
    load(project)
    assert owed(project) == expected


@pytest.mark.parametrize(("later", "doubted"), [(12, True), (None, True), (90, False)])
def test_a_bar_whose_file_changed_while_it_was_excluded_is_not_restored_in_silence(project, later, doubted):
    daily_feed(project, 3, max_jump="off")
    daily(project, [10, 90, 10])
    synced(project)
    amend(project, "exclude_records", "2024-01-02", "2024-01-03", "wrong")
    daily(project, [10, later, 10])
    load(project)
    assert owed(project) == []
    amend(project, "reopen_gaps", "2024-01-02", "2024-01-03")
    assert owed(project) == [("02T00:00", "03T00:00", "disputed")] * doubted
    synced(project)
    assert column(project, "close") == [f"{close}" for close in (10, later, 10) if close]
    assert owed(project) == [("02T00:00", "03T00:00", "not_delivered")] * (later is None)


def test_a_recorder_whose_writes_end_in_mid_line_gives_all_its_whole_lines(project):
    trades_feed(project, max_silence="off")
    text = lines(TICKS, *(f"{minute(n)},100.25,{n + 1}" for n in range(300)))
    cuts = [text.index(minute(n)) + 12 for n in (100, 200, 299)]
    project.write("data/a.csv", text[: cuts[0]])
    assert project.load("f").failures  # so far it may as well be a download that was cut off
    for cut, whole in zip(cuts[1:], (200, 299), strict=True):
        project.write("data/a.csv", text[:cut])
        load(project)
        assert (len(column(project, "price")), owed(project)) == (whole, [])
    for cached in project.settings.home.rglob("*.arrow"):
        cached.unlink()
    load(project)
