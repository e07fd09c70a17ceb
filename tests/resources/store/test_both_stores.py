"""Whatever happens to a feed, the two stores give the same answers."""

import random
from contextlib import suppress
from decimal import Decimal
from functools import partial

import pandas as pd
import pytest

from dwd_assets.audits import compare_with_ods
from dwd_assets.mappings import FACT_BAR
from marketdata_assets.api import HistoryRemovedError, TooManyDigitsError, UsageError, connect
from marketdata_assets.operations.doctor import examine
from marketdata_assets.operations.removal import prune_feed
from resources.core.intervals import Span
from resources.coverage.state import ALL_TIME
from resources.store.backends import record_store
from resources.store.ledger import latest_commit
from resources.store.parquet import filing, scan
from tests.project import ns
from tests.resources.store.markets import (
    DAYS,
    HEADERS,
    differences,
    merged,
    move,
    read_directly,
    records,
    steady,
    table,
    write,
)
from tests.small_files import amend, day, minute, put

pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
FACTS = {"trades": ["fact_bar", "fact_trade"], "quotes": ["fact_quote"], "candles": ["fact_candle"]}
PRICES = ["100.50", "101", "99.25", "100.125", "0.00000001"]


def happenings(chance):
    """Each step changes the files or amends the feed, and the clock may stand in the middle of a day."""
    prices = {symbol: steady() for symbol in "AB"}
    for step in range(7):
        symbol, first = chance.choice("AB"), chance.randrange(24 * DAYS)
        hours = range(first, min(first + chance.choice([1, 1, 5, 30]), 24 * DAYS))
        what = chance.choice(
            ["correct", "correct", "cut", "repair", "exclude", "reopen", "prune"] if step else ["cut"]
        )
        if what == "cut":
            prices[symbol] = {
                hour: price for hour, price in prices[symbol].items() if hour not in hours or not hour
            }
        elif what == "correct":
            prices[symbol] |= dict.fromkeys(hours, chance.choice(PRICES))
        elif what == "repair":
            prices[symbol] = steady() | prices[symbol]
        yield what, hours, prices, ns(minute(min(30 + 12 * step, 200) * 60, "40"))


def live_through(project, kind, name, steps):
    """Gives the commit after each step."""
    for what, hours, prices, now in steps:
        for symbol, its in prices.items():
            write(project, its, kind, symbol, name)
        assert project.load(name, now=now).failures == []
        with suppress(UsageError):  # there was nothing to amend
            if what == "exclude":
                amend(
                    project,
                    "exclude_records",
                    minute(hours[0] * 60),
                    minute(hours[-1] * 60 + 60),
                    "why",
                    name=name,
                )
            elif what == "reopen":
                amend(project, "reopen_gaps", minute(0), minute(1440 * DAYS), name=name)
        with project.database.connect() as connection:
            if what == "prune":
                prune_feed(
                    connection,
                    project.settings,
                    project.settings.feed(name),
                    Span(ns("2024-01-01"), ns("2024-01-02")),
                )
            for fact in FACTS[kind]:
                merged(project, fact, name)
            yield latest_commit(connection)


def seen(project, name, as_of, **options):
    with suppress(HistoryRemovedError):
        return records(project, name, as_of=as_of, **options)


def events(project, name, timeline):
    plan = connect(project.file).plan(name, day(1), day(DAYS + 1), timeline=timeline, allow_gaps=True)
    apart = {"feed", "replay_sequence", "observed_ns"} | ({"replay_ns"} if timeline == "observed" else set())
    rows = [{k: v for k, v in event._asdict().items() if k not in apart} for event in plan.events()]
    # Each store numbers its rows, so a correction is compared by the record that it replaces.
    numbered = {
        e.replay_sequence: dict(row)
        for e, row in zip(plan.events(), rows, strict=True)
        if e.kind != "retraction"
    }
    for row in rows:
        if row.get("replaces"):
            row["replaces"] = numbered[row["replaces"]] | {"replaces": None}
    return plan, sorted(rows, key=str) if timeline == "observed" else rows


