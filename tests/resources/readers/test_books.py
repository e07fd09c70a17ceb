"""Tardis's incremental_book_L2 and Databento's MBO, as messages by price level."""

import csv
import random
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from resources.books.chain import Messages
from resources.books.rebuilding import NO_BOOK, Rebuild
from resources.core.errors import FileError
from resources.kinds import Kind
from resources.kinds.book import NOTHING
from resources.readers.matching.data_rows import DataRows
from resources.readers.reader import ReadRequest, open_records
from resources.records.tables import conform
from tests.books import MIDNIGHT, TARDIS_HEADER, levels, market, tardis_csv
from tests.seeds import seeds

MBO_HEADER = (
    "ts_recv,ts_event,rtype,publisher_id,instrument_id,action,side,price,size,order_id,flags,sequence,symbol"
)


@pytest.fixture
def small_blocks(monkeypatch):
    whole = DataRows.blocks

    def blocks(*given, **named):
        return (block.slice(at, 7) for block in whole(*given, **named) for at in range(0, len(block), 7))

    monkeypatch.setattr(DataRows, "blocks", blocks)


def read(path):
    with open_records(path, ReadRequest(kind=Kind.BOOK)) as file:
        return pa.concat_tables(conform(Kind.BOOK, batch) for batch in file.batches())


def books(rows, depth=99):
    """After each message."""
    rebuild = Rebuild(NO_BOOK, rows)
    prices, sizes = (rebuild.values(name, np.arange(len(rows))).to_pylist() for name in ("price", "size"))
    tops = rebuild.tops(Messages.of(rows).ends, depth).tolist()
    return [tuple([(prices[at], sizes[at]) for at in side if at >= 0] for side in top) for top in tops]


def mbo(*events):
    """Each is an action, side, price, size, order id and flags."""
    lines = (
        f"{MIDNIGHT + at},{MIDNIGHT + at - 5},160,2,9,{action},{side},{price and f'{price}.000000000'},{size},{order},{flags},{at},A"
        for at, (action, side, price, size, order, flags) in enumerate(events)
    )
    return "\n".join([MBO_HEADER, *lines, ""])


def test_a_message_is_not_cut_where_a_block_ends(save, small_blocks):
    messages = market(count=30, snapshots=(0, 9))
    assert books(read(save(tardis_csv(messages)))) == list(map(levels, messages))


