import os

import pytest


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
