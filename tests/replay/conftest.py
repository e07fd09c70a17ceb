from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.project import Project
from tests.replay.market import Market, bar, quote, trade


@pytest.fixture
def market(project):
    return Market(project)


@pytest.fixture
def mixed(market):
    """Five events, in three feeds."""
    market.add("bars", "candles", [bar("10:00:00"), bar("10:01:00", 102)])
    market.add("trades", "trades", [trade("10:00:30", 1), trade("10:01:30", 2, price="101.5")])
    market.add("quotes", "quotes", [quote("10:00:10")])
    return market


@pytest.fixture
def background():
    with ThreadPoolExecutor(2) as pool:
        yield pool.submit


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few rows cross the edges that millions would."""
    monkeypatch.setattr("resources.postgres.copy_out.BLOCK_BYTES", 150)


@pytest.fixture
def new_project(tmp_path_factory, new_database, monkeypatch):
    """Makes another project with a database of its own, and points the environment at it."""

    def make():
        made = Project(tmp_path_factory.mktemp("other"), new_database())
        for name, value in made.variables.items():
            monkeypatch.setenv(name, value)
        return made

    return make
