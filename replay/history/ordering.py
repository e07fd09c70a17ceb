"""When each record replays, and the order of those that share an instant. Both follow from the data alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from replay.history.arguments import Clock
from resources.calendars.auctions import closing_auction_wait
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.columns import TIME
from resources.records.decimals import joined
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed


def with_replay_times(table: pa.Table, feeds: Sequence[Feed], clock: Clock) -> pa.Table:
    """A store places a tick by its time field, and a bar by its close."""

    def ns(name: str) -> pa.ChunkedArray:
        return table[name].cast(pa.int64())

    times, specs = ns("replay_at"), [kind.spec for kind in {feed.kind for feed in feeds}]
    if clock is Clock.ARRIVAL:
        times = pc.max_element_wise(times, *(ns(name) for spec in specs for name in spec.clocks))
    else:
        times = pc.coalesce(*(ns(spec.venue_clock) for spec in specs if spec.venue_clock), times)
    for feed in feeds:
        if feed.on_grid and feed.daily and (wait := closing_auction_wait(feed.calendar)):
            settled = pc.if_else(pc.equal(table["feed"], feed.name), pc.add(ns("close_time"), wait), None)
            times = pc.max_element_wise(times, settled)
    return table.set_column(table.column_names.index("replay_at"), "replay_at", times.cast(TIME))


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


def in_stored_order(table: pa.Table, time: str) -> pa.Table:
    return _sorted(table, [table[time], table["replay_sequence"]])


def whole_instants(tables: Iterable[pa.Table], time: str) -> Iterator[pa.Table]:
    """Tables that come in order of `time`, cut again so that no instant is split between two."""
    return merged(((table, table[time][-1].value) for table in filter(len, tables)), time)


def merged(runs: Iterable[tuple[pa.Table, int]], time: str) -> Iterator[pa.Table]:
    """Each run is sorted by `time`, and comes with the earliest time that a later one can hold.

    A table that is given has all the rows of its instants, in no order. The next one has later instants.
    """
    held: list[pa.Table] = []

    def before(limit: int) -> Iterator[pa.Table]:
        cuts = [(run, int(integers(run[time]).searchsorted(limit))) for run in held]
        held[:] = [run.slice(cut) for run, cut in cuts if cut < len(run)]
        if ready := [run.slice(0, cut) for run, cut in cuts if cut]:
            yield joined(ready)

    for run, later in runs:
        held.append(run)
        yield from before(later)
    yield from before(FOREVER)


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
    if kind.spec.day_field:  # a day's dividend is for each share after its split
        return [pc.equal(ids, "dividend")]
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
