"""Listings files: a row for each stretch of days in which a symbol was listed, or was a member."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import NamedTuple

from resources.core.errors import FileError
from resources.coverage.listings import Listing
from resources.readers.errors import ParseError
from resources.readers.file_names import stem_of
from resources.readers.formats.cells import LINE, RawTable, matches
from resources.readers.formats.detection import first_table
from resources.readers.parsing import lean
from resources.readers.reader import as_file_errors
from resources.readers.short_tables import days_in, named_rows

_NAMES = {
    "symbol": ("symbol", "ticker"),
    "from": ("from", "start", "startdate", "ipodate", "listingdate"),
    "to": ("to", "end", "enddate", "delistingdate"),
    "inferred": ("inferred",),
    "instrument": ("instrument",),
}


class _Row(NamedTuple):
    listing: Listing
    symbol: str
    path: Path
    line: int


def read_listings(*paths: Path) -> dict[str, list[Listing]]:
    """Each symbol's, oldest first."""
    found: dict[tuple[Listing, str], _Row] = {}  # a row that is only repeated says nothing new
    mapped: set[str] = set()
    for path in paths:
        with ExitStack() as stack, as_file_errors(path):
            raw = first_table(path, stack)
            is_map = lean.is_map(raw)
            listed = lean.tickers(raw, stem_of(path.name).upper()) if is_map else _listed(raw)
            for symbol, listing, line in listed:
                found.setdefault((listing, symbol), _Row(listing, symbol, path, line))
                if is_map:
                    mapped.add(symbol)
    rows = sorted(found.values())
    by_symbol = _by_name(rows, lambda row: row.symbol)
    instruments = _by_name(rows, lambda row: row.listing.instrument or row.symbol)
    return {
        symbol: lean.with_other_owners(symbol, its, symbol in instruments) if symbol in mapped else its
        for symbol, its in by_symbol.items()
    }


def _listed(raw: RawTable) -> Iterator[tuple[str, Listing, int]]:
    rows = named_rows(raw, _NAMES, ("symbol", "from", "to"))
    symbols, instruments, lines = (rows[name].to_pylist() for name in ("symbol", "instrument", LINE))
    guesses = matches(rows["inferred"], r"(?i)^(yes|y|true|1)$").tolist()
    columns = symbols, *days_in(rows, "from", "to"), guesses, instruments, lines
    for symbol, first, last, inferred, instrument, line in zip(*columns, strict=True):
        if not symbol:
            raise ParseError("the cell is empty. Name the symbol.", line=line, column="symbol")
        listing = Listing(first or date.min, last or date.max, inferred, instrument)
        if listing.last < listing.first:
            raise ParseError(f"{symbol} ends on {last}, before it begins. Mend a date.", line=line)
        yield symbol, listing, line


def _by_name(rows: list[_Row], name_of: Callable[[_Row], str]) -> dict[str, list[Listing]]:
    """The listings under each name, which must not overlap."""
    latest: dict[str, _Row] = {}
    found: dict[str, list[Listing]] = defaultdict(list)
    for row in rows:
        if (before := latest.get(name := name_of(row))) and row.listing.first <= before.listing.last:
            place = f"line {before.line}" + ("" if before.path == row.path else f" of {before.path}")
            problem = f"this listing of {name} overlaps the one on {place}. Mend or join them."
            raise FileError(row.path, problem, line=row.line)
        latest[name] = row
        found[name].append(row.listing)
    return found
