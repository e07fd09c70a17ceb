"""The one bar builder: what each trade counts for, and how a bar's values follow from those of its parts.

It knows nothing of time. The caller gives each record the keys of its bar, from a calendar or a running sum.
Values are NumPy arrays in which null is masked: floats, or exact counts of a decimal's last digit.

`dwd_assets/mappings.py` has the same rules in SQL, and says why.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.kinds import Kind
from resources.kinds.trades import CountsFor, Side
from resources.records.decimals import Exact, exact
from resources.records.tables import pc
from resources.records.units import largest

Values: TypeAlias = np.ma.MaskedArray
Rule: TypeAlias = Callable[[Values, Ints], Values]  # from the parts, and the place of each bar's first


def _skipping_nulls(reduce: Callable[[Any, Ints], Any]) -> Rule:
    def rule(values: Values, starts: Ints) -> Values:
        if not np.ma.is_masked(values):
            return np.ma.array(reduce(values.data, starts))
        known = np.flatnonzero(~values.mask)
        firsts = known.searchsorted(starts)
        has_any = np.diff(firsts, append=len(known)) > 0
        bars = np.ma.array(np.zeros(len(starts), values.dtype), mask=True)
        if len(known):
            bars[has_any] = reduce(values.data[known], firsts[has_any])
        return bars

    return rule


first = _skipping_nulls(lambda values, starts: values[starts])
last = _skipping_nulls(lambda values, starts: values[np.append(starts[1:], len(values)) - 1])
highest = _skipping_nulls(np.maximum.reduceat)
lowest = _skipping_nulls(np.minimum.reduceat)


def total(values: Values, starts: Ints) -> Values:
    """Null where any part is, since a sum that left one out would look whole."""
    numbers = _with_room(values.filled(0), int(np.diff(starts, append=len(values)).max()))
    lacking = np.logical_or.reduceat(values.mask, starts) if np.ma.is_masked(values) else False
    return np.ma.array(np.add.reduceat(numbers, starts), mask=lacking)


PRICES: tuple[str, ...] = ("open", "high", "low", "close")
RULES: dict[str, Rule] = {
    "open": first,
    "high": highest,
    "low": lowest,
    "close": last,
    "volume": total,
    "adj_close": last,
    "quote_volume": total,
    "taker_buy_volume": total,
    "trade_count": total,
}
_QUOTE_RULES = {name: RULES[name] for name in PRICES} | {"quote_count": total}
_FUNDING_RULES = {"rate": total, "mark_price": last}
_INTEREST_RULES = dict.fromkeys(Kind.OPEN_INTEREST.decimals, last)
_COUNTS = ("trade_count", "quote_count")
MEASURES = ("volume", "value", "trades")  # what a bar of a size may count
# The places, among the records, of a bar's first and last, and of the first and last that have a price.
_ROWS: dict[str, Rule] = {"first_row": first, "last_row": last, "open_row": first, "close_row": last}


def combine(
    parts: Mapping[str, Values], keys: Sequence[Ints], rules: Mapping[str, Rule]
) -> dict[str, Values]:
    """A bar for each combination of keys, in their order. The parts of each are in the venue's order."""
    steps = [np.diff(key) for key in keys]
    if any((step < 0).any() for step in steps):
        order = np.lexsort(keys[::-1])
        parts = {name: values[order] for name, values in parts.items()}
        steps = [np.diff(key[order]) for key in keys]
    starts = np.flatnonzero(np.append(True, np.logical_or.reduce([step != 0 for step in steps])))
    return {name: rules[name](values, starts) for name, values in parts.items()}


def is_counted(priced: np.ndarray, counts_for: pa.ChunkedArray) -> np.ndarray:
    """Which trades are part of their bar. Only those with no `counts_for` set its prices too."""
    if counts_for.null_count == len(counts_for):
        return priced
    return priced & pc.not_equal(counts_for, CountsFor.NOTHING.value).fill_null(True).to_numpy()


def counted_trades(trades: pa.Table) -> pa.Table:
    counted = is_counted(trades["price"].is_valid().to_numpy(), trades["counts_for"])
    return trades if counted.all() else trades.filter(counted)


