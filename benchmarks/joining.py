"""Trades joined to quotes, beside Polars on the same Parquet files: `python -m benchmarks.joining [ROWS]`."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars

from benchmarks import data
from marketdata_assets.api import Store
from marketdata_assets.loader import open_loader
from resources.coverage.gaps import feed_span
from resources.postgres.database import Database
from resources.project.settings_file import load_settings

REPEATS, TARGET = 3, 1.5
QUOTED = ["bid", "ask", "bid_size", "ask_size"]


def in_polars(lake: Path) -> polars.DataFrame:
    """The same columns and numbers. Of quotes at one time it takes the last, as we do."""

    def read(feed: str, *names: str) -> polars.LazyFrame:
        files = polars.scan_parquet(lake / feed / "*" / "*.parquet", hive_partitioning=True)
        return files.select("symbol", *names).with_columns(polars.col(polars.Decimal).cast(polars.Float64))

    trades = read("trades", "executed_at", "price", "size", "side", "trade_id", "received_at", "trading_day")
    quotes = read("quotes", "received_at", "quoted_at", *QUOTED)
    trades = trades.with_columns(at=polars.max_horizontal("executed_at", "received_at"))
    quotes = quotes.select("symbol", *QUOTED, quote_time=polars.max_horizontal("received_at", "quoted_at"))
    return (
        trades.sort("at", maintain_order=True)
        .join_asof(
            quotes.sort("quote_time", maintain_order=True),
            left_on="at",
            right_on="quote_time",
            by="symbol",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .collect()
    )


def timed(read: Callable[[], Any]) -> tuple[np.ndarray, np.ndarray]:
    """The seconds on the wall and of CPU, and the bids."""
    start = np.array([time.perf_counter(), time.process_time()])
    frame = read()
    return [time.perf_counter(), time.process_time()] - start, frame["bid"].to_numpy().copy()


def main() -> None:
    rows = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory(prefix="marketdata-bench-") as name:
        os.chmod(folder := Path(name), 0o755)
        data.write_trades(folder / "trades.csv", rows, data.days_of(rows))
        data.write_quotes(folder / "quotes.csv", rows, data.days_of(rows))
        kinds = ("trades", "quotes")
        feeds = (data.feed_settings(kind, kind, folder / f"{kind}.csv", rows) for kind in kinds)
        (folder / "marketdata.toml").write_text("".join(f'{feed}store = "parquet"\n' for feed in feeds))
        settings, database = load_settings(folder / "marketdata.toml"), Database(folder / ".marketdata")
        try:
            for feed in settings.feeds.values():
                with open_loader(settings, database, feed) as loader:
                    loader.prepare()
                    loader.load_all({"BTCUSDT": (feed_span(feed, loader.calendar),)})
            compare(Store(settings, database), Path(str(settings.feed("trades").lake)))
        finally:
            assert database.server
            database.server.stop()


def compare(store: Store, lake: Path) -> None:
    seconds = []
    for _ in range(REPEATS):
        ours, our_bids = timed(lambda: store.frame("trades", quotes="quotes"))
        theirs, their_bids = timed(lambda: in_polars(lake))
        if not np.allclose(our_bids, their_bids, rtol=1e-12, equal_nan=True):
            raise SystemExit("Polars finds other quotes")
        seconds.append((ours, theirs))
    (ours, our_cpu), (theirs, their_cpu) = np.median(seconds, axis=0)
    missed = ", **missed**" * bool(ours > TARGET * theirs)
    print(f"join {ours:.2f} s, Polars {theirs:.2f} s, {ours / theirs:.2f}×, target {TARGET}×{missed}")
    print(f"CPU: join {our_cpu:.2f} s, Polars {their_cpu:.2f} s, {our_cpu / their_cpu:.2f}×")


if __name__ == "__main__":
    main()
