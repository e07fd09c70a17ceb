"""The suspect rules alone: literal bars and minutes in, flags out."""

import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.times import DAY, MINUTE, SECOND
from resources.coverage.flags import Flag, Label, Review, reviewed
from resources.coverage.state import Coverage
from resources.coverage.suspects import suspects
from resources.coverage.symptoms import SENTENCES, Symptom
from resources.settings.model import Feed
from resources.suspects.edges import edge_flags
from resources.suspects.flaws import Flaw, bar_flaws
from resources.suspects.ids import far_jumps, id_flags
from resources.suspects.prices import odd_prices, price_flags
from resources.suspects.rollups import records_as_rollups, rollups_of
from resources.suspects.silence import silence_flags, slots_of
from tests.seeds import seeds

USUAL = {"name": "f", "provider": "files", "venue": "x", "start": "1970-01-01", "end": "1970-12-31"}
DAILY, TRADES = Feed(kind="candles", timeframe="1d", **USUAL), Feed(kind="trades", **USUAL)
CALENDAR = feed_calendar(DAILY)


def bars(closes):
    values = dict.fromkeys(("open", "high", "low", "close"), np.array(closes, float)) | {
        "volume": np.ones(len(closes))
    }
    return rollups_of(DAILY, np.arange(len(closes)) * DAY, DAILY.kind.spec.prices(values), None)


def trades(seconds, ids=None):
    ones = np.ones(len(seconds))
    times = (np.array(seconds) * SECOND).astype(np.int64)
    return rollups_of(
        TRADES, times, TRADES.kind.spec.prices({"price": 100 * ones, "size": ones}), ids and np.array(ids)
    )


