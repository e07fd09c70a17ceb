"""Both stores, and a store and its plan, give the same frame and the same stream, whatever the options."""

import random
import warnings
from collections import Counter

import pandas as pd
import pytest

from marketdata_assets.api import IncompleteDataWarning, connect
from replay.history.arguments import Options
from resources.store.ledger import latest_commit
from resources.store.parquet import filing, scan
from tests.builders import CANDLE_HEADER, feed, lines
from tests.equities import actions, dividend, split
from tests.project import ns
from tests.small_files import day, minute, put

DAYS, STORES = 4, {"pg": "postgres", "pq": "parquet"}
HEADERS = {
    "candles": CANDLE_HEADER,
    "trades": "time,price,size,side,trade_id",
    "quotes": "time,bid,ask,bid_size",
}
# The first of each is its default. `as_of` is the number of a load.
CHOICES = {
    "start": [None, day(2), minute(1440 + 870)],
    "end": [None, day(4), minute(2880 + 1030)],
    "symbols": [None, "A", ["A", "C"]],
    "as_of": [None, 0, 1],
    "revisions": [False, True],
    "timeframe": [None, "2h", "1d", "1w"],
    "session": ["all", "regular"],
    "adjust": [None, "splits", "total_return"],
    "adjusted_to": [None, day(2)],
    "reinvest": [None, "previous_close"],
    "universe": [None, "u"],
    "members_only": [True, False],
    "wide": [None, "close", ["volume", "open"]],
}


def test_no_option_is_left_out():
    # Only a continuous series has a rank, and its own tests compare the stores. So do those in shaping/.
    elsewhere = {"rank", "bar_by", "bar_size", "quotes", "clock", "every", "depth"}
    assert {*CHOICES, *elsewhere} == {"start", "end", "wide", *Options.__annotations__}


def records(chance, kind, hour):
    def number():
        return f"{chance.uniform(95, 105):.{chance.choice([0, 2, 7, 13])}f}"

    if kind == "candles":
        low, *ends, high = sorted((number() for _ in range(4)), key=float)
        return [f"{minute(hour * 60)},{ends[0]},{high},{low},{ends[1]},{chance.choice([number(), ''])}"]
    at = minute(hour * 60 + 40, "01.5")
    if kind == "quotes":
        return [f"{at},{number()},106,{size}" for size in (2, 1)]
    return [f"{at},{number()},{number()},{chance.choice(['buy', 'sell'])},{hour * 3 + n}" for n in (2, 0, 1)]


def live(project, chance, kind):
    """Three loads: with a hole, with corrections and a new symbol, and with more. Gives the commit after each."""
    shared = {"symbols": None, "path": "data/{symbol}.csv", "start": f"{day(2)}", "end": f"{day(DAYS)}"}
    shared |= {
        "calendar": "XNYS",
        "prices": "raw",
        "actions": "acts",
        "max_jump": "off",
        "max_silence": "off",
    }
    shared |= {"timeframe": "1h"} if kind == "candles" else {"dense_ids": False}
    project.configure(
        "".join(feed(name, kind=kind, store=store, **shared) for name, store in STORES.items())
        + feed("acts", kind="actions", path="acts.csv", symbols=None, calendar="XNYS")
        + lines("[universes.u]", 'path = "members.csv"')
    )
    put(project, "members.csv", "symbol,from,to", "A,,", "B,2024-01-03,2024-01-03")
    actions(project, split("A", 3, 1.01), dividend("A", 4, 0.5), dividend("B", 3, 0.25))
    project.load("acts")
    hours = [hour for hour in range(36, 24 * DAYS) if 12 <= hour % 24 < 23]
    files = {symbol: {hour: records(chance, kind, hour) for hour in hours if hour != 64} for symbol in "AB"}
    for step in range(3):
        for symbol, rows in files.items():
            put(
                project, f"data/{symbol}.csv", HEADERS[kind], *(line for its in rows.values() for line in its)
            )
        for name in STORES:  # the last day's rows still wait in PostgreSQL
            assert project.load(name, now=ns(minute(1440 * DAYS - 1)) + step).failures == []
        with project.database.connect() as connection:
            yield latest_commit(connection)
        for hour in chance.sample(sorted(files["A"]), 2):
            files["A"][hour][0] = records(chance, kind, hour)[0]
        files.setdefault("C", {hour: records(chance, kind, hour) for hour in hours})


