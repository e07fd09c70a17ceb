"""Both facts of ticks have both clocks, so that SQL can compare like with like."""

import csv
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from dwd_assets.mappings import FACTS
from dwd_assets.merge import merge_fact
from resources.store.backlog import read_backlog
from tests.builders import feed
from tests.small_files import load

QUERIES = Path(__file__).parents[2] / "examples" / "queries.sql"
DAY = date(2020, 2, 22)


@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_the_examples_quote_at_each_trade_is_the_last_that_arrived_before_it(project, samples, store):
    files = {kind: samples / f"tardis-{kind}" / f"{kind}.csv" for kind in ("trades", "quotes")}
    facts = {"trades": "fact_trade", "quotes": "fact_quote"}
    alike = {"symbols": ["BTCUSDT"], "start": f"{DAY}", "end": f"{DAY}", "store": store}
    tables = (feed(f"sim_btc_{k}", kind=k, path=f"{files[k]}", dwd=[facts[k]], **alike) for k in files)
    project.configure("\n".join(tables))
    for kind, fact in facts.items():
        load(project, name := f"sim_btc_{kind}")
        with project.database.connect() as connection:
            window = read_backlog(connection, fact, name, 0).window
            merge_fact(connection, project.settings, FACTS[fact], window, DAY, DAY)

    trades, quotes = (list(csv.DictReader(file.read_text().splitlines())) for file in files.values())
    last = int(quotes[-1]["local_timestamp"])
    trades = [trade for trade in trades if int(trade["local_timestamp"]) <= last]
    expected, at = [], 0
    for trade in trades:
        while int(quotes[at + 1]["local_timestamp"]) < int(trade["local_timestamp"]):
            at += 1
        arrived = int(quotes[at]["local_timestamp"]) < int(trade["local_timestamp"])
        expected.append(
            tuple(Decimal(quotes[at][n]) if arrived else None for n in ("bid_price", "ask_price"))
        )
    query = QUERIES.read_text().split(";\n")[1].replace("2024-01-02", f"{DAY}")
    found = project.sql(f"{query} LIMIT {len(expected)}")
    assert len(expected) > 400
    assert [row[3:] for row in found] == expected
    assert project.value("SELECT min(quoted_ns) FROM dwd.fact_quote") == int(quotes[0]["timestamp"]) * 1000
