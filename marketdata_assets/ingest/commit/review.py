"""Running the rules for suspect gaps over what has changed, with as much of its surroundings as they need."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.reconcile.changes import Rebase
from marketdata_assets.ingest.commit.rows import BatchRows
from marketdata_assets.ingest.commit.summary import record_rollups
from resources.calendars.calendar import Calendar, feed_calendar
from resources.core.intervals import Span, clip, subtract, union
from resources.core.times import FOREVER, MINUTE
from resources.coverage.flags import Flag, Label, Review, flagged
from resources.coverage.gaps import as_configured
from resources.coverage.state import Coverage
from resources.postgres.locks import Connection
from resources.providers.registry import BUILT_IN
from resources.records.tables import pc
from resources.records.trading_days import integers, spanning
from resources.settings.model import Feed
from resources.store.backends import record_store
from resources.store.file_index import SHARED_IDS, Stretch, whole_files
from resources.store.minutes import MinuteStore
from resources.store.records import current_rows
from resources.suspects.edges import edge_flags
from resources.suspects.ids import far_jumps, id_flags
from resources.suspects.prices import odd_prices, price_flags
from resources.suspects.rollups import NO_ROLLUPS, Rollups, blocks_around, by_minute, within
from resources.suspects.silence import Slots, long_silences, silence_flags, slots_of
from resources.suspects.volume import lost_trades

_PLAIN_MOVE = np.log(1.25)  # a smaller one could be a step of the market's own
_OF_PRICES = (Label.STEP, Label.FIRST, Label.SPIKE, Label.BAD_PRICE)
_OF_IDS, _OF_SILENCES = (Label.ID_RUN, Label.ID_JUMP), (Label.SILENCE, Label.IDLE)


class Minutes(NamedTuple):
    """All the rollups in a span, which the caller has at hand."""

    span: Span = Span(0, 0)
    rollups: Rollups = NO_ROLLUPS


NO_MINUTES = Minutes()


@dataclass(frozen=True)
class Reviewer:
    """For one symbol. The caller holds its lock, and puts the reviews into its ledger entry."""

    connection: Connection
    feed: Feed
    calendar: Calendar
    symbol: str
    store: BatchRows | None = None  # where it may hold rows back

    @cached_property
    def _rows(self) -> BatchRows:
        return self.store or BatchRows(record_store(self.connection, self.feed), [self.symbol])

    def _versions(self, span: Span) -> pa.Table:
        return self._rows.versions(self.symbol, span)

    @property
    def minutes(self) -> MinuteStore:
        return self._rows.minutes

    def keep(self, known: Minutes) -> None:
        if by_minute(self.feed) and not known.span.empty:
            self.minutes.replace(self.symbol, *known)

    def recount(self, span: Span) -> None:
        """Make the minutes again from the rows."""
        if by_minute(self.feed):
            for day in each_day(self.calendar, whole_minutes(span)):
                self.keep(Minutes(day, record_rollups(self.feed, self.current(day))))
            self.minutes.flush()

    def current(self, span: Span) -> pa.Table:
        """The records that stand, each in its latest revision."""
        return current_rows(self.feed.kind, self._versions(span))

    def judge(self, state: Coverage, changed: Span, known: Minutes = NO_MINUTES) -> Iterator[Review]:
        feed, calendar, state = self.feed, self.calendar, as_configured(self.feed, state)
        if not (state.records and feed.kind.spec.prices) or feed.signed:
            return
        near = self.with_neighbours(state, changed)
        judged = self.with_neighbours(state, blocks_around(feed, calendar, changed, 1))
        around = self.with_neighbours(state, blocks_around(feed, calendar, judged, 1))
        # Most loads need no records but those of the days beside them, to see that no rule can find anything.
        if not self._needs_weeks(state, near, judged, around):
            known = Minutes(near, self.rollups(state, near, known))
            if not self._unusual(known.rollups, self._slots(state, known.rollups, near), near):
                return
        rollups = self.rollups(state, around, known)
        yield from _reviews(_OF_PRICES, judged, price_flags(feed, calendar, rollups, state.records.start))
        yield from (ids := _reviews(_OF_IDS, judged, self._id_flags(state, rollups)))
        slots = self._slots(state := state.after(ids), rollups, around)
        yield from _reviews(_OF_SILENCES, judged, silence_flags(feed, calendar, slots) if slots else ())
        edges = (
            edge_flags(feed, calendar, rollups, state, judged, self._whole_files) if _has_edges(feed) else ()
        )
        yield from _reviews([Label.EDGE], judged, edges)
        if unusual := self._unusual(rollups[within(rollups, judged)], slots, judged):
            yield Review(Label.UNUSUAL, (), (Flag(blocks_around(feed, calendar, unusual, 1)),))

    def _needs_weeks(self, state: Coverage, near: Span, judged: Span, around: Span) -> bool:
        """Whether a load may change a verdict, though the days beside it are as usual."""
        standing = (
            flagged(state.flags, label) for label in (*_OF_PRICES, *_OF_IDS, *_OF_SILENCES, Label.EDGE)
        )
        if clip(flagged(state.flags, Label.UNUSUAL), near) or clip(union(*standing), judged):
            return True
        return self._judges_ids(state) or (_has_edges(self.feed) and not _is_proven(state, around))

    def _judges_ids(self, state: Coverage) -> bool:
        return self.feed.kind.spec.counts_ids and self.feed.dense_ids is not False and not state.id_runs

    def _slots(self, state: Coverage, rollups: Rollups, span: Span) -> Slots | None:
        """None where no silence in `span` can be in doubt. Only bars can be filler."""
        feed = self.feed
        if not feed.can_be_silent or (feed.daily and rollups["active"].all()):
            return None
        is_proven = not feed.on_grid and _is_proven(state, span)
        return None if is_proven else slots_of(feed, self.calendar, rollups, state)

    def compare(self, state: Coverage, candles: Feed, of_candles: Coverage, changed: Span) -> Review:
        """These trades against the bars of `candles` on the days that `changed` touches."""
        theirs = Reviewer(self.connection, candles, feed_calendar(candles), self.symbol)
        days = theirs.calendar.whole_days(Span(changed.start - candles.step, changed.end + candles.step))
        around = Span(days.start - candles.step, days.end + candles.step)
        # A filled bar's volume is another source's, and unjudged trades are in no minute yet.
        held = subtract(clip(state.whole, around), union(of_candles.filled, filter(None, [state.unjudged])))
        if not held:
            return Review(Label.LOST_TRADES, (days,), source=candles.name)
        bars = theirs.current(around.within(Span(held[0].start, held[-1].end)))
        if not candles.daily:
            bars = bars.filter(self.calendar.hours.contain(integers(bars["time_ns"])))
        reach = Span(around.start, int(integers(bars["close_ns"]).max(initial=around.end)) + 1)
        trades = self.minutes.read(self.symbol, reach)
        lost = lost_trades(self.feed, candles, bars, trades, held)
        inside = tuple(
            flag._replace(span=span) for flag in lost if not (span := flag.span.within(days)).empty
        )
        return Review(Label.LOST_TRADES, (days,), inside, candles.name)

    def rebased(self, state: Coverage, rebase: Rebase) -> Iterator[Review]:
        """The bars before a rebase are in doubt, unless it undoes an earlier one or they agree with it."""
        edge, factor = rebase.edge, rebase.factor
        older = Span(state.records.start if state.records else edge, edge)
        undone = tuple(
            flag.span
            for flag in state.flags.get(Label.REBASED, ())
            if flag.span.end == edge and abs(flag.size * factor - 1) <= abs(factor - 1) / 4 / max(factor, 1)
        )
        if undone:
            yield Review(Label.REBASED, undone)
        elif not older.empty and not self._older_bars_agree(state, edge, rebase.field, factor):
            yield Review(Label.REBASED, (older,), (rebase.flag(older),))

    def _older_bars_agree(self, state: Coverage, edge: int, field: str, factor: float) -> bool:
        """With the bar at `edge`, which has moved by `factor`: they moved too, or it came to their level."""
        span = Span(self.with_neighbours(state, Span(edge, edge + 1)).start, edge + 1)
        rows = self._versions(span)
        times, values = integers(rows["time_ns"]), pc.cast(rows[field], pa.float64()).to_numpy()
        if not (count := int(times.searchsorted(edge))):
            return False
        with np.errstate(all="ignore"):
            step, move = np.log(values[-1] / values[count - 1]), np.log(factor)
        if abs(move) >= _PLAIN_MOVE and abs(step) < abs(step - move):
            return True
        old, new = values[[count - 2, count - 1]]
        revised = count > 1 and times[count - 2] == times[count - 1]
        return bool(revised and abs(new - old * factor) <= abs(old * (factor - 1)) / 4)

    def _id_flags(self, state: Coverage, rollups: Rollups) -> Iterator[tuple[Label, Flag]]:
        """The built-in vendors say where their ids are dense, and so do the layouts whose ids skip."""
        feed = self.feed
        if not self._judges_ids(state):
            return
        said = self._rows.id_readings if feed.from_files else []
        if feed.dense_ids or not (said if feed.from_files else feed.provider in BUILT_IN):
            yield from id_flags(feed, self.calendar, rollups)
        if SHARED_IDS[1] not in said:
            yield from far_jumps(self.calendar, rollups)

    def _whole_files(self, span: Span) -> list[Stretch]:
        return whole_files(self.connection, self.feed.name, self.symbol, self.calendar.day_range(span))

    def _unusual(self, rollups: Rollups, slots: Slots | None, span: Span) -> Span | None:
        """From the first to the last time in `span` at which a rule may find something."""
        times = rollups["first_ns"][odd_prices(self.feed, rollups)]
        if slots:
            firsts, ends = long_silences(self.feed, self.calendar, slots)
            inside = (slots.starts[firsts] < span.end) & (slots.starts[ends - 1] >= span.start)
            times = np.concatenate([times, slots.starts[firsts[inside]], slots.starts[ends[inside] - 1]])
        return spanning(times) if len(times) else None

    def with_neighbours(self, state: Coverage, span: Span) -> Span:
        """Whole days, out to the nearest on each side that has records, however far off that is."""
        hours, held = self.calendar.expected_hours(self.feed), state.whole
        earlier = (hours.trim(each) for each in reversed(clip(held, Span(-FOREVER, span.start))))
        later = (hours.trim(each) for each in clip(held, Span(span.end, FOREVER)))
        before, after = next(filter(None, earlier), None), next(filter(None, later), None)
        return self.calendar.whole_days(
            Span(before.end - 1 if before else span.start, after.start + 1 if after else span.end)
        )

    def rollups(self, state: Coverage, span: Span, known: Minutes = NO_MINUTES) -> Rollups:
        if by_minute(self.feed):
            return self.minutes.read(self.symbol, span)
        unread = subtract([span.within(state.records or span)], union([known.span]))
        parts = [
            known.rollups[within(known.rollups, span)],
            *(record_rollups(self.feed, self.current(each)) for each in unread),
        ]
        return np.concatenate(sorted(parts, key=lambda rollups: rollups["first_ns"][:1].tolist()))


def _reviews(labels: Sequence[Label], judged: Span, flags: Iterable[tuple[Label, Flag]]) -> list[Review]:
    """These flags, as far as they lie in `judged`, take the place of all others there with these labels."""
    found: dict[Label, list[Flag]] = {label: [] for label in labels}
    for label, flag in flags:
        if not (span := flag.span.within(judged)).empty:
            found[label].append(flag._replace(span=span))
    return [Review(label, (judged,), tuple(its)) for label, its in found.items()]


def _is_proven(state: Coverage, span: Span) -> bool:
    """Whether a vendor's word or a run of ids shows that nothing is lacking in the time that is held."""
    return not subtract(clip(state.held, span), union(state.vouched, state.id_proven))


def _has_edges(feed: Feed) -> bool:
    """A closing record stands for its whole day, and `max_silence` says itself what is usual."""
    closing = feed.daily or (not feed.on_grid and getattr(feed, "stamp", None) == "close")
    return feed.needs_proof and feed.can_be_silent and not (closing or feed.max_silence)


def whole_minutes(span: Span) -> Span:
    return Span(span.start - span.start % MINUTE, span.end + -span.end % MINUTE)


def each_day(calendar: Calendar, span: Span) -> Iterator[Span]:
    days = calendar.day_range(span)
    edges = calendar.day_starts(np.arange(days.start, days.end + 1)).tolist()
    return (day.within(span) for day in map(Span, edges, edges[1:]))