def is_allowed(kind, options):
    has_c = options["as_of"] != 0 and not options["universe"]
    return (
        (options["adjust"] or not (options["adjusted_to"] or options["reinvest"]))
        and not (options["revisions"] and (options["timeframe"] or options["wide"]))
        and (options["timeframe"] or kind == "candles" or not options["wide"])
        and (options["universe"] or options["members_only"])
        and not (kind == "quotes" and "volume" in (options["wide"] or ()))
        and (has_c or "C" not in (options["symbols"] or ()))
    )


def readings(chance, kind):
    """Random options, until each value that the kind allows has come up twice."""
    seen = Counter()
    for _ in range(500):
        options = {name: chance.choice(values) for name, values in CHOICES.items()}
        values = list(map(str, options.items()))
        if is_allowed(kind, options) and min(seen[value] for value in values) < 2:
            seen.update(values)
            yield options
    assert len(seen) == sum(map(len, CHOICES.values())) - (kind == "quotes")


def results(source, name, options):
    """What each form of reading gives, less what differs between two feeds: their names and times of loading."""
    options = dict(options)
    wide, found = options.pop("wide"), []
    for exact in (True, False):
        with warnings.catch_warnings(record=True, action="always", category=IncompleteDataWarning) as warned:
            frame = source.frame(name, exact=exact, wide=wide, **options)
            stream = source.arrow(name, floats=not exact, **options).read_all()
        gaps = [gap | {"feed": None} for gap in frame.attrs.pop("gaps")]
        assert len(warned) == 2 * bool(gaps)
        stream = stream.select([column for column in stream.column_names if column != "observed_at"])
        found.append((frame.drop(columns="observed_at", errors="ignore"), stream, gaps, frame.attrs))
    return found


def assert_same(found, expected):
    for (frame, *rest), (expected_frame, *expected_rest) in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(frame, expected_frame, check_exact=True, check_categorical=False)
        assert rest == expected_rest


def assert_floats_are_the_nearest(found):
    (exact, decimals, *_), (floats, doubles, *_) = found
    for name in floats.select_dtypes("float"):
        assert floats[name].equals(exact[name].astype(float))
    for name in (field.name for field in doubles.schema if field.type == "double"):
        assert doubles[name].to_pylist() == [value and float(value) for value in decimals[name].to_pylist()]


@pytest.mark.parametrize("kind", HEADERS)
def test_every_option_reads_the_same_from_either_store_and_from_a_plan(project, monkeypatch, kind):
    monkeypatch.setattr(filing, "ROWS_PER_FILE", 50)
    monkeypatch.setattr(scan, "_ROWS_AT_ONCE", 120)
    monkeypatch.setattr(scan, "_FEWEST_ROWS", 20)
    monkeypatch.setattr("resources.store.postgres.scan.MANY_SYMBOLS", 2)
    monkeypatch.setattr("resources.postgres.copy_out.BLOCK_BYTES", 12_000)
    chance = random.Random(kind)
    commits, store, plans = list(live(project, chance, kind)), connect(project.file), {}
    for options in readings(chance, kind):
        options["as_of"] = None if options["as_of"] is None else commits[options["as_of"]]
        print(options)
        expected = results(store, "pg", options)
        assert len(expected[0][0])
        assert_floats_are_the_nearest(expected)
        assert_same(results(store, "pq", options), expected)
        # A plan has bounds, which its frames take as their own, and revisions only of bars.
        bounded = options | {"start": options["start"] or day(2), "end": options["end"] or day(DAYS + 1)}
        bounded["revisions"] &= kind == "candles"
        made = {name: options[name] for name in ("as_of", "universe", "members_only")}
        made["timeline"] = "observed" if bounded["revisions"] else "final"
        if str(made) not in plans:
            plans[str(made)] = store.plan("pq", day(2), day(DAYS + 1), allow_gaps=True, **made)
        expected = expected if bounded == options else results(store, "pg", bounded)
        assert_same(results(plans[str(made)], "pq", bounded), expected)


def test_a_misspelled_option_is_refused_with_the_right_one(mixed):
    with pytest.raises(TypeError, match=r"'time_frame' is not an option here. Did you mean 'timeframe'"):
        mixed.store.frame("bars", time_frame="1h")