def bars_of_trades(trades: pa.Table, keys: Sequence[Ints]) -> pa.Table:
    """From `counted_trades`, as `longer_bars` gives them. Where none sets a price, the prices are null."""
    price, size = exact("price", trades["price"]), exact("size", trades["size"])
    setting = np.ma.array(price.units.data, mask=trades["counts_for"].is_valid().to_numpy())
    parts = dict.fromkeys(PRICES, Exact(setting, price.scale))
    parts["volume"] = size
    parts["quote_volume"] = _value(price, size)
    parts["trade_count"] = Exact(np.ma.ones(len(trades), np.int64), 0)
    if "side" in trades.column_names:
        sells = pc.equal(trades["side"], Side.SELL.value).fill_null(False).to_numpy()
        unknown = trades["side"].is_null().to_numpy() | (size.units.mask & ~sells)
        bought = np.ma.array(np.where(sells, 0, size.units.data), mask=unknown)
        parts["taker_buy_volume"] = Exact(bought, size.scale)
    return _exact_bars(parts, keys, RULES)


def running_total(trades: pa.Table, measure: str, order: Ints) -> tuple[np.ndarray, int]:
    """From 0, and then after each of `counted_trades` in that order. It gives their scale too."""
    if measure == "trades":
        return np.arange(len(trades) + 1), 0
    each = exact("size", trades["size"])
    if measure == "value":
        each = _value(exact("price", trades["price"]), each)
    units = _with_room(abs(each.units.filled(0)[order]), 2 * len(trades) + 1)
    return np.append(0, units).cumsum(), each.scale


def bars_of_quotes(quotes: pa.Table, keys: Sequence[Ints]) -> pa.Table:
    """Of the middle price. A quote that lacks a side, or has it as zero, has none."""
    sides = [exact(name, quotes[name]) for name in ("bid", "ask")]
    scale = max(side.scale for side in sides)
    factors = [5 * 10 ** (scale - side.scale) for side in sides]  # halves, with one more digit
    bid, ask = (_with_room(s.units.filled(0), 2 * by) * by for s, by in zip(sides, factors, strict=True))
    parts = dict.fromkeys(PRICES, Exact(np.ma.array(bid + ask, mask=(bid == 0) | (ask == 0)), scale + 1))
    parts["quote_count"] = Exact(np.ma.ones(len(quotes), np.int64), 0)
    return _exact_bars(parts, keys, _QUOTE_RULES)


def longer_bars(bars: pa.Table, keys: Sequence[Ints], rules: Mapping[str, Rule] = RULES) -> pa.Table:
    """With the columns of `rules`, in decimal text that is exact, and those of `_ROWS`."""
    filled = (name for name in rules if name == "close" or bars[name].null_count < len(bars))
    return _exact_bars({name: exact(name, bars[name]) for name in filled}, keys, rules)


class Form(NamedTuple):
    """What the bars of one kind of record hold."""

    values: Mapping[str, Rule]
    of_records: Callable[[pa.Table, Sequence[Ints]], pa.Table] | None = None  # if those are not like bars
    closing: tuple[str, ...] = ()  # the columns that are as in its last record, even where that has null

    def build(self, parts: pa.Table, keys: Sequence[Ints]) -> pa.Table:
        return self.of_records(parts, keys) if self.of_records else longer_bars(parts, keys, self.values)


FORMS = {
    Kind.CANDLES: Form(RULES),
    Kind.TRADES: Form(RULES, bars_of_trades),
    Kind.QUOTES: Form(_QUOTE_RULES, bars_of_quotes, Kind.QUOTES.decimals),
    Kind.FUNDING: Form(_FUNDING_RULES),
    Kind.OPEN_INTEREST: Form(_INTEREST_RULES),
}


def _value(price: Exact, size: Exact) -> Exact:
    units = _with_room(price.units.data, largest(size.units.data)) * size.units.data
    return Exact(np.ma.array(units, mask=size.units.mask), price.scale + size.scale)


def _exact_bars(parts: Mapping[str, Exact], keys: Sequence[Ints], rules: Mapping[str, Rule]) -> pa.Table:
    every = np.ma.arange(len(keys[0]))
    priced = np.ma.array(every.data, mask=parts["close"].units.mask) if "close" in parts else every
    rows = {"first_row": every, "last_row": every, "open_row": priced, "close_row": priced}
    bars = combine({name: part.units for name, part in parts.items()} | rows, keys, {**rules, **_ROWS})
    columns: dict[str, Any] = dict.fromkeys(rules, pa.nulls(len(bars["first_row"]), pa.string()))
    columns |= {name: Exact(bars[name], part.scale).text() for name, part in parts.items()}
    columns |= {name: columns[name].cast(pa.int64()) for name in _COUNTS if name in rules}
    return pa.table(columns | {name: pa.array(bars[name]) for name in _ROWS})


def _with_room(numbers: np.ndarray, factor: int) -> np.ndarray:
    """As Python's integers, which do not overflow, if `factor` times one of them would."""
    return (
        numbers.astype(object)
        if numbers.dtype == np.int64 and max(largest(numbers), 1) * factor >= 2**63
        else numbers
    )
