"""Noticing a column that is not read, and that tells apart rows of one symbol: a series, an expiry, a ticker.

The first pass over a file only looks for a sign of one. Where there is a sign, the columns are read again.
"""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa

from resources.readers.errors import Advice, ParseError
from resources.readers.formats.cells import LINE, as_text, cells, matches
from resources.readers.layouts.column_names import folded
from resources.readers.layouts.layout import SHAPES
from resources.readers.matching.data_rows import DataRows
from resources.readers.parsing.row_times import TimeParser
from resources.readers.parsing.spacing import neighbours, symbol_spans, symbols_of, times_of
from resources.records.tables import floats, pc

# These say when a row was written, so that a second one is a correction.
_WHEN_WRITTEN = re.compile("updat|modifi|fetch|download|creat|load|retriev", re.IGNORECASE)
# These name an instrument, however near its price is to another's.
_OF_AN_INSTRUMENT = re.compile(
    r"^(exp(ir[a-z]*|date)|maturity|delivery|strike|contract(month|id|code|name)|series$|putcall|callput|right$"
    r"|opt(ion)?type|cpflag|isin|cusip|sedol|figi|permno|conid|(instrument|security)(id|token|code)|到期|合约)"
)
_FIGURE = r"^([-+($]?[\d.,][\d.,\s']*([eE][-+]?\d+)?[%)KMB]?|-|null|NaN|)$"
_JUMP = 1.2
# Nearer prices are two instruments' only where this share of all steps goes from one to the other.
_NEAR_JUMP, _OFTEN = 1.005, 0.05
# The side of a trade parts prices too, by the spread.
_SIDE = r"(?i)^([abstfyn01]|-1|\+1|2|buy.*|sell.*|bid|ask|offer|true|false|up|down|买.*|卖.*|)$"
_MOST_ROWS = 100_000
_IN_ORDER = [("symbol", "ascending"), ("time", "ascending")]


