"""A load's messages against those stored, a piece at a time, since a day of them does not fit in memory.

The order of a book's rows is its meaning, so an instant that differs at all is replaced as a whole.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from marketdata_assets.ingest.fetch.buffer import Origin, Parts
from resources.books.chain import filled, in_snapshot
from resources.calendars.calendar import Ints, contain
from resources.core.errors import ProviderError
from resources.core.intervals import Spans
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.order import as_runs, in_time_order, merged
from resources.records.tables import floats, pc
from resources.records.trading_days import integers
from resources.store.records import stored_columns

_NUMBERS = ("update_id", "previous_id", "sent_at", "received_at")
COMPARED = ("updated_at", "replay_sequence", "side", "price", "size", "snapshot", *_NUMBERS)


def one_history(parts: Parts) -> Iterator[pa.Table]:
    """Two sources do not mix. Each speaks until the next begins, unless it lies within another."""
    speaking: list[Origin] = []
    for origin in sorted(parts.origins, key=lambda each: (each.span.start, -each.span.end, -each.rank)):
        if not speaking or origin.span.end > speaking[-1].span.end or origin.span.empty:
            speaking.append(origin)
        elif (origin.tier or 0) < (speaking[-1].tier or 0):
            raise ProviderError(
                f"{origin.name} comes first in path, but a book cannot go back from it to "
                f"{speaking[-1].name}, within which it lies. "
                "Mend that file itself, or take one of them out of path.",
                lasting=True,
            )
    for origin, later in zip(speaking, [*speaking[1:], None], strict=False):
        overlaps = later and origin.span.end > later.span.start + 1
        until = later.span.start if later and overlaps else FOREVER
        for _, rows in parts.of_origin(origin):
            rows = in_time_order(rows.select(stored_columns(Kind.BOOK)), "time_ns")
            yield rows.slice(0, int(integers(rows["time_ns"]).searchsorted(until)))


def appended(incoming: Iterable[pa.Table], last: int, stored: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A stream's rows from its first new one on, given those `stored` at the `last` time.

    It may be read again after a crash, and its next message may have the time of the one before.
    """
    known = np.concatenate([np.empty(0, np.uint64), *map(_digests, stored)])
    for rows in incoming:
        rows = rows[int(integers(rows["time_ns"]).searchsorted(last)) :]
        tied = rows[: int(integers(rows["time_ns"]).searchsorted(last, "right"))]
        yield rows[int(np.append(np.isin(_digests(tied), known), False).argmin()) :]


@dataclass
class Differences:
    spoken_for: Spans  # the time that the source restates
    _gone: list[Ints] = field(default_factory=lambda: [np.empty((3, 0), np.int64)])

    @property
    def gone(self) -> Ints:
        """Of each stored row that gives way: its time, its sequence, and 1 if others take its instant."""
        return np.hstack(self._gone)

    def new_rows(self, incoming: Iterable[pa.Table], stored: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """`stored` has the columns `COMPARED`."""
        names = stored_columns(Kind.BOOK)
        ours = (_with_digests(rows, rows["time_ns"], pa.nulls(len(rows), pa.int64())) for rows in incoming)
        theirs = (
            _with_digests(rows, rows["updated_at"], rows["replay_sequence"], bare=True) for rows in stored
        )
        for both in merged([as_runs(each, "time_ns") for each in (ours, theirs)], "time_ns"):
            both = in_time_order(both, "time_ns")
            is_new = both["replay_sequence"].is_null().to_numpy()
            new, old = both.filter(is_new), both.filter(~is_new)
            (new_times, new_sums), (old_times, old_sums) = _instants(new), _instants(old)
            shared, at_new, at_old = np.intersect1d(new_times, old_times, True, return_indices=True)
            same = shared[new_sums[at_new] == old_sums[at_old]]
            times = integers(old["time_ns"])
            places = np.stack(
                [times, integers(old["replay_sequence"]), np.isin(times, shared).astype(np.int64)]
            )
            self._gone.append(places[:, ~np.isin(times, same) & contain(self.spoken_for, times)])
            yield new.filter(~np.isin(integers(new["time_ns"]), same)).select(names)


def _with_digests(
    rows: pa.Table, times: pa.ChunkedArray, sequences: pa.Array, *, bare: bool = False
) -> pa.Table:
    """A stored row is `bare`: it has nothing else."""
    own = {name: pa.nulls(len(rows)) if bare else rows[name] for name in stored_columns(Kind.BOOK)}
    return pa.table(
        own | {"time_ns": integers(times), "replay_sequence": sequences, "digest": _digests(rows)}
    )


def _digests(rows: pa.Table) -> np.ndarray:
    values = {name: filled(rows[name]) for name in _NUMBERS} | {"snapshot": in_snapshot(rows)}
    values["bid"] = pc.equal(rows["side"], "bid").fill_null(False).to_numpy()
    for name in ("price", "size"):
        values[name] = np.nan_to_num(floats(rows[name])) + 0.0
    pandas: Any = pd  # its hashing has no types
    return pandas.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False).to_numpy()


def _instants(rows: pa.Table) -> tuple[Ints, np.ndarray]:
    """Each one's time, and a sum that changes with the order of its rows."""
    times, starts, counts = np.unique(integers(rows["time_ns"]), return_index=True, return_counts=True)
    ranks = (np.arange(len(rows)) - np.repeat(starts, counts)).astype(np.uint64)
    return times, np.add.reduceat(rows["digest"].to_numpy() * (2 * ranks + 1), starts)
