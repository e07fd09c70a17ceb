"""One reader for every layout: a file becomes Arrow tables of records, or a `FileError` that says why not."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from resources.core.errors import FileError
from resources.core.times import DAY, MINUTE
from resources.kinds import Kind
from resources.kinds.in_files import Parser
from resources.readers.errors import Advice, ParseError, ReadError
from resources.readers.formats.archives import SourceFile, source_file
from resources.readers.formats.cells import RawTable, is_comment
from resources.readers.formats.detection import RECORDING, open_tables
from resources.readers.layouts.catalog import COLUMNS
from resources.readers.layouts.column_names import folded
from resources.readers.matching.data_rows import FOOTER, DataRows, FileFacts, notes_above
from resources.readers.matching.layout_match import LayoutMatch, Sample
from resources.readers.matching.match import match_layout
from resources.readers.options import ReadRequest
from resources.readers.parsing import spacing
from resources.readers.parsing.actions import ActionParser
from resources.readers.parsing.bars import BarParser
from resources.readers.parsing.books import BookParser
from resources.readers.parsing.records import RecordParser
from resources.readers.parsing.trades import TradeParser
from resources.readers.recordings.recording import Recording

_PARSERS = {
    Parser.RECORDS: RecordParser,
    Parser.TRADES: TradeParser,
    Parser.BARS: BarParser,
    Parser.ACTIONS: ActionParser,
    Parser.BOOKS: BookParser,
}
# As in a reply's envelope, a Parquet file's metadata or a title.
_STATED_SYMBOL = re.compile(
    r"^(# ?|\d\. )?(?i:symbol|ticker|instrument(_id)?)[ :=]+(?P<symbol>[A-Z\d^][A-Z\d./:=_-]{0,60}) *$",
    re.MULTILINE,
)


@contextmanager
def open_records(path: Path, request: ReadRequest) -> Iterator["RecordFile"]:
    request = replace(request, options=request.options.for_file(path))
    with ExitStack() as stack:
        with as_file_errors(path):
            file = RecordFile(source_file(path), request, stack)
        yield file


@contextmanager
def as_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ParseError as fault:
        raise ReadError(path, fault) from None
    except NotImplementedError as error:  # Arrow's too, which is no sign of damage
        problem = (
            f"it is packed or coded in a way that is not read ({error}). Unpack it, or export it as CSV."
        )
        raise FileError(path, problem) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.strerror:
            raise FileError(path, f"it cannot be read: {error.strerror}.") from error
        raise FileError(path, f"it is damaged or cut off ({error}). Copy or download it again.") from error
    except UnicodeError as error:
        raise FileError(path, f"it is not in that encoding ({error}). Check encoding.") from error


def _choose_table(
    tables: Mapping[str, RawTable], request: ReadRequest, source: SourceFile
) -> tuple[str, RawTable, LayoutMatch | None]:
    found, faults, path = [], [], source.path.absolute().as_posix()
    for sheet, raw in tables.items():
        if raw.format == RECORDING:
            return sheet, raw, None
        try:
            if raw.head:
                found.append((sheet, raw, match_layout(Sample(raw.head, request, path, source.name))))
        except ParseError as fault:
            faults.append((len(raw.head), fault))
    if len(found) > 1:
        sheets = ", ".join(repr(sheet) for sheet, _, _ in found)
        problem = f"the sheets {sheets} all hold records. Choose one, like"
        raise ParseError(Advice(problem, "sheet", found[0][0]))
    if faults and not found:
        raise max(faults, key=lambda fault: fault[0])[1]
    return found[0] if found else ("", RawTable("empty", [], lambda *_: iter(())), None)


class RecordFile(FileFacts):
    """An open file."""

    def __init__(self, source: SourceFile, request: ReadRequest, stack: ExitStack) -> None:
        super().__init__(step=request.step or None)
        tables = open_tables(source, request.options, stack)
        sheet, raw, match = _choose_table(tables, request, source)
        self._source, self._raw, self._request, self._stack = source, raw, request, stack
        self.match, self.separator = match, raw.separator
        self.format = raw.format + (f" in {source.packing}" if source.packing else "")
        self.kind, self.layout = request.kind or Kind.CANDLES, "empty"
        self.symbol: str | None = None  # for rows that have none
        self.newest_first: bool | None = None
        # Whether trade ids are known to skip, as they do in some rows of a file, or to run on by one.
        self.ids_skip, self.dense_ids = bool(request.options.where), False
        self.rows: DataRows | None = None
        self.recording: Recording | None = None
        if raw.format == RECORDING:
            self._note_recording(Recording(source, raw.encoding or "utf-8", request))
        elif match:
            self._note_layout(match)
        if sheet:
            self.readings["sheet"] = sheet
        # Other files in its archive, and other sheets.
        self.passed_over = [*source.beside, *(name for name in tables if name != sheet and tables[name].head)]

    def _note_recording(self, recording: Recording) -> None:
        self.recording, self.match, self.step = recording, recording.match, recording.request.step
        self.kind, self.layout = recording.kind, recording.match.layout.name
        self.readings["layout"] = self.layout
        self.dense_ids = self.kind.spec.counts_ids  # a stream leaves no id out, as an archive may

    def _note_layout(self, match: LayoutMatch) -> None:
        layout, raw = match.layout, self._raw
        self.kind, self.layout = match.kind, layout.name
        self.ids_skip |= layout.ids == "skip"
        self.dense_ids = layout.ids == "dense" and "trade_id" in match.fields and not self.ids_skip
        if found := re.search(_STATED_SYMBOL, notes_above(raw, match)):
            self.symbol = found["symbol"]
        elif found := re.search(layout.states_symbol or "(?!)", self._source.name):
            self.symbol = found["symbol"].upper()
        for line, cells in raw.head[: match.first]:
            if tuple(cells) != match.header:
                self.skipped.add("comments" if is_comment(cells) else "titles and units", 1, line)
        if match.first < len(raw.head):
            self.rows = DataRows(self._source, raw, match, self._request, self)

    @property
    def choices(self) -> dict[str, str]:
        """The readings that another file of the same feed could leave open, as settings."""
        choices = {key: self.readings[key] for key in ("date_order", "dated_by") if key in self.readings}
        match, encoding = self.match, self._raw.encoding
        if match and match.layout is not COLUMNS and not (match.layout.general and match.header):
            choices = {"layout": self.layout} | choices
        if self.marks_matter and "decimal" in self.readings:
            choices["decimal"] = self.readings["decimal"]
        if "stamp" in self.guesses:
            choices["stamp"] = self.readings["stamp"]
        if encoding and not encoding.lower().startswith("utf"):
            choices["encoding"] = encoding
        return choices

    @property
    def unread_columns(self) -> dict[str, int]:
        """Their places, by their folded names."""
        match = self.match
        return {folded(match.column_name(at)): at for at in match.unused} if match and match.header else {}

    @property
    def can_read_on(self) -> bool:
        """Once it has been read: whether lines that are appended mean the same without those before them."""
        several_a_line = bool(self.match and self.match.symbols) or self.kind.spec.files.covers_quiet_days
        # In the hour that a local clock repeats, only the rows before tell which one is meant.
        local = self.naive and self.zone not in (None, "UTC") and not self.dates_only
        # A session's last bar may be short, and where it is stamped at its close the one before tells that.
        short = self.stamped_at_close and not self.dates_only and (self.step or 0) > 5 * MINUTE
        ordered = not (self.newest_first or self.kind.spec.cumulative) and FOOTER not in self.skipped
        return self._raw.appendable and ordered and not (several_a_line or local or short)

    @property
    def shape(self) -> str | None:
        """Once it has been read. A line means the same in all files of one shape and the same `readings`.

        None where its meaning may rest on the file's name, its titles or its other lines.
        """
        match = self.match
        if not (match and match.header and match.first == 1) or self.symbol or match.date:
            return None
        by_neighbours = not self.dates_only and (self.stamped_at_close or (self.naive and self.step == DAY))
        if by_neighbours or len(match.time_columns) > 1 or match.layout.scales_whole_prices:
            return None
        times = self.dates_only, self.naive, self.zone
        return repr((self.format, match.header, match.width, match.fields, *times))

    def batches(self) -> Iterator[pa.Table]:
        """Tables in the columns of `provider_schema(kind)` that the file has, and `symbol` if it has that."""
        return self._stack.enter_context(closing(self._batches()))

    def _batches(self) -> Generator[pa.Table]:
        if self.recording:
            with as_file_errors(self._source.path):
                yield from filter(None, self.recording.tables(self.skipped))
        if not self.rows:
            return
        held = None
        with as_file_errors(self._source.path):
            for table in filter(None, _PARSERS[self.kind.spec.files.parser](self.rows).tables()):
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
