"""A load guesses nothing, so it stops at what is new in the columns that are not read, if that may matter."""

import re
from collections.abc import Collection, Iterator, Set
from pathlib import Path
from typing import NamedTuple

from marketdata_assets.ingest.unread import words
from marketdata_assets.ingest.unread.contents import Column, Contents, unaccounted
from marketdata_assets.ingest.unread.judging import (
    Judgement,
    asked,
    beside_those_given,
    first_verdict,
    with_options,
)
from marketdata_assets.ingest.unread.rules import Question, cancelling, currency_columns
from resources.project.editing import toml_value
from resources.readers.errors import Advice, ParseError, ReadError
from resources.readers.layouts.column_names import folded
from resources.readers.matching.data_rows import DataRows
from resources.readers.options import ReadRequest
from resources.readers.reader import RecordFile, as_file_errors, open_records

_FIGURE = re.compile(r"[-+]?\d[\d.,]*")
_VARIES = "*"  # noted of a column that has had several codes, beside which one more says nothing


class _Value(NamedTuple):
    """Of a column that is not read."""

    column: Column
    text: str
    symbol: str = ""  # where each symbol may have its own
    is_a_code: bool = False

    @property
    def subject(self) -> str:
        return " of ".join(filter(None, [folded(self.column.name), self.symbol]))

    def key(self, text: str) -> str:
        """One that PostgreSQL can index, whatever the cell holds."""
        return f"{self.subject}={text[:100].casefold()}".replace("\0", "")


def refuse_news(
    known: Set[str], path: Path, request: ReadRequest, file: RecordFile, symbols: Collection[str]
) -> set[str]:
    """Gives what to add to the `known`: its unread columns, and those of their values that may matter.

    Nothing is new in a feed's first files. `symbols` are those of rows that name none.
    """
    if known:
        _refuse_new_columns(known, path, request, file)
    seen = {"", *file.unread_columns}
    with as_file_errors(path):
        values = list(_telling_values(file.rows, symbols)) if file.rows and file.unread_columns else []
    for value in values:
        is_excused = value.is_a_code and value.key(_VARIES) in known
        if value.subject in known and value.key(value.text) not in known and not is_excused:
            raise ReadError(path, asked(_question(value, known), request.options))
        varies = value.is_a_code and len(value.column.values) > 1
        seen |= {value.subject, value.key(_VARIES if varies else value.text)}
    return seen - known


def _question(new: _Value, known: Set[str]) -> Question:
    column = new.column
    sound = [each for each in column.labels if each not in column.values or new.key(each) in known]
    whose = f" for {new.symbol}" if new.symbol else ""
    holds = f"{new.text!r}, which earlier files had not{whose}, and which could change what a record means"
    return Question(column, holds, "where" if sound and not new.symbol else "", {column.key: sound})


def _refuse_new_columns(known: Collection[str], path: Path, request: ReadRequest, file: RecordFile) -> None:
    """If `add` would read one, or ask about it."""
    new = [at for name, at in file.unread_columns.items() if name not in known]
    if not (new and file.match):
        return
    settled = [at + 1 for at in file.match.unused if at not in new]
    only_new = with_options(request, {"ignore": [*request.options.ignore, *settled]})
    with open_records(path, only_new) as again, as_file_errors(path):
        verdict = first_verdict(again, path, None, Judgement())
    if isinstance(verdict, Question):
        raise ReadError(path, asked(verdict, request.options))
    if verdict:
        ignored = toml_value([*request.options.ignore, *map(file.match.column_name, new)]).as_string()
        value = toml_value(beside_those_given(request.options, verdict.key, verdict.value)).as_string()
        problem = f"it has a column that earlier files had not, and {verdict.why}. To read it so, set"
        otherwise = f". If it does not matter, set ignore = {ignored}."
        raise ReadError(path, ParseError(Advice(problem, verdict.key, value.strip('"'), otherwise)))


def _telling_values(rows: DataRows, symbols: Collection[str]) -> Iterator[_Value]:
    """Currencies, time zones, and marks that could cancel a record."""
    # Figures say none of these unless their name does, and are not worth a second reading of the file.
    places = [at for at in unaccounted(rows) if _names_marks(rows, at) or not _begins_with_figures(rows, at)]
    if not places:
        return
    contents = Contents(rows, places)
    currencies = list(currency_columns(contents))
    for at, column in zip(places, contents.unread, strict=False):
        if "name" not in column.words:
            yield from (_Value(column, text) for text in cancelling(column))
        if _names_marks(rows, at):
            yield from (_Value(column, text, is_a_code=True) for text in column.values)
        if column in currencies or (column.are(words.ZONE) and contents.has_times_without_zone):
            for named, text in contents.by_symbol(column):
                yield from (_Value(column, text, symbol) for symbol in ([named] if named else symbols))


def _names_marks(rows: DataRows, at: int) -> bool:
    name = words.words_of(rows.match.column_name(at))
    is_status = rows.match.kind.spec.makes_bars and words.NAMES_A_STATUS.search(name)
    return bool(is_status or words.NAMES_A_CANCELLATION.search(name))


def _begins_with_figures(rows: DataRows, at: int) -> bool:
    return all(_FIGURE.fullmatch("".join(row[at : at + 1])) for row in rows.head)
