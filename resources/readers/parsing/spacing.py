"""What the spacing of a file's times tells: their direction, and the length of its bars."""

from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.times import DAY, HOUR, MINUTE, SECOND
from resources.records.tables import pc

_HALF_HOUR = 30 * MINUTE


def times_of(records: pa.Table) -> np.ndarray:
    return records.column(0).cast(pa.int64()).to_numpy()


def symbols_of(records: pa.Table) -> Any | None:
    return records["symbol"].combine_chunks() if "symbol" in records.column_names else None


def symbol_spans(times: np.ndarray, symbols: Any | None) -> list[tuple[str, int, int]]:
    """Each symbol's first and last time. With no symbols, it is the empty one."""
    if symbols is None:
        return [("", int(times.min()), int(times.max()))]
    groups = pa.table({"symbol": symbols, "time": times}).group_by("symbol", use_threads=False)
    spans = groups.aggregate([("time", "min"), ("time", "max")]).to_pylist()
    return [(span["symbol"], span["time_min"], span["time_max"]) for span in spans]


def neighbours(count: int, symbols: Any | None) -> tuple[Any, Any]:
    """Indexes of the rows that have a next one of the same symbol, and of those next ones."""
    if symbols is None:
        return slice(0, count - 1), slice(1, count)
    coded = pc.dictionary_encode(symbols)
    codes = coded.indices.to_numpy().astype(np.min_scalar_type(len(coded.dictionary)))  # these sort fastest
    order = np.argsort(codes, kind="stable")
    same = np.diff(codes[order]) == 0
    return order[:-1][same], order[1:][same]


def steps_between(times: np.ndarray, symbols: Any | None) -> np.ndarray:
    """From each record to the same symbol's next one in the file, where the time changes."""
    before, after = neighbours(len(times), symbols)
    steps = times[after] - times[before]
    return steps[steps != 0]


def is_newest_first(records: pa.Table) -> bool | None:
    steps = steps_between(times_of(records), symbols_of(records))
    return bool(np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0)) if len(steps) else None


def bar_spacing(times: np.ndarray, symbols: Any | None) -> np.ndarray:
    order = np.argsort(times, kind="stable")
    return steps_between(times[order], None if symbols is None else symbols.take(order))


def likely_step(spacing: np.ndarray) -> int | None:
    """The commonest spacing or, where bars are too sparse for one to stand out, what divides them all."""
    if not len(spacing):
        return None
    if spacing.min() >= 23 * HOUR:
        weekly = len(spacing) >= 2 and np.median(spacing) > 6 * DAY and spacing.min() > 2 * DAY
        return round(float(np.median(spacing)) / DAY) * DAY if weekly else DAY
    values, counts = np.unique(spacing, return_counts=True)
    commonest, divisor = int(values[counts.argmax()]), int(np.gcd.reduce(values))
    if divisor % MINUTE == 0 and (counts.max() * 2 <= len(spacing) or DAY % commonest):
        return min(divisor, DAY)
    return commonest


def contradicts(spacing: np.ndarray, step: int) -> bool:
    """Whether bars this far apart plainly are not `step` long. A few stray or absent bars prove nothing."""
    if not len(spacing):
        return False
    closer = np.count_nonzero(spacing <= step * 0.75)
    if len(spacing) == 1:
        return bool(spacing[0] * 3 <= step)
    if closer * 2 > len(spacing):
        return True
    least = int(spacing.min())
    regular = np.count_nonzero(spacing == least) >= 0.6 * len(spacing) or least >= max(23 * HOUR, 3 * step)
    return len(spacing) >= 10 and least >= 2 * step and bool(regular)


def sessions_end_on_stamps(wall: np.ndarray, step: int) -> bool:
    """Whether sessions run from one bar after their open to the close itself, as 09:35 to 16:00 does."""
    times = np.sort(pc.unique(wall).to_numpy())
    pauses = np.flatnonzero(np.diff(times) > max(step, _HALF_HOUR))
    opens, closes = (times[np.append(0, pauses + 1)] - step) % DAY, times[np.append(pauses, -1)] % DAY

    def sessions(first: float, last: float) -> np.ndarray:
        return (opens == first * HOUR) & (closes == last * HOUR)

    # Longer bars have round times at both ends, and a lone stretch may have by chance.
    telling = (opens % _HALF_HOUR == 0) & (closes % _HALF_HOUR == 0) & (step <= 10 * MINUTE)
    telling &= telling.sum() > 1
    if step <= 15 * MINUTE:
        telling |= sessions(9.5, 16)  # New York
    if (closes == 11.5 * HOUR).any():
        telling |= sessions(13, 15)  # Shanghai's afternoon; its morning may begin with a bar for the auction
    return bool(telling.sum() * 3 >= len(telling))


def opens_of(closes: np.ndarray, symbols: Any | None, step: int) -> np.ndarray:
    """When bars open that end at these times. A session's last one may be short, and opens no earlier than
    the one before it ends."""
    codes = np.zeros_like(closes) if symbols is None else pc.dictionary_encode(symbols).indices.to_numpy()
    order = np.lexsort((closes, codes))
    ends = closes[order]
    follows = np.append(False, (np.diff(codes[order]) == 0) & (np.diff(ends) > 0))
    opens = np.empty_like(closes)
    opens[order] = np.where(follows, np.maximum(ends - step, np.roll(ends, 1)), ends - step)
    return opens


def timeframe_name(step: int) -> str:
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        if step % size == 0:
            return f"{step // size}{unit}"
    return f"{step / SECOND:g}s"


def too_long_bars(step: int) -> str | None:
    """What to tell of bars that are longer than a day."""
    if step <= DAY:
        return None
    period = {7: "a week", **dict.fromkeys(range(28, 32), "a month")}.get(step // DAY, timeframe_name(step))
    return f"its bars are {period} apart, and no timeframe is longer than a day. Export daily bars instead."
