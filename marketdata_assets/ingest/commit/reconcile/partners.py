"""Finding each given tick's stored partner: the same tick, or the one that it corrects."""

from collections.abc import Iterator

import numpy as np

from marketdata_assets.ingest.commit.reconcile.changes import Comparison
from marketdata_assets.ingest.commit.reconcile.matching import (
    HARDLY_ANY,
    MOST,
    NONE,
    combined,
    pairs,
    pairs_in_time,
    precision,
)
from marketdata_assets.ingest.commit.reconcile.sources import has_id
from marketdata_assets.ingest.commit.summary import numeric_ids
from resources.calendars.calendar import Ints
from resources.core.times import FOREVER
from resources.coverage.flags import Flag
from resources.coverage.symptoms import Symptom
from resources.records.trading_days import spanning


class Partners:
    """They are found from the surest evidence to the weakest."""

    def __init__(self, both: Comparison, given: Ints, times: Ints) -> None:
        self.both, self.given, self.times = both, given, times
        spec = both.feed.kind.spec
        self.named, self.ids, self.core = has_id(both), both.codes(*spec.identity), both.codes(*spec.decimals)
        self._values = combined(self.ids, both.codes(*(field.name for field in spec.values), *spec.clocks))
        self.exact = combined(times, self._values)
        self.partner, self.same = np.full(len(times), NONE), np.zeros(len(times), bool)
        self._link(*pairs(given, both.current, self.exact), same=True)
        # One that has changed is a correction. One that has come or gone is none, unless bars depend on it.
        for name in spec.remarks:
            new = given[self.same[given] & self.named[given]]
            old, remarks = self.partner[new], both.codes(name)
            unsaid = (remarks[new] == 0) | (remarks[old] == 0) & (name != "counts_for")
            self.same[new] = (remarks[new] == remarks[old]) | unsaid | both.newer[old]

    @property
    def exact_as_given(self) -> Ints:
        return combined(self.both.times, self._values)

    @property
    def unmatched(self) -> Ints:
        return self.given[self.partner[self.given] == NONE]

    @property
    def left_out(self) -> Ints:
        return self.both.current[self.partner[self.both.current] == NONE]

    def find_twins(self) -> None:
        """The same trade by its id, or else by its price and size, at the same time."""
        named, times = self.named, self.times
        new, old = self.unmatched, self.left_out
        self._link_twins(*pairs_in_time(new[named[new]], old[named[old]], self.ids, times))
        new, old = pairs_in_time(self.unmatched, self.left_out, self.core, times)
        distinct = named[new] & named[old]
        self._link_twins(new[~distinct], old[~distinct])

    def _link_twins(self, new: Ints, old: Ints) -> None:
        """A copy that only says less than the stored record replaces it only where its source restates it."""
        spec, times = self.both.feed.kind.spec, self.times
        poorer = precision(times[new]) >= precision(times[old])
        for name in (*spec.identity[:1], *(field.name for field in spec.values), *spec.clocks):
            ours, theirs = self.both.codes(name)[new], self.both.codes(name)[old]
            poorer &= (ours == theirs) | (ours == 0)
        coarser = precision(times[new]) > precision(times[old])
        stays = self.both.newer[old] | poorer & (coarser | ~self.both.own[old])
        self._link(new[stays], old[stays], same=True)
        self._link(new[~stays], old[~stays])

    def find_corrections(self) -> list[Flag]:
        both, times, named, days = self.both, self.times, self.named, self.both.days
        restated, spanned = both.own, both.spoken_for

        new, old = self.unmatched, self.left_out
        new, old = pairs(new[named[new]], old[named[old] & restated[old]], combined(days, self.ids))
        moved = spanned[old] | (self.core[new] == self.core[old])
        self._link(new[moved], old[moved])

        doubts = list(self._correct_at_same_time(spanned))

        # What was appended to a file is no correction of what fell off its start.
        day = days - days.min()
        last = np.full(day.max() + 1, -FOREVER)
        np.maximum.at(last, day[both.current], times[both.current])
        given, stored = (np.bincount(day[rows], minlength=len(last)) for rows in (self.given, both.current))
        as_many = given == stored
        new, old = self.unmatched, self.left_out
        new, old = pairs(new[~named[new]], old[~named[old] & restated[old]], combined(days, self.core))
        appended = times[new] > last[day[new]]
        moved = np.where(as_many[day[new]], spanned[old] | ~appended, spanned[old] & ~appended)
        self._link(new[moved], old[moved])
        return doubts

    def _correct_at_same_time(self, spanned: np.ndarray) -> Iterator[Flag]:
        """Outside a restated span that takes most of the day's other rows to match, as a copy's would."""
        both, days = self.both, self.both.days
        new, old = pairs_in_time(self.unmatched, self.left_out, days, self.times)
        self._link(new[spanned[old]], old[spanned[old]])
        open_ = ~spanned[old] & ~both.newer[old] & ~(self.named[new] & self.named[old])
        for day in np.unique(days[old[open_]]).tolist():
            its, stored = open_ & (days[old] == day), self.times[both.current[days[both.current] == day]]
            overlap = self.given[
                (self.times[self.given] >= stored.min()) & (self.times[self.given] <= stored.max())
            ]
            share = (self.partner[overlap] != NONE).mean() if len(overlap) else 0
            if share >= MOST:
                self._link(new[its], old[its])
            elif share > HARDLY_ANY:
                yield Flag(spanning(self.times[old[its]]), symptom=Symptom.PARTLY_AS_BEFORE)

    def changed_values(self) -> Ints:
        """The stored rows that were wrong, and not merely less precise."""
        new = self.given[(self.partner[self.given] != NONE) & ~self.same[self.given]]
        old, times = self.partner[new], self.times
        moved = np.abs(times[new] - times[old]) >= np.maximum(precision(times[new]), precision(times[old]))
        differs = moved
        for field in self.both.feed.kind.spec.values:
            ours, theirs = self.both.codes(field.name)[new], self.both.codes(field.name)[old]
            differs = differs | (ours != theirs) & (theirs != 0)
        return old[differs]

    def keep_order(self) -> None:
        """With no numeric ids, ticks of one instant replay as they were stored, so that must be as given."""
        both = self.both
        if self.same[self.given].all() and not both.spanned.stretches:
            return
        identity = both.feed.kind.spec.identity
        if identity and numeric_ids(both.incoming[identity[0]]) is not None:
            return
        rows = self.given[np.argsort(self.times[self.given], kind="stable")]
        instants = np.cumsum(np.diff(self.times[rows], prepend=-FOREVER) != 0)
        # Stored rows are numbered in order of time and sequence, and a new one comes after them all.
        places = instants * (len(self.times) + 1) + np.where(
            self.same[rows], self.partner[rows], len(self.times)
        )
        late = places < np.maximum.accumulate(places)
        from_there = np.maximum.accumulate(np.where(late, instants, 0)) == instants
        again = rows[from_there & self.same[rows]]
        unchanged = self.exact[again] == self.exact[self.partner[again]]
        self.same[again[unchanged & ~both.newer[self.partner[again]]]] = False

    def _link(self, new: Ints, old: Ints, *, same: bool = False) -> None:
        self.partner[new], self.partner[old], self.same[new] = old, new, same
