"""The whole market's daily bars, at one request a day. A run keeps them on disk for all of its symbols."""

from collections.abc import Collection, Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from resources.calendars.calendar import Calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span, subtract, union
from resources.core.times import day_from_number
from resources.kinds import Kind
from resources.providers.base import Answer
from resources.providers.http.provider import each_period
from resources.providers.massive.rest import Rest
from resources.providers.tables import joined, within
from resources.records.tables import pc


class Market:
    def __init__(self, rest: Rest, calendar: Calendar, scratch: Path, source: str) -> None:
        self._rest, self._calendar, self._source = rest, calendar, source
        self._folder = TemporaryDirectory(dir=scratch, prefix="market")
        self._asked: set[date] = set()
        self._failed: list[Answer] = []
        self._group: tuple[Collection[str], Span] = (), Span(0, 0)
        self._bars: Any = None  # of the group

    def close(self) -> None:
        self._folder.cleanup()

    def unasked(self, span: Span) -> list[date]:
        """The trading days that would cost a request each."""
        days = self._calendar.session_days
        first, end = days.searchsorted(self._calendar.day_range(span)) if not span.empty else (0, 0)
        return [day for day in map(day_from_number, days[first:end]) if day not in self._asked]

    def answers(self, symbol: str, span: Span, group: tuple[Collection[str], Span]) -> Iterator[Answer]:
        """`group` has the symbols that are read together, and all of their time."""
        if group != self._group:
            self._download(group[1])
            self._group, self._bars = group, self._read(*group)
        bars = self._bars.filter(pc.equal(self._bars["symbol"], symbol)).drop_columns("symbol")
        failed = {part: day for day in self._failed if not (part := day.span.within(span)).empty}
        for part in sorted([*failed, *subtract([span], union(failed))]):
            if part in failed:
                yield Answer(part, lacking=(part,), error=failed[part].error)
            else:
                yield Answer(part, [within(bars, part)], self._source, complete=True)

    def _download(self, span: Span) -> None:
        wanted = self.unasked(span)

        def day(part: Span) -> list[Answer]:
            if (date := self._calendar.day_of(part.start)) not in wanted:
                return []
            if pages := [page for page in self._rest.market(date) if page.num_rows]:
                pq.write_table(pa.concat_tables(pages), Path(self._folder.name, f"{date}"))
            return [Answer(part, complete=bool(pages))]  # a market is never silent all day

        reached = span.start
        try:
            for answer in each_period(span, lambda at: self._calendar.whole_days(Span(at, at + 1)), day):
                reached = answer.span.end
                if not answer.complete:
                    self._failed.append(answer)
        except ProviderError as error:
            days = map(self._calendar.span_of, wanted)
            self._failed.extend(Answer(each, error=error) for each in days if each.start >= reached)
        self._asked.update(wanted)

    def _read(self, symbols: Collection[str], span: Span) -> pa.Table:
        first, last = map(str, self._calendar.days_of(span))
        files = [
            f"{path}" for path in sorted(Path(self._folder.name).iterdir()) if first <= path.name <= last
        ]
        if not files:
            return joined(Kind.CANDLES, []).append_column("symbol", pa.array([], pa.string()))
        return pq.read_table(files, filters=pc.field("symbol").isin(list(symbols))).combine_chunks()
