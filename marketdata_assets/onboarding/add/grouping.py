"""Which files belong in one feed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from marketdata_assets.onboarding.add.calendar_fit import hinted_calendar, trades_on_saturdays
from marketdata_assets.onboarding.add.patterns import skeleton
from marketdata_assets.onboarding.add.survey import FEW_BARS, SLOT, FileProfile
from resources.calendars.names import ALWAYS_OPEN
from resources.core.times import DAY
from resources.kinds import Kind

# Bars in these layouts are the same thing under other headers.
_GENERAL = ("plain", "yahoo", "yfinance", "nasdaq", "columns")


def split(files: Sequence[FileProfile], key: Callable[[FileProfile], Hashable]) -> list[list[FileProfile]]:
    groups: dict[Hashable, list[FileProfile]] = {}
    for file in files:
        groups.setdefault(key(file), []).append(file)
    return list(groups.values())


def by_symbol(files: Sequence[FileProfile]) -> list[list[FileProfile]]:
    """Each symbol's own files, and together those that hold several."""
    return split(files, lambda file: next(iter(file.spans)) if len(file.spans) == 1 else None)


def all_times(files: Sequence[FileProfile]) -> np.ndarray:
    return np.unique(np.concatenate([file.slots for file in files])).astype(np.int64) * SLOT


def feeds_of(files: Sequence[FileProfile]) -> Iterator[tuple[list[FileProfile], str | None]]:
    """Each feed's files, and the calendar that their symbols, layout or Saturdays point to."""
    for source in split(files, lambda file: (file.kind, "" if file.layout in _GENERAL else file.layout)):
        if source[0].kind is Kind.CANDLES:
            _lend_steps(source)
        for series in split(source, lambda file: (file.step, file.zoneless)):
            for rivals_apart in split(series, skeleton) if _has_rivals(series) else [series]:
                yield from _by_market(rivals_apart)


def _lend_steps(files: Sequence[FileProfile]) -> None:
    """A file with too few bars to show their length has that of the files beside it."""
    steps = Counter(file.step for file in files if file.step and file.rows >= FEW_BARS)
    usual = steps.most_common(1)[0][0] if steps else min(filter(None, (f.step for f in files)), default=None)
    for file in files:
        fits = usual and (file.step or usual) % usual == 0 and (usual == DAY or not file.dated)
        if fits and file.rows < FEW_BARS:
            file.step = usual


def _has_rivals(files: Sequence[FileProfile]) -> bool:
    """Differently named files that cover the same symbol and time, such as bids and asks, or two venues."""
    histories: dict[str, list[tuple[int, int, str]]] = {}
    for file in files:
        name = skeleton(file)
        for symbol, (first, last) in file.spans.items():
            histories.setdefault(symbol, []).append((first, last, name))
    for spans in histories.values():
        reach: dict[str, int] = {}
        for first, last, name in sorted(spans):
            if any(first <= end for other, end in reach.items() if other != name):
                return True
            reach = {other: end for other, end in reach.items() if end >= first}
            reach[name] = max(last, reach.get(name, last))
    return False


def _by_market(files: Sequence[FileProfile]) -> Iterator[tuple[list[FileProfile], str | None]]:
    markets: dict[str | None, list[FileProfile]] = {}
    brief: list[FileProfile] = []
    for same in by_symbol(files):
        hints = {hinted_calendar(file.layout, symbol) for file in same for symbol in file.spans}
        hint = hints.pop() if len(hints) == 1 else None
        if trades_on_saturdays(all_times(same), same[0].step):
            hint = ALWAYS_OPEN
        if not hint and max(file.last for file in same) - min(file.first for file in same) < 7 * DAY:
            brief += same
        else:
            markets.setdefault(hint, []).extend(same)
    if brief:
        likeliest = max(markets, key=lambda hint: len(markets[hint]), default=None)
        markets.setdefault(likeliest, []).extend(brief)
    return ((group, hint) for hint, group in markets.items())