class SeriesCheck:
    def __init__(self, rows: DataRows, times: TimeParser) -> None:
        self.rows, self.match, self.times = rows, rows.match, times
        spec, name_of = self.match.kind.spec, self.match.column_name
        self.bars = spec.revised or spec.unique  # a symbol has one record at a time
        self.columns = [at for at in self.match.unused if not _WHEN_WRITTEN.search(name_of(at))]
        self.naming: list[int] = []
        # Ticks share times anyway, so what counts is a label that parts far-off prices, in an unknown layout.
        if not self.bars:
            self.columns = self.columns if self.match.layout.general else []
            self.naming = [at for at in self.columns if _OF_AN_INSTRUMENT.match(folded(name_of(at)))]
            self.columns = [at for at in self.columns if spec.files.prices and not self._has_figures(at)]
        self.spans: dict[str, tuple[int, int]] = {}
        self.suspect = False

    @property
    def price(self) -> str:
        return self.match.kind.spec.files.prices[0]

    def _has_figures(self, at: int) -> bool:
        return _are_figures(pa.array([cells[at] for cells in self.rows.head if at < len(cells)], pa.string()))

    def note(self, records: pa.Table) -> None:
        if self.suspect or not self.columns or self.match.symbols or not records:
            return
        before, after = neighbours(len(records), symbols_of(records))
        if not self.bars:
            prices = _floats(records[self.price])
            self.suspect = bool(_jumps(prices, before, after).any()) or _often_apart(prices, before, after)
            return
        times = times_of(records)
        steps = times[after] - times[before]
        self.suspect = not ((steps > 0).all() or (steps < 0).all())
        for symbol, first, last in symbol_spans(times, symbols_of(records)):
            earlier = self.spans.get(symbol)
            self.suspect |= bool(earlier and first <= earlier[1] and last >= earlier[0])
            self.spans[symbol] = (min(first, earlier[0]), max(last, earlier[1])) if earlier else (first, last)

    def finish(self) -> None:
        if self.naming:
            self._check_names()
        if self.suspect and self.bars:
            self._check_bars()
        elif self.suspect:
            self._check_ticks()

    def _table(self, block: pa.Table, places: list[int]) -> pa.Table:
        symbols = self.rows.symbols(block) or pa.repeat("", len(block))
        keys = {"time": self.times.read(block).instants, "symbol": symbols, LINE: block[LINE]}
        return pa.table(keys | {str(at): as_text(cells(block, at)) for at in places})

    def _check_bars(self) -> None:
        values = [at for name, at in self.match.fields.items() if name in self.match.kind.decimals]
        keys = np.concatenate([_keys(self._table(block, [])) for block in self.rows.blocks()])
        keys.sort()
        if not len(repeated := keys[1:][keys[1:] == keys[:-1]]):
            return
        found, labels = [], {}
        for block in self.rows.blocks(also=self.columns):
            table = self._table(block, sorted({*values, *self.columns}))
            labels = labels or {at: _are_labels(cells(table, at)) for at in self.columns}
            found.append(table.filter(np.isin(_keys(table), repeated[:_MOST_ROWS])))
        table = pa.concat_tables(found).sort_by(_IN_ORDER)
        other_values = np.logical_or.reduce([_differs(table, str(at)) for at in values])
        conflicts = other_values & ~_differs(table, "symbol") & ~_differs(table, "time")
        mostly = len(keys) >= 10 and len(repeated) * 3 > len(keys)
        self._name_what_parts(table, conflicts, labels, mostly)

    def _name_what_parts(
        self, table: pa.Table, conflicts: np.ndarray, labels: dict[int, bool], mostly: bool
    ) -> None:
        """A column of words or labels is enough. One of figures counts only where most bars conflict."""
        parted = {at: conflicts & _differs(table, str(at)) for at in self.columns}
        ranks = {at: (not _are_figures(table[str(at)]), labels[at], parted[at].sum()) for at in parted}
        best = max((at for at in parted if parted[at].any()), key=ranks.__getitem__, default=None)
        if best is not None and (any(ranks[best][:2]) or mostly):
            at = int(parted[best].argmax())
            raise self._refusal(best, table.take([at, at + 1]), "different bars for one symbol and time")

    def _check_names(self) -> None:
        """One contract may follow another under a symbol, but two may not trade side by side."""
        for block in self.rows.blocks(also=self.naming):
            whole = self._table(block, self.naming)
            for at in self.naming:
                table = whole.filter(pc.not_equal(whole[str(at)], "")).sort_by(_IN_ORDER)
                changes = np.flatnonzero(_differs(table, str(at)) & ~_differs(table, "symbol"))
                series = len(table.group_by(["symbol", str(at)]).aggregate([]))
                returns = len(changes) > series - pc.count_distinct(table["symbol"]).as_py()
                if returns or not _differs(table, "time")[changes].all():
                    pair = table.take([changes[0], changes[0] + 1])
                    raise self._refusal(at, pair, "two instruments under one symbol")

    def _check_ticks(self) -> None:
        price = self.match.fields[self.price]
        for block in self.rows.blocks(also=self.columns):
            table = self._table(block, [price, *self.columns])
            pairs = neighbours(len(table), table["symbol"].combine_chunks())
            before, after = (np.arange(len(table))[rows] for rows in pairs)
            prices = _floats(table[str(price)])
            self._check_labels(table, prices, before, after, _JUMP)
            if _often_apart(prices, before, after):
                self._check_labels(table, prices, before, after, _NEAR_JUMP)

    def _check_labels(
        self, table: pa.Table, prices: np.ndarray, before: Any, after: Any, least: float
    ) -> None:
        jumps = _jumps(prices, before, after, least)
        before, after, times = before[jumps], after[jumps], times_of(table)
        if len(before) < 3 and not (times[before] == times[after]).any():
            return  # as one bad print makes
        for at in self.columns:
            labels = cells(table, at)
            if not _are_labels(labels) or (least < _JUMP and matches(labels, _SIDE).mean() > 0.5):
                continue
            parted = pc.not_equal(labels.take(before), labels.take(after)).to_numpy(zero_copy_only=False)
            series = pc.binary_join_element_wise(table["symbol"].combine_chunks(), labels, "\0")
            if _jumps(prices, *neighbours(len(table), series), least).sum() * 10 < parted.sum():
                pair = [before[parted][0], after[parted][0]]
                raise self._refusal(at, table.take(pair), "prices too far apart to be one instrument's")

    def _refusal(self, at: int, pair: pa.Table, what: str) -> ParseError:
        match, name = self.match, self.match.column_name(at)
        (line, other_line), (label, other_label) = pair[LINE].to_pylist(), pair[str(at)].to_pylist()
        problem = (
            f"this line and line {line} have {what}, and this column, which is not read, tells them apart "
            f"({label[:60]!r} and {other_label[:60]!r})."
        )
        if self.bars and re.fullmatch(SHAPES["clock"], label):
            advice = Advice(f"{problem} If it is the time of day, set", "columns", f"{{ time = {at + 1} }}")
            return ParseError(advice, other_line, name)
        symbol: object = at + 1
        if "symbol" in match.fields:
            symbol = [place + 1 for place in (match.fields["symbol"], *match.series, at)]
        key = name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) else at + 1
        kept = json.dumps((label or other_label)[:60], ensure_ascii=False)  # which is valid TOML too
        or_else = f". To keep only some rows, set where = {{ {key} = {kept} }}."
        problem += " If it names the instrument, set"
        return ParseError(Advice(problem, "columns", f"{{ symbol = {symbol} }}", or_else), other_line, name)


def _differs(table: pa.Table, name: str) -> np.ndarray:
    """Whether each row's cell differs from the next one's."""
    return pc.not_equal(table[name][1:], table[name][:-1]).to_numpy()


def _keys(table: pa.Table) -> np.ndarray:
    """Equal for rows of one symbol and time, and hardly ever for others."""
    coded = table["symbol"].combine_chunks().dictionary_encode()
    hashes = np.array([hash(symbol) for symbol in coded.dictionary.to_pylist()], np.int64)
    return times_of(table) ^ hashes[coded.indices.to_numpy()]


def _are_figures(column: Any) -> bool:
    return bool(matches(column, _FIGURE).all())


def _are_labels(column: Any) -> bool:
    """Its values come again, as a row's number or a turnover does not."""
    return pc.count_distinct(column).as_py() <= max(2, len(column) // 2)


def _floats(prices: Any) -> np.ndarray:
    try:
        return floats(prices)
    except pa.ArrowInvalid:  # spelled with other marks, the last of which is near enough the decimal one
        bare = pc.replace_substring_regex(pc.replace_substring(prices, ",", "."), r"[^\d.]", "")
        bare = pc.replace_substring_regex(bare, r"\.(\d{3})\.", r"\1.")
        return floats(pc.if_else(matches(bare, r"^\d+\.?\d*$"), bare, None))


def _often_apart(prices: np.ndarray, before: Any, after: Any) -> bool:
    return bool(_jumps(prices, before, after, _NEAR_JUMP).sum() >= max(20, _OFTEN * len(prices)))


def _jumps(prices: np.ndarray, before: Any, after: Any, least: float = _JUMP) -> np.ndarray:
    low, high = np.minimum(prices[before], prices[after]), np.maximum(prices[before], prices[after])
    return (low > 0) & (high > low * least)