def in_doubt(closes, feed=DAILY, splits=()):
    """(first day, end day, symptom), from the flags that the price rules give."""
    flags = [*price_flags(feed, CALENDAR, bars(closes), 0), *((Label.SPLIT, split) for split in splits)]
    state = Coverage(
        held=(Span(0, len(closes) * DAY),),
        flags=reviewed({}, (Review(label, (), (flag,)) for label, flag in flags)),
    )
    return [
        (span.start // DAY, span.end // DAY, flag.symptom)
        for _, span, flag in suspects(feed, state, CALENDAR.hours, ())
    ]


@pytest.mark.parametrize(
    ("closes", "found"),
    [
        ([100, 101, 480, 101], []),
        ([100, 101, 1010, 1020, 101], [(2, 4, "returns")]),
        ([100, 101, 0, 101], [(2, 3, "not_positive")]),
        ([100, np.nan, 101], [(1, 2, "no_price")]),
        ([0.01, 0.06, 0.01], []),  # five ticks
    ],
)
def test_prices(closes, found):
    assert in_doubt(closes) == found


NEAR_125 = [125 + n % 7 / 2 for n in range(60)]
SPREAD = [0.9, 0.6, 0.3, -0.1, -0.3, 0.2, 0.5, 0.8, 0.4, 0.7]
PENNIES = [0.03, 0.04, 0.05, 0.04, 0.03, 0.04] * 3


def with_wrong(closes, wrong):
    return [wrong.get(at, close) for at, close in enumerate(closes)]


@pytest.mark.parametrize("near_zero", [(1.2, -1), (0.01, 0), (0.02, -0.01), (-1, -1), (-125.5, -126)])
def test_wrong_prices_near_zero_do_not_make_a_series_signed(near_zero):
    found = in_doubt(with_wrong(NEAR_125, {10: 13_000} | dict(zip((39, 40), near_zero, strict=True))))
    assert {day for first, end, _ in found for day in range(first, end)} == {10, 39, 40}


def test_a_price_that_has_fallen_close_to_zero_does_not_live_there():
    closes = (80 * 0.93 ** np.arange(80)).round(4).tolist()
    assert in_doubt(with_wrong(closes, {75: -0.3})) == [(75, 76, "not_positive")]


@pytest.mark.parametrize(
    ("closes", "settings", "days"),
    [
        (SPREAD, {}, []),
        (SPREAD, {"calendar": "CMES"}, []),
        (SPREAD, {"calendar": "XNYS"}, []),  # which `add` gives to the dates of American futures
        (SPREAD, {"calendar": "XSHG"}, [3, 4]),
        (SPREAD, {"prices": "adjusted"}, [3, 4]),
        (SPREAD, {"negative_prices": False}, [3, 4]),
        (SPREAD, {"calendar": "XSHG", "negative_prices": True}, []),
        (with_wrong(PENNIES, {5: -0.04, 11: -0.04}), {"calendar": "XNYS"}, [5, 11]),
        (with_wrong(PENNIES, {5: -1}), {}, [5]),
        (with_wrong(PENNIES, {5: 0}), {"calendar": "XNYS"}, []),  # as an option's may be
        (with_wrong(PENNIES, {5: 0}), {"actions": "splits"}, [5]),
        (with_wrong(SPREAD, {7: 13_000}), {}, [7]),
        (with_wrong(SPREAD, {7: -9999}), {}, [7]),
        ([-4.5, -4.25, -4.5, 21.5, -4.75, -4.5], {}, []),
    ],
)
def test_a_series_is_signed_only_where_it_lives_near_zero_and_a_share_never_is(closes, settings, days):
    found = in_doubt(closes, DAILY.model_copy(update=settings))
    assert sorted({day for first, end, _ in found for day in range(first, end)}) == days


@seeds(40)
def test_a_spread_that_wanders_across_zero_is_sound_and_hides_no_wrong_price(seed):
    chance = np.random.default_rng(seed)
    walk = np.cumsum(chance.normal(0, 0.2, 80))
    closes = (walk - np.quantile(walk, chance.uniform(0.1, 0.9))).round(2).tolist()
    assert in_doubt(closes) == []
    at = int(chance.integers(80))
    assert in_doubt(with_wrong(closes, {at: 13_000})) == [(at, at + 1, "far_off")]


@pytest.mark.parametrize(
    ("bar", "flaw"),
    [
        ((100, 50, 200, 100, 5), Flaw.HIGH_BELOW_LOW),
        ((1.1003, 1.1001, 1.1009, 1.1005, 5), Flaw.HIGH_BELOW_LOW),
        ((100, 101, 99, 100, -5), Flaw.NEGATIVE_VOLUME),
        ((100, 101, 99, np.nan, -5), Flaw.NO_PRICE),
        ((0.5, 0.5, 0.51, 0.51, 5), Flaw.NONE),  # each was rounded its own way
        ((100.2, 100.199997, 100.200005, 100.2, 5), Flaw.NONE),
        ((100, 101, 99, 140, 5), Flaw.NONE),  # a settlement
        ((np.nan, np.nan, np.nan, 140, np.nan), Flaw.NONE),
    ],
)
def test_a_bar_contradicts_itself_only_by_more_than_its_rounding(bar, flaw):
    values = dict(zip(("open", "high", "low", "close", "volume"), np.array([bar], float).T, strict=True))
    assert bar_flaws(values).tolist() == [flaw]


def test_a_split_on_record_explains_its_step():
    assert in_doubt([700, 707, 101, 102], splits=[Flag(Span(2 * DAY, 3 * DAY), 7)]) == []


@given(st.lists(st.floats(0.5, 2), min_size=2, max_size=12), st.integers(0, 11), st.sampled_from([100, 0.01]))
def test_ordinary_moves_are_never_in_doubt_and_one_price_in_another_unit_always_is(moves, at, unit):
    closes = (10**6 * np.cumprod(moves)).round(2).tolist()
    assert (in_doubt(closes), odd_prices(DAILY, bars(closes)).any()) == ([], False)
    closes[at := at % len(closes)] *= unit
    assert any(first <= at < end for first, end, _ in in_doubt(closes))


def minutes_of(flags, label):
    return [(flag.span.start // MINUTE, flag.span.end // MINUTE) for its, flag in flags if its is label]


@pytest.mark.parametrize(("every", "lost", "found"), [(1, 29, []), (1, 31, [(600, 631)]), (20, 60, [])])
def test_a_silence_is_judged_by_how_busy_the_symbol_is(every, lost, found):
    rollups = trades([60 * n for n in range(0, 1440, every) if not 600 <= n < 600 + lost])
    slots = slots_of(TRADES, CALENDAR, rollups, Coverage(held=(Span(0, DAY),)))
    assert minutes_of(silence_flags(TRADES, CALENDAR, slots), Label.SILENCE) == found


@pytest.mark.parametrize(("lost", "found"), [(15, []), (25, [(600, 625)])])
def test_a_busy_symbol_may_halt_for_a_quarter_of_an_hour_and_no_longer(lost, found):
    rollups = trades([n for n in range(0, 86_400, 3) if not 600 <= n // 60 < 600 + lost])
    slots = slots_of(TRADES, CALENDAR, rollups, Coverage(held=(Span(0, DAY),)))
    assert minutes_of(silence_flags(TRADES, CALENDAR, slots), Label.SILENCE) == found


@pytest.mark.parametrize(
    ("volume", "symptom"),
    [(-5, Symptom.NEGATIVE_VOLUME), (0, Symptom.FLAT_BARS), (None, Symptom.FLAT_BARS)],
)
def test_a_flat_bar_with_a_negative_volume_is_wrong_and_is_no_silence_too(volume, symptom):
    feed = Feed(kind="candles", timeframe="1d", max_silence="1d", **USUAL)
    prices = {name: [100] * 3 for name in ("open", "high", "low", "close")}
    rollups = records_as_rollups(
        feed, pa.table({"time_ns": [0, DAY, 2 * DAY], "volume": [7, volume, 7], **prices})
    )
    slots = slots_of(feed, CALENDAR, rollups, Coverage(held=(Span(0, 3 * DAY),)))
    flags = [*price_flags(feed, CALENDAR, rollups, 0), *silence_flags(feed, CALENDAR, slots)]
    assert [(flag.span, flag.symptom) for _, flag in flags] == [(Span(DAY, 2 * DAY), symptom)]


def edges(seconds, **state):
    flags = edge_flags(
        TRADES,
        CALENDAR,
        trades(seconds),
        Coverage(held=(Span(0, DAY),), **state),
        Span(0, DAY),
        lambda span: (),
    )
    return minutes_of(flags, Label.EDGE)


def test_the_ends_of_a_day_need_no_ticks_where_a_vendor_vouches_for_them():
    burst = range(36_000, 36_028)
    assert (edges(burst), edges(burst, vouched=(Span(0, DAY),))) == ([(0, 600), (600, 1440)], [])


@seeds(200)
def test_random_ticks_raise_no_alarm_at_their_ends_until_they_are_cut(seed):
    chance = random.Random(seed)
    seconds = sorted(chance.uniform(0, 86_400) for _ in range(round(10 ** chance.uniform(1, 3.5))))
    assert edges(seconds) == []
    if len(seconds) > 300:
        assert [end for _, end in edges([each for each in seconds if each < 70_000])] == [1440]


@pytest.mark.parametrize(
    ("ids", "jumps"),
    [
        (list(range(100)), []),
        ([*range(50), *range(51, 101)], [(49, 50)]),
        (list(range(0, 200, 2)), []),
    ],
)
def test_any_jump_in_dense_ids_is_a_gap(ids, jumps):
    assert minutes_of(id_flags(TRADES, CALENDAR, trades(range(0, 6000, 60), ids)), Label.ID_JUMP) == jumps


@seeds(30)
def test_small_skips_are_no_gap_and_a_far_jump_among_them_is(seed):
    chance = random.Random(seed)
    steps = [chance.choice([1] * 9 + [chance.randrange(2, 6)]) for _ in range(600)]
    assert list(far_jumps(CALENDAR, trades(range(0, 12_000, 20), np.cumsum(steps).tolist()))) == []
    steps[at := 3 * chance.randrange(1, 200)] = 500
    found = far_jumps(CALENDAR, trades(range(0, 12_000, 20), np.cumsum(steps).tolist()))
    assert minutes_of(found, Label.ID_JUMP) == [(at // 3 - 1, at // 3)]


def test_every_symptom_of_a_flag_has_a_sentence():
    assert set(Symptom) - SENTENCES.keys() == {Symptom.OUT_OF_REACH}
