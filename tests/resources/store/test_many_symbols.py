"""Symbols that are filed and summed together keep their own rows."""

import random
from decimal import Decimal
from itertools import chain, pairwise

import pyarrow as pa

from resources.store.parquet import filing
from resources.store.parquet.catalogue import LakeFile
from tests.project import ns
from tests.resources.store.markets import HEADERS, merged, public_files, read_directly, table
from tests.seeds import seeds
from tests.small_files import minute, put


def test_symbols_of_one_batch_and_one_minute_get_files_and_bars_of_their_own(project):
    project.configure(table())
    prices = {"A": ["3", "1.5"], "B": ["20.000000000125"], "C": ["7", "9", "8"]}
    for symbol, its in prices.items():
        trades = (f"{minute(0, 10 + at)},{price},2,{at}" for at, price in enumerate(its))
        put(project, f"data/{symbol}.csv", HEADERS["trades"], *trades)
    assert project.load("f").failures == []
    assert len(public_files(project)) == 3
    assert read_directly(project) == [
        (symbol, ns(minute(0, 10 + at)), Decimal(price))
        for symbol, its in prices.items()
        for at, price in enumerate(its)
    ]
    merged(project, "fact_bar")
    bars = "SELECT symbol, open, high, low, close, volume, trade_count FROM dwd.fact_bar ORDER BY 1"
    assert project.sql(bars) == [
        ("A", 3, 3, Decimal("1.5"), Decimal("1.5"), 4, 2),
        ("B", *[Decimal("20.000000000125")] * 4, 2, 1),
        ("C", 7, 9, 7, 8, 6, 3),
    ]


@seeds(30)
def test_new_rows_are_filed_once_and_no_two_files_come_to_overlap(monkeypatch, seed):
    monkeypatch.setattr(filing, "_FEW_ROWS", 4)
    chance = random.Random(seed)
    edges = sorted(chance.sample(range(60), 2 * chance.randrange(6)))
    files = [
        LakeFile("f", "A", f"{first}", first, last, chance.choice([2, 9]), 0, "", {})
        for first, last in zip(edges[::2], edges[1::2], strict=True)
    ]
    times = sorted(chance.choices(range(60), k=chance.randrange(1, 25)))
    joins = filing._joins(files, pa.table({"time_ns": times}))
    new = [pa.concat_tables(parts)["time_ns"].to_pylist() for _, parts in joins]
    replaced = [file for old, _ in joins for file in old]
    assert [*chain(*new)] == times and len({file.name for file in replaced}) == len(replaced)
    after = [[file.first_ns, file.last_ns] for file in files if file not in replaced]
    for (old, _), its in zip(joins, new, strict=True):
        after.append(sorted([*its, *(edge for file in old for edge in (file.first_ns, file.last_ns))]))
    assert all(one[-1] < other[0] for one, other in pairwise(sorted(after)))
