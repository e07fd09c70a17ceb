"""Real recordings and files of order books, through the commands."""

import gzip
import json
import re
from bisect import bisect_right
from decimal import Decimal

import pytest

from marketdata_assets.api import Book, IncompletePlanError, connect
from resources.core.times import format_time
from tests.project import ns
from tests.seeds import seeds

BOOK = "btcusdt_book"


@pytest.fixture
def streams(samples):
    if not (folder := samples.with_name("more-samples") / "streams").exists():
        pytest.skip(f"the real recordings are not in {folder}")
    return folder


def lines_of(*files):
    return [line for file in files for line in gzip.decompress(file.read_bytes()).decode().splitlines()]


def tops_by_the_venue(lines):
    """By symbol: the ids of its bookTicker messages, and each one's top."""
    found = {}
    for quote in sorted(
        (json.loads(line[20:])["data"] for line in lines if "@bookTicker" in line), key=lambda q: q["u"]
    ):
        ids, tops = found.setdefault(quote["s"], ([], []))
        ids.append(quote["u"])
        tops.append(tuple(Decimal(quote[key]) for key in "bBaA"))
    return found


def replayed(plan, quotes):
    """Each symbol's last book, and how many deltas left the top that the venue quoted."""
    books, agreeing = {}, 0
    for event in plan.events():
        book = books.setdefault(event.symbol, Book())
        book.apply(event)
        ids, tops = quotes[event.symbol]
        if not event.snapshot and ids[0] <= event.update_id < ids[-1]:
            assert (*book.bids[0], *book.asks[0]) == tops[bisect_right(ids, event.update_id) - 1]
            agreeing += 1
    return books, agreeing


def top(book):
    return "{} x {} / {} x {}".format(
        *(f"{number.normalize():f}" for number in (*book.bids[0], *book.asks[0]))
    )


@pytest.mark.parametrize(
    ("pattern", "agreeing", "end", "sizes"),
    [
        ("binance-spot/*", 4049, "61617.49 x 2.08327 / 61617.5 x 0.08857", (1312, 2546, 0)),
        ("binance-usdm/btc*", 2476, "61733.7 x 0.085 / 61733.8 x 9.9", (3153, 2981)),
    ],
)
def test_the_top_is_the_venues_quote_after_every_message(
    project, add, streams, pattern, agreeing, end, sizes
):
    add(*(files := sorted(streams.glob(pattern))))
    for name in (BOOK, "btcusdt_quotes"):
        project.load(name, "2024-08-08", "2024-08-09")
    before, after = project.gaps(BOOK)
    store = connect(project.file)
    books, count = replayed(store.plan(BOOK, before[2], after[1]), tops_by_the_venue(lines_of(*files)))
    assert count == agreeing
    for book in (books["BTCUSDT"], store.book(BOOK)):
        assert (top(book), (len(book.bids), len(book.asks), book.known_depth)[: len(sizes)]) == (end, sizes)


def test_four_symbols_whose_snapshots_do_not_name_them(project, add, save, streams):
    text = "\n".join(lines_of(*(streams / "binance-usdm").glob("BINANCE_FUTURES.*")))
    found = re.findall(r"(?m)^(?:\S+depth\S+ -> )?(\d{10}\.\d+): (.*)$", text)
    lines = sorted(f"{int(Decimal(time) * 10**9)} {message}" for time, message in found)
    [name] = (
        name
        for name, feed in add(save("\n".join([*lines, ""]), "four.txt")).items()
        if feed["kind"] == "book"
    )
    project.load(name, "2021-07-22")
    plan = connect(project.file).plan(name, "2021-07-22", "2021-07-23", allow_gaps=True)
    books, agreeing = replayed(plan, tops_by_the_venue(lines))
    assert agreeing > 700
    assert {symbol: top(book) for symbol, book in books.items()} == {
        "AKROUSDT": "0.01734 x 502 / 0.01735 x 50697",
        "CTKUSDT": "1.011 x 1698 / 1.012 x 10123",
        "KEEPUSDT": "0.2463 x 249 / 0.2467 x 9047",
        "SUSHIUSDT": "7.612 x 303 / 7.616 x 267",
    }


@seeds(1)
def test_without_any_one_message_the_book_waits_for_the_next_snapshot(project, add, save, streams, seed):
    lines = lines_of(streams / "binance-spot/btcusdt_20240808.gz")[:2500]
    deltas = [(at, json.loads(line[20:])["data"]) for at, line in enumerate(lines) if "depthUpdate" in line]
    sides = {
        key[0]: dict(levels) for key, levels in json.loads(lines[7][20:]).items() if key != "lastUpdateId"
    }
    for _, delta in deltas[2:61]:
        for side in sides:
            sides[side].update(delta[side])
    bids, asks = ([level for level in sides[side].items() if float(level[1])] for side in "ba")
    late = deltas[62][0]  # it comes after two newer deltas
    lines.insert(
        late + 1,
        lines[late][:20] + json.dumps({"lastUpdateId": deltas[60][1]["u"], "bids": bids, "asks": asks}),
    )
    lost = 4 + seed * 7 % 56
    del lines[deltas[lost][0]]
    add(save("\n".join([*lines, ""]), "btcusdt.txt"))
    project.load(BOOK, "2024-08-08")
    first, before, again, end = (deltas[at][1]["E"] * 10**6 for at in (2, lost - 1, 62, -1))
    assert project.gaps(BOOK)[1][1:4] == (format_time(before + 1), format_time(again), "not_recorded")
    store = connect(project.file)
    with pytest.raises(IncompletePlanError):
        store.plan(BOOK, first, end)
    for span in ((first, before + 1), (again, end)):
        assert replayed(store.plan(BOOK, *span), tops_by_the_venue(lines))[0]


def test_a_day_of_orders_is_a_whole_book(project, run, samples, monkeypatch):
    monkeypatch.chdir(project.folder)
    run(f"add {samples.parent}/regression/more-samples/databento/mbo.csv --kind book")
    project.load("arl_book", "2025-07-17")
    assert project.gaps("arl_book") == []
    assert connect(project.file).plan("arl_book", "2025-07-17", "2025-07-18").complete
    assert run("history arl_book --at 2025-07-17T08:06:00Z").out.splitlines() == [
        "level  bid_price  bid_size  ask_price  ask_size",
        "1      5.9        100       20.94      100",
        "2      5.51       100       21.33      100",
    ]
    assert "is not known at" in run(f"history arl_book --at {format_time(ns('2025-07-17T07:00:00Z'))}", 1).err
