"""What release 0.1.0 stored wrongly, and called fresh, is mended or in doubt after the next sync."""

import shutil

from resources.postgres.backup import restore_backup
from tests.pipeline import synced
from tests.small_files import column, daily, minute, owed, put
from tests.upgrade import FORMAT_3

RELEASED = FORMAT_3 / "faults"


def write_files(project, *, mended):
    """The release loaded these, and then their mended versions."""
    plain = "time,price,size"
    put(
        project,
        "corrected/a.csv",
        plain,
        *(f"{minute(n)},{p},1" for n, p in enumerate([100, 101 if mended else 110, 102])),
    )
    put(project, "phantom/a.csv", plain, f"{minute(0)},100,12", f"{minute(1)},100,{1500 if mended else 15}")
    for name, second in (("fine", "00.123400"), ("coarse", "00.123")):
        put(project, f"doubled/{name}.csv", f"{plain},trade_id", f"{minute(0, second)},100,1,1")
    daily(project, [10, None if mended else 15, 10], "removed/a.csv")
    daily(
        project,
        [50, 51, 52, 53] if mended else [98, 99, 100, 102, 104, 106],
        "split/a.csv",
        3 if mended else 1,
    )
    daily(project, [98, 99, *([100, 102, 104, 106] if mended else [50, 51, 52, 53])], "whole/a.csv")


def test_the_next_sync_finds_what_the_release_let_through(project, maybe_interrupt):
    shutil.copy(RELEASED / "marketdata.toml", project.file)
    restore_backup(project.database, RELEASED / "market.dump")
    write_files(project, mended=True)
    assert [len(column(project, "price", name)) for name in ("corrected", "phantom", "doubled")] == [4, 3, 2]
    maybe_interrupt()
    assert synced(project) == []
    assert column(project, "price", "corrected") == ["100", "101", "102"]
    assert column(project, "size", "phantom") == ["12", "1500"]
    assert column(project, "executed_at", "doubled") == ["2024-01-01 00:00:00.123400+00:00"]
    assert {name: gaps for name in project.settings.feeds if (gaps := owed(project, name))} == {
        "removed": [("02T00:00", "03T00:00", "not_delivered")],
        "split": [("01T00:00", "03T00:00", "rebased")],
    }