@pytest.mark.parametrize(("kind", "seed"), [("trades", 1), ("candles", 3), ("candles", 4), ("quotes", 5)])
def test_any_sequence_of_loads_repairs_corrections_and_prunes_reads_the_same(
    project, monkeypatch, kind, seed
):
    for module, name, rows in [
        (filing, "ROWS_PER_FILE", 40),
        (filing, "_FEW_ROWS", 20),
        (scan, "_ROWS_AT_ONCE", 25),
        (scan, "_FEWEST_ROWS", 7),
    ]:
        monkeypatch.setattr(module, name, rows)
    feeds = {"pg": "postgres", "pq": "parquet"}
    project.configure(
        "".join(table(n, kind, store=s, path=n + "/{symbol}.csv", dwd=FACTS[kind]) for n, s in feeds.items())
    )
    commits = {
        name: list(live_through(project, kind, name, happenings(random.Random(seed)))) for name in feeds
    }
    for name in feeds:
        project.load(name)
    assert project.gaps("pq") == project.gaps("pg")
    for one, other in zip(*commits.values(), strict=True):
        for options in ({}, {"revisions": True})[: 1 + (kind == "candles")]:
            assert seen(project, "pq", other, **options) == seen(project, "pg", one, **options)
    assert read_directly(project, "pq") == sorted(records(project, "pg")) != []
    for fact in FACTS[kind]:
        assert merged(project, fact, "pq") == merged(project, fact, "pg") != []
        assert differences(project, fact) == 0
    for timeline in ("observed", "final"):
        (plan, rows), (_, expected) = (events(project, name, timeline) for name in ("pq", "pg"))
        assert rows == expected
    # The same feed gives the same plan from the other store, and the ledger still agrees with its rows.
    before = {name: events(project, name, "final")[0] for name in feeds}
    move(project, "parquet", "pg")
    move(project, "postgres", "pq")
    for name, plan in before.items():
        again = events(project, name, "final")[0]
        assert (again.id, again.manifest["fingerprint"]) == (plan.id, plan.manifest["fingerprint"])
    assert read_directly(project, "pg") == sorted(records(project, "pq"))
    assert {each.level for each in examine() if each.subject.startswith(("ledger", "files"))} == {"ok"}


@pytest.mark.parametrize("where", ["postgres", "parquet"])
def test_a_minutes_bar_follows_the_order_of_the_ids(project, where):
    project.configure(table(store=where))
    write(project, {0: "100.50"})
    project.load("f")
    [(*_, open, high, low, close, volume, vwap, trades)] = merged(project, "fact_bar")
    assert (open, high, low, close, volume, trades) == (
        *map(Decimal, ("100.5", "102.5", "100.5", "102.5", "1.53")),
        3,
    )
    assert round(vwap, 12) == round(Decimal("155.315") / Decimal("1.53"), 12)


@pytest.mark.parametrize("where", ["postgres", "parquet"])
def test_pages_give_each_record_once_while_later_loads_move_the_rows(project, where):
    project.configure(table(store=where))
    for symbol in "AB":
        write(project, steady(), symbol=symbol)
    project.load("f", now=ns("2024-01-02T12:00:40Z"))
    history, cursor, found = connect(project.file), None, []
    while cursor or not found:
        page = history.page("f", limit=50, cursor=cursor)
        found, cursor = [*found, *page], page.next_cursor
        if len(found) == 50:
            project.load("f")
    assert sorted((each.symbol, int(each.trade_id)) for each in found) == [
        (s, n) for s in "AB" for n in range(37 * 3)
    ]
    assert [each.executed_ns for each in found] == sorted(each.executed_ns for each in found)


@pytest.mark.parametrize(
    ("price", "size", "volume"),
    [
        ("-0.25", "3", "6"),
        ("99999999.99999999", "99999999.99999999", "199999999.99999998"),  # the product passes 64 bits
        (str(10**20 + 1), str(9 * 10**18), str(18 * 10**18)),  # so do the price and the sum
        ("5", "", None),
    ],
)
def test_a_minutes_sums_are_exact_however_large(project, price, size, volume):
    project.configure(table())
    lines = (f"{minute(0, second)},{price},{size},{second}" for second in (10, 20))
    put(project, "data/A.csv", HEADERS["trades"], *lines, f"{minute(1)},,1,30")
    assert project.load("f").failures == []
    [(*_, high, low, _, total, vwap, trades)] = merged(project, "fact_bar")
    assert (high, low, trades) == (Decimal(price), Decimal(price), 2)
    assert (total, vwap) == ((Decimal(volume), Decimal(price)) if volume else (None, None))


def test_a_check_on_the_merges_connection_sees_a_later_correction(project):
    project.configure(table())
    write(project, steady())
    project.load("f")
    merged(project, "fact_bar")
    with project.database.connect() as connection:
        compare = partial(compare_with_ods, connection, project.settings, FACT_BAR, day(1), day(DAYS))
        assert compare().differing.total() == 0
        write(project, steady() | {30: "500"})
        project.load("f")
        merged(project, "fact_bar")
        assert (compare().differing.total(), compare().compared.total()) == (0, 3 * 24 * DAYS)
        connection.execute("UPDATE dwd.fact_bar SET volume = 9 WHERE high > 500")
        assert compare().differing == {day(2): 1}


