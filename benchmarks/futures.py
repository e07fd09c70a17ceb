"""A wide frame of continuous futures, beside their contracts read plainly: `python -m benchmarks.futures`."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from marketdata_assets.api import Store
from marketdata_assets.loader import open_loader
from resources.coverage.gaps import feed_span
from resources.postgres.database import Database
from resources.project.settings_file import load_settings
from resources.store.ledger import stored_symbols

FEED = """
[feeds.contracts]
kind = "candles"
provider = "files"
path = "*.parquet"
timeframe = "1d"
calendar = "24/5"
start = 1994-01-03
end = 2023-12-29
"""
REPEATS = 3


def write_market(root: str, path: Path) -> None:
    """Quarterly contracts, each of which trades for half a year and leads for its last quarter."""
    days = pd.bdate_range("1994-01-03", "2023-12-29")
    walk = 100 * np.exp(np.random.default_rng(len(root)).normal(0, 0.005, len(days)).cumsum())
    contracts = []
    for expiry in pd.date_range("1994-03-01", "2024-06-01", freq="3MS") + pd.Timedelta(days=17):
        left = (expiry - days).days.to_numpy()
        own = (left >= 0) & (left < 183)
        prices = dict.fromkeys(("open", "high", "low", "close"), (walk * (1 + left / 10_000))[own].round(2))
        volume = np.where(left < 7, 10, 1000 - 5 * left)[own]
        symbol = f"{root}{'HMUZ'[expiry.month // 3 - 1]}{expiry.year}"
        contracts.append(pd.DataFrame({"symbol": symbol, "date": days[own].date, **prices, "volume": volume}))
    pd.concat(contracts).to_parquet(path, index=False)


def seconds(read: Callable[[], pd.DataFrame]) -> float:
    start = time.perf_counter()
    print(read().shape, file=sys.stderr)
    return time.perf_counter() - start


def main() -> None:
    roots = [f"R{number}A" for number in range(int(sys.argv[1]) if sys.argv[1:] else 50)]
    with tempfile.TemporaryDirectory(prefix="marketdata-bench-") as name:
        os.chmod(folder := Path(name), 0o755)
        series = "".join(f'[continuous.{root}]\nfeed = "contracts"\n' for root in roots)
        (folder / "marketdata.toml").write_text(FEED + series)
        for root in roots:
            write_market(root, folder / f"{root}.parquet")
        settings, database = load_settings(folder / "marketdata.toml"), Database(folder / ".marketdata")
        try:
            with open_loader(settings, database, feed := settings.feed("contracts")) as loader:
                loader.prepare()
                symbols = stored_symbols(loader.connection, feed.name)
                loader.load_all(dict.fromkeys(symbols, (feed_span(feed, loader.calendar),)))
            store = Store(settings, database)
            reads = (
                lambda: store.frame("contracts"),
                lambda: store.frame(roots, wide="close", adjust="difference"),
            )
            plain, stitched = np.median([list(map(seconds, reads)) for _ in range(REPEATS)], axis=0)
            print(f"contracts {plain:.2f} s, continuous {stitched:.2f} s, {stitched / plain:.2f}×")
        finally:
            assert database.server
            database.server.stop()


main()
