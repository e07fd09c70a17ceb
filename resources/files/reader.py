"""One reader for every layout: a file becomes Arrow tables of records, or a `FileError` that says why not."""

import lzma
import time
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from resources.errors import FileError
from resources.files import spacing
from resources.files.archives import Content, content_of
from resources.files.containers import grids_of
from resources.files.grid import CELLS, LINE, UNTERMINATED, BadCell, Grid, Unreadable, as_text
from resources.files.last_line import looks_cut
from resources.files.matching import Match, match_layout
from resources.files.names import REQUIRED
from resources.files.tidy import tidy, wanted_columns
from resources.files.timeline import Timeline, Times, cells
from resources.files.values import PRICES, Values
from resources.kinds import Kind
from resources.records import SCHEMAS, TIME, pc
from resources.settings.file_options import FileOptions
from resources.times import DAY, SECOND

# A file whose last line has no end must have rested this long, in seconds, before that line is believed.
QUIET_SECONDS = 2


@dataclass(frozen=True)
class ReadRequest:
    kind: Kind | None = None  # None: work it out
    options: FileOptions = field(default_factory=FileOptions)
    step: int | None = None  # the feed's bar length, if known
    exchange_hours: bool = False  # the calendar is not 24/7, so intraday times need a zone
    skip_symbols: frozenset[str] = frozenset()  # their rows are dropped before their values are read


@contextmanager
def open_records(path: Path, request: ReadRequest) -> Iterator["RecordFile"]:
    with ExitStack() as stack:
        with _as_file_errors(path):
            content = content_of(path)
            grid, match = _choose_table(grids_of(content, request.options, stack), request, content.name)
        yield RecordFile(content, grid, match, request, stack)


@contextmanager
def _as_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as fault:
        raise FileError(path, str(fault), line=fault.line, column=fault.column) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.strerror:
            raise FileError(path, f"it cannot be read: {error.strerror}.") from error
        raise FileError(path, f"it is damaged or cut off ({error}). Copy or download it again.") from error
    except UnicodeError as error:
        raise FileError(path, f"it is not in that encoding ({error}). Check encoding.") from error
    except NotImplementedError as error:
        raise FileError(path, f"it cannot be unpacked here ({error}). Unpack it first.") from error


def _choose_table(grids: Mapping[str, Grid], request: ReadRequest, name: str) -> tuple[Grid, Match | None]:
    found, faults = {}, []
    for sheet, grid in grids.items():
        try:
            if grid.head:
                found[sheet] = match_layout(grid.head, request.kind, request.options, name)
        except Unreadable as fault:
            faults.append((len(grid.head), fault))
    if len(found) > 1:
        sheets = ", ".join(map(repr, found))
        raise Unreadable(
            f'the sheets {sheets} all hold records. Choose one, like sheet = "{next(iter(found))}".'
        )
    if found:
        sheet, match = found.popitem()
        return grids[sheet], match
    if faults:
        raise max(faults, key=lambda fault: fault[0])[1]
    return Grid("empty", [], lambda *_: iter(())), None


