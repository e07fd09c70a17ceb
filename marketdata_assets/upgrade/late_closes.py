"""Up to 0.2, a daily bar past its calendar's last recorded holiday was stored as closing at midnight."""

import pyarrow as pa

from marketdata_assets.ingest.amend.amendments import next_revisions
from marketdata_assets.ingest.commit.committer import Committer
from resources.core.intervals import Span
from resources.coverage.entries import Entry, Event
from resources.coverage.state import Coverage
from resources.records.order import with_columns
from resources.records.trading_days import integers
from resources.store import ledger


def mend_late_closes(committer: Committer, symbol: str, state: Coverage) -> None:
    """Each gets a revision with the usual close. A load would not make one, as its values are the same."""
    feed, calendar = committer.feed, committer.calendar
    if not (feed.on_grid and feed.daily and state.records):
        return
    with committer.transaction([symbol]) as transaction:
        # The library may know more holidays by now, so every day is looked at.
        bars = transaction.reviewer(symbol).current(state.records)
        days, stored = integers(bars["trading_day"]), integers(bars["close_ns"])
        closes = calendar.day_closes(days)
        if not (late := (stored == calendar.day_starts(days + 1)) & (closes < stored)).any():
            return
        load, bars = transaction.new_load(symbol), bars.filter(late)
        revised = with_columns(next_revisions(bars, load.observed_at), {"close_ns": pa.array(closes[late])})
        changed = Span(*calendar.day_starts(days[late][[0, -1]] + [0, 1]).tolist())
        transaction.rows.write(load, changed, [revised])
        provenance = ledger.Provenance(
            run_id=committer.run_id,
            revised=len(bars),
            changed=changed,
            changed_days=(calendar.days_of(changed),),
        )
        entry = Entry(Event.REVIEW, changed, load.fetched_at, (changed,))
        transaction.record(load, entry, changed, provenance)
