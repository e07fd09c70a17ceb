"""Binance's messages, as its docs spell them."""

import json

MS = 1_723_161_255_000  # 2024-08-08T23:54:15Z


def wrapped(channel, data):
    message = {"stream": f"{data.get('s', 'x').lower()}@{channel}", "data": data}
    return json.dumps(message, separators=(",", ":"))


def trade(number=1, at=MS, **more):
    data = {"e": "trade", "E": at, "s": "BTCUSDT", "t": number, "p": "61837.63000000", "q": "0.02000000"}
    return wrapped("trade", data | {"T": at, "m": True, "M": True} | more)


def aggregate(number=1, at=MS, **more):
    data = {"e": "aggTrade", "E": at, "a": number, "s": "BTCUSDT", "p": "7.6120", "q": "297", "f": 5, "l": 9}
    return wrapped("aggTrade", data | {"T": at, "m": False} | more)


def quote(number=1, **more):
    data = {"u": number, "s": "BTCUSDT", "b": "61837.63", "B": "3.78826", "a": "61837.64", "A": "1.54698"}
    return wrapped("bookTicker", data | more)


def kline(at=MS - 15_000, **more):
    bar = {"t": at, "T": at + 59_999, "s": "BTCUSDT", "i": "1m", "f": 1, "L": 113, "o": "7.608", "c": "7.617"}
    bar |= {"h": "7.618", "l": "7.607", "v": "3005", "n": 113, "x": True, "q": "22875.859", "V": "1900"}
    bar |= {"Q": "14464.696", "B": "0"} | more
    return wrapped(f"kline_{bar['i']}", {"e": "kline", "E": at + 60_000, "s": "BTCUSDT", "k": bar})


def depth(first=1, last=1, **more):
    data = {"e": "depthUpdate", "E": MS, "s": "BTCUSDT", "U": first, "u": last, "b": [["1", "2"]], "a": []}
    return wrapped("depth@100ms", data | more)


def bare(message):
    return json.dumps(json.loads(message)["data"])
