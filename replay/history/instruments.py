"""What a symbol was at each record's time: which instrument, and whether a member of a universe."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans, clip, intersect, subtract, union
from resources.coverage.entries import Named
from resources.coverage.state import Coverage
from resources.records.tables import pc
from resources.records.trading_days import integers

Naming: TypeAlias = Mapping[str, Sequence[Named]]  # of the symbols that are not always their own instrument
Members: TypeAlias = Mapping[str, Spans]


class SymbolSpans:
    """Finds for many rows at once which of its symbol's spans holds each. The spans are numbered as given."""

    def __init__(self, spans: Mapping[str, Sequence[Span]]) -> None:
        self._symbols = pa.array(list(spans), pa.string())
        codes = np.repeat(np.arange(len(spans)), [len(its) for its in spans.values()]).astype(np.int64)
        bounds = np.array([span for its in spans.values() for span in its], np.int64).reshape(-1, 2)
        self._edges = np.unique(bounds)
        self._starts, self._ends = (self._keys(codes, times) for times in bounds.T)

    def find(self, symbols: Any, times: Ints) -> Ints:
        """-1 where none does."""
        keys = self._keys(self._codes(symbols), times)
        last = self._starts.searchsorted(keys, "right") - 1
        return np.where((last >= 0) & (keys < np.append(self._ends, 0)[last]), last, -1)

    def overlap(self, symbols: Any, starts: Ints, ends: Ints) -> np.ndarray:
        """Whether any does some of the time from each start up to its end."""
        codes = self._codes(symbols)
        ended = self._ends.searchsorted(self._keys(codes, starts), "right")
        return ended < self._starts.searchsorted(self._keys(codes, ends - 1), "right")

    def _codes(self, symbols: Any) -> Ints:
        return integers(pc.index_in(symbols, self._symbols).fill_null(-1))

    def _keys(self, codes: Ints, times: Ints) -> Ints:
        return codes * (len(self._edges) + 1) + self._edges.searchsorted(times, "right")


class Instruments:
    def __init__(self, naming: Naming) -> None:
        self._spans = SymbolSpans({symbol: [each.span for each in its] for symbol, its in naming.items()})
        self._names = pa.array([each.instrument for its in naming.values() for each in its], pa.string())

    def of(self, rows: pa.Table, time: str) -> Any:
        if not len(self._names):
            return rows["symbol"]
        found = self._spans.find(rows["symbol"], integers(rows[time].fill_null(0)))
        return pc.coalesce(self._names.take(pa.array(found, mask=found < 0)), rows["symbol"])


def naming_within(span: Span, *coverages: Mapping[str, Coverage]) -> dict[str, list[Named]]:
    """Cut to `span`, so that it tells nothing of any other time."""
    cut = {
        symbol: [each._replace(span=part) for each in named if not (part := each.span.within(span)).empty]
        for coverage in coverages
        for symbol, state in coverage.items()
        if (named := state.named(symbol))
    }
    return {symbol: its for symbol, its in sorted(cut.items()) if its}


def instrument_names(naming: Naming) -> set[str]:
    return {each.instrument for its in naming.values() for each in its}


def tickers_of(names: Members, naming: Naming) -> dict[str, Spans]:
    """A name means the instrument of that name on the days when it is listed, and otherwise the ticker."""
    found, listings = defaultdict(list), _by_instrument(naming)
    for name, spans in names.items():
        for ticker, span in (elsewhere := listings.get(name, ())):
            found[ticker] += clip(spans, span)
        found[name] += subtract(spans, union(span for _, span in elsewhere))
    return _joined(found)


def instruments_of(tickers: Members, naming: Naming) -> dict[str, Spans]:
    """The same time, by the instrument that each ticker then was."""
    found = defaultdict(list)
    for ticker, spans in tickers.items():
        for span, name in (named := naming.get(ticker, ())):
            found[name] += clip(spans, span)
        found[ticker] += subtract(spans, union(span for span, _ in named))
    return _joined(found)


def under_every_ticker(instruments: Members, naming: Naming) -> dict[str, Spans]:
    """The other way round. A source may use an instrument's own name while it trades under another."""
    found, listings = defaultdict(list), _by_instrument(naming)
    for name, spans in instruments.items():
        for ticker, span in listings.get(name, ()):
            found[ticker] += clip(spans, span)
        found[name] += subtract(spans, union(span for span, _ in naming.get(name, ())))
    return _joined(found)


def in_both(one: Members | None, other: Members) -> Members:
    """None stands for every symbol, always."""
    return other if one is None else _joined({s: intersect(one.get(s, ()), its) for s, its in other.items()})


def chosen_by_name(names: Iterable[str], span: Span, naming: Naming, known: Container[str]) -> Members | None:
    """None where each name is only a ticker."""
    plain = dict.fromkeys(names, (span,))
    found = {ticker: spans for ticker, spans in tickers_of(plain, naming).items() if ticker in known}
    return None if found == plain else found


def _by_instrument(naming: Naming) -> dict[str, list[tuple[str, Span]]]:
    found = defaultdict(list)
    for ticker, its in naming.items():
        for span, name in its:
            found[name].append((ticker, span))
    return found


def _joined(spans: Mapping[str, Sequence[Span]]) -> dict[str, Spans]:
    return {name: union(its) for name, its in sorted(spans.items()) if its}


def with_other_symbols(symbols: Iterable[str], naming: Naming) -> set[str]:
    """These, and the others that their instruments have had."""
    given = set(symbols)
    instruments = given | {each.instrument for symbol in given for each in naming.get(symbol, ())}
    return instruments | {
        s for s, its in naming.items() if any(each.instrument in instruments for each in its)
    }
