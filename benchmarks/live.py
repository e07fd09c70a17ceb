"""Live capture of 200 symbols into Parquet: `python -m benchmarks.live [--seconds N] [--messages N]`.

The venue is a process that writes ready-made frames to a socket, so that it takes little of the machine.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import psycopg
from websockets.asyncio.client import connect
from websockets.server import ServerProtocol

from benchmarks.measure import COMMAND, Bench, Results, Store
from marketdata_assets.api import Store as Reader
from resources.postgres.database import Database
from resources.project.settings_file import load_settings

SYMBOLS = [f"C{number}USDT" for number in range(200)]
RATE, BURST = 5000, 50
FEED = """
[feeds.ticks]
kind = "trades"
provider = "binance"
market = "spot"
trades = "raw"
symbols = {symbols}
start = {start}
store = "parquet"
live = true
base_url = "http://127.0.0.1:{port}"
stream_url = "ws://127.0.0.1:{port}"
"""
_TRADE = (
    '{"stream":"%s@trade","data":{"e":"trade","E":%%d,"s":"%s","t":%%d,'
    '"p":"61%%03d.25000000","q":"0.00%%03d000","T":%%d,"m":true,"M":true}}'
)


def serve(listener: socket.socket, count: int, rate: int) -> None:
    """One connection gets so many trades, spread evenly over the symbols. A rate of 0 is flat out."""
    client, protocol = listener.accept()[0], ServerProtocol()
    protocol.receive_data(client.recv(2**16))
    protocol.send_response(protocol.accept(protocol.events_received()[0]))  # pyright: ignore[reportArgumentType]
    client.sendall(b"".join(protocol.data_to_send()))
    client.setblocking(True)
    shapes, began = [(_TRADE % (s.lower(), s)).encode() for s in SYMBOLS], time.monotonic()
    for first in range(0, count, BURST):
        time.sleep(max(began + first / rate - time.monotonic(), 0) if rate else 0)
        now, frames = time.time_ns() // 1000, []
        for number in range(first, first + BURST):
            id, symbol = divmod(number, len(SYMBOLS))
            message = shapes[symbol] % (now, 10**9 + id, id * 7 % 97, id * 13 % 997 + 1, now)
            frames += [b"\x81\x7e", len(message).to_bytes(2), message]
        client.sendall(b"".join(frames))
        with suppress(BlockingIOError):
            protocol.receive_data(client.recv(2**16, socket.MSG_DONTWAIT))
            client.sendall(b"".join(protocol.data_to_send()))  # pongs
    while client.recv(2**16):
        pass


@contextmanager
def venue(count: int, rate: int) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("fork").Process(target=serve, args=[listener, count, rate])
        server.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.kill()


@contextmanager
def recording(store: Store, count: int, rate: int) -> Iterator[psutil.Popen]:
    with venue(count, rate) as port:
        store.configure(
            FEED.format(symbols=json.dumps(SYMBOLS), start=pd.Timestamp.now("UTC").date(), port=port)
        )
        store.sql("SELECT 1")
        with psutil.Popen([COMMAND, "record"], env=store.environment) as process:
            try:
                yield process
            finally:
                process.terminate()


def looks(store: Store, count: int, seconds: float) -> Iterator[tuple[int, int]]:
    """Every so often until all are stored: the last commit that can be seen, and the count of trades."""
    query = """SELECT max(committed_at), coalesce(sum(inserted), 0) FROM marketdata.ledger
        WHERE feed = 'ticks' AND committed_at > %s"""
    stored, seen = 0, pd.Timestamp(0, tz="UTC")
    with psycopg.connect(store.url, autocommit=True) as connection:
        while stored < count:
            time.sleep(seconds)
            [(latest, more)] = connection.execute(query, [seen]).fetchall()
            stored, seen = stored + int(more), pd.Timestamp(latest or seen)
            yield seen.value, stored


def latency(store: Store, seconds: int) -> str:
    """From each trade's arrival until another connection sees the commit that holds it."""
    with recording(store, count := seconds * RATE, RATE) as process:
        commits, seen_at = np.array([(commit, time.time_ns()) for commit, _ in looks(store, count, 0.02)]).T
        share = cpu_seconds(process) / seconds
    reader = Reader(load_settings(store.folder / "marketdata.toml"), Database(store.folder, store.url))
    times = "epoch_ns(executed_at) AS time, epoch_ns(received_at) AS arrival"
    with warnings.catch_warnings(action="ignore"):  # of the day before the recording began
        trades = reader.duckdb().sql(f"SELECT symbol, {times} FROM ticks ORDER BY time").df()
    query = """SELECT symbol, upper(changed_ns) - 1, marketdata.to_ns(committed_at) FROM marketdata.ledger
        WHERE inserted > 0 ORDER BY 2"""
    loads = pd.DataFrame(store.sql(query), columns=["symbol", "time", "commit"])
    trades = pd.merge_asof(trades, loads, on="time", by="symbol", direction="forward")
    waits = (seen_at[commits.searchsorted(trades["commit"])] - trades["arrival"]) / 1e9
    [(size,)] = store.sql(
        "SELECT pg_total_relation_size('marketdata.ledger') / count(*) FROM marketdata.ledger"
    )
    return (
        f"{len(trades):,} trades at {RATE:,} a second: readable after {waits.median():.2f} s at the median "
        f"and {waits.quantile(0.99):.2f} s at the 99th percentile, on {share:.0%} of a core. "
        f"{len(loads) / seconds:.0f} ledger entries a second, of {size} bytes."
    )


def cpu_seconds(process: psutil.Process) -> float:
    """With its children, living or not."""
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def bare_loop(count: int) -> float:
    async def receive(port: int) -> None:
        async with connect(
            f"ws://127.0.0.1:{port}", proxy=None, compression=None, close_timeout=0
        ) as connection:
            for _ in range(count):
                trade = json.loads(await connection.recv())["data"]
                Decimal(trade["p"]), Decimal(trade["q"])

    with venue(count, 0) as port:
        began = time.process_time()
        asyncio.run(receive(port))
        return time.process_time() - began


def flat_out(bench: Bench, store: Store, count: int) -> str:
    assert bench.database.server
    server = psutil.Process(int((bench.database.server.data / "postmaster.pid").read_text().split()[0]))
    before, peaks = cpu_seconds(server), [0.0] * 10
    with recording(store, count, 0) as process:
        for _, stored in looks(store, count, 0.25):
            megabytes = sum(each.memory_info().rss for each in (process, *process.children())) / 2**20
            tenth = min(10 * stored // count, 9)
            peaks[tenth] = max(peaks[tenth], megabytes)
        ours, theirs = cpu_seconds(process), cpu_seconds(server) - before
    bare = bare_loop(count)
    return (
        f"{count:,} trades flat out: {ours:.1f} CPU-s and {theirs:.1f} in PostgreSQL, against "
        f"{bare:.1f} for a bare loop, or {(ours + theirs) / bare:.2f}×. "
        f"Peak MB in each tenth: {' '.join(f'{p:.0f}' for p in peaks)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=180, help="at a steady rate")
    parser.add_argument("--messages", type=int, default=10_000_000, help="flat out")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="marketdata-bench-") as folder:
        os.chmod(folder, 0o755)
        bench = Bench(Path(folder), Results())
        try:
            if given.seconds:
                with bench.store() as store:
                    print(latency(store, given.seconds), flush=True)
            if given.messages:
                with bench.store() as store:
                    print(flat_out(bench, store, given.messages))
        finally:
            assert bench.database.server
            bench.database.server.stop()


main()
