"""Which symbols of two feeds are one instrument, on one basis. Prices that agree do not show that."""

import json
import re
from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

import numpy as np

from resources.settings.model import ALIKE, Feed

_SETTLED_IN = re.compile(r"(/[^:]+):[A-Za-z]+$")  # as in ccxt's BTC/USDT:USDT
_CONTRACT = re.compile(r"/.+:|\b(perp|perpetual|swap)\b", re.IGNORECASE)
_OF_CONTRACTS = re.compile(r"usdm|coinm|futures|perp|\bswap", re.IGNORECASE)
_SPLIT = 1.2  # the least factor that is taken for one
BY_A_SPLIT = "by a steady factor, as raw prices and those that are adjusted for a split are"


class Pair(NamedTuple):
    symbol: str  # as the other feed spells it
    objection: str = ""  # why it only seems to be the same, and how to say that it is


def counterparts(feed: Feed, ours: Collection[str], other: Feed, theirs: Collection[str]) -> dict[str, Pair]:
    """Those that `paired_with` names in either feed, or else that are spelled alike in one kind of market."""
    named = {our: their for their, our in other.paired_with.get(feed.name, {}).items()}
    named |= feed.paired_with.get(other.name, {})
    spellings = {key: [*alike] for key, alike in groupby(sorted(theirs, key=_bare), _bare)}
    pairs, lone = {}, list(theirs) if len(ours) == len(theirs) == 1 else []
    for symbol in ours:
        alike = spellings.get(_bare(symbol), [])
        same = _same(feed, symbol, other, theirs if symbol in named else alike, named)
        if symbol in same or len(same) == 1:
            pairs[symbol] = Pair(symbol if symbol in same else same[0])
        elif near := alike or lone:
            pairs[symbol] = Pair(near[0], _objection(feed, symbol, other, near[0]))
    return pairs


def _same(feed: Feed, symbol: str, other: Feed, among: Collection[str], named: dict[str, str]) -> list[str]:
    if symbol in named:
        return [named[symbol]] if named[symbol] in among else []
    of_its_market = [each for each in among if _is_a_contract(other, each) == _is_a_contract(feed, symbol)]
    return of_its_market or (list(among) if ALIKE in named else [])


def _bare(symbol: str) -> str:
    return re.sub(r"[\W_]", "", _SETTLED_IN.sub(r"\1", symbol)).casefold()


def _is_a_contract(feed: Feed, symbol: str) -> bool:
    """Whether it is known for a perpetual or a future. A venue named after a calendar says nothing."""
    venue = "" if feed.venue == feed.calendar.lower() else feed.venue
    return bool(_CONTRACT.search(symbol) or _OF_CONTRACTS.search(f"{venue} {getattr(feed, 'market', '')}"))


def _objection(feed: Feed, ours: str, other: Feed, theirs: str) -> str:
    why = f"{theirs} of {other.name} may be another instrument than {ours} of {feed.name}"
    if _is_a_contract(feed, ours) != _is_a_contract(other, theirs):
        why += ", for only one is known to be a perpetual or a future"
    pair = " = ".join(json.dumps(symbol, ensure_ascii=False) for symbol in (ours, theirs))
    return f"{why}. To pair them, give {feed.name} paired_with = {{ {other.name} = {{ {pair} }} }}"


def other_basis(feed: Feed, other: Feed) -> str | None:
    """Why their prices cannot be set side by side, if their settings show it."""
    if not (feed.prices and other.prices) or feed.prices == other.prices:
        return None
    return (
        f"the prices of {other.name} are {other.prices} and those of {feed.name} are {feed.prices}, "
        "so they differ before each split or dividend."
    )


def by_a_split(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether closes differ by a large and steady factor, as raw and adjusted ones do."""
    with np.errstate(all="ignore"):
        factors = np.log(ours / theirs)
        wobble = np.median(np.abs(np.diff(factors))) if len(factors) > 1 else np.inf
    return bool(len(factors) and np.median(np.abs(factors)) >= max(np.log(_SPLIT), 20 * wobble))
