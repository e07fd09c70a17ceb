"""Binance's streams on loopback, with the REST endpoints that repair them. A test says what is sent, and when."""

import json
import logging
import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.resources.providers.fake_binance import FakeBinance
from tests.resources.providers.server import Reply

_QUIET = logging.Logger("fake venue", logging.CRITICAL)


def wrapped(stream, data):
    return json.dumps({"stream": stream, "data": data}, separators=(",", ":"))


def now_ms():
    return time.time_ns() // 1_000_000


def until(condition, seconds=60):
    """As `eventually`, but an exception ends the wait."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"it did not come about in {seconds} s"
        time.sleep(0.05)


@dataclass(eq=False)
class Client:
    socket: object
    path: str
    streams: set
    silent: bool = False  # it stays open and answers pings


class FakeStreams(FakeBinance):
    def __init__(self, *symbols):
        super().__init__()
        self.symbols, self.clients, self.paths = symbols, [], []
        self.history = defaultdict(lambda: {"trades": [], "raw_trades": [], "bars": []})
        self.book = lambda symbol: {"lastUpdateId": 0, "bids": [], "asks": []}
        self._rest_lock = threading.Lock()
        self._streams = serve(self._serve, "127.0.0.1", 0, compression=None, logger=_QUIET)
        self.stream_url = f"ws://127.0.0.1:{self._streams.socket.getsockname()[1]}"
        threading.Thread(target=self._streams.serve_forever, daemon=True).start()

    def _serve(self, connection):
        url = urlsplit(connection.request.path)
        streams = parse_qs(url.query)["streams"][0].split("/")
        self.paths.append(connection.request.path)
        # USD-M has trades and bars at one address, and quotes and books at another. The wrong one is silent.
        routes = {"market" if "@aggTrade" in s or "@kline" in s else "public" for s in streams}
        client = Client(connection, url.path, set(streams))
        client.silent = len(streams) > 200 or url.path not in ("/stream", f"/{routes.pop()}/stream")
        self.clients.append(client)
        with suppress(ConnectionClosed):
            connection.recv()  # a client has nothing to say
        self.clients.remove(client)

    def listeners(self, stream):
        return [each for each in list(self.clients) if stream in each.streams and not each.silent]

    def wait_for(self, *streams):
        until(lambda: all(map(self.listeners, streams)))

    def send(self, stream, message):
        """To those who listen now. Whether anyone did."""
        sent = False
        for client in self.listeners(stream):
            with suppress(ConnectionClosed):
                client.socket.send(message)
                sent = True
        return sent

    def cut(self):
        """With no closing handshake. What was sent still arrives."""
        for client in list(self.clients):
            client.silent = True
            with suppress(OSError):
                client.socket.socket.shutdown(socket.SHUT_WR)

    def trade(self, symbol, price="100.10", size="0.300", at=None):
        """The next aggregate, which REST has from now on. Gives its stream and message."""
        trades = self.history[symbol]["trades"]
        number, at = trades[-1]["a"] + 1 if trades else 1, at or now_ms()
        trades.append({"a": number, "p": price, "q": size, "f": number, "l": number, "T": at, "m": True})
        stream = f"{symbol.lower()}@aggTrade"
        return stream, wrapped(stream, {"e": "aggTrade", "E": at, "s": symbol, **trades[-1]})

    def quote(self, symbol, number, bid="100.00", ask="100.20"):
        stream = f"{symbol.lower()}@bookTicker"
        return stream, wrapped(stream, {"u": number, "s": symbol, "b": bid, "B": "1.5", "a": ask, "A": "2.5"})

    def bar(self, symbol, row, closed=True, interval="1m"):
        """From a row as REST gives it."""
        keys = ("t", "o", "h", "l", "c", "v", "T", "q", "n", "V", "Q", "B")
        kline = dict(zip(keys, row, strict=True)) | {"s": symbol, "i": interval, "x": closed}
        stream = f"{symbol.lower()}@kline_{interval}"
        return stream, wrapped(stream, {"e": "kline", "E": now_ms(), "s": symbol, "k": kline})

    def reply(self, request):
        symbol = request.query.get("symbol")
        if request.path.endswith("/depth"):
            return Reply(self.book(symbol))
        if request.path.endswith("/exchangeInfo") and not symbol:
            return Reply({"symbols": [self.entry | {"symbol": each} for each in self.symbols]})
        with self._rest_lock:
            if symbol in self.symbols:
                self.entry = self.entry | {"symbol": symbol}
                vars(self).update(self.history[symbol])
            return super().reply(request)

    def close(self):
        self._streams.shutdown()
        for client in list(self.clients):
            client.socket.close_socket()
        super().close()
