"""The rows of a table that are records. Every other line is counted, and one with a time is never among them,
unless the feed's `where` or the vendor's own mark leaves it out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.wording import counted, listing
from resources.readers.errors import CellError, ParseError
from resources.readers.formats.archives import SourceFile
from resources.readers.formats.cells import (
    CELLS,
    COMMENT,
    LINE,
    TRUTHS,
    RawTable,
    Skipped,
    as_mask,
    as_text,
    cells,
    is_comment,
    map_distinct,
    matches,
)
from resources.readers.layouts.column_names import NAMES, folded, required
from resources.readers.matching.layout_match import IN_NAME, LayoutMatch
from resources.readers.options import ReadRequest
from resources.records.tables import pc

ORDINAL = "ordinal"
FOOTER = "totals and notes at the end"
TOTAL = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|average|합계|合计|總計|总计|合計|итого|всего)\b", re.IGNORECASE
)
_CLOSING_NOTE = re.compile(
    r"```|\x1a|[*©]|(downloaded|exported|generated|copyright|disclaimer|source|notes?|end of)\b|数据来源",
    re.IGNORECASE,
)
# Anything that some setting could read as a time.
_MAY_BE_A_TIME = re.compile(r"^-?\d|\d[-/.: 年년]\s?\w|^\w{3,9}[.,]? \d")
# A date packed into digits, or a count from 1970 that is past 2001.
_RECENT_NUMBER = re.compile(r"(19|20)\d{6}(\d{4}|\d{6}|\d{9})?|1\d{9}(\d{3}){0,3}")


@dataclass
class FileFacts:
    """What reading a file has shown so far. Those of its times are known once a batch has been read."""

    step: int | None = None
    # Each setting that the reading has depended on, with the value that was given or worked out.
    readings: dict[str, str] = field(default_factory=dict)
    guesses: dict[str, str] = field(default_factory=dict)  # the reason for each that was not sure
    skipped: Skipped = field(default_factory=Skipped)
    dates_only: bool = False  # of daily bars, and closing ticks
    stamped_at_close: bool = False
    stamp_unknown: bool = False  # neither the settings, the layout nor the names say which end the times are
    naive: bool = False  # some times carry no offset. They were read in `zone`, or as UTC if that is None
    zone: str | None = None
    utc_offset: int = 0  # of the first time that has one
    marks_matter: bool = False  # another file like it could leave the decimal mark open
    open_end: str | None = None  # its last value, where no line end shows that to be whole


class DataRows:
    """A table whose layout is known. Its rows can be gone through more than once."""

    def __init__(
        self, source: SourceFile, raw: RawTable, match: LayoutMatch, request: ReadRequest, facts: FileFacts
    ) -> None:
        self.source, self.raw, self.match, self.facts = source, raw, match, facts
        self.request, self.options = request, request.options
        self.head = [row.cells for row in raw.head[match.first :] if not is_comment(row.cells)]
        self.head = self.head or [raw.head[match.first].cells]  # all may be records that look like comments
        facts.readings["layout"] = match.layout.name
        if match.guessed:
            facts.guesses["layout"] = match.guessed
        # The column in which a record has digits, and a header or a note has none.
        times = [at for at in match.time_columns if at != IN_NAME]
        self._time = str(times[0] if times else match.fields[required(match.kind)[0]])

    def may_guess(self, setting: str, why: str) -> bool:
        """For a file that leaves two readings. A load may not."""
        if self.request.guess:
            self.facts.guesses[setting] = why
        return self.request.guess

    @contextmanager
    def naming_cells(
        self, block: pa.Table, fields: Mapping[str, int], symbol: str | None = None
    ) -> Iterator[None]:
        """Turns the place of a bad cell in a block into its line, column and symbol."""
        try:
            yield
        except CellError as bad:
            row = (bad.block or block).slice(bad.index, 1)
            places = [fields[bad.field]] if bad.field else self.match.time_columns
            text = " ".join(as_text(cells(row, place))[0].as_py() for place in places).strip()
            if "symbol" in fields and bad.field != "symbol":
                symbol = as_text(cells(row, fields["symbol"]))[0].as_py()
            column = " and ".join(map(self.match.column_name, places))
            cell = repr(text[:60]) if text else "the cell"
            fault = ParseError(f"{cell} {bad}", row[LINE][0].as_py(), column)
            fault.advice, fault.symbols = bad.advice, [symbol] if symbol else []
            raise fault from None

    def blocks(self, skipped: Skipped | None = None, also: Sequence[int] = ()) -> Iterator[pa.Table]:
        """Records only, each row with its `ORDINAL` among them."""
        match, count, footer = self.match, 0, None
        skipped = Skipped() if skipped is None else skipped
        # Labels stand in the first column. In text, the one past the last must be empty.
        wanted = sorted({0, *match.used, *also, match.width if self.raw.separator else 0})
        for block in self.raw.blocks(match.first, wanted, skipped):
            block = self._without_other_lines(block, skipped)
            end = len(block) - self._footer_rows(block)
            if footer and end:
                raise ParseError("this is no record, but records follow it. Delete the line.", line=footer)
            if end < len(block):
                footer = block[LINE][end].as_py()
                block = skipped.drop(block, np.arange(len(block)) >= end, FOOTER)
            _check_widths(block, match)
            if block := self._of_the_feed(block, skipped):
                if match.date:
                    day = match.date.day.isoformat()
                    block = block.append_column(str(IN_NAME), pa.repeat(day, len(block)))
                yield block.append_column(ORDINAL, pa.array(np.arange(count, count + len(block))))
                count += len(block)

    def symbols(self, block: pa.Table) -> Any | None:
        return as_text(cells(block, self.match.fields["symbol"])) if "symbol" in self.match.fields else None

    def _without_other_lines(self, block: pa.Table, skipped: Skipped) -> pa.Table:
        if self._time not in _texts(block).column_names:
            return block
        if block["0"].type == pa.string() and pc.any(pc.starts_with(block["0"], "#")).as_py():
            comments = matches(block["0"], COMMENT)
            marked = block.filter(comments)
            rows = zip(_texts(marked).to_pylist(), marked[LINE].to_pylist(), strict=True)
            comments[comments] = [self._is_comment(row, line) for row, line in rows]
            block = skipped.drop(block, comments, "comments")
        times = block[self._time]
        if pc.all(pc.ascii_is_decimal(times)).as_py() or matches(times, r"\d").all():
            return block
        blank = np.logical_and.reduce([as_mask(pc.equal(column, "")) for column in _texts(block).columns])
        block = skipped.drop(block, blank, "empty rows")
        headers = ~matches(block[self._time], r"\d")
        headers[headers] = [self._is_header(row) for row in _texts(block).filter(headers).to_pylist()]
        return skipped.drop(block, headers, "repeated headers")

    def _has_a_time(self, row: dict[str, str]) -> bool:
        """For a row whose first cell is a word. A time that is no text is one."""
        cell, first = row.get(self._time, "0"), "".join(self.head[0][int(self._time) :][:1])
        counts = re.fullmatch(r"\d{1,30}", cell) and _RECENT_NUMBER.fullmatch(first)
        if counts and int(cell) >= 1.95 * int(first):
            return False  # a spreadsheet has added up the times as well
        return self._time != "0" and bool(_MAY_BE_A_TIME.search(cell))

    def _is_comment(self, row: dict[str, str], line: int) -> bool:
        prices = (row.get(str(self.match.fields[name]), "") for name in required(self.match.kind))
        if not self._has_a_time(row) or not any(re.match(r"\W*\d", price) for price in prices):
            return True
        if row["0"].startswith("# "):
            problem = "it could be a record, or one that was commented out. Delete the line, or its #."
            raise ParseError(problem, line=line)
        return False

    def _is_header(self, row: dict[str, str]) -> bool:
        """Of files that were joined end to end. One in another order stays, as it changes the rest."""
        header, names = self.match.header, NAMES[self.match.kind]
        return all(
            folded(row.get(str(at), "")) in ([folded(header[at])] if header else names[name])
            for name, at in self.match.fields.items()
            if at != IN_NAME
        )

    def _footer_rows(self, block: pa.Table) -> int:
        last = _texts(block)[-50:]
        rows = (last.slice(at, 1).to_pylist()[0] for at in reversed(range(len(last))))
        return len(list(takewhile(self._is_footer, rows)))

    def _is_footer(self, row: dict[str, str]) -> bool:
        label = row.get("0", "")
        if TOTAL.match(row.get(self._time, "")) or (TOTAL.match(label) and not self._has_a_time(row)):
            return True
        others = [cell for name, cell in row.items() if name != "0"]
        return self._time in row and bool(_CLOSING_NOTE.match(label)) and not any(others)

    def _of_the_feed(self, block: pa.Table, skipped: Skipped) -> pa.Table:
        match = self.match
        for at, values in match.where.items():
            wanted = pc.is_in(pc.utf8_lower(as_text(cells(block, at))), pa.array([v.lower() for v in values]))
            reason = f"rows whose {match.column_name(at)} is not {' or '.join(values)}"
            if match.kind.spec.adjusts_prices and at == match.fields.get("action"):
                others = pc.unique(as_text(cells(block, at)).filter(~as_mask(wanted))).to_pylist()
                reason += f", but {listing(sorted(others), 30)}"
            block = skipped.drop(block, ~as_mask(wanted), reason)
        if "cancelled" in match.fields:
            marks = pc.replace_substring_regex(as_text(cells(block, match.fields["cancelled"])), r"\.0$", "")
            void = pc.is_in(marks, pa.array(match.form.cancelled, pa.string()))
            block = skipped.drop(block, as_mask(void), "cancelled trades")
        if "finished" in match.fields:
            block = skipped.drop(block, ~self._finished(block), "unfinished bars")
        if last := re.search(match.form.last_finished or "(?!)", self.raw.notes):
            later = pc.greater(
                pc.utf8_slice_codeunits(cells(block, int(self._time)), 0, len(last[1])), last[1]
            )
            block = skipped.drop(block, as_mask(later), "unfinished bars")
        if match.series:
            name = str(match.fields["symbol"])
            block = block.set_column(block.column_names.index(name), name, self._joined_symbols(block))
        if self.request.skip_symbols and (symbols := self.symbols(block)) is not None:
            block = block.filter(pc.invert(pc.is_in(symbols, pa.array(sorted(self.request.skip_symbols)))))
        return block

    def _finished(self, block: pa.Table) -> np.ndarray:
        marks = as_text(cells(block, at := self.match.fields["finished"]))
        finished = map_distinct(marks, lambda text: TRUTHS.get(text.casefold()), pa.bool_())
        if finished.null_count:
            row = int(as_mask(finished.is_null()).argmax())
            cell = str(marks[row])[:60]
            problem = f"{cell!r} does not say whether the bar is finished. Write true or false."
            raise ParseError(problem, block[LINE][row].as_py(), self.match.column_name(at))
        return as_mask(finished)

    def _joined_symbols(self, block: pa.Table) -> Any:
        nothing = pa.array(["", *self.match.layout.main_series])
        series = [as_text(cells(block, at)) for at in self.match.series]
        series = [pc.if_else(pc.is_in(pc.utf8_upper(column), nothing), None, column) for column in series]
        return pc.binary_join_element_wise(self.symbols(block), *series, "-", null_handling="skip")


def notes_above(raw: RawTable, match: LayoutMatch) -> str:
    """What the container and the titles say of the records, a line each."""
    titles = (" ".join(row.cells) for row in raw.head[: max(0, match.first - bool(match.header))])
    return "\n".join([raw.notes, *titles])


def _texts(block: pa.Table) -> pa.Table:
    return block.select([f.name for f in block.schema if f.name.isdigit() and f.type == pa.string()])


def _check_widths(block: pa.Table, match: LayoutMatch) -> None:
    """A row with a cell too many or too few has its values under the wrong names."""
    if CELLS not in block.column_names:
        return
    counts = block[CELLS].to_numpy()
    wrong = (counts < match.width) | as_mask(pc.not_equal(block[str(match.width)], ""))
    if wrong.any():
        at = int(wrong.argmax())
        count = int(counts[at])
        cause = "The line is cut off or damaged: copy the file again, or mend the line."
        if count >= match.width:
            cause = "Mend the line; a value with the separator in it needs quotes."
        problem = f"it has {counted(count, 'cell')}, not {match.width}. {cause}"
        raise ParseError(problem, block[LINE][at].as_py(), match.column_name(min(count, match.width)))
