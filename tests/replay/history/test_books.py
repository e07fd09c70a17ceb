"""Order books, from their files to the store, its frames and plans."""

import json
import random
import re
import warnings
from bisect import bisect
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from marketdata_assets.api import (
    Book,
    HistoryRemovedError,
    IncompleteDataWarning,
    IncompletePlanError,
    UnknownBookError,
    UsageError,
    connect,
)
from marketdata_assets.ingest.commit import book_review
from resources.core.times import HOUR, SECOND, format_time
from resources.store.parquet import store as parquet_store
from tests.books import MIDNIGHT, book_feed, levels, market, numbered_csv, sampled_levels, tardis_csv
from tests.project import ns
from tests.seeds import seeds

pytestmark = pytest.mark.filterwarnings("error::replay.errors.IncompleteDataWarning")
DAYS = ("2024-01-01", "2024-01-02")


@pytest.fixture
def stored(project, save):
    """Loads these files, by their names."""

    def load(days=(DAYS,), settings=None, **files):
        for name, text in files.items():
            save(text, f"{name}.csv")
        project.configure(settings or book_feed())
        for first, last in days:
            for feed in project.settings.feeds:
                assert not project.load(feed, first, last).failures
        return connect(project.file)

    return load


def inner_gaps(project, messages):
    """Those between the first message and the last."""
    first, last = (format_time(messages[at].time) for at in (0, -1))
    found = [(ns(start), ns(end), reason) for _, start, end, reason, _ in project.gaps("b")]
    return [gap for gap in found if gap[1] > ns(first) and gap[0] <= ns(last)]


def played(plan):
    book = Book()
    for event in plan.events():
        book.apply(event)
        yield event, levels(book)


@seeds(3)
def test_checkpoints_frames_and_plans_all_give_the_book_that_was_sent(project, stored, monkeypatch, seed):
    monkeypatch.setattr(book_review, "ROWS_PER_CHECKPOINT", 50)
    monkeypatch.setattr(parquet_store, "ROWS_PER_GROUP", 37)
    chance = random.Random(seed)
    messages = market(seed, 150, MIDNIGHT - 75 * 61 * SECOND, 61 * SECOND, (0, *chance.sample(range(150), 2)))
    days = chance.sample([(day, day) for day in DAYS], 2) if seed % 3 else [DAYS]
    store = stored(days, b=(tardis_csv if seed % 2 else numbered_csv)(messages))
    assert not inner_gaps(project, messages)
    assert project.value("SELECT count(*) FROM marketdata.book_checkpoints") > 5
    for message in chance.sample(messages[:-1], 8):
        assert levels(store.book("b", message.time + chance.choice([0, 61 * SECOND - 1]))) == levels(message)

    first = chance.randrange(1, 100)
    span = messages[first].time - 5, messages[-1].time + 1
    plan = store.plan("b", *span, clock=chance.choice(["arrival", "exchange"]))
    assert [book for _, book in played(plan)] == list(map(levels, messages[first - 1 :]))
    frame = store.frame("b", *span, every="20s", depth=4, exact=True)
    assert frame.equals(plan.frame("b", every="20s", depth=4, exact=True))
    assert len(frame) > 100
    for row in frame.to_dict("records"):
        last = [message for message in messages if message.time <= row["time"].value][-1]
        assert sampled_levels(row, 4) == (last.bids[:4], last.asks[:4])


@seeds(2)
def test_a_lost_message_is_a_gap_until_the_next_snapshot(project, stored, seed):
    messages = market(snapshots=(0, 150))
    lost = 100 if seed == 0 else random.Random(seed).randrange(2, 149)  # the first is at midnight
    days = [(day, day) for day in DAYS[:: 1 if seed % 2 else -1]]
    store = stored(days, b=numbered_csv(messages[:lost] + messages[lost + 1 :]))
    first, before, again, end = (messages[at].time for at in (0, lost - 1, 150, -1))
    assert inner_gaps(project, messages) == [(before + 1, again, "not_recorded")]

    assert levels(store.book("b", before)) == levels(messages[lost - 1])
    with pytest.raises(UnknownBookError, match=f"Messages were lost.* and from {format_time(again)}"):
        store.book("b", before + 1)
    with pytest.raises(IncompletePlanError):
        store.plan("b", first, end)
    assert store.plan("b", first, before + 1).complete
    assert store.plan("b", again, end).complete
    plan = store.plan("b", first, end + 1, allow_gaps=True)
    assert [book for _, book in played(plan)] == list(map(levels, messages[:lost] + messages[150:]))
    for source in (store, plan):
        with pytest.warns(IncompleteDataWarning):
            frame = source.frame("b", first, end + 1, every="1s", depth=1)
        assert frame.index[frame["bid_price_1"].isna()].tolist() == list(range(lost, 150))


