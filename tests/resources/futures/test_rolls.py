"""The pure rules: what a symbol spells, and which contract is held."""

from datetime import date

import numpy as np
import pytest

from resources.core.times import day_number
from resources.futures.contracts import Contract, spelled
from resources.futures.rolls import rolls
from resources.settings.model import Continuous
from tests.seeds import seeds

SESSIONS = day_number(date(2024, 1, 1)) + np.arange(400)
NAN = np.nan


@pytest.mark.parametrize(
    ("symbol", "traded", "expected"),
    [
        *(
            (each, "2024-01-05", "ES 2024-03")
            for each in ("ESH4", "ESH24", "ESH2024", "ES-2024H", "ES_2024H")
        ),
        *(
            (each, "2024-01-05", "ES 2024-03")
            for each in ("2024ESH", "ES 03-24", "esh24", "/ESH4", "ES_20240300")
        ),
        ("ESH4", "2014-03-20", "ES 2014-03"),
        ("ESH4", "2014-09-01", "ES 2024-03"),
        ("ESZ9", "2020-01-02", "ES 2019-12"),
        ("ESH99", "1998-06-01", "ES 1999-03"),
        ("6EH4.XCME", "2024-01-05", "6E 2024-03"),
        ("M2KZ4", "2024-01-05", "M2K 2024-12"),
        ("ZNZ24", "2024-01-05", "ZN 2024-12"),
        ("CFE_VX_K2007", "2006-03-22", "VX 2007-05"),
        ("rb2405", "2024-01-05", "RB 2024-05"),
        ("IF2405", "2024-01-05", "IF 2024-05"),
        ("RM705", "2017-03-20", "RM 2017-05"),
        *(
            (each, "2024-01-05", None)
            for each in ("AAPL", "BTCUSDT", "600519", "ESH4-ESM4", "BRK.B", "7203.T")
        ),
    ],
)
def test_a_symbol_spells_its_root_and_month(symbol, traded, expected):
    found = spelled(symbol, date.fromisoformat(traded))
    assert (found and f"{found.root} {found.month:%Y-%m}") == expected


def held(activity, last_trades=(), **settings):
    """Each contract's place and its first day, from 0. Their months are February, March and so on."""
    ends = [date(2024, 1, 1 + day) for day in last_trades] or [None] * len(activity)
    chain = [Contract(f"C{at}", "C", date(2024, 2 + at, 1), end) for at, end in enumerate(ends)]
    found = rolls(
        Continuous(**settings), chain, SESSIONS, SESSIONS[: len(activity[0])], np.array(activity, float)
    )
    return [(at, int(day - SESSIONS[0])) for at, day in found]


def test_it_rolls_on_the_day_after_a_later_one_trades_more_and_never_goes_back():
    assert held([[9, 9, 4, 9, 9], [1, 2, 5, 1, 1]]) == [(0, 0), (1, 3)]
    assert held([[9, 9, 4, 1], [1, 1, 1, 1], [1, 2, 5, 9]]) == [(0, 0), (2, 3)]


def test_it_does_not_run_ahead_into_far_months_while_an_earlier_one_trades():
    assert held([[1, 1, 1, 1, NAN, NAN], [2] * 6, [1, 3, 3, 3, 3, 3]]) == [(1, 0), (2, 5)]


def test_a_hole_is_no_reason_to_roll_but_a_contract_that_has_stopped_is_left():
    assert held([[9, NAN, 9, 9], [1, 1, 1, 1]]) == held([[9, 0, 9, 9], [1, 1, 1, 1]]) == [(0, 0)]
    assert held([[9, 5, NAN, NAN, NAN], [1, 1, 4, 6, 6]]) == [(0, 0), (1, 4)]


def test_it_has_rolled_so_many_sessions_before_the_stated_day():
    quiet, flipping = [[9] * 9, [1] * 9], [[9] * 9, [1, 10, *[1] * 7]]
    assert held(quiet, (6, 20)) == [(0, 0), (1, 6)]
    assert held(quiet, (6, 20), days_before=2) == [(0, 0), (1, 4)]
    assert [held(flipping, (6, 20), days_before=2, roll=roll)[1][1] for roll in ("volume", "calendar")] == [
        2,
        4,
    ]


@seeds(5)
@pytest.mark.parametrize("roll", ["volume", "calendar"])
def test_cutting_off_later_data_never_changes_an_earlier_days_contract(roll, seed):
    chance = np.random.default_rng(seed)
    ends = np.cumsum(chance.integers(4, 8, 4)).tolist()
    activity = chance.integers(0, 30, (4, 30)) + 40.0 * (
        np.arange(30) > np.array([-9, *ends[:3]])[:, None] - 3
    )
    activity[(chance.random(activity.shape) < 0.15) | (np.arange(30) > np.array(ends)[:, None])] = NAN
    activity[0, 0] = 99  # so that it begins with the first contract, and has rolls to make
    whole = held(activity, ends, roll=roll, days_before=1)
    assert [at for at, _ in whole] == sorted({at for at, _ in whole}) and len(whole) > 1
    for cut in range(whole[0][1] + 1, 30):
        assert held(activity[:, :cut], ends, roll=roll, days_before=1) == [
            each for each in whole if each[1] <= cut
        ]