def test_one_plan_takes_in_feeds_of_both_stores_and_of_several_kinds(project):
    kinds = {"t": ("trades", "parquet"), "q": ("quotes", "postgres"), "c": ("candles", "parquet")}
    project.configure(
        "".join(table(n, kind, store=s, path=n + "/{symbol}.csv") for n, (kind, s) in kinds.items())
    )
    for name, (kind, _) in kinds.items():
        write(project, steady(), kind, folder=name)
        project.load(name)
    plan = connect(project.file).plan(list(kinds), day(1), day(2))
    assert [event.feed for event in plan.events()] == [*"ttqt", *"cttqt" * 23, "c"]


def test_a_plan_of_files_has_only_the_decimals_that_its_range_needs_and_refuses_too_many(project):
    project.configure("".join(table(n, path=n + "/{symbol}.csv") for n in "ab"))
    for name, odd in {"a": "0." + "0" * 19 + "1", "b": str(10**20)}.items():
        write(project, steady("100.50") | {30: odd}, folder=name)
        project.load(name)
    plan = connect(project.file).plan(["a", "b"], day(1), day(2))
    assert plan.manifest["events"]["scales"] == {"price": 1, "size": 2}
    assert {event.price for event in plan.events()} == {Decimal(f"{n}.5") for n in (100, 101, 102)}
    with pytest.raises(TooManyDigitsError, match=r"price of A on 2024-01-02 .* 21 digits before .* 20 after"):
        connect(project.file).plan(["a", "b"], day(1), day(3))


# A header, and a file's rows before and after a correction.
OTHER_KINDS = {
    "funding": (
        "time,funding_rate",
        ["{}T00:00:00Z,0.0001", "{}T08:00:00Z,-0.00000001"],
        "{}T08:00:00Z,0.0002",
    ),
    "open_interest": ("time,open_interest", ["{}T00:00:00Z,5", "{}T01:00:00Z,6"], "{}T01:00:00Z,6.25"),
    "actions": ("ex_date,action,ratio,amount", ["{},split,2,", "{},dividend,,0.1"], "{},dividend,,0.125"),
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_the_other_kinds_are_kept_and_corrected_alike(project, kind):
    header, rows, corrected = OTHER_KINDS[kind]
    more = {"timeframe": "1h"} if kind == "open_interest" else {}
    project.configure(table("pg", kind, store="postgres", **more) + table("pq", kind, **more))
    for its in (rows, [rows[0], corrected]):
        put(project, "data/A.csv", header, *(row.format(day(2)) for row in its))
        assert project.load("pg").failures == project.load("pq").failures == []
        ours, expected = (events(project, name, "final")[1] for name in ("pq", "pg"))
        assert (ours, len(ours)) == (expected, 2)
    assert len(pd.read_parquet(f"{project.settings.lake}/pq")) == 2


@pytest.mark.parametrize("where", ["postgres", "parquet"])
def test_a_clock_that_comes_later_is_unknown_to_an_earlier_as_of(project, where):
    project.configure(table(kind="quotes", store=where))
    made, received = (ns(minute(1, second)) // 1000 for second in (29, 30))
    put(project, "data/A.csv", "local_timestamp,bid,ask", f"{received},99,101")
    project.load("f")
    with project.database.connect() as connection:
        before = latest_commit(connection)
    put(project, "data/A.csv", "timestamp,local_timestamp,bid,ask", f"{made},{received},99,101")
    project.load("f")
    now, then = (connect(project.file).frame("f", as_of=at)["quoted_at"] for at in (None, before))
    assert (list(now), list(then.isna())) == ([pd.Timestamp(minute(1, 29))], [True])


@pytest.mark.parametrize("where", ["postgres", "parquet"])
def test_each_day_says_what_it_holds(project, where):
    project.configure(table(kind="candles", store=where))
    for prices in (steady(), steady() | {3: "7"}):
        write(project, prices, "candles")
        project.load("f", now=ns("2024-01-02T12:00:00Z"))
    with project.database.connect() as connection:
        held = record_store(connection, project.settings.feed("f")).held_by_day(ALL_TIME)
    assert held == {
        day(1): (24, ns(minute(0)), ns(minute(23 * 60))),
        day(2): (12, ns(minute(1440)), ns(minute(35 * 60))),
    }


@pytest.mark.parametrize("where", ["postgres", "parquet"])
def test_floats_are_read_where_a_file_has_no_row_that_was_known_or_unrevised(project, where):
    project.configure(table(kind="candles", store=where))
    write(project, steady("100.5"), "candles")
    project.load("f")
    with project.database.connect() as connection:
        before = latest_commit(connection)
    write(project, steady("100.5") | {30: "101.5"}, "candles")
    write(project, steady("7"), "candles", "B")
    project.load("f")
    history = connect(project.file)
    assert history.frame("f", as_of=before)["close"].tolist() == [100.5] * 24 * DAYS
    assert history.frame("f", minute(30 * 60), minute(31 * 60))["close"].tolist() == [101.5, 7]
