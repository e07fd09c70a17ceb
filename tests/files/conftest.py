import os
import tomllib

import pytest

from marketdata_assets.onboarding.add.command import add_feeds
from resources.readers.options import ReadRequest


@pytest.fixture
def save(tmp_path):
    """Writes a file that has long been at rest."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        os.utime(path, (1e9, 1e9))
        return path

    return write


@pytest.fixture
def add(project, monkeypatch):
    """Gives the feeds' tables as `add` leaves them, and keeps what it printed as `add.printed`."""
    monkeypatch.chdir(project.folder)

    def run(*paths, name=None, symbol=None):
        run.printed = add_feeds(list(map(str, paths)), ReadRequest(), {}, name=name, symbol=symbol)
        return tomllib.loads(project.file.read_text())["feeds"]

    return run
