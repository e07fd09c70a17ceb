"""The small tables that people keep by hand beside their data, such as listings and futures' terms."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any

import pyarrow as pa

from resources.core.times import DAY, day_from_number
from resources.readers.errors import CellError, ParseError
from resources.readers.formats.cells import LINE, RawTable, Skipped, as_text, cells, is_comment, matches
from resources.readers.layouts.column_names import folded
from resources.readers.parsing.dates import date_order_of
from resources.readers.parsing.timestamps import dates_in, read_timestamps
from resources.records.tables import pc

_NO_DATE = r"(?i)^(|-|null|none|nan|nat|#?n/?a|.{0,14}9999\b.*|99991231|18446744073709551615)$"


def _header(
    raw: RawTable, known: Mapping[str, Sequence[str]], needed: Sequence[str]
) -> tuple[int, dict[str, int]]:
    """Its place in the head, and the column of each of our names."""
    for at, header in enumerate(raw.head):
        names = [folded(cell) for cell in header.cells]
        places = {f: names.index(name) for f, each in known.items() for name in each[::-1] if name in names}
        if places.keys() >= set(needed) and len(places) > 1:
            return at, places
    *others, last = needed if len(needed) > 1 else known
    raise ParseError(f"it has no header with the columns {', '.join(others)} and {last}. Add that line.")


def named_rows(raw: RawTable, known: Mapping[str, Sequence[str]], needed: Sequence[str]) -> pa.Table:
    """The `known` columns by our names, as text, without the lines that are no rows."""
    at, places = _header(raw, known, needed)
    names = set(map(folded, raw.head[at].cells))
    parts = [pa.schema([*((name, pa.string()) for name in known), (LINE, pa.int64())]).empty_table()]
    if at + 1 == len(raw.head):
        return parts[0]
    for block in raw.blocks(at + 1, sorted({0, *places.values()}), Skipped()):
        blank = pa.repeat("", len(block))
        text = {name: as_text(cells(block, places[name])) if name in places else blank for name in known}
        lines = zip(as_text(cells(block, 0)).to_pylist(), *(text[n].to_pylist() for n in places), strict=True)
        wanted = [
            any(row) and not is_comment(row) and folded(row[1]) not in names and row[0] != "```"
            for row in lines
        ]
        parts.append(pa.table(text | {LINE: block[LINE]}).filter(pa.array(wanted, pa.bool_())))
    return pa.concat_tables(parts)


def days_in(rows: pa.Table, *names: str) -> list[list[date | None]]:
    """Each column's, in one order of day and month. None where the cell gives no date."""
    return [_days(rows, name, partial(_date_order, rows, names)) for name in names]


def _days(rows: pa.Table, name: str, order: Any) -> list[date | None]:
    given = ~matches(rows[name], _NO_DATE)
    if not given.any():
        return [None] * len(rows)
    try:
        stamps = read_timestamps(rows[name].filter(given).combine_chunks(), None, order)
    except CellError as bad:
        row = rows.filter(given).slice(bad.index, 1).to_pylist()[0]
        problem = f"{row[name][:60]!r} is not a date, or could be two. Write the year first, like 2024-01-31."
        raise ParseError(problem, line=row[LINE], column=name) from None
    days = map(day_from_number, (stamps.wall // DAY).tolist())
    return [next(days) if has_one else None for has_one in given]


def _date_order(rows: pa.Table, names: Sequence[str]) -> str | None:
    both: Any = pa.chunked_array([chunk for name in names for chunk in rows[name].chunks]).combine_chunks()
    order, guessed = date_order_of(dates_in(pc.utf8_lower(both.filter(~matches(both, _NO_DATE)))), None)
    return None if guessed else order
