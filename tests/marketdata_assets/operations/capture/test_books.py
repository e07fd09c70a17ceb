"""A book that is recorded live."""

import pytest

from marketdata_assets.api import UnknownBookError, connect
from tests.books import levels, market
from tests.resources.providers.fake_streams import now_ms, until, wrapped

STREAM = "btcusdt@depth@100ms"


def test_a_lost_delta_is_a_gap_until_the_snapshot_that_the_recorder_takes(project, venue, desk):
    venue.feeds(f={"kind": "book", "symbols": ["BTCUSDT"]})
    messages, sent_at = market(count=30), now_ms() + 60_000  # so that all have one time, whatever their batch
    latest = [messages[0]]

    def texts(pairs):
        return [[str(price), str(size)] for price, size in pairs]

    def snapshot(_, of=None):
        of = of or latest[0]
        return {"lastUpdateId": of.number, "bids": texts(of.bids), "asks": texts(of.asks)}

    def send(some, at):
        for each in some:
            sides = {key[0]: texts(row[1:] for row in each.rows if row[0] == key) for key in ("bid", "ask")}
            delta = {"e": "depthUpdate", "E": at, "s": "BTCUSDT", "U": each.number, "u": each.number, **sides}
            latest[0] = each
            venue.send(STREAM, wrapped(STREAM, delta))

    def is_at(message):
        recorded.loader.load()
        try:
            return store.book("f").update_id == message.number
        except UnknownBookError:
            return False

    def reasons():
        return [(reason, state) for *_, reason, state in project.gaps("f", now=(sent_at + 3) * 10**6)]

    def reply(symbol):
        return wrapped("btcusdt@depthSnapshot", venue.book(symbol)).encode()

    venue.book, store = snapshot, connect(project.file)
    recorded = desk("f", between_snapshots=0.01, snapshot=reply)
    venue.wait_for(STREAM)
    for some in (messages[1:5], messages[5:10]):
        send(some, sent_at)
        until(lambda some=some: is_at(some[-1]))
        assert levels(store.book("f")) == levels(some[-1])
    assert reasons() == [("not_recorded", "settled")]

    def stale(_):
        """It comes after a newer delta is stored, which must then be stored again."""
        send(messages[12:13], sent_at + 1)
        until(lambda: project.value("SELECT sum(inserted) FROM marketdata.ledger") >= count)
        return snapshot(_, messages[11])

    count = project.value("SELECT sum(inserted) FROM marketdata.ledger") + len(
        messages[11].rows + messages[12].rows
    )
    venue.book = stale
    send(messages[11:12], sent_at + 1)
    until(lambda: is_at(messages[12]))
    send(messages[13:], sent_at + 2)
    until(lambda: is_at(messages[-1]))
    assert levels(store.book("f")) == levels(messages[-1])
    assert reasons() == [("not_recorded", "settled"), ("not_recorded", "exhausted")]
    with pytest.raises(UnknownBookError, match="Messages were lost"):
        store.book("f", sent_at * 10**6 + 1)
