"""A `ParquetDataCatalog` of NautilusTrader's builds with 128-bit numbers, which those for Windows are not."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replay.errors import ExportError
from replay.plans.exports.draft import ANY_SIZE, Draft
from replay.plans.exports.markets import Market
from resources.books.chain import in_snapshot, message_starts
from resources.core.times import DAY, HOUR, MINUTE, SECOND, parse_time
from resources.kinds import Kind
from resources.records.order import with_columns
from resources.records.tables import floats, pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

TAKES = "bars of trades, trades, quotes and books"
HOLDS = {
    Kind.CANDLES: ("open", "high", "low", "close", "volume"),
    Kind.TRADES: ("price", "size", "side", "trade_id", "received_at"),
    Kind.QUOTES: ("bid", "ask", "bid_size", "ask_size", "quoted_at"),
    Kind.BOOK: ("side", "price", "size", "snapshot", "update_id", "previous_id", "sent_at", "received_at"),
}
_DIGITS, _LARGEST, _LONGEST_ID = 16, 17_014_118_346_046, 36
_UNITS = {"DAY": (DAY, DAY), "HOUR": (HOUR, DAY), "MINUTE": (MINUTE, HOUR), "SECOND": (SECOND, MINUTE)}
_ADD, _UPDATE, _DELETE, _CLEAR = 1, 2, 3, 4
_OF_SNAPSHOT, _LAST = 32, 128
_LIMITS = [f"{end}_{what}" for what in ("quantity", "notional", "price") for end in ("max", "min")]


def takes(feed: Feed) -> bool:
    return feed.kind in HOLDS and feed.series == "trades"


def write(draft: Draft, markets: Sequence[Market]) -> None:
    for market in markets:
        for step in (market.tick, market.lot):
            if step.largest > _LARGEST:
                raise ExportError(
                    f"{market.name} has a value of {step.largest:f}, and nautilus holds up to {_LARGEST:,}. "
                    "Leave it out of the plan."
                )
            if step.precision > _DIGITS:
                step.stated, step.digits = None, _DIGITS
        name = f"{_plain(market.name)}.{re.sub('[./-]', '_', _plain(market.venue.upper()))}"
        draft.describe(market, name)
        _write_instrument(draft, market, name)
        _write_records(draft, market, name)


def _plain(name: str) -> str:
    """The catalog makes names of files and of SQL tables from it, and takes one with _ for a spread's."""
    return re.sub(r"[^A-Za-z0-9./-]", lambda odd: f"-{odd[0].encode().hex().upper()}", name.replace("_", "-"))


def _write_instrument(draft: Draft, market: Market, name: str) -> None:
    base, quote = draft.currencies(market)
    base, contract, settled = _plain(base), market.contract, market.settled_in
    row: dict[str, Any] = {"id": name, "raw_symbol": _plain(market.name), "lot_size": "1", "multiplier": "1"}
    row |= {"price_precision": market.tick.precision, "price_increment": market.tick.text}
    row |= dict.fromkeys(("margin_init", "margin_maint", "maker_fee", "taker_fee"), "0")
    if market.is_pair or market.lot.precision:  # shares and futures come only whole
        kind = "CryptoPerpetual" if settled else "CurrencyPair"
        row |= {"size_precision": market.lot.precision, "size_increment": market.lot.text, "lot_size": None}
        row |= {"base_currency": base, "quote_currency": quote, **dict.fromkeys(_LIMITS)}
        row |= {"settlement_currency": settled, "is_inverse": settled == base} if settled else {}
        draft.note("Made a CurrencyPair, since their sizes have fractions", not market.is_pair, "instrument")
    elif contract:
        kind, last_day = "FuturesContract", contract["last_trade"]
        row |= {
            "currency": quote,
            "underlying": contract["root"],
            "asset_class": "COMMODITY",
            "exchange": None,
        }
        row |= {"activation_ns": 0, "expiration_ns": parse_time(last_day or "2200-01-01") + DAY}
        draft.note("Left without an expiry, since none is stated", not last_day, "contract")
    else:
        kind, row["currency"] = "Equity", quote
    if contract:
        row["multiplier"] = contract["multiplier"] or "1"
        draft.note("Given a multiplier of 1, since none is stated", not contract["multiplier"], "contract")
    row |= {"info": json.dumps({"plan": draft.plan_id}).encode(), "ts_event": 0, "ts_init": 0}
    table = pa.Table.from_pylist([row], metadata={"class": kind})
    times = {name: table[name].cast(pa.uint64()) for name in ("ts_event", "ts_init")}
    folder = re.sub(r"(?<=.)([A-Z])", r"_\1", kind).lower()
    path = draft.file(market, "data", folder, name.replace("/", ""), _file_name(0, 0))
    pq.write_table(with_columns(table, times).replace_schema_metadata({"class": kind}), path)


