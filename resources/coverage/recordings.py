"""The time that recordings of a stream do not cover. Pure rules.

A file is taken for one connection, so a break in any chain of ids in it may have cost any other message too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import DAY
from resources.coverage.entries import IdRun
from resources.coverage.flags import Flag
from resources.coverage.state import ALL_TIME, merge_id_runs
from resources.coverage.symptoms import Symptom


class Chain(NamedTuple):
    """Messages whose ids show a loss. The times of its runs are those of arrival."""

    symbol: str
    channel: str
    runs: tuple[IdRun, ...]


@dataclass(frozen=True)
class Recorded:
    """What one file shows of its stream, on the recorder's clock."""

    span: Span  # from its first line to just past its last
    chains: tuple[Chain, ...] = ()
    # For each line that cannot be read: the time between the sound lines around it, and its number.
    unreadable: tuple[tuple[Span, int], ...] = ()
    longest_silence: int = 0  # of those in which nothing is known to be lost
    lag: tuple[int, int] = (0, 0)  # the least and the most by which a record arrived after its own time


def jumps(chains: Iterable[Chain]) -> Iterator[tuple[str, Flag]]:
    """Each with its symbol. A chain goes on from file to file."""
    runs: dict[tuple[str, str], list[IdRun]] = defaultdict(list)
    for chain in chains:
        runs[chain.symbol, chain.channel].extend(chain.runs)
    for (symbol, channel), its in runs.items():
        for before, after in pairwise(merge_id_runs(its)):
            first, last = sorted((before.last_ns, after.first_ns))
            details = f"{symbol}'s {channel} messages", before.last_id, after.first_id
            yield symbol, Flag(Span(first, last + 1), symptom=Symptom.IDS_JUMP, details=details)


class Losses:
    """Of the files that have a symbol, by their names."""

    def __init__(self, files: Mapping[str, Recorded]) -> None:
        self._jumps = list(jumps(chain for file in files.values() for chain in file.chains))
        self._narrowest = _narrowest([flag for _, flag in self._jumps])
        self._outside = [*_unreadable(files), *_between(list(files.values()))]
        lags = [lag for file in files.values() for lag in file.lag]
        self._least_lag, self._most_lag = min(lags), max(lags)

    def flags(self, symbol: str, bounds: Spans) -> tuple[Flag, ...]:
        """Disjoint, within `bounds`, and on the clock of the records' own times.

        A quiet symbol's jump spans far more than the break that caused it. For the other symbols, a shorter
        jump inside it tells when that was.
        """
        own = (flag for owner, flag in self._jumps if owner == symbol)
        found, reached = [], ALL_TIME.start
        for flag in sorted([*self._outside, *self._narrowest, *own], key=lambda flag: flag.span):
            span = Span(max(flag.span.start - self._most_lag, reached), flag.span.end - self._least_lag)
            found += [flag._replace(span=piece) for piece in clip(bounds, span)]
            reached = max(reached, span.end)
        return tuple(found)


def _narrowest(flags: Sequence[Flag]) -> list[Flag]:
    """Those that have no other inside them."""
    kept: list[Flag] = []
    for flag in sorted(flags, key=lambda flag: (flag.span.end, -flag.span.start)):
        if not kept or kept[-1].span.start < flag.span.start:
            kept.append(flag)
    return kept


def _unreadable(files: Mapping[str, Recorded]) -> Iterator[Flag]:
    """Unless another recording has that time."""
    sound = union(*(subtract([file.span], _damaged(file)) for file in files.values()))
    for name, file in files.items():
        for span, line in file.unreadable:
            for piece in subtract([span], sound):
                yield Flag(piece, symptom=Symptom.UNREADABLE_LINE, source=name, details=(line,))


def _damaged(file: Recorded) -> Spans:
    return union(span for span, _ in file.unreadable)


def _between(files: Sequence[Recorded]) -> Iterator[Flag]:
    """Files are cut at any moment, so a silence between two is covered if such silences are usual in them.

    So is one that reaches to a UTC midnight, at which most are cut.
    """
    damaged = union(*map(_damaged, files))
    for span in subtract([ALL_TIME], union(file.span for file in files)):
        beside = (file for file in files if file.span.start == span.end or file.span.end == span.start)
        usual = 0 if clip(damaged, span) else max(file.longest_silence for file in beside)
        to_midnight, from_midnight = -span.start % DAY, span.end % DAY
        start = span.start + to_midnight if to_midnight <= usual else span.start
        left = Span(start, span.end - from_midnight if from_midnight <= usual else span.end)
        if span.end - span.start > usual and not left.empty:
            yield Flag(left, symptom=Symptom.NO_RECORDING)
