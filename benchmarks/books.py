"""Order books, beside NautilusTrader and DuckDB: `python -m benchmarks.books [ROWS]`.

The level changes are those of a real recording, played again and again as one day's file in Tardis's columns.
"""

import gzip
import json
import os
import sys
import tempfile
import time
import warnings
from collections import deque
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.lake import duckdb_to_parquet
from benchmarks.measure import COMMAND, Bench, Results, Sample, timed

RECORDING = Path(__file__).parents[2] / "shared/more-samples/streams/binance-usdm/btcusdt_20240808.gz"
FEED = """
[feeds.book]
kind = "book"
provider = "files"
path = "book.csv"
start = 2024-01-01
end = "data"
"""
START, INSTANTS, REPEATS = 1_704_067_200 * 10**6, 30, 3


def one_playing() -> pa.Table:
    """From its snapshot on, in microseconds from then."""
    from resources.readers.recordings.binance_depth import DepthReader

    with gzip.open(RECORDING, "rt") as file:
        arrivals, texts = zip(*(line.split(" ", 1) for line in file), strict=True)
    messages = pa.table({"received_ns": list(map(int, arrivals)), "message": list(map(str.strip, texts))})
    rows = DepthReader().records(messages).records
    rows = rows.slice(rows["snapshot"].to_numpy().argmax())
    sent, received = (rows[name].cast(pa.int64()).to_numpy() // 1000 for name in ("sent_at", "received_at"))
    sent, received = np.maximum.accumulate(sent), np.maximum.accumulate(received)
    return pa.table(
        {
            "exchange": pa.repeat("binance-futures", len(rows)),
            "symbol": rows["symbol"],
            "timestamp": sent - sent[0],
            "local_timestamp": received - received[0] + 100_000,
            "is_snapshot": rows["snapshot"],
            "side": rows["side"],
            "price": rows["price"],
            "amount": rows["size"],
        }
    )


def write_tiled(path: Path, count: int) -> int:
    """Gives the time of its last row, in nanoseconds."""
    tile, last = one_playing(), START
    with pyarrow.csv.CSVWriter(
        path, tile.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")
    ) as writer:
        for first in range(0, count, len(tile)):
            rows = tile.slice(0, count - first)
            for at in (2, 3):
                rows = rows.set_column(at, rows.field(at), pa.array(rows[at].to_numpy() + last))
            writer.write_table(rows)
            last = max(rows[2][-1].as_py(), rows[3][-1].as_py())
    return last * 1000


def frame() -> None:
    from marketdata_assets.api import connect

    store = connect()
    warnings.simplefilter("ignore")  # the day is not full
    store.frame("book", START * 1000, (START + 10**6) * 1000, every="1s")  # imports
    with timed():
        store.frame("book", every="1s", depth=10)


def books(last: str) -> None:
    """The slowest of some instants, and the ten levels at the end."""
    from marketdata_assets.api import connect

    store, seconds = connect(), []
    end = store.book("book", int(last), depth=10)
    for at in np.random.default_rng(0).integers((START + 10**6) * 1000, int(last), INSTANTS).tolist():
        began = time.perf_counter()
        store.book("book", at)
        seconds.append(time.perf_counter() - began)
    tops = [[list(map(float, level)) for level in side] for side in (end.bids, end.asks)]
    print(json.dumps([max(seconds), tops, 0]))


def nautilus(path: str) -> None:
    """Only `apply_delta` is timed: the deltas are made beforehand, a block at a time."""
    from nautilus_trader.model.book import OrderBook
    from nautilus_trader.model.data import BookOrder, OrderBookDelta
    from nautilus_trader.model.enums import BookAction, BookType, OrderSide
    from nautilus_trader.model.identifiers import InstrumentId
    from nautilus_trader.model.objects import Price, Quantity

    name, sides = InstrumentId.from_str("BTCUSDT.BINANCE"), {"bid": OrderSide.BUY, "ask": OrderSide.SELL}
    book, seconds, in_snapshot = OrderBook(name, BookType.L2_MBP), np.zeros(2), False
    for batch in pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=2**23)):
        deltas = []
        for at, snapshot, side, price, size in zip(
            *(column.to_pylist() for column in batch.columns[3:]), strict=True
        ):
            if snapshot and not in_snapshot:
                deltas.append(OrderBookDelta.clear(name, 0, at, at))
            in_snapshot, order = snapshot, BookOrder(sides[side], Price(price, 2), Quantity(size, 3), 0)
            deltas.append(
                OrderBookDelta(name, BookAction.UPDATE if size else BookAction.DELETE, order, 0, 0, at, at)
            )
        seconds -= time.perf_counter(), time.process_time()
        deque(map(book.apply_delta, deltas), maxlen=0)
        seconds += time.perf_counter(), time.process_time()
    tops = [
        [[float(str(each.price)), round(each.size(), 3)] for each in side[:10]]
        for side in (book.bids(), book.asks())
    ]
    print(json.dumps([seconds[0], tops, seconds[1]]))


