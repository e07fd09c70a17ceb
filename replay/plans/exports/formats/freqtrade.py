"""One exchange's folder of freqtrade's data, in Feather files."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from replay.errors import ExportError
from replay.plans.exports.draft import Draft
from replay.plans.exports.markets import Market
from resources.core.times import DAY, MILLISECOND, MINUTE
from resources.kinds import Kind
from resources.records.columns import TIME
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

TAKES = "bars, trades and funding"
HOLDS = {
    Kind.CANDLES: ("open", "high", "low", "close", "volume"),
    Kind.TRADES: ("price", "size", "side", "trade_id"),
    Kind.FUNDING: ("rate",),
}
_SERIES = {"trades": "futures", "mark": "mark", "index": "index", "premium": "premiumIndex"}
_PACKED = pa.ipc.IpcWriteOptions(compression="lz4")


def takes(feed: Feed) -> bool:
    return feed.kind in HOLDS


def write(draft: Draft, markets: Sequence[Market]) -> None:
    for market in markets:
        pair = "/".join(draft.currencies(market)) + (f":{settled}" if (settled := market.settled_in) else "")
        draft.describe(market, pair)
        writers: dict[str, Any] = {}
        last_opens: dict[str, int] = {}
        with ExitStack() as files:
            for feed, rows in market.parts():
                if feed.kind is Kind.CANDLES:
                    table = _candles(draft, feed, rows)
                    _note_missing(draft, pair, feed, integers(table["date"]), last_opens)
                else:
                    table = _trades(draft, rows) if feed.kind is Kind.TRADES else _funding(draft, rows)
                if feed.name not in writers:
                    path = draft.file(market, *_path(pair, feed))
                    writer = pa.ipc.new_file(path, table.schema, options=_PACKED)
                    writers[feed.name] = files.enter_context(writer)
                writers[feed.name].write_table(table)


def _path(pair: str, feed: Feed) -> list[str]:
    stem, is_future = re.sub(r"[/ .@$+:\\]", "_", pair), ":" in pair or feed.series != "trades"
    endings = {
        Kind.CANDLES: f"{feed.timeframe}-{_SERIES[feed.series]}" if is_future else feed.timeframe,
        Kind.TRADES: "trades",
        Kind.FUNDING: "1h-funding_rate",  # whatever its interval
    }
    name = f"{stem}-{endings[feed.kind]}.feather"
    return ["futures", name] if is_future else [name]


def _candles(draft: Draft, feed: Feed, bars: pa.Table) -> pa.Table:
    bars = draft.whole_bars(bars)
    opens = integers(bars["trading_day"]) * DAY if feed.daily else integers(bars["open_time"])
    if (opens % feed.step).any():
        raise ExportError(
            f"The bars of {feed.name} do not count from midnight in UTC, and freqtrade would move them to "
            "where they would. Export shorter ones."
        )
    draft.note("Given a volume of 0, since they have none", bars["volume"].null_count, "bar")
    values = {name: np.nan_to_num(draft.floats(bars, name)) for name in HOLDS[Kind.CANDLES]}
    return pa.table({"date": pa.array(opens, TIME), **values})


def _note_missing(draft: Draft, pair: str, feed: Feed, opens: np.ndarray, last_opens: dict[str, int]) -> None:
    """As it loads, freqtrade fills each with the close before it and no volume."""
    if len(opens):
        before = np.append(last_opens.get(feed.name, int(opens[0])), opens[:-1])
        last_opens[feed.name], apart = int(opens[-1]), opens - before > feed.step
        firsts, ends = before[apart] + feed.step, opens[apart]
        draft.make_up(pair, firsts, ends - feed.step, (ends - firsts) // feed.step, daily=feed.daily)


def _funding(draft: Draft, rows: pa.Table) -> pa.Table:
    """Shaped as bars, which its old and new releases both read. It finds a rate by its exact time."""
    times = integers(rows["funded_at"])
    draft.note("Moved back to the whole minute", times % MINUTE != 0, "funding time")
    values = dict.fromkeys(HOLDS[Kind.CANDLES], np.zeros(len(rows))) | {"open": draft.floats(rows, "rate")}
    if not np.diff(times // MINUTE).all():
        raise ExportError(f"{rows['symbol'][0]} has two rates at one time, and freqtrade would drop one.")
    return pa.table({"date": pa.array(times - times % MINUTE, TIME), **values})


def _trades(draft: Draft, trades: pa.Table) -> pa.Table:
    """It has one time for a trade, and takes them in its order, so that is the plan's."""
    trades = draft.real_trades(trades)
    times = integers(trades["replay_at"])
    prices, sizes = draft.floats(trades, "price"), draft.floats(trades, "size")
    draft.note("Cut to the millisecond", times % MILLISECOND != 0, "time")
    # It drops all but one of the trades that share a time and an id.
    draft.note("Given their replay_sequence, for want of an id", trades["trade_id"].null_count, "trade")
    ids = pc.coalesce(trades["trade_id"], trades["replay_sequence"].cast(pa.string()))
    texts = {"id": ids, "type": pa.nulls(len(trades), pa.string()), "side": trades["side"]}
    return pa.table(
        {
            "timestamp": times // MILLISECOND,
            **texts,
            "price": prices,
            "amount": sizes,
            "cost": prices * sizes,
        }
    )
