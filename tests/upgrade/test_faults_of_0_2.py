"""What release 0.2.0 stored wrongly, and called fresh, is mended or in doubt after the next sync.

It loaded these files. Before that, `dropped/a.csv` also had a bar of 130 at 23:00, `rivals` had no `fix.csv`, and
`archived` had only a file of all 48 bars. Three of the five suspect gaps of `suspects` were accepted.
"""

import shutil

import pytest

from tests.pipeline import feed_state, synced
from tests.small_files import column, owed
from tests.upgrade import FORMAT_16

NOTES = [  # as that release printed them
    ("price_jump", "from 100 to 1000.123, and back"),
    ("price_jump", "a low of 100 and a high of 800"),
    *[("accepted", "real")] * 3,
]


@pytest.fixture
def old(project, run):
    shutil.copytree(FORMAT_16 / "faults", project.folder, dirs_exist_ok=True)
    run(f"restore {project.folder / 'market.dump'}")
    return project


def test_the_next_sync_finds_what_the_release_let_through_and_keeps_what_was_accepted(
    old, run, maybe_interrupt
):
    def notes():
        return [(gap.reason, gap.note) for gap in feed_state(old, "suspects").gaps]

    assert notes() == NOTES
    maybe_interrupt()
    synced(old)
    assert notes() == NOTES
    assert {
        name: owed(old, name) for name in ("dropped", "rivals", "archived", "short", "doubled", "clean")
    } == {
        "dropped": [("01T23:00", "02T00:00", "not_delivered")],
        "rivals": [("01T05:00", "01T06:00", "disputed")],
        "archived": [],
        "short": [("01T00:00", "02T00:00", "silence")],
        "doubled": [("01T00:00", "01T23:40", "disputed")],
        "clean": [],
    }
    assert (column(old, "close", "dropped"), len(column(old, "close", "archived"))) == (["100"] * 47, 48)
    assert "it keeps 46 records that no file holds" in run("doctor", expect=1).out
    assert old.value("SELECT count(*) FROM marketdata.ledger WHERE feed = 'clean' AND event = 'load'") == 1
