"""Databento's MBO records, which are by order, summed by price level. Pure."""

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.kinds.book import NOTHING
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers

# An event's last record, a venue that gives only its top, a snapshot, and a book that may be wrong.
_LAST, _TOP_ONLY, _SNAPSHOT, _DOUBTFUL = 128, 64, 32, 4
_NO_ORDERS = pa.schema({"order": pa.int64(), "side": pa.string(), "price": pa.string(), "size": pa.int64()})


def event_ends(rows: pa.Table) -> np.ndarray:
    """Whether the book can be read after each row. A clearing begins a message, or is one by itself."""
    flags, clears = _flags(rows), _are(rows, "R")
    return (flags & _LAST > 0) | clears & (flags & _SNAPSHOT == 0) | np.append(clears[1:], False)


class Orders:
    """One instrument's open orders."""

    def __init__(self) -> None:
        self._open = _NO_ORDERS.empty_table()

    def levels(self, rows: pa.Table, messages: Ints) -> tuple[pa.Table, Ints]:
        """From the rows of whole messages: each level that a message changes, and the message's number."""
        clears, flags = _are(rows, "R"), _flags(rows)
        sides, prices, sizes = (rows[name].is_valid().to_numpy() for name in ("side", "price", "size"))
        acts, whole = _are(rows, "A", "C", "M"), sides & (prices & sizes | (flags & _TOP_ONLY > 0))
        acting = np.flatnonzero(acts & whole)
        events = pa.concat_tables([self._open, _as_orders(rows.take(acting))]).combine_chunks()

        def of_events(values: np.ndarray, of_open: int) -> np.ndarray:
            return np.append(np.full(len(self._open), of_open, values.dtype), values[acting])

        owners, books = of_events(messages, -1), of_events(np.cumsum(clears), 0)
        earlier, left, lasts = _histories(events, books, of_events(_are(rows, "C"), False))
        doubtful = np.union1d(owners[left < 0], messages[(flags & _DOUBTFUL > 0) | acts & ~whole])
        left = np.maximum(left, 0)
        still_open = lasts & (left > 0) & (books == clears.sum())
        self._open = with_columns(events, {"size": pa.array(left)}).filter(still_open)

        # An event takes its order's size from the level that it was at, and puts what is left on its own.
        followers = np.flatnonzero(earlier >= 0)
        causes = np.append(followers, np.arange(len(events)))
        placed = events.take(np.append(earlier[followers], np.arange(len(events))))
        changes = np.append(-left[earlier[followers]], left)
        chosen, sizes = _sums(placed, changes, books[causes], owners[causes])
        levels = placed.select(["side", "price"]).take(chosen)
        levels = levels.append_column("size", pa.array(sizes).cast(pa.string()))

        heads = np.union1d(messages[clears], doubtful)  # a row with no side carries what is true of them
        owners = np.append(heads, owners[causes][chosen])
        sideless = levels.schema.empty_table().take(pa.nulls(len(heads), pa.int64()))
        levels = pa.concat_tables([sideless, levels])
        is_clearing = np.isin(owners, messages[clears]) & (np.arange(len(owners)) < len(heads))
        previous = pa.array(np.full(len(owners), NOTHING), mask=~np.isin(owners, doubtful))
        levels = with_columns(levels, {"snapshot": pa.array(is_clearing), "previous_id": previous})
        order = np.argsort(owners, kind="stable")
        return levels.take(order), owners[order]


def _flags(rows: pa.Table) -> Ints:
    return integers(rows["flags"].fill_null(_LAST))


def _are(rows: pa.Table, *actions: str) -> np.ndarray:
    return pc.is_in(rows["action"], pa.array(actions)).to_numpy()


def _as_orders(rows: pa.Table) -> pa.Table:
    """Where a venue gives only its top, each side is one order, which no price empties."""
    ids = rows["order_id"].fill_null("0").cast(pa.uint64()).to_numpy().view(np.int64)
    ids = np.where(_flags(rows) & _TOP_ONLY, pc.equal(rows["side"], "bid").to_numpy(), ids)
    sizes = pc.if_else(rows["price"].is_valid(), rows["size"].fill_null("0"), "0")
    return pa.table([ids, rows["side"], rows["price"], sizes.cast(pa.int64())], schema=_NO_ORDERS)


def _changes(*keys: np.ndarray) -> np.ndarray:
    """Whether each row begins a run of equal keys."""
    return np.logical_or.reduce([np.diff(key, prepend=key[:1] - 1) != 0 for key in keys])


def _running(values: Ints, restarts: np.ndarray) -> Ints:
    totals = np.cumsum(values)
    return totals - (totals - values)[restarts][np.cumsum(restarts) - 1]


def _histories(events: pa.Table, books: Ints, cancels: np.ndarray) -> tuple[Ints, Ints, np.ndarray]:
    """For each event: its order's one before or -1, the size that it leaves, and whether it is the last."""
    ids, sizes = integers(events["order"]), integers(events["size"])
    order = np.lexsort([ids, books])
    firsts = _changes(ids[order], books[order])
    left = _running(np.where(cancels, -sizes, sizes)[order], firsts | ~cancels[order])
    back = np.argsort(order)
    return np.where(firsts, -1, np.roll(order, 1))[back], left[back], np.roll(firsts, -1)[back]


def _sums(placed: pa.Table, changes: Ints, books: Ints, owners: Ints) -> tuple[Ints, Ints]:
    """For each level and message that changes its size: one of the changes, and the size that it comes to."""
    prices = integers(placed["price"].combine_chunks().dictionary_encode(null_encoding="encode").indices)
    levels = 2 * prices + pc.equal(placed["side"], "bid").to_numpy()
    order = np.lexsort([owners, levels, books])
    firsts = _changes(levels[order], books[order])
    starts = firsts | _changes(owners[order])
    ends = np.roll(starts, -1)
    wanted = ends & (_running(changes[order], starts) != 0) & (owners[order] >= 0)
    return order[wanted], _running(changes[order], firsts)[wanted]
