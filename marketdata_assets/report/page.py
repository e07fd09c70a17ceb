"""Gathering what the report says of each feed, and writing the page."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from math import inf
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from marketdata_assets.freshness.decision import as_line
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_file_trouble
from marketdata_assets.freshness.triage import Cause, causes, overview
from marketdata_assets.report.charts import depth_chart, heat_chart, price_chart
from resources.core.errors import MarketdataError
from resources.core.times import to_datetime
from resources.core.wording import counted
from resources.coverage.advice import Advice, advise, period
from resources.coverage.flags import Label
from resources.coverage.gaps import Gap, Reason, State
from resources.postgres.locks import Connection

MOST_CHARTS, MOST_CAUSES = 500, 500  # of a feed, and under one of its headings


@dataclass(frozen=True)
class Section:
    state: FeedState
    heat: dict[str, Any] | None
    causes: dict[str, list[Cause]]  # by heading
    suspects: list[tuple[Advice, dict[str, Any]]]
    uncharted: int
    accepted: int
    file_trouble: str | None

    @property
    def badness(self) -> tuple[int, bool, int]:
        """An error, then a hole, then a doubt, and among those alike the one with the most time."""
        owed = self.state.owed
        length = sum(gap.span.end - gap.span.start for gap in owed)
        return self.state.decision.status.exit_status, any(not gap.in_doubt for gap in owed), length


def _gravity(state: FeedState, gap: Gap) -> tuple[float, int]:
    """Of a suspect: an impossible price is the worst, then the largest jump, then the longest doubt."""
    factor = inf if gap.reason is Reason.BAD_PRICE else 0
    for label in (Label.STEP, Label.SPIKE):
        flags = state.coverage[gap.symbol].flags.get(label, ())
        first = bisect_left(flags, gap.span.start, key=lambda flag: flag.span.end)
        end = bisect_right(flags, gap.span.end, key=lambda flag: flag.span.start)
        factor = max([factor, *(max(flag.size, 1 / flag.size) for flag in flags[first:end] if flag.size)])
    return factor, gap.span.end - gap.span.start


def read_section(connection: Connection, state: FeedState) -> Section:
    grouped = causes(state, state.owed)
    gravity = cache(partial(_gravity, state))
    doubts = [sorted(c.gaps, key=gravity, reverse=True) for c in grouped if c.hull.state is State.SUSPECT]
    doubts.sort(key=lambda gaps: gravity(gaps[0]), reverse=True)
    # One of each cause before the second of any, so that one bad symbol cannot take all the charts.
    places = sorted((turn, at) for at, gaps in enumerate(doubts) for turn in range(len(gaps)))
    charted = sorted((doubts[at][turn] for turn, at in places[:MOST_CHARTS]), key=gravity, reverse=True)
    # A suspect with a cause of its own is shown once, with its chart.
    drawn = set(charted)
    shown = (cause for cause in grouped if len(cause.gaps) > 1 or cause.gaps[0] not in drawn)
    chart = depth_chart if state.feed.kind.spec.cumulative else price_chart
    return Section(
        state,
        heat_chart(state),
        {heading: list(alike) for heading, alike in groupby(shown, key=lambda cause: cause.heading)},
        [(advise(state.feed, state.calendar, gap), chart(connection, state, gap)) for gap in charted],
        uncharted=len(places) - len(charted),
        accepted=sum(gap.state is State.ACCEPTED for gap in state.gaps),
        file_trouble=read_file_trouble(connection, state),
    )


def write_report(sections: Sequence[Section], project: str, now: int, out: Path) -> None:
    sections = sorted(sections, key=lambda section: section.badness, reverse=True)
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = pages.get_template("page.html").render(
        {"sections": sections, "project": project, "made": to_datetime(now), "plotly": get_plotlyjs()},
        **{helper.__name__: helper for helper in (as_line, counted, overview, period)},
        most_causes=MOST_CAUSES,
    )
    try:
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise MarketdataError(f"{out} cannot be written: {error.strerror or error}.") from error
