"""Which files belong in one feed."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise, product

import numpy as np

from marketdata_assets.onboarding.add.calendar_fit import hinted_calendars, trades_on_saturdays
from marketdata_assets.onboarding.add.patterns import path_template
from marketdata_assets.onboarding.add.profile import FEW_BARS, FileProfile, all_times
from resources.calendars.names import ALWAYS_OPEN
from resources.core.errors import UsageError
from resources.core.times import DAY
from resources.readers.file_names import SymbolInName

_NUMBER = r"[-_]\d{1,3}\."
Hints = tuple[str, ...]


def split(files: Sequence[FileProfile], key: Callable[[FileProfile], Hashable]) -> list[list[FileProfile]]:
    groups: dict[Hashable, list[FileProfile]] = {}
    for file in files:
        groups.setdefault(key(file), []).append(file)
    return list(groups.values())


def by_symbol(files: Sequence[FileProfile]) -> list[list[FileProfile]]:
    """Each symbol's own files, and together those that hold several."""
    return split(files, lambda file: next(iter(file.spans)) if len(file.spans) == 1 else None)


def keep_numbered_symbols_apart(files: Sequence[FileProfile]) -> None:
    """In `A-1.csv` and `A-2.csv` the number is a part's, unless their prices differ at the same times."""
    numbered = [file for file in files if file.guessed and file.named and re.match(_NUMBER, file.named.after)]
    for same in by_symbol(numbered):
        prices = [file.some_prices for file in same]
        pairs = [(a[time], b[time]) for a, b in pairwise(prices) for time in a.keys() & b.keys()]
        if len(pairs) >= 10 and np.mean([not math.isclose(a, b, rel_tol=0.01) for a, b in pairs]) > 0.8:
            for file in same:
                before, symbol, after = file.named or ("", "", "")
                number = after.partition(".")[0]
                file.named = SymbolInName(before, symbol + number, after.removeprefix(number))
                file.spans = {symbol + number: file.spans[symbol]}


def check_currencies(files: Sequence[FileProfile]) -> None:
    """Of one feed's files. Each has been looked at by itself."""
    seen: dict[tuple[str, str], FileProfile] = {}
    for file in files:
        for symbol, (column, own) in product(file.spans, file.judgement.currencies.items()):
            other = seen.setdefault((symbol, column), file)
            if (theirs := other.judgement.currencies[column]) != own:
                raise UsageError(
                    f"{file.path} has {symbol} in {own}, and {other.path} in {theirs}. Add each currency's "
                    f"files apart or, if it does not matter, give --set ignore={shlex.quote(column)}."
                )


def feeds_of(files: Sequence[FileProfile]) -> Iterator[tuple[list[FileProfile], Hints]]:
    """Each feed's files, and the calendars that their symbols, layout or Saturdays point to."""
    for source in split(files, _source_of):
        if source[0].kind.spec.on_grid and not source[0].requests:  # a recording states them
            _share_steps(source)
        for series in split(source, lambda file: (file.step, file.zoneless)):
            for history in _by_history(series):
                for alike in _by_guesses(history):
                    yield from _by_market(alike)


def _source_of(file: FileProfile) -> Hashable:
    layout = file.layout.general or file.layout.name
    return file.kind, file.series, layout, file.venue, file.prices, repr(file.judgement.settings)


def _by_guesses(files: list[FileProfile]) -> list[list[FileProfile]]:
    """A guess must be written down, so it cannot share a feed with files that are read another way."""
    settings = sorted({setting for file in files for setting in file.guesses} - {"stamp"})
    usual = {s: Counter(f.choices[s] for f in files if s in f.choices).most_common(1)[0][0] for s in settings}
    return split(files, lambda file: tuple(file.choices.get(setting, usual[setting]) for setting in settings))


def _share_steps(files: Sequence[FileProfile]) -> None:
    """A file with too few bars to show their length has that of the files beside it."""
    steps = Counter(file.step for file in files if file.step and file.rows >= FEW_BARS)
    usual = steps.most_common(1)[0][0] if steps else min(filter(None, (f.step for f in files)), default=None)
    for file in files:
        fits = usual and (file.step or usual) % usual == 0 and (usual == DAY or not file.dated)
        if fits and file.rows < FEW_BARS:
            file.step = usual


def _by_history(files: list[FileProfile]) -> list[list[FileProfile]]:
    """Differently named files are apart if they cover the same symbol and time, as bids and asks do."""
    histories: dict[str, list[tuple[int, int, str]]] = {}
    for file in files:
        name = path_template(file)
        for symbol, (first, last) in file.spans.items():
            histories.setdefault(symbol, []).append((first, last, name))
    for spans in histories.values():
        reach: dict[str, int] = {}
        for first, last, name in sorted(spans):
            if any(first <= end for other, end in reach.items() if other != name):
                return split(files, path_template)
            reach = {other: end for other, end in reach.items() if end >= first}
            reach[name] = max(last, reach.get(name, last))
    return [files]


def _by_market(files: Sequence[FileProfile]) -> Iterator[tuple[list[FileProfile], Hints]]:
    markets: dict[Hints, list[FileProfile]] = {}
    brief: list[FileProfile] = []
    for same in by_symbol(files):
        each = {hinted_calendars(file.layout, symbol) for file in same for symbol in file.spans}
        hints = each.pop() if len(each) == 1 else ()
        if trades_on_saturdays(all_times(same), same[0].step):
            hints = (ALWAYS_OPEN,)
        if not hints and max(file.last for file in same) - min(file.first for file in same) < 7 * DAY:
            brief += same
        else:
            markets.setdefault(hints, []).extend(same)
    if brief:
        likeliest = max(markets, key=lambda hints: len(markets[hints]), default=())
        markets.setdefault(likeliest, []).extend(brief)
    return ((group, hints) for hints, group in markets.items())
