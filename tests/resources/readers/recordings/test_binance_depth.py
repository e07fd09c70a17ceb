"""Deltas and snapshots come out in an order in which they can be applied, however they are cut into batches."""

import json

import pyarrow as pa
import pytest

from resources.books.chain import Messages
from resources.readers.recordings.binance_depth import DepthReader
from tests.resources.readers.recordings.messages import MS, bare, depth, trade, wrapped


def snapshot(update_id, price="1", named=True):
    reply = {"lastUpdateId": update_id, "bids": [[price, "7"]], "asks": [["9", "8"]]}
    return json.dumps({"stream": "btcusdt@depthSnapshot", "data": reply} if named else reply)


def table(texts, first=0):
    arrivals = [(MS + first + at) * 10**6 for at in range(len(texts))]
    return pa.table({"received_ns": pa.array(arrivals, pa.int64()), "message": pa.array(texts, pa.string())})


def given(rows):
    """Each message's id, with an S for a snapshot."""
    messages = Messages.of(rows)
    assert (messages.times[1:] >= messages.times[:-1]).all()
    return " ".join(f"{'S' * bool(s)}{i}" for s, i in zip(messages.snapshots, messages.ids, strict=True))


@pytest.mark.parametrize(
    ("texts", "expected", "broken"),
    [
        ([depth(1, 2), depth(3, 5), snapshot(4), depth(6, 6)], "2 5 S4 5 6", False),
        ([depth(1, 2), snapshot(4), depth(3, 3), depth(4, 5)], "2 S4 5", False),
        ([snapshot(2), depth(3, 3), depth(4, 5), snapshot(3), depth(6, 6)], "S2 3 5 S5 6", False),
        ([snapshot(2), depth(3, 3), snapshot(6), depth(4, 5), depth(6, 7)], "S2 3 5 7 S7", False),
        ([snapshot(2), depth(3, 3), snapshot(6), depth(6, 7)], "S2 3 S6 7", False),
        ([snapshot(2), depth(3, 3), depth(5, 6)], "S2 3 6", True),
        ([snapshot(2), depth(3, 3), depth(5, 6), snapshot(3)], "S2 3 6", True),
        ([snapshot(2), depth(3, 3), depth(3, 3), depth(4, 4)], "S2 3 4", False),
        ([snapshot(2), depth(3, 3), depth(1, 1), depth(2, 2), snapshot(2)], "S2 3 1 2 S2", False),
        ([snapshot(20), depth(15, 25, pu=9), depth(40, 50, pu=25)], "S20 25 50", False),
        ([snapshot(20), depth(15, 25, pu=9), depth(26, 50, pu=30)], "S20 25 50", True),
        ([depth(1, 2), snapshot(2, named=False), bare(depth(3, 3, b=[]))], "2 S2 3", False),
    ],
)
def test_messages_are_put_in_order_in_batches_of_any_size(texts, expected, broken):
    whole = DepthReader().records(table(texts)).records
    assert given(whole) == expected
    reader = DepthReader()
    one_by_one = [reader.records(table([text], at)).records for at, text in enumerate(texts)]
    assert pa.concat_tables(one_by_one).equals(whole)
    assert {symbol: bool(chain.whole) for symbol, chain in reader._chains.items()} == {"BTCUSDT": not broken}


def test_a_stale_snapshot_takes_in_the_newer_deltas():
    rows = DepthReader().records(table([snapshot(2), depth(3, 3), snapshot(2)])).records.slice(3)
    assert rows.select(["side", "price", "size", "snapshot"]).to_pydict() == {
        "side": ["bid", "ask", "bid"],
        "price": ["1", "9", "1"],
        "size": ["7", "8", "2"],
        "snapshot": [True, True, False],
    }


def test_a_reply_that_names_no_symbol_goes_to_the_one_with_its_prices():
    other = depth(1, 2, s="ETHUSDT", b=[["5", "1"]])
    rows = DepthReader().records(table([depth(1, 2), other, snapshot(2, "5", named=False)])).records
    assert rows["symbol"].to_pylist() == ["BTCUSDT", "ETHUSDT", "ETHUSDT", "ETHUSDT"]


def test_what_cannot_be_read_is_named_and_other_streams_are_passed_over():
    top = wrapped("depth20", {"lastUpdateId": 9, "bids": [], "asks": []})
    bad = [
        depth(b=[["1"]]),
        depth(b=[["x", "1"]]),
        depth(b=None),
        depth(U=None),
        depth(b=[None]),
        depth()[:-9],
    ]
    parsed = DepthReader().records(table([trade(), top, *bad, depth()]))
    assert parsed.unreadable.tolist() == [2, 3, 4, 5, 6, 7]
    assert given(parsed.records) == "1"
