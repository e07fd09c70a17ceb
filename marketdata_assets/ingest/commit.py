"""One load: a symbol's rows and the record of what they cover, in one transaction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.buffer import LoadBuffer, Origin
from marketdata_assets.ingest.claims import Evidence, claim
from marketdata_assets.ingest.outcome import stored_by_day
from marketdata_assets.ingest.summary import LoadSummary, real_rows, summarize
from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span, clip
from resources.core.times import day_number
from resources.coverage.entries import Entry, Event
from resources.coverage.findings import Finding
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection, lock_symbol
from resources.postgres.statements import day_ranges
from resources.providers.base import Instrument
from resources.settings.model import Feed
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.feeds import refuse_if_superseded
from resources.store.findings import replace_findings
from resources.store.instruments import note_instrument
from resources.store.records import INSERTED, REVISED, Load, RecordStore

_SOURCES_NAMED = 1000


@dataclass(frozen=True)
class Committer:
    connection: Connection
    feed: Feed
    calendar: Calendar
    run_id: str | None
    now: Callable[[], int]

    def load(
        self,
        symbol: str,
        span: Span,
        buffer: LoadBuffer,
        evidence: Evidence,
        instrument: Instrument,
        requests: list[str],
    ) -> tuple[LoadSummary, Ints, Ints]:
        """What the records were, and how many were inserted and revised on each of their days."""
        connection, feed, calendar = self.connection, self.feed, self.calendar
        first_day, last_day = map(day_number, calendar.days_of(span))
        seen = summarize(feed, buffer.read(first_day, last_day))
        months = np.concatenate([seen.firsts, seen.lasts]).astype("datetime64[ns]").astype("datetime64[M]")
        store = record_store(connection, feed)
        store.prepare(np.unique(months).astype(str).tolist())
        restates = () if feed.kind.spec.revised else clip(evidence.restates, span)
        with connection.transaction():
            lock_symbol(connection, feed.name, symbol)
            refuse_if_superseded(connection, feed)
            before = ledger.read_coverage(connection, feed.name, [symbol]).get(symbol, Coverage())
            load = Load(
                id=ledger.next_load_id(connection),
                symbol=symbol,
                span=span if restates else seen.records or span,
                fetched_at=evidence.at,
                observed_at=max(self.now(), evidence.at),
                rows=lambda: _numbered(buffer.read(first_day, last_day)),
                maybe_stored=bool(before.records and not before.records.within(span).empty),
                sources_overlap=seen.sources_overlap,
                may_repeat=seen.may_repeat,
                restates=restates,
            )
            inserted, revised, changed, amiss = _write(store, load, seen)
            claimed = claim(feed, calendar, span, evidence, seen, before.anchor)
            seen_again = map(day_ranges, (calendar.day_runs(seen.days), map(calendar.days_of, restates)))
            findings = [*seen.findings, *claimed.findings, *amiss]
            replace_findings(connection, feed.name, symbol, load.id, span, *seen_again, findings=findings)
            note_instrument(connection, feed, symbol, load.id, evidence.at, instrument.attributes)
            provenance = ledger.Provenance(
                source="\n".join(
                    list(dict.fromkeys(filter(None, [*seen.sources, *requests])))[:_SOURCES_NAMED]
                ),
                run_id=self.run_id,
                inserted=int(inserted.sum()),
                duplicated=int((seen.counts - inserted - revised).sum()),
                revised=int(revised.sum()),
                changed_days=tuple(calendar.day_runs(seen.days[inserted + revised > 0])),
                changed=changed,
                present=claimed.present,
            )
            ledger.append(connection, feed, symbol, claimed.entry, provenance, load.id)
        return seen, inserted, revised

    def failure(
        self, symbol: str, span: Span, evidence: Evidence, cause: str, *, lasting: bool = False
    ) -> None:
        with self.connection.transaction():
            lock_symbol(self.connection, self.feed.name, symbol)
            refuse_if_superseded(self.connection, self.feed)
            entry = Entry(
                Event.FAILURE, span, evidence.at, note=cause, lasting=lasting, rechecked=evidence.rechecked
            )
            ledger.append(self.connection, self.feed, symbol, entry, ledger.Provenance(run_id=self.run_id))


def _write(store: RecordStore, load: Load, seen: LoadSummary) -> tuple[Ints, Ints, Span, list[Finding]]:
    nothing = Span(0, 0)
    if not (seen.records or load.restates) or store.append(load):
        return seen.counts, np.zeros_like(seen.counts), seen.records or nothing, []
    outcomes = store.merge(load)
    stored = [outcome for outcome in outcomes if outcome.finding in (INSERTED, REVISED)]
    changed = Span(min(o.first_ns for o in stored), max(o.last_ns for o in stored) + 1) if stored else nothing
    amiss = [outcome for outcome in outcomes if outcome.finding not in (INSERTED, REVISED)]
    return *stored_by_day(seen, stored), changed, amiss


def _numbered(parts: Iterator[tuple[Origin, pa.Table]]) -> Iterator[pa.Table]:
    numbers: dict[str, int] = {}
    for origin, rows in parts:
        rows = real_rows(rows)
        rows = rows.append_column(
            "source", pa.repeat(numbers.setdefault(origin.name, len(numbers)), len(rows))
        )
        yield rows.append_column("rank", pa.repeat(origin.rank, len(rows)))
