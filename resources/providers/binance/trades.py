"""Binance's trades, a UTC day at a time: the archive's file, and from REST whatever ids it lacks.

A good checksum does not mean a whole day, so a day is vouched for only if its ids run on across both edges.
Where they cannot show that, the file's silences are checked against Binance's own minute bars.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import IdRange, Span, Spans, clip, union
from resources.core.times import DAY, MINUTE, SECOND
from resources.kinds import Kind
from resources.providers.base import Answer
from resources.providers.binance.archive import is_damage, month_of
from resources.providers.binance.candles import BinanceCandles
from resources.providers.binance.fetch import Fetch
from resources.providers.binance.rest import USDM_REACH, unserved
from resources.providers.http.errors import RejectedError
from resources.providers.http.paging import trade_pages
from resources.providers.http.provider import day_of, each_period
from resources.providers.tables import inside, runs, set_aside, times, trade_ids, within
from resources.records.spool import Spool

# An aggregate may hold trades from a moment after its own time.
_SLACK = SECOND


@dataclass
class _Day:
    """The trades gathered for `span`, their ids, and the first and last time in each second."""

    span: Span
    spool: Spool
    dense: bool  # raw USD-M ids skip, so they prove nothing
    ids: tuple[IdRange, ...] = ()
    moments: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    sources: list[str] = field(default_factory=list)

    def add(self, tables: Iterable[pa.Table], source: str, *, repeats: bool = False) -> None:
        for table in tables:
            table = within(table, self.span)
            if not repeats:
                table = table.filter(~inside(trade_ids(table), self.ids))
            if table.num_rows:
                self.spool.add(table)
                if self.dense:
                    self.ids = union(self.ids, runs(trade_ids(table)))
                at = np.sort(times(table))
                turns = np.diff(at // SECOND) > 0
                self.moments = np.union1d(self.moments, at[np.append(True, turns) | np.append(turns, True)])
                if source not in self.sources:
                    self.sources.append(source)


@dataclass
class BinanceTrades(Fetch):
    _months: dict[Span, tuple[Spool, str] | ProviderError] = field(default_factory=dict)
    _rest_from: int = 0  # REST is known to refuse what is older

    def answers(self, span: Span) -> Iterator[Answer]:
        return each_period(span, day_of, lambda part: [self._day(part, Span(part.start, span.end))])

    def _day(self, span: Span, wanted: Span) -> Answer:
        tables, source, damage = (), "", None
        try:
            tables, source = self._from_archive(span, wanted)
        except ProviderError as error:
            if not is_damage(damage := error):
                raise
        day = _Day(span, Spool(self.folder), dense=not self.feed.archive_only)
        day.add(tables, source, repeats=True)
        archived = len(day.moments) > 0
        complete = self._completed(day)
        if damage and not complete:
            raise damage
        if complete:
            lacking = ()
        elif archived:
            lacking = self._lacking_by_bars(day)
        else:
            # A stream has shown that trades are lost, so some of them are not enough.
            lacking = () if day.ids and not (self.feed.live and span.end <= self.now()) else (span,)
        source = "; ".join(day.sources) or source or self.rest.source(Kind.TRADES)
        # Binance does not promise that USD-M's ids never skip, so a jump that REST cannot fill is no gap.
        dense_ids = self.feed.market == "spot"
        return Answer(span, day.spool.take(), source, complete, dense_ids, lacking=lacking)

    def _completed(self, day: _Day) -> bool:
        """False too where REST does not go back so far."""
        try:
            return day.dense and day.span.end > self._rest_from and self._complete_from_rest(day)
        except RejectedError as error:
            if not unserved(error):
                raise
            self._rest_from = self.now() - USDM_REACH if self.feed.market == "usdm" and error.code else 0
            return False

    def _lacking_by_bars(self, day: _Day) -> Spans:
        """Each silence that holds a whole minute in which Binance's bars show trades."""
        edges = np.concatenate([[day.span.start - _SLACK], day.moments, [day.span.end]])
        if np.diff(edges).max() < MINUTE + _SLACK:
            return ()
        opens = self._minutes.traded(day.span)
        after = np.searchsorted(edges, opens - _SLACK, "right")
        after = after[opens + MINUTE <= edges[after]]
        starts, ends = edges[after - 1] + 1, edges[after]
        return clip(union(map(Span, starts.tolist(), ends.tolist())), day.span)

    @cached_property
    def _minutes(self) -> BinanceCandles:
        archive = self.archive.of_bars("1m")
        return BinanceCandles(archive.feed, self.symbol, archive, self.rest, self.folder, self.now)

    def _from_archive(self, span: Span, wanted: Span) -> tuple[Iterable[pa.Table], str]:
        """The daily file, since a monthly one can be tens of gigabytes; failing that, the monthly one."""
        day, month = day_of(span.start), month_of(span.start)
        tables, source = (
            self.archive.get(self.symbol, day, self.folder) if day.end <= self.now() else ((), "")
        )
        if source or month.end > self.now():
            return tables, source
        if month not in self._months:
            try:
                self._months[month] = self._unpack(month, wanted)
            except ProviderError as error:  # it is too large to try again for each of its days
                self._months[month] = error
        if isinstance(unpacked := self._months[month], ProviderError):
            raise unpacked
        return unpacked[0].take(span.start // DAY), unpacked[1]

    def _unpack(self, month: Span, wanted: Span) -> tuple[Spool, str]:
        spool = Spool(self.folder)
        tables, source = self.archive.get(self.symbol, month, self.folder)
        for table in tables:
            set_aside(spool, within(table, wanted))
        return spool, source

    def _complete_from_rest(self, day: _Day) -> bool:
        """Add the trades that `day` lacks, and tell whether its ids are then unbroken."""
        span, source = day.span, self.rest.source(Kind.TRADES)
        if not day.ids:
            self._fill(day, span)
            if not day.ids:
                return self._nothing_traded(span)
        before = self._time_of(day.ids[0].start - 1)
        if before is not None and before >= span.start:
            self._fill(day, Span(span.start, int(day.moments[0]) + 1))
            before = self._time_of(day.ids[0].start - 1)
        for earlier, later in list(pairwise(day.ids)):
            day.add(self._by_ids(IdRange(earlier.end, later.start)), source)
        after = self._time_of(day.ids[-1].end)
        if after is not None and after < span.end:
            self._fill(day, Span(after, span.end))
            after = self._time_of(day.ids[-1].end)
        opens = day.ids[0].start <= 1 if before is None else before < span.start  # ids begin at 0 or at 1
        return len(day.ids) == 1 and opens and after is not None and after >= span.end

    def _fill(self, day: _Day, span: Span) -> None:
        try:
            day.add(trade_pages(self.rest.trade_endpoint(self.symbol), span), self.rest.source(Kind.TRADES))
        except RejectedError as error:
            if day.ids and unserved(error):  # the part that it has would pass for the whole day
                raise ProviderError(f"{error} Only part of the day could be had.", lasting=True) from None
            raise

    def _nothing_traded(self, span: Span) -> bool:
        """Whether two trades with consecutive ids lie on either side of `span`."""
        endpoint = self.rest.trade_endpoint(self.symbol)
        if (newest := endpoint.newest()) is not None and (times(newest) < span.end).all():
            return False  # the search below costs a request for each empty hour
        later = Span(span.end, min(span.end + 7 * DAY, self.now()))
        page = next(trade_pages(endpoint, later), None)
        before = None if page is None else self._time_of(int(trade_ids(page)[0]) - 1)
        return before is not None and before < span.start

    def _time_of(self, trade_id: int) -> int | None:
        if trade_id < 0:
            return None
        page = self.rest.trades_from_id(self.symbol, trade_id, limit=1)
        found = times(page)[trade_ids(page) == trade_id]
        return int(found[0]) if len(found) else None

    def _by_ids(self, ids: IdRange) -> Iterator[pa.Table]:
        while not ids.empty:
            page = self.rest.trades_from_id(self.symbol, ids.start)
            page = page.filter(inside(trade_ids(page), (ids,)))
            if not page.num_rows:
                return
            yield page
            ids = IdRange(int(trade_ids(page).max()) + 1, ids.end)
