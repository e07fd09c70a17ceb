"""What the time without records means, in replies that the plan may have shortened at either end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise, starmap
from typing import cast

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.providers.base import Answer
from resources.providers.massive.reference import Reach, Tickers, unknown_ticker
from resources.providers.tables import joined, times, within
from resources.settings.model import Feed


@dataclass(frozen=True)
class Silences:
    feed: Feed
    calendar: Calendar
    tickers: Tickers
    reach: Reach
    symbol: str
    span: Span
    in_market: bool  # the answers are of whole days, for which other tickers have bars

    def around(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        """The answers, each cut down to its records, and others for the time before, between and after."""
        reached, seen = self.span.start, False
        for answer in chain.from_iterable(map(self._cut_at_delistings, answers)):
            at = times(joined(self.feed.kind, cast(list[pa.Table], answer.records)))
            if answer.complete and not len(at):
                continue
            own = Span(int(at.min()), int(at.max()) + (self.feed.step or 1)) if len(at) else answer.span
            if self.feed.daily and len(at):
                own = self.calendar.whole_days(Span(own.start, int(at.max()) + 1))
            if not (silent := Span(reached, own.start)).empty:
                yield from self._between(silent) if seen else self._before(silent)
            yield replace(answer, span=own.within(answer.span))
            reached, seen = min(own.end, answer.span.end), seen or len(at) > 0
        if not (silent := Span(reached, self.span.end)).empty:
            yield from self._after(silent, seen=seen)

    def _cut_at_delistings(self, answer: Answer) -> list[Answer]:
        """Where a whole trading day within it is silent, so that `_between` judges that."""
        rows = joined(self.feed.kind, cast(list[pa.Table], answer.records))
        sessions = self.calendar.session_days.searchsorted(self.calendar.day_numbers(times(rows)))
        if not (self.feed.needs_proof and (abs(np.diff(sessions)) > 1).any()):
            return [answer]
        start, end = answer.span
        cuts = {cut for at in self._delistings() if start < (cut := self._day_of(at).end) < end}
        parts = starmap(Span, pairwise([start, *sorted(cuts), end]))
        return [replace(answer, span=part, records=[within(rows, part)]) for part in parts]

    def _delistings(self) -> list[int]:
        return self.tickers.delistings(None if self.in_market else self.symbol).get(self.symbol, [])

    def _between(self, silent: Span) -> Iterator[Answer]:
        """It is quiet, unless the ticker was delisted in it, and so went to another company."""
        last_day, next_day = self._day_of(silent.start - 1), self._day_of(silent.end)
        whole = Span(last_day.end, next_day.start)
        is_long = self.feed.needs_proof and self.calendar.hours.trim(whole)  # other bars show what they lack
        if is_long and any(last_day.start <= at < next_day.start for at in self._delistings()):
            yield Answer(Span(silent.start, whole.start), complete=True)
            yield Answer(whole, absent="not_listed")
            silent = Span(whole.end, silent.end)
        yield Answer(silent, complete=True)

    def _before(self, silent: Span) -> Iterator[Answer]:
        """It is quiet only where the plan is known to reach further back."""
        if (listed := min(self._life(silent).start, silent.end)) > silent.start:
            yield Answer(Span(silent.start, listed), absent="not_listed")
            silent = Span(listed, silent.end)
        if self.in_market or silent.empty:
            yield Answer(silent, complete=True)
        elif silent.start == self.reach.edge:
            yield Answer(silent.within(self._day_of(silent.start)), absent="beyond_history")
        elif self.feed.needs_proof:  # or else its bars show what it lacks
            yield Answer(silent, complete=self.reach.is_whole_from(self.symbol, silent.start))

    def _after(self, silent: Span, *, seen: bool) -> Iterator[Answer]:
        """It is quiet until the end of a day that has a record. Later days may only be late."""
        life = self._life(silent, may_be_unknown=not seen)
        if not seen and life.start > silent.start:
            yield Answer(Span(silent.start, min(life.start, silent.end)), absent="not_listed")
            silent = Span(life.start, silent.end)
        listed, day = silent.within(Span(-FOREVER, life.end)), self._day_of(silent.start - 1)
        if self.in_market:
            yield Answer(listed, complete=True)
        elif day.end > silent.start and (seen or self.reach.has_records(self.symbol, day)):
            yield Answer(listed.within(day), complete=True)
        if life.end < silent.end:
            yield Answer(silent.within(Span(life.end, FOREVER)), absent="not_listed")

    def _life(self, silent: Span, *, may_be_unknown: bool = False) -> Span:
        """It is looked up only where a whole trading day is silent."""
        always = Span(-FOREVER, FOREVER)
        whole = Span(self._day_of(silent.start - 1).end, self._day_of(silent.end).start)
        if not (may_be_unknown or self.calendar.hours.trim(whole)):
            return always
        if self.in_market and self.feed.sparse and self.symbol in self.tickers.catalog:
            # One list serves all of a market's quiet tickers. One that it lacks begins with its first bar.
            first = silent.start == self.span.start
            listed = not first or self.symbol in self.tickers.listed_on(self.calendar.day_of(silent.start))
            return always if listed else Span(silent.end, FOREVER)
        if not (life := self.tickers.life(self.symbol)) and may_be_unknown:
            raise unknown_ticker(self.symbol)
        return life or always

    def _day_of(self, moment: int) -> Span:
        return self.calendar.whole_days(Span(moment, moment + 1))
