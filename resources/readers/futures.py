"""Files about futures: the terms of contracts, and the days on which a series rolls."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from resources.futures.contracts import Contract, spelled
from resources.readers.errors import CellError, ParseError
from resources.readers.formats.cells import LINE, matches
from resources.readers.formats.detection import first_table
from resources.readers.parsing.numbers import decimal_mark, decimals, read_nulls
from resources.readers.reader import as_file_errors
from resources.readers.short_tables import days_in, named_rows
from resources.records.order import with_columns
from resources.settings.model import MONTH_CODES

# The later names of each are those of Databento's definitions.
_TERMS = {
    "symbol": ("rawsymbol", "symbol", "contract", "ticker"),
    "root": ("root", "asset"),
    "month": ("month", "deliverymonth", "contractmonth", "maturitymonth"),
    "last_trade": ("lasttrade", "lasttradedate", "lasttradingday", "expiry", "expirationdate", "expiration"),
    "first_notice": ("firstnotice", "firstnoticedate", "firstnoticeday"),
    "multiplier": ("multiplier", "pointvalue", "unitofmeasureqty"),
    "year": ("year", "maturityyear"),
    "class": ("instrumentclass",),
}
_ROLLS = {"symbol": ("symbol", "contract", "new"), "from": ("from", "firstday", "start")}


@contextmanager
def _rows(path: Path, known: Mapping[str, Sequence[str]], *needed: str) -> Iterator[pa.Table]:
    with ExitStack() as stack, as_file_errors(path):
        yield named_rows(first_table(path, stack), known, needed)


def read_contracts(paths: Sequence[Path]) -> list[Contract]:
    """A later row for a contract replaces an earlier one, as a day's definitions do."""
    found = {}
    for path in paths:
        with _rows(path, _TERMS, "symbol") as rows:
            rows = rows.filter(matches(rows["class"], "^F?$"))  # spreads and options are no contracts here
            dates = days_in(rows, "last_trade", "first_notice")
            for row, *days in zip(_with_plain_multipliers(rows).to_pylist(), *dates, strict=True):
                contract = _contract(row, *days)
                found[contract.symbol, contract.month] = contract
    return sorted(found.values(), key=lambda each: each.month)


def _with_plain_multipliers(rows: pa.Table) -> pa.Table:
    column = read_nulls(rows["multiplier"].combine_chunks())
    try:
        # No multiplier has three decimals after a comma, so 1,000 is a thousand.
        return with_columns(rows, {"multiplier": decimals(column, decimal_mark([column]) or ".")})
    except CellError as bad:
        raise _no_multiplier(rows.slice(bad.index, 1).to_pylist()[0]) from None


def _no_multiplier(row: dict[str, Any]) -> ParseError:
    problem = f"{row['multiplier'][:60]!r} is not a number above zero. Write it like 50 or 0.1."
    return ParseError(problem, line=row[LINE], column="multiplier")


def _contract(row: dict[str, Any], last_trade: date | None, first_notice: date | None) -> Contract:
    symbol, month = row["symbol"], _month(row)
    dated = month or last_trade or first_notice
    named = spelled(symbol, dated or date(2000, 1, 1))
    if named and not dated and named != spelled(symbol, date(2100, 1, 1)):
        named = None  # only a date could settle its short year
    root, month = row["root"] or (named and named.root), month or (named and named.month)
    if not (symbol and root and month):
        problem = f"nothing says which root and month {symbol!r} is. Fill those columns, like ES and 2024-03."
        raise ParseError(problem, line=row[LINE])
    return Contract(symbol, root.upper(), month, last_trade, first_notice, _multiplier(row))


def _month(row: dict[str, Any]) -> date | None:
    text = row["month"].upper()
    if not text:
        return None
    if text in set(MONTH_CODES) and not row["year"]:
        return None
    code = f"{MONTH_CODES.index(text) + 1}" if text in set(MONTH_CODES) else text
    found = re.fullmatch(
        r"(\d{4})[-/.]?(0?[1-9]|1[0-2])([-/.]?\d\d)?", f"{row['year']}-{code}" if len(code) < 3 else code
    )
    if not found:
        raise ParseError(
            f"{text[:60]!r} is not a month. Write it like 2024-03.", line=row[LINE], column="month"
        )
    return date(int(found[1]), int(found[2]), 1)


def _multiplier(row: dict[str, Any]) -> str | None:
    if not (text := row["multiplier"]):
        return None
    if Decimal(text) <= 0:
        raise _no_multiplier(row)
    # Databento's raw files count in billionths.
    scale = -9 if row["class"] and "." not in text else 0
    return f"{Decimal(text).scaleb(scale).normalize():f}"


def read_rolls(path: Path) -> list[tuple[date, str, int]]:
    """Each contract's first day, its symbol and its line, oldest first."""
    with _rows(path, _ROLLS, "symbol", "from") as rows:
        [days], found = days_in(rows, "from"), {}
        for day, symbol, line in zip(days, rows["symbol"].to_pylist(), rows[LINE].to_pylist(), strict=True):
            if not (day and symbol) or found.setdefault(day, (day, symbol, line))[1] != symbol:
                raise ParseError("each row needs a symbol, and a first day of its own. Mend it.", line=line)
        return sorted(found.values())
