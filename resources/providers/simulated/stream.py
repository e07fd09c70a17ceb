"""The simulated market as a stream. It gives the same trades as `fetch`, as their time comes."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import Any, cast

import pyarrow as pa

from resources.core.intervals import Span
from resources.providers.simulated.history import answers, has_dense_ids
from resources.providers.simulated.options import SimulatedFeed
from resources.providers.stream import Stream
from resources.providers.tables import times, within

_SECONDS_BETWEEN_LOOKS = 0.5


class SimulatedStream(Stream[SimulatedFeed]):
    has_ids = True
    silence = 60.0

    def __init__(self, provider: Any) -> None:
        super().__init__(provider)
        self.dense_ids = has_dense_ids(self.feed)

    @property
    def history_has_dense_ids(self) -> bool:
        return self.dense_ids

    async def messages(self, symbols: Sequence[str]) -> AsyncGenerator[bytes]:
        now = self.provider.context.now
        span = Span(0, now())
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            span = Span(span.end, now())
            for symbol in symbols:
                for trade in self._trades(symbol, span):
                    yield json.dumps(trade | {"symbol": symbol}, default=str).encode()

    def _trades(self, symbol: str, span: Span) -> Iterable[dict[str, Any]]:
        for answer in answers(self.feed, symbol, span):
            [records] = cast(list[pa.Table], answer.records)
            records = within(records, span)
            yield from records.set_column(0, "executed_at", pa.array(times(records))).to_pylist()

    def parse(self, message: str) -> Iterable[Mapping[str, Any]]:
        return [json.loads(message)]
