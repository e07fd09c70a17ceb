"""Corrections win, and one trade is one record."""

import pytest

from dwd_assets.audits import compare_with_ods
from dwd_assets.mappings import FACTS
from dwd_assets.merge import merge_fact
from marketdata_assets.operations.doctor import examine
from resources.core.errors import UsageError
from resources.store.backlog import read_backlog
from tests import scripted
from tests.builders import CANDLE_HEADER, feed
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

PLAIN, WITH_IDS = "time,price,size", "time,price,size,trade_id"
AT = "2024-01-01T10:00:"


def merged(project, fact, columns):
    """The fact, once its backlog is merged as the sensor would have it."""
    settings, first, last = project.settings, day(1), day(30)
    with project.database.connect() as connection:
        if backlog := read_backlog(connection, fact, "f", 0):
            merge_fact(connection, settings, FACTS[fact], backlog.window, first, last)
        assert not compare_with_ods(connection, settings, FACTS[fact], first, last).differing.total()
    return [
        tuple(map(str, row)) for row in project.sql(f"SELECT {columns} FROM dwd.{fact} ORDER BY time_ns, 1")
    ]


def prices(plan):
    return [str(event.price) for event in plan.events()]


@pytest.mark.parametrize("order", ["together", "coarse first", "fine first"])
def test_one_id_at_two_precisions_is_one_trade_at_the_finer_time(project, order):
    trades_feed(project)
    files = {"data/a.csv": f"{AT}00.123Z,100,1,1", "data/b.csv": f"{AT}00.123400Z,100,1,1"}
    for name in sorted(files, reverse=order == "fine first"):
        put(project, name, WITH_IDS, files[name])
        if order != "together":
            load(project)
    load(project)
    assert column(project, "executed_at") == ["2024-01-01 10:00:00.123400+00:00"]
    assert (is_fresh(project), plan(project).manifest["retractions"]) == (True, [])


