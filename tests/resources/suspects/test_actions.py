"""The prices must confirm each action, by a bound that comes from the symbol's own moves."""

import numpy as np
import pyarrow as pa
import pytest

from resources.calendars.calendar import feed_calendar
from resources.core.times import DAY
from resources.coverage.flags import Label
from resources.coverage.state import ALL_TIME
from resources.settings.model import Feed
from resources.suspects.actions import action_flags, record_flags
from resources.suspects.rollups import rollups_of
from tests.project import ns
from tests.seeds import seeds

FIRST, EX = ns("2024-01-01"), 45


def symptoms(closes, *actions, prices="raw", **settings):
    """Each action is its day, its type and its value, and may have a currency."""
    usual = {"name": "f", "kind": "candles", "provider": "files", "venue": "x", "timeframe": "1d"}
    feed = Feed(start="2024-01-01", end="2024-03-31", prices=prices, **usual | settings)
    closes, calendar = np.array(closes, float), feed_calendar(feed)
    bars = dict.fromkeys(("open", "high", "low", "close", "volume"), closes)
    rollups = rollups_of(feed, FIRST + np.arange(len(closes)) * DAY, feed.kind.spec.prices(bars), None)
    rows = pa.table(
        {
            "time_ns": [FIRST + day * DAY for day, *_ in actions],
            "trading_day": pa.array([FIRST // DAY + day for day, *_ in actions], pa.int32()).cast(
                pa.date32()
            ),
            "action": [each[1] for each in actions],
            "ratio": pa.array(
                [f"{each[2]}" if each[1] == "split" else None for each in actions], pa.string()
            ),
            "amount": pa.array(
                [None if each[1] == "split" else f"{each[2]}" for each in actions], pa.string()
            ),
            "currency": pa.array([each[3] if each[3:] else None for each in actions], pa.string()),
            "derived": pa.nulls(len(actions), pa.bool_()),
        }
    )
    flags = [
        *action_flags(feed, calendar, rollups, rows),
        *record_flags(feed, calendar, rollups, rows, ALL_TIME),
    ]
    return [flag.symptom.value for label, flag in flags if label is Label.ACTION_MISMATCH]


def falling_to(close, swing=0.0):
    return [100 * (1 + swing * (day % 2)) for day in range(EX)] + [close] * 5


@pytest.mark.parametrize(
    ("prices", "close", "action", "expected"),
    [
        ("raw", 50, ("split", 2), []),
        ("raw", 100, ("split", 2), ["split_unseen"]),
        ("raw", 200, ("split", 2), ["split_unseen"]),
        ("raw", 33, ("split", 2), ["split_unseen"]),  # or a true crash, which is one alarm
        ("raw", 100, ("split", 1.05), ["split_unseen"]),
        ("raw", 100, ("split", 1.02), []),
        ("raw", 70, ("dividend", 30), []),  # a true special dividend
        ("raw", 100, ("dividend", 5), ["payment_unseen"]),
        ("raw", 99.7, ("dividend", 30), ["payment_unseen"]),  # in cents
        ("raw", 99, ("dividend", 130), ["payment_unseen"]),
        ("raw", 100, ("dividend", 2), []),
        ("raw", 100, ("spinoff", 30), ["payment_unseen"]),
        ("raw", 100, ("delisting", 90), []),
        ("split_adjusted", 100, ("split", 1.1), []),
        ("split_adjusted", 91, ("split", 1.1), ["split_unseen"]),
        ("split_adjusted", 90, ("dividend", 10), []),
        ("adjusted", 100, ("dividend", 10), []),
        ("adjusted", 90, ("dividend", 10), ["payment_unseen"]),
    ],
)
def test_each_action_on_both_sides(prices, close, action, expected):
    assert symptoms(falling_to(close), (EX, *action), prices=prices) == expected


def test_what_is_lost_in_a_symbols_usual_moves_is_not_judged():
    unseen = [symptoms(falling_to(100, swing), (EX, "dividend", 8)) for swing in (0.01, 0.04)]
    assert unseen == [["payment_unseen"], []]


@pytest.mark.parametrize(
    ("days", "expected"), [((10, 11), ["action_twice"]), ((10, 17), []), ((10, 11, 12, 13), [])]
)
def test_a_like_dividend_soon_after_may_be_a_repeat_unless_that_is_a_habit(days, expected):
    assert symptoms([100] * 20, *((day, "dividend", 0.3) for day in days)) == expected


def test_with_no_currency_known_the_odd_one_out_is_suspect():
    paid = [(day, "dividend", day / 100, unit) for day, unit in ((1, "GBP"), (8, "USD"), (15, "GBX"))]
    assert [len(symptoms([100] * 20, *paid, currency=own)) for own in (None, "usd", "EUR")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("own", "amount", "unit", "expected"),
    [
        *((None, 0.1, "GBP", ["tiny_payment"]), (None, 0.1, None, ["tiny_payment"]), (None, 10, "GBP", [])),
        *((None, 0.1, "GBp", []), ("GBP", 0.1, "GBP", []), ("GBX", 10, "GBp", [])),
        *(("GBX", 10, "GBP", ["other_currency"]), ("GBP", 10, "GBX", ["other_currency"])),
    ],
)
def test_pounds_are_not_taken_for_pence(own, amount, unit, expected):
    assert symptoms([500] * 20, (8, "dividend", amount, unit), calendar="XLON", currency=own) == expected


@seeds(3)
def test_true_actions_in_a_random_walk_seldom_raise_an_alarm_and_inverted_splits_always_do(seed):
    chance, false_alarms = np.random.default_rng(seed), 0
    for _ in range(60):
        closes = 100 * np.exp(np.cumsum(chance.normal(0, chance.uniform(0.003, 0.04), EX + 3)))
        ratio, paid = (
            chance.choice([0.1, 0.5, 1.5, 2, 7]),
            round(closes[EX - 1] * chance.uniform(0.01, 0.3), 2),
        )
        split, paying = closes.copy(), closes.copy()
        split[EX:] /= ratio
        paying[EX:] *= 1 - paid / closes[EX - 1]
        false_alarms += len(symptoms(split, (EX, "split", ratio)) + symptoms(paying, (EX, "dividend", paid)))
        assert symptoms(split, (EX, "split", 1 / ratio)) == ["split_unseen"]
    assert false_alarms <= 3
