"""Past its calendar's last recorded holiday, a feed goes on by the usual hours."""

from datetime import date, timedelta

import pandas as pd
import pytest

from resources.calendars.calendar import load_calendar
from tests.builders import candles_csv, feed
from tests.pipeline import feed_state
from tests.project import ns
from tests.small_files import put


def first_monday_without_holidays(name):
    """Wherever the installed library ends."""
    known = load_calendar(name, (), date(2026, 1, 1), date(2100, 1, 1)).holidays_until
    return known + timedelta(days=7 - known.weekday())


@pytest.mark.parametrize(("name", "close"), [("XSHG", 7), ("XBOM", 10), ("XSES", 9), ("XDFM", 11)])
def test_daily_bars_close_as_usual_and_a_missing_weekday_may_be_a_holiday(project, name, close):
    days = pd.bdate_range(first_monday_without_holidays(name), periods=6).strftime("%F").tolist()
    later = ns(days[-1]) + 10**15
    table = feed(calendar=name, timeframe="1d", start=days[0], end=days[-1])
    project.configure(table)
    put(project, "data/a.csv", candles_csv(days[:2], days[3:]).strip())
    assert project.load("f", now=later).failures == []
    hours = "SELECT DISTINCT close_ns / 3600e9 - close_ns / 86400000000000 * 24 FROM ods.candles"
    assert project.value(hours) == close

    state = feed_state(project, now=later)
    [gap] = state.owed
    assert (state.decision.status, state.calendar.day_of(gap.span.start).isoformat()) == ("stale", days[2])
    assert "may be a holiday" in gap.note and f"[calendars.{name}]" in gap.note

    project.configure(f"[calendars.{name}]\nholidays = [{days[2]}]\n{table}")
    assert project.load("f", now=later).failures == []
    assert feed_state(project, now=later).decision.status == "fresh"


def test_so_does_a_calendar_of_ones_own_and_a_hole_within_a_day_is_no_holiday(project):
    own = '[calendars.own]\ntimezone = "UTC"\nsessions = ["09:00-12:00"]\nuntil = 2024-01-02\n'
    project.configure(own + feed(calendar="own", timeframe="1h", start="2024-01-01", end="2024-01-05"))
    hours = {1: [9, 10, 11], 3: [9, 11], 5: [9, 10, 11]}
    stamps = [f"2024-01-0{day}T{hour:02}:00Z" for day in hours for hour in hours[day]]
    put(project, "data/a.csv", candles_csv(stamps).strip())
    project.load("f")
    state = feed_state(project)
    assert [(state.calendar.day_of(gap.span.start).day, "holiday" in gap.note) for gap in state.owed] == [
        (2, False),
        (3, False),
        (4, True),
    ]
    assert "knows no holiday after 2024-01-02" in state.calendar_notice
