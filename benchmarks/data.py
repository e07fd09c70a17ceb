"""Seeded files in Binance's archive layouts, and the projects that read them."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from resources.records.tables import pc

FIRST_DAY, FIRST_MS = date(2024, 1, 1), 1_704_067_200_000
TRADES_A_DAY = 1_000_000
TRADE_COLUMNS = ["id", "price", "qty", "quote_qty", "time", "is_buyer_maker", "is_best_match"]


def days_of(rows: int) -> int:
    return max(rows // TRADES_A_DAY, 1)


def end_of(rows: int) -> str:
    return (FIRST_DAY + timedelta(days_of(rows))).isoformat()


def _eight_places(units: np.ndarray, scale: int) -> pa.Array:
    whole = pa.array(units * 10 ** (8 - scale)).cast(pa.decimal128(19, 0))
    return pc.multiply(whole, pa.scalar(Decimal("1e-8")))


def _market(rows: int, days: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Each day's ids, times, prices in cents, sizes and sides: a random walk, two to a millisecond."""
    chance, count, cents = np.random.default_rng(7), rows // days, 4_200_000
    for day in range(days):
        times = np.sort(chance.integers(0, 86_400_000, count // 2 + 1).repeat(2)[:count])
        prices = cents + np.cumsum(chance.integers(-20, 21, count))
        cents, sizes = int(prices[-1]), np.ceil(chance.lognormal(6, 2, count)).astype(np.int64)
        ids = 3_000_000_000 + day * count + np.arange(count)
        yield ids, FIRST_MS + day * 86_400_000 + times, prices, sizes, chance.integers(0, 2, count)


def write_csv(path: Path, tables: Iterator[pa.Table], header: str = "") -> None:
    with path.open("wb") as file:
        file.write(header.encode())
        for table in tables:
            pyarrow.csv.write_csv(
                table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            )


def trade_days(rows: int, days: int) -> Iterator[pa.Table]:
    def table(
        ids: np.ndarray, times: np.ndarray, prices: np.ndarray, sizes: np.ndarray, sold: np.ndarray
    ) -> pa.Table:
        amounts = _eight_places(prices, 2), _eight_places(sizes, 5), _eight_places(prices * sizes, 7)
        flags = pa.array(["False", "True"]).take(sold), pa.repeat("True", len(ids))
        return pa.table([ids, *amounts, times, *flags], names=TRADE_COLUMNS)

    return (table(*day) for day in _market(rows, days))


def write_trades(path: Path, rows: int, days: int) -> None:
    write_csv(path, trade_days(rows, days))


def write_quotes(path: Path, rows: int, days: int) -> None:
    quotes = (
        [
            ids,
            *(_eight_places(*pair) for pair in ((prices, 2), (sizes, 3), (prices + 10, 2), (sizes[::-1], 3))),
            times,
            times + 1,
        ]
        for ids, times, prices, sizes, _ in _market(rows, days)
    )
    header = "update_id,best_bid_price,best_bid_qty,best_ask_price,best_ask_qty,transaction_time,event_time"
    write_csv(
        path,
        (pa.table(columns, names=header.split(",")) for columns in quotes),
        header + "\n",
    )


def write_mixed(folder: Path, rows: int) -> None:
    """Minute bars, and trades and quotes in equal numbers, `rows` in all."""
    days = days_of(rows)
    each = (rows - 1440 * days) // 2
    write_trades(folder / "trades.csv", each, days)
    write_quotes(folder / "quotes.csv", each, days)
    # The bars have the trades' volume, or they would show that trades were lost.
    volumes = sum(
        np.bincount((times - FIRST_MS) // 60_000, sizes, 1440 * days)
        for _, times, _, sizes, _ in _market(each, days)
    )
    bars = (
        f"{FIRST_MS + minute * 60_000},42000.1,42000.9,41999.2,42000.5,{volume / 1e5:.5f}\n"
        for minute, volume in enumerate(np.asarray(volumes))
    )
    (folder / "candles.csv").write_text("time,open,high,low,close,volume\n" + "".join(bars))


def feed_settings(name: str, kind: str, path: Path, rows: int, facts: str = "[]") -> str:
    return f"""
[feeds.{name}]
kind = "{kind}"
provider = "files"
venue = "binance"
symbols = ["BTCUSDT"]
path = '{path}'
start = {FIRST_DAY}
end = {FIRST_DAY + timedelta(days_of(rows) - 1)}
dwd = {facts}
{'timeframe = "1m"' * (kind == "candles")}
"""
