"""Paging through endpoints that take a start time. Neither a short page nor an empty one is the end."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import FOREVER, HOUR, MILLISECOND, SECOND, format_time
from resources.providers.tables import times, within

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


def window_pages(ask: Callable[[Span], pa.Table], span: Span, step: int, width: int) -> Iterator[pa.Table]:
    """Records that lie at least `step` apart, in time order, though the server cuts a page at either end."""
    cursor, last = span.start, span.start - step * 3 // 4
    while cursor < span.end:
        window = Span(cursor, min(cursor + width, span.end))
        pages = [within(ask(window), window)]
        while pages[-1].num_rows and (first := int(times(pages[-1]).min())) - last > step * 3 // 2:
            earlier = Span(cursor, first - MILLISECOND)  # or a server that includes the end gives it again
            pages.append(within(ask(earlier), earlier))
        yield from reversed(pages)
        if pages[0].num_rows:
            last = int(times(pages[0]).max())
            cursor = last + MILLISECOND
        else:
            cursor, last = window.end, window.end - step * 3 // 4


def numbered_pages(ask: Callable[[int], pa.Table], span: Span) -> Iterator[pa.Table]:
    """In time order, from a server that takes no time and numbers its pages from the newest."""
    pages, oldest = [], FOREVER
    # A new record pushes the others down, so a page may repeat some of the last.
    while oldest > span.start and len(page := within(ask(len(pages) + 1), Span(-FOREVER, oldest))):
        pages.append(page)
        oldest = int(times(page).min())
    return reversed(pages)


@dataclass(frozen=True)
class TradeEndpoint:
    """Each call gives a page sorted by time and id."""

    # The oldest trades from the millisecond, or the second, that the window starts in. It may look past
    # the window's end.
    by_time: Callable[[Span], pa.Table]
    limit: int
    # The page that follows a page, by id or by the vendor's cursor; None where there is no such way.
    after: Callable[[pa.Table], pa.Table | None] = lambda page: None
    newest: Callable[[], pa.Table | None] = lambda: None
    dense_ids: bool = False


class _Watermark:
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


class _PageSize:
    """What is known of how many trades the server puts in a page, which may be fewer than asked for."""

    def __init__(self, endpoint: TradeEndpoint) -> None:
        self._endpoint, self._cap, self._largest = endpoint, endpoint.limit, 1
        self._last = 0, 0  # the size of the last page with trades, and the end of its window

    def note(self, window: Span, page: pa.Table, new: pa.Table) -> None:
        size, end = self._last
        if new.num_rows and size > 1 and times(new)[0] < end:
            self._cap = min(self._cap, size)  # that page stopped short of this trade, so it was full
        if page.num_rows:
            self._last = page.num_rows, window.end

    def fills_a_page(self, count: int, watermark: _Watermark) -> bool:
        if self._largest < count < self._cap and (newest := self._endpoint.newest()) is not None:
            self._largest = max(self._largest, newest.num_rows - 1)
            return newest.num_rows <= count and watermark.unseen(newest).num_rows > 0
        return count >= self._cap


def trade_pages(endpoint: TradeEndpoint, span: Span) -> Iterator[pa.Table]:
    """Each trade from the start of `span` once, in time order. The last page may reach past its end."""
    watermark, size, cursor = _Watermark(span.start), _PageSize(endpoint), span.start
    previous = None
    tied, unit = 0, MILLISECOND  # the trades of one instant, if a page had no others: there may be more
    while cursor < span.end:
        if following := _following(endpoint, previous, watermark):
            page, new = following
        else:
            window = Span(cursor, min(cursor + TRADE_WINDOW, span.end))
            page = within(endpoint.by_time(window), Span(cursor // SECOND * SECOND, FOREVER))
            new = watermark.unseen(page)
            size.note(window, page, new)
            if not new.num_rows:
                previous = None
                if page.num_rows:
                    # A server that takes whole seconds gives the same page until the next one.
                    coarse = times(page)[0] < cursor // MILLISECOND * MILLISECOND
                    tied, unit = page.num_rows, SECOND if coarse else MILLISECOND
                cursor = (cursor // unit + 1) * unit if page.num_rows else window.end
                continue
            if tied and not watermark.runs_on_to(new) and size.fills_a_page(tied, watermark):
                raise full_page_error(watermark.time, tied, unit)
        previous, tied = page, 0
        watermark.advance(new)
        cursor = watermark.time
        yield new
    if tied and size.fills_a_page(tied, watermark):
        raise full_page_error(watermark.time, tied, unit)


def _following(
    endpoint: TradeEndpoint, previous: pa.Table | None, watermark: _Watermark
) -> tuple[pa.Table, pa.Table] | None:
    """The page after `previous`, and its new trades. None where they must be asked for by time."""
    if previous is None or (page := endpoint.after(previous)) is None:
        return None
    new = watermark.unseen(page)
    # A jump in dense ids is checked by time, in case the server took no notice of the id it was sent.
    if not new.num_rows or (endpoint.dense_ids and not watermark.runs_on_to(new)):
        return None
    return page, new


def full_page_error(moment: int, count: int, unit: int) -> ProviderError:
    instant = f"{'second' if unit == SECOND else 'millisecond'} {format_time(moment // unit * unit)}"
    return ProviderError(
        f"The load could not get past the {instant}: its {count} trades fill a page, there may be more, and "
        "this endpoint pages only by time. Load that day from another provider or from files, or record the "
        "hole with `marketdata gaps accept`.",
        lasting=True,
    )
