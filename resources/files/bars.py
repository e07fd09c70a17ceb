"""What is particular to candles: when each opens, the date that it belongs to, and how long they are."""

from typing import Any

import numpy as np
import pyarrow as pa

from resources.files import spacing
from resources.files.grid import BadCell, Unreadable, as_text
from resources.files.matching import Match
from resources.files.names import REQUIRED
from resources.files.timeline import Timeline, Times, cells
from resources.kinds import Kind
from resources.records import TIME
from resources.times import DAY, MILLISECOND, SECOND


class BarTimes:
    def __init__(self, match: Match, timeline: Timeline, expected_step: int | None) -> None:
        self.match, self.timeline, self.expected_step = match, timeline, expected_step
        self.step = expected_step
        usually = match.layout.stamped_at_close or timeline.field == "close_time"
        self.at_close = timeline.options.stamp == "close" if timeline.options.stamp else usually

    def columns(self, block: pa.Table, times: Times) -> dict[str, Any]:
        instants, wall = times
        at_close = self.at_close and not self.timeline.dates_only
        if at_close:  # some write the last instant within the bar
            short = np.where(-wall % SECOND <= MILLISECOND, -wall % SECOND, 0)
            instants, wall = instants + short, wall + short
        at = self.match.fields.get("symbol")
        symbols = None if at is None else as_text(cells(block, at))
        self._settle_step(spacing.bar_spacing(instants, symbols), self._stated_step(block))
        dated = wall % DAY == 0
        if at_close:
            if self.step is None:
                raise Unreadable(
                    'its bars are stamped at the close. Give their length, like timeframe = "1m".'
                )
            dated = ((wall - self.step) % DAY == 0) | (self.step == DAY)
            instants, wall = instants - self.step, wall - 1
        dates = pa.array((wall // DAY).astype(np.int32), pa.date32(), mask=~dated)
        return {"open_time": pa.array(instants, TIME), "date": dates}

    def _settle_step(self, apart: np.ndarray, stated: int | None) -> None:
        dates_only, expected = self.timeline.dates_only, self.expected_step
        own = stated or spacing.likely_step(apart) or (DAY if dates_only else None)
        self.step = self.step or own
        if not own or not expected or own == expected:
            return
        if stated or spacing.contradicts(apart, expected) or (dates_only and expected < DAY):
            raise Unreadable(
                f"its bars are {spacing.timeframe_name(own)} apart, but the timeframe is "
                f"{spacing.timeframe_name(expected)}. Correct timeframe, or leave this file out of path."
            )

    def _stated_step(self, block: pa.Table) -> int | None:
        """The length of a bar, where the layout's closing times give it and most of them agree."""
        fields = self.match.fields
        if not self.match.layout.states_step or not fields.keys() >= {"time", "close_time"}:
            return None
        try:
            opens, closes = (
                self.timeline.stamps(cells(block[:100], fields[n])).wall for n in ("time", "close_time")
            )
        except BadCell:  # the column is not stored, so it is no reason to refuse the file
            return None
        lengths, counts = np.unique(-((opens - closes) // SECOND) * SECOND, return_counts=True)
        length = int(lengths[counts.argmax()])
        # A bar that a halt cut short has no round length.
        whole = length > 0 and (DAY % length == 0 or length % DAY == 0)
        return length if whole and counts.max() * 2 > len(opens) else None


def without_absent_bars(table: pa.Table) -> pa.Table:
    if not table["close"].null_count:
        return table
    priced = [table[name].is_valid().to_numpy() for name in REQUIRED[Kind.CANDLES]]
    return table.filter(np.logical_or.reduce(priced))
