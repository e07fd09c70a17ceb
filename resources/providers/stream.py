"""The interface of a provider's stream: where to connect, and what its messages mean.

Reconnecting, writing to disk, dropping repeats, coverage and repair are done for it. The recorder and the
loader are two processes, and each has an instance of its own.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import urlsplit

from resources.settings.model import Feed

if TYPE_CHECKING:  # reading the settings imports providers, and must stay quick
    import pyarrow as pa

    from resources.readers.recordings.messages import Parsed

F = TypeVar("F", bound=Feed)
MESSAGE_BYTES = 4 * 2**20  # a longer one is kept, and is not read
_FRAME_BYTES = 16 * MESSAGE_BYTES  # a longer one ends its connection
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Stream(Generic[F]):
    """Write `url` and `parse`, and `subscriptions` if the address does not name the symbols."""

    symbols_per_connection = 100
    # Each record has a whole number for its id, and a symbol's ids rise. Connections can then overlap.
    has_ids = False
    dense_ids = False  # they rise by one, so a jump is a loss
    lifetime = inf  # the seconds after which a connection is replaced, before the venue would cut it
    silence = 10.0  # the seconds without a message after which another connection is tried
    farewell = b""  # the text by which the venue asks for a new connection
    between_snapshots = 0.0  # the fewest seconds from one call of `snapshot` to the next

    def __init__(self, provider: Any) -> None:
        self.provider = provider
        self.feed: F = provider.feed

    def url(self, symbols: Sequence[str]) -> str:
        raise NotImplementedError

    def subscriptions(self, symbols: Sequence[str]) -> Iterable[str]:
        """What to send once connected."""
        return ()

    def parse(self, message: str) -> Iterable[Mapping[str, Any]]:
        """Its records, each with `symbol` and the columns of the feed's kind. Raise if it cannot be read.

        `received_at` is added. A message such as a heartbeat has no records.
        """
        raise NotImplementedError

    def records(self, messages: pa.Table) -> Parsed:
        """The next messages, from `received_ns` and `message`. Replace it to parse in bulk."""
        from resources.providers.stream_rows import parse_each

        return parse_each(self.feed.kind, messages, self.parse)

    def symbol_of(self, message: str) -> str | None:
        """Of one that cannot be read. None makes it a break for every symbol on its connection."""
        return None

    def symbols(self) -> Sequence[str]:
        """Those to record. It is asked again every five minutes, so that patterns find new listings."""
        if not self.feed.patterns:
            return self.feed.named
        now = self.provider.context.now()
        listed = (name for name, each in self.provider.catalog().items() if (each.listed_until or inf) > now)
        return [*self.feed.named, *self.feed.matching(listed)]

    @property
    def history_has_dense_ids(self) -> bool:
        """Whether `fetch` claims `dense_ids` too, so that the two make one chain in the ledger."""
        return False

    def break_finder(self) -> Callable[[bytes], str | None]:
        """For books. It is given one connection's messages, and names a symbol whose chain has broken."""
        return lambda message: None

    def snapshot(self, symbol: str) -> bytes:
        """For books: the whole book, as a message that `records` reads."""
        raise NotImplementedError

    async def messages(self, symbols: Sequence[str]) -> AsyncGenerator[bytes]:
        """One connection, until it ends. The library answers pings, and sends its own."""
        from websockets.asyncio.client import connect

        url = self.url(symbols)
        proxy = None if urlsplit(url).hostname in _LOOPBACK else True
        options: dict[str, Any] = {"max_size": _FRAME_BYTES, "max_queue": 1024, "close_timeout": 1}
        async with connect(url, proxy=proxy, compression=None, **options) as connection:
            for subscription in self.subscriptions(symbols):
                await connection.send(subscription)
            while True:
                yield await connection.recv(decode=False)
