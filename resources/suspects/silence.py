"""Regular hours with no records, or only filler bars, far beyond what the symbol does on nearby days."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resources.calendars.calendar import Calendar, Ints, contain
from resources.calendars.grid import bar_grid
from resources.core.intervals import Span, union
from resources.core.times import MINUTE
from resources.coverage.flags import Flag, Label
from resources.coverage.state import Coverage
from resources.coverage.symptoms import Symptom
from resources.settings.model import Feed
from resources.suspects.rollups import Rollups, block_days, windows

_SHORTEST = 30 * MINUTE
# For a day with this many records a slot. Halts and the calls of auctions last up to a quarter of an hour.
_BUSY, _SHORTEST_IF_BUSY = 10, 16 * MINUTE
# A silence is suspect where chance would give it less than once in e to this power.
_SURPRISE = 20
_ENOUGH_SLOTS = 20  # with records, to show a habit
_THIN = 0.05  # a symbol whose volume falls to this share of its usual on some days may have a day with none


@dataclass(frozen=True, eq=False)
class Slots:
    """The bars' slots, or the minutes, in which a silence could show. Holes and closed time are left out."""

    starts: Ints
    ends: Ints
    days: Ints
    counts: Ints  # of records, filler aside
    volumes: np.ndarray
    filler: np.ndarray
    doubted: np.ndarray  # silent, with no proof that nothing traded

    @cached_property
    def _active_before(self) -> Ints:
        return np.append(0, np.cumsum(self.counts > 0))

    def active(self, first: Ints, end: Ints) -> Ints:
        return self._active_before[end] - self._active_before[first]


def slots_of(feed: Feed, calendar: Calendar, rollups: Rollups, state: Coverage) -> Slots:
    grid = bar_grid(calendar, max(feed.step, MINUTE), state.anchor)
    times = rollups["first_ns"]
    days = np.unique(calendar.day_numbers(times))
    firsts, ends = (grid.slots_before(calendar.day_starts(edge)) for edge in (days, days + 1))
    numbers = np.repeat(firsts - np.cumsum(ends - firsts) + ends - firsts, ends - firsts)
    numbers += np.arange(len(numbers))
    starts, ends = grid.bounds_of(numbers)
    filled = grid.slots_of(times)
    at = np.searchsorted(numbers, filled)
    inside = np.append(numbers, -2)[at] == filled
    records = rollups["count"] * rollups["active"]
    counts = np.bincount(at[inside], records[inside], len(numbers)).astype(np.int64)
    filler = (np.bincount(at[inside], minlength=len(numbers)) > 0) & (counts == 0)
    proven = contain(union(state.vouched, state.id_proven), starts)
    held = state.whole
    kept = (counts > 0) | filler | contain(held, starts) & contain(held, ends - 1)
    volumes = np.bincount(at[inside], rollups["volume"][inside], len(numbers))
    doubted = filler | (counts == 0) & ~proven
    columns = starts, ends, calendar.day_numbers(starts), counts, volumes, filler, doubted
    return Slots(*(column[kept] for column in columns))


def long_silences(feed: Feed, calendar: Calendar, slots: Slots) -> tuple[Ints, Ints]:
    """The places at which each begins and ends, cut at the edges of days."""
    if not len(slots.starts):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    adjoins = calendar.expected_hours(feed).next_open(slots.ends[:-1]) >= slots.starts[1:]
    goes_on = np.append(False, slots.doubted[:-1] & adjoins) & slots.doubted
    runs = np.cumsum(~goes_on)
    days = slots.days - slots.days[0]
    is_busy = (np.bincount(days, slots.counts) >= _BUSY * np.bincount(days))[days]
    shortest = feed.max_silence or np.where(is_busy, _SHORTEST_IF_BUSY, _SHORTEST)
    long = slots.doubted & (np.bincount(runs, slots.ends - slots.starts)[runs] >= shortest)
    same_piece = goes_on & (np.diff(slots.days, prepend=slots.days[0]) == 0 if not feed.daily else True)
    return np.flatnonzero(long & ~same_piece), np.flatnonzero(long & ~np.append(same_piece[1:], False)) + 1


