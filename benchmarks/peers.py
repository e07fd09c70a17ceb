"""The other side of each contest, done the quickest way that its documentation offers."""

import os
from collections.abc import Iterator
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv

from benchmarks.data import TRADE_COLUMNS
from benchmarks.measure import timed

_COPIED = "time_ns, trading_day, price, size, side, trade_id, exchange, feed, symbol, load_id, fetched_at"


def _connect() -> psycopg.Connection[Any]:
    return psycopg.connect(os.environ["MARKETDATA_DATABASE_URL"], autocommit=True)


def write_ready_rows(path: str) -> None:
    with timed(), _connect() as connection, connection.cursor() as cursor, open(path, "wb") as file:
        query = f"COPY (SELECT {_COPIED} FROM ods.trades ORDER BY time_ns, replay_sequence) TO STDOUT"
        with cursor.copy(query) as rows:
            file.writelines(rows)


def bare_copy(path: str) -> None:
    with _connect() as connection, connection.cursor() as cursor, open(path, "rb") as file:
        connection.execute("CREATE TABLE bare (LIKE ods.trades INCLUDING ALL)")
        with timed(), cursor.copy(f"COPY bare ({_COPIED}) FROM STDIN") as copy:
            while block := file.read(2**17):
                copy.write(block)


def _trade_batches(path: str) -> Iterator[pa.RecordBatch]:
    exact = dict.fromkeys(("price", "qty", "quote_qty"), pa.decimal128(24, 8))
    reading = pyarrow.csv.ReadOptions(column_names=TRADE_COLUMNS, block_size=2**24)
    yield from pyarrow.csv.open_csv(
        path, reading, convert_options=pyarrow.csv.ConvertOptions(column_types=exact)
    )


def dlt_merge(path: str) -> None:
    """Arrow batches, loaded as CSV with COPY."""
    import dlt

    destination = dlt.destinations.postgres(
        os.environ["MARKETDATA_DATABASE_URL"].replace("@/", ":-@localhost/")
    )
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name="peer")
    trades = dlt.resource(_trade_batches(path), name="trades", primary_key="id", write_disposition="merge")
    with timed():
        pipeline.run(trades, loader_file_format="csv")


def insert_select() -> None:
    with _connect() as connection, timed():
        connection.execute(
            """INSERT INTO dwd.fact_trade SELECT feed, 'binance', symbol, trading_day, executed_at, time_ns,
                replay_sequence, price, size, side, trade_id, price * size FROM ods.trades"""
        )


def _read_sql(query: str) -> Any:
    import pandas as pd
    import sqlalchemy

    url = os.environ["MARKETDATA_DATABASE_URL"].replace("postgresql:", "postgresql+psycopg2:")
    engine = sqlalchemy.create_engine(url)
    return lambda: pd.read_sql(query, engine)


def read_trades() -> None:
    read = _read_sql(
        """SELECT symbol, executed_at, price, size, side, trade_id, exchange, trading_day FROM ods.trades
        WHERE feed = 'trades' ORDER BY time_ns, replay_sequence"""
    )
    with timed() as result:
        trades = read()
        result += [len(trades), round(float(trades["price"].mean()), 4)]


def read_mixed() -> None:
    """The same events in the same order, packed into as few columns as hold them."""
    read = _read_sql(
        """SELECT executed_at AS replay_at, replay_sequence, feed, symbol, trading_day,
            price AS a, size AS b, NULL::numeric AS c, NULL::numeric AS d, NULL::numeric AS e, side, trade_id
        FROM ods.trades
        UNION ALL SELECT received_at, replay_sequence, feed, symbol, trading_day,
            bid, ask, bid_size, ask_size, NULL, NULL, NULL FROM ods.quotes
        UNION ALL SELECT open_time + '1 minute', replay_sequence, feed, symbol, trading_day,
            open, high, low, close, volume, NULL, NULL FROM ods.candles
        ORDER BY 1, 2"""
    )
    with timed() as result:
        result.append(len(read()))


def _instrument() -> Any:
    from nautilus_trader.test_kit.providers import TestInstrumentProvider

    return TestInstrumentProvider.btcusdt_binance()


def _ticks(path: str) -> list[Any]:
    import pandas as pd
    from nautilus_trader.persistence.wranglers import TradeTickDataWrangler

    rows = pd.read_csv(path, names=["trade_id", "price", "quantity", "_", "time", "buyer_maker", "__"])
    rows.index = pd.to_datetime(rows["time"], unit="ms", utc=True)
    return TradeTickDataWrangler(_instrument()).process(
        rows[["trade_id", "price", "quantity", "buyer_maker"]]
    )


def nautilus_engine(path: str) -> None:
    """Its ticks are built beforehand. For each, it also updates a cache, a book and a simulated exchange."""
    from nautilus_trader.backtest.engine import BacktestEngine, BacktestEngineConfig
    from nautilus_trader.common.actor import Actor
    from nautilus_trader.config import LoggingConfig
    from nautilus_trader.model.currencies import USDT
    from nautilus_trader.model.enums import AccountType, OmsType
    from nautilus_trader.model.objects import Money

    instrument, last = _instrument(), [0, None]

    class Idle(Actor):
        def on_start(self) -> None:
            self.subscribe_trade_ticks(instrument.id)

        def on_trade_tick(self, tick: Any) -> None:
            last[0] += 1
            last[1] = tick

    engine = BacktestEngine(
        BacktestEngineConfig(logging=LoggingConfig(bypass_logging=True), run_analysis=False)
    )
    engine.add_venue(instrument.id.venue, OmsType.NETTING, AccountType.CASH, [Money(1, USDT)])
    engine.add_instrument(instrument)
    engine.add_data(_ticks(path))
    engine.add_actor(Idle())
    with timed() as result:
        engine.run()
        result += [last[0], str(last[1].price)]


def write_catalog(path: str, folder: str) -> None:
    from nautilus_trader.persistence.catalog import ParquetDataCatalog

    with timed():
        ParquetDataCatalog(folder).write_data([_instrument(), *_ticks(path)])


def nautilus_catalog(folder: str) -> None:
    from nautilus_trader.persistence.catalog import ParquetDataCatalog

    with timed() as result:
        result.append(len(ParquetDataCatalog(folder).trade_ticks()))
