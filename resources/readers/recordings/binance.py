"""The messages of Binance's spot and USD-M streams, as the records that its archive and REST give."""

from typing import Any

import numpy as np
import pyarrow as pa

from resources.kinds import Kind
from resources.kinds.trades import Side
from resources.readers.formats.cells import matches
from resources.readers.recordings.messages import Channel, Parsed, decode, epoch_ns, parse
from resources.records.tables import pc

_TEXT, _WHOLE, _FLAG = pa.string(), pa.int64(), pa.bool_()
# Spot's best bid and ask is the one event with no type.
_BARE_QUOTE = r'^\s*\{\s*"[usbBaA]"\s*:'
_KNOWN = rf'"e"\s*:\s*"\w+"|"stream"\s*:\s*"[^"]+"|"lastUpdateId"|{_BARE_QUOTE}'
# What no other venue sends: an event of its own, or the reply to a subscription.
OWN = (
    rf'"e"\s*:\s*"(trade|aggTrade|kline|depthUpdate)"|"stream"\s*:\s*"[^"]+@|"lastUpdateId"|bookTicker"'
    rf'|{_BARE_QUOTE}|^\{{\s*"result"\s*:\s*null\s*,\s*"id"'
)
_OF_FUTURES = r'"(pu|X|nq)"\s*:|"e"\s*:\s*"bookTicker"|"m"\s*:\s*(true|false)\s*\}'
_OF_COIN_FUTURES = r'"s"\s*:\s*"[A-Z\d]+USD_'
# For each event whose ids show a loss: the field with the first id in a message, and that with the last.
_CHAINS = {"trade": ("t", "t"), "aggTrade": ("a", "a"), "depthUpdate": ("U", "u")}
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


def links(messages: pa.Table) -> pa.Table:
    """Of the messages whose ids show a loss. Each one's `first` is one more than the `last` before it."""
    texts, tables = messages["message"].combine_chunks(), []
    for event, (first, last) in _CHAINS.items():
        types = {"s": _TEXT} | dict.fromkeys((first, last, "pu"), _WHOLE)
        fields = decode(texts, np.flatnonzero(matches(texts, named(event))), types)
        stream = pc.replace_substring_regex(fields["stream"], "^[^@]*@", "")
        columns = {
            "symbol": fields["s"],
            "channel": stream.fill_null(event),
            "received_ns": messages["received_ns"].take(fields["position"]),
            "first": pc.coalesce(pc.add(fields["pu"], 1), fields[first]),  # USD-M names the one before
            "last": fields[last],
        }
        tables.append(pa.table(columns).drop_null())
    return pa.concat_tables(tables)


def names(texts: Any) -> Any:
    """What each message is, for a person."""
    events = pc.struct_field(pc.extract_regex(texts, r'"e"\s*:\s*"(?P<event>\w{1,30})"'), "event")
    untyped = pc.if_else(matches(texts, '"lastUpdateId"'), "snapshot", "other")
    return pc.coalesce(events, pc.if_else(matches(texts, _QUOTES), "bookTicker", untyped))


def venue(texts: Any) -> str:
    """Bars alone do not tell spot from futures."""
    if matches(texts, _OF_COIN_FUTURES).any():
        return "binance-coinm"
    return "binance-usdm" if matches(texts, _OF_FUTURES).any() else "binance"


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


_QUOTES = f"{named('bookTicker')}|{_BARE_QUOTE}"
CHANNELS: dict[Kind, tuple[Channel, ...]] = {
    Kind.TRADES: (
        Channel(named("trade"), _TRADE | {"t": _WHOLE, "X": _TEXT}, _trades),
        Channel(named("aggTrade"), _TRADE | {"a": _WHOLE, "f": _WHOLE}, _aggregates),
    ),
    Kind.CANDLES: (Channel(named("kline"), {"s": _TEXT, "k": pa.struct(_BAR)}, _candles),),
    Kind.QUOTES: (Channel(_QUOTES, _QUOTE, _quotes, optional=("quoted_at",)),),
}
