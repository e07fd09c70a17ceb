"""A book's rows as messages, and whether each message follows the one before it."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.times import SECOND
from resources.records.trading_days import integers

NO_ID = -2
RECONNECTING = 5 * SECOND  # a source that connects anew may be silent for so long before its snapshot


class Messages(NamedTuple):
    """Each array has a value for each message."""

    starts: Ints  # of its rows
    ends: Ints
    times: Ints
    snapshots: np.ndarray
    ids: Ints
    previous_ids: Ints

    @classmethod
    def of(cls, rows: pa.Table) -> "Messages":
        """From one symbol's rows, in order."""
        starts = message_starts(rows)
        times, ids, previous_ids = (
            filled(rows[name])[starts] for name in ("updated_at", "update_id", "previous_id")
        )
        ends = np.append(starts[1:], len(rows))[: len(starts)]
        return cls(starts, ends, times, in_snapshot(rows)[starts], ids, previous_ids)


def filled(column: pa.ChunkedArray) -> Ints:
    return integers(column.cast(pa.int64()).fill_null(NO_ID) if column.null_count else column)


def in_snapshot(rows: pa.Table) -> np.ndarray:
    return rows["snapshot"].fill_null(False).to_numpy()


def message_starts(rows: pa.Table, *more_keys: np.ndarray) -> Ints:
    """A message begins where the times or the id change, and where a snapshot does."""
    flags = in_snapshot(rows)
    begins = np.ones(len(rows), bool)
    begins[1:] = flags[1:] & ~flags[:-1]
    for key in (*(filled(rows[name]) for name in ("updated_at", "received_at", "update_id")), *more_keys):
        begins[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(begins)


def follows(last_id: Any, previous_id: Any, update_id: Any) -> Any:
    """Whether a message has every change since `last_id`. It takes numbers, or arrays of them.

    Sizes are absolute, so it may reach further back, as the first after a snapshot does.
    """
    return (previous_id >= 0) & (previous_id <= last_id) & (last_id <= update_id)