def test_binance_files_in_milliseconds_and_microseconds_give_each_trade_once(project):
    trades_feed(project)
    micros = [1704067200_000_000 + n * 60_000_000 + 123_456 for n in range(1440)]
    for name, unit in (("data/ms.csv", 1000), ("data/us.csv", 1)):
        put(project, name, *(f"{n},100,1,100,{at // unit},True,True" for n, at in enumerate(micros)))
        load(project)
        assert len(merged(project, "fact_trade", "time_ns")) == 1440
    assert [event.executed_ns // 1000 for event in plan(project).events()] == micros
    assert len(plan(project, timeline="observed").frame("f")) == 1440


def test_trades_without_ids_in_two_files_of_which_one_has_sides_are_stored_once(project):
    trades_feed(project)
    rows = [f"{AT}0{n}Z,10{n},1" for n in range(5)]
    put(project, "data/sides.csv", f"{PLAIN},side", *(f"{row},buy" for row in rows))
    put(project, "data/plain.csv", PLAIN, *rows)
    load(project)
    assert column(project, "side") == ["buy"] * 5


@pytest.mark.parametrize(("matching", "stored", "gaps"), [(1, 40, []), (10, 30, ["disputed"]), (19, 20, [])])
def test_the_share_of_matching_rows_tells_a_copy_from_another_market(project, matching, stored, gaps):
    trades_feed(project, max_silence="off")
    put(project, "data/a.csv", PLAIN, *(f"{AT}{n:02d}Z,100,{n + 1}" for n in range(20)))
    others = (f"{AT}{n:02d}Z," + (f"100,{n + 1}" if n < matching else f"101,{n + 50}") for n in range(20))
    put(project, "data/b.csv", PLAIN, *others)
    load(project)
    assert (len(column(project, "price")), [gap[2] for gap in owed(project)]) == (stored, gaps)


def test_morning_and_afternoon_files_whose_ids_each_start_at_1_are_all_kept(project):
    trades_feed(project)
    for name, first in (("data/am.csv", 0), ("data/pm.csv", 720)):
        put(project, name, WITH_IDS, *(f"{minute(first + n)},100,1,{n + 1}" for n in range(720)))
        load(project)
    assert (len(column(project, "price")), owed(project)) == (1440, [])


def test_trades_without_ids_of_two_exchanges_are_all_kept_though_one_file_holds_both(project):
    trades_feed(project)
    rows = [f"{minute(n)},{price},1" for price in (100, 101) for n in range(1440)]
    put(project, "data/a.csv", PLAIN, *rows)
    load(project)
    assert (len(column(project, "price")), owed(project)) == (2880, [])


@pytest.mark.parametrize(
    ("seconds", "kept"),
    [
        ([1, 2, 3, 4, 2, 3, 4, 5], [1, 2, 3, 4, 5]),
        ([1, 2, 2, 3, 1, 2, 2, 3, 1, 2, 2, 3], [1, 2, 2, 3]),
        ([1, 2, 3, 1, 2, 3, 3, 4], [1, 2, 3, 3, 4]),  # the first download ended within an instant
        ([1, 2, 3, 4, 5, 6, 1, 3, 5, 7], [1, 1, 2, 3, 3, 4, 5, 5, 6, 7]),  # late reports
        ([1, 2, 3, 2, 3, 4], [1, 2, 2, 3, 3, 4]),  # too few to tell
    ],
)
def test_a_download_that_is_appended_to_the_file_that_it_overlaps_doubles_no_trade(project, seconds, kept):
    trades_feed(project, max_silence="off")
    put(project, "data/a.csv", PLAIN, *(f"{AT}0{second}Z,100,1" for second in seconds))
    for _ in range(2):
        load(project)
        assert ([int(time[17:19]) for time in column(project, "executed_at")], owed(project)) == (kept, [])


def test_a_file_that_goes_back_and_says_some_trades_otherwise_is_disputed(project):
    trades_feed(project)
    rows = [f"{minute(n)},100,1" for n in range(1440)]
    put(project, "data/a.csv", PLAIN, *rows[:700], *rows[600:650], f"{minute(650)},101,1", *rows[651:])
    load(project)
    assert (len(column(project, "price")), owed(project)) == (1441, [("01T10:49", "01T10:51", "disputed")])


@pytest.mark.parametrize("replaced", [False, True])
def test_one_id_price_and_size_that_two_files_stamp_differently_is_disputed(project, replaced):
    trades_feed(project)
    for name, second in (("data/a.csv", "30.123"), ("data/b.csv", "30.131")):
        put(project, name, WITH_IDS, *(f"{minute(n, second)},100,1,{n}" for n in range(1440)))
        load(project)
        if replaced:
            (project.folder / name).unlink()
    assert owed(project) == [("01T00:00", "01T23:59", "disputed")] * (not replaced)
    if replaced:  # the second file takes the place of the first, and corrects its times
        assert [time[17:23] for time in column(project, "executed_at")] == ["30.131"] * 1440


def test_deleting_one_of_two_files_that_disagree_does_not_hide_that_its_trades_are_still_stored(project):
    trades_feed(project, max_silence="off")
    put(project, "data/a.csv", PLAIN, *(f"{AT}{n:02d}Z,100,{n + 1}" for n in range(20)))
    put(project, "data/b.csv", PLAIN, *(f"{AT}{n:02d}Z,{100 + n % 2},{n + 1}" for n in range(20)))
    load(project)
    (project.folder / "data/b.csv").unlink()
    load(project)
    assert (len(column(project, "price")), [gap[2] for gap in owed(project)]) == (30, ["disputed"])


def test_a_tick_feed_may_not_change_its_provider(project):
    trades_feed(project, provider="simulated")
    load(project)
    trades_feed(project)
    with pytest.raises(UsageError, match="provider was 'simulated' and is now 'files'"):
        load(project)


@pytest.mark.parametrize(("header", "ids"), [(PLAIN, ["", "", ""]), (WITH_IDS, [",1", ",2", ",3"])])
def test_a_corrected_price_wins_and_what_was_known_before_can_still_be_replayed(project, header, ids):
    trades_feed(project)

    def write(price):
        put(
            project,
            "data/a.csv",
            header,
            *(f"{AT}0{n if ids[n] else 0}Z,{p},1{ids[n]}" for n, p in enumerate([100, price, 102])),
        )
        load(project)

    write(1010)
    assert owed(project) == [("01T10:00", "01T10:01", "price_jump")]
    old = plan(project, allow_gaps=True)
    assert merged(project, "fact_bar", "high, close") == [("1010", "102")]
    write(101)
    new = plan(project)
    assert prices(new) == column(project, "price") == ["100", "101", "102"]
    assert merged(project, "fact_bar", "high, close, trade_count") == [("102", "102", "3")]
    assert merged(project, "fact_trade", "price") == [("100",), ("101",), ("102",)]
    [retraction] = new.manifest["retractions"]
    assert (retraction["finding"], retraction["count"], "price=1010" in retraction["example"]) == (
        "corrected",
        1,
        True,
    )
    assert plan(project, as_of=old.as_of, allow_gaps=True).id == old.id
    assert prices(old) == prices(plan(project, timeline="observed"))[:3] == ["100", "1010", "102"]
    assert project.value("SELECT count(*) FROM ods.trades WHERE price = 1010") == 1
    assert [found.level for found in examine() if found.subject.startswith("ledger")] == ["ok"]


@pytest.mark.parametrize("header", [PLAIN, WITH_IDS])
@pytest.mark.parametrize("seconds", [(10, 25, 30), (15, 20, 30), (10, 20, 28), (10, 20, 50), (11, 21, 31)])
def test_a_corrected_time_does_not_double_the_trade(project, header, seconds):
    trades_feed(project)
    for given in ((10, 20, 30), seconds):
        rows = (f"{AT}{s}Z,10{n},1" + (f",{n}" if header == WITH_IDS else "") for n, s in enumerate(given))
        put(project, "data/a.csv", header, *rows)
        load(project)
    assert [int(time[17:19]) for time in column(project, "executed_at")] == list(seconds)
    assert owed(project) == []


def test_a_line_that_its_writer_finishes_later_leaves_no_phantom(project):
    trades_feed(project)
    for last in ("15", "1500\n"):
        project.write("data/a.csv", f"{PLAIN}\n{AT}00Z,100,12\n{AT}01Z,100,{last}")
        load(project)
    assert column(project, "size") == ["12", "1500"]


def test_a_file_that_is_both_corrected_and_appended_to_gives_just_what_it_holds(project):
    trades_feed(project)
    for given in ([100, 107, 102], [100, 101, 102, 103]):
        put(project, "data/a.csv", PLAIN, *(f"{AT}0{n}Z,{price},1" for n, price in enumerate(given)))
        load(project)
    assert (column(project, "price"), owed(project)) == (["100", "101", "102", "103"], [])


def test_a_file_that_shrinks_or_is_deleted_restates_nothing_outside_what_it_holds(project):
    trades_feed(project, days=2)
    rows = [f"{minute(n)},100,1" for n in range(2880)]
    for kept in (rows[:2000], rows[1000:2880], rows[2500:2600]):
        put(project, "data/a.csv", PLAIN, *kept)
        load(project)
    (project.folder / "data/a.csv").unlink()
    load(project)
    assert (len(column(project, "price")), owed(project)) == (2880, [])


def test_a_few_ticks_that_leave_their_file_are_retracted_and_many_are_disputed(project):
    trades_feed(project)

    def without(*left_out):
        put(
            project,
            "data/a.csv",
            PLAIN,
            *(f"{minute(n)},100,{n + 1}" for n in range(1440) if n not in left_out),
        )
        load(project)
        return len(column(project, "price")), owed(project)

    assert without() == (1440, [])
    assert without(*range(100, 1400, 100)) == (1427, [])
    assert len(merged(project, "fact_bar", "open")) == 1427
    assert without(*range(10, 1400, 10)) == (1427, [("01T00:00", "02T00:00", "disputed")])
    assert without() == (1440, [])
    assert (
        len(merged(project, "fact_bar", "open")) == len(plan(project, timeline="observed").frame("f")) == 1440
    )


def test_a_trade_that_leaves_a_file_with_dense_ids_leaves_a_gap_until_it_returns(project):
    trades_feed(project)
    rows = [f"{n},100,1,100,{1704067200_000 + n * 60_000},True,True" for n in range(1440)]
    for given, holes in ((rows, 0), (rows[:600] + rows[601:], 1), (rows, 0)):
        put(project, "data/a.csv", *given)
        load(project)
        assert owed(project) == [("01T10:00", "01T10:00", "not_delivered")] * holes


def test_a_bar_that_leaves_its_file_leaves_a_gap_until_it_returns(project):
    daily_feed(project, 3)
    daily(project, [10, 15, 10])
    load(project)
    old = plan(project)
    assert len(merged(project, "fact_candle", "close")) == 3
    daily(project, [10, None, 10])
    load(project)
    assert (column(project, "close"), owed(project)) == (
        ["10", "10"],
        [("02T00:00", "03T00:00", "not_delivered")],
    )
    assert merged(project, "fact_candle", "close") == [("10",), ("10",)]
    assert plan(project, as_of=old.as_of).id == old.id
    observed = plan(project, timeline="observed", allow_gaps=True)
    assert [event.kind for event in observed.events()] == ["candle"] * 3 + ["retraction"]
    daily(project, [10, 15, 10])
    load(project)
    assert (merged(project, "fact_candle", "close"), owed(project)) == ([("10",), ("15",), ("10",)], [])


def test_a_short_reply_from_a_vendor_retracts_nothing_and_nor_do_files_that_take_its_place(project):
    hourly = {"timeframe": "1h", "start": "2024-01-01", "end": "2024-01-01"}
    project.configure(feed(provider=scripted.NAME, **hourly))
    load(project)
    scripted.script(project, lacks=[["A", "2024-01-01T04:00Z", "2024-01-01T09:00Z", None]])
    load(project)
    project.configure(feed(**hourly))
    put(
        project,
        "data/a.csv",
        CANDLE_HEADER,
        *(f"{minute(n * 60)},100,100,100,100,100" for n in (0, 1, 2, 23)),
    )
    load(project)
    assert (len(column(project, "close")), owed(project)) == (24, [])


def test_an_earlier_pattern_always_wins_and_a_later_one_only_fills(project):
    def configure(*folders):
        daily_feed(project, 4, path=[f"{folder}/{{symbol}}.csv" for folder in folders])

    configure("vA", "vB")
    daily(project, [10, 11, None, 13], "vA/A.csv")
    daily(project, [20, 21, 22, 23], "vB/A.csv")
    load(project)
    assert column(project, "close") == ["10", "11", "22", "13"]
    daily(project, [20, 21, 22, 24], "vB/A.csv")
    load(project)
    assert column(project, "close") == ["10", "11", "22", "13"]
    configure("vB", "vA")
    load(project)
    assert column(project, "close") == ["20", "21", "22", "24"]


def test_older_days_are_rebased_until_the_whole_history_is_loaded_again(project):
    daily_feed(project, 10)
    old = [700 + 7 * n for n in range(10)]
    daily(project, old[:8])
    load(project)
    daily(project, [close // 7 for close in old[4:]], first=5)
    load(project)
    rebased = [("01T00:00", "05T00:00", "rebased"), ("05T00:00", "06T00:00", "price_jump")]
    assert owed(project) == rebased
    load(project)
    assert owed(project) == rebased
    daily(project, [close // 7 for close in old])
    load(project)
    assert owed(project) == []


def test_a_dividend_that_moves_only_the_recent_adjusted_closes_rebases_the_older_ones(project):
    daily_feed(project, 8)

    def write(name, days, factor):
        rows = (f"{day(n)},{50 + n},{50 + n},{50 + n},{50 + n},7,{(50 + n) * factor:.2f}" for n in days)
        put(project, name, f"{CANDLE_HEADER},adj_close", *rows)
        load(project)

    write("data/old.csv", range(1, 8), 1)
    write("data/new.csv", range(4, 9), 0.99)
    assert owed(project) == [("01T00:00", "04T00:00", "rebased")]
    write("data/old.csv", range(1, 8), 0.99)
    assert owed(project) == []


def test_a_file_that_goes_back_to_the_old_basis_ends_the_rebase(project):
    daily_feed(project, 8)
    daily(project, [20] * 7, "data/old.csv")
    load(project)
    for close, gaps in ((10, [("01T00:00", "04T00:00", "rebased")]), (20, [])):
        daily(project, [close] * 5, "data/new.csv", first=4)
        load(project)
        assert owed(project) == gaps


def test_mending_a_later_file_that_was_on_the_wrong_scale_rebases_nothing(project):
    daily_feed(project, 8)
    daily(project, [10, 11, 12, 13], "data/a.csv")
    for factor, gaps in ((100, [("05T00:00", "09T00:00", "price_jump")]), (1, [])):
        daily(project, [factor * close for close in (14, 15, 16, 17)], "data/b.csv", first=5)
        load(project)
        assert owed(project) == gaps


def test_a_history_that_is_restated_whole_or_mended_in_the_middle_is_not_rebased(project):
    daily_feed(project, 8)
    for factor in (1, 2):
        daily(project, [factor * close for close in (10, 11, 12, 13)], "data/a.csv")
        daily(project, [factor * close for close in (14, 15, 16, 17)], "data/b.csv", first=5)
        load(project)
    daily(project, [28, 33, 35.2, 37.4], "data/b.csv", first=5)
    load(project)
    assert owed(project) == []


@pytest.mark.parametrize("kind", ["candles", "trades"])
def test_excluded_records_stay_out_through_reloads_until_they_are_reopened(project, kind):
    if kind == "candles":
        daily_feed(project, 3)
        daily(project, [10, 1000, 10])
        field, fact, span = "close", "fact_candle", ("2024-01-02", "2024-01-03")
    else:
        trades_feed(project)
        put(project, "data/a.csv", PLAIN, f"{minute(0)},10,1", f"{minute(1)},1000,1", f"{minute(2)},10,1")
        field, fact, span = "price", "fact_trade", (minute(1), minute(2))
    load(project)
    before, suspect = plan(project, allow_gaps=True), owed(project)
    assert len(merged(project, fact, field)) == 3
    assert amend(project, "exclude_records", *span, "a bad print", dry_run=True).records == 1
    assert owed(project) == suspect != []
    for _ in range(2):
        assert amend(project, "exclude_records", *span, "a bad print").records == 1
        load(project)
        assert (column(project, field), merged(project, fact, field), owed(project)) == (
            ["10", "10"],
            [("10",)] * 2,
            [],
        )
        assert [(gap["state"], gap["note"]) for gap in plan(project).gaps] == [("accepted", "a bad print")]
        assert plan(project, as_of=before.as_of, allow_gaps=True).id == before.id
        assert amend(project, "reopen_gaps", *span).records == 1
        assert (column(project, field), owed(project)) == (["10", "1000", "10"], suspect)
        assert len(merged(project, fact, field)) == 3
    assert [found.level for found in examine() if found.subject.startswith("ledger")] == ["ok"]