def measure(bench: Bench, count: int, label: str, *, with_reads: bool) -> None:
    add = bench.results.add
    with bench.store() as store:
        last = write_tiled(path := store.folder / "book.csv", count)
        store.configure(FEED)
        store.run(COMMAND, "status", statuses=[1])  # makes the schema
        add(f"sync {label}", store.run(COMMAND, "sync", statuses=[0, 1]))
        [(rows, size)] = store.sql(
            """SELECT sum(rows), sum(bytes) + pg_total_relation_size('marketdata.book_checkpoints')
            FROM marketdata.lake_files"""
        )
        if rows != count:
            raise SystemExit(f"{rows} of {count} rows were stored")
        if not with_reads:
            return
        add("duckdb", store.work(duckdb_to_parquet, path, peer := store.folder / "peer.parquet"))
        add("disk", Sample(float(size) / peer.stat().st_size, 0))
        for _ in range(REPEATS):
            add("frame", store.work(frame))
        add("book", store.work(books, last))
        add("nautilus", store.work(nautilus, path))
        bench.results.require_agreement("book", "nautilus")


def report(results: Results, count: int) -> None:
    frame_, book, theirs, disk = map(results.seconds, ("frame", "book", "nautilus", "disk"))
    large, small = (results.megabytes(f"sync {label}") for label in ("large", "small"))
    cpu, their_cpu = results.cpu("frame"), results.cpu("nautilus")
    lines = [
        (
            "Ten levels each second",
            f"{frame_:.1f} s, {theirs / frame_:.1f}× as fast as NautilusTrader's {theirs:.1f} s",
            "2×",
            theirs >= 2 * frame_,
        ),
        (
            "The same in CPU time",
            f"{cpu:.1f} s, {their_cpu / cpu:.1f}× as fast as {their_cpu:.1f} s",
            "",
            True,
        ),
        (
            f"`store.book`, the slowest of {INSTANTS}",
            f"{book * 1000:.0f} ms, 1/{frame_ / book:.0f} of that",
            "1/20",
            20 * book <= frame_,
        ),
        ("Disk, checkpoints included", f"{disk:.2f}× DuckDB's", "1.3×", disk <= 1.3),
        (
            "Whole `sync`",
            f"{results.seconds('sync large'):.0f} s, {large:.0f} MB; {small:.0f} MB for a tenth",
            "1,000 MB",
            max(large, small) < 1000,
        ),
    ]
    print(f"| A book of {count / 1e6:g}M level changes | Ours | Target |\n|---|---|---|")
    for what, figure, target, met in lines:
        print(f"| {what} | {figure} | {target}{'' if met else ', **missed**'} |")


def main() -> None:
    if not RECORDING.exists():
        print(f"Order books are not measured, since {RECORDING} is absent.")
        return
    count, results = int(sys.argv[1]) if sys.argv[1:] else 50_000_000, Results()
    with tempfile.TemporaryDirectory(prefix="marketdata-bench-") as folder:
        os.chmod(folder, 0o755)
        bench = Bench(Path(folder), results)
        try:
            measure(bench, count // 10, "small", with_reads=False)
            measure(bench, count, "large", with_reads=True)
        finally:
            assert bench.database.server
            bench.database.server.stop()
    report(results, count)


if __name__ == "__main__":
    from benchmarks.books import main as imported  # so that its work can be called by name

    imported()
