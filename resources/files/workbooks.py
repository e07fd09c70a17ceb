"""The sheets of a spreadsheet as rows."""

import re
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from resources.errors import suggestion
from resources.files import limits
from resources.files.grid import Grid, Row, Unreadable, grid_of_rows


def sheet_grids(path: Path, wanted: str | None) -> dict[str, Grid]:
    """The named sheet, or every sheet."""
    _check_size(path)
    try:
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = [name for name in book.sheet_names if not wanted or name.casefold() == wanted.casefold()]
            if wanted and not names:
                known = suggestion(wanted, book.sheet_names) or f" It has: {', '.join(book.sheet_names)}."
                raise Unreadable(f"it has no sheet {wanted!r}.{known}")
            sheets = {name: book.get_sheet_by_name(name) for name in names}
    except CalamineError as error:
        raise Unreadable(f"it cannot be read as a spreadsheet ({error}). Save it again as xlsx.") from None
    return {name: grid_of_rows(f"sheet {name!r}", partial(_rows, sheet)) for name, sheet in sheets.items()}


def _check_size(path: Path) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away could take all the memory."""
    if not zipfile.is_zipfile(path):
        return
    cells = 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                continue
            width = height = 0
            with archive.open(name) as stream:
                while piece := stream.read(4_000_000):
                    filled = re.findall(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>', piece)
                    for letters in {letters for letters, _ in filled}:
                        width = max(width, sum((c - 64) * 26**at for at, c in enumerate(letters[::-1])))
                    height = max(height, int(filled[-1][1]) if filled else 0)
            cells += width * height
    if cells > limits.SHEET_CELLS:
        raise Unreadable(f"it spans more than the limit of {limits.SHEET_CELLS:,} cells. Save it as CSV.")


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    if sheet.start is not None:
        for line, cells in enumerate(sheet.iter_rows(), 1):
            yield Row(line, [_cell(value) for value in cells])


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e19 else repr(value)
    return str(value).zfill(8) if isinstance(value, timedelta) else str(value)
