import re
from datetime import date, timedelta
from pathlib import Path

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resources.calendars.calendar import feed_calendar, load_calendar
from resources.calendars.grid import Anchor, bar_grid
from resources.calendars.names import BY_PRODUCT, calendar_name
from resources.core.errors import SettingsError
from resources.core.intervals import clip
from resources.core.times import HOUR, MINUTE, format_time
from resources.project.settings_file import parse_settings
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
        ("FX", (), "2024-12-25", "2024-12-24T22:00:00Z", 0),
        ("FX", (), "2024-12-26", "2024-12-25T22:00:00Z", 1020),
        ("CME Globex Equity", (), "2024-11-29", "2024-11-28T23:00:00Z", 1155),
        ("CME_Agriculture", (), "2024-01-09", "2024-01-09T01:00:00Z", 1055),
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
    assert beyond.holidays_until == date(2049, 12, 31)
    assert (hours_on(beyond, "2060-01-02"), hours_on(beyond, "2060-01-03")) == (
        "02T01:30-04:00 02T05:00-08:00",
        "",
    )


def defined(table, calendar="own", start="2024-01-01", end="2024-12-31"):
    feed = f'kind = "trades"\nprovider = "simulated"\nsymbols = ["A"]\ncalendar = "{calendar}"\nstart = {start}\nend = {end}'
    return feed_calendar(
        parse_settings(f"[calendars.{calendar}]\n{table}\n[feeds.f]\n{feed}", Path("m.toml")).feed("f")
    )


def hours_on(calendar, day):
    spans = clip(calendar.hours.spans, calendar.span_of(date.fromisoformat(day)))
    return " ".join(f"{format_time(start)[8:16]}-{format_time(end)[11:16]}" for start, end in spans)


NIGHTS = """timezone = "UTC"
sessions = ["21:00-02:30", "09:00-15:00"]
evening = "trading day before"
holidays = [2024-04-04, 2024-04-05]"""


@pytest.mark.parametrize(
    ("table", "day", "hours"),
    [
        ('timezone = "America/Chicago"\nsessions = "17:00-16:00"', "2024-03-11", "10T22:00-21:00"),
        (
            'timezone = "UTC"\nsessions = ["Sun-Thu 10:00-17:15", "fri 10:00-14:00"]',
            "2024-03-10",
            "10T10:00-17:15",
        ),
        (
            'timezone = "UTC"\nsessions = ["Sun-Thu 10:00-17:15", "fri 10:00-14:00"]',
            "2024-03-08",
            "08T10:00-14:00",
        ),
        ('timezone = "UTC"\nsessions = ["Mon-Sun 00:00-24:00"]', "2024-03-09", "09T00:00-00:00"),
        ('timezone = "UTC"\nsessions = ["09:00-17:00"]\nholidays = "nyse"', "2024-07-04", ""),
        (
            'timezone = "UTC"\nsessions = ["09:00-12:00", "13:00-17:00"]\nearly_closes = "2024-12-24 11:00"',
            "2024-12-24",
            "24T09:00-11:00",
        ),
        (NIGHTS, "2024-04-02", "01T21:00-02:30 02T09:00-15:00"),
        (NIGHTS, "2024-04-01", "29T21:00-02:30 01T09:00-15:00"),
        (NIGHTS, "2024-03-30", ""),
        (NIGHTS, "2024-04-04", ""),
        (NIGHTS, "2024-04-08", "08T09:00-15:00"),
    ],
)
def test_the_hours_of_a_calendar_of_ones_own(table, day, hours):
    assert hours_on(defined(table), day) == hours


def test_a_librarys_calendar_is_carried_on_as_far_as_the_user_vouches():
    library = load_calendar("XSHG", (), date(2026, 1, 1), date(2050, 1, 1))
    first = next(
        day for day in pd.bdate_range(library.holidays_until, periods=3).date if day > library.holidays_until
    )
    week_later, until = first + timedelta(days=7), first + timedelta(days=60)
    for start in (library.holidays_until, week_later):
        calendar = defined(f"holidays = [{first}]\nuntil = {until}", "XSHG", start, until + timedelta(days=9))
        assert (calendar.holidays_until, hours_on(calendar, str(first))) == (until, "")
        assert (
            hours_on(calendar, str(week_later)) == f"{week_later:%d}T01:30-03:30 {week_later:%d}T05:00-07:00"
        )


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ('timezone = "UTC"', "own.sessions: this setting is required"),
        ('sessions = ["09:00-17:00"]', "own.timezone: sessions need the zone"),
        ('timezone = "UTC"\nsessions = ["9 to 5"]', "is not a session"),
        ('timezone = "UTC"\nsessions = ["09:00-13:00", "12:00-17:00"]', "some sessions overlap"),
        ('timezone = "UTC"\nsessions = ["Mon 09:00-18:00", "Tue 17:00-16:00"]', "some sessions overlap"),
        ('timezone = "UTC"\nsessions = "09:00-17:00"\nholidays = ["XNYZ"]', "Did you mean"),
        ('timezone = "UTC"\nsessions = "09:00-17:00"\nholidays = ["2024-13-01"]', "is not a date"),
        (
            'timezone = "UTC"\nsessions = "09:00-17:00"\nearly_closes = [2024-12-24]',
            "is not a day and a time",
        ),
        ('timezone = "UTC"\nsessions = "09:00-17:00"\nholiday = 2024-12-24', "Did you mean 'holidays'"),
    ],
)
def test_a_mistake_in_a_calendar_is_explained(table, says):
    with pytest.raises(SettingsError, match=says):
        defined(table)


def test_the_manuals_calendars_are_sound():
    manual = (Path(__file__).parents[3] / "docs" / "calendars.md").read_text()
    examples = "".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL))
    assert list(parse_settings(examples, Path("m.toml")).calendars) == ["shfe", "XSHG"]
    assert [name for name in BY_PRODUCT if f'`"{name}"`' not in manual] == []
    assert calendar_name("cme_fx") == "CMEGlobex_FX"
