"""The contests against DuckDB and Polars: big feeds as Parquet, and wide feeds of daily files."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import data, ours
from benchmarks.measure import COMMAND, Bench, Results, Sample, Store, timed

REAL_TRADES = Path(__file__).parents[2] / "shared/samples/binance-trades/BTCUSDT-trades-2019-04.csv"
SYMBOLS, YEARS = 1000, 5
PARQUET = 'store = "parquet"'


def duckdb_to_parquet(files: str, target: str) -> None:
    import duckdb

    with timed():
        duckdb.execute("COPY (FROM read_csv($1)) TO $2 (FORMAT parquet, COMPRESSION zstd)", [files, target])


def polars_to_parquet(files: str, target: str, header: str) -> None:
    import polars

    with timed():
        polars.scan_csv(files, has_header=header == "True").sink_parquet(target, compression="zstd")


def write_tiled_trades(folder: Path, rows: int) -> None:
    """A file for each million. Prices, sizes and sides are the real sample's, where that is present."""
    folder.mkdir()
    real = None
    if REAL_TRADES.exists():
        types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(data.TRADE_COLUMNS, pa.string()))
        real = pyarrow.csv.read_csv(
            REAL_TRADES, pyarrow.csv.ReadOptions(column_names=data.TRADE_COLUMNS), None, types
        )
    for day, table in enumerate(data.trade_days(rows, data.days_of(rows))):
        if real:
            tiled = real.take(np.arange(len(table)) % len(real))
            table = pa.table(
                [(table if name in ("id", "time") else tiled)[name] for name in data.TRADE_COLUMNS],
                data.TRADE_COLUMNS,
            )
        data.write_csv(folder / f"BTCUSDT-trades-{data.FIRST_DAY + timedelta(day)}.csv", iter([table]))


def big_feed(bench: Bench, rows: int, label: str, *, with_reads: bool) -> None:
    add, folder = bench.results.add, bench.folder / f"tiled-{rows}"
    if not folder.exists():
        write_tiled_trades(folder, rows)
    with bench.store() as store:
        if with_reads:
            _peers(bench, store, f"{folder}/*.csv", "trades", header=False)
        store.configure(
            data.feed_settings("trades", "trades", folder / "*.csv", rows, '["fact_bar"]') + PARQUET
        )
        store.run(COMMAND, "status", statuses=[1])  # makes the schema
        add(f"lake sync {label}", store.run(COMMAND, "sync"))
        if store.sql("SELECT sum(trade_count) FROM dwd.fact_bar") != [(rows,)]:
            raise SystemExit("fact_bar lacks some trades")
        if with_reads:
            add("lake frame", store.work(ours.frame, data.end_of(rows)))
            add("lake plan", store.work(ours.plan, data.end_of(rows), "trades"))


