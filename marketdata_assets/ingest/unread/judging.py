"""Opening a file with the settings that its unread columns call for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from marketdata_assets.ingest.unread.contents import Contents
from marketdata_assets.ingest.unread.rules import Naming, Question, Reading, currency_columns, verdicts
from resources.core.wording import listing
from resources.project.editing import toml_value
from resources.readers.errors import Advice, ParseError, ReadError
from resources.readers.file_names import symbol_in_path
from resources.readers.options import FileOptions, ReadRequest
from resources.readers.reader import RecordFile, as_file_errors, open_records


@dataclass
class Judgement:
    settings: dict[str, Any] = field(default_factory=dict)  # that a load will need
    reasons: dict[str, str] = field(default_factory=dict)
    question: ReadError | None = None
    currencies: dict[str, str] = field(default_factory=dict)  # by column, where it has just one


def with_options(request: ReadRequest, settings: Mapping[str, Any]) -> ReadRequest:
    checked = FileOptions.model_validate(settings)
    options = request.options.model_copy(update={key: getattr(checked, key) for key in settings})
    return replace(request, options=options)


@contextmanager
def open_judged(
    path: Path, request: ReadRequest, symbol: str | None = None
) -> Iterator[tuple[RecordFile, Judgement]]:
    """`symbol` is the one that the user gave. Each column that is read may change what the others mean."""
    found = Judgement()
    while True:
        with open_records(path, request) as file:
            with as_file_errors(path):
                verdict = first_verdict(file, path, symbol, found)
            if not isinstance(verdict, Reading):
                found.question = verdict and ReadError(path, asked(verdict, request.options))
                yield file, found
                return
        key, value, why = verdict
        found.settings[key] = beside_those_given(request.options, key, value)
        found.reasons[key] = "; ".join(filter(None, [found.reasons.get(key), why]))
        request = with_options(request, found.settings)


def first_verdict(
    file: RecordFile, path: Path, symbol: str | None, found: Judgement
) -> Reading | Question | None:
    match = file.match
    # The layouts without a header, and wide tables, account for each of their columns.
    if not (match and file.rows and match.header) or match.symbols or not (match.unused or match.holds_ticks):
        return None
    named = symbol_in_path(path)
    naming = Naming(symbol or file.symbol or (named.symbol if named else ""), bool(symbol))
    contents = Contents(file.rows)
    found.currencies = {c.name: c.values[0] for c in currency_columns(contents) if len(c.values) == 1}
    return next(verdicts(contents, naming), None)


def beside_those_given(options: FileOptions, key: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    given = options.model_dump(mode="json", include={key})[key] or {}
    return given | {str(name): each for name, each in value.items()}


def asked(question: Question, options: FileOptions) -> ParseError:
    column, holds, key, value = question
    shown = listing([repr(value[:30]) for value in column.values], 3)
    problem = f"this column is not read, and holds {holds}. It has {shown}."
    ignored = toml_value([*options.ignore, column.key]).as_string()
    if not key:
        return ParseError(
            Advice(f"{problem} If it does not matter, set", "ignore", ignored), column=column.name
        )
    if not isinstance(value, str):
        value = toml_value(beside_those_given(options, key, value)).as_string()
    purpose = "To keep only the sound rows" if key == "where" else "To read it so"
    advice = Advice(
        f"{problem} {purpose}, set", key, value, f". If it does not matter, set ignore = {ignored}."
    )
    return ParseError(advice, column=column.name)
