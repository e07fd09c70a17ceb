"""One reader for every layout: a file becomes Arrow tables of records, or a `FileError` that says why not."""

import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from resources.core.errors import FileError
from resources.kinds import Kind
from resources.readers.formats.archives import SourceFile, source_file
from resources.readers.formats.cells import (
    LINE,
    UNTERMINATED,
    CellError,
    ParseError,
    RawTable,
    as_text,
    cells,
)
from resources.readers.formats.detection import open_tables
from resources.readers.matching.data_rows import DataRows
from resources.readers.matching.match import LayoutMatch, match_layout
from resources.readers.options import ReadRequest
from resources.readers.parsing import spacing
from resources.readers.parsing.bars import BarParser, without_absent_bars
from resources.readers.parsing.last_line import check_last_line
from resources.readers.parsing.row_times import TimeParser
from resources.readers.parsing.values import ValueParser
from resources.records.columns import TIME, provider_schema


@contextmanager
def open_records(path: Path, request: ReadRequest) -> Iterator["RecordFile"]:
    with ExitStack() as stack:
        with _as_file_errors(path):
            file = RecordFile(source_file(path), request, stack)
        yield file


@contextmanager
def _as_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ParseError as fault:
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
) -> tuple[str, RawTable, LayoutMatch | None]:
    found, faults = [], []
    for sheet, raw in tables.items():
        try:
            if raw.head:
                found.append((sheet, raw, match_layout(raw.head, request.kind, request.options, name)))
        except ParseError as fault:
            faults.append((len(raw.head), fault))
    if len(found) > 1:
        sheets = ", ".join(repr(sheet) for sheet, _, _ in found)
        raise ParseError(f'the sheets {sheets} all hold records. Choose one, like sheet = "{found[0][0]}".')
    if faults and not found:
        raise max(faults, key=lambda fault: fault[0])[1]
    return found[0] if found else ("", RawTable("empty", [], lambda *_: iter(())), None)


class RecordFile:
    """An open file. What it says of steps, stamps and zones is known once the first batch has been read."""

    def __init__(self, source: SourceFile, request: ReadRequest, stack: ExitStack) -> None:
        sheet, raw, match = _choose_table(open_tables(source, request.options, stack), request, source.name)
        self._source, self._stack, self.match = source, stack, match
        self._rows = DataRows(raw, match, request) if match and match.first < len(raw.head) else None
        self.format = raw.format + (f" in {source.packing}" if source.packing else "")
        self.kind = match.layout.kind if match else request.kind or Kind.CANDLES
        self.layout = match.layout.name if match else "empty"
        self.dense_ids = bool(match and match.layout.dense_ids and "trade_id" in match.fields)
        self.step = request.step or None
        self.newest_first: bool | None = None
        self.dates_only = self.stamped_at_close = False
        # Some times carry no offset. They were read in `zone`, or as UTC if that is None.
        self.naive = False
        self.zone: str | None = None
        # Each setting that its reading has depended on so far, with the value that was given or worked out.
        self.readings = {("sheet", sheet)} if sheet else set()

    def batches(self) -> Iterator[pa.Table]:
        """Tables in the columns of `provider_schema(kind)` that the file has, and `symbol` if it has that."""
        return self._stack.enter_context(closing(self._batches()))

    def _batches(self) -> Generator[pa.Table]:
        held = None
        with _as_file_errors(self._source.path):
            for table in filter(len, self._tables(self._rows) if self._rows else ()):
                if self.newest_first is None:
                    self.newest_first = spacing.is_newest_first(table)
                if not self.newest_first:
                    yield table
                    continue
                # Rows of one time are turned round together, so the last of them wait for the next block.
                table = pa.concat_tables([held, table]) if held else table
                times = spacing.times_of(table)
                waiting = times == times[-1]
                held = table.filter(waiting)
                if ready := table.filter(~waiting):
                    yield ready.take(np.arange(len(ready))[::-1])
        if held:
            yield held.take(np.arange(len(held))[::-1])

    def _tables(self, rows: DataRows) -> Iterator[pa.Table]:
        match, times, values = rows.match, TimeParser(rows), ValueParser(rows)
        bars = BarParser(rows, times) if self.kind is Kind.CANDLES else None
        names = (*provider_schema(self.kind).names, "symbol")
        parts = {s: fields for s, fields in match.symbols.items() if s not in rows.request.skip_symbols}
        for block in rows.blocks():
            if UNTERMINATED in block.column_names and block[UNTERMINATED][-1].as_py():
                check_last_line(block, match, self._source)
            with self._naming_cells(block, match, match.fields):
                moments = times.read(block)
            self.naive, self.zone = times.naive, times.zone
            if bars:
                columns = bars.columns(block, moments)
                self.step, self.stamped_at_close = bars.step, bool(bars.at_close)
                self.dates_only = bool(times.dates_only)
            else:
                columns = {self.kind.time_field: pa.array(moments.instants, TIME)}
            for symbol, fields in parts.items() if match.symbols else [(None, match.fields)]:
                with self._naming_cells(block, match, fields, symbol):
                    read = columns | values.read(block, fields)
                self.readings |= rows.readings
                if symbol:
                    read["symbol"] = pa.repeat(symbol, len(block))
                table = pa.table({name: read[name] for name in names if name in read})
                yield without_absent_bars(table) if bars else table

    @contextmanager
    def _naming_cells(
        self, block: pa.Table, match: LayoutMatch, fields: Mapping[str, int], symbol: str | None = None
    ) -> Iterator[None]:
        """Turns the place of a bad cell in a block into its line, column and symbol."""
        try:
            yield
        except CellError as bad:
            row = (bad.block or block).slice(bad.index, 1)
            places = [fields[bad.field]] if bad.field else match.time_columns
            text = " ".join(as_text(cells(row, place))[0].as_py() for place in places).strip()
            if "symbol" in fields and bad.field != "symbol":
                symbol = as_text(cells(row, fields["symbol"]))[0].as_py()
            raise FileError(
                self._source.path,
                f"{repr(text[:60]) if text else 'the cell'} {bad}",
                line=row[LINE][0].as_py(),
                column=" and ".join(map(match.column_name, places)),
                symbols=[symbol] if symbol else [],
            ) from None
