"""USD-M's funding and open interest: the archive's records, and from REST what they lack."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import Span, hull
from resources.core.times import DAY, HOUR, MILLISECOND, MINUTE, format_time, parse_time
from resources.coverage.cadence import SHORTEST_CHANGE
from resources.kinds import Kind
from resources.kinds.funding import RateType
from resources.providers.base import Answer
from resources.providers.binance.archive import month_of
from resources.providers.binance.fetch import Archived, Fetch
from resources.providers.binance.rest import OPEN_INTEREST_PAGE, OPEN_INTEREST_REACH, PAGE
from resources.providers.http.errors import tolerating
from resources.providers.http.paging import bar_pages
from resources.providers.http.provider import day_of, each_period
from resources.providers.tables import empty_slots, inside, joined, times, within
from resources.records.columns import TIME
from resources.records.tables import floats, pc

_MEASURED_EVERY = 5 * MINUTE
# Since then the archive's labels are five minutes early, which its reader mends. REST's may be early too.
_RELABELLED = parse_time("2026-06-25")
_DAYS_BACK, _FEWEST_COMPARED = 4, 12


def _minutes(records: pa.Table) -> np.ndarray:
    """Their times, less the moment by which stamps are off."""
    return (times(records) + MINUTE // 2) // MINUTE * MINUTE


class BinanceFunding(Fetch):
    """The archive alone has the intervals, and REST alone the mark prices and the special payments."""

    def answers(self, span: Span) -> Iterator[Answer]:
        interval = self.rest.funding_interval(self.symbol) if span.end > self.now() - SHORTEST_CHANGE else 0
        recent = joined(Kind.FUNDING, self._pages(span, interval))

        def month(part: Span) -> list[Answer]:
            file, asked = self.file(month_of(part.start)), within(recent, part)
            if file.damage and not asked.num_rows:
                raise file.damage
            source = "; ".join(filter(None, [file.source, asked.num_rows and self.rest.source(Kind.FUNDING)]))
            return [Answer(part, [_merged(within(file.records, part), asked)], source, interval=interval)]

        return each_period(span, month_of, month)

    def _pages(self, span: Span, interval: int) -> Iterator[pa.Table]:
        while not span.empty and len(page := within(self.rest.funding(self.symbol, span), span)):
            at = times(page)
            soonest = np.diff(np.unique(at)[-2:]).min(initial=interval or 8 * HOUR)
            if len(page) < PAGE and at[-1] + soonest + MINUTE // 2 >= span.end:
                yield page
                return
            # A page may end between two payments of one time.
            cut = int(at[-1]) + (MILLISECOND if at[0] == at[-1] else 0)
            yield page.filter(at < cut)
            span = Span(cut, span.end)


def _merged(archived: pa.Table, asked: pa.Table) -> pa.Table:
    regular = pc.equal(asked["rate_type"], RateType.REGULAR.value).to_numpy()
    keys = [
        np.stack([_minutes(each), each["rate"].cast(pa.float64()).to_numpy()], 1)
        for each in (archived, asked)
    ]
    archived = archived.filter(~(keys[0][:, None] == keys[1][~regular]).all(axis=2).any(axis=1))
    twins = pc.index_in(_minutes(archived), pa.array(_minutes(asked), mask=~regular))
    marks = archived.column_names.index("mark_price")
    archived = archived.set_column(marks, "mark_price", asked["mark_price"].take(twins))
    others = asked.filter(~regular | ~np.isin(_minutes(asked), _minutes(archived)))
    return joined(Kind.FUNDING, [archived, others]).sort_by("funded_at")


@dataclass
class BinanceOpenInterest(Fetch):
    _files: dict[Span, Archived] = field(default_factory=dict)  # the last few
    _rest_from: int = 0  # REST is known to have nothing older

    def answers(self, span: Span) -> Iterator[Answer]:
        if (edge := self._history_begins(span)) > span.start:
            yield Answer(Span(span.start, edge), absent="beyond_history")
        yield from each_period(Span(edge, span.end), day_of, lambda day: [self._day(day)])

    def _history_begins(self, span: Span) -> int:
        """The archive's first file, which for most contracts is long after their listing."""
        reach = self.now() - OPEN_INTEREST_REACH
        with suppress(ProviderError):  # without the listing, that time is a gap
            if span.start < reach and (first := next(self.archive.periods(self.symbol), None)):
                return max(span.start, min(first.start, reach, span.end))
        return span.start

    def _day(self, span: Span) -> Answer:
        step, day = self.feed.period, day_of(span.start)
        # A day's file runs from five past midnight to the next midnight.
        days = [day] if span.start > day.start else [day_of(day.start - 1), day]
        files = [self._file(each) for each in days]
        rows = within(joined(Kind.OPEN_INTEREST, (file.records for file in files)), span)
        rows, sources = rows.filter(_minutes(rows) % step == 0), [file.source for file in files]
        early = self._rest_is_early_by(day)
        if (holes := empty_slots(_minutes(rows), step, span)) and span.end > self._rest_from:
            recent = self._from_rest(hull(holes), early)
            recent = recent.filter(inside(times(recent), holes) & (_minutes(recent) % step == 0))
            rows = joined(Kind.OPEN_INTEREST, [rows, recent])
            if recent.num_rows:
                sources.append(self.rest.source(Kind.OPEN_INTEREST) + (", 5m later" if early else ""))
        if files[-1].damage and rows.num_rows < 2:
            raise files[-1].damage
        source = "; ".join(filter(None, sources))
        return Answer(span, [rows.sort_by("measured_at")], source, complete=rows.num_rows > 1)

    def _file(self, day: Span) -> Archived:
        if day not in self._files:
            self._files = dict(list(self._files.items())[-_DAYS_BACK:]) | {day: self.file(day)}
        return self._files[day]

    def _rest_is_early_by(self, day: Span) -> int:
        """How its labels compare with the archive's, on that day or the last before it that has a file.

        What one symbol shows holds for all.
        """
        known, reach = self.rest.open_interest_shifts, self.now() - OPEN_INTEREST_REACH
        for start in range(day.start, max(day.start - _DAYS_BACK * DAY, reach), -DAY):
            if start not in known and len(archived := self._file(day_of(start)).records):
                asked = self._from_rest(day_of(start))
                if (shift := _shift(archived, asked, self.symbol)) is not None:
                    known[start] = shift
            if start in known:
                return known[start]
        return 0

    def _from_rest(self, span: Span, early: int = 0) -> pa.Table:
        """Under their true times. Only the shortest period has those, once the labels are early."""
        step = _MEASURED_EVERY
        span, reach = Span(span.start - early, span.end - early), self.now() - OPEN_INTEREST_REACH

        def ask(since: int, limit: int) -> pa.Table:
            return self.rest.open_interest(self.symbol, Span(since, min(since + limit * step, span.end)))

        if span.start < reach:
            with tolerating(400, 404):
                if ask(span.start, OPEN_INTEREST_PAGE).num_rows:
                    reach = span.start
            self._rest_from = reach if reach > span.start else 0
        span = Span(max(span.start, reach), span.end)
        rows = joined(Kind.OPEN_INTEREST, bar_pages(ask, span, step, OPEN_INTEREST_PAGE))
        return rows.set_column(0, "measured_at", pa.array(times(rows) + early, TIME))


