"""Telling equal rows by integer codes, and pairing them one to one."""

from collections.abc import Iterable
from decimal import Decimal, localcontext

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.times import MICROSECOND, MILLISECOND, SECOND
from resources.records.columns import DECIMALS
from resources.records.tables import pc
from resources.records.trading_days import integers

NONE = -1
# The shares of matching rows at which two sources have the same trades, and different ones.
MOST, HARDLY_ANY = 0.66, 0.1
_UNITS = (MICROSECOND, MILLISECOND, SECOND)
_ROUNDINGS = [(1, 0), *((unit, shift) for unit in _UNITS for shift in (0, unit // 2))]


def codes(rows: pa.Table, name: str) -> Ints:
    """Equal where the values are, and 0 for null. The decimals 1.50, 1.5 and 15e-1 are equal."""
    encoded = rows[name].combine_chunks().dictionary_encode()
    same = np.arange(len(encoded.dictionary))
    if name in DECIMALS:
        same = integers(plain(encoded.dictionary).dictionary_encode().indices)
    return np.append(same + 1, 0)[integers(encoded.indices.fill_null(len(same)))]


def plain(numbers: pa.Array) -> pa.Array:
    short = pc.if_else(
        pc.match_substring(numbers, "."), pc.utf8_rtrim(pc.utf8_rtrim(numbers, "0"), "."), numbers
    )
    unusual = pc.or_(pc.match_substring_regex(numbers, r"[^-.\d]|^-?(\.|0\d)"), pc.equal(short, "-0"))
    with localcontext(prec=1000):
        spelled = [f"{Decimal(text).normalize() + 0:f}" for text in numbers.filter(unusual).to_pylist()]
    return pc.replace_with_mask(short, unusual, pa.array(spelled, pa.string()))


def combined(first: Ints, *others: Ints) -> Ints:
    """One code for each distinct row of these columns."""
    for other in others:
        other = _dense(other)
        first = _dense(first) * (other.max(initial=0) + 1) + other
    return first


def _dense(values: Ints) -> Ints:
    if len(values) and values.min() >= 0 and values.max() < 2**31:
        return values
    return integers(pa.array(values).dictionary_encode().indices)


def precision(times: Ints) -> Ints:
    """For each time, the coarsest unit in which it could have been written."""
    units = np.ones_like(times)
    for unit in _UNITS:
        units[times % unit == 0] = unit
    return units


def pairs(left: Ints, right: Ints, keys: Ints) -> tuple[Ints, Ints]:
    """Of these two sets of rows, the nth of each key on the left with the nth on the right."""
    left, right = (rows[np.argsort(keys[rows], kind="stable")] for rows in (left, right))
    ours, theirs = keys[left], keys[right]
    at = np.searchsorted(theirs, ours) + np.arange(len(ours)) - np.searchsorted(ours, ours)
    found = at < np.searchsorted(theirs, ours, "right")
    return left[found], right[at[found]]


def pairs_in_time(left: Ints, right: Ints, keys: Ints, times: Ints) -> tuple[Ints, Ints]:
    """As `pairs`, where the times also agree at the coarser one's precision, cut or rounded."""
    rows = np.concatenate([left, right])
    keys, times, free = keys[rows], times[rows], np.ones(len(rows), bool)
    found = [np.empty((2, 0), np.int64)]
    for unit, shift in _ROUNDINGS:
        places = np.flatnonzero(free)
        split, coarse = np.searchsorted(places, len(left)), times[places] % unit == 0
        if 0 < split < len(places) and coarse.any():
            near = combined(keys[places], (times[places] + shift) // unit)
            one, other = pairs(np.arange(split), np.arange(split, len(places)), near)
            found.append(places[np.array([one, other])[:, coarse[one] | coarse[other]]])
            free[found[-1].ravel()] = False
    one, other = rows[np.concatenate(found, axis=1)]
    return one, other


def groups(keys: Ints) -> Iterable[Ints]:
    """The places of each key, in order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ()
