"""The reconciling rules alone: literal tables in, and the rows to store and to retract out."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marketdata_assets.ingest.commit.reconcile.changes import Comparison
from marketdata_assets.ingest.commit.reconcile.matching import codes, pairs
from marketdata_assets.ingest.commit.reconcile.revisions import reconcile_revisions
from marketdata_assets.ingest.commit.reconcile.ticks import reconcile_ticks
from marketdata_assets.ingest.fetch.buffer import Origin
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.times import DAY, HOUR, MILLISECOND, SECOND
from resources.coverage.flags import Label
from resources.providers.base import Spanned
from resources.settings.model import Feed
from resources.store.records import stored_columns, version_schema
from tests.seeds import seeds

USUAL = {"name": "f", "provider": "files", "venue": "x", "start": "1970-01-01"}
TRADES, BARS = Feed(kind="trades", **USUAL), Feed(kind="candles", timeframe="1h", **USUAL)


def trade(second, price=100, id=None):
    return {
        "time_ns": round(second * SECOND),
        "price": f"{price}",
        "size": "1",
        "trade_id": id,
        "exchange": "",
    }


def bar(hour, close=100, volume=7, **more):
    prices = dict.fromkeys(("open", "high", "low", "close"), f"{close}")
    return {"time_ns": hour * HOUR, "close_ns": (hour + 1) * HOUR, "volume": f"{volume}"} | prices | more


def table(feed, rows):
    rows = (
        row
        | {
            "trading_day": row["time_ns"] // DAY,
            "replay_sequence": at,
            "load_id": 1,
            "revision": 1,
            "observed_ns": 0,
        }
        for at, row in enumerate(rows, 1)
    )
    return pa.Table.from_pylist(list(rows), version_schema(feed.kind))


def reconciled(feed, stored, *sources, files=True, **left):
    """Later sources rank higher. As `files`, each speaks for the time from its first record to its last."""
    spans = [Span(rows[0]["time_ns"], rows[-1]["time_ns"] + max(feed.step, 1)) for rows in sources]
    origins = [
        Origin(f"s{n}", n, False, 0 if files else None, spans[n], len(sources[n]))
        for n in range(len(sources))
    ]
    incoming = table(feed, [row for rows in sources for row in rows]).select(stored_columns(feed.kind))
    incoming = incoming.append_column(
        "source", pa.array(np.repeat(range(len(sources)), list(map(len, sources))))
    )
    spanned = Spanned(tuple((each.span, each.rows) for each in origins if files), **left)
    both = Comparison(feed, incoming, origins, table(feed, stored), feed_calendar(feed), spanned=spanned)
    return reconcile_revisions(both, 5) if feed.on_grid else reconcile_ticks(both)


def seen(rows):
    unit, name = (HOUR, "close") if "close" in rows.column_names else (SECOND, "price")
    return sorted(
        (time / unit, float(price))
        for time, price in zip(rows["time_ns"].to_pylist(), rows[name].to_pylist(), strict=True)
    )


def doubts(changes):
    return [
        flag.symptom for review in changes.reviews if review.label is Label.DISPUTED for flag in review.flags
    ]


THREE = [trade(1), trade(2, 101), trade(3, 102)]


@pytest.mark.parametrize(
    ("given", "new", "retracted"),
    [
        (THREE, [], []),
        ([trade(1, "100.0"), trade(2, "1.01e2"), trade(3, 102)], [], []),
        ([*THREE, trade(3, 102)], [(3, 102)], []),
        ([trade(1), trade(2, 107), trade(3, 102)], [(2, 107)], [(2, 101)]),
        ([trade(1), trade(2.5, 101), trade(3, 102)], [(2.5, 101)], [(2, 101)]),
        ([trade(1), trade(3, 102)], [], [(2, 101)]),
        (THREE[1:], [], []),
    ],
    ids=["again", "respelt", "an equal trade", "a new price", "a new time", "dropped", "rolled on"],
)
def test_ticks_against_those_stored(given, new, retracted):
    changes = reconciled(TRADES, THREE, given)
    assert (seen(changes.new), seen(changes.retracted), doubts(changes)) == (new, retracted, [])


def test_a_correction_names_the_row_that_it_replaces():
    changes = reconciled(TRADES, [trade(1, id="7"), trade(2, id="8")], [trade(1, id="7"), trade(2, 99, "8")])
    assert (changes.new["replaces"].to_pylist(), [found.finding for found in changes.findings]) == (
        [2],
        ["corrected"],
    )


@pytest.mark.parametrize(
    "why", [{"files": False}, {"deleted": (Span(0, DAY),)}, {"trimmed": (Span(0, DAY),)}]
)
def test_silence_retracts_nothing_of_a_vendor_or_that_another_file_left(why):
    assert seen(reconciled(TRADES, THREE, [THREE[0], THREE[2]], **why).retracted) == []


@pytest.mark.parametrize(
    ("total", "lost", "disputed"), [(20, 5, False), (20, 6, True), (600, 6, False), (599, 6, True)]
)
def test_more_than_a_few_and_over_one_percent_stay_in_dispute(total, lost, disputed):
    stored = [trade(n, 100 + n) for n in range(total)]
    changes = reconciled(TRADES, stored, [stored[0], *stored[1 + lost :]])
    assert (len(changes.retracted), doubts(changes)) == ((0, ["many_lost"]) if disputed else (lost, []))


def test_one_id_twice_in_a_source_is_a_repeat_or_a_dispute():
    assert doubts(reconciled(TRADES, [], [trade(1, id="7"), trade(1, id="7")])) == []
    assert doubts(reconciled(TRADES, [], [trade(1, id="7"), trade(1, 101, "7")])) == ["tick_twice"]


def test_a_trade_keeps_the_finer_of_its_two_stamps():
    changes = reconciled(TRADES, [], [trade(1.25, id="7")], [trade(1, id="7")])
    assert changes.new["time_ns"].to_pylist() == [1250 * MILLISECOND]


@pytest.mark.parametrize(
    ("given", "new", "retracted"),
    [
        ([bar(0), bar(1), bar(2)], [], []),
        ([bar(0), bar(1, 105), bar(2)], [(1, 105)], []),
        ([bar(0), bar(2)], [], [(1, 100)]),
        ([bar(1), bar(2), bar(3)], [(3, 100)], []),
    ],
)
def test_bars_against_those_stored(given, new, retracted):
    changes = reconciled(BARS, [bar(0), bar(1), bar(2)], given)
    assert (seen(changes.new), seen(changes.retracted), doubts(changes)) == (new, retracted, [])
    assert changes.new["revision"].to_pylist() == [1 + (hour < 3) for hour, _ in new]


@pytest.mark.parametrize(
    ("second", "found"),
    [
        (bar(1, 101), []),
        (bar(1, 101.01), ["files_differ"]),
        (bar(1, volume=9), []),
        (bar(1, adj_close="50"), []),
    ],
)
def test_two_files_must_agree_on_prices_within_one_percent(second, found):
    assert doubts(reconciled(BARS, [], [bar(0), bar(1), bar(2)], [bar(0), second, bar(2)])) == found


def test_three_bars_that_move_by_one_factor_are_a_rebase():
    [rebase] = reconciled(
        BARS, [bar(n, 100 + n) for n in range(24, 27)], [bar(n, (100 + n) / 4) for n in range(24, 27)]
    ).rebases
    assert (rebase.edge, rebase.field, rebase.factor) == (DAY, "close", 0.25)


TAPES = st.lists(st.tuples(st.integers(0, 12), st.integers(100, 102)), min_size=1, max_size=25).map(sorted)


@given(TAPES, st.randoms(use_true_random=False))
def test_what_stands_is_what_the_file_gives_after_a_few_edits_and_giving_it_again_changes_nothing(
    tape, chance
):
    edited = [each for each in tape if chance.random() > 2 / len(tape)] + tape[-1:] * chance.randrange(2)
    if sum((Counter(tape) - Counter(edited)).values()) > 5:
        edited = tape
    stored, file = (
        [trade(0), *(trade(second + 1, price) for second, price in each), trade(20)]
        for each in (tape, edited)
    )
    changes = reconciled(TRADES, stored, file)
    assert seen(changes.current) == seen(table(TRADES, file))
    again = reconciled(TRADES, file, file)
    assert (len(again.new), len(again.retracted)) == (0, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_copies_that_each_lack_part_of_one_end_instant_lose_no_trade(order):
    tape = [trade(n // 2, 100 + n) for n in range(20)]
    changes = reconciled(TRADES, [], *[tape[:-1], tape[1:]][::order])
    assert (seen(changes.new), doubts(changes)) == (seen(table(TRADES, tape)), [])


@seeds(30)
def test_overlapping_copies_of_one_tape_give_each_trade_once(seed):
    chance = random.Random(seed)
    tape = [trade(n // 2, 100 + chance.randrange(3)) for n in range(80)]
    start, end = chance.randrange(0, 30), chance.randrange(45, 81)
    sources = chance.sample([tape[:end], tape[start:]], 2)
    changes = reconciled(TRADES, [], *sources)
    assert (seen(changes.new), doubts(changes)) == (seen(table(TRADES, tape)), [])


@given(st.lists(st.integers(0, 4)), st.lists(st.integers(0, 4)))
def test_pairing_is_one_to_one_and_as_large_as_can_be(left, right):
    keys = np.array([*left, *right], np.int64)
    one, other = pairs(np.arange(len(left)), np.arange(len(left), len(keys)), keys)
    assert (keys[one].tolist(), len({*one, *other})) == (keys[other].tolist(), 2 * len(one))
    assert Counter(keys[one].tolist()) == Counter(left) & Counter(right)


def test_decimals_are_equal_however_they_are_spelt():
    spelt = codes(
        pa.table({"price": ["1.50", "1.5", "15e-1", "01.5", "150", "-0", "0", None]}), "price"
    ).tolist()
    assert [spelt.index(code) for code in spelt] == [0, 0, 0, 0, 4, 5, 5, 7]
