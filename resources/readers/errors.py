"""Why a file cannot be read. A setting that would help is a field of the error, beside its text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from resources.core.errors import FileError, MarketdataError
from resources.core.wording import counted

_SHOWN_FAULTS = 10


class Advice(NamedTuple):
    """A problem whose way out is a setting, with the words before it and after it."""

    before: str
    key: str
    value: str
    after: str = "."

    def __str__(self) -> str:
        written = self.value if self.key in ("columns", "where", "ignore") else f'"{self.value}"'
        return f"{self.before} {self.key} = {written}{self.after}"


class ParseError(Exception):
    """A fault found where the file's name is not known. The reader turns it into a `ReadError`."""

    def __init__(self, problem: str | Advice, line: int | None = None, column: str | None = None) -> None:
        super().__init__(str(problem))
        self.line, self.column = line, column
        self.symbols: list[str] = []  # those at fault, where the file's others are sound
        self.advice = problem if isinstance(problem, Advice) else None


class OtherContent(ParseError):
    """A sound file that holds something which is not read, such as an order book."""

    def __init__(self, holds: str) -> None:
        super().__init__(f"it holds {holds}, not records that a feed can keep. Leave it out of path.")
        self.holds = holds


class CellError(Exception):
    """The cell at `index` of the column being read. `problem` follows the cell's text in the message."""

    def __init__(self, index: int, problem: str | Advice) -> None:
        super().__init__(str(problem))
        self.index, self.advice = index, problem if isinstance(problem, Advice) else None
        # Filled in on the way up: the field, if not the time; the block, if not the one being read.
        self.field: str | None = None
        self.block: Any = None


@contextmanager
def in_column(field: str) -> Iterator[None]:
    """Says which field a bad cell is of."""
    try:
        yield
    except CellError as bad:
        bad.field = field
        raise


class ReadError(FileError):
    def __init__(self, path: Path, fault: ParseError) -> None:
        super().__init__(path, str(fault), line=fault.line, column=fault.column, symbols=fault.symbols)
        self.advice = fault.advice
        self.holds = fault.holds if isinstance(fault, OtherContent) else None


class UnreadableFilesError(MarketdataError):
    """All that kept `add` from adding."""

    def __init__(self, faults: Sequence[FileError]) -> None:
        shown, more = faults[:_SHOWN_FAULTS], len(faults) - _SHOWN_FAULTS
        rest = [f"And {counted(more, 'more file')}."] if more > 0 else []
        super().__init__("\n".join([*map(str, shown), *rest, "Nothing was added."]))
        self.advice = next((f.advice for f in shown if isinstance(f, ReadError) and f.advice), None)
