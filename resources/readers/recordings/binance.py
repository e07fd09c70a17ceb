"""The messages of Binance's spot and USD-M streams, as the records that its archive and REST give."""

from typing import Any

import pyarrow as pa

from resources.kinds import Kind
from resources.kinds.trades import Side
from resources.readers.recordings.messages import Channel, Parsed, epoch_ns, parse
from resources.records.tables import pc

_TEXT, _WHOLE, _FLAG = pa.string(), pa.int64(), pa.bool_()
# Spot's best bid and ask is the one event with no type.
_BARE_QUOTE = r'^\s*\{\s*"[usbBaA]"\s*:'
_KNOWN = rf'"e"\s*:\s*"\w+"|"stream"\s*:\s*"[^"]+"|"lastUpdateId"|{_BARE_QUOTE}'
# USD-M numbers these among its trades, though they did not meet the book.
_NO_MARKET_TRADES = pa.array(["INSURANCE_FUND", "ADL", "NA"])
_TRADE = {"s": _TEXT, "T": _WHOLE, "p": _TEXT, "q": _TEXT, "m": _FLAG}
_BAR_NUMBERS = {"open": "o", "high": "h", "low": "l", "close": "c", "volume": "v"}
_BAR_NUMBERS |= {"quote_volume": "q", "taker_buy_volume": "V"}
_BAR = {"t": _WHOLE, "i": _TEXT, "n": _WHOLE, "x": _FLAG} | dict.fromkeys(_BAR_NUMBERS.values(), _TEXT)
_QUOTE_NUMBERS = {"bid": "b", "ask": "a", "bid_size": "B", "ask_size": "A"}
_QUOTE = {"s": _TEXT, "u": _WHOLE, "T": _WHOLE} | dict.fromkeys(_QUOTE_NUMBERS.values(), _TEXT)


def records(kind: Kind, messages: pa.Table) -> Parsed:
    """That kind's records of every symbol, from a table of `received_ns` and `message`.

    Other kinds' messages, replies and unfinished bars are passed over. Trades come on two channels and bars
    on one for each interval, so a caller that may have several tells them apart by `channels`.
    """
    return parse(kind, CHANNELS[kind], _KNOWN, messages)


def named(event: str) -> str:
    """A pattern for the messages that have this type of event, or come on a stream of that name."""
    return rf'"e"\s*:\s*"{event}"|"stream"\s*:\s*"[^"@]*@{event}["_@]'


def _origin(fields: pa.Table, channel: str) -> dict[str, Any]:
    return {"symbol": fields["s"], "position": fields["position"], "channel": pa.repeat(channel, len(fields))}


def _any_trades(fields: pa.Table) -> dict[str, Any]:
    return {
        "executed_at": epoch_ns(fields["T"]),
        "price": fields["p"],
        "size": fields["q"],
        "side": pc.if_else(fields["m"], Side.SELL.value, Side.BUY.value),  # `m`: the buyer made the market
        "received_at": fields["received_ns"],
    }


def _trades(fields: pa.Table) -> dict[str, Any]:
    void = pc.is_in(fields["X"], _NO_MARKET_TRADES)
    return _origin(fields, "trade") | _any_trades(fields) | {"trade_id": fields["t"], "void": void}


def _aggregates(fields: pa.Table) -> dict[str, Any]:
    void = pc.equal(fields["f"], -1).fill_null(False)  # an invalidated aggregate
    return _origin(fields, "aggTrade") | _any_trades(fields) | {"trade_id": fields["a"], "void": void}


def _candles(fields: pa.Table) -> dict[str, Any]:
    bars = fields.flatten()
    bars = bars.filter(bars["k.x"].fill_null(True))
    return {
        "symbol": bars["s"],
        "position": bars["position"],
        "channel": pc.binary_join_element_wise("kline", bars["k.i"], "_"),
        "open_time": pc.if_else(bars["k.x"], epoch_ns(bars["k.t"]), None),  # null unless it says it is closed
        "trade_count": bars["k.n"],
        **{name: bars[f"k.{key}"] for name, key in _BAR_NUMBERS.items()},
    }


def _quotes(fields: pa.Table) -> dict[str, Any]:
    return {
        **_origin(fields, "bookTicker"),
        "received_at": fields["received_ns"],
        "quoted_at": epoch_ns(fields["T"]),  # spot has none
        "quote_id": fields["u"],
        **{name: fields[key] for name, key in _QUOTE_NUMBERS.items()},
    }


CHANNELS: dict[Kind, tuple[Channel, ...]] = {
    Kind.TRADES: (
        Channel(named("trade"), _TRADE | {"t": _WHOLE, "X": _TEXT}, _trades),
        Channel(named("aggTrade"), _TRADE | {"a": _WHOLE, "f": _WHOLE}, _aggregates),
    ),
    Kind.CANDLES: (Channel(named("kline"), {"s": _TEXT, "k": pa.struct(_BAR)}, _candles),),
    Kind.QUOTES: (Channel(f"{named('bookTicker')}|{_BARE_QUOTE}", _QUOTE, _quotes, optional=("quoted_at",)),),
}
