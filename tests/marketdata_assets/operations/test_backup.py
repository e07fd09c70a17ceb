"""A backup holds the plans, so that they outlive the machine."""

import shutil
import tarfile
from pathlib import Path

import pytest

from marketdata_assets.api import connect
from tests.project import Project
from tests.small_files import daily, daily_feed, load

OLD_PLANS = Path(__file__).parents[2] / "upgrade" / "releases" / "0.1.0" / "plans"


def plan(**options):
    return connect().plan("f", "2024-01-01", "2024-01-04", **options)


@pytest.fixture
def elsewhere(project, tmp_path_factory, new_database, monkeypatch):
    def lose_the_machine(storage=""):
        other = Project(tmp_path_factory.mktemp("other"), new_database())
        other.configure(f"{project.file.read_text()}\n[storage]\n{storage}")
        for name, value in other.variables.items():
            monkeypatch.setenv(name, value)
        return other

    return lose_the_machine


def test_plans_and_their_names_are_restored_though_the_data_has_changed(project, run, elsewhere, tmp_path):
    daily_feed(project, 3)
    daily(project, [10, 11, 12])
    load(project)
    kept, broken = plan(name="paper"), plan(timeline="observed")
    (events := Path(broken.path, "events.parquet")).chmod(0o600)
    events.write_text("PAR1")
    old = [each.name for each in OLD_PLANS.iterdir()]
    shutil.copytree(OLD_PLANS, project.folder / ".marketdata" / "plans", dirs_exist_ok=True)
    daily(project, [10, 11.5, 12])
    load(project)
    settings = project.file.read_text()
    project.configure(f"{settings}\nmistyped = 1")
    file = tmp_path / "all.backup"
    assert broken.id in run(f"backup {file}").err
    project.configure(settings)

    other = elsewhere('plans = "kept"')
    with tarfile.open(file) as archive:
        ends = [member.offset for member in archive][1:]
    for end in (*ends, ends[0] + 600):
        (cut := tmp_path / "cut").write_bytes(file.read_bytes()[:end])
        assert "is not a whole backup" in run(f"restore {cut}", expect=2).err
    assert not (other.folder / "kept").exists()
    run(f"restore {file}")
    store = connect(other.file)
    assert (store.open_plan("paper").id, list(store.open_plan("paper").frame("f")["close"])) == (
        kept.id,
        [10, 11, 12],
    )
    assert list(store.frame("f")["close"]) == [10, 11.5, 12]
    assert old
    for plan_id in old:
        store.open_plan(plan_id).verify()


def test_a_name_never_moves_to_another_plan_by_a_restore(project, run, elsewhere, tmp_path):
    daily_feed(project, 3)
    daily(project, [10, 11, 12])
    load(project)
    plan(name="paper")
    run(f"backup {(file := tmp_path / 'all.backup')}")
    (plans := project.folder / ".marketdata" / "plans").joinpath("names", "paper").unlink()
    plan(name="paper", timeline="observed")
    other = elsewhere(f"plans = '{plans}'")
    assert "paper names another plan" in run(f"restore {file}", expect=2).err
    assert other.value("SELECT count(*) FROM ods.candles") == 0
