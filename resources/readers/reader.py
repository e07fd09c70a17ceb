"""One reader for every layout: a file becomes Arrow tables of records, or a `FileError` that says why not."""

import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.errors import FileError
from resources.kinds import Kind
from resources.readers.formats.archives import Content, content_of
from resources.readers.formats.cells import LINE, UNTERMINATED, BadCell, RawTable, Unreadable, as_text
from resources.readers.formats.containers import grids_of
from resources.readers.layouts.matching import Match, match_layout
from resources.readers.layouts.skipped_rows import tidy, wanted_columns
from resources.readers.options import FileOptions
from resources.readers.parsing import spacing
from resources.readers.parsing.bars import BarTimes, without_absent_bars
from resources.readers.parsing.last_line import check_last_line
from resources.readers.parsing.row_times import RowTimes, cells
from resources.readers.parsing.values import Values
from resources.records.columns import TIME, provider_schema
from resources.records.tables import pc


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
            sheet, raw, match = _choose_table(
                grids_of(content, request.options, stack), request, content.name
            )
        file = RecordFile(content, raw, match, request, stack)
        file.readings |= {("sheet", sheet)} if sheet else set()
        yield file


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


def _choose_table(
    tables: Mapping[str, RawTable], request: ReadRequest, name: str
) -> tuple[str, RawTable, Match | None]:
    found, faults = {}, []
    for sheet, raw in tables.items():
        try:
            if raw.head:
                found[sheet] = match_layout(raw.head, request.kind, request.options, name)
        except Unreadable as fault:
            faults.append((len(raw.head), fault))
    if len(found) > 1:
        sheets = ", ".join(map(repr, found))
        raise Unreadable(
            f'the sheets {sheets} all hold records. Choose one, like sheet = "{next(iter(found))}".'
        )
    if found:
        sheet, match = found.popitem()
        return sheet, tables[sheet], match
    if faults:
        raise max(faults, key=lambda fault: fault[0])[1]
    return "", RawTable("empty", [], lambda *_: iter(())), None


class RecordFile:
    """An open file. What it says of steps, stamps and zones is known once the first batch has been read."""

    def __init__(
        self,
        content: Content,
        raw: RawTable,
        match: Match | None,
        request: ReadRequest,
        stack: ExitStack,
    ) -> None:
        self._content, self._raw, self._request, self._stack = content, raw, request, stack
        self.match = match
        self.format = raw.format + (f" in {content.packing}" if content.packing else "")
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
        # Each setting that its reading has depended on so far, with the value that was given or worked out.
        self.readings: set[tuple[str, str]] = set()

    def batches(self) -> Iterator[pa.Table]:
        """Tables in the columns of `provider_schema(kind)` that the file has, and `symbol` if it has that."""
        return self._stack.enter_context(closing(self._batches()))

    def _batches(self) -> Generator[pa.Table]:
        if self.match is None or self.match.first >= len(self._raw.head):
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
            self._raw.blocks(match.first, wanted_columns(match, bool(self._raw.separator))), match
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
        row_times = RowTimes(
            match,
            self._raw,
            options,
            lambda: self._blocks(match),
            step=self.step,
            exchange_hours=request.exchange_hours,
        )
        values = Values(match, self._raw, options, lambda: self._blocks(match))
        bars = BarTimes(match, row_times, request.step or None)
        parts = {s: f for s, f in match.symbols.items() if s not in request.skip_symbols}
        for block in self._blocks(match):
            if UNTERMINATED in block.column_names and block[UNTERMINATED][-1].as_py():
                check_last_line(block, match, self._content)
            with self._naming_cells(block, match, match.fields, row_times):
                times = row_times.times(block)
            self.dates_only = bool(row_times.dates_only) and self.kind is Kind.CANDLES
            self.naive, self.zone = row_times.naive, row_times.zone
            if self.kind is Kind.CANDLES:
                columns = bars.columns(block, times)
                self.step, self.stamped_at_close = bars.step, bool(bars.at_close)
            else:
                columns = {self.kind.time_field: pa.array(times.instants, TIME)}
            for symbol, fields in parts.items() if match.symbols else [(None, match.fields)]:
                with self._naming_cells(block, match, fields, row_times, symbol):
                    read = columns | values.read(block, fields)
                self._note_readings(row_times, values)
                if symbol:
                    read["symbol"] = pa.repeat(symbol, len(block))
                table = pa.table(
                    {n: read[n] for n in (*provider_schema(self.kind).names, "symbol") if n in read}
                )
                yield without_absent_bars(table) if self.kind is Kind.CANDLES else table

    def _note_readings(self, row_times: RowTimes, values: Values) -> None:
        used = {
            "layout": self.layout,
            "timezone": self.naive and (self.zone or "UTC"),
            "stamp": self.kind is Kind.CANDLES and ("close" if self.stamped_at_close else "open"),
            "date_order": row_times.date_order.cache_info().currsize and row_times.date_order(),
            "decimal": values.last_mark,
        }
        self.readings |= {(setting, value) for setting, value in used.items() if value}

    @contextmanager
    def _naming_cells(
        self,
        block: pa.Table,
        match: Match,
        fields: Mapping[str, int],
        row_times: RowTimes,
        symbol: str | None = None,
    ) -> Iterator[None]:
        """Turns the place of a bad cell in a block into its line, column and symbol."""
        try:
            yield
        except BadCell as bad:
            block = bad.block or block
            row = block.slice(bad.index, 1)
            at = fields[bad.field or row_times.field]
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


def _nanoseconds(table: pa.Table) -> np.ndarray:
    return table.column(0).cast(pa.int64()).to_numpy()


def _symbols(table: pa.Table) -> Any | None:
    return table["symbol"].combine_chunks() if "symbol" in table.column_names else None


def _reversed(table: pa.Table) -> pa.Table:
    return table.take(np.arange(len(table))[::-1])
