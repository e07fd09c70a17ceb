"""Giving ticks that were stored with one time their other. It corrects nothing, so none is stored twice."""

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.reconcile.matching import codes, combined, pairs
from resources.core.intervals import Span
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.records import Load, RecordStore


def add_second_clocks(
    store: RecordStore, load: Load, incoming: pa.Table, stored: pa.Table
) -> tuple[pa.Table, Span | None]:
    """Gives the stored rows as they now are, and the time that those which changed lie in."""
    spec = store.feed.kind.spec
    if not (clock := next((name for name in spec.clocks if incoming[name].null_count < len(incoming)), None)):
        return stored, None
    lacking = np.flatnonzero(pc.and_(stored[clock].is_null(), stored["retracted_by"].is_null()).to_numpy())
    if not len(lacking):
        return stored, None
    names = ["time_ns", *spec.identity, *(field.name for field in spec.values)]
    rows = pa.concat_tables([incoming.select([*names, clock]), stored.select([*names, clock])])
    keys, count = combined(*(codes(rows, name) for name in names)), len(incoming)
    # One that equals a stored tick in both of its times is that tick.
    standing = count + np.flatnonzero(stored["retracted_by"].is_null().to_numpy())
    known, twins = pairs(np.arange(count), standing, combined(keys, codes(rows, clock)))
    timed = np.flatnonzero(incoming[clock].is_valid().to_numpy())
    new, old = pairs(np.setdiff1d(timed, known), np.setdiff1d(count + lacking, twins), keys)
    if not len(new):
        return stored, None
    gained = (
        stored.select(["time_ns", "replay_sequence"])
        .take(old - count)
        .append_column(clock, incoming[clock].take(new))
    )
    times = integers(gained["time_ns"])
    span = Span(int(times.min()), int(times.max()) + 1)
    store.add_clock(load, span, gained)
    sources = np.arange(len(rows))
    sources[old] = new
    return stored.set_column(stored.column_names.index(clock), clock, rows[clock].take(sources[count:])), span
