"""The settings of a feed that say where its files are and how to read them."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from resources.calendars.calendar import Calendar
from resources.core.errors import suggestion
from resources.core.intervals import Span
from resources.kinds import Kind
from resources.kinds.base import Completeness
from resources.readers.layouts.catalog import LAYOUT_NAMES
from resources.readers.layouts.column_names import FIELDS
from resources.settings.model import Feed
from resources.settings.values import ClockName, OneOrMany, Section, Word

TIME_UNITS = ("s", "ms", "us", "ns", "excel")
_DIRECTIVES = "YymdbBHIMSfpzZaAFT%"
# Where these are not set, the reader infers them from each file.
_INFERRED = ("layout", "stamp", "date_order", "decimal", "sheet", "dated_by")


def _paths(value: Any) -> Any:
    globs = value if isinstance(value, list | tuple) else [value]
    if value is not None and not (globs and all(isinstance(glob, str) for glob in globs)):
        raise ValueError('give a pattern like "data/*.csv", or a list of them.')
    for format in (found for glob in globs if value for found in re.findall(r"\{date:([^}]*)\}", glob)):
        used = re.findall("%(.?)", format)
        parts = sorted(letter.lower().replace("b", "m") for letter in used)
        if parts != ["d", "m", "y"] or "D" in used or "M" in used:
            raise ValueError("write a date in it with a year, a month and a day, like {date:%Y%m%d}.")
    return value


def _layout(given: str) -> str:
    name = given.lower().replace("_", "-")
    # A layout's name may be followed by the kind, as in "tardis-trades".
    for known in (name, re.sub(r"-(candles|trades|quotes)$", "", name)):
        if known in ("auto", *LAYOUT_NAMES):
            return known
    listing = f" The layouts are: {', '.join(sorted(LAYOUT_NAMES))}."
    raise ValueError(f"{given!r} is not a layout.{suggestion(name, LAYOUT_NAMES) or listing}")


def _columns(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    columns = {}
    for key, column in table.items():
        name = _field_name(key.lower(), column, set(map(str.lower, table)))
        if name not in FIELDS:
            listing = f" The fields are: {', '.join(FIELDS)}."
            raise ValueError(
                f"{key!r} is not a field.{suggestion(name, FIELDS) or listing} "
                'The field goes first, like { close = "Settle" }.'
            )
        several = column if name == "symbol" and isinstance(column, list | tuple) and column else [column]
        if not all(isinstance(each, str) or (type(each) is int and each >= 1) for each in several):
            raise ValueError(f"give {key} a column's name, or its number counted from 1.")
        columns[name] = column
    return columns


def _field_name(key: str, column: Any, keys: set[str]) -> str:
    """A kind's own name for its time or its date will do."""
    times = {"time", *(kind.time_field for kind in Kind)}
    # One kind's time may be another's second clock, as `received_at` is for quotes and for trades.
    if key in FIELDS and (column == "" or times & keys - {key}):
        return key
    if key in times:
        return "time"
    return "date" if key in (kind.spec.day_field for kind in Kind) else key


