"""Giving ticks that were stored with one time their other. It corrects nothing, so none is stored twice."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.commit.reconcile.matching import codes, combined, pairs
from marketdata_assets.ingest.fetch.batch import Fetched
from marketdata_assets.ingest.fetch.request import Fetcher
from resources.core.intervals import Span
from resources.coverage.entries import Entry, Event
from resources.kinds.base import KindSpec
from resources.records.trading_days import integers, spanning
from resources.store import ledger


def add_second_clocks(committer: Committer, fetcher: Fetcher, symbol: str, span: Span) -> None:
    """From the feed's files. A load would take each such tick for a correction, and keep both versions."""
    spec = committer.feed.kind.spec
    [clock] = spec.clocks
    for fetched in fetcher.fetch(symbol, span, committer.now()):
        if not isinstance(fetched, Fetched):
            continue
        if not (timed := [rows for _, rows in fetched.parts if rows[clock].null_count < len(rows)]):
            continue
        with committer.transaction([symbol]) as transaction:
            stored = transaction.reviewer(symbol).current(fetched.span)
            if not len(gained := _gained(spec, clock, timed, stored)):
                continue
            load, times = transaction.new_load(symbol), integers(gained["time_ns"])
            changed = spanning(times)
            transaction.rows.store.add_clock(load, changed, gained)
            days = (committer.calendar.days_of(changed),)
            provenance = ledger.Provenance(run_id=committer.run_id, changed_days=days, changed=changed)
            entry = Entry(Event.REVIEW, fetched.span, load.fetched_at)
            transaction.post(symbol, ledger.Posting(entry, provenance, load.id))


def _gained(spec: KindSpec, clock: str, given: Iterable[pa.Table], stored: pa.Table) -> pa.Table:
    """The stored ticks that lack the clock, each with that of the tick which equals it in all else."""
    names = ["time_ns", *spec.identity, *(field.name for field in spec.values)]
    rows = pa.concat_tables(each.select([*names, clock]) for each in (stored, *given))
    keys, timed = combined(*(codes(rows, name) for name in names)), rows[clock].is_valid().to_numpy()
    old, new = np.split(np.arange(len(rows)), [len(stored)])
    # One that equals a stored tick in both of its times is that tick.
    known, _ = pairs(new, old, combined(keys, codes(rows, clock)))
    new, old = pairs(np.setdiff1d(new[timed[new]], known), old[~timed[old]], keys)
    return stored.select(["time_ns", "replay_sequence"]).take(old).append_column(clock, rows[clock].take(new))