def _write_records(draft: Draft, market: Market, name: str) -> None:
    """A file's name says what time it spans, so it gets that last."""
    precisions = {"price_precision": f"{market.tick.precision}", "size_precision": f"{market.lot.precision}"}
    writers: dict[str, pq.ParquetWriter] = {}
    spans: dict[str, list[int]] = {}
    with ExitStack() as files:
        for feed, rows in market.parts():
            folder, convert = _KINDS[feed.kind]
            if not len(table := _required(convert(draft, rows))):
                continue
            if feed.name not in writers:
                own = {"bar_type": _bar_type(name, feed)} if feed.on_grid else {}
                schema = table.schema.with_metadata({"instrument_id": name, **precisions, **own})
                path = draft.file(market, "data", folder, own.get("bar_type", name).replace("/", ""), "draft")
                writers[feed.name] = files.enter_context(pq.ParquetWriter(path, schema))
            writers[feed.name].write_table(table, 50_000)
            spans.setdefault(feed.name, [table["ts_init"][0].as_py(), 0])[1] = table["ts_init"][-1].as_py()
    for feed_name, writer in writers.items():
        Path(writer.where).rename(Path(writer.where).with_name(_file_name(*spans[feed_name])))


def _bar_type(name: str, feed: Feed) -> str:
    for unit, (length, next_length) in _UNITS.items():
        if not feed.step % length and not next_length % feed.step:
            return f"{name}-{feed.step // length}-{unit}-LAST-EXTERNAL"
    raise ExportError(f"nautilus has no bars of {feed.timeframe}. Leave {feed.name} out of the plan.")


def _file_name(first: int, last: int) -> str:
    return re.sub("[:.]", "-", "_".join(f"{np.datetime64(ns, 'ns')}Z" for ns in (first, last))) + ".parquet"


def _bars(draft: Draft, bars: pa.Table) -> dict[str, Any]:
    bars = draft.whole_bars(bars)
    prices = {name: _fixed(draft, bars[name]) for name in HOLDS[Kind.CANDLES][:4]}
    return prices | {"volume": _sizes(draft, bars["volume"])} | _times(bars, "close_time")


def _trades(draft: Draft, trades: pa.Table) -> dict[str, Any]:
    trades = draft.real_trades(trades)
    ids = pc.if_else(
        pc.less_equal(pc.binary_length(trades["trade_id"]), _LONGEST_ID), trades["trade_id"], None
    )
    draft.note(
        f"Given their replay_sequence, for want of an id of up to {_LONGEST_ID} letters",
        ids.null_count,
        "trade",
    )
    return {
        "price": _fixed(draft, trades["price"]),
        "size": _fixed(draft, trades["size"]),
        "aggressor_side": _sides(trades["side"], "buy", "sell"),
        "trade_id": pc.coalesce(ids, trades["replay_sequence"].cast(pa.string())),
    } | _times(trades, "executed_at")


def _quotes(draft: Draft, quotes: pa.Table) -> dict[str, Any]:
    sides = [np.nan_to_num(floats(quotes[name])) for name in ("bid", "ask")]
    quotes = draft.without(quotes, (sides[0] == 0) | (sides[1] == 0), "as quotes that lack a side")
    prices = {f"{name}_price": _fixed(draft, quotes[name]) for name in ("bid", "ask")}
    sizes = {name: _sizes(draft, quotes[name]) for name in ("bid_size", "ask_size")}
    return prices | sizes | _times(quotes, "quoted_at", "received_at")


