"""A book's best levels at regular times, and which of its rows can be given out at all."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from resources.books.chain import in_snapshot
from resources.books.rebuilding import NO_BOOK, Rebuild
from resources.calendars.calendar import Ints, contain
from resources.core.intervals import Span, Spans
from resources.core.threads import overlapped
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.columns import TIME, event_schema, level_columns
from resources.records.tables import pc
from resources.records.trading_days import integers

_LEVELS_AT_ONCE = 2**18
_NO_ROWS = event_schema([Kind.BOOK]).empty_table()


def are_known(rows: pa.Table, unknown: Spans) -> np.ndarray:
    """Of one symbol's whole instants. A gap's last messages may have the time of its snapshot."""
    times, flags = integers(rows["updated_at"]), in_snapshot(rows)
    known = ~contain(unknown, times)
    ends = np.array([span.end for span in unknown], np.int64)
    for first, end in zip(times.searchsorted(ends), times.searchsorted(ends, "right"), strict=True):
        known[first:end] = np.logical_or.accumulate(flags[first:end])
    return known


def venue_times(rows: pa.Table, last: int) -> Ints:
    """They never go back, so that messages keep their order. One with none has its own time."""
    sent = integers(pc.coalesce(rows["sent_at"], rows["updated_at"]))
    return np.maximum.accumulate(np.maximum(sent, last))


def samples(
    tables: Iterable[pa.Table], span: Span, step: int, depth: int, unknown: Spans, *, by_venue: bool
) -> Iterator[pa.Table]:
    """One symbol's book at each multiple of `step` in `span`, from tables of whole instants."""
    start, levels, last, lag = -(-span.start // step) * step, NO_BOOK, -FOREVER, 0

    def applied(rows: pa.Table) -> tuple[pa.Table, Rebuild]:
        nonlocal levels
        rebuild = Rebuild(levels, rows)
        levels = rebuild.book()
        return rows, rebuild

    for rows, rebuild in overlapped(applied, chain(filter(len, tables), [_NO_ROWS])):
        own = integers(rows["updated_at"])
        times = venue_times(rows, last) if by_venue else own
        # What is unknown is so from the later of a message's two times, which lags the venue's.
        lags = np.append(lag, own - times)
        last = int(times[-1]) if len(rows) else FOREVER
        while start < (end := min(last, span.end, start + step * (_LEVELS_AT_ONCE // depth))):
            grid = np.arange((end - start - 1) // step + 1) * step + start
            ends = times.searchsorted(grid, "right")
            yield _sampled(rebuild, grid, ends, ~contain(unknown, grid + lags[ends]), depth)
            start = int(grid[-1]) + step
        if start >= span.end:
            return
        lag = int(lags[-1])


def _sampled(rebuild: Rebuild, grid: Ints, ends: Ints, known: np.ndarray, depth: int) -> pa.Table:
    distinct, places = np.unique(ends, return_inverse=True)
    tops = rebuild.tops(distinct, depth)
    known_depths = rebuild.known_depths(distinct, tops)[places]
    known = known & (known_depths >= 0)
    by_level = np.where(known, tops[places].T, -1).ravel()
    prices, sizes = (rebuild.values(name, by_level) for name in ("price", "size"))
    columns = [
        each.slice(at, len(grid)) for at in range(0, len(by_level), len(grid)) for each in (prices, sizes)
    ]
    return pa.table(
        [pa.array(grid, TIME), *columns, pa.array(known_depths, mask=~known)],
        names=["time", *level_columns(depth), "known_depth"],
    )
