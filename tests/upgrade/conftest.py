import shutil
from contextlib import contextmanager, suppress
from itertools import count
from unittest.mock import patch

import pytest

from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.loader import open_loader
from resources.postgres.backup import restore_backup
from tests.upgrade import FORMAT_3, RELEASES


@pytest.fixture
def released(project, monkeypatch):
    """Puts a release's settings, files, plans and backup into the project."""

    def unpack(version):
        shutil.copytree(RELEASES / version, project.folder, dirs_exist_ok=True)
        (project.folder / ".marketdata").mkdir(mode=0o700)
        (project.folder / "plans").rename(project.folder / ".marketdata/plans")
        monkeypatch.chdir(project.folder)

    return unpack


@pytest.fixture
def restored(project):
    """Puts one of the first release's small projects into this one, and gives its settings as they were."""

    def restore(name):
        shutil.copytree(FORMAT_3 / name, project.folder, dirs_exist_ok=True)
        restore_backup(project.database, FORMAT_3 / name / "market.dump")
        return project.file.read_text()

    return restore


def finishes(project, feed, commits):
    """Whether the upgrade of its records, which is stopped after so many commits, needs fewer."""
    transaction, made = Committer.transaction, count(1)

    @contextmanager
    def counted(*arguments, **options):
        with transaction(*arguments, **options) as opened:
            yield opened
        if next(made) == commits:
            raise KeyboardInterrupt

    with (
        suppress(KeyboardInterrupt),
        patch.object(Committer, "transaction", counted),
        open_loader(project.settings, project.database, feed) as loader,
    ):
        loader.prepare()
        return True
    return False


@pytest.fixture(params=["at once", pytest.param("stopped after each commit", marks=pytest.mark.soak)])
def maybe_interrupt(request, project):
    """Call it before the first sync, which must come to the same end either way."""

    def interrupt():
        for feed in project.settings.feeds.values():
            assert next(commits for commits in count(1) if finishes(project, feed, commits)) > 2

    return (lambda: None) if request.param == "at once" else interrupt
