"""Daily bars that 0.2.0 stored as closing at midnight, as its calendar had ended."""

import pytest

from marketdata_assets.api import connect
from marketdata_assets.loader import open_loader
from marketdata_assets.upgrade.late_closes import mend_late_closes
from resources.calendars.calendar import Calendar
from resources.settings.model import Feed
from resources.store.ledger import read_coverage
from tests.small_files import daily, daily_feed, load


@pytest.mark.parametrize("store", ["postgres", "parquet"])
def test_each_gets_one_revision_with_the_usual_close(project, monkeypatch, store):
    daily(project, [10, 11], first=2)
    daily_feed(project, 3, calendar="XSHG", store=store)
    with monkeypatch.context() as as_released:  # it had no session on such a day
        as_released.setattr(Calendar, "day_closes", lambda self, days: self.day_starts(days + 1))
        as_released.setattr(Feed, "rules", "1 as that release had them")
        load(project)
    load(project)
    settings = project.settings
    with open_loader(settings, project.database, settings.feed("f")) as loader:  # as after a killed upgrade
        mend_late_closes(loader.committer, "A", read_coverage(loader.connection, "f")["A"])
    load(project)
    events = connect(project.file).plan("f", "2024-01-02", "2024-01-04").events()
    assert [(f"{bar.replay_at:%d %H:%M}", bar.close, bar.revision) for bar in events] == [
        ("02 07:00", 10, 2),
        ("03 07:00", 11, 2),
    ]
