"""Splits and dividends from the steps in the ratio of a vendor's adjusted close to its close."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.readers.errors import ParseError
from resources.records.tables import floats, pc
from resources.records.trading_days import integers

_NOISE = 2e-6  # of a vendor's arithmetic, which may be in 32 bits
_LEAST_SPLIT = 1.2
_MOST_STEPS = 0.25  # of its rows
_SCHEMA = pa.schema(
    [("row", pa.int64()), ("action", pa.string()), ("ratio", pa.string()), ("amount", pa.string())]
)


class _Level(NamedTuple):
    """The rows before `end` and from the next level's on fit any factor between these two."""

    end: int
    low: float
    high: float


def derived_actions(bars: pa.Table) -> pa.Table:
    """From `day`, `close`, `derived_from` and any `symbol`. Adjusting by them gives the vendor's figures."""
    keys = [name for name in ("symbol", "day") if name in bars.column_names]
    bars = bars.filter((floats(bars["close"]) > 0) & (floats(bars["derived_from"]) > 0))
    bars = bars.sort_by([(name, "ascending") for name in keys])
    symbols = bars["symbol"].combine_chunks().dictionary_encode().indices if len(keys) > 1 else None
    firsts = [0] if symbols is None else np.flatnonzero(np.diff(integers(symbols), prepend=-1)).tolist()
    found = [
        dict(zip(_SCHEMA.names, (first + row, *action), strict=True))
        for first, end in zip(firsts, [*firsts[1:], len(bars)], strict=False)
        for row, *action in _of_one_symbol(bars[first:end])
    ]
    actions = pa.Table.from_pylist(found, _SCHEMA)
    places = {name: bars[name].take(actions["row"]) for name in keys}
    values = {name: actions[name] for name in _SCHEMA.names[1:]}
    return pa.table(places | values | {"derived": pa.repeat(True, len(actions))})


def _of_one_symbol(bars: pa.Table) -> Iterator[tuple[int, str, str | None, str | None]]:
    """From the newest back, each with the row of its ex-date. The next step makes up for one's rounding."""
    if len(bars) < 2:
        return
    closes, adjusted = floats(bars["close"]), floats(bars["derived_from"])
    # The vendor may have worked from a close that had more digits, such as one in sixteenths.
    slack = _half_a_digit(bars["derived_from"]) + adjusted * (_NOISE + _half_a_digit(bars["close"]) / closes)
    newest, *levels = _levels((adjusted - slack) / closes, (adjusted + slack) / closes)
    factor = 1 if newest.low <= 1 <= newest.high else (newest.low + newest.high) / 2
    for row, low, high in levels:
        ratio, before = _split(factor / high, factor / low), closes[row - 1]
        if ratio != 1:
            yield row, "split", _plain(ratio), None
            factor, before = factor / ratio, before / ratio
        if factor > high:
            amount = _shortest(before * (1 - high / factor), before * (1 - low / factor))
            yield row, "dividend", None, _plain(amount)
            factor *= 1 - amount / before


def _levels(lows: np.ndarray, highs: np.ndarray) -> Iterator[_Level]:
    end = len(lows)
    for _ in range(20 + int(len(lows) * _MOST_STEPS)):
        low, high = np.maximum.accumulate(lows[:end][::-1]), np.minimum.accumulate(highs[:end][::-1])
        count = int((low <= high).sum())
        yield _Level(end, low[count - 1], high[count - 1])
        if not (end := end - count):
            return
    raise ParseError("its adjusted close moves against its close on too many days to show actions.")


def _split(least: float, most: float) -> float:
    """The ratio behind a step of about that size, or 1. A round one may share its day with a dividend."""
    size = (least * most) ** 0.5
    if 1 / _LEAST_SPLIT < size < _LEAST_SPLIT * 0.995:
        return 1
    new_for_old = size > 1
    for fewer in (1, 2, 3, 4, 5):
        more = round(fewer * (size if new_for_old else 1 / size))
        ratio = more / fewer if new_for_old else fewer / more
        if least * 0.985 <= ratio <= most * 1.001 and (fewer < 3 or more < 2 * fewer):
            return float(f"{ratio:.12g}")
    return 1 if new_for_old else _shortest(least, most)  # a spin-off, or an odd reverse split


def _half_a_digit(text: Any) -> np.ndarray:
    """A file may drop final zeros, so the most decimals among the rows beside each count."""
    digits = np.pad(integers(pc.utf8_length(pc.replace_substring_regex(text, r"^[^.]*\.?", ""))), 5, "edge")
    return 0.5 * 10.0 ** -np.lib.stride_tricks.sliding_window_view(digits, 11).max(axis=1)


def _shortest(least: float, most: float) -> float:
    """The roundest figure near the middle, since one at either end would use up all of the rounding."""
    middle, reach = (least + most) / 2, (most - least) / 10
    return next((near for n in range(2, 12) if abs((near := round(middle, n)) - middle) <= reach), middle)


def _plain(number: float) -> str:
    return np.format_float_positional(number, trim="-")
