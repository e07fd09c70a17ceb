"""Reading each file once, for the few facts that choosing its feed needs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.unread.judging import Judgement, open_judged
from resources.calendars.zones import Ints
from resources.core.errors import FileError
from resources.core.times import DAY, HOUR, MINUTE
from resources.kinds import Kind
from resources.readers.file_names import SymbolInName, series_in, step_in, symbol_in_path
from resources.readers.formats.cells import Skipped, matches
from resources.readers.layouts.column_names import folded, sufficient
from resources.readers.layouts.layout import Layout
from resources.readers.matching.layout_match import LayoutMatch
from resources.readers.options import ReadRequest
from resources.readers.parsing.spacing import neighbours, symbol_spans, symbols_of, times_of
from resources.readers.reader import RecordFile
from resources.records.tables import floats, pc
from resources.settings.model import Prices

SLOT = 15 * MINUTE
# With fewer bars, their spacing may be only chance.
FEW_BARS = 12


@dataclass
class Sparsity:
    """Signs that bars without trades are left out."""

    flat: int = 0
    without_volume: int = 0
    holes: list[Ints] = field(default_factory=list)  # each as a row of starts and a row of ends


@dataclass
class FileProfile:
    path: Path
    match: LayoutMatch
    judgement: Judgement
    venue: str | None
    passed_over: list[str]  # other files in its archive, and other sheets
    step: int | None = None
    rows: int = 0
    zoneless: bool = False  # it has times of day, and nothing says in which zone
    zone: str | None = None
    utc_offset: int = 0
    dated: bool = False  # its times below are the midnights, in UTC, of the dates that it wrote
    at_close: bool = False  # its bars are stamped at the close, and its times below are their opens
    stamp_unknown: bool = False  # nothing but its times can tell that
    # Where the symbol stands in the path; None if the file states it, or the path does not tell.
    named: SymbolInName | None = None
    guessed: bool = False  # the symbol is from the path, and the user did not give it
    nameless: bool = False  # nothing tells its symbol, so one is made up
    has_symbols: bool = False
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # each symbol's first and last time
    slots: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # all that have a record
    minutes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # the latest that have one
    some_prices: dict[int, float] = field(default_factory=dict)  # by time, from the ends of each block
    sparsity: Sparsity = field(default_factory=Sparsity)
    # The settings that its reading depended on, and the reasons for those that were guessed.
    choices: dict[str, str] = field(default_factory=dict)
    guesses: dict[str, str] = field(default_factory=dict)
    skipped: Skipped = field(default_factory=Skipped)
    open_end: str | None = None
    outlier_at_the_end: bool = False
    # Of a recording: the request that reads this part of it, and those that read its other parts.
    requests: Sequence[ReadRequest] = ()

    @property
    def kind(self) -> Kind:
        return self.match.kind

    @property
    def series(self) -> str | None:
        return series_in(self.path.as_posix()) if self.kind.spec.on_grid else None

    @property
    def layout(self) -> Layout:
        return self.match.layout

    @property
    def prices(self) -> Prices | None:
        """By its layout. yfinance leaves out `Adj Close` just when it has put that in `Close`."""
        if "stocksplits" in map(folded, self.match.header):
            return Prices.SPLIT_ADJUSTED if "adj_close" in self.match.fields else Prices.ADJUSTED
        return Prices(self.layout.prices) if self.layout.prices else None

    @property
    def symbol(self) -> str:
        """Its first, or its only one."""
        return next(iter(self.spans))

    @property
    def first(self) -> int:
        return min(first for first, _ in self.spans.values())

    @property
    def last(self) -> int:
        return max(last for _, last in self.spans.values())

    @property
    def recent_minutes(self) -> int:
        """Enough to show a market's hours. Telling two zones apart takes a year's changes of the clocks."""
        return 1440 * (400 if self.layout.likely_zones else 120)


def profile(path: Path, request: ReadRequest, symbol: str | None) -> FileProfile | None:
    """None for a file with no records."""
    request = replace(request, zero_bars=series_in(path.as_posix()) == "premium")
    with open_judged(path, request, symbol) as (file, judgement):
        if not file.match:
            return None
        if judgement.question:
            raise judgement.question
        found = FileProfile(path, file.match, judgement, _venue_of(file, path), file.passed_over)
        if file.recording:
            found.requests = [file.recording.request, *file.recording.others]
        symbol = _note_symbol(found, file, symbol)
        for table in file.batches():
            if not found.rows and not request.kind:
                _ask_about_lookalikes(path, file.match, table)
            _note_records(found, file, table, symbol)
    found.step = file.step or (DAY if found.dated else None)
    if not found.dated:
        found.at_close, found.stamp_unknown = file.stamped_at_close, file.stamp_unknown
        found.zoneless = file.naive and not file.zone
    found.zone, found.utc_offset, found.skipped = file.zone, file.utc_offset, file.skipped
    found.choices, found.guesses, found.open_end = file.choices, file.guesses, file.open_end
    if not (request.step or file.dates_only):
        _take_step_from_name(found)
    return found if found.rows else None


def _venue_of(file: RecordFile, path: Path) -> str | None:
    """Binance's bars look alike in all its markets, but only its futures' have a header."""
    if file.recording:
        return file.recording.venue
    if not (file.match and file.rows):
        return None
    layout, header = file.match.layout, file.match.header
    if layout.venue_column in header:
        return "".join(file.rows.head[0][header.index(layout.venue_column) :][:1]).lower() or None
    if not (layout.venue or "").startswith("binance"):
        return layout.venue
    if re.search(r"^[A-Z\d]+USD_(PERP|\d{6})-", path.name) or "cm" in path.parts:
        return "binance-coinm"
    in_folder = any(re.search(r"(?i)futures|^u(sd)?m$|perp", part) for part in path.parts[-7:-1])
    return "binance-usdm" if in_folder or (layout.name == "binance-klines" and header) else layout.venue


def _note_symbol(found: FileProfile, file: RecordFile, given: str | None) -> str:
    """Gives that of the rows which have none, or an empty one."""
    match = found.match
    found.has_symbols = bool(
        file.recording or match.symbols or "symbol" in match.fields or (file.symbol and not given)
    )
    if not found.has_symbols:
        found.named = symbol_in_path(found.path, given)
        found.guessed = bool(found.named and not given)
    return given or file.symbol or (found.named.symbol if found.named else "")


def _take_step_from_name(found: FileProfile) -> None:
    step = step_in(found.path.name) if found.kind.spec.on_grid and found.rows < FEW_BARS else None
    if step and (found.step or step) % step == 0:
        found.step, found.dated = step, found.dated and step == DAY


def symbols_in(files: Iterable[FileProfile]) -> list[str]:
    return sorted({symbol for file in files for symbol in file.spans})


def all_times(files: Sequence[FileProfile]) -> np.ndarray:
    return np.unique(np.concatenate([file.slots for file in files])).astype(np.int64) * SLOT


def usual_times(files: Sequence[FileProfile]) -> np.ndarray:
    """Those in over a fifth of the files that reach across them, so no one file's holiday bars."""
    slots, counts = np.unique(np.concatenate([file.slots for file in files]), return_counts=True)
    firsts, lasts = (np.sort([file.slots[at] for file in files]) for at in (0, -1))
    usual = counts * 5 > firsts.searchsorted(slots, "right") - lasts.searchsorted(slots)
    return slots[usual if usual.any() else slice(None)].astype(np.int64) * SLOT