class RecordFile:
    """An open file. `step`, `zone` and `dates_only` are known once the first batch has been read."""

    def __init__(
        self, content: Content, grid: Grid, match: Match | None, request: ReadRequest, stack: ExitStack
    ) -> None:
        self._content, self._grid, self._request, self._stack = content, grid, request, stack
        self.match = match
        self.format = grid.format + (f" in {content.packing}" if content.packing else "")
        self.kind = match.layout.kind if match else request.kind or Kind.CANDLES
        self.layout = match.layout.name if match else "empty"
        self.dense_ids = bool(match and match.layout.dense_ids and "trade_id" in match.fields)
        self.step = request.step or None
        self.newest_first: bool | None = None
        self.dates_only = False
        # Some times carry no offset. They were read in `zone`, or as UTC if that is None.
        self.naive = False
        self.zone: str | None = None
        self.stamped_at_close = False

    def batches(self) -> Iterator[pa.Table]:
        """Tables in the columns of `SCHEMAS[kind]` that the file has, and `symbol` if it has that."""
        return self._stack.enter_context(closing(self._batches()))

    def _batches(self) -> Generator[pa.Table]:
        if self.match is None or self.match.first >= len(self._grid.head):
            return
        held = None
        with _as_file_errors(self._content.path):
            for table in filter(len, self._tables(self.match)):
                times = _nanoseconds(table)
                if self.newest_first is None and len(steps := spacing.steps_between(times, _symbols(table))):
                    self.newest_first = spacing.is_newest_first(steps)
                if not self.newest_first:
                    yield table
                    continue
                # Rows of one time are turned round together, so the last of them wait for the next block.
                table = pa.concat_tables([held, table]) if held else table
                waiting = _nanoseconds(table) == times[-1]
                held = table.filter(waiting)
                if ready := table.filter(~waiting):
                    yield _reversed(ready)
        if held:
            yield _reversed(held)

    def _blocks(self, match: Match) -> Iterator[pa.Table]:
        for block in tidy(
            self._grid.blocks(match.first, wanted_columns(match, bool(self._grid.separator))), match
        ):
            if "symbol" in match.fields and self._request.skip_symbols:
                skipped = pa.array(sorted(self._request.skip_symbols), pa.string())
                block = block.filter(pc.invert(pc.is_in(cells(block, match.fields["symbol"]), skipped)))
            if "only" in match.fields and match.layout.only:
                block = block.filter(pc.equal(cells(block, match.fields["only"]), match.layout.only[1]))
            if block:
                yield block

    def _tables(self, match: Match) -> Iterator[pa.Table]:
        request, options = self._request, self._request.options
        timeline = Timeline(
            match, options, lambda: self._blocks(match), step=self.step, exchange_hours=request.exchange_hours
        )
        values = Values(match, self._grid, options.decimal, lambda: self._blocks(match))
        usually = match.layout.stamped_at_close or timeline.field == "close_time"
        self.stamped_at_close = options.stamp == "close" if options.stamp else usually
        parts = {s: f for s, f in match.symbols.items() if s not in request.skip_symbols}
        for block in self._blocks(match):
            if UNTERMINATED in block.column_names and block[UNTERMINATED][-1].as_py():
                self._check_last_line(block, match)
            with self._naming_cells(block, match, match.fields, timeline):
                times = timeline.times(block)
            self.dates_only = bool(timeline.dates_only) and self.kind is Kind.CANDLES
            self.naive, self.zone = timeline.naive, timeline.zone
            if self.kind is Kind.CANDLES:
                columns = self._bar_times(block, times, match, timeline)
            else:
                columns = {self.kind.time_field: pa.array(times.instants, TIME)}
            for symbol, fields in parts.items() if match.symbols else [(None, match.fields)]:
                with self._naming_cells(block, match, fields, timeline, symbol):
                    read = columns | values.read(block, fields)
                if symbol:
                    read["symbol"] = pa.repeat(symbol, len(block))
                table = pa.table({n: read[n] for n in (*SCHEMAS[self.kind].names, "symbol") if n in read})
                yield _without_absent_bars(table) if self.kind is Kind.CANDLES else table

    def _bar_times(self, block: pa.Table, times: Times, match: Match, timeline: Timeline) -> dict[str, Any]:
        instants, wall = times
        at_close = self.stamped_at_close and not self.dates_only
        if at_close:  # some write the last instant within the bar
            short = np.where(wall % SECOND >= 0.999 * SECOND, -wall % SECOND, 0)
            instants, wall = instants + short, wall + short
        symbols = as_text(cells(block, match.fields["symbol"])) if "symbol" in match.fields else None
        self._settle_step(spacing.bar_spacing(instants, symbols), _stated_length(block, match, timeline))
        dated = wall % DAY == 0
        if at_close:
            if self.step is None:
                raise Unreadable(
                    'its bars are stamped at the close. Give their length, like timeframe = "1m".'
                )
            instants = instants - self.step
            dated = np.full(len(wall), self.step == DAY) | ((wall - self.step) % DAY == 0)
            wall = wall - 1
        dates = pa.array((wall // DAY).astype(np.int32), pa.date32(), mask=~dated)
        return {"open_time": pa.array(instants, TIME), "date": dates}

    def _settle_step(self, gaps: np.ndarray, stated: int | None) -> None:
        own = stated or spacing.likely_step(gaps) or (DAY if self.dates_only else None)
        if not (step := self._request.step):
            self.step = self.step or own
        elif (
            own
            and own != step
            and (stated or spacing.contradicts(gaps, step) or (self.dates_only and step < DAY))
        ):
            theirs, ours = spacing.timeframe_name(own), spacing.timeframe_name(step)
            raise Unreadable(
                f"its bars are {theirs} apart, but the timeframe is {ours}. "
                "Correct timeframe, or narrow path so that it leaves this file out."
            )

    def _check_last_line(self, block: pa.Table, match: Match) -> None:
        """Only the last cell is in doubt: a line that lacks a cell has been refused already."""
        at = match.width - 1
        if at not in match.used or block[CELLS][-1].as_py() > match.width:
            return
        *earlier, last = cells(block, at)[-1000:].to_pylist()
        is_price = any(match.fields.get(name) == at for name in PRICES) and "symbol" not in match.fields
        place = {"line": block[LINE][-1].as_py(), "column": match.column_name(at)}
        if at != match.fields.get("symbol") and looks_cut(last, earlier, price=is_price):
            raise Unreadable(
                f"the file ends in {last!r} with no line end, and looks cut off there. "
                "Copy it again or, if the value is whole, end the line.",
                **place,
            )
        before = self._content.path.stat()
        if not self._content.packing and 0 <= (age := time.time() - before.st_mtime) < QUIET_SECONDS:
            time.sleep(QUIET_SECONDS - age)
            if self._content.path.stat().st_size != before.st_size:
                raise Unreadable("the file is still being written. Try again when it is whole.", **place)

    @contextmanager
    def _naming_cells(
        self,
        block: pa.Table,
        match: Match,
        fields: Mapping[str, int],
        timeline: Timeline,
        symbol: str | None = None,
    ) -> Iterator[None]:
        """Turns the place of a bad cell in a block into its line, column and symbol."""
        try:
            yield
        except BadCell as bad:
            block = bad.block or block
            row = block.slice(bad.index, 1)
            at = fields[bad.field or timeline.field]
            places = (
                [at] if bad.field else [fields[name] for name in ("date", "time") if name in fields] or [at]
            )
            text = " ".join(as_text(cells(row, place))[0].as_py() for place in places).strip()
            if "symbol" in fields and bad.field != "symbol":
                symbol = as_text(cells(row, fields["symbol"]))[0].as_py()
            raise FileError(
                self._content.path,
                f"{repr(text[:60]) if text else 'the cell'} {bad}",
                line=row[LINE][0].as_py(),
                column=" and ".join(map(match.column_name, places)),
                symbols=[symbol] if symbol else [],
            ) from None


def _stated_length(block: pa.Table, match: Match, timeline: Timeline) -> int | None:
    """The length of a bar, where the file has closing times too and they agree on one."""
    if "close_time" not in match.fields or timeline.field == "close_time":
        return None
    try:
        opens, closes = (
            timeline.stamps(column[:100]).wall
            for column in (timeline.text(block), cells(block, match.fields["close_time"]))
        )
    except BadCell:  # the column is not stored, so it is no reason to refuse the file
        return None
    lengths, counts = np.unique(-((opens - closes) // SECOND) * SECOND, return_counts=True)
    length = int(lengths[counts.argmax()])
    # A bar that a halt cut short has no round length.
    whole = length > 0 and (DAY % length == 0 or length % DAY == 0)
    return length if whole and counts.max() * 2 > len(opens) else None


def _without_absent_bars(table: pa.Table) -> pa.Table:
    if not table["close"].null_count:
        return table
    priced = [table[name].is_valid().to_numpy() for name in REQUIRED[Kind.CANDLES]]
    return table.filter(np.logical_or.reduce(priced))


def _nanoseconds(table: pa.Table) -> np.ndarray:
    return table.column(0).cast(pa.int64()).to_numpy()


def _symbols(table: pa.Table) -> Any | None:
    return table["symbol"].combine_chunks() if "symbol" in table.column_names else None


def _reversed(table: pa.Table) -> pa.Table:
    return table.take(np.arange(len(table))[::-1])