def test_a_message_has_the_later_of_its_times_and_a_snapshot_may_come_in_parts(save):
    at = MIDNIGHT // 1000
    lines = [(-(10**7), -(10**7), "false,bid,7,1"), (3, 4, "true,bid,9,1"), (3, 5, "true,ask,11,1")]
    lines += [(6, 7, "false,bid,8,1"), (20, 7, "false,bid,6,1"), (8, 9, "false,bid,9,0")]
    rows = read(save("\n".join([TARDIS_HEADER, *(f"x,A,{at + a},{at + b},{c}" for a, b, c in lines), ""])))
    messages = Messages.of(rows)
    assert ((messages.times - MIDNIGHT) // 1000).tolist() == [-(10**7), 4, 5, 20, 20]
    assert messages.previous_ids[0] == NOTHING
    assert books(rows)[-1] == ([(8, 1), (6, 1)], [(11, 1)])


def test_the_old_connections_last_moments_are_skipped(save, small_blocks):
    messages = market(count=30, step=10**8, snapshots=(9,))
    assert books(read(save(tardis_csv(messages)))) == list(map(levels, messages[9:]))
    assert Messages.of(read(save(tardis_csv(messages[:9])))).previous_ids[0] == NOTHING


def test_sorted_rows_and_a_strange_side_are_refused(save):
    messages = market(count=5, step=100 * 10**9)
    with pytest.raises(FileError, match="the order in which they arrived"):
        read(save(tardis_csv(messages[::-1])))
    with pytest.raises(FileError, match=r"line \d+, column side: 'up' is not bid or ask"):
        read(save(tardis_csv(messages).replace("ask", "up")))


@seeds(3)
def test_orders_add_up_to_levels(save, small_blocks, seed):
    chance, orders, events, expected = random.Random(seed), {}, [("R", "N", "", 0, 0, 8)], [([], [])]
    last = expected[0]
    for number in range(1, 200):
        action = chance.choice("AAACCMMTF" if number % 40 else "R") if orders else "A"
        order = number if action == "A" else chance.choice(list(orders))
        side, price, size = orders.get(order, (chance.choice("AB"), 0, 0))
        if action in "AM":
            orders[order] = side, price, size = side, chance.randint(1, 6), chance.randint(1, 9)
        elif action == "C":
            left, size = size, chance.randint(1, size)
            orders[order] = side, price, left - size
        orders = {} if action == "R" else {key: each for key, each in orders.items() if each[2]}
        if action == "R" and last != expected[-1]:  # it ends the message before it too
            expected.append(last)
        events.append((action, side, price, size, order, 128 if action == "R" else chance.choice([0, 128])))
        sums = {"B": Counter(), "A": Counter()}
        for side, price, size in orders.values():
            sums[side][price] += size
        last = sorted(sums["B"].items(), reverse=True), sorted(sums["A"].items())
        if action == "R" or (events[-1][5] and last != expected[-1]):
            expected.append(last)
    rows = read(save(mbo(*events)))
    assert books(rows) == expected
    assert rows["previous_id"].null_count == len(rows)


@pytest.mark.parametrize(
    "event",
    [
        ("C", "B", 5, 1, 2, 128),
        ("C", "B", 5, 4, 1, 128),
        ("N", "N", "", 0, 0, 132),
        ("A", "B", "", 1, 2, 128),
    ],
    ids=str,
)
def test_an_order_that_was_never_added_or_the_vendors_doubt_breaks_the_chain(save, event):
    rows = read(save(mbo(("R", "N", "", 0, 0, 40), ("A", "B", 5, 3, 1, 168), event)))
    messages = Messages.of(rows)
    assert (messages.snapshots.tolist(), (messages.previous_ids == NOTHING).tolist()) == ([1, 0], [0, 1])


def test_a_venue_that_gives_only_its_top_replaces_a_side(save):
    tops = [
        ("A", "B", 5, 3, 0, 192),
        ("A", "B", 4, 2, 0, 192),
        ("A", "A", 6, 1, 0, 192),
        ("A", "B", "", 0, 0, 192),
    ]
    found = books(read(save(mbo(("R", "N", "", 0, 0, 8), *tops))))
    assert found[1:] == [([(5, 3)], []), ([(4, 2)], []), ([(4, 2)], [(6, 1)]), ([], [(6, 1)])]


def test_two_publishers_books_are_not_mixed(save):
    text = mbo(("R", "N", "", 0, 0, 8), ("A", "B", 5, 3, 1, 128)).replace("160,2,9,A", "160,3,9,A")
    with pytest.raises(FileError, match="publishers 2 and 3"):
        read(save(text))


def test_a_real_day_of_orders_gives_the_vendors_ten_levels(samples):
    folder = samples.parent / "regression/more-samples/databento"
    rows = read(folder / "mbo.csv")
    assert rows["previous_id"].null_count == len(rows)
    sequences, found, compared = Messages.of(rows).ids, books(rows, 10), 0
    with (folder / "mbp.csv").open() as file:
        theirs = {int(row["sequence"]): row for row in csv.DictReader(file)}
    with (folder / "mbo.csv").open() as file:
        finished = {int(row["sequence"]) for row in csv.DictReader(file) if int(row["flags"]) & 128}
    for sequence in finished & theirs.keys():
        row = theirs[sequence]
        sides = (((row[f"{s}_px_0{n}"], row[f"{s}_sz_0{n}"]) for n in range(10)) for s in ("bid", "ask"))
        expected = tuple([(Decimal(price), Decimal(size)) for price, size in side if price] for side in sides)
        assert found[np.searchsorted(sequences, sequence, "right") - 1] == expected
        compared += 1
    assert compared > 2000
