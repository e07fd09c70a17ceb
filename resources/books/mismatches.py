"""Signs that a rebuilt book is not the venue's, though no message is known to be lost."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from resources.books.chain import Messages
from resources.books.rebuilding import Rebuild
from resources.calendars.calendar import Ints
from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.kinds.book import BookSide
from resources.records.tables import floats
from resources.records.trading_days import integers
from resources.records.units import nearest_floats


class Tops(NamedTuple):
    """Named as a quote's fields are. They are NaN where a side is empty."""

    bid: np.ndarray
    ask: np.ndarray
    bid_size: np.ndarray
    ask_size: np.ndarray

    @classmethod
    def of(cls, rebuild: Rebuild, ends: Ints) -> "Tops":
        sides = rebuild.tops(ends, 1)[:, :, 0].T
        return cls(
            *(nearest_floats(rebuild.values(name, rows)) for name in ("price", "size") for rows in sides)
        )

    @property
    def crossed(self) -> np.ndarray:
        return self.bid >= self.ask


def crossed_runs(times: Ints, crossed: np.ndarray, since: int | None) -> tuple[list[Span], int | None]:
    """The time in which it is crossed, which it may have been `since` before, and since when it still is."""
    edges = times[np.diff(crossed, prepend=since is not None)].tolist()
    edges = edges if since is None else [since, *edges]
    spans = list(map(Span, edges[::2], [*edges[1::2], int(times[-1]) + 1]))
    return spans, edges[-1] if crossed[-1] else None


def differing_levels(one: pa.Table, other: pa.Table) -> int:
    """Of two books, among the prices that both cover."""
    count, books = 0, (one.to_pylist(), other.to_pylist())
    for side, sign in ((BookSide.BID, -1), (BookSide.ASK, 1)):
        sides = [[level for level in book if level["side"] == side] for book in books]
        reaches = ([sign * level["price"] for level in levels if level["snapshot"]] for levels in sides)
        edge = min(max(reach, default=Decimal("inf")) for reach in reaches)
        ours, theirs = (
            {(each["price"], each["size"]) for each in levels if each["size"]} for levels in sides
        )
        count += len({price for price, _ in ours ^ theirs if sign * price <= edge})
    return count


def unlike_quotes(messages: Messages, tops: Tops, first_ids: Ints, quotes: pa.Table) -> Iterator[Span]:
    """Minute by minute, where the top is not that of the last quote whose id is no greater.

    `quotes` are in order of `id`, and two in a row have the same `stretch` if none is lost between them.
    One from before `first_ids` may be from before an outage.
    """
    ids, stretches = np.append(-1, integers(quotes["id"])), np.r_[-1, integers(quotes["stretch"]), -2]
    at = ids.searchsorted(messages.ids, "right") - 1
    comparable = (ids[at] >= first_ids) & ((stretches[at] == stretches[at + 1]) | (ids[at] == messages.ids))
    unlike = np.zeros(len(at), bool)
    for name, ours in tops._asdict().items():
        theirs = np.append(np.nan, floats(quotes[name]))[at]
        unlike |= comparable & (ours != theirs) & (theirs > 0)  # a quote has zeros for an empty side
    starts = messages.times[unlike]
    ends = np.maximum(np.append(messages.times[1:], 0)[unlike], starts + 1)
    for minute in np.unique(starts // MINUTE):
        own = starts // MINUTE == minute
        yield Span(int(starts[own][0]), int(ends[own][-1]))