def _deltas(draft: Draft, rows: pa.Table) -> dict[str, Any]:
    """A snapshot's first row is doubled, to clear the book."""
    starts, whole = message_starts(rows), in_snapshot(rows)
    messages = starts.searchsorted(np.arange(len(rows)), "right") - 1
    clears = starts[whole[starts]]
    places = np.append(clears, np.flatnonzero(rows["side"].is_valid().to_numpy()))
    order = np.argsort(places, kind="stable")
    places, is_clear = places[order], order < len(clears)
    rows, messages = rows.take(places), messages[places]
    actions = np.select(
        [is_clear, ~(floats(rows["size"]) > 0), whole[places]], [_CLEAR, _DELETE, _ADD], _UPDATE
    )
    # It would miss the end of a message that had both flags, and join the next one to it.
    flags = np.where(np.diff(messages, append=-1) != 0, _LAST, _OF_SNAPSHOT * whole[starts][messages])
    return {
        "action": actions.astype(np.uint8),
        "side": _sides(pc.if_else(is_clear, None, rows["side"]), "bid", "ask"),
        "price": _fixed(draft, pc.if_else(is_clear, None, rows["price"])),
        "size": _fixed(draft, pc.if_else(actions >= _DELETE, None, rows["size"])),
        "order_id": np.zeros(len(rows), np.uint64),
        "flags": flags.astype(np.uint8),
        "sequence": rows["update_id"].fill_null(0).cast(pa.uint64()),
    } | _times(rows, "sent_at", "updated_at")


_KINDS: dict[Kind, tuple[str, Callable[[Draft, pa.Table], dict[str, Any]]]] = {
    Kind.CANDLES: ("bar", _bars),
    Kind.TRADES: ("trade_tick", _trades),
    Kind.QUOTES: ("quote_tick", _quotes),
    Kind.BOOK: ("order_book_delta", _deltas),
}


def _required(columns: dict[str, Any]) -> pa.Table:
    table = pa.table(columns)
    return table.cast(pa.schema(field.with_nullable(False) for field in table.schema))


def _fixed(draft: Draft, numbers: pa.ChunkedArray, otherwise: int = 0) -> pa.Array:
    """Its raw form is a count of the sixteenth decimal, as is that of this `DECIMAL`."""
    if not pa.types.is_decimal(numbers.type) or numbers.type.scale > _DIGITS:
        whole = numbers.cast(pa.decimal256(76, 38))
        numbers = pc.round(whole, _DIGITS)
        draft.note(
            f"Rounded to {_DIGITS} decimals",
            pc.not_equal(whole, numbers).fill_null(False).to_numpy(),
            "value",
        )
    return numbers.cast(pa.decimal128(38, _DIGITS)).fill_null(otherwise).combine_chunks().view(pa.binary(16))


def _sizes(draft: Draft, sizes: pa.ChunkedArray) -> pa.Array:
    sizes = pc.if_else(floats(sizes) >= 0, sizes, None)
    draft.note(f"Given as {ANY_SIZE:,}, since the source has none", sizes.null_count, "size")
    return _fixed(draft, sizes, ANY_SIZE)


def _sides(sides: pa.ChunkedArray, *words: str) -> pa.ChunkedArray:
    return pc.index_in(sides, pa.array([None, *words])).cast(pa.uint8())


def _times(rows: pa.Table, *own: str) -> dict[str, Any]:
    """The engine goes by `ts_init`."""
    times = integers(pc.coalesce(*(rows[name] for name in own))), integers(rows["replay_at"])
    if any((each < 0).any() for each in times):
        raise ExportError("nautilus has no time before 1970. Make a plan that begins later.")
    return {"ts_event": times[0].astype(np.uint64), "ts_init": times[1].astype(np.uint64)}