def real_disk(bench: Bench) -> None:
    """The files, and all that the database grows by but for Dagster's history."""
    size = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('ods', 'dwd', 'marketdata')"""
    with bench.store() as store:
        store.configure(
            f"""[feeds.real]\nkind = "trades"\nprovider = "files"\nsymbols = ["BTCUSDT"]
            path = '{REAL_TRADES}'
            start = 2019-04-01\nend = "data"\n{PARQUET}"""
        )
        store.run(COMMAND, "status", statuses=[1])
        [(before,)] = store.sql(size)
        store.run(COMMAND, "sync", statuses=[0, 1])  # the sample lacks its last hour
        [(after, rows, files)] = store.sql(
            f"SELECT ({size}), sum(rows), sum(bytes) FROM marketdata.lake_files"
        )
        bench.results.add("bytes a trade", Sample(float((after - before + files) / rows), 0))


def daily_lines(symbol: int, days: int) -> list[str]:
    """The last is one day more than `days`."""
    cents = 5000 + np.cumsum(np.random.default_rng(symbol).integers(-20, 21, days + 1))
    dates = np.datetime64("2019-01-01") + np.arange(days + 1)
    return [
        f"{day},{c / 100},{(c + 9) / 100},{(c - 7) / 100},{(c + 2) / 100},{c * 31}\n"
        for day, c in zip(dates.astype(str).tolist(), cents.tolist(), strict=True)
    ]


def wide_feed(bench: Bench, symbols: int = SYMBOLS) -> None:
    add, header = bench.results.add, "date,open,high,low,close,volume\n"
    lines = {f"S{number}": daily_lines(number, 252 * YEARS) for number in range(2 * symbols)}
    with bench.store() as store:
        (folder := store.folder / "daily").mkdir()
        files = {folder / f"{symbol}.csv": its for symbol, its in list(lines.items())[:symbols]}
        for file, its in files.items():
            file.write_text(header + "".join(its[:-1]))
        _peers(bench, store, f"{folder}/*.csv", "daily", header=True)
        store.configure(daily_feed("daily/{symbol}.csv"))
        store.run(COMMAND, "status", statuses=[1])
        add("wide sync", store.run(COMMAND, "sync"))
        for file, its in files.items():
            with file.open("a") as stream:
                stream.write(its[-1])
        add("wide day", store.run(COMMAND, "sync"))
    with bench.store() as store:
        store.configure(daily_feed("*.csv"))
        for day in (0, 1):
            rows = (f"{symbol},{its[day]}" for symbol, its in lines.items())
            (store.folder / f"day-{day}.csv").write_text(f"symbol,{header}{''.join(rows)}")
            sample = store.run(COMMAND, "sync")
        add("market day", sample)


def daily_feed(path: str) -> str:
    return f"""[feeds.daily]\nkind = "candles"\nprovider = "files"\ntimeframe = "1d"\npath = "{path}"
        start = 2019-01-01\nend = "data"\n"""


def _peers(bench: Bench, store: Store, files: str, label: str, *, header: bool) -> None:
    target = store.folder / "peer.parquet"
    bench.results.add(f"duckdb {label}", store.work(duckdb_to_parquet, files, target))
    bench.results.add(f"polars {label}", store.work(polars_to_parquet, files, target, header))


def report(results: Results, rows: int) -> Iterator[str]:
    """D is DuckDB's time for the same files."""
    many = f"{rows / 1e6:g}M"
    contests = [
        (f"whole `sync` of {many} trades, `fact_bar` included", "lake sync large", "trades", 3.5),
        ("a frame of them", "lake frame", "trades", 0.5),
        ("a plan of them", "lake plan", "trades", 1.2),
        (f"whole `sync` of {SYMBOLS:,} daily files of five years, into PostgreSQL", "wide sync", "daily", 8),
        ("one more day in each of those files", "wide day", "daily", 2.5),
        (f"one more file, with a day of {2 * SYMBOLS:,} symbols", "market day", "daily", 3),
    ]
    yield "\n| Work | Ours | DuckDB (D) | Polars | In D | Target |\n|---|---|---|---|---|---|"
    for what, name, files, target in contests:
        if name in results.samples:
            ours_, duck, polars = (
                results.seconds(each) for each in (name, f"duckdb {files}", f"polars {files}")
            )
            verdict = f"{target:g} D" + (", **missed**" if ours_ > target * duck else "")
            figure = f"{ours_:.1f} s, {results.megabytes(name):,.0f} MB"
            yield f"| {what} | {figure} | {duck:.1f} s | {polars:.1f} s | {ours_ / duck:.1f} D | {verdict} |"
    if "bytes a trade" in results.samples:
        size = results.seconds("bytes a trade")
        yield f"\nA real trade takes {size:.1f} bytes, the database included. The target is 13."
    if {"lake sync huge", "lake sync large"} <= results.samples.keys():
        slower, larger = (
            of("lake sync huge") / of("lake sync large") for of in (results.seconds, results.megabytes)
        )
        yield f"\nTen times the trades take {slower:.1f}× the time and {larger:.2f}× the memory."
        yield "The targets are 11× and 1.2×."
