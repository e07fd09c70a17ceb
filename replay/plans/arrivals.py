"""Replaying quotes that have only a time of arrival, where the recorder's clock was behind the venue's.

A trade then replays at the venue's time, after it arrived. A quote that arrived in between must wait for it,
or a backtest would see the quote early.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.times import FOREVER, MINUTE
from resources.kinds import Kind
from resources.records.columns import TIME
from resources.records.decimals import joined
from resources.records.order import with_columns
from resources.records.spool import Spool
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

_SLOWEST_CLOCK = MINUTE  # beyond this, it is rather the record's time that is wrong


def after_earlier_arrivals(events: pa.Table, feeds: Sequence[Feed]) -> pa.Table:
    """With each such quote just after all of its venue's ticks that arrived before it."""
    for venue in _venues_with_quotes(feeds):
        if not (leads := _leads(events, feeds, venue)).any():
            continue
        arrivals, times = _nanoseconds(events["received_at"]), integers(events["replay_at"]).copy()
        early = np.flatnonzero(leads)
        early = early[arrivals[early].argsort()]
        latest = np.append(-FOREVER, np.maximum.accumulate(arrivals[early] + leads[early]))
        quotes = _of_venue(events, feeds, venue) & pc.equal(events["kind"], "quote").to_numpy()
        quotes &= events["quoted_at"].is_null().to_numpy()
        waits = latest[arrivals[early].searchsorted(arrivals[quotes], "right")] + 1
        times[quotes] = np.maximum(times[quotes], waits)
        events = with_columns(events, {"replay_at": pa.array(times, TIME)})
    return events


class ReplaySpool:
    """Events that wait on disk, and come back in the order of their replay."""

    def __init__(self, folder: Path, feeds: Sequence[Feed]) -> None:
        self._spool, self._feeds, self._lead = Spool(folder), feeds, 0

    def add(self, events: pa.Table) -> None:
        self._spool.add_run(events, "replay_at")
        for venue in _venues_with_quotes(self._feeds):
            self._lead = int(_leads(events, self._feeds, venue).max(initial=self._lead))

    def take(self) -> Iterator[pa.Table]:
        """Each table has all the events of its instants, in no order. The next one has later instants."""
        tables = self._spool.take_merged("replay_at")
        if not self._lead:
            yield from tables
            return
        held: list[pa.Table] = []
        for table in tables:
            events = after_earlier_arrivals(joined([*held, table]), self._feeds)
            # The ticks that arrived before then have all been seen.
            settled = integers(events["replay_at"]) <= integers(table["replay_at"]).max() - self._lead
            held = [events.filter(~settled)]
            if settled.any():
                yield events.filter(settled)
        yield from held


def _venues_with_quotes(feeds: Sequence[Feed]) -> set[str]:
    return {feed.venue for feed in feeds if feed.kind is Kind.QUOTES}


def _leads(events: pa.Table, feeds: Sequence[Feed], venue: str) -> Ints:
    """How long before it happened each of that venue's ticks seems to have arrived. Most have 0."""
    leads, arrivals = np.zeros(len(events), np.int64), events["received_at"].cast(pa.int64())
    for kind in {feed.kind for feed in feeds if feed.kind.spec.clocks}:
        happened = events[kind.spec.venue_clock or kind.time_field].cast(pa.int64())
        if (lead := pc.subtract(happened, arrivals)).null_count < len(events):
            leads = np.maximum(leads, _nanoseconds(lead))
    if leads.any():
        leads[(leads > _SLOWEST_CLOCK) | ~_of_venue(events, feeds, venue)] = 0
    return leads


def _of_venue(events: pa.Table, feeds: Sequence[Feed], venue: str) -> np.ndarray:
    return pc.is_in(events["feed"], pa.array([feed.name for feed in feeds if feed.venue == venue])).to_numpy()


def _nanoseconds(column: pa.ChunkedArray) -> Ints:
    return integers(column.cast(pa.int64()).fill_null(0))
