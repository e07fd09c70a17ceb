"""Ticks that come after those stored skip the comparison and most of the rules, and end the same."""

import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from marketdata_assets.ingest.commit import appending, writing
from marketdata_assets.ingest.commit.committer import open_committer
from marketdata_assets.ingest.commit.outcome import Outcome
from marketdata_assets.ingest.commit.review import Reviewer
from marketdata_assets.ingest.fetch.batch import Evidence, Fetched
from marketdata_assets.ingest.fetch.buffer import Origin, Parts
from marketdata_assets.ingest.fetch.request import as_stored
from resources.core.intervals import Span
from resources.core.times import DAY, HOUR, MINUTE, SECOND
from resources.coverage.flags import Label
from resources.store.backends import record_store
from resources.store.feeds import register_feed
from resources.store.ledger import read_coverage
from resources.store.minutes import read_minutes
from tests.builders import feed, lines
from tests.project import ns
from tests.seeds import seeds

START = ns("2024-01-01")
TWO_DAYS = Span(START, START + 2 * DAY)


def streamed(project, name, loads):
    """Each load is the ticks' times, prices and ids, the time that it runs to, and whether it is vouched for."""
    settings, since = project.settings, START
    its = settings.feed(name)
    with project.database.connect() as connection:
        register_feed(connection, its)
        committer = open_committer(connection, settings, its)
        for times, prices, ids, until, vouched in loads:
            ticks = {"executed_at": times, "price": prices, "size": np.ones_like(ids), "trade_id": ids}
            parts = Parts.of(Origin("", 0, True), as_stored(its, committer.calendar, pa.table(ticks)))
            evidence = Evidence(until, vouched=(Span(since, until),) * vouched)
            span = Span(since, committer.calendar.whole_days(Span(since, until)).end)
            committer.commit([Fetched("A", span, parts, evidence)], Outcome())
            since = until
        rows = record_store(connection, its).current("A", TWO_DAYS).select(["time_ns", "price", "trade_id"])
        minutes = read_minutes(connection, name, "A", committer.calendar, TWO_DAYS)
        flags = read_coverage(connection, name)["A"].flags
    return rows.to_pylist(), minutes.tolist(), {k: v for k, v in flags.items() if k is not Label.UNUSUAL}


@seeds(3)
def test_a_stream_of_small_loads_ends_as_if_each_were_compared_and_judged_in_full(project, monkeypatch, seed):
    chance = random.Random(seed)
    store = chance.choice(["postgres", "parquet"])
    settings = {"kind": "trades", "provider": "simulated", "start": "2024-01-01", "store": store}
    project.configure(feed("quick", **settings) + feed("full", **settings))
    times = np.arange(START, START + DAY + 3 * HOUR, 20 * SECOND)
    times = np.delete(times, slice(at := chance.randrange(len(times)), at + chance.choice([0, 200])))
    prices, ids = 100 + np.arange(len(times)) % 7, np.arange(len(times))
    prices[chance.sample(range(len(times)), seed % 3)] *= 100
    cuts = [chance.randrange(1, len(times) - 9) for _ in range(5)]
    edges = sorted({0, *(cut + more for cut in cuts for more in (0, 1, 2)), len(times)})
    loads = []
    for first, end in pairwise(edges):
        its = slice(first - (first > 0 and chance.random() < 0.2), end)  # a tick may come again
        loads.append((times[its], prices[its], ids[its], int(times[end - 1]) + 1, chance.random() < 0.9))

    quick = streamed(project, "quick", loads)
    monkeypatch.setattr(writing, "appended", lambda *_: None)
    monkeypatch.setattr(Reviewer, "_needs_weeks", lambda *_: True)
    assert quick == streamed(project, "full", loads)
    assert [row["time_ns"] for row in quick[0]] == times.tolist()
    assert [minute[2] for minute in quick[1]] == np.unique(times // MINUTE, return_counts=True)[1].tolist()


@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_a_file_that_grew_is_not_compared_however_it_spells_its_numbers(project, monkeypatch, store):
    def put(count, third="100.50"):
        rows = (
            f"2024-01-02T10:00:{at // 2:02}Z,{third if at == 3 else '100.50'},1.0,{at}" for at in range(count)
        )
        project.write("data/a.csv", lines("time,price,size,trade_id", *rows))
        return project.load("f").totals

    project.configure(feed(kind="trades", start="2024-01-02", end="2024-01-02", store=store))
    monkeypatch.setattr(appending, "_ROWS_AT_ONCE", 1)
    assert put(9) == (9, 0, 0)
    with monkeypatch.context() as patch:
        patch.delattr(writing, "reconcile_ticks")
        assert put(12) == (3, 9, 0)
    assert put(13, third="100.51") == (1, 11, 1)
