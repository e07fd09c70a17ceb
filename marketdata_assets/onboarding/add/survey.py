"""Reading each file once, for the few facts that choosing its feed needs."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from resources.core.times import DAY, HOUR, MINUTE
from resources.kinds import Kind
from resources.readers.file_names import SymbolInName, stem_of, step_in, symbol_in
from resources.readers.parsing.spacing import bar_spacing, symbols_of, times_of
from resources.readers.reader import ReadRequest, open_records
from resources.records.tables import pc

SLOT = 5 * MINUTE
# With fewer bars, their spacing may be only chance.
FEW_BARS = 12


@dataclass
class Sparsity:
    """Signs that bars without trades are left out."""

    flat: int = 0
    without_volume: int = 0
    holes: list[np.ndarray] = field(default_factory=list)  # how many bars each hole lacks


@dataclass
class FileProfile:
    path: Path
    kind: Kind
    layout: str
    step: int | None = None
    rows: int = 0
    zoneless: bool = False  # it has times of day, and nothing says in which zone
    dated: bool = False  # its times below are the midnights, in UTC, of the dates that it wrote
    at_close: bool = False  # its bars are stamped at the close, and its times below are their opens
    # Where the symbol stands in the path; None if the file has a symbol column, or the path does not tell.
    named: SymbolInName | None = None
    guessed: bool = False  # the symbol is from the path, and the user did not give it
    has_symbols: bool = False
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # each symbol's first and last time
    slots: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # those with a record
    sparsity: Sparsity = field(default_factory=Sparsity)

    @property
    def first(self) -> int:
        return min(first for first, _ in self.spans.values())

    @property
    def last(self) -> int:
        return max(last for _, last in self.spans.values())


def survey(path: Path, request: ReadRequest, symbol: str | None) -> FileProfile:
    with open_records(path, request) as file:
        found = FileProfile(path, file.kind, file.layout)
        found.has_symbols = bool(file.match and (file.match.symbols or "symbol" in file.match.fields))
        if not found.has_symbols:
            found.named = _named(path, symbol)
            found.guessed = bool(found.named and not symbol)
        symbol = symbol or (found.named.symbol if found.named else "")
        slots = [found.slots]
        for table in file.batches():
            times = times_of(table)
            # A whole market's daily file has one bar for each symbol, and all at midnight.
            one_each = file.kind is Kind.CANDLES and not file.step and len(table) > 1
            if (file.step == DAY or one_each) and not table["date"].null_count:
                found.dated = True
                times = table["date"].cast(pa.int32()).to_numpy().astype(np.int64) * DAY
            found.rows += len(table)
            slots.append(np.unique(times // SLOT).astype(np.int32))
            for name, first, last in _spans(table, times, symbol):
                before = found.spans.get(name, (first, last))
                found.spans[name] = min(first, before[0]), max(last, before[1])
            if file.step and file.step < HOUR:
                _note_sparsity(found.sparsity, table, times, file.step)
        found.slots = np.unique(np.concatenate(slots))
        found.step = file.step or (DAY if found.dated else None)
        found.at_close = file.stamped_at_close and not found.dated
        found.zoneless = file.naive and not file.zone and not found.dated
    hinted = step_in(path.name) if found.kind is Kind.CANDLES and not request.step else None
    if hinted and found.rows < FEW_BARS and not file.dates_only and (found.step or hinted) % hinted == 0:
        found.step, found.dated = hinted, found.dated and hinted == DAY
    return found


def _named(path: Path, symbol: str | None) -> SymbolInName | None:
    """The symbol in the file's name, or else in the name of a folder just above it."""
    text = path.as_posix()
    if symbol:
        before, found, after = text.rpartition(symbol)
        return SymbolInName(before, symbol, after) if found else None
    for part in (path, *path.parents[:2]):
        named = symbol_in(part.name)
        if named and (part is path or (named.evident and named.symbol == stem_of(part.name))):
            start = len(part.as_posix()) - len(part.name) + len(named.before)
            return SymbolInName(text[:start], named.symbol, text[start + len(named.symbol) :])
    return None


def _spans(table: pa.Table, times: np.ndarray, symbol: str) -> list[tuple[str, int, int]]:
    if "symbol" not in table.column_names:
        return [(symbol, int(times.min()), int(times.max()))]
    spans = pa.table({"symbol": table["symbol"], "time": times}).group_by("symbol", use_threads=False)
    rows = spans.aggregate([("time", "min"), ("time", "max")]).to_pylist()
    return [(row["symbol"], row["time_min"], row["time_max"]) for row in rows]


def _note_sparsity(sparsity: Sparsity, table: pa.Table, times: np.ndarray, step: int) -> None:
    sparsity.flat += pc.sum(pc.equal(table["high"], table["low"])).as_py() or 0
    if "volume" in table.column_names:
        sparsity.without_volume += pc.sum(pc.equal(table["volume"].cast(pa.float64()), 0)).as_py() or 0
    spacing = bar_spacing(times, symbols_of(table))
    sparsity.holes.append((spacing[spacing >= 2 * step] // step - 1).astype(np.int32))
