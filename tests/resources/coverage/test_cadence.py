"""Which time funding records hold, in hours from a midnight."""

import json
from itertools import accumulate, chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resources.core.intervals import Span, subtract, union
from resources.core.times import HOUR, MILLISECOND, format_time
from resources.coverage.cadence import Schedule


def holes(hours, stated=None, *, upcoming=0, since=None, until=None, late=0):
    times = np.array(hours) * HOUR + late
    intervals = np.array(stated or [0] * len(hours)) * HOUR
    start = hours[0] if since is None else since
    held = Schedule.of(times, intervals, 8 * HOUR, upcoming * HOUR).held([start * HOUR - 1])
    lacking = subtract([Span(start * HOUR, (until or hours[-1]) * HOUR)], union(*held))
    return [(first / HOUR, end / HOUR) for first, end in lacking]


@pytest.mark.parametrize(
    ("hours", "lost"),
    [
        ([0, 8, 16, 24, 28, 32, 36], []),
        ([0, 4, 8, 16, 24, 32], []),
        ([0, 8, 16, 17, 18, 20, 24, 28], []),  # hourly, and back onto the fourth hours
        ([0, 1, 2, 3, 4, 8, 12, 13, 14], []),
        ([0, 8, 24, 32, 40], [(16, 24)]),
        ([0, 16], [(8, 16)]),
        ([0, 16, 32, 48], [(8, 16), (24, 32), (40, 48)]),
        ([0, 4, 8, 16, 20, 24], [(12, 16)]),
        ([0, 4, 8, 16, 24, 28, 32], [(12, 16), (20, 24)]),
        ([0, 1, 2, 4, 8, 9, 10], [(3, 4), (5, 8)]),
        ([0, 4, 8, 16], [(12, 16)]),
        ([0, 4, 8, 16, 24, 32, 36, 40], [(12, 16), (20, 24), (28, 32)]),
        ([0, 4, 8, 16, 24, 36, 44, 52, 56, 60], [(12, 16), (20, 24), (28, 36), (40, 44), (48, 52)]),
        ([0, 1, 2, 4, 6, 8, 9, 10], [(3, 4), (5, 6), (7, 8)]),
    ],
)
def test_with_no_interval_stated_it_is_the_one_that_neighbours_keep(hours, lost):
    assert holes(hours) == holes(hours, late=17 * MILLISECOND) == holes(hours, late=-MILLISECOND) == lost


@pytest.mark.parametrize("stated", [[1, 1, 1, 4, 1, 1], [1, 1, 4, 1, 1, 1]], ids=["ended", "begins"])
def test_a_stated_interval_may_be_the_one_that_ended_or_that_begins(stated):
    assert holes([2, 3, 4, 8, 9, 10], stated) == []
    assert holes([2, 3, 4, 8, 9, 10], [1] * 6) == [(5, 8)]


def test_the_first_and_the_last_settlement_can_be_lost_too():
    assert holes([8, 16, 24], since=0, until=40) == [(0, 8), (32, 40)]
    assert holes([4, 12, 20], since=0, until=24) == []


def test_the_venues_present_interval_says_when_the_next_is_due():
    assert holes([2, 3, 4], until=8) == [(5, 8)]
    assert holes([2, 3, 4], until=8, upcoming=4) == holes([2, 3, 4, 8], until=12, upcoming=4) == []
    assert holes([0, 8, 16], until=24, upcoming=1) == [(17, 24)]


def test_a_longer_interval_is_believed_where_it_is_stated_or_lasts_a_week():
    def slower_for(days):
        return [0, 4, *range(8, 8 + 24 * days, 8), *range(8 + 24 * days, 20 + 24 * days, 4)]

    assert (len(holes(slower_for(6))), holes(slower_for(7))) == (18, [])
    assert holes(slower_for(1), [4, 4, 4, 8, 8, 8, 4, 4]) == []


@given(st.lists(st.sampled_from([1, 2, 4, 8]), min_size=1, max_size=6), st.data())
def test_no_lasting_change_of_interval_is_a_gap_and_settlements_lost_between_two_changes_are(intervals, data):
    spaces = [[interval] * (8 * 24 // interval) for interval in intervals]
    hours, stretch = [0, *accumulate(chain(*spaces))], data.draw(st.integers(0, len(intervals) - 1))
    assert holes(hours) == []
    first = sum(map(len, spaces[:stretch])) + data.draw(st.integers(3, 5))
    lost = range(first, first + 2 * data.draw(st.integers(1, 8)), 2)
    kept = [hour for at, hour in enumerate(hours) if at not in lost]
    assert holes(kept) == [(hours[at], hours[at + 1]) for at in lost]


@given(st.lists(st.sampled_from([1, 4]), min_size=1, max_size=6), st.integers(2, 20))
def test_hourly_settlements_may_come_and_go_at_any_time(intervals, count):
    assert holes([0, *accumulate(interval for interval in intervals for _ in range(count))]) == []


def test_hyperliquids_real_change_from_eight_hours_to_one_is_no_gap(samples):
    if not (file := samples.with_name("more-samples") / "third/hyperliquid/funding_history.json").exists():
        pytest.skip(f"{file} is not there")
    times = np.array([row["time"] for row in json.loads(file.read_text())]) * MILLISECOND
    schedule = Schedule.of(times, np.zeros_like(times), 8 * HOUR)
    [lost] = subtract([Span(*schedule.times[[0, -1]].tolist())], union(*schedule.held([])))
    assert [format_time(edge)[:13] for edge in lost] == [
        "2023-07-02T20",
        "2023-07-02T21",
    ]  # the file lacks it
