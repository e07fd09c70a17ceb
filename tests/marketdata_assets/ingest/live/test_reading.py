"""From segments to coverage, with no database: what is covered never holds a lost record."""

import random
import resource
import signal
from datetime import date
from types import SimpleNamespace

import pytest

from marketdata_assets.ingest.live import reading, segments
from marketdata_assets.ingest.live.reading import SegmentReader
from marketdata_assets.ingest.live.segments import Position, SegmentWriter, blocks_after
from resources.core.intervals import Span, clip, intersect, subtract, union
from resources.providers.binance.options import BinanceFeed
from resources.providers.binance.stream import BinanceStream
from tests.resources.providers.fake_streams import wrapped
from tests.seeds import seeds

BEGIN, SYMBOLS = 1_704_067_200_000, ("AUSDT", "BUSDT")
ARRIVAL = 1_704_069_000 * 10**9


def stream(kind):
    keys = {"name": "f", "provider": "binance", "venue": "v", "market": "usdm", "start": date(2024, 1, 1)}
    return BinanceStream(SimpleNamespace(feed=BinanceFeed(kind=kind, symbols=SYMBOLS, **keys)))


def message(kind, symbol, id, ms):
    if kind == "quotes":
        return wrapped(f"{symbol}@bookTicker", {"u": id, "s": symbol, "b": "1", "B": "1", "a": "2", "A": "1"})
    return wrapped(
        f"{symbol}@aggTrade", {"e": "aggTrade", "s": symbol, "a": id, "p": "1", "q": "1", "T": ms, "m": True}
    )


@seeds(25)
@pytest.mark.parametrize("kind", ["trades", "quotes"])
def test_no_lost_record_is_covered_and_a_recording_that_loses_none_is_covered_throughout(
    tmp_path, monkeypatch, kind, seed
):
    chance, writer, rough = random.Random(seed), SegmentWriter(tmp_path), seed % 3 > 0
    monkeypatch.setattr(reading, "BYTES_PER_BATCH", chance.choice([1, 2000, 10**6]))
    ids, sent, lost, lines = dict.fromkeys(SYMBOLS, 0), {s: [] for s in SYMBOLS}, [], []
    connection, block, ms = 1, 0, BEGIN
    writer.add("opened", connection=connection, symbols=SYMBOLS)
    for step in range(120):
        symbol, ms = chance.choices(SYMBOLS, [5, 1])[0], ms + chance.choice([0, 0, 1, 700, 9000])
        ids[symbol] += 1
        arrival, text = ARRIVAL + step * 1000, message(kind, symbol, ids[symbol], ms)
        sent[symbol].append(time := arrival if kind == "quotes" else ms * 10**6)
        fault = chance.choices([None, "drop", "spoil", "block", "cut"], [30, kind == "trades", 1, 1, 1])[0]
        if not (rough and 10 < step < 80):
            fault = None
        if fault:
            lost.append((symbol, time))
        if fault in (None, "spoil"):
            lines.append(b"%d %b\n" % (arrival, text.encode()[: chance.choice([5, 50]) if fault else None]))
        if lines and (fault in ("block", "cut") or chance.random() < 0.3 or step == 119):
            writer.add("messages", b"".join(lines), connection=connection, block=block)
            lines, block = [], block + 1
        block += fault == "block"
        if fault == "cut":
            writer.add(chance.choice(["closed", "started"]), connection=connection)
            writer.add("opened", connection=(connection := connection + 1), symbols=SYMBOLS)
            block = 0
    writer.flush()
    writer.close()

    held, rows, more = dict.fromkeys(SYMBOLS, ()), 0, True
    while more:
        reader = SegmentReader(stream(kind), tmp_path)  # it goes on from what the last one saved
        read = reader.read()
        reader.finish_batch()
        for symbol, its, (covered, jumps), _ in read.arrived:
            held[symbol], rows = union(subtract(held[symbol], jumps), covered), rows + len(its)
        more = read.has_more
    assert rows == 120 - len(lost)
    assert not [(symbol, time) for symbol, time in lost if clip(held[symbol], Span(time, time + 1))]
    for symbol, times in sent.items():
        last_loss = max((time for _, time in lost), default=0)
        if later := [time for time in times if time > last_loss]:
            sound = union([Span(later[0] + 1, later[-1])])
            assert intersect(held[symbol], sound) == sound


def test_blocks_wait_in_memory_while_the_disk_is_full_and_then_some_are_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_BYTES_HELD", 1000)
    writer, chance = SegmentWriter(tmp_path), random.Random(1)

    def write(numbers):
        for number in numbers:
            writer.add("messages", chance.randbytes(150).hex().encode() + b"\n", block=number)
            writer.flush()

    write([0])
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        write(range(1, 9))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in writer.trouble
    writer.flush()
    write([9])
    writer.close()
    assert [block.header["block"] for block, _ in blocks_after(tmp_path, Position())] in [
        [*range(n), 9] for n in range(4, 8)
    ]
