import os
import pty
import subprocess
from datetime import date

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.heatmap import SHADES, heatmap
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span, subtract
from resources.core.times import MINUTE
from resources.coverage.state import Coverage
from resources.settings.model import Feed
from tests.builders import candles_csv, feed
from tests.project import COMMAND, ns


def test_one_missing_minute_shows_among_500_symbols_and_ten_years():
    symbols = [f"S{number:03d}" for number in range(500)]
    many = Feed(
        name="f",
        kind="candles",
        provider="x",
        venue="x",
        timeframe="1m",
        symbols=symbols,
        start="2014-01-01",
        end="2023-12-31",
    )
    whole, hole = Span(ns("2014-01-01"), ns("2024-01-01")), Span(ns("2020-06-15"), ns("2020-06-15") + MINUTE)
    coverage = dict.fromkeys(symbols, Coverage(held=(whole,))) | {
        "S321": Coverage(held=subtract([whole], (hole,)))
    }
    grid = heatmap(FeedState(many, feed_calendar(many), coverage, ns("2025-01-01")), rows=48, columns=244)
    assert grid.cells.shape[0] == 48
    assert grid.cells.shape[1] <= 244
    [(row, column)] = zip(*(grid.cells > 2).nonzero(), strict=True)
    assert (grid.labels[row], SHADES[grid.cells[row, column]].label) == ("S321", "not fetched")
    assert grid.days[column] <= date(2020, 6, 15) < grid.days[column + 1]


def test_gaps_draws_the_map_on_a_terminal(project):
    project.configure(feed(timeframe="1d", start="2024-01-01", end="2024-01-03"))
    project.write("data/a.csv", candles_csv(["2024-01-01", "2024-01-03"]))
    project.load("f")
    screen, terminal = pty.openpty()
    subprocess.run(
        [COMMAND, "gaps"], stdout=terminal, env=project.environment(TERM="dumb", COLUMNS="80"), check=False
    )
    shown = os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)
    assert "A ====XXXX====" in shown
    assert "= whole  X exhausted" in shown
