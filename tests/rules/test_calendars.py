from datetime import date

import exchange_calendars
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resources.calendars.calendar import load_calendar
from resources.calendars.grid import Anchor, bar_grid
from resources.core.times import HOUR, MINUTE, format_time
from tests.project import ns


def calendar(name, closed=()):
    return load_calendar(name, closed, date(2023, 12, 1), date(2025, 1, 31))


@pytest.mark.parametrize(
    ("name", "closed", "day", "start", "minutes"),
    [
        ("24/7", (), "2024-03-10", "2024-03-10T00:00:00Z", 1440),
        ("24/7", ("23:30-00:15",), "2024-03-10", "2024-03-10T00:00:00Z", 1395),
        ("XNYS", (), "2024-03-11", "2024-03-11T04:00:00Z", 390),
        ("XNYS", (), "2024-11-29", "2024-11-29T05:00:00Z", 210),
        ("XNYS", (), "2025-01-09", "2025-01-09T05:00:00Z", 0),
        ("XHKG", (), "2024-01-03", "2024-01-02T16:00:00Z", 330),
        ("XASX", (), "2024-01-15", "2024-01-14T13:00:00Z", 360),
        ("CMES", (), "2024-01-08", "2024-01-07T23:00:00Z", 1380),
        ("CMES", ("15:15-15:30",), "2024-01-08", "2024-01-07T23:00:00Z", 1365),
        ("FX", (), "2024-01-08", "2024-01-07T22:00:00Z", 1440),
        ("FX", (), "2024-07-08", "2024-07-07T21:00:00Z", 1440),
        ("FX", (), "2024-01-07", "2024-01-07T05:00:00Z", 0),
    ],
)
def test_when_a_day_starts_and_how_many_minutes_it_trades(name, closed, day, start, minutes):
    span = calendar(name, closed).span_of(date.fromisoformat(day))
    assert format_time(span.start) == start
    assert bar_grid(calendar(name, closed), MINUTE).count(span) == minutes


@pytest.mark.parametrize("name", ["XNYS", "XHKG", "CMES"])
def test_the_slots_are_the_librarys_own_trading_minutes(name):
    theirs = (
        exchange_calendars.get_calendar(name, start="2023-12-01", end="2025-01-31").minutes.as_unit("ns").asi8
    )
    grid = bar_grid(calendar(name), MINUTE)
    assert np.array_equal(grid.bounds_of(np.arange(len(theirs)))[0], theirs)
    assert grid.slots_before(theirs[-1:] + HOUR)[0] == len(theirs)


@pytest.mark.parametrize(
    ("anchor", "opens"),
    [
        (Anchor.OPEN, "01:30 02:30 03:30 05:00 06:00 07:00"),
        (Anchor.SESSION, "01:30 02:30 03:30 04:30 05:30 06:30 07:30"),
        (Anchor.CLOCK, "01:00 02:00 03:00 05:00 06:00 07:00"),
    ],
)
def test_hour_bars_around_a_lunch_break(anchor, opens):
    grid = bar_grid(calendar("XHKG"), HOUR, anchor)
    slots = np.arange(*grid.slots_before(np.array([ns("2024-01-03"), ns("2024-01-04")])))
    assert " ".join(format_time(start)[11:16] for start in grid.bounds_of(slots)[0].tolist()) == opens


@given(st.sampled_from(["XNYS", "CMES", "FX", "XASX"]), st.integers(ns("2024-01-01"), ns("2025-01-01")))
def test_days_tile_time(name, moment):
    span = calendar(name).span_of(calendar(name).day_of(moment))
    assert span.start <= moment < span.end
    assert calendar(name).whole_days(span._replace(start=span.end, end=span.end + 1)).start == span.end


@given(
    st.sampled_from(["XNYS", "XHKG", "CMES"]),
    st.sampled_from([5 * MINUTE, HOUR, 4 * HOUR]),
    st.sampled_from(Anchor),
    st.integers(0, 100_000),
)
def test_every_trading_instant_lies_in_exactly_one_slot(name, step, anchor, offset):
    grid = bar_grid(calendar(name), step, anchor)
    moments = calendar(name).hours.next_open(np.array([ns("2024-01-01") + offset * 5 * MINUTE + 1]))
    start, end = grid.bounds_of(grid.slots_of(moments))
    assert start[0] <= moments[0] < end[0] <= start[0] + step
    assert (grid.starts[1:] >= grid.limits[:-1]).all()


def test_a_calendar_is_known_only_as_far_as_its_holiday_data_reaches():
    """exchange_calendars has Tokyo from 1997, and Hong Kong until 2049."""
    tokyo = load_calendar("XTKS", (), date(1995, 1, 1), date(1998, 1, 31))
    assert (tokyo.known_from, tokyo.known_until) == (date(1997, 1, 1), date(1998, 1, 31))
    assert tokyo.day_of(int(tokyo.hours.opens[0])) == date(1997, 1, 6)
    beyond = load_calendar("XHKG", (), date(2060, 1, 1), date(2061, 1, 31))
    assert (beyond.known_until, len(beyond.hours.opens)) == (date(2049, 12, 31), 0)
