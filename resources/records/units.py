"""Arrow's decimals as counts of their last digit, and the nearest floats, which are made from those."""

import numpy as np
import pyarrow as pa

INT_DIGITS = 18
_EXACT_POWER = 22  # the last of ten that a float holds


def units_of(numbers: pa.Array) -> np.ndarray:
    """Each as a count of its last digit, and null as 0. They are Python's integers if 64 bits are too few."""
    filled = unscaled(numbers).fill_null(0) if numbers.null_count else numbers
    width = numbers.type.byte_width
    words = np.frombuffer(
        filled.buffers()[1] or b"", np.int64, width // 8 * len(filled), width * filled.offset
    )
    *lower, top = words.reshape(-1, width // 8).T
    if all(np.array_equal(word, lower[0] >> 63) for word in (*lower[1:], top)):
        return lower[0]
    units = top.astype(object)
    for word in reversed(lower):
        units = units * 2**64 + word.astype(np.uint64).astype(object)
    return units


def largest(units: np.ndarray) -> int:
    """Whatever its sign."""
    return max(int(units.max(initial=0)), -int(units.min(initial=0)))


def unscaled(numbers: pa.Array) -> pa.Array:
    """Each as a count of its last digit."""
    wide = pa.decimal256 if pa.types.is_decimal256(numbers.type) else pa.decimal128
    return numbers.view(wide(numbers.type.precision, 0))


def shortest(units: np.ndarray, scale: int, least: int = 0) -> tuple[np.ndarray, int]:
    """The same numbers at the least scale. A store leaves room in its own, and products would overflow."""
    if not units.any():
        return units, min(scale, least)
    most = scale - least if units.dtype == object else min(scale - least, INT_DIGITS)
    for zeros in range(most, 0, -1):
        unit = 10**zeros
        if not (units[:100] % unit).any() and np.array_equal((fewer := units // unit) * unit, units):
            return fewer, scale - zeros
    return units, scale


def nearest_floats(numbers: pa.Array) -> np.ndarray:
    """With NaN for null. Arrow's own cast of a decimal is off in the last bit for one number in eight."""
    if numbers.null_count:
        floats = np.full(len(numbers), np.nan)
        floats[numbers.is_valid().to_numpy(zero_copy_only=False)] = nearest_floats(numbers.drop_null())
        return floats
    units, scale = units_of(numbers), numbers.type.scale
    if scale > _EXACT_POWER or largest(units) >= 2**53:
        units, scale = shortest(units, scale)
        if scale > _EXACT_POWER or largest(units) >= 2**53:
            return numbers.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    floats = units.astype(np.float64)
    floats /= float(10**scale)  # both are exact, so the quotient is the nearest
    return floats
