"""Paging through endpoints that take a start time. Neither a short page nor an empty one is the end."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from resources.errors import ProviderError
from resources.intervals import Span
from resources.providers.tables import times, within
from resources.times import FOREVER, HOUR, MILLISECOND, SECOND, format_time

# What an empty page is taken to speak for. Some endpoints look only a short way ahead, and do not say so.
_LEAST_BARS = 60
TRADE_WINDOW = HOUR - SECOND


def bar_pages(
    ask: Callable[[int, int], pa.Table], span: Span, step: int, limit: int, *, oldest_first: bool = False
) -> Iterator[pa.Table]:
    """New bars, in time order. `ask(since, limit)` gives a sorted page; the last may reach past `span`.

    `oldest_first` says that the server is known to cut a page at its newer end.
    """
    cursor, reach = span.start, min(_LEAST_BARS, limit)
    while cursor < span.end:
        page = within(ask(cursor, limit), Span(cursor, FOREVER))
        # Other servers may drop a page's older end, so they are asked for just the bars that seem absent.
        asked = 0 if oldest_first else limit
        while page.num_rows and 0 < (absent := (int(times(page)[0]) - cursor) // step) < asked:
            asked = absent
            earlier = within(ask(cursor, absent), Span(cursor, int(times(page)[0])))
            page = earlier if earlier.num_rows else page
        if not page.num_rows:
            cursor += reach * step
            continue
        yield page
        first, last = times(page)[[0, -1]].tolist()
        reach = min(max(reach, (last - first) // step + 1), limit)
        cursor = last // step * step + step


@dataclass(frozen=True)
class TradeEndpoint:
    """Each call gives a page sorted by time and id."""

    # The oldest trades from the millisecond that the window starts in. It may look past the window's end.
    by_time: Callable[[Span], pa.Table]
    limit: int
    # The page that follows a page, by id or by the vendor's cursor; None where there is no such way.
    after: Callable[[pa.Table], pa.Table | None] = lambda page: None
    dense_ids: bool = False


class _Frontier:
    """The newest trades handed on so far, by which pages that overlap are told apart."""

    def __init__(self, start: int) -> None:
        self.time = start
        self.last_id: str | None = None
        self._seen: Counter[tuple[object, ...]] = Counter()

    def unseen(self, page: pa.Table) -> pa.Table:
        at = times(page)
        keep, left = at > self.time, self._seen.copy()
        # Only the rows of one instant are looked at one by one.
        ties = (at == self.time).nonzero()[0]
        for index, row in zip(ties, self._rows(page.take(ties)), strict=True):
            left[row] -= 1
            keep[index] = left[row] < 0
        return page.filter(keep)

    def advance(self, new: pa.Table) -> None:
        at = times(new)
        if at[-1] > self.time:
            self.time, self._seen = int(at[-1]), Counter()
        self._seen.update(self._rows(new.filter(at == self.time)))
        self.last_id = new["trade_id"][-1].as_py()

    def runs_on_to(self, new: pa.Table) -> bool:
        last, following = self.last_id or "", new["trade_id"][0].as_py() or ""
        return last.isdecimal() and following.isdecimal() and int(following) == int(last) + 1

    @staticmethod
    def _rows(table: pa.Table) -> list[tuple[object, ...]]:
        return [tuple(row.values()) for row in table.drop_columns("executed_at").to_pylist()]


def trade_pages(endpoint: TradeEndpoint, span: Span) -> Iterator[pa.Table]:
    """Each trade from the start of `span` once, in time order. The last page may reach past its end."""
    frontier, cursor = _Frontier(span.start), span.start
    previous = None
    # The size of the largest page that was seen to be cut short, and the page last asked for by time.
    cap, last_size, last_window = endpoint.limit, 0, span
    # A millisecond that filled a page by itself, and may hold more trades than were given.
    crowded: tuple[int, int] | None = None
    while cursor < span.end:
        page = endpoint.after(previous) if previous is not None else None
        new = frontier.unseen(page) if page is not None else None
        if page is None or new is None or not new.num_rows or not _follows(endpoint, frontier, new):
            window = Span(cursor, min(cursor + TRADE_WINDOW, span.end))
            page = within(endpoint.by_time(window), Span(cursor // MILLISECOND * MILLISECOND, FOREVER))
            new = frontier.unseen(page)
            if new.num_rows and last_size > 1 and times(new)[0] < last_window.end:
                cap = min(cap, last_size)  # the last page stopped short of this trade, so it was full
            if page.num_rows:
                last_size, last_window = page.num_rows, window
            if not new.num_rows:
                previous = None
                if page.num_rows:
                    crowded = frontier.time, page.num_rows
                    cursor = max(cursor, frontier.time) // MILLISECOND * MILLISECOND + MILLISECOND
                else:
                    cursor = window.end
                continue
            if crowded and crowded[1] >= cap and not frontier.runs_on_to(new):
                raise _stuck(*crowded)
        crowded, previous = None, page
        frontier.advance(new)
        cursor = frontier.time
        yield new
    if crowded and crowded[1] >= cap:
        raise _stuck(*crowded)


def _follows(endpoint: TradeEndpoint, frontier: _Frontier, new: pa.Table) -> bool:
    """A jump in dense ids is checked by time, in case the server took no notice of the id it was sent."""
    return not endpoint.dense_ids or frontier.runs_on_to(new)


def _stuck(moment: int, count: int) -> ProviderError:
    return ProviderError(
        f"The load could not get past the millisecond {format_time(moment)}: its {count} trades fill a page, "
        "there may be more, and this endpoint pages only by time. Load that day from another provider or from "
        "files, or record the hole with `marketdata gaps accept`.",
        lasting=True,
    )