def silence_flags(feed: Feed, calendar: Calendar, slots: Slots) -> Iterator[tuple[Label, Flag]]:
    firsts, ends = long_silences(feed, calendar, slots)
    if feed.daily:  # each day is judged in its own block, as part of its run
        lengths = ends - firsts
        places = np.repeat(firsts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        runs, (firsts, ends) = np.repeat([firsts, ends], lengths, axis=1), (places, places + 1)
    else:
        runs = np.array([firsts, ends])
    for chosen, window in windows(feed, calendar, slots.starts, firsts):
        which = np.searchsorted(firsts, chosen)
        first, end = np.clip(runs[:, which], window.start, window.stop)
        surprise = _surprise(feed, calendar, slots, window, first, end)
        for at, score in zip(which.tolist(), surprise.tolist(), strict=True):
            span = Span(int(slots.starts[firsts[at]]), int(slots.ends[ends[at] - 1]))
            filler = slots.filler[firsts[at] : ends[at]].any()
            if feed.max_silence or score >= _SURPRISE:
                yield Label.SILENCE, Flag(span, symptom=Symptom.FLAT_BARS if filler else Symptom.NO_RECORDS)
            elif filler and np.isnan(score):
                yield Label.IDLE, Flag(span)


def _surprise(
    feed: Feed, calendar: Calendar, slots: Slots, window: slice, first: Ints, end: Ints
) -> np.ndarray:
    """Of each silence, the negative log of its chance; NaN where nothing shows a habit."""
    lengths, everywhere = end - first, slots.active(np.array([window.start]), np.array([window.stop]))[0]
    # A coarse bar that is idle, where hardly any other is, says enough by itself.
    others = window.stop - window.start - lengths
    alone = (feed.step >= 15 * MINUTE) & (everywhere >= _ENOUGH_SLOTS) & (everywhere >= 0.99 * others)
    if feed.daily:
        surprise = _chance(lengths, everywhere / (others + 1)) if everywhere >= _ENOUGH_SLOTS else np.nan
        volumes = slots.volumes[window][slots.volumes[window] > 0]
        thin = len(volumes) > 0 and volumes.min() < _THIN * np.median(volumes)
        return np.where(alone & (not thin), np.inf, surprise)
    days = slots.days[first]
    day_first, day_end = (np.searchsorted(slots.days, days, side) for side in ("left", "right"))
    own, rest = slots.active(day_first, day_end), day_end - day_first - lengths
    records = np.append(0, np.cumsum(slots.counts[window]))
    dense = (records[day_end - window.start] - records[day_first - window.start] >= 1000) & (own >= 3)
    # The day itself says less than others do, since it is busier at some hours than at others.
    surprise = np.where(
        (own >= 1.5 * _ENOUGH_SLOTS) | dense, _chance(lengths, own / (rest + 1)) / 1.5, np.nan
    )

    nearby = (days // block_days(feed) - 1)[:, None] * block_days(feed) + np.arange(3 * block_days(feed))
    shifts = calendar.day_starts(nearby) - calendar.day_starts(days)[:, None]
    there = [
        np.searchsorted(slots.starts, edge[:, None] + shifts)
        for edge in (slots.starts[first], slots.ends[end - 1])
    ]
    whole = [np.searchsorted(slots.days, nearby, side) for side in ("left", "right")]
    usable = (
        (nearby != days[:, None])
        & (2 * (there[1] - there[0]) >= lengths[:, None])
        & (slots.active(*whole) > 0)
    )
    seen, other_days = np.maximum(there[1] - there[0], 1), usable.sum(axis=1)
    # The lower quartile, so that quiet weekends count as habit, and a damaged day or two do not.
    shares = np.sort(np.where(usable, slots.active(*there) / seen, np.inf), axis=1)
    share = shares[np.arange(len(first)), np.maximum(other_days - 1, 0) // 4 + (other_days > 1)]
    share = np.minimum(share, 1 - 1 / ((seen * usable).sum(axis=1) + 2))
    # A day that is slow throughout may be slow here too.
    outside = (slots.active(*whole) - slots.active(*there)) * usable
    elsewhere = outside.sum(axis=1) / np.maximum(other_days, 1)
    pace = np.clip(own / np.maximum(elsewhere, 1e-9), 0.25, 1)
    pace[(elsewhere < 1) | (share > 0.95)] = 1
    surprise = np.where(other_days > 0, _chance(lengths, share) * pace, surprise)
    return np.where(alone & (other_days > 0) & (share > 0.5), np.inf, surprise)


def _chance(lengths: Ints, share_active: np.ndarray) -> np.ndarray:
    return lengths * -np.log1p(-share_active)