def _shift(archived: pa.Table, asked: pa.Table, symbol: str) -> int | None:
    """What to add to REST's times, for its values to be the archive's. None where the values cannot tell."""
    ours, theirs = (floats(rows["open_interest"]) for rows in (archived, asked))
    agreeing = {}
    for shift in range(-2 * _MEASURED_EVERY, 3 * _MEASURED_EVERY, _MEASURED_EVERY):
        _, here, there = np.intersect1d(_minutes(archived), _minutes(asked) + shift, return_indices=True)
        if len(here) < _FEWEST_COMPARED:
            return None
        agreeing[shift] = np.isclose(ours[here], theirs[there], rtol=1e-7).mean()
    best, second = sorted(agreeing, key=agreeing.__getitem__, reverse=True)[:2]
    if agreeing[best] > 0.5:
        if agreeing[best] - agreeing[second] < 0.05:  # it hardly moved
            return None
        if best == 0 or (best == _MEASURED_EVERY and times(archived)[0] >= _RELABELLED):
            return best
    how = f"is {best // MINUTE:+} minutes from" if agreeing[best] > 0.5 else "disagrees with"
    raise ProviderError(
        f"Binance's archive of {symbol}'s open interest on {format_time(int(times(archived)[0]))[:10]} {how} "
        "its REST API, so one of them is wrong. Nothing more is stored from either until they agree.",
        lasting=True,
    )