def recent_times(files: Sequence[FileProfile]) -> np.ndarray:
    """To the minute."""
    minutes = np.unique(np.concatenate([file.minutes for file in files])).astype(np.int64)
    return minutes[minutes > minutes[-1] - files[0].recent_minutes] * MINUTE


def _ask_about_lookalikes(path: Path, match: LayoutMatch, records: pa.Table) -> None:
    other, kind = match.form.lookalike, match.kind
    if not other or any(kind.spec.singular in part.lower() for part in path.parts[-6:]):
        return
    ids = records["trade_id"] if "trade_id" in records.column_names else None
    numbered = ids and len(ids) > 1 and matches(ids, r"^\d{1,18}$").all()
    if ids and numbered and np.mean(np.diff(ids.cast(pa.int64()).to_numpy()) == 1) > 0.5:
        return  # ids that run on by one are all of a market's trades
    problem = f"it could hold {kind} or {other}, whose columns are the same."
    raise FileError(path, f"{problem} For {kind}, give --kind {kind}.")


def _note_records(found: FileProfile, file: RecordFile, table: pa.Table, symbol: str) -> None:
    times = times_of(table)
    # A whole market's daily file has one bar for each symbol, and all at midnight.
    one_each = file.kind.spec.on_grid and not file.step and len(table) > 1
    if (file.step == DAY or one_each) and not table["date"].null_count:
        found.dated = True
        times = table["date"].cast(pa.int32()).to_numpy().astype(np.int64) * DAY
    found.dated |= bool(file.kind.spec.day_field) or file.dates_only
    found.rows += len(table)
    if (leading := sufficient(file.kind)[0][0]) in file.kind.decimals:
        for ends in (slice(20), slice(-20, None)):
            found.some_prices |= zip(times[ends].tolist(), floats(table[leading][ends]).tolist(), strict=True)
    found.slots = np.union1d(found.slots, pc.unique(times // SLOT).to_numpy()).astype(np.int32)
    minutes = np.union1d(found.minutes, pc.unique(times // MINUTE).to_numpy()).astype(np.int32)
    found.minutes = minutes[minutes > minutes[-1] - found.recent_minutes]
    for name, first, last in symbol_spans(times, symbols_of(table)):
        before = found.spans.get(name or symbol, (first, last))
        found.spans[name or symbol] = min(first, before[0]), max(last, before[1])
    if file.step and file.step < HOUR:
        _note_sparsity(found.sparsity, table.sort_by(file.kind.time_field), file.step)


def _note_sparsity(sparsity: Sparsity, bars: pa.Table, step: int) -> None:
    sparsity.flat += pc.sum(pc.equal(bars["high"], bars["low"])).as_py() or 0
    if "volume" in bars.column_names:
        sparsity.without_volume += pc.sum(pc.equal(bars["volume"].cast(pa.float64()), 0)).as_py() or 0
    before, after = (times_of(bars)[rows] for rows in neighbours(len(bars), symbols_of(bars)))
    sparsity.holes.append(np.stack([before + step, after])[:, after - before >= 2 * step])