def test_a_changed_file_is_followed_and_the_earlier_book_can_still_be_read(project, stored):
    messages = market(count=800, start=MIDNIGHT - 400 * SECOND)
    store, end = stored(b=numbered_csv(messages)), messages[-1].time
    whole, before = store.plan("b", messages[0].time, end), datetime.now(UTC)
    stored(b=numbered_csv(messages[:90] + messages[91:]))
    assert project.value("SELECT count(*) FROM ods.book WHERE retracted_by > 0") == len(messages[90].rows)
    with pytest.raises(UnknownBookError):
        store.book("b", end)
    assert levels(store.book("b", end, as_of=before)) == levels(messages[-1])
    with pytest.raises(UsageError, match="cannot take one back"):
        store.plan("b", messages[0].time, end, timeline="observed", allow_gaps=True)

    stored(b=numbered_csv(messages))
    assert store.plan("b", messages[0].time, end).fingerprint == whole.fingerprint
    project.load("b", *DAYS)
    assert project.value("SELECT sum(inserted) FROM marketdata.ledger") == sum(
        len(m.rows) for m in [*messages, messages[90]]
    )


def test_a_file_that_loses_much_is_disputed_and_a_copy_changes_nothing(project, stored):
    messages = market()
    store = stored(b=tardis_csv(messages), b_copy=tardis_csv(messages), b_part=tardis_csv(messages[:50]))
    assert len(list(store.plan("b", messages[0].time, messages[-1].time + 1).events())) == len(messages)
    for name in ("b_copy.csv", "b_part.csv"):
        (project.folder / name).unlink()
    stored(b=tardis_csv(messages[:20] + messages[60:]))
    assert [reason for *_, reason in inner_gaps(project, messages)] == ["disputed"]
    with pytest.warns(IncompleteDataWarning, match="disputed"):
        assert levels(store.book("b", messages[40].time)) == levels(messages[40])


def test_with_no_ids_a_long_silence_before_a_snapshot_and_a_file_with_none_are_gaps(project, stored):
    messages = market(snapshots=(0, 30, 60, 170))
    store = stored(b1=tardis_csv(messages[:40] + messages[60:120]), b2=tardis_csv(messages[130:]))
    times = [message.time for message in messages]
    assert inner_gaps(project, messages) == [
        (times[39] + 1, times[60], "not_recorded"),
        (times[119] + 1, times[170], "not_recorded"),
    ]
    assert levels(store.book("b")) == levels(messages[-1])
    for outside in (times[0] - 1, times[-1] + 3 * SECOND, times[-1] + 48 * HOUR):
        with pytest.raises(UnknownBookError):
            store.book("b", outside)


