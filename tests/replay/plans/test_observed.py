"""On the `observed` timeline, a correction or a retraction replays when it was learned."""

import json
import random
from decimal import Decimal

import pandas as pd
import pytest

from marketdata_assets.api import ReplaySessionFactory, connect
from tests.resources.store.markets import VALUE, records, steady, table, write
from tests.seeds import seeds
from tests.small_files import amend, load, minute, plan, put

pytestmark = pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")


def played(made):
    events = []
    ReplaySessionFactory(lambda _: events.append).create(made).run()
    return events


@pytest.mark.parametrize("clock", ["arrival", "exchange"])
def test_a_corrected_tick_replays_again_when_its_correction_was_learned(project, run, clock):
    def loaded(*bids):
        rows = (f"{minute(n, '01')},{minute(n)},{bid},{bid}" for n, bid in enumerate(bids) if bid)
        put(project, "data/A.csv", "received_at,quoted_at,bid,ask", *rows)
        load(project)
        return pd.Timestamp.now("UTC")

    project.configure(table(kind="quotes", store="postgres", end="2024-01-01"))
    first = loaded(100, 10_100, 102, 103, 104)
    before = plan(project, timeline="observed", clock=clock)
    second = loaded(100, 101, 102, 103, 104)
    loaded(100, 101, 102, None, 104)

    made = plan(project, timeline="observed", clock=clock)
    *originals, correction, retraction = played(made)
    assert originals == played(before) and originals[1].bid == 10_100
    assert (correction.bid, correction.received_at) == (101, originals[1].received_at)
    assert (correction.replaces, retraction.replaces) == (
        originals[1].replay_sequence,
        originals[3].replay_sequence,
    )
    assert first < correction.replay_at < second < retraction.replay_at
    assert made.frame("f")["bid"].tolist() == [100, 101, 102, 104]
    assert plan(project, timeline="observed", clock=clock, as_of=before.as_of).id == before.id
    last = json.loads(run(f"replay cat {made.id}").out.splitlines()[-1])
    assert (last["kind"], last["symbol"], last["replaces"]) == ("retraction", "A", retraction.replaces)
    made.verify()


@seeds(1)
@pytest.mark.parametrize("store", ["postgres", "parquet"])
@pytest.mark.parametrize("kind", ["trades", "candles"])
def test_a_consumer_that_applies_each_event_ends_with_what_the_store_has(project, kind, store, seed):
    chance, prices = random.Random(seed), steady(days=1)
    project.configure(table(kind=kind, store=store, end="2024-01-01"))
    for _ in range(3):
        prices[chance.randrange(1, 23)] = f"{chance.randrange(90, 110)}"
        without = chance.randrange(1, 23)
        write(project, {hour: price for hour, price in prices.items() if hour != without}, kind)
        load(project)
    amend(project, "exclude_records", minute(0), minute(60), "wrong")
    amend(project, "exclude_records", minute(1380), minute(1440), "wrong")
    amend(project, "reopen_gaps", minute(0), minute(60))

    made, held = plan(project, timeline="observed", allow_gaps=True), {}
    for event in played(made):
        if event.kind == "retraction":
            del held[event.replaces]
        else:
            held.pop(getattr(event, "replaces", None), None)
            held[event.replay_sequence] = event
    # A bar's later revision takes the place of the earlier.
    standing = {getattr(e, "trade_id", None) or e.open_ns: e for e in held.values()}.values()
    values = sorted(Decimal(getattr(event, VALUE[kind])) for event in standing)
    assert values == sorted(price for *_, price in records(project))
    pd.testing.assert_frame_equal(made.frame("f"), connect().frame("f"))
