"""The errors that a user is meant to read. Each says what was given, why it is wrong and what would do."""

from collections.abc import Iterable
from difflib import get_close_matches


class MarketdataError(Exception):
    """The root of this product's errors. The command line prints one without a traceback."""

    exit_status = 3


class UsageError(MarketdataError):
    """A command or a call was given arguments that cannot be right."""

    exit_status = 2


class SettingsError(UsageError):
    """Every mistake found in the settings."""

    def __init__(self, source: object, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(f"{source}: {problem}" for problem in self.problems))


class DatabaseError(MarketdataError):
    """PostgreSQL cannot be started, reached or used."""


class CorruptRowError(MarketdataError):
    """A stored row holds what no load would have written."""


class ProviderError(MarketdataError):
    """A provider gave no usable answer. It is never taken to mean "no data".

    `lasting` marks a cause that asking again at once cannot mend: a wrong key, a barred region, a bad file.
    """

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class UnknownBookError(MarketdataError):
    """An order book was asked for at a time when it cannot be rebuilt."""

    exit_status = 1


class TooManyDigitsError(MarketdataError):
    """A number does not fit a `DECIMAL` column, and is never rounded to make it fit."""


class FileError(ProviderError):
    """A file cannot be read exactly. `symbols` names those at fault, where the file's others are sound."""

    def __init__(
        self,
        path: object,
        problem: str,
        *,
        line: int | None = None,
        column: str | None = None,
        symbols: Iterable[str] = (),
    ) -> None:
        self.line, self.column, self.symbols = line, column, frozenset(symbols)
        place = [str(path), *([f"line {line}"] if line else []), *([f"column {column}"] if column else [])]
        super().__init__(f"{', '.join(place)}: {problem}", lasting=True)


def suggestion(given: str, choices: Iterable[str], *, most: int = 1) -> str:
    """A sentence that offers the nearest of `choices`, with a leading space; empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(given.casefold(), by_folded, n=most)
    return f" Did you mean {' or '.join(repr(by_folded[name]) for name in near)}?" if near else ""