def test_a_short_reconnection_of_a_busy_book_is_a_gap(project, stored):
    messages = market(count=400, start=ns(DAYS[0]) + HOUR, step=SECOND // 2, snapshots=(0, 150, 350))
    stored(b=tardis_csv(messages[:345] + messages[350:]))  # three seconds
    assert inner_gaps(project, messages) == [(messages[344].time + 1, messages[350].time, "not_recorded")]


def test_a_file_that_is_ranked_first_is_not_passed_over_within_another(project, stored, save):
    messages = market(count=80, start=ns(DAYS[0]) + HOUR, snapshots=(0, 30))
    save(tardis_csv(messages[30:50]), "fix.csv")
    stored(settings=book_feed().replace('"b*.csv"', '["b.csv", "fix.csv"]'), b=tardis_csv(messages))
    project.configure(book_feed().replace('"b*.csv"', '["fix.csv", "b.csv"]'))
    [failure] = project.load("b", *DAYS).failures
    assert "fix.csv comes first in path" in failure.cause


@pytest.mark.parametrize(("at", "row"), [(40, ("bid", "", 1)), (40, ("bid", 9, -1)), (30, ("", 9, 1))])
def test_a_level_that_cannot_be_applied_is_a_gap(project, stored, at, row):
    messages = market(count=80, snapshots=(0, 30, 60))
    messages[at].rows.append(row)
    stored(b=tardis_csv(messages))
    assert inner_gaps(project, messages) == [(messages[at - 1].time + 1, messages[60].time, "not_recorded")]


def test_whole_days_that_each_begin_with_a_snapshot_have_no_gap(project, stored):
    messages = market(count=96, start=ns(DAYS[0]) + SECOND // 3, step=HOUR // 2, snapshots=(0, 48))
    store = stored(b1=tardis_csv(messages[:48]), b2=tardis_csv(messages[48:]))
    assert project.gaps("b") == []
    assert len(list(store.plan("b", DAYS[0], "2024-01-03").events())) == 96
    with pytest.raises(UnknownBookError, match="first snapshot had not come"):
        store.book("b", DAYS[0])


def test_a_book_that_stays_crossed_or_differs_from_a_snapshot_is_suspect(project, stored):
    messages = market(step=SECOND // 2, snapshots=(0, 100, 150))

    def add(at, *row):
        messages[at].rows.append(row)

    add(10, "bid", 200, 1), add(11, "bid", 200, 0)  # for a moment
    add(20, "bid", 200, 1), add(25, "bid", 200, 0)
    add(120, "bid", Decimal("99.99"), 1)
    add(121, "bid", 1, 1)  # beyond what the snapshots cover
    store = stored(b=numbered_csv(messages))
    times = [message.time for message in messages]
    assert inner_gaps(project, messages) == [
        (times[20], times[25], "book_mismatch"),
        (times[100], times[150], "book_mismatch"),
    ]
    with pytest.raises(IncompletePlanError, match="differs from it at 1 of its prices"):
        store.plan("b", times[90], times[160])
    messages[120].rows.pop()
    stored(b=numbered_csv(messages))
    assert len(inner_gaps(project, messages)) == 1


@pytest.mark.parametrize("quotes_first", [True, False])
def test_a_top_that_is_not_the_venues_quote_is_suspect(project, stored, run, quotes_first):
    messages = market()
    lines = ["symbol,time,bid,bid_size,ask,ask_size,update_id"]
    for at, (time, number, _, _, [(bid, size), *_], [ask, *_]) in enumerate(messages):
        lines.append(f"A,{format_time(time + 9)},{bid},{size + (at == 70)},{ask[0]},{ask[1]},{number}")
    feeds = [book_feed("q", "q.csv", "quotes"), book_feed()][:: 1 if quotes_first else -1]
    stored(settings="".join(feeds), b=numbered_csv(messages), q="\n".join([*lines, ""]))
    assert inner_gaps(project, messages) == [(messages[70].time, messages[71].time, "book_mismatch")]
    run(f"report b --out {project.folder}/r.html", 1)
    chart = json.loads(re.search("data-price='(.*)'", (project.folder / "r.html").read_text())[1])
    drawn = chart["levels"]["ask_price_2"][bisect(chart["times"], messages[70].time // 10**6)]
    assert drawn == messages[70].asks[1][0]
    run("drop q --yes")
    assert inner_gaps(project, messages) == []


def test_levels_beyond_the_snapshot_are_shown_and_not_counted_as_known(stored):
    first, second = market(count=2)
    first = first._replace(rows=[("bid", 9, 1), ("bid", 8, 1), ("bid", 7, 1), ("ask", 11, 1), ("ask", 12, 1)])
    second = second._replace(rows=[("ask", 12, 0), ("ask", 14, 2), ("bid", 5, 3)])
    store = stored(b=numbered_csv([first, second]))
    book = store.book("b", second.time)
    assert (book.asks, len(book.bids), book.known_depth) == ([(11, 1), (14, 2)], 4, 1)
    assert store.book("b", first.time).known_depth == 2
    assert store.frame("b", first.time, second.time + 1, every="1s")["known_depth"].tolist() == [2, 1]
    [opening] = store.plan("b", second.time + 1, second.time + 2).events()
    assert (opening.snapshot, opening.lowest_bid, opening.highest_ask) == (True, 7, 12)


def test_the_venues_clock_gives_a_message_sooner(stored):
    messages = market()
    store, time = stored(b=numbered_csv(messages)), messages[50].time - SECOND // 4
    assert levels(store.book("b", time)) == levels(messages[49])
    assert levels(store.book("b", time, clock="exchange")) == levels(messages[50])
    [row] = store.frame("b", time, time + 1, every="250ms", depth=99, clock="exchange", exact=True).to_dict(
        "records"
    )
    assert sampled_levels(row, 99) == levels(messages[50])


def test_books_of_two_symbols_replay_beside_trades(stored):
    one, other = market(1, 20), market(2, 20)
    trades = "".join(f"A,{format_time(each.time)},100,1,buy\n" for each in one)
    store = stored(
        settings=book_feed() + book_feed("t", "t.csv", "trades"),
        b1=numbered_csv(one),
        b2=tardis_csv(other, "B"),
        t=f"symbol,time,price,size,side\n{trades}",
    )
    events = list(store.plan(["b", "t"], one[5].time, one[7].time, allow_gaps=True).events())
    seen = [(e.kind, e.symbol, getattr(e, "snapshot", None)) for e in events]
    usual = [("trade", "A", None), ("book", "A", False), ("book", "B", False)]
    assert seen == [usual[0], ("book", "A", True), usual[1], ("book", "B", True), usual[2], *usual]
    assert events[0].side == "buy"
    assert store.frame("b", one[5].time, one[7].time, every="1s")["symbol"].tolist() == ["A", "B", "A", "B"]
    assert levels(store.book("b", symbol="B")) == levels(other[-1])
    with pytest.raises(UsageError, match="Give a symbol"):
        store.book("b")
    with pytest.raises(UsageError, match="Keep one for each"):
        list(map(Book().apply, events))
    for wrong in ({"every": "soon"}, {"depth": 5}, {"every": "1s", "depth": 0}, {"every": "1ns"}):
        with pytest.raises(UsageError):
            store.frame("b", **wrong)


def test_a_day_that_is_not_over_is_appended_to(project, stored, save):
    messages = market(start=MIDNIGHT + HOUR)
    save(numbered_csv(messages[:100]), "b.csv")
    project.configure(book_feed())
    project.load("b", DAYS[1], now=messages[100].time)
    save(numbered_csv(messages), "b.csv")
    project.load("b", DAYS[1], now=messages[-1].time)
    assert project.value("SELECT sum(inserted - retracted) FROM marketdata.ledger") == sum(
        len(m.rows) for m in messages
    )
    assert levels(connect(project.file).book("b", messages[150].time)) == levels(messages[150])


@pytest.mark.parametrize(("start", "first"), [(None, 49), (20, 19), (60, 59)])
def test_a_book_is_followed_from_a_snapshot_and_not_through_a_gap(stored, start, first):
    warnings.simplefilter("ignore", IncompleteDataWarning)
    messages = market(count=100, start=MIDNIGHT + HOUR, snapshots=(0, 90))
    store = stored(b=numbered_csv(messages[:50]))
    events = store.follow("b", start and messages[start].time, wait="1ms", timeout="1ms")
    given = [next(events)] if start == 20 else []
    stored(b=numbered_csv(messages[:70] + messages[71:]))
    book, seen = Book(), []
    for event in [*given, *events]:
        book.apply(event)
        seen.append(levels(book))
    assert seen == list(map(levels, messages[first:70] + messages[90:]))


def test_pruning_keeps_the_book_that_the_days_left_begin_with(project, stored, run):
    messages = market()
    age = datetime.now(UTC) - datetime(2024, 1, 2, tzinfo=UTC)
    store = stored(settings=book_feed(more=f'retention = "{age.days}d"'), b=numbered_csv(messages))
    before = datetime.now(UTC)
    run("prune --yes")
    with pytest.raises(HistoryRemovedError):
        store.book("b", messages[50].time, as_of=before)
    with pytest.raises(UnknownBookError):
        store.book("b", messages[50].time)
    plan = store.plan("b", MIDNIGHT, messages[-1].time + 1)
    assert [book for _, book in played(plan)] == list(map(levels, messages[99:]))
    run("drop b --yes")
    assert project.value("SELECT count(*) FROM marketdata.book_checkpoints") == 0
