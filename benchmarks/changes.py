"""Whether cost follows the work: each whole `sync` beside one that does the same work in an easier shape."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from benchmarks import data
from benchmarks.lake import PARQUET, daily_feed, daily_lines
from benchmarks.measure import COMMAND, Bench, Results, Sample, Store

BARS = "symbol,date,open,high,low,close,volume\n"
MARKETS = (150, 60), (500, 250)  # symbols and days
FEW_TRADES, MANY_TRADES, MOST_TRADES = 2000, 2_000_000, 20_000_000
_HOUR_MS = 3_600_000
_LOAD_RUNS = "SELECT count(*) FROM marketdata_dagster.run_tags WHERE key = 'marketdata/load'"


def sync(store: Store, rows: int) -> Sample:
    """It must leave so many records and revisions stored."""
    sample = store.run(COMMAND, "sync", statuses=[0, 1])
    [(stored,)] = store.sql("SELECT sum(inserted + revised) FROM marketdata.ledger")
    if stored != rows:
        raise SystemExit(f"sync stored {stored} rows, and not {rows}:\n{sample.result}")
    return sample


def write_market(store: Store, symbols: int, days: int, days_per_file: int) -> None:
    lines = {f"S{number}": daily_lines(number, days) for number in range(symbols)}
    for first in range(0, days, days_per_file):
        its = range(first, min(first + days_per_file, days))
        rows = (f"{symbol},{bars[day]}" for day in its for symbol, bars in lines.items())
        (store.folder / f"day-{first:04}.csv").write_text(BARS + "".join(rows))
    store.configure(daily_feed("*.csv"))


def day_files(bench: Bench, markets: Sequence[tuple[int, int]] = MARKETS) -> None:
    for symbols, days in markets:
        for label, days_per_file in (("one file", days), ("day files", 1)):
            with bench.store() as store:
                write_market(store, symbols, days, days_per_file)
                bench.results.add(f"{label} {symbols}", sync(store, symbols * days))


def appended_trade(bench: Bench, sizes: Sequence[int] = (FEW_TRADES, MANY_TRADES, MOST_TRADES)) -> None:
    for rows in sizes:
        with bench.store() as store:
            data.write_trades(file := store.folder / "BTCUSDT-trades-2024-01-01.csv", rows, 1)
            store.configure(data.feed_settings("trades", "trades", file, 1, '["fact_bar"]') + PARQUET)
            bench.results.add(f"day of {rows}", sync(store, rows))
            with file.open("rb+") as stream:
                stream.seek(-200, 2)
                last_id, rest = stream.readlines()[-1].split(b",", 1)
                stream.write(b"%d,%s" % (int(last_id) + 1, rest))
            bench.results.add(f"append to {rows}", sync(store, rows + 1))


def corrected_bars(bench: Bench, days: int = 600) -> None:
    """Every other bar gets another volume, so that no two corrections are neighbours."""
    lines = [f"A,{line}" for line in daily_lines(0, days)[:days]]
    with bench.store() as store:
        (file := store.folder / "a.csv").write_text(BARS + "".join(lines))
        store.configure(daily_feed("*.csv"))
        bench.results.add(f"{days} bars", sync(store, days))
        lines[::2] = (line.replace("\n", "1\n") for line in lines[::2])
        file.write_text(BARS + "".join(lines))
        bench.results.add(f"{days} bars corrected", sync(store, days + days // 2))


def write_ticks(store: Store, symbols: int, rows: int) -> None:
    """A day of trades, evenly spread, which go to the symbols in turn."""
    step = 24 * _HOUR_MS // rows
    lines = (
        f"S{at % symbols},{data.FIRST_MS + at * step},{100 + at % 7 / 100},{1 + at % 5}\n"
        for at in range(rows)
    )
    (store.folder / "ticks.csv").write_text("symbol,time,price,size\n" + "".join(lines))
    store.configure(
        '[feeds.ticks]\nkind = "trades"\nprovider = "files"\npath = "*.csv"\ndwd = ["fact_bar"]\n'
        f'start = {data.FIRST_DAY}\nend = "data"\n{PARQUET}'
    )


def thin_symbols(bench: Bench, symbols: int = 2000) -> None:
    for label, count in (("one symbol", 1), ("thin symbols", symbols)):
        with bench.store() as store:
            write_ticks(store, count, 24 * symbols)
            bench.results.add(label, sync(store, 24 * symbols))


def more_decimals(bench: Bench, symbols: int = 500) -> None:
    """The prices have two decimals. One more trade has as many, and then one has six."""
    with bench.store() as store:
        write_ticks(store, symbols, rows := 24 * symbols)
        sync(store, rows)
        for more, (label, price) in enumerate((("usual trade", "100.01"), ("finer trade", "100.012345")), 1):
            before = {*store.sql("SELECT name FROM marketdata.lake_files")}
            with (store.folder / "ticks.csv").open("a") as stream:
                stream.write(f"S0,{data.FIRST_MS + 24 * _HOUR_MS - 10 + more},{price},1\n")
            sample = sync(store, rows + more)
            written = {*store.sql("SELECT name FROM marketdata.lake_files")} - before
            bench.results.add(label, sample._replace(result=len(written)))


def funding_years(bench: Bench, days: int = 1461) -> None:
    first = data.FIRST_DAY - timedelta(days)
    times = range(data.FIRST_MS - days * 24 * _HOUR_MS, data.FIRST_MS, 8 * _HOUR_MS)
    rates = "time,funding_rate\n" + "".join(f"{time},0.000{1 + time % 7}\n" for time in times)
    bars = "date,open,high,low,close,volume\n" + "".join(
        f"{first + timedelta(day)},{line.partition(',')[2]}"
        for day, line in enumerate(daily_lines(0, days - 1))
    )
    for label, kind, text in (
        ("daily bars", '"candles"\ntimeframe = "1d"', bars),
        ("funding", '"funding"', rates),
    ):
        with bench.store() as store:
            (store.folder / "A.csv").write_text(text)
            store.configure(
                f'[feeds.f]\nkind = {kind}\nprovider = "files"\npath = "{{symbol}}.csv"\n'
                f'start = {first}\nend = "data"\n'
            )
            sample = sync(store, text.count("\n") - 1)
            bench.results.add(label, sample._replace(result=store.sql(_LOAD_RUNS)[0][0]))


PARTS: dict[str, Callable[[Bench], None]] = {
    "day-files": day_files,
    "append": appended_trade,
    "corrections": corrected_bars,
    "thin": thin_symbols,
    "decimals": more_decimals,
    "funding": funding_years,
}


def report(results: Results) -> Iterator[str]:
    contests = [  # what, its sample, that of the easier shape, and the target
        *(
            (
                f"{symbols} symbols and {days} days as a file for each day, beside one file",
                f"day files {symbols}",
                f"one file {symbols}",
                1.5,
            )
            for symbols, days in MARKETS
        ),
        *(
            (
                f"one trade appended to a day of {rows / 1e6:g}M, beside one of {FEW_TRADES:,}",
                f"append to {rows}",
                f"append to {FEW_TRADES}",
                target,
            )
            for rows, target in ((MANY_TRADES, 2), (MOST_TRADES, None))
        ),
        ("half of 600 daily bars corrected, beside their first load", "600 bars corrected", "600 bars", 1.5),
        ("2,000 symbols of 24 ticks in Parquet, beside one symbol", "thin symbols", "one symbol", 4),
        ("a trade with more decimals in 500 symbols, beside a usual one", "finer trade", "usual trade", 1.5),
        ("four years of funding rates, beside daily bars", "funding", "daily bars", 1.5),
    ]
    if contests := [contest for contest in contests if contest[1] in results.samples]:
        yield "\n| Work | Ours | Beside | Time | CPU | Target |\n|---|---|---|---|---|---|"
    for what, ours, easier, target in contests:
        time, cpu = (of(ours) / of(easier) for of in (results.seconds, results.cpu))
        verdict = f"{target:g}×{', **missed**' * (time > target)}" if target else ""
        cells = what, results.figures(ours), results.figures(easier), f"{time:.1f}×", f"{cpu:.1f}×", verdict
        yield f"| {' | '.join(cells)} |"
    if "finer trade" in results.samples:
        finer, usual = (results.samples[name][0].result for name in ("finer trade", "usual trade"))
        yield f"\nFiles written: {finer} for the trade with more decimals, and {usual} for the usual one."
    if "funding" in results.samples:
        rates, bars = (results.samples[name][0].result for name in ("funding", "daily bars"))
        yield f"\nRuns: {rates} for the funding rates, and {bars} for the daily bars."
