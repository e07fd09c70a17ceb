import shutil

import pytest

from tests.upgrade.freeze import RELEASES


@pytest.fixture
def released(project, monkeypatch):
    """Puts a release's settings, files, plans and backup into the project."""

    def unpack(version):
        shutil.copytree(RELEASES / version, project.folder, dirs_exist_ok=True)
        (project.folder / ".marketdata").mkdir(mode=0o700)
        (project.folder / "plans").rename(project.folder / ".marketdata/plans")
        monkeypatch.chdir(project.folder)

    return unpack
