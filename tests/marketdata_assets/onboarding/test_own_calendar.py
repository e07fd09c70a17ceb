"""A calendar of one's own goes wherever its feed does."""

import pickle
from datetime import timedelta

import pandas as pd
import pytest

from marketdata_assets.api import connect
from resources.calendars.calendar import feed_calendar
from resources.core.errors import UsageError
from resources.store.feeds import stored_feeds
from tests.marketdata_assets.onboarding.adding import holes
from tests.pipeline import synced, verdict
from tests.resources.readers.reading import bars

NIGHTS = """
[calendars.night]
timezone = "Asia/Shanghai"
sessions = ["21:00-23:00", "09:00-11:00"]
evening = "trading day before"
holidays = [2024-01-10]
"""
FEED = """
[feeds.f]
kind = "candles"
provider = "files"
path = "A.csv"
symbols = ["A"]
timeframe = "1h"
calendar = "{}"
start = {}
end = {}
"""
HOURS = {"04": "21 22", "05": "09 10 21 22", "08": "09 10 21 22", "09": "09 10", "11": "09 10"}


@pytest.fixture
def loaded(project):
    project.configure(NIGHTS + FEED.format("night", "2024-01-05", "2024-01-11"))
    project.write(
        "A.csv", bars(*(f"2024-01-{day} {h}:00+08:00" for day in HOURS for h in HOURS[day].split()))
    )
    assert holes(project, "f") == []
    return project


def test_days_with_no_time_of_their_own_go_through_sync_and_replay(loaded):
    assert (synced(loaded), verdict(loaded).split()[0]) == ([], "status=fresh")
    assert loaded.sql("SELECT trading_day::text, count(*) FROM dwd.fact_candle GROUP BY 1 ORDER BY 1") == [
        *(("2024-01-05", 4), ("2024-01-08", 4), ("2024-01-09", 4), ("2024-01-11", 2))
    ]
    with connect(loaded.file) as store:
        assert store.plan(["f"], "2024-01-06", "2024-01-09").records == 4


def test_it_is_pickled_and_stored_with_the_feed(loaded):
    feed = loaded.settings.feed("f")
    assert pickle.loads(pickle.dumps(loaded.settings)).feed("f") == feed
    loaded.configure("")
    with loaded.database.connect() as connection:
        assert feed_calendar(stored_feeds(connection)["f"]).hours.spans == feed_calendar(feed).hours.spans
    assert len(loaded.jsonl("history", "f", "--from", "2024-01-08", "--to", "2024-01-09")) == 4


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ("2024-01-10]", "2024-01-10, 2025-01-01]\nuntil = 2025-12-31", None),
        ("2024-01-10]", "2024-01-10, 2024-01-09]", None),
        ("09:00-11:00", "09:00-10:00", None),
        ("[2024-01-10]", "[]", "2024-01-10"),
        ("09:00-11:00", "09:00-12:00", "2024-01-05"),
        ("Asia/Shanghai", "Asia/Tokyo", "2024-01-05"),
        ("trading day before", "day before", "2024-01-06"),
    ],
)
def test_an_edit_is_refused_only_if_it_gives_loaded_days_another_meaning(loaded, old, new, refused):
    loaded.configure(loaded.file.read_text().replace(old, new))
    if refused:
        with pytest.raises(UsageError, match=f"calendars.night has moved {refused} or given it more hours"):
            loaded.load("f")
    else:
        assert holes(loaded, "f") == []


def test_a_feed_that_has_passed_its_known_days_carries_on_and_may_learn_more(project):
    table = '[calendars.own]\ntimezone = "UTC"\nsessions = ["09:00-10:00"]\nholidays = "XTKS"\nuntil = {}\n'
    days = pd.bdate_range("2024-01-15", "2024-01-26")
    project.write("A.csv", bars(*(day + timedelta(hours=9) for day in days.tz_localize("UTC"))))
    feed = FEED.format("own", "2024-01-15", "2024-01-26")
    project.configure(table.replace('holidays = "XTKS"\n', "").format("2024-01-19") + feed)
    assert holes(project, "f") == []
    project.configure(table.format("2024-12-31") + feed)
    assert (synced(project), verdict(project).split()[0]) == ([], "status=fresh")
    assert project.value("SELECT count(*) FROM ods.candles") == 10
