"""`marketdata --version`."""

from importlib.metadata import version

from tests.manual import run


def test_the_release_is_printed_where_there_are_no_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("marketdata --version") == f"marketdata {version('marketdata-assets')}\n"
