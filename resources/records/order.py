"""The order of records, which follows from the data alone, and merging tables that are in order of time."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.decimals import joined
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed


class Run(NamedTuple):
    """A table in order of time, and the earliest time that the next of its stream can hold."""

    table: pa.Table
    later: int


def merged(streams: Iterable[Iterator[Run]], time: str, least: int = 0) -> Iterator[pa.Table]:
    """Each table has all the rows of its instants, in no order. The next one has later instants.

    It reads at least so many rows for each, since many streams would otherwise give many small tables.
    """
    behind = [(-FOREVER, number, stream) for number, stream in enumerate(streams)]  # a heap
    held, read = list[pa.Table](), 0
    while behind:
        _, number, stream = heapq.heappop(behind)
        if run := next(stream, None):
            heapq.heappush(behind, (run.later, number, stream))
            held += filter(len, [run.table])
            read += len(run.table)
        if behind and read < least:
            continue
        limit, read = behind[0][0] if behind else FOREVER, 0
        cuts = [(table, int(integers(table[time]).searchsorted(limit))) for table in held]
        held = [table.slice(cut) for table, cut in cuts if cut < len(table)]
        if ready := [table.slice(0, cut) for table, cut in cuts if cut]:
            yield joined(ready)


def as_runs(tables: Iterable[pa.Table], time: str) -> Iterator[Run]:
    """Of consecutive tables in order of time."""
    return (Run(table, int(integers(table[time][-1:])[0])) for table in tables if len(table))


def in_market_order(table: pa.Table, time: str, feeds: Sequence[Feed]) -> pa.Table:
    """By `time`, then kind, length of bar, feed, symbol and numeric id, and last as the source gave them.

    Loads keep `replay_sequence` in the source's order among the ticks of one time that have no numeric id.
    """
    if (np.diff(integers(table[time])) > 0).all():
        return table
    keys = [table[time]]
    if len(feeds) > 1:
        ranked = sorted(feeds, key=lambda feed: (feed.kind.spec.replay_rank, feed.step, feed.name))
        keys.append(pc.index_in(table["feed"], pa.array([feed.name for feed in ranked])))
    keys.append(table["symbol"])
    for kind in sorted({feed.kind for feed in feeds}):
        keys.extend(_id_keys(table, kind))
        if time != kind.time_field:
            keys.append(pc.if_else(pc.equal(table["kind"], kind.spec.singular), table[kind.time_field], None))
    return _sorted(table, [*keys, table["replay_sequence"]])


def in_venue_order(table: pa.Table, kind: Kind) -> pa.Table:
    """The market's order, for the records of one symbol."""
    if (np.diff(integers(table[kind.time_field])) > 0).all():
        return table
    return _sorted(table, [table[kind.time_field], *_id_keys(table, kind), table["replay_sequence"]])


def in_time_order(table: pa.Table, time: str) -> pa.Table:
    times = integers(table[time])
    return table.take(np.argsort(times, kind="stable")) if (np.diff(times) < 0).any() else table


def in_stored_order(table: pa.Table, time: str) -> pa.Table:
    times, sequences = integers(table[time]), integers(table["replay_sequence"])
    if ((times[1:] > times[:-1]) | (times[1:] == times[:-1]) & (sequences[1:] > sequences[:-1])).all():
        return table
    return table.take(np.lexsort([sequences, times]))


def within(rows: pa.Table, span: Span, time: str = "time_ns") -> pa.Table:
    """Of rows in order of time."""
    first, end = np.searchsorted(integers(rows[time]), span).tolist()
    return rows.slice(first, max(end - first, 0))


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Each in the place of the one with its name, or else last."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(columns))


def latest_revisions(kind: Kind, rows: pa.Table) -> pa.Table:
    """Each record's revisions lie together, the last one last."""
    keys = (rows[name] for name in ("symbol", kind.time_field, *kind.spec.identity))
    same = np.logical_and.reduce([pc.equal(key[1:], key[:-1]).to_numpy() for key in keys])
    return rows.filter(np.append(~same, True)[: len(rows)])


def _id_keys(table: pa.Table, kind: Kind) -> list[Any]:
    """Digits sort as numbers by their count and then as text, however many there are."""
    if not kind.spec.identity or kind.spec.identity[0] not in table.column_names:
        return []
    ids, *scopes = (table[name] for name in kind.spec.identity)
    if kind.spec.id_order:
        return [pc.index_in(ids, pa.array(kind.spec.id_order))]
    if kind.spec.unique:
        return [ids, *scopes]
    numeric = pc.ascii_is_decimal(ids)
    if pc.all(numeric, skip_nulls=False).as_py():
        with suppress(pa.ArrowInvalid):  # too long for 64 bits
            return [ids.cast(pa.int64()), *scopes]
    digits, *scopes = (pc.if_else(numeric, key, None) for key in (pc.ascii_ltrim(ids, "0"), *scopes))
    return [pc.binary_length(digits), digits, *scopes]


def _sorted(table: pa.Table, keys: Sequence[Any]) -> pa.Table:
    if _in_order(keys):
        return table
    telling = {str(at): key.combine_chunks() for at, key in enumerate(keys) if key.null_count < len(key)}
    order = pc.sort_indices(pa.record_batch(telling), [(name, "ascending") for name in telling])
    return table if (np.diff(order.to_numpy().view(np.int64)) == 1).all() else table.take(order)


def _in_order(keys: Sequence[Any]) -> bool:
    """Most rows are already, and to see that is far quicker than to sort them. False where nulls decide."""
    tied = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in keys:
        before, after = key[:-1], key[1:]
        if not tied.any() or before.equals(after):
            continue
        if key.null_count or (tied & pc.greater(before, after).to_numpy()).any():
            return False
        tied &= pc.equal(before, after).to_numpy()
    return True
