"""Filling an exhausted gap with another feed's bars, where the two feeds agree on both sides of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.claims import slot_spans
from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.commit.outcome import Outcome
from marketdata_assets.ingest.commit.review import Reviewer
from marketdata_assets.ingest.commit.summary import summarize
from marketdata_assets.ingest.commit.transaction import Transaction
from marketdata_assets.ingest.commit.writing import write
from marketdata_assets.ingest.fetch.batch import Evidence, Fetched
from marketdata_assets.ingest.fetch.buffer import Origin, Parts
from resources.calendars.calendar import Hours, contain
from resources.calendars.grid import BarGrid, bar_grid
from resources.core.intervals import Span, Spans, clip, hull, intersect, subtract, union
from resources.core.times import DAY, FOREVER, format_time
from resources.core.wording import counted
from resources.coverage.entries import Entry, Event
from resources.coverage.fills import Offer, distance
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.pairing import BY_A_SPLIT, by_a_split
from resources.coverage.state import Coverage
from resources.coverage.symptoms import Symptom
from resources.records.tables import floats
from resources.records.trading_days import integers
from resources.settings.values import basis_points
from resources.store.findings import Found
from resources.store.records import stored_columns

_REACH = 20  # bars on each side of a gap, among which the two feeds may share one


def fill(committer: Committer, offer: Offer, wanted: Spans, outcome: Outcome) -> str | None:
    """The parts of the offer that lie in `wanted`. Gives a sentence on how it went."""
    feed, symbol, source = committer.feed, offer.gap.symbol, offer.source.feed.name
    if not (spans := intersect(offer.spans, wanted)):
        return None
    committer.make_room(
        np.append(np.arange(spans[0].start - feed.step, spans[-1].end, DAY), spans[-1].end - 1)
    )
    with committer.transaction([symbol], reading=[source]) as transaction:
        before = transaction.coverage(symbol)
        if not (spans := subtract(spans, union(before.whole, before.filled, before.excluded_spans))):
            return None
        sides = _Sides(transaction, offer, before)
        bars, refusal = sides.acceptable(spans)
        filled = slot_spans(sides.grid, integers(bars["time_ns"]), sides.hours)
        why, key = f"{source} did not fill it, as {refusal}.", feed.fill_key(source)
        unfilled = tuple(Flag(span, 0, Symptom.REFUSED, key, (why,)) for span in subtract(spans, filled))
        reviews = (
            Review(Label.FILLED, (), tuple(Flag(span, source=source) for span in filled)),
            Review(Label.UNFILLED, spans, unfilled, key),
        )
        if not before.news(reviews):
            return f"{symbol}: {why}"
        load, days = transaction.new_load(symbol), committer.calendar.whole_days(hull(spans))
        parts = Parts.of(Origin(source, 0, dense_ids=False), bars.select(stored_columns(feed.kind)))
        fetched = Fetched(symbol, days, parts, Evidence(load.fetched_at))
        written = write(transaction, load, fetched, seen := summarize(feed, parts))
        transaction.findings.append(Found(symbol, load.id, seen.findings))
        provenance = replace(
            written.provenance(committer.calendar),
            source=f"{source} {offer.symbol}",
            run_id=committer.run_id,
            present=filled,
            provider="fill_from",
        )
        entry = Entry(Event.FILL, fetched.span, load.fetched_at, reviews=reviews, records=seen.records)
        transaction.record(load, entry, written.changed, provenance, written.minutes)
    outcome.add(written)
    return f"{symbol}: filled {counted(len(bars), 'bar')} from {source}." if len(bars) else f"{symbol}: {why}"


@dataclass(frozen=True)
class _Sides:
    """The two feeds' bars around one gap."""

    transaction: Transaction
    offer: Offer
    state: Coverage

    @property
    def grid(self) -> BarGrid:
        return bar_grid(self.transaction.calendar, self.transaction.feed.step, self.state.anchor)

    @property
    def hours(self) -> Hours:
        return self.transaction.calendar.expected_hours(self.transaction.feed)

    def acceptable(self, spans: Spans) -> tuple[pa.Table, str]:
        """The source's bars for these parts of the gap, and why it leaves any of them unfilled."""
        gap = self.offer.gap.span
        # A bar that counts from the clock hour opens before the market, and so before the gap.
        bars = self.theirs(Span(gap.start - self.transaction.feed.step, gap.end))
        times = integers(bars["time_ns"])
        on_grid = (self.grid.slots_of(times) >= 0) & (self.grid.slot_starts(times) == times)
        bars = bars.filter(on_grid & contain((gap,), self.hours.next_open(times)))
        if len(bars) and (objection := next(self.objections(bars), None)):
            return bars.slice(0, 0), objection
        wanted = contain(spans, self.hours.next_open(integers(bars["time_ns"])))
        return bars.filter(wanted), "it has no bars for those times"

    def theirs(self, span: Span) -> pa.Table:
        feed, calendar, _ = self.offer.source
        bars = Reviewer(self.transaction.connection, feed, calendar, self.offer.symbol).current(span)
        return bars.filter(bars["close"].is_valid())

    def objections(self, offered: pa.Table) -> Iterator[str]:
        feed, sides = self.transaction.feed, {"before": self._ours_before(), "after": self._ours_after()}
        if self.offer.objection:
            yield self.offer.objection
        if not any(map(len, sides.values())):
            yield "this feed has no bars to compare it with"
        if feed.prices != self.offer.source.feed.prices and not all(map(len, sides.values())):
            yield "a split may lie in the gap, and only one of the two says in prices whether it is adjusted"
        for side, ours in sides.items():
            if not len(ours):
                continue
            time, own, other, why = self._nearest_prices(ours, offered, before=side == "before")
            [apart] = distance(feed, *(floats(pa.array([each])) for each in (own, other)))
            if not apart <= feed.fill_tolerance:
                yield (
                    f"it has {other} where this feed has {own}, {side} the gap at {format_time(time)}: "
                    f"{basis_points(apart)} apart{why}, "
                    f"and fill_tolerance is {basis_points(feed.fill_tolerance)}"
                )

    def _nearest_prices(
        self, ours: pa.Table, offered: pa.Table, *, before: bool
    ) -> tuple[int, Any, Any, str]:
        """The nearest close that both have or, with none, the step from our bar to theirs. And any cause."""
        times, near = integers(ours["time_ns"]), -1 if before else 0
        theirs = self.theirs(Span(int(times[0]), int(times[-1]) + 1))
        shared, own, other = np.intersect1d(times, integers(theirs["time_ns"]), return_indices=True)
        if len(shared):
            closes = ours["close"].take(own), theirs["close"].take(other)
            why = f" {BY_A_SPLIT}" if by_a_split(*map(floats, closes)) else ""
            return int(shared[near]), closes[0][near], closes[1][near], why
        if before:
            return int(times[-1]), ours["close"][-1], offered["open"][0], ""
        return int(times[0]), ours["open"][0], offered["close"][-1], ""

    def _ours_before(self) -> pa.Table:
        earlier = reversed(clip(self._own_time, Span(-FOREVER, self.offer.gap.span.start)))
        nearest = next(filter(None, map(self.hours.trim, earlier)), None)
        return self._ours(Span(nearest.end - self._reach, nearest.end) if nearest else Span(0, 0))

    def _ours_after(self) -> pa.Table:
        later = clip(self._own_time, Span(self.offer.gap.span.end, FOREVER))
        nearest = next(filter(None, map(self.hours.trim, later)), None)
        return self._ours(Span(nearest.start, nearest.start + self._reach) if nearest else Span(0, 0))

    def _ours(self, span: Span) -> pa.Table:
        bars = self.transaction.reviewer(self.offer.gap.symbol).current(span)
        own = contain(self._own_time, integers(bars["time_ns"]))
        return bars.filter(own & bars["close"].is_valid().to_numpy())

    @property
    def _own_time(self) -> Spans:
        return subtract(self.state.whole, self.state.filled)

    @property
    def _reach(self) -> int:
        return _REACH * self.transaction.feed.step
