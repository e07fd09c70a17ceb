"""Listings files: a row for each stretch of days in which a symbol was listed."""

from collections import defaultdict
from contextlib import ExitStack
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from resources.core.times import DAY, day_from_number
from resources.coverage.listings import Listing
from resources.readers.formats.archives import source_file
from resources.readers.formats.cells import (
    LINE,
    CellError,
    ParseError,
    RawTable,
    Skipped,
    as_text,
    cells,
    is_comment,
    matches,
)
from resources.readers.formats.detection import open_tables
from resources.readers.layouts.column_names import folded
from resources.readers.options import FileOptions
from resources.readers.parsing.dates import date_order_of
from resources.readers.parsing.timestamps import dates_in, read_timestamps
from resources.readers.reader import as_file_errors
from resources.records.tables import pc

_NAMES = {
    "symbol": ("symbol", "ticker"),
    "from": ("from", "start", "startdate", "ipodate", "listingdate"),
    "to": ("to", "end", "enddate", "delistingdate"),
    "inferred": ("inferred",),
}
_NO_DATE = r"(?i)^(|-|null|none|nan|nat|#?n/?a|.*9999.*)$"


def read_listings(path: Path) -> dict[str, list[Listing]]:
    """Each symbol's, oldest first."""
    with ExitStack() as stack, as_file_errors(path):
        rows = _rows(next(iter(open_tables(source_file(path), FileOptions(), stack).values())))
        found: dict[str, list[tuple[Listing, int]]] = defaultdict(list)
        columns = (rows["symbol"].to_pylist(), _days(rows, "from"), _days(rows, "to"))
        guesses = matches(rows["inferred"], r"(?i)^(yes|y|true|1)$")
        for symbol, first, last, inferred, line in zip(
            *columns, guesses, rows[LINE].to_pylist(), strict=True
        ):
            if not symbol:
                raise ParseError("the cell is empty. Name the symbol.", line=line, column="symbol")
            listing = Listing(first or date.min, last or date.max, bool(inferred))
            if listing.last < listing.first:
                raise ParseError(f"{symbol} ends on {last}, before it begins. Mend a date.", line=line)
            found[symbol].append((listing, line))
        return {symbol: _in_order(symbol, its) for symbol, its in found.items()}


def _rows(raw: RawTable) -> pa.Table:
    """The columns by our names, as text, without the lines that are no rows."""
    for at, header in enumerate(raw.head):  # noqa: B007
        names = [folded(cell) for cell in header.cells]
        places = {
            field: names.index(name) for field, each in _NAMES.items() for name in each[::-1] if name in names
        }
        if places.keys() >= {"symbol", "from", "to"}:
            break
    else:
        raise ParseError("it has no header with the columns symbol, from and to. Add that line.")
    parts = [
        pa.table({name: pa.array([], pa.string()) for name in _NAMES} | {LINE: pa.array([], pa.int64())})
    ]
    for block in raw.blocks(at + 1, sorted({0, *places.values()}), Skipped()) if raw.head[at + 1 :] else ():
        blank = pa.repeat("", len(block))
        text = {name: as_text(cells(block, places[name])) if name in places else blank for name in _NAMES}
        lines = zip(as_text(cells(block, 0)).to_pylist(), *(text[n].to_pylist() for n in places), strict=True)
        wanted = [any(row) and not is_comment(row) and folded(row[1]) not in names for row in lines]
        parts.append(pa.table(text | {LINE: block[LINE]}).filter(pa.array(wanted, pa.bool_())))
    return pa.concat_tables(parts)


def _days(rows: pa.Table, name: str) -> list[date | None]:
    """None where the cell gives no date."""
    given = ~matches(rows[name], _NO_DATE)
    if not given.any():
        return [None] * len(rows)
    try:
        stamps = read_timestamps(rows[name].filter(given).combine_chunks(), None, lambda: _date_order(rows))
    except CellError as bad:
        row = rows.filter(given).slice(bad.index, 1).to_pylist()[0]
        problem = f"{row[name][:60]!r} is not a date, or could be two. Write the year first, like 2024-01-31."
        raise ParseError(problem, line=row[LINE], column=name) from None
    days = map(day_from_number, (stamps.wall // DAY).tolist())
    return [next(days) if has_one else None for has_one in given]


def _date_order(rows: pa.Table) -> str | None:
    both: Any = pa.chunked_array([*rows["from"].chunks, *rows["to"].chunks]).combine_chunks()
    order, guessed = date_order_of([dates_in(pc.utf8_lower(both.filter(~matches(both, _NO_DATE))))], None)
    return None if guessed else order


def _in_order(symbol: str, rows: list[tuple[Listing, int]]) -> list[Listing]:
    lines = dict(sorted(rows))  # a row that is only repeated says nothing new
    for before, after in pairwise(lines):
        if after.first <= before.last:
            problem = f"this listing of {symbol} overlaps the one on line {lines[before]}. Mend or join them."
            raise ParseError(problem, line=lines[after])
    return list(lines)
