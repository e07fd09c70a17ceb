"""Binance's streams, spot and USD-M. The address names the symbols, so the client sends only pongs."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from resources.kinds import Kind
from resources.providers.binance.options import BinanceFeed
from resources.providers.stream import MESSAGE_BYTES, Stream
from resources.readers.recordings import binance
from resources.readers.recordings.binance_depth import DepthReader
from resources.readers.recordings.messages import Parsed
from resources.records.tables import pc

_HOSTS = {"spot": "wss://data-stream.binance.vision", "usdm": "wss://fstream.binance.com"}
_SYMBOL = re.compile(r'"stream"\s*:\s*"([^"@]+)@|"s"\s*:\s*"([^"]+)"')


class BinanceStream(Stream[BinanceFeed]):
    symbols_per_connection = 200  # USD-M's limit; spot's is 1,024
    has_ids = True
    lifetime = 23 * 3600.0
    farewell = b'"serverShutdown"'

    def __init__(self, provider: Any) -> None:
        super().__init__(provider)
        self._spot = self.feed.market == "spot"
        self.dense_ids = self.feed.kind is Kind.TRADES
        # A snapshot weighs 250 of 6,000 a minute on spot, and 20 of 2,400 on USD-M. These leave half.
        self.between_snapshots = 5.0 if self._spot else 1.0
        self._depth = DepthReader()

    @property
    def history_has_dense_ids(self) -> bool:
        return self.dense_ids and self._spot

    @property
    def _channel(self) -> str:
        trades = "trade" if self.feed.trades == "raw" else "aggTrade"
        others = {Kind.CANDLES: f"kline_{self.feed.timeframe}", Kind.QUOTES: "bookTicker", Kind.BOOK: "depth"}
        return others.get(self.feed.kind, trades)

    def url(self, symbols: Sequence[str]) -> str:
        channel = "depth@100ms" if self.feed.kind is Kind.BOOK else self._channel
        names = "/".join(f"{quote(symbol.lower(), safe='')}@{channel}" for symbol in symbols)
        host = self.feed.stream_url or _HOSTS[self.feed.market or "spot"]
        if self._spot:  # its archive has microseconds
            return f"{host}/stream?streams={names}&timeUnit=MICROSECOND"
        route = "market" if channel.startswith(("aggTrade", "kline")) else "public"
        return f"{host}/{route}/stream?streams={names}"

    def symbols(self) -> Sequence[str]:
        """The archive's symbols, which the catalog has too, no longer trade."""
        if not self.feed.patterns:
            return self.feed.named
        trading = (
            name for name, entry in self.provider.rest().symbols().items() if entry.get("status") == "TRADING"
        )
        return [*self.feed.named, *self.feed.matching(trading)]

    def records(self, messages: pa.Table) -> Parsed:
        if self.feed.kind is Kind.BOOK:
            return self._depth.records(messages)
        rows, unreadable, positions, channels = binance.records(self.feed.kind, messages)
        if (own := pc.equal(channels, self._channel).to_numpy()).all():
            return Parsed(rows, unreadable, positions, channels)
        return Parsed(rows.filter(own), unreadable, positions[own], channels.filter(own))

    def symbol_of(self, message: str) -> str | None:
        found = _SYMBOL.search(message)
        return found and (found[1] or found[2])

    def break_finder(self) -> Callable[[bytes], str | None]:
        last_ids: dict[str, int] = {}

        def find(message: bytes) -> str | None:
            """A message that cannot be read shows at its symbol's next."""
            try:
                delta = json.loads(message[:MESSAGE_BYTES])
                delta = delta.get("data", delta)
                symbol, own, previous = delta["s"], int(delta["u"]), int(delta.get("pu", delta["U"] - 1))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                return None
            last = last_ids.get(symbol, previous)
            last_ids[symbol] = max(last, own)
            return symbol if previous > last else None

        return find

    def snapshot(self, symbol: str) -> bytes:
        name = json.dumps(f"{symbol.lower()}@depthSnapshot").encode()
        return b'{"stream":%b,"data":%b}' % (name, self.provider.rest().depth(symbol.upper()))
