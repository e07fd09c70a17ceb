"""The contests over many rows: into ODS and DWD, and out to frames, plans and a consumer."""

import shutil
from datetime import timedelta
from pathlib import Path

from benchmarks import data, ours, peers
from benchmarks.measure import COMMAND, Bench, Sample, Store


def _totals(store: Store, sample: Sample, table: str, size: str = "size") -> Sample:
    [(count, *sums)] = store.sql(f"SELECT count(*), sum(price), sum({size}) FROM {table}")
    return sample._replace(result=[count, *(f"{total:.8f}" for total in sums)])


def _trades_file(bench: Bench, rows: int) -> Path:
    if not (file := bench.folder / f"BTCUSDT-trades-{rows}.csv").exists():
        data.write_trades(file, rows, data.days_of(rows))
    return file


def writing(bench: Bench, rows: int, label: str, *, with_peers: bool) -> None:
    add, file, ready = bench.results.add, _trades_file(bench, rows), bench.folder / f"ready-{rows}"
    last_day = data.FIRST_DAY + timedelta(data.days_of(rows) - 1)
    with bench.store() as store:
        store.configure(data.feed_settings("trades", "trades", file, rows))
        store.run(COMMAND, "status", statuses=[1])  # makes the schema
        add(f"load {label}", _totals(store, store.run(COMMAND, "sync"), "ods.trades"))
        shutil.rmtree(store.folder / ".marketdata" / "scratch")  # so that the file is read again too
        add(f"reload {label}", _totals(store, store.run(COMMAND, "sync", "--refetch"), "ods.trades"))
        store.sql("VACUUM ANALYZE ods.trades")  # or else it would run during whichever comes next
        add(f"status {label}", store.run(COMMAND, "status"))
        store.configure(data.feed_settings("trades", "trades", file, rows, '["fact_trade"]'))
        add(
            f"merge {label}",
            _totals(store, store.work(ours.merge, data.FIRST_DAY, last_day), "dwd.fact_trade"),
        )
        store.sql(f"DELETE FROM dwd.fact_trade WHERE trading_day = '{last_day}'")
        store.sql("VACUUM dwd.fact_trade")
        add(f"one day {label}", store.work(ours.merge, last_day, last_day))
        if not with_peers:
            return
        store.sql("TRUNCATE dwd.fact_trade")
        add("insert select", _totals(store, store.work(peers.insert_select), "dwd.fact_trade"))
        if not ready.exists():
            store.work(peers.write_ready_rows, ready)
    with bench.store() as store:
        add("copy", _totals(store, store.work(peers.bare_copy, ready), "bare"))
    with bench.store() as store:
        add("dlt", _totals(store, store.work(peers.dlt_merge, file), "peer.trades", "qty"))
    bench.results.require_agreement(
        *(f"{work} {label}" for work in ("load", "reload", "merge")), "insert select", "copy", "dlt"
    )


def _loaded(store: Store, settings: str) -> Store:
    store.configure(settings)
    store.run(COMMAND, "sync")
    store.sql("VACUUM ANALYZE")
    return store


def reading_trades(bench: Bench, rows: int, repeats: int) -> None:
    add, file, end = bench.results.add, _trades_file(bench, rows), data.end_of(rows)
    with bench.store() as store:
        _loaded(store, data.feed_settings("trades", "trades", file, rows))
        [plan] = store.work(ours.plan, end, "trades").result
        store.work(peers.write_catalog, file, catalog := store.folder / "catalog")
        for _ in range(repeats):
            add("frame", store.work(ours.frame, end))
            add("read_sql", store.work(peers.read_trades))
            add("events", store.work(ours.events, plan))
            add("engine", store.work(peers.nautilus_engine, file))
            add("frames", store.work(ours.frames, plan))
            add("catalog", store.work(peers.nautilus_catalog, catalog))
    for pair in (("frame", "read_sql"), ("events", "engine"), ("frames", "catalog")):
        bench.results.require_agreement(*pair)


def reading_mixed(bench: Bench, sizes: dict[str, int], repeats: int) -> None:
    add, kinds = bench.results.add, ("trades", "quotes", "candles")
    with bench.store() as small, bench.store() as large:
        stores = {"small": small, "large": large}
        for label, store in stores.items():
            data.write_mixed(store.folder, sizes[label])
            _loaded(
                store,
                "".join(data.feed_settings(k, k, store.folder / f"{k}.csv", sizes[label]) for k in kinds),
            )
        for _ in range(repeats):
            for label, store in stores.items():
                add(f"plan {label}", made := store.work(ours.plan, data.end_of(sizes[label]), *kinds))
                add(f"playback {label}", store.work(ours.events, *made.result))
                add(f"mixed frames {label}", store.work(ours.frames, *made.result))
            add("read_sql mixed", small.work(peers.read_mixed))
    bench.results.require_agreement("mixed frames small", "read_sql mixed")