def _where(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    where = {column: value if isinstance(value, list | tuple) else [value] for column, value in table.items()}
    if not all(values and all(isinstance(value, str | int) for value in values) for values in where.values()):
        raise ValueError('give each column a text or a list of texts, like { SERIES = ["EQ", "BE"] }.')
    return {column: [str(value) for value in values] for column, values in where.items()}


def _per_file(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    for keys in table.values():
        if not isinstance(keys, dict) or keys.keys() - {"layout", "stamp", "date_order", "decimal"}:
            example = '{ "a.csv" = { stamp = "close" } }'
            raise ValueError(f"give a file its layout, stamp, date_order or decimal, like {example}.")
    return table


def _price_scale(value: Any) -> str:
    with suppress(ArithmeticError):
        scale = Decimal(str(value).strip())
        if scale > 0 and abs(scale.adjusted()) <= 18 and len(scale.as_tuple().digits) <= 28:
            return f"{scale.normalize():f}"
    raise ValueError(f'{value!r} is not a number to multiply prices by, like "0.0001".')


def _time_format(text: str) -> str:
    if text.lower() in TIME_UNITS:
        return text.lower()
    used = re.findall(r"%-?(.?)", text.replace("%F", "%Y%m%d").replace("%T", "%H%M%S"))
    if unknown := [letter for letter in used if not letter or letter not in _DIRECTIVES]:
        raise ValueError(f"%{unknown[0]} is not one of {' '.join(f'%{letter}' for letter in _DIRECTIVES)}.")
    counts = [sum(letter in group for letter in used) for group in ("Yy", "mbB", "d", "HI", *"MSfp", "zZ")]
    if (min(counts[:3]) < 1 and counts[:4] != [0, 0, 0, 1]) or max(counts) > 1:
        raise ValueError(
            f'{text!r} must have a year, a month and a day, each once, like "%d/%m/%Y %H:%M:%S", '
            "or be a time of day alone. "
            f"For numbers write one of {', '.join(TIME_UNITS)}."
        )
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f'{name!r} is not an encoding such as "utf-8", "cp1251" or "cp949".') from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n\0':
        raise ValueError(f'{text!r} is not a separator. Give one character, like ";", or "tab".')
    return text


_Separator = Annotated[str, StringConstraints(strip_whitespace=False), AfterValidator(_separator)]


class FileOptions(Section):
    path: Annotated[str | tuple[str, ...] | None, BeforeValidator(_paths)] = None
    layout: Annotated[str, AfterValidator(_layout)] = "auto"
    timezone: ClockName | None = None
    columns: Annotated[dict[str, str | int | tuple[str | int, ...]], BeforeValidator(_columns)] | None = None
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    stamp: Annotated[Literal["open", "close"], Word] | None = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], Word] | None = None
    decimal: Literal[".", ","] | None = None
    price_scale: Annotated[str, BeforeValidator(_price_scale)] | None = None
    where: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_where)] | None = None
    dated_by: Annotated[Literal["calendar", "trading_day", "open"], Word] | None = None
    separator: _Separator | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    sheet: str | None = None
    ignore: Annotated[tuple[str | int, ...], OneOrMany] = ()  # columns that `add` need not ask about
    refuse: dict[Annotated[str, AfterValidator(_layout)], str] = Field(default={})  # each with a reason
    per_file: Annotated[dict[str, "FileOptions"], BeforeValidator(_per_file)] | None = None

    def entry_for(self, path: Path) -> str | None:
        """The longest in `per_file` that the path ends with."""
        endings = (Path(*path.parts[at:]).as_posix() for at in range(len(path.parts)))
        return next((ending for ending in endings if ending in (self.per_file or ())), None)

    def for_file(self, path: Path) -> "FileOptions":
        if not (self.per_file and (entry := self.entry_for(path))):
            return self
        return self.model_copy(update=self.per_file[entry].model_dump(exclude_unset=True))


@dataclass(frozen=True)
class ReadRequest:
    kind: Kind | None = None  # None: work it out
    options: FileOptions = field(default_factory=FileOptions)
    step: int | None = None  # the feed's bar length, if known
    exchange_hours: bool = False  # the calendar is not 24/7, so intraday times need a zone
    skip_symbols: frozenset[str] = frozenset()  # their rows are dropped before their values are read
    day: date | None = None  # of the rows, where the feed's `path` gives it
    zero_bars: bool = False  # a bar of nothing but zeros is a real one, as a premium's may be
    within: Span | None = None  # for `add`: records outside it are outliers, and are passed over
    # For `add` and `inspect`: where a file leaves two readings, take the likelier one, and say so.
    guess: bool = False
    # For actions: the days on which one may fall, and the symbols that a plain list may name.
    calendar: Calendar | None = None
    known_symbols: frozenset[str] | None = None


class FileFeed(Feed, FileOptions):
    """A feed of the `files` provider."""

    meaning = (*Feed.meaning, *_INFERRED, "timezone", "columns", "time_format", "price_scale", "where")

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else tuple(self.path or ())

    @property
    def closing_ticks(self) -> bool:
        """Whether a trade or a quote with only a date is that day's closing record."""
        return self.stamp == "close" and self.kind.spec.completeness is Completeness.STREAM

    def may_confirm(self, key: str) -> bool:
        # These are never inferred, and would move stored records.
        if (key, self.dated_by) == ("dated_by", "open") or (key == "stamp" and self.closing_ticks):
            return False
        return key in _INFERRED or (key, self.timezone) == ("timezone", "UTC")
