"""The rules that a provider's stream must keep. It listens to the real one for a while."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, suppress
from time import time_ns

import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.redaction import redacted
from resources.core.times import HOUR, MINUTE, SECOND, format_time
from resources.providers.base import RuleResult
from resources.providers.stream import MESSAGE_BYTES, Stream
from resources.providers.tables import times
from resources.records.tables import pc

LISTEN_SECONDS = 20
_ENOUGH, _SECONDS_BETWEEN_LOOKS = 20, 0.5
_Arrived = list[tuple[int, bytes]]


def check_stream(stream: Stream, symbol: str) -> Iterator[RuleResult]:
    """A failure to connect is raised. A bar is waited for only if it closes within a minute."""
    is_quick = stream.feed.step <= MINUTE
    seconds = LISTEN_SECONDS + is_quick * stream.feed.step / SECOND
    try:
        arrived = asyncio.run(_listen(stream, symbol, seconds))
    except Exception as error:
        raise ProviderError(redacted(f"The stream of {symbol} failed: {error!r}")) from error
    yield RuleResult("the stream has messages", None if arrived else f"none came in {seconds:g} s.")
    if not arrived:
        return
    if stream.feed.kind.spec.cumulative:
        arrived.append((time_ns(), stream.snapshot(symbol)))
    parsed = stream.records(_table(arrived))
    bad = [arrived[at][1] for at in parsed.unreadable] + [m for _, m in arrived if len(m) > MESSAGE_BYTES]
    example = redacted(f"{len(bad)} cannot, such as {bad[0][:200]!r}.") if bad else None
    yield RuleResult("its messages can be read", example)
    if is_quick:
        yield from _check_records(stream, symbol, parsed.records)


def _check_records(stream: Stream, symbol: str, rows: pa.Table) -> Iterator[RuleResult]:
    rows = rows.filter(pc.equal(pc.utf8_upper(rows["symbol"]), symbol.upper())).drop_columns("symbol")
    yield RuleResult("they have the symbol's records", None if len(rows) else f"none was of {symbol}.")
    if not len(rows):
        return
    latest = int(times(rows).max())
    stale = (
        f"the last is {format_time(latest)}. Check their unit." if abs(time_ns() - latest) > HOUR else None
    )
    yield RuleResult("its times are of the present", stale)
    if stream.has_ids and (identity := stream.feed.kind.spec.identity):
        yield RuleResult("its ids are as it says", _id_problem(rows[identity[0]], dense=stream.dense_ids))


def _id_problem(ids: pa.ChunkedArray, *, dense: bool) -> str | None:
    if not pc.all(pc.ascii_is_decimal(ids), skip_nulls=False).as_py():
        return "has_ids is set, and some are not whole numbers."
    steps = np.diff(ids.cast(pa.int64()).to_numpy())
    if (steps <= 0).any():
        return "has_ids is set, and they do not rise."
    return "dense_ids is set, and they skip." if dense and (steps > 1).any() else None


async def _listen(stream: Stream, symbol: str, seconds: float) -> _Arrived:
    """Until there are enough records. Another instance counts them, as reading may change its state."""
    arrived: _Arrived = []

    async def receive() -> None:
        async with aclosing(stream.messages([symbol])) as messages:
            async for message in messages:
                arrived.append((time_ns(), message))

    receiving = asyncio.create_task(receive())
    for _ in range(round(seconds / _SECONDS_BETWEEN_LOOKS)):
        await asyncio.wait([receiving], timeout=_SECONDS_BETWEEN_LOOKS)
        found = len(stream.provider.stream().records(_table(arrived)).records)
        if receiving.done() or found >= (1 if stream.feed.on_grid else _ENOUGH):
            break
    receiving.cancel()
    with suppress(asyncio.CancelledError, *([Exception] if arrived else [])):  # a later cut breaks no rule
        await receiving
    return arrived


def _table(arrived: _Arrived) -> pa.Table:
    texts = pa.array([message.decode(errors="replace") for _, message in arrived], pa.string())
    return pa.table({"received_ns": pa.array([at for at, _ in arrived], pa.int64()), "message": texts})
